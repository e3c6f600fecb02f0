//! A run's directory: `RESULTS/WORKLOAD/TIME-SEED/`, or one in that of a hunt. `RESULTS/latest` links to the newest.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io::{BufWriter, Error, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use pcap_file::pcap::{PcapPacket, PcapWriter};
use regex::Regex;

use crate::history::{Header, History};
use crate::model::{Node, text};
use crate::source::Source;

pub struct RunDir {
    pub path: PathBuf,
    history: BufWriter<File>,
    logs: HashMap<Node, BufWriter<File>>,
    frames: Option<PcapWriter<BufWriter<File>>>,
}

impl RunDir {
    pub const WORKLOAD: &str = "workload.toml";
    pub const PLAN: &str = "plan.toml";

    /// Makes a new directory in `home`, named for the time and a label. No earlier one is ever overwritten.
    pub fn reserve(home: &Path, label: &str) -> Result<PathBuf> {
        let made = fs::create_dir_all(home).and_then(|()| {
            loop {
                let time =
                    humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(['-', ':'], "");
                let path = home.join(format!("{time}-{label}"));
                match fs::create_dir(&path) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    made => break made.map(|()| path),
                }
            }
        });
        made.with_context(|| {
            let home = text::printable(&home.to_string_lossy());
            format!("cannot write to {home} (name another directory with --results)")
        })
    }

    /// Begins a history in a reserved directory, and saves the workload, with the helpers of a built-in one.
    pub fn begin(path: PathBuf, header: &Header, workload: &Source) -> Result<Self> {
        // It gets its name once it has its header, so that a kill at any moment leaves no empty one.
        let unnamed = path.join("history.new");
        let history = fs::create_dir(path.join("logs")).and_then(|()| File::create_new(&unnamed));
        let history = written(&path, history)?;
        let mut dir = Self {
            path,
            history: BufWriter::with_capacity(256 << 10, history),
            logs: HashMap::new(),
            frames: None,
        };
        dir.append(&serde_json::to_string(header)?)?;
        dir.flush()?;
        dir.written(fs::rename(unnamed, dir.history_path()))?;
        dir.save(Self::WORKLOAD, workload.saved_text.as_ref().unwrap_or(&workload.text))?;
        workload.helpers.iter().try_for_each(|(name, text)| dir.save(name, text))?;
        Ok(dir)
    }

    pub fn history_path(&self) -> PathBuf {
        self.path.join(History::FILE)
    }

    pub fn save(&self, name: &str, text: &str) -> Result<()> {
        self.written(fs::write(self.path.join(name), text))
    }

    /// Adds a line to the history.
    pub fn append(&mut self, line: &str) -> Result<()> {
        let outcome = writeln!(self.history, "{line}");
        self.written(outcome)
    }

    /// Adds a line to a node's log, behind its time in the history. The log is safe to print.
    pub fn log(&mut self, time: u64, node: &Node, program: &str, line: &str) -> Result<()> {
        let log = match self.logs.entry(node.clone()) {
            Entry::Occupied(entry) => Ok(entry.into_mut()),
            Entry::Vacant(entry) => File::create(self.path.join(format!("logs/{node}.log")))
                .map(|log| entry.insert(BufWriter::new(log))),
        };
        let line = text::printable(&format!("{:10.6} {program} | {line}", time as f64 / 1e9));
        let outcome = log.and_then(|log| writeln!(log, "{line}"));
        self.written(outcome)
    }

    pub fn begin_capture(&mut self) -> Result<()> {
        let file = self.written(File::create(self.path.join("frames.pcap")))?;
        self.frames = Some(self.written(PcapWriter::new(BufWriter::new(file)).map_err(Error::other))?);
        Ok(())
    }

    /// Adds a frame to the capture, stamped with its time in the history.
    pub fn capture(&mut self, time: u64, base64: &str) -> Result<()> {
        let frame = BASE64_STANDARD.decode(base64)?;
        let packet = PcapPacket::new(Duration::from_nanos(time), frame.len() as u32, frame)?;
        let outcome = self.frames.iter_mut().try_for_each(|frames| frames.write_packet(&packet).map(drop));
        self.written(outcome.map_err(Error::other))
    }

    pub fn flush(&mut self) -> Result<()> {
        let outcome =
            std::iter::once(&mut self.history).chain(self.logs.values_mut()).try_for_each(Write::flush);
        let captured = self.frames.iter_mut().try_for_each(PcapWriter::flush);
        self.written(outcome.and(captured.map_err(Error::other)))
    }

    fn written<T>(&self, outcome: std::io::Result<T>) -> Result<T> {
        written(&self.path, outcome)
    }
}

fn written<T>(dir: &Path, outcome: std::io::Result<T>) -> Result<T> {
    outcome.with_context(|| format!("cannot write to {} (free some space, or use --results)", dir.display()))
}

/// Whether a path is a link such as [`link_latest`] makes: to `WORKLOAD/TIME-LABEL`, or to a run in such a directory.
fn is_our_link(path: &Path) -> bool {
    let ours = Regex::new(r"^[^/]+(/\d{8}T\d{6}\.\d{3}Z-[^/]+){1,2}$").expect("it is a valid pattern");
    fs::read_link(path).is_ok_and(|target| ours.is_match(&target.to_string_lossy()))
}

/// Points `latest` in the results directory at a directory below it, unless something of the user's has that name.
pub fn link_latest(results: &Path, dir: &Path) {
    let latest = results.join("latest");
    if latest.symlink_metadata().is_ok() && !is_our_link(&latest) {
        static WARNING: Once = Once::new();
        let name = text::printable(&latest.to_string_lossy());
        let words =
            "was not made by dethrone, so it is left as it is and does not lead to this run; move it away";
        return WARNING.call_once(|| _ = writeln!(std::io::stderr(), "warning: {name} {words}"));
    }
    // Made aside and renamed, so that runs side by side never leave the link missing.
    let (link, name) = (dir.join("latest"), dir.strip_prefix(results).unwrap_or(dir));
    if let Err(error) = std::os::unix::fs::symlink(name, &link).and_then(|()| fs::rename(&link, latest)) {
        tracing::warn!(%error, "cannot link `latest` to this run");
        let _ = fs::remove_file(link);
    }
}
