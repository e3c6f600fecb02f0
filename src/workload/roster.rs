//! The nodes as they are configured now, which the nemesis changes and the clients follow.

use std::sync::{Arc, Mutex, MutexGuard};

use super::choices::Choices;
use super::member::Member;
use super::situation::Situation;
use crate::source::Source;
use crate::transport::Address;

#[derive(Debug)]
pub struct Roster {
    /// What the workload was loaded from.
    pub(super) origin: (Source, Choices),
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    situation: Situation,
    members: Vec<Arc<Member>>,
    addresses: Arc<[Address]>,
}

impl Roster {
    pub(super) fn new(source: &Source, choices: &Choices, members: &[Member]) -> Self {
        let state = State {
            situation: Situation::default(),
            members: members.iter().cloned().map(Arc::new).collect(),
            addresses: members.iter().map(Member::address).collect(),
        };
        Self { origin: (source.clone(), choices.clone()), state: Mutex::new(state) }
    }

    pub fn member(&self, position: usize) -> Arc<Member> {
        self.state().members[position].clone()
    }

    pub fn addresses(&self) -> Arc<[Address]> {
        self.state().addresses.clone()
    }

    pub fn situation(&self) -> Situation {
        self.state().situation.clone()
    }

    pub(super) fn replace(&self, position: usize, member: Member, situation: Situation) {
        let state = &mut *self.state();
        (state.members[position], state.situation) = (Arc::new(member), situation);
        state.addresses = state.members.iter().map(|member| member.address()).collect();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}
