//! Tells a hunt what the nodes did in each round: their messages, their calls on files and their log lines.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::backend::Agents;
use crate::agent::disk::{DiskRequest, TrapRequest};
use crate::agent::protocol::Request;
use crate::fault::occurrence::{Activity, Occurrence, Sighting, file_glob, stable_hash, words};
use crate::journal::{Journal, Message};
use crate::model::duration::nanoseconds;
use crate::network::Network;
use crate::network::classes::Classifier;
use crate::workload::Workload;

/// When a round began, and then when each of its steps ended and whether that step hit.
pub struct StepTimes {
    pub began: u64,
    pub steps: Vec<(u64, bool)>,
}

pub struct Survey<'a> {
    workload: &'a Workload,
    journal: &'a Journal,
    network: &'a Network,
    /// The agents, if they intercept calls.
    agents: Option<&'a dyn Agents>,
    classifier: Classifier,
    /// What has been seen since shortly before the current round.
    events: Vec<Event>,
    logs_read_until: u64,
}

struct Event {
    time: u64,
    /// The positions of the sender and the receiver. Without a message, both are the node's.
    link: (usize, usize),
    what: Occurrence,
}

impl<'a> Survey<'a> {
    /// It sees what happens from now on.
    pub async fn start(
        workload: &'a Workload,
        journal: &'a Journal,
        network: &'a Network,
        agents: Option<&'a dyn Agents>,
    ) -> Result<Self> {
        let (classifier, events) = Default::default();
        let mut survey = Self { workload, journal, network, agents, classifier, events, logs_read_until: 0 };
        survey.collect().await.map(|()| survey)
    }

    /// Reports the round at `index`, after which a heal of all faults ended at `healed`.
    pub async fn report(&mut self, index: usize, times: &StepTimes, healed: u64) -> Result<()> {
        self.collect().await?;
        // A cluster has been settled for this long when a round begins.
        let quiet = nanoseconds(self.workload.failover / 2);
        let starts = [times.began.saturating_sub(quiet)]
            .into_iter()
            .chain(times.steps.iter().map(|(ended, _)| *ended));
        let starts = Vec::from_iter(starts.chain([healed]));
        let mut spans = vec![BTreeMap::<Sighting, u32>::new(); starts.len()];
        let (mut sequences, mut latest) = (BTreeSet::new(), HashMap::<_, [u64; 3]>::new());
        for Event { time, link: (from, to), what } in &self.events {
            let Some(span) = starts.iter().rposition(|start| start <= time) else { continue };
            // What happens during the first step is not what a settled cluster does.
            if span > 0 || *time < times.began {
                let sighting = Sighting {
                    what: what.clone(),
                    is_at_support: !self.workload.members[*from].is_candidate,
                };
                *spans[span].entry(sighting).or_default() += 1;
            }
            let (last, hash) = (latest.entry((from.min(to), from.max(to))).or_default(), stable_hash(what));
            if hash != last[2] && !matches!(what, Occurrence::Log(_)) {
                *last = [last[1], last[2], hash];
                sequences.extend((last[0] != 0).then(|| stable_hash(&last)));
            }
        }
        let spans = spans.into_iter().map(Vec::from_iter).collect();
        let hits = times.steps.iter().map(|(_, has_hit)| *has_hit).collect();
        self.journal.send(Message::Activity(Activity { round: index, hits, spans, sequences }));
        let now = self.journal.clock.now();
        self.events.retain(|event| event.time + quiet >= now);
        Ok(())
    }

    /// What is learnt here ends up in plans and results, so no secret is let in.
    async fn collect(&mut self) -> Result<()> {
        let (clock, secrets, nodes) = (self.journal.clock, &self.workload.secrets, self.workload.nodes());
        let ((network_time, mut messages), now) = (self.network.take_messages(), clock.now());
        messages.iter_mut().for_each(|message| secrets.overwrite(&mut message.head));
        for (what, message) in self.classifier.classify(&messages).into_iter().zip(messages) {
            let age = nanoseconds(clock.to_cluster_time(network_time.saturating_sub(message.time)));
            self.events.push(Event { time: now.saturating_sub(age), link: message.link, what });
        }
        self.journal.with_observer(|observer, now| {
            for line in observer.lines_since(std::mem::replace(&mut self.logs_read_until, now)) {
                let what = Some(words(secrets.hide(&line.text).as_bytes())).filter(|words| !words.is_empty());
                let seen = what.map(Occurrence::Log).zip(nodes.iter().position(|node| *node == line.node));
                self.events.extend(seen.map(|(what, node)| Event {
                    time: line.time,
                    link: (node, node),
                    what,
                }));
            }
        });
        if let Some(agents) = self.agents {
            let responses =
                agents.request(&nodes, &Request::Disk(DiskRequest::Trap(TrapRequest::TakeSeen))).await?;
            for (node, response) in responses.into_iter().enumerate() {
                self.events.extend(response.disk.seen.into_iter().map(|seen| {
                    let file =
                        seen.file.filter(|name| secrets.hide(name) == *name).map(|name| file_glob(&name));
                    Event {
                        time: clock.at_host_time(seen.at),
                        link: (node, node),
                        what: Occurrence::Call { call: seen.call, file },
                    }
                }));
            }
        }
        self.events.sort_by_key(|event| event.time);
        Ok(())
    }
}
