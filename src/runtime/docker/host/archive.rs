//! Packs files for the engine, leaving out what a `.dockerignore` names.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use globset::{GlobBuilder, GlobMatcher};
use tar::{Builder, EntryType, Header, HeaderMode};
use walkdir::WalkDir;

use crate::model::text;
use crate::workload::Build;

/// An archive is held in memory.
const MAX_GIB: u64 = 2;

const IGNORE_LIST: &str = ".dockerignore";
const MAX_LIST_MIB: u64 = 1;

/// No path is longer, and the library panics on a pattern that is too large to compile.
const MAX_PATTERN_BYTES: usize = 4096;

/// A tar archive in which everything belongs to root.
pub struct Archive(Builder<Vec<u8>>);

impl Archive {
    pub fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    /// Adds a file that everyone may read and run.
    pub fn add_file(&mut self, name: impl AsRef<Path>, content: &[u8]) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::Regular);
        header.set_mode(0o755);
        header.set_size(content.len() as u64);
        Ok(self.0.append_data(&mut header, name, content)?)
    }

    pub fn add_empty_dir(&mut self, name: impl AsRef<Path>) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::Directory);
        header.set_mode(0o755);
        header.set_size(0);
        Ok(self.0.append_data(&mut header, name, std::io::empty())?)
    }

    /// Adds a workload's directory under `prefix`. Everyone may read it, as if it had been checked out afresh.
    pub fn add_workload(&mut self, prefix: &str, dir: &Path, results: &Path) -> Result<()> {
        self.add_dir(
            prefix,
            dir,
            results,
            &ignore_list(dir, None)?.unwrap_or_default(),
            HeaderMode::Deterministic,
        )
    }

    /// Adds a build's context, with its modes and times, and a Dockerfile that no `COPY` will see.
    pub fn add_context(&mut self, build: &Build, results: &Path, name: &str, dockerfile: &str) -> Result<()> {
        let list = ignore_list(&build.context, Some(&build.dockerfile))?.unwrap_or(IGNORE_LIST.to_owned());
        self.add_dir("", &build.context, results, &list, HeaderMode::Complete)?;
        self.add_file(name, dockerfile.as_bytes())?;
        // The engine drops the Dockerfile and the list from the context if the list names them. The later entry wins.
        self.add_file(IGNORE_LIST, format!("{list}\n{name}\n").as_bytes())
    }

    /// Leaves out `results`, and what the ignore list names.
    fn add_dir(
        &mut self,
        prefix: &str,
        dir: &Path,
        results: &Path,
        list: &str,
        mode: HeaderMode,
    ) -> Result<()> {
        let ignored =
            Ignored::parse(list).with_context(|| format!("fix the {IGNORE_LIST} of {}", dir.display()))?;
        let relative = |path: &Path| path.strip_prefix(dir).unwrap_or(path).to_owned();
        let entries = WalkDir::new(dir).min_depth(1).sort_by_file_name().into_iter();
        let advice =
            || format!("cannot send {} to Docker (a .dockerignore there leaves files out)", dir.display());
        for entry in entries.filter_entry(|it| it.path() != results && !ignored.prunes(&relative(it.path())))
        {
            let entry = match entry {
                // A directory that is left out is entered only in case an exception lies in it.
                Err(error) if error.path().is_some_and(|path| ignored.has(&relative(path))) => continue,
                entry => entry.with_context(advice)?,
            };
            let (name, kind) = (relative(entry.path()), entry.file_type());
            if !ignored.has(&name) && (kind.is_file() || kind.is_dir() || kind.is_symlink()) {
                let size = self.0.get_ref().len() as u64 + entry.metadata().with_context(advice)?.len();
                ensure!(size <= MAX_GIB << 30, "{}: it is larger than the limit of {MAX_GIB} GiB", advice());
                let added = self.add_entry(&Path::new(prefix).join(&name), entry.path(), mode);
                added.with_context(|| name.display().to_string()).with_context(advice)?;
            }
        }
        Ok(())
    }

    fn add_entry(&mut self, name: &Path, path: &Path, mode: HeaderMode) -> std::io::Result<()> {
        let (mut header, metadata) = (Header::new_gnu(), path.symlink_metadata()?);
        header.set_metadata_in_mode(&metadata, mode);
        header.set_uid(0);
        header.set_gid(0);
        match metadata.file_type() {
            kind if kind.is_symlink() => self.0.append_link(&mut header, name, path.read_link()?),
            kind if kind.is_dir() => self.0.append_data(&mut header, name, std::io::empty()),
            // A file that grows meanwhile must not outgrow its header.
            _ => self.0.append_data(&mut header, name, File::open(path)?.take(metadata.len())),
        }
    }

    pub fn finish(self) -> Result<Bytes> {
        Ok(self.0.into_inner()?.into())
    }
}

/// Reads the ignore list of a directory. A Dockerfile's own list takes its place.
pub fn ignore_list(dir: &Path, dockerfile: Option<&Path>) -> Result<Option<String>> {
    let own = dockerfile.map(|path| path.with_added_extension("dockerignore")).filter(|path| path.exists());
    let path = own.unwrap_or(dir.join(IGNORE_LIST));
    let Ok(file) = File::open(&path) else { return Ok(None) };
    text::read_text(file, MAX_LIST_MIB).map(Some).with_context(|| format!("cannot read {}", path.display()))
}

/// Removes `.`, `..` and extra slashes from a path, which is taken to start at the root.
pub fn normalize(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        if part == ".." { _ = parts.pop() } else { parts.push(part) }
    }
    parts.join("/")
}

/// The patterns of a `.dockerignore`, each with whether it excludes or includes. The last match decides.
pub(super) struct Ignored(Vec<(GlobMatcher, bool)>);

impl Ignored {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let patterns = lines.filter(|line| !line.trim_start_matches('!').starts_with("../")).map(|line| {
            ensure!(
                line.len() <= MAX_PATTERN_BYTES,
                "a pattern is longer than the limit of {MAX_PATTERN_BYTES} bytes"
            );
            let pattern =
                normalize(line.trim_start_matches('!').trim()).replace('{', "[{]").replace('}', "[}]");
            // For Docker, `**` crosses directories even where it is only part of a name.
            let parts = pattern
                .split('/')
                .map(|part| if part == "**" { part.to_owned() } else { part.replace("**", "{*,*/**/*}") });
            let pattern = Vec::from_iter(parts).join("/");
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build()?;
            Ok((glob.compile_matcher(), !line.starts_with('!')))
        });
        patterns.collect::<Result<_>>().map(Self)
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        let matches = |pattern: &GlobMatcher| {
            path.ancestors().any(|path| !path.as_os_str().is_empty() && pattern.is_match(path))
        };
        self.0.iter().rfind(|(pattern, _)| matches(pattern)).is_some_and(|(_, leaves_out)| *leaves_out)
    }

    /// Whether nothing at or below `path` can be wanted.
    pub(super) fn prunes(&self, path: &Path) -> bool {
        let may_reach_in = |pattern: &GlobMatcher| {
            let glob = pattern.glob().glob();
            Path::new(glob).starts_with(path) || glob.contains(['*', '?', '['])
        };
        self.has(path) && !self.0.iter().any(|(pattern, leaves_out)| !leaves_out && may_reach_in(pattern))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dockerignore_or_a_pattern_that_is_past_its_limit_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        for (length, limit) in [(500_000, "limit of 4096 bytes"), (2 << 20, "limit of 1 MiB")] {
            std::fs::write(dir.path().join(".dockerignore"), "?".repeat(length)).unwrap();
            let error = Archive::new().add_workload("in", dir.path(), Path::new("results")).unwrap_err();
            assert!(format!("{error:#}").contains(limit), "{error:#}");
        }
    }

    #[test]
    fn a_dockerignore_is_anchored_at_the_root_and_its_last_match_decides() {
        let dir = tempfile::tempdir().unwrap();
        let ignore = "\u{feff}# built\r\n/target/\r\n!target/release/node\r\n*.log\r\n**/*.tmp\r\n**.pem\r\n../src\r\nx/../key";
        std::fs::write(dir.path().join(".dockerignore"), ignore).unwrap();
        for name in [
            "a.log",
            "key",
            "top.pem",
            "src/deep/er.pem",
            "src/b.log",
            "src/c.tmp",
            "src/target/d",
            "target/e",
            "target/release/node",
            "results/f",
        ] {
            let path = dir.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        let mut archive = Archive::new();
        archive.add_workload("in", dir.path(), &dir.path().join("results")).unwrap();
        let bytes = archive.finish().unwrap();
        let mut packed = tar::Archive::new(&bytes[..]);
        let files = packed.entries().unwrap().flatten().filter(|entry| entry.header().entry_type().is_file());
        let names: Vec<String> = files.map(|entry| entry.path().unwrap().display().to_string()).collect();
        assert_eq!(names, ["in/.dockerignore", "in/src/b.log", "in/src/target/d", "in/target/release/node"]);
    }
}
