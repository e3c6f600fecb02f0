//! The redirects that a routed client records.

use serde::{Deserialize, Serialize};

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
