//! A step as the keys of a TOML table: `pause = "leader"`, `process = "main"`, `name = "old"`.
//!
//! The verbs and their options are those of the typed faults, so a new fault needs nothing here. A verb's value is the
//! step's targets, unless the verb has an option of its own name. Two verbs are special: `command` has its targets in
//! `on`, and the value of `cut` is a table with its targets in `from`.

use std::cell::Cell;
use std::sync::LazyLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use strum::IntoEnumIterator;
use toml::{Table, Value};

use super::step::{Control, Step, StepAction};
use crate::fault::{Fault, FaultFamily, Targets};
use crate::model::text;

/// The options that are written inside the value of `cut`.
const DIRECTION: [&str; 4] = ["from", "to", "both", "spare"];

/// What is wrong with a step, and at which of its keys.
#[derive(Debug)]
pub struct StepError {
    /// `None` for the step as a whole. A key that the step does not have stands for its verb.
    pub key: Option<String>,
    pub cause: Cause,
}

#[derive(Debug)]
pub enum Cause {
    Message(String),
    Value(Box<toml::de::Error>),
}

impl StepError {
    pub fn at(key: &str, message: impl Into<String>) -> Self {
        Self { key: Some(key.to_owned()), cause: Cause::Message(message.into()) }
    }

    pub fn whole(message: impl Into<String>) -> Self {
        Self { key: None, cause: Cause::Message(message.into()) }
    }

    fn in_value(key: &str, error: toml::de::Error) -> Self {
        Self { key: Some(key.to_owned()), cause: Cause::Value(error.into()) }
    }
}

impl std::fmt::Display for StepError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.cause {
            Cause::Message(message) => f.write_str(message),
            Cause::Value(error) => {
                write!(f, "`{}`: {}", self.key.as_deref().unwrap_or_default(), error.message())
            }
        }
    }
}

type Options<'a> = &'a mut dyn Iterator<Item = (&'a str, Value)>;
type Read = Box<dyn Fn(Options) -> Result<StepAction, toml::de::Error> + Send + Sync>;

struct Verb {
    name: String,
    /// The keys that a step with this verb may have besides.
    keys: Vec<String>,
    /// Whether the verb's value is one of its options, and not the step's targets.
    has_own_value: bool,
    /// Each option that must be given, with what it says.
    required: Vec<(String, String)>,
    read: Read,
}

static VERBS: LazyLock<Vec<Verb>> = LazyLock::new(|| {
    let of_family = |family| match family {
        FaultFamily::Network => verbs_of(|fault| StepAction::Fault(Fault::Network(fault))),
        FaultFamily::Process => verbs_of(|fault| StepAction::Fault(Fault::Process(fault))),
        FaultFamily::Clock => verbs_of(|fault| StepAction::Fault(Fault::Clock(fault))),
        FaultFamily::Disk => verbs_of(|fault| StepAction::Fault(Fault::Disk(fault))),
        FaultFamily::Command => verbs_of(|fault| StepAction::Fault(Fault::Command(fault))),
        FaultFamily::Machine => verbs_of(|fault| StepAction::Fault(Fault::Machine(fault))),
        FaultFamily::Call => verbs_of(|fault| StepAction::Fault(Fault::Call(fault))),
        FaultFamily::Load => verbs_of(|fault| StepAction::Fault(Fault::Load(fault))),
        FaultFamily::Membership => verbs_of(|fault| StepAction::Fault(Fault::Membership(fault))),
    };
    FaultFamily::iter().flat_map(of_family).chain(verbs_of::<Control>(StepAction::Control)).collect()
});

/// A verb for each variant of an enum, as its JSON Schema lists them.
fn verbs_of<T: JsonSchema + DeserializeOwned + 'static>(wrap: fn(T) -> StepAction) -> Vec<Verb> {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    let verb = |variant: &serde_json::Value| {
        let name =
            variant["required"][0].as_str().expect("a verb with no options is written `Verb {}`").to_owned();
        let (options, tag) = (&variant["properties"][&name], name.clone());
        let mut keys =
            Vec::from_iter(options["properties"].as_object().into_iter().flat_map(|it| it.keys().cloned()));
        let has_own_value = keys.contains(&name);
        keys.retain(|key| *key != name && !(name == "cut" && DIRECTION.contains(&key.as_str())));
        keys.extend((name == "command").then(|| "on".to_owned()));
        keys.extend((name != "heal" && name != "sleep").then(|| "name".to_owned()));
        let required = options["required"].as_array().into_iter().flatten().filter_map(|key| key.as_str());
        let says = |key: &str| {
            options["properties"][key]["description"].as_str().map_or(format!("its `{key}`"), Into::into)
        };
        let required = required.map(|key| (key.to_owned(), says(key))).collect();
        let read: Read = Box::new(move |options| {
            let tagged = MapDeserializer::new([(tag.as_str(), MapDeserializer::new(options))].into_iter());
            T::deserialize(MapAccessDeserializer::new(tagged)).map(wrap)
        });
        Verb { name, keys, has_own_value, required, read }
    };
    schema["oneOf"].as_array().expect("it is an enum").iter().map(verb).collect()
}

pub fn is_verb(key: &str) -> bool {
    VERBS.iter().any(|verb| verb.name == key)
}

/// The verbs that inject a fault.
pub fn fault_verbs() -> impl Iterator<Item = &'static str> {
    VERBS[..VERBS.len() - verbs_of::<Control>(StepAction::Control).len()]
        .iter()
        .map(|verb| verb.name.as_str())
}

/// The one verb among a step's keys, if all the others are options of that verb.
fn verb_of(keys: &Table) -> Result<&'static Verb, StepError> {
    let known =
        || VERBS.iter().flat_map(|verb| [&verb.name].into_iter().chain(&verb.keys)).map(String::as_str);
    if let Some(key) = keys.keys().find(|key| known().all(|known| known != *key)) {
        let known = std::collections::BTreeSet::from_iter(known());
        return Err(StepError::at(key, format!("unknown key `{key}`; {}", text::suggest(key, known))));
    }
    let [verb] = Vec::from_iter(VERBS.iter().filter(|verb| keys.contains_key(&verb.name)))[..] else {
        let verbs = Vec::from_iter(VERBS.iter().map(|verb| verb.name.as_str())).join(", ");
        return Err(StepError::whole(format!("a step does one thing; give it exactly one of: {verbs}")));
    };
    let Some(stray) = keys.keys().find(|key| **key != verb.name && !verb.keys.contains(key)) else {
        return Ok(verb);
    };
    let takers = VERBS.iter().filter(|verb| verb.keys.contains(stray));
    let takers = Vec::from_iter(takers.map(|verb| format!("`{}`", verb.name))).join(", ");
    let advice = if stray == "within" { "; to let a fault last, add a `sleep` step" } else { "" };
    Err(StepError::at(stray, format!("`{}` takes no `{stray}`, which goes with {takers}{advice}", verb.name)))
}

fn take<T: DeserializeOwned>(keys: &mut Table, key: &str) -> Result<Option<T>, StepError> {
    keys.remove(key).map(T::deserialize).transpose().map_err(|error| StepError::in_value(key, error))
}

impl Step {
    /// Reads a step. Whether it suits a workload is a later question.
    pub fn read(mut keys: Table) -> Result<Self, StepError> {
        let verb = verb_of(&keys)?;
        let lacks = |what: &str| {
            let mut letters = what.chars();
            let what =
                String::from_iter(letters.next().into_iter().flat_map(char::to_lowercase).chain(letters));
            StepError::at(&verb.name, format!("this step must also say {what}"))
        };
        let name = take(&mut keys, "name")?;
        let targets = match verb.name.as_str() {
            "command" => take(&mut keys, "on")?.ok_or_else(|| lacks("where, as in on = \"leader\""))?,
            "cut" => {
                let wrong = "write a direction, such as { from = \"leader\", to = \"followers\" }";
                let Some(Value::Table(direction)) = keys.remove("cut") else {
                    return Err(StepError::at("cut", wrong));
                };
                if let Some(key) = direction.keys().find(|key| !DIRECTION.contains(&key.as_str())) {
                    return Err(StepError::at(
                        "cut",
                        format!("unknown key `{key}`; {}", text::suggest(key, DIRECTION)),
                    ));
                }
                keys.extend(direction);
                take(&mut keys, "from")?.ok_or_else(|| StepError::at("cut", wrong))?
            }
            _ if verb.has_own_value => Targets::default(),
            verb => take(&mut keys, verb)?.unwrap_or_default(),
        };
        if let Some((_, says)) = verb.required.iter().find(|(key, _)| !keys.contains_key(key)) {
            return Err(lacks(says));
        }
        // Serde's error does not say where it is, but it is about the last option that was taken.
        let last = Cell::new(verb.name.as_str());
        let mut options =
            keys.iter().map(|(key, value)| (key.as_str(), value.clone())).inspect(|(key, _)| last.set(key));
        let action = (verb.read)(&mut options).map_err(|error| StepError::in_value(last.get(), error))?;
        Ok(Self { action, targets, name })
    }

    /// The keys from which [`Self::read`] gives this step, with the verb first and the name last.
    pub fn keys(&self) -> Vec<(String, Value)> {
        let tagged = Value::try_from(&self.action)
            .ok()
            .and_then(|tagged| tagged.as_table()?.clone().into_iter().next());
        let Some((verb, Value::Table(mut options))) = tagged else {
            unreachable!("a verb's options are a table")
        };
        let targets = Value::try_from(&self.targets).expect("targets are plain words");
        let value = match (verb.as_str(), options.remove(&verb)) {
            ("cut", _) => {
                options.insert("from".to_owned(), targets);
                Value::Table(
                    DIRECTION
                        .iter()
                        .filter_map(|key| Some((key.to_string(), options.remove(*key)?)))
                        .collect(),
                )
            }
            ("command", Some(name)) => {
                options.insert("on".to_owned(), targets);
                name
            }
            (_, own_value) => own_value.unwrap_or(targets),
        };
        let name = self.name.clone().map(|name| ("name".to_owned(), name.into()));
        [(verb, value)].into_iter().chain(options).chain(name).collect()
    }

    pub fn verb(&self) -> String {
        self.keys().swap_remove(0).0
    }

    /// Its keys as TOML, with `separator` between them.
    pub fn text(&self, separator: &str) -> String {
        Vec::from_iter(self.keys().iter().map(|(key, value)| format!("{key} = {value}"))).join(separator)
    }

    /// The step with each of the options of `other` in turn, which has the same verb.
    pub fn with_each_option_of(&self, other: &Self) -> Vec<Self> {
        let with = |option| Self::read(self.keys().into_iter().chain([option]).collect()).ok();
        other.keys().into_iter().skip(1).filter_map(with).collect()
    }

    /// The step without each of the options that it can do without.
    pub fn without_each_option(&self) -> Vec<Self> {
        let keys = self.keys();
        let without = |option: &String| {
            Self::read(keys.iter().filter(|(key, _)| key != option).cloned().collect()).ok()
        };
        keys[1..].iter().filter(|(key, _)| key != "name").filter_map(|(key, _)| without(key)).collect()
    }
}
