//! The clients of one stream, node and group. New operations start while earlier ones hang, up to a limit.

use std::collections::VecDeque;
use std::sync::Arc;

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
    // Nodes begin at different keys.
    let mut sequence = position as u64;
    let mut send = |mut session: Session| {
        sequence += 1;
        let context = context.clone();
        async move {
            if let Some((kind, request)) = stream.operation(&context, group, sequence) {
                let (completion, _) = session.perform(kind, request).await;
                let Arguments { key, value, .. } = kind.arguments();
                let seen = value.or_else(|| completion.value?.as_u64());
                if let (Phase::Ok, Some(key), Some(seen)) = (completion.phase, key, seen) {
                    context.last_seen.lock().expect("no holder panics").insert((group, key), seen);
                }
            }
            session
        }
    };
    let mut sent = 0;
    loop {
        // While operations hang, space the next ones so that the clients last until the first times out.
        let spacing = request.timeout / (CLIENTS - RESERVE) as u32;
        let pause = if open.len() > 1 { request.every.max(spacing) } else { request.every };
        tokio::select! {
            command = commands.recv() => match command {
                Some(Burst) => {
                    for session in idle.split_off(idle.len().saturating_sub(RESERVE)) {
                        open.spawn(send(session));
                    }
                }
                None => break,
            },
            Some(Ok(session)) = open.join_next() => {
                if session.connected { idle.push_back(session) } else { idle.push_front(session) }
            }
            () = clock.sleep(pause.saturating_sub(clock.since(sent))), if idle.len() > RESERVE => {
                sent = clock.now();
                open.extend(idle.pop_front().map(&mut send));
            }
        }
    }
    open.join_all().await;
}
