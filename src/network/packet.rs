//! What the network reads in a frame, and the one kind of frame that it writes. Pure.

use etherparse::{
    Ethernet2Slice, IpHeaders, IpNumber, IpSlice, PacketBuilder, PacketBuilderStep, TcpSlice, UdpHeader,
    UdpHeaderSlice,
};

use crate::fault::network::MATCHED_BYTES;

/// The port to which an agent sends a ping, which here is an empty UDP datagram that tests a healed link.
pub const DISCARD_PORT: u16 = 9;
pub const DNS_PORT: u16 = 53;
/// The types of ICMPv6 with which a kernel finds the hardware address of a neighbour.
const NEIGHBOUR_DISCOVERY: [u8; 2] = [135, 136];
/// The types of ICMPv6 with which a kernel looks for routers and joins multicast groups.
const IPV6_HOUSEKEEPING: [u8; 6] = [130, 131, 132, 133, 134, 143];
const ARP: [u8; 2] = [0x08, 0x06];
const IP: [[u8; 2]; 2] = [[0x08, 0x00], [0x86, 0xdd]];
const ICMP_UNREACHABLE: u8 = 3;
/// Where an ICMP error quotes the closed port: after its own header, the IPv4 header and the source port.
const QUOTED_PORT: std::ops::Range<usize> = 30..32;

/// The fields of a frame that rules look at. A damaged frame, or a later fragment, has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packet {
    pub kind: PacketKind,
    /// The source and destination ports, for TCP and UDP.
    pub ports: Option<[u16; 2]>,
    pub has_payload: bool,
    /// Whether it is the first segment of a TCP connection.
    pub is_syn: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PacketKind {
    Tcp,
    /// An agent's ping, which is no evidence of what the system does.
    Ping,
    /// ARP, or its counterpart in IPv6.
    AddressResolution,
    /// What is never forwarded: protocols other than IP, a kernel's housekeeping, and its answer to a ping.
    Ignored,
    #[default]
    Other,
}

impl Packet {
    pub fn read(frame: &[u8]) -> Self {
        let of_kind = |kind| Self { kind, ..Self::default() };
        match frame.get(12..).and_then(<[u8]>::first_chunk) {
            Some(&ARP) => return of_kind(PacketKind::AddressResolution),
            Some(protocol) if IP.contains(protocol) => {}
            _ => return of_kind(PacketKind::Ignored),
        }
        let read = || {
            let (_, ip) = layers(frame).filter(|(_, ip)| match ip {
                IpSlice::Ipv4(ip) => ip.header().fragments_offset().value() == 0,
                IpSlice::Ipv6(ip) => !ip.is_payload_fragmented(),
            })?;
            let content = ip.payload().payload;
            match ip.payload().ip_number {
                IpNumber::TCP => {
                    let tcp = TcpSlice::from_slice(content).ok()?;
                    let ports = Some([tcp.source_port(), tcp.destination_port()]);
                    let (has_payload, is_syn) = (!tcp.payload().is_empty(), tcp.syn() && !tcp.ack());
                    Some(Self { kind: PacketKind::Tcp, ports, has_payload, is_syn })
                }
                IpNumber::UDP => {
                    let udp = UdpHeaderSlice::from_slice(content).ok()?;
                    let has_payload = content.len() > udp.slice().len();
                    let is_ping = !has_payload && udp.destination_port() == DISCARD_PORT;
                    let kind = if is_ping { PacketKind::Ping } else { PacketKind::Other };
                    Some(Self {
                        kind,
                        ports: Some([udp.source_port(), udp.destination_port()]),
                        has_payload,
                        is_syn: false,
                    })
                }
                IpNumber::ICMP => (content.get(QUOTED_PORT)? == DISCARD_PORT.to_be_bytes()
                    && content[0] == ICMP_UNREACHABLE)
                    .then_some(of_kind(PacketKind::Ignored)),
                IpNumber::IPV6_ICMP if NEIGHBOUR_DISCOVERY.contains(content.first()?) => {
                    Some(of_kind(PacketKind::AddressResolution))
                }
                IpNumber::IPV6_ICMP => {
                    IPV6_HOUSEKEEPING.contains(content.first()?).then_some(of_kind(PacketKind::Ignored))
                }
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

/// The data that a frame carries for a program.
pub struct Payload<'f> {
    pub bytes: &'f [u8],
    /// For TCP, the sequence number of the first byte.
    pub sequence: Option<u32>,
    /// Whether the frame also ends its direction of a TCP connection.
    pub closes: bool,
}

impl<'f> Payload<'f> {
    /// The frame must be one in which [`Packet::read`] has found ports.
    pub fn read(frame: &'f [u8]) -> Option<Self> {
        let (_, ip) = layers(frame)?;
        let content = ip.payload().payload;
        if ip.payload().ip_number != IpNumber::TCP {
            return Some(Self { bytes: content.get(UdpHeader::LEN..)?, sequence: None, closes: false });
        }
        let tcp = TcpSlice::from_slice(content).ok()?;
        Some(Self {
            bytes: tcp.payload(),
            sequence: Some(tcp.sequence_number()),
            closes: tcp.fin() || tcp.rst(),
        })
    }

    /// The bytes by which a message is classified.
    pub fn head(&self) -> &'f [u8] {
        &self.bytes[..self.bytes.len().min(MATCHED_BYTES)]
    }
}

fn layers(frame: &[u8]) -> Option<(Ethernet2Slice<'_>, IpSlice<'_>)> {
    let ethernet = Ethernet2Slice::from_slice_without_fcs(frame).ok()?;
    let ip = IpSlice::from_slice(ethernet.payload_slice()).ok()?;
    Some((ethernet, ip))
}

/// The reset with which a closed port would answer a TCP segment, by RFC 9293, section 3.10.7.1.
pub fn reset(frame: &[u8]) -> Option<Vec<u8>> {
    let (ethernet, ip) = layers(frame).filter(|_| Packet::read(frame).kind == PacketKind::Tcp)?;
    let tcp = TcpSlice::from_slice(ip.payload().payload).ok().filter(|tcp| !tcp.rst())?;
    let sequence = if tcp.ack() { tcp.acknowledgment_number() } else { 0 };
    let mut reset =
        answer_to(&ethernet, &ip).tcp(tcp.destination_port(), tcp.source_port(), sequence, 0).rst();
    if !tcp.ack() {
        let length = tcp.payload().len() as u32 + u32::from(tcp.syn()) + u32::from(tcp.fin());
        reset = reset.ack(tcp.sequence_number().wrapping_add(length));
    }
    let mut answer = Vec::new();
    reset.write(&mut answer, &[]).ok()?;
    Some(answer)
}

/// The reset that takes the place of a TCP segment, and closes the connection at its receiver.
pub fn reset_in_place_of(frame: &[u8]) -> Option<Vec<u8>> {
    // The answer to an acknowledgement of the segment's first byte has that byte's sequence number.
    let (ethernet, ip) = layers(frame)?;
    let tcp = TcpSlice::from_slice(ip.payload().payload).ok()?;
    let mut acknowledgement = Vec::new();
    answer_to(&ethernet, &ip)
        .tcp(tcp.destination_port(), tcp.source_port(), 0, 0)
        .ack(tcp.sequence_number())
        .write(&mut acknowledgement, &[])
        .ok()?;
    reset(&acknowledgement)
}

/// The headers of a frame that goes the opposite way.
fn answer_to(ethernet: &Ethernet2Slice, ip: &IpSlice) -> PacketBuilderStep<IpHeaders> {
    let answer = PacketBuilder::ethernet2(ethernet.destination(), ethernet.source());
    match ip {
        IpSlice::Ipv4(ip) => answer.ipv4(ip.header().destination(), ip.header().source(), 64),
        IpSlice::Ipv6(ip) => answer.ipv6(ip.header().destination(), ip.header().source(), 64),
    }
}
