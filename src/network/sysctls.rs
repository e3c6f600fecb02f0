//! The network settings that a new namespace would inherit from the host. Nodes and clients get fixed ones, so
//! that a verdict does not depend on the machine. They are the kernel's defaults unless a comment says otherwise.

use super::netlink::{Netlink, attribute};

/// The settings under `net.ipv4`.
const GENERAL: [(&str, &str); 3] = [
    // It is the only algorithm that every host allows in a namespace.
    ("tcp_congestion_control", "reno"),
    ("tcp_rmem", "4096 131072 6291456"),
    ("tcp_wmem", "4096 16384 4194304"),
];

/// The settings of each interface under `net.ipv4.conf`. Those in `ON` are 1, and those in `OFF` are 0.
const ON: [&str; 4] = ["accept_redirects", "secure_redirects", "send_redirects", "shared_media"];
const OFF: [&str; 22] = [
    "forwarding",
    "accept_local",
    "accept_source_route",
    "arp_accept",
    "arp_announce",
    "arp_filter",
    "arp_ignore",
    "arp_notify",
    "bootp_relay",
    "disable_policy",
    "disable_xfrm",
    "drop_gratuitous_arp",
    "drop_unicast_in_l2_multicast",
    "force_igmp_version",
    "ignore_routes_with_linkdown",
    "log_martians",
    "promote_secondaries",
    "proxy_arp",
    "proxy_arp_pvlan",
    "route_localnet",
    "rp_filter",
    "src_valid_mark",
];

/// Each setting's name, as `sysctl` spells it, and its value.
pub fn fixed(interfaces: &[&str]) -> impl Iterator<Item = (String, String)> {
    let flags = || OFF.map(|name| (name, "0")).into_iter().chain(ON.map(|name| (name, "1")));
    let of_interfaces = interfaces.iter().flat_map(move |interface| {
        flags().map(move |(name, value)| (format!("conf.{interface}.{name}"), value))
    });
    let general = GENERAL.into_iter().map(|(name, value)| (name.to_owned(), value));
    general.chain(of_interfaces).map(|(name, value)| (format!("net.ipv4.{name}"), value.to_owned()))
}

/// Applies the fixed settings to the caller's network namespace. In Docker they are read-only, and already set.
pub(super) fn apply(interfaces: &[&str]) {
    for (name, value) in fixed(interfaces) {
        if let Err(error) = std::fs::write(format!("/proc/sys/{}", name.replace('.', "/")), value) {
            tracing::trace!(%name, %error, "a setting stays as it is");
        }
    }
}

/// A new link copies the host's `net.ipv4.neigh.default`, which decides how soon a moved address is noticed.
pub(super) fn set_arp_timers(link: u32) -> std::io::Result<()> {
    const NDTA_NAME: u16 = 1;
    const NDTA_PARMS: u16 = 6;
    // `NDTPA_IFINDEX`, `NDTPA_APP_PROBES`, `NDTPA_UCAST_PROBES`, `NDTPA_MCAST_PROBES` and `NDTPA_MCAST_REPROBES`.
    let counts = [(1, link), (9, 0), (10, 3), (11, 3), (17, 0)];
    // `NDTPA_BASE_REACHABLE_TIME`, `NDTPA_RETRANS_TIME`, `NDTPA_GC_STALETIME`, `NDTPA_DELAY_PROBE_TIME` and `NDTPA_LOCKTIME`.
    let milliseconds = [(4, 30_000_u64), (5, 1000), (6, 60_000), (7, 5000), (15, 1000)];
    let parameters = [
        counts.map(|(kind, count)| attribute(kind, &count.to_ne_bytes())).concat(),
        milliseconds.map(|(kind, time)| attribute(kind, &time.to_ne_bytes())).concat(),
    ];
    let message = [
        vec![libc::AF_INET as u8, 0, 0, 0],
        attribute(NDTA_NAME, b"arp_cache\0"),
        attribute(NDTA_PARMS, &parameters.concat()),
    ];
    Netlink::open(libc::NETLINK_ROUTE)?.change(libc::RTM_SETNEIGHTBL, 0, &message.concat())
}
