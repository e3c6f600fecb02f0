//! Finds a workload or a plan, among those inside the binary or by its path.

use std::collections::BTreeMap;
use std::path::Path;

use include_dir::{Dir, DirEntry, File};
use toml::de::DeTable;

use super::file::{ConfigError, Source};
use crate::model::text;

/// This prefix selects the built-in file even if a local file has the same name.
const PREFIX: &str = "builtin:";

/// The built-in files of one kind.
pub struct Builtins {
    pub kind: &'static str,
    pub files: Dir<'static>,
}

impl Builtins {
    /// Every built-in file, sorted by name. A file that has helpers is the `KIND.toml` of a directory.
    pub fn all(&self) -> impl Iterator<Item = Source> {
        let source = |entry: &DirEntry| {
            let path = entry.path().to_str()?;
            let (name, text, helpers) = match entry {
                DirEntry::File(file) => {
                    (path.strip_suffix(".toml")?, file.contents_utf8()?.to_owned(), BTreeMap::new())
                }
                DirEntry::Dir(dir) => {
                    let name = |file: &File| Some(file.path().file_name()?.to_str()?.to_owned());
                    let named = |file: &File| name(file).zip(file.contents_utf8().map(str::to_owned));
                    let mut files: BTreeMap<_, _> = dir.files().filter_map(named).collect();
                    (path, files.remove(&format!("{}.toml", self.kind))?, files)
                }
            };
            Some(Source { label: format!("{name} (built in)"), helpers, ..Source::from_text(name, text) })
        };
        let mut sources = Vec::from_iter(self.files.entries().iter().filter_map(source));
        sources.sort_by(|a, b| a.name.cmp(&b.name));
        sources.into_iter()
    }

    /// Finds a built-in name.
    pub fn built_in(&self, name: &str) -> Result<Source, String> {
        let name = name.strip_prefix(PREFIX).unwrap_or(name);
        self.all().find(|source| source.name == name).ok_or_else(|| {
            let names: Vec<String> = self.all().map(|source| source.name).collect();
            let hint = text::suggest(name, names.iter().map(String::as_str));
            text::printable(&format!("there is no built-in {} `{name}`; {hint}", self.kind))
        })
    }

    /// The argument that selects the built-in file of this name, in the current directory.
    pub fn name_of_built_in(&self, name: &str) -> String {
        if self.is_ambiguous(name) { format!("{PREFIX}{name}") } else { name.to_owned() }
    }

    /// The argument that selects the local file at this path.
    pub fn name_of_path(&self, path: &Path) -> String {
        let name = path.to_string_lossy();
        let looks_built_in = self.built_in(&name).is_ok() || name.starts_with(PREFIX);
        if looks_built_in { format!("./{name}") } else { name.into() }
    }

    /// Whether a name belongs both to a built-in file and to a local file of this kind. A program or a data directory
    /// that happens to have the name does not count.
    fn is_ambiguous(&self, name: &str) -> bool {
        let path = Path::new(name);
        let keys: &[&str] =
            if self.kind == "plan" { &["step", "round"] } else { &["nodes", "failover", "probe", "process"] };
        let has_keys = |source: Source| {
            let (table, _errors) = DeTable::parse_recoverable(&source.text);
            keys.iter().any(|key| table.get_ref().contains_key(*key))
        };
        self.all().any(|source| source.name == name)
            && (path.join(format!("{}.toml", self.kind)).is_file()
                || path.is_file() && Source::read(path, self.kind).is_ok_and(has_keys))
    }

    /// Finds a built-in name or a path, and refuses a name that is both. A directory stands for the `KIND.toml` in it.
    pub fn find(&self, name: &str) -> Result<Source, ConfigError> {
        let (kind, path) = (self.kind, Path::new(name));
        if self.is_ambiguous(name) {
            return Err(ConfigError(format!(
                "`{name}` is ambiguous: it names both a built-in {kind} and a {kind} in this directory; \
                 write `./{name}` for yours, or `{PREFIX}{name}` for the built-in one"
            )));
        }
        let built_in = self.built_in(name);
        if built_in.is_ok() || name.starts_with(PREFIX) || !(path.exists() || name.contains(['/', '.'])) {
            return built_in.map_err(ConfigError);
        }
        let file = if path.is_dir() { path.join(format!("{kind}.toml")) } else { path.to_owned() };
        Source::read(&file, kind).map_err(|error| {
            let file = text::printable(&file.to_string_lossy());
            let hint = "`dethrone list` shows the built-in ones";
            ConfigError(format!("cannot read the {kind} {file}: {error}; {hint}"))
        })
    }
}
