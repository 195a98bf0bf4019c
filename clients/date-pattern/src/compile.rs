//! Turns a pattern's text into items.

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::Dialect::{DateTimeFormatter, Joda, SimpleDateFormat};
use crate::{Dialect, Field, Item, Minutes, OffsetStyle, Pattern};

/// No field needs more letters or digits, and a number of so many fits an `i32`.
const MAX_WIDTH: usize = 9;

/// It names only the letters at fault, since the rest of a pattern may be secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("a quote in the pattern is never closed")]
    OpenQuote,
    #[error(
        "`{0}` is not a supported field; use `yyyy`, `MM`, `dd`, `HH`, `mm`, `ss` or `SSS`, and quote text as `'T'`"
    )]
    Unsupported(String),
}

enum Token {
    Text(String),
    Letters(char, usize),
}

impl Pattern {
    pub fn compile(pattern: &str, dialect: Dialect) -> Result<Self, PatternError> {
        let mut items = Vec::new();
        for token in tokens(pattern, dialect)? {
            items.push(match token {
                Token::Text(text) => Item::Literal(text),
                Token::Letters(letter, count) => item(letter, count, dialect)
                    .ok_or_else(|| PatternError::Unsupported(letter.to_string().repeat(count.min(MAX_WIDTH + 1))))?,
            });
        }
        for at in 1..items.len() {
            if matches!(items[at], Item::Number { .. } | Item::Fraction { .. }) {
                leave_digits_for_next(&mut items[at - 1], dialect);
            }
        }
        Ok(Self { items, dialect })
    }
}

fn tokens(pattern: &str, dialect: Dialect) -> Result<Vec<Token>, PatternError> {
    let mut tokens = Vec::new();
    let mut quoted = false;
    let mut chars = pattern.chars().peekable();
    while let Some(char) = chars.next() {
        if char == '\'' && chars.next_if_eq(&'\'').is_none() {
            quoted = !quoted;
            continue;
        }
        let reserved = dialect == DateTimeFormatter && "[]{}#".contains(char);
        if !quoted && (char.is_ascii_alphabetic() || reserved) {
            let more = std::iter::from_fn(|| chars.next_if_eq(&char)).count();
            tokens.push(Token::Letters(char, 1 + more));
        } else if let Some(Token::Text(text)) = tokens.last_mut() {
            text.push(char);
        } else {
            tokens.push(Token::Text(char.into()));
        }
    }
    if quoted { Err(PatternError::OpenQuote) } else { Ok(tokens) }
}

fn item(letter: char, count: usize, dialect: Dialect) -> Option<Item> {
    let strict = dialect == DateTimeFormatter;
    let number = |field, usual_digits: usize| {
        let (min_digits, max_digits) = match dialect {
            Joda => (1, usual_digits.max(count)),
            SimpleDateFormat => (1, MAX_WIDTH),
            DateTimeFormatter if count > usual_digits => return None,
            DateTimeFormatter if matches!(field, Field::TwoDigitYear { .. }) => (2, 2),
            DateTimeFormatter => (count, usual_digits),
        };
        Some(Item::Number { field, width: count, min_digits, max_digits })
    };
    let name = |field| (!strict || count <= 4).then_some(Item::Name { field, full: count >= 4 });
    let hour = |per_cycle, from_one| number(Field::Hour { per_cycle, from_one }, 2);
    let offset = |colon, zulu, minutes| Some(Item::Offset(OffsetStyle { colon, zulu, minutes }));
    match (dialect, letter, count) {
        _ if count > MAX_WIDTH => None,
        (_, 'y', 2) | (Joda, 'Y', 2) | (DateTimeFormatter, 'u', 2) => {
            number(Field::TwoDigitYear { first: first_two_digit_year(dialect) }, MAX_WIDTH)
        }
        (Joda, 'y', _) | (DateTimeFormatter, 'u', _) => number(Field::Year, MAX_WIDTH),
        (_, 'y', _) | (Joda, 'Y', _) => number(Field::YearOfEra, MAX_WIDTH),
        (Joda, 'x', 1 | 3..) => number(Field::WeekYear, MAX_WIDTH),
        (Joda, 'w', _) => number(Field::Week, 2),
        (Joda, 'e', _) | (SimpleDateFormat, 'u', _) => number(Field::Weekday, 1),
        (_, 'M', 1 | 2) => number(Field::Month, 2),
        (_, 'M', _) => name(Field::Month),
        (_, 'd', _) => number(Field::Day, 2),
        (_, 'D', _) => number(Field::DayOfYear, 3),
        (_, 'E', _) => name(Field::Weekday),
        (_, 'a', 1) | (Joda | SimpleDateFormat, 'a', _) => name(Field::HalfDay),
        (_, 'H', _) => hour(24, false),
        (_, 'k', _) => hour(24, true),
        (_, 'K', _) => hour(12, false),
        (_, 'h', _) => hour(12, true),
        (_, 'm', _) => number(Field::Minute, 2),
        (_, 's', _) => number(Field::Second, 2),
        (SimpleDateFormat, 'S', _) => number(Field::Millisecond, 3),
        (_, 'S', _) => Some(Item::Fraction { digits: count }),
        (Joda, 'Z', 1) | (SimpleDateFormat, 'Z', _) | (DateTimeFormatter, 'Z', 1..=3) => {
            offset(false, false, Minutes::Always)
        }
        (Joda, 'Z', 2) => offset(true, false, Minutes::Always),
        (DateTimeFormatter, 'Z', 5) => offset(true, true, Minutes::Always),
        (SimpleDateFormat, 'X', 1) => offset(false, true, Minutes::Never),
        (DateTimeFormatter, 'X' | 'x', 1) => offset(false, letter == 'X', Minutes::UnlessZero),
        (SimpleDateFormat, 'X', 2 | 3) | (DateTimeFormatter, 'X' | 'x', 2 | 3) => {
            offset(count == 3, letter == 'X', Minutes::Always)
        }
        _ => None,
    }
}

fn first_two_digit_year(dialect: Dialect) -> i32 {
    match dialect {
        DateTimeFormatter => 2000,
        Joda | SimpleDateFormat => i32::from(Offset::UTC.to_datetime(Timestamp::now()).year()) - 80,
    }
}

/// In `yyyyMMdd`, only the widths say where a number ends.
fn leave_digits_for_next(item: &mut Item, dialect: Dialect) {
    if let Item::Number { field, width, max_digits, .. } = item {
        let is_year = matches!(field, Field::Year | Field::YearOfEra | Field::TwoDigitYear { .. } | Field::WeekYear);
        if is_year || dialect == SimpleDateFormat {
            *max_digits = *width;
        }
    }
}
