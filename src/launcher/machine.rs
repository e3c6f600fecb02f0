//! Reads how much of the processors, the memory and the processes is left, on the machine and in our cgroups.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use procfs::process::Process;
use procfs::{Current, CurrentSI, KernelStats, LoadAverage, Meminfo};

/// A resource with a limit: bytes of memory, or processes and threads.
#[derive(Clone, Copy, Debug)]
pub struct Supply {
    pub limit: u64,
    pub free: u64,
}

/// The state of the machine at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub at: Instant,
    /// For how many seconds our processors have worked, added up.
    pub busy: f64,
    /// How many seconds have been charged to the cgroup's quota, if there is one.
    pub charged: Option<f64>,
    /// How many threads want to run besides the one that reads this, for each processor of the machine.
    pub queue: f64,
    /// How many threads the machine has, running or not.
    pub threads: u32,
    pub memory: Supply,
    pub tasks: Supply,
}

pub struct Machine {
    /// The directories of our cgroups and of their ancestors, in every hierarchy, the innermost first.
    cgroups: Vec<PathBuf>,
    affinity: Option<CpuSet>,
    /// How many processors we may run on.
    pub processors: f64,
    /// How many processors' time the cgroups allow, if that is less.
    pub quota: Option<f64>,
}

impl Machine {
    pub fn new() -> Self {
        Self::with_cgroups(own_cgroups().unwrap_or_default())
    }

    fn with_cgroups(cgroups: Vec<PathBuf>) -> Self {
        let affinity = sched_getaffinity(Pid::from_raw(0)).ok();
        let count = |set: CpuSet| (0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).count();
        let processors = affinity.map_or(1, count) as f64;
        let quota = cgroups.iter().filter_map(|dir| quota(dir)).reduce(f64::min);
        Self { cgroups, affinity, processors, quota: quota.filter(|quota| *quota < processors) }
    }

    pub fn read(&self) -> Option<Reading> {
        let (kernel, info) = (KernelStats::current().ok()?, Meminfo::current().ok()?);
        let is_ours = |cpu: usize| self.affinity.is_none_or(|set| set.is_set(cpu) == Ok(true));
        let ours = kernel.cpu_time.iter().enumerate().filter(|(cpu, _)| is_ours(*cpu));
        // The time of guests is already part of `user` and `nice`.
        let ticks =
            ours.flat_map(|(_, it)| [Some(it.user + it.nice + it.system), it.irq, it.softirq, it.steal]);
        let scarcest = |read: fn(&Path) -> Option<Supply>, host: Supply| {
            let limited = self.cgroups.iter().filter_map(|dir| read(dir));
            limited.fold(host, |least, supply| if supply.free < least.free { supply } else { least })
        };
        Some(Reading {
            at: Instant::now(),
            busy: ticks.flatten().sum::<u64>() as f64 / procfs::ticks_per_second() as f64,
            charged: self.quota.and_then(|_| self.charged()),
            queue: f64::from(kernel.procs_running?.saturating_sub(1)) / kernel.cpu_time.len() as f64,
            threads: LoadAverage::current().ok()?.max,
            memory: scarcest(memory, Supply { limit: info.mem_total, free: info.mem_available? }),
            tasks: scarcest(tasks, Supply { limit: u64::MAX, free: u64::MAX }),
        })
    }

    /// In version 1 of cgroups, the time is counted in a hierarchy of its own.
    fn charged(&self) -> Option<f64> {
        let limiting = self.cgroups.iter().find(|dir| quota(dir) == self.quota)?;
        let nanoseconds = || self.cgroups.iter().find_map(|dir| number(dir, "cpuacct.usage"));
        Some(field(limiting, "cpu.stat", "usage_usec").map(|it| it * 1000).or_else(nanoseconds)? as f64 / 1e9)
    }
}

fn own_cgroups() -> Option<Vec<PathBuf>> {
    let process = Process::myself().ok()?;
    let (groups, mut dirs) = (process.cgroups().ok()?.0, Vec::new());
    for mount in process.mountinfo().ok()? {
        let group = groups.iter().find(|group| match mount.fs_type.as_str() {
            "cgroup2" => group.hierarchy == 0,
            "cgroup" => group.controllers.iter().any(|name| mount.super_options.contains_key(name)),
            _ => false,
        });
        let below = group.and_then(|group| Path::new(&group.pathname).strip_prefix(&mount.root).ok());
        dirs.extend(below.into_iter().flat_map(Path::ancestors).map(|dir| mount.mount_point.join(dir)));
    }
    Some(dirs)
}

/// A file with no limit holds `max` or -1, and so gives `None`.
fn number(dir: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(dir.join(file)).ok()?.trim().parse().ok()
}

fn field(dir: &Path, file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(dir.join(file)).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

fn quota(dir: &Path) -> Option<f64> {
    let (time, period) = match fs::read_to_string(dir.join("cpu.max")) {
        Ok(text) => text.trim().split_once(' ').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()))?,
        Err(_) => (number(dir, "cpu.cfs_quota_us")?, number(dir, "cpu.cfs_period_us")?),
    };
    Some(time as f64 / period as f64)
}

/// The kernel drops inactive cached files before it kills anything, so they count as free.
fn memory(dir: &Path) -> Option<Supply> {
    let versions = [
        ("memory.max", "memory.current", "inactive_file"),
        ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ];
    versions.into_iter().find_map(|(limit, used, cached)| {
        // Version 1 writes a huge number for no limit.
        let limit = number(dir, limit).filter(|limit| *limit < 1 << 62)?;
        let used = number(dir, used)?.saturating_sub(field(dir, "memory.stat", cached)?);
        Some(Supply { limit, free: limit.saturating_sub(used) })
    })
}

fn tasks(dir: &Path) -> Option<Supply> {
    let limit = number(dir, "pids.max")?;
    Some(Supply { limit, free: limit.saturating_sub(number(dir, "pids.current")?) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts_in_both_versions_of_cgroups() {
        let first = [
            ("inner/cpu.cfs_quota_us", "-1"),
            ("inner/cpuacct.usage", "3000000000"),
            ("inner/memory.limit_in_bytes", "9223372036854771712"),
            ("cpu.cfs_quota_us", "50000"),
            ("cpu.cfs_period_us", "100000"),
            ("memory.limit_in_bytes", "1000"),
            ("memory.usage_in_bytes", "900"),
            ("memory.stat", "inactive_file 1\ntotal_inactive_file 300"),
        ];
        let second = [
            ("inner/cpu.max", "max 100000"),
            ("inner/cpu.stat", "usage_usec 1"),
            ("inner/memory.max", "max"),
            ("cpu.max", "50000 100000"),
            ("cpu.stat", "usage_usec 3000000"),
            ("memory.max", "1000"),
            ("memory.current", "900"),
            ("memory.stat", "active_file 1\ninactive_file 300"),
        ];
        let both = [
            ("inner/pids.max", "50"),
            ("inner/pids.current", "5"),
            ("pids.max", "99"),
            ("pids.current", "90"),
        ];
        for files in [first, second] {
            let root = tempfile::tempdir().unwrap();
            fs::create_dir(root.path().join("inner")).unwrap();
            for (name, text) in files.iter().chain(&both) {
                fs::write(root.path().join(name), format!("{text}\n")).unwrap();
            }
            let machine = Machine::with_cgroups(vec![root.path().join("inner"), root.path().into()]);
            let Reading { charged, memory, tasks, .. } = machine.read().unwrap();
            assert_eq!((machine.quota, charged), (Some(0.5), Some(3.0)));
            assert_eq!([memory.limit, memory.free, tasks.limit, tasks.free], [1000, 400, 99, 9]);
        }
    }
}
