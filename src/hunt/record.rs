//! Records what a finished run tells a hunt: about its rounds, about the speed, and about the system.

use std::collections::BTreeSet;

use anyhow::Result;

use super::cluster::Cluster;
use super::required::{Attempt, Status};
use super::results::{Broken, MAX_KEPT, Unsettled};
use super::signals::features_by_round;
use super::{Hunter, Search, outcome};
use crate::check::Findings;
use crate::controller::clock_escape_in;
use crate::fault::Device;
use crate::history::History;
use crate::launcher::FinishedRun;
use crate::model::text;
use crate::report::sentences::prefixed;

/// The machine has kept up with a fast run if its harness was starved for less than its duration divided by the first
/// number, and has fallen behind if it was for more than its duration divided by the second.
const KEPT_UP_DIVISOR: u64 = 50;
const FELL_BEHIND_DIVISOR: u64 = 8;

/// How often a plan is played at real speed after a spoilt run, if those runs starve or are evicted.
const MAX_RETRIES: usize = 3;

impl Hunter {
    pub(super) fn record(&mut self, mut finished: FinishedRun) -> Result<()> {
        let cluster = self.clusters.remove(&finished.tag).expect("each run has a cluster");
        let error =
            finished.startup_failure().or(finished.failure.clone()).filter(|_| !finished.is_abandoned);
        let FinishedRun { history, findings, is_abandoned, is_evicted, .. } = &finished;
        let nodes = cluster.rounds[0].nodes;
        self.adjust_speed(&cluster, &finished, error.as_deref());
        // Nothing in a spoilt run counts unless it shows again at real speed. Only the end of a fast run shows that
        // every program has followed its clock.
        let is_spoilt = self.auto_speed.is_some()
            && cluster.speed > 1.0
            && (error.is_some()
                || *is_abandoned
                || fell_behind(findings) && outcome::unsettled(history, findings).is_some());
        // A program that missed the speed had wrong timeouts, and one that lacked memory could not keep a bound.
        let has_escaped = is_spoilt && error.as_deref().and_then(clock_escape_in).is_some();
        let found =
            self.sought_violation(findings, cluster.speed, |it| self.first_new(&cluster, history, it));
        let found = found.filter(|(property, _)| property.is_safety() || !has_escaped && !is_evicted);
        if is_spoilt && found.is_none() {
            return self.discard(&cluster, finished, error);
        }
        if cluster.retries_left > 0 && found.is_none() && (*is_evicted || findings.measures.is_starved()) {
            self.retries.push((cluster.rounds[0].clone(), cluster.retries_left - 1));
            return Ok(());
        }
        let has_begun = history.nemesis.faults().next().is_some();
        if has_begun || error.is_none() && !is_abandoned {
            self.started_sizes.insert(nodes);
        }
        let cause = error.as_ref().map(|why| why.lines().next().unwrap_or_default().to_owned());
        let traps_for_search = cluster.rounds[0].round.is_none() && cluster.devices.contains(&Device::Writes);
        let blames_traps =
            traps_for_search && !is_abandoned && self.search.explorer.record_trapping(cause.as_deref());
        let is_tentative = |round| self.search.is_tentative(round);
        let blames_devices =
            cause.is_some() && found.is_none() && (blames_traps || cluster.rounds.iter().any(is_tentative));
        self.record_rounds(&cluster, &finished, cause.as_deref(), blames_devices);
        if blames_devices || *is_abandoned && found.is_none() {
            return Ok(());
        }
        // If a cluster does not start at a size that the search chose, that is not the workload's fault.
        if !is_abandoned && (nodes == self.config.size() || error.is_none() || has_begun) {
            self.broken_in_a_row = if error.is_some() { self.broken_in_a_row + 1 } else { 0 };
        }
        if error.is_some() && !self.started_sizes.contains(&nodes) {
            self.search.drop_size(nodes);
        }
        let stands = |property| cluster.speed == 1.0 || !is_spoilt && findings.stands_at_any_speed(property);
        let known = self.record_known(&cluster, &finished);
        self.result.count(history, findings, nodes, stands, &known.properties);
        self.record_coverage(&cluster, &finished);
        let results = &mut self.result;
        if let Some((property, first)) = found {
            let (first, stands) = (first.clone(), stands(property));
            self.record_find(property, first, stands, (&cluster.rounds, cluster.speed), finished)?;
        } else if let Some((error, why)) = error.zip(cause) {
            results.covered.broken += 1;
            self.last_error = error;
            if results.broken.len() < MAX_KEPT {
                results.broken.push(Broken { why, run: finished.keep()? });
            }
        } else if let Some((why, came_back)) = outcome::unsettled(history, findings)
            // A known violation of liveness is why the cluster did not settle.
            && known.properties.iter().all(|property| property.is_safety())
        {
            results.covered.unsettled += 1;
            if results.unsettled.iter().filter(|kept| kept.came_back == came_back).count() < MAX_KEPT {
                let why = why + &prefixed(", at speed ", Some(cluster.speed).filter(|speed| *speed > 1.0));
                results.unsettled.push(Unsettled { why, came_back, run: finished.keep()? });
            }
        } else {
            self.keep_known(known.findings, finished)?;
        }
        Ok(())
    }

    /// Counts nothing of a spoilt run, and has its rounds played again. The system may be what went wrong, so even a
    /// round that the hunt does not owe is played again if the run ended in it.
    fn discard(&mut self, cluster: &Cluster, mut finished: FinishedRun, error: Option<String>) -> Result<()> {
        let attempt = || if finished.is_abandoned { Attempt::Abandoned } else { Attempt::Excused };
        cluster.rounds.iter().for_each(|round| self.search.record(round, attempt(), BTreeSet::new()));
        if finished.is_abandoned {
            return Ok(());
        }
        let last = &cluster.rounds[last_begun(&finished.history)];
        self.retries.extend(last.round.is_none().then(|| (last.clone(), MAX_RETRIES - 1)));
        self.result.covered.discarded += 1;
        if self.result.discarded.len() < MAX_KEPT {
            let why = error.as_deref().and_then(|error| error.lines().next());
            let why = why.unwrap_or("the machine fell behind, and the cluster did not settle");
            let why = format!("at speed {}, {why}", cluster.speed);
            self.result.discarded.push(Broken { why, run: finished.keep()? });
        }
        Ok(())
    }

    /// Adjusts `--speed auto` to a run.
    fn adjust_speed(&mut self, cluster: &Cluster, finished: &FinishedRun, error: Option<&str>) {
        let Some(auto) = &mut self.auto_speed else { return };
        let (speed, measures) = (cluster.speed, &finished.findings.measures);
        let nodes = cluster.rounds[0].nodes;
        let is_new_size = nodes != self.config.size() && !self.started_sizes.contains(&nodes);
        match error {
            Some(_) if speed > 1.0 && is_new_size => _ = self.doubted_sizes.insert(nodes),
            Some(error) if speed > 1.0 => {
                let notice = match clock_escape_in(error) {
                    Some(escape) => {
                        auto.rule_out(1.0);
                        format!("The hunt goes on at real speed: {escape}")
                    }
                    None => {
                        auto.rule_out(speed);
                        let cause = text::excerpt(error.lines().next().unwrap_or_default(), 300);
                        format!("The hunt slows down, since a run at speed {speed} broke: {cause}")
                    }
                };
                self.workers.notify(notice);
            }
            _ if finished.is_abandoned || error.is_some() => {}
            _ if fell_behind(&finished.findings) && speed > 1.0 => auto.fell_behind(speed),
            _ if measures.starved < measures.duration / KEPT_UP_DIVISOR => auto.kept_up(speed),
            _ => {}
        }
    }

    /// Tells the search whether each round was played. `cause` is why the run broke, if it did.
    fn record_rounds(
        &mut self,
        cluster: &Cluster,
        finished: &FinishedRun,
        cause: Option<&str>,
        blames_devices: bool,
    ) {
        let FinishedRun { history, findings, is_abandoned, .. } = finished;
        let last_begun = last_begun(history);
        let is_fair = last_begun == 0 && cluster.speed == self.config.workload.speed;
        for (index, round) in cluster.rounds.iter().enumerate() {
            let mut landed = BTreeSet::new();
            let attempt = match cause {
                _ if *is_abandoned || index > last_begun => Attempt::Abandoned,
                Some(cause) if blames_devices && index == last_begun => Attempt::Missed(format!(
                    "the run broke once the nodes had clocks or disks of their own: {cause}"
                )),
                Some(cause) => Attempt::Invalid(format!("the run broke: {cause}")),
                None => outcome::judge(history, findings, index, &round.kinds(), &mut landed),
            };
            let attempt = match attempt {
                // Another round, or a speed that the user did not ask for, may be what spoilt the run.
                Attempt::Invalid(_) if !is_fair => Attempt::Excused,
                attempt => attempt,
            };
            self.search.record(round, attempt, landed);
        }
        if self.search.required.count(Status::is_open) == 0 {
            self.first_pass.get_or_insert(self.began.elapsed());
        }
    }

    fn record_coverage(&mut self, cluster: &Cluster, FinishedRun { history, activity, .. }: &FinishedRun) {
        activity
            .iter()
            .for_each(|activity| self.search.explorer.observe(&cluster.rounds[activity.round], activity));
        for (index, features) in features_by_round(history, activity) {
            let (round, covered) = (&cluster.rounds[index], &mut self.result.covered);
            *covered.origins.entry(round.origin.to_string()).or_default() += 1;
            if round.name == Search::GENERATED {
                covered.generated += 1;
            } else {
                let plays = covered.rounds.entry(round.description.clone()).or_default();
                for span in outcome::spans(history, index) {
                    (plays.count, plays.time_ns) = (plays.count + 1, plays.time_ns + span.end - span.start);
                }
            }
            self.search.learn(round.clone(), features);
        }
    }
}

fn fell_behind(findings: &Findings) -> bool {
    findings.measures.starved > findings.measures.duration / FELL_BEHIND_DIVISOR
}

/// The index of the last round that a run began, or of its first if it began none.
fn last_begun(history: &History) -> usize {
    history.nemesis.rounds.iter().filter_map(|round| round.index).max().unwrap_or(0)
}
