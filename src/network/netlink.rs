//! Blocking netlink requests with raw payloads, for the messages that `rtnetlink` does not have, and for
//! sending back unchanged what the kernel has dumped.

use std::io::{Error, Result};

use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};
use rtnetlink::sys::Socket;

/// The request that lists sockets, in `NETLINK_SOCK_DIAG`.
pub const SOCK_DIAG_BY_FAMILY: u16 = 20;

const HEADER_BYTES: usize = 16;

pub struct Netlink(Socket);

impl Netlink {
    pub fn open(protocol: i32) -> Result<Self> {
        Socket::new(protocol as isize).map(Self)
    }

    /// The payload of every message of a dump.
    pub fn dump(&self, kind: u16, payload: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.exchange(kind, NLM_F_DUMP, payload)
    }

    pub fn change(&self, kind: u16, flags: u16, payload: &[u8]) -> Result<()> {
        self.exchange(kind, NLM_F_ACK | flags, payload).map(drop)
    }

    fn exchange(&self, kind: u16, flags: u16, payload: &[u8]) -> Result<Vec<Vec<u8>>> {
        let length = ((HEADER_BYTES + payload.len()) as u32).to_ne_bytes();
        let header = [&length[..], &kind.to_ne_bytes(), &(NLM_F_REQUEST | flags).to_ne_bytes(), &[0; 8]];
        self.0.send(&[&header.concat(), payload].concat(), 0)?;
        let mut payloads = Vec::new();
        loop {
            let (datagram, _) = self.0.recv_from_full()?;
            let mut rest = &datagram[..];
            while let Some(payload) = rest.get(HEADER_BYTES..number(rest, 0) as usize) {
                match (u16::from_ne_bytes([rest[4], rest[5]]), number(payload, 0) as i32) {
                    (NLMSG_DONE | NLMSG_ERROR, 0) => return Ok(payloads),
                    (NLMSG_DONE | NLMSG_ERROR, error) => return Err(Error::from_raw_os_error(-error)),
                    _ => payloads.push(payload.to_vec()),
                }
                rest = rest.get((HEADER_BYTES + payload.len()).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

/// The 32-bit number at an offset, or zero if the bytes end before that.
pub fn number(bytes: &[u8], offset: usize) -> u32 {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u32::from_ne_bytes(*bytes))
}

/// The value of one of the attributes that follow a payload's fixed part.
pub fn find_attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
