//! Rules: which frames are disturbed, and how. They overlap, and each is lifted by itself.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Node;

/// One end of a link.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Node(Node),
    Clients,
}

impl End {
    pub fn node(&self) -> Option<&Node> {
        match self {
            Self::Node(node) => Some(node),
            Self::Clients => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// Directions, as `(from, to)`.
    pub links: BTreeSet<(End, End)>,
    /// If there are any, only TCP and UDP packets from or to one of these ports are affected.
    pub ports: Vec<u16>,
    pub effect: Effect,
}

impl Rule {
    /// Whether nothing at all crosses its links.
    pub fn stops_everything(&self) -> bool {
        self.ports.is_empty() && matches!(self.effect, Effect::Cut(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Cut(Cut),
    Degrade(Degradation),
}

impl Effect {
    /// The longest that a frame takes, if every one arrives, once and in order.
    pub fn mere_delay(self) -> Option<Duration> {
        match self {
            Self::Degrade(Degradation { delay, jitter, loss: 0.0, duplicate: 0.0, reorder: 0.0 }) => {
                Some(delay + jitter)
            }
            _ => None,
        }
    }
}

/// What becomes of a frame that may not pass. Where cuts overlap, the first of these wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cut {
    #[default]
    Drop,
    /// It is dropped, and a TCP segment is answered with a reset.
    Reset,
    /// It waits until the rule is lifted.
    Hold,
}

/// Durations are in the cluster's time, and shares from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Degradation {
    pub delay: Duration,
    /// The most that is added to the delay, at random.
    pub jitter: Duration,
    pub loss: f64,
    pub duplicate: f64,
    pub reorder: f64,
}

impl Degradation {
    /// How much longer a frame takes that is to be overtaken.
    pub fn detour(&self) -> Duration {
        (self.delay + self.jitter).max(Duration::from_millis(25))
    }
}
