//! Reads back the spellings of `json_rows`, over the whole range of each type.

use anabranch_api::types;
use arrow_schema::TimeUnit;

/// The unscaled value and the scale.
pub(super) fn decimal(text: &str) -> Option<(i128, i32)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    fraction.bytes().all(|byte| byte.is_ascii_digit()).then_some(())?;
    Some(([whole, fraction].concat().parse().ok()?, fraction.len().try_into().ok()?))
}

/// Days since 1970.
pub(super) fn date(text: &str) -> Option<i64> {
    // The calendar repeats every 400 years, which brings any year into the range of the date library.
    const DAYS_PER_CYCLE: i64 = 146_097;
    let mut parts = text.rsplitn(3, '-');
    let (day, month, year): (i8, i8, i32) =
        (number(parts.next()?)?, number(parts.next()?)?, parts.next()?.parse().ok()?);
    let in_cycle = jiff::civil::Date::new(year.rem_euclid(400) as i16, month, day).ok()?;
    let days = in_cycle.duration_since(jiff::civil::date(1970, 1, 1)).as_hours() / 24;
    Some(days + i64::from(year.div_euclid(400)) * DAYS_PER_CYCLE)
}

/// It may be negative, or longer than a day.
pub(super) fn time(text: &str, unit: TimeUnit) -> Option<i128> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (clock, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let mut parts = clock.splitn(3, ':').map(|part| number::<u64>(part).map(i128::from));
    let seconds = parts.next()?? * 3600 + parts.next()?? * 60 + parts.next()??;
    let digits = types::precision(unit);
    let missing_digits = digits.checked_sub(fraction.len().try_into().ok()?)?;
    Some(sign * (seconds * 10i128.pow(digits) + number::<i128>(fraction)? * 10i128.pow(missing_digits)))
}

pub(super) fn timestamp(text: &str, unit: TimeUnit) -> Option<i128> {
    let (day, clock) = text.strip_suffix('Z').unwrap_or(text).split_once('T')?;
    Some(i128::from(date(day)?) * 86_400 * 10i128.pow(types::precision(unit)) + time(clock, unit)?)
}

fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}
