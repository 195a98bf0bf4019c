//! What the sink checks in a table before it writes, and the files that it keeps beside Hudi's own.

pub(crate) mod deleted_rows;
pub(crate) mod duplicates;
pub(crate) mod inspect;
pub(crate) mod key_hash;
pub(crate) mod key_index;
mod key_scope;
mod mismatches;
mod obstacles;
pub(crate) mod recovery;
mod takeover;
pub(crate) mod tombstones;

use anabranch_api::{Error, Result};
use anabranch_client_hudi::{
    format::names::FileName,
    table::{Table, partition},
};
use anabranch_storage::{Storage, join};

use crate::{config::URL_ENCODE, settings::Settings};

/// Opens a table that must exist.
pub(crate) fn open_table(storage: Storage, settings: &Settings) -> Result<Table> {
    Table::load(storage.clone(), &settings.table_options())?.ok_or_else(|| {
        Error::failed(format!("there is no Hudi table at {}", storage.location()))
            .with_hint("a run creates it with its first change")
    })
}

pub(crate) fn create_partition(table: &Table, path: &str, instant: &str, settings: &Settings) -> Result<()> {
    if partition::create(table, path, instant, settings.is_concurrent())? {
        return Ok(());
    }
    let message = format!("the partition {path:?} would be inside or around another, and readers would miss one");
    Err(Error::failed(message).with_hint(format!("write to a new table, with `{URL_ENCODE}: true`")))
}

/// Removes the files with `obsolete` instants from a folder of our own.
fn remove_files(storage: &Storage, folder: &str, obsolete: impl Fn(&str) -> bool) -> Result<()> {
    let is_obsolete = |name: &str| FileName::parse(name).is_some_and(|name| obsolete(name.instant));
    storage.delete_unfinished(folder, is_obsolete)?;
    let files = storage.list(folder)?.files;
    files.iter().filter(|file| is_obsolete(&file.name)).try_for_each(|file| storage.delete(&join(folder, &file.name)))
}
