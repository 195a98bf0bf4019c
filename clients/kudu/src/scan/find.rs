//! Looks rows up by their keys.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use arrow_array::ArrayRef;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Scan, ScanOptions};
use crate::{Prepared, Result, Table, Timestamp, encode_keys, proto};

const TABLETS_AT_ONCE: usize = 8;

/// The cells of the rows that were found, by encoded key.
type Found = HashMap<Vec<u8>, Vec<ArrayRef>>;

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
        let projection: Vec<_> = (0..self.definition().key().len()).chain(columns.iter().copied()).collect();
        let scans: Vec<_> = by_tablet
            .into_iter()
            .map(|(tablet, rows)| self.find_in(Scan::new(tablet, projection.clone(), at), keys, rows, options))
            .collect();
        let found: Vec<Found> = stream::iter(scans).buffer_unordered(TABLETS_AT_ONCE).try_collect().await?;
        let found: Found = found.into_iter().flatten().collect();
        Ok(rows.iter().map(|&row| found.get(keys.key(row)).cloned()).collect())
    }

    async fn find_in(&self, mut scan: Scan, keys: &Prepared, rows: Vec<usize>, options: ScanOptions) -> Result<Found> {
        let key_columns: Vec<_> = self.definition().key().iter().collect();
        for (column, cells) in key_columns.iter().zip(keys.key_cells()) {
            let values: BTreeSet<_> = rows.iter().map(|&row| Bytes::copy_from_slice(cells.value(row))).collect();
            let in_list = Some(proto::InList { values: values.into_iter().collect() });
            scan.predicates.push(proto::Predicate { column: Some(column.name.clone()), in_list });
        }
        // Each key column has its own `IN` list, so the scan also returns other combinations of their values.
        let wanted: BTreeSet<_> = rows.iter().map(|&row| keys.key(row)).collect();
        let mut scanner = self.scan(scan, options);
        let mut found = Found::new();
        while let Some(batch) = scanner.next().await? {
            let (key, others) = batch.columns.split_at(key_columns.len());
            for (row, key) in encode_keys(&key_columns, key)?.into_iter().enumerate() {
                if wanted.contains(&key[..]) {
                    found.insert(key, others.iter().map(|array| array.slice(row, 1)).collect());
                }
            }
        }
        Ok(found)
    }
}
