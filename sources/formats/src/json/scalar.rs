//! Converts one JSON value to a column's type, exactly or not at all.

use anabranch_core::types;
use arrow_schema::{DataType, TimeUnit};
use jiff::{Timestamp, civil, tz::Offset};

use super::{
    decimal::{self, Decimal},
    layout::Wire,
};
use crate::options::DecimalMode;

const OUT_OF_RANGE: &str = "it is out of range";
const DAYS_TO_YEAR_10000: u64 = 2_932_897;
const IS_TEXT: &str = "it is a string";

/// A JSON value that is not null.
#[derive(Debug, Clone, Copy)]
pub(super) enum Token<'a> {
    /// The digits as written.
    Number(&'a [u8]),
    Text(&'a str),
    Boolean(bool),
    /// An object or array as written.
    Nested(&'a [u8]),
}

/// What decides how a token is read, beside the column's type.
#[derive(Debug, Clone)]
pub(super) struct Reading {
    pub(super) wire: Wire,
    pub(super) parses_text: bool,
    pub(super) is_debezium: bool,
    pub(super) decimal_mode: Option<DecimalMode>,
}

type Converted<T> = Result<T, &'static str>;

impl Reading {
    pub(super) fn boolean(&self, token: Token<'_>) -> Converted<bool> {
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

    /// Any type that is stored as an integer: integers, dates, times and timestamps.
    #[inline]
    pub(super) fn integer(&self, token: Token<'_>, data_type: &DataType) -> Converted<i64> {
        let value = match (data_type, token) {
            (DataType::Date32, Token::Text(text)) => parse_date(text.trim())?,
            (DataType::Timestamp(unit, _), Token::Text(text)) => parse_timestamp(text.trim(), *unit)?,
            (DataType::Time32(unit) | DataType::Time64(unit), Token::Text(text)) => parse_time(text.trim(), *unit)?,
            (DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit), _) => {
                self.ticks(self.whole_number(token)?, *unit)?
            }
            (DataType::Date32, _) if self.wire != Wire::Days => match self.whole_number(token)? {
                days if days.unsigned_abs() <= DAYS_TO_YEAR_10000 => days,
                _ => return Err("a number counts days since 1970, and this is past the year 9999"),
            },
            _ => self.whole_number(token)?,
        };
        let fits = match data_type {
            DataType::Int8 => i8::try_from(value).is_ok(),
            DataType::Int16 => i16::try_from(value).is_ok(),
            DataType::Int32 | DataType::Date32 | DataType::Time32(_) => i32::try_from(value).is_ok(),
            _ => true,
        };
        if fits { Ok(value) } else { Err(OUT_OF_RANGE) }
    }

    #[inline]
    fn whole_number(&self, token: Token<'_>) -> Converted<i64> {
        if let Token::Number(digits) = token
            && let Some(value) = short_integer(digits)
        {
            return Ok(value);
        }
        if matches!(token, Token::Text(_)) && !self.parses_text {
            return Err(IS_TEXT);
        }
        i64::try_from(self.number(token, None)?.rescale(38, 0)?).map_err(|_| OUT_OF_RANGE)
    }

    fn ticks(&self, value: i64, unit: TimeUnit) -> Converted<i64> {
        match self.wire {
            Wire::Ticks(stated) if stated == unit => Ok(value),
            Wire::Ticks(stated) => from_nanoseconds(i128::from(value) * nanoseconds_per(stated), unit),
            // PostgreSQL's infinities.
            _ if value == i64::MAX || value == i64::MIN => Ok(value),
            // Without a schema the precision gives the unit. A date this far out means that it gave the wrong one.
            _ if (value / 10i64.pow(types::precision(unit))).unsigned_abs() >= DAYS_TO_YEAR_10000 * 86_400 => {
                Err("it is past the year 9999; the precision says the unit: 3 for milliseconds, 6 for microseconds")
            }
            _ => Ok(value),
        }
    }

    pub(super) fn decimal(&self, token: Token<'_>, precision: u8, scale: i8) -> Converted<i128> {
        self.number(token, Some(scale))?.rescale(precision, scale)
    }

    fn number(&self, token: Token<'_>, column_scale: Option<i8>) -> Converted<Decimal> {
        match (token, &self.wire, column_scale) {
            (Token::Number(digits), ..) => Decimal::from_text(digits),
            (Token::Text(text), Wire::Decimal { scale }, _) => Decimal::from_base64(text.as_bytes(), *scale),
            (Token::Text(text), Wire::Unstated, Some(scale)) if self.is_debezium => self.unstated_decimal(text, scale),
            (Token::Text(text), ..) => Decimal::from_text(text.trim().as_bytes()),
            _ => Decimal::from_text(self.decimal_text(token).ok_or("it is not a number")??.as_bytes()),
        }
    }

    fn unstated_decimal(&self, text: &str, scale: i8) -> Converted<Decimal> {
        let (as_text, as_base64) =
            (|| Decimal::from_text(text.as_bytes()), || Decimal::from_base64(text.as_bytes(), scale.into()));
        match self.decimal_mode {
            Some(DecimalMode::Precise) => as_base64(),
            Some(DecimalMode::String) => as_text(),
            Some(DecimalMode::Double) => Err("it is a string, but `decimal.handling.mode` is `double`"),
            None => match (as_text(), as_base64()) {
                (Ok(_), Ok(_)) => Err("it could be digits or base64; set `decimal.handling.mode` on the source"),
                (as_text, as_base64) => as_base64.or(as_text),
            },
        }
    }

    /// The digits of a decimal that Kafka Connect has encoded, or `None` if the token is not one.
    pub(super) fn decimal_text(&self, token: Token<'_>) -> Option<Converted<String>> {
        match (token, &self.wire) {
            (Token::Text(text), Wire::Decimal { scale }) => Some(decimal::base64_to_text(text.as_bytes(), *scale)),
            (Token::Nested(object), Wire::VariableDecimal) => {
                decimal::variable_to_text(object).or(Some(Err("it lacks `scale` or `value`")))
            }
            (Token::Nested(object), Wire::Unstated) if self.is_debezium => {
                decimal::variable_to_text(object).filter(Result::is_ok)
            }
            _ => None,
        }
    }

    pub(super) fn float<F: std::str::FromStr + Into<f64> + Copy>(&self, token: Token<'_>) -> Converted<F> {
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
        if !value.into().is_finite() || (value.into() == 0.0 && has_digits()) {
            return Err(OUT_OF_RANGE);
        }
        // Fractions are rounded by nature, but a long integer is an id or a count, and must stay what it is.
        let digits = text.trim_start_matches(['-', '+', '0']);
        let is_long_integer = digits.len() > 7 && digits.bytes().all(|byte| byte.is_ascii_digit());
        if is_long_integer && format!("{:.0}", value.into().abs()) != digits {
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

fn nanoseconds_per(unit: TimeUnit) -> i128 {
    10i128.pow(9 - types::precision(unit))
}

fn from_nanoseconds(nanoseconds: i128, unit: TimeUnit) -> Converted<i64> {
    if nanoseconds % nanoseconds_per(unit) != 0 {
        return Err("it is more precise than the column");
    }
    i64::try_from(nanoseconds / nanoseconds_per(unit)).map_err(|_| OUT_OF_RANGE)
}

fn parse_date(text: &str) -> Converted<i64> {
    const NOT_A_DATE: &str = "it is not a date such as 2026-01-31";
    let time: civil::DateTime = text.strip_suffix('Z').unwrap_or(text).parse().map_err(|_| NOT_A_DATE)?;
    if time.time() != civil::Time::midnight() {
        return Err("it has a time of day");
    }
    Ok(time.date().duration_since(civil::date(1970, 1, 1)).as_hours() / 24)
}

/// The date library would take it for the second before.
fn refuse_leap_second(text: &str) -> Converted<()> {
    if text.contains(":60") { Err("a leap second cannot be stored") } else { Ok(()) }
}

fn parse_time(text: &str, unit: TimeUnit) -> Converted<i64> {
    const NOT_A_TIME: &str = "it is not a time such as 23:59:59.999";
    let text = text.strip_suffix('Z').unwrap_or(text);
    if text.contains(['+', '-']) {
        return Err(NOT_A_TIME);
    }
    refuse_leap_second(text)?;
    let time: civil::Time = text.parse().map_err(|_| NOT_A_TIME)?;
    from_nanoseconds(time.duration_since(civil::Time::midnight()).as_nanos(), unit)
}

/// A time with an offset becomes UTC. One without is taken as UTC.
fn parse_timestamp(text: &str, unit: TimeUnit) -> Converted<i64> {
    match text {
        "infinity" => return Ok(i64::MAX),
        "-infinity" => return Ok(i64::MIN),
        _ => {}
    }
    refuse_leap_second(text)?;
    // Civil arithmetic, since `Timestamp` ends a day short of 9999-12-31, a common "never".
    let pieces = jiff::fmt::temporal::Pieces::parse(text)
        .map_err(|_| "it is not a timestamp such as 2026-01-31T23:59:59.999Z")?;
    let time = pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::midnight()));
    let since_1970 = time.duration_since(Offset::UTC.to_datetime(Timestamp::UNIX_EPOCH));
    let offset = match pieces.to_numeric_offset() {
        None if pieces.time_zone_annotation().is_some() => return Err("it names a time zone but no offset"),
        offset => offset.map_or(0, Offset::seconds),
    };
    from_nanoseconds(since_1970.as_nanos() - i128::from(offset) * 1_000_000_000, unit)
}
