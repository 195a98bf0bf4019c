//! TOML.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::{Content, MAX_DEPTH, Node, Pair, SyntaxError};
use crate::Code;

pub(super) fn parse(text: &str, recovered: &mut Vec<SyntaxError>) -> Result<Node, SyntaxError> {
    let (table, errors) = DeTable::parse_recoverable(text);
    for error in errors {
        let span = error.span().unwrap_or(0..0);
        match error.message() {
            "duplicate key" => {
                let message = format!("`{}` is given twice", text.get(span.clone()).unwrap_or_default());
                recovered.push(SyntaxError { code: Code::DuplicateKey, span, message });
            }
            message if message.contains("recurs") => return Err(SyntaxError::too_deep(span)),
            message => return Err(SyntaxError::new(span, format!("invalid TOML: {message}"))),
        }
    }
    node(DeValue::Table(table.into_inner()), 0..0, 0)
}

fn node(value: DeValue<'_>, span: Range<usize>, depth: usize) -> Result<Node, SyntaxError> {
    if depth > MAX_DEPTH {
        return Err(SyntaxError::too_deep(span));
    }
    let child = |value: toml::Spanned<DeValue<'_>>| {
        let span = value.span();
        node(value.into_inner(), span, depth + 1)
    };
    let content = match value {
        DeValue::String(text) => Content::Text(text.into_owned()),
        DeValue::Integer(integer) => Content::Text(
            i128::from_str_radix(integer.as_str(), integer.radix()).map_or(integer.to_string(), |n| n.to_string()),
        ),
        DeValue::Float(float) => Content::Text(float.as_str().into()),
        DeValue::Boolean(boolean) => Content::Text(boolean.to_string()),
        DeValue::Datetime(datetime) => Content::Text(datetime.to_string()),
        DeValue::Array(items) => Content::List(items.into_iter().map(child).collect::<Result<_, _>>()?),
        DeValue::Table(table) => {
            let mut pairs = Vec::new();
            for (key, value) in table {
                pairs.push(Pair { key_span: key.span(), key: key.into_inner().into_owned(), value: child(value)? });
            }
            pairs.sort_by_key(|pair| pair.key_span.start);
            Content::Map(pairs)
        }
    };
    Ok(Node { span, content })
}
