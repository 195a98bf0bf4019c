//! Brings an entry's partitions up to a snapshot of the table.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_api::Result;
use anabranch_client_hudi::{
    format::{keys::Partitioning, metadata},
    table::{Snapshot, Table, view},
};
use anabranch_client_metastore as metastore;
use anabranch_client_metastore::{Client, Partition};
use anabranch_storage::join;
use percent_encoding::percent_decode_str;

use super::error::explain;

/// Maps the folders of partitions to whether they hold a live file group.
type Liveness = BTreeMap<String, bool>;

pub(super) struct Partitions<'a> {
    table: &'a Table,
    snapshot: &'a Snapshot,
    listing_tasks: u32,
    /// A cache, by the commit after which the partitions changed. A table's entries were usually synced at the same
    /// commit, so they share one result.
    found: BTreeMap<Option<String>, Liveness>,
}

impl<'a> Partitions<'a> {
    pub(super) fn of(table: &'a Table, snapshot: &'a Snapshot, listing_tasks: u32) -> Self {
        Self { table, snapshot, listing_tasks, found: BTreeMap::new() }
    }

    /// Adds and drops the entry's partitions. `synced` is the last commit that the entry reflects. Once that has been
    /// archived, all partitions are compared.
    pub(super) fn update(&mut self, client: &mut Client, entry: &metastore::Table, synced: Option<&str>) -> Result<()> {
        let partitioning = &self.table.definition.partitioning;
        if partitioning.fields.is_empty() {
            return Ok(());
        }
        let since = synced.filter(|time| self.snapshot.timeline.write_at(time).is_some()).map(str::to_owned);
        if !self.found.contains_key(&since) {
            let liveness = since.as_deref().map_or_else(|| self.all(), |time| self.changed_after(time))?;
            self.found.insert(since.clone(), liveness);
        }
        let mut live = BTreeMap::new();
        let mut gone = BTreeSet::new();
        for (folder, &is_live) in &self.found[&since] {
            match is_live {
                true => drop(live.insert(values_of_folder(folder, partitioning), join(&entry.location, folder))),
                false => drop(gone.insert(values_of_folder(folder, partitioning))),
            }
        }
        if since.is_none() {
            let registered = client.partition_names(entry).map_err(explain)?;
            let registered = registered.iter().map(|name| values_of_name(name));
            gone.extend(registered.filter(|values| live.remove(values).is_none()));
        }
        gone.iter().try_for_each(|values| client.drop_partition(entry, values)).map_err(explain)?;
        let added: Vec<_> = live.into_iter().map(|(values, location)| Partition { values, location }).collect();
        client.add_partitions(entry, &added).map_err(explain)
    }

    fn all(&self) -> Result<Liveness> {
        let groups = view::live_groups(self.table, self.snapshot, self.listing_tasks)?.into_iter();
        Ok(groups.map(|group| (group.partition, true)).collect())
    }

    /// Lists only the partitions in which groups were replaced.
    fn changed_after(&self, time: &str) -> Result<Liveness> {
        let timeline = &self.snapshot.timeline;
        let mut liveness = Liveness::new();
        let mut replaced = BTreeSet::new();
        for instant in timeline.commits().filter(|instant| *instant.time > *time) {
            let commit = metadata::commit(timeline, instant)?;
            let written = commit.partition_to_write_stats.into_iter().filter(|(_, files)| !files.is_empty());
            liveness.extend(written.map(|(folder, _)| (folder, true)));
            replaced.extend(commit.partition_to_replace_file_ids.into_iter().flat_map(BTreeMap::into_keys));
        }
        for folder in replaced {
            let groups = view::groups_in(self.table, self.snapshot, &folder, self.table.storage.list(&folder)?.files)?;
            liveness.insert(folder, groups.iter().any(|group| group.replaced_at.is_none()));
        }
        Ok(liveness)
    }
}

fn values_of_folder(folder: &str, partitioning: &Partitioning) -> Vec<String> {
    let Partitioning { fields, hive_style, url_encode, time_fields, .. } = partitioning;
    let value = |(level, field): (&str, &String)| {
        let named = level.strip_prefix(field.as_str()).and_then(|rest| rest.strip_prefix('='));
        let value = named.filter(|_| *hive_style).unwrap_or(level);
        let value = if *url_encode { unescape(value) } else { value.to_owned() };
        // Hudi's extractors register `2024/02/29` as `2024-02-29`.
        if time_fields.contains(field) { value.replace('/', "-") } else { value }
    };
    partitioning.folders_of(folder).into_iter().zip(fields).map(value).collect()
}

fn values_of_name(name: &str) -> Vec<String> {
    name.split('/').map(|level| unescape(level.split_once('=').map_or(level, |(_, value)| value))).collect()
}

fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
