//! The driver: one long-lived helper that answers every client, in JSON lines. `docs/drivers.md` has the protocol.
//!
//! One that dies, hangs or prints nonsense is started again. What it owed is unknown, and held against no node.

use std::collections::{BTreeMap, HashMap};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

use super::{Call, NoReply};
use crate::agent::protocol::{DRIVER_SOCKET, Request};
use crate::journal::Shortage;
use crate::model::{duration, text};
use crate::runtime::Remote;
use crate::workload::{self, Reply};

const LONGEST_LINE_BYTES: u64 = 64 << 20;

/// For how long a driver that has started may answer nothing at all, besides a request's own time.
const SILENCE: Duration = Duration::from_secs(3);

const RESTART_PAUSE: Duration = Duration::from_millis(250);

/// The answer and the length of its line, or what became of the driver.
type Answer = Result<(Value, usize), String>;

enum Job {
    Ask { request: Value, timeout: Duration, answer: oneshot::Sender<Answer> },
    Close { client: u64 },
}

pub struct Driver {
    jobs: mpsc::UnboundedSender<Job>,
    next_client: AtomicU64,
    start_up: Arc<StartUp>,
}

/// A driver may be slow to start, and no time-out runs until it has.
struct StartUp {
    is_over: AtomicBool,
    limit: Duration,
}

impl StartUp {
    /// How much longer than usual an answer may take now.
    fn allowance(&self) -> Duration {
        if self.is_over.load(Ordering::Relaxed) { Duration::ZERO } else { self.limit }
    }
}

/// One client's standing with the driver, which is told when it ends.
pub struct Client {
    number: u64,
    jobs: mpsc::UnboundedSender<Job>,
}

impl Drop for Client {
    fn drop(&mut self) {
        _ = self.jobs.send(Job::Close { client: self.number });
    }
}

impl Driver {
    /// Starts the program in the container of `remote`. It has `limit` for its first answer.
    pub async fn start(remote: Arc<Remote>, limit: Duration) -> Result<Self> {
        let listener =
            std::os::unix::net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(DRIVER_SOCKET)?)
                .context("cannot listen for the driver")?;
        listener.set_nonblocking(true)?;
        let (jobs, queue) = mpsc::unbounded_channel();
        let start_up = Arc::new(StartUp { is_over: AtomicBool::new(false), limit });
        let keeper = Keeper {
            start_up: start_up.clone(),
            remote,
            listener: UnixListener::from_std(listener)?,
            queue,
            next_id: 0,
        };
        let wire = keeper.launch().await?;
        tokio::spawn(keeper.keep(wire));
        Ok(Self { jobs, next_client: AtomicU64::new(0), start_up })
    }
}

pub async fn exchange(
    kept: &mut Option<Client>,
    arguments: &BTreeMap<String, String>,
    call: &Call<'_>,
) -> Result<Reply, NoReply> {
    let (workload, member) = (&call.shared.workload, call.member());
    let driver = call.shared.driver.as_ref().expect("a workload that asks a driver has one");
    let client = kept.get_or_insert_with(|| Client {
        number: driver.next_client.fetch_add(1, Ordering::Relaxed),
        jobs: driver.jobs.clone(),
    });
    let timeout = call.request.timeout.div_f64(workload.speed);
    let mut request = json!({
        "f": call.request.purpose,
        "client": client.number,
        "node": {"name": member.name, "index": member.index, "ip": member.ip},
        "group": workload.groups.get(call.group),
        "value": call.arguments.value,
        "args": arguments,
        "timeout_ms": timeout.as_millis(),
    });
    if let Some(key) = call.arguments.key {
        (request["key"], request["expected"]) = (key.into(), call.arguments.expected.into());
    }
    let (answer, answered) = oneshot::channel();
    _ = driver.jobs.send(Job::Ask { request, timeout, answer });
    // The wait outlasts the time-out, so that the driver can report that itself.
    let wait = timeout + (timeout / 2).max(Duration::from_millis(500)) + driver.start_up.allowance();
    let answered = tokio::time::timeout(wait, answered).await.ok().and_then(Result::ok);
    let overdue = "the driver did not answer a request within its `timeout_ms`; have it flush each line, and report an `error` by then";
    let (answer, length) = answered.unwrap_or(Err(overdue.to_owned())).map_err(NoReply::unhelped)?;
    let error = Some(&answer["error"]).filter(|error| !error.is_null());
    match error.map(|error| text::excerpt(&error.as_str().map_or_else(|| error.to_string(), Into::into), 300))
    {
        _ if length > call.room() => Err(NoReply::too_large(call.room())),
        // After a request was sent, such words may be the node's own.
        Some(why) if answer["sent"] == false => {
            Err(NoReply::unsent(&why).or_short_of(Shortage::named_in(&why)))
        }
        Some(why) => Err(NoReply::lost(why)),
        None => Ok(Reply::driver(answer)),
    }
}

/// Keeps the program running, and passes lines both ways.
struct Keeper {
    remote: Arc<Remote>,
    listener: UnixListener,
    queue: mpsc::UnboundedReceiver<Job>,
    next_id: u64,
    start_up: Arc<StartUp>,
}

type Owed = HashMap<u64, oneshot::Sender<Answer>>;

impl Keeper {
    async fn launch(&self) -> Result<UnixStream> {
        self.start_up.is_over.store(false, Ordering::Relaxed);
        if let Err(error) = self.remote.order(&Request::Start(None)).await {
            // The agent connects before it starts the program. That connection must not pass for the next one's.
            _ = tokio::time::timeout(RESTART_PAUSE, self.listener.accept()).await;
            return Err(error);
        }
        Ok(self.listener.accept().await?.0)
    }

    async fn keep(mut self, first: UnixStream) {
        let mut wire = Ok(first);
        loop {
            let mut owed = Owed::new();
            let mut why = match wire {
                Ok(wire) => {
                    let Some(why) = self.serve(wire, &mut owed).await else { return };
                    why
                }
                Err(error) => format!("{error:#}"),
            };
            _ = self.remote.order(&Request::Crash(None)).await;
            if let Some(line) = self.remote.last_lines().pop() {
                why += &format!("; the last line of its log is: {}", text::excerpt(&line, 200));
            }
            owed.into_values().for_each(|answer| _ = answer.send(Err(why.clone())));
            let refuse = async {
                while let Some(job) = self.queue.recv().await {
                    if let Job::Ask { answer, .. } = job {
                        _ = answer.send(Err(why.clone()));
                    }
                }
            };
            if tokio::time::timeout(RESTART_PAUSE, refuse).await.is_ok() {
                return;
            }
            wire = self.launch().await;
        }
    }

    /// Returns what is wrong with the program, or nothing once the clients have gone.
    async fn serve(&mut self, wire: UnixStream, owed: &mut Owed) -> Option<String> {
        let (source, mut sink) = wire.into_split();
        let mut source = BufReader::new(source).take(LONGEST_LINE_BYTES);
        let (mut line, mut outbox) = (Vec::new(), Vec::new());
        // When it was first asked something since its last answer, and how long that may take.
        let mut unheard: Option<(Instant, Duration)> = None;
        loop {
            tokio::select! {
                biased;
                _ = source.read_until(b'\n', &mut line) => {
                    if let Err(why) = deliver(&line, source.limit() == 0, owed) {
                        return Some(why);
                    }
                    self.start_up.is_over.store(true, Ordering::Relaxed);
                    source.set_limit(LONGEST_LINE_BYTES);
                    (line, unheard) = (Vec::new(), None);
                    tokio::task::consume_budget().await;
                }
                written = sink.write(&outbox), if !outbox.is_empty() => drop(outbox.drain(..written.unwrap_or(outbox.len()))),
                job = self.queue.recv() => {
                    let request = match job? {
                        Job::Close { client } => json!({"f": "close", "client": client}),
                        Job::Ask { mut request, timeout, answer } => {
                            self.next_id += 1;
                            request["id"] = self.next_id.into();
                            owed.insert(self.next_id, answer);
                            unheard.get_or_insert((Instant::now(), timeout + SILENCE + self.start_up.allowance()));
                            request
                        }
                    };
                    outbox.extend(format!("{request}\n").bytes());
                    owed.retain(|_, answer| !answer.is_closed());
                    if let Some((_, limit)) = unheard.filter(|(since, limit)| since.elapsed() > *limit) {
                        return Some(format!("the driver answered nothing for {}; see that it flushes each line", duration::rounded(limit)));
                    }
                }
            }
        }
    }
}

/// Hands a line to whoever waits for it.
fn deliver(line: &[u8], is_endless: bool, owed: &mut Owed) -> Result<(), String> {
    if is_endless {
        return Err(format!("the driver printed a line longer than {} MiB", LONGEST_LINE_BYTES >> 20));
    }
    if !line.ends_with(b"\n") {
        return Err("the driver ended".to_owned());
    }
    if !workload::is_parsable(line) {
        return Err("the driver printed a line with too many values to read as JSON".to_owned());
    }
    let answer = serde_json::from_slice::<Value>(line).unwrap_or_default();
    let id = answer["id"].as_u64().ok_or_else(|| {
        format!(
            "the driver printed `{}`, which is no JSON object with an `id`; print all else to standard error",
            text::excerpt_of_bytes(line.trim_ascii(), 80)
        )
    })?;
    _ = owed.remove(&id).map(|waiting| waiting.send(Ok((answer, line.len()))));
    Ok(())
}
