//! The contract that every source keeps.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use arrow_schema::SchemaRef;
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{
    Cursor, Error, Event, ForeignOption, KeyRange, Position, Problem, RecordId, Result, Split, Splits, TableId,
    TableSpec, cluster::Group, dead_letters::LetterStore,
};

/// The settings of a source. The struct is the one declaration of its parameters.
pub trait SourceConfig: DeserializeOwned + JsonSchema {
    /// The value of `type` that selects this source.
    const TYPE: &'static str;

    /// Real options of other tools, so that they are not taken for typing errors.
    const FOREIGN_OPTIONS: &'static [ForeignOption] = &[];

    /// Checks the rules that span parameters, with no I/O. Returns `None` only after reporting an error.
    fn check(self, job: &SourceContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Source>>;
}

/// What a source may know of its job.
#[derive(Debug, Clone, Copy)]
pub struct SourceContext<'a> {
    pub job_name: &'a str,
    /// The value of `cluster.group`.
    pub group: Option<&'a str>,
    /// The entries of `tables`, patterns included. Unless the source [discovers](Source::discovers) tables, these
    /// are the job's tables, indexed by [`TableId`].
    pub tables: &'a [Arc<TableSpec>],
}

/// What the records of a source mean, which sets the defaults of sinks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SourceKind {
    /// Later records replace earlier ones with the same key.
    ChangeStream,
    /// Files of plain rows.
    BatchLoad,
    /// A table. A read from the start gives all of its rows, and then what has changed in each `interval`.
    ///
    /// Its records have no place of their own, so the rows of one interval share an offset.
    Table { interval: Duration },
}

/// A source that can be read again from any position that it has handed out.
///
/// That is what lets every sink keep its own position. Several readers may be open at once.
#[async_trait]
pub trait Source: Send + Sync {
    fn kind(&self) -> SourceKind;

    /// Finds the source's identity and present end, and thereby that it can be reached. Writes nothing.
    ///
    /// The engine reads only `origin`, and hands the cursors back as [`ReadRequest::until`].
    async fn end(&self) -> Result<Position>;

    /// Checks what a read needs beyond what [`Source::end`] has reached, such as a schema registry. Writes nothing.
    async fn probe(&self) -> Result<()> {
        Ok(())
    }

    /// Starts a read. Fails if the source no longer holds a requested position: records are never skipped.
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>>;

    /// Names a record as its users would, such as "topic orders, partition 2, offset 17".
    fn locate(&self, record: &RecordId) -> String;

    /// The cursor at which `record` is the next one, for a lane that stops there. With `None` it stays where it is.
    async fn cursor_before(&self, record: &RecordId) -> Result<Option<Cursor>> {
        Ok(Some(Cursor::at(record.offset)))
    }

    /// Whether the splits are parts of one sequence, as files are. Otherwise a key stays in its split.
    fn keys_cross_splits(&self) -> bool {
        false
    }

    /// Whether one reader can serve two sinks that are at these positions of one table.
    fn are_level(&self, first: &Position, second: &Position) -> bool {
        first.is_near(second)
    }

    /// The time before which a sink at `position` has every write, if the position alone tells.
    fn complete_until(&self, _position: &Position) -> Option<SystemTime> {
        None
    }

    /// How far a sink at `position` is behind on this table. Writes nothing.
    async fn lag(&self, _table: &TableSpec, _position: &Position) -> Result<Lag> {
        Ok(Lag::default())
    }

    /// Hears that every sink holds everything up to `position`. For monitoring only: no read depends on it.
    ///
    /// `false` if it may not have taken note, so that it hears again even if nothing else is committed.
    async fn acknowledge(&self, _position: &Position) -> bool {
        true
    }

    /// Where a sink that has no position yet starts on this table. The engine commits it before the first read.
    async fn start(&self, _table: &TableSpec) -> Result<Position> {
        Ok(Position::default())
    }

    /// Where a sink at `current` starts on each split that it has no cursor for. Fails if it may not start there.
    async fn beginnings(&self, table: &TableSpec, current: &Position) -> Result<Position> {
        self.seek(table, current, "earliest").await
    }

    /// Whether [`Source::acknowledge`] moves that start.
    fn starts_where_acknowledged(&self) -> bool {
        false
    }

    /// The position in this table that a user's words stand for, such as `latest`.
    async fn seek(&self, _table: &TableSpec, _current: &Position, place: &str) -> Result<Position> {
        match place {
            "earliest" => Ok(Position::default()),
            _ => Err(Error::failed("this source can only be set back to `earliest`")),
        }
    }

    /// The [identity](crate::Writer::identity) of what feeds this table, if a sink could write to that.
    async fn identity(&self, _table: &TableSpec) -> Result<Option<String>> {
        Ok(None)
    }

    /// The ranges that a table has lost since it gave `position`. A read from there will announce them.
    async fn dropped_ranges(&self, _table: &TableSpec, _position: &Position) -> Result<Vec<Arc<dyn KeyRange>>> {
        Ok(Vec::new())
    }

    /// What [`Source::discover`] can find.
    fn discovers(&self) -> Discovers {
        Discovers::default()
    }

    /// Finds the tables that feed the `wanted` entries, which are patterns or lack a key. Writes nothing.
    ///
    /// `known` are the job's tables so far, which need not be found again. `scanned` is what the last call returned,
    /// possibly in an earlier run with the same entries. A table whose key cannot be told yet is left for later.
    async fn discover(
        &self,
        _wanted: &[Arc<TableSpec>],
        _known: &[Arc<TableSpec>],
        _scanned: &Position,
    ) -> Result<Discovery> {
        Ok(Discovery::default())
    }

    /// Hears what [`Source::discover`] gave in earlier runs, when this one does not ask again. Does no I/O.
    fn recall(&self, _known: &[Arc<TableSpec>], _scanned: &Position) {}

    /// The [group](SourceContext::group) of the job, if the source's system has such groups. Does no I/O.
    fn group(&self) -> Option<Arc<dyn Group>> {
        None
    }

    /// A store for dead letters in this topic of the source's cluster, with no I/O. The error is a diagnostic.
    fn letter_topic(&self, _job_name: &str, _topic: &str) -> Result<Arc<dyn LetterStore>, String> {
        Err("needs a Kafka source".into())
    }
}

/// Each part is `None` if the source cannot tell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lag {
    pub records: Option<u64>,
    /// The age of the oldest change that the sink lacks.
    pub time: Option<Duration>,
    /// How long until the source may drop that change.
    pub headroom: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Discovers {
    /// The tables that match a pattern.
    pub tables: bool,
    /// The key of a table that states none.
    pub keys: bool,
    /// How often a running job looks again.
    pub interval: Option<Duration>,
}

#[derive(Debug, Clone, Default)]
pub struct Discovery {
    pub tables: Vec<FoundTable>,
    /// How far the source has looked through streams that mix tables.
    pub scanned: Position,
    /// The streams of earlier looks that the config no longer names.
    pub left_out: Vec<Arc<str>>,
    /// What would be tables if any of their records could be decoded, each with the first cause. Every look
    /// reports them again.
    pub unreadable: Vec<(FoundTable, String)>,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct FoundTable {
    /// What `${table}` stands for, if a pattern matches.
    pub name: String,
    /// The whole name in the source, for which [`TableSpec::is_fed_by`] holds.
    pub from: String,
    /// Empty if the source has none.
    pub key: Vec<String>,
}

/// What a [`Reader`] is to deliver.
#[derive(Debug, Clone)]
pub struct ReadRequest {
    pub tables: Vec<TableRead>,
    /// All of the job's tables so far, by [`TableId`]. None is a pattern.
    pub specs: Vec<Arc<TableSpec>>,
    /// Where a bounded read ends: a result of [`Source::end`], or a sink's position.
    pub until: Option<Position>,
    /// The most that the reader may hold in its buffers, apart from one oversized record.
    pub memory_bytes: usize,
    /// Deliver a bad record as a [`Step::Bad`](crate::Step::Bad) and go on, and fill [`Event::originals`].
    pub sets_aside: bool,
}

#[derive(Debug, Clone)]
pub struct TableRead {
    pub id: TableId,
    /// A split that is not listed is read from its start. Earlier records may be delivered too.
    pub from: Position,
    /// Other splits need not be read, since other workers have them.
    pub only: Option<Splits>,
    /// How far the sink that is furthest has come. It passes over earlier records, so they must not have changed.
    pub furthest: Position,
    /// The columns that a sink already has, for formats whose messages carry no types.
    pub known_schema: Option<SchemaRef>,
    /// Whether a record without the table's key is bad.
    pub needs_key: bool,
    /// Every sink [mirrors](crate::Sink::mirrors) the table. Otherwise a change of definition that alters what rows
    /// hold, such as a renamed column or a new one with a default, must be followed by all rows.
    pub is_mirrored: bool,
}

impl SourceKind {
    /// Whether an offset names one record.
    pub fn has_own_offsets(self) -> bool {
        !matches!(self, Self::Table { .. })
    }
}

impl TableRead {
    /// A read for no sink in particular.
    pub fn new(id: TableId, from: Position) -> Self {
        Self { id, furthest: from.clone(), from, only: None, known_schema: None, needs_key: true, is_mirrored: false }
    }

    pub fn wants(&self, split: &Split) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(split))
    }
}

/// One pass over a source. Dropping it ends the pass.
#[async_trait]
pub trait Reader: Send {
    /// The next event, in order within each split, or `None` at the end of a bounded read.
    ///
    /// An error concerns every table of the read. A bad record is reported only after all that precedes it in its
    /// split. The engine drops the reader after any error, and after dropping this future.
    async fn next(&mut self) -> Result<Option<Event>>;

    /// How much of a bounded read is done, from 0 to 1.
    fn fraction_done(&self) -> Option<f64> {
        None
    }
}
