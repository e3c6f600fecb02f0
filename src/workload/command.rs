//! The commands that a workload offers to plans: a leadership transfer, a manual failover, a change of members.

use std::time::Duration;

use serde_json::json;

use super::file;
use super::language::{Scope, render};
use super::{Member, Program, Start, Workload};
use crate::model::Node;
use crate::source::{Mistake, Source};

#[derive(Debug)]
pub struct Command {
    name: String,
    /// As templates.
    words: Vec<String>,
    pub timeout: Duration,
}

impl Command {
    /// Validates it by rendering it for each node.
    pub(super) fn new(
        source: &Source,
        name: &str,
        file: &file::Command,
        members: &[Member],
        timeout: Duration,
    ) -> Result<Self, Mistake> {
        if file.run.get_ref().is_empty() {
            return Err(source.mistake(file.run.span(), "the command is empty; name a program first"));
        }
        let words = file.run.get_ref().iter().map(|word| {
            source.take(word, |word| {
                members.iter().try_for_each(|member| render(word, &scope(member, member)).map(drop))?;
                Ok(word.clone())
            })
        });
        Ok(Self { name: name.to_owned(), words: words.collect::<Result<_, _>>()?, timeout })
    }

    /// What `node` runs when the command is about `target`. It has the environment of the node's first process.
    pub fn program(&self, workload: &Workload, node: &Node, target: &Node) -> Result<Program, String> {
        let member = |name: &Node| {
            workload
                .members
                .iter()
                .find(|member| member.name == *name)
                .ok_or(format!("there is no node {name}"))
        };
        let (node, target) = (member(node)?, member(target)?);
        let words =
            self.words.iter().map(|word| render(word, &scope(node, target))).collect::<Result<_, _>>()?;
        Ok(Program {
            name: format!("command.{}", self.name),
            start: Start::Command(words),
            env: node.programs[0].env.clone(),
        })
    }

    pub(super) fn uses_folder(&self) -> bool {
        self.words.iter().any(|word| word.contains("workload.dir"))
    }
}

fn scope(node: &Member, target: &Member) -> Scope {
    node.scope.with(json!({"target": {"name": target.name, "index": target.index, "ip": target.ip}}))
}
