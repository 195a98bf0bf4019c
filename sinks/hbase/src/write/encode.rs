//! A batch as row keys and cell values, checked against HBase's limits.

use std::ops::Range;

use anabranch_api::{ByteSize, ChangeBatch, Op, Result};
use anabranch_client_hbase::{Column, MAX_ROW_KEY_BYTES, cell_bytes};
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::admit::Admitted;
use crate::{
    format::{
        Encoding, Format,
        cells::{self, Encoder},
        row_key::KeyCodec,
    },
    settings::{MAX_CELL_SIZE, Settings},
};

/// What a row does to one slot.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Entry {
    Value(Range<usize>),
    /// The source left the value out, and the stored cell stays.
    Kept,
    /// A null that is ignored, or a row that is no upsert.
    Absent,
}

pub(super) struct Encoded {
    bytes: Vec<u8>,
    keys: Vec<Range<usize>>,
    slots: usize,
    /// Row by row, one for each slot.
    entries: Vec<Entry>,
    /// The row and the slot of the first value that will read as null.
    pub(super) null_lookalike: Option<(usize, usize)>,
}

impl Encoded {
    pub(super) fn new(batch: &ChangeBatch, admitted: &Admitted<'_>, format: &Format, settings: &Settings) -> Self {
        let layout = &admitted.layout;
        let codec = KeyCodec::new(layout.key.iter().map(|part| &part.data_type), format);
        let key_parts = admitted.key.iter().zip(&layout.key);
        let key_parts: Vec<_> =
            key_parts.map(|(array, part)| encoder(array, &part.data_type, format.encoding)).collect();
        let columns = admitted.slots.iter().zip(&layout.slots).map(|(values, slot)| {
            let values = values.as_ref().map(|values| {
                (
                    encoder(&values.array, &slot.data_type, format.encoding),
                    values.array.logical_nulls(),
                    values.unchanged,
                )
            });
            // A column that the job no longer replicates may be another writer's by now.
            let is_left_out = values.is_none() && settings.table.shape.source_name(&slot.column).is_none();
            (values, format.nulls_of(&slot.data_type), settings.ignore_nulls || is_left_out)
        });
        let columns: Vec<_> = columns.collect();

        let mut bytes = Vec::new();
        let mut scratch = Vec::new();
        let mut null_lookalike = None;
        let mut keys = Vec::with_capacity(batch.len());
        let mut entries = Vec::with_capacity(batch.len() * columns.len());
        for (row, &op) in batch.ops.iter().enumerate() {
            let start = bytes.len();
            codec.encode(&mut bytes, &mut scratch, |part, out| key_parts[part](row, out));
            keys.push(start..bytes.len());
            for (slot, (values, null, ignores_null)) in columns.iter().enumerate() {
                let start = bytes.len();
                entries.push(match values {
                    _ if op != Op::Upsert => Entry::Absent,
                    Some((_, _, Some(unchanged))) if unchanged.value(row) => Entry::Kept,
                    Some((encode, nulls, _)) if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) => {
                        encode(row, &mut bytes);
                        if !null.escape(&mut bytes, start) {
                            null_lookalike.get_or_insert((row, slot));
                        }
                        Entry::Value(start..bytes.len())
                    }
                    _ if *ignores_null => Entry::Absent,
                    _ => {
                        bytes.extend_from_slice(null.cell);
                        Entry::Value(start..bytes.len())
                    }
                });
            }
        }
        Self { bytes, keys, slots: columns.len(), entries, null_lookalike }
    }

    pub(super) fn key(&self, row: usize) -> &[u8] {
        &self.bytes[self.keys[row].clone()]
    }

    fn entries(&self, row: usize) -> &[Entry] {
        &self.entries[row * self.slots..][..self.slots]
    }

    /// The slots whose values a row leaves out.
    pub(super) fn kept_slots(&self, row: usize) -> impl Iterator<Item = usize> {
        self.entries(row).iter().enumerate().filter_map(|(slot, entry)| (*entry == Entry::Kept).then_some(slot))
    }

    fn value(&self, entry: &Entry) -> Option<&[u8]> {
        if let Entry::Value(range) = entry { Some(&self.bytes[range.clone()]) } else { None }
    }

    /// The slots that a row writes, with their values.
    pub(super) fn cells(&self, row: usize) -> impl Iterator<Item = (u32, &[u8])> {
        self.entries(row).iter().enumerate().filter_map(|(slot, entry)| Some((slot as u32, self.value(entry)?)))
    }

    /// Whether an upsert writes no cell. In HBase such a row would not exist.
    pub(super) fn is_bare(&self, row: usize) -> bool {
        self.entries(row).iter().all(|entry| *entry == Entry::Absent)
    }

    /// Refuses a key that is empty or too long. HBase would fail the whole call for it, with an error that looks
    /// transient.
    pub(super) fn check_keys(&self, batch: &ChangeBatch, settings: &Settings) -> Result<()> {
        let salt_bytes = usize::from(settings.format.salt_buckets.is_some());
        let column = || settings.table.key.join("`, `");
        self.keys.iter().enumerate().try_for_each(|(row, key)| match key.len() {
            length if length == salt_bytes => {
                Err(batch
                    .refuse(row, format!("column `{}`: the row key is empty, which HBase does not allow", column())))
            }
            length if length > MAX_ROW_KEY_BYTES => Err(batch.refuse(
                row,
                format!("column `{}`: the row key has {length} bytes, and HBase allows {MAX_ROW_KEY_BYTES}", column()),
            )),
            _ => Ok(()),
        })
    }

    /// Returns the size of each row's cells, and refuses a cell or a row that is too large. HBase would fail all writes
    /// to its region.
    pub(super) fn check_sizes(
        &self,
        batch: &ChangeBatch,
        columns: &[Column],
        settings: &Settings,
    ) -> Result<Vec<usize>> {
        let too_large = |row, what: String, bytes: usize, (limit, parameter): (usize, &str)| {
            let limit = ByteSize(limit as u64);
            batch.refuse(row, format!("{what} has {bytes} bytes, more than the {limit} that `{parameter}` allows"))
        };
        let row_size = |row| {
            let mut total = 0;
            for (slot, value) in self.cells(row) {
                let column = &columns[slot as usize];
                let bytes = cell_bytes(self.keys[row].len(), column, value.len());
                if bytes > settings.max_cell_bytes {
                    let what = format!("column `{}`: the cell", String::from_utf8_lossy(column.qualifier_bytes()));
                    return Err(too_large(row, what, bytes, (settings.max_cell_bytes, MAX_CELL_SIZE)));
                }
                total += bytes;
            }
            if total > settings.max_row_bytes.0 {
                Err(too_large(row, "the row".into(), total, settings.max_row_bytes))
            } else {
                Ok(total)
            }
        };
        (0..self.keys.len()).map(row_size).collect()
    }
}

fn encoder<'a>(array: &'a ArrayRef, stored: &DataType, encoding: Encoding) -> Encoder<'a> {
    let is_raw_text = *stored == DataType::Utf8 && *array.data_type() == DataType::Binary;
    if is_raw_text { cells::raw(array) } else { cells::encoder(array, encoding) }
}
