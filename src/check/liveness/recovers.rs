//! `recovers`: after a full heal, every member answers its probe again, one of them leads, and a write succeeds.
//!
//! An accusation needs a stretch without any fault, longer than the bound, throughout which one of those was
//! provably missing. A pass needs a moment at which all of them held, after the last heal and after every other heal
//! that was given the whole bound. Time in which the harness starved counts for neither.

use std::ops::Range;

use crate::check::intervals::IntervalSet;
use crate::check::run::{Run, invoked_in};
use crate::check::{Outcome, Violation};
use crate::fault::Exemption;
use crate::history::{Call, Exit, Kind, Noted, Phase};
use crate::model::duration::{length, moment};
use crate::model::text::{counted, listed};
use crate::model::{ExitCause, Node};

/// A process that has ended this often since the heal, the last time past the bound, is in a crash loop.
const CRASH_LOOP_EXITS: usize = 3;

/// An answer stands for this many failovers, which allows for a probe's time-out.
const FRESH_FAILOVERS: u64 = 3;

pub fn check(run: &Run, bound: u64) -> Outcome {
    if run.group.claims.is_empty() {
        return Outcome::inconclusive("no node ever claimed to lead; check what the probe reads as `leads`");
    }
    let heals = Heal::all(run, bound);
    let Some(last) = heals.last().filter(|last| last.is_last) else {
        let violations = heals.iter().filter_map(Heal::violation).collect();
        let why =
            "the run did not end with a full heal after a fault; see the notes for one that did not land";
        return Outcome::of(violations, Some(why.into()));
    };
    let violations = heals.iter().filter_map(Heal::violation).collect();
    let mut demanding = heals.iter().filter(|heal| heal.is_last || heal.exceeds(&heal.during));
    Outcome::of(violations, demanding.find_map(Heal::lacking).or_else(|| last.lacking_at_the_end()))
}

/// The time from one full heal to the next fault, or to the end of the run.
struct Heal<'g, 'h> {
    run: &'g Run<'g, 'h>,
    during: Range<u64>,
    is_last: bool,
    /// The bound, with the allowances for TCP's back-off and for the run's speed.
    limit: u64,
    /// By node number.
    exemptions: &'g [Option<Exemption>],
}

/// Something that was missing for longer than the bound.
struct Lack<'h> {
    what: String,
    during: Range<u64>,
    /// The operations that show it.
    calls: Vec<&'h Call>,
    nodes: Vec<usize>,
}

impl<'g, 'h> Heal<'g, 'h> {
    fn all(run: &'g Run<'g, 'h>, bound: u64) -> Vec<Self> {
        let history = run.group.history;
        let Some(first) = history.nemesis.landed_faults().next() else {
            return Vec::new();
        };
        let troubled: IntervalSet = run.when(|period| !period.is_calm).collect();
        let cuts = history.nemesis.faults().filter(|fault| fault.network.is_some());
        let cuts: IntervalSet = cuts.map(|cut| cut.began..cut.began).collect();
        let mut trouble_began = first.began;
        let heal = |during: Range<u64>| {
            let trouble = std::mem::replace(&mut trouble_began, during.end)..during.start;
            // TCP may back off for as long again as a cut lasted, which is no fault of the system.
            let was_cut = cuts.touches(&trouble);
            let back_off = if was_cut { trouble.end - trouble.start } else { 0 };
            Self {
                run,
                is_last: during.end == u64::MAX,
                limit: bound.saturating_add(back_off).saturating_add(run.allowance),
                exemptions: &run.period_at(during.start).exemptions,
                during,
            }
        };
        troubled.gaps(first.began..u64::MAX).into_iter().map(heal).collect()
    }

    fn exceeds(&self, stretch: &Range<u64>) -> bool {
        self.run.starved.length_outside(stretch) > self.limit
    }

    fn is_fresh(&self, answer: &Call, time: u64) -> bool {
        self.run.starved.length_outside(&(answer.completed..time))
            <= self.run.failover.saturating_mul(FRESH_FAILOVERS)
    }

    fn is_exempt(&self, node: usize) -> bool {
        self.exemptions[node] > Some(Exemption::PerhapsRemoved)
    }

    /// The candidates that answered before the heal, and have been neither wiped nor removed.
    fn members(&self) -> impl Iterator<Item = usize> {
        let has_answered =
            |node| invoked_in(self.run.probes(node), 0..self.during.start).iter().any(|probe| probe.is_ok());
        self.run.candidates.iter().copied().filter(move |&node| !self.is_exempt(node) && has_answered(node))
    }

    /// Those of some calls that ran their course between the heal and the next fault.
    fn within<'c>(&self, calls: &'c [&'h Call]) -> impl Iterator<Item = &'h Call> + Clone + use<'c, 'h> {
        let end = self.during.end;
        let calls = invoked_in(calls, self.during.clone()).iter().copied();
        calls.filter(move |call| call.completed < end && call.outcome != Phase::Invoke)
    }

    /// The exits since the heal that the workload does not allow, each with its node.
    fn exits(&self) -> impl Iterator<Item = (usize, &'h Noted<Exit>)> {
        let history = self.run.group.history;
        let exits = history.nemesis.exits.iter().filter(|exit| self.during.contains(&exit.time));
        let numbered = exits.filter_map(|exit| {
            Some((history.setup.nodes.iter().position(|node| exit.nodes.contains(node))?, exit))
        });
        numbered.filter(|(node, _)| !self.is_exempt(*node))
    }

    /// The kind of operation whose success shows that the cluster takes writes, if the workload writes.
    fn is_telling_write(&self) -> Option<fn(&Call) -> bool> {
        let calls = &self.run.group.calls;
        let kinds: [fn(&Call) -> bool; 2] = [|call| call.kind == Kind::Add, Call::is_write];
        kinds.into_iter().find(|is_telling| calls.iter().any(|call| is_telling(call) && call.is_ok()))
    }

    fn violation(&self) -> Option<Violation> {
        let is_ours = |cause| matches!(cause, Some(ExitCause::Harness | ExitCause::OutOfMemory));
        if !self.exceeds(&self.during) || self.exits().any(|(_, exit)| is_ours(exit.cause)) {
            return None;
        }
        let healed = moment(self.during.start);
        let nodes = &self.run.group.history.setup.nodes;
        let names =
            |numbers: &[usize]| Vec::<Node>::from_iter(numbers.iter().map(|&node| nodes[node].clone()));
        let lack = self.silent_members().or_else(|| self.dead_cluster());
        let Some(Lack { what, during, calls, nodes }) = lack else { return self.crash_loop() };
        let duration = self.run.starved.length_outside(&during);
        let exits = Vec::from_iter(self.exits().filter(|(node, _)| nodes.contains(node)));
        let exits = exits.last().map(|(_, last)| {
            let how = &last.note;
            format!(
                "; there {} {}, and in the last, {how}",
                if exits.len() == 1 { "was" } else { "were" },
                counted(exits.len(), "exit")
            )
        });
        let summary = format!(
            "every fault was healed at {healed}, yet {what} for {}, until {}{}",
            length(duration),
            moment(during.end),
            exits.unwrap_or_default()
        );
        let last_of_each = nodes.iter().filter_map(|&node| {
            calls.iter().copied().rfind(|call| self.run.numbers.get(&call.node) == Some(&node))
        });
        let proof = Vec::from_iter(last_of_each);
        Some(Violation {
            duration: Some(duration),
            logs_of: names(&nodes),
            ..Violation::new(summary, during.start, &proof, calls.iter().map(|call| call.line))
        })
    }

    /// The first stretch longer than the bound in which `attempts` were made and no `sign` came.
    fn stretch_without(
        &self,
        signs: impl Iterator<Item = &'h Call>,
        attempts: &[&'h Call],
    ) -> Option<(Range<u64>, Vec<&'h Call>)> {
        let signs: IntervalSet = signs.map(|sign| sign.invoked..sign.completed).collect();
        signs.gaps(self.during.clone()).into_iter().find_map(|gap| {
            let in_vain = invoked_in(attempts, gap.start + 1..gap.end);
            let stretch = gap.start..in_vain.last()?.invoked;
            self.exceeds(&stretch).then(|| (stretch, in_vain.to_vec()))
        })
    }

    /// Members that did not answer. An unreadable reply may have been an answer.
    fn silent_members(&self) -> Option<Lack<'h>> {
        let silences = self.members().filter(|&node| self.exemptions[node].is_none()).filter_map(|node| {
            let probes = Vec::from_iter(self.within(self.run.probes(node)));
            let answers = probes.iter().copied().filter(|probe| probe.is_ok() || probe.unreadable);
            Some((node, self.stretch_without(answers, &probes)?))
        });
        let mut silences = Vec::from_iter(silences);
        // One stretch must hold for all that are named.
        let (_, (mut during, _)) = silences.first()?.clone();
        silences.retain(|(_, (own, _))| {
            let shared = during.start.max(own.start)..during.end.min(own.end);
            self.exceeds(&shared).then(|| during = shared).is_some()
        });
        let nodes = Vec::from_iter(silences.iter().map(|(node, _)| *node));
        let names = listed(nodes.iter().map(|&node| self.run.name(node)), 5);
        let calls = silences.into_iter().flat_map(|(_, (_, calls))| calls).collect();
        Some(Lack { what: format!("{names} answered no probe"), during, calls, nodes })
    }

    /// No leader, two leaders, or no write. A cluster that was left no quorum, or lost a support node, owes none.
    fn dead_cluster(&self) -> Option<Lack<'h>> {
        let (run, nodes) = (self.run, Vec::from_iter(self.members()));
        let has_lost_support =
            (0..self.exemptions.len()).any(|node| !run.candidates.contains(&node) && self.is_exempt(node));
        if has_lost_support || nodes.len() < run.group.history.setup.quorum {
            return None;
        }
        let calls = Vec::from_iter(self.within(&run.group.calls));
        let all = || calls.iter().copied();
        let is_to_member =
            |call: &&Call| run.numbers.get(&call.node).is_some_and(|node| nodes.contains(node));
        let probes = Vec::from_iter(all().filter(|call| call.kind == Kind::Probe).filter(is_to_member));
        let lack =
            |what: &str, (during, calls)| Lack { what: what.to_owned(), during, calls, nodes: nodes.clone() };

        let claims =
            all().filter(|call| call.claimant().is_some() || (call.kind == Kind::Probe && call.unreadable));
        if let Some(found) = self.stretch_without(claims, &probes) {
            return Some(lack("no node claimed to lead", found));
        }
        let no_write = self.is_telling_write().and_then(|is_telling| {
            let writes = Vec::from_iter(all().filter(|call| is_telling(call)).filter(is_to_member));
            let successes = all().filter(|call| is_telling(call) && (call.is_ok() || call.unreadable));
            // A witness is written to only when a node sees fit, so the probes show that time went by.
            self.stretch_without(successes, if run.tries_writes { &writes } else { &probes })
        });
        no_write.map(|found| lack("no write succeeded", found)).or_else(|| self.two_leaders(&nodes))
    }

    fn two_leaders(&self, members: &[usize]) -> Option<Lack<'h>> {
        // Nodes that never agreed, even before a fault, more likely show a mistake in the probe.
        self.run.agreements().first().filter(|(agreed, _)| agreed.start < self.during.start)?;
        let mut reigns = Vec::new();
        for &node in members {
            // A probe that fails now and then does not end a reign here, but a long silence does.
            let answers = Vec::from_iter(self.within(self.run.probes(node)).filter(|probe| probe.is_ok()));
            let continues = |a: &&Call, b: &&Call| a.leads && b.leads && self.is_fresh(a, b.completed);
            for claims in answers.chunk_by(continues).filter(|claims| claims[0].leads) {
                let span = claims[0].completed..claims[claims.len() - 1].invoked;
                reigns.extend(self.exceeds(&span).then(|| (node, span, claims.to_vec())));
            }
        }
        let mut pairs =
            reigns.iter().enumerate().flat_map(|(at, a)| reigns[at + 1..].iter().map(move |b| (a, b)));
        pairs.find_map(|((a, a_span, a_claims), (b, b_span, b_claims))| {
            let during = a_span.start.max(b_span.start)..a_span.end.min(b_span.end);
            self.exceeds(&during).then(|| Lack {
                what: format!("{} and {} both claimed to lead", self.run.name(*a), self.run.name(*b)),
                during,
                calls: [&a_claims[..], b_claims].concat(),
                nodes: vec![*a, *b],
            })
        })
    }

    /// A process that keeps ending, though its node may answer in between. This covers support nodes too.
    fn crash_loop(&self) -> Option<Violation> {
        let is_late = |exit: &Noted<Exit>| self.exceeds(&(self.during.start..exit.time));
        self.exits().filter(|(node, exit)| self.exemptions[*node].is_none() && is_late(exit)).find_map(|(node, last)| {
            let own = self.exits().filter(|(other, exit)| *other == node && exit.time <= last.time);
            let lines = Vec::from_iter(own.map(|(_, exit)| exit.line));
            let summary = format!(
                "every fault was healed at {}, yet {} was still in a crash loop at {}, after {}; in the last, {}",
                moment(self.during.start),
                self.run.name(node),
                moment(last.time),
                counted(lines.len(), "exit"),
                last.note,
            );
            (lines.len() >= CRASH_LOOP_EXITS).then(|| Violation {
                lines: vec![last.line],
                duration: Some(last.time - self.during.start),
                logs_of: last.nodes.clone(),
                ..Violation::new(summary, self.during.start, &[], lines)
            })
        })
    }

    /// The first moment after `since` at which every member's latest probe was answered, and exactly one node led.
    fn agreed_after(&self, since: u64) -> Option<u64> {
        let members = Vec::from_iter(self.members());
        let mut probes = Vec::from_iter(self.run.candidates.iter().flat_map(|&node| {
            self.within(self.run.probes(node))
                .filter(|probe| probe.invoked >= since)
                .map(move |probe| (node, probe))
        }));
        probes.sort_by_key(|(_, probe)| probe.completed);
        let mut answers = vec![None; self.exemptions.len()];
        let agreed = probes.into_iter().find(|(node, probe)| {
            answers[*node] = probe.is_ok().then_some(probe.leads);
            members.iter().all(|&member| answers[member].is_some())
                && answers.iter().filter(|answer| **answer == Some(true)).count() == 1
        });
        agreed.map(|(_, probe)| probe.completed)
    }

    /// Why the cluster was not seen to recover in time, if it was not.
    fn lacking(&self) -> Option<String> {
        let is_in_time = |time: u64| !self.exceeds(&(self.during.start..time));
        let has_written = self.is_telling_write().is_none_or(|is_telling| {
            self.within(&self.run.group.calls)
                .any(|call| is_telling(call) && call.is_ok() && is_in_time(call.completed))
        });
        let has_answered = |node: &usize| self.within(self.run.probes(*node)).any(Call::is_ok);
        let missing = match self.members().find(|node| !has_answered(node)) {
            Some(node) if self.exemptions[node].is_some() => format!(
                "{} did not answer, but a command may have removed it; set `removes` to true or false in that \
                 [command.NAME]",
                self.run.name(node)
            ),
            Some(node) => format!("{} gave no readable answer; read its log", self.run.name(node)),
            None if !self.agreed_after(0).is_some_and(is_in_time) => {
                "the members were not seen to agree on one leader in time; read their logs".to_owned()
            }
            None if !has_written => "no write was seen to succeed in time; read the logs".to_owned(),
            None => return None,
        };
        Some(format!("after the heal at {}, {missing}", moment(self.during.start)))
    }

    /// A cluster that recovered and then fell apart again has not recovered.
    fn lacking_at_the_end(&self) -> Option<String> {
        let exited = self.exits().last().filter(|(_, exit)| self.agreed_after(exit.time).is_none());
        let last_answer = |node: usize| {
            let probes = self.run.probes(node);
            let answer = probes.iter().rfind(|probe| probe.is_ok())?;
            self.is_fresh(answer, probes.last()?.invoked).then_some(answer.leads)
        };
        if let Some(node) =
            exited.map(|(node, _)| node).or_else(|| self.members().find(|node| last_answer(*node).is_none()))
        {
            let name = self.run.name(node);
            return Some(format!(
                "{name} came back after the last heal, but was gone again at the end; read its log"
            ));
        }
        if self.members().filter(|node| last_answer(*node) == Some(true)).count() > 1 {
            return Some("more than one node claimed to lead at the end; read their logs".to_owned());
        }
        let mut waits = self.run.group.history.nemesis.unmet.iter();
        let given_up = waits.find(|wait| wait.gave_up)?;
        Some(format!("the run gave up waiting for the cluster at {}; read the logs", moment(given_up.time)))
    }
}
