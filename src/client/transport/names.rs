//! Resolves the nodes' names for the clients, which have no `/etc/hosts` of the cluster's and no DNS.

use std::net::SocketAddr;
use std::sync::Arc;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::workload::Workload;

pub struct Names(pub Arc<Workload>);

impl Resolve for Names {
    fn resolve(&self, name: Name) -> Resolving {
        let member = self.0.members.iter().find(|member| member.name.as_str() == name.as_str());
        let found = member.map(|member| Box::new(std::iter::once(SocketAddr::from((member.ip, 0)))) as Addrs);
        Box::pin(std::future::ready(
            found.ok_or_else(|| format!("there is no node `{}`", name.as_str()).into()),
        ))
    }
}
