//! Maps user and group ids into the run's user namespace.

use std::fs;

use anyhow::{Context, Result};
use nix::unistd::{getegid, geteuid};

/// Makes the caller root in the user namespace that its child `pid` has just entered.
///
/// Anyone may map their own ids. Root maps all of them, so that nodes can read what root can.
pub fn map_users(pid: u32) -> Result<()> {
    let write = |file: &str, text: &str| {
        fs::write(format!("/proc/{pid}/{file}"), text)
            .with_context(|| format!("cannot write the sandbox's {file}"))
    };
    let map_all = |file: &str| write(file, &identity_map(&fs::read_to_string(format!("/proc/self/{file}"))?));
    if !geteuid().is_root() || map_all("uid_map").is_err() {
        write("uid_map", &format!("0 {} 1", geteuid()))?;
    }
    if !geteuid().is_root() || map_all("gid_map").is_err() {
        write("setgroups", "deny")?;
        write("gid_map", &format!("0 {} 1", getegid()))?;
    }
    Ok(())
}

/// A map that gives a child namespace every id of ours, as itself.
fn identity_map(our_map: &str) -> String {
    let ranges = our_map.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [first, _, count] => Some(format!("{first} {first} {count}\n")),
        _ => None,
    });
    ranges.collect()
}
