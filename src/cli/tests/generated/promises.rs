//! `promises.md`: the properties, from their doc comments and from the values that the parser accepts for each.

use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::{code_list, sentence, table};
use crate::model::{Promise, Property, Terms};

const INTRODUCTION: &str = r#"# Promises

A promise is a property that decides the verdict. Make one under `[promises]` in a workload, as in
`elects-within = "5s"`, or with a flag, as in `--promise elects-within=5s`. The value `false` withdraws it.

[Properties](properties.md) has the exact rule of each, and says what its values mean.
[Test your own system](../start/your-system.md#4-promise-what-its-authors-promise) says which ones suit your system.
"#;

pub fn page() -> String {
    let row = |property: Property| {
        [format!("`{}`", property.name()), values(property), sentence(property.meaning())]
    };
    let rows = table(["Property", "Value", "What it requires"], Property::built_in().map(row));
    let defaults = Property::DEFAULT.map(|property| format!("`{}`", property.name())).join(" and ");
    format!("{INTRODUCTION}{rows}\nEvery run promises {defaults}, unless you withdraw them.\n")
}

fn values(property: Property) -> String {
    let accepts = |value: &Value| Promise::new(property.name(), value).is_ok();
    let words = [json!(true)].into_iter().chain(Terms::iter().map(|terms| json!(terms.word())));
    let words = code_list(words.filter(accepts).map(|value| value.to_string()));
    match (accepts(&json!("1s")), words.is_empty()) {
        (false, _) => words,
        (true, true) => "a duration".to_owned(),
        (true, false) => format!("{words}, a duration"),
    }
}
