//! openraft's log store: the vote, the entries and the commit point. They are read from memory, and each
//! change goes to the write-ahead log first. Nothing is purged, so an entry's index is its position.

use std::io;
use std::ops::{Bound, RangeBounds};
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
    Truncate { length: usize },
    Commit(Option<LogId<NodeId>>),
}

struct State {
    journal: Journal,
    vote: Option<Vote<NodeId>>,
    entries: Vec<Entry>,
    committed: Option<LogId<NodeId>>,
}

impl State {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Append(entries) => self.entries.extend(entries),
            Change::Truncate { length } => self.entries.truncate(length),
            Change::Commit(committed) => self.committed = committed,
        }
    }
}

#[derive(Clone)]
pub struct Log(Arc<Mutex<State>>);

impl Log {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let (journal, changes) = Journal::open(dir)?;
        let mut state = State { journal, vote: None, entries: Vec::new(), committed: None };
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
        let state = self.state();
        let first = match range.start_bound() {
            Bound::Included(&index) => index as usize,
            Bound::Excluded(&index) => index as usize + 1,
            Bound::Unbounded => 0,
        };
        let entries = state.entries.iter().skip(first);
        Ok(entries.take_while(|entry| range.contains(&entry.log_id.index)).cloned().collect())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn get_log_state(&mut self) -> StorageResult<LogState<Types>> {
        let last_log_id = self.state().entries.last().map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id: None, last_log_id })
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
        self.save(Change::Truncate { length: since.index as usize })
    }

    async fn purge(&mut self, _: LogId<NodeId>) -> StorageResult<()> {
        unreachable!("snapshots are off")
    }
}
