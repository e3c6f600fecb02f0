//! What a workload needs of the machine, when its nodes run the machine's programs.

use std::path::{Path, PathBuf};

use super::template::{Variables, render};
use crate::source::{ConfigError, Source, Table};

#[derive(Debug)]
pub struct HostNeed {
    /// The name of a program, or a path.
    pub name: String,
    /// Where to get the program or the path.
    pub from: String,
}

/// The `PATH` of a sandboxed node: the user's, and the directories in which distributions keep daemons.
pub fn search_path() -> String {
    let user_path = std::env::var("PATH").unwrap_or("/usr/bin:/bin".to_owned());
    let missing =
        ["/usr/sbin", "/sbin"].into_iter().filter(|dir| user_path.split(':').all(|listed| listed != *dir));
    Vec::from_iter([user_path.as_str()].into_iter().chain(missing)).join(":")
}

impl HostNeed {
    pub(super) fn all(
        source: &Source,
        table: &Table<String>,
        scope: &Variables,
    ) -> Result<Vec<Self>, ConfigError> {
        let need = |(name, from): (_, &String)| {
            let name = source.take(name, |name: &String| match render(name, scope)? {
                name if name.contains('/') && !name.starts_with('/') => {
                    Err(format!("a node would look for `{name}` in its own data directory; give a full path"))
                }
                name => Ok(name),
            })?;
            Ok(Self { name, from: from.clone() })
        };
        table.iter().map(need).collect()
    }
}

/// Whether this machine has a path, or a program of this name.
pub fn is_installed(name: &str) -> bool {
    let is_in = |dir: PathBuf| dir.join(name).is_file();
    if name.contains('/') {
        Path::new(name).exists()
    } else {
        std::env::split_paths(&search_path()).any(is_in)
    }
}
