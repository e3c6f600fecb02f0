//! Replies to a node's syncs at once, late or with an error, and records what each one makes durable.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use globset::GlobMatcher;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::call::{DiskCall, SyncScope};
use super::stores::Stores;
use super::traps::{HeldCall, TrapRequest, Traps, shut_down};
use crate::agent::event::SeenCall;
use crate::agent::proc::{self, field, numbered};
use crate::agent::syscall::disk_filter::{FilterReply, Listener};
use crate::agent::watchdog::Watchdog;
use crate::fault::call::{Syscall, Trap};

/// How the disk treats a sync.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Health {
    Healthy,
    /// Each sync takes this long, in real time.
    Slow(Duration),
    Stalled,
    Failing,
}

/// A sync that has not been answered. It makes nothing durable until it is.
struct PendingSync {
    id: u64,
    scope: SyncScope,
    since: Instant,
}

pub struct Syncs {
    listener: Listener,
    health: Health,
    held: VecDeque<PendingSync>,
    /// How many syncs the current health has affected.
    pub affected: usize,
    /// The patterns of the files that are on a full disk.
    pub full_files: Vec<GlobMatcher>,
    /// How many writes have been refused since a disk last became full.
    pub refused_writes: usize,
    /// Why the durable view may lack something, so that a loss of power would be unfair.
    pub tracking_error: Option<String>,
    /// Whether a file has ever been opened so that its writes sync themselves.
    has_opened_synced: bool,
    pub traps: Traps,
}

impl Syncs {
    pub fn intercept(with_writes: bool, with_sockets: bool) -> Result<Self> {
        Ok(Self {
            listener: Listener::install(with_writes, with_sockets)?,
            traps: Traps::default(),
            full_files: Vec::new(),
            refused_writes: 0,
            health: Health::Healthy,
            held: VecDeque::new(),
            affected: 0,
            tracking_error: None,
            has_opened_synced: false,
        })
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.listener.source()
    }

    /// The new health also applies to the syncs that are pending.
    pub fn set_health(&mut self, health: Health, stores: &mut Stores) {
        self.held.retain(|held| self.listener.is_waiting(held.id));
        (self.health, self.affected) = (health, self.held.len());
        self.tick(stores);
    }

    /// Receives one intercepted call. The source must be readable.
    pub fn receive(&mut self, stores: &mut Stores, watchdog: Option<&mut Watchdog>) {
        if let Some(notification) = self.listener.receive().filter(|it| !self.traps.catch(it, stores)) {
            self.handle(notification, stores, watchdog);
        }
    }

    pub fn trap(
        &mut self,
        request: TrapRequest,
        stores: &mut Stores,
        mut watchdog: Option<&mut Watchdog>,
    ) -> Result<Vec<SeenCall>> {
        let released = match request {
            TrapRequest::Arm(trap) => return self.traps.arm(trap).map(|()| Vec::new()),
            TrapRequest::TakeSeen => return Ok(self.traps.seen.replace(Vec::new()).unwrap_or_default()),
            TrapRequest::Pass => Vec::from_iter(self.traps.pass(stores)),
            TrapRequest::Release => std::mem::take(&mut self.traps.kept),
            TrapRequest::Disarm => {
                self.traps.disarm();
                Vec::from_iter(self.traps.caught.take())
            }
            TrapRequest::Keep => {
                self.traps.disarm();
                self.traps.kept.extend(self.traps.caught.take());
                Vec::new()
            }
            TrapRequest::Fail => {
                if let (Some(Trap { call, resets, .. }), Some(HeldCall::Pending(caught))) =
                    (self.traps.disarm(), self.traps.caught.take())
                {
                    let reply = match (call, DiskCall::read(&caught, stores, &[])) {
                        (Syscall::Sync, Ok(DiskCall::Sync(scope))) => fail(scope, stores),
                        (Syscall::Sync | Syscall::Write | Syscall::Rename, _) => {
                            FilterReply::Fail(Errno::EIO)
                        }
                        _ if resets => match shut_down(&caught) {
                            // A thread that was killed meanwhile has no socket.
                            Err(error) if self.listener.is_waiting(caught.id) => return Err(error),
                            _ => FilterReply::Fail(Errno::ECONNRESET),
                        },
                        (Syscall::Send, _) => FilterReply::Fail(Errno::ENOBUFS),
                        (Syscall::Receive, _) => FilterReply::Fail(Errno::ENOMEM),
                    };
                    self.listener.reply(caught.id, reply);
                }
                Vec::new()
            }
        };
        for held in released {
            match held {
                HeldCall::Synced(id, reply) => self.listener.reply(id, reply),
                // A thread that was killed meanwhile can no longer be inspected.
                HeldCall::Pending(call) if !self.listener.is_waiting(call.id) => {}
                HeldCall::Pending(call) => self.handle(call, stores, watchdog.as_deref_mut()),
            }
        }
        Ok(Vec::new())
    }

    fn handle(
        &mut self,
        notification: libc::seccomp_notif,
        stores: &mut Stores,
        watchdog: Option<&mut Watchdog>,
    ) {
        let outcome = match DiskCall::read(&notification, stores, &self.full_files) {
            Ok(DiskCall::RefusedWrite) => {
                self.refused_writes += 1;
                return self.listener.reply(notification.id, FilterReply::Fail(Errno::ENOSPC));
            }
            Ok(DiskCall::WatchdogControl) => {
                let reply = watchdog.and_then(|watchdog| watchdog.control(&notification).ok());
                return self.listener.reply(notification.id, reply.unwrap_or(FilterReply::Proceed));
            }
            Ok(DiskCall::Sync(scope)) => {
                self.affected += 1;
                self.has_opened_synced |= matches!(scope, SyncScope::OpenSynced(..));
                let sync = PendingSync { id: notification.id, scope, since: Instant::now() };
                return self.held.push_back(sync);
            }
            Ok(DiskCall::RenameOrLink) => stores.each(|store| store.catch_up()),
            Ok(DiskCall::Other) => Ok(()),
            Err(error) => Err(error),
        };
        // A thread that is being killed cannot be inspected, but its sync never returns, so nothing is missed.
        if let (Err(error), None) = (outcome, &self.tracking_error)
            && self.listener.is_waiting(notification.id)
        {
            let name = proc::text(notification.pid, "comm");
            self.tracking_error = Some(format!("the syncs of `{}` cannot be followed: {error}", name.trim()));
        }
        self.listener.reply(notification.id, FilterReply::Proceed);
    }

    /// Answers the syncs that are due. Returns how soon the next will be.
    pub fn tick(&mut self, stores: &mut Stores) -> Option<Duration> {
        let delay = match self.health {
            Health::Healthy | Health::Failing => Duration::ZERO,
            Health::Slow(delay) => delay,
            Health::Stalled => return None,
        };
        while let Some(held) = self.held.pop_front_if(|held| held.since.elapsed() >= delay) {
            if !self.listener.is_waiting(held.id) {
                continue;
            }
            let reply = match self.health {
                Health::Failing => fail(held.scope, stores),
                _ => self.complete(held.scope, stores),
            };
            if !self.traps.catch_after_sync(held.id, reply) {
                self.listener.reply(held.id, reply);
            }
        }
        self.held.front().map(|held| delay.saturating_sub(held.since.elapsed()))
    }

    /// Returns why a stalled or failing disk misses a program, if it does. No filter can pick out synchronous writes.
    pub fn untracked_writer(&self, stores: &Stores) -> Option<String> {
        let mut processes = proc::processes().ok().filter(|_| self.has_opened_synced)?;
        processes.find_map(|(pid, process)| {
            let path = numbered(&process.join("fd")).ok()?.find_map(|(fd, link)| {
                let info = proc::text(pid, &format!("fdinfo/{fd}"));
                let flags = i32::from_str_radix(field(&info, "flags:")?, 8).ok()?;
                let syncs = flags & libc::O_DSYNC != 0 && flags & libc::O_ACCMODE != libc::O_RDONLY;
                let path = std::fs::read_link(&link).ok()?;
                (syncs && link.is_file() && stores.locate(None, &path).is_some()).then_some(path)
            })?;
            let (name, path) = (proc::text(pid, "comm"), path.display());
            Some(format!(
                "`{}` has {path} open with O_SYNC or O_DSYNC, and such writes never hang or fail",
                name.trim()
            ))
        })
    }

    fn complete(&mut self, scope: SyncScope, stores: &mut Stores) -> FilterReply {
        // The kernel knows what else can be wrong with a call. A real `sync` would flush the host's disks.
        let is_global = matches!(scope, SyncScope::Everything | SyncScope::FileSystem(_));
        let outcome = match scope {
            SyncScope::Ranges(ranges) => ranges.into_iter().try_for_each(|(id, file, range)| {
                stores.get(id).copies().sync(&file, range).and_then(|()| stores.get(id).commit())
            }),
            SyncScope::FileSystem(id) => stores.get(id).sync_all(),
            SyncScope::Everything => stores.each(|store| store.sync_all()),
            SyncScope::OpenSynced(id, path) => stores.get(id).copies().write_through(path),
            SyncScope::WriteSynced(id, file) => stores.get(id).copies().write_through_file(file),
        };
        if let Err(error) = outcome {
            self.tracking_error
                .get_or_insert(format!("the node's files could not be read at a sync: {error}"));
        }
        if is_global { FilterReply::Succeed } else { FilterReply::Proceed }
    }
}

/// A failed sync of a file drops what it should have written. A failed sync of a whole file system drops nothing, since
/// on Linux each file's next sync would then report the loss.
fn fail(scope: SyncScope, stores: &mut Stores) -> FilterReply {
    if let SyncScope::Ranges(ranges) = scope {
        for (id, file, range) in ranges {
            // The only file that cannot be written is a program that is running.
            _ = stores.get(id).copies().drop_unsynced(&file, range);
        }
    }
    FilterReply::Fail(Errno::EIO)
}
