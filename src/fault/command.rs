//! The workload's own commands, such as a transfer of leadership, run as faults.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::{EnumDiscriminants, EnumIter};

use super::family::{Context, Description, Family, Impact, InvalidOption, Need};
use super::kind::FaultKind;
use super::options::Targets;
use super::sampler::Sampler;
use crate::model::text::excerpt;

/// In a plan, this name stands for a random one of the workload's commands that have been run least.
pub const ANY: &str = "any";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, EnumDiscriminants)]
#[serde(rename_all = "kebab-case")]
#[strum_discriminants(name(Verb), derive(EnumIter))]
pub enum CommandFault {
    /// Runs one of the workload's commands inside each node that `on` names.
    Command {
        /// The value is the name of a `[command.NAME]` table, or "any" for a random one.
        command: String,
        /// The node that the command sees as `target`. The default is the node on which it runs.
        to: Option<Targets>,
        /// Whether the plan waits for the command to end. The default is true.
        wait: Option<bool>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CommandHeal {
    /// Waits for the commands that run in the background.
    Finish,
}

impl Family for CommandFault {
    type Heal = CommandHeal;

    fn kind(&self) -> FaultKind {
        FaultKind::Command
    }

    fn impact(&self) -> Impact {
        Impact::Command
    }

    fn heal(&self) -> Option<CommandHeal> {
        let Self::Command { wait, .. } = self;
        (*wait == Some(false)).then_some(CommandHeal::Finish)
    }

    fn needs(&self, _: Duration) -> Result<Vec<Need<'_>>, InvalidOption> {
        let Self::Command { command, .. } = self;
        Ok(vec![Need::Command(command)])
    }

    fn peers(&self) -> Option<&Targets> {
        let Self::Command { to, .. } = self;
        to.as_ref()
    }

    fn describe(&self, Context { nodes, subject, .. }: &Context) -> Description {
        let Self::Command { command, .. } = self;
        let label = subject.map_or(command.clone(), |subject| format!("{command} to {subject}"));
        let short = excerpt(&label, 70);
        Description {
            f: "command",
            fields: json!({"what": label, "busy": self.heal().map(|_| true)}),
            label: format!("command: {short}"),
            summary: format!("command on {nodes}: {short}"),
            sentence: format!("{nodes} ran the command `{short}`."),
        }
    }

    fn samples(Verb::Command: Verb, _: &mut Sampler) -> Vec<(Targets, Self)> {
        vec![(
            "leader".into(),
            Self::Command { command: ANY.to_owned(), to: Some("follower".into()), wait: None },
        )]
    }
}

impl CommandHeal {
    pub fn describe(&self, Context { nodes, .. }: &Context) -> Description {
        Description {
            f: "command",
            fields: json!({"busy": false}),
            summary: format!("wait for the commands on {nodes}"),
            sentence: format!("The nemesis waited for the commands on {nodes} to end."),
            ..Description::default()
        }
    }
}
