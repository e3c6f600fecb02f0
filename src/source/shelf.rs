//! Finds a workload or a plan, among those inside the binary or by its path.

use std::collections::BTreeMap;
use std::path::Path;

use include_dir::{Dir, DirEntry, File};

use super::{Mistake, Source};
use crate::model::text;

/// The built-in files of one kind.
pub struct Shelf {
    pub kind: &'static str,
    pub files: Dir<'static>,
}

impl Shelf {
    /// Every built-in file, by name. One with helpers is the `KIND.toml` of a folder.
    pub fn all(&self) -> impl Iterator<Item = Source> {
        let source = |entry: &DirEntry| {
            let path = entry.path().to_str()?;
            let (name, text, helpers) = match entry {
                DirEntry::File(file) => {
                    (path.strip_suffix(".toml")?, file.contents_utf8()?.to_owned(), BTreeMap::new())
                }
                DirEntry::Dir(folder) => {
                    let named = |file: &File| {
                        Some((
                            file.path().file_name()?.to_str()?.to_owned(),
                            file.contents_utf8()?.to_owned(),
                        ))
                    };
                    let mut files: BTreeMap<_, _> = folder.files().filter_map(named).collect();
                    (path, files.remove(&format!("{}.toml", self.kind))?, files)
                }
            };
            Some(Source { label: format!("{name} (built in)"), helpers, ..Source::made(name, text) })
        };
        let mut sources = Vec::from_iter(self.files.entries().iter().filter_map(source));
        sources.sort_by(|a, b| a.name.cmp(&b.name));
        sources.into_iter()
    }

    /// Finds a built-in name.
    pub fn built_in(&self, name: &str) -> Result<Source, String> {
        self.all().find(|source| source.name == name).ok_or_else(|| {
            let names: Vec<String> = self.all().map(|source| source.name).collect();
            let hint = text::suggest(name, names.iter().map(String::as_str));
            text::printable(&format!("there is no built-in {} `{name}`; {hint}", self.kind))
        })
    }

    /// Finds a built-in name, or else a path. A folder stands for the `KIND.toml` in it.
    pub fn find(&self, name: &str) -> Result<Source, Mistake> {
        let (kind, path) = (self.kind, Path::new(name));
        let built_in = self.built_in(name);
        if built_in.is_ok() || !(path.exists() || name.contains(['/', '.'])) {
            return built_in.map_err(Mistake);
        }
        let file = if path.is_dir() { path.join(format!("{kind}.toml")) } else { path.to_owned() };
        Source::read(&file, kind).map_err(|error| {
            let file = text::printable(&file.to_string_lossy());
            Mistake(format!(
                "cannot read the {kind} {file}: {error}; `dethrone list` shows the built-in ones"
            ))
        })
    }
}
