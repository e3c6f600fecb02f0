//! Migrates the changes of a history whose lines have no `id` and no typed `change`, as it is read.
//!
//! Such lines tell faults apart by the words in `what`, so this is the one place that parses them. Options that they
//! do not record, such as the delay of a slow link, are left out.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;

use crate::fault::clock::{ClockFault, ClockHeal, Offset};
use crate::fault::command::{CommandFault, CommandHeal};
use crate::fault::disk::{DiskFault, DiskHeal};
use crate::fault::network::{Connectivity, Cut, CutOptions, NetworkFault, SlowOptions};
use crate::fault::process::{ProcessFault, ProcessHeal};
use crate::fault::{Action, Change, ChangeId, ClockChange, Fault, Heal, Length, Ports, Targets};
use crate::model::{Node, duration};

/// The `f` of each change.
pub const CHANGES: [&str; 11] =
    ["start", "partition", "heal", "pause", "resume", "crash", "stop", "restart", "disk", "command", "clock"];

/// The `value` of a change.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct UntypedChange {
    nodes: Vec<Node>,
    #[serde(flatten)]
    network: Option<Connectivity>,
    process: Option<String>,
    what: Option<String>,
    clock: Option<ClockChange>,
    busy: bool,
    subject: Option<Node>,
    removes: Option<bool>,
}

/// A direction that is out of order: the sender (`None` for the clients), the receiver, and whether it is wholly cut.
type BadLink = (Option<Node>, Node, bool);

#[derive(Default)]
pub struct Migration {
    last_id: ChangeId,
    bad_links: BTreeSet<BadLink>,
    /// The network faults in force, each with the bad links that it added.
    network_faults: Vec<(ChangeId, Vec<BadLink>)>,
    running_commands: Vec<ChangeId>,
}

impl Migration {
    /// Takes the changes in order. Returns nothing for an `f` that it does not know.
    pub fn change(&mut self, f: &str, value: UntypedChange) -> Option<Change> {
        let UntypedChange { nodes, network, process, what, clock, busy, subject, removes } = value;
        let action = match (f, what) {
            ("start", _) => Action::Start,
            ("partition", what) => Action::Inject(Fault::Network(network_fault(&what.unwrap_or_default()))),
            ("heal", _) => Action::Heal(Heal::LINKS),
            ("pause", _) => Action::Inject(Fault::Process(ProcessFault::Pause { process })),
            ("crash", _) => Action::Inject(Fault::Process(ProcessFault::Crash { process })),
            ("stop", _) => Action::Inject(Fault::Process(ProcessFault::Stop { process, within: None })),
            ("resume", _) => Action::Heal(Heal::Process(ProcessHeal::Resume { process })),
            ("restart", _) => Action::Heal(Heal::Process(ProcessHeal::Restart { process })),
            ("clock", _) => clock_action(clock?),
            ("disk", Some(what)) => Action::Inject(Fault::Disk(disk_fault(&what))),
            ("disk", None) => Action::Heal(Heal::Disk(DiskHeal::RestoreSyncs)),
            ("command", Some(what)) => {
                let name = subject.as_ref().and_then(|subject| what.strip_suffix(&format!(" to {subject}")));
                let command = name.unwrap_or(&what).to_owned();
                Action::Inject(Fault::Command(CommandFault::Command { command, to: None, wait: Some(!busy) }))
            }
            ("command", None) => Action::Heal(Heal::Command(CommandHeal::Finish)),
            _ => return None,
        };
        self.last_id += 1;
        let mut ends = network.as_ref().map(|network| self.ended_by(network)).unwrap_or_default();
        // `busy` is about the whole cluster, whichever nodes the line names.
        self.running_commands.extend(busy.then_some(self.last_id));
        if matches!(action, Action::Heal(Heal::Command(_))) {
            ends.append(&mut self.running_commands);
        }
        Some(Change { id: self.last_id, action, nodes, ends, network, subject, removes, by: None })
    }

    /// The network faults that are over in this state. A heal did not say which it ended, so a fault is taken to last
    /// while any link that it made bad still is. One that made none bad lasts until a heal names its nodes.
    fn ended_by(&mut self, network: &Connectivity) -> Vec<ChangeId> {
        let cut = network.links.cuts().map(|(from, to)| (Some(from.clone()), to.clone(), true));
        let disturbed = network.disturbed.cuts().map(|(from, to)| (Some(from.clone()), to.clone(), false));
        let unreachable = network.unreachable.iter().map(|node| (None, node.clone(), false));
        let now = BTreeSet::from_iter(cut.chain(disturbed).chain(unreachable));
        // A cut hides that a link is slow as well.
        let is_bad =
            |link: &BadLink| now.contains(link) || now.contains(&(link.0.clone(), link.1.clone(), true));
        let ended = self.network_faults.extract_if(.., |(_, links)| {
            links.retain(is_bad);
            links.is_empty()
        });
        let ended = ended.map(|(id, _)| id).collect();
        let added = Vec::from_iter(now.difference(&self.bad_links).cloned());
        self.network_faults.extend((!added.is_empty()).then_some((self.last_id, added)));
        self.bad_links = now;
        ended
    }
}

/// Reads words such as `bridge (reset, port 2380)`.
fn network_fault(what: &str) -> NetworkFault {
    let (shape, terms) = what.trim_end_matches(')').split_once(" (").unwrap_or((what, ""));
    let ports = Vec::from_iter(terms.split(", ").filter_map(|term| term.strip_prefix("port ")?.parse().ok()));
    let ports = (!ports.is_empty()).then_some(Ports(ports));
    let how =
        [("reset", Cut::Reset), ("hold", Cut::Hold)].into_iter().find(|(word, _)| terms.starts_with(word));
    let how = how.map(|(_, how)| how);
    match shape {
        "slow" => NetworkFault::Slow(SlowOptions { ports, ..SlowOptions::default() }),
        "cut links" | "one-way cut" => NetworkFault::Cut {
            to: Targets::default(),
            both: Some(shape == "cut links"),
            spare: None,
            ports,
            how,
        },
        "bridge" => NetworkFault::Bridge(CutOptions { ports, how }),
        "ring" => NetworkFault::Ring(CutOptions { ports, how }),
        "chain" => NetworkFault::Chain(CutOptions { ports, how }),
        "cut clients" => NetworkFault::CutClients(CutOptions { ports, how }),
        _ => NetworkFault::Partition(CutOptions { ports, how }),
    }
}

fn disk_fault(what: &str) -> DiskFault {
    match what {
        "power loss" => DiskFault::PowerLoss { torn: None },
        "wipe" => DiskFault::Wipe {},
        "syncs fail" => DiskFault::FailDisk {},
        _ => {
            let delay = what
                .strip_prefix("syncs take ")
                .and_then(|time| duration::parse(&time.replace(' ', "")).ok());
            DiskFault::StallDisk { delay: delay.map(Length::Time) }
        }
    }
}

fn clock_action(change: ClockChange) -> Action {
    let length = |nanos: i64| Length::Time(Duration::from_nanos(nanos.unsigned_abs()));
    let offset = |nanos: i64| Offset { is_back: nanos < 0, length: length(nanos) };
    Action::Inject(Fault::Clock(match change {
        ClockChange::Step { by_ns } => ClockFault::StepClock { by: offset(by_ns) },
        ClockChange::Drift { rate } => ClockFault::DriftClock { rate },
        ClockChange::Strobe { by_ns, every_ns } => {
            ClockFault::StrobeClock { by: offset(by_ns), every: length(every_ns) }
        }
        ClockChange::Reset => return Action::Heal(Heal::Clock(ClockHeal::Reset)),
    }))
}
