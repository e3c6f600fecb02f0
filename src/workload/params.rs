//! A workload's parameters: the file's, then the variant's, then those of `--set`; and what it requires of them.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Map, Value, json};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Choices;
use super::file::File;
use super::language::{Expression, Scope, render};
use super::secrets::{HIDDEN, HIDDEN_LITERAL};
use crate::model::text;
use crate::source::{ConfigError, Source};

pub type Params = BTreeMap<String, Param>;

/// The value of one parameter.
#[derive(Clone, Debug)]
pub struct Param {
    /// What templates see. A date or a time is its text, as it was typed.
    pub value: Value,
    /// The name of its type in TOML.
    kind: &'static str,
    pub scalars: Vec<Scalar>,
}

/// A value that is no array or table, at any depth of a parameter.
#[derive(Clone, Debug)]
pub struct Scalar {
    /// The JSON Pointer (RFC 6901) that leads to it from the parameter.
    pub pointer: String,
    /// Where it is written.
    pub span: Range<usize>,
    pub is_string: bool,
    /// What a template makes of it.
    pub text: String,
}

impl Param {
    /// Reads a value that was parsed from `text`.
    fn written(value: &Spanned<DeValue>, text: &str) -> Self {
        let mut scalars = Vec::new();
        Self { value: to_json(value, text, "", &mut scalars), kind: value.get_ref().type_str(), scalars }
    }

    pub fn string(text: &str) -> Self {
        Self::written(&Spanned::new(0..0, DeValue::String(text.into())), "")
    }

    /// Reads a setting as the same type as this value, which it replaces.
    pub fn like(&self, setting: &str) -> Result<Self, String> {
        // Only the full parser refuses a number that is out of range.
        let parsed = setting.parse::<toml::Value>().and_then(|_| DeValue::parse(setting));
        match (self.kind, parsed.map(|value| Self::written(&value, setting))) {
            (_, Ok(new)) if self.value == HIDDEN_LITERAL => Ok(new),
            ("string", _) => Ok(Self::string(setting)),
            (kind, Ok(new)) if new.kind == kind || (kind, new.kind) == ("float", "integer") => Ok(new),
            // It is refused later, as a secret that is missing.
            _ if setting == HIDDEN => Ok(Self::string(setting)),
            (kind, _) => {
                let example = self.value.as_str().map_or_else(|| as_toml(&self.value), Into::into);
                Err(format!("this parameter is of type {kind}; give a value like {example}"))
            }
        }
    }
}

/// A value as it is written in TOML.
pub fn as_toml(value: &Value) -> String {
    toml::Value::try_from(value).map_or_else(|_| value.to_string(), |value| value.to_string())
}

fn to_json(written: &Spanned<DeValue>, text: &str, pointer: &str, scalars: &mut Vec<Scalar>) -> Value {
    let value = match written.get_ref() {
        DeValue::Array(items) => {
            let item = |(place, item)| to_json(item, text, &format!("{pointer}/{place}"), scalars);
            return items.iter().enumerate().map(item).collect();
        }
        DeValue::Table(table) => {
            let entries = table.iter().map(|(key, item)| {
                let step = key.get_ref().replace('~', "~0").replace('/', "~1");
                (key.get_ref().to_string(), to_json(item, text, &format!("{pointer}/{step}"), scalars))
            });
            return Value::Object(entries.collect::<Map<_, _>>());
        }
        DeValue::String(string) => json!(string),
        DeValue::Integer(number) => json!(i64::from_str_radix(number.as_str(), number.radix()).ok()),
        DeValue::Float(number) => json!(number.as_str().parse::<f64>().ok()),
        DeValue::Boolean(flag) => json!(flag),
        DeValue::Datetime(_) => json!(text[written.span()]),
    };
    scalars.push(Scalar {
        pointer: pointer.to_owned(),
        span: written.span(),
        is_string: written.get_ref().is_str(),
        text: value.as_str().map_or_else(|| value.to_string(), Into::into),
    });
    value
}

/// What a file says of parameters. It is read as far as it can be, since a mistake in it must not reveal a secret.
pub struct Tables {
    plain: Params,
    variants: BTreeMap<String, Params>,
    /// The table `[secrets]`.
    pub marks: BTreeMap<String, bool>,
    pub is_toml: bool,
}

impl Tables {
    pub fn read(text: &str) -> Self {
        fn entries<'v, 't>(
            table: Option<&'v Spanned<DeValue<'t>>>,
        ) -> impl Iterator<Item = (String, &'v Spanned<DeValue<'t>>)> {
            let table = table.and_then(|table| table.get_ref().as_table());
            table.into_iter().flatten().map(|(key, value)| (key.get_ref().to_string(), value))
        }
        let (file, errors) = DeTable::parse_recoverable(text);
        let file = file.get_ref();
        let params = |table| entries(table).map(|(key, value)| (key, Param::written(value, text))).collect();
        Self {
            plain: params(file.get("params")),
            variants: entries(file.get("variant"))
                .map(|(name, variant)| (name, params(variant.get_ref().get("params"))))
                .collect(),
            marks: entries(file.get("secrets"))
                .map(|(key, mark)| (key, mark.get_ref().as_bool() != Some(false)))
                .collect(),
            is_toml: errors.is_empty(),
        }
    }

    /// Every value in the file, whether or not it is in use.
    pub fn all(&self) -> impl Iterator<Item = (&String, &Param)> {
        self.plain.iter().chain(self.variants.values().flatten())
    }

    /// The values before `--set` changes them.
    pub fn of_variant(&self, variant: Option<&String>) -> Params {
        let mut params = self.plain.clone();
        params.extend(variant.and_then(|name| self.variants.get(name)).cloned().unwrap_or_default());
        params
    }
}

pub fn resolve(source: &Source, file: &File, choices: &Choices) -> Result<Params, ConfigError> {
    let tables = Tables::read(&source.text);
    // A mistake in a variant that is not in use is still a mistake in the file.
    for key in file.variant.values().flat_map(|variant| variant.params.keys()).chain(file.secrets.keys()) {
        source.take(key, |key| known(&tables.plain, key))?;
    }
    let mut params = tables.of_variant(choices.variant.as_ref());
    for (key, setting) in &choices.settings {
        // The value is not repeated, since the key may be the misspelt name of a secret.
        let param = known(&params, key).and_then(|old| old.like(setting));
        let param = param.map_err(|why| ConfigError(text::printable(&format!("--set {key}: {why}"))))?;
        params.insert(key.clone(), param);
    }
    Ok(params)
}

/// Refuses the first `[[require]]` that does not hold, in its own words.
pub fn require(source: &Source, file: &File, scope: &Scope) -> Result<(), ConfigError> {
    for requirement in &file.require {
        let why = source.take(&requirement.otherwise, |template| render(template, scope))?;
        source.take(&requirement.that, |that| {
            Expression::new("that", that, scope)?.holds(scope)?.then_some(()).ok_or(why)
        })?;
    }
    Ok(())
}

fn known<'a>(params: &'a Params, key: &str) -> Result<&'a Param, String> {
    params.get(key).ok_or_else(|| {
        format!("[params] has no `{key}`; {}", text::suggest(key, params.keys().map(String::as_str)))
    })
}
