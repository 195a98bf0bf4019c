//! Places in the write-ahead log.

use std::{fmt, str::FromStr};

use crate::Error;

/// A byte offset in the write-ahead log, written as `0/16B3748`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let offset = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        offset.map(Self).ok_or_else(|| Error::lasting(format!("`{text}` is not a position in PostgreSQL's log")))
    }
}
