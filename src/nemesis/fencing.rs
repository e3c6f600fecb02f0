//! Carries out and records what the nodes and their watchdogs ask of the power switch, while the plan goes on.

use std::slice;

use anyhow::{Error, Result};
use futures_util::{TryStreamExt, stream};

use super::context::Nemesis;
use super::injector::process;
use crate::agent::protocol::Request;
use crate::fault::process::ProcessFault;
use crate::fault::{Action, Change, ChangeId, Fault};
use crate::journal::{PowerAction, PowerRequest};
use crate::model::Node;

impl Nemesis<'_> {
    /// Returns only if an agent fails.
    pub async fn serve_power_requests(&self) -> Error {
        let requests = stream::unfold((), async |()| Some((Ok(self.journal.next_power_request().await), ())));
        let served = requests.try_for_each_concurrent(None, |request| self.switch(request)).await;
        served.expect_err("the requests never end")
    }

    async fn switch(&self, PowerRequest { node, action, by, done }: PowerRequest) -> Result<()> {
        let nodes = slice::from_ref(&node);
        if action == PowerAction::On {
            self.power_on(&node, self.powered_off_by(&node)).await?;
        } else {
            // A node that the plan has crashed is switched off too, since it may still hold a virtual address.
            let crash = Action::Fire(Fault::Process(ProcessFault::Crash { process: None }));
            let change = self.journal.begin(Change { by: Some(by), ..Change::new(crash, nodes.to_vec()) });
            self.agents.request(nodes, &Request::Reboot).await?;
            self.journal.end(&change, Ok("the node is off".to_owned()));
        }
        let cut = self.powered_off_by(&node);
        _ = done.map(|done| done.send(()));
        if action == PowerAction::Reboot {
            self.journal.clock.sleep(self.workload.failover).await;
            self.power_on(&node, cut).await?;
        }
        Ok(())
    }

    fn powered_off_by(&self, node: &Node) -> Option<ChangeId> {
        self.state(|state| state.powered_off_by(node))
    }

    /// Starts a node that is still off because of `cut`.
    async fn power_on(&self, node: &Node, cut: Option<ChangeId>) -> Result<()> {
        if cut.is_some() && self.powered_off_by(node) == cut {
            process::start(self, std::slice::from_ref(node)).await?;
        }
        Ok(())
    }
}
