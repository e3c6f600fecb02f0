//! Runs the driver: one long-lived program that answers every client, in JSON lines.
//!
//! A driver that dies, hangs or prints nonsense is restarted. Its pending requests have an unknown outcome, which
//! counts against no node.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot, watch};

use crate::agent::protocol::{DRIVER_SOCKET, ProcessRequest, Request};
use crate::model::{duration, text};
use crate::runtime::Remote;
use crate::transport::{DriverClient, is_parsable};

const MAX_LINE_BYTES: u64 = 64 << 20;

/// How long a running driver may answer nothing at all, on top of a request's own timeout.
const HANG_TIMEOUT: Duration = Duration::from_secs(3);

const RESTART_DELAY: Duration = Duration::from_millis(250);

/// The answer and the length of its line, or the reason why the driver failed.
type Answer = Result<(Value, usize), String>;

enum Message {
    Ask { request: Value, timeout: Duration, answer: oneshot::Sender<Answer> },
    Close { client: u64 },
}

/// The clients' handle to the task that supervises the driver.
pub struct DriverHandle {
    sender: mpsc::UnboundedSender<Message>,
    next_client: AtomicU64,
    /// A driver may be slow to start, so timeouts are extended by this much until its first answer.
    extra_time: watch::Receiver<Duration>,
}

pub struct Client {
    number: u64,
    driver: Arc<DriverHandle>,
}

impl DriverClient for Client {
    fn ask(&self, mut request: Value, timeout: Duration) -> BoxFuture<'_, Answer> {
        request["client"] = self.number.into();
        let (answer, answered) = oneshot::channel();
        _ = self.driver.sender.send(Message::Ask { request, timeout, answer });
        // The wait outlasts the timeout, so that the driver can report the timeout itself.
        let wait = timeout + (timeout / 2).max(Duration::from_millis(500)) + *self.driver.extra_time.borrow();
        Box::pin(async move {
            let answered = tokio::time::timeout(wait, answered).await.ok().and_then(Result::ok);
            let overdue = "the driver did not answer a request within its `timeout_ms`; have it flush each line, and report an `error` by then";
            answered.unwrap_or_else(|| Err(overdue.to_owned()))
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        _ = self.driver.sender.send(Message::Close { client: self.number });
    }
}

impl DriverHandle {
    /// Starts the driver in the container of `remote`. Its first answer may take up to `startup_timeout`.
    pub async fn start(remote: Arc<Remote>, startup_timeout: Duration) -> Result<Arc<Self>> {
        // A leading zero byte makes the address abstract.
        let listener =
            UnixListener::bind(format!("\0{DRIVER_SOCKET}")).context("cannot listen for the driver")?;
        let ((sender, queue), extra_time) = (mpsc::unbounded_channel(), watch::Sender::default());
        let driver = Self { sender, next_client: AtomicU64::new(0), extra_time: extra_time.subscribe() };
        let supervisor = Supervisor { remote, listener, queue, next_id: 0, extra_time, startup_timeout };
        let socket = supervisor.launch().await?;
        tokio::spawn(supervisor.run(socket));
        Ok(Arc::new(driver))
    }

    pub fn connect(self: &Arc<Self>) -> Client {
        Client { number: self.next_client.fetch_add(1, Ordering::Relaxed), driver: self.clone() }
    }
}

/// Keeps the driver running, and passes lines in both directions.
struct Supervisor {
    remote: Arc<Remote>,
    listener: UnixListener,
    queue: mpsc::UnboundedReceiver<Message>,
    next_id: u64,
    extra_time: watch::Sender<Duration>,
    startup_timeout: Duration,
}

type Pending = HashMap<u64, oneshot::Sender<Answer>>;

impl Supervisor {
    async fn launch(&self) -> Result<UnixStream> {
        self.extra_time.send_replace(self.startup_timeout);
        if let Err(error) = self.remote.request(&Request::Process(ProcessRequest::Start, None)).await {
            // The agent connects before it starts the program. Discard that connection, or the next launch would
            // accept it.
            _ = tokio::time::timeout(RESTART_DELAY, self.listener.accept()).await;
            return Err(error);
        }
        Ok(self.listener.accept().await?.0)
    }

    /// Returns once the clients have gone.
    async fn run(mut self, first: UnixStream) -> Option<()> {
        let mut socket = Ok(first);
        loop {
            let mut pending = Pending::new();
            let mut why = match socket {
                Ok(socket) => self.serve(socket, &mut pending).await?,
                Err(error) => format!("{error:#}"),
            };
            _ = self.remote.request(&Request::Process(ProcessRequest::Crash, None)).await;
            if let Some(line) = self.remote.last_lines().pop() {
                why += &format!("; the last line of its log is: {}", text::excerpt(&line, 200));
            }
            pending.into_values().for_each(|answer| _ = answer.send(Err(why.clone())));
            let refuse = async {
                while let Some(message) = self.queue.recv().await {
                    if let Message::Ask { answer, .. } = message {
                        _ = answer.send(Err(why.clone()));
                    }
                }
            };
            if tokio::time::timeout(RESTART_DELAY, refuse).await.is_ok() {
                return None;
            }
            socket = self.launch().await;
        }
    }

    /// Returns why the driver must be restarted, or `None` once the clients have gone.
    async fn serve(&mut self, socket: UnixStream, pending: &mut Pending) -> Option<String> {
        let (reader, mut writer) = socket.into_split();
        let mut reader = BufReader::new(reader).take(MAX_LINE_BYTES);
        let (mut line, mut outbox) = (Vec::new(), Vec::new());
        // When the first request since the last answer was sent, and how long the driver may take.
        let mut waiting_since: Option<(Instant, Duration)> = None;
        loop {
            tokio::select! {
                biased;
                _ = reader.read_until(b'\n', &mut line) => {
                    if let Err(why) = deliver(&line, reader.limit() == 0, pending) {
                        return Some(why);
                    }
                    self.extra_time.send_replace(Duration::ZERO);
                    reader.set_limit(MAX_LINE_BYTES);
                    (line, waiting_since) = (Vec::new(), None);
                    tokio::task::consume_budget().await;
                }
                written = writer.write(&outbox), if !outbox.is_empty() => drop(outbox.drain(..written.unwrap_or(outbox.len()))),
                message = self.queue.recv() => {
                    let request = match message? {
                        Message::Close { client } => json!({"f": "close", "client": client}),
                        Message::Ask { mut request, timeout, answer } => {
                            self.next_id += 1;
                            request["id"] = self.next_id.into();
                            pending.insert(self.next_id, answer);
                            waiting_since.get_or_insert((Instant::now(), timeout + HANG_TIMEOUT + *self.extra_time.borrow()));
                            request
                        }
                    };
                    outbox.extend(format!("{request}\n").bytes());
                    pending.retain(|_, answer| !answer.is_closed());
                    if let Some((_, limit)) = waiting_since.filter(|(since, limit)| since.elapsed() > *limit) {
                        return Some(format!("the driver answered nothing for {}; see that it flushes each line", duration::rounded(limit)));
                    }
                }
            }
        }
    }
}

/// Hands a line to the client that waits for it.
fn deliver(line: &[u8], is_too_long: bool, pending: &mut Pending) -> Result<(), String> {
    if is_too_long {
        return Err(format!("the driver printed a line longer than {} MiB", MAX_LINE_BYTES >> 20));
    }
    if !line.ends_with(b"\n") {
        return Err("the driver ended".to_owned());
    }
    if !is_parsable(line) {
        return Err("the driver printed a line with too many values to read as JSON".to_owned());
    }
    let answer = serde_json::from_slice::<Value>(line).unwrap_or_default();
    let id = answer["id"].as_u64().ok_or_else(|| {
        format!(
            "the driver printed `{}`, which is no JSON object with an `id`; print everything else to standard error",
            text::excerpt_of_bytes(line.trim_ascii(), 80)
        )
    })?;
    _ = pending.remove(&id).map(|waiting| waiting.send(Ok((answer, line.len()))));
    Ok(())
}
