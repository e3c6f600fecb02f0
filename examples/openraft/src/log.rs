//! openraft's log store: the vote, the entries and the commit point. They are read from memory, and each
//! change goes to the write-ahead log first. A purge frees only memory: the file keeps growing.

use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{LogId, LogState, RaftLogReader, StorageIOError, Vote};
use serde::{Deserialize, Serialize};

use crate::journal::Journal;
use crate::{Entry, NodeId, StorageResult, Types};

#[derive(Serialize, Deserialize)]
enum Change {
    Vote(Vote<NodeId>),
    Append(Vec<Entry>),
    Truncate { length: u64 },
    Purge(LogId<NodeId>),
    Commit(Option<LogId<NodeId>>),
}

struct State {
    journal: Journal,
    vote: Option<Vote<NodeId>>,
    entries: Vec<Entry>,
    purged: Option<LogId<NodeId>>,
    committed: Option<LogId<NodeId>>,
}

impl State {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Append(entries) => self.entries.extend(entries),
            Change::Truncate { length } => self.entries.retain(|entry| entry.log_id.index < length),
            Change::Purge(last) => {
                self.entries.retain(|entry| entry.log_id.index > last.index);
                self.purged = Some(last);
            }
            Change::Commit(committed) => self.committed = committed,
        }
    }
}

#[derive(Clone)]
pub struct Log(Arc<Mutex<State>>);

impl Log {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let (journal, changes) = Journal::open(dir)?;
        let mut state = State { journal, vote: None, entries: Vec::new(), purged: None, committed: None };
        changes.into_iter().for_each(|change| state.apply(change));
        Ok(Self(Arc::new(Mutex::new(state))))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics while it holds the log")
    }

    #[expect(clippy::result_large_err, reason = "the error is openraft's")]
    fn save(&self, change: Change) -> StorageResult<()> {
        let mut state = self.state();
        state.journal.append(&change).map_err(|error| StorageIOError::write(&error))?;
        state.apply(change);
        Ok(())
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64>>(&mut self, range: R) -> StorageResult<Vec<Entry>> {
        Ok(self.state().entries.iter().filter(|entry| range.contains(&entry.log_id.index)).cloned().collect())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn get_log_state(&mut self) -> StorageResult<LogState<Types>> {
        let state = self.state();
        let last_log_id = state.entries.last().map(|entry| entry.log_id).or(state.purged);
        Ok(LogState { last_purged_log_id: state.purged, last_log_id })
    }

    async fn save_vote(&mut self, vote: &Vote<NodeId>) -> StorageResult<()> {
        self.save(Change::Vote(*vote))
    }

    async fn read_vote(&mut self) -> StorageResult<Option<Vote<NodeId>>> {
        Ok(self.state().vote)
    }

    // This method is optional, but reads need it: a restarted leader keeps leading in the same epoch, and
    // without its commit point would serve a set that lacks acknowledged numbers.
    async fn save_committed(&mut self, committed: Option<LogId<NodeId>>) -> StorageResult<()> {
        self.save(Change::Commit(committed))
    }

    async fn read_committed(&mut self) -> StorageResult<Option<LogId<NodeId>>> {
        Ok(self.state().committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: LogFlushed<Types>) -> StorageResult<()>
    where
        I: IntoIterator<Item = Entry>,
    {
        self.save(Change::Append(entries.into_iter().collect()))?;
        flushed.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, since: LogId<NodeId>) -> StorageResult<()> {
        self.save(Change::Truncate { length: since.index })
    }

    async fn purge(&mut self, last: LogId<NodeId>) -> StorageResult<()> {
        self.save(Change::Purge(last))
    }
}
