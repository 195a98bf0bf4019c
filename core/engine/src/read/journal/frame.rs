//! A frame: what one sync adds to a segment.
//!
//! ```text
//! "ANJF" | CRC-32 of the body: u32 | length of the body: u64 | body: a line of JSON, then Arrow IPC streams
//! ```
//!
//! The numbers are little-endian.

use std::{collections::BTreeMap, ops::Range};

use anabranch_api::{
    Error, Result,
    envelope::{Envelope, checksum},
};
use serde::{Deserialize, Serialize};

use super::steps::StoredStep;

pub(super) const FORMAT: Envelope = Envelope::new(1);
const MAGIC: &[u8] = b"ANJF";

/// The line of JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) version: u32,
    /// Never empty, and it begins where that of the frame before ends.
    pub(super) offsets: Range<u64>,
    /// The source's place after these changes.
    pub(super) resume_token: String,
    pub(super) made_at_ms: Option<i64>,
    /// The offsets within the frame before which a transaction ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) transaction_ends: Vec<u64>,
    /// Later frames have the rest of its last transaction.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_within_transaction: bool,
    /// Only the first frame of a segment has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) manifest: Option<Manifest>,
    pub(super) steps: Vec<StoredStep>,
}

/// What is true of the journal as a whole. Every segment repeats it, so that older ones can be deleted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// A random text. Cursors carry it, since their offsets mean nothing in a journal that was made anew.
    pub(super) id: String,
    /// For each table, the offset from which all its changes have been written.
    pub(super) tables: BTreeMap<String, u64>,
    /// What the source remembers of each table, as of the frame that has the manifest.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) notes: BTreeMap<String, String>,
    /// For each table, an offset from which earlier frames have no step of it.
    #[serde(default)]
    pub(super) quiet_from: BTreeMap<String, u64>,
}

pub(super) struct Frame<'a> {
    pub(super) header: Header,
    /// The Arrow IPC streams that the steps point into.
    pub(super) data: &'a [u8],
}

impl Frame<'_> {
    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        let mut body = serde_json::to_vec(&self.header).map_err(Error::internal)?;
        body.push(b'\n');
        body.extend(self.data);
        Ok([MAGIC, &checksum(&body).to_le_bytes(), &(body.len() as u64).to_le_bytes(), &body].concat())
    }
}

/// Decodes the frames that `bytes` begins with. Also returns what follows the last one that is intact.
pub(super) fn decode<'a>(path: &str, mut bytes: &'a [u8]) -> Result<(Vec<Frame<'a>>, &'a [u8])> {
    let mut frames = Vec::new();
    while let Some((body, rest)) = split_body(bytes) {
        let mut parts = body.splitn(2, |&byte| byte == b'\n');
        let header = FORMAT.decode(path, parts.next().unwrap_or_default())?;
        frames.push(Frame { header, data: parts.next().unwrap_or_default() });
        bytes = rest;
    }
    Ok((frames, bytes))
}

/// Whether an intact frame begins anywhere in `bytes`.
pub(super) fn holds_a_frame(bytes: &[u8]) -> bool {
    (0..bytes.len()).any(|start| split_body(&bytes[start..]).is_some())
}

/// Returns the body of the frame that `bytes` begins with and the bytes after it, if that frame is intact.
fn split_body(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (stored, bytes) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (length, bytes) = bytes.split_first_chunk()?;
    let (body, rest) = bytes.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
    // Zeros, which a power cut may leave, would pass for an empty body with its checksum.
    (!body.is_empty() && checksum(body) == u32::from_le_bytes(*stored)).then_some((body, rest))
}
