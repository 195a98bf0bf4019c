//! Java `.properties`. The library reads each entry; it keeps no columns, so the spans are found here.

use std::ops::Range;

use java_properties::PropertiesIter;

use super::{Content, Node, Pair, SyntaxError};

pub fn parse(text: &str) -> Result<Node, SyntaxError> {
    let mut pairs = Vec::new();
    let mut offset = 0;
    let mut entry_start = None;
    for line in text.split_inclusive('\n') {
        let content = line.trim_start();
        offset += line.len();
        if entry_start.is_none() && (content.is_empty() || content.starts_with(['#', '!'])) {
            continue;
        }
        let start = entry_start.take().unwrap_or(offset - content.len());
        if ends_in_escape(line.trim_end_matches('\n')) && offset < text.len() {
            entry_start = Some(start);
            continue;
        }
        // Java keeps trailing blanks, but nobody means them unless they are escaped.
        let entry = text[start..offset].trim_end();
        let escaped_blank = ends_in_escape(entry) && text[start + entry.len()..].starts_with(' ');
        pairs.push(pair(text, start..start + entry.len() + usize::from(escaped_blank))?);
    }
    Ok(Node { span: 0..0, content: Content::Map(pairs) })
}

fn ends_in_escape(text: &str) -> bool {
    text.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

fn pair(text: &str, span: Range<usize>) -> Result<Pair, SyntaxError> {
    let entry = &text[span.clone()];
    let (mut key, mut value) = Default::default();
    PropertiesIter::new_with_encoding(entry.as_bytes(), encoding_rs::UTF_8)
        .read_into(|read_key, read_value| (key, value) = (read_key, read_value))
        .map_err(|_| SyntaxError::new(span.clone(), r"invalid `\u` escape; a backslash itself is written `\\`"))?;
    let mut separators = entry.match_indices(['=', ':', ' ', '\t']).map(|(at, _)| at);
    let key_len = separators.find(|&at| !ends_in_escape(&entry[..at])).unwrap_or(entry.len());
    let rest = entry[key_len..].trim_start();
    let value_len = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start().len();
    let value = Node { span: span.end - value_len..span.end, content: Content::Text(value) };
    Ok(Pair { key, key_span: span.start..span.start + key_len, value })
}
