//! Records that no base file has a key twice, so that writers need not look for duplicates in each run.

use anabranch_api::Result;
use anabranch_client_hudi::{
    format::{properties::Properties, timeline::Timeline},
    options::TableType,
    table::{Snapshot, Table, definition::UniqueKeys, view},
};

use crate::{
    checkpoint::Checkpoint,
    lease::as_writer,
    settings::{Action, Settings},
    table::duplicates,
};

/// Reads the keys of every base file, and records in the table if none repeats. It does nothing where writers would not
/// gain by that. Returns a line for the user.
///
/// The caller holds the lease of the services, so no file is cleaned meanwhile.
pub(crate) fn certify(table: &Table, settings: &Settings, memory_bytes: usize) -> Result<Option<&'static str>> {
    const IN_USE: &str = "not checked for duplicate keys, since a job writes to it; stop the job and run this again";
    let definition = &table.definition;
    let is_searched = definition.table_type == TableType::MergeOnRead && definition.unique_keys == UniqueKeys::Unknown;
    if !is_searched || !definition.is_recorded || settings.action == Action::Append {
        return Ok(None);
    }
    // The lease is not held during the search, which would keep a job from starting for that long.
    let Some(snapshot) = as_writer(settings, |table, _| table.snapshot())? else { return Ok(Some(IN_USE)) };
    // After another program's write, the next run would remove the property again.
    if Checkpoint::recover(&table.storage, &snapshot.timeline)?.has_later_foreign_write {
        return Ok(None);
    }
    if may_have_duplicates(table, &snapshot, settings, memory_bytes)? {
        return Ok(Some("a base file has a key more than once, so runs go on looking for duplicates"));
    }
    let is_recorded = as_writer(settings, |table, _| record(table, &snapshot.timeline))? == Some(true);
    Ok(Some(if is_recorded { "no base file has a key twice, so runs need not look for duplicates" } else { IN_USE }))
}

/// Older and replaced files count too, since a restore can bring them back.
fn may_have_duplicates(table: &Table, snapshot: &Snapshot, settings: &Settings, memory_bytes: usize) -> Result<bool> {
    let schema = table.schema(&snapshot.timeline)?;
    for group in view::all_groups(table, snapshot, settings.config.listing_tasks)? {
        for slice in &group.slices {
            let base = duplicates::base_of(table, &snapshot.timeline, &group.partition, slice)?;
            if !duplicates::find(base.as_ref(), &schema, memory_bytes, 1)?.is_empty() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Returns false if a write has completed that the search has not seen.
fn record(table: &Table, searched: &Timeline) -> Result<bool> {
    let last_write = |timeline: &Timeline| timeline.newest_first().first().map(|instant| instant.time.clone());
    let is_unchanged = last_write(&table.timeline()?) == last_write(searched);
    let Some(mut properties) = Properties::read(&table.storage)?.filter(|_| is_unchanged) else { return Ok(false) };
    UniqueKeys::InEachFile.record(&mut properties);
    properties.replace(&table.storage).map(|()| true)
}
