//! The indexes that identify a table's rows.

use std::collections::BTreeMap;

use anabranch_api::Result;

use crate::server::Server;

/// None of its columns can be null.
#[derive(PartialEq)]
pub(crate) struct UniqueIndex {
    pub(crate) name: String,
    pub(crate) columns: Vec<String>,
    /// The server can read ranges from it in rising order, without sorting.
    pub(crate) gives_order: bool,
}

/// Those of each table that meets a condition. The primary key comes first, and then the one with the fewest columns.
pub(crate) async fn unique_indexes(server: &Server, condition: &str) -> Result<BTreeMap<String, Vec<UniqueIndex>>> {
    let sql = format!(
        "SELECT TABLE_NAME, INDEX_NAME, COLUMN_NAME, NULLABLE, COLLATION, SUB_PART IS NULL AND IS_VISIBLE = 'YES'
        FROM information_schema.STATISTICS WHERE {condition} AND NON_UNIQUE = 0 ORDER BY SEQ_IN_INDEX"
    );
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for [table, index, column, nullable, direction, is_usable] in server.select(&sql).await? {
        parts.entry((table, index)).or_default().push(Part {
            column,
            nullable,
            direction,
            is_usable: is_usable == "1",
        });
    }
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for ((table, name), parts) in parts {
        // An expression has no column.
        if parts.iter().all(|part| !part.column.is_empty() && part.nullable != "YES") {
            let gives_order = parts
                .iter()
                .all(|part| part.is_usable && !part.direction.is_empty() && part.direction == parts[0].direction);
            let columns = parts.into_iter().map(|part| part.column).collect();
            tables.entry(table).or_default().push(UniqueIndex { name, columns, gives_order });
        }
    }
    for indexes in tables.values_mut() {
        indexes.sort_by_key(|index| (index.name != "PRIMARY", index.columns.len()));
    }
    Ok(tables)
}

struct Part {
    column: String,
    nullable: String,
    /// `A` or `D`, or nothing in a hash index.
    direction: String,
    /// It has the whole column, and the optimizer may use it.
    is_usable: bool,
}
