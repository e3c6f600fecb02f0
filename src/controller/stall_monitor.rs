//! Reports progress, and records the intervals in which the harness was starved of processor time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::history::{Note, Starvation};
use crate::journal::{Journal, Message, Progress};
use crate::model::text::counted;
use crate::model::{Node, duration};
use crate::network::Network;
use crate::observer::Observer;

/// How often the monitor wakes, in real time.
const TICK: Duration = Duration::from_millis(20);
const TICKS_PER_REPORT: u64 = 5;

/// How late a timer may be, in the cluster's time, before the machine counts as overloaded. Some lateness is
/// normal on a busy machine, whatever the system's time scale.
pub fn tolerated_lateness(failover: Duration) -> Duration {
    (failover / 4).max(Duration::from_millis(50))
}

pub async fn run(journal: Journal, network: Network, failover: Duration) {
    let tick = journal.clock.to_cluster_time(TICK);
    let tolerated = tolerated_lateness(failover);
    for count in 0.. {
        let since = journal.clock.now();
        if count % TICKS_PER_REPORT == 0 {
            journal.send(Message::Progress(journal.with_observer(progress)));
        }
        let pause = journal.clock.until_tick(since, tick);
        journal.clock.sleep(pause).await;
        if journal.clock.since(since) > pause + tolerated {
            journal.note(Note::Starved(Starvation { since, ..Starvation::default() }));
        }
        record_overload(&journal, &network, since, tolerated);
    }
}

/// Records a starvation if the network has dropped or delayed frames through overload since the time `since`.
fn record_overload(journal: &Journal, network: &Network, since: u64, tolerated: Duration) {
    let overload = network.take_overload();
    let lateness = journal.clock.to_cluster_time(overload.lateness);
    let note = match overload.lost {
        0 if lateness <= tolerated => return,
        0 => format!("a frame was forwarded {} late", duration::rounded(lateness)),
        lost => format!("{} lost for lack of room", counted(lost as usize, "frame")),
    };
    let since = since.saturating_sub(lateness.as_nanos() as u64);
    journal.note(Note::Starved(Starvation { since, nodes: Vec::new(), note: Some(note) }));
}

fn progress(observer: &Observer, time: u64) -> Progress {
    let mut by_label = BTreeMap::<String, BTreeSet<&Node>>::new();
    let Observer { state, counts, failover, .. } = observer;
    let active = state.visible().map(|active| (&active.node, active.change.describe(*failover).label));
    for (node, label) in active.chain(state.exited().map(|(node, _)| (node, "exited".to_owned()))) {
        by_label.entry(label).or_default().insert(node);
    }
    let faults = by_label.into_iter().map(|(label, nodes)| match nodes.len() {
        ..=3 => format!("{} {label}", Vec::from_iter(nodes.into_iter().map(Node::as_str)).join(" ")),
        count => format!("{count} nodes {label}"),
    });
    let leaders = observer.groups().flat_map(|group| {
        group.claimants(time).map(move |(node, view)| match (&group.state.name, &view.epoch) {
            (None, Some(epoch)) => format!("{node} leads epoch {epoch}"),
            (None, None) => format!("{node} leads"),
            (Some(group), Some(epoch)) => format!("{node} leads {group} in epoch {epoch}"),
            (Some(group), None) => format!("{node} leads {group}"),
        })
    });
    let listed =
        |items: Vec<String>, none: &str| if items.is_empty() { none.to_owned() } else { items.join(", ") };
    let started = observer.unanswered_probe().is_none();
    let faults = listed(faults.collect(), if started { "no fault" } else { "starting" });
    let done = match (counts.acknowledged_writes, observer.work.done) {
        (0, jobs @ 1..) => counted(jobs, "job"),
        (writes, _) => counted(writes, "write"),
    };
    let counts = format!("{}, {done}", counted(counts.faults, "fault"));
    Progress { time, faults, leaders: listed(leaders.take(4).collect(), "no leader"), counts }
}
