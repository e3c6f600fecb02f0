//! Answers a node's syncs, at once, late or with an error, and keeps the durable view up with them.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;

use super::Health;
use super::call::{Call, Scope};
use super::durable::Durable;
use super::filter::{Answer, Listener};
use crate::workload::DATA_DIR;

/// A sync that has not been answered. It makes nothing durable until it is.
struct Held {
    id: u64,
    scope: Scope,
    since: Instant,
}

pub struct Syncs {
    listener: Listener,
    device: u64,
    pub durable: Durable,
    health: Health,
    held: VecDeque<Held>,
    /// How many syncs have met the present health.
    pub met: usize,
    /// Why the durable view may lack something, so that a loss of power would be unfair.
    doubt: Option<String>,
}

impl Syncs {
    pub fn intercept() -> Result<Self> {
        Ok(Self {
            listener: Listener::install()?,
            device: std::fs::metadata(DATA_DIR)?.dev(),
            durable: Durable::of(Path::new(DATA_DIR))?,
            health: Health::Sound,
            held: VecDeque::new(),
            met: 0,
            doubt: None,
        })
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.listener.source()
    }

    /// Syncs that are held meet the new health too.
    pub fn set_health(&mut self, health: Health) {
        self.held.retain(|held| self.listener.is_waiting(held.id));
        (self.health, self.met) = (health, self.held.len());
        self.tick();
    }

    /// Takes one call. The source must be readable.
    pub fn receive(&mut self) {
        let Some(notice) = self.listener.receive() else { return };
        let outcome = match Call::read(&notice, Path::new(DATA_DIR), self.device) {
            Ok(Call::Sync(scope)) => {
                self.met += 1;
                return self.held.push_back(Held { id: notice.id, scope, since: Instant::now() });
            }
            Ok(Call::OpenSynced(path)) => self.durable.write_through(path),
            Ok(Call::WriteSynced(file)) => self.durable.write_through_file(file),
            Ok(Call::Naming) => self.durable.catch_up(),
            Ok(Call::Other) => Ok(()),
            Err(error) => Err(error),
        };
        // A thread that is being killed refuses everything, and was promised nothing.
        if let Some(error) =
            outcome.err().filter(|_| self.doubt.is_none() && self.listener.is_waiting(notice.id))
        {
            let name = std::fs::read_to_string(format!("/proc/{}/comm", notice.pid)).unwrap_or_default();
            self.doubt = Some(format!("the syncs of `{}` cannot be followed: {error}", name.trim()));
        }
        self.listener.answer(notice.id, Answer::Proceed);
    }

    /// Answers the syncs that are due. Returns how soon the next will be.
    pub fn tick(&mut self) -> Option<Duration> {
        let delay = match self.health {
            Health::Sound | Health::Failing => Duration::ZERO,
            Health::Slow(delay) => delay,
            Health::Stalled => return None,
        };
        while let Some(held) = self.held.pop_front_if(|held| held.since.elapsed() >= delay) {
            if self.health == Health::Failing {
                self.listener.answer(held.id, Answer::Fail(Errno::EIO));
            } else if self.listener.is_waiting(held.id) {
                self.complete(&held);
            }
        }
        self.held.front().map(|held| delay.saturating_sub(held.since.elapsed()))
    }

    /// Brings the durable view up to date for a loss of power, or says why it cannot be trusted.
    pub fn settle(&mut self) -> Result<()> {
        if let Some(doubt) = &self.doubt {
            bail!("a loss of power might take what was synced, since {doubt}; use `crash` in its place");
        }
        self.durable.catch_up().context("cannot read the data folder")
    }

    fn complete(&mut self, held: &Held) {
        let outcome = match &held.scope {
            Scope::File(file) => self.durable.sync(file),
            Scope::Inodes(inodes) => self.durable.sync_inodes(|inode| inodes.contains(&inode)),
            Scope::Everything => self.durable.sync_inodes(|_| true),
        };
        if let Err(error) = outcome {
            self.doubt.get_or_insert(format!("the data folder could not be read at a sync: {error}"));
        }
        // The kernel knows what else can be wrong with a call. A real `sync` would flush the host's disks.
        let is_global = matches!(held.scope, Scope::Everything);
        self.listener.answer(held.id, if is_global { Answer::Succeed } else { Answer::Proceed });
    }
}
