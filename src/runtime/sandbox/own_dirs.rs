//! Finds a path under a workload's `data` or `shared` that cannot be laid over this machine's files.

use std::path::{Path, PathBuf};

use crate::workload::{Member, Workload, reserved_path_near};

/// No program starts without these.
const SYSTEM_DIRS: [&str; 5] = ["/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib"];

/// A path with the links resolved that it has on this machine. In a node they may lead to nothing until it is mounted.
pub fn real_path(dir: &Path) -> PathBuf {
    let resolved =
        |ancestor: &Path| Some(ancestor.canonicalize().ok()?.join(dir.strip_prefix(ancestor).ok()?));
    dir.ancestors().find_map(resolved).unwrap_or(dir.to_owned()).components().collect()
}

/// Says what is wrong with the first such path of a node, if it has one.
pub fn unfit_dir(member: &Member, workload: &Workload) -> Option<String> {
    member.data.iter().chain(&workload.machines.shared_dir).find_map(|dir| {
        let (existing, name) = (dir.ancestors().find(|ancestor| ancestor.exists())?, dir.display());
        if !existing.is_dir() {
            return Some(format!(
                "{name} cannot be a directory, since {} is a file; name another path",
                existing.display()
            ));
        }
        if let Some(reserved) = reserved_path_near(&real_path(dir)) {
            return Some(format!(
                "{name} leads by a link to where it overlaps {reserved}; name another directory"
            ));
        }
        // `prepare` may install a program there.
        let programs =
            member.programs.iter().filter_map(|it| it.executable()).filter(|it| Path::new(it).exists());
        let hidden = programs.chain(SYSTEM_DIRS).find(|path| Path::new(path).starts_with(dir))?;
        Some(format!(
            "{name} starts empty in the sandbox, and would hide {hidden}; name only the directory of the data"
        ))
    })
}
