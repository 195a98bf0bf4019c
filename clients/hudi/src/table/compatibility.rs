//! Finds the features of Hudi with which we cannot write a table safely.

use anabranch_api::{Error, Result};

use super::{Table, definition::INDEX_TYPE, key_generator, merge_mode, read};
use crate::format::{
    properties::{Properties, Supported},
    schema::TableSchema,
};

/// An error for each property that keeps the table from being written.
pub fn unsupported_features(properties: &Properties) -> Vec<Error> {
    let supported: [Supported; 3] = [
        (INDEX_TYPE, &["BUCKET", "SIMPLE", "BLOOM", "GLOBAL_SIMPLE", "GLOBAL_BLOOM"], "an index that we do not keep"),
        ("hoodie.table.format", &["native"], "another table format"),
        ("hoodie.table.cdc.enabled", &["false"], "change data capture"),
    ];
    [&merge_mode::SUPPORTED[..], &read::LAYOUTS, &key_generator::SUPPORTED, &supported]
        .into_iter()
        .flat_map(|list| properties.unsupported(list))
        .map(unsupported)
        .collect()
}

/// The error for a table that has `what`.
pub fn unsupported(what: String) -> Error {
    Error::failed(format!("the table cannot be written safely: it has {what}"))
        .with_hint("write to a new path, or have Spark copy the table into one without that")
}

/// An error for each such feature that shows only with the schema.
pub fn unsupported_state(table: &Table, schema: &TableSchema) -> Vec<Error> {
    let mut found = Vec::new();
    if table.definition.key.is_empty() {
        found.push("no record key".into());
    }
    found.extend(table.definition.compared_column().and_then(|field| merge_mode::ordering_obstacle(field, schema)));
    found.into_iter().map(unsupported).collect()
}

/// An error for each such feature that shows only in the table's folders, where another program's write has left it.
pub fn unsupported_folders(table: &Table) -> Result<Vec<Error>> {
    let mut found = Vec::new();
    for (folder, what) in [
        (".hoodie/.bucket_index/consistent_hashing_metadata", "consistent hashing"),
        (".hoodie/.bucket_index/partition_bucket_index_meta/configs", "bucket counts by partition"),
        (".hoodie/.schema", "schema-on-read history"),
    ] {
        // Hudi makes these folders in every table, and tools for object stores put an empty file into an empty folder.
        // So only other content counts.
        let listing = table.storage.list(folder)?;
        if listing.files.iter().any(|file| file.size > 0) || !listing.folders.is_empty() {
            found.push(what.into());
        }
    }
    Ok(found.into_iter().map(unsupported).collect())
}
