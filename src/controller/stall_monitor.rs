//! The controller's pulse: it reports progress, and records the stretches in which the harness starved.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::history::{Action, Detail, Phase};
use crate::journal::{Journal, Message, Progress};
use crate::model::text::counted;
use crate::model::{Node, duration};
use crate::network::Network;
use crate::observer::Observer;

/// In real time.
const BEAT: Duration = Duration::from_millis(20);
const BEATS_PER_REPORT: u64 = 5;

/// How late a timer may be, in the run's time, before the machine counts as overloaded. Some lateness is
/// normal on a busy machine, whatever the system's time scale.
pub fn tolerated_lateness(failover: Duration) -> Duration {
    (failover / 4).max(Duration::from_millis(50))
}

/// Beats for ever.
pub async fn beat(journal: Journal, network: Network, failover: Duration) {
    let beat = journal.clock.lasting(BEAT);
    let tolerated = tolerated_lateness(failover);
    for count in 0.. {
        let since = journal.clock.now();
        if count % BEATS_PER_REPORT == 0 {
            journal.send(Message::Progress(journal.look(progress)));
        }
        journal.clock.sleep(beat).await;
        if journal.clock.since(since) > beat + tolerated {
            journal.record(Phase::Info, Action::Starved, Detail { since: Some(since), ..Detail::default() });
        }
        record_shortfall(&journal, &network, since, tolerated);
    }
}

/// Records it if the network, since the beat that began at `since`, lost frames or was too late with one.
fn record_shortfall(journal: &Journal, network: &Network, since: u64, tolerated: Duration) {
    let shortfall = network.take_shortfall();
    let lateness = journal.clock.lasting(shortfall.lateness);
    let note = match shortfall.lost {
        0 if lateness <= tolerated => return,
        0 => format!("a frame was forwarded {} late", duration::rounded(lateness)),
        lost => format!("{} lost for lack of room", counted(lost as usize, "frame")),
    };
    let since = Some(since.saturating_sub(lateness.as_nanos() as u64));
    journal.record(Phase::Info, Action::Starved, Detail { since, note: Some(note), ..Detail::default() });
}

fn progress(observer: &Observer, time: u64) -> Progress {
    let state = |nodes: &BTreeSet<Node>, state: &str| match nodes.len() {
        0 => None,
        1..=3 => Some(format!("{} {state}", nodes.iter().map(Node::as_str).collect::<Vec<_>>().join(" "))),
        count => Some(format!("{count} nodes {state}")),
    };
    let faults = [
        state(&observer.cut_off, "cut off"),
        state(&observer.slowed, "slowed"),
        state(&observer.paused, "paused"),
        state(&observer.down, "down"),
        state(&observer.skewed, "skewed"),
        state(&observer.ailing, "ailing"),
        state(&observer.exited.keys().cloned().collect(), "exited"),
    ];
    let leaders = observer.groups().flat_map(|standing| {
        standing.claimants(time).map(move |(node, view)| match (&standing.group.name, &view.epoch) {
            (None, Some(epoch)) => format!("{node} leads epoch {epoch}"),
            (None, None) => format!("{node} leads"),
            (Some(group), Some(epoch)) => format!("{node} leads {group} in epoch {epoch}"),
            (Some(group), None) => format!("{node} leads {group}"),
        })
    });
    let listed =
        |items: Vec<String>, none: &str| if items.is_empty() { none.to_owned() } else { items.join(", ") };
    let started = observer.silent().is_none();
    let counts = &observer.counts;
    Progress {
        time,
        doing: listed(faults.into_iter().flatten().collect(), if started { "no fault" } else { "starting" }),
        leaders: listed(leaders.take(4).collect(), "no leader"),
        counts: format!("{}, {}", counted(counts.faults, "fault"), counted(counts.acknowledged, "write")),
    }
}
