//! Gives the nodes clocks and disks of their own, and finds out which kinds of fault the run must do without.

use anyhow::{Result, bail};

use super::RunSpec;
use crate::agent::clock::Origin;
use crate::agent::disk::DiskRequest;
use crate::agent::protocol::Request;
use crate::fault::{ClockChange, FaultKind};
use crate::history::Omission;
use crate::plan::Plan;
use crate::runtime::Cluster;
use crate::workload::Workload;

/// Sets up what a plan needs. If the plan can do without an extra that this machine refuses, its kinds of fault are
/// returned. `optional_clocks` is their origin, unless the nodes have had to have clocks from the start.
pub async fn provide(
    spec: &RunSpec,
    workload: &Workload,
    plan: Option<&Plan>,
    cluster: &Cluster,
    optional_clocks: Option<Origin>,
) -> Result<Vec<Omission>> {
    let (nodes, mut omissions) = (workload.nodes(), Vec::new());
    let mut omit = |needs: fn(FaultKind) -> bool, why: String| {
        let kinds = plan.iter().flat_map(|plan| plan.kinds()).filter(|kind| needs(*kind));
        omissions.extend(kinds.map(|kind| Omission { kind, why: why.clone(), is_asked_for: false }));
    };
    if !spec.has_clocks {
        omit(FaultKind::needs_clocks, "the programs did not start while they were traced".to_owned());
    }
    if let Some(origin) = optional_clocks {
        let tried = async {
            cluster.order(&nodes, &Request::OwnClock(Some(origin))).await?;
            cluster.order(&nodes, &Request::Clock(ClockChange::Reset)).await
        };
        if let Err(error) = tried.await {
            cluster.order(&nodes, &Request::OwnClock(None)).await?;
            omit(
                FaultKind::needs_clocks,
                format!("this machine cannot skew a clock: {}", error.root_cause()),
            );
        }
    }
    if spec.has_disks {
        match cluster.order(&nodes, &Request::Disk(DiskRequest::Intercept)).await {
            Err(error) if plan.is_some_and(|plan| plan.is_flexible) => omit(
                FaultKind::needs_syncs,
                format!("this machine cannot intercept syncs: {}", error.root_cause()),
            ),
            outcome => drop(outcome?),
        }
    }
    Ok(omissions)
}

/// Has a process of each node read the time. Returns why a program does not follow its node's clock, if one does not.
/// In a fast run that is a failure, since every time-out of that program would be wrong.
pub async fn clock_escape(
    cluster: &Cluster,
    workload: &Workload,
    fault: ClockChange,
) -> Result<Option<String>> {
    let effects = cluster.order(&workload.nodes(), &Request::Clock(fault)).await?;
    match effects.into_iter().find_map(|effect| effect.clock_escape) {
        Some(escape) if workload.speed != 1.0 && fault == ClockChange::Reset => {
            bail!("{escape}; run it without --speed")
        }
        escape => Ok(escape),
    }
}
