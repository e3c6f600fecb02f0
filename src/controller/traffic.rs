//! What a run keeps of its traffic: counts for the history, and on request the frames themselves.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::fault::network::End;
use crate::history::{Carried, Note, Traffic};
use crate::journal::{Journal, Message};
use crate::network::Network;
use crate::workload::Workload;

const MOST_CAPTURED_MEGABYTES: usize = 100;
/// What a capture file adds to each frame.
const RECORD_BYTES: usize = 16;

/// Sends the launcher each frame that is delivered, until the capture is full.
pub fn capture(network: &Network, journal: Journal) {
    let mut room = Some(MOST_CAPTURED_MEGABYTES * 1_000_000);
    network.tap(move |frame| {
        let Some(before) = room else { return };
        room = before.checked_sub(RECORD_BYTES + frame.len());
        journal.send(match room {
            Some(_) => Message::Frame { time: journal.clock.now(), base64: BASE64_STANDARD.encode(frame) },
            None => Message::Warning(format!(
                "frames.pcap has reached {MOST_CAPTURED_MEGABYTES} MB; later frames are left out"
            )),
        });
    });
}

/// Records what each link has carried.
pub fn record(network: &Network, workload: &Workload, journal: &Journal) {
    let ends = Vec::from_iter(workload.nodes().into_iter().map(End::Node).chain([End::Clients]));
    let name = |end: &End| end.node().map_or(Traffic::CLIENTS, |node| node.as_str()).to_owned();
    let mut traffic = Traffic { lost: network.lost(), ..Traffic::default() };
    for (from, to) in ends.iter().flat_map(|from| ends.iter().map(move |to| (from, to))) {
        let counts = network.traffic(from, to);
        let carried = Carried { forwarded: counts.forwarded, dropped: counts.dropped };
        if carried != Carried::default() {
            traffic.links.entry(name(from)).or_default().insert(name(to), carried);
        }
    }
    journal.note(Note::Traffic { traffic });
}
