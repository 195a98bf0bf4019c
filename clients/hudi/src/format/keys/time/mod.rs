//! Partition values that are times in a pattern, as Hudi's `TimestampBasedKeyGenerator` makes them in an upsert.

mod options;
mod zone;

use anabranch_api::types;
use anabranch_client_date_pattern::{Dialect, ParseError, Pattern};
use arrow_array::{Array, cast::AsArray, types::*};
use arrow_schema::{DataType, TimeUnit};
use jiff::{
    SignedDuration, Timestamp,
    civil::{self, DateTime},
    tz::{AmbiguousOffset, Offset, TimeZone},
};
use regex::Regex;

pub use self::{
    options::{TimeOption, TimeOptions},
    zone::is_mistaken_for_utc,
};

const EPOCH: DateTime = civil::date(1970, 1, 1).at(0, 0, 0, 0);
// Units, in nanoseconds.
const MICROSECOND: i64 = 1_000;
const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1_000_000_000;
const DAY: i64 = 86_400 * SECOND;
const UNITS: [(&str, i64); 7] = [
    ("NANOSECONDS", 1),
    ("MICROSECONDS", MICROSECOND),
    ("MILLISECONDS", MILLISECOND),
    ("SECONDS", SECOND),
    ("MINUTES", 60 * SECOND),
    ("HOURS", 3_600 * SECOND),
    ("DAYS", DAY),
];
const TOO_FAR: &str = "the time is outside the years -9999 to 9999, so the timestamp type may name the wrong unit";

/// What is wrong with an option.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OptionError {
    Missing(TimeOption),
    Invalid(TimeOption, String),
}

/// Checked options, which turn a column's values into partition values.
#[derive(Debug, Clone)]
pub struct TimeFormat {
    input: Input,
    input_zone: Option<TimeZone>,
    output: Pattern,
    output_zone: Option<TimeZone>,
    /// The output is the same throughout each local period of this length.
    period_millis: i64,
    has_logical_timestamps: bool,
}

#[derive(Debug, Clone)]
enum Input {
    Number {
        unit_nanos: i64,
    },
    /// There is at least one pattern.
    Text(Vec<Pattern>),
}

/// A stretch of local time throughout which the partition value is the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Period {
    /// Its start, counted on the local clock from 1970.
    pub start_millis: i64,
    pub offset: Offset,
}

impl TimeFormat {
    /// The error has every problem that can be told.
    pub fn new(options: &TimeOptions) -> Result<Self, Vec<OptionError>> {
        let mut errors = Vec::new();
        let input = input(options).map_err(|error| errors.push(error));
        let output = required(options, TimeOption::OutputFormat)
            .and_then(|text| pattern(TimeOption::OutputFormat, text))
            .map_err(|error| errors.push(error));
        let input_zone = zone(options, TimeOption::InputZone).map_err(|error| errors.push(error));
        let output_zone = zone(options, TimeOption::OutputZone).map_err(|error| errors.push(error));
        let (Ok(input), Ok(output), Ok(input_zone), Ok(output_zone)) = (input, output, input_zone, output_zone) else {
            errors.dedup();
            return Err(errors);
        };
        Ok(Self {
            input,
            input_zone,
            period_millis: output.resolution_seconds().map_or(1, |seconds| seconds * 1_000),
            output,
            output_zone,
            has_logical_timestamps: options.has_logical_timestamps(),
        })
    }

    /// Whether some options fit a column of this type.
    pub fn can_read(stored: &DataType) -> bool {
        stored.is_numeric() || matches!(stored, DataType::Utf8 | DataType::Date32 | DataType::Timestamp(..))
    }

    /// Checks that the options fit a column. Spark would fail otherwise, or take a date for a few hours of 1970. The
    /// error has the settings that would fit.
    pub fn check_type(&self, stored: &DataType) -> Result<(), String> {
        let unit = match self.input {
            Input::Number { unit_nanos } => Some(unit_nanos),
            Input::Text(_) => None,
        };
        let (type_key, unit_key) = (TimeOption::Type.key(), TimeOption::Unit.key());
        let scalar = |unit| format!("`{type_key}: SCALAR` and `{unit_key}: {unit}`");
        let or_logical = |settings| format!("{settings}, or `{}: true`", TimeOption::LogicalTimestamps.key());
        let needed = match stored {
            DataType::Timestamp(..) if self.has_logical_timestamps => return Ok(()),
            DataType::Timestamp(TimeUnit::Millisecond, _) if unit == Some(MILLISECOND) => return Ok(()),
            DataType::Timestamp(TimeUnit::Millisecond, _) => or_logical(scalar("MILLISECONDS")),
            DataType::Timestamp(..) if unit != Some(MICROSECOND) => or_logical(scalar("MICROSECONDS")),
            DataType::Date32 if unit != Some(DAY) => scalar("DAYS"),
            DataType::Utf8 if unit.is_some() => {
                format!("`{type_key}: DATE_STRING` and `{}`", TimeOption::InputFormats.key())
            }
            _ if stored.is_numeric() && unit.is_none() => format!("a unit, such as `{type_key}: EPOCHMILLISECONDS`"),
            _ => return Ok(()),
        };
        let kind = if matches!(stored, DataType::Timestamp(..)) { "timestamp".into() } else { types::name(stored) };
        Err(format!("a partition by the time in a {kind} column needs {needed}"))
    }

    /// The period of a value in a column that has passed [`Self::check_type`].
    #[inline]
    pub fn period(&self, column: &dyn Array, row: usize) -> Result<Period, &'static str> {
        if column.is_null(row) {
            return self.period_of_null();
        }
        // Like Java, every step cuts towards zero.
        let count = match column.data_type() {
            DataType::Utf8 => return self.period_of_text(column.as_string::<i32>().value(row)),
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                return Ok(self.period_at(column.as_primitive::<TimestampMillisecondType>().value(row), Offset::UTC));
            }
            DataType::Timestamp(..) => {
                let micros = column.as_primitive::<TimestampMicrosecondType>().value(row);
                return Ok(self.period_at(micros / 1_000, Offset::UTC));
            }
            DataType::Int64 => column.as_primitive::<Int64Type>().value(row),
            DataType::Int32 => column.as_primitive::<Int32Type>().value(row).into(),
            DataType::Date32 => column.as_primitive::<Date32Type>().value(row).into(),
            DataType::Float32 => whole(column.as_primitive::<Float32Type>().value(row).into())?,
            DataType::Float64 => whole(column.as_primitive::<Float64Type>().value(row))?,
            DataType::Decimal128(_, scale) => {
                let unscaled = column.as_primitive::<Decimal128Type>().value(row);
                i64::try_from(unscaled / 10_i128.pow(scale.unsigned_abs().into())).map_err(|_| TOO_FAR)?
            }
            _ => return Err("the value is no time"),
        };
        self.period_of_count(count)
    }

    /// Appends the partition value.
    pub fn push_text(&self, out: &mut String, period: Period) -> Result<(), &'static str> {
        let start = EPOCH.checked_add(SignedDuration::from_millis(period.start_millis)).map_err(|_| TOO_FAR)?;
        self.output.format(start, period.offset, out);
        Ok(())
    }

    fn period_of_count(&self, count: i64) -> Result<Period, &'static str> {
        let millis = match self.input {
            Input::Number { unit_nanos } if unit_nanos < MILLISECOND => count / (MILLISECOND / unit_nanos),
            Input::Number { unit_nanos } => count.saturating_mul(unit_nanos / MILLISECOND),
            Input::Text(_) => return Err("the value is a number, but the timestamp type is for text"),
        };
        Ok(self.period_at(millis, Offset::UTC))
    }

    fn period_of_text(&self, text: &str) -> Result<Period, &'static str> {
        let Input::Text(patterns) = &self.input else {
            return Err("the value is text, but the timestamp type is for numbers");
        };
        let mut attempts = patterns.iter().map(|pattern| pattern.parse(text));
        let parsed = match attempts.find(|attempt| !matches!(attempt, Err(ParseError::Mismatch(_)))) {
            Some(Ok(parsed)) => parsed,
            Some(Err(_)) => return Err("the value names a date or a time that does not exist"),
            None => return Err("the value fits no pattern in `hoodie.keygen.timebased.input.dateformat`"),
        };
        let offset = match (parsed.offset, &self.input_zone) {
            (Some(offset), _) => offset,
            (None, None) => Offset::UTC,
            (None, Some(zone)) => match zone.to_ambiguous_timestamp(parsed.time).offset() {
                AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => offset,
                AmbiguousOffset::Gap { .. } => return Err("the clocks of the input time zone skip this time"),
            },
        };
        let millis = parsed.time.duration_since(EPOCH).as_millis() as i64 - offset_millis(offset);
        Ok(self.period_at(millis, self.input_zone.as_ref().map_or(offset, |zone| offset_at(zone, millis))))
    }

    /// Hudi takes the number 1 for null. Where it expects text, it writes the first millisecond and reads that back.
    fn period_of_null(&self) -> Result<Period, &'static str> {
        let Input::Text(patterns) = &self.input else { return self.period_of_count(1) };
        let zone = self.input_zone.as_ref().or(self.output_zone.as_ref());
        let offset = zone.map_or(Offset::UTC, |zone| offset_at(zone, 1));
        let mut text = String::new();
        patterns[0].format(EPOCH + SignedDuration::from_millis(1 + offset_millis(offset)), offset, &mut text);
        self.period_of_text(&text)
    }

    /// `own_offset` counts if there is no output zone.
    #[inline]
    fn period_at(&self, millis: i64, own_offset: Offset) -> Period {
        let offset = self.output_zone.as_ref().map_or(own_offset, |zone| offset_at(zone, millis));
        let local = millis.saturating_add(offset_millis(offset));
        Period { start_millis: local.saturating_sub(local.rem_euclid(self.period_millis)), offset }
    }
}

#[inline]
fn offset_at(zone: &TimeZone, millis: i64) -> Offset {
    // A `Timestamp` ends a day before the year 9999 does, whose last day often stands for "never".
    let nearest = if millis < 0 { Timestamp::MIN } else { Timestamp::MAX };
    zone.to_offset(Timestamp::from_second(millis.div_euclid(1_000)).unwrap_or(nearest))
}

fn offset_millis(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * 1_000
}

fn whole(value: f64) -> Result<i64, &'static str> {
    if value.is_finite() { Ok(value as i64) } else { Err("the value is no finite number") }
}

fn required(options: &TimeOptions, option: TimeOption) -> Result<&str, OptionError> {
    options.get(option).ok_or(OptionError::Missing(option))
}

fn input(options: &TimeOptions) -> Result<Input, OptionError> {
    let unit_nanos = match required(options, TimeOption::Type)? {
        "DATE_STRING" | "MIXED" => return input_patterns(options).map(Input::Text),
        "UNIX_TIMESTAMP" => SECOND,
        "EPOCHMILLISECONDS" => MILLISECOND,
        "EPOCHMICROSECONDS" => MICROSECOND,
        "SCALAR" => {
            let unit = required(options, TimeOption::Unit)?;
            let found = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
            let expected = || format!("expected one of {}", UNITS.map(|(name, _)| name).join(", "));
            found.ok_or_else(|| OptionError::Invalid(TimeOption::Unit, expected()))?.1
        }
        _ => {
            let types = "UNIX_TIMESTAMP, EPOCHMILLISECONDS, EPOCHMICROSECONDS, SCALAR, DATE_STRING, MIXED";
            return Err(OptionError::Invalid(TimeOption::Type, format!("expected one of {types}")));
        }
    };
    Ok(Input::Number { unit_nanos })
}

fn input_patterns(options: &TimeOptions) -> Result<Vec<Pattern>, OptionError> {
    let delimiter = Regex::new(required(options, TimeOption::Delimiter)?.trim()).ok();
    let delimiter = delimiter.filter(|delimiter| !delimiter.is_match("")).ok_or_else(|| {
        OptionError::Invalid(TimeOption::Delimiter, r"expected a regular expression such as `;` or `\|`".into())
    })?;
    let texts = delimiter.split(required(options, TimeOption::InputFormats)?).map(str::trim);
    let patterns = texts.filter(|text| !text.is_empty()).map(|text| pattern(TimeOption::InputFormats, text));
    let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
    if patterns.is_empty() { Err(OptionError::Missing(TimeOption::InputFormats)) } else { Ok(patterns) }
}

fn pattern(option: TimeOption, text: &str) -> Result<Pattern, OptionError> {
    Pattern::compile(text, Dialect::Joda).map_err(|error| OptionError::Invalid(option, error.to_string()))
}

fn zone(options: &TimeOptions, option: TimeOption) -> Result<Option<TimeZone>, OptionError> {
    let Some((option, name)) = options.given(option) else { return Ok(None) };
    let expected = "expected a time zone such as `UTC` or `GMT+8:00`, or a name in `tzdata` such as `Asia/Shanghai`";
    zone::find(name).map(Some).ok_or_else(|| OptionError::Invalid(option, expected.into()))
}
