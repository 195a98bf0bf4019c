//! What a cursor holds beside its offset, and the text that it is stored as.

use anabranch_api::{Cursor, Result, Split, envelope::Envelope};
use jiff::Timestamp;

use crate::witness::Witness;

const ENVELOPE: Envelope = Envelope::new(2);
/// Stands for a part that is not known.
const ABSENT: &str = "-";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Bookmark {
    pub(crate) witness: Option<Witness>,
    /// In a compacted topic: Kafka took no message at or after the cursor before this time.
    pub(crate) level_at: Option<Timestamp>,
    /// In a topic that a pattern has matched: where the partition was seen to end, if that is after the cursor.
    pub(crate) end: Option<u64>,
}

impl Bookmark {
    /// Refuses a cursor that a newer release wrote. A read calls it before it starts from the cursor.
    pub(crate) fn check_version(split: &Split, cursor: &Cursor) -> Result<()> {
        let version = cursor.resume.as_deref().and_then(|text| text.split(' ').next());
        version
            .map_or(Ok(()), |version| ENVELOPE.check_version(format_args!("the stored position of {split}"), version))
    }

    /// It is empty for a cursor that [`Self::check_version`] refuses.
    pub(crate) fn in_cursor(cursor: &Cursor) -> Self {
        let parts = Vec::from_iter(cursor.resume.iter().flat_map(|text| text.split(' ')));
        let (offset, checksum, level_at, end) = match parts[..] {
            ["1", offset, checksum] => (offset, checksum, ABSENT, ABSENT),
            ["2", offset, checksum, level_at, end] => (offset, checksum, level_at, end),
            _ => return Self::default(),
        };
        let witness = offset.parse().ok().zip(u32::from_str_radix(checksum, 16).ok());
        Self {
            witness: witness.map(|(offset, checksum)| Witness { offset, checksum }),
            level_at: level_at.parse().ok().and_then(|millis| Timestamp::from_millisecond(millis).ok()),
            end: end.parse().ok(),
        }
    }

    pub(crate) fn cursor(self, offset: u64) -> Cursor {
        let witness = self.witness.map(|Witness { offset, checksum }| format!("{offset} {checksum:08x}"));
        if self.level_at.is_none() && self.end.is_none() {
            return Cursor { offset, resume: witness.map(|witness| format!("1 {witness}")) };
        }
        let witness = witness.unwrap_or_else(|| format!("{ABSENT} {ABSENT}"));
        let level_at = self.level_at.map_or_else(|| ABSENT.into(), |time| time.as_millisecond().to_string());
        let end = self.end.map_or_else(|| ABSENT.into(), |end| end.to_string());
        Cursor { offset, resume: Some(format!("2 {witness} {level_at} {end}")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_version_2_stays_readable() {
        let (witness, level_at) = (Some(Witness { offset: 6, checksum: 0xab }), Timestamp::from_second(5).ok());
        for (text, bookmark) in [
            ("2 6 000000ab 5000 9", Bookmark { witness, level_at, end: Some(9) }),
            ("2 - - 5000 -", Bookmark { level_at, ..Bookmark::default() }),
            ("2 6 000000ab - 9", Bookmark { witness, level_at: None, end: Some(9) }),
        ] {
            let cursor = Cursor { offset: 7, resume: Some(text.into()) };
            assert_eq!(bookmark.cursor(7), cursor);
            assert_eq!(Bookmark::in_cursor(&cursor), bookmark);
        }
    }

    #[test]
    fn an_unknown_format_version_is_refused() {
        let split = Split { stream: "t".into(), partition: 0 };
        let check = |text: &str| Bookmark::check_version(&split, &Cursor { offset: 7, resume: Some(text.into()) });
        assert_eq!(["1 6 000000ab", "2 - - 5000 -"].map(check), [Ok(()), Ok(())]);
        assert!(check("3 6 000000ab").unwrap_err().message().contains("format version 3"));
    }
}
