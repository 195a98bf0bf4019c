//! The byte at which a large text file can be opened again once it has grown, so that its earlier records are not read.

use anabranch_api::{Cursor, Result};
use anabranch_storage::Region;

use crate::{fingerprint::Fingerprint, listing::InputFile};

/// Starts the bookmark in a cursor's `resume`.
pub(crate) const SEPARATOR: char = ';';
const UNCHECKED: &str = " unchecked";
/// A smaller file is cheap to read again, and its cursor stays short.
pub(crate) const MIN_BYTES: u64 = 256 << 10;
const SAMPLES: u64 = 8;
const SAMPLE_BYTES: u64 = 4 << 10;

/// The start of the last record that was read. That record is read again, since it may have gone on.
#[derive(Clone)]
pub(crate) struct Bookmark {
    pub(crate) byte: u64,
    /// The record's offset.
    pub(crate) line: u64,
    /// Of the records before it.
    pub(crate) fingerprint: Fingerprint,
    /// What [`sample`] gave.
    pub(crate) samples: u32,
    /// Only the samples have shown that the file's earlier records are still those that were read.
    pub(crate) is_unchecked: bool,
}

impl Bookmark {
    pub(crate) fn in_cursor(cursor: &Cursor) -> Option<Self> {
        let (_, text) = cursor.resume.as_ref()?.split_once(SEPARATOR)?;
        let mut words = text.split(' ');
        let bookmark = Self {
            byte: words.next()?.parse().ok()?,
            line: words.next()?.parse().ok()?,
            fingerprint: Fingerprint::parse(words.next()?)?,
            samples: u32::from_str_radix(words.next()?, 16).ok()?,
            is_unchecked: text.ends_with(UNCHECKED),
        };
        Some(bookmark).filter(|bookmark| bookmark.byte >= MIN_BYTES && bookmark.line < cursor.offset)
    }

    pub(crate) fn add_to(&self, cursor: &mut Cursor) {
        let Self { byte, line, fingerprint, samples, is_unchecked } = self;
        let mark = if *is_unchecked { UNCHECKED } else { "" };
        *cursor.resume.get_or_insert_default() +=
            &format!("{SEPARATOR}{byte} {line} {fingerprint} {samples:08x}{mark}");
    }

    /// Whether `file` is the one that the bookmark was made in, and still has the same samples.
    pub(crate) fn fits(&self, file: &InputFile) -> Result<bool> {
        Ok(self.byte < file.info.size && sample(file, &file.content()?, self.byte)? == self.samples)
    }
}

pub(crate) fn is_unchecked(cursor: &Cursor) -> bool {
    Bookmark::in_cursor(cursor).is_some_and(|bookmark| bookmark.is_unchecked)
}

/// A checksum of the file's inode and of evenly spread pieces of its bytes before `end`, the first and the last among
/// them. Any edit that changes the length of those bytes shifts the last piece.
pub(crate) fn sample(file: &InputFile, content: &Region, end: u64) -> Result<u32> {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&file.inode().unwrap_or(0).to_le_bytes());
    let last_start = end.saturating_sub(SAMPLE_BYTES);
    for pieces_after in (0..SAMPLES).rev() {
        let start = last_start.saturating_sub(last_start.div_ceil(SAMPLES - 1) * pieces_after);
        if let Some(piece) = content.part(start, SAMPLE_BYTES) {
            checksum.update(&piece.bytes()?);
        }
    }
    Ok(checksum.finalize())
}
