//! The type of a parameter, which decides what its text means.

use serde_json::{Number, Value};

use super::description_of;
use crate::{
    suggest::alternatives,
    units::{BYTES, MILLISECONDS},
    values::{A_DURATION, A_SIZE, KIND_KEYWORD, plain_text},
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Kind {
    Text,
    Path,
    Expression,
    Boolean,
    Integer,
    Number,
    Size,
    Duration,
    Choice(Vec<Choice>),
    List(Box<Kind>),
    /// Takes every key below the parameter's own, dots and all.
    Map(Box<Kind>),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Choice {
    pub(crate) name: String,
    pub(crate) description: String,
}

impl Kind {
    pub(crate) const TRUE: [&str; 3] = ["true", "yes", "on"];
    pub(crate) const FALSE: [&str; 3] = ["false", "no", "off"];

    pub(super) fn of(schema: &Value) -> Self {
        let choices = choices_of(schema);
        let has_type = |name: &str| match &schema["type"] {
            Value::Array(types) => types.iter().any(|other| other == name),
            one => one == name,
        };
        match schema[KIND_KEYWORD].as_str() {
            Some("size") => Self::Size,
            Some("duration") => Self::Duration,
            Some("path") => Self::Path,
            Some("expression") => Self::Expression,
            _ if !choices.is_empty() => Self::Choice(choices),
            _ if has_type("boolean") => Self::Boolean,
            _ if has_type("integer") => Self::Integer,
            _ if has_type("number") => Self::Number,
            _ if has_type("array") => Self::List(Box::new(Self::of(&schema["items"]))),
            _ if has_type("object") => Self::Map(Box::new(Self::of(&schema["additionalProperties"]))),
            _ => Self::Text,
        }
    }

    /// For a map, the kind of each entry. Any other kind is returned as it is.
    pub(crate) fn of_entry(&self) -> &Self {
        if let Self::Map(entry) = self { entry } else { self }
    }

    /// The kind of the single values within.
    pub(crate) fn of_scalar(&self) -> &Self {
        if let Self::Map(inner) | Self::List(inner) = self { inner.of_scalar() } else { self }
    }

    /// Reads one value into the form that the struct's schema describes.
    pub(crate) fn read(&self, text: &str) -> Option<Value> {
        let word = text.trim();
        let is_among = |words: [&str; 3]| words.iter().any(|other| other.eq_ignore_ascii_case(word));
        match self {
            Self::Text | Self::Path | Self::Expression => Some(text.into()),
            Self::Boolean => (is_among(Self::TRUE) || is_among(Self::FALSE)).then(|| is_among(Self::TRUE).into()),
            Self::Integer => {
                let digits = word.strip_suffix(".0").unwrap_or(word).replace('_', "");
                Number::from_i128(digits.parse().ok()?).map(Value::Number)
            }
            Self::Number => Number::from_f64(word.parse().ok()?).map(Value::Number),
            Self::Size => BYTES.parse(word).map(Value::from),
            Self::Duration => MILLISECONDS.parse(word).map(Value::from),
            Self::Choice(choices) => {
                choices.iter().find(|choice| choice.name.eq_ignore_ascii_case(word)).map(|c| c.name.as_str().into())
            }
            Self::List(_) | Self::Map(_) => None,
        }
    }

    /// The reverse of [`Kind::read`]: sizes and durations get their unit back.
    pub(crate) fn display(&self, value: &Value) -> Value {
        match (self, value, value.as_u64()) {
            (Self::List(item), Value::Array(items), _) => items.iter().map(|value| item.display(value)).collect(),
            (Self::Size, _, Some(bytes)) => BYTES.format(bytes).into(),
            (Self::Duration, _, Some(millis)) => MILLISECONDS.format(millis).into(),
            _ => value.clone(),
        }
    }

    pub(crate) fn choices(&self) -> &[Choice] {
        if let Self::Choice(choices) = self.of_scalar() { choices } else { &[] }
    }

    /// Completes "expected ...".
    pub(crate) fn expectation(&self) -> String {
        match self {
            Self::Text => "text".into(),
            Self::Path => "a path".into(),
            Self::Expression => "a SQL expression".into(),
            Self::Boolean => "`true` or `false`".into(),
            Self::Integer => "a whole number".into(),
            Self::Number => "a number".into(),
            Self::Size => A_SIZE.into(),
            Self::Duration => A_DURATION.into(),
            Self::Choice(choices) => alternatives(choices.iter().map(|choice| choice.name.as_str())),
            Self::List(item) => format!("{}, or a list of such values", item.expectation()),
            Self::Map(entry) => format!("a map from names to {}", entry.expectation()),
        }
    }
}

fn choices_of(schema: &Value) -> Vec<Choice> {
    if let Some(variants) = schema["oneOf"].as_array() {
        let described = |variant: &Value| {
            let description = description_of(variant);
            choices_of(variant).into_iter().map(move |choice| Choice { description: description.clone(), ..choice })
        };
        return variants.iter().flat_map(described).collect();
    }
    let names = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
    names
        .filter(|name| name.is_string())
        .map(|name| Choice { name: plain_text(name), description: String::new() })
        .collect()
}
