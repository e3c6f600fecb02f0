//! The support node: a durable log with a conditional append. It knows no clock, and nothing of leaders.

use super::message::{ENTRY_WEIGHT, Entry, Message, PAGE_WEIGHT_MAX};
use crate::specimen::contract::{Algorithm, Answer, Input, NodeId, Now, Role, Status, Work};

pub struct Log {
    entries: Vec<Entry>,
    work: Work<Message, Entry>,
}

impl Log {
    pub fn start(entries: Vec<Entry>) -> Self {
        Self { entries, work: Work::default() }
    }

    fn on_message(&mut self, from: NodeId, message: Message) {
        let length = self.entries.len();
        let after = match message {
            Message::Read { after } => after,
            Message::Append { after: Some(after), .. } if after != length => after,
            Message::Append { entry, .. } => {
                self.entries.push(entry.clone());
                self.work.records.push(entry);
                length
            }
            Message::Page { .. } => return,
        };
        let mut weight = 0;
        let fits = |entry: &&Entry| {
            weight += ENTRY_WEIGHT + entry.values.len();
            weight <= PAGE_WEIGHT_MAX
        };
        let entries = self.entries.iter().skip(after).take_while(fits).cloned().collect();
        self.work.messages.push((from, Message::Page { after, entries, length: self.entries.len() }));
    }
}

impl Algorithm<Message, Entry> for Log {
    fn handle(&mut self, input: Input<Message>, _: Now) {
        match input {
            Input::Message(from, message) => self.on_message(from, message),
            Input::Request(ticket, _) => self.work.answers.push((ticket, Answer::Refused("ask a candidate"))),
        }
    }

    fn status(&self, _: Now) -> Status {
        Status { role: Role::Store, ..Status::default() }
    }

    fn take_work(&mut self) -> Work<Message, Entry> {
        std::mem::take(&mut self.work)
    }
}
