//! The JSON Schema of a line, generated from the Record types. Like the reader, it accepts the
//! types, fields and words of later versions.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{Record, SCHEMA};

pub fn schema() -> Value {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let mut schema = generator.into_root_schema_for::<Record>().to_value();
    // A choice among the known types would refuse a new one, so each applies only if it is named.
    let types = schema.as_object_mut().and_then(|root| root.remove("oneOf")).unwrap_or_default();
    let if_named = |body: &Value| {
        let named =
            json!({"properties": {"type": body["properties"]["type"]}, "required": ["type"]});
        json!({"if": named, "then": {"$ref": body["$ref"]}})
    };
    schema["allOf"] = types.as_array().into_iter().flatten().map(if_named).collect();
    schema["properties"]["type"] = json!({"type": "string"});
    if let Some(required) = schema["required"].as_array_mut() {
        required.insert(0, "type".into());
    }
    schema["description"] = format!("One line of a loopscope recording, schema {SCHEMA}.").into();
    schema
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_schema_is_current() {
        assert!(
            include_str!("../../../docs/records.schema.json") == format!("{:#}\n", super::schema()),
            "run `cargo run -p loopscope -- schema > docs/records.schema.json`"
        );
    }
}
