//! Identifies the process that owns a run's containers, so that another process can tell whether it is alive.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::agent::proc::stat;

/// Identifies this process, as `NAMESPACE/PID/START`.
pub fn current() -> String {
    let pid = std::process::id().to_string();
    format!("{}/{pid}/{}", pid_namespace(), started(&pid).unwrap_or_default())
}

/// Whether an owner is alive, or `None` if it is on another machine or in another namespace.
pub fn is_alive(owner: &str) -> Option<bool> {
    let (pid, start) = owner.strip_prefix(&format!("{}/", pid_namespace()))?.split_once('/')?;
    Some(started(pid).as_deref() == Some(start))
}

/// Identifies this boot of this machine, and our namespace of process ids.
fn pid_namespace() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{}-{}", boot.trim(), fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()))
}

/// When a live process began, which tells it from a later one with the same id.
fn started(pid: &str) -> Option<String> {
    let stat = stat(pid.parse().ok()?)?;
    (stat.state != 'Z').then(|| stat.starttime.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_is_told_from_a_later_process_and_from_a_stranger() {
        assert_eq!(is_alive(&current()), Some(true));
        assert_eq!(is_alive(&format!("{}0", current())), Some(false));
        assert_eq!(is_alive("elsewhere/1/1"), None);
    }
}
