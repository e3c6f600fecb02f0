//! The values that the options of faults take, as a plan writes them. Each is validated as it is read.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::duration;

/// A length of time: `500ms`, or `1.5 failovers`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum Length {
    Time(Duration),
    Failovers(f64),
}

impl Length {
    pub fn duration(self, failover: Duration) -> Duration {
        match self {
            Self::Time(time) => time,
            Self::Failovers(count) => {
                Duration::try_from_secs_f64(failover.as_secs_f64() * count).unwrap_or(Duration::MAX)
            }
        }
    }
}

impl FromStr for Length {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(count) = text.strip_suffix("failovers").or(text.strip_suffix("failover")) else {
            let time =
                duration::parse(text).map_err(|why| format!("{why}, or count failovers: `2 failovers`"));
            return time.map(Self::Time);
        };
        let count = count.trim().parse().ok().filter(|count| (0.0..=10_000.0).contains(count));
        Ok(Self::Failovers(
            count.ok_or("count from 0 to 10000 failovers, as in `0.5 failovers` or `2 failovers`")?,
        ))
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Failovers(1.0) => write!(f, "1 failover"),
            Self::Failovers(count) => write!(f, "{count} failovers"),
            Self::Time(time)
                if time.as_secs() < 60
                    && time.subsec_millis() > 0
                    && time.subsec_nanos() % 1_000_000 == 0 =>
            {
                write!(f, "{}ms", time.as_millis())
            }
            Self::Time(time) => f.write_str(&duration::exact(time)),
        }
    }
}

impl TryFrom<String> for Length {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Length> for String {
    fn from(length: Length) -> Self {
        length.to_string()
    }
}

/// A probability, from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Share(pub f64);

impl TryFrom<f64> for Share {
    type Error = &'static str;

    fn try_from(share: f64) -> Result<Self, Self::Error> {
        let valid = (0.0..=1.0).contains(&share).then_some(Self(share));
        valid.ok_or("write a share from 0 to 1, as in 0.2 for a fifth of all packets")
    }
}

/// A place in a sequence, or a count, from 1 on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "i64")]
pub struct Ordinal(pub u32);

impl Ordinal {
    pub const MAX: Self = Self(1_000_000);
}

impl TryFrom<i64> for Ordinal {
    type Error = &'static str;

    fn try_from(number: i64) -> Result<Self, Self::Error> {
        (1..=Self::MAX.0.into())
            .contains(&number)
            .then_some(Self(number as u32))
            .ok_or("write a number from 1 to 1000000")
    }
}

/// The rate of a link: `100kB/s` or `1Mbit/s`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Bandwidth {
    pub bytes_per_second: f64,
    written: String,
}

impl TryFrom<String> for Bandwidth {
    type Error = &'static str;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        const UNITS: [(&str, f64); 8] = [
            ("kbit/s", 125.0),
            ("Mbit/s", 125e3),
            ("Gbit/s", 125e6),
            ("kB/s", 1e3),
            ("KB/s", 1e3),
            ("MB/s", 1e6),
            ("KiB/s", 1024.0),
            ("MiB/s", 1_048_576.0),
        ];
        let rate = UNITS.iter().find_map(|(unit, bytes)| {
            Some(written.trim().strip_suffix(unit)?.trim().parse::<f64>().ok()? * bytes)
        });
        let bytes_per_second = rate.filter(|rate| (1e3..=1e10).contains(rate));
        let wrong = "write a rate of at least `1kB/s`, in kB/s, MB/s, kbit/s or Mbit/s";
        Ok(Self { bytes_per_second: bytes_per_second.ok_or(wrong)?, written })
    }
}

impl From<Bandwidth> for String {
    fn from(bandwidth: Bandwidth) -> Self {
        bandwidth.written
    }
}

/// The TCP and UDP ports to which a step is limited.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<i64>")]
pub struct Ports(pub Vec<u16>);

impl TryFrom<Vec<i64>> for Ports {
    type Error = &'static str;

    fn try_from(ports: Vec<i64>) -> Result<Self, Self::Error> {
        let valid = ports.into_iter().map(|port| u16::try_from(port).ok().filter(|port| *port > 0));
        let valid = valid.collect::<Option<Vec<_>>>().filter(|ports| !ports.is_empty());
        valid.map(Self).ok_or("list ports from 1 to 65535, as in ports = [2380], or leave `ports` out")
    }
}

/// The nodes that a step is aimed at, in a plan's words: roles, nodes, pools, and names that earlier steps gave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "OneOrList", into = "OneOrList")]
pub struct Targets(pub Vec<String>);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "a target is a role or a name in quotes, such as \"leader\", or a list of them"
)]
enum OneOrList {
    One(String),
    List(Vec<String>),
}

impl From<&str> for Targets {
    fn from(word: &str) -> Self {
        Self(vec![word.to_owned()])
    }
}

impl TryFrom<OneOrList> for Targets {
    type Error = &'static str;

    fn try_from(written: OneOrList) -> Result<Self, Self::Error> {
        match written {
            OneOrList::One(word) => Ok(Self(vec![word])),
            OneOrList::List(words) if words.is_empty() => Err("the list is empty; name a target"),
            OneOrList::List(words) => Ok(Self(words)),
        }
    }
}

impl From<Targets> for OneOrList {
    fn from(targets: Targets) -> Self {
        <[String; 1]>::try_from(targets.0).map_or_else(Self::List, |[word]| Self::One(word))
    }
}
