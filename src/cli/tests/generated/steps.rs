//! `steps.md`: the verbs of a plan and their options, from the schemas by which plans are parsed.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;
use strum::IntoEnumIterator;

use super::schema::{Key, Schema, description, items, keys};
use super::table;
use crate::fault::FaultFamily;
use crate::fault::{call, clock, command, disk, load, machine, membership, network, process};
use crate::plan::{AwaitEvent, Control};

const INTRODUCTION: &str = r#"# Steps of a plan

This page lists every step and its options. [Plans](plans.md#writing-one) explains how to write a plan. A step has one verb,
and any of that verb's options:

```toml
step = [
  { slow = "leader", delay = "50ms", name = "lag" },
  { sleep = "2 failovers" },
  { heal = "lag" },
]
```

- A `TARGET` is [a role, a node or a pool](plans.md#targets), or a list of them.
- A duration is a time such as `"500ms"`, or a multiple of the workload's `failover`, such as `"1.5 failovers"`.
- Every step but `heal` and `sleep` may have a `name`, by which later steps refer to its nodes or heal it.
"#;

pub fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for family in FaultFamily::iter() {
        let (title, guide, schema) = match family {
            FaultFamily::Network => ("The network", "network.md", schema_of::<network::NetworkFault>()),
            FaultFamily::Process => {
                ("Processes", "plans.md#writing-one", schema_of::<process::ProcessFault>())
            }
            FaultFamily::Clock => ("Clocks", "clocks.md", schema_of::<clock::ClockFault>()),
            FaultFamily::Disk => ("Disks", "disks.md", schema_of::<disk::DiskFault>()),
            FaultFamily::Command => {
                ("Commands", "workloads.md#commands", schema_of::<command::CommandFault>())
            }
            FaultFamily::Machine => ("Machines", "machines.md#steps", schema_of::<machine::MachineFault>()),
            FaultFamily::Membership => {
                ("Members", "operations.md#members", schema_of::<membership::MembershipFault>())
            }
            FaultFamily::Call => {
                ("System calls", "precise-faults.md#system-calls", schema_of::<call::CallFault>())
            }
            FaultFamily::Load => ("The load", "precise-faults.md#the-load", schema_of::<load::LoadFault>()),
        };
        page += &format!("\n## {title}\n\nSee [the details and limits]({guide}).\n{}", verbs(&schema));
    }
    let events = schema_of::<AwaitEvent>();
    let event = |event: &Value| [format!("`{}`", event["const"].as_str().unwrap()), description(event)];
    page += &format!("\n## Waiting and healing\n{}", verbs(&schema_of::<Control>()));
    page += "\n## Events\n\n`await` waits for one of these [events](plans.md#events).\n";
    page + &table(["Event", "Met when"], items(&events.0["oneOf"]).map(event))
}

fn schema_of<T: JsonSchema>() -> Schema {
    Schema(SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().to_value())
}

/// A table with a row for each verb of an enum, and below it a row for each of that verb's options.
fn verbs(schema: &Schema) -> String {
    let mut rows = Vec::new();
    for variant in items(&schema.0["oneOf"]) {
        let Key { name: verb, schema: options, .. } = keys(variant).next().unwrap();
        let options = schema.definition(options).map_or(options, |(_, definition)| definition);
        let (own, options): (Vec<Key>, Vec<Key>) = keys(options).partition(|key| key.name == verb);
        let written = match verb {
            "cut" => "cut = { from = TARGET, to = TARGET }".to_owned(),
            "command" => "command = STRING, on = TARGET".to_owned(),
            _ => format!(
                "{verb} = {}",
                own.first().map_or("target".to_owned(), |key| kind(schema, key)).to_uppercase()
            ),
        };
        let about = [variant].into_iter().chain(own.iter().map(|key| key.schema)).map(description);
        rows.push([format!("`{written}`"), String::new(), Vec::from_iter(about).join(" ").trim().to_owned()]);
        for key in options {
            rows.push([
                String::new(),
                format!("`{}`: {}", key.name, kind(schema, &key)),
                schema.meaning(&key),
            ]);
        }
    }
    table(["Step", "Option", "Meaning"], rows)
}

fn kind(schema: &Schema, key: &Key) -> String {
    let named = |definition: &str| match definition {
        "Length" | "Offset" => Some("duration".to_owned()),
        "Targets" => Some("target".to_owned()),
        "Share" => Some("number from 0 to 1".to_owned()),
        "AwaitEvent" => Some("event".to_owned()),
        _ => None,
    };
    schema.kind(key.schema, &named)
}
