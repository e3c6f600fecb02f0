//! A request that the workload's driver sends for us. `docs/reference/drivers.md` has the protocol.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::interface::{Call, DriverClient, Transport};
use super::reply::{NoReply, Reply};
use super::shortage::Shortage;
use crate::model::text;
use crate::source::Text;

/// A request to the driver, which gets this table as `args`. Expressions see its answer as `json`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(rename = "DriverArguments")]
pub struct Driver(BTreeMap<String, Text>);

impl Transport for Driver {
    type Connection = Option<Box<dyn DriverClient>>;
    const DEFAULT_OK: &str = "true";

    fn templates(&mut self) -> Vec<&mut Text> {
        self.0.values_mut().collect()
    }

    fn sample_reply(&self) -> Reply {
        reply(json!({}))
    }

    fn describe(&self) -> String {
        format!("to the driver, with args {}", json!(self.0))
    }

    async fn exchange(&self, kept: &mut Self::Connection, call: &Call<'_>) -> Result<Reply, NoReply> {
        let client = kept.get_or_insert_with(|| call.helpers.connect_to_driver());
        let mut request = json!({
            "f": call.purpose.into_str(),
            "node": call.node(),
            "group": call.group,
            "value": call.arguments.value,
            "args": self.0,
            "timeout_ms": call.timeout.as_millis(),
        });
        if let Some(key) = call.arguments.key {
            (request["key"], request["expected"]) = (key.into(), call.arguments.expected.into());
        }
        let (answer, length) = client.ask(request, call.timeout).await.map_err(NoReply::helper_failed)?;
        if length > call.max_reply_bytes {
            return Err(NoReply::too_large(call.max_reply_bytes));
        }
        let why = match &answer["error"] {
            Value::Null => return Ok(reply(answer)),
            Value::String(error) => text::excerpt(error, 300),
            error => text::excerpt(&error.to_string(), 300),
        };
        // Once a request has been sent, an error such as "too many open files" may be the node's and not the driver's.
        Err(if answer["sent"] == false {
            NoReply::unsent(&why).with_shortage(Shortage::named_in(&why))
        } else {
            NoReply::lost(why)
        })
    }
}

fn reply(answer: Value) -> Reply {
    Reply { raw: answer.to_string(), variables: json!({"json": answer}) }
}
