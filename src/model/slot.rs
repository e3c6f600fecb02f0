//! The slots over which a cluster that speaks Redis's protocol spreads its keys, and the redirects between them.

use crc::{CRC_16_XMODEM, Crc};
use serde::{Deserialize, Serialize};

pub const COUNT: usize = 16384;

/// The slot of a key, or of its hash tag if it has one.
pub fn of(key: &[u8]) -> u16 {
    let tag = key.iter().position(|byte| *byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
    });
    const CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);
    CRC.checksum(tag.unwrap_or(key)) % COUNT as u16
}

/// Why a node sent a routed client away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Redirect {
    Moved,
    Ask,
    TryAgain,
    ClusterDown,
    /// One more `MOVED` or `ASK` at the limit of hops, which was not followed.
    Loop,
}

impl Redirect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Moved => "MOVED",
            Self::Ask => "ASK",
            Self::TryAgain => "TRYAGAIN",
            Self::ClusterDown => "CLUSTERDOWN",
            Self::Loop => "at the limit of hops",
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_have_the_slots_of_the_specification() {
        let keys =
            ["123456789", "foo", "bar", "{user1000}.following", "foo{}{bar}", "foo{{bar}}zap", "x", "a{bar}"];
        assert_eq!(
            keys.map(|key| super::of(key.as_bytes())),
            [0x31C3, 12182, 5061, 3443, 8363, 4015, 16287, 5061]
        );
    }
}
