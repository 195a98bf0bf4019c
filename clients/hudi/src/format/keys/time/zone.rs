//! Time zones by the names that Java's `TimeZone` knows.

use jiff::tz::{Offset, TimeZone};

/// What Joda-Time makes of Java's common abbreviations.
const ABBREVIATIONS: [(&str, &str); 8] = [
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EST", "America/New_York"),
    ("HST", "Pacific/Honolulu"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MST", "America/Denver"),
    ("PST", "America/Los_Angeles"),
];

/// Whether the name looks like an offset, but is none to Java, which then takes UTC without a word.
pub fn is_mistaken_for_utc(name: &str) -> bool {
    name.strip_prefix("UTC").unwrap_or(name).starts_with(['+', '-'])
}

pub(super) fn find(name: &str) -> Option<TimeZone> {
    if ["UTC", "GMT", "Z"].iter().any(|utc| utc.eq_ignore_ascii_case(name)) || is_mistaken_for_utc(name) {
        return Some(TimeZone::UTC);
    }
    if let Some(offset) = name.strip_prefix("GMT").and_then(offset) {
        return Some(TimeZone::fixed(offset));
    }
    let name = ABBREVIATIONS.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long);
    // Java knows a name only in its own letter case.
    TimeZone::get(name).ok().filter(|zone| zone.iana_name() == Some(name))
}

/// Reads `+8`, `+8:00` and `+0800`.
fn offset(text: &str) -> Option<Offset> {
    let (sign, digits) =
        text.strip_prefix('+').map(|rest| (1, rest)).or(text.strip_prefix('-').map(|rest| (-1, rest)))?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() <= 2 => (digits, "00"),
        None => digits.split_at_checked(digits.len() - 2)?,
    };
    let is_valid = minutes.len() == 2 && hours.bytes().chain(minutes.bytes()).all(|byte| byte.is_ascii_digit());
    let hours = hours.parse::<i32>().ok().filter(|&hours| is_valid && hours < 24)?;
    let minutes = minutes.parse::<i32>().ok().filter(|&minutes| minutes < 60)?;
    Offset::from_seconds(sign * (hours * 60 + minutes) * 60).ok()
}
