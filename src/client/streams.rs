//! The clients of one stream, node and group. New operations start while earlier ones hang, up to a limit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::context::RunContext;
use super::op::OpKind;
use super::session::Session;
use crate::history::Phase;
use crate::transport::Arguments;
use crate::workload::{Request, Workload};

/// The number of clients in a stream, including the reserve. Each has at most one open operation.
const CLIENTS: usize = 16;

/// The number of clients that keep an open connection for [`Burst`]. After a long pause of the node the
/// other clients have timed out, and a request on a new connection would arrive only after the node has learnt that
/// it was deposed.
const RESERVE: usize = 4;

/// A node that has refused this many operations in a row is asked less often, but once in each failover at least.
/// That ends when it takes one, says that it leads, or changes its answer to the probe.
const REFUSALS: usize = 2;
const REFUSED_FACTOR: u32 = 8;

/// A sequence of operations that runs beside the others. Reads have their own stream, so that they continue at a node
/// where writes hang.
#[derive(Clone, Copy)]
pub enum Stream {
    Adds,
    Gets,
    Puts,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Adds, Self::Gets, Self::Puts];

    /// The request whose `every` sets the stream's rate, if the workload has this stream.
    pub fn request(self, workload: &Workload) -> Option<&Request> {
        match self {
            Self::Adds => workload.write.as_ref(),
            Self::Gets => Some(&workload.register.as_ref()?.read),
            Self::Puts => Some(&workload.register.as_ref()?.write),
        }
    }

    /// The time between two writes to the node at `position`, while a plan has changed it from the `usual`.
    fn changed_interval(self, context: &RunContext, position: usize, usual: Duration) -> Option<Duration> {
        context.changed_write_interval(position, usual).filter(|_| !matches!(self, Self::Gets))
    }

    /// The stream's operation with this sequence number. The keys take turns, and every other write of a key is a
    /// cas.
    pub fn operation(self, context: &RunContext, group: usize, sequence: u64) -> Option<(OpKind, &Request)> {
        let (request, register) = (self.request(&context.workload)?, context.workload.register.as_ref());
        let keys = register.map_or(1, |register| register.keys);
        let (key, is_odd) = (sequence % keys, sequence / keys % 2 == 1);
        Some(match self {
            Self::Adds => (OpKind::Add(context.new_value()), request),
            Self::Gets => (OpKind::Get { key }, request),
            Self::Puts => {
                let last_seen = context.last_seen.lock().ok()?.get(&(group, key)).copied();
                let cas = register?.cas.as_ref().filter(|_| is_odd).zip(last_seen);
                let (expected, value) = (cas.map(|(_, expected)| expected), context.new_value());
                (OpKind::Put { key, expected, value }, cas.map_or(request, |(cas, _)| cas))
            }
        })
    }
}

/// Tells a stream to send now, on every connection in reserve.
pub struct Burst;

/// Sends to the node at `position` until `commands` closes, then waits for the open operations.
pub async fn run(
    context: Arc<RunContext>,
    stream: Stream,
    position: usize,
    group: usize,
    mut commands: mpsc::UnboundedReceiver<Burst>,
) {
    let Some(request) = stream.request(&context.workload) else { return };
    let clock = context.journal.clock;
    // Sessions without a connection are at the front, and the most recently answered one is at the back.
    let mut idle: VecDeque<Session> = (0..CLIENTS).map(|_| Session::new(&context, position, group)).collect();
    let mut open = JoinSet::new();
    // Nodes begin at different keys. So do reads and writes, since a read beside a write of its key shows less.
    let mut sequence = position as u64 + u64::from(matches!(stream, Stream::Gets));
    let mut send = |mut session: Session| {
        sequence += 1;
        let context = context.clone();
        async move {
            let mut was_refused = false;
            if let Some((kind, request)) = stream.operation(&context, group, sequence) {
                let (completion, _) = session.perform(kind, request).await;
                let Arguments { key, value, .. } = kind.arguments();
                let seen = value.or_else(|| completion.value?.as_u64());
                if let (Phase::Ok, Some(key), Some(seen)) = (completion.phase, key, seen) {
                    context.last_seen.lock().expect("no holder panics").insert((group, key), seen);
                }
                was_refused = completion.phase == Phase::Fail;
            }
            (session, was_refused)
        }
    };
    let (mut sent, mut refusals) = (0, 0);
    loop {
        // While operations hang, space the next ones so that the clients last until the first times out.
        let spacing = request.timeout / (CLIENTS - RESERVE) as u32;
        let is_hanging = open.len() > 1;
        let time_left = || match stream.changed_interval(&context, position, request.every) {
            Some(every) => {
                every.max(if is_hanging { spacing } else { every }).saturating_sub(clock.since(sent))
            }
            None if is_hanging => request.every.max(spacing).saturating_sub(clock.since(sent)),
            None if context.has_won_since(position, group, sent) => {
                (request.every / 4).saturating_sub(clock.since(sent))
            }
            None if refusals >= REFUSALS && context.has_followed_since(position, group, sent) => {
                let factor = context.workload.failover.div_duration_f64(request.every) as u32;
                clock.until_tick(sent, request.every * factor.clamp(1, REFUSED_FACTOR))
            }
            None => clock.until_tick(sent, request.every),
        };
        tokio::select! {
            command = commands.recv() => match command {
                Some(Burst) => {
                    for session in idle.split_off(idle.len().saturating_sub(RESERVE)) {
                        open.spawn(send(session));
                    }
                }
                None => break,
            },
            Some(Ok((session, was_refused))) = open.join_next() => {
                refusals = if was_refused { refusals + 1 } else { 0 };
                if session.connected { idle.push_back(session) } else { idle.push_front(session) }
            }
            () = context.journal.sleep_while_undisturbed(time_left), if idle.len() > RESERVE => {
                sent = clock.now();
                // The reserve takes turns with one more client, so that no more connections are open than it needs.
                open.extend(idle.remove(idle.len() - RESERVE - 1).map(&mut send));
            }
        }
    }
    open.join_all().await;
}
