//! Gives the transports access to the nodes' agents and to the driver.

use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::BoxFuture;

use super::driver::Driver;
use crate::agent::protocol::{Answer, Request};
use crate::runtime::{Cluster, Remote};
use crate::transport::{Call, DriverClient, Helpers, LogLines, NoReply, Reply, exec};
use crate::workload::{Watch, Workload};

pub struct ClusterHelpers {
    workload: Arc<Workload>,
    agents: Vec<Arc<Remote>>,
    driver: Option<Driver>,
}

impl ClusterHelpers {
    /// Starts the driver, if the workload has one.
    pub async fn start(workload: Arc<Workload>, cluster: &Cluster) -> Result<Self> {
        let startup_timeout = workload.ready_within.div_f64(workload.speed * 2.0);
        let driver = match cluster.remotes.get(workload.members.len()) {
            Some(remote) => Some(Driver::start(remote.clone(), startup_timeout).await?),
            None => None,
        };
        Ok(Self { workload, agents: cluster.remotes.clone(), driver })
    }
}

impl Helpers for ClusterHelpers {
    fn exec<'a>(&'a self, words: Vec<String>, call: &'a Call) -> BoxFuture<'a, Result<Reply, NoReply>> {
        Box::pin(async move {
            let program = self.workload.members[call.position].errand(call.purpose.name(), words);
            let answer = self.agents[call.position].ask(program, call.timeout, call.max_reply_bytes).await;
            match answer.map_err(NoReply::helper_failed)? {
                Answer::Printed { status, stdout_base64, stderr } => {
                    let stdout = BASE64_STANDARD.decode(stdout_base64).map_err(NoReply::unreadable)?;
                    Ok(exec::reply(status, &stdout, &stderr))
                }
                Answer::Flood => Err(NoReply::too_large(call.max_reply_bytes)),
                Answer::Killed => Err(NoReply::lost("the command was killed before it ended")),
            }
        })
    }

    fn search_log<'a>(
        &'a self,
        process: &'a str,
        pattern: &'a str,
        known: Option<u64>,
        call: &'a Call,
    ) -> BoxFuture<'a, Result<LogLines, NoReply>> {
        Box::pin(async move {
            let watch = Watch { process: process.to_owned(), pattern: pattern.to_owned() };
            let grace = self.workload.silence().div_f64(self.workload.speed);
            let request = Request::LogQuery { watch, known, grace };
            let response = self.agents[call.position].order_for_client(request).await;
            let matches = response.map_err(NoReply::helper_failed)?.log_matches;
            let matches = matches.ok_or_else(|| NoReply::unreadable("the agent did not search the log"))?;
            Ok(LogLines { count: matches.count, superseded: matches.passed, last: matches.present })
        })
    }

    fn connect_to_driver(&self) -> Box<dyn DriverClient> {
        Box::new(self.driver.as_ref().expect("a workload that asks a driver has one").connect())
    }
}
