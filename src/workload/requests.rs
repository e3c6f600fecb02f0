//! Builds a workload's requests from its tables, with defaults that scale from `failover`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde_json::json;

use super::file::{self, Text, Transports};
use super::language::{Expression, Scope, render};
use super::request::Rules;
use super::transport::{TRANSPORTS, Templates};
use super::{Member, Query, Register, Reply, Request, Watch};
use crate::model::{duration, text};
use crate::source::{ConfigError, Source, Spanned};

const LARGEST_REPLY_MIB: i64 = 64;

#[derive(Clone)]
pub struct Requests<'a> {
    pub source: &'a Source,
    pub failover: Duration,
    pub groups: &'a [String],
    pub has_driver: bool,
    /// How many registers there are.
    pub keys: u64,
    /// Those to whom the requests go.
    pub members: Vec<&'a Member>,
}

/// The rules of a table, by key.
type Written<'t> = [(&'static str, Option<&'t Text>)];

impl Requests<'_> {
    pub fn probe(&self, table: &Spanned<file::Probe>) -> Result<Request, ConfigError> {
        let probe = table.get_ref();
        let rules = [
            ("ok", probe.ok.as_ref()),
            ("leads", Some(&probe.leads)),
            ("epoch", probe.epoch.as_ref()),
            ("leader", probe.leader.as_ref()),
        ];
        let request = self.request("probe", &probe.transports(), table.span(), &rules)?;
        Ok(Request { every: period(self.source, &probe.every)?.unwrap_or(request.every), ..request })
    }

    pub fn write(&self, purpose: &'static str, table: &Spanned<file::Write>) -> Result<Request, ConfigError> {
        let write = table.get_ref();
        let rules = [
            ("ok", Some(&write.ok)),
            ("fail", write.fail.as_ref()),
            ("epoch", write.epoch.as_ref()),
            ("leader", write.leader.as_ref()),
        ];
        let request = self.request(purpose, &write.transports(), table.span(), &rules)?;
        self.carries_arguments(&request, &write.transports(), table.span())?;
        Ok(Request { every: period(self.source, &write.every)?.unwrap_or(request.every), ..request })
    }

    pub fn register_read(&self, table: &Spanned<file::RegisterRead>) -> Result<Request, ConfigError> {
        let read = table.get_ref();
        let rules = [("ok", Some(&read.ok)), ("fail", read.fail.as_ref()), ("value", Some(&read.value))];
        let request = self.request(Register::READ, &read.transports(), table.span(), &rules)?;
        self.carries_arguments(&request, &read.transports(), table.span())?;
        Ok(Request { every: period(self.source, &read.every)?.unwrap_or(request.every), ..request })
    }

    /// A write that does not carry its value could never be read back, and would look lost. Likewise, registers that
    /// are really one, or a cas that is really a write, would be accused of the file's mistake.
    fn carries_arguments(
        &self,
        request: &Request,
        transports: &Transports,
        place: Range<usize>,
    ) -> Result<(), ConfigError> {
        let scope = &self.scopes(request.purpose)[0];
        let is_left_out = |name: &&&str| {
            let other = scope.with(json!({ **name: 0 }));
            request.query.render(&other).ok() == request.query.render(scope).ok()
                && !(**name == "key"
                    && (self.keys == 1 || request.rules.value.iter().any(|rule| rule.uses(name))))
        };
        match arguments(request.purpose).iter().find(is_left_out) {
            Some(name) if !matches!(request.query, Query::Driver(_)) => {
                let what = request.purpose.trim_start_matches("register.");
                let place = transports.http.as_ref().map_or(place, |http| http.url.span());
                let message =
                    format!("this {what} never sends its {name}; put {{{{ {name} }}}} in what it sends");
                Err(self.source.error_at(place, &message.replace("its expected", "what it expects")))
            }
            _ => Ok(()),
        }
    }

    pub fn read(&self, table: &Spanned<file::Read>) -> Result<Request, ConfigError> {
        let read = table.get_ref();
        let rules = [("ok", Some(&read.ok)), ("value", Some(&read.value))];
        self.request("read", &read.transports(), table.span(), &rules)
    }

    /// For candidates, the probe's request stands in where the table has none.
    pub fn ready(
        &self,
        table: &Spanned<file::Ready>,
        probe: &file::Probe,
    ) -> Result<Option<Request>, ConfigError> {
        let (ready, member) = (table.get_ref(), self.members[0]);
        let templates = Templates { source: self.source, scopes: &self.scopes("ready") };
        let transports = match templates.query(&ready.transports(), table.span())? {
            Some(_) => ready.transports(),
            None if !member.is_candidate => {
                let message = format!(
                    "support nodes have no probe to stand in; give [pool.{}.ready] an `http`, or another request",
                    member.pool
                );
                return Err(self.source.error_at(table.span(), &message));
            }
            None if ready.ok.is_none() => return Ok(None),
            None => Transports { timeout: ready.transports().timeout, ..probe.transports() },
        };
        self.request("ready", &transports, table.span(), &[("ok", ready.ok.as_ref())]).map(Some)
    }

    pub fn setup(&self, table: &Spanned<file::Setup>) -> Result<Request, ConfigError> {
        let setup = table.get_ref();
        self.request("setup", &setup.transports(), table.span(), &[("ok", setup.ok.as_ref())])
    }

    /// What the agent of `member` must look out for, if it is to answer `request`.
    pub fn watches(groups: &[String], member: &Member, request: &Request) -> Vec<Watch> {
        let Query::Log(Watch { process, pattern }) = &request.query else { return Vec::new() };
        let patterns = member.scopes(groups).into_iter().filter_map(|scope| render(pattern, &scope).ok());
        patterns.map(|pattern| Watch { process: process.clone(), pattern }).collect()
    }

    fn scopes(&self, purpose: &str) -> Vec<Scope> {
        let scopes = self.members.iter().flat_map(|member| member.scopes(self.groups));
        let samples = BTreeMap::from_iter(arguments(purpose).iter().map(|name| (name, 1)));
        scopes.map(|scope| scope.with(&samples)).collect()
    }

    fn request(
        &self,
        purpose: &'static str,
        transports: &Transports,
        place: Range<usize>,
        written: &Written,
    ) -> Result<Request, ConfigError> {
        let (source, scopes) = (self.source, self.scopes(purpose));
        let query = Templates { source, scopes: &scopes }.query(transports, place.clone())?;
        let query = query
            .ok_or_else(|| format!("[{purpose}] does not say what to send; give it one of {TRANSPORTS}"));
        let query = query
            .and_then(|query| self.fit(purpose, query))
            .map_err(|why| source.error_at(place.clone(), &why))?;
        let limit_mib = source.take_optional(transports.limit_mib, |mib| {
            (1..=LARGEST_REPLY_MIB)
                .contains(mib)
                .then_some(*mib)
                .ok_or(format!("use from 1 to {LARGEST_REPLY_MIB}"))
        })?;
        let limit_mib = limit_mib.unwrap_or(match query {
            _ if purpose != "read" => 1,
            // These spell a value in a few bytes, which become many in memory.
            Query::Redis(_) | Query::Postgres(_) | Query::ZooKeeper(_) => 16,
            _ => LARGEST_REPLY_MIB,
        });

        let (reply, succeeded) = Reply::sample(&query.render(&scopes[0]).expect("it has just been rendered"));
        let (reply, succeeded) = (scopes[0].with(reply.names), Text::new(0..0, succeeded.to_owned()));
        let rule = |key: &'static str| {
            let text = written.iter().find(|(written, _)| *written == key).and_then(|(_, text)| *text);
            let text = text.or((key == "ok" && purpose != "probe").then_some(&succeeded));
            text.map(|text| source.take(text, |text| Expression::new(key, text, &reply))).transpose()
        };
        let milliseconds = Duration::from_millis;
        // In a large cluster each node is asked less often, so that the clients do not starve it.
        let shortest = milliseconds(scopes.len().clamp(5, 100) as u64);
        let timeout = match purpose {
            "read" | "setup" => (self.failover * 5).max(Duration::from_secs(5)),
            _ => (self.failover * 2).max(milliseconds(500)),
        };
        let request = Request {
            purpose,
            query,
            every: (self.failover / 25).clamp(shortest, milliseconds(100)),
            timeout: period(source, transports.timeout)?.unwrap_or(timeout),
            largest_reply_bytes: (limit_mib as usize) << 20,
            rules: Rules {
                ok: rule("ok")?,
                fail: rule("fail")?,
                leads: rule("leads")?,
                epoch: rule("epoch")?,
                leader: rule("leader")?,
                value: rule("value")?,
            },
        };
        self.tells_groups_apart(&request, &scopes).map_err(|why| source.error_at(place, &why))?;
        Ok(request)
    }

    /// Otherwise each group would be judged on the others' leaders and writes, and hold what nobody added.
    fn tells_groups_apart(&self, request: &Request, scopes: &[Scope]) -> Result<(), String> {
        let Request { purpose, query, rules, .. } = request;
        let is_judged = !matches!(*purpose, "ready" | "setup");
        // A driver is told the group with every request.
        if !is_judged || self.groups.len() < 2 || matches!(query, Query::Driver(_)) {
            return Ok(());
        }
        let sent = |scope| query.render(scope).ok();
        let is_in_query = scopes[1..self.groups.len()].iter().any(|scope| sent(scope) != sent(&scopes[0]));
        let is_in_answer = rules.leads.iter().chain(&rules.value).any(|rule| rule.uses("group"));
        let advice = match *purpose {
            _ if is_in_query || is_in_answer => return Ok(()),
            "probe" => ", or in `leads`",
            "read" | Register::READ => ", or in `value`",
            _ => "",
        };
        Err(format!("[{purpose}] is the same for all `groups`; use `group` in what it sends{advice}"))
    }

    /// Sees that the workload has what a query needs, and that the query can serve its purpose.
    fn fit(&self, purpose: &str, query: Query) -> Result<Query, String> {
        match &query {
            Query::Driver(_) if !self.has_driver => {
                Err("there is no driver to ask; give [driver] a `command`".into())
            }
            Query::Redis(redis) if redis.route.is_some() && purpose != "write" => {
                Err("only writes are routed, and only those of [write]; leave out `route`".into())
            }
            Query::Log(_) if !matches!(purpose, "probe" | "ready") => {
                Err(format!("a log can only answer [probe] and [ready]; send [{purpose}] another way"))
            }
            Query::Log(Watch { process, .. }) => {
                for member in &self.members {
                    let known = member.programs.iter().map(|program| program.name.as_str());
                    if known.clone().all(|name| name != process) {
                        let hint = text::suggest(process, known);
                        return Err(format!(
                            "{} has no process `{process}` for `log` to follow; set its `process`: {hint}",
                            member.name
                        ));
                    }
                }
                Ok(query)
            }
            _ => Ok(query),
        }
    }
}

/// The names that a request's templates see besides the node's.
fn arguments(purpose: &str) -> &'static [&'static str] {
    match purpose {
        "write" => &["value"],
        Register::READ => &["key"],
        Register::WRITE => &["key", "value"],
        Register::CAS => &["key", "expected", "value"],
        _ => &[],
    }
}

/// Reads a duration that may be left out.
pub fn period(source: &Source, text: &Option<Text>) -> Result<Option<Duration>, ConfigError> {
    source.take_optional(text, |text| match duration::parse(text)? {
        period if period < Duration::from_millis(1) => {
            Err(format!("`{text}` is too short; use at least `1ms`"))
        }
        period => Ok(period),
    })
}
