//! The copy of a row's long values, why it is kept, and its bytes in a file.

use std::{collections::HashMap, io::BufRead};

use anabranch_api::{Error, RecordId, Result, RowValues, Split, envelope::Envelope};
use arrow_array::RecordBatch;
use arrow_ipc::{
    MetadataVersion,
    reader::StreamReader,
    writer::{IpcWriteOptions, StreamWriter},
};
use serde::{Deserialize, Serialize};

/// The body of a file has a [`Header`] line and then the values, for each copy.
const ENVELOPE: Envelope =
    Envelope::new(1).with_repair_hint("delete it; a record that needs one of its values is then a bad record");
const TITLE: &str = "anabranch row copies";
const IPC_ALIGNMENT: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Purpose {
    /// The record deletes the former key in a change of key. The insert may need the values.
    Departure,
    /// The record inserts the new key in a change of key. A replay of it must get the same values.
    Arrival,
    /// The record deletes a row whose values only a replay can need.
    Replay,
}

/// What a copy was made for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Label {
    /// The key that had the values. In a change of key, that is the former key.
    pub(super) key: String,
    /// The key under which the row goes on, if the source has told it.
    pub(super) new_key: Option<String>,
    pub(super) record: RecordId,
    pub(super) purpose: Purpose,
}

impl Label {
    /// Whether this label and `other`, which has the same former key, can be the two halves of one change of key.
    pub(super) fn pairs_with(&self, other: &Self) -> bool {
        let is_same_change = self.new_key.as_ref().zip(other.new_key.as_ref()).is_none_or(|(own, other)| own == other);
        let purposes = (self.purpose, other.purpose);
        is_same_change
            && matches!(purposes, (Purpose::Departure, Purpose::Arrival) | (Purpose::Arrival, Purpose::Departure))
    }
}

#[derive(Debug, Clone)]
pub(super) struct RowCopy {
    pub(super) label: Label,
    /// The other half of its change of key was waiting for it.
    pub(super) is_second_half: bool,
    /// As [`encode_values`] gives them.
    values: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    key: String,
    new_key: Option<String>,
    stream: String,
    partition: u32,
    offset: u64,
    purpose: Purpose,
    is_second_half: bool,
    bytes: usize,
}

impl RowCopy {
    pub(super) fn new(label: Label, is_second_half: bool, values: RowValues) -> Result<Self> {
        Ok(Self { label, is_second_half, values: encode_values(values)? })
    }

    pub(super) fn values(&self) -> Result<RowValues> {
        decode_values(&self.values)
    }

    /// Returns whether it had any.
    pub(super) fn forget_values(&mut self) -> bool {
        !std::mem::take(&mut self.values).is_empty()
    }

    pub(super) fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.label.key.len() + self.values.len()
    }
}

/// An Arrow IPC stream with one row, or no bytes if there are no values.
pub(crate) fn encode_values(values: RowValues) -> Result<Vec<u8>> {
    if values.is_empty() {
        return Ok(Vec::new());
    }
    let row = RecordBatch::try_from_iter(values)?;
    let options = IpcWriteOptions::try_new(IPC_ALIGNMENT, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), row.schema_ref(), options)?;
    writer.write(&row)?;
    Ok(writer.into_inner()?)
}

pub(crate) fn decode_values(bytes: &[u8]) -> Result<RowValues> {
    let mut values = RowValues::new();
    if !bytes.is_empty() {
        for row in StreamReader::try_new(bytes, None)? {
            let (schema, columns, _) = row?.into_parts();
            values.extend(schema.fields().iter().map(|field| field.name().clone()).zip(columns));
        }
    }
    Ok(values)
}

pub(super) fn encode_file(copies: &[RowCopy]) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    for RowCopy { label, is_second_half, values } in copies {
        let header = Header {
            key: label.key.clone(),
            new_key: label.new_key.clone(),
            stream: label.record.split.stream.to_string(),
            partition: label.record.split.partition,
            offset: label.record.offset,
            purpose: label.purpose,
            is_second_half: *is_second_half,
            bytes: values.len(),
        };
        serde_json::to_writer(&mut body, &header).map_err(Error::internal)?;
        body.push(b'\n');
        body.extend_from_slice(values);
    }
    Ok(ENVELOPE.seal_bytes(TITLE, &body))
}

pub(super) fn decode_file(path: &str, content: &[u8]) -> Result<Vec<RowCopy>> {
    let body = ENVELOPE.unseal_bytes(path, TITLE, content)?;
    decode_body(body).ok_or_else(|| ENVELOPE.damaged(path, "a copy in it cannot be read"))
}

fn decode_body(mut body: &[u8]) -> Option<Vec<RowCopy>> {
    let mut copies = Vec::new();
    while !body.is_empty() {
        let mut line = String::new();
        body.read_line(&mut line).ok()?;
        let Header { key, new_key, stream, partition, offset, purpose, is_second_half, bytes } =
            serde_json::from_str(&line).ok()?;
        let record = RecordId { split: Split { stream: stream.into(), partition }, offset };
        let values = body.split_off(..bytes)?.to_vec();
        copies.push(RowCopy { label: Label { key, new_key, record, purpose }, is_second_half, values });
    }
    Some(copies)
}

/// The halves of changes of key whose other halves have not come yet. Either half may come first.
#[derive(Default)]
pub(super) struct Unpaired(HashMap<String, Vec<Label>>);

impl Unpaired {
    /// Takes the records in the order in which they were applied, and returns whether this one completes a pair.
    ///
    /// A half closes all that it pairs with, since the source may have sent the other half twice.
    pub(super) fn add(&mut self, label: &Label) -> bool {
        if label.purpose == Purpose::Replay {
            return false;
        }
        let waiting = self.0.entry(label.key.clone()).or_default();
        let is_second_half = waiting.extract_if(.., |other| label.pairs_with(other)).count() > 0;
        if !is_second_half {
            waiting.push(label.clone());
        }
        is_second_half
    }

    /// The oldest comes first.
    pub(super) fn of(&self, key: &str) -> &[Label] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }
}
