//! What a replica must remember across a crash: its view, its log, and the view that the log is from.
//!
//! The paper keeps this state in memory, and a restarted replica recovers it from the others (section 4.3). With a
//! disk, the cluster also survives a restart of all replicas. Every change is a `Record`, which is written whole or not
//! at all.

use serde::{Deserialize, Serialize};

pub type View = u64;

/// The number to add to the set; none in a no-op.
pub type Operation = Option<u64>;

/// Describes a log. A view change picks the log with the greatest viewstamp, comparing views first (section 4.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Viewstamp {
    /// The last view in which its replica took part in normal operation.
    pub normal_view: View,
    pub length: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Entered(View),
    /// In the current view, the log is its first `after` operations and then these. `committed` is not needed for
    /// safety: it saves a restarted replica from fetching its whole log again.
    Logged {
        after: usize,
        operations: Vec<Operation>,
        committed: usize,
    },
}

#[derive(Debug, Default)]
pub struct Durable {
    pub view: View,
    pub normal_view: View,
    pub log: Vec<Operation>,
    /// The number of operations that are known to be in the log of every later view.
    pub committed: usize,
}

impl Durable {
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Entered(view) => self.view = *view,
            Record::Logged { after, operations, committed } => {
                self.log.truncate(*after);
                self.log.extend(operations);
                (self.normal_view, self.committed) = (self.view, *committed);
            }
        }
    }

    pub fn stamp(&self) -> Viewstamp {
        Viewstamp { normal_view: self.normal_view, length: self.log.len() }
    }

    /// Whether the log belongs to the current view.
    pub fn is_normal(&self) -> bool {
        self.normal_view == self.view
    }
}
