//! Records a run's network traffic: counts for the history, and with `--pcap` the frames themselves.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::fault::network::End;
use crate::history::{Note, PacketCounts, Traffic};
use crate::journal::{Journal, Message};
use crate::network::Network;
use crate::workload::Workload;

const MAX_CAPTURE_MB: usize = 100;
/// The size of the header that a capture file adds to each frame.
const FRAME_HEADER_BYTES: usize = 16;

/// Sends the launcher each frame that is delivered, until the capture is full.
pub fn capture(network: &Network, journal: Journal) {
    let mut bytes_left = Some(MAX_CAPTURE_MB * 1_000_000);
    network.tap(move |frame| {
        let Some(before) = bytes_left else { return };
        bytes_left = before.checked_sub(FRAME_HEADER_BYTES + frame.len());
        journal.send(match bytes_left {
            Some(_) => Message::Frame { time: journal.clock.now(), base64: BASE64_STANDARD.encode(frame) },
            None => Message::Warning(format!(
                "frames.pcap has reached {MAX_CAPTURE_MB} MB; later frames are left out"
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
        let carried = PacketCounts { forwarded: counts.forwarded, dropped: counts.dropped };
        if carried != PacketCounts::default() {
            traffic.links.entry(name(from)).or_default().insert(name(to), carried);
        }
    }
    journal.note(Note::Traffic { traffic });
}
