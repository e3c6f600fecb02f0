//! A run's directory: `RESULTS/WORKLOAD/TIME-SEED/`, or a subdirectory of a hunt's. `RESULTS/latest` links to the newest.

use std::collections::HashMap;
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
use crate::journal::Message;
use crate::model::{Node, text};
use crate::plan::Round;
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
        let name = text::printable(&home.to_string_lossy());
        let advice = || format!("cannot write to {name} (name another directory with --results)");
        fs::create_dir_all(home).with_context(advice)?;
        loop {
            let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
            let path = home.join(format!("{}-{label}", time.replace(['-', ':'], "")));
            match fs::create_dir(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return made.map(|()| path).with_context(advice),
            }
        }
    }

    /// Begins a history in a reserved directory, and saves the workload, with the helpers of a built-in one.
    pub fn begin(path: PathBuf, header: &Header, workload: &Source) -> Result<Self> {
        // The history is renamed only once it has its header, so that a kill never leaves an empty one.
        let temporary = path.join("history.new");
        let history = fs::create_dir(path.join("logs")).and_then(|()| File::create_new(&temporary));
        let history = BufWriter::with_capacity(256 << 10, written(&path, history)?);
        let mut dir = Self { path, history, logs: HashMap::new(), frames: None };
        dir.append(&serde_json::to_string(header)?)?;
        dir.flush()?;
        written(&dir.path, fs::rename(temporary, dir.path.join(History::FILE)))?;
        dir.save(Self::WORKLOAD, workload.saved_text.as_ref().unwrap_or(&workload.text))?;
        workload.helpers.iter().try_for_each(|(name, text)| dir.save(name, text))?;
        Ok(dir)
    }

    pub fn read_history(&self) -> Result<History> {
        History::open(self.path.join(History::FILE)).context("cannot read back the history")
    }

    pub fn save(&self, name: &str, text: &str) -> Result<()> {
        written(&self.path, fs::write(self.path.join(name), text))
    }

    /// Adds a round to the saved plan.
    pub fn save_round(&self, round: &Round) -> Result<()> {
        self.extend_plan(&round.to_string())
    }

    fn extend_plan(&self, text: &str) -> Result<()> {
        let plan = File::options().append(true).open(self.path.join(Self::PLAN));
        written(&self.path, plan.and_then(|mut plan| plan.write_all(text.as_bytes())))
    }

    /// Saves a message if it is an event of the history, a line of a log, a captured frame or a step of the plan.
    pub fn record(&mut self, message: &Message) -> Result<()> {
        match message {
            Message::Event(event) => self.append(event.get()),
            Message::Log { time, node, program, text } => self.log(*time, node, program, text),
            Message::Frame { time, base64 } => self.capture(*time, base64),
            Message::Step(step) => self.extend_plan(step),
            _ => Ok(()),
        }
    }

    fn append(&mut self, line: &str) -> Result<()> {
        written(&self.path, writeln!(self.history, "{line}"))
    }

    /// Adds a line to a node's log, prefixed with its time in the history. Control characters are escaped.
    pub fn log(&mut self, time: u64, node: &Node, program: &str, line: &str) -> Result<()> {
        if !self.logs.contains_key(node) {
            let file = written(&self.path, File::create(self.path.join(format!("logs/{node}.log"))))?;
            self.logs.insert(node.clone(), BufWriter::new(file));
        }
        let line = text::printable(&format!("{:10.6} {program} | {line}", time as f64 / 1e9));
        written(&self.path, writeln!(self.logs.get_mut(node).expect("the log is open"), "{line}"))
    }

    pub fn begin_capture(&mut self) -> Result<()> {
        let file = written(&self.path, File::create(self.path.join("frames.pcap")))?;
        let frames = PcapWriter::new(BufWriter::new(file)).map_err(Error::other);
        self.frames = Some(written(&self.path, frames)?);
        Ok(())
    }

    /// Adds a frame to the capture, stamped with its time in the history.
    fn capture(&mut self, time: u64, base64: &str) -> Result<()> {
        let frame = BASE64_STANDARD.decode(base64)?;
        let packet = PcapPacket::new(Duration::from_nanos(time), frame.len() as u32, frame)?;
        let outcome = self.frames.iter_mut().try_for_each(|frames| frames.write_packet(&packet).map(drop));
        written(&self.path, outcome.map_err(Error::other))
    }

    pub fn flush(&mut self) -> Result<()> {
        let outcome = self.history.flush().and_then(|()| self.logs.values_mut().try_for_each(Write::flush));
        let captured = self.frames.iter_mut().try_for_each(PcapWriter::flush);
        written(&self.path, outcome.and(captured.map_err(Error::other)))
    }
}

/// Adds the directory and advice to the error of a write.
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
        let why =
            "was not made by dethrone, so it is left as it is and does not lead to this run; move it away";
        return WARNING.call_once(|| _ = writeln!(std::io::stderr(), "warning: {name} {why}"));
    }
    // The link is made elsewhere and then renamed, so that parallel runs never leave it missing.
    let (link, name) = (dir.join("latest"), dir.strip_prefix(results).unwrap_or(dir));
    if let Err(error) = std::os::unix::fs::symlink(name, &link).and_then(|()| fs::rename(&link, latest)) {
        tracing::warn!(%error, "cannot link `latest` to this run");
        _ = fs::remove_file(link);
    }
}
