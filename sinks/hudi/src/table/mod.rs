//! What a table is, and what it holds at one moment.

pub(crate) mod base_file;
pub(crate) mod block;
pub(crate) mod changelog;
pub(crate) mod definition;
pub(crate) mod deleted_rows;
pub(crate) mod key_scope;
pub(crate) mod merge;
pub(crate) mod merge_mode;
pub(crate) mod obstacles;
pub(crate) mod read;
pub(crate) mod takeover;
pub(crate) mod tombstones;
pub(crate) mod view;

use std::collections::HashMap;

use anabranch_api::{Error, Result};
use anabranch_storage::{Storage, join};

use self::definition::Definition;
use crate::{
    format::{
        history::Completions,
        metadata::{self, CompactionPlan, SCHEMA_KEY},
        names::FileName,
        properties::Properties,
        schema::TableSchema,
        timeline::{Instant, State, Timeline},
    },
    settings::Settings,
};

/// A partition and a file id.
pub(crate) type GroupId = (String, String);

#[derive(Clone)]
pub(crate) struct Table {
    pub(crate) storage: Storage,
    pub(crate) definition: Definition,
}

/// The timeline, with what it says of file groups.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) timeline: Timeline,
    /// The instant that replaced each group.
    pub(crate) replaced: HashMap<GroupId, String>,
    /// The instant of the pending plan that each group is in.
    pub(crate) compacting: HashMap<GroupId, String>,
    archived: Completions,
}

impl Table {
    /// A table that must exist.
    pub(crate) fn open(storage: Storage, settings: &Settings) -> Result<Self> {
        let Some(properties) = Properties::read(&storage)? else {
            return Err(Error::failed(format!("there is no Hudi table at {}", storage.location()))
                .with_hint("a run creates it with its first change"));
        };
        let definition = Definition::parse(&properties, settings).map_err(|error| error.context(storage.location()))?;
        Ok(Self { storage, definition })
    }

    pub(crate) fn timeline(&self) -> Result<Timeline> {
        Timeline::load(&self.storage, self.definition.version)
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::of(self.timeline()?)
    }

    /// The schema of the newest commit that has one.
    pub(crate) fn schema(&self, timeline: &Timeline) -> Result<TableSchema> {
        // A compaction repeats what it has read, which a write may have changed just before it completed.
        let compactions = timeline.commits().rev().filter(|commit| commit.is_compaction());
        for instant in timeline.newest_first().into_iter().chain(compactions) {
            if let Some(text) = metadata::commit(timeline, instant)?.extra_metadata.get(SCHEMA_KEY)
                && !matches!(text.as_str(), "" | "\"null\"")
            {
                return TableSchema::parse(text).map_err(|error| error.context(self.storage.location()));
            }
        }
        match &self.definition.create_schema {
            Some(text) => TableSchema::parse(text),
            None => TableSchema::empty(&self.definition.name),
        }
    }

    /// Another program may have changed the table since it was opened, in ways that would hide our files.
    pub(crate) fn check_still_writable(&self) -> Result<()> {
        let location = self.storage.location();
        let properties = Properties::read(&self.storage)?;
        let properties = properties.ok_or_else(|| Error::failed(format!("the table at {location} was removed")))?;
        if properties.get(definition::VERSION) != Some(&self.definition.version.to_string()) {
            return Err(Error::unavailable(format!("another writer changed the version of {location}")));
        }
        takeover::check_no_metadata_table(&properties).map_err(|error| error.context(location))
    }
}

impl Snapshot {
    pub(crate) fn of(timeline: Timeline) -> Result<Self> {
        let (mut replaced, mut compacting) = (HashMap::new(), HashMap::new());
        for instant in timeline.commits().filter(|instant| instant.action() == "replacecommit") {
            for (partition, ids) in
                metadata::commit(&timeline, instant)?.partition_to_replace_file_ids.unwrap_or_default()
            {
                replaced.extend(ids.into_iter().map(|id| ((partition.clone(), id), instant.time.clone())));
            }
        }
        for instant in timeline.pending("compaction") {
            let groups = plan_of(&timeline, instant)?.operations.into_iter().map(|op| (op.partition_path, op.file_id));
            compacting.extend(groups.map(|group| (group, instant.time.clone())));
        }
        Ok(Self { timeline, replaced, compacting, archived: Completions::default() })
    }
}

/// Removes the files with `obsolete` instants from a folder of our own.
fn remove_files(storage: &Storage, folder: &str, obsolete: impl Fn(&str) -> bool) -> Result<()> {
    let is_obsolete = |name: &str| FileName::parse(name).is_some_and(|name| obsolete(name.instant));
    storage.delete_unfinished(folder, is_obsolete)?;
    let files = storage.list(folder)?.files;
    files.iter().filter(|file| is_obsolete(&file.name)).try_for_each(|file| storage.delete(&join(folder, &file.name)))
}

pub(crate) fn plan_of(timeline: &Timeline, compaction: &Instant) -> Result<CompactionPlan> {
    metadata::read(timeline, compaction, State::Requested)
}
