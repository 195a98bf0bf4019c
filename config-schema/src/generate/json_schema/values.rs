//! Accepts each way to write a value: in its own type, as text, as a reference, or as null.

use serde_json::{Map, Value, json};

use super::reference;
use crate::{
    Parameter,
    catalog::Kind,
    units::{BYTES, MILLISECONDS, Units},
};

/// What a reference gives is known only when it is expanded.
const OR_REFERENCE: &str = r"|\$\{";

/// A pattern for `text` in any letter case, since JSON Schema has no flag for that.
pub(super) fn any_case(text: &str) -> String {
    let class = |c: char| match c {
        _ if c.is_ascii_alphabetic() => format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()),
        _ if r"\^$.|?*+()[]{}".contains(c) => format!(r"\{c}"),
        _ => c.to_string(),
    };
    text.chars().map(class).collect()
}

fn any_word<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    format!("({})", words.into_iter().map(any_case).collect::<Vec<_>>().join("|"))
}

fn own_type_or_text(own_type: &str, pattern: &str) -> Value {
    json!({ "type": [own_type, "string", "null"], "pattern": format!(r"^\s*{pattern}\s*${OR_REFERENCE}") })
}

pub(super) fn shared_definitions() -> Map<String, Value> {
    let amount = |units: &Units| {
        let mut schema =
            own_type_or_text("integer", &format!(r"([0-9_]+(\.[0-9]*)?|\.[0-9]+)\s*{}?", any_word(units.names())));
        schema["minimum"] = 0.into();
        schema
    };
    let definitions = [
        ("boolean", own_type_or_text("boolean", &any_word(Kind::TRUE.into_iter().chain(Kind::FALSE)))),
        ("integer", own_type_or_text("integer", r"[+-]?[0-9_]+(\.0)?")),
        ("number", own_type_or_text("number", r"[+-]?[0-9.]+([eE][+-]?[0-9]+)?")),
        ("size", amount(&BYTES)),
        ("duration", amount(&MILLISECONDS)),
        ("text", json!({ "type": ["string", "number", "boolean", "null"] })),
    ];
    definitions.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect()
}

/// One schema for each name and description, which editors offer, and one for the other letter cases.
pub(super) fn choices<'a>(choices: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> Vec<Value> {
    let any_spelling =
        json!({ "type": "string", "pattern": format!("^{}$", any_word(choices.clone().map(|(name, _)| name))) });
    choices
        .map(|(name, description)| json!({ "const": name, "description": description }))
        .chain([any_spelling])
        .collect()
}

/// Without quotes, a word such as `1.2` or `true` reaches a validator as a number or a boolean.
fn typed_forms<'a>(texts: impl Iterator<Item = &'a str>) -> Option<Value> {
    let typed: Vec<Value> = texts.filter_map(|text| serde_json::from_str(text).ok()).collect();
    (!typed.is_empty()).then(|| json!({ "enum": typed }))
}

pub(super) fn one_of_texts(texts: &[&str]) -> Value {
    let text = json!({ "type": "string", "pattern": format!("^{}$", any_word(texts.iter().copied())) });
    typed_forms(texts.iter().copied()).map_or(text.clone(), |typed| json!({ "anyOf": [text, typed] }))
}

/// For a map, the schema of one entry.
pub(super) fn of(parameter: &Parameter) -> Value {
    let own = if parameter.is_map() { &parameter.schema["additionalProperties"] } else { &parameter.schema };
    let schema = of_kind(parameter.kind.of_entry(), own);
    match parameter.unset_word() {
        Some(word) => json!({ "anyOf": [schema, one_of_texts(&[word])] }),
        None => schema,
    }
}

fn of_kind(kind: &Kind, own: &Value) -> Value {
    let shared = |name| json!({ "allOf": [reference(name)] });
    let mut schema = match kind {
        Kind::Text | Kind::Path | Kind::Expression => shared("text"),
        Kind::Boolean => shared("boolean"),
        Kind::Integer => shared("integer"),
        Kind::Number => shared("number"),
        Kind::Size => shared("size"),
        Kind::Duration => shared("duration"),
        Kind::Choice(all) => {
            let mut spellings = choices(all.iter().map(|choice| (choice.name.as_str(), choice.description.as_str())));
            spellings.push(json!({ "type": ["string", "null"], "pattern": &OR_REFERENCE[1..] }));
            spellings.extend(typed_forms(all.iter().map(|choice| choice.name.as_str())));
            json!({ "anyOf": spellings })
        }
        Kind::List(item) => {
            let item = json!({ "allOf": [of_kind(item, &own["items"])], "not": { "type": "null" } });
            json!({ "anyOf": [reference("text"), { "type": "array", "items": item }] })
        }
        Kind::Map(_) => json!({ "type": "object" }),
    };
    for keyword in
        ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "minItems", "maxItems"]
    {
        if let Some(bound) = own.get(keyword) {
            schema[keyword] = bound.clone();
        }
    }
    if let Some(pattern) = own["pattern"].as_str() {
        schema["pattern"] = format!("{pattern}{OR_REFERENCE}").into();
    }
    schema
}

/// Puts a parameter's documentation in front of its schema.
pub(super) fn documented(parameter: &Parameter, schema: Value) -> Value {
    let mut documented = Map::from_iter([("description".to_owned(), parameter.description.as_str().into())]);
    documented.extend(parameter.default().map(|default| ("default".to_owned(), default)));
    documented.extend(
        ["examples", "writeOnly", "deprecated"]
            .into_iter()
            .filter_map(|keyword| Some((keyword.to_owned(), parameter.schema.get(keyword)?.clone()))),
    );
    documented.extend(schema.as_object().cloned().unwrap_or_default());
    documented.into()
}
