//! One parameter: its type, its bounds and its documentation.

use std::collections::HashSet;

use regex::Regex;
use serde_json::{Value, json};

use super::{Kind, description_of};
use crate::{Code, diagnostic::is_secret_name, values::plain_text};

/// A broken constraint: the diagnostic's code, and what was expected.
type Violation = (Code, String);

/// One field of a config struct.
pub struct Parameter {
    /// The key in its flat, dotted form.
    pub key: String,
    pub description: String,
    pub required: bool,
    pub(crate) kind: Kind,
    /// The field's own JSON Schema, which describes the value after [`Kind::read`].
    pub(crate) schema: Value,
    /// Whether the name of the key decides if its value is a secret. That holds for the parameters of connectors, and
    /// for those declared with `#[schemars(extend("x-credentials" = true))]`. It must not hold for `columns`, where a
    /// column named `password` has a type like any other.
    pub(super) may_hold_credentials: bool,
    /// A sink's value for one table does not override its value for all: see [`Config::sink_additions`](crate::Config::sink_additions).
    pub(crate) adds_up: bool,
}

impl Parameter {
    pub(super) fn new(key: &str, schema: &Value, required: bool) -> Self {
        let mut schema = without_null(schema);
        let type_bounds = match schema["format"].as_str() {
            Some("uint32") => Some((0, u32::MAX.into())),
            Some("int32") => Some((i32::MIN, i64::from(i32::MAX))),
            _ => None,
        };
        if let (Some((minimum, maximum)), Some(keywords)) = (type_bounds, schema.as_object_mut()) {
            keywords.entry("minimum").or_insert(minimum.into());
            keywords.entry("maximum").or_insert(maximum.into());
        }
        let description = description_of(&schema);
        let kind = Kind::of(&schema);
        Self {
            key: key.into(),
            description,
            required,
            kind,
            may_hold_credentials: schema["x-credentials"] == true,
            adds_up: false,
            schema,
        }
    }

    /// The default, as a user would write it. An empty list or map counts as no default.
    pub fn default(&self) -> Option<Value> {
        let default = self.schema.get("default").filter(|value| ![json!(null), json!([]), json!({})].contains(value));
        default.map(|value| self.kind.display(value))
    }

    pub(crate) fn examples(&self) -> &[Value] {
        self.schema["examples"].as_array().map_or(&[], Vec::as_slice)
    }

    /// What another tool writes for "not set", declared on an `Option` with `#[schemars(extend("x-unset" = "-1"))]`.
    pub(crate) fn unset_word(&self) -> Option<&str> {
        self.schema["x-unset"].as_str()
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.kind, Kind::Map(_))
    }

    /// Whether the value is a secret, either by the key's name or because it is declared with
    /// `#[schemars(extend("writeOnly" = true))]`.
    pub(crate) fn is_secret(&self, flat_key: &str) -> bool {
        let goes_by_name = self.may_hold_credentials && self.kind.of_scalar() == &Kind::Text;
        self.is_write_only() || (goes_by_name && is_secret_name(flat_key))
    }

    pub(crate) fn is_write_only(&self) -> bool {
        self.schema["writeOnly"] == true
    }

    /// The bounds in words, such as "from 1 to 64". Bounds that only restate the Rust type are left out.
    pub(crate) fn bounds(&self) -> Option<String> {
        let of_type = [json!(0), json!(i32::MIN), json!(i32::MAX), json!(u32::MAX)];
        let bound = |keyword: &str| self.schema.get(keyword).map(|bound| (self.show(bound), of_type.contains(bound)));
        match (bound("minimum"), bound("maximum")) {
            (Some((minimum, _)), Some((maximum, false))) => Some(format!("from {minimum} to {maximum}")),
            (Some((minimum, false)), _) => Some(format!("at least {minimum}")),
            (None, Some((maximum, false))) => Some(format!("at most {maximum}")),
            _ => None,
        }
    }

    fn show(&self, value: &Value) -> String {
        plain_text(&self.kind.display(value))
    }

    /// Checks a typed value against the schema's constraints. The error completes "expected ...", and never holds the
    /// value.
    pub(crate) fn check(&self, value: &Value) -> Result<(), Violation> {
        let schema = if self.is_map() { &self.schema["additionalProperties"] } else { &self.schema };
        self.check_against(schema, value)
    }

    /// [`Kind::read`] has already checked the type and the choices.
    fn check_against(&self, schema: &Value, value: &Value) -> Result<(), Violation> {
        match value {
            Value::Number(_) => self.check_range(schema, value),
            Value::String(text) => {
                check_length(text.chars().count(), &schema["minLength"], &schema["maxLength"], "characters")?;
                schema["pattern"].as_str().map_or(Ok(()), |pattern| check_pattern(text, pattern))
            }
            Value::Array(items) => {
                check_length(items.len(), &schema["minItems"], &schema["maxItems"], "items")?;
                if schema["uniqueItems"] == true && items.iter().collect::<HashSet<_>>().len() < items.len() {
                    return Err((Code::InvalidValue, "a list that holds no value twice".into()));
                }
                items.iter().try_for_each(|item| self.check_against(&schema["items"], item))
            }
            _ => Ok(()),
        }
    }

    fn check_range(&self, schema: &Value, number: &Value) -> Result<(), Violation> {
        let one_side = if is_less(number, &schema["minimum"]) {
            format!("of at least {}", self.show(&schema["minimum"]))
        } else if is_less(&schema["maximum"], number) {
            format!("of at most {}", self.show(&schema["maximum"]))
        } else {
            return Ok(());
        };
        let both_sides = self.bounds().filter(|bounds| bounds.starts_with("from"));
        Err((Code::OutOfRange, format!("a value {}", both_sides.unwrap_or(one_side))))
    }

    /// A legal value, which lets the other parameters be checked when this one is wrong or not known yet.
    pub(crate) fn stand_in(&self) -> Value {
        self.examples().first().cloned().unwrap_or_else(|| match &self.kind {
            Kind::Text | Kind::Path => "unknown".into(),
            Kind::Boolean => false.into(),
            Kind::Choice(choices) => choices[0].name.as_str().into(),
            Kind::List(_) => json!([]),
            Kind::Map(_) => json!({}),
            _ => self.schema.get("minimum").cloned().unwrap_or(1.into()),
        })
    }
}

/// False unless both are numbers. Whole numbers are compared exactly, since a float cannot tell large ones apart.
fn is_less(left: &Value, right: &Value) -> bool {
    let (Some(left), Some(right)) = (left.as_number(), right.as_number()) else { return false };
    match (left.as_i128(), right.as_i128()) {
        (Some(left), Some(right)) => left < right,
        _ => left.as_f64() < right.as_f64(),
    }
}

fn check_length(length: usize, minimum: &Value, maximum: &Value, unit: &str) -> Result<(), Violation> {
    match (minimum.as_u64(), maximum.as_u64()) {
        (Some(1), _) if length == 0 => Err((Code::InvalidValue, "a value that is not empty".into())),
        (Some(limit), _) if (length as u64) < limit => Err((Code::InvalidValue, format!("at least {limit} {unit}"))),
        (_, Some(limit)) if length as u64 > limit => Err((Code::OutOfRange, format!("at most {limit} {unit}"))),
        _ => Ok(()),
    }
}

fn check_pattern(text: &str, pattern: &str) -> Result<(), Violation> {
    match Regex::new(pattern) {
        Ok(regex) if regex.is_match(text) => Ok(()),
        Ok(_) => Err((Code::InvalidValue, format!("text that matches `{pattern}`"))),
        Err(cause) => Err((Code::InvalidValue, format!("a sound schema (a bug: {cause})"))),
    }
}

/// The schema of `T`, given that of `Option<T>` or of `T`.
fn without_null(schema: &Value) -> Value {
    let mut keywords = schema.as_object().cloned().unwrap_or_default();
    if let Some([Value::Object(inner), null]) = schema["anyOf"].as_array().map(Vec::as_slice)
        && null["type"] == "null"
    {
        keywords.shift_remove("anyOf");
        for (keyword, value) in inner {
            keywords.entry(keyword).or_insert_with(|| value.clone());
        }
    }
    keywords.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constraints_mean_what_they_mean_to_a_json_schema_validator() {
        let schemas = [
            json!({ "minimum": -1, "maximum": u64::MAX - 1 }),
            json!({ "minimum": 0.5, "maximum": 2 }),
            json!({ "minLength": 1, "maxLength": 2 }),
            json!({ "minLength": 3 }),
            json!({ "pattern": r"^[^/@\s]+$" }),
            json!({ "minItems": 1, "maxItems": 2 }),
            json!({ "uniqueItems": true }),
            json!({ "items": { "maximum": 1, "minLength": 1 } }),
        ];
        let numbers = json!([-2, -1, 0, 0.5, 2, 2.5, u64::MAX - 1, u64::MAX]);
        let texts = json!(["", "a", "éé", "abc", "a b", "a@"]);
        let lists = json!([[], [1], [1, 1], [1, 2], [0, 1, 2], [""], ["a"]]);
        for schema in &schemas {
            let parameter = Parameter::new("key", schema, false);
            let validator = jsonschema::draft202012::new(schema).unwrap();
            for value in [&numbers, &texts, &lists].into_iter().flat_map(|values| values.as_array().unwrap()) {
                assert_eq!(parameter.check(value).is_ok(), validator.is_valid(value), "{value} against {schema}");
            }
        }
    }
}
