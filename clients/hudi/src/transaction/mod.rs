//! Writes to a table: [`Transaction`], and what keeps one safe through crashes and beside other writers.

pub(crate) mod markers;
pub mod other_writers;
pub mod publish;
pub mod rollback;

use std::collections::BTreeMap;

use anabranch_api::{Error, Result};
use anabranch_storage::{Lease, join};
use serde_json::json;

use self::{other_writers::OUR_MARK, rollback::SPLITS_MARK};
use crate::{
    format::{
        metadata::{Commit, SCHEMA_KEY, WriteStat},
        records,
        schema::TableSchema,
        timeline::{Author, State, Timeline},
    },
    options::TableType,
    table::Table,
};

/// How a [`Transaction`] appears on the timeline.
#[derive(Debug, Clone)]
pub struct WriteOptions {
    /// Hudi's name for what the write does, such as `UPSERT`.
    pub operation_type: &'static str,
    /// Whether it replaces file groups, which makes it a `replacecommit`.
    pub replaces: bool,
    /// A key that the caller puts into the extra metadata of each commit. A commit without it is another program's.
    pub signature: &'static str,
    /// `None` for a table's only writer. One of several names its share of the input here, and of two writes that have
    /// a name in common, the later rolls the earlier back.
    pub splits: Option<Vec<String>>,
}

/// One write, from the request of its instant to its commit. Readers see all of its files or none.
///
/// For each round of files, [`announce`](Self::announce) them, write them, and [`confirm`](Self::confirm). Then
/// [`add`](Self::add) those that belong to the commit. A transaction that is dropped stays pending, as after a crash,
/// until [`rollback::run`] removes it.
///
/// The caller must hold the table's writer lease to begin, commit or abort. With [`WriteOptions::splits`] it may give
/// the lease up in between.
pub struct Transaction {
    table: Table,
    options: WriteOptions,
    instant: String,
    action: &'static str,
    metadata: Commit,
    marker_files: u32,
    tasks: usize,
    /// The files of the last round. Beside other writers, those of all rounds.
    announced: Vec<String>,
}

/// A folder for the temporary files of the write at `instant`. Whichever program ends that write removes it.
pub fn scratch_folder(instant: &str) -> String {
    markers::folder(instant)
}

impl Transaction {
    /// Requests and starts a write at `instant`, and adds it to `timeline`. That time is usually from
    /// [`Timeline::next_instant`], but a metadata table takes the instant of its data table's commit.
    pub fn begin(table: &Table, timeline: &mut Timeline, instant: String, options: WriteOptions) -> Result<Self> {
        let action = match table.definition.table_type {
            _ if options.replaces => "replacecommit",
            TableType::MergeOnRead => "deltacommit",
            TableType::CopyOnWrite => "commit",
        };
        let mut metadata = Commit { operation_type: options.operation_type.to_owned(), ..Commit::default() };
        let mut marks = BTreeMap::from([(OUR_MARK.to_owned(), env!("CARGO_PKG_VERSION").to_owned())]);
        marks.extend(options.splits.as_ref().map(|splits| (SPLITS_MARK.to_owned(), splits.join(","))));
        let inflight = Commit { extra_metadata: marks.clone(), ..metadata.clone() }.encode(table.definition.version)?;
        // Hudi's writers leave the request of a commit empty. Ours has the marks, so that a crash right after it
        // leaves an instant that we know to be ours.
        let request = if options.replaces {
            metadata.partition_to_replace_file_ids = Some(BTreeMap::new());
            let record = json!({"operationType": options.operation_type, "extraMetadata": marks, "version": 1});
            records::encode(&records::requested_replace(), record)?
        } else {
            inflight.clone()
        };
        let begun = timeline
            .record(&instant, action, State::Requested, request, Author::Writer)
            .and_then(|()| timeline.record(&instant, action, State::Inflight, inflight, Author::Writer));
        // If the lease ran out before the files arrived, a successor may have archived later commits. This instant
        // would then be the timeline's first, and hide them.
        if let Err(lease_error) = table.storage.check_lease() {
            return timeline.take_back(&instant).and(Err(lease_error));
        }
        begun?;
        Ok(Self {
            table: table.clone(),
            options,
            instant,
            action,
            metadata,
            marker_files: 0,
            tasks: 0,
            announced: Vec::new(),
        })
    }

    /// The time that names this write, on the timeline and in its files.
    pub fn instant(&self) -> &str {
        &self.instant
    }

    /// Reserves a task number for each of `count` files, and returns the first. They keep sequence numbers unique.
    pub fn reserve_tasks(&mut self, count: usize) -> usize {
        self.tasks += count;
        self.tasks - count
    }

    /// Lists files in Hudi's markers before they are written, so that a rollback finds them.
    pub fn announce(&mut self, paths: Vec<String>) -> Result<()> {
        if !paths.is_empty() {
            let Table { storage, definition } = &self.table;
            markers::write(storage, definition.version, &self.instant, self.marker_files, &paths)?;
            self.marker_files += 1;
        }
        if self.options.splits.is_none() {
            self.announced = paths;
            return Ok(());
        }
        self.announced.extend(paths);
        // If another writer has rolled this write back already, it has not seen these markers.
        self.confirm()
    }

    /// Fails, and deletes the announced files, if this writer has been fenced. Call it after writing them, even if that
    /// has failed.
    ///
    /// A successor may have rolled the write back before the files arrived. They would then stay, and readers take the
    /// files of an instant that is older than the timeline for committed.
    pub fn confirm(&self) -> Result<()> {
        let Table { storage, definition } = &self.table;
        let fenced = if self.options.splits.is_some() {
            let inflight = format!("{}.{}.inflight", self.instant, self.action);
            let is_rolled_back = storage.head(&join(Timeline::folder(definition.version), &inflight))?.is_none();
            is_rolled_back.then(|| Error::unavailable("another worker has taken over its partitions"))
        } else {
            storage.check_lease().err()
        };
        fenced.map_or(Ok(()), |error| self.take_back_files().and(Err(error)))
    }

    /// Deletes the announced files, even under a lease that has run out. It is for a write that a successor has undone.
    pub fn take_back_files(&self) -> Result<()> {
        self.announced.iter().try_for_each(|path| self.table.storage.take_back(path))
    }

    /// Makes a file that has been written part of the commit.
    pub fn add(&mut self, file: WriteStat) {
        self.metadata.add(file);
    }

    /// Has the commit replace these file groups, given as ids by partition. It needs [`WriteOptions::replaces`].
    pub fn replace(&mut self, file_groups: BTreeMap<String, Vec<String>>) {
        self.metadata.partition_to_replace_file_ids = Some(file_groups);
    }

    /// Publishes the files, the schema and `extra_metadata` in one timeline file, and brings `timeline` up to date.
    ///
    /// It fails if another writer has changed the table since `timeline` was read. After any error the commit may
    /// still appear, since a successor [keeps a promise](publish::keep_promise) that was made in the lease.
    pub fn commit(
        self,
        lease: &Lease,
        timeline: &mut Timeline,
        schema: &TableSchema,
        mut extra_metadata: BTreeMap<String, String>,
    ) -> Result<()> {
        let Self { table, instant, action, metadata, options, .. } = self;
        if !schema.is_empty() {
            extra_metadata.insert(SCHEMA_KEY.to_owned(), schema.avro_text.clone());
        }
        table.check_still_writable()?;
        *timeline = other_writers::reload_timeline(&table, timeline, options.signature)?;
        let content = Commit { extra_metadata, ..metadata }.encode(table.definition.version)?;
        publish::record(&table, lease, timeline, (&instant, action, State::Completed), content)?;
        table.storage.delete_folder(&markers::folder(&instant))
    }

    /// Rolls the write back, and returns the timeline after that.
    pub fn abort(self) -> Result<Timeline> {
        let mut timeline = self.table.timeline()?;
        rollback::run(&self.table, &mut timeline, self.options.splits.as_deref())?;
        Ok(timeline)
    }
}
