//! `${dateformat(PATTERN[, OFFSET, UNIT])}` and `${timestamp([OFFSET, UNIT])}`.

use anabranch_client_date_pattern::{Dialect, Pattern};
use jiff::{Span, ZonedDateTime};

use crate::suggest::expected_one_of;

type AddUnits = fn(Span, i64) -> Result<Span, jiff::Error>;

const UNITS: [(&str, AddUnits); 7] = [
    ("SECOND", Span::try_seconds),
    ("MINUTE", Span::try_minutes),
    ("HOUR", Span::try_hours),
    ("DAY", Span::try_days),
    ("WEEK", Span::try_weeks),
    ("MONTH", Span::try_months),
    ("YEAR", Span::try_years),
];

/// The fields that a macro may have. `YYYY`, `DD` and `hh` mean other things than people expect.
const FIELDS: [&str; 15] = ["yyyy", "yy", "MMMM", "MMM", "MM", "M", "dd", "d", "HH", "H", "mm", "m", "ss", "s", "SSS"];

/// `arguments` includes the parentheses. The error says what is allowed.
pub(super) fn expand(name: &str, arguments: &str, now: &ZonedDateTime) -> Result<String, String> {
    let inner = arguments.trim().strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let parts: Vec<_> = inner.iter().flat_map(|inner| inner.split(',')).map(str::trim).collect();
    let milliseconds = |time: &ZonedDateTime| time.timestamp().as_millisecond().to_string();
    match (name, &parts[..]) {
        ("timestamp", [""]) => Ok(milliseconds(now)),
        ("timestamp", [offset, unit]) => Ok(milliseconds(&shift(now, offset, unit)?)),
        ("timestamp", _) => Err("expected `${timestamp()}` or, for instance, `${timestamp(-10, MINUTE)}`".into()),
        (_, [pattern]) if !pattern.is_empty() => format(pattern, now),
        (_, [pattern, offset, unit]) if !pattern.is_empty() => format(pattern, &shift(now, offset, unit)?),
        _ => Err("expected, for instance, `${dateformat(yyyy-MM-dd)}` or `${dateformat(yyyyMMdd, -1, DAY)}`".into()),
    }
}

fn shift(now: &ZonedDateTime, offset: &str, unit: &str) -> Result<ZonedDateTime, String> {
    let offset = offset.parse().map_err(|_| "the offset must be a whole number")?;
    let (_, add) = (UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_end_matches(['s', 'S']))))
        .ok_or_else(|| expected_one_of(unit, UNITS.iter().map(|&(name, _)| name)))?;
    add(Span::new(), offset).and_then(|span| now.checked_add(span)).map_err(|_| "the offset is too large".into())
}

fn format(pattern: &str, time: &ZonedDateTime) -> Result<String, String> {
    let mut text = String::new();
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        let (run, after) = rest.split_at(rest.len() - rest.trim_start_matches(first).len());
        rest = if first == '\'' {
            let (quoted, after) = rest[1..].split_once('\'').ok_or("a quote in the pattern is never closed")?;
            text.push_str(if quoted.is_empty() { "'" } else { quoted });
            after
        } else if first.is_ascii_alphabetic() {
            let field = Pattern::compile(run, Dialect::Joda).ok().filter(|_| FIELDS.contains(&run)).ok_or_else(|| {
                format!(
                    "`{run}` is not a field; use `yyyy`, `MM`, `dd`, `HH`, `mm`, `ss` or `SSS`, and quote text as `'T'`"
                )
            })?;
            field.format(time.datetime(), time.offset(), &mut text);
            after
        } else {
            text.push_str(run);
            after
        };
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(now: &str, call: &str) -> Result<String, String> {
        let (name, arguments) = call.split_at(call.find('(').unwrap_or(call.len()));
        expand(name, arguments, &now.parse().unwrap())
    }

    #[test]
    fn macros_give_the_period() {
        for (call, expected) in [
            ("dateformat(yyyy-MM-dd)", "2024-03-01"),
            ("dateformat(yyyyMMdd, -1, DAY)", "20240229"),
            ("dateformat(yy/M/d'T'HH:mm:ss.SSS%,1,months)", "24/4/1T00:05:09.020%"),
            ("timestamp()", "1709251509020"),
            ("timestamp(-10, MINUTE)", "1709250909020"),
        ] {
            assert_eq!(at("2024-03-01T00:05:09.02Z[UTC]", call).unwrap(), expected);
        }
    }

    #[test]
    fn ambiguous_macros_are_refused() {
        for call in [
            "dateformat",
            "dateformat()",
            "dateformat(YYYY)",
            "dateformat('x)",
            "dateformat(dd, 1)",
            "dateformat(dd, 1, DYA)",
            "timestamp(99999999999, YEAR)",
        ] {
            assert!(at("2024-03-01T00:00Z[UTC]", call).is_err(), "{call}");
        }
    }
}
