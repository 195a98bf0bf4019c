//! Reads a date and time from text.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;

use crate::{Dialect, Field, Item, Minutes, OffsetStyle, Pattern, format, spelling};

/// Fields that the pattern lacks are those of 1970-01-01 00:00.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parsed {
    /// The local time, as written.
    pub time: DateTime,
    pub offset: Option<Offset>,
}

/// It quotes neither the text nor the pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("the text does not fit the pattern after {0} bytes")]
    Mismatch(usize),
    #[error("there is no such date or time")]
    NoSuchTime,
    #[error("a pattern with weeks cannot be parsed")]
    Weeks,
}

impl Pattern {
    /// A date such as February 30 is an error, although `SimpleDateFormat` and `DateTimeFormatter` make up another.
    pub fn parse(&self, text: &str) -> Result<Parsed, ParseError> {
        let mut reader = Reader { rest: text.as_bytes(), dialect: self.dialect };
        let mut fields = Fields::default();
        for item in &self.items {
            let mismatch = ParseError::Mismatch(text.len() - reader.rest.len());
            match *item {
                Item::Literal(ref literal) => reader.literal(literal).ok_or(mismatch)?,
                Item::Number { field, min_digits, max_digits, .. } => {
                    fields.set(field, reader.number(field, min_digits, max_digits).ok_or(mismatch)?)?;
                }
                Item::Name { field, full } => fields.set(field, reader.name(field, full).ok_or(mismatch)?)?,
                Item::Fraction { digits } => fields.nanosecond = reader.fraction(digits).ok_or(mismatch)?,
                Item::Offset(style) => fields.offset = Some(reader.offset(style).ok_or(mismatch)?),
            }
        }
        if !reader.rest.is_empty() && self.dialect != Dialect::SimpleDateFormat {
            return Err(ParseError::Mismatch(text.len() - reader.rest.len()));
        }
        let time = fields.time(self.dialect).ok_or(ParseError::NoSuchTime)?;
        Ok(Parsed { time, offset: fields.offset })
    }
}

struct Reader<'a> {
    rest: &'a [u8],
    dialect: Dialect,
}

impl Reader<'_> {
    fn take(&mut self, text: &str, any_case: bool) -> bool {
        let Some((start, rest)) = self.rest.split_at_checked(text.len()) else { return false };
        let found = if any_case { start.eq_ignore_ascii_case(text.as_bytes()) } else { start == text.as_bytes() };
        if found {
            self.rest = rest;
        }
        found
    }

    fn literal(&mut self, text: &str) -> Option<()> {
        self.take(text, self.dialect == Dialect::Joda).then_some(())
    }

    /// Gives the value and the number of its digits.
    fn digits(&mut self, min: usize, max: usize) -> Option<(i32, usize)> {
        let count = self.rest.iter().take(max).take_while(|byte| byte.is_ascii_digit()).count();
        if count < min {
            return None;
        }
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        Some((digits.iter().fold(0, |value, digit| value * 10 + i32::from(digit - b'0')), count))
    }

    fn number(&mut self, field: Field, min_digits: usize, max_digits: usize) -> Option<i32> {
        while self.dialect == Dialect::SimpleDateFormat && self.take(" ", false) {}
        let negative = field == Field::Year && self.take("-", false);
        let (value, digits) = self.digits(min_digits, max_digits)?;
        Some(match field {
            Field::TwoDigitYear { first } if digits == 2 => first + (value - first).rem_euclid(100),
            _ if negative => -value,
            _ => value,
        })
    }

    fn name(&mut self, field: Field, full: bool) -> Option<i32> {
        let lenient = self.dialect != Dialect::DateTimeFormatter;
        let forms: &[bool] = if lenient { &[true, false] } else { &[full] };
        let mut find = |&full| field.names().iter().position(|name| self.take(spelling(name, full), lenient));
        forms.iter().find_map(&mut find).map(|index| index as i32 + 1)
    }

    /// Gives nanoseconds.
    fn fraction(&mut self, max_digits: usize) -> Option<i32> {
        let joda = self.dialect == Dialect::Joda;
        let (value, digits) = self.digits(if joda { 1 } else { max_digits }, max_digits)?;
        let nanoseconds = value * 10_i32.pow(9 - digits as u32);
        Some(if joda { nanoseconds - nanoseconds % 1_000_000 } else { nanoseconds })
    }

    fn offset(&mut self, style: OffsetStyle) -> Option<Offset> {
        // Joda-Time reads every style, whichever it writes.
        let joda = self.dialect == Dialect::Joda;
        if (style.zulu || joda) && self.take("Z", joda) {
            return Some(Offset::UTC);
        }
        let sign = if self.take("-", false) { -1 } else { self.take("+", false).then_some(1)? };
        let (hours, _) = self.digits(2, 2)?;
        let colon = (style.colon || joda) && self.take(":", false);
        let digit_follows = self.rest.first().is_some_and(u8::is_ascii_digit);
        let has_minutes = match style.minutes {
            _ if joda => colon || digit_follows,
            Minutes::Always if colon != style.colon => return None,
            Minutes::Always => true,
            Minutes::UnlessZero => digit_follows,
            Minutes::Never => false,
        };
        let minutes = if has_minutes { self.digits(2, 2)?.0 } else { 0 };
        if hours > 23 || minutes > 59 {
            return None;
        }
        Offset::from_seconds(sign * (hours * 3_600 + minutes * 60)).ok()
    }
}

#[derive(Default)]
struct Fields {
    year: Option<i32>,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    weekday: Option<i32>,
    afternoon: bool,
    hour_of_day: Option<i32>,
    hour_of_half_day: i32,
    minute: i32,
    second: i32,
    nanosecond: i32,
    offset: Option<Offset>,
}

impl Fields {
    fn set(&mut self, field: Field, value: i32) -> Result<(), ParseError> {
        match field {
            Field::YearOfEra if value == 0 => return Err(ParseError::NoSuchTime),
            Field::Year | Field::YearOfEra | Field::TwoDigitYear { .. } => self.year = Some(value),
            Field::WeekYear | Field::Week => return Err(ParseError::Weeks),
            Field::Month => self.month = Some(value),
            Field::Day => self.day = Some(value),
            Field::DayOfYear => self.day_of_year = Some(value),
            Field::Weekday => self.weekday = Some(value),
            Field::HalfDay => self.afternoon = value == 2,
            Field::Hour { per_cycle, from_one } if !(0..per_cycle).contains(&(value - i32::from(from_one))) => {
                return Err(ParseError::NoSuchTime);
            }
            Field::Hour { per_cycle: 12, .. } => self.hour_of_half_day = value % 12,
            Field::Hour { .. } => self.hour_of_day = Some(value % 24),
            Field::Minute => self.minute = value,
            Field::Second => self.second = value,
            Field::Millisecond if value > 999 => return Err(ParseError::NoSuchTime),
            Field::Millisecond => self.nanosecond = value * 1_000_000,
        }
        Ok(())
    }

    fn time(&self, dialect: Dialect) -> Option<DateTime> {
        let small = |value: i32| i8::try_from(value).ok();
        let hour = self.hour_of_day.unwrap_or(self.hour_of_half_day + 12 * i32::from(self.afternoon));
        let time = Time::new(small(hour)?, small(self.minute)?, small(self.second)?, self.nanosecond).ok()?;
        let time = self.date(dialect)?.to_datetime(time);
        let agrees = |field, value: Option<i32>| value.is_none_or(|value| value == format::value(field, time));
        (agrees(Field::Month, self.month) && agrees(Field::Day, self.day) && agrees(Field::Weekday, self.weekday))
            .then_some(time)
    }

    fn date(&self, dialect: Dialect) -> Option<Date> {
        // Joda-Time takes a leap year, so that February 29 can be read without one.
        let has_day = self.month.or(self.day).or(self.day_of_year).is_some();
        let year = self.year.unwrap_or(if dialect == Dialect::Joda && has_day { 2000 } else { 1970 });
        let (month, day) = (self.month.unwrap_or(1), self.day.unwrap_or(1));
        let date = Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
        match self.day_of_year {
            Some(day) => date.with().day_of_year(day.try_into().ok()?).build().ok(),
            None => Some(date),
        }
    }
}
