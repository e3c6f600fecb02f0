//! From a workload's text and the user's choices to a [`Workload`], or to the first mistake.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::file::{self, File, ReadFrom, Table, Text, Variant};
use super::language::{Expression, Scope};
use super::pool::{Pool, node_count};
use super::request::Rules;
use super::{Command, FaultKind, Http, Image, Member, Request, Workload, member, params};
use crate::model::{Promise, Promises, duration, text};
use crate::source::{Mistake, Source};

/// What the command line changes in a workload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Choices {
    pub variant: Option<String>,
    pub settings: Vec<(String, String)>,
    pub nodes: Option<i64>,
    pub image: Option<String>,
    /// As `--promise` takes them.
    pub promises: Vec<String>,
    pub speed: Option<f64>,
}

/// What a listing shows of a workload.
#[derive(Debug)]
pub struct Outline {
    pub description: String,
    /// Names and descriptions.
    pub variants: Vec<(String, String)>,
}

impl Outline {
    pub fn of(source: &Source) -> Result<Self, Mistake> {
        let file: File = source.parse()?;
        let variants = file.variant.into_iter().map(|(name, variant)| (name, variant.description)).collect();
        Ok(Self { description: file.description, variants })
    }
}

impl Workload {
    /// Validates all of a workload.
    pub fn load(source: &Source, choices: &Choices) -> Result<Self, Mistake> {
        let file: File = source.parse()?;
        let plain = Variant::default();
        let variant =
            choices.variant.as_ref().map_or(Ok(&plain), |name| find_variant(source, &file, name))?;
        let count = match choices.nodes {
            Some(count) => node_count(&count).map_err(|why| Mistake(format!("--nodes: {why}")))?,
            None => source.take(variant.nodes.as_ref().unwrap_or(&file.nodes), node_count)?,
        };
        let failover =
            source.take(variant.failover.as_ref().unwrap_or(&file.failover), |text| period(text))?;
        // Before the nodes: a key that was added at the end of the file lands here, and seems missing there.
        let promises = promises(source, &file, variant, &choices.promises)?;
        let params = params::resolve(source, &file, variant, &choices.settings)?;
        let folder = source.folder_in_nodes.as_ref().or(source.folder.as_ref());
        let folder = folder.map_or("/".into(), |folder| folder.to_string_lossy());
        let shared = Scope::new(json!({"params": params, "workload": {"dir": folder}}));
        let image = choices.image.as_deref().map(Image::named).transpose();
        let image = image.map_err(|why| Mistake(text::printable(&format!("--image: {why}"))))?;
        let pools = Pool::all(source, &file, count)?;
        let mut members = member::lay_out(source, &pools, &shared, image.as_ref())?;

        for member in &mut members {
            let requests = Requests { source, failover, scopes: vec![member.scope.clone()] };
            let ready = pools.iter().find(|pool| pool.name() == member.pool).and_then(|pool| pool.ready);
            member.ready = ready.map(|ready| requests.ready(ready, &file.probe)).transpose()?.flatten();
        }
        let requests = Requests::to_candidates(&members, source, failover);
        let candidates = members.iter().filter(|member| member.is_candidate).count();
        let written = if variant.quorum.is_some() { &variant.quorum } else { &file.quorum };
        let quorum = source.take_optional(written, |count| quorum(*count, candidates))?;
        let commands = file.command.iter().map(|(name, command)| {
            let timeout =
                requests.period(&command.timeout)?.unwrap_or((failover * 10).max(Duration::from_secs(10)));
            Ok((name.clone(), Command::new(source, name, command, &members, timeout)?))
        });
        let commands: BTreeMap<String, Command> = commands.collect::<Result<_, Mistake>>()?;
        let tolerates = variant.tolerates.clone().or(file.tolerates.clone());
        Ok(Self {
            failover,
            speed: 1.0,
            params,
            promises,
            tolerates: tolerates.unwrap_or(vec![FaultKind::Network, FaultKind::Pause, FaultKind::Crash]),
            torn: file.torn,
            uses_folder: members.iter().any(|member| member.mentions(&folder))
                || commands.values().any(Command::uses_folder),
            commands,
            probe: requests.probe(&file.probe)?,
            write: file.write.as_ref().map(|write| requests.write(write)).transpose()?,
            read: file.read.as_ref().map(|read| requests.read(read)).transpose()?,
            reads_all: file.read.as_ref().is_some_and(|read| read.from == ReadFrom::All),
            ready_within: requests.ready_within(&pools)?,
            quorum: quorum.unwrap_or(candidates / 2 + 1),
            members,
        }
        .at_speed(choices.speed.unwrap_or(1.0)))
    }
}

fn find_variant<'a>(source: &Source, file: &'a File, name: &str) -> Result<&'a Variant, Mistake> {
    file.variant.get(name).ok_or_else(|| {
        let hint = text::suggest(name, file.variant.keys().map(String::as_str));
        Mistake(text::printable(&format!("{} has no variant `{name}`; {hint}", source.label)))
    })
}

fn quorum(count: i64, candidates: usize) -> Result<usize, String> {
    let valid = usize::try_from(count).ok().filter(|count| (1..=candidates).contains(count));
    valid.ok_or_else(|| {
        format!("a quorum is from 1 to {candidates}, the number of candidates, not {count}; leave it out for a majority")
    })
}

fn period(text: &str) -> Result<Duration, String> {
    match duration::parse(text)? {
        period if period < Duration::from_millis(1) => {
            Err(format!("`{text}` is too short; use at least `1ms`"))
        }
        period => Ok(period),
    }
}

fn promises(source: &Source, file: &File, variant: &Variant, chosen: &[String]) -> Result<Promises, Mistake> {
    for unused in file.variant.values() {
        promise(source, &unused.promises, &mut Promises::default())?;
    }
    let mut promises = Promises::default();
    promise(source, &file.promises, &mut promises)?;
    promise(source, &variant.promises, &mut promises)?;
    for chosen in chosen {
        promises.apply(chosen.parse().map_err(|why| Mistake(text::printable(&format!("--promise: {why}"))))?);
    }
    Ok(promises)
}

fn promise(source: &Source, table: &Table<toml::Value>, promises: &mut Promises) -> Result<(), Mistake> {
    for (name, value) in table {
        promises.apply(source.take(name, |name| Promise::new(name, &json!(value)))?);
    }
    Ok(())
}

/// Builds the requests that go to some nodes, with defaults that scale from `failover`.
struct Requests<'a> {
    source: &'a Source,
    failover: Duration,
    scopes: Vec<Scope>,
}

impl<'a> Requests<'a> {
    fn to_candidates(members: &[Member], source: &'a Source, failover: Duration) -> Self {
        let candidates = members.iter().filter(|member| member.is_candidate);
        Self { source, failover, scopes: candidates.map(|member| member.scope.clone()).collect() }
    }

    fn probe(&self, probe: &file::Probe) -> Result<Request, Mistake> {
        let rules = Rules {
            leads: self.rule("leads", Some(&probe.leads))?,
            epoch: self.rule("epoch", probe.epoch.as_ref())?,
            leader: self.rule("leader", probe.leader.as_ref())?,
            ..Rules::default()
        };
        self.request(&probe.http, rules, &probe.every, &probe.timeout)
    }

    fn write(&self, write: &file::Write) -> Result<Request, Mistake> {
        let scopes = self.scopes.iter().map(|scope| scope.with(json!({"value": 1}))).collect();
        let writing = Self { scopes, ..*self };
        let rules = Rules {
            ok: writing.rule("ok", Some(&write.ok))?,
            fail: writing.rule("fail", write.fail.as_ref())?,
            epoch: writing.rule("epoch", write.epoch.as_ref())?,
            leader: writing.rule("leader", write.leader.as_ref())?,
            ..Rules::default()
        };
        let request = writing.request(&write.http, rules, &write.every, &write.timeout)?;
        // A write that does not carry its value could never be read back, and would look lost.
        if request.http.render(&self.scopes[0]).is_ok() {
            let message = "this write never sends its value; put {{ value }} in the URL or the body";
            return Err(self.source.mistake(write.http.url.span(), message));
        }
        Ok(request)
    }

    fn read(&self, read: &file::Read) -> Result<Request, Mistake> {
        let rules = Rules {
            ok: self.rule("ok", Some(&read.ok))?,
            value: self.rule("value", Some(&read.value))?,
            ..Rules::default()
        };
        let timeout = self.period(&read.timeout)?.unwrap_or((self.failover * 5).max(Duration::from_secs(5)));
        Ok(Request { timeout, ..self.request(&read.http, rules, &None, &None)? })
    }

    fn ready(&self, ready: &file::Ready, probe: &file::Probe) -> Result<Option<Request>, Mistake> {
        if ready.http.is_none() && ready.ok.is_none() {
            return Ok(None);
        }
        let succeeded = Text::new(0..0, "status >= 200 and status < 300".to_owned());
        let rules =
            Rules { ok: self.rule("ok", Some(ready.ok.as_ref().unwrap_or(&succeeded)))?, ..Rules::default() };
        self.request(ready.http.as_ref().unwrap_or(&probe.http), rules, &None, &None).map(Some)
    }

    /// All pools start at once, so the longest limit counts. Only the main pool's has a default.
    fn ready_within(&self, pools: &[Pool]) -> Result<Duration, Mistake> {
        let default = (self.failover * 10).max(Duration::from_secs(20));
        pools.iter().try_fold(Duration::ZERO, |longest, pool| {
            let written = pool.ready.map(|ready| self.period(&ready.within)).transpose()?.flatten();
            Ok(longest.max(written.or(pool.key.is_none().then_some(default)).unwrap_or_default()))
        })
    }

    fn request(
        &self,
        http: &file::Http,
        rules: Rules,
        every: &Option<Text>,
        timeout: &Option<Text>,
    ) -> Result<Request, Mistake> {
        let milliseconds = Duration::from_millis;
        // In a large cluster each node is asked less often, so that the clients do not starve it.
        let shortest = milliseconds(self.scopes.len().clamp(5, 100) as u64);
        Ok(Request {
            http: Http::new(self.source, http, &self.scopes)?,
            every: self.period(every)?.unwrap_or((self.failover / 25).clamp(shortest, milliseconds(100))),
            timeout: self.period(timeout)?.unwrap_or((self.failover * 2).max(milliseconds(500))),
            rules,
        })
    }

    fn rule(&self, key: &'static str, text: Option<&Text>) -> Result<Option<Expression>, Mistake> {
        let reply = Http::reply(&self.scopes[0], 200, "{}");
        text.map(|text| self.source.take(text, |text| Expression::new(key, text, &reply))).transpose()
    }

    fn period(&self, text: &Option<Text>) -> Result<Option<Duration>, Mistake> {
        self.source.take_optional(text, |text| period(text))
    }
}
