//! `keys.md`: the keys of a workload file, from its JSON Schema.

use std::collections::VecDeque;

use serde_json::Value;

use super::schema::{Key, Schema, alternatives, description, keys};
use super::{code_list, table};

const INTRODUCTION: &str = "\
# Keys of a workload

This page lists every key of a workload file. [Workloads](workloads.md) and [Requests](requests.md) explain them with
examples, and [Promises](promises.md) lists the keys of `[promises]`. `dethrone init --schema` prints the same as a JSON
Schema for editors.

Commands, `env`, `[files]` and the text of requests are [templates](workloads.md#templates-and-expressions). A duration is
a string with a unit, such as `\"500ms\"`.
";

/// The tables that send a request are those that have this key.
const REQUEST_KEY: &str = "limit-mib";

/// A table that has a section of its own.
struct Section<'a> {
    definition: &'a str,
    /// How the table is written in a file, such as `[process.NAME]`.
    title: String,
    table: &'a Value,
}

pub fn page() -> String {
    let schema = Schema(serde_json::from_str(&crate::workload::schema()).unwrap());
    let sections = sections(&schema);
    let link = |name: &str| {
        let title = &sections.iter().find(|section| section.definition == name)?.title;
        Some(format!("[`{title}`](#{})", title.to_lowercase().replace(['[', ']', '.'], "")))
    };
    let rows = |keys: Vec<Key>| {
        let row =
            |key: Key| [format!("`{}`", key.name), schema.kind(key.schema, &link), schema.meaning(&key)];
        table(["Key", "Value", "Meaning"], keys.into_iter().map(row))
    };
    let requests = Vec::from_iter(sections.iter().filter(|section| is_request(section.table)));
    let is_in_every_request =
        |key: &Key| requests.iter().all(|request| request.table["properties"][key.name] == *key.schema);

    let mut page = format!("{INTRODUCTION}\n## The top level\n{}", rows(keys(&schema.0).collect()));
    page += "\n## Every request\n\nA table that sends a request, such as `[probe]`, has these keys too. It must have exactly one of the transports.\nIn the titles below, `REQUEST` stands for any such table.\n";
    page += &rows(keys(requests[0].table).filter(is_in_every_request).collect());
    for Section { title, table, .. } in &sections {
        let mut own = Vec::from_iter(keys(table));
        let mut paragraph = vec![description(table)];
        if is_request(table) {
            own.retain(|key| !is_in_every_request(key));
            paragraph.push("It also has the keys of [every request](#every-request).".to_owned());
        }
        let is_as_at_top = |key: &mut Key| {
            description(key.schema).is_empty() && schema.0["properties"].get(key.name).is_some()
        };
        let as_at_top =
            code_list(own.extract_if(.., |key| !is_request(table) && is_as_at_top(key)).map(|key| key.name));
        if !as_at_top.is_empty() {
            paragraph.push(format!("These keys are as at [the top level](#the-top-level): {as_at_top}."));
        }
        page += &format!("\n## `{title}`\n");
        paragraph.retain(|sentence| !sentence.is_empty());
        if !paragraph.is_empty() {
            page += &format!("\n{}\n", paragraph.join("\n"));
        }
        page += &rows(own);
    }
    page
}

fn is_request(table: &Value) -> bool {
    table["properties"].get(REQUEST_KEY).is_some()
}

/// Every table that can be reached from the top level, under the shortest path that leads to it.
fn sections(schema: &Schema) -> Vec<Section<'_>> {
    let mut sections: Vec<Section> = Vec::new();
    let mut queue = VecDeque::from_iter(keys(&schema.0).map(|key| (key.name.to_owned(), false, key.schema)));
    while let Some((path, is_in_list, value)) = queue.pop_front() {
        let Some((definition, table)) = schema.definition(value) else {
            let named = value.get("additionalProperties").map(|it| (format!("{path}.NAME"), false, it));
            let listed = value.get("items").map(|it| (path.clone(), true, it));
            let others = alternatives(value).map(|it| (path.clone(), is_in_list, it));
            others.chain(named).chain(listed).for_each(|next| queue.push_front(next));
            continue;
        };
        if keys(table).next().is_none() || sections.iter().any(|section| section.definition == definition) {
            continue;
        }
        let title = if is_in_list { format!("[[{path}]]") } else { format!("[{path}]") };
        // A transport can stand in any request, so its title names none of them.
        let parent = if is_request(table) { "REQUEST" } else { &path };
        queue.extend(keys(table).map(|key| (format!("{parent}.{}", key.name), false, key.schema)));
        sections.push(Section { definition, title, table });
    }
    sections.sort_by_key(|section| {
        let path = section.title.trim_matches(['[', ']']);
        (path.starts_with("REQUEST"), path.to_owned())
    });
    sections
}
