//! What this machine can run. A test that needs more says that it was skipped; in CI it fails.
//!
//! The probes here ask the kernel and the machine's own programs. They never ask `dethrone doctor`, because a bug in
//! dethrone would then turn failures into skips.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// Returns from the test unless the machine meets every requirement. [`has`] lists the kinds of requirement.
macro_rules! need {
    ($($what:expr),+) => {
        if !($($crate::machine::has($what))&&+) {
            return;
        }
        let _shared = [$($what),+].contains(&"docker").then(|| $crate::machine::engine_lock(std::fs::File::lock_shared));
    };
}
pub(crate) use need;

/// Tests share the Docker engine, except for the one that cleans it. nextest runs that test alone, but plain
/// `cargo test` and the tests of other checkouts need this lock.
pub fn engine_lock(lock: fn(&File) -> io::Result<()>) -> File {
    let path = std::env::temp_dir().join("dethrone-tests.lock");
    let file = File::open(&path).or_else(|_| File::create(&path)).unwrap();
    lock(&file).unwrap();
    file
}

/// Whether the machine meets a requirement: `sandbox`, `docker`, `clocks`, `disks`, an absolute path, a Docker image
/// or a program. If it does not, the test is reported as skipped.
pub fn has(requirement: &str) -> bool {
    let Err(reason) = probe(requirement) else { return true };
    assert!(std::env::var_os("CI").is_none(), "no test may be skipped in CI: {reason}");
    let line = format!("SKIPPED {}: {reason}\n", std::thread::current().name().unwrap());
    // `cargo test` hides what a passing test prints with `eprintln!`. nextest hides all of its output, so
    // `scripts/test` names a file, and prints that file at the end.
    match std::env::var_os("DETHRONE_SKIP_LOG") {
        Some(log) => File::options().create(true).append(true).open(log).unwrap().write_all(line.as_bytes()),
        None => io::stderr().write_all(line.as_bytes()),
    }
    .unwrap();
    false
}

/// Fails with the reason why the machine does not meet a requirement.
fn probe(requirement: &str) -> Result<(), String> {
    let any_runtime = || probe("sandbox").or_else(|reason| probe("docker").map_err(|_| reason));
    match requirement {
        "sandbox" => run("unshare --user --map-root-user --net --uts --ipc --pid --fork --mount-proc true"),
        "docker" => run("docker version"),
        "clocks" => {
            require(succeeds_in_child(ask_to_be_traced), "ptrace is forbidden")?;
            require(succeeds_in_child(|| install_seccomp_filter(0)), "seccomp filters are not available")?;
            any_runtime()
        }
        "disks" => {
            const FLAGS: libc::c_ulong =
                libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
            let has_listeners = succeeds_in_child(|| install_seccomp_filter(FLAGS));
            require(has_listeners, "seccomp lacks the user notifications of Linux 5.19")?;
            any_runtime()
        }
        path if path.starts_with('/') => require(Path::new(path).exists(), &format!("there is no {path}")),
        image if image.contains('/') => run(&format!("docker image inspect {image}"))
            .map_err(|_| format!("scripts/build-test-images has not made {image}")),
        program => {
            let path = std::env::var_os("PATH").unwrap();
            let is_installed = std::env::split_paths(&path).any(|dir| dir.join(program).is_file());
            require(is_installed, &format!("{program} is not installed"))
        }
    }
}

fn require(condition: bool, reason: &str) -> Result<(), String> {
    if condition { Ok(()) } else { Err(reason.to_owned()) }
}

/// Runs a command whose words are separated by spaces. If it fails, the error has its standard error.
fn run(command: &str) -> Result<(), String> {
    let words = Vec::from_iter(command.split(' '));
    let output = Command::new(words[0]).args(&words[1..]).output();
    let output = output.map_err(|error| format!("cannot run {}: {error}", words[0]))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    require(output.status.success(), &format!("`{command}` failed: {}", stderr.trim()))
}

/// Runs `attempt` in a forked child, so that it cannot change the test's own process. It may only make system calls.
fn succeeds_in_child(attempt: fn() -> bool) -> bool {
    let mut child = Command::new("/never-executed");
    // SAFETY: the child makes only system calls, and exits before the exec.
    unsafe { child.pre_exec(move || libc::_exit(i32::from(!attempt()))) };
    child.status().unwrap().success()
}

fn ask_to_be_traced() -> bool {
    nix::sys::ptrace::traceme().is_ok()
}

/// Installs a filter that allows every system call.
fn install_seccomp_filter(flags: libc::c_ulong) -> bool {
    let mut allow =
        libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
    let program = libc::sock_fprog { len: 1, filter: &raw mut allow };
    if nix::sys::prctl::set_no_new_privs().is_err() {
        return false;
    }
    // SAFETY: `program` and its one instruction outlive the call.
    unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) >= 0 }
}
