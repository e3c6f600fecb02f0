//! `dethrone export`: writes a history for Jepsen's tools.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::exit::{Failure, reject};
use super::output::{print, status};
use crate::history::{Call, History, Model};
use crate::launcher::reports::{self, Document};
use crate::model::text::{counted, printable};
use crate::report::edn;

const ADVICE: &str = "name another file with --output";

/// The most characters of a key that go into the name of its file.
const MAX_NAME_LENGTH: usize = 100;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A run's directory, or a history
    #[arg(value_name = "RUN")]
    history: PathBuf,
    /// Whose operations to write, of a run that has a set and a register [default: the register's]
    #[arg(long)]
    model: Option<Model>,
    /// Where to write, or - for standard output; several keys also get a file each, in a directory beside it [default: history.edn beside the history]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn main(arguments: Arguments) -> Result<(), Failure> {
    let history = History::open(&arguments.history).map_err(Failure::bad_input)?;
    let name = history.path.display();
    let models = arguments.model.map_or(Model::ALL.into(), |model| vec![model]).into_iter();
    let mut parts = models.map(|model| (model, edn::calls(&history, model)));
    let Some((model, calls)) = parts.find(|(_, calls)| calls.iter().any(|call| call.is_write())) else {
        let of = arguments.model.map(|model| format!(" of the model `{}`", model.name())).unwrap_or_default();
        reject!("{name}: it has no writes{of}, and Jepsen has no model for probes; name a run that has");
    };
    if let Some(blank) = calls.iter().find(|call| call.is_blank && model.has_order()) {
        reject!("{name}: line {} has no `value` that fits the model; record one", blank.line);
    }
    let (text, keys) = (edn::edn(&history, model, &calls), edn::by_key(&history, &calls));
    if arguments.output.is_none() && history.import.is_some() {
        reject!("{name}: it is Jepsen's already; name a new file with --output");
    }
    let path = arguments.output.unwrap_or_else(|| history.path.with_file_name(History::JEPSEN_FILE));
    if history.is_at(&path) {
        reject!("{name}: that is the history itself; {ADVICE}");
    }
    let is_stdout = path.as_os_str() == "-";
    if is_stdout || path.starts_with("/dev/fd") || path.parent() == Some("/dev".as_ref()) {
        if is_stdout {
            print(&text)?;
        } else {
            Document::Export.check_overwrite(&path, ADVICE)?;
            reports::write(&path, &text)?;
        }
        if keys.len() > 1 {
            status!(
                "Knossos and elle-cli do not split these keys; name a file with --output to get one for each"
            );
        }
        return Ok(());
    }

    // The keys of `history.edn` go into `history-keys/`.
    let mut dir_name = path.file_stem().unwrap_or_default().to_owned();
    dir_name.push("-keys");
    let dir = path.with_file_name(dir_name);
    let files = if keys.len() > 1 { files_of_keys(&dir, keys) } else { BTreeMap::new() };
    files.keys().chain([&path]).try_for_each(|file| Document::Export.check_overwrite(file, ADVICE))?;
    if !files.is_empty() && !dir.is_dir() && dir.symlink_metadata().is_ok() {
        reject!("{} is no directory, and is left as it is; move it away, or {ADVICE}", dir.display());
    }
    reports::write(&path, &text)?;
    let operations = counted(calls.len(), "operation");
    status!("{} has the {operations} of the model `{}`", path.display(), model.name());
    let cannot_write = || printable(&format!("cannot write to {} ({ADVICE})", dir.display()));
    remove_stale_keys(&dir, &files).with_context(cannot_write)?;
    if !files.is_empty() {
        fs::create_dir_all(&dir).with_context(cannot_write)?;
        files.iter().try_for_each(|(file, calls)| reports::write(file, &edn::edn(&history, model, calls)))?;
        let files = format!("{} in {}", counted(files.len(), "file"), dir.display());
        status!("Knossos and elle-cli do not split its keys, so give them the {files}, one for each key");
    }
    Ok(())
}

/// Gives each key a file of its own in `dir`, whatever characters the key has.
fn files_of_keys<'h>(dir: &Path, keys: Vec<(String, Vec<&'h Call>)>) -> BTreeMap<PathBuf, Vec<&'h Call>> {
    let (mut files, mut uses) = (BTreeMap::new(), BTreeMap::<String, usize>::new());
    for (key, calls) in keys {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let name = String::from_iter(key.chars().map(plain).take(MAX_NAME_LENGTH));
        // Some file systems are case-insensitive.
        let used = uses.entry(name.to_lowercase()).or_default();
        *used += 1;
        let name = if *used == 1 && !name.is_empty() { name } else { format!("{name}~{used}") };
        files.insert(dir.join(format!("{name}.edn")), calls);
    }
    files
}

/// Removes the files of an earlier export, which would be mistaken for keys of this one.
fn remove_stale_keys<T>(dir: &Path, files: &BTreeMap<PathBuf, T>) -> std::io::Result<()> {
    // A link may lead to any directory, with exports that have nothing to do with this one.
    if !dir.is_dir() || dir.is_symlink() {
        return Ok(());
    }
    for entry in fs::read_dir(dir)? {
        let file = entry?.path();
        let is_key = file.extension().is_some_and(|extension| extension == "edn") && !file.is_symlink();
        if is_key && !files.contains_key(&file) && Document::Export.is_at(&file) {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}
