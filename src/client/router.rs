//! A Redis Cluster client: it routes by a slot map, and follows MOVED and ASK.
//!
//! Each hop is an operation of its own, with the same value.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::context::RunContext;
use super::op::OpKind;
use super::session::Session;
use super::streams::Burst;
use crate::history::{Phase, Redirect};
use crate::transport::redis::{Refusal, slot};
use crate::transport::{Arguments, Query};
use crate::workload::{Request, Workload};

/// How many nodes one write is sent to before it counts as caught in a loop.
const MAX_HOPS: usize = 8;

/// The position of the node that serves each slot.
struct SlotMap<'a> {
    workload: &'a Workload,
    port: u16,
    owners: Vec<Option<usize>>,
}

impl<'a> SlotMap<'a> {
    fn new(workload: &'a Workload, port: u16) -> Self {
        Self { workload, port, owners: vec![None; slot::COUNT] }
    }

    /// The node that an address in a reply from `sender` refers to. Only candidates are written to.
    fn node(&self, sender: usize, host: &str, port: u16) -> Option<usize> {
        let named = || self.workload.position(self.workload.identify(host)?);
        if host.is_empty() { Some(sender) } else { named() }.filter(|_| port == self.port)
    }

    /// Updates the map from a reply to `CLUSTER SLOTS`.
    fn fill(&mut self, sender: usize, ranges: &Value) {
        for range in ranges.as_array().into_iter().flatten() {
            let number = |value: &Value| value.as_u64().and_then(|number| u16::try_from(number).ok());
            let owner = number(&range[2][1])
                .and_then(|port| self.node(sender, range[2][0].as_str().unwrap_or_default(), port));
            let (Some(first), Some(last)) = (number(&range[0]), number(&range[1])) else { continue };
            self.owners.get_mut(first.into()..=last.into()).unwrap_or_default().fill(owner);
        }
    }

    /// Where to go next, and whether to say `ASKING` there. Only `MOVED` changes the map, and only for its slot.
    fn follow(&mut self, sender: usize, refusal: &Refusal) -> Option<(usize, bool)> {
        let (slot, host, port) = refusal.to.as_ref()?;
        let node = self.node(sender, host, *port)?;
        if refusal.kind == Redirect::Moved {
            self.owners[usize::from(*slot)] = Some(node);
        }
        Some((node, refusal.kind == Redirect::Ask))
    }
}

struct Router<'a> {
    context: &'a Arc<RunContext>,
    request: &'a Request,
    group: usize,
    map: SlotMap<'a>,
    sessions: HashMap<usize, Session>,
}

/// Writes until `commands` closes, if the workload's writes have a route. Requests for bursts are ignored.
pub async fn run(context: Arc<RunContext>, group: usize, mut commands: mpsc::UnboundedReceiver<Burst>) {
    let workload = &*context.workload;
    let Some(request @ Request { query: Query::Redis(redis), .. }) = &workload.write else { return };
    if redis.route.is_none() {
        return;
    }
    let map = SlotMap::new(workload, redis.port());
    let mut router = Router { context: &context, request, group, map, sessions: HashMap::new() };
    // A node that is dead or cut off gives no redirect, so after a failure the next node is asked for the map.
    let mut seed_nodes =
        Vec::from_iter(context.candidates().map(|(position, _)| position)).into_iter().cycle();
    let mut needs_map = true;
    loop {
        let seed_node = seed_nodes.next().expect("a workload has a candidate");
        needs_map = router.write(seed_node, needs_map).await.is_none();
        // This client picks its own nodes, so it goes by the lowest rate of any.
        let every =
            |(position, _)| context.changed_write_interval(position, request.every).unwrap_or(request.every);
        let sent = context.journal.clock.now();
        let time_left = || {
            context
                .candidates()
                .map(every)
                .max()
                .unwrap_or_default()
                .saturating_sub(context.journal.clock.since(sent))
        };
        tokio::select! {
            biased;
            None = commands.recv() => return,
            () = context.journal.sleep_while_undisturbed(time_left) => {}
        }
    }
}

impl Router<'_> {
    fn session(&mut self, position: usize) -> &mut Session {
        self.sessions.entry(position).or_insert_with(|| Session::new(self.context, position, self.group))
    }

    /// Adds one value. Returns `None` unless the write was acknowledged.
    async fn write(&mut self, seed_node: usize, needs_map: bool) -> Option<()> {
        let (request, workload, value) = (self.request, &self.context.workload, self.context.new_value());
        let scope = workload.members[seed_node].scope_in(workload.groups.get(self.group));
        let scope = scope.with(json!({"value": value}));
        let Ok(Query::Redis(redis)) = scope.render_query(&request.query) else { return None };
        let slot = slot::of(redis.route.as_ref()?.as_str().as_bytes());
        if needs_map {
            let query = Query::Redis(redis.slot_map_request());
            let reply =
                self.session(seed_node).send(&query, request, Arguments::default(), false).await.ok()?;
            self.map.fill(seed_node, &reply.variables["reply"]);
        }
        let (mut node, mut is_asking) = (self.map.owners[usize::from(slot)].unwrap_or(seed_node), false);
        for hop in 1..=MAX_HOPS {
            let kind = OpKind::Hop { value, is_asking, is_last: hop == MAX_HOPS };
            let (completion, refusal) = self.session(node).perform(kind, request).await;
            if completion.phase == Phase::Ok {
                return Some(());
            }
            (node, is_asking) = self.map.follow(node, &refusal?)?;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::tests::example;

    #[test]
    fn moved_changes_one_slot_and_ask_changes_none() {
        let workload = example(3, "");
        let mut map = SlotMap::new(&workload, 6379);
        let ranges = json!([
            [0, 9, ["10.77.0.2", 6379, "id"]],
            [10, 19, ["", 6379]],
            [20, 99999, ["10.77.0.1", 6379]]
        ]);
        map.fill(2, &ranges);
        assert_eq!([0, 9, 10, 20].map(|slot| map.owners[slot]), [Some(1), Some(1), Some(2), None]);

        let refusal = |kind, host: &str, port| Refusal { kind, to: Some((5, host.to_owned(), port)) };
        assert_eq!(map.follow(1, &refusal(Redirect::Ask, "10.77.0.1", 6379)), Some((0, true)));
        assert_eq!(map.owners[5], Some(1));
        assert_eq!(map.follow(1, &refusal(Redirect::Moved, "10.77.0.3", 6379)), Some((2, false)));
        assert_eq!(map.owners[4..7], [Some(1), Some(2), Some(1)]);
        for (host, port) in [("10.77.0.9", 6379), ("10.77.0.1", 6380)] {
            assert_eq!(map.follow(1, &refusal(Redirect::Moved, host, port)), None);
        }
    }
}
