//! Finds and removes the metadata table that another writer has built. We do not keep one current.

use anabranch_api::{Error, Result};
use anabranch_storage::Storage;

use crate::format::properties::Properties;

const METADATA_PARTITIONS: [&str; 2] =
    ["hoodie.table.metadata.partitions", "hoodie.table.metadata.partitions.inflight"];

/// Fails if the table has a metadata table, or one is being built.
pub fn check_absent(properties: &Properties) -> Result<()> {
    if METADATA_PARTITIONS.iter().all(|key| properties.get(key).is_none()) {
        return Ok(());
    }
    Err(Error::failed("the table has a metadata table, through which readers would miss our files")
        .with_hint("give other writers `hoodie.metadata.enable=false`, and start the job again"))
}

/// Removes the metadata table, if there is one. Readers go by the properties, so those are changed first.
pub fn remove(storage: &Storage, properties: &mut Properties) -> Result<()> {
    if check_absent(properties).is_err() {
        tracing::info!("dropping the metadata table of {}", storage.location());
        for key in METADATA_PARTITIONS.into_iter().chain(["hoodie.table.index.defs.path"]) {
            properties.remove(key);
        }
        properties.replace(storage)?;
    }
    [".hoodie/metadata", ".hoodie/.index_defs"].into_iter().try_for_each(|folder| storage.delete_folder(folder))
}
