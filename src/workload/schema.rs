//! The JSON Schema of a workload file, for editors. It is derived from the types that parse one.

use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::file::File;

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
