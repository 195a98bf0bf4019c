//! Writes a date and time as text.

use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::{Dialect, Field, Item, Minutes, OffsetStyle, Pattern, spelling};

impl Pattern {
    /// Appends `time`, which is the local time at `offset`.
    pub fn format(&self, time: DateTime, offset: Offset, out: &mut String) {
        for item in &self.items {
            match *item {
                Item::Literal(ref text) => out.push_str(text),
                Item::Number { field, width, .. } => {
                    let value = value(field, time);
                    if value < 0 {
                        out.push('-');
                    }
                    push_padded(value.unsigned_abs(), width, out);
                }
                Item::Name { field, full } => {
                    out.push_str(spelling(field.names()[value(field, time) as usize - 1], full));
                }
                Item::Fraction { digits } => {
                    let nanoseconds = time.subsec_nanosecond().unsigned_abs();
                    let unseen = if self.dialect == Dialect::Joda { nanoseconds % 1_000_000 } else { 0 };
                    push_padded((nanoseconds - unseen) / 10_u32.pow(9 - digits as u32), digits, out);
                }
                Item::Offset(style) => push_offset(offset, style, out),
            }
        }
    }
}

pub(crate) fn value(field: Field, time: DateTime) -> i32 {
    let year = i32::from(time.year());
    match field {
        Field::Year => year,
        Field::YearOfEra if year > 0 => year,
        Field::YearOfEra => 1 - year,
        Field::TwoDigitYear { .. } => year.abs() % 100,
        Field::WeekYear => time.date().iso_week_date().year().into(),
        Field::Week => time.date().iso_week_date().week().into(),
        Field::Month => time.month().into(),
        Field::Day => time.day().into(),
        Field::DayOfYear => time.day_of_year().into(),
        Field::Weekday => time.weekday().to_monday_one_offset().into(),
        Field::HalfDay => i32::from(time.hour()) / 12 + 1,
        Field::Hour { per_cycle, from_one } => match i32::from(time.hour()) % per_cycle {
            0 if from_one => per_cycle,
            hour => hour,
        },
        Field::Minute => time.minute().into(),
        Field::Second => time.second().into(),
        Field::Millisecond => time.millisecond().into(),
    }
}

fn push_padded(mut value: u32, width: usize, out: &mut String) {
    let mut digits = [b'0'; 10];
    let mut start = digits.len();
    while value > 0 {
        start -= 1;
        digits[start] += (value % 10) as u8;
        value /= 10;
    }
    let start = start.min(digits.len() - width);
    out.extend(digits[start..].iter().map(|&digit| char::from(digit)));
}

fn push_offset(offset: Offset, style: OffsetStyle, out: &mut String) {
    if style.zulu && offset.is_zero() {
        return out.push('Z');
    }
    let minutes = offset.seconds().unsigned_abs() / 60;
    out.push(if offset.is_negative() { '-' } else { '+' });
    push_padded(minutes / 60, 2, out);
    if style.minutes == Minutes::Always || (style.minutes == Minutes::UnlessZero && !minutes.is_multiple_of(60)) {
        if style.colon {
            out.push(':');
        }
        push_padded(minutes % 60, 2, out);
    }
}
