//! The moments at which a hunt can strike, as it has learnt them from the system's own runs. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use crate::fault::call::Syscall;
use crate::fault::membership::MembershipFault;
use crate::fault::network::{Cut, NetworkFault};
use crate::fault::occurrence::{Activity, Occurrence, Shape, Sighting};
use crate::fault::process::ProcessFault;
use crate::fault::{Fault, Impact};
use crate::plan::{Control, Step, StepAction};

/// How many classes of message, of call and of log line are kept for each situation.
const MAX_OF_A_SORT: usize = 40;

/// A pattern has at most this many words.
const MAX_PATTERN_WORDS: usize = 3;

/// What a cluster is going through. It does other things in each.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumIter, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Situation {
    /// The leader renews and replicates.
    Steady,
    /// It does so while other nodes are away.
    Degraded,
    /// The leader is gone: nodes campaign, vote and win.
    Election,
    /// A node starts again, recovers and catches up.
    Restart,
    /// A node is back from a partition or a pause: it steps down and catches up.
    Rejoin,
    /// A new member starts with nothing, and is brought up to date.
    Join,
}

/// How a step recognises a moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub sighting: Sighting,
    /// The `matching` of the step, for a message or a log line.
    pub pattern: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Frequency {
    /// In how many stays in its situation it was seen, and how often in all.
    pub stays: u32,
    pub count: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    situations: BTreeMap<Situation, Sightings>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Sightings {
    /// How often a cluster has been in the situation, and how often with its calls in view.
    stays: u32,
    stays_with_calls: u32,
    seen: Vec<(Sighting, Frequency)>,
}

impl Catalog {
    /// Learns from a round with these steps.
    pub fn learn(&mut self, steps: &[Step], activity: &Activity) {
        let played = &steps[..activity.hits.len().min(steps.len())];
        let spans = Vec::from_iter(situations(played).into_iter().zip(&activity.spans));
        let sees_calls = activity.spans.iter().flatten().any(|(sighting, _)| is_call_on_a_file(sighting));
        for stay in spans.chunk_by(|a, b| a.0 == b.0) {
            let mut counts = BTreeMap::<_, u32>::new();
            for (sighting, count) in stay.iter().flat_map(|(_, seen)| *seen) {
                for sighting in socket_calls(sighting).chain([sighting.clone()]) {
                    *counts.entry(sighting).or_default() += count;
                }
            }
            let known = self.situations.entry(stay[0].0).or_default();
            known.stays = known.stays.saturating_add(u32::from(!counts.is_empty()));
            known.stays_with_calls =
                known.stays_with_calls.saturating_add(u32::from(sees_calls && !counts.is_empty()));
            counts.into_iter().for_each(|(sighting, count)| known.add(&sighting, count));
        }
    }

    /// What has been seen in a situation: each with the share of stays that had it, and its mean count in those.
    pub fn seen_in(&self, situation: Situation) -> impl Iterator<Item = (&Sighting, f64, u32)> {
        self.situations.get(&situation).into_iter().flat_map(|known| {
            known.seen.iter().map(|(sighting, Frequency { stays, count })| {
                let all = if is_call_on_a_file(sighting) { known.stays_with_calls } else { known.stays };
                (
                    sighting,
                    f64::from(*stays) / f64::from(all.max(*stays).max(1)),
                    count.div_ceil((*stays).max(1)),
                )
            })
        })
    }

    /// What the system does all the time.
    pub fn routine(&self) -> BTreeSet<&Sighting> {
        let steady = self.seen_in(Situation::Steady).filter(|(_, share, _)| *share > 0.5);
        steady.map(|(sighting, ..)| sighting).collect()
    }

    /// The classes of message that most elections have and that are no routine, each with the share of those that have it.
    pub fn election_messages(&self) -> Vec<(&Sighting, f64)> {
        let routine = self.routine();
        let is_apt = |(sighting, share): &(&Sighting, f64)| {
            matches!(sighting.what, Occurrence::Message { .. }) && *share > 0.5 && !routine.contains(sighting)
        };
        self.seen_in(Situation::Election)
            .map(|(sighting, share, _)| (sighting, share))
            .filter(is_apt)
            .collect()
    }

    pub fn has_datagrams(&self) -> bool {
        self.occurrences().any(|what| matches!(what, Occurrence::Message { is_datagram: true, .. }))
    }

    fn occurrences(&self) -> impl Iterator<Item = &Occurrence> {
        self.situations.values().flat_map(|known| &known.seen).map(|(sighting, _)| &sighting.what)
    }

    pub fn moment(&self, sighting: &Sighting) -> Moment {
        let others = self
            .occurrences()
            .filter(|other| std::mem::discriminant(*other) == std::mem::discriminant(&sighting.what));
        let pattern = match &sighting.what {
            Occurrence::Message { shape: Shape::Byte { offset: 0, value }, .. } => {
                Some(format!(r"^\x{value:02x}"))
            }
            Occurrence::Message { shape: Shape::Byte { offset, value }, .. } => {
                Some(format!(r"^.{{{offset}}}\x{value:02x}"))
            }
            what => {
                words_of(what).and_then(|words| telling_words(words, others.filter_map(words_of).collect()))
            }
        };
        Moment { sighting: sighting.clone(), pattern }
    }
}

impl Sightings {
    /// If a sort is full, a new sighting takes the place of one that was seen only once.
    fn add(&mut self, sighting: &Sighting, count: u32) {
        if let Some((_, known)) = self.seen.iter_mut().find(|(known, _)| known == sighting) {
            *known =
                Frequency { stays: known.stays.saturating_add(1), count: known.count.saturating_add(count) };
            return;
        }
        let is_alike =
            |other: &Sighting| std::mem::discriminant(&other.what) == std::mem::discriminant(&sighting.what);
        if self.seen.iter().filter(|(other, _)| is_alike(other)).count() >= MAX_OF_A_SORT {
            let Some(rare) = self.seen.iter().position(|(other, it)| is_alike(other) && it.stays == 1) else {
                return;
            };
            self.seen.remove(rare);
        }
        self.seen.push((sighting.clone(), Frequency { stays: 1, count }));
    }
}

impl Moment {
    /// The moment in a few words, such as `sync of *.wal`.
    pub fn label(&self) -> String {
        let pattern = self.pattern.as_ref().map(|pattern| pattern.replace(r"\b.*\b", " ").replace(r"\b", ""));
        let label = match (&self.sighting.what, pattern) {
            (Occurrence::Message { shape: Shape::Sizes([least, most]), .. }, _) => {
                format!("message of {least} to {most} bytes")
            }
            (Occurrence::Message { .. }, pattern) => format!("message `{}`", pattern.unwrap_or_default()),
            (Occurrence::Log(_), pattern) => format!("log line `{}`", pattern.unwrap_or_default()),
            (Occurrence::Call { call, file: Some(file) }, _) => format!("{call} of {file}"),
            (Occurrence::Call { call, file: None }, _) => call.to_string(),
        };
        if self.sighting.is_at_support { format!("{label} of a support node") } else { label }
    }
}

fn is_call_on_a_file(sighting: &Sighting) -> bool {
    matches!(sighting.what, Occurrence::Call { call, .. } if call.is_on_a_file())
}

/// Watching the calls on sockets would slow every cluster. But a node that sends over TCP is known to make them.
fn socket_calls(sighting: &Sighting) -> impl Iterator<Item = Sighting> {
    let is_tcp = matches!(sighting.what, Occurrence::Message { is_datagram: false, .. });
    [Syscall::Send, Syscall::Receive].into_iter().filter(move |_| is_tcp).map(|call| Sighting {
        what: Occurrence::Call { call, file: None },
        is_at_support: sighting.is_at_support,
    })
}

fn words_of(occurrence: &Occurrence) -> Option<&[String]> {
    match occurrence {
        Occurrence::Message { shape: Shape::Words(words), .. } | Occurrence::Log(words) => Some(words),
        Occurrence::Message { .. } | Occurrence::Call { .. } => None,
    }
}

/// A pattern of the few `words` that set a text apart from the `others`.
fn telling_words(words: &[String], mut others: Vec<&[String]>) -> Option<String> {
    others.retain(|other| !words.iter().all(|word| other.contains(word)));
    let mut chosen = Vec::new();
    while chosen.is_empty() || !others.is_empty() && chosen.len() < MAX_PATTERN_WORDS {
        let word =
            words.iter().min_by_key(|word| others.iter().filter(|other| other.contains(word)).count())?;
        others.retain(|other| other.contains(word));
        chosen.push(word);
    }
    let in_order = words.iter().filter(|word| chosen.contains(word));
    Some(Vec::from_iter(in_order.map(|word| format!(r"\b{}\b", regex::escape(word)))).join(".*"))
}

/// The situation before a round, after each of its steps, and after its last heal, as far as the steps tell.
pub fn situations(steps: &[Step]) -> Vec<Situation> {
    let is_down = |step: &Step| {
        matches!(step.fault().map(Fault::impact), Some(Impact::Down(_) | Impact::DataLoss { .. }))
    };
    let after_heal = |healed: &[&Step]| match healed.iter().any(|step| is_down(step)) {
        true => Situation::Restart,
        false => Situation::Rejoin,
    };
    let (mut situations, mut has_waited) = (vec![Situation::Steady], true);
    for (index, step) in steps.iter().enumerate() {
        let last = situations[index];
        let is_electing = last == Situation::Election && !has_waited;
        let hits_leader = step.targets.0.iter().any(|word| {
            ["leader", "minority-with-leader", "all", "candidates", "majority"].contains(&word.as_str())
        });
        let next = match &step.action {
            StepAction::Fault(Fault::Membership(MembershipFault::AddMember { .. })) => Situation::Join,
            StepAction::Fault(fault) if !takes_nodes_away(fault) => last,
            StepAction::Fault(Fault::Network(NetworkFault::Partition(_))) if step.targets.0.len() > 1 => {
                Situation::Election
            }
            StepAction::Fault(_) if hits_leader || is_electing => Situation::Election,
            StepAction::Fault(Fault::Process(ProcessFault::Restart { .. })) => Situation::Restart,
            StepAction::Fault(_) => Situation::Degraded,
            StepAction::Control(Control::Heal { .. } | Control::Resume { .. }) if is_electing => last,
            StepAction::Control(Control::Heal { heal }) => {
                let named = Vec::from_iter(
                    steps[..index].iter().filter(|earlier| earlier.name.as_ref() == Some(heal)),
                );
                match named.first().and_then(|step| step.fault()) {
                    Some(fault) if !takes_nodes_away(fault) => last,
                    Some(_) => after_heal(&named),
                    None => after_heal(&Vec::from_iter(&steps[..index])),
                }
            }
            StepAction::Control(Control::Resume { .. }) => Situation::Rejoin,
            StepAction::Control(_) => last,
        };
        let is_wait = matches!(step.action, StepAction::Control(Control::Await(_) | Control::Sleep { .. }));
        has_waited = is_wait || has_waited && !step.fault().is_some_and(takes_nodes_away);
        situations.push(next);
    }
    situations.push(after_heal(&Vec::from_iter(steps)));
    situations
}

fn takes_nodes_away(fault: &Fault) -> bool {
    match fault.impact() {
        Impact::Links => !matches!(
            fault,
            Fault::Network(
                NetworkFault::Slow(_)
                    | NetworkFault::Intercept(_)
                    | NetworkFault::Cut { how: Some(Cut::Hold), .. }
            )
        ),
        Impact::Paused(_) | Impact::Down(_) | Impact::DataLoss { .. } => true,
        Impact::Degraded
        | Impact::WallClock
        | Impact::ClockRate
        | Impact::Altered
        | Impact::Command
        | Impact::Load => false,
    }
}
