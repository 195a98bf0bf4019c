//! LIKE and regular expressions.

use arrow_schema::DataType;
use regex::Regex;

use super::java_regex;
use super::text::append;
use crate::call::Want::{Integer, Text};
use crate::call::{Call, Planned};
use crate::rows::Stop;

const NO_SUCH_GROUP: &str = "the pattern has no group of that number";

pub(super) fn like(mut call: Call) -> Planned {
    call.expect(&[Text])?;
    let escape = match call.args.get(2).map(|escape| escape.constant_text().map(str::parse::<char>)) {
        None => None,
        Some(Some(Ok(escape))) => Some(escape),
        Some(_) if call.args[2].is_unresolved() => return call.unresolved(DataType::Boolean),
        Some(_) => return Err(call.fault_at(2, "ESCAPE needs a literal of one character")),
    };
    let pattern = call.setting(1, move |pattern| like_regex(pattern, escape))?;
    call.boolean(move |args| {
        let text = args.text(0)?;
        pattern.with(args, |regex| Ok(regex.is_match(text)))
    })
}

fn like_regex(pattern: &str, escape: Option<char>) -> Result<Regex, &'static str> {
    let mut regex = String::from(r"(?s)\A");
    let mut chars = pattern.chars();
    while let Some(char) = chars.next() {
        match char {
            _ if Some(char) == escape => {
                let escaped = chars.next().filter(|next| ['%', '_', char].contains(next));
                let escaped = escaped.ok_or("the escape character must stand before `%`, `_` or itself")?;
                java_regex::push_literal(&mut regex, escaped);
            }
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            _ => java_regex::push_literal(&mut regex, char),
        }
    }
    Regex::new(&(regex + r"\z")).map_err(|_| "the pattern is too large")
}

/// As in Flink, an empty pattern matches nothing.
pub(super) fn matches(mut call: Call) -> Planned {
    call.expect(&[Text])?;
    let pattern = call.setting(1, java_regex::compile)?;
    call.boolean(move |args| {
        let (text, is_empty) = (args.text(0)?, args.text(1)?.is_empty());
        pattern.with(args, |regex| Ok(!is_empty && regex.is_match(text)))
    })
}

pub(super) fn extract(mut call: Call) -> Planned {
    call.expect(&[Text, Text, Integer])?;
    let pattern = call.setting(1, java_regex::compile)?;
    let has_group = |regex: &Regex, group: i128| (0..regex.captures_len() as i128).contains(&group);
    if let (Some(regex), Some(group)) = (&pattern.fixed, call.args.get(2).and_then(|group| group.constant_integer()))
        && !has_group(regex, group)
    {
        return Err(call.fault_at(2, NO_SUCH_GROUP));
    }
    call.text(move |args, out| {
        let (text, group) = (args.text(0)?, args.optional_exact(2)?.unwrap_or(0));
        let found = pattern.with(args, |regex| match group {
            0 => Ok(regex.find(text)),
            _ if has_group(regex, group) => Ok(regex.captures(text).and_then(|groups| groups.get(group as usize))),
            _ => Err(Stop::Fail(NO_SUCH_GROUP)),
        })?;
        append(out, found.ok_or(Stop::Null)?.as_str())
    })
}

/// As in Flink, the replacement is plain text: `$1` has no meaning.
pub(super) fn replace(mut call: Call) -> Planned {
    call.expect(&[Text])?;
    let pattern = call.setting(1, java_regex::compile)?;
    call.text(move |args, out| {
        let (text, new) = (args.text(0)?, args.text(2)?);
        pattern.with(args, |regex| {
            // Java also finds an empty match right after another match, which `replace_all` would skip.
            let (mut copied, mut from) = (0, 0);
            while let Some(found) = text.get(from..).and_then(|_| regex.find_at(text, from)) {
                append(out, &text[copied..found.start()])?;
                append(out, new)?;
                copied = found.end();
                let next_width = text[copied..].chars().next().map_or(1, char::len_utf8);
                from = if found.is_empty() { copied + next_width } else { copied };
            }
            append(out, &text[copied..])
        })
    })
}
