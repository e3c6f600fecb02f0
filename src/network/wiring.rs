//! Makes the links: a veth pair for each, with the outer end ours and the inner end `eth0`.

use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use rtnetlink::packet_route::address::AddressHeaderFlags;
use rtnetlink::packet_route::link::{InfoData, InfoVeth};
use rtnetlink::packet_route::route::RouteScope;
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};

use super::netlink::{Netlink, number};
use super::switch::mac;
use super::sysctls;

const LOOPBACK_INDEX: u32 = 1;
const INNER_NAME: &str = "eth0";
const INNER_INDEX: u32 = 999;

/// The outer end of port N has this interface index plus N.
pub(super) const FIRST_OUTER_INDEX: u32 = 1000;

/// A connection to the kernel, for the current network namespace.
pub struct Wiring(Handle);

impl Wiring {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    /// Makes the link of a port, with its inner end in `namespace`, or here if there is none.
    pub async fn add_link(&self, port: usize, ip: Ipv4Addr, namespace: Option<BorrowedFd<'_>>) -> Result<()> {
        let mut inner = LinkUnspec::new_with_name(INNER_NAME).index(INNER_INDEX).address(mac(ip).to_vec());
        if let Some(namespace) = namespace {
            inner = inner.setns_by_fd(namespace.as_raw_fd());
        }
        let outer = LinkVeth::new(&format!("port{port}"), INNER_NAME)
            .set_info_data(InfoData::Veth(InfoVeth::Peer(inner.build())))
            .index(FIRST_OUTER_INDEX + port as u32)
            // Otherwise the kernel would answer for the clients' address here, around the switch.
            .arp(false)
            .up();
        self.0.link().add(outer.build()).execute().await.context("cannot make a veth pair")
    }

    /// Brings up the inner end in this namespace, as `ip` among `addresses`. There is no route out.
    pub async fn bring_up(&self, ip: Ipv4Addr, ip6: Option<Ipv6Addr>, addresses: &[Ipv4Addr]) -> Result<()> {
        disable_checksum_offload().context("cannot turn off checksum offload")?;
        for index in [LOOPBACK_INDEX, INNER_INDEX] {
            let link = LinkUnspec::new_with_index(index).up().build();
            self.0.link().set(link).execute().await.context("cannot bring a link up")?;
        }
        sysctls::apply(&["all", "default", "lo", INNER_NAME]);
        sysctls::set_arp_timers(INNER_INDEX).context("cannot set the timers of ARP")?;
        self.0.address().add(INNER_INDEX, ip.into(), 24).execute().await.context("cannot set an address")?;
        if let Some(ip6) = ip6 {
            let mut request = self.0.address().add(INNER_INDEX, ip6.into(), 64);
            // The search for a duplicate would keep programs from binding the address for a second.
            request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
            let advice = "cannot set an IPv6 address; enable IPv6 in the kernel, or take out `ipv6`";
            request.execute().await.context(advice)?;
        }
        let multicast = RouteMessageBuilder::<Ipv4Addr>::new()
            .destination_prefix(Ipv4Addr::new(224, 0, 0, 0), 4)
            .output_interface(INNER_INDEX)
            .scope(RouteScope::Link);
        self.0.route().add(multicast.build()).execute().await.context("cannot add the multicast route")?;
        // Learnt entries share one small table with the whole machine. Permanent ones do not count.
        for neighbour in addresses.iter().filter(|neighbour| **neighbour != ip) {
            let entry = self.0.neighbours().add(INNER_INDEX, (*neighbour).into());
            entry.link_layer_address(&mac(*neighbour)).execute().await.context("cannot add a neighbour")?;
        }
        Ok(())
    }
}

/// The size of an `ifinfomsg`, and where it has its link's index and flags.
pub(super) const LINK_BYTES: usize = 16;
pub(super) const LINK_INDEX_AT: usize = 4;
const FLAGS_AT: usize = 8;

/// Brings the outer end of a port up or down. The inner end has a carrier only while it is up.
pub(super) fn set_outer_end(port: usize, is_up: bool) -> std::io::Result<()> {
    let up = libc::IFF_UP as u32;
    let message = [0, FIRST_OUTER_INDEX + port as u32, if is_up { up } else { 0 }, up].map(u32::to_ne_bytes);
    Netlink::open(libc::NETLINK_ROUTE)?.change(libc::RTM_SETLINK, 0, message.as_flattened())
}

/// Whether the kernel tells the programs of this namespace that `eth0` is running.
pub fn has_carrier() -> std::io::Result<bool> {
    let links = Netlink::open(libc::NETLINK_ROUTE)?.dump(libc::RTM_GETLINK, &[0; LINK_BYTES])?;
    let inner = links.iter().find(|link| number(link, LINK_INDEX_AT) == INNER_INDEX);
    Ok(inner.is_some_and(|link| number(link, FLAGS_AT) & libc::IFF_RUNNING as u32 != 0))
}

/// A veth leaves checksums and segmentation to hardware that is not there, so ask for whole frames.
fn disable_checksum_offload() -> std::io::Result<()> {
    const ETHTOOL_STXCSUM: u32 = 0x17;
    let mut off = [ETHTOOL_STXCSUM, 0];
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: off.as_mut_ptr().cast() },
    };
    for (slot, byte) in request.ifr_name.iter_mut().zip(INNER_NAME.bytes()) {
        *slot = byte as libc::c_char;
    }
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    // SAFETY: `request` names an interface and points at an `ethtool_value`, both alive for the call.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) })?;
    Ok(())
}
