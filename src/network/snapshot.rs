//! Saves the links, addresses, routes, rules and neighbours of a network namespace, and puts them back, as
//! `ip address save` and `ip route restore` do.

use std::io::{ErrorKind, Result};
use std::net::Ipv4Addr;

use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_REPLACE};

use super::netlink::{Netlink, SOCK_DIAG_BY_FAMILY, find_attribute, number};
use super::wiring::{LINK_BYTES, LINK_INDEX_AT};

/// A table that the kernel can list. Its message types have consecutive numbers: new, delete, get.
#[derive(Clone, Copy, PartialEq)]
enum Table {
    Addresses = libc::RTM_NEWADDR as isize,
    Routes = libc::RTM_NEWROUTE as isize,
    Rules = libc::RTM_NEWRULE as isize,
    Neighbours = libc::RTM_NEWNEIGH as isize,
}

/// The tables, in the order in which their entries can be added.
const TABLES: [Table; 4] = [Table::Addresses, Table::Routes, Table::Rules, Table::Neighbours];

/// The size of `rtmsg`, `fib_rule_hdr` and `ndmsg`. Each has 32 bits of state at `STATE_AT`.
const ENTRY_BYTES: usize = 12;
const STATE_AT: usize = 8;
const ROUTE_PROTOCOL_AT: usize = 5;
const FRA_PROTOCOL: u16 = 21;

impl Table {
    /// The entries, except those that the kernel makes by itself.
    fn list(self, netlink: &Netlink) -> Result<Vec<Vec<u8>>> {
        let mut entries = netlink.dump(self as u16 + 2, &[0; ENTRY_BYTES])?;
        entries.retain(|entry| match self {
            Self::Addresses | Self::Neighbours => true,
            Self::Routes => entry[ROUTE_PROTOCOL_AT] != libc::RTPROT_KERNEL,
            Self::Rules => {
                find_attribute(&entry[ENTRY_BYTES..], FRA_PROTOCOL) != Some(&[libc::RTPROT_KERNEL])
            }
        });
        Ok(entries)
    }
}

pub struct Snapshot {
    links: Vec<Vec<u8>>,
    entries: Vec<(Table, Vec<u8>)>,
}

impl Snapshot {
    pub fn take() -> Result<Self> {
        let netlink = Netlink::open(libc::NETLINK_ROUTE)?;
        let mut entries = Vec::new();
        for table in TABLES {
            // A kernel may be built without rules.
            let listed = table.list(&netlink);
            for mut entry in if table == Table::Rules { listed.unwrap_or_default() } else { listed? } {
                match table {
                    Table::Neighbours if entry[STATE_AT] & libc::NUD_PERMANENT as u8 == 0 => continue,
                    // The kernel refuses a new route that says whether its link is down.
                    Table::Routes => entry[STATE_AT] &= RTNH_F_ONLINK,
                    _ => {}
                }
                entries.push((table, entry));
            }
        }
        Ok(Self { links: links(&netlink)?, entries })
    }

    /// Puts one address in the place of another: on its link, and as the source of routes.
    pub fn replace_address(&mut self, old: Ipv4Addr, new: Ipv4Addr) {
        for (_, entry) in self.entries.iter_mut().filter(|(table, _)| *table != Table::Neighbours) {
            let words = entry.as_chunks_mut().0.iter_mut();
            words.filter(|word| **word == old.octets()).for_each(|word| *word = new.octets());
        }
    }

    /// Removes every entry, and the links that are new.
    pub fn clear(&self) -> Result<()> {
        let netlink = Netlink::open(libc::NETLINK_ROUTE)?;
        let index = |link: &[u8]| number(link, LINK_INDEX_AT);
        // A removal may take others with it, which are then not found.
        for table in TABLES {
            for entry in table.list(&netlink).unwrap_or_default() {
                _ = netlink.change(table as u16 + 1, 0, &entry);
            }
        }
        let is_new = |link: &&Vec<u8>| self.links.iter().all(|kept| index(kept) != index(link));
        for link in links(&netlink)?.iter().filter(is_new) {
            _ = netlink.change(libc::RTM_DELLINK, 0, link);
        }
        Ok(())
    }

    pub fn restore(&self) -> Result<()> {
        let netlink = Netlink::open(libc::NETLINK_ROUTE)?;
        for link in &self.links {
            let only_up_or_down = [&link[..LINK_BYTES - 4], &libc::IFF_UP.to_ne_bytes()].concat();
            // A program may have removed a link that `prepare` made.
            _ = netlink.change(libc::RTM_SETLINK, 0, &only_up_or_down);
        }
        let add = |(table, entry): &&(Table, Vec<u8>)| {
            netlink.change(*table as u16, NLM_F_CREATE | NLM_F_REPLACE, entry)
        };
        // A route by way of a gateway may be listed before the route to that gateway.
        let refused = Vec::from_iter(self.entries.iter().filter(|entry| add(entry).is_err()));
        let errors = refused.iter().filter_map(|it| add(it).err().filter(|_| it.1[0] == libc::AF_INET as u8));
        errors.filter(|error| error.kind() != ErrorKind::AlreadyExists).try_for_each(Err)
    }
}

const RTNH_F_ONLINK: u8 = 4;

/// The fixed part of each link's description.
fn links(netlink: &Netlink) -> Result<Vec<Vec<u8>>> {
    let mut links = netlink.dump(libc::RTM_GETLINK, &[0; LINK_BYTES])?;
    links.iter_mut().for_each(|link| link.truncate(LINK_BYTES));
    Ok(links)
}

/// Ends the TCP connections that have outlived their processes, with what they had yet to send. On a kernel
/// without `CONFIG_INET_DIAG_DESTROY` they close by themselves, as after a crash.
pub fn destroy_sockets() {
    const SOCK_DESTROY: u16 = 21;
    const ID: std::ops::Range<usize> = 4..52;
    let Ok(netlink) = Netlink::open(libc::NETLINK_SOCK_DIAG) else { return };
    for family in [libc::AF_INET, libc::AF_INET6] {
        // This is an `inet_diag_req_v2` for sockets in any state.
        let request = |id: &[u8]| [&[family as u8, libc::IPPROTO_TCP as u8, 0, 0], &[0xff; 4], id].concat();
        for socket in netlink.dump(SOCK_DIAG_BY_FAMILY, &request(&[0; ID.end - ID.start])).unwrap_or_default()
        {
            _ = netlink.change(SOCK_DESTROY, 0, &request(&socket[ID]));
        }
    }
}
