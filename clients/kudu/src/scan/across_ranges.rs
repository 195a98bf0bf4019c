//! Looks rows up whose range is not known.
//!
//! A *short key* is an encoded primary key without the range columns. A table may have a row with it in each range.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::{ArrayRef, BooleanArray};
use arrow_select::filter::filter;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Scan, ScanOptions,
    find::{TABLETS_AT_ONCE, places_in},
};
use crate::{Column, Error, HashDimension, Result, Table, Timestamp, encode_keys, key, proto};

/// Some of the rows that [`Table::find_across_ranges`] has found.
pub struct Matches {
    pub short_keys: Vec<Vec<u8>>,
    /// All columns of the primary key.
    pub key: Vec<ArrayRef>,
    /// The columns that were asked for.
    pub columns: Vec<ArrayRef>,
}

/// The cells of a short key, by the index of their column.
type KeyCells = BTreeMap<usize, Bytes>;

/// What to ask the tablets of a range for, by their place in it. `None` stands for every tablet.
type Predicates = BTreeMap<Option<usize>, Vec<proto::Predicate>>;

impl Table {
    /// Finds every row of a snapshot that has one of these [short keys](crate::Prepared::short_key). It scans the
    /// tablets of each range that may hold one.
    pub async fn find_across_ranges(
        &self,
        short_keys: &BTreeSet<&[u8]>,
        columns: &[usize],
        at: Timestamp,
        options: ScanOptions,
    ) -> Result<Vec<Matches>> {
        let definition = self.definition();
        let ranges = &definition.partitioning.ranges;
        let cells = self.cells_of(short_keys)?;
        let mut by_hashing: Vec<(&[HashDimension], Predicates)> = Vec::new();
        for range in ranges {
            if by_hashing.iter().all(|(hash, _)| *hash != range.hash) {
                by_hashing.push((&range.hash, predicates(&definition.columns, &range.hash, &cells)));
            }
        }
        let projection = self.projection(columns);
        let mut scans = Vec::new();
        for (index, tablet) in self.tablets().iter().enumerate() {
            let place = index - self.tablets().partition_point(|other| other.range < tablet.range);
            let of_range = by_hashing.iter().find(|(hash, _)| *hash == ranges[tablet.range].hash);
            if let Some(predicates) = of_range.and_then(|(_, all)| all.get(&Some(place)).or(all.get(&None))) {
                let scan = Scan::new(index, projection.clone(), at);
                scans.push(self.matches_in(scan, predicates, short_keys, columns, options));
            }
        }
        stream::iter(scans).buffered(TABLETS_AT_ONCE).try_concat().await
    }

    fn cells_of(&self, short_keys: &BTreeSet<&[u8]>) -> Result<Vec<KeyCells>> {
        let definition = self.definition();
        let indexes: Vec<_> = definition.short_key_columns().collect();
        let widths: Vec<_> = indexes.iter().map(|&index| definition.columns[index].column_type.width()).collect();
        let decode = |short_key: &&[u8]| {
            let mut cells = key::decode(short_key, &widths)?;
            // An empty string at the end of a key takes no bytes.
            cells.resize(indexes.len(), Vec::new());
            Ok(indexes.iter().copied().zip(cells.into_iter().map(Bytes::from)).collect())
        };
        short_keys.iter().map(decode).collect()
    }

    async fn matches_in(
        &self,
        mut scan: Scan,
        predicates: &[proto::Predicate],
        wanted: &BTreeSet<&[u8]>,
        columns: &[usize],
        options: ScanOptions,
    ) -> Result<Vec<Matches>> {
        let definition = self.definition();
        let short_columns: Vec<_> = definition.short_key_columns().map(|index| &definition.columns[index]).collect();
        scan.predicates = predicates.to_vec();
        let places = places_in(&scan.columns, columns);
        let mut scanner = self.scan(scan, options);
        let mut found = Vec::new();
        while let Some(batch) = scanner.next().await? {
            let arrays: Vec<_> = definition.short_key_columns().map(|index| batch.columns[index].clone()).collect();
            let mut short_keys = encode_keys(&short_columns, &arrays)?;
            // Each key column has its own `IN` list, so the scan also returns other combinations of their values.
            let is_wanted = BooleanArray::from_iter(short_keys.iter().map(|key| Some(wanted.contains(&key[..]))));
            short_keys.retain(|key| wanted.contains(&key[..]));
            let kept = batch.columns.iter().map(|array| filter(array, &is_wanted).map_err(Error::protocol));
            let mut key = kept.collect::<Result<Vec<_>>>()?;
            let columns = places.iter().map(|&place| key[place].clone()).collect();
            key.truncate(definition.key().len());
            found.push(Matches { short_keys, key, columns });
        }
        Ok(found)
    }
}

fn predicates(columns: &[Column], hash: &[HashDimension], keys: &[KeyCells]) -> Predicates {
    let mut lists = BTreeMap::<Option<usize>, BTreeMap<usize, BTreeSet<&Bytes>>>::new();
    for cells in keys {
        let of_tablet = lists.entry(place_in_range(columns, hash, cells)).or_default();
        for (&index, cell) in cells {
            of_tablet.entry(index).or_default().insert(cell);
        }
    }
    let predicate = |(index, values): (usize, BTreeSet<&Bytes>)| proto::Predicate {
        column: Some(columns[index].name.clone()),
        in_list: Some(proto::InList { values: values.into_iter().cloned().collect() }),
    };
    lists.into_iter().map(|(place, lists)| (place, lists.into_iter().map(predicate).collect())).collect()
}

/// Which of a range's tablets holds the key. Returns `None` if a range column is hashed too, so that any may.
fn place_in_range(columns: &[Column], hash: &[HashDimension], cells: &KeyCells) -> Option<usize> {
    hash.iter().try_fold(0, |place, dimension| {
        let mut hashed = Vec::new();
        for (count, index) in (1..).zip(&dimension.columns) {
            let is_variable = columns[*index].column_type.width().is_none();
            key::push_cell(&mut hashed, cells.get(index)?, is_variable, count == dimension.columns.len());
        }
        Some(place * dimension.buckets as usize + key::bucket(&hashed, dimension.seed, dimension.buckets))
    })
}
