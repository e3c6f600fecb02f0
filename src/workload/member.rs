//! The nodes of a workload, each with its address, and its commands and files rendered.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use serde_json::json;
use toml::Spanned;

use super::file::{Table, Text};
use super::language::{Scope, render};
use super::pool::{MAIN_POOL, Pool};
use super::{Image, Request};
use crate::model::Node;
use crate::source::{Mistake, Source};

/// Where every node finds its data folder: `node.dir`.
pub const DATA_DIR: &str = "/run/node";

/// The address from which all clients speak. The nodes count up from 10.77.0.1, pool after pool.
pub const CLIENTS_IP: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 254);

/// One node.
#[derive(Debug)]
pub struct Member {
    pub name: Node,
    pub pool: String,
    /// Whether it may lead. Any other is a support node, which is neither probed nor written to.
    pub is_candidate: bool,
    /// From 1: among all candidates, or else within its pool.
    pub index: u8,
    pub ip: Ipv4Addr,
    /// What it is made from in Docker.
    pub image: Option<Image>,
    pub programs: Vec<Program>,
    /// Written once into the data folder, by relative path.
    pub files: BTreeMap<String, String>,
    /// What must succeed before this node counts as started, besides a probe.
    pub ready: Option<Request>,
    /// What this node's templates see.
    pub scope: Scope,
}

impl Member {
    pub fn is_in_main_pool(&self) -> bool {
        self.pool == MAIN_POOL
    }

    /// Whether some text is in any of its commands, variables or files.
    pub(super) fn mentions(&self, text: &str) -> bool {
        let words = self.programs.iter().flat_map(|program| {
            let words = match &program.start {
                Start::Command(words) | Start::Image { arguments: Some(words) } => &words[..],
                Start::Image { arguments: None } => &[],
            };
            words.iter().chain(program.env.values())
        });
        words.chain(self.files.values()).any(|word| word.contains(text))
    }
}

/// One process of a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub name: String,
    pub start: Start,
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Start {
    /// A program and its arguments.
    Command(Vec<String>),
    /// The image's entry point, with these arguments or else the image's.
    Image { arguments: Option<Vec<String>> },
}

impl Program {
    /// The first word of its command, if it has a command.
    pub fn executable(&self) -> Option<&str> {
        if let Start::Command(words) = &self.start { words.first().map(String::as_str) } else { None }
    }
}

/// Where a node stands, as templates see it.
#[derive(Serialize)]
struct Seat<'a> {
    name: String,
    index: u8,
    ip: Ipv4Addr,
    dir: &'static str,
    pool: &'a str,
}

fn seats<'a>(pools: &'a [Pool<'a>]) -> Vec<(&'a Pool<'a>, Seat<'a>)> {
    let numbered = pools.iter().flat_map(|pool| (1..=pool.size).map(move |number| (pool, number)));
    let mut candidates = 0;
    let seats = numbered.zip(1..).map(|((pool, number), host)| {
        candidates += u8::from(pool.is_candidate);
        let index = if pool.is_candidate { candidates } else { number };
        let ip = Ipv4Addr::new(10, 77, 0, host);
        (pool, Seat { name: pool.node_name(number), index, ip, dir: DATA_DIR, pool: pool.name() })
    });
    seats.collect()
}

/// Lays out the nodes of all pools. `shared` holds the names that are the same for all of them, and `chosen`
/// is an image to use in place of the main pool's.
pub fn lay_out(
    source: &Source,
    pools: &[Pool],
    shared: &Scope,
    chosen: Option<&Image>,
) -> Result<Vec<Member>, Mistake> {
    let seats = seats(pools);
    let mut by_pool: BTreeMap<&str, Vec<&Seat>> = BTreeMap::new();
    for (_, seat) in &seats {
        by_pool.entry(seat.pool).or_default().push(seat);
    }
    let nodes: Vec<&Seat> =
        seats.iter().filter(|(pool, _)| pool.is_candidate).map(|(_, seat)| seat).collect();
    let shared = shared.with(json!({"nodes": nodes, "pools": by_pool}));
    let members = seats.iter().map(|(pool, seat)| {
        let peers = Vec::from_iter(nodes.iter().filter(|other| other.ip != seat.ip));
        let scope = shared.with(json!({"node": seat, "peers": peers}));
        let image = match chosen.filter(|_| pool.key.is_none()) {
            Some(image) => Some(image.clone()),
            None => Image::read(source, pool.image, pool.build, &scope)?,
        };
        Ok(Member {
            name: Node::new(&seat.name),
            pool: seat.pool.to_owned(),
            is_candidate: pool.is_candidate,
            index: seat.index,
            ip: seat.ip,
            programs: programs(source, pool, &scope, image.is_some())?,
            image,
            files: render_table(source, pool.files, &scope, inside_data_folder)?,
            ready: None,
            scope,
        })
    });
    members.collect()
}

fn programs(source: &Source, pool: &Pool, scope: &Scope, has_image: bool) -> Result<Vec<Program>, Mistake> {
    let shared_env = render_table(source, pool.env, scope, variable_name)?;
    let from_image = |place, arguments| {
        if has_image {
            return Ok(Start::Image { arguments });
        }
        let table = pool.key.map_or("process".to_owned(), |key| format!("pool.{key}.process"));
        let message = format!("there is nothing to run; give [{table}.main] a `command`, or name an `image`");
        Err(source.mistake(place, &message))
    };
    if pool.process.is_empty() {
        return Ok(vec![Program {
            name: "main".to_owned(),
            start: from_image(pool.key.map_or(0..0, Spanned::span), None)?,
            env: shared_env,
        }]);
    }
    let words = |list: &Spanned<Vec<Text>>| -> Result<Vec<String>, Mistake> {
        list.get_ref().iter().map(|word| source.take(word, |word| render(word, scope))).collect()
    };
    let programs = pool.process.iter().map(|(name, process)| {
        let start = match (&process.command, &process.args) {
            (Some(_), Some(args)) => {
                return Err(source
                    .mistake(args.span(), "`args` is for an image's entry point; put these in `command`"));
            }
            (Some(command), None) if words(command)?.first().is_none_or(String::is_empty) => {
                return Err(source.mistake(command.span(), "the command is empty; name a program first"));
            }
            (Some(command), None) => Start::Command(words(command)?),
            (None, args) => from_image(name.span(), args.as_ref().map(words).transpose()?)?,
        };
        let mut env = shared_env.clone();
        env.extend(render_table(source, &process.env, scope, variable_name)?);
        Ok(Program { name: name.get_ref().clone(), start, env })
    });
    programs.collect()
}

fn render_table(
    source: &Source,
    table: &Table<Text>,
    scope: &Scope,
    check_key: fn(&str) -> Result<String, String>,
) -> Result<BTreeMap<String, String>, Mistake> {
    let entries = table.iter().map(|(key, value)| {
        Ok((source.take(key, |key| check_key(key))?, source.take(value, |value| render(value, scope))?))
    });
    entries.collect()
}

fn variable_name(name: &str) -> Result<String, String> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return Err(format!("`{name}` cannot name a variable; write NAME = \"value\""));
    }
    Ok(name.to_owned())
}

fn inside_data_folder(path: &str) -> Result<String, String> {
    if path.is_empty() || !Path::new(path).components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(format!(
            "`{path}` is not inside the node's data folder; use a path such as \"conf/app.yml\""
        ));
    }
    Ok(path.to_owned())
}
