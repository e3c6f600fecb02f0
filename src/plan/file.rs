//! A plan file as it is written. Values keep their places, so that a mistake can be pointed at.

use serde::{Deserialize, Serialize};

use crate::fault::network::Cut;
use crate::source::Spanned;

pub type Text = Spanned<String>;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct File {
    #[serde(default)]
    pub description: String,
    /// Leave out the rounds that the workload does not tolerate or is too small for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_tolerated: bool,
    /// Let the seed leave out whole kinds of fault.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub vary_kinds: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub step: Vec<Spanned<Step>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub round: Vec<Spanned<Round>>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Round {
    pub description: String,
    /// The run opens with one of the rounds that say this.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub first: bool,
    /// A run with no `--duration` does not end before it has played this round.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub always: bool,
    /// A built-in plan whose rounds stand here.
    pub plan: Option<Text>,
    pub step: Vec<Spanned<Step>>,
}

/// One verb, and the options that go with it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Step {
    pub isolate: Option<Targets>,
    pub partition: Option<Targets>,
    pub cut: Option<Direction>,
    pub bridge: Option<Targets>,
    pub ring: Option<Targets>,
    pub chain: Option<Targets>,
    pub cut_clients: Option<Targets>,
    pub slow: Option<Targets>,
    pub ports: Option<Spanned<Vec<i64>>>,
    pub how: Option<Cut>,
    pub jitter: Option<Text>,
    pub loss: Option<Spanned<f64>>,
    pub duplicate: Option<Spanned<f64>>,
    pub reorder: Option<Spanned<f64>>,

    pub pause: Option<Targets>,
    pub resume: Option<Targets>,
    pub crash: Option<Targets>,
    pub stop: Option<Targets>,
    pub restart: Option<Targets>,
    pub process: Option<Text>,
    pub gap: Option<Text>,
    pub order: Option<Order>,

    pub step_clock: Option<Targets>,
    pub drift_clock: Option<Targets>,
    pub strobe_clock: Option<Targets>,
    pub reset_clock: Option<Targets>,
    pub by: Option<Text>,
    pub every: Option<Text>,
    pub rate: Option<Spanned<f64>>,

    pub power_loss: Option<Targets>,
    pub stall_disk: Option<Targets>,
    pub fail_disk: Option<Targets>,
    pub wipe: Option<Targets>,

    /// For a slow link or a slow disk.
    pub delay: Option<Text>,

    pub command: Option<Text>,
    pub queue_writes: Option<Targets>,
    pub wait: Option<bool>,

    pub heal: Option<Text>,
    #[serde(rename = "await")]
    pub event: Option<EventName>,
    pub sleep: Option<Text>,
    pub on: Option<Targets>,
    pub from: Option<Targets>,
    pub to: Option<Targets>,
    pub matching: Option<Text>,
    pub within: Option<Text>,
    pub name: Option<Text>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a direction, such as { from = \"leader\", to = \"followers\" }")]
pub struct Direction {
    pub from: Targets,
    pub to: Targets,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub both: bool,
    /// How many of `to`, at random, keep their links.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub spare: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

pub type Targets = Spanned<Words>;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(
    untagged,
    expecting = "a target is a role or a name in quotes, such as \"leader\", or a list of them"
)]
pub enum Words {
    One(String),
    Several(Vec<String>),
}

/// The order in which nodes restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Random,
    Listed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventName {
    Leader,
    NewLeader,
    WriteByNewLeader,
    Write,
    NewEpoch,
    Converged,
    Log,
    Packet,
}
