//! The pools of a workload: sets of nodes that run the same programs. The file's top level is the main one.

use super::file::{self, File, PoolRole, Table, Text, Words};
use crate::source::{ConfigError, Source, Spanned};

/// What `node.pool` and `pools` call the top level.
pub const MAIN_POOL: &str = "main";

/// How the names of the main pool's nodes begin.
const MAIN_PREFIX: &str = "n";

/// All nodes share one /24 with the clients, and leave room for virtual addresses.
const MOST_NODES: u8 = 200;

/// A label of a host name has up to 63 characters, and a node's number takes up to three.
const LONGEST_NAME: usize = 60;

/// The roles by which plans aim. They aim at pools by name too.
const ROLES: [&str; 13] = [
    "leader",
    "old-leader",
    "candidate",
    "follower",
    "followers",
    "others",
    "any",
    "all",
    "minority",
    "minority-with-leader",
    "majority",
    "candidates",
    "support",
];

/// A pool with a valid name and size, and its tables as they are written.
pub struct Pool<'a> {
    /// The NAME of `[pool.NAME]`. The main pool has none.
    pub key: Option<&'a Text>,
    pub size: u8,
    pub is_candidate: bool,
    pub env: &'a Table<Text>,
    pub files: &'a Table<Text>,
    pub image: &'a Option<Text>,
    pub build: &'a Option<file::Build>,
    pub user: &'a Option<Text>,
    pub after: &'a Option<Words>,
    pub prepare: &'a [Words],
    pub process: &'a Table<file::Process>,
    pub setup: &'a [Spanned<file::Setup>],
    pub ready: Option<&'a Spanned<file::Ready>>,
}

impl<'a> Pool<'a> {
    /// The main pool with `main_size` nodes, then the others in the file's order.
    pub fn all(source: &Source, file: &'a File, main_size: u8) -> Result<Vec<Self>, ConfigError> {
        let File { env, files, image, build, user, after, prepare, process, setup, ready, .. } = file;
        let (size, ready) = (main_size, ready.as_ref());
        let mut pools = vec![Self {
            key: None,
            size,
            is_candidate: true,
            env,
            files,
            image,
            build,
            user,
            after,
            prepare,
            process,
            setup,
            ready,
        }];
        let mut written = Vec::from_iter(&file.pool);
        written.sort_by_key(|(key, _)| key.span().start);
        for (key, pool) in written {
            let taken = pools.iter().map(|pool| pool.size).sum();
            pools.push(Self::read(source, key, pool, taken)?);
        }
        Ok(pools)
    }

    fn read(source: &Source, key: &'a Text, pool: &'a file::Pool, taken: u8) -> Result<Self, ConfigError> {
        source.take(key, |name| check_name(name))?;
        let file::Pool { nodes, role, env, files, image, build, user, after, prepare, process, setup, ready } =
            pool;
        let size = source.take(nodes.as_ref().unwrap_or(&Spanned::new(key.span(), 1)), |count| {
            if *count < 1 {
                return Err(format!(
                    "a pool has at least 1 node, not {count}; raise that, or remove the pool"
                ));
            }
            u8::try_from(*count).ok().filter(|size| *size <= MOST_NODES - taken).ok_or_else(|| {
                format!(
                    "a cluster has up to {MOST_NODES} nodes, and this pool adds {count} to {taken}; use fewer"
                )
            })
        })?;
        let (is_candidate, ready) = (*role == PoolRole::Candidate, ready.as_ref());
        Ok(Self {
            key: Some(key),
            size,
            is_candidate,
            env,
            files,
            image,
            build,
            user,
            after,
            prepare,
            process,
            setup,
            ready,
        })
    }

    pub fn name(&self) -> &str {
        self.key.map_or(MAIN_POOL, |key| key.get_ref())
    }

    /// The name of its node with this number, from 1.
    pub fn node_name(&self, number: u8) -> String {
        format!("{}{number}", self.key.map_or(MAIN_PREFIX, |key| key.get_ref()))
    }
}

/// Checks the size of the main pool.
pub fn node_count(count: &i64) -> Result<u8, String> {
    let valid = u8::try_from(*count).ok().filter(|count| (1..=MOST_NODES).contains(count));
    valid.ok_or_else(|| format!("a cluster has from 1 to {MOST_NODES} nodes, not {count}"))
}

fn check_name(name: &str) -> Result<(), String> {
    let is_letter = |c: char| c.is_ascii_lowercase();
    let is_plain = name.chars().all(|c| is_letter(c) || c.is_ascii_digit() || c == '-');
    let problem = if !is_plain || !name.starts_with(is_letter) || name.len() > LONGEST_NAME {
        format!(
            "cannot begin a host name; use up to {LONGEST_NAME} small letters, digits and dashes, a letter first"
        )
    } else if !name.ends_with(is_letter) {
        // This keeps all names of nodes and pools apart, whatever the pools' sizes.
        "would run into its nodes' numbers; end it with a letter".to_owned()
    } else if [MAIN_POOL, MAIN_PREFIX].contains(&name) {
        "belongs to the nodes of the top level; pick another name".to_owned()
    } else if ROLES.contains(&name) {
        "is a role in plans; pick another name, such as what the nodes run".to_owned()
    } else {
        return Ok(());
    };
    Err(format!("`{name}` {problem}"))
}
