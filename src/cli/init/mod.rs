//! `dethrone init`: writes a commented workload to start from, and the JSON Schema for editors.

mod compose;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::PossibleValuesParser;
use include_dir::{Dir, include_dir};

use super::exit::{Failure, reject};
use super::output::{print, print_stderr};
use crate::launcher::reports::Document;
use crate::model::text;
use crate::source::ConfigError;
use crate::workload;

const TEMPLATE: &str = include_str!("workload.toml");

/// A directory for each `--template`, with a workload and its program.
static LOCKS: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples/locks");

const WORKLOAD: &str = "workload.toml";

/// The template's first line refers to this file.
const SCHEMA: &str = "workload.schema.json";

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The file to write, or the directory in which to write workload.toml
    #[arg(default_value = WORKLOAD)]
    file: PathBuf,
    /// Start from an example worker that runs jobs under this kind of lock
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(LOCKS.dirs().filter_map(|dir| dir.path().to_str())))]
    template: Option<String>,
    /// Start from this Compose file, which is left as it is
    #[arg(long, value_name = "COMPOSE_FILE", conflicts_with = "template")]
    from: Option<PathBuf>,
    /// Only print the JSON Schema of a workload file
    #[arg(long, conflicts_with_all = ["file", "template", "from"])]
    schema: bool,
}

pub fn main(Arguments { mut file, template, from, schema }: Arguments) -> Result<(), Failure> {
    if schema {
        return Ok(print(&workload::schema())?);
    }
    if file.is_dir() || file.extension().is_none() {
        file.push(WORKLOAD);
    }
    let name = text::printable(&file.to_string_lossy());
    let text = from.as_ref().map_or(Ok(TEMPLATE.to_owned()), |from| compose::workload_for(from, &file));
    let text = text.map_err(|why| ConfigError(text::printable_lines(&format!("--from: {why}"))))?;
    let files = template.map_or(vec![(file.clone(), text)], |template| files_of(&template, &file));
    if let Some((taken, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        let other = if *taken == file { "another file" } else { "a file in another directory" };
        reject!("{} is there already, and is left as it is; name {other}", taken.display());
    }
    let schema = file.with_file_name(SCHEMA);
    if file == schema {
        reject!("{name} is where the schema goes; name another file");
    }
    Document::Schema.check_overwrite(&schema, "name a file in another directory")?;
    let write = |(path, text): &(PathBuf, String)| File::create_new(path)?.write_all(text.as_bytes());
    (file.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| files.iter().try_for_each(write))
        .and_then(|()| fs::write(schema, workload::schema()))
        .with_context(|| format!("cannot write {name} (name another file)"))?;
    let word = shlex::try_quote(&name).unwrap_or_default();
    let written = text::printable(&text::listed(files.iter().map(|(path, _)| path.display()), 5));
    let next = if from.is_some() {
        "Check its `candidates`, fill in [probe] or [work], and run"
    } else {
        "It runs as it is"
    };
    print_stderr(format!("Wrote {written}, and {SCHEMA} for your editor. {next}:\n  dethrone try {word}"));
    Ok(())
}

/// The path and the text of each file of a template, whose workload goes to `workload`.
fn files_of(template: &str, workload: &Path) -> Vec<(PathBuf, String)> {
    let files = LOCKS.get_dir(template).into_iter().flat_map(Dir::files);
    let files = files.filter_map(|file| Some((file.path().file_name()?, file.contents_utf8()?)));
    let placed = files.map(|(name, text)| match name == WORKLOAD {
        true => (workload.to_owned(), format!("#:schema ./{SCHEMA}\n{text}")),
        false => (workload.with_file_name(name), text.to_owned()),
    });
    placed.collect()
}
