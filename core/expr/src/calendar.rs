//! Dates and times as nanoseconds since 1970, in an `i128`, which holds every value of every unit.

use anabranch_api::types;
use arrow_schema::{DataType, TimeUnit};
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::number::push;
use crate::rows::{Row, Stop};

pub(crate) const SECOND: i128 = 1_000_000_000;
pub(crate) const MINUTE: i128 = 60 * SECOND;
pub(crate) const HOUR: i128 = 60 * MINUTE;
pub(crate) const DAY: i128 = 24 * HOUR;

/// The days since 1970 of the years 0000 to 9999.
const DAYS: std::ops::Range<i128> = -719_528..2_932_897;

const EPOCH: Date = Date::constant(1970, 1, 1);

pub(crate) const BAD_YEAR: Stop = Stop::Fail("the year is not from 0000 to 9999");

pub(crate) fn is_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Timestamp(..)) || is_time_of_day(data_type)
}

pub(crate) fn is_time_of_day(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Time32(_) | DataType::Time64(_))
}

pub(crate) fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
}

/// The nanoseconds in one stored unit of a type.
pub(crate) fn tick(data_type: &DataType) -> i128 {
    match data_type {
        DataType::Date32 => DAY,
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            10_i128.pow(9 - types::precision(*unit))
        }
        _ => 1,
    }
}

/// The unit that holds so many digits after the second.
pub(crate) fn unit(digits: u32) -> TimeUnit {
    match digits {
        0..=3 => TimeUnit::Millisecond,
        4..=6 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    }
}

pub(crate) fn check_year(nanos: i128) -> Row<i128> {
    if (DAYS.start * DAY..DAYS.end * DAY).contains(&nanos) { Ok(nanos) } else { Err(BAD_YEAR) }
}

pub(crate) fn to_civil(nanos: i128) -> Row<DateTime> {
    let days = check_year(nanos)?.div_euclid(DAY);
    let date = EPOCH.checked_add(SignedDuration::from_hours(days as i64 * 24)).map_err(|_| BAD_YEAR)?;
    Ok(date.to_datetime(Time::MIN.wrapping_add(SignedDuration::from_nanos((nanos - days * DAY) as i64))))
}

pub(crate) fn from_civil(time: DateTime) -> i128 {
    time.duration_since(EPOCH.to_datetime(Time::MIN)).as_nanos()
}

/// Months since January of the year 0.
pub(crate) fn month_number(time: DateTime) -> i128 {
    i128::from(time.year()) * 12 + i128::from(time.month()) - 1
}

pub(crate) fn month_start(month_number: i128) -> Row<Date> {
    let year = i16::try_from(month_number.div_euclid(12)).ok().filter(|year| *year >= 0).ok_or(BAD_YEAR)?;
    Date::new(year, month_number.rem_euclid(12) as i8 + 1, 1).map_err(|_| BAD_YEAR)
}

/// A day that the new month lacks becomes its last.
pub(crate) fn add_months(nanos: i128, months: i128) -> Row<i128> {
    let time = to_civil(nanos)?;
    let first = month_start(month_number(time).saturating_add(months))?;
    let day = time.day().min(first.days_in_month());
    Ok(from_civil(first.to_datetime(time.time())) + i128::from(day - 1) * DAY)
}

pub(crate) fn offset_nanos(offset: Offset) -> i128 {
    i128::from(offset.seconds()) * SECOND
}

pub(crate) fn offset_at(zone: &TimeZone, instant: i128) -> Offset {
    // jiff's instants end a day before the year 10000, and 9999-12-31 is a common stand-in for "never".
    let second = instant.div_euclid(SECOND).clamp(Timestamp::MIN.as_second().into(), Timestamp::MAX.as_second().into());
    zone.to_offset(Timestamp::from_second(second as i64).unwrap_or(Timestamp::MAX))
}

pub(crate) fn to_local(zone: &TimeZone, instant: i128) -> i128 {
    instant + offset_nanos(offset_at(zone, instant))
}

/// Which instant a local time is, if clocks show it twice. Java's two date libraries disagree, and Flink uses both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overlap {
    Earlier,
    Later,
}

/// A time that clocks skip moves forward by the length of the gap.
pub(crate) fn to_instant(zone: &TimeZone, local: i128, overlap: Overlap) -> Row<i128> {
    let offset = match zone.to_ambiguous_timestamp(to_civil(local)?).offset() {
        AmbiguousOffset::Unambiguous { offset } => offset,
        AmbiguousOffset::Fold { after, .. } if overlap == Overlap::Later => after,
        AmbiguousOffset::Fold { before, .. } | AmbiguousOffset::Gap { before, .. } => before,
    };
    Ok(local - offset_nanos(offset))
}

/// Finds a zone by a name such as `Europe/Berlin`, or by an offset such as `+08:00` or `GMT+8`.
pub fn time_zone(name: &str) -> Option<TimeZone> {
    let offset = ["GMT", "UTC"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    match offset.as_bytes() {
        _ if name.is_empty() => None,
        // This much works on a machine that has no time zone database.
        [] | [b'Z'] | b"utc" => Some(TimeZone::UTC),
        [b'+' | b'-', ..] => Scanner(offset.as_bytes()).offset_to_end().map(TimeZone::fixed),
        _ => TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()),
    }
}

/// A date and time as a text gives it.
#[derive(Clone, Copy)]
pub(crate) struct Written {
    pub local: i128,
    pub offset: Option<Offset>,
}

impl Written {
    /// Reads SQL's and ISO 8601's forms: a date, and then perhaps a space or `T`, a time and an offset.
    ///
    /// jiff's parser does not fit, since Flink also reads fields of one digit.
    pub(crate) fn parse(text: &str) -> Row<Self> {
        Scanner(text.trim_ascii().as_bytes())
            .date_and_time()
            .ok_or(Stop::Fail("the text is not a date or time such as 2024-05-01 or 2024-05-01T10:00:00Z"))
    }

    /// What clocks in `zone` show. A text without an offset is taken to say that.
    pub(crate) fn local_in(self, zone: &TimeZone) -> i128 {
        self.offset.map_or(self.local, |offset| to_local(zone, self.local - offset_nanos(offset)))
    }

    pub(crate) fn instant(self, zone: &TimeZone, overlap: Overlap) -> Row<i128> {
        self.offset
            .map_or_else(|| to_instant(zone, self.local, overlap), |offset| Ok(self.local - offset_nanos(offset)))
    }
}

pub(crate) fn parse_time_of_day(text: &str) -> Row<i128> {
    let mut scanner = Scanner(text.trim_ascii().as_bytes());
    scanner.time().filter(|_| scanner.0.is_empty()).ok_or(Stop::Fail("the text is not a time such as 10:00:00"))
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    fn date_and_time(&mut self) -> Option<Written> {
        let year = self.number(4, 4)?;
        let month = self.eat(b"-").and_then(|_| self.number(1, 2))?;
        let day = self.eat(b"-").and_then(|_| self.number(1, 2))?;
        let midnight = from_civil(Date::new(year as i16, month as i8, day as i8).ok()?.to_datetime(Time::MIN));
        if self.0.is_empty() {
            return Some(Written { local: midnight, offset: None });
        }
        let local = midnight + self.eat(b" Tt").and_then(|_| self.time())?;
        self.eat(b" ");
        let offset = if self.0.is_empty() { None } else { Some(self.offset_to_end()?) };
        Some(Written { local, offset })
    }

    fn time(&mut self) -> Option<i128> {
        let hour = self.number(1, 2).filter(|hour| *hour < 24)?;
        let minute = self.eat(b":").and_then(|_| self.number(1, 2)).filter(|minute| *minute < 60)?;
        let mut nanos = hour * HOUR + minute * MINUTE;
        if self.eat(b":").is_some() {
            nanos += self.number(1, 2).filter(|second| *second < 60)? * SECOND;
            if self.eat(b".").is_some() {
                let before = self.0.len();
                nanos += self.number(1, 9)? * 10_i128.pow(9 - (before - self.0.len()) as u32);
            }
        }
        Some(nanos)
    }

    fn offset_to_end(&mut self) -> Option<Offset> {
        if matches!(self.0, b"Z" | b"z" | b"UTC") {
            return Some(Offset::UTC);
        }
        let sign = if self.eat(b"+-")? == b'-' { -1 } else { 1 };
        let mut seconds = self.number(1, 2).filter(|hours| *hours <= 18)? * 3_600;
        for unit in [60, 1] {
            if !self.0.is_empty() {
                self.eat(b":");
                seconds += self.number(2, 2).filter(|count| *count < 60)? * unit;
            }
        }
        Offset::from_seconds(sign * seconds as i32).ok().filter(|_| self.0.is_empty())
    }

    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| any_of.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    fn number(&mut self, least_digits: usize, most_digits: usize) -> Option<i128> {
        let count = self.0.iter().take(most_digits).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        (count >= least_digits).then(|| digits.iter().fold(0, |value, digit| value * 10 + i128::from(digit - b'0')))
    }
}

pub(crate) fn push_date(out: &mut String, time: DateTime) {
    push(out, format_args!("{:04}-{:02}-{:02}", time.year(), time.month(), time.day()));
}

pub(crate) fn push_time(out: &mut String, time: DateTime, digits: u32) {
    push(out, format_args!("{:02}:{:02}:{:02}", time.hour(), time.minute(), time.second()));
    if digits > 0 {
        let width = digits as usize;
        push(out, format_args!(".{:0width$}", time.subsec_nanosecond() / 10_i32.pow(9 - digits)));
    }
}

pub(crate) fn push_timestamp(out: &mut String, time: DateTime, digits: u32) {
    push_date(out, time);
    out.push(' ');
    push_time(out, time, digits);
}
