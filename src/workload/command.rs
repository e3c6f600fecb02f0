//! The commands that a workload offers to plans: a leadership transfer, a manual failover, a change of members.

use std::time::Duration;

use serde_json::json;

use super::file;
use super::language::{Scope, render};
use super::requests::{Requests, period};
use super::transport::Templates;
use super::{Member, Program, Workload};
use crate::model::Node;
use crate::source::ConfigError;

/// A command with one of these words in its name removes a member, unless its file says otherwise.
const REMOVING: [&str; 5] = ["remove", "leave", "forget", "evict", "decommission"];

#[derive(Debug)]
pub struct Command {
    name: String,
    /// As templates.
    words: Vec<String>,
    pub timeout: Duration,
    /// Whether it takes its target out of the cluster, if the file or the command's name says.
    pub removes: Option<bool>,
}

impl Command {
    /// Validates it by rendering it for each node.
    pub(super) fn new(name: &str, file: &file::Command, everyone: &Requests) -> Result<Self, ConfigError> {
        let Requests { source, failover, groups, members, .. } = everyone;
        let scopes = Vec::from_iter(members.iter().map(|member| scope(member, member, groups.first())));
        Ok(Self {
            name: name.to_owned(),
            words: Templates { source, scopes: &scopes }.command(&file.run)?,
            timeout: period(source, &file.timeout)?.unwrap_or((*failover * 10).max(Duration::from_secs(10))),
            removes: file.removes.or(REMOVING.iter().any(|word| name.contains(word)).then_some(true)),
        })
    }

    /// What `node` runs when the command is about `target`, in the group of this number.
    pub fn program(
        &self,
        workload: &Workload,
        node: &Node,
        target: &Node,
        group: usize,
    ) -> Result<Program, String> {
        let member = |name: &Node| {
            workload.position(name).map(|at| &workload.members[at]).ok_or(format!("there is no node {name}"))
        };
        let node = member(node)?;
        let scope = scope(node, member(target)?, workload.groups.get(group));
        let words = self.words.iter().map(|word| render(word, &scope)).collect::<Result<_, _>>()?;
        Ok(node.errand(&format!("command.{}", self.name), words))
    }
}

fn scope(node: &Member, target: &Member, group: Option<&String>) -> Scope {
    node.scope_in(group)
        .with(json!({"target": {"name": target.name, "index": target.index, "ip": target.ip}}))
}
