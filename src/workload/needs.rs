//! What a workload needs of the machine, when its nodes run the machine's programs.

use std::path::{Path, PathBuf};

use super::Workload;
use super::file::Table;
use super::language::{Scope, render};
use crate::source::{ConfigError, Source};

#[derive(Debug)]
pub struct Need {
    /// The name of a program, or a path.
    pub what: String,
    /// Where to get it.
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

    fn is_met(&self) -> bool {
        let is_in = |dir: PathBuf| dir.join(&self.what).is_file();
        if self.what.contains('/') {
            Path::new(&self.what).exists()
        } else {
            std::env::split_paths(&search_path()).any(is_in)
        }
    }
}

impl Workload {
    /// What this machine lacks.
    pub fn unmet_needs(&self) -> Vec<&Need> {
        self.needs.iter().filter(|need| !need.is_met()).collect()
    }
}
