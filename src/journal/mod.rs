//! The journal timestamps a run's events, applies them to the observer, and sends them to the launcher.

mod clock;
mod message;
mod power;
mod tunnel;

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use serde::Serialize;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, Notify, broadcast, watch};

use crate::fault::{Change, FaultKind, StateEvent};
use crate::history::{Completion, Note, Operation, Record, Remark, WorkReport};
use crate::model::Node;
use crate::observer::{LogLine, Observer};

pub use clock::Clock;
pub use message::{Exchange, Message, Progress, ReplyKind, Response, print_messages};
pub use power::{PowerAction, PowerRequest};
pub use tunnel::{TunnelEvent, Tunnels};

const MAX_WORK_EVENTS: usize = 500_000;

/// A longer key cannot be cut short, since two jobs might then look like one that ran twice.
const MAX_KEY_BYTES: usize = 1024;

/// A handle that every part of the controller clones.
#[derive(Clone, Debug)]
pub struct Journal {
    pub clock: Clock,
    observer: watch::Sender<Observer>,
    stopping: watch::Sender<bool>,
    /// Wakes those that wait for [`Observer::disturbed_at`] to change.
    disturbances: Arc<Notify>,
    /// Announces the nodes of each power loss.
    power_losses: broadcast::Sender<Vec<Node>>,
    power_requests: UnboundedSender<PowerRequest>,
    power_queue: Arc<Mutex<UnboundedReceiver<PowerRequest>>>,
    failure: Arc<OnceLock<String>>,
    messages: mpsc::Sender<Message>,
}

impl Journal {
    /// Starts the run's clock. The receiver gets everything that is recorded.
    pub fn start(observer: Observer, speed: f64) -> (Self, mpsc::Receiver<Message>) {
        let (messages, queue) = mpsc::channel();
        let (power_requests, power_queue) = unbounded_channel();
        let journal = Self {
            power_requests,
            power_queue: Arc::new(power_queue.into()),
            clock: Clock::start(speed),
            observer: watch::Sender::new(observer),
            stopping: watch::Sender::new(false),
            disturbances: Arc::default(),
            power_losses: broadcast::Sender::new(16),
            failure: Arc::default(),
            messages,
        };
        (journal, queue)
    }

    pub fn send(&self, message: Message) {
        // The writer stops early only when the launcher has exited, which also ends the controller.
        let _ = self.messages.send(message);
    }

    fn append(&self, event: &impl Serialize) {
        self.send(Message::Event(serde_json::value::to_raw_value(event).expect("events are plain data")));
    }

    pub fn invoke(&self, invocation: &Operation) {
        self.append(invocation);
    }

    /// Records the completion of an operation that was invoked at `invoked`.
    pub fn complete(&self, invoked: u64, completion: &Operation) {
        self.append(completion);
        self.observe(|observer| observer.on_completion(invoked, completion));
    }

    /// Tells the observer something that the history does not record.
    pub fn observe(&self, update: impl FnOnce(&mut Observer)) {
        let before = self.observer.borrow().disturbed_at;
        self.observer.send_modify(update);
        if self.observer.borrow().disturbed_at != before {
            self.disturbances.notify_waiters();
        }
    }

    /// Sleeps for as long as `time_left` says. It is asked again after each change of the cluster or of an answer.
    pub async fn sleep_while_undisturbed(&self, time_left: impl Fn() -> Duration) {
        loop {
            let left = time_left();
            if left.is_zero() || self.clock.within(left, self.disturbances.notified()).await.is_none() {
                return;
            }
        }
    }

    /// Records that a change begins, and gives it its id.
    pub fn begin(&self, change: Change) -> Arc<Change> {
        let change = Arc::new(Change { id: self.observer.borrow().last_change + 1, ..change });
        self.record(StateEvent::Began(&change), &change, None);
        change
    }

    /// Records the outcome of a change.
    pub fn end(&self, change: &Change, completion: impl Into<Completion>) {
        let completion = completion.into();
        self.record(StateEvent::Ended { change, landed: completion.landed }, change, Some(&completion));
        use FaultKind::{AddressChange, PowerLoss, Reboot, TornWrites};
        if change.by.is_some()
            || matches!(change.kind(), Some(PowerLoss | TornWrites | Reboot | AddressChange))
        {
            _ = self.power_losses.send(change.nodes.clone());
        }
    }

    fn record(&self, event: StateEvent, change: &Change, completion: Option<&Completion>) {
        self.observe(|observer| observer.apply(self.clock.now(), event));
        let record =
            self.with_observer(|it, now| Record::of_change(now, change, completion, &it.state, it.failover));
        self.append(&record);
    }

    /// Waits for the node's next power loss.
    pub async fn power_loss_of(&self, node: &Node) {
        let mut losses = self.power_losses.subscribe();
        while !losses.recv().await.is_ok_and(|nodes| nodes.contains(node)) {}
    }

    /// Hands a request to the nemesis, which carries it out and records it.
    pub fn request_power(&self, request: PowerRequest) {
        _ = self.power_requests.send(request);
    }

    pub async fn next_power_request(&self) -> PowerRequest {
        self.power_queue.lock().await.recv().await.expect("the journal has a sender")
    }

    pub fn note(&self, note: Note) {
        let time = self.clock.now();
        self.append(&Record::of_note(time, &note));
        self.observe(|observer| observer.on_note(time, &note));
    }

    /// Records an event of a node's work. A flood of them ends the run, since each stays in the history.
    pub fn work(&self, report: WorkReport) {
        if report.key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES) {
            let node = report.node();
            return self
                .fail(format!("{node} reported work with a key of over {MAX_KEY_BYTES} bytes; shorten it"));
        }
        if self.observer.borrow().work.events < MAX_WORK_EVENTS {
            return self.note(Note::Work(report));
        }
        self.fail(format!(
            "the nodes reported over {MAX_WORK_EVENTS} events of their work; slow it down, or shorten the run"
        ));
    }

    /// Records that a wait has timed out.
    pub fn unmet(&self, note: String) {
        self.note(Note::Unmet(Remark::new(Vec::new(), note)));
    }

    /// Records a line of a program's output.
    pub fn log(&self, node: Node, program: String, text: String) {
        let time = self.clock.now();
        let line = LogLine { time, node: node.clone(), text: text.clone() };
        self.observer.send_modify(|observer| observer.on_log_line(line));
        self.send(Message::Log { time, node, program, text });
    }

    /// Calls `read` with the observer and the current time.
    pub fn with_observer<T>(&self, read: impl FnOnce(&Observer, u64) -> T) -> T {
        read(&self.observer.borrow(), self.clock.now())
    }

    /// Waits until `condition` returns a value, given the observer and the current time.
    pub async fn until<T>(&self, condition: impl Fn(&Observer, u64) -> Option<T>) -> T {
        let mut changes = self.observer.subscribe();
        loop {
            if let Some(found) = self.with_observer(&condition) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }

    /// Like [`Self::until`], but gives up after `limit`, or when the run is asked to stop.
    pub async fn wait_for<T>(
        &self,
        limit: Duration,
        condition: impl Fn(&Observer, u64) -> Option<T>,
    ) -> Option<T> {
        self.unless_stopped(self.clock.within(limit, self.until(condition))).await.flatten()
    }

    /// Asks the run to stop. Waits end at once, but a change to the cluster that has begun is completed.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    /// Stops the run because it cannot go on. Only the first reason is kept.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::ClusterState;
    use crate::history::WorkEvent;

    #[test]
    fn a_flood_of_work_or_a_long_key_ends_the_run_and_is_not_recorded() {
        for (events, key_bytes, advice) in
            [(MAX_WORK_EVENTS - 1, MAX_KEY_BYTES, "slow it down"), (0, MAX_KEY_BYTES + 1, "shorten it")]
        {
            let nodes = vec![Node::new("n1")];
            let state = ClusterState::new(nodes.clone(), nodes.clone(), 1);
            let (journal, messages) = Journal::start(Observer::new(state, &[], Duration::from_secs(1)), 1.0);
            journal.observe(|observer| observer.work.events = events);
            let report = |key_bytes| WorkReport {
                nodes: [nodes[0].clone()],
                event: WorkEvent::Begins,
                since: 0,
                key: Some("k".repeat(key_bytes)),
                process: None,
                is_batched: false,
                note: String::new(),
            };
            journal.work(report(MAX_KEY_BYTES));
            assert_eq!((messages.try_iter().count(), journal.failure()), (1, None));
            journal.work(report(key_bytes));
            assert_eq!(messages.try_iter().count(), 0);
            assert!(journal.failure().unwrap().contains(advice));
        }
    }
}
