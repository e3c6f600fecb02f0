//! Reads the clients' lines, and joins each completion to its invocation.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::value::RawValue;

use super::fields::{self, Field};
use super::line::Line;
use super::line_error::LineError;
use super::setup::Setup;
use super::symbol::Symbols;
use super::{Call, Kind, Model, Phase, Redirect, Symbol};
use crate::model::{Epoch, Process, text};

/// The clients' part of a history.
#[derive(Debug, Default)]
pub struct ClientRecords {
    /// In order of invocation.
    pub calls: Vec<Call>,
    /// What each `ok` final read of a set returned, by its line.
    pub final_reads: HashMap<usize, Vec<Symbol>>,
    /// The line and the `error` of the first reply that could not be read.
    pub first_unreadable: Option<(usize, String)>,
    /// The line and the `leader` of the first write whose leader is none of the header's nodes.
    pub first_unknown_leader: Option<(usize, String)>,
    /// How often routed clients were redirected for each reason, and the first such line.
    pub redirects: BTreeMap<Redirect, (usize, usize)>,
}

/// The clients' lines so far, in the file's order.
#[derive(Default)]
pub struct ClientLines {
    /// Each line, as a call that completes as it is invoked.
    calls: Vec<Call>,
    /// The process of each of `calls`, and whether the line is an invocation.
    roles: Vec<(Process, bool)>,
    /// The symbol of each of the header's nodes that has appeared, by its index in the header.
    nodes: Vec<Option<Symbol>>,
    /// The latest `epoch`, as JSON text and parsed.
    latest_epoch: Option<(String, Arc<Epoch>)>,
    /// The values of `ok` reads, by line. They are kept because only the invocation may say that a read is final.
    reads: HashMap<usize, Box<RawValue>>,
    clients: ClientRecords,
}

impl ClientLines {
    pub fn push(
        &mut self,
        line: usize,
        fields: &Line,
        setup: &Setup,
        symbols: &mut Symbols,
    ) -> Result<(), String> {
        let &Line { time, phase: outcome, f: kind, ref node, .. } = fields;
        let listed = self.node(node, setup, symbols);
        // A node under two names would look like two leaders.
        if kind == Kind::Probe && listed.is_none() {
            let known = text::listed(&setup.nodes, 9);
            return Err(format!(
                "`{node}` is not among the header's `nodes` ({known}); correct it or add it there"
            ));
        }
        let node = listed.unwrap_or_else(|| symbols.intern(node));
        let mut call = Call {
            group: fields::name(fields.group, "group")?.map(|group| symbols.intern(&group)),
            key: fields::name(fields.key, "key")?.map(|key| symbols.intern(&key)),
            is_final: fields::flag(fields.is_final, "final")?.unwrap_or(false),
            unreadable: fields::flag(fields.unreadable, "unreadable")?.unwrap_or(false),
            ..Call::new(time, line, outcome, kind, node)
        };
        // With no model, a list or a final read is taken for a set's.
        let is_final = call.is_final;
        let is_of_set = |raw: &&RawValue| {
            kind == Kind::Read
                && setup.model.map_or(is_final || raw.get().starts_with('['), |model| model == Model::Set)
        };
        let intern = |raw: Field| fields::unless_null(raw).map(|raw| symbols.intern(&fields::as_text(raw)));
        match values(&call, fields.value.filter(|raw| !is_of_set(raw))) {
            Some(values) => [call.expected, call.value] = values.map(intern),
            None => call.is_blank = true,
        }
        if call.unreadable && self.clients.first_unreadable.is_none() {
            self.clients.first_unreadable =
                Some((line, fields.error.map(fields::as_text).unwrap_or_default().into()));
        }
        // Another harness may mean something else by this field.
        if let Ok(Some(redirect)) = fields::optional(fields.redirect, "redirect", "") {
            self.clients.redirects.entry(redirect).or_insert((0, line)).0 += 1;
        }
        if call.is_ok() {
            call.epoch = fields.epoch.map(|raw| self.shared_epoch(raw)).transpose()?;
            match kind {
                Kind::Probe => call.leads = fields::required(fields.leads, "leads", "true or false")?,
                Kind::Read => {
                    let value = fields::unless_null(fields.value).filter(is_of_set);
                    self.reads.extend(value.map(|value| (line, value.to_owned())));
                }
                _ => {
                    if let Some(leader) = fields::name(fields.leader, "leader")? {
                        call.leader = self.node(&leader, setup, symbols);
                        if call.leader.is_none() {
                            self.clients.first_unknown_leader.get_or_insert((line, leader.into()));
                        }
                    }
                }
            }
        }
        self.calls.push(call);
        self.roles.push((Process(fields.process), outcome == Phase::Invoke));
        Ok(())
    }

    /// The symbol of a node, unless the header lists the nodes and this is none of them.
    fn node(&mut self, name: &str, setup: &Setup, symbols: &mut Symbols) -> Option<Symbol> {
        if setup.nodes.is_empty() {
            return Some(symbols.intern(name));
        }
        let place = setup.nodes.iter().position(|node| node.as_str() == name)?;
        self.nodes.resize(setup.nodes.len(), None);
        Some(*self.nodes[place].get_or_insert_with(|| symbols.intern(name)))
    }

    fn shared_epoch(&mut self, raw: &RawValue) -> Result<Arc<Epoch>, String> {
        match &self.latest_epoch {
            Some((json, epoch)) if json == raw.get() => Ok(epoch.clone()),
            _ => Ok(self.latest_epoch.insert((raw.get().into(), epoch(raw)?.into())).1.clone()),
        }
    }

    pub fn join(self, setup: &Setup, symbols: &mut Symbols) -> Result<ClientRecords, LineError> {
        let Self { mut calls, roles, mut reads, mut clients, .. } = self;
        // The calls are large, so they stay where they are. Equal times keep the file's order.
        let mut order: Vec<(u64, usize)> = calls.iter().map(|call| call.invoked).zip(0..).collect();
        order.sort_by_key(|&(time, _)| time);
        let may_have_sets = !setup.model.is_some_and(Model::has_order);
        let mut open: HashMap<Process, usize> = HashMap::default();
        for (_, index) in order {
            let (line, (process, invokes)) = (calls[index].line, roles[index]);
            let at_line = |message| LineError { line, message };
            if invokes {
                if let Some(earlier) = open.insert(process, index) {
                    return Err(at_line(format!(
                        "process {} invokes while its operation of line {} is open; complete that one first, \
                         or give this one a new process",
                        process.0, calls[earlier].line
                    )));
                }
                continue;
            }
            let Some(invocation) = open.remove(&process) else {
                return Err(at_line(format!(
                    "process {} completes an operation that it has not invoked; record an `invoke` with an \
                     earlier `time`",
                    process.0
                )));
            };
            let [call, completion] = calls.get_disjoint_mut([invocation, index]).expect("they are two lines");
            complete(call, completion).map_err(at_line)?;
            if call.kind == Kind::Read && call.is_ok() && call.is_final && may_have_sets {
                let value = reads.remove(&line);
                let wanted = "a list of all that the final read returned";
                let values: Vec<&RawValue> =
                    fields::required(value.as_deref(), "value", wanted).map_err(at_line)?;
                let values = values.into_iter().map(|raw| symbols.intern(&fields::as_text(raw)));
                clients.final_reads.insert(line, values.collect());
            }
        }
        let mut invokes = roles.into_iter().map(|(_, invokes)| invokes);
        calls.retain(|_| invokes.next() == Some(true));
        calls.shrink_to_fit();
        calls.sort_by_key(|call| call.invoked);
        Ok(ClientRecords { calls, ..clients })
    }
}

/// The value that an operation expects, and the one that it writes or returns. `None` if the line lacks one it needs.
fn values<'a>(call: &Call, value: Field<'a>) -> Option<[Field<'a>; 2]> {
    match call.kind {
        Kind::Cas => serde_json::from_str(value?.get()).ok(),
        Kind::Add => Some([None, Some(fields::unless_null(value)?)]),
        Kind::Write | Kind::Append => Some([None, Some(value?)]),
        Kind::Read if call.is_ok() => Some([None, Some(value?)]),
        _ => Some([None, None]),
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
fn complete(call: &mut Call, completion: &mut Call) -> Result<(), String> {
    let differs = |a: Option<Symbol>, b: Option<Symbol>| a.zip(b).is_some_and(|(a, b)| a != b);
    let contradictions = [
        ("f", call.kind != completion.kind),
        ("node", call.node != completion.node),
        ("group", differs(call.group, completion.group)),
        ("key", differs(call.key, completion.key)),
        ("value", call.kind == Kind::Add && differs(call.value, completion.value)),
    ];
    if let Some((field, _)) = contradictions.into_iter().find(|(_, contradicts)| *contradicts) {
        return Err(format!(
            "`{field}` differs from that of the invocation on line {}; a process has one operation open at a \
             time, and each hop of a redirect is an operation of its own",
            call.line
        ));
    }
    // The arguments come from the invocation, since a completion may hold an error in their place. But a client may
    // choose them after it has invoked. If an `ok` has different arguments, what was written is unknown.
    let is_ok_with_value = completion.is_ok() && completion.value.is_some();
    let is_late = is_ok_with_value && call.value.is_none();
    let source = if call.is_write() && !call.is_blank && !is_late { &*call } else { &*completion };
    let Call { value, expected, mut is_blank, .. } = *source;
    is_blank |= is_ok_with_value && (completion.expected, completion.value) != (expected, value);
    *call = Call {
        invoked: call.invoked,
        group: call.group.or(completion.group),
        key: call.key.or(completion.key),
        value,
        expected,
        is_blank,
        is_final: call.is_final || completion.is_final,
        epoch: completion.epoch.take(),
        ..*completion
    };
    Ok(())
}
