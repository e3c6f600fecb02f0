//! The header as it is read: every field is optional, and has its default here.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::fields::{self, Field, optional};
use super::{Model, RunInfo, Symbol, WorkInfo};
use crate::model::{Node, Promise, Promises, Property, duration};

/// The newest format that this version reads.
const FORMAT: u64 = 1;
const DEFAULT_SILENCE: Duration = Duration::from_millis(500);

/// What a history says about itself.
#[derive(Debug)]
pub struct Setup {
    /// Empty if the history does not say.
    pub nodes: Vec<Node>,
    pub model: Option<Model>,
    /// The initial value of the registers, if it is not nil.
    pub initial: Option<Symbol>,
    pub promises: Promises,
    /// For each promise that this version cannot check, why not.
    pub unknown_promises: Vec<String>,
    pub silence: Duration,
    pub torn: bool,
    /// Whether the writes are those that the nodes chose to send to a witness, rather than attempts by clients.
    pub witness: bool,
    pub work: Option<WorkInfo>,
    /// Whether the programs are meant to report assertions.
    pub assertions: bool,
    pub failover: Option<Duration>,
    pub candidates: Vec<Node>,
    pub quorum: usize,
    /// Present if and only if `dethrone run` wrote the history.
    pub run: Option<RunInfo>,
}

/// A history without a header is read as if its header were empty.
impl Default for Setup {
    fn default() -> Self {
        Self::parse(r#"{"format":1}"#).expect("an empty header is valid")
    }
}

#[derive(Deserialize)]
struct HeaderFields<'a> {
    #[serde(borrow)]
    format: Field<'a>,
    nodes: Field<'a>,
    model: Field<'a>,
    promises: Field<'a>,
    silence: Field<'a>,
    torn: Field<'a>,
    witness: Field<'a>,
    work: Field<'a>,
    assertions: Field<'a>,
    failover: Field<'a>,
    candidates: Field<'a>,
    quorum: Field<'a>,
    run: Field<'a>,
}

impl Setup {
    /// How many times faster than real time the history's time goes.
    pub fn speed(&self) -> f64 {
        self.run.as_ref().and_then(|run| run.speed).unwrap_or(1.0)
    }

    /// Whether the nodes themselves answered the probes. If not, the answers were derived from their work.
    pub fn has_probe(&self) -> bool {
        self.work.is_none_or(|work| work.has_probe)
    }

    /// How long the cluster was given to start.
    pub fn ready_within(&self) -> Duration {
        let recorded = self.run.as_ref().and_then(|run| duration::parse(run.ready_within.as_ref()?).ok());
        recorded.unwrap_or(duration::default_ready_within(self.failover.unwrap_or_default()))
    }

    pub fn parse(line: &str) -> Result<Self, String> {
        let header: HeaderFields = serde_json::from_str(line)
            .map_err(|error| format!("{}; fix the header", fields::cause(&error)))?;
        match fields::required(header.format, "format", "the number 1")? {
            FORMAT => {}
            0 => return Err("there is no format 0; write `\"format\":1`".into()),
            newer => {
                return Err(format!(
                    "the history has format {newer}, and this dethrone reads format {FORMAT}; upgrade dethrone"
                ));
            }
        }
        let nodes = names(header.nodes, "nodes")?.unwrap_or_default();
        let candidates = names(header.candidates, "candidates")?.unwrap_or_else(|| nodes.clone());
        if let Some(unknown) = candidates.iter().find(|candidate| !nodes.contains(candidate)) {
            return Err(format!("the candidate `{unknown}` is not in `nodes`; add it there"));
        }
        let quorum = optional(header.quorum, "quorum", "a whole number")?.unwrap_or(candidates.len() / 2 + 1);
        if !(1..=candidates.len().max(1)).contains(&quorum) {
            return Err(format!("`quorum` is {quorum}; write a number from 1 to that of the candidates"));
        }
        let mut setup = Self {
            nodes,
            candidates,
            quorum,
            model: optional(header.model, "model", r#""set", "register", "kv" or "mutex""#)?,
            torn: fields::flag(header.torn, "torn")?.unwrap_or(false),
            witness: header.witness.is_some_and(|flag| flag.get() == "true"),
            // Another harness may mean something else by these fields.
            work: optional(header.run.and(header.work), "work", "`dethrone run` does")?,
            assertions: fields::flag(header.run.and(header.assertions), "assertions")?.unwrap_or(false),
            failover: length(header.failover, "failover")?,
            run: optional(header.run, "run", "`dethrone run` does, or leave it out")?,
            silence: length(header.silence, "silence")?.unwrap_or(DEFAULT_SILENCE),
            initial: None,
            promises: Promises::default(),
            unknown_promises: Vec::new(),
        };
        let promises: Option<Entries> =
            optional(header.promises, "promises", r#"an object, such as {"one-leader-per-epoch":true}"#)?;
        let mut seen = BTreeSet::new();
        for (name, value) in promises.unwrap_or_default().0 {
            if !seen.insert(name.clone()) {
                return Err(format!("`promises` gives `{name}` twice; remove one"));
            }
            match name.parse::<Property>() {
                Ok(_) => setup.promises.apply(Promise::new(&name, &value)?),
                Err(_) if value == false => {}
                Err(unknown) => setup.unknown_promises.push(unknown),
            }
        }
        Ok(setup)
    }
}

/// Every entry of a JSON object. A map would keep only the last of two with the same key.
#[derive(Default)]
struct Entries(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(entry) = object.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

fn names(field: Field, name: &str) -> Result<Option<Vec<Node>>, String> {
    let Some(list) = optional::<Vec<Field>>(field, name, "a list of names")? else { return Ok(None) };
    let mut seen = BTreeSet::new();
    let node = |entry| match fields::name(entry, name)? {
        Some(text) if seen.insert(text.clone()) => Ok(Node::new(&text)),
        Some(text) => Err(format!("`{name}` lists `{text}` twice; remove one")),
        None => Err(format!("`{name}` holds null; write it as a list of names")),
    };
    list.into_iter().map(node).collect::<Result<_, _>>().map(Some)
}

fn length(field: Field, name: &str) -> Result<Option<Duration>, String> {
    optional::<String>(field, name, r#"a duration with a unit, such as "500ms""#)?
        .map(|text| duration::parse(&text).map_err(|error| format!("`{name}`: {error}")))
        .transpose()
}
