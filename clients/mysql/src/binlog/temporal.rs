//! MySQL's stored dates and times. A fraction of a second follows in one byte for each two digits.

use std::fmt;

use crate::input::Input;

const MICROS_PER_SECOND: i64 = 1_000_000;
/// In a *packed* value, the microseconds take the lowest bits.
const FRACTION_BITS: u32 = 24;

/// Any part of the date may be zero, and the day may be one that the month does not have.
///
/// It is displayed as the server prints it, with the formatter's precision as the digits after the second.
#[derive(Debug, Clone, Copy, Default)]
pub struct DateTime {
    pub year: u16,
    pub month: u8,
    pub day: u8,
    pub time: Time,
}

/// It may be negative, or longer than a day. It is displayed like a [`DateTime`].
#[derive(Debug, Clone, Copy, Default)]
pub struct Time {
    pub micros: i64,
}

impl Time {
    pub(super) fn unpack(packed: i64) -> Self {
        let bits = packed.unsigned_abs();
        let clock = (bits >> FRACTION_BITS) as i64;
        let seconds = (clock >> 12 & 0x3ff) * 3600 + (clock >> 6 & 0x3f) * 60 + (clock & 0x3f);
        Self { micros: packed.signum() * (seconds * MICROS_PER_SECOND + (bits % (1 << FRACTION_BITS)) as i64) }
    }
}

impl DateTime {
    pub(super) fn unpack(packed: i64) -> Self {
        const TIME_BITS: u32 = FRACTION_BITS + 17;
        let date = packed >> TIME_BITS;
        let months = date >> 5;
        let time = Time::unpack(packed & ((1 << TIME_BITS) - 1));
        Self { year: (months / 13) as u16, month: (months % 13) as u8, day: (date & 0x1f) as u8, time }
    }

    /// Displays only the date.
    pub fn date(self) -> impl fmt::Display {
        format!("{:04}-{:02}-{:02}", self.year, self.month, self.day)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.micros < 0 { "-" } else { "" };
        let seconds = self.micros.abs() / MICROS_PER_SECOND;
        write!(f, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
        match f.precision().unwrap_or(6).min(6) {
            0 => Ok(()),
            digits => write!(f, ".{:0digits$}", self.micros.abs() % MICROS_PER_SECOND / 10_i64.pow(6 - digits as u32)),
        }
    }
}

impl fmt::Display for DateTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.date())?;
        self.time.fmt(f)
    }
}

/// The microseconds in one step of a fraction of this many bytes.
fn fraction_unit(len: usize) -> Option<i64> {
    [0, 10_000, 100, 1].get(len).copied()
}

fn fraction(mut rest: Input<'_>) -> Option<i64> {
    let len = rest.0.len();
    Some(fraction_unit(len)? * rest.big_endian(len)? as i64)
}

pub(super) fn date(mut input: Input<'_>) -> Option<DateTime> {
    let bits = input.little_endian(3)?;
    Some(DateTime {
        year: (bits >> 9) as u16,
        month: (bits >> 5 & 0xf) as u8,
        day: (bits & 0x1f) as u8,
        ..DateTime::default()
    })
}

pub(super) fn date_time(mut input: Input<'_>) -> Option<DateTime> {
    let seconds = input.big_endian(5)?.checked_sub(1 << 39)? as i64;
    Some(DateTime::unpack(seconds << FRACTION_BITS | fraction(input)?))
}

pub(super) fn timestamp(mut input: Input<'_>) -> Option<i64> {
    Some(input.big_endian(4)? as i64 * MICROS_PER_SECOND + fraction(input)?)
}

/// The clock and its fraction are one number, with an offset that makes it positive.
pub(super) fn time(mut input: Input<'_>) -> Option<Time> {
    let len = input.0.len();
    let unit = fraction_unit(len.checked_sub(3)?)?;
    let fraction_bits = 8 * (len - 3);
    let signed = input.big_endian(len)? as i64 - (1 << (8 * len - 1));
    let (clock, fraction) = (signed.abs() >> fraction_bits, signed.abs() & ((1 << fraction_bits) - 1));
    Some(Time::unpack(signed.signum() * ((clock << FRACTION_BITS) + fraction * unit)))
}
