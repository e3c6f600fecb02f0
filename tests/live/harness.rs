//! Runs the program in a directory of its own, and reads what it leaves there.

use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const DETHRONE: &str = env!("CARGO_BIN_EXE_dethrone");
pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
pub const NOBODY: u32 = 65534;

/// Returns the program of `tests/fixtures/NAME.rs`, linked statically so that it runs in an otherwise empty image.
///
/// nextest gives each test a process of its own, so the program is cached on disk under a hash of its source.
pub fn fixture(name: &str) -> PathBuf {
    let source = format!("{PROJECT}/tests/fixtures/{name}.rs");
    let flags = ["--edition=2024", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"];
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((fs::read(&source).unwrap(), flags));
    let binary = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{hash:016x}"));
    let lock = File::create(binary.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !binary.exists() {
        // A build that is killed halfway must not leave a broken program in the cache.
        let partial = binary.with_extension("partial");
        let mut rustc = Command::new("rustc");
        assert!(rustc.args(flags).arg(source).arg("-o").arg(&partial).status().unwrap().success());
        fs::rename(partial, &binary).unwrap();
    }
    binary
}

/// The part of a workload that probes a beacon.
pub const BEACON_PROBE: &str = r#"
[probe]
http = { url = "http://{{ node.ip }}:8000/" }
leads = "json"
"#;

/// An empty working directory.
pub struct WorkDir(TempDir);

impl WorkDir {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("dethrone test é ").tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o777)).unwrap();
        Self(dir)
    }

    /// A directory with the program `beacon`, and the workload `beacon.toml` with `more` at its end.
    pub fn with_beacon(more: &str) -> Self {
        let work_dir = Self::new();
        fs::copy(fixture("beacon"), work_dir.path("beacon")).unwrap();
        let command = r#"["{{ workload.dir }}/beacon", "{{ node.name }}", "{{ peers[0].name }}", "{{ peers[1].name }}"]"#;
        work_dir.write(
            "beacon.toml",
            &format!("nodes = 3\nfailover = '1s'\n[process.main]\ncommand = {command}\n{BEACON_PROBE}{more}"),
        );
        work_dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> &Self {
        fs::write(self.path(name), text).unwrap();
        self
    }

    /// A command that runs `program` here. `arguments` are split at spaces.
    pub fn command(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(arguments.split_whitespace()).current_dir(&self.0).env_remove("GITHUB_STEP_SUMMARY");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// A command that runs dethrone with no privilege but `group`. If the tests run as root, it runs as the user `nobody`.
    pub fn unprivileged(&self, arguments: &str, group: u32) -> Command {
        if !nix::unistd::geteuid().is_root() {
            return self.command(DETHRONE, arguments);
        }
        // Copied by another process, since a file that this one had open for writing could be busy.
        assert!(Command::new("cp").arg(DETHRONE).arg(self.path("dethrone")).status().unwrap().success());
        let mut command = self.command(self.path("dethrone"), arguments);
        command.uid(NOBODY).gid(group).env("HOME", "/nonexistent");
        command
    }

    pub fn dethrone(&self, arguments: &str) -> CommandOutput {
        self.command(DETHRONE, arguments).output().unwrap().into()
    }

    /// Starts a run in a process group of its own, and waits until a fault of this name has landed.
    pub fn start_until(&self, arguments: &str, fault: &str) -> Child {
        let mut child = self.command(DETHRONE, arguments).process_group(0).spawn().unwrap();
        eventually("the fault lands", || {
            assert_eq!(child.try_wait().unwrap(), None, "the run ended early");
            !self.records(fault, "ok").is_empty()
        });
        child
    }

    /// A file of the latest run, or an empty string if it is not there yet.
    pub fn saved(&self, name: &str) -> String {
        fs::read_to_string(self.path("results/latest").join(name)).unwrap_or_default()
    }

    pub fn result(&self) -> Value {
        serde_json::from_str(&self.saved("result.json")).unwrap()
    }

    pub fn history(&self) -> Vec<Value> {
        self.saved("history.jsonl").lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The history's lines with this `f` and `type`.
    pub fn records(&self, f: &str, phase: &str) -> Vec<Value> {
        self.history().into_iter().filter(|line| line["f"] == f && line["type"] == phase).collect()
    }

    /// The lines that a node printed and that hold `text`.
    pub fn log_lines(&self, node: &str, text: &str) -> Vec<String> {
        let log = self.saved(&format!("logs/{node}.log"));
        let lines = log.lines().map(|line| line.split_once(" | ").unwrap().1);
        lines.filter(|line| line.contains(text)).map(Into::into).collect()
    }
}

/// A finished command's exit code and output.
#[derive(Debug)]
pub struct CommandOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl CommandOutput {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

/// Waits for something that has no event of its own. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !happened() {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The live processes that descend from `root`.
pub fn descendants(root: u32) -> Vec<u32> {
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let parents: Vec<(u32, u32)> = pids.filter_map(|pid| Some((pid, parent_if_alive(pid)?))).collect();
    let mut family = vec![root];
    let mut next = 0;
    while let Some(&ancestor) = family.get(next) {
        family.extend(parents.iter().filter(|(_, parent)| *parent == ancestor).map(|(pid, _)| *pid));
        next += 1;
    }
    family.split_off(1)
}

pub fn parent_if_alive(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    fields.next()?.parse().ok()
}
