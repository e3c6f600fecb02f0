//! Describes the parts of a JSON Schema in words.

use serde_json::Value;

use super::{code_list, sentence};

/// A schema of draft 7, whose references point into its own `definitions`.
pub struct Schema(pub Value);

/// One key of a table.
pub struct Key<'a> {
    pub name: &'a str,
    pub schema: &'a Value,
    pub is_required: bool,
}

pub fn keys(table: &Value) -> impl Iterator<Item = Key<'_>> {
    table["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let is_required = items(&table["required"]).any(|required| required == name);
        Key { name, schema, is_required }
    })
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn description(schema: &Value) -> String {
    sentence(schema["description"].as_str().unwrap_or_default())
}

/// The alternatives that a schema allows, other than null.
pub fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    let all = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|keyword| items(&schema[keyword]));
    all.filter(|alternative| alternative["type"] != "null")
}

/// Words such as "list of strings". A link to a table stands alone, since its title shows that there may be several.
fn collection(container: &str, item: &str) -> String {
    match item.split_once(' ') {
        _ if item.starts_with('[') => item.to_owned(),
        _ if item.starts_with('`') => format!("{container} of {item}"),
        Some((noun, rest)) => format!("{container} of {noun}s {rest}"),
        None => format!("{container} of {item}s"),
    }
}

impl Schema {
    /// The name and the content of the definition that `schema` refers to, if it is a reference.
    pub fn definition<'a>(&'a self, schema: &'a Value) -> Option<(&'a str, &'a Value)> {
        let name = schema["$ref"].as_str()?.strip_prefix("#/definitions/")?;
        Some((name, &self.0["definitions"][name]))
    }

    /// The kind of value that `schema` allows. `named` may give the words for a definition.
    pub fn kind(&self, schema: &Value, named: &dyn Fn(&str) -> Option<String>) -> String {
        if let Some((name, definition)) = self.definition(schema) {
            return named(name).unwrap_or_else(|| self.kind(definition, named));
        }
        let words = items(&schema["enum"]).chain(schema.get("const"));
        let words = code_list(words.map(ToString::to_string));
        if !words.is_empty() {
            return words;
        }
        let kinds = Vec::from_iter(alternatives(schema).map(|alternative| self.kind(alternative, named)));
        if !kinds.is_empty() {
            return kinds.join(if kinds[0].starts_with('`') { ", " } else { " or " });
        }
        let plain = schema["type"].as_str().or(schema["type"][0].as_str());
        match plain {
            Some("array") => collection("list", &self.kind(&schema["items"], named)),
            Some("object") if schema["additionalProperties"].is_object() => {
                collection("table", &self.kind(&schema["additionalProperties"], named))
            }
            Some("object") => "table".to_owned(),
            Some(other) => other.to_owned(),
            None => panic!("no words for the schema {schema}"),
        }
    }

    /// The key's own doc comment, or else that of its type.
    pub fn meaning(&self, key: &Key) -> String {
        let of_type = alternatives(key.schema).chain([key.schema]).filter_map(|it| self.definition(it));
        let mut comments = [key.schema].into_iter().chain(of_type.map(|(_, it)| it)).map(description);
        let comment = comments.find(|comment| !comment.is_empty());
        comment
            .map_or_else(String::new, |it| if key.is_required { format!("**Required.** {it}") } else { it })
    }
}
