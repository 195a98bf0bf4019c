//! Numbers as people and spreadsheets write them, with a decimal comma or with groups of thousands.

/// What is known of the mark between the whole part and the fraction of a file's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecimalMarks {
    /// The user has set a decimal point.
    Point,
    /// The user has set a decimal comma.
    Comma,
    /// Commas separate the fields, so a decimal comma is unlikely.
    LikelyPoint,
    /// The file has another delimiter, so a comma may be the decimal mark too.
    Either,
    /// The file has another delimiter, and a point may well separate the thousands.
    LikelyComma,
}

const UNCLEAR: &str = "its mark may part the thousands or begin the fraction; set `csv.decimal-separator` on the source \
     to \".\" or \",\"";
const UNEXPECTED_COMMA: &str = "if its comma begins the fraction, set `csv.decimal-separator: \",\"` on the source";
const OTHER_MARK: &str = "it is not written as `csv.decimal-separator` says";
/// Besides the point and the comma: spaces of three widths, and the Swiss apostrophe as it is typed and printed.
const GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];

impl DecimalMarks {
    pub(super) const ALL: [Self; 5] = [Self::Point, Self::Comma, Self::LikelyPoint, Self::Either, Self::LikelyComma];

    /// The decimal mark of a field that is a number only with that mark, such as `12,50` or `0.125`.
    pub fn shown_by(field: &str) -> Option<char> {
        let [point, comma] = ['.', ','].map(|mark| with_mark(field, mark).map(|_| mark));
        point.xor(comma)
    }

    /// The number in plain digits. `None` if it is written so already, or is no number.
    pub(super) fn plain(self, text: &str) -> Result<Option<String>, &'static str> {
        let point_may_group = matches!(self, Self::Comma | Self::LikelyComma);
        if !text.bytes().any(|byte| matches!(byte, b',' | b' ' | b'\'' | 0x80..) || (byte == b'.' && point_may_group))
            && text.bytes().filter(|&byte| byte == b'.').count() < 2
        {
            return Ok(None);
        }
        let has_comma = text.contains(',');
        match (self, with_mark(text, '.'), with_mark(text, ',')) {
            (_, None, None) => Ok(None),
            (Self::Point, number, _) | (Self::Comma, _, number) => number.ok_or(OTHER_MARK).map(Some),
            (_, Some(one), Some(other)) if one != other && (has_comma || point_may_group) => Err(UNCLEAR),
            (Self::LikelyPoint, None, _) if !text.contains('.') => Err(UNEXPECTED_COMMA),
            (_, Some(number), _) | (_, _, Some(number)) => Ok(Some(number)),
        }
    }
}

/// The plain digits of a number whose fraction begins at `mark`. `None` if it cannot be read that way.
fn with_mark(text: &str, mark: char) -> Option<String> {
    let text = text.trim();
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let sign = &text[..text.len() - unsigned.len()];
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let whole = match whole.chars().find(|c| !c.is_ascii_digit()) {
        None => whole.to_owned(),
        Some(group_mark) if matches!(group_mark, '.' | ',') || GROUP_MARKS.contains(&group_mark) => {
            let (first, others) = whole.split_once(group_mark)?;
            let is_grouped = (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && exponent.is_empty()
                && others.split(group_mark).all(|group| group.len() == 3 && is_digits(group));
            is_grouped.then(|| whole.replace(group_mark, ""))?
        }
        Some(_) => return None,
    };
    let is_number = is_digits(fraction)
        && whole.len() + fraction.len() > 0
        && (exponent.is_empty() || exponent[1..].parse::<i32>().is_ok());
    let point = if fraction.is_empty() { "" } else { "." };
    is_number.then(|| format!("{sign}{whole}{point}{fraction}{exponent}"))
}
