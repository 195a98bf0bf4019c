//! Dates and times as people and spreadsheets write them, rewritten as ISO 8601.
//!
//! Only what can be read one way is read. Each error says what is unclear.

use super::{Converted, settings::DateOrder};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// Far more than the longest date with a time, so that no long text is taken apart.
const MAX_LENGTH: usize = 80;

const UNCLEAR_ORDER: &str =
    "the day or the month may come first; set `date-order` on the source to `day-first` or `month-first`";
const NOT_DAY_FIRST: &str = "its day does not come first; if months do, set `date-order: month-first` on the source, and read the earlier \
     rows again";
const NOT_MONTH_FIRST: &str = "its month does not come first, as `date-order` says";
const NO_CENTURY: &str = "its year does not tell the century; write it with four digits";
const UNKNOWN_ZONE: &str = "its time zone is not UTC or an offset such as +01:00";

/// A date, perhaps with a time of day and an offset. `None` if the text is not written like one.
pub(super) fn timestamp(text: &str, order: Option<DateOrder>) -> Option<Converted<String>> {
    let text = Some(text).filter(|text| text.len() <= MAX_LENGTH)?.to_ascii_lowercase();
    let hour_at = |colon: usize| text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let (day, time) = text.split_at(text.find(':').map_or(text.len(), hour_at));
    // `date` and Java put the year last, as in `Fri Mar 15 10:30:00 UTC 2024`.
    let (day, time) = match time.rsplit_once(' ').filter(|(_, year)| year.len() == 4 && !year.starts_with('+')) {
        Some((time, year)) if year.parse::<u16>().is_ok() => (format!("{day} {year}"), time),
        _ => (day.to_owned(), time),
    };
    let day = date(&day, order)?;
    let time = if time.is_empty() { Ok(String::new()) } else { clock_with_zone(time)? };
    Some(day.and_then(|day| Ok(day + &time?)))
}

/// A time of day on a clock of twelve hours, such as `1:30 PM`.
pub(super) fn time_of_day(text: &str) -> Option<String> {
    let text = Some(text).filter(|text| text.len() <= MAX_LENGTH)?.to_ascii_lowercase();
    clock(&text).filter(|(_, rest)| rest.is_empty()).map(|(clock, _)| clock)
}

fn date(text: &str, order: Option<DateOrder>) -> Option<Converted<String>> {
    let mut parts = words(text)?;
    parts.pop_if(|last| matches!(*last, "t" | "at"));
    if parts.first().is_some_and(|first| position_of(first, &WEEKDAYS).is_some()) {
        parts.remove(0);
    }
    parts.retain(|part| !matches!(*part, "st" | "nd" | "rd" | "th"));
    let &[first, second, third] = &parts[..] else { return None };
    // No country writes the month first with dots.
    let order = order.or(text.contains('.').then_some(DateOrder::DayFirst));
    let named = |part| position_of(part, &MONTHS).map(|index| index + 1);
    let number = |part: &str| part.parse::<usize>().ok().filter(|_| part.len() <= 2);
    let (year, month, day) = match (named(first), named(second)) {
        _ if first.len() == 4 && first.parse::<u16>().is_ok() => {
            (first, named(second).or(number(second))?, number(third)?)
        }
        (Some(month), _) => (third, month, number(second)?),
        (_, Some(month)) => (third, month, number(first)?),
        _ if third.len() == 2 => (third, number(first)?, number(second)?),
        _ => match month_and_day(number(first)?, number(second)?, order) {
            Ok((month, day)) => (third, month, day),
            Err(why) => return Some(Err(why)),
        },
    };
    year.parse::<u16>().ok()?;
    match year.len() {
        4 => Some(Ok(format!("{year}-{month:02}-{day:02}"))),
        2 => Some(Err(NO_CENTURY)),
        _ => None,
    }
}

fn month_and_day(first: usize, second: usize, order: Option<DateOrder>) -> Converted<(usize, usize)> {
    let is_month = |number| number <= MONTHS.len();
    match order {
        Some(DateOrder::DayFirst) if !is_month(second) && is_month(first) => Err(NOT_DAY_FIRST),
        Some(DateOrder::MonthFirst) if !is_month(first) && is_month(second) => Err(NOT_MONTH_FIRST),
        Some(DateOrder::DayFirst) => Ok((second, first)),
        Some(DateOrder::MonthFirst) => Ok((first, second)),
        None if is_month(first) && is_month(second) && first != second => Err(UNCLEAR_ORDER),
        None => Ok((first.min(second), first.max(second))),
    }
}

/// The runs of digits and of letters. `None` if anything but the usual marks stands between them.
fn words(text: &str) -> Option<Vec<&str>> {
    let is_mark = |c: char| c.is_whitespace() || matches!(c, '/' | '.' | '-' | ',' | '年' | '月' | '日');
    let mut words = Vec::new();
    // A leading minus would be the sign of a year.
    let mut rest = Some(text).filter(|text| !text.starts_with(is_mark))?;
    while let Some(first) = rest.chars().next() {
        let is_alike = if first.is_ascii_digit() { char::is_ascii_digit } else { char::is_ascii_alphabetic };
        let after = Some(rest.trim_start_matches(|c| is_alike(&c))).filter(|after| after.len() < rest.len())?;
        words.push(&rest[..rest.len() - after.len()]);
        rest = after.trim_start_matches(is_mark);
    }
    Some(words)
}

/// Which of the English `names` a word is, in full or by three or more of its letters.
fn position_of(word: &str, names: &[&str]) -> Option<usize> {
    names.iter().position(|name| word.len() >= 3 && name.starts_with(word))
}

/// The time of day at the start of `text`, and what follows it.
fn clock(text: &str) -> Option<(String, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, ':' | '.' | ','));
    let (hour, minutes) = text[..text.len() - rest.len()].split_once(':')?;
    let hour = hour.parse::<u8>().ok()?;
    let rest = rest.trim_start();
    let after = |marks: [&str; 2]| marks.into_iter().find_map(|mark| rest.strip_prefix(mark));
    let (hour, rest) = match (after(["am", "a.m."]), after(["pm", "p.m."])) {
        (None, None) => (hour, rest),
        _ if !(1..=12).contains(&hour) => return None,
        (Some(rest), _) => (hour % 12, rest),
        (_, Some(rest)) => (hour % 12 + 12, rest),
    };
    Some((format!("{hour:02}:{minutes}"), rest.trim_start()))
}

fn clock_with_zone(text: &str) -> Option<Converted<String>> {
    let (clock, zone) = clock(text)?;
    let offset = ["utc", "gmt", "z"].into_iter().find_map(|name| zone.strip_prefix(name)).unwrap_or(zone);
    // A name such as CST stands for several zones.
    let is_known = offset.is_empty() || offset.starts_with(['+', '-']);
    Some(if is_known { Ok(format!("T{clock}{offset}")) } else { Err(UNKNOWN_ZONE) })
}
