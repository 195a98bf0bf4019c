//! How many rows one look-up asks for. A server does not bound its reply, so the number follows the rows' size.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anabranch_api::Result;
use anabranch_client_hbase::{Column, Row};

use super::{HBaseTable, engine_error};

const FIRST_KEYS: usize = 8;
const MAX_KEYS: usize = 256;
const GROWTH: usize = 4;
const REPLY_BYTES: usize = 8 << 20;

pub(crate) struct Lookups {
    keys: AtomicUsize,
    /// The most keys to ask for. A failure lowers it until the next commit, since long rows may follow short ones
    /// without warning.
    limit: AtomicUsize,
}

impl Default for Lookups {
    fn default() -> Self {
        Self { keys: FIRST_KEYS.into(), limit: MAX_KEYS.into() }
    }
}

impl Lookups {
    /// Takes the keys of the next look-up.
    pub(crate) fn take<'a, T>(&self, keys: &mut &'a [T]) -> Option<&'a [T]> {
        let count = self.keys.load(Relaxed).min(self.limit.load(Relaxed)).min(keys.len());
        keys.split_off(..count).filter(|taken| !taken.is_empty())
    }

    fn returned(&self, rows: &[Row]) {
        let longest = rows.iter().map(|row| row.cells.iter().map(|cell| cell.value.len()).sum::<usize>()).max();
        let fitting = REPLY_BYTES.checked_div(longest.unwrap_or(0)).unwrap_or(MAX_KEYS);
        self.keys.store(fitting.clamp(1, MAX_KEYS.min(self.keys.load(Relaxed) * GROWTH)), Relaxed);
    }

    fn failed(&self, keys: usize) {
        self.limit.store(keys.div_ceil(GROWTH), Relaxed);
    }

    pub(crate) fn committed(&self) {
        self.limit.store(MAX_KEYS, Relaxed);
    }
}

impl HBaseTable {
    /// Gets the rows with the keys that [`Lookups::take`] gave, and learns their size.
    pub(crate) async fn look_up(&self, keys: &[&[u8]], columns: &[Column]) -> Result<Vec<Row>> {
        let rows = self.client().await?.get(&self.settings.name, keys, columns).await;
        let rows = rows.inspect_err(|_| self.lookups.failed(keys.len())).map_err(engine_error)?;
        self.lookups.returned(&rows);
        Ok(rows)
    }
}

#[cfg(test)]
mod tests {
    use anabranch_client_hbase::StoredCell;

    use super::*;

    #[test]
    fn a_lookup_follows_the_size_of_rows_and_shrinks_after_a_failure() {
        let lookups = Lookups::default();
        let next = || lookups.take(&mut &[(); 1000][..]).unwrap().len();
        let after = |bytes: usize| {
            let cell =
                StoredCell { family: "d".into(), qualifier: "a".into(), timestamp: 0, value: vec![0; bytes].into() };
            lookups.returned(&[Row { key: "k".into(), cells: vec![cell] }]);
            next()
        };
        assert_eq!([1 << 20, 9 << 20, 9, 9, 9, 9, 9].map(after), [8, 1, 4, 16, 64, 256, 256]);
        lookups.failed(256);
        assert_eq!(after(9), 64);
        lookups.committed();
        assert_eq!(next(), 256);
    }
}
