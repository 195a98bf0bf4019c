//! The columns that a schema file gives Streamer's input.

use serde_json::Value;

use crate::import::{input::Input, remark::Refusal};

/// Each field's name and type.
pub(super) fn columns(input: &Input) -> Result<Vec<(String, String)>, Refusal> {
    let schema: Value = serde_json::from_str(&input.text)
        .map_err(|cause| input.start().at_line(cause.line()).refusal(format!("invalid JSON: {cause}")))?;
    let fields = schema["fields"].as_array().ok_or_else(|| input.start().refusal("expected the schema of a record"))?;
    let column = |field: &Value| {
        let name = field["name"].as_str().unwrap_or_default();
        let refusal =
            |what: &str| input.start().refusal(format!("the {what} of the field `{name}` cannot be carried over"));
        if !field["default"].is_null() {
            return Err(refusal("default"));
        }
        Ok((name.to_owned(), type_of(&field["type"]).ok_or_else(|| refusal("type"))?))
    };
    fields.iter().map(column).collect()
}

fn type_of(schema: &Value) -> Option<String> {
    if let Some(choices) = schema.as_array() {
        let [only] = choices.iter().filter(|choice| *choice != "null").collect::<Vec<_>>()[..] else { return None };
        return type_of(only);
    }
    let name = schema["logicalType"].as_str().or(schema["type"].as_str()).or(schema.as_str())?;
    Some(match name {
        "boolean" | "int" | "float" | "double" | "string" | "bytes" | "date" => name.into(),
        "long" => "bigint".into(),
        "enum" | "uuid" => "string".into(),
        "timestamp-millis" => "timestamp_ltz(3)".into(),
        "timestamp-micros" => "timestamp_ltz(6)".into(),
        "local-timestamp-millis" => "timestamp(3)".into(),
        "local-timestamp-micros" => "timestamp(6)".into(),
        "decimal" => format!("decimal({},{})", schema["precision"].as_u64()?, schema["scale"].as_u64().unwrap_or(0)),
        "array" => format!("array<{}>", type_of(&schema["items"])?),
        "map" => format!("map<string,{}>", type_of(&schema["values"])?),
        "record" => {
            let field = |field: &Value| {
                let name = field["name"].as_str().filter(|_| field["default"].is_null())?;
                Some(format!("`{name}` {}", type_of(&field["type"])?))
            };
            format!("row<{}>", schema["fields"].as_array()?.iter().map(field).collect::<Option<Vec<_>>>()?.join(", "))
        }
        _ => return None,
    })
}
