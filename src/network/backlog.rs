//! The last frame that a cut dropped of each TCP flow, to deliver at the heal. Pure.
//!
//! TCP's timers stay on real time, so in a fast run its back-off after a cut would look like a slow
//! recovery of the system's. A late frame gets both ends going again, and any network may deliver one.

use std::collections::BTreeMap;

const MOST_FLOWS: usize = 4096;
const ETHERNET_BYTES: usize = 14;
const TCP: u8 = 6;

#[derive(Debug, Default)]
pub struct Backlog {
    /// By the ports of the switch that it is between, and the TCP ports.
    frames: BTreeMap<(usize, usize, [u8; 4]), Vec<u8>>,
}

impl Backlog {
    /// Keeps a frame of IPv4, if it is TCP's.
    pub fn keep(&mut self, from: usize, to: usize, frame: &[u8]) {
        let packet = &frame[ETHERNET_BYTES..];
        let ports =
            packet.first().and_then(|first| packet.get(usize::from(first & 0xf) * 4..)?.first_chunk());
        if let Some(ports) = ports.filter(|_| packet.get(9) == Some(&TCP)) {
            let flow = (from, to, *ports);
            if self.frames.len() < MOST_FLOWS || self.frames.contains_key(&flow) {
                self.frames.insert(flow, frame.to_vec());
            }
        }
    }

    /// Takes out the frames whose links carry again, each with its receiving port.
    pub fn release(&mut self, carries: impl Fn(usize, usize) -> bool) -> Vec<(usize, Vec<u8>)> {
        self.frames
            .extract_if(.., |(from, to, _), _| carries(*from, *to))
            .map(|((_, to, _), frame)| (to, frame))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(protocol: u8, port: u8, content: u8) -> Vec<u8> {
        let mut frame = vec![0; ETHERNET_BYTES + 25];
        (frame[14], frame[23], frame[35], frame[38]) = (0x45, protocol, port, content);
        frame
    }

    #[test]
    fn only_the_last_frame_of_each_tcp_flow_on_a_mended_link_is_delivered() {
        let mut backlog = Backlog::default();
        for (to, frame) in [
            (1, frame(TCP, 80, 1)),
            (1, frame(TCP, 80, 2)),
            (1, frame(TCP, 81, 3)),
            (1, frame(17, 82, 4)),
            (2, frame(TCP, 80, 5)),
        ] {
            backlog.keep(0, to, &frame);
        }
        backlog.keep(0, 1, &[0; ETHERNET_BYTES]);
        assert_eq!(backlog.release(|_, to| to == 1), [(1, frame(TCP, 80, 2)), (1, frame(TCP, 81, 3))]);
        assert_eq!(backlog.release(|_, _| true), [(2, frame(TCP, 80, 5))]);
    }
}
