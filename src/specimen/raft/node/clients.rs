//! What a Raft node does with its clients' requests.

use super::{Node, State};
use crate::specimen::contract::{Answer, RegisterRequest, Request, Ticket};
use crate::specimen::raft::durable::Durable;
use crate::specimen::raft::message::Body;

const NOT_LEADER: Answer = Answer::Refused("not the leader");

impl Node {
    pub(super) fn on_request(&mut self, ticket: Ticket, request: Request) -> Result<(), Answer> {
        let State::Leader { waiting, .. } = &mut self.state else { return Err(NOT_LEADER) };
        waiting.admit(self.durable.log.last().index + 1, ticket, request)?;
        self.append(request.value(), None);
        Ok(())
    }

    pub(super) fn on_register_request(
        &mut self,
        ticket: Ticket,
        access: RegisterRequest,
    ) -> Result<(), Answer> {
        let State::Leader { registers, .. } = &mut self.state else { return Err(NOT_LEADER) };
        match access {
            _ if registers.is_full() => return Err(Answer::Refused("too many requests await a majority")),
            RegisterRequest::Read(key) => registers.read(ticket, key),
            RegisterRequest::Write(change) => {
                registers.write(ticket, self.durable.log.last().index + 1);
                self.append(None, Some(change));
            }
        }
        Ok(())
    }

    pub(super) fn answer_clients(&mut self) {
        let readers = self.config.flaw.read_quorum(self.majority());
        let State::Leader { waiting, registers, .. } = &mut self.state else { return };
        let Durable { ballot, log } = &self.durable;
        let acknowledged = self.config.flaw.acknowledged(self.committed, log.last().index);
        let items = |index| log.through(index).iter().filter_map(|entry| entry.value).collect();
        self.work.answers.extend(waiting.answer(ballot.term, acknowledged, self.committed, items));
        self.work.answers.extend(registers.answer(log, ballot.term, self.committed, readers));
        if let Some(round) = registers.due_round() {
            self.broadcast(Body::Confirm { round });
        }
    }
}
