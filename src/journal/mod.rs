//! A run's one stream of events. It stamps each, shows it to the observer, and sends it to the launcher.

mod clock;
mod message;
mod shortage;

use std::io::{BufWriter, Write};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use serde::Serialize;
use tokio::sync::{broadcast, watch};

use crate::fault::FaultKind;
use crate::history::{Action, Detail, Operation, Phase, Record};
use crate::model::Node;
use crate::observer::{Line, Observer};

pub use clock::Clock;
pub use message::{Exchange, Fate, Message, Progress};
pub use shortage::{Shortage, allow_open_files};

/// A handle to the stream.
#[derive(Clone, Debug)]
pub struct Journal {
    pub clock: Clock,
    observer: watch::Sender<Observer>,
    stopping: watch::Sender<bool>,
    /// The nodes of each power loss.
    power_losses: broadcast::Sender<Vec<Node>>,
    failure: Arc<OnceLock<String>>,
    messages: mpsc::Sender<Message>,
}

impl Journal {
    /// Starts the clock, and a thread that writes to standard output up to [`Message::Over`].
    /// A slow launcher therefore never delays a client.
    pub fn start(observer: Observer, speed: f64) -> (Self, JoinHandle<std::io::Result<()>>) {
        let (messages, queue) = mpsc::channel::<Message>();
        let writer = std::thread::spawn(move || {
            let mut out = BufWriter::with_capacity(64 << 10, std::io::stdout().lock());
            loop {
                for message in queue.try_iter() {
                    message.write_to(&mut out)?;
                    if matches!(message, Message::Over { .. }) {
                        return out.flush();
                    }
                }
                out.flush()?;
                // Batches spare the machine a wake-up of two threads for every event.
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        let (observer, stopping) = (watch::Sender::new(observer), watch::Sender::new(false));
        let power_losses = broadcast::Sender::new(16);
        (
            Self {
                clock: Clock::start(speed),
                observer,
                stopping,
                power_losses,
                failure: Arc::default(),
                messages,
            },
            writer,
        )
    }

    pub fn send(&self, message: Message) {
        // The writer stops early only when the launcher has gone, and that ends the controller.
        let _ = self.messages.send(message);
    }

    fn append(&self, event: &impl Serialize) {
        self.send(Message::Event(serde_json::value::to_raw_value(event).expect("events are plain data")));
    }

    /// Records an invocation.
    pub fn invoke(&self, invocation: &Operation) {
        self.append(invocation);
    }

    /// Records the completion of an operation that was invoked at `invoked`.
    pub fn complete(&self, invoked: u64, completion: &Operation) {
        self.append(completion);
        self.observer.send_modify(|observer| observer.see(invoked, completion));
    }

    pub fn show(&self, exchange: Exchange) {
        self.send(Message::Exchange(exchange));
    }

    /// Records a line of the nemesis.
    pub fn record(&self, phase: Phase, f: Action, value: Detail) {
        let record = Record { time: self.clock.now(), phase, f, value };
        self.append(&record);
        self.observer.send_modify(|observer| observer.note(&record));
        if phase != Phase::Invoke
            && f.fault_kind(record.value.what.as_deref(), None) == Some(FaultKind::PowerLoss)
        {
            _ = self.power_losses.send(record.value.nodes);
        }
    }

    /// Waits for the node's next power loss.
    pub async fn power_loss_of(&self, node: &Node) {
        let mut losses = self.power_losses.subscribe();
        while !losses.recv().await.is_ok_and(|nodes| nodes.contains(node)) {}
    }

    /// Records a note of the nemesis.
    pub fn note(&self, f: Action, nodes: Vec<Node>, note: String) {
        self.record(Phase::Info, f, Detail { nodes, note: Some(note), ..Detail::default() });
    }

    /// Records a line of a program's output.
    pub fn log(&self, node: Node, program: String, text: String) {
        let time = self.clock.now();
        self.observer
            .send_modify(|observer| observer.hear(Line { time, node: node.clone(), text: text.clone() }));
        self.send(Message::Log { time, node, program, text });
    }

    /// What the observer sees now.
    pub fn look<T>(&self, at: impl FnOnce(&Observer, u64) -> T) -> T {
        at(&self.observer.borrow(), self.clock.now())
    }

    /// Waits until the observer sees something.
    pub async fn until<T>(&self, seen: impl Fn(&Observer, u64) -> Option<T>) -> T {
        let mut changes = self.observer.subscribe();
        loop {
            if let Some(found) = self.look(&seen) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }

    /// The same, but for at most `limit`, and not once the run is stopping.
    pub async fn wait_for<T>(
        &self,
        limit: Duration,
        seen: impl Fn(&Observer, u64) -> Option<T>,
    ) -> Option<T> {
        self.unless_stopped(self.clock.within(limit, self.until(seen))).await.flatten()
    }

    /// Asks the run to stop. Waits end at once; a change to the cluster is finished first.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    /// Stops the run because it cannot go on. The first reason is the one that is kept.
    pub fn fail(&self, why: String) {
        _ = self.failure.set(why);
        self.stop();
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.get().cloned()
    }

    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    /// Runs `work` until it ends or the run is asked to stop.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut stopping = self.stopping.subscribe();
        tokio::select! {
            biased;
            _ = stopping.wait_for(|stopping| *stopping) => None,
            done = work => Some(done),
        }
    }
}
