//! The copy of one deleted row, and its bytes in a file.

use anabranch_api::{ChangeBatch, RecordId, Split};
use anabranch_client_hbase::{Row, StoredCell, decode_rows, encode_row};
use bytes::Bytes;

/// It ends with the format version. A CRC-32 and a cell block follow.
const MAGIC: &[u8] = b"anabranch deleted values 1\n";

pub(super) struct RowCopy {
    pub(super) row: Row,
    /// Absent in the files of a release that copied every deleted row.
    pub(super) cause: Option<Cause>,
}

/// The delete for which a row was copied. It is stored as the row's last cell, under a family without a name.
pub(super) struct Cause {
    pub(super) record: RecordId,
    /// The row goes on under another key.
    pub(super) is_moved: bool,
}

impl Cause {
    pub(super) fn of(batch: &ChangeBatch, row: usize) -> Self {
        Self { record: batch.record(row), is_moved: batch.moved.binary_search(&row).is_ok() }
    }

    fn to_cell(&self) -> StoredCell {
        let RecordId { split, offset } = &self.record;
        let value = [&[u8::from(self.is_moved)][..], &split.partition.to_be_bytes(), split.stream.as_bytes()].concat();
        StoredCell { family: Bytes::new(), qualifier: Bytes::new(), timestamp: *offset as i64, value: value.into() }
    }

    fn from_cell(cell: &StoredCell) -> Option<Self> {
        let (is_moved, rest) = cell.value.split_first()?;
        let (partition, stream) = rest.split_first_chunk()?;
        let split = Split { stream: str::from_utf8(stream).ok()?.into(), partition: u32::from_be_bytes(*partition) };
        Some(Self { record: RecordId { split, offset: cell.timestamp as u64 }, is_moved: *is_moved != 0 })
    }
}

impl RowCopy {
    /// Appends it to a cell block.
    pub(super) fn encode(self, block: &mut Vec<u8>) {
        let Self { mut row, cause } = self;
        row.cells.extend(cause.as_ref().map(Cause::to_cell));
        encode_row(block, &row);
    }
}

pub(super) fn encode_file(block: &[u8]) -> Vec<u8> {
    [MAGIC, &crc32fast::hash(block).to_be_bytes(), block].concat()
}

/// Oldest first. `None` if the file is damaged.
pub(super) fn decode_file(content: Bytes) -> Option<Vec<RowCopy>> {
    let (checksum, block) = content.strip_prefix(MAGIC)?.split_first_chunk()?;
    let rows =
        decode_rows(content.slice_ref(block)).filter(|_| u32::from_be_bytes(*checksum) == crc32fast::hash(block))?;
    let (mut copies, is_cause) = (Vec::new(), |cell: &StoredCell| cell.family.is_empty());
    // Copies of one key that follow each other come back as one row.
    for Row { key, cells } in rows {
        for cells in cells.split_inclusive(is_cause) {
            let mut cells = cells.to_vec();
            let cause = match cells.pop_if(|cell| is_cause(cell)) {
                Some(cell) => Some(Cause::from_cell(&cell)?),
                None => None,
            };
            copies.push(RowCopy { row: Row { key: key.clone(), cells }, cause });
        }
    }
    Some(copies)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_back_with_or_without_the_causes_of_its_copies() {
        let cell = StoredCell { family: "d".into(), qualifier: "b".into(), timestamp: 7, value: "v".into() };
        let row = Row { key: "k".into(), cells: vec![cell] };
        let record = RecordId { split: Split { stream: "t".into(), partition: 3 }, offset: 9 };
        let mut block = Vec::new();
        RowCopy { row: row.clone(), cause: Some(Cause { record: record.clone(), is_moved: true }) }.encode(&mut block);
        encode_row(&mut block, &row);
        let copies = decode_file(encode_file(&block).into()).unwrap().into_iter();
        let read = Vec::from_iter(copies.map(|copy| (copy.row, copy.cause.map(|it| (it.record, it.is_moved)))));
        assert_eq!(read, [(row.clone(), Some((record, true))), (row, None)]);
    }
}
