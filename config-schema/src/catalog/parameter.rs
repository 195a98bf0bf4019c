//! One parameter: its type, its bounds and its documentation.

use std::sync::OnceLock;

use jsonschema::{Validator, error::ValidationErrorKind};
use serde_json::{Value, json};

use super::{Kind, description_of};
use crate::{Code, diagnostic::is_secret_name, values::plain_text};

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
    /// Compiled on first use, since a config sets few of the parameters.
    validator: OnceLock<Result<Validator, String>>,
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
            schema,
            validator: OnceLock::new(),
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

    /// Checks a typed value against the schema. The error completes "expected ...", and never holds the value.
    pub(crate) fn check(&self, value: &Value) -> Result<(), (Code, String)> {
        let schema = if self.is_map() { &self.schema["additionalProperties"] } else { &self.schema };
        let compile = || jsonschema::draft202012::new(schema).map_err(|cause| cause.to_string());
        let validator = self.validator.get_or_init(compile).as_ref();
        let validator = validator.map_err(|cause| (Code::InvalidValue, format!("a sound schema (a bug: {cause})")))?;
        let Err(error) = validator.validate(value) else { return Ok(()) };
        let range = |side: &str, limit| {
            let bounds = self.bounds().filter(|bounds| bounds.starts_with("from"));
            (Code::OutOfRange, format!("a value {}", bounds.unwrap_or(format!("of {side} {}", self.show(limit)))))
        };
        Err(match error.kind() {
            ValidationErrorKind::Minimum { limit } => range("at least", limit),
            ValidationErrorKind::Maximum { limit } => range("at most", limit),
            ValidationErrorKind::MinLength { limit: 1 } | ValidationErrorKind::MinItems { limit: 1 } => {
                (Code::InvalidValue, "a value that is not empty".into())
            }
            ValidationErrorKind::MaxLength { limit } => (Code::OutOfRange, format!("at most {limit} characters")),
            ValidationErrorKind::Pattern { pattern } => (Code::InvalidValue, format!("text that matches `{pattern}`")),
            _ => (Code::InvalidValue, format!("{}, but {}", self.kind.expectation(), error.masked_with("the value"))),
        })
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
