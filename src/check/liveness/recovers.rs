//! `recovers`: after a full heal, every member answers its probe again, one of them leads, and a write succeeds.
//!
//! A violation needs a fault-free interval, longer than the bound, throughout which one of those was provably missing.
//! A pass needs a moment at which all of them held, after the last heal and after every other heal that lasted for the
//! whole bound. Time in which the harness was starved is not counted.

use std::ops::Range;

use crate::check::group::{NO_CLAIMS, invoked_in};
use crate::check::intervals::{IntervalSet, intersection};
use crate::check::run::Run;
use crate::check::{Outcome, Violation, reign};
use crate::fault::Exemption;
use crate::history::{Call, Exit, Kind, Noted, Phase};
use crate::model::ExitCause;
use crate::model::duration::{length, moment};
use crate::model::text::{counted, listed};

/// A process that has ended this often since the heal, the last time past the bound, is in a crash loop.
const CRASH_LOOP_EXITS: usize = 3;

pub fn check(run: &Run, bound: u64) -> Outcome {
    if run.group.claims.is_empty() {
        return Outcome::inconclusive(NO_CLAIMS);
    }
    let all = Recovery::all(run, bound);
    let violations = all.iter().filter_map(Recovery::violation).collect();
    let Some(last) = all.last().filter(|last| last.during.end == u64::MAX) else {
        let why =
            "the run did not end with a full heal after a fault; see the notes for one that did not land";
        return Outcome::of(violations, Some(why.into()));
    };
    let mut required = all.iter().filter(|one| one.during.end == u64::MAX || one.exceeds(&one.during));
    Outcome::of(violations, required.find_map(Recovery::missing_evidence).or_else(|| last.relapse()))
}

/// The time from one full heal to the next fault, or to the end of the run.
struct Recovery<'g, 'h> {
    run: &'g Run<'g, 'h>,
    during: Range<u64>,
    /// The bound, with the allowances for TCP's back-off and for the run's speed.
    limit: u64,
    /// By node number.
    exemptions: &'g [Option<Exemption>],
}

/// An interval longer than the bound in which the cluster did not work.
struct Outage<'h> {
    what: String,
    during: Range<u64>,
    /// The operations that show the outage.
    calls: Vec<&'h Call>,
    nodes: Vec<usize>,
}

impl<'g, 'h> Recovery<'g, 'h> {
    fn all(run: &'g Run<'g, 'h>, bound: u64) -> Vec<Self> {
        let Some(first) = run.history.nemesis.landed_faults().next() else { return Vec::new() };
        let faulty: IntervalSet = run.when(|period| !period.is_fault_free).collect();
        let cuts = run.history.nemesis.faults().filter(|fault| fault.network.is_some());
        let cuts: IntervalSet = cuts.map(|cut| cut.began..cut.began).collect();
        let mut faults_began = first.began;
        let recovery = |during: Range<u64>| {
            let faults = std::mem::replace(&mut faults_began, during.end)..during.start;
            // TCP may back off for as long again as a cut lasted, and the system is not to blame for that.
            let back_off = if cuts.touches(&faults) { faults.end - faults.start } else { 0 };
            let limit = bound.saturating_add(back_off).saturating_add(run.allowance);
            Self { run, limit, exemptions: &run.period_at(during.start).exemptions, during }
        };
        faulty.gaps(first.began..u64::MAX).into_iter().map(recovery).collect()
    }

    fn exceeds(&self, interval: &Range<u64>) -> bool {
        self.run.group.elapsed(interval) > self.limit
    }

    fn is_late(&self, time: u64) -> bool {
        self.exceeds(&(self.during.start..time))
    }

    fn is_exempt(&self, node: usize) -> bool {
        self.exemptions[node] > Some(Exemption::PerhapsRemoved)
    }

    /// The candidates that answered before the heal, and have been neither wiped nor removed.
    fn members(&self) -> impl Iterator<Item = usize> {
        let earlier = |node| invoked_in(self.run.probes(node), 0..self.during.start);
        let candidates = self.run.candidates.iter().copied();
        candidates.filter(move |&node| !self.is_exempt(node) && earlier(node).iter().any(|it| it.is_ok()))
    }

    /// The calls that began and completed between the heal and the next fault.
    fn within<'c>(&self, calls: &'c [&'h Call]) -> impl Iterator<Item = &'h Call> + use<'c, 'h> {
        let end = self.during.end;
        let calls = invoked_in(calls, self.during.clone()).iter().copied();
        calls.filter(move |call| call.completed < end && call.outcome != Phase::Invoke)
    }

    /// The exits since the heal that the workload does not allow, each with its node.
    fn exits(&self) -> impl Iterator<Item = (usize, &'h Noted<Exit>)> {
        let history = self.run.history;
        let exits = history.nemesis.exits.iter().filter(|exit| self.during.contains(&exit.time));
        let numbered = exits.filter_map(|exit| {
            Some((history.setup.nodes.iter().position(|node| exit.nodes.contains(node))?, exit))
        });
        numbered.filter(|(node, _)| !self.is_exempt(*node))
    }

    /// Selects the writes that must succeed again: adds if any add ever succeeded, or else all writes if any did.
    fn write_filter(&self) -> Option<fn(&Call) -> bool> {
        let filters: [fn(&Call) -> bool; 2] = [|call| call.kind == Kind::Add, Call::is_write];
        filters
            .into_iter()
            .find(|filter| self.run.group.calls.iter().any(|call| filter(call) && call.is_ok()))
    }

    fn violation(&self) -> Option<Violation> {
        let is_our_fault = |cause| matches!(cause, Some(ExitCause::Harness | ExitCause::OutOfMemory));
        if !self.exceeds(&self.during) || self.exits().any(|(_, exit)| is_our_fault(exit.cause)) {
            return None;
        }
        let outage = self.silent_members().or_else(|| self.cluster_outage());
        let Some(Outage { what, during, calls, nodes }) = outage else { return self.crash_loop() };
        let (run, duration) = (self.run, self.run.group.elapsed(&during));
        let (healed, lasted, end) = (moment(self.during.start), length(duration), moment(during.end));
        let mut summary = format!("every fault was healed at {healed}, yet {what} for {lasted}, until {end}");
        let exits = Vec::from_iter(self.exits().filter(|(node, _)| nodes.contains(node)));
        if let Some((_, last)) = exits.last() {
            let were = if exits.len() == 1 { "was" } else { "were" };
            summary +=
                &format!("; there {were} {}, and in the last, {}", counted(exits.len(), "exit"), last.note);
        }
        let last_of = |node| calls.iter().copied().rfind(|call| run.numbers.get(&call.node) == Some(node));
        let proof = Vec::from_iter(nodes.iter().filter_map(last_of));
        let violation = Violation::new(summary, during.start, &proof, calls.iter().map(|call| call.line));
        let logs_of = nodes.iter().map(|&node| run.node(node).clone()).collect();
        Some(Violation { logs_of, ..violation.lasting(duration) })
    }

    /// The first interval longer than the bound with `attempts` but no `successes`, and the attempts in it.
    fn failing_interval(
        &self,
        successes: impl Iterator<Item = &'h Call>,
        attempts: &[&'h Call],
    ) -> Option<(Range<u64>, Vec<&'h Call>)> {
        let successes: IntervalSet = successes.map(Call::interval).collect();
        successes.gaps(self.during.clone()).into_iter().find_map(|gap| {
            let failures = invoked_in(attempts, gap.start + 1..gap.end);
            let interval = gap.start..failures.last()?.invoked;
            self.exceeds(&interval).then(|| (interval, failures.to_vec()))
        })
    }

    /// Looks for members that did not answer. An unreadable reply may have been an answer.
    fn silent_members(&self) -> Option<Outage<'h>> {
        let (mut during, mut nodes, mut calls) = (0..u64::MAX, Vec::new(), Vec::new());
        for node in self.members().filter(|&node| self.exemptions[node].is_none()) {
            let probes = Vec::from_iter(self.within(self.run.probes(node)));
            let answers = probes.iter().copied().filter(|probe| probe.is_ok() || probe.unreadable);
            let Some((silent, failures)) = self.failing_interval(answers, &probes) else { continue };
            // The message gives one interval, which must hold for every node that it names.
            if self.exceeds(&intersection(&during, &silent)) {
                during = intersection(&during, &silent);
                nodes.push(node);
                calls.extend(failures);
            }
        }
        let names = listed(nodes.iter().map(|&node| self.run.node(node)), 5);
        (!nodes.is_empty()).then(|| Outage {
            what: format!("{names} answered no probe"),
            during,
            calls,
            nodes,
        })
    }

    /// Looks for no leader, no successful write, or two leaders. A cluster is excused if it has permanently lost its
    /// quorum or a support node.
    fn cluster_outage(&self) -> Option<Outage<'h>> {
        let (run, nodes) = (self.run, Vec::from_iter(self.members()));
        let mut support = (0..self.exemptions.len()).filter(|node| !run.candidates.contains(node));
        if support.any(|node| self.is_exempt(node)) || nodes.len() < run.history.setup.quorum {
            return None;
        }
        let calls = Vec::from_iter(self.within(&run.group.calls));
        let all = || calls.iter().copied();
        let to_member = |call: &&Call| run.numbers.get(&call.node).is_some_and(|node| nodes.contains(node));
        let probes = Vec::from_iter(all().filter(|call| call.is_probe()).filter(to_member));
        let claims = all().filter(|call| call.claimant().is_some() || (call.is_probe() && call.unreadable));
        if let Some((during, calls)) = self.failing_interval(claims, &probes) {
            return Some(Outage { what: "no node claimed to lead".into(), during, calls, nodes });
        }
        let no_write = self.write_filter().and_then(|is_write| {
            let writes = Vec::from_iter(all().filter(|call| is_write(call)).filter(to_member));
            let successes = all().filter(|call| is_write(call) && (call.is_ok() || call.unreadable));
            // A witness is written to only when a node chooses, so the probes show that time went by.
            self.failing_interval(successes, if run.tries_writes { &writes } else { &probes })
        });
        let Some((during, calls)) = no_write else { return self.two_leaders(&nodes) };
        Some(Outage { what: "no write succeeded".into(), during, calls, nodes })
    }

    fn two_leaders(&self, members: &[usize]) -> Option<Outage<'h>> {
        // If the nodes never agreed, even before a fault, the probe is more likely to be wrong.
        self.run.agreements().first().filter(|(agreed, _)| agreed.start < self.during.start)?;
        let mut reigns = Vec::new();
        for &node in members {
            // A probe that fails now and then does not end a reign here, but a long silence does.
            let probes = Vec::from_iter(self.within(self.run.probes(node)));
            let continues = |a: &Call, b: &Call| !self.run.group.is_stale(&(a.completed..b.completed));
            let long_reigns = reign::map_runs(&probes, continues, |claims| {
                let span = claims[0].completed..claims[claims.len() - 1].invoked;
                self.exceeds(&span).then(|| (node, span, claims.to_vec()))
            });
            reigns.extend(long_reigns.into_iter().flatten());
        }
        let mut pairs =
            reigns.iter().zip(1..).flat_map(|(a, next)| reigns[next..].iter().map(move |b| (a, b)));
        pairs.find_map(|((a, a_span, a_claims), (b, b_span, b_claims))| {
            let during = intersection(a_span, b_span);
            self.exceeds(&during).then(|| Outage {
                what: format!("{} and {} both claimed to lead", self.run.node(*a), self.run.node(*b)),
                during,
                calls: [&a_claims[..], b_claims].concat(),
                nodes: vec![*a, *b],
            })
        })
    }

    /// Looks for a process that keeps exiting, though its node may answer in between. This covers support nodes too.
    fn crash_loop(&self) -> Option<Violation> {
        let mut late =
            self.exits().filter(|(node, exit)| self.exemptions[*node].is_none() && self.is_late(exit.time));
        let (node, last, lines) = late.find_map(|(node, last)| {
            let own = self.exits().filter(|(other, exit)| *other == node && exit.time <= last.time);
            let lines = Vec::from_iter(own.map(|(_, exit)| exit.line));
            (lines.len() >= CRASH_LOOP_EXITS).then_some((self.run.node(node), last, lines))
        })?;
        let (healed, time, exits) =
            (moment(self.during.start), moment(last.time), counted(lines.len(), "exit"));
        let summary = format!(
            "every fault was healed at {healed}, yet {node} was still in a crash loop at {time}, after {exits}; in the \
             last, {}",
            last.note
        );
        let violation =
            Violation::new(summary, self.during.start, &[], lines).lasting(last.time - self.during.start);
        Some(Violation { lines: vec![last.line], logs_of: last.nodes.clone(), ..violation })
    }

    /// The first moment after `since` at which every member's latest probe was answered, and exactly one node led.
    fn agreed_after(&self, since: u64) -> Option<u64> {
        let (members, mut probes) = (Vec::from_iter(self.members()), Vec::new());
        for &node in &self.run.candidates {
            let later = self.within(self.run.probes(node)).filter(|probe| probe.invoked >= since);
            probes.extend(later.map(|probe| (node, probe)));
        }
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
    fn missing_evidence(&self) -> Option<String> {
        let has_written = self.write_filter().is_none_or(|is_write| {
            let mut calls = self.within(&self.run.group.calls);
            calls.any(|call| is_write(call) && call.is_ok() && !self.is_late(call.completed))
        });
        let missing = match self.members().find(|&node| self.run.answers(node, &self.during).next().is_none())
        {
            Some(node) if self.exemptions[node].is_some() => format!(
                "{} did not answer, but a command may have removed it; set `removes` to true or false in that \
                 [command.NAME]",
                self.run.node(node)
            ),
            Some(node) => format!("{} gave no readable answer; read its log", self.run.node(node)),
            None if self.agreed_after(0).is_none_or(|time| self.is_late(time)) => {
                "the members were not seen to agree on one leader in time; read their logs".to_owned()
            }
            None if !has_written => "no write was seen to succeed in time; read the logs".to_owned(),
            None => return None,
        };
        Some(format!("after the heal at {}, {missing}", moment(self.during.start)))
    }

    /// Describes how the cluster failed again by the end of the run, if it did. It then does not count as recovered.
    fn relapse(&self) -> Option<String> {
        let exited = self.exits().last().filter(|(_, exit)| self.agreed_after(exit.time).is_none());
        let last_answer = |node: usize| {
            let probes = self.run.probes(node);
            let answer = probes.iter().rfind(|probe| probe.is_ok())?;
            (!self.run.group.is_stale(&(answer.completed..probes.last()?.invoked))).then_some(answer.leads)
        };
        let silent = || self.members().find(|node| last_answer(*node).is_none());
        if let Some(node) = exited.map(|(node, _)| node).or_else(silent).map(|node| self.run.node(node)) {
            return Some(format!(
                "{node} came back after the last heal, but was gone again at the end; read its log"
            ));
        }
        if self.members().filter(|node| last_answer(*node) == Some(true)).count() > 1 {
            return Some("more than one node claimed to lead at the end; read their logs".to_owned());
        }
        let given_up = self.run.history.nemesis.unmet.iter().find(|wait| wait.gave_up)?;
        Some(format!("the run gave up waiting for the cluster at {}; read the logs", moment(given_up.time)))
    }
}
