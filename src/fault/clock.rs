//! What can be done to a node's clock, and what a process then reads on it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::duration;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum ClockChange {
    /// The wall clock jumps.
    Step { by_ns: i64 },
    /// The wall and monotonic clocks run at this multiple of true time.
    Drift { rate: f64 },
    /// The wall clock jumps there and back, again and again.
    Strobe { by_ns: i64, every_ns: i64 },
    /// The wall clock is right again, and both run true.
    Reset,
}

impl fmt::Display for ClockChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = |nanos: i64| duration::rounded(Duration::from_nanos(nanos.unsigned_abs()));
        let jump = |by: i64| format!("{} {}", if by < 0 { "back" } else { "forward" }, length(by));
        match *self {
            Self::Step { by_ns } => write!(f, "step {}", jump(by_ns)),
            Self::Drift { rate } => write!(f, "run at rate {rate}"),
            Self::Strobe { by_ns, every_ns } => {
                write!(f, "strobe {} every {}", jump(by_ns), length(every_ns))
            }
            Self::Reset => write!(f, "reset"),
        }
    }
}

/// A node's clock, as a process of that node read it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ClockReading {
    /// The wall clock, since 1970.
    pub wall_ns: i64,
    /// How far that was ahead of true time.
    pub offset_ns: i64,
    /// How fast the monotonic clock ran, as a multiple of true time.
    pub rate: f64,
}
