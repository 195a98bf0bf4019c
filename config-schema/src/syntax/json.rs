//! JSON, with the comments and trailing commas that editors allow in settings files.

use std::ops::Range;

use jsonc_parser::{CollectOptions, ParseOptions, ast::Value, common::Ranged};

use super::{Content, MAX_DEPTH, Node, Pair, SyntaxError};

pub(super) fn parse(text: &str) -> Result<Node, SyntaxError> {
    let options =
        ParseOptions { allow_loose_object_property_names: false, allow_missing_commas: false, ..Default::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let span = error.range().start..error.range().end;
        match error.kind().to_string().to_lowercase() {
            cause if cause.contains("nesting") => SyntaxError::too_deep(span),
            cause => SyntaxError::new(span, format!("invalid JSON: {cause}")),
        }
    })?;
    parsed.value.map_or(Ok(Node { span: 0..0, content: Content::Null }), |value| node(value, 0))
}

fn span_of(item: &impl Ranged) -> Range<usize> {
    item.start()..item.end()
}

fn node(value: Value<'_>, depth: usize) -> Result<Node, SyntaxError> {
    let span = span_of(&value);
    let content = match value {
        _ if depth > MAX_DEPTH => return Err(SyntaxError::too_deep(span)),
        Value::NullKeyword(_) => Content::Null,
        Value::StringLit(text) => Content::Text(text.value.into_owned()),
        Value::NumberLit(number) => Content::Text(number.value.into()),
        Value::BooleanLit(boolean) => Content::Text(boolean.value.to_string()),
        Value::Array(array) => {
            Content::List(array.elements.into_iter().map(|item| node(item, depth + 1)).collect::<Result<_, _>>()?)
        }
        Value::Object(object) => {
            let mut pairs = Vec::new();
            for property in object.properties {
                let key_span = span_of(&property.name);
                pairs.push(Pair {
                    key: property.name.into_string(),
                    key_span,
                    value: node(property.value, depth + 1)?,
                });
            }
            Content::Map(pairs)
        }
    };
    Ok(Node { span, content })
}
