//! openraft's state machine: a set of numbers and some registers. It lives in memory, and is rebuilt at each start from the
//! last snapshot and the log.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use openraft::storage::RaftStateMachine;
use openraft::{
    BasicNode, EntryPayload, LogId, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StorageIOError,
    StoredMembership,
};
use serde::{Deserialize, Serialize};

use crate::{Entry, NodeId, StorageResult, Types};

type Members = StoredMembership<NodeId, BasicNode>;
type SnapshotData = Box<Cursor<Vec<u8>>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Add(u64),
    Put { key: String, value: u64 },
}

/// A snapshot is this, as JSON.
#[derive(Default, Serialize, Deserialize)]
pub struct State {
    applied: Option<LogId<NodeId>>,
    members: Members,
    pub items: BTreeSet<u64>,
    pub registers: BTreeMap<String, u64>,
}

#[derive(Clone)]
pub struct Store {
    dir: PathBuf,
    state: Arc<Mutex<State>>,
}

impl Store {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let store = Self { dir: dir.to_owned(), state: Arc::default() };
        if let Some(saved) = store.load()? {
            *store.state() = serde_json::from_slice(&saved)?;
        }
        Ok(store)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds the state")
    }

    fn load(&self) -> io::Result<Option<Vec<u8>>> {
        match fs::read(self.dir.join("snapshot")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    /// Replaces the snapshot on disk, so that a power loss leaves either the old one or the new one.
    fn save(&self, state: &State) -> io::Result<Snapshot<Types>> {
        let (data, new) = (serde_json::to_vec(state)?, self.dir.join("snapshot.new"));
        fs::write(&new, &data)?;
        File::open(&new)?.sync_all()?;
        fs::rename(new, self.dir.join("snapshot"))?;
        File::open(&self.dir)?.sync_all()?;
        snapshot(data)
    }
}

fn snapshot(data: Vec<u8>) -> io::Result<Snapshot<Types>> {
    let State { applied, members, .. } = serde_json::from_slice(&data)?;
    let meta =
        SnapshotMeta { last_log_id: applied, last_membership: members, snapshot_id: format!("{applied:?}") };
    Ok(Snapshot { meta, snapshot: Box::new(Cursor::new(data)) })
}

impl RaftStateMachine<Types> for Store {
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> StorageResult<(Option<LogId<NodeId>>, Members)> {
        let state = self.state();
        Ok((state.applied, state.members.clone()))
    }

    async fn apply<I: IntoIterator<Item = Entry>>(&mut self, entries: I) -> StorageResult<Vec<()>> {
        let mut state = self.state();
        let results = entries.into_iter().map(|entry| {
            state.applied = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(Command::Add(number)) => _ = state.items.insert(number),
                EntryPayload::Normal(Command::Put { key, value }) => _ = state.registers.insert(key, value),
                EntryPayload::Membership(members) => state.members = Members::new(state.applied, members),
            }
        });
        Ok(results.collect())
    }

    async fn get_current_snapshot(&mut self) -> StorageResult<Option<Snapshot<Types>>> {
        let current = self.load().and_then(|saved| saved.map(snapshot).transpose());
        Ok(current.map_err(|error| StorageIOError::read_snapshot(None, &error))?)
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> StorageResult<SnapshotData> {
        Ok(SnapshotData::default())
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMeta<NodeId, BasicNode>,
        data: SnapshotData,
    ) -> StorageResult<()> {
        let mut state = self.state();
        *state = serde_json::from_slice(data.get_ref())
            .map_err(|error| StorageIOError::read_snapshot(None, &error))?;
        self.save(&state).map_err(|error| StorageIOError::write_snapshot(None, &error))?;
        Ok(())
    }
}

impl RaftSnapshotBuilder<Types> for Store {
    async fn build_snapshot(&mut self) -> StorageResult<Snapshot<Types>> {
        Ok(self.save(&self.state()).map_err(|error| StorageIOError::write_snapshot(None, &error))?)
    }
}
