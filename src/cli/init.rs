//! `dethrone init`: writes a commented workload to start from, and the JSON Schema for editors.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;

use super::exit::{Failure, reject};
use super::output::{print, print_stderr};
use crate::launcher::reports::Document;
use crate::model::text;
use crate::workload;

const TEMPLATE: &str = include_str!("init.toml");

/// The template's first line refers to this file.
const SCHEMA: &str = "workload.schema.json";

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The file to make; in a directory, workload.toml
    #[arg(default_value = "workload.toml")]
    file: PathBuf,
    /// Only print the JSON Schema of a workload file
    #[arg(long, conflicts_with = "file")]
    schema: bool,
}

pub fn main(Arguments { mut file, schema }: Arguments) -> Result<(), Failure> {
    if schema {
        return Ok(print(&workload::schema())?);
    }
    if file.is_dir() || file.extension().is_none() {
        file.push("workload.toml");
    }
    let name = text::printable(&file.to_string_lossy());
    if file.symlink_metadata().is_ok() {
        reject!("{name} is there already, and is left as it is; name another file");
    }
    let schema = file.with_file_name(SCHEMA);
    if file == schema {
        reject!("{name} is where the schema goes; name another file");
    }
    Document::Schema.check_overwrite(&schema, "name a file in another directory")?;
    let made = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create_new(&file));
    made.and_then(|mut made| made.write_all(TEMPLATE.as_bytes()))
        .and_then(|()| fs::write(schema, workload::schema()))
        .with_context(|| format!("cannot write {name} (name another file)"))?;
    let word = shlex::try_quote(&name).unwrap_or_default();
    print_stderr(format!(
        "Wrote {name}, and {SCHEMA} for your editor. It runs as it is:\n  dethrone try {word}"
    ));
    Ok(())
}
