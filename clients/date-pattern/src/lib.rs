//! Java's date patterns, such as `yyyy-MM-dd`.
//!
//! A [`Pattern`] is compiled once, and then formats and parses without allocating. Names are English. The calendar is
//! always the Gregorian one, whereas `SimpleDateFormat` uses the Julian one before 1582.

mod compile;
mod format;
mod parse;
#[cfg(test)]
mod tests;

pub use compile::PatternError;
pub use parse::{ParseError, Parsed};

/// The Java class whose reading of a pattern counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Joda-Time's `DateTimeFormat`. `Y` is the year, `x`, `w` and `e` are the ISO week date, `ZZ` is `+08:00`, and `S`
    /// is a fraction that ends at milliseconds.
    Joda,
    /// `java.text.SimpleDateFormat`. `S` counts milliseconds, `u` is the day of the week, and parsing ignores what
    /// follows the last field.
    SimpleDateFormat,
    /// `java.time.format.DateTimeFormatter`. `u` is the year, `S` is a fraction, and parsing wants exact widths.
    DateTimeFormatter,
}

#[derive(Clone, Debug)]
pub struct Pattern {
    items: Vec<Item>,
    dialect: Dialect,
}

impl Pattern {
    pub fn has_offset(&self) -> bool {
        self.items.iter().any(|item| matches!(item, Item::Offset(_)))
    }

    /// Whether it has a year of two digits whose century depends on the day on which it was compiled.
    pub fn parses_by_todays_date(&self) -> bool {
        let is_short_year = |item: &Item| matches!(item, Item::Number { field: Field::TwoDigitYear { .. }, .. });
        self.dialect != Dialect::DateTimeFormatter && self.items.iter().any(is_short_year)
    }

    /// The text is the same throughout each local day, hour, minute or second of this many seconds, at one offset.
    /// `None` if it shows a part of a second.
    pub fn resolution_seconds(&self) -> Option<i64> {
        self.items.iter().try_fold(86_400, |finest: i64, item| {
            let seconds = match item {
                Item::Fraction { .. } | Item::Number { field: Field::Millisecond, .. } => return None,
                Item::Number { field: Field::Second, .. } => 1,
                Item::Number { field: Field::Minute, .. } => 60,
                Item::Number { field: Field::Hour { .. }, .. } | Item::Name { field: Field::HalfDay, .. } => 3_600,
                _ => 86_400,
            };
            Some(finest.min(seconds))
        })
    }
}

#[derive(Clone, Debug)]
enum Item {
    Literal(String),
    /// Padded with zeros to `width`, and parsed from `min_digits` to `max_digits`.
    Number {
        field: Field,
        width: usize,
        min_digits: usize,
        max_digits: usize,
    },
    Name {
        field: Field,
        full: bool,
    },
    Fraction {
        digits: usize,
    },
    Offset(OffsetStyle),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Year,
    /// 1 BC follows 1 AD here, where [`Field::Year`] has 0.
    YearOfEra,
    /// Parses to one of the hundred years from `first`.
    TwoDigitYear {
        first: i32,
    },
    WeekYear,
    Week,
    Month,
    Day,
    DayOfYear,
    /// Monday is 1.
    Weekday,
    /// 1 before noon and 2 after it.
    HalfDay,
    /// Counts `per_cycle` hours, 12 or 24. If `from_one`, that number stands for 0.
    Hour {
        per_cycle: i32,
        from_one: bool,
    },
    Minute,
    Second,
    Millisecond,
}

impl Field {
    /// The names of the values from 1 on. The first three letters are the short form.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Month => &[
                "January",
                "February",
                "March",
                "April",
                "May",
                "June",
                "July",
                "August",
                "September",
                "October",
                "November",
                "December",
            ],
            Self::Weekday => &["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
            Self::HalfDay => &["AM", "PM"],
            _ => &[],
        }
    }
}

fn spelling(name: &str, full: bool) -> &str {
    if full { name } else { name.get(..3).unwrap_or(name) }
}

#[derive(Clone, Copy, Debug)]
struct OffsetStyle {
    colon: bool,
    /// UTC is written `Z`.
    zulu: bool,
    minutes: Minutes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Minutes {
    Always,
    UnlessZero,
    Never,
}
