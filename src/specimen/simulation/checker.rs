//! Checks the statuses and answers of a simulated cluster, and collects the anomalies.

use std::collections::{BTreeMap, BTreeSet};

use crate::specimen::contract::{Answer, NodeId, Request, Role, Status, Ticket};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anomaly {
    TwoLeadersInOneTerm,
    TermRegressed,
    StaleWrite,
    LostWrite,
    RefusedWriteTookEffect,
}

/// A request, with what had been acknowledged when it was made.
struct OpenRequest {
    request: Request,
    term_before: u64,
    writes_before: usize,
}

#[derive(Default)]
pub struct Checker {
    pub anomalies: BTreeSet<Anomaly>,
    pub leaders: BTreeMap<u64, NodeId>,
    /// Whether two nodes ever led at once. Only some algorithms promise that they do not.
    pub overlapped: bool,
    /// Each acknowledged value, with the node that took it.
    pub acknowledged: Vec<(u64, NodeId)>,
    pub reads_answered: usize,
    asked: BTreeMap<Ticket, OpenRequest>,
    refused: BTreeSet<u64>,
    term_acknowledged: u64,
    terms_seen: BTreeMap<NodeId, u64>,
}

impl Checker {
    pub fn check_status(&mut self, id: NodeId, status: Status) {
        let term_seen = self.terms_seen.insert(id, status.term).unwrap_or(0);
        self.require(status.term >= term_seen, Anomaly::TermRegressed);
        if status.role == Role::Leader {
            let first = *self.leaders.entry(status.term).or_insert(id);
            self.require(first == id, Anomaly::TwoLeadersInOneTerm);
        }
    }

    pub fn record_request(&mut self, ticket: Ticket, request: Request) {
        let (term_before, writes_before) = (self.term_acknowledged, self.acknowledged.len());
        self.asked.insert(ticket, OpenRequest { request, term_before, writes_before });
    }

    pub fn check_answer(&mut self, id: NodeId, ticket: Ticket, answer: Answer) {
        let asked = self.asked.remove(&ticket).expect("a request is answered once");
        match (asked.request, answer) {
            (Request::Add(value), Answer::Added { term }) => {
                self.require(term >= asked.term_before, Anomaly::StaleWrite);
                self.term_acknowledged = self.term_acknowledged.max(term);
                self.acknowledged.push((value, id));
            }
            (Request::Add(value), Answer::Refused(_)) => _ = self.refused.insert(value),
            (Request::Read, Answer::Items(items)) => {
                let items = BTreeSet::from_iter(items);
                let kept =
                    self.acknowledged[..asked.writes_before].iter().all(|(value, _)| items.contains(value));
                self.require(kept, Anomaly::LostWrite);
                self.require(items.is_disjoint(&self.refused), Anomaly::RefusedWriteTookEffect);
                self.reads_answered += 1;
            }
            (Request::Read, Answer::Refused(_)) | (_, Answer::Unknown) => {}
            (request, answer) => panic!("{request:?} was answered with {answer:?}"),
        }
    }

    fn require(&mut self, holds: bool, otherwise: Anomaly) {
        if !holds {
            self.anomalies.insert(otherwise);
        }
    }
}
