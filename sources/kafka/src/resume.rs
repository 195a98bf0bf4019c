//! What a cursor holds beside its offset, and how that is stored as text in [`Cursor::resume`].

use anabranch_api::{Cursor, Result, Split, envelope::Envelope};
use anabranch_formats::Message;
use jiff::Timestamp;

use crate::fingerprint::Fingerprint;

const ENVELOPE: Envelope = Envelope::new(2);
/// Stands for a part that is not known.
const ABSENT: &str = "-";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Resume {
    pub(crate) fingerprint: Option<Fingerprint>,
    /// In a compacted topic, a time at which the reader was caught up: every message from the cursor on reached Kafka
    /// later.
    pub(crate) caught_up_at: Option<Timestamp>,
    /// In a topic that a pattern has matched: where the partition was seen to end, if that is after the cursor.
    pub(crate) end: Option<u64>,
}

impl Resume {
    pub(crate) fn new(fingerprint: Option<Fingerprint>) -> Self {
        Self { fingerprint, ..Self::default() }
    }

    /// Refuses a cursor that a newer release wrote. A read calls it before it starts from the cursor.
    pub(crate) fn check_version(split: &Split, cursor: &Cursor) -> Result<()> {
        let version = cursor.resume.as_deref().and_then(|text| text.split(' ').next());
        version
            .map_or(Ok(()), |version| ENVELOPE.check_version(format_args!("the stored position of {split}"), version))
    }

    /// It is empty for a cursor that [`Self::check_version`] refuses.
    pub(crate) fn in_cursor(cursor: &Cursor) -> Self {
        let parts = Vec::from_iter(cursor.resume.iter().flat_map(|text| text.split(' ')));
        let (offset, checksum, caught_up_at, end) = match parts[..] {
            ["1", offset, checksum] => (offset, checksum, ABSENT, ABSENT),
            ["2", offset, checksum, caught_up_at, end] => (offset, checksum, caught_up_at, end),
            _ => return Self::default(),
        };
        let fingerprint = offset.parse().ok().zip(u32::from_str_radix(checksum, 16).ok());
        Self {
            fingerprint: fingerprint.map(|(offset, checksum)| Fingerprint { offset, checksum }),
            caught_up_at: caught_up_at.parse().ok().and_then(|millis| Timestamp::from_millisecond(millis).ok()),
            end: end.parse().ok(),
        }
    }

    /// The cursor at which `message` is the next one.
    pub(crate) fn cursor_at(message: &Message<'_>) -> Cursor {
        Self::new(Fingerprint::of(message)).cursor(message.offset)
    }

    pub(crate) fn cursor(self, offset: u64) -> Cursor {
        let fingerprint = self.fingerprint.map(|Fingerprint { offset, checksum }| format!("{offset} {checksum:08x}"));
        if self.caught_up_at.is_none() && self.end.is_none() {
            return Cursor { offset, resume: fingerprint.map(|fingerprint| format!("1 {fingerprint}")) };
        }
        let fingerprint = fingerprint.unwrap_or_else(|| format!("{ABSENT} {ABSENT}"));
        let caught_up_at = self.caught_up_at.map_or_else(|| ABSENT.into(), |time| time.as_millisecond().to_string());
        let end = self.end.map_or_else(|| ABSENT.into(), |end| end.to_string());
        Cursor { offset, resume: Some(format!("2 {fingerprint} {caught_up_at} {end}")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_version_1_stays_readable() {
        let message = Message { offset: 7, timestamp: Some(0), value: Some(b"v"), ..Message::default() };
        let cursor = Cursor { offset: 7, resume: Some("1 7 5f6fc0a7".into()) };
        assert_eq!(Resume::cursor_at(&message), cursor);
        assert_eq!(Resume::in_cursor(&cursor).fingerprint, Fingerprint::of(&message));
    }

    #[test]
    fn format_version_2_stays_readable() {
        let fingerprint = Some(Fingerprint { offset: 6, checksum: 0xab });
        let caught_up_at = Timestamp::from_second(5).ok();
        for (text, resume) in [
            ("2 6 000000ab 5000 9", Resume { fingerprint, caught_up_at, end: Some(9) }),
            ("2 - - 5000 -", Resume { caught_up_at, ..Resume::default() }),
            ("2 6 000000ab - 9", Resume { fingerprint, caught_up_at: None, end: Some(9) }),
        ] {
            let cursor = Cursor { offset: 7, resume: Some(text.into()) };
            assert_eq!(resume.cursor(7), cursor);
            assert_eq!(Resume::in_cursor(&cursor), resume);
        }
    }

    #[test]
    fn an_unknown_format_version_is_refused() {
        let split = Split { stream: "t".into(), partition: 0 };
        let check = |text: &str| Resume::check_version(&split, &Cursor { offset: 7, resume: Some(text.into()) });
        assert_eq!(["1 6 000000ab", "2 - - 5000 -"].map(check), [Ok(()), Ok(())]);
        assert!(check("3 6 000000ab").unwrap_err().message().contains("format version 3"));
    }
}
