//! Dates and times to and from text, by Java's patterns.
//!
//! Flink reads some patterns with `DateTimeFormatter` and others with `SimpleDateFormat`, and each function here does
//! the same.

use anabranch_client_date_pattern::{Dialect, Pattern, PatternError};
use arrow_schema::{DataType, TimeUnit};
use jiff::tz::{Offset, TimeZone};

use super::cast::zone_for_offsets;
use crate::Fault;
use crate::calendar::{self, Overlap, SECOND, Written};
use crate::call::Want::{Integer, Text, Time};
use crate::call::{Call, Planned, Setting};
use crate::rows::{Args, Row, Stop};

/// The crate's error quotes letters of the pattern.
fn compile(pattern: &str, dialect: Dialect) -> Result<Pattern, &'static str> {
    Pattern::compile(pattern, dialect).map_err(|error| match error {
        PatternError::OpenQuote => "a quote in the pattern is never closed",
        _ => {
            "the pattern has a field that is not supported; write it as in yyyy-MM-dd HH:mm:ss.SSS, with text in quotes"
        }
    })
}

fn format_at(pattern: &Pattern, zone: &TimeZone, instant: i128, out: &mut String) -> Row<()> {
    let offset = calendar::offset_at(zone, instant);
    calendar::to_civil(instant + calendar::offset_nanos(offset)).map(|time| pattern.format(time, offset, out))
}

pub(super) fn date_format(mut call: Call) -> Planned {
    let from = call.args[0].data_type.clone();
    call.expect(&[if from == DataType::Utf8 { Text } else { Time }, Text])?;
    if calendar::is_time_of_day(&from) {
        return Err(call.fault_at(0, "a time of day has no date").with_hint("write CAST(x AS STRING)"));
    }
    let may_have_offset = calendar::is_instant(&from) || from == DataType::Null;
    let pattern = call.setting(1, move |text| match compile(text, Dialect::DateTimeFormatter)? {
        pattern if pattern.has_offset() && !may_have_offset => Err("only a timestamp_ltz has an offset to show"),
        pattern => Ok(pattern),
    })?;
    if calendar::is_instant(&from) {
        let zone = call.zone();
        return call.text(move |args, out| {
            let instant = args.nanos(0)?;
            pattern.with(args, |pattern| format_at(pattern, &zone, instant, out))
        });
    }
    let zone_of_text = (from == DataType::Utf8).then(|| zone_for_offsets(&call));
    call.text(move |args, out| {
        let local = match &zone_of_text {
            Some(zone) => Written::parse(args.text(0)?)?.local_in(zone),
            None => args.nanos(0)?,
        };
        pattern.with(args, |pattern| calendar::to_civil(local).map(|time| pattern.format(time, Offset::UTC, out)))
    })
}

pub(super) fn from_unix_time(mut call: Call) -> Planned {
    call.default_text(1, "yyyy-MM-dd HH:mm:ss");
    call.expect(&[Integer, Text])?;
    let pattern = call.setting(1, |text| compile(text, Dialect::SimpleDateFormat))?;
    let zone = call.zone();
    call.text(move |args, out| {
        let instant = args.exact(0)? * SECOND;
        pattern.with(args, |pattern| format_at(pattern, &zone, instant, out))
    })
}

/// Reads the first argument by the pattern in the second, or else in the usual forms.
struct Parser(Option<Setting<Pattern>>);

impl Parser {
    fn new(call: &mut Call, dialect: Dialect) -> Result<Self, Fault> {
        call.expect(&[Text])?;
        let prepare = move |text: &str| match compile(text, dialect)? {
            pattern if pattern.parses_by_todays_date() => Err("the century of `yy` would depend on today; write yyyy"),
            pattern => Ok(pattern),
        };
        (call.args.len() > 1).then(|| call.setting(1, prepare)).transpose().map(Self)
    }

    fn parse(&self, args: &Args) -> Row<Written> {
        let text = args.text(0)?;
        let Some(pattern) = &self.0 else { return Written::parse(text) };
        let parsed = pattern.with(args, |pattern| pattern.parse(text).map_err(|_| MISMATCH))?;
        Ok(Written { local: calendar::from_civil(parsed.time), offset: parsed.offset })
    }
}

const MISMATCH: Stop = Stop::Fail("the text does not fit the pattern, or there is no such date");

pub(super) fn unix_timestamp(mut call: Call) -> Planned {
    let parser = Parser::new(&mut call, Dialect::SimpleDateFormat)?;
    let zone = call.zone();
    call.exact(DataType::Int64, move |args| Ok(parser.parse(args)?.instant(&zone, Overlap::Later)?.div_euclid(SECOND)))
}

/// As in Flink, a pattern with an offset gives the date in UTC.
pub(super) fn to_date(mut call: Call) -> Planned {
    let parser = Parser::new(&mut call, Dialect::SimpleDateFormat)?;
    let zone = if parser.0.is_some() { TimeZone::UTC } else { zone_for_offsets(&call) };
    call.time(DataType::Date32, 0, move |args| Ok(parser.parse(args)?.local_in(&zone)))
}

/// As in Flink, a pattern's offset is ignored, and a text that does not fit may still have SQL's own form.
pub(super) fn to_timestamp(mut call: Call) -> Planned {
    let parser = Parser::new(&mut call, Dialect::DateTimeFormatter)?;
    let zone = parser.0.is_none().then(|| zone_for_offsets(&call));
    call.time(DataType::Timestamp(TimeUnit::Millisecond, None), 3, move |args| match (parser.parse(args), &zone) {
        (written, Some(zone)) => Ok(written?.local_in(zone)),
        (Err(MISMATCH), None) => match Written::parse(args.text(0)?) {
            Ok(Written { local, offset: None }) => Ok(local),
            _ => Err(MISMATCH),
        },
        (written, None) => Ok(written?.local),
    })
}

pub(super) fn convert_zone(mut call: Call) -> Planned {
    call.expect(&[Text])?;
    let find = |name: &str| {
        calendar::time_zone(name).ok_or("there is no such time zone; write a name such as Europe/Berlin, or +08:00")
    };
    let (from, to) = (call.setting(1, find)?, call.setting(2, find)?);
    call.text(move |args, out| {
        let (text, _, _) = (args.text(0)?, args.text(1)?, args.text(2)?);
        let instant = from.with(args, |zone| Written::parse(text)?.instant(zone, Overlap::Later))?;
        let local = to.with(args, |zone| Ok(calendar::to_local(zone, instant)))?;
        calendar::to_civil(local).map(|time| calendar::push_timestamp(out, time, 0))
    })
}
