//! Finds rows by their keys in a read of the whole table.

use std::collections::HashMap;

use anabranch_api::{Result, RowStream, RowValues, json_rows};
use arrow_array::UInt64Array;
use arrow_select::take::take;

/// Returns the values in `columns` for each of the `wanted` keys. `key` names the key's columns.
pub(super) async fn find(
    mut table: RowStream,
    key: &[String],
    wanted: &[&str],
    columns: &[String],
) -> Result<Vec<RowValues>> {
    let mut found: HashMap<_, _> = wanted.iter().map(|&key| (key, RowValues::new())).collect();
    while let Some(rows) = table.recv().await {
        let rows = rows?;
        // A table that has never had a row may lack the key columns.
        if rows.num_rows() == 0 {
            continue;
        }
        for (row, key) in (0..).zip(json_rows::keys(&rows, key)?) {
            let Some(values) = found.get_mut(key.as_str()) else { continue };
            for name in columns {
                if let Some(column) = rows.column_by_name(name) {
                    // A slice would keep the whole batch in memory.
                    values.insert(name.clone(), take(column, &UInt64Array::from(vec![row]), None)?);
                }
            }
        }
    }
    Ok(wanted.iter().map(|key| found[key].clone()).collect())
}
