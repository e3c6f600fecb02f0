//! The nodes of a workload, each with its address, and its commands and files rendered.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Request;
use super::file::{File, Table, Text};
use super::language::{Scope, render};
use crate::model::Node;
use crate::source::{Mistake, Source};

/// Where every node finds its data folder: `node.dir`.
pub const DATA_DIR: &str = "/run/node";

/// The address from which all clients speak. Node N is at 10.77.0.N.
pub const CLIENTS_IP: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 254);

/// One node.
#[derive(Debug)]
pub struct Member {
    pub name: Node,
    /// From 1.
    pub index: u8,
    pub ip: Ipv4Addr,
    pub programs: Vec<Program>,
    /// Written once into the data folder, by relative path.
    pub files: BTreeMap<String, String>,
    /// What must succeed before this node counts as started, besides a probe.
    pub ready: Option<Request>,
    /// What this node's templates see.
    pub scope: Scope,
}

/// One process of a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub name: String,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
}

/// Lays out `count` nodes. `shared` holds the names that are the same for all of them.
pub fn lay_out(source: &Source, file: &File, count: u8, shared: &Scope) -> Result<Vec<Member>, Mistake> {
    let name = |index: u8| format!("n{index}");
    let ip = |index: u8| Ipv4Addr::new(10, 77, 0, index);
    let describe = |index| json!({"name": name(index), "index": index, "ip": ip(index), "dir": DATA_DIR});
    let nodes: Vec<Value> = (1..=count).map(describe).collect();
    let members = (1..=count).zip(&nodes).map(|(index, node)| {
        let peers: Vec<&Value> = nodes.iter().filter(|other| *other != node).collect();
        let scope = shared.with(json!({"node": node, "nodes": nodes, "peers": peers}));
        Ok(Member {
            name: Node::new(&name(index)),
            index,
            ip: ip(index),
            programs: programs(source, file, &scope)?,
            files: render_table(source, &file.files, &scope, inside_data_folder)?,
            ready: None,
            scope,
        })
    });
    members.collect()
}

fn programs(source: &Source, file: &File, scope: &Scope) -> Result<Vec<Program>, Mistake> {
    if file.process.get_ref().is_empty() {
        return Err(
            source.mistake(file.process.span(), "there is no process; add [process.main] with a `command`")
        );
    }
    let shared_env = render_table(source, &file.env, scope, variable_name)?;
    let programs = file.process.get_ref().iter().map(|(name, process)| {
        let words = process.command.get_ref().iter();
        let command: Vec<String> =
            words.map(|word| source.take(word, |word| render(word, scope))).collect::<Result<_, _>>()?;
        if command.first().is_none_or(String::is_empty) {
            return Err(source.mistake(process.command.span(), "the command is empty; name a program first"));
        }
        let mut env = shared_env.clone();
        env.extend(render_table(source, &process.env, scope, variable_name)?);
        Ok(Program { name: name.get_ref().clone(), command, env })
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
