//! Writes a value so that a YAML file reads it back unchanged.

use serde_json::Value;

/// JSON is YAML, so quotes are left out only where that is plainly safe.
pub fn yaml_value(value: &Value) -> String {
    match value {
        Value::String(text) if needs_no_quotes(text) => text.clone(),
        Value::Array(items) => {
            let item = |item: &Value| {
                Some(yaml_value(item)).filter(|text| !text.contains(['{', '}'])).unwrap_or(item.to_string())
            };
            format!("[{}]", items.iter().map(item).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

fn needs_no_quotes(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphanumeric() || "./$".contains(c))
        && text.chars().all(|c| c.is_alphanumeric() || "._-/:${}*=".contains(c))
        && !text.ends_with(':')
        && !text.eq_ignore_ascii_case("null")
}
