//! Cell blocks: HBase's `KeyValueCodec`, in which cells travel beside a call's protobuf.

use bytes::{Buf, BufMut, Bytes};

use crate::{Column, Mutation, MutationKind, Row, StoredCell};

const PUT: u8 = 4;
const DELETE_COLUMN: u8 = 12;
const DELETE_FAMILY: u8 = 14;

/// The lengths of the row and the family, the timestamp and the type.
const KEY_OVERHEAD_BYTES: usize = 2 + 1 + 8 + 1;
/// The lengths of the whole, the key and the value.
const LENGTHS_BYTES: usize = 3 * 4;

/// The size of a cell in a cell block. A server compares the same size with its limit on cells.
pub fn cell_bytes(row_bytes: usize, column: &Column, value_bytes: usize) -> usize {
    LENGTHS_BYTES + KEY_OVERHEAD_BYTES + row_bytes + column.family.len() + column.qualifier_bytes().len() + value_bytes
}

impl Mutation<'_> {
    /// The size of its cells in a cell block.
    pub fn size_bytes(&self) -> usize {
        self.cells.iter().map(|cell| cell_bytes(self.row.len(), cell.column, cell.value.len())).sum()
    }
}

pub(crate) fn encode_mutation(out: &mut Vec<u8>, mutation: &Mutation<'_>) {
    for cell in mutation.cells {
        let kind = match (mutation.kind, &cell.column.qualifier) {
            (MutationKind::Put, _) => PUT,
            (MutationKind::Delete, Some(_)) => DELETE_COLUMN,
            (MutationKind::Delete, None) => DELETE_FAMILY,
        };
        let names = [mutation.row, &cell.column.family, cell.column.qualifier_bytes()];
        encode_cell(out, names, mutation.timestamp, kind, cell.value);
    }
}

/// Appends a row to a cell block.
pub fn encode_row(out: &mut Vec<u8>, row: &Row) {
    for cell in &row.cells {
        encode_cell(out, [&row.key, &cell.family, &cell.qualifier], cell.timestamp, PUT, &cell.value);
    }
}

#[inline]
fn encode_cell(out: &mut Vec<u8>, [row, family, qualifier]: [&[u8]; 3], timestamp: i64, kind: u8, value: &[u8]) {
    let key_bytes = KEY_OVERHEAD_BYTES + row.len() + family.len() + qualifier.len();
    out.put_u32((8 + key_bytes + value.len()) as u32);
    out.put_u32(key_bytes as u32);
    out.put_u32(value.len() as u32);
    out.put_u16(row.len() as u16);
    out.extend_from_slice(row);
    out.push(family.len() as u8);
    out.extend_from_slice(family);
    out.extend_from_slice(qualifier);
    out.put_i64(timestamp);
    out.push(kind);
    out.extend_from_slice(value);
}

/// The rows of a cell block, which share its memory. `None` if it is malformed.
pub fn decode_rows(mut block: Bytes) -> Option<Vec<Row>> {
    let mut rows = Vec::new();
    while !block.is_empty() {
        let length = block.try_get_u32().ok()?;
        let mut cell = take(&mut block, length as usize)?;
        let key_bytes = cell.try_get_u32().ok()?;
        let value_bytes = cell.try_get_u32().ok()?;
        let mut key = take(&mut cell, key_bytes as usize)?;
        let value = take(&mut cell, value_bytes as usize)?;
        let length = key.try_get_u16().ok()?;
        let row = take(&mut key, length.into())?;
        let length = key.try_get_u8().ok()?;
        let family = take(&mut key, length.into())?;
        let length = key.len().checked_sub(8 + 1)?;
        let qualifier = take(&mut key, length)?;
        push_cell(&mut rows, row, StoredCell { family, qualifier, timestamp: key.get_i64(), value });
    }
    Some(rows)
}

pub(crate) fn push_cell(rows: &mut Vec<Row>, key: Bytes, cell: StoredCell) {
    match rows.last_mut() {
        Some(row) if row.key == key => row.cells.push(cell),
        last => {
            let mut cells = Vec::with_capacity(last.map_or(1, |row| row.cells.len()));
            cells.push(cell);
            rows.push(Row { key, cells });
        }
    }
}

fn take(bytes: &mut Bytes, length: usize) -> Option<Bytes> {
    (length <= bytes.len()).then(|| bytes.split_to(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_reads_back_and_no_damage_makes_the_decoder_panic() {
        let cell = StoredCell { family: "d".into(), qualifier: "q".into(), timestamp: 7, value: "v".into() };
        let row = Row { key: "row".into(), cells: vec![cell] };
        let mut block = Vec::new();
        encode_row(&mut block, &row);
        assert_eq!(block.len(), cell_bytes(3, &Column::new("d", Some("q")), 1));
        assert_eq!(decode_rows(block.clone().into()), Some(vec![row.clone()]));
        for at in 1..block.len() {
            assert_eq!(decode_rows(block[..at].to_vec().into()), None);
            let mut damaged = block.clone();
            damaged[at] = 0xff;
            let is_type = at == block.len() - 2;
            assert_eq!(decode_rows(damaged.into()) == Some(vec![row.clone()]), is_type);
        }
    }
}
