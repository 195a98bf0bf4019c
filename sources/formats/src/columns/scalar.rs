//! Converts one value to a column's type, exactly or not at all.

use std::io::{Cursor, Write};

use anabranch_api::types;
use arrow_schema::{DataType, TimeUnit};

use super::{
    Converted, OUT_OF_RANGE,
    decimal::{self, Decimal},
    layout::Wire,
    settings::{BinaryMode, DateOrder, DecimalMode, Settings, TimeMode},
    temporal,
};
use crate::{Format, value::Value};

const DAYS_TO_YEAR_10000: u64 = 2_932_897;
pub(crate) const UNKNOWN_UNIT: &str =
    "it may count milliseconds or microseconds; state the source's type in `columns`, or set `time.precision.mode`";
pub(crate) const UNKNOWN_SCALE: &str = "base64 does not tell its scale; state the source's type in `columns`";
const IS_TEXT: &str = "it is a string";

/// A value that is not null.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Token<'a> {
    /// The digits as written.
    Number(&'a [u8]),
    Text(&'a str),
    Boolean(bool),
    /// A list, a map or a row.
    Nested(&'a Value<'a>),
}

/// Everything besides the column's type that decides how a token is read.
#[derive(Debug, Clone)]
pub(crate) struct Reading {
    pub(crate) wire: Wire,
    pub(crate) parses_text: bool,
    pub(crate) format: Format,
    decimal_mode: Option<DecimalMode>,
    pub(super) binary_mode: Option<BinaryMode>,
    time_mode: TimeMode,
    date_order: Option<DateOrder>,
}

impl Reading {
    pub(crate) fn new(wire: Wire, parses_text: bool, settings: &Settings) -> Self {
        let Settings { format, decimal_mode, binary_mode, time_mode, date_order, .. } = *settings;
        Self { wire, parses_text, format, decimal_mode, binary_mode, time_mode, date_order }
    }

    /// For the elements of an array, or the values of a map.
    pub(crate) fn inner(&self, wire: &Wire) -> Self {
        Self { wire: wire.clone(), ..*self }
    }

    /// For a field of a row. Debezium's rows are geometries, whose bytes are base64 in every `binary.handling.mode`.
    pub(crate) fn member(&self, name: &str) -> Self {
        Self { binary_mode: Some(BinaryMode::Bytes), ..self.inner(self.wire.field(name)) }
    }

    /// Whether the column's type was inferred or is a sink's, and so need not be the source's.
    pub(crate) fn is_guessed(&self) -> bool {
        self.wire == Wire::Unstated && !self.parses_text
    }

    /// Whether a decimal without a schema may be in one of Kafka Connect's encodings.
    fn expects_encoded_decimals(&self) -> bool {
        self.format.is_debezium() || self.decimal_mode.is_some()
    }

    pub(crate) fn boolean(&self, token: Token<'_>) -> Converted<bool> {
        match token {
            Token::Boolean(value) => Ok(value),
            Token::Number(digit @ (b"0" | b"1")) if self.parses_text => Ok(digit == b"1"),
            Token::Text(text) if self.parses_text => match text.trim().to_ascii_lowercase().as_str() {
                "true" | "1" => Ok(true),
                "false" | "0" => Ok(false),
                _ => Err("it is neither true nor false"),
            },
            _ => Err("it is not a boolean"),
        }
    }

    /// Converts to any type that is stored as an integer: integers, dates, times and timestamps.
    #[inline(always)]
    pub(crate) fn integer(&self, token: Token<'_>, data_type: &DataType) -> Converted<i64> {
        match token {
            Token::Text(text) if data_type.is_temporal() => {
                temporal::from_text(text.trim(), data_type, self.date_order)
            }
            Token::Nested(object) if data_type.is_temporal() => temporal::from_parts(object, data_type),
            _ => self.count(self.whole_number(token)?, data_type),
        }
    }

    /// Converts a whole number to such a type. For a date or a time, it counts days or ticks.
    #[inline(always)]
    pub(crate) fn count(&self, value: i64, data_type: &DataType) -> Converted<i64> {
        let fits = match data_type {
            DataType::Int8 => i8::try_from(value).is_ok(),
            DataType::Int16 => i16::try_from(value).is_ok(),
            DataType::Int32 => i32::try_from(value).is_ok(),
            DataType::Date32 => return self.days(value),
            DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
                return self.ticks(value, *unit, data_type);
            }
            _ => true,
        };
        if fits { Ok(value) } else { Err(OUT_OF_RANGE) }
    }

    #[inline(always)]
    fn whole_number(&self, token: Token<'_>) -> Converted<i64> {
        match token {
            Token::Number(digits) => short_integer(digits).map_or_else(|| self.unusual_whole_number(token), Ok),
            _ => self.unusual_whole_number(token),
        }
    }

    fn unusual_whole_number(&self, token: Token<'_>) -> Converted<i64> {
        if matches!(token, Token::Text(_)) && !self.parses_text {
            return Err(IS_TEXT);
        }
        i64::try_from(self.number(token, None)?.rescale(38, 0)?).map_err(|_| OUT_OF_RANGE)
    }

    fn days(&self, days: i64) -> Converted<i64> {
        let stored = temporal::date(days)?;
        if self.wire == Wire::Days || stored != days || days.unsigned_abs() <= DAYS_TO_YEAR_10000 {
            return Ok(stored);
        }
        Err("a number counts days since 1970, and this is past the year 9999")
    }

    fn ticks(&self, value: i64, own: TimeUnit, data_type: &DataType) -> Converted<i64> {
        let unit = match (&self.wire, self.time_mode, data_type) {
            (Wire::Ticks(unit), ..) => *unit,
            (_, TimeMode::Connect, _) => TimeUnit::Millisecond,
            (_, TimeMode::Microseconds, _)
            | (_, TimeMode::AdaptiveTimeMicroseconds, DataType::Time32(_) | DataType::Time64(_)) => {
                TimeUnit::Microsecond
            }
            (_, TimeMode::Nanoseconds, _) => TimeUnit::Nanosecond,
            (_, TimeMode::Isostring | TimeMode::Structured, _) => {
                return Err("it is a number, which this `time.precision.mode` never gives");
            }
            // Here the precision gives the unit. A date this far out means that it gave the wrong one.
            _ if (value / 10i64.pow(types::precision(own))).unsigned_abs() >= DAYS_TO_YEAR_10000 * 86_400
                && !temporal::is_infinite(value) =>
            {
                return Err(
                    "it is past the year 9999; the precision says the unit: 3 for milliseconds, 6 for microseconds",
                );
            }
            // The type is a sink's, and the source may count milliseconds. Only a number that is too large for
            // milliseconds is unambiguous.
            (_, _, DataType::Timestamp(TimeUnit::Microsecond, _))
                if self.is_guessed() && (1..DAYS_TO_YEAR_10000 * 86_400_000).contains(&value.unsigned_abs()) =>
            {
                return Err(UNKNOWN_UNIT);
            }
            _ => own,
        };
        temporal::from_ticks(value, unit, own, data_type)
    }

    pub(crate) fn decimal(&self, token: Token<'_>, precision: u8, scale: i8) -> Converted<i128> {
        self.number(token, Some(scale))?.rescale(precision, scale)
    }

    fn number(&self, token: Token<'_>, column_scale: Option<i8>) -> Converted<Decimal> {
        match (token, &self.wire, column_scale) {
            (Token::Number(digits), ..) => Decimal::from_text(digits),
            (Token::Text(text), Wire::Decimal { scale }, _) => Decimal::from_base64(text.as_bytes(), *scale),
            (Token::Text(text), Wire::Unstated, Some(scale)) if self.expects_encoded_decimals() => {
                self.unstated_decimal(text, scale)
            }
            (Token::Text(text), Wire::Unstated, Some(_)) if self.format.may_be_debezium() && text.ends_with('=') => {
                Err("it looks like base64; if Debezium wrote it, set `decimal.handling.mode` on the source")
            }
            (Token::Text(text), ..) => Decimal::from_text(text.trim().as_bytes()),
            _ => Decimal::from_text(self.decimal_text(token).ok_or("it is not a number")??.as_bytes()),
        }
    }

    fn unstated_decimal(&self, text: &str, scale: i8) -> Converted<Decimal> {
        let as_text = || Decimal::from_text(text.as_bytes());
        let as_base64 = || Decimal::from_base64(text.as_bytes(), scale.into());
        let scaled = |decimal| if self.is_guessed() { Err(UNKNOWN_SCALE) } else { Ok(decimal) };
        match self.decimal_mode {
            Some(DecimalMode::Precise) => as_base64().and_then(scaled),
            Some(DecimalMode::String) => as_text(),
            Some(DecimalMode::Double) => Err("it is a string, but `decimal.handling.mode` is `double`"),
            None => match (as_text(), as_base64()) {
                (Ok(_), Ok(_)) => Err("it could be digits or base64; set `decimal.handling.mode` on the source"),
                (_, Ok(decimal)) => scaled(decimal),
                (as_text, _) => as_text,
            },
        }
    }

    /// The digits of a decimal that Kafka Connect has encoded, or `None` if the token is not one.
    pub(crate) fn decimal_text(&self, token: Token<'_>) -> Option<Converted<String>> {
        match (token, &self.wire) {
            (Token::Text(text), Wire::Decimal { scale }) => Some(decimal::base64_to_text(text.as_bytes(), *scale)),
            (Token::Nested(object), Wire::VariableDecimal) => {
                decimal::variable_to_text(object).or(Some(Err("it lacks `scale` or `value`")))
            }
            (Token::Nested(object), Wire::Unstated) if self.expects_encoded_decimals() => {
                decimal::variable_to_text(object).filter(Result::is_ok)
            }
            _ => None,
        }
    }

    pub(crate) fn float<F: std::str::FromStr + Into<f64> + Copy>(&self, token: Token<'_>) -> Converted<F> {
        let decoded = self.decimal_text(token).transpose()?;
        let text = match (token, &decoded) {
            (_, Some(decoded)) => decoded,
            (Token::Text(text @ ("NaN" | "Infinity" | "-Infinity")), _) => return text.parse().map_err(|_| IS_TEXT),
            (Token::Text(text), _) if self.parses_text => text.trim(),
            (Token::Text(_), _) => return Err(IS_TEXT),
            (Token::Number(digits), _) => str::from_utf8(digits).unwrap_or_default(),
            _ => "",
        };
        let value: F = text.parse().map_err(|_| "it is not a number")?;
        let has_digits =
            || text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E')).any(|byte| matches!(byte, b'1'..=b'9'));
        // Python writes `NaN` in JSON, and `nan` or `inf` in CSV.
        if !value.into().is_finite() && !text.contains(|c: char| c.is_ascii_digit()) {
            return Ok(value);
        }
        if !value.into().is_finite() || (value.into() == 0.0 && has_digits()) {
            return Err(OUT_OF_RANGE);
        }
        // Fractions are rounded by nature, but a long integer is an id or a count, and must stay what it is.
        let digits = text.trim_start_matches(['-', '+', '0']);
        let is_long_integer = digits.len() > 7 && digits.bytes().all(|byte| byte.is_ascii_digit());
        if is_long_integer && format!("{:.0}", value.into().abs()) != digits {
            return Err("it would lose digits");
        }
        // Without a schema, decimals, doubles and floats look alike.
        let survives = if size_of::<F>() == size_of::<f32>() { survives_a_float } else { survives_a_double };
        if self.is_guessed() && !survives(text) {
            return Err("it would lose digits");
        }
        Ok(value)
    }
}

/// The common case of an integer that cannot overflow.
#[inline]
fn short_integer(digits: &[u8]) -> Option<i64> {
    let append = |value: i64, digit: &u8| digit.is_ascii_digit().then(|| value * 10 + i64::from(digit - b'0'));
    if digits.len() > 18 { None } else { digits.iter().try_fold(0, append) }
}

/// Whether a number is unchanged when it is parsed as a double and printed with as many digits.
pub(crate) fn survives_a_double(number: &str) -> bool {
    const ALWAYS_KEPT: usize = 15;
    const ENOUGH: usize = 17;
    if number.len() <= ALWAYS_KEPT {
        return true;
    }
    let written = significant(number.as_bytes());
    let count = digits(written).count();
    // Java before version 19 writes some large doubles with needless digits, and always with an exponent.
    if count <= ALWAYS_KEPT || count > ENOUGH + 2 * usize::from(number.contains('E')) {
        return count <= ALWAYS_KEPT;
    }
    let value = number.parse::<f64>().unwrap_or_default();
    prints_as(written, |out| serde_json::to_writer(out, &value).is_ok())
        || prints_as(written, |out| write!(out, "{value:.0$e}", count - 1).is_ok())
}

/// As [`survives_a_double`], for a float.
fn survives_a_float(number: &str) -> bool {
    let written = significant(number.as_bytes());
    let value = number.parse::<f32>().unwrap_or_default();
    prints_as(written, |out| write!(out, "{value:e}").is_ok())
        || prints_as(written, |out| write!(out, "{value:.0$e}", digits(written).count().clamp(1, 24) - 1).is_ok())
}

fn prints_as(significant_digits: &[u8], print: impl FnOnce(&mut Cursor<[u8; 32]>) -> bool) -> bool {
    let mut out = Cursor::new([0; 32]);
    print(&mut out) && digits(significant(&out.get_ref()[..out.position() as usize])).eq(digits(significant_digits))
}

/// From the first to the last digit that is not zero, before any exponent.
fn significant(number: &[u8]) -> &[u8] {
    let mantissa = number.split(|byte| matches!(byte, b'e' | b'E')).next().unwrap_or_default();
    let counts = |byte: &u8| matches!(byte, b'1'..=b'9');
    let ends = mantissa.iter().position(counts).zip(mantissa.iter().rposition(counts));
    ends.map_or(&[][..], |(first, last)| &mantissa[first..=last])
}

fn digits(text: &[u8]) -> impl Iterator<Item = &u8> {
    text.iter().filter(|byte| byte.is_ascii_digit())
}
