//! A workload's parameters: the file's, then the variant's, then those of `--set`; and what it requires of them.

use std::collections::BTreeMap;

use toml::Value;

use super::file::{File, Variant};
use super::language::{Expression, Scope, render};
use crate::model::text;
use crate::source::{Mistake, Source};

type Params = BTreeMap<String, Value>;

pub fn resolve(
    source: &Source,
    file: &File,
    variant: &Variant,
    settings: &[(String, String)],
) -> Result<serde_json::Map<String, serde_json::Value>, Mistake> {
    let mut params = file.params.clone();
    // A mistake in a variant that is not in use is still a mistake in the file.
    for key in file.variant.values().flat_map(|variant| variant.params.keys()) {
        source.take(key, |key| known(&params, key))?;
    }
    params.extend(variant.params.iter().map(|(key, value)| (key.get_ref().clone(), value.clone())));
    for (key, setting) in settings {
        let value = known(&params, key).and_then(|old| like(old, setting));
        let value =
            value.map_err(|why| Mistake(text::printable(&format!("--set {key}={setting}: {why}"))))?;
        params.insert(key.clone(), value);
    }
    Ok(params.into_iter().map(|(key, value)| (key, serde_json::json!(value))).collect())
}

/// Refuses the first `[[require]]` that does not hold, in its own words.
pub fn require(source: &Source, file: &File, scope: &Scope) -> Result<(), Mistake> {
    for requirement in &file.require {
        let why = source.take(&requirement.otherwise, |template| render(template, scope))?;
        source.take(&requirement.that, |that| {
            Expression::new("that", that, scope)?.holds(scope)?.then_some(()).ok_or(why)
        })?;
    }
    Ok(())
}

fn known<'a>(params: &'a Params, key: &str) -> Result<&'a Value, String> {
    params.get(key).ok_or_else(|| {
        format!("[params] has no `{key}`; {}", text::suggest(key, params.keys().map(String::as_str)))
    })
}

/// Reads a setting as the same type as the value that it replaces.
fn like(old: &Value, setting: &str) -> Result<Value, String> {
    match (old, setting.parse::<Value>()) {
        (Value::String(_), _) => Ok(setting.into()),
        (Value::Float(_), Ok(whole @ Value::Integer(_))) => Ok(whole),
        (_, Ok(new)) if new.same_type(old) => Ok(new),
        _ => Err(format!("this parameter is of type {}; give a value like {old}", old.type_str())),
    }
}
