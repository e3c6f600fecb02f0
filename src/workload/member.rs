//! The nodes of a workload, each with its address, and its commands and files rendered.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Component, Path};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::file::{self, Table, Text, Words};
use super::language::{Scope, render};
use super::pool::{MAIN_POOL, Pool};
use super::requests::period;
use super::{Image, Watch};
use crate::model::Node;
use crate::source::{ConfigError, Source};

/// Where every node finds its data directory: `node.dir`.
pub const DATA_DIR: &str = "/run/node";

/// The address from which all clients speak. The nodes count up from 10.77.0.1, pool after pool.
pub const CLIENTS_IP: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 254);

/// The name of the driver's container, and of its process.
pub const DRIVER: &str = "driver";

/// One node, or the container of the driver.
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
    /// Whom its programs run as, if not as the runtime's default.
    pub user: Option<String>,
    /// What it runs once, before its programs.
    pub prepare: Vec<Vec<String>>,
    pub programs: Vec<Program>,
    /// Written once into the data directory, by relative path.
    pub files: BTreeMap<String, String>,
    /// The lines of its output that requests ask about.
    pub watches: Vec<Watch>,
    /// What this node's templates see.
    pub scope: Scope,
}

impl Member {
    /// Whether both would be started with the same commands, environment and files.
    pub fn starts_like(&self, other: &Self) -> bool {
        self.programs == other.programs && self.files == other.files
    }

    pub fn is_in_main_pool(&self) -> bool {
        self.pool == MAIN_POOL
    }

    /// What its requests see: a scope for each of `groups`, or one if there are none.
    pub fn scopes(&self, groups: &[String]) -> Vec<Scope> {
        (0..groups.len().max(1)).map(|group| self.scope_in(groups.get(group))).collect()
    }

    pub fn scope_in(&self, group: Option<&String>) -> Scope {
        group.map_or_else(|| self.scope.clone(), |group| self.scope.with(json!({"group": group})))
    }

    /// A command that runs once, with the environment of the node's first process.
    pub fn errand(&self, name: &str, words: Vec<String>) -> Program {
        Program::new(name, Start::Command(words), self.programs[0].env.clone())
    }

    /// The container of a workload's driver, which stands where the clients do. `main` is a node of the main pool.
    pub(super) fn driver(
        source: &Source,
        driver: &file::Driver,
        shared: &Scope,
        main: &Self,
    ) -> Result<Self, ConfigError> {
        let env = render_table(source, &driver.env, shared, variable_name)?;
        let program = Program::new(DRIVER, Start::Command(command(source, &driver.command, shared)?), env);
        Ok(Self {
            name: Node::new(DRIVER),
            pool: DRIVER.to_owned(),
            is_candidate: false,
            index: 1,
            ip: CLIENTS_IP,
            image: Image::read(source, &driver.image, &driver.build, shared)?.or(main.image.clone()),
            user: None,
            prepare: Vec::new(),
            programs: vec![Program { is_driver: true, ..program }],
            files: BTreeMap::new(),
            watches: Vec::new(),
            scope: shared.clone(),
        })
    }

    pub fn is_driver(&self) -> bool {
        self.ip == CLIENTS_IP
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
        words.chain(self.files.values()).chain(self.prepare.iter().flatten()).any(|word| word.contains(text))
    }
}

/// One process of a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub name: String,
    pub start: Start,
    pub env: BTreeMap<String, String>,
    /// The exit codes after which it is started again, and how soon, in real time.
    pub exits: Vec<u8>,
    pub restart_after: Duration,
    /// Whether its standard input and output lead to the clients.
    pub is_driver: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Start {
    /// A program and its arguments.
    Command(Vec<String>),
    /// The image's entry point, with these arguments or else the image's.
    Image { arguments: Option<Vec<String>> },
}

impl Program {
    pub fn new(name: &str, start: Start, env: BTreeMap<String, String>) -> Self {
        Self {
            name: name.to_owned(),
            start,
            env,
            exits: Vec::new(),
            restart_after: Duration::ZERO,
            is_driver: false,
        }
    }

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

/// The names that every template sees: those of `base`, and the nodes of all pools.
pub fn shared_scope(pools: &[Pool], base: &Scope) -> Scope {
    let seats = seats(pools);
    let mut by_pool: BTreeMap<&str, Vec<&Seat>> = BTreeMap::new();
    for (_, seat) in &seats {
        by_pool.entry(seat.pool).or_default().push(seat);
    }
    base.with(json!({"nodes": candidates(&seats), "pools": by_pool}))
}

fn candidates<'s, 'a>(seats: &'s [(&Pool, Seat<'a>)]) -> Vec<&'s Seat<'a>> {
    seats.iter().filter(|(pool, _)| pool.is_candidate).map(|(_, seat)| seat).collect()
}

/// Lays out the nodes of all pools. `chosen` is an image to use in place of the main pool's.
pub fn lay_out(
    source: &Source,
    pools: &[Pool],
    shared: &Scope,
    chosen: Option<&Image>,
    failover: Duration,
) -> Result<Vec<Member>, ConfigError> {
    let seats = seats(pools);
    let nodes = candidates(&seats);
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
            user: source.take_optional(pool.user, |user| render(user, &scope))?,
            prepare: pool
                .prepare
                .iter()
                .map(|words| command(source, words, &scope))
                .collect::<Result<_, _>>()?,
            programs: programs(source, pool, &scope, image.is_some(), failover)?,
            image,
            files: render_table(source, pool.files, &scope, inside_data_dir)?,
            watches: Vec::new(),
            scope,
        })
    });
    members.collect()
}

fn programs(
    source: &Source,
    pool: &Pool,
    scope: &Scope,
    has_image: bool,
    failover: Duration,
) -> Result<Vec<Program>, ConfigError> {
    let shared_env = render_table(source, pool.env, scope, variable_name)?;
    let from_image = |place, arguments| {
        if has_image {
            return Ok(Start::Image { arguments });
        }
        let table = pool.key.map_or("process".to_owned(), |key| format!("pool.{key}.process"));
        let message = format!("there is nothing to run; give [{table}.main] a `command`, or name an `image`");
        Err(source.error_at(place, &message))
    };
    if pool.process.is_empty() {
        let start = from_image(pool.key.map_or(0..0, |key| key.span()), None)?;
        return Ok(vec![Program::new("main", start, shared_env)]);
    }
    let programs = pool.process.iter().map(|(name, process)| {
        let start = match (&process.command, &process.args) {
            (Some(_), Some(args)) => {
                return Err(source
                    .error_at(args.span(), "`args` is for an image's entry point; put these in `command`"));
            }
            (Some(written), None) => Start::Command(command(source, written, scope)?),
            (None, args) => {
                from_image(name.span(), args.as_ref().map(|args| words(source, args, scope)).transpose()?)?
            }
        };
        let mut env = shared_env.clone();
        env.extend(render_table(source, &process.env, scope, variable_name)?);
        if let (Some(delay), None) = (&process.restart_after, &process.exits) {
            return Err(source.error_at(delay.span(), "say which exits it follows, as in exits = [1]"));
        }
        Ok(Program {
            exits: process.exits.as_ref().map(|codes| codes.get_ref().clone()).unwrap_or_default(),
            restart_after: period(source, &process.restart_after)?.unwrap_or(failover / 4),
            ..Program::new(name.get_ref(), start, env)
        })
    });
    programs.collect()
}

fn words(source: &Source, list: &Words, scope: &Scope) -> Result<Vec<String>, ConfigError> {
    list.get_ref().iter().map(|word| source.take(word, |word| render(word, scope))).collect()
}

fn command(source: &Source, list: &Words, scope: &Scope) -> Result<Vec<String>, ConfigError> {
    let words = words(source, list, scope)?;
    if words.first().is_none_or(String::is_empty) {
        return Err(source.error_at(list.span(), "the command is empty; name a program first"));
    }
    Ok(words)
}

fn render_table(
    source: &Source,
    table: &Table<Text>,
    scope: &Scope,
    check_key: fn(&str) -> Result<String, String>,
) -> Result<BTreeMap<String, String>, ConfigError> {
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

fn inside_data_dir(path: &str) -> Result<String, String> {
    if path.is_empty() || !Path::new(path).components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(format!(
            "`{path}` is not inside the node's data directory; use a path such as \"conf/app.yml\""
        ));
    }
    Ok(path.to_owned())
}
