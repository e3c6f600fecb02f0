//! The verbs that disturb links.

use std::time::Duration;

use super::{Aimed, Reader};
use crate::fault::network::{Degradation, Effect, shape};
use crate::plan::amount;
use crate::plan::file::{self, Targets};
use crate::plan::steps::{Act, NetworkFault, Shape};
use crate::plan::target::{Role, Target};
use crate::source::ConfigError;

/// A heal waits for the frames that are on their way.
const LONGEST_DELAY_MINUTES: u64 = 10;

impl Reader<'_> {
    pub(super) fn network<'s>(&mut self, step: &'s file::Step) -> Aimed<'s> {
        let Some((targets, shape)) = self.shape(step)? else { return Ok(None) };
        let effect = match &step.slow {
            Some(slow) => Effect::Degrade(self.degradation(step, slow)?),
            None => Effect::Cut(step.how.unwrap_or_default()),
        };
        Ok(Some((targets, Act::Network(NetworkFault { shape, ports: self.ports(step)?, effect }))))
    }

    /// The ports that a step is limited to. None stand for all traffic.
    pub(super) fn ports(&self, step: &file::Step) -> Result<Vec<u16>, ConfigError> {
        let ports = self.source.take_optional(&step.ports, |ports| {
            let valid = ports.iter().map(|port| u16::try_from(*port).ok().filter(|port| *port > 0));
            let valid = valid.collect::<Option<Vec<_>>>().filter(|ports| !ports.is_empty());
            valid.ok_or("list ports from 1 to 65535, as in ports = [2380], or leave `ports` out".to_owned())
        })?;
        Ok(ports.unwrap_or_default())
    }

    fn shape<'s>(&mut self, step: &'s file::Step) -> Result<Option<(&'s Targets, Shape)>, ConfigError> {
        Ok(Some(if let Some(alone) = step.isolate.as_ref().or(step.slow.as_ref()) {
            (alone, Shape::Isolate)
        } else if let Some(side) = &step.partition {
            let targets = self.targets(side, 2)?;
            let has = |role| targets.contains(&Target::Role(role));
            let lacks_support = self.workload.members.iter().all(|member| member.is_candidate);
            if has(Role::All) || has(Role::Candidates) && (lacks_support || has(Role::Support)) {
                return Err(self.source.error_at(
                    side.span(),
                    "all nodes on one side is no partition; write isolate = \"all\"",
                ));
            }
            (side, Shape::Partition)
        } else if let Some(file::Direction { from, to, both, spare }) = &step.cut {
            if *spare > 0 {
                self.needs(to, spare.saturating_add(1), &format!("a cut that spares {spare}"))?;
            }
            (from, Shape::Cut { to: self.targets(to, 2)?, both: *both, spare: *spare })
        } else if let Some(shared) = &step.bridge {
            let targets = self.targets(shared, 1)?;
            let fewest = targets.iter().map(|target| self.size(target).unwrap_or(1)).max().unwrap_or(1);
            if let Some(missing @ 1..) = (fewest + 2).checked_sub(self.workload.members.len()) {
                let advice = if targets.iter().any(grows) {
                    "aim at fewer, such as \"any\"".to_owned()
                } else {
                    self.more_nodes(missing)
                };
                self.lacks(shared.span(), &format!("a bridge needs other nodes for its two sides; {advice}"));
            }
            (shared, Shape::Bridge)
        } else if let Some(circle) = &step.ring {
            self.needs(circle, shape::SMALLEST_RING, "a ring")?;
            (circle, Shape::Ring)
        } else if let Some(line) = &step.chain {
            self.needs(line, 3, "a chain")?;
            (line, Shape::Chain)
        } else if let Some(nodes) = &step.cut_clients {
            (nodes, Shape::Clients)
        } else {
            return Ok(None);
        }))
    }

    /// Notes it if some targets cannot stand for `fewest` nodes.
    fn needs(&mut self, place: &Targets, fewest: usize, what: &str) -> Result<(), ConfigError> {
        let (mut targets, nodes) = (self.targets(place, 1)?, self.workload.members.len());
        targets.dedup_by(|a, b| a == b && matches!(a, Target::Node(_)));
        let most = nodes.min(targets.iter().map(|target| self.size(target).unwrap_or(nodes)).sum());
        if most < fewest {
            let advice = match targets.iter().any(grows) {
                true => self.more_nodes(fewest - most),
                false => "aim at more, such as \"all\"".to_owned(),
            };
            self.lacks(
                place.span(),
                &format!("{what} needs at least {fewest} nodes here, not {most}; {advice}"),
            );
        }
        Ok(())
    }

    /// For how many nodes a target stands, if that is known before the run.
    fn size(&self, target: &Target) -> Option<usize> {
        let (nodes, candidates) = (self.workload.members.len(), self.workload.candidates().len());
        Some(match target {
            Target::Named(_) => return None,
            Target::Pool(pool) => pool.len(),
            Target::Role(Role::All) => nodes,
            Target::Role(Role::Others) => nodes - 1,
            Target::Role(Role::Candidates) => candidates,
            Target::Role(Role::Followers) => candidates - 1,
            Target::Role(Role::Support) => nodes - candidates,
            Target::Role(Role::Majority) => candidates / 2 + 1,
            Target::Role(Role::Minority | Role::MinorityWithLeader) => (candidates - 1) / 2,
            _ => 1,
        })
    }

    fn more_nodes(&self, missing: usize) -> String {
        let main = self.workload.nodes_where(|member| member.is_in_main_pool()).len();
        format!("add --nodes {}", main.saturating_add(missing))
    }

    fn degradation(&self, step: &file::Step, slow: &Targets) -> Result<Degradation, ConfigError> {
        let [delay, jitter] = [&step.delay, &step.jitter].map(|text| {
            self.source.take_optional(text, |text| {
                Some(amount::span(text, self.workload.failover)?)
                    .filter(|span| *span <= Duration::from_mins(LONGEST_DELAY_MINUTES))
                    .ok_or(format!(
                        "a frame is delayed by at most {LONGEST_DELAY_MINUTES} minutes; for longer, cut the \
                         link with how = \"hold\""
                    ))
            })
        });
        let [loss, duplicate, reorder] = [&step.loss, &step.duplicate, &step.reorder].map(|share| {
            self.source.take_optional(share, |share| {
                let valid = (0.0..=1.0).contains(share).then_some(*share);
                valid.ok_or("write a share from 0 to 1, as in 0.2 for a fifth of all packets".to_owned())
            })
        });
        let degradation = Degradation {
            delay: delay?.unwrap_or_default(),
            jitter: jitter?.unwrap_or_default(),
            loss: loss?.unwrap_or_default(),
            duplicate: duplicate?.unwrap_or_default(),
            reorder: reorder?.unwrap_or_default(),
        };
        if degradation == Degradation::default() {
            let message = "this would change nothing; add a `delay`, `jitter`, `loss`, `duplicate` or `reorder` \
                           above zero, as in delay = \"50ms\"";
            return Err(self.source.error_at(slow.span(), message));
        }
        Ok(degradation)
    }
}

/// Whether each node that is added to the cluster adds one to a target.
fn grows(target: &Target) -> bool {
    matches!(target, Target::Role(Role::All | Role::Others | Role::Candidates | Role::Followers))
}
