//! Looks rows up by their keys.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use arrow_array::ArrayRef;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Scan, ScanOptions};
use crate::{Prepared, Result, Table, Timestamp, encode_keys, proto};

pub(super) const TABLETS_AT_ONCE: usize = 8;

/// The cells of the rows that were found, by encoded key.
type Found = HashMap<Vec<u8>, Vec<ArrayRef>>;

/// Where a scan's batches have each of `columns`.
pub(super) fn places_in(projection: &[usize], columns: &[usize]) -> Vec<usize> {
    columns.iter().filter_map(|index| projection.iter().position(|other| other == index)).collect()
}

impl Table {
    /// Looks up the keys of some prepared rows in a snapshot. Each row that exists yields one cell for each of
    /// `columns`.
    pub async fn find(
        &self,
        keys: &Prepared,
        rows: &[usize],
        columns: &[usize],
        at: Timestamp,
        options: ScanOptions,
    ) -> Result<Vec<Option<Vec<ArrayRef>>>> {
        let mut by_tablet = BTreeMap::<usize, Vec<usize>>::new();
        for &row in rows {
            keys.tablet(row).into_iter().for_each(|tablet| by_tablet.entry(tablet).or_default().push(row));
        }
        let projection = self.projection(columns);
        let scans: Vec<_> = by_tablet
            .into_iter()
            .map(|(tablet, rows)| self.find_in(Scan::new(tablet, projection.clone(), at), keys, rows, columns, options))
            .collect();
        let found: Vec<Found> = stream::iter(scans).buffer_unordered(TABLETS_AT_ONCE).try_collect().await?;
        let found: Found = found.into_iter().flatten().collect();
        Ok(rows.iter().map(|&row| found.get(keys.key(row)).cloned()).collect())
    }

    /// The key columns, and then the others of `columns`. A server refuses a scan that names a column twice.
    pub(super) fn projection(&self, columns: &[usize]) -> Vec<usize> {
        let key_count = self.definition().key().len();
        (0..key_count).chain(columns.iter().copied().filter(|&index| index >= key_count)).collect()
    }

    async fn find_in(
        &self,
        mut scan: Scan,
        keys: &Prepared,
        rows: Vec<usize>,
        columns: &[usize],
        options: ScanOptions,
    ) -> Result<Found> {
        let key_columns: Vec<_> = self.definition().key().iter().collect();
        for (column, cells) in key_columns.iter().zip(keys.key_cells()) {
            let values: BTreeSet<_> = rows.iter().map(|&row| Bytes::copy_from_slice(cells.value(row))).collect();
            let in_list = Some(proto::InList { values: values.into_iter().collect() });
            scan.predicates.push(proto::Predicate { column: Some(column.name.clone()), in_list });
        }
        // Each key column has its own `IN` list, so the scan also returns other combinations of their values.
        let wanted: BTreeSet<_> = rows.iter().map(|&row| keys.key(row)).collect();
        let places = places_in(&scan.columns, columns);
        let mut scanner = self.scan(scan, options);
        let mut found = Found::new();
        while let Some(batch) = scanner.next().await? {
            let key = &batch.columns[..key_columns.len()];
            for (row, key) in encode_keys(&key_columns, key)?.into_iter().enumerate() {
                if wanted.contains(&key[..]) {
                    found.insert(key, places.iter().map(|&place| batch.columns[place].slice(row, 1)).collect());
                }
            }
        }
        Ok(found)
    }
}
