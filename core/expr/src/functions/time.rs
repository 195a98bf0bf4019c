//! The fields of dates and times, and arithmetic on them.

use anabranch_api::types;
use arrow_buffer::i256;
use arrow_schema::DataType;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::cast::{Target, unify};
use crate::Fault;
use crate::calendar::{self, DAY, HOUR, MINUTE, Overlap, SECOND};
use crate::call::Want::{Integer, Number, Text, Time};
use crate::call::{Call, Planned};
use crate::number::{self, Rounding};
use crate::plan::Plan;
use crate::rows::{Args, OUT_OF_RANGE, Row};

const WEEK: i128 = 7 * DAY;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Length {
    Months(i128),
    Nanos(i128),
}

impl Length {
    fn of_unit(call: &Call, word: &str) -> Result<Self, Fault> {
        Ok(match word {
            "YEAR" => Self::Months(12),
            "QUARTER" => Self::Months(3),
            "MONTH" => Self::Months(1),
            "WEEK" => Self::Nanos(WEEK),
            "DAY" => Self::Nanos(DAY),
            "HOUR" => Self::Nanos(HOUR),
            "MINUTE" => Self::Nanos(MINUTE),
            "SECOND" => Self::Nanos(SECOND),
            "MILLISECOND" => Self::Nanos(1_000_000),
            "MICROSECOND" => Self::Nanos(1_000),
            _ => {
                return Err(call.fault(&format!("`{word}` is not a unit")).with_hint(
                    "the units are YEAR, QUARTER, MONTH, WEEK, DAY, HOUR, MINUTE, SECOND, MILLISECOND and MICROSECOND",
                ));
            }
        })
    }

    fn is_within_day(self) -> bool {
        matches!(self, Self::Nanos(..DAY))
    }

    fn check_for(self, call: &Call, time: &Plan) -> Result<(), Fault> {
        if calendar::is_time_of_day(&time.data_type) && !self.is_within_day() { Err(no_date(call)) } else { Ok(()) }
    }
}

fn no_date(call: &Call) -> Fault {
    call.fault("a time of day has no date")
}

/// The zone, if the first argument is an instant.
fn zone_of_instant(call: &Call) -> Option<TimeZone> {
    calendar::is_instant(&call.args[0].data_type).then(|| call.zone())
}

/// EXTRACT, and its short forms such as YEAR.
pub(super) fn extract(mut call: Call) -> Planned {
    call.expect(&[Time])?;
    let word = if call.name == "EXTRACT" { call.word(0) } else { call.name.as_str() };
    let field: fn(DateTime) -> i128 = match word {
        "MILLENNIUM" => |time| (i128::from(time.year()) + 999) / 1_000,
        "CENTURY" => |time| (i128::from(time.year()) + 99) / 100,
        "DECADE" => |time| (time.year() / 10).into(),
        "YEAR" => |time| time.year().into(),
        "ISOYEAR" => |time| time.date().iso_week_date().year().into(),
        "QUARTER" => |time| ((time.month() + 2) / 3).into(),
        "MONTH" => |time| time.month().into(),
        "WEEK" => |time| time.date().iso_week_date().week().into(),
        "DAY" | "DAYOFMONTH" => |time| time.day().into(),
        "DOY" | "DAYOFYEAR" => |time| time.day_of_year().into(),
        "DOW" | "DAYOFWEEK" => |time| time.weekday().to_sunday_one_offset().into(),
        "ISODOW" => |time| time.weekday().to_monday_one_offset().into(),
        "HOUR" => |time| time.hour().into(),
        "MINUTE" => |time| time.minute().into(),
        "SECOND" => |time| time.second().into(),
        "MILLISECOND" => |time| time.millisecond().into(),
        "MICROSECOND" => |time| (time.subsec_nanosecond() / 1_000).into(),
        "NANOSECOND" => |time| time.subsec_nanosecond().into(),
        "EPOCH" => |time| calendar::from_civil(time).div_euclid(SECOND),
        _ => return Err(call.fault(&format!("`{word}` is not a field of a date or time"))),
    };
    let is_of_clock = word.ends_with("SECOND") || matches!(word, "HOUR" | "MINUTE" | "EPOCH");
    if calendar::is_time_of_day(&call.args[0].data_type) && !is_of_clock {
        return Err(no_date(&call));
    }
    let zone = zone_of_instant(&call);
    call.exact(DataType::Int64, move |args| {
        let nanos = args.nanos(0)?;
        Ok(field(calendar::to_civil(zone.as_ref().map_or(nanos, |zone| calendar::to_local(zone, nanos)))?))
    })
}

pub(super) fn floor_or_ceil(mut call: Call) -> Planned {
    call.expect(&[Time])?;
    let unit = Length::of_unit(&call, call.word(0))?;
    unit.check_for(&call, &call.args[0])?;
    let (goes_up, zone) = (call.name != "FLOOR", zone_of_instant(&call));
    let target = Target::of(&call.args[0]);
    same_kind(call, target, move |args| {
        let nanos = args.nanos(0)?;
        let Some(zone) = &zone else { return round_to(nanos, unit, goes_up) };
        let local = calendar::to_local(zone, nanos);
        let rounded = round_to(local, unit, goes_up)?;
        // An hour that clocks show twice must keep its offset, while a day may have begun at another.
        if unit.is_within_day() || rounded == local {
            Ok(nanos + rounded - local)
        } else {
            calendar::to_instant(zone, rounded, Overlap::Earlier)
        }
    })
}

fn round_to(nanos: i128, unit: Length, goes_up: bool) -> Row<i128> {
    match unit {
        Length::Nanos(length) => {
            // Weeks start on Sunday, and 1970 started on a Thursday.
            let origin = if length == WEEK { 3 * DAY } else { 0 };
            let start = nanos - (nanos - origin).rem_euclid(length);
            Ok(if goes_up && start < nanos { start + length } else { start })
        }
        Length::Months(length) => {
            let start_of = |month| calendar::month_start(month).map(|date| calendar::from_civil(date.into()));
            let month = calendar::month_number(calendar::to_civil(nanos)?) / length * length;
            let start = start_of(month)?;
            if goes_up && start < nanos { start_of(month + length) } else { Ok(start) }
        }
    }
}

/// A result of the type `target`. A time of day wraps around at midnight.
fn same_kind(call: Call, target: Target, rule: impl Fn(&Args) -> Row<i128> + Send + Sync + 'static) -> Planned {
    let wraps = calendar::is_time_of_day(&target.data_type);
    match target.data_type {
        DataType::Null => call.untyped(),
        data_type => {
            call.time(
                data_type,
                target.digits,
                move |args| {
                    if wraps { Ok(rule(args)?.rem_euclid(DAY)) } else { rule(args) }
                },
            )
        }
    }
}

/// As in Flink, an instant moves on UTC's calendar, and a date by whole days.
fn shift(nanos: i128, length: Length, times: i128, is_date: bool) -> Row<i128> {
    match length {
        Length::Months(months) => calendar::add_months(nanos, months.saturating_mul(times)),
        Length::Nanos(length) => {
            let length = length.checked_mul(times).ok_or(OUT_OF_RANGE)?;
            nanos.checked_add(if is_date { length / DAY * DAY } else { length }).ok_or(OUT_OF_RANGE)
        }
    }
}

/// TIMESTAMPADD takes the number and then the time.
pub(super) fn add(mut call: Call) -> Planned {
    call.expect(&[Integer, Time])?;
    let unit = Length::of_unit(&call, call.word(0))?;
    let time = &call.args[1];
    unit.check_for(&call, time)?;
    let target = match (&time.data_type, unit) {
        (DataType::Date32, _) if unit.is_within_day() => Target::new(DataType::Timestamp(calendar::unit(6), None), 6),
        (_, Length::Nanos(length @ ..SECOND)) => Target::of(time).with_digits(9 - length.ilog10()),
        _ => Target::of(time),
    };
    same_kind(call, target, move |args| shift(args.nanos(1)?, unit, args.exact(0)?, false))
}

/// The arguments are the time, the interval's text, and perhaps a factor. The words are the sign and two units.
pub(super) fn add_interval(mut call: Call) -> Planned {
    call.expect(&[Time, Text, Integer])?;
    let (first, last) = (Length::of_unit(&call, call.word(1))?, Length::of_unit(&call, call.word(2))?);
    first.check_for(&call, &call.args[0])?;
    let fields = interval_fields(first, last).ok_or_else(|| call.fault("these units make no interval"))?;
    let interval = call.setting(1, move |text| {
        parse_interval(text, &fields).ok_or("the text does not fit the units, as '1' DAY or '1:30' HOUR TO MINUTE do")
    })?;
    let sign = if call.word(0) == "-" { -1 } else { 1 };
    let has_fraction = call.args[1].constant_text().is_some_and(|text| text.contains('.'));
    let digits = match last {
        Length::Nanos(length @ ..SECOND) => 9 - length.ilog10(),
        _ if has_fraction => 3,
        _ => 0,
    };
    let target = Target::of(&call.args[0]).with_digits(digits);
    let is_date = target.data_type == DataType::Date32;
    same_kind(call, target, move |args| {
        let (nanos, times) = (args.nanos(0)?, args.optional_exact(2)?.unwrap_or(1));
        interval.with(args, |length| shift(nanos, *length, sign * times, is_date))
    })
}

fn interval_fields(first: Length, last: Length) -> Option<Vec<Length>> {
    let clock = [DAY, HOUR, MINUTE, SECOND].map(Length::Nanos);
    let position = |unit| clock.iter().position(|known| *known == unit);
    match (first, last) {
        _ if first == last => Some(vec![first]),
        (Length::Months(12), Length::Months(1)) => Some(vec![first, last]),
        _ => clock.get(position(first)?..=position(last)?).filter(|fields| !fields.is_empty()).map(<[_]>::to_vec),
    }
}

/// Reads a text such as `-1 02:03:04.5`.
fn parse_interval(text: &str, fields: &[Length]) -> Option<Length> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let mut parts = text.strip_prefix(['-', '+']).unwrap_or(text).split([' ', ':', '-']);
    let mut total: i128 = 0;
    for field in fields {
        let part = parts.next().filter(|part| part.len() <= 18 && !part.contains(['+', 'e', 'E']))?;
        total += match *field {
            Length::Nanos(SECOND) => number::parse(part, 3, Rounding::Down).ok()? * 1_000_000,
            Length::Nanos(length) | Length::Months(length) => part.parse::<i128>().ok()? * length,
        };
    }
    let kind = if matches!(fields[0], Length::Months(_)) { Length::Months } else { Length::Nanos };
    parts.next().is_none().then_some(kind(sign * total))
}

/// The whole units from the first time to the second.
pub(super) fn difference(mut call: Call) -> Planned {
    call.expect(&[Time])?;
    let unit = Length::of_unit(&call, call.word(0))?;
    call.args.iter().try_for_each(|time| unit.check_for(&call, time))?;
    let kinds = |time: &Plan| (calendar::is_instant(&time.data_type), calendar::is_time_of_day(&time.data_type));
    if kinds(&call.args[0]) != kinds(&call.args[1]) {
        call.args = unify(&call, call.args.clone())?;
    }
    call.exact(DataType::Int32, move |args| {
        let (from, to) = (args.nanos(0)?, args.nanos(1)?);
        match unit {
            Length::Nanos(length) => Ok((to - from) / length),
            Length::Months(length) if from <= to => Ok(whole_months(from, to)? / length),
            Length::Months(length) => Ok(-whole_months(to, from)? / length),
        }
    })
}

fn whole_months(earlier: i128, later: i128) -> Row<i128> {
    let months =
        calendar::month_number(calendar::to_civil(later)?) - calendar::month_number(calendar::to_civil(earlier)?);
    Ok(months - i128::from(calendar::add_months(earlier, months)? > later))
}

/// TO_TIMESTAMP_LTZ, whose second argument says how many digits of the number lie after the second.
pub(super) fn from_epoch(mut call: Call) -> Planned {
    call.expect(&[Number, Integer])?;
    if call.args[1].is_unresolved() {
        return call.unresolved(DataType::Null);
    }
    let Some(given @ (0 | 3 | 6 | 9)) = call.args[1].constant_integer() else {
        return Err(call.fault_at(1, "the precision must be written as 0, 3, 6 or 9"));
    };
    let (to_nanos, digits) = (9 - given as i32, given.max(3) as u32);
    let from = call.args[0].data_type.clone();
    call.time(types::instant(calendar::unit(digits)), digits, move |args| {
        calendar::check_year(if number::is_float(&from) {
            number::from_float(args.float(0)?, to_nanos, Rounding::Down)?
        } else {
            number::rescale(i256::from_i128(args.exact(0)?), number::scale(&from), to_nanos, Rounding::Floor)?
        })
    })
}
