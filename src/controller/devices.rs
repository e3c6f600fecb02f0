//! Gives the nodes clocks and disks of their own, and finds the kinds of fault that the run must leave out.

use anyhow::{Result, bail};
use futures_util::TryFutureExt;

use super::spec::RunSpec;
use crate::agent::clock::ClockOrigin;
use crate::agent::disk::DiskRequest;
use crate::agent::protocol::{Request, Response};
use crate::fault::{ClockChange, Device, Fault, FaultKind};
use crate::history::{Note, Omission};
use crate::journal::Journal;
use crate::plan::Plan;
use crate::runtime::Cluster;
use crate::workload::Workload;

/// The end of the error of a fast run in which a program did not follow its node's clock.
const CLOCK_ESCAPE_ADVICE: &str = "; run it without --speed";

/// If a run failed because a program did not follow its fast clock, returns why it did not.
pub fn clock_escape_in(failure: &str) -> Option<&str> {
    failure.strip_suffix(CLOCK_ESCAPE_ADVICE)
}

pub struct Devices<'a> {
    workload: &'a Workload,
    cluster: &'a Cluster,
    plan: Option<&'a Plan>,
    has_clocks: bool,
    pub intercepts_calls: bool,
    /// The kinds of fault in the plan that cannot be injected.
    pub omissions: Vec<Omission>,
}

impl<'a> Devices<'a> {
    /// `optional_clocks` is the origin of the nodes' clocks, if they have none yet because the plan can do without.
    pub async fn set_up(
        spec: &RunSpec,
        workload: &'a Workload,
        plan: Option<&'a Plan>,
        cluster: &'a Cluster,
        optional_clocks: Option<ClockOrigin>,
    ) -> Result<Self> {
        let mut this = Self {
            workload,
            cluster,
            plan,
            has_clocks: spec.has_clocks,
            intercepts_calls: false,
            omissions: Vec::new(),
        };
        if !spec.has_clocks {
            this.omit(FaultKind::needs_clocks, "the programs did not start while they were traced");
        }
        if let Some(origin) = optional_clocks {
            let created = this.send(Request::SetVirtualClock(Some(origin)));
            let tested = created.and_then(|_| this.clock_escape(ClockChange::Reset)).await;
            if let Err(error) = tested {
                this.send(Request::SetVirtualClock(None)).await?;
                let why = format!("this machine cannot skew a clock: {}", error.root_cause());
                this.omit(FaultKind::needs_clocks, &why);
            }
        }
        if spec.intercepts_calls(workload) {
            let [with_writes, with_sockets] =
                [Device::Writes, Device::Sockets].map(|it| spec.devices.contains(&it));
            match this.send(Request::Disk(DiskRequest::Intercept { with_writes, with_sockets })).await {
                Err(error) if workload.machines.has_watchdog => {
                    return Err(error.context("cannot make a watchdog"));
                }
                Err(error) if plan.is_some_and(|plan| plan.is_flexible) => {
                    let why = format!("this machine cannot intercept syncs: {}", error.root_cause());
                    this.omit(FaultKind::needs_syncs, &why);
                }
                outcome => this.intercepts_calls = outcome.map(|_| true)?,
            }
        }
        Ok(this)
    }

    /// Fails unless the nodes' clocks, if they have any, can be stepped, skewed and reset.
    pub async fn test_clocks(&self) -> Result<()> {
        let (step, drift) = (ClockChange::Step { by_ns: -1 << 50 }, ClockChange::Drift { rate: 0.5 });
        for change in [step, drift, ClockChange::Reset].into_iter().filter(|_| self.has_clocks) {
            if let Some(escape) = self.clock_escape(change).await? {
                bail!("{escape}");
            }
        }
        Ok(())
    }

    /// Leaves the clock faults out of a flexible plan if a program does not follow its node's clock.
    pub async fn check_clocks_at_start(&mut self) -> Result<()> {
        if self.has_clocks
            && let Some(why) = self.clock_escape(ClockChange::Reset).await?
            && self.plan.is_some_and(|plan| plan.is_flexible)
        {
            self.omit(FaultKind::needs_clocks, &why);
            self.has_clocks = false;
        }
        Ok(())
    }

    /// Records the clock faults that seemed to land, but missed a program whose escape showed only later.
    pub async fn check_clocks_at_end(&self, journal: &Journal) -> Result<()> {
        // Neither change moves the clock.
        let drift = (FaultKind::ClockDrift, ClockChange::Drift { rate: 1.0 });
        let jump = (FaultKind::ClockJump, ClockChange::Reset);
        for (kind, change) in [drift, jump].into_iter().filter(|_| self.has_clocks) {
            let escape = self.clock_escape(change).await?;
            let has_landed = journal.with_observer(|observer, _| observer.landed.contains(&kind));
            if let Some((why, plan)) = escape.zip(self.plan).filter(|_| has_landed) {
                journal.note(Note::Omit(Omission { kind, why, is_asked_for: !plan.is_flexible }));
            }
        }
        Ok(())
    }

    /// Why the nodes cannot take a fault, if they cannot.
    pub fn obstacle(&self, fault: &Fault) -> Option<String> {
        let kind = fault.kind();
        let needs = if kind.needs_clocks() { FaultKind::needs_clocks } else { FaultKind::needs_syncs };
        let omitted = self.omissions.iter().find(|omission| needs(kind) && needs(omission.kind));
        let devices = self.plan.map(Plan::devices).unwrap_or_default();
        let is_unprepared = fault.devices().iter().any(|device| !devices.contains(device));
        let advice = || format!("the nodes were not started for this fault; add \"{kind}\" to `tolerates`");
        omitted.map(|omission| omission.why.clone()).or(is_unprepared.then(advice))
    }

    /// Changes every node's clock. Returns why a program does not follow it, if one does not. With `--speed` that is an
    /// error, since every timeout of that program would be wrong.
    async fn clock_escape(&self, change: ClockChange) -> Result<Option<String>> {
        match self.send(Request::Clock(change)).await?.into_iter().find_map(|it| it.clock_escape) {
            Some(escape) if self.workload.speed != 1.0 && change == ClockChange::Reset => {
                bail!("{escape}{CLOCK_ESCAPE_ADVICE}")
            }
            escape => Ok(escape),
        }
    }

    async fn send(&self, request: Request) -> Result<Vec<Response>> {
        self.cluster.request(&self.workload.nodes(), &request).await
    }

    fn omit(&mut self, needs: fn(FaultKind) -> bool, why: &str) {
        for kind in self.plan.iter().flat_map(|plan| plan.kinds()).filter(|kind| needs(*kind)) {
            self.has_clocks &= !kind.needs_clocks();
            self.omissions.push(Omission { kind, why: why.to_owned(), is_asked_for: false });
        }
    }
}
