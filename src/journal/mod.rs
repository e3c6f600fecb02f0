//! A run's one stream of events. It stamps each, shows it to the observer, and sends it to the launcher.

mod clock;
mod message;
mod shortage;

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use serde::Serialize;
use tokio::sync::{broadcast, watch};

use crate::fault::{Change, Event, FaultKind};
use crate::history::{Completion, Note, Operation, Record, Remark};
use crate::model::Node;
use crate::observer::{Line, Observer};

pub use clock::Clock;
pub use message::{Exchange, Fate, Message, Progress, print_messages};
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
    /// Starts the run's clock. The receiver gets everything that is recorded.
    pub fn start(observer: Observer, speed: f64) -> (Self, mpsc::Receiver<Message>) {
        let (messages, queue) = mpsc::channel();
        let journal = Self {
            clock: Clock::start(speed),
            observer: watch::Sender::new(observer),
            stopping: watch::Sender::new(false),
            power_losses: broadcast::Sender::new(16),
            failure: Arc::default(),
            messages,
        };
        (journal, queue)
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

    /// Records that a change begins, and gives it its id.
    pub fn begin(&self, change: Change) -> Arc<Change> {
        let change = Arc::new(Change { id: self.observer.borrow().last_change + 1, ..change });
        self.record(Event::Began(&change), &change, None);
        change
    }

    /// Records how a change went.
    pub fn end(&self, change: &Change, completion: impl Into<Completion>) {
        let completion = completion.into();
        self.record(Event::Ended { change, landed: completion.landed }, change, Some(&completion));
        if change.kind() == Some(FaultKind::PowerLoss) {
            _ = self.power_losses.send(change.nodes.clone());
        }
    }

    fn record(&self, event: Event, change: &Change, completion: Option<&Completion>) {
        self.observer.send_modify(|observer| observer.apply(event));
        self.append(
            &self.look(|seen, now| Record::of_change(now, change, completion, &seen.state, seen.failover)),
        );
    }

    /// Waits for the node's next power loss.
    pub async fn power_loss_of(&self, node: &Node) {
        let mut losses = self.power_losses.subscribe();
        while !losses.recv().await.is_ok_and(|nodes| nodes.contains(node)) {}
    }

    pub fn note(&self, note: Note) {
        let time = self.clock.now();
        self.append(&Record::of_note(time, &note));
        self.observer.send_modify(|observer| observer.take_note(time, &note));
    }

    /// Records that a wait has reached its limit.
    pub fn unmet(&self, note: String) {
        self.note(Note::Unmet(Remark::new(Vec::new(), note)));
    }

    /// Records a line of a program's output.
    pub fn log(&self, node: Node, program: String, text: String) {
        let time = self.clock.now();
        self.observer.send_modify(|observer| {
            observer.see_log_line(Line { time, node: node.clone(), text: text.clone() })
        });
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

    /// Waits until the observer sees something, but for at most `limit`, and not once the run is stopping.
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
