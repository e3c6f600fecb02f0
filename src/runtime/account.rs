//! The user of a node's programs, resolved as Docker resolves an image's `USER`.
//!
//! The C library's lookups are of no use here, since they would try to load the image's NSS plug-ins.

use std::path::Path;

use anyhow::{Context, Result};

use crate::agent::process::spawn::User;

/// Resolves `user`, `uid`, `user:group` and so on against the node's tables. Also gives the home directory.
pub fn find(wanted: &str) -> Result<(User, String)> {
    find_under(Path::new("/"), wanted)
}

/// Like [`find`], with the tables of the image whose files are under `root`.
pub fn find_under(root: &Path, wanted: &str) -> Result<(User, String)> {
    let table =
        |path| String::from_utf8_lossy(&std::fs::read(root.join(path)).unwrap_or_default()).into_owned();
    resolve(wanted, &table("etc/passwd"), &table("etc/group"))
}

fn resolve(wanted: &str, passwd: &str, group: &str) -> Result<(User, String)> {
    let (user, wanted_group) = wanted.split_once(':').unwrap_or((wanted, ""));
    let user = if user.is_empty() { "0" } else { user };
    let (account, uid) = look_up(passwd, user).with_context(|| {
        format!("the user `{user}` is not in the node's /etc/passwd; add it, or give a number")
    })?;
    let field = |index: usize| account.get(index).copied().filter(|field| !field.is_empty());
    let home = field(5).unwrap_or("/").to_owned();
    if !wanted_group.is_empty() {
        let (_, gid) = look_up(group, wanted_group).with_context(|| {
            format!("the group `{wanted_group}` is not in the node's /etc/group; add it, or give a number")
        })?;
        return Ok((User { uid, gid, groups: vec![gid], is_mapped: false }, home));
    }
    let gid = field(3).and_then(|gid| gid.parse().ok()).unwrap_or(0);
    let is_member = |row: &Vec<&str>| {
        row.get(3).is_some_and(|members| members.split(',').any(|name| Some(name) == field(0)))
    };
    let others = rows(group).filter(is_member).filter_map(|row| row[2].parse::<u32>().ok());
    Ok((User { uid, gid, groups: std::iter::once(gid).chain(others).collect(), is_mapped: false }, home))
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect())
}

/// The row and the id for a name or a number. A number needs no row.
fn look_up<'a>(table: &'a str, key: &str) -> Option<(Vec<&'a str>, u32)> {
    let row = rows(table).find(|row| row[0] == key || row.get(2) == Some(&key)).unwrap_or_default();
    let id = row.get(2).unwrap_or(&key).parse().ok()?;
    Some((row, id))
}

#[cfg(test)]
mod tests {
    const PASSWD: &str = "root:x:0:0::/root:/bin/sh\n\napp:x:1000:100::/home/app:/bin/sh";
    const GROUP: &str = "users:x:100:\ndisk:x:6:other,app\nstaff:x:50:apple";

    #[test]
    fn names_and_numbers_resolve_as_in_docker() {
        for (wanted, expected) in [
            ("", (0, 0, vec![0], "/root")),
            ("app", (1000, 100, vec![100, 6], "/home/app")),
            ("1000", (1000, 100, vec![100, 6], "/home/app")),
            ("app:staff", (1000, 50, vec![50], "/home/app")),
            ("4321", (4321, 0, vec![0], "/")),
            ("4321:77", (4321, 77, vec![77], "/")),
        ] {
            let (user, home) = super::resolve(wanted, PASSWD, GROUP).unwrap();
            assert_eq!((user.uid, user.gid, user.groups, home.as_str()), expected, "{wanted}");
        }
        assert!(
            super::resolve("ghost", PASSWD, GROUP).is_err()
                && super::resolve("app:ghosts", PASSWD, GROUP).is_err()
        );
    }
}
