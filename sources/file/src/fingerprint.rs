//! What a cursor stores about its file: a checksum of the records read, and the size and time of a finished file.

use std::fmt;

use anabranch_api::Cursor;
use anabranch_storage::FileInfo;
use jiff::Timestamp;

use crate::bookmark;

/// A running checksum of the records that have been read.
#[derive(Clone, Default)]
pub(crate) struct Fingerprint(crc32fast::Hasher);

impl Fingerprint {
    /// Reads what it displays as.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        u32::from_str_radix(text, 16).ok().map(|checksum| Self(crc32fast::Hasher::new_with_initial(checksum)))
    }

    pub(crate) fn add(&mut self, record_checksum: u32) {
        self.0.update(&record_checksum.to_le_bytes());
    }

    /// `finished` is the file, if all of it has been read. It need not be opened again until it changes.
    pub(crate) fn cursor(&self, offset: u64, finished: Option<&FileInfo>) -> Cursor {
        let version = finished.map(version).unwrap_or_default();
        Cursor { offset, resume: Some(format!("{self}{version}")) }
    }

    /// Whether the records before `cursor` are still the ones that were read.
    pub(crate) fn agrees_with(&self, cursor: &Cursor) -> bool {
        cursor.resume.as_ref().is_none_or(|resume| resume.starts_with(&self.to_string()))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0.clone().finalize())
    }
}

pub(crate) fn is_finished(cursor: &Cursor, file: &FileInfo) -> bool {
    version_in(cursor) == version(file)
}

/// The size and time of the cursor's file, as [`version`] writes them. Empty unless the file was read to its end.
pub(crate) fn version_in(cursor: &Cursor) -> &str {
    cursor.resume.as_ref().and_then(|resume| resume.get(8..)?.split(bookmark::SEPARATOR).next()).unwrap_or_default()
}

/// The size that its file had.
pub(crate) fn size_in(cursor: &Cursor) -> Option<u64> {
    version_in(cursor).split(' ').nth(1)?.parse().ok()
}

/// When its file had last been written to.
pub(crate) fn time_in(cursor: &Cursor) -> Option<Timestamp> {
    Timestamp::from_microsecond(version_in(cursor).split(' ').nth(2)?.parse().ok()?).ok()
}

pub(crate) fn version(file: &FileInfo) -> String {
    format!(" {} {}", file.size, file.modified.as_microsecond())
}
