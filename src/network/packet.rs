//! What the network reads in a frame, and the one kind of frame that it writes. Pure.

use etherparse::{Ethernet2Slice, IpNumber, Ipv4Slice, PacketBuilder, TcpSlice, UdpHeaderSlice};

/// The port to which an agent sends a ping, which here is an empty UDP datagram that tests a healed link.
pub const DISCARD_PORT: u16 = 9;
const ICMP_UNREACHABLE: u8 = 3;
/// Where an ICMP error quotes the closed port: after its own header, the IPv4 header and the source port.
const QUOTED_PORT: std::ops::Range<usize> = 30..32;

/// The fields of an IPv4 frame that rules look at. A damaged frame, or a later fragment, has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packet {
    pub kind: PacketKind,
    /// The source and destination ports, for TCP and UDP.
    pub ports: Option<[u16; 2]>,
    pub has_payload: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PacketKind {
    Tcp,
    /// An agent's ping, which is no evidence of what the system does.
    Ping,
    /// The ICMP "port unreachable" with which a kernel answers a ping.
    PingReply,
    #[default]
    Other,
}

impl Packet {
    pub fn read(frame: &[u8]) -> Self {
        let read = || {
            let (_, ip) = layers(frame).filter(|(_, ip)| ip.header().fragments_offset().value() == 0)?;
            let content = ip.payload().payload;
            match ip.payload().ip_number {
                IpNumber::TCP => {
                    let tcp = TcpSlice::from_slice(content).ok()?;
                    let ports = Some([tcp.source_port(), tcp.destination_port()]);
                    Some(Self { kind: PacketKind::Tcp, ports, has_payload: !tcp.payload().is_empty() })
                }
                IpNumber::UDP => {
                    let udp = UdpHeaderSlice::from_slice(content).ok()?;
                    let has_payload = content.len() > udp.slice().len();
                    let is_ping = !has_payload && udp.destination_port() == DISCARD_PORT;
                    let kind = if is_ping { PacketKind::Ping } else { PacketKind::Other };
                    Some(Self { kind, ports: Some([udp.source_port(), udp.destination_port()]), has_payload })
                }
                IpNumber::ICMP => (content.get(QUOTED_PORT)? == DISCARD_PORT.to_be_bytes()
                    && content[0] == ICMP_UNREACHABLE)
                    .then_some(Self { kind: PacketKind::PingReply, ..Self::default() }),
                _ => None,
            }
        };
        read().unwrap_or_default()
    }

    /// Whether the packet is from or to one of `ports`. An empty list matches every packet.
    pub fn uses(&self, ports: &[u16]) -> bool {
        ports.is_empty() || self.ports.iter().flatten().any(|port| ports.contains(port))
    }
}

fn layers(frame: &[u8]) -> Option<(Ethernet2Slice<'_>, Ipv4Slice<'_>)> {
    let ethernet = Ethernet2Slice::from_slice_without_fcs(frame).ok()?;
    let ip = Ipv4Slice::from_slice(ethernet.payload_slice()).ok()?;
    Some((ethernet, ip))
}

/// The reset with which a closed port would answer a TCP segment, by RFC 9293, section 3.10.7.1.
pub fn reset(frame: &[u8]) -> Option<Vec<u8>> {
    let (ethernet, ip) = layers(frame).filter(|_| Packet::read(frame).kind == PacketKind::Tcp)?;
    let tcp = TcpSlice::from_slice(ip.payload().payload).ok().filter(|tcp| !tcp.rst())?;
    let sequence = if tcp.ack() { tcp.acknowledgment_number() } else { 0 };
    let mut reset = PacketBuilder::ethernet2(ethernet.destination(), ethernet.source())
        .ipv4(ip.header().destination(), ip.header().source(), 64)
        .tcp(tcp.destination_port(), tcp.source_port(), sequence, 0)
        .rst();
    if !tcp.ack() {
        let length = tcp.payload().len() as u32 + u32::from(tcp.syn()) + u32::from(tcp.fin());
        reset = reset.ack(tcp.sequence_number().wrapping_add(length));
    }
    let mut answer = Vec::new();
    reset.write(&mut answer, &[]).ok()?;
    Some(answer)
}
