//! The clients that wait for a leader to commit their entries.

use std::collections::VecDeque;

use crate::specimen::contract::{Answer, Request, Ticket};

/// The most requests that may wait. A leader that is cut off refuses the rest.
pub const WAITING_MAX: usize = 1024;

/// The waiting requests, each with the log index of its entry.
#[derive(Default)]
pub struct WaitingRequests(VecDeque<(usize, Ticket, Request)>);

impl WaitingRequests {
    pub fn admit(&mut self, index: usize, ticket: Ticket, request: Request) -> Result<(), Answer> {
        if self.0.len() >= WAITING_MAX {
            return Err(Answer::Refused("too many requests await a commit"));
        }
        self.0.push_back((index, ticket, request));
        Ok(())
    }

    /// Answers the writes and the reads up to their given log indexes. `items` lists the set as of an index.
    pub fn answer(
        &mut self,
        term: u64,
        writes_through: usize,
        reads_through: usize,
        items: impl Fn(usize) -> Vec<u64>,
    ) -> Vec<(Ticket, Answer)> {
        let mut answers = Vec::new();
        while let Some(&(index, ticket, request)) = self.0.front() {
            answers.push(match request {
                Request::Add(_) if index <= writes_through => (ticket, Answer::Added { term }),
                Request::Read if index <= reads_through => (ticket, Answer::Items(items(index))),
                _ => break,
            });
            self.0.pop_front();
        }
        answers
    }

    /// Answers every request as unknown, since the next leader may commit its entry or overwrite it.
    pub fn abandon(self) -> impl Iterator<Item = (Ticket, Answer)> {
        self.0.into_iter().map(|(_, ticket, _)| (ticket, Answer::Unknown))
    }
}
