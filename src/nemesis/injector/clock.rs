//! Changes clocks.

use anyhow::Result;

use crate::agent::protocol::Request;
use crate::fault::clock::{ClockFault, ClockHeal};
use crate::fault::{Action, Change, ChangeId, ClockChange, Fault, Heal};
use crate::history::Completion;
use crate::model::Node;
use crate::nemesis::context::Nemesis;

pub async fn inject(nemesis: &Nemesis<'_>, fault: &ClockFault, nodes: Vec<Node>) -> Result<Option<ChangeId>> {
    let change = Change::new(Action::Inject(Fault::Clock(fault.clone())), nodes);
    set_clocks(nemesis, change, fault.change(nemesis.workload.failover)).await
}

pub async fn heal(
    nemesis: &Nemesis<'_>,
    heal @ ClockHeal::Reset: &ClockHeal,
    nodes: Vec<Node>,
) -> Result<Option<ChangeId>> {
    set_clocks(nemesis, Change::new(Action::Heal(Heal::Clock(heal.clone())), nodes), ClockChange::Reset).await
}

/// A fault has landed once a process of each node has read the right time, unless it misses a program of one. A reset
/// always lands.
async fn set_clocks(nemesis: &Nemesis<'_>, change: Change, to: ClockChange) -> Result<Option<ChangeId>> {
    let change = nemesis.journal.begin(change);
    let responses = nemesis.agents.request(&change.nodes, &Request::Clock(to)).await?;
    let of_nodes = || change.nodes.iter().zip(&responses);
    let escape = of_nodes()
        .find_map(|(node, response)| Some(format!("in {node}, {}", response.clock_escape.as_ref()?)));
    let note = escape.filter(|_| change.is_fault());
    let readings = of_nodes().filter_map(|(node, response)| Some((node.clone(), response.clock?))).collect();
    nemesis.journal.end(&change, Completion { landed: note.is_none(), note, readings });
    Ok(Some(change.id))
}
