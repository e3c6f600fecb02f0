//! openraft's state machine: the set of numbers. It lives in memory, and openraft rebuilds it from the log
//! at each start. There are no snapshots.

use std::collections::BTreeSet;
use std::io::Cursor;
use std::sync::{Arc, Mutex, MutexGuard};

use openraft::storage::RaftStateMachine;
use openraft::{
    BasicNode, EntryPayload, LogId, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership,
};

use crate::{Entry, NodeId, StorageResult, Types};

type Members = StoredMembership<NodeId, BasicNode>;
type SnapshotData = Box<Cursor<Vec<u8>>>;

#[derive(Default)]
struct State {
    applied: Option<LogId<NodeId>>,
    members: Members,
    items: BTreeSet<u64>,
}

#[derive(Clone, Default)]
pub struct Set(Arc<Mutex<State>>);

impl Set {
    pub fn items(&self) -> BTreeSet<u64> {
        self.state().items.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics while it holds the set")
    }
}

impl RaftStateMachine<Types> for Set {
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
                EntryPayload::Normal(number) => _ = state.items.insert(number),
                EntryPayload::Membership(members) => state.members = Members::new(state.applied, members),
            }
        });
        Ok(results.collect())
    }

    async fn get_current_snapshot(&mut self) -> StorageResult<Option<Snapshot<Types>>> {
        Ok(None)
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> StorageResult<SnapshotData> {
        unreachable!("snapshots are off")
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMeta<NodeId, BasicNode>,
        _: SnapshotData,
    ) -> StorageResult<()> {
        unreachable!("snapshots are off")
    }
}

impl RaftSnapshotBuilder<Types> for Set {
    async fn build_snapshot(&mut self) -> StorageResult<Snapshot<Types>> {
        unreachable!("snapshots are off")
    }
}
