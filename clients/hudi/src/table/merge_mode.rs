//! Which of two changes to a key wins when a reader merges logs with a base file.
//!
//! Hudi 0.x and 1.x differ under the same payload class, so a table is read as the release that made it would read it.

use anabranch_api::{Error, Result};

use crate::format::{
    properties::{Properties, Supported},
    rank::{self, Rank, is_late},
    schema::TableSchema,
};

pub(super) const PRECOMBINE_FIELD: &str = "hoodie.table.precombine.field";
/// The spelling of Hudi 1.1 and later, whatever the table's version.
pub(super) const ORDERING_FIELDS: &str = "hoodie.table.ordering.fields";
pub(super) const PAYLOAD_CLASS: &str = "hoodie.compaction.payload.class";
pub(super) const MERGE_MODE: &str = "hoodie.record.merge.mode";

pub(super) const EVENT_TIME_PAYLOAD: &str = "org.apache.hudi.common.model.DefaultHoodieRecordPayload";
pub(super) const COMMIT_TIME_PAYLOAD: &str = "org.apache.hudi.common.model.OverwriteWithLatestAvroPayload";
pub(super) const EVENT_TIME_STRATEGY: &str = "eeb8d96f-b1e4-49fd-bbf8-28ac514178e5";
pub(super) const COMMIT_TIME_STRATEGY: &str = "ce9acb64-bde0-424c-9b91-f6ebba25356d";

const PAYLOADS: &[&str] =
    &[EVENT_TIME_PAYLOAD, COMMIT_TIME_PAYLOAD, "org.apache.hudi.common.model.EventTimeAvroPayload"];
const STRATEGIES: &[&str] = &[EVENT_TIME_STRATEGY, COMMIT_TIME_STRATEGY];
/// The properties that bear on merging.
pub(super) const SUPPORTED: [Supported; 9] = [
    (PAYLOAD_CLASS, PAYLOADS, "a custom payload class"),
    ("hoodie.table.legacy.payload.class", PAYLOADS, "a custom payload class"),
    (MERGE_MODE, &["EVENT_TIME_ORDERING", "COMMIT_TIME_ORDERING"], "a custom merge mode"),
    ("hoodie.compaction.record.merger.strategy", STRATEGIES, "a custom merger"),
    ("hoodie.record.merge.strategy.id", STRATEGIES, "a custom merger"),
    ("hoodie.table.partial.update.mode", &["NONE"], "partial updates"),
    ("hoodie.record.merge.property.hoodie.payload.delete.field", &[], "a delete marker of its own"),
    ("hoodie.payload.delete.field", &[], "a delete marker of its own"),
    ("hoodie.populate.meta.fields", &["true"], "no meta columns"),
];

/// One change to a key.
pub struct Version {
    /// Its row in the block, or `None` for a delete.
    pub row: Option<usize>,
    pub rank: Option<Rank>,
    /// False for a row, and for a delete that is stored as a row with a mark.
    pub is_in_delete_block: bool,
}

/// The rule by which readers merge. The variants that compare ordering values hold the name of the ordering column.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MergeMode {
    /// The later write wins.
    CommitTime,
    /// The larger ordering value wins, and of equal ones the later write.
    EventTime(String),
    /// The same in Hudi 0.x, where a delete block removes any base row, and whatever follows it wins.
    EventTimePayload(String),
    /// The default of Hudi 0.x. Log records are compared as above, but any of them replaces the base row.
    LatestPayload(String),
    /// A rule that we cannot follow, with a description for messages.
    Unsupported(String),
}

impl MergeMode {
    pub(super) fn for_new_table(version: u32, ordering: Option<String>) -> Self {
        ordering.map_or(Self::CommitTime, if version < 8 { Self::EventTimePayload } else { Self::EventTime })
    }

    pub(super) fn parse(properties: &Properties, version: u32, has_logs: bool) -> Self {
        if let Some(what) = properties.unsupported(&SUPPORTED).next() {
            return Self::Unsupported(what);
        }
        let Some(column) = ordering_field(properties) else { return Self::CommitTime };
        let mode = properties.get(MERGE_MODE);
        let is_0x = version < 8 && mode.is_none() && properties.get(ORDERING_FIELDS).is_none();
        let is_commit_time = match (mode, properties.get(PAYLOAD_CLASS)) {
            (Some(mode), _) => mode == "COMMIT_TIME_ORDERING",
            (None, Some(payload)) => payload == COMMIT_TIME_PAYLOAD,
            // Hudi 0.x records no payload for a copy-on-write table, so this is each release's default.
            (None, None) => is_0x,
        };
        match (is_commit_time, is_0x) {
            (true, true) if has_logs => Self::LatestPayload(column),
            (true, _) => Self::CommitTime,
            (false, true) => Self::EventTimePayload(column),
            (false, false) => Self::EventTime(column),
        }
    }

    /// The column that readers compare.
    pub(super) fn column(&self) -> Option<&str> {
        match self {
            Self::EventTime(name) | Self::EventTimePayload(name) | Self::LatestPayload(name) => Some(name),
            Self::CommitTime | Self::Unsupported(_) => None,
        }
    }

    /// Whether a write with a smaller ordering value than the table's row is meant to lose.
    pub(super) fn is_event_time(&self) -> bool {
        matches!(self, Self::EventTime(_) | Self::EventTimePayload(_))
    }

    /// Fails if we cannot merge as Hudi does.
    pub(super) fn check(&self, schema: &TableSchema) -> Result<()> {
        let obstacle = match self {
            Self::Unsupported(what) => Some(what.clone()),
            _ => self.column().and_then(|column| ordering_obstacle(column, schema)),
        };
        let Some(what) = obstacle else { return Ok(()) };
        Err(Error::failed(format!("the table's logs cannot be merged: it has {what}"))
            .with_hint("read the table with Spark"))
    }

    /// Whether a change in the logs loses to an earlier one there.
    #[inline]
    pub fn loses_in_logs(&self, new: &Version, old: &Version) -> bool {
        let is_late = is_late(new.rank.as_ref(), old.rank.as_ref());
        match self {
            Self::CommitTime | Self::Unsupported(_) => false,
            // A delete without a value stays unconditional, whatever delete follows.
            Self::EventTime(_) => is_late || (new.is_in_delete_block && old.is_in_delete_block && old.rank.is_none()),
            Self::EventTimePayload(_) | Self::LatestPayload(_) => is_late && !old.is_in_delete_block,
        }
    }

    /// Whether the change that has won in the logs loses to the base row.
    #[inline]
    pub fn loses_to_base(&self, change: &Version, base: Option<&Rank>) -> bool {
        let is_late = is_late(change.rank.as_ref(), base);
        match self {
            Self::CommitTime | Self::LatestPayload(_) | Self::Unsupported(_) => false,
            Self::EventTime(_) => is_late,
            Self::EventTimePayload(_) => is_late && !change.is_in_delete_block,
        }
    }
}

/// The ordering field that a table records, whether or not its merge mode uses it.
pub(super) fn ordering_field(properties: &Properties) -> Option<String> {
    properties.get(ORDERING_FIELDS).or(properties.get(PRECOMBINE_FIELD)).map(str::to_owned)
}

/// Why the values of an ordering field cannot be compared. A missing column is no obstacle, since Spark records `ts`
/// even if there is no such column.
pub(super) fn ordering_obstacle(field: &str, schema: &TableSchema) -> Option<String> {
    if field.contains([',', '.']) {
        return Some("several ordering fields, or a nested one".into());
    }
    let data_type = schema.stored.field_with_name(field).ok()?.data_type();
    (!rank::can_order(data_type)).then(|| format!("an ordering field of the type {data_type}"))
}
