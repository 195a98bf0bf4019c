//! What a table is, what it holds at one moment, and how its files are read and written.

pub mod base_file;
pub mod block;
pub mod changelog;
pub mod compatibility;
pub mod definition;
pub mod key_generator;
pub mod log_file;
pub mod merge;
pub mod merge_mode;
pub mod meta_columns;
pub mod metadata_table;
pub mod partition;
pub mod read;
pub mod view;

use std::collections::HashMap;

use anabranch_api::{Error, Result};
use anabranch_storage::{Storage, join};

use self::definition::Definition;
use crate::{
    format::{
        history::{self, Completions},
        metadata::{self, SCHEMA_KEY},
        properties::Properties,
        schema::TableSchema,
        timeline::Timeline,
    },
    options::TableOptions,
};

/// Where table version 6 keeps its archived timeline.
pub(crate) const OLD_ARCHIVE_FOLDER: &str = ".hoodie/archived";
/// Ends the name of each file that we write there. Hudi's own end with `_1-0-1`.
pub(crate) const OUR_ARCHIVE_SUFFIX: &str = "_0-0-0";

/// Identifies a file group, by its partition and its file id.
pub type GroupId = (String, String);

/// A table's folder and definition. It holds no state, so it stays valid while the table changes.
#[derive(Clone)]
pub struct Table {
    pub storage: Storage,
    pub definition: Definition,
}

/// The timeline, with what it says of file groups.
#[derive(Clone)]
pub struct Snapshot {
    pub timeline: Timeline,
    /// The instant that replaced each group.
    pub replaced: HashMap<GroupId, String>,
    /// The instant of the pending plan that each group is in.
    pub compacting: HashMap<GroupId, String>,
    archived: Completions,
}

impl Table {
    /// The table in this folder, or `None` if there is none.
    pub fn load(storage: Storage, options: &TableOptions) -> Result<Option<Self>> {
        let Some(properties) = Properties::read(&storage)? else { return Ok(None) };
        let definition = Definition::parse(&properties, options).map_err(|error| error.context(storage.location()))?;
        Ok(Some(Self { storage, definition }))
    }

    /// The table in this folder, or else the one that [`create`](Self::create) would make of `options`.
    pub fn load_or_define(storage: Storage, options: &TableOptions) -> Result<Self> {
        let found = Self::load(storage.clone(), options)?;
        Ok(found.unwrap_or_else(|| Self { storage, definition: Definition::for_new_table(options) }))
    }

    /// Writes the table's properties. Fails if the folder has a table already.
    pub fn create(&self) -> Result<()> {
        // Java's readers list the archive's folder, and fail if it is missing.
        self.storage.create_folder(if self.definition.version < 8 { OLD_ARCHIVE_FOLDER } else { history::FOLDER })?;
        self.definition.to_properties().create(&self.storage)?;
        tracing::info!("created the Hudi table {}", self.storage.location());
        Ok(())
    }

    /// Lists the timeline as it is now.
    pub fn timeline(&self) -> Result<Timeline> {
        Timeline::load(&self.storage, self.definition.version)
    }

    /// Lists the timeline, and reads what it says of file groups.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::of(self.timeline()?)
    }

    /// The schema of the newest commit that has one.
    pub fn schema(&self, timeline: &Timeline) -> Result<TableSchema> {
        // Compactions come last. One records the schema that it has read, which a write may have changed just before
        // the compaction completed.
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

    /// Fails if another program has removed the table, changed its version or built a metadata table. Readers would
    /// then miss our files.
    pub fn check_still_writable(&self) -> Result<()> {
        let location = self.storage.location();
        let properties = Properties::read(&self.storage)?;
        let properties = properties.ok_or_else(|| Error::failed(format!("the table at {location} was removed")))?;
        if properties.get(definition::VERSION) != Some(&self.definition.version.to_string()) {
            return Err(Error::unavailable(format!("another writer changed the version of {location}")));
        }
        metadata_table::check_absent(&properties).map_err(|error| error.context(location))
    }
}

impl Snapshot {
    /// Reads the replacecommits and the pending compaction plans of a timeline.
    pub fn of(timeline: Timeline) -> Result<Self> {
        let mut replaced = HashMap::new();
        let mut compacting = HashMap::new();
        for instant in timeline.commits().filter(|instant| instant.action() == "replacecommit") {
            for (partition, ids) in
                metadata::commit(&timeline, instant)?.partition_to_replace_file_ids.unwrap_or_default()
            {
                replaced.extend(ids.into_iter().map(|id| ((partition.clone(), id), instant.time.clone())));
            }
        }
        for instant in timeline.pending("compaction") {
            let groups = metadata::compaction_plan(&timeline, instant)?
                .operations
                .into_iter()
                .map(|op| (op.partition_path, op.file_id));
            compacting.extend(groups.map(|group| (group, instant.time.clone())));
        }
        Ok(Self { timeline, replaced, compacting, archived: Completions::default() })
    }
}

/// Deletes a file, with the checksum file that Hadoop's local file system keeps beside it.
pub(crate) fn delete_data_file(storage: &Storage, path: &str) -> Result<()> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    if storage.location().on_disk().is_some() {
        storage.delete(&join(folder, &format!(".{name}.crc")))?;
    }
    storage.delete(path)
}
