//! `dethrone export`: writes a history for Jepsen's tools.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::output::{print, remark};
use super::{Exit, Failure};
use crate::history::{Call, History, Model};
use crate::launcher::reports::{self, Document};
use crate::model::text::{counted, printable};
use crate::report::edn;

const OTHERWISE: &str = "name another file with --output";

/// The most characters of a key that go into the name of its file.
const LONGEST_NAME: usize = 100;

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

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let history = History::open(&arguments.history).map_err(Failure::bad_input)?;
    let refuse = |why: &str| Failure::bad_input(printable(&format!("{}: {why}", history.path.display())));
    let models = arguments.model.map_or(Model::ALL.into(), |model| vec![model]).into_iter();
    let mut parts = models.map(|model| (model, edn::calls(&history, model)));
    let Some((model, calls)) = parts.find(|(_, calls)| calls.iter().any(|call| call.is_write())) else {
        let of = arguments.model.map(|model| format!(" of the model `{}`", model.name())).unwrap_or_default();
        return Err(refuse(&format!(
            "it has no writes{of}, and Jepsen has no model for probes; name a run that has"
        )));
    };
    if let Some(blank) = calls.iter().find(|call| call.is_blank && model.has_order()) {
        return Err(refuse(&format!("line {} has no `value` that fits the model; record one", blank.line)));
    }
    let (text, keys) = (edn::edn(&history, model, &calls), edn::by_key(&history, &calls));
    let path = match arguments.output {
        Some(path) => path,
        None if history.import.is_some() => {
            return Err(refuse("it is Jepsen's already; name a new file with --output"));
        }
        None => history.path.with_file_name(History::JEPSEN_FILE),
    };
    if history.is_at(&path) {
        return Err(refuse("that is the history itself; name another file with --output"));
    }
    let is_printed = path.as_os_str() == "-";
    if is_printed || path.starts_with("/dev/fd") || path.parent() == Some("/dev".as_ref()) {
        if is_printed {
            print(&text)?;
        } else {
            Document::Export.check_place(&path, OTHERWISE)?;
            reports::write(&path, &text)?;
        }
        if keys.len() > 1 {
            remark(
                "Knossos and elle-cli do not split these keys; name a file with --output to get one for each",
            );
        }
        return Ok(Exit::Passed);
    }

    let dir = dir_of_keys(&path);
    let files = if keys.len() > 1 { files_of_keys(&dir, keys) } else { BTreeMap::new() };
    files.keys().chain([&path]).try_for_each(|file| Document::Export.check_place(file, OTHERWISE))?;
    if !files.is_empty() && !dir.is_dir() && dir.symlink_metadata().is_ok() {
        let message =
            format!("{} is no directory, and is left as it is; move it away, or {OTHERWISE}", dir.display());
        return Err(Failure::bad_input(printable(&message)));
    }
    reports::write(&path, &text)?;
    let operations = counted(calls.len(), "operation");
    remark(&printable(&format!("{} has the {operations} of the model `{}`", path.display(), model.name())));
    let trouble = || printable(&format!("cannot write to {} ({OTHERWISE})", dir.display()));
    remove_earlier_keys(&dir, &files).with_context(trouble)?;
    if !files.is_empty() {
        fs::create_dir_all(&dir).with_context(trouble)?;
        files.iter().try_for_each(|(file, calls)| reports::write(file, &edn::edn(&history, model, calls)))?;
        remark(&printable(&format!(
            "Knossos and elle-cli do not split its keys, so give them the {} in {}, one for each key",
            counted(files.len(), "file"),
            dir.display()
        )));
    }
    Ok(Exit::Passed)
}

/// The keys of `history.edn` go into `history-keys/`.
fn dir_of_keys(path: &Path) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push("-keys");
    path.with_file_name(name)
}

/// Gives each key a file of its own in `dir`, whatever characters the key has.
fn files_of_keys<'h>(dir: &Path, keys: Vec<(String, Vec<&'h Call>)>) -> BTreeMap<PathBuf, Vec<&'h Call>> {
    let (mut files, mut uses) = (BTreeMap::new(), BTreeMap::<String, usize>::new());
    for (key, calls) in keys {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let name = String::from_iter(key.chars().map(plain).take(LONGEST_NAME));
        // Some file systems do not tell capitals from small letters.
        let used = uses.entry(name.to_lowercase()).or_default();
        *used += 1;
        let name = if *used == 1 && !name.is_empty() { name } else { format!("{name}~{used}") };
        files.insert(dir.join(format!("{name}.edn")), calls);
    }
    files
}

/// The files of an earlier export would pass for keys of this one.
fn remove_earlier_keys<T>(dir: &Path, files: &BTreeMap<PathBuf, T>) -> std::io::Result<()> {
    // Behind a link there may be any directory, with exports that have nothing to do with this one.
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
