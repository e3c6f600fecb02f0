//! What a workload asks of its nodes as machines: directories, zones, addresses and devices.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::file::{File, Pool, Variant, parse_duration, parse_link_delay};
use super::template::{Variables, render};
use crate::source::{ConfigError, Source};

/// Where every node finds its data directory: `node.dir`.
pub const DATA_DIR: &str = "/run/node";

/// The zone of every node of a workload that lists none.
const DEFAULT_ZONE: &str = "default";

/// The second address of the node at 10.77.0.N is this much higher.
pub const SPARE_ADDRESS_OFFSET: u8 = 100;

const RESERVED: [&str; 7] =
    ["/proc", "/sys", "/dev", DATA_DIR, "/.dethrone", "/etc/hosts", "/etc/resolv.conf"];

/// What all nodes have.
#[derive(Debug)]
pub struct Machines {
    pub shared_dir: Option<PathBuf>,
    pub has_zones: bool,
    pub zone_delay: Option<Duration>,
    pub has_ipv6: bool,
    pub has_watchdog: bool,
}

impl Machines {
    pub(super) fn new(
        source: &Source,
        file: &File,
        variant: &Variant,
        scope: &Variables,
        failover: Duration,
    ) -> Result<Self, ConfigError> {
        let has_zones = file.zones.is_some() || file.pool.values().any(|pool| pool.zones.is_some());
        let zone_delay = parse_duration(source, &file.zone_delay)?;
        source.take_optional(&file.zone_delay, |text| {
            if !has_zones {
                return Err("there are no zones; add zones = [\"a\", \"b\"]".to_owned());
            }
            parse_link_delay(text, failover)
        })?;
        let shared_dir =
            source.take_optional(&file.shared, |path| directory(source, &render(path, scope)?))?;
        Ok(Self {
            shared_dir,
            has_zones,
            zone_delay,
            has_ipv6: file.ipv6,
            has_watchdog: variant.watchdog.unwrap_or(file.watchdog),
        })
    }

    /// The IPv6 address that goes with the first IPv4 address of a node, or with the clients'.
    pub fn ipv6_of(&self, ip: Ipv4Addr) -> Option<Ipv6Addr> {
        self.has_ipv6.then(|| ipv6(ip.octets()[3]))
    }
}

pub(super) fn ipv6(host: u8) -> Ipv6Addr {
    Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, host.into())
}

/// The directories under a pool's `data`, with each before those that it holds.
pub(super) fn data_dirs(
    source: &Source,
    pool: &Pool,
    scope: &Variables,
    shared_dir: Option<&Path>,
) -> Result<Vec<PathBuf>, ConfigError> {
    let dir = |path: &String| match (directory(source, &render(path, scope)?)?, shared_dir) {
        (dir, Some(shared)) if dir.starts_with(shared) || shared.starts_with(&dir) => {
            Err(format!("`{path}` overlaps the `shared` directory; keep them apart"))
        }
        (dir, _) => Ok(dir),
    };
    let written = pool.data.iter().flat_map(|paths| paths.get_ref());
    let mut dirs = written.map(|path| source.take(path, dir)).collect::<Result<Vec<_>, _>>()?;
    dirs.sort();
    dirs.dedup();
    Ok(dirs)
}

/// The path that every node needs, and that a directory of the workload's would hide or lie in, if there is one.
pub fn reserved_path_near(dir: &Path) -> Option<&'static str> {
    RESERVED.into_iter().find(|reserved| dir.starts_with(reserved) || Path::new(reserved).starts_with(dir))
}

fn directory(source: &Source, text: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from_iter(Path::new(text).components());
    if !path.is_absolute()
        || path.components().any(|part| part == Component::ParentDir)
        || text.contains('\0')
    {
        return Err(format!("`{text}` is no plain, full path; write one like \"/var/lib/thing\""));
    }
    if path.starts_with(DATA_DIR) {
        return Err(format!("`{text}` is in `node.dir`, which is the node's own already; name another path"));
    }
    if let Some(reserved) = reserved_path_near(&path) {
        return Err(format!("`{text}` overlaps {reserved}, which every node needs; name another directory"));
    }
    if source.dir.as_ref().is_some_and(|dir| dir.starts_with(&path)) {
        return Err(format!(
            "`{text}` would hide the workload's own directory; name another, or move the workload"
        ));
    }
    Ok(path)
}

/// The zones among which the nodes of a pool are dealt. `own` is the pool's list.
pub(super) fn zones(source: &Source, file: &File, own: &Pool) -> Result<Vec<String>, ConfigError> {
    let Some(written) = own.zones.as_ref().or(file.zones.as_ref()) else {
        return Ok(vec![DEFAULT_ZONE.to_owned()]);
    };
    if written.get_ref().is_empty() {
        return Err(source.error_at(written.span(), "the list is empty; name a zone, or leave `zones` out"));
    }
    let zone = |name: &String| match name.as_str() {
        "leader" | "any" => Err(format!("`zone:{name}` has a meaning in plans; pick another name")),
        _ => label(name).map(|()| name.clone()),
    };
    written.get_ref().iter().map(|name| source.take(name, zone)).collect()
}

/// The port of each service of a pool, by the name that its SRV records have.
pub(super) fn services(source: &Source, pool: &Pool) -> Result<BTreeMap<String, u16>, ConfigError> {
    let service = |(name, port): (_, &u16)| {
        source.take(name, |name: &String| {
            if *port == 0 {
                return Err("a port is from 1 to 65535".to_owned());
            }
            let name = name.trim_start_matches('_');
            label(name).map(|()| (name.to_lowercase(), *port))
        })
    };
    pool.services.iter().map(service).collect()
}

fn label(name: &str) -> Result<(), String> {
    let is_plain =
        (1..=60).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    is_plain
        .then_some(())
        .ok_or_else(|| format!("`{name}` is no plain name; use up to 60 letters, digits and dashes"))
}
