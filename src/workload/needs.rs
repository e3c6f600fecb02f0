//! What a workload needs of the machine, when its nodes run the machine's programs.

use std::path::{Path, PathBuf};

use super::template::{Scope, render};
use crate::source::{ConfigError, Source, Table};

#[derive(Debug)]
pub struct Need {
    /// The name of a program, or a path.
    pub what: String,
    /// Where to get the program or the path.
    pub from: String,
}

/// The `PATH` of a sandboxed node: the user's, and the directories in which distributions keep daemons.
pub fn search_path() -> String {
    let own = std::env::var("PATH").unwrap_or("/usr/bin:/bin".to_owned());
    let missing = ["/usr/sbin", "/sbin"].into_iter().filter(|dir| own.split(':').all(|own| own != *dir));
    Vec::from_iter([own.as_str()].into_iter().chain(missing)).join(":")
}

impl Need {
    pub(super) fn all(
        source: &Source,
        table: &Table<String>,
        scope: &Scope,
    ) -> Result<Vec<Self>, ConfigError> {
        let need = |(what, from): (_, &String)| {
            let what = source.take(what, |what: &String| match render(what, scope)? {
                what if what.contains('/') && !what.starts_with('/') => {
                    Err(format!("a node would look for `{what}` in its own data directory; give a full path"))
                }
                what => Ok(what),
            })?;
            Ok(Self { what, from: from.clone() })
        };
        table.iter().map(need).collect()
    }

    pub(super) fn is_met(&self) -> bool {
        let is_in = |dir: PathBuf| dir.join(&self.what).is_file();
        if self.what.contains('/') {
            Path::new(&self.what).exists()
        } else {
            std::env::split_paths(&search_path()).any(is_in)
        }
    }
}
