//! Encodes key columns so that their bytes sort as their values do.

use arrow_array::ArrayRef;

use crate::{Column, Error, Result, cells::Cells};

const SIGN: u8 = 0x80;

/// The encoded form of each row, as in [`Bounds`](crate::Bounds). There is one array for each column.
pub fn encode_keys(columns: &[&Column], arrays: &[ArrayRef]) -> Result<Vec<Vec<u8>>> {
    let rows = arrays.first().map_or(0, |array| array.len());
    if columns.len() != arrays.len() || arrays.iter().any(|array| array.len() != rows || array.null_count() > 0) {
        return Err(Error::invalid("a key needs a value for each of its columns"));
    }
    let cells = columns.iter().zip(arrays).map(|(column, array)| Cells::new(column, array));
    let cells = cells.collect::<Result<Vec<_>>>()?;
    let encode = |row| {
        let mut key = Vec::new();
        push_row(&mut key, cells.iter(), row);
        key
    };
    Ok((0..rows).map(encode).collect())
}

/// Names an encoded key in a [`Deletion`](crate::Deletion). It is the same in every run.
#[inline]
pub fn hash_of_key(key: &[u8]) -> u64 {
    murmur2::murmur64a(key, 0)
}

#[inline]
pub(crate) fn push_row<'a>(key: &mut Vec<u8>, columns: impl ExactSizeIterator<Item = &'a Cells>, row: usize) {
    let count = columns.len();
    for (index, cells) in columns.enumerate() {
        push_cell(key, cells.value(row), cells.is_variable(), index + 1 == count);
    }
}

#[inline]
pub(crate) fn push_cell(key: &mut Vec<u8>, cell: &[u8], is_variable: bool, is_last: bool) {
    if !is_variable {
        let first = key.len();
        key.extend(cell.iter().rev());
        key[first] ^= SIGN;
    } else if is_last {
        key.extend_from_slice(cell);
    } else {
        for part in cell.split_inclusive(|&byte| byte == 0) {
            key.extend_from_slice(part);
            key.extend(part.ends_with(&[0]).then_some(1));
        }
        key.extend([0, 0]);
    }
}

/// The cells of a key, given each column's width. A key may stop before its last columns.
pub(crate) fn decode(mut key: &[u8], widths: &[Option<usize>]) -> Result<Vec<Vec<u8>>> {
    let damaged = || Error::protocol("a range's bound does not match its columns");
    let mut cells = Vec::new();
    while !key.is_empty() {
        let mut cell = Vec::new();
        match *widths.get(cells.len()).ok_or_else(damaged)? {
            Some(width) => {
                cell.extend(key.split_off(..width).ok_or_else(damaged)?.iter().rev());
                cell[width - 1] ^= SIGN;
            }
            None if cells.len() + 1 == widths.len() => cell.extend_from_slice(std::mem::take(&mut key)),
            None => loop {
                let (byte, rest) = match key {
                    [0, 0, rest @ ..] => break key = rest,
                    [0, 1, rest @ ..] => (0, rest),
                    [byte @ 1..=255, rest @ ..] => (*byte, rest),
                    _ => return Err(damaged()),
                };
                cell.push(byte);
                key = rest;
            },
        }
        cells.push(cell);
    }
    Ok(cells)
}

#[inline]
pub(crate) fn bucket(key: &[u8], seed: u32, buckets: u32) -> usize {
    (murmur2::murmur64a(key, seed.into()) % u64::from(buckets)) as usize
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn encode((text, number, tail): &(Vec<u8>, i32, Vec<u8>)) -> Vec<u8> {
        let mut key = Vec::new();
        push_cell(&mut key, text, true, false);
        push_cell(&mut key, &number.to_le_bytes(), false, false);
        push_cell(&mut key, tail, true, true);
        key
    }

    #[test]
    fn keys_and_buckets_are_kudus() {
        assert_eq!(encode(&(b"a\0".to_vec(), 1, b"\0z".to_vec())), b"a\0\x01\0\0\x80\0\0\x01\0z");
        assert_eq!(bucket(b"ab", 0, 1000), 368);
        assert_eq!(bucket(b"quick brown fox", 42, 1000), 26);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn keys_sort_as_their_values_and_read_back(rows in vec((vec(0..3u8, 0..3), -300..300, vec(0..3u8, 1..3)), 2)) {
            prop_assert_eq!(encode(&rows[0]).cmp(&encode(&rows[1])), rows[0].cmp(&rows[1]));
            let (text, number, tail) = rows[0].clone();
            let cells = decode(&encode(&rows[0]), &[None, Some(4), None]).unwrap();
            prop_assert_eq!(cells, [text, number.to_le_bytes().to_vec(), tail]);
        }
    }
}
