//! String functions. Lengths and positions count code points, and positions start at 1.

use arrow_schema::DataType;

use crate::call::Want::{Integer, Text};
use crate::call::{Call, Planned};
use crate::rows::{Row, Stop};

/// The most that REPEAT or padding adds to a value.
pub(super) const MAX_FILLER_BYTES: usize = 1 << 20;

/// The longest value that joining or replacing makes.
const MAX_VALUE_BYTES: usize = 64 << 20;

const TOO_MUCH_FILLER: Stop = Stop::Fail("it would add more than 1 MiB");

/// The first `count` characters.
pub(super) fn prefix(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

/// What follows the first `count` characters.
fn skip(text: &str, count: usize) -> &str {
    &text[prefix(text, count).len()..]
}

/// A negative number counts as none.
fn count(number: i128) -> usize {
    usize::try_from(number.max(0)).unwrap_or(usize::MAX)
}

pub(super) fn append(out: &mut String, text: &str) -> Row<()> {
    if out.len() + text.len() > MAX_VALUE_BYTES {
        return Err(Stop::Fail("the result is longer than 64 MiB"));
    }
    out.push_str(text);
    Ok(())
}

pub(super) fn push_repeated(out: &mut String, text: &str, times: usize) -> Row<()> {
    if text.len().saturating_mul(times) > MAX_FILLER_BYTES {
        return Err(TOO_MUCH_FILLER);
    }
    if !text.is_empty() {
        out.extend(std::iter::repeat_n(text, times));
    }
    Ok(())
}

fn map(mut call: Call, write: fn(&str, &mut String)) -> Planned {
    call.expect(&[Text])?;
    call.text(move |args, out| args.text(0).map(|text| write(text, out)))
}

pub(super) fn upper(call: Call) -> Planned {
    map(call, |text, out| out.push_str(&text.to_uppercase()))
}

pub(super) fn lower(call: Call) -> Planned {
    map(call, |text, out| out.push_str(&text.to_lowercase()))
}

pub(super) fn reverse(call: Call) -> Planned {
    map(call, |text, out| out.extend(text.chars().rev()))
}

/// Words are runs of ASCII letters and digits.
pub(super) fn capitalize(call: Call) -> Planned {
    map(call, |text, out| {
        let mut is_in_word = false;
        for char in text.chars() {
            out.push(if is_in_word { char.to_ascii_lowercase() } else { char.to_ascii_uppercase() });
            is_in_word = char.is_ascii_alphanumeric();
        }
    })
}

pub(super) fn concat(mut call: Call) -> Planned {
    call.expect(&[Text])?;
    call.text(|args, out| (0..args.count()).try_for_each(|position| append(out, args.text(position)?)))
}

/// Leaves nulls out.
pub(super) fn concat_with_separator(mut call: Call) -> Planned {
    call.expect(&[Text])?;
    call.text(|args, out| {
        let separator = args.text(0)?;
        for (index, part) in (1..args.count()).filter_map(|position| args.text(position).ok()).enumerate() {
            append(out, if index == 0 { "" } else { separator })?;
            append(out, part)?;
        }
        Ok(())
    })
}

pub(super) fn trim(mut call: Call) -> Planned {
    call.default_text(1, " ");
    call.expect(&[Text])?;
    let (trims_start, trims_end) = (call.name != "RTRIM", call.name != "LTRIM");
    call.text(move |args, out| {
        let (mut text, unwanted) = (args.text(0)?, args.text(1)?);
        if trims_start {
            text = text.trim_start_matches(|char| unwanted.contains(char));
        }
        if trims_end {
            text = text.trim_end_matches(|char| unwanted.contains(char));
        }
        append(out, text)
    })
}

/// A negative start counts from the end.
pub(super) fn substring(mut call: Call) -> Planned {
    call.expect(&[Text, Integer])?;
    call.text(|args, out| {
        let (text, start, length) = (args.text(0)?, args.exact(1)?, args.optional_exact(2)?);
        if length.is_some_and(i128::is_negative) {
            return Err(Stop::Null);
        }
        let skipped = if start < 0 { text.chars().count().checked_sub(count(-start)) } else { Some(count(start - 1)) };
        let rest = skipped.map_or("", |skipped| skip(text, skipped));
        append(out, length.map_or(rest, |length| prefix(rest, count(length))))
    })
}

pub(super) fn left(mut call: Call) -> Planned {
    call.expect(&[Text, Integer])?;
    call.text(|args, out| append(out, prefix(args.text(0)?, count(args.exact(1)?))))
}

pub(super) fn right(mut call: Call) -> Planned {
    call.expect(&[Text, Integer])?;
    call.text(|args, out| {
        let text = args.text(0)?;
        append(out, skip(text, text.chars().count().saturating_sub(count(args.exact(1)?))))
    })
}

pub(super) fn length(mut call: Call) -> Planned {
    call.expect(&[Text])?;
    call.exact(DataType::Int32, |args| Ok(args.text(0)?.chars().count() as i128))
}

/// Takes what is sought, the text, and perhaps where to start.
pub(super) fn locate(mut call: Call) -> Planned {
    call.expect(&[Text, Text, Integer])?;
    call.exact(DataType::Int32, |args| {
        let (sought, text, start) = (args.text(0)?, args.text(1)?, args.optional_exact(2)?.unwrap_or(1));
        if sought.is_empty() {
            return Ok(1);
        }
        let skipped = prefix(text, count(start - 1)).len();
        Ok(text[skipped..].find(sought).map_or(0, |at| text[..skipped + at].chars().count() as i128 + 1))
    })
}

pub(super) fn instr(mut call: Call) -> Planned {
    call.args.swap(0, 1);
    locate(call)
}

pub(super) fn replace(mut call: Call) -> Planned {
    call.expect(&[Text])?;
    call.text(|args, out| {
        let (text, old, new) = (args.text(0)?, args.text(1)?, args.text(2)?);
        for (index, part) in text.split(old).enumerate() {
            append(out, if index == 0 { "" } else { new })?;
            append(out, part)?;
        }
        Ok(())
    })
}

/// As in Flink, a start outside the text changes nothing, and a length below 1 drops the rest of the text.
pub(super) fn overlay(mut call: Call) -> Planned {
    call.expect(&[Text, Text, Integer])?;
    call.text(|args, out| {
        let (text, new, start) = (args.text(0)?, args.text(1)?, count(args.exact(2)?));
        let length = args.optional_exact(3)?.map_or_else(|| new.chars().count(), count);
        if start == 0 || start > text.chars().count() {
            return append(out, text);
        }
        let rest = if length == 0 { "" } else { skip(text, length.saturating_add(start - 1)) };
        [prefix(text, start - 1), new, rest].iter().try_for_each(|part| append(out, part))
    })
}

pub(super) fn pad(mut call: Call) -> Planned {
    call.expect(&[Text, Integer, Text])?;
    let pads_start = call.name == "LPAD";
    call.text(move |args, out| {
        let (text, length, filler) = (args.text(0)?, args.exact(1)?, args.text(2)?);
        if length < 0 || filler.is_empty() {
            return Err(Stop::Null);
        }
        let text = prefix(text, count(length));
        let (missing, width) = (count(length) - text.chars().count(), filler.chars().count());
        let (before, after) = if pads_start { ("", text) } else { (text, "") };
        append(out, before)?;
        push_repeated(out, filler, missing / width)?;
        append(out, prefix(filler, missing % width))?;
        append(out, after)
    })
}

pub(super) fn repeat(mut call: Call) -> Planned {
    call.expect(&[Text, Integer])?;
    call.text(|args, out| push_repeated(out, args.text(0)?, count(args.exact(1)?)))
}

/// Counts from 0. An empty text has no parts, and an empty separator stands for white space.
pub(super) fn split_index(mut call: Call) -> Planned {
    call.expect(&[Text, Text, Integer])?;
    call.text(|args, out| {
        let (text, separator, index) = (args.text(0)?, args.text(1)?, args.exact(2)?);
        let part = match separator {
            _ if index < 0 || text.is_empty() => None,
            "" => text.split(|char: char| char.is_ascii_whitespace()).nth(count(index)),
            _ => text.split(separator).nth(count(index)),
        };
        append(out, part.ok_or(Stop::Null)?)
    })
}

/// The character of a number's lowest byte.
pub(super) fn character(mut call: Call) -> Planned {
    call.expect(&[Integer])?;
    call.text(|args, out| args.exact(0).map(|code| out.extend((code >= 0).then_some(char::from(code as u8)))))
}
