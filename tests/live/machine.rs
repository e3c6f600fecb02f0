//! What this machine can run. A test that needs more says that it was skipped; in CI it fails.

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::DETHRONE;

static DOCTOR: LazyLock<String> = LazyLock::new(|| {
    let _shared = engine_lock(File::lock_shared);
    String::from_utf8(Command::new(DETHRONE).arg("doctor").output().unwrap().stdout).unwrap()
});

/// Leaves the test unless the machine has all of these: each a line of `doctor`, a full path, an image or a program.
macro_rules! need {
    ($($what:expr),+) => {
        if !($($crate::machine::has($what))&&+) {
            return;
        }
        let _shared = [$($what),+].contains(&"docker").then(|| $crate::machine::engine_lock(std::fs::File::lock_shared));
    };
}
pub(crate) use need;

/// Tests share the Docker engine, except for the one that cleans it.
pub fn engine_lock(lock: fn(&File) -> std::io::Result<()>) -> File {
    let path = std::env::temp_dir().join("dethrone-tests.lock");
    let file = File::open(&path).or_else(|_| File::create(&path)).unwrap();
    lock(&file).unwrap();
    file
}

pub fn has(what: &str) -> bool {
    let lack = if let Some(line) = DOCTOR.lines().find(|line| line.starts_with(&format!("{what} "))) {
        line.contains(" failed: ").then(|| line.to_owned())
    } else if what.starts_with('/') {
        (!std::path::Path::new(what).exists()).then(|| format!("there is no {what}"))
    } else if what.contains('/') {
        let found = Command::new("docker").args(["image", "inspect", what]).output();
        (!found.is_ok_and(|found| found.status.success()))
            .then(|| format!("scripts/build-test-images has not made {what}"))
    } else {
        let path = std::env::var_os("PATH").unwrap();
        let found = std::env::split_paths(&path).any(|dir| dir.join(what).is_file());
        (!found).then(|| format!("{what} is not installed"))
    };
    let Some(lack) = lack else { return true };
    assert!(std::env::var_os("CI").is_none(), "no test may be skipped in CI: {lack}");
    // Written directly, since the test runner hides what a passing test prints.
    _ = writeln!(std::io::stderr(), "SKIPPED {}: {lack}", std::thread::current().name().unwrap());
    false
}
