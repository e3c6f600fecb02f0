//! Changes clocks.

use anyhow::Result;

use super::Faults;
use crate::agent::protocol::Order;
use crate::history::{Action, Detail, Phase};
use crate::model::{ClockFault, Node};

impl Faults<'_> {
    /// Changes the clocks of `nodes`. It has landed once a process of each has read the right time.
    pub async fn set_clocks(&self, mut nodes: Vec<Node>, fault: ClockFault) -> Result<bool> {
        self.journal
            .look(|seen, _| nodes.retain(|node| fault != ClockFault::Reset || seen.skewed.contains(node)));
        if nodes.is_empty() {
            return Ok(false);
        }
        let detail = Detail { nodes, clock: Some(fault), ..Detail::default() };
        self.journal.record(Phase::Invoke, Action::Clock, detail.clone());
        let effects = self.cluster.order(&detail.nodes, &Order::Clock(fault)).await?;
        let readings =
            detail.nodes.iter().zip(effects).filter_map(|(node, effect)| Some((node.clone(), effect.clock?)));
        self.journal.record(Phase::Ok, Action::Clock, Detail { readings: readings.collect(), ..detail });
        Ok(true)
    }
}
