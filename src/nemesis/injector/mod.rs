//! Injects and heals faults, and records each change as landed only once that has been seen. A file for each family.
//!
//! A change leaves out the nodes in which it would change nothing. Each function returns the id of its last change,
//! or `None` if that left no node.

mod call;
mod clock;
mod command;
mod disk;
mod machine;
mod membership;
mod network;
pub(super) mod process;

use std::collections::BTreeSet;

use anyhow::Result;

use super::context::{Nemesis, Scope, Victims};
use crate::fault::command::CommandHeal;
use crate::fault::load::{LoadFault, LoadHeal};
use crate::fault::network::NetworkHeal;
use crate::fault::process::ProcessHeal;
use crate::fault::{Action, Change, ChangeId, Fault, Heal};
use crate::model::Node;

/// What showed that a change landed, or why it did not.
type Seen = Result<String, String>;

impl Nemesis<'_> {
    /// A fault at one call or message narrows `victims` to the nodes that it has hit.
    pub(super) async fn inject(&mut self, fault: &Fault, victims: &mut Victims) -> Result<Option<ChangeId>> {
        if victims.in_plan_order.is_empty() {
            return Ok(None);
        }
        match fault {
            Fault::Network(fault) => network::inject(self, fault, victims).await,
            Fault::Process(fault) => process::inject(self, fault, victims).await,
            Fault::Clock(fault) => clock::inject(self, fault, victims.sorted()).await,
            Fault::Disk(fault) => disk::inject(self, fault, victims.sorted()).await,
            Fault::Command(fault) => command::inject(self, fault, victims).await,
            Fault::Machine(fault) => machine::inject(self, fault, victims).await,
            Fault::Call(fault) => call::inject(self, fault, victims).await,
            Fault::Load(LoadFault::Writes { rate: 1.0 }) => {
                self.heal(&Heal::Load(LoadHeal::UsualRate), Scope::Among(&victims.sorted())).await
            }
            Fault::Load(_) => Ok(self.change_load(Action::Inject(fault.clone()), victims.sorted())),
            Fault::Membership(fault) => membership::inject(self, fault, victims).await,
        }
    }

    pub(super) async fn heal(&mut self, heal: &Heal, scope: Scope<'_>) -> Result<Option<ChangeId>> {
        let nodes = match scope {
            Scope::All => self.workload.nodes(),
            Scope::Among(nodes) | Scope::Fault(nodes, _) => nodes.to_vec(),
        };
        let is_faulty = |node: &&_| {
            self.state(|state| state.unhealed().any(|it| it.node == **node && heal.ends(&it.fault)))
        };
        let faulty = Vec::from_iter(nodes.iter().filter(is_faulty).cloned());
        match heal {
            Heal::Network(NetworkHeal::RestoreLinks) => network::heal(self, scope).await,
            Heal::Process(ProcessHeal::RestoreCpu) => {
                process::heal(self, &ProcessHeal::RestoreCpu, faulty).await
            }
            // A restart is also for processes that ended with no fault.
            Heal::Process(heal) => process::heal(self, heal, nodes).await,
            Heal::Clock(_)
            | Heal::Disk(_)
            | Heal::Call(_)
            | Heal::Load(_)
            | Heal::Machine(_)
            | Heal::Command(_)
                if faulty.is_empty() =>
            {
                Ok(None)
            }
            Heal::Clock(heal) => clock::heal(self, heal, faulty).await,
            Heal::Disk(heal) => disk::heal(self, heal, faulty).await,
            Heal::Call(_) => call::heal(self, faulty).await,
            Heal::Load(_) => Ok(self.change_load(Action::Heal(heal.clone()), faulty)),
            Heal::Machine(heal) => Ok(machine::heal(self, heal, faulty)),
            Heal::Command(CommandHeal::Finish) => command::finish(self).await,
        }
    }

    /// The clients read their rate from the cluster's state, so recording a change of it is all that it takes.
    fn change_load(&self, action: Action, nodes: Vec<Node>) -> Option<ChangeId> {
        let change = self.journal.begin(Change::new(action, nodes));
        self.journal.end(&change, Ok("the clients have their new rate".to_owned()));
        Some(change.id)
    }

    /// Ends every fault in a scope, and restarts the processes that ended by themselves too. Commands that run in the
    /// background belong to no node, so only a heal of all waits for them. It also brings back the removed members.
    pub(super) async fn heal_every_fault(&mut self, scope: Scope<'_>) -> Result<()> {
        let mut heals = self
            .state(|state| BTreeSet::from_iter(state.unhealed().filter_map(|active| active.fault.heal())));
        heals.extend([Heal::LINKS, Heal::RESTART]);
        heals.retain(|heal| matches!(scope, Scope::All) || !matches!(heal, Heal::Command(_)));
        for heal in heals {
            self.heal(&heal, scope).await?;
        }
        if matches!(scope, Scope::All) { membership::restore(self).await } else { Ok(()) }
    }
}
