//! The values that Canal passes on in the form that MySQL's binlog has, and not as a client would read them.

use std::{borrow::Cow, sync::Arc};

use super::Converted;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum BinlogForm {
    /// The label's position, from 1. Outside strict mode, MySQL stores 0 for an invalid label and reads it as empty.
    Enum(Labels),
    /// A bit for each label.
    Set(Labels),
    /// An enum or a set whose type does not list its labels.
    Unlabelled,
    /// UTF-8 whose bytes are written as the characters of ISO 8859-1.
    Utf8Bytes,
    /// A `binary` of this length, without the zeros at its end.
    Unpadded(usize),
    /// A `bigint unsigned` that Canal takes for a signed one.
    Signed,
    /// A decimal of this scale that is kept as text. Canal drops some zeros at its end.
    Scale(usize),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Labels {
    pub(crate) names: Arc<[String]>,
    /// Whether the message holds labels rather than their numbers, as rows that were read with a query do. Digits that
    /// are also a label then mean that label.
    pub(crate) are_sent: bool,
}

impl Labels {
    fn has(&self, text: &str) -> bool {
        self.names.iter().any(|name| name == text)
    }

    /// `None` if `text` is a label already.
    fn number(&self, text: &str) -> Option<u64> {
        let number = text.parse().ok().or_else(|| text.parse().ok().map(i64::cast_unsigned));
        number.filter(|_| !(self.are_sent && self.has(text)))
    }

    fn of_position<'a>(&'a self, text: &'a str) -> Option<&'a str> {
        match self.number(text) {
            None => Some(text),
            Some(0) => Some(""),
            Some(position) => self.names.get(usize::try_from(position - 1).ok()?).map(String::as_str),
        }
    }

    fn of_mask<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        let Some(mask) = self.number(text) else { return Some(text.into()) };
        let bits = (0..u64::BITS as usize).filter(|bit| mask >> bit & 1 == 1);
        let members: Option<Vec<_>> = bits.map(|bit| self.names.get(bit).map(String::as_str)).collect();
        Some(members?.join(",").into())
    }
}

impl BinlogForm {
    /// The text as MySQL's client would read it. Bytes stay characters of ISO 8859-1.
    pub(crate) fn restore<'a>(&'a self, text: &'a str) -> Converted<Cow<'a, str>> {
        const NO_SUCH_LABEL: &str = "`mysqlType` has no label for it";
        match self {
            Self::Enum(labels) => labels.of_position(text).map(Cow::from).ok_or(NO_SUCH_LABEL),
            Self::Set(labels) => labels.of_mask(text).ok_or(NO_SUCH_LABEL),
            Self::Unlabelled if text.parse::<u64>().is_ok() => {
                Err("`mysqlType` lacks its labels; to store the numbers instead, list the column in `columns`")
            }
            Self::Unlabelled => Ok(text.into()),
            Self::Utf8Bytes => {
                let bytes: Result<Vec<u8>, _> = text.chars().map(u8::try_from).collect();
                let decoded = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
                decoded.map(Cow::from).ok_or("its bytes are not UTF-8; to store them, list it as `bytes` in `columns`")
            }
            Self::Unpadded(length) => Ok(format!("{text:\0<length$}").into()),
            Self::Signed => Ok(match text.parse::<i64>() {
                Ok(number @ ..0) => number.cast_unsigned().to_string().into(),
                _ => text.into(),
            }),
            Self::Scale(scale) => Ok(match text.split_once('.') {
                Some((whole, fraction)) => format!("{whole}.{fraction:0<scale$}").into(),
                None => text.into(),
            }),
        }
    }
}
