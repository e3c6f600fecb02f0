//! Reads the clients' lines, and joins each completion to its invocation.

use foldhash::HashMap;
use serde_json::value::RawValue;

use super::fields::{self, Field, Fields};
use super::reader::Damage;
use super::setup::{Model, Setup};
use super::symbol::Symbols;
use super::{Call, Kind, Phase, Symbol};
use crate::model::{Epoch, Process, text};

/// The clients' part of a history.
#[derive(Debug, Default)]
pub struct Clients {
    /// In order of invocation.
    pub calls: Vec<Call>,
    /// What each `ok` final read of a set returned, by its line.
    pub final_reads: HashMap<usize, Vec<Symbol>>,
    /// The line and the `error` of the first reply that could not be read.
    pub first_unreadable: Option<(usize, String)>,
    /// The line and the `leader` of the first write whose leader is none of the header's nodes.
    pub first_stranger: Option<(usize, String)>,
}

/// The clients' lines so far, in the file's order.
#[derive(Default)]
pub struct ClientLines {
    /// Each line as a call of no length.
    lines: Vec<(Process, Call)>,
    /// The values of `ok` reads, by line. It may be only the invocation that calls a read final.
    reads: HashMap<usize, Box<RawValue>>,
    clients: Clients,
}

impl ClientLines {
    pub fn push(
        &mut self,
        line: usize,
        fields: &Fields,
        setup: &Setup,
        symbols: &mut Symbols,
    ) -> Result<(), String> {
        let time = fields.time()?;
        let process = Process(fields::required(fields.process, "process", r#"a whole number or "nemesis""#)?);
        let outcome = fields.phase()?;
        let kind = kind(fields.f, setup.model)?;
        let is_node =
            |name: &str| setup.nodes.is_empty() || setup.nodes.iter().any(|node| node.as_str() == name);
        let node = fields::name(fields.node, "node")?
            .ok_or("`node` is missing; add the name of the node that was asked")?;
        // A node under two names would be accused of leading beside itself.
        if kind == Kind::Probe && !is_node(&node) {
            let known = text::listed(&setup.nodes, 9);
            return Err(format!(
                "`{node}` is not among the header's `nodes` ({known}); correct it or add it there"
            ));
        }
        let mut call = Call {
            invoked: time,
            completed: time,
            line,
            outcome,
            kind,
            node: symbols.intern(&node),
            group: fields::name(fields.group, "group")?.map(|group| symbols.intern(&group)),
            key: fields::name(fields.key, "key")?.map(|key| symbols.intern(&key)),
            value: fields
                .value
                .filter(|_| kind == Kind::Add)
                .map(|raw| symbols.intern(&fields::as_text(raw))),
            epoch: None,
            leader: None,
            leads: false,
            is_final: fields::flag(fields.is_final, "final")?.unwrap_or(false),
            unreadable: fields::flag(fields.unreadable, "unreadable")?.unwrap_or(false),
        };
        if call.unreadable && self.clients.first_unreadable.is_none() {
            self.clients.first_unreadable =
                Some((line, fields.error.map(fields::as_text).unwrap_or_default().into()));
        }
        if call.is_ok() {
            call.epoch = fields.epoch.map(epoch).transpose()?;
            match kind {
                Kind::Probe => call.leads = fields::required(fields.leads, "leads", "true or false")?,
                Kind::Read => self.reads.extend(fields.value.map(|value| (line, value.to_owned()))),
                Kind::Add | Kind::Write | Kind::Cas => match fields::name(fields.leader, "leader")? {
                    Some(leader) if is_node(&leader) => call.leader = Some(symbols.intern(&leader)),
                    Some(stranger) => _ = self.clients.first_stranger.get_or_insert((line, stranger.into())),
                    None => {}
                },
            }
        }
        self.lines.push((process, call));
        Ok(())
    }

    pub fn join(self, setup: &Setup, symbols: &mut Symbols) -> Result<Clients, Damage> {
        let Self { mut lines, mut reads, mut clients } = self;
        // Stable, so equal times keep the file's order; and quick on lines that are nearly in order.
        lines.sort_by_key(|(_, call)| call.invoked);
        let mut open: HashMap<Process, usize> = HashMap::default();
        for (process, half) in lines {
            let line = half.line;
            let damage = |message| Damage { line, message };
            if half.outcome == Phase::Invoke {
                if let Some(earlier) = open.insert(process, clients.calls.len()) {
                    return Err(damage(format!(
                        "process {} invokes while its operation of line {} is open; complete that one first, \
                         or give this one a new process",
                        process.0, clients.calls[earlier].line
                    )));
                }
                clients.calls.push(half);
                continue;
            }
            let Some(index) = open.remove(&process) else {
                return Err(damage(format!(
                    "process {} completes an operation that it has not invoked; record an `invoke` with an \
                     earlier `time`",
                    process.0
                )));
            };
            let call = &mut clients.calls[index];
            complete(call, half).map_err(damage)?;
            let value = reads.remove(&line);
            if call.kind == Kind::Read
                && call.is_ok()
                && call.is_final
                && setup.model != Some(Model::Register)
            {
                let values: Vec<&RawValue> =
                    fields::required(value.as_deref(), "value", "a list of all that the final read returned")
                        .map_err(damage)?;
                let values = values.into_iter().map(|raw| symbols.intern(&fields::as_text(raw)));
                clients.final_reads.insert(line, values.collect());
            }
        }
        Ok(clients)
    }
}

fn kind(field: Field, model: Option<Model>) -> Result<Kind, String> {
    let kind = fields::required(field, "f", r#""probe", "add", "read", "write" or "cas""#)?;
    match (model, kind) {
        (Some(Model::Set), Kind::Write | Kind::Cas) => {
            Err("the model `set` writes with `add`; correct `f`, or the header's `model`".into())
        }
        (Some(Model::Register), Kind::Add) => {
            Err("the model `register` has no `add`; correct `f`, or the header's `model`".into())
        }
        _ => Ok(kind),
    }
}

fn epoch(raw: &RawValue) -> Result<Epoch, String> {
    if let Ok(number) = raw.get().parse::<u64>() {
        return Ok(number.into());
    }
    let value =
        serde_json::from_str(raw.get()).map_err(|error| format!("`epoch`: {}", fields::cause(&error)))?;
    Epoch::from_json(&value)
        .map_err(|error| format!("{}; correct it or leave it out", text::excerpt(&error, 160)))
}

/// Adds what a completion says to its invocation. It may leave a field out, but not contradict it.
fn complete(call: &mut Call, completion: Call) -> Result<(), String> {
    let differs =
        |asked: Option<Symbol>, answered: Option<Symbol>| asked.zip(answered).is_some_and(|(a, b)| a != b);
    let contradictions = [
        ("f", call.kind != completion.kind),
        ("node", call.node != completion.node),
        ("group", differs(call.group, completion.group)),
        ("key", differs(call.key, completion.key)),
        ("value", differs(call.value, completion.value)),
    ];
    if let Some((field, _)) = contradictions.into_iter().find(|(_, contradicts)| *contradicts) {
        return Err(format!(
            "`{field}` differs from that of the invocation on line {}; a process has one operation open at a \
             time, and each hop of a redirect is an operation of its own",
            call.line
        ));
    }
    *call = Call {
        invoked: call.invoked,
        group: call.group.or(completion.group),
        key: call.key.or(completion.key),
        value: call.value.or(completion.value),
        is_final: call.is_final || completion.is_final,
        ..completion
    };
    Ok(())
}
