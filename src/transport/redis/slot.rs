//! The hash slots over which a Redis cluster spreads its keys.

use crc::{CRC_16_XMODEM, Crc};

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
