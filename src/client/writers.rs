//! The writers of one node and one group. Writes go on while earlier ones hang, up to a cap.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Shared;
use super::session::{Errand, Session};

/// The most writes that are open at one node at a time, the reserve included.
const WRITERS: usize = 16;

/// Writers that keep an open connection for [`Command::Burst`]. After a long pause the others have
/// timed out, and a write on a new connection would reach the node only after it has learnt the news.
const RESERVE: usize = 4;

pub enum Command {
    /// Write now, on every connection in reserve.
    Burst,
}

/// Writes to the node at `position` until `commands` closes, then waits for the open writes.
pub async fn run(
    shared: Arc<Shared>,
    position: usize,
    group: usize,
    mut commands: mpsc::UnboundedReceiver<Command>,
) {
    let Some(request) = &shared.workload.write else { return };
    let clock = shared.journal.clock;
    // Those without a connection are at the front, and the most recently answered at the back.
    let mut idle: VecDeque<Session> = (0..WRITERS).map(|_| Session::new(&shared, position, group)).collect();
    let mut open = JoinSet::new();
    let write = |mut session: Session| {
        let shared = shared.clone();
        async move {
            if let Some(request) = &shared.workload.write {
                session.perform(Errand::Add(shared.new_value()), request).await;
            }
            session
        }
    };
    let mut sent = 0;
    loop {
        // While writes hang, space the next ones so that the writers last until the first times out.
        let spacing = request.timeout / (WRITERS - RESERVE) as u32;
        let pause = if open.len() > 1 { request.every.max(spacing) } else { request.every };
        tokio::select! {
            command = commands.recv() => match command {
                Some(Command::Burst) => {
                    for session in idle.split_off(idle.len().saturating_sub(RESERVE)) {
                        open.spawn(write(session));
                    }
                }
                None => break,
            },
            Some(Ok(session)) = open.join_next() => {
                if session.connected { idle.push_back(session) } else { idle.push_front(session) }
            }
            () = clock.sleep(pause.saturating_sub(clock.since(sent))), if idle.len() > RESERVE => {
                sent = clock.now();
                open.extend(idle.pop_front().map(write));
            }
        }
    }
    open.join_all().await;
}
