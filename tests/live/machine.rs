//! What this machine can run. A test that needs more says that it was skipped; in CI it fails.

use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::DETHRONE;

static DOCTOR: LazyLock<String> = LazyLock::new(|| {
    String::from_utf8(Command::new(DETHRONE).arg("doctor").output().unwrap().stdout).unwrap()
});

/// Leaves the test unless the machine has all of these: each a runtime, or else a program.
macro_rules! need {
    ($($what:expr),+) => {
        if !($($crate::machine::has($what))&&+) {
            return;
        }
    };
}
pub(crate) use need;

pub fn has(what: &str) -> bool {
    let lack = match DOCTOR.lines().find(|line| line.starts_with(&format!("{what} ")) && what != "dethrone") {
        Some(line) => line.contains("does not work").then(|| line.to_owned()),
        None => {
            let path = std::env::var_os("PATH").unwrap();
            let found = std::env::split_paths(&path).any(|folder| folder.join(what).is_file());
            (!found).then(|| format!("{what} is not installed"))
        }
    };
    let Some(lack) = lack else { return true };
    assert!(std::env::var_os("CI").is_none(), "no test may be skipped in CI: {lack}");
    // Written directly, since the test runner hides what a passing test prints.
    _ = writeln!(std::io::stderr(), "SKIPPED {}: {lack}", std::thread::current().name().unwrap());
    false
}
