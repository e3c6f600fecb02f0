//! Makes plans at random, and varies those that there are. Pure, and blind to all of a system but the faults that it
//! tolerates. What comes out may not suit the cluster, and is then drawn again.

use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, IteratorRandom};
use toml::{Table, Value};

use super::draft::{self, CandidatePlan};
use crate::fault::FaultKind::{self, *};
use crate::plan;

const MOST_STEPS: usize = 16;

/// A word in capitals is drawn anew each time.
const FAULTS: &[(FaultKind, &str)] = &[
    (Network, "isolate = ONE, how = HOW"),
    (Network, "isolate = SOME"),
    (Network, "partition = SIDE, how = HOW"),
    (Network, "cut = { from = ONE, to = 'all' }, how = HOW"),
    (Network, "cut = { from = 'all', to = ONE }, how = HOW"),
    (Network, "cut = { from = ONE, to = SOME, both = true }"),
    (Network, "bridge = ONE"),
    (Network, "SHAPE = 'all'"),
    (Network, "slow = SOME, delay = BRIEF"),
    (Network, "slow = 'all', jitter = BRIEF, NOISE"),
    (Pause, "pause = ONE"),
    (Pause, "pause = SOME"),
    (Crash, "crash = ONE"),
    (Crash, "crash = SOME"),
    (Crash, "restart = ONE"),
    (Crash, "restart = SOME"),
    (Crash, "restart = SOME, gap = BRIEF"),
    (Crash, "stop = ONE"),
    (ClockJump, "step-clock = ONE, by = JUMP"),
    (ClockJump, "step-clock = SOME, by = JUMP"),
    (ClockDrift, "drift-clock = SOME, rate = RATE"),
    (PowerLoss, "power-loss = ONE"),
    (PowerLoss, "power-loss = SOME"),
    (DiskStall, "stall-disk = ONE"),
    (DiskErrors, "fail-disk = ONE"),
    (Wipe, "wipe = 'any'"),
    (Command, "command = 'any', on = 'leader', to = 'follower'"),
];

/// Most end early if nothing comes: a plan made blindly often waits for what cannot happen.
const WAITS: &[&str] = &[
    "sleep = BRIEF",
    "sleep = WHILE",
    "await = SIGHT, within = '3 failovers'",
    "await = 'write-by-new-leader', within = '3 failovers'",
    "await = 'packet', from = 'candidates', to = ONE, within = '2 failovers'",
];

const WORDS: &[(&str, &[&str])] = &[
    ("HOW", &["'drop'", "'drop'", "'hold'", "'reset'"]),
    ("SIDE", &["'minority'", "'minority-with-leader'"]),
    ("SHAPE", &["ring", "chain"]),
    ("NOISE", &["loss = 0.2", "duplicate = 0.3", "reorder = 0.3"]),
    ("BRIEF", &["'0.01 failovers'", "'0.04 failovers'", "'0.1 failovers'", "'0.25 failovers'"]),
    ("WHILE", &["'0.5 failovers'", "'1 failover'", "'2 failovers'", "'3 failovers'"]),
    ("SIGHT", &["'new-leader'", "'new-epoch'", "'write'", "'converged'"]),
    ("JUMP", &["'100 failovers'", "'-100 failovers'"]),
    ("RATE", &["0.02", "0.5", "2.0", "10.0"]),
];

const ONE: &[&str] = &["leader", "leader", "follower", "any"];
const SOME: &[&str] =
    &["followers", "others", "minority", "minority-with-leader", "majority", "all", "support"];

pub struct Generator<'a> {
    pub random: &'a mut ChaCha8Rng,
    pub kinds: &'a [FaultKind],
    pub sizes: &'a [usize],
}

impl Generator<'_> {
    /// A few faults, each followed by a wait more often than not.
    pub fn fresh(&mut self) -> CandidatePlan {
        let nodes = *self.sizes.choose(self.random).expect("there is a size");
        let mut steps = Vec::new();
        for _ in 0..self.random.random_range(1..=4) {
            steps.extend(self.fault(&steps));
            if self.random.random_ratio(2, 3) {
                steps.push(self.wait(&steps));
            }
            if self.random.random_ratio(1, 4) {
                steps.push(self.mending(&steps));
            }
        }
        let mut draft = CandidatePlan { nodes, steps, ..CandidatePlan::default() };
        if self.random.random_ratio(1, 4) {
            demand_a_leader(&mut draft.steps);
        }
        draft
    }

    /// `parent` with one thing changed, which may be taken from `other`.
    pub fn vary(&mut self, mut parent: CandidatePlan, other: &CandidatePlan) -> CandidatePlan {
        let steps = &mut parent.steps;
        let place = self.random.random_range(0..steps.len().max(1));
        match self.random.random_range(0..10) {
            0 | 1 => parent.nodes = *self.sizes.choose(self.random).expect("there is a size"),
            2 => drop(steps.splice(place..place, self.fault(&steps[..place]))),
            3 if !steps.is_empty() => {
                let step = if self.random.random() {
                    self.wait(&steps[..=place])
                } else {
                    self.mending(&steps[..=place])
                };
                steps.insert(place + 1, step);
            }
            4 if steps.len() > 1 => return parent.without(place..place + 1),
            5 if place + 1 < steps.len() => steps.swap(place, place + 1),
            6 if self.kinds.contains(&Network) => {
                steps.insert(0, self.fill("slow = 'all', delay = BRIEF", &[]))
            }
            7 => {
                steps.truncate(place + 1);
                steps
                    .extend(other.steps.iter().skip(self.random.random_range(0..other.steps.len())).cloned());
            }
            8 => self.retime(steps),
            _ => self.retarget(steps),
        }
        parent.steps.truncate(MOST_STEPS);
        parent
    }

    fn fault(&mut self, before: &[Table]) -> Option<Table> {
        let (_, template) =
            FAULTS.iter().filter(|(kind, _)| self.kinds.contains(kind)).choose(self.random)?;
        Some(self.named(template, before))
    }

    fn wait(&mut self, before: &[Table]) -> Table {
        match *WAITS.choose(self.random).expect("there are waits") {
            sleep if sleep.starts_with("sleep") => self.fill(sleep, before),
            event => self.named(event, before),
        }
    }

    /// Undoes an earlier fault, or all of them.
    fn mending(&mut self, before: &[Table]) -> Table {
        let faults = before.iter().filter(|step| !step.contains_key("await")).filter_map(draft::name);
        let what = faults.chain(["all"]).choose(self.random).unwrap_or_default();
        Table::from_iter([("heal".to_owned(), what.into())])
    }

    /// A step with a name, so that later ones can aim at the same nodes.
    fn named(&mut self, template: &str, before: &[Table]) -> Table {
        let mut step = self.fill(template, before);
        let is_free = |name: &String| before.iter().all(|step| draft::name(step) != Some(name));
        step.extend(('a'..='z').map(String::from).find(is_free).map(|name| ("name".to_owned(), name.into())));
        step
    }

    fn fill(&mut self, template: &str, before: &[Table]) -> Table {
        let mut text = template.to_owned();
        for (word, choices) in WORDS {
            text = text.replace(word, choices.choose(self.random).expect("each word has choices"));
        }
        for (word, roles) in [("ONE", ONE), ("SOME", SOME)] {
            text = text.replace(word, &self.target(roles, before).to_string());
        }
        draft::step(&text)
    }

    fn target(&mut self, roles: &[&str], before: &[Table]) -> Value {
        let named = before.iter().filter_map(draft::name).choose(self.random);
        let role = *roles.choose(self.random).expect("there are roles");
        named.filter(|_| self.random.random_ratio(1, 3)).unwrap_or(role).into()
    }

    /// Aims a fault at others, or waits for something else. A wipe stays on its one node, since no system survives
    /// the loss of all its copies.
    fn retarget(&mut self, steps: &mut [Table]) {
        let Some(place) = (0..steps.len()).choose(self.random) else { return };
        let (before, step) = steps.split_at_mut(place);
        let Some(verb) = step[0].keys().find(|key| plan::is_verb(key)).cloned() else { return };
        match verb.as_str() {
            "await" | "sleep" => step[0] = self.wait(before),
            "heal" => step[0] = self.mending(before),
            "cut" | "command" | "wipe" => {}
            _ => step[0][&verb] = self.target(&[ONE, SOME].concat(), before),
        }
    }

    fn retime(&mut self, steps: &mut [Table]) {
        let times = steps.iter_mut().flat_map(|step| step.iter_mut());
        let times = times.filter(|(key, _)| ["sleep", "delay", "jitter", "gap"].contains(&key.as_str()));
        if let Some((key, time)) = times.choose(self.random) {
            let word = if key == "sleep" && self.random.random() { "WHILE" } else { "BRIEF" };
            *time = self.fill(&format!("time = {word}"), &[])["time"].clone();
        }
    }
}

/// Only a wait that outlasts the promised bound can show that a quorum is stuck.
fn demand_a_leader(steps: &mut Vec<Table>) {
    steps.extend(["heal = 'quorum'", "await = 'write'"].map(draft::step));
}
