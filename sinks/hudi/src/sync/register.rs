//! Brings a table's entries in the metastore up to date, once. It blocks, and may be cut short or repeated at any
//! point.

use anabranch_api::{Error, Result};
use anabranch_client_hudi::{
    format::timeline::Timeline,
    options::TableType,
    table::{Snapshot, Table, definition::Definition},
};
use anabranch_client_metastore as metastore;
use anabranch_client_metastore::{Client, Column};
use anabranch_storage::Storage;

use super::{columns, error::explain, partitions::Partitions};
use crate::{settings::Settings, sync_config::SyncSettings};

/// Hudi's own sync tool keeps its progress in the same parameter, so either program can go on from the other.
const LAST_COMMIT: &str = "last_commit_time_sync";

/// What a name shows of the table.
#[derive(Clone, Copy, PartialEq, Eq)]
enum View {
    CopyOnWrite,
    ReadOptimized,
    Snapshot,
}

/// One of the table's names, with what the metastore has under it.
struct Entry {
    name: String,
    view: View,
    stored: Option<metastore::Table>,
}

/// Checks that the metastore answers, and that the table could be registered. Changes nothing.
pub(crate) fn probe(table: &Table, sync: &SyncSettings) -> Result<()> {
    let mut client = Client::connect(&sync.endpoint).map_err(explain)?;
    has_database(&mut client, sync)?;
    entries(&mut client, sync, &table.definition, &table.storage.hadoop_url()).map(drop)
}

/// Returns the table's last commit. If that is `known` from the sync before, the metastore is not called.
pub(crate) fn sync(storage: &Storage, settings: &Settings, known: Option<&str>) -> Result<Option<String>> {
    let Some(sync) = &settings.sync else { return Ok(None) };
    let Some(table) = Table::load(storage.clone(), &settings.table_options())? else { return Ok(None) };
    let timeline = table.timeline()?;
    let last = timeline.commits().next_back().map(|instant| instant.time.clone());
    let settled = last_settled_commit(&timeline);
    if known.is_some() && known == last.as_deref() {
        return Ok(settled);
    }
    let schema = table.schema(&timeline)?;
    if schema.is_empty() {
        return Ok(None);
    }
    let snapshot = Snapshot::of(timeline)?;
    let location = storage.hadoop_url();
    let mut partitions = Partitions::of(&table, &snapshot, settings.config.listing_tasks);

    let mut client = Client::connect(&sync.endpoint).map_err(explain)?;
    let entries = entries(&mut client, sync, &table.definition, &location)?;
    if entries.iter().all(|entry| entry.stored.is_none()) && !has_database(&mut client, sync)? {
        client.create_database(&sync.database).map_err(explain)?;
    }
    for Entry { name, view, stored } in entries {
        let mut entry = stored.clone().unwrap_or_else(|| metastore::Table::external(&sync.database, &name, &location));
        set_formats(&mut entry, view);
        columns::set(&mut entry, &schema, &table.definition.partitioning, sync.has_timestamps)?;
        if stored.is_none() {
            client.create_table(&entry).map_err(explain)?;
            tracing::info!("table {}: registered in the metastore as {}.{name}", settings.table.name, sync.database);
            // The metastore adds parameters to a new entry. It is read back, since an update would otherwise remove
            // them.
            entry = client.table(&sync.database, &name).map_err(explain)?.unwrap_or(entry);
        }
        let stored = stored.unwrap_or_else(|| entry.clone());
        partitions.update(&mut client, &entry, stored.parameters.get(LAST_COMMIT).map(String::as_str))?;
        entry.parameters.extend(settled.clone().map(|time| (LAST_COMMIT.to_owned(), time)));
        if entry != stored {
            let cascade = !entry.partition_keys.is_empty() && !same_columns(&entry.columns, &stored.columns);
            client.alter_table(&entry, cascade).map_err(explain)?;
        }
    }
    Ok(settled)
}

/// The last commit before which no write is still open. A compaction brings no partition, so it does not count.
fn last_settled_commit(timeline: &Timeline) -> Option<String> {
    let settled = timeline.writes().take_while(|write| write.is_completed() || write.is_compaction());
    settled.filter(|write| write.is_completed()).last().map(|commit| commit.time.clone())
}

/// Whether the database exists. Fails if it is missing and may not be created.
fn has_database(client: &mut Client, sync: &SyncSettings) -> Result<bool> {
    match client.has_database(&sync.database).map_err(explain)? {
        false if !sync.creates_database => {
            Err(Error::failed(format!("the metastore has no database `{}`", sync.database))
                .with_hint("create it, or set `hive_sync.auto_create_db: true`"))
        }
        exists => Ok(exists),
    }
}

/// Fails if any of the names belongs to another table.
fn entries(client: &mut Client, sync: &SyncSettings, definition: &Definition, location: &str) -> Result<Vec<Entry>> {
    let views: &[_] = match definition.table_type {
        TableType::CopyOnWrite => &[("", View::CopyOnWrite)],
        TableType::MergeOnRead if sync.skips_ro_suffix => &[("", View::ReadOptimized), ("_rt", View::Snapshot)],
        TableType::MergeOnRead => &[("_ro", View::ReadOptimized), ("_rt", View::Snapshot), ("", View::Snapshot)],
    };
    let look_up = |&(suffix, view): &(&str, View)| {
        let name = format!("{}{suffix}", sync.table);
        let stored = client.table(&sync.database, &name).map_err(explain)?;
        stored.iter().try_for_each(|stored| check_is_ours(stored, definition, location))?;
        Ok(Entry { name, view, stored })
    };
    views.iter().map(look_up).collect()
}

fn check_is_ours(stored: &metastore::Table, definition: &Definition, location: &str) -> Result<()> {
    let refuse = |what: String| {
        Err(Error::failed(format!("the metastore's table {}.{} {what}", stored.database, stored.name))
            .with_hint("it was left as it is; set another `hive_sync.table`, or drop that table"))
    };
    let mut places = [&stored.location].into_iter().chain(stored.serde_parameters.get("path"));
    if let Some(other) = places.find(|place| parts_of(place) != parts_of(location)) {
        return refuse(format!("is at {other:?}, not at {location:?}"));
    }
    let theirs: Vec<_> = stored.partition_keys.iter().map(|key| key.name.to_lowercase()).collect();
    let ours: Vec<_> = definition.partitioning.fields.iter().map(|name| name.to_lowercase()).collect();
    // The key for a time holds the folder's text and not the column's value, so it may have any name.
    let is_time = |level: usize| definition.partitioning.time_fields.contains(&definition.partitioning.fields[level]);
    if theirs.len() != ours.len() || (0..ours.len()).any(|level| theirs[level] != ours[level] && !is_time(level)) {
        return refuse(format!("is partitioned by [{}], not by [{}]", theirs.join(", "), ours.join(", ")));
    }
    Ok(())
}

/// The scheme, the authority and the path, alike for all spellings of one place.
fn parts_of(url: &str) -> (&str, &str, &str) {
    let (scheme, rest) = url.split_once(':').filter(|(scheme, _)| !scheme.contains('/')).unwrap_or(("file", url));
    let (authority, path) =
        rest.strip_prefix("//").map_or(("", rest), |rest| rest.split_once('/').unwrap_or((rest, "")));
    (if matches!(scheme, "s3" | "s3n") { "s3a" } else { scheme }, authority, path.trim_matches('/'))
}

fn same_columns(ours: &[Column], theirs: &[Column]) -> bool {
    let lowercase = |column: &Column| (column.name.to_lowercase(), column.data_type.to_lowercase());
    ours.iter().map(lowercase).eq(theirs.iter().map(lowercase))
}

fn set_formats(entry: &mut metastore::Table, view: View) {
    let input = if view == View::Snapshot { "realtime.HoodieParquetRealtime" } else { "HoodieParquet" };
    entry.input_format = format!("org.apache.hudi.hadoop.{input}InputFormat");
    entry.output_format = "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat".into();
    entry.serde = "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe".into();
    entry.serde_parameters.extend([
        ("path".into(), entry.location.clone()),
        ("serialization.format".into(), "1".into()),
        ("hoodie.query.as.ro.table".into(), (view == View::ReadOptimized).to_string()),
    ]);
    entry.parameters.insert("spark.sql.sources.provider".into(), "hudi".into());
}

#[cfg(test)]
mod tests {
    use super::parts_of;

    #[test]
    fn only_spellings_of_one_place_are_the_same_location() {
        for (a, b) in [("file:/a/b", "file:///a/b/"), ("/a/b", "file:///a/b"), ("s3://b/t", "s3a://b/t")] {
            assert_eq!(parts_of(a), parts_of(b));
        }
        for (a, b) in
            [("hdfs://a/t", "hdfs://b/t"), ("hdfs:///t", "file:///t"), ("s3a://b/t", "s3a://b/t2"), ("", "/t")]
        {
            assert_ne!(parts_of(a), parts_of(b));
        }
    }
}
