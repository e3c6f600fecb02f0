//! Changes clocks.

use anyhow::Result;

use super::Faults;
use crate::agent::protocol::Request;
use crate::fault::ClockChange;
use crate::history::{Action, Detail, Phase};
use crate::model::Node;

impl Faults<'_> {
    /// Changes the clocks of `nodes`. It has landed once a process of each has read the right time,
    /// unless it misses a program of one. A reset always lands.
    pub async fn set_clocks(&self, mut nodes: Vec<Node>, fault: ClockChange) -> Result<bool> {
        self.journal
            .look(|seen, _| nodes.retain(|node| fault != ClockChange::Reset || seen.skewed.contains(node)));
        if nodes.is_empty() {
            return Ok(false);
        }
        let detail = Detail { nodes, clock: Some(fault), ..Detail::default() };
        self.journal.record(Phase::Invoke, Action::Clock, detail.clone());
        let effects = self.cluster.order(&detail.nodes, &Request::Clock(fault)).await?;
        let note = detail.nodes.iter().zip(&effects).find_map(|(node, effect)| {
            let escape = effect.clock_escape.as_ref().filter(|_| fault != ClockChange::Reset)?;
            Some(format!("in {node}, {escape}"))
        });
        let phase = if note.is_some() { Phase::Fail } else { Phase::Ok };
        let readings =
            detail.nodes.iter().zip(effects).filter_map(|(node, effect)| Some((node.clone(), effect.clock?)));
        self.journal.record(phase, Action::Clock, Detail { readings: readings.collect(), note, ..detail });
        Ok(true)
    }
}
