//! The JSON Schema of a workload file, for editors. It is derived from the types that parse one.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::file::File;
use crate::model::Property;

pub fn schema() -> String {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<File>().to_value();
    drop_null_defaults(&mut schema);
    format!("{schema:#}\n")
}

/// TOML has no null, so an editor must not offer one.
fn drop_null_defaults(schema: &mut Value) {
    if let Value::Object(fields) = schema {
        fields.retain(|key, value| key != "default" || !value.is_null());
        fields.values_mut().for_each(drop_null_defaults);
    }
}

pub(super) fn promises(_: &mut SchemaGenerator) -> Schema {
    let terms =
        |property: Property| json!({"description": property.meaning(), "type": ["boolean", "string"]});
    let properties =
        Map::from_iter(Property::ALL.map(|property| (property.name().to_owned(), terms(property))));
    json_schema!({"type": "object", "properties": properties, "additionalProperties": false})
}
