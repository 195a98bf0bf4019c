//! What commits and compaction plans record.

use std::collections::BTreeMap;

use anabranch_api::{Error, Result};
use anabranch_storage::join;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    names::FileName,
    records,
    timeline::{Instant, State, Timeline},
};

/// The key in a commit's extra metadata under which readers find the table's Avro schema.
pub const SCHEMA_KEY: &str = "schema";

/// The content of a commit's timeline file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Commit {
    pub partition_to_write_stats: BTreeMap<String, Vec<WriteStat>>,
    pub compacted: bool,
    pub extra_metadata: BTreeMap<String, String>,
    pub operation_type: String,
    /// Only a replacecommit has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_to_replace_file_ids: Option<BTreeMap<String, Vec<String>>>,
}

/// One file that a commit wrote.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WriteStat {
    pub file_id: String,
    pub path: String,
    pub partition_path: String,
    /// The instant of the file that this one follows, or the text "null" for a new file group.
    pub prev_commit: String,
    pub num_writes: i64,
    pub num_inserts: i64,
    pub num_update_writes: i64,
    pub num_deletes: i64,
    pub total_write_bytes: i64,
    pub total_write_errors: i64,
    pub file_size_in_bytes: i64,
    #[serde(flatten, skip_deserializing)]
    pub log: Option<LogStat>,
}

/// What a [`WriteStat`] adds for a log file.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LogStat {
    pub log_version: u32,
    pub log_offset: u64,
    pub base_file: String,
    pub log_files: Vec<String>,
}

impl WriteStat {
    /// The stat of a new file group's first file.
    pub fn new(partition: &str, file_name: &str, size: u64, rows: i64) -> Self {
        Self {
            file_id: FileName::parse(file_name).map_or("", |name| name.file_id).to_owned(),
            path: join(partition, file_name),
            partition_path: partition.to_owned(),
            prev_commit: "null".to_owned(),
            num_writes: rows,
            total_write_bytes: size as i64,
            file_size_in_bytes: size as i64,
            ..Self::default()
        }
    }
}

impl Commit {
    pub(crate) fn add(&mut self, stat: WriteStat) {
        self.partition_to_write_stats.entry(stat.partition_path.clone()).or_default().push(stat);
    }

    pub(crate) fn encode(&self, table_version: u32) -> Result<Vec<u8>> {
        if table_version < 8 {
            return serde_json::to_vec(self).map_err(Error::internal);
        }
        records::encode(&records::commit(self.partition_to_replace_file_ids.is_some()), self.to_record()?)
    }

    pub(crate) fn to_record(&self) -> Result<serde_json::Value> {
        let mut record = serde_json::to_value(self).map_err(Error::internal)?;
        record["version"] = 1.into();
        Ok(record)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct CompactionPlan {
    pub(crate) operations: Vec<CompactionOperation>,
    pub(crate) version: u32,
}

/// What a compaction does for one file group. Its paths are bare file names.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CompactionOperation {
    pub(crate) base_instant_time: String,
    pub(crate) delta_file_paths: Vec<String>,
    pub(crate) data_file_path: Option<String>,
    pub(crate) file_id: String,
    pub(crate) partition_path: String,
    pub(crate) metrics: BTreeMap<String, f64>,
}

pub(crate) fn read<T: DeserializeOwned>(timeline: &Timeline, instant: &Instant, state: State) -> Result<T> {
    records::decode(&timeline.read(instant, state)?).map_err(|error| error.context(timeline.describe(instant)))
}

/// Reads what a completed commit has recorded.
pub fn commit(timeline: &Timeline, instant: &Instant) -> Result<Commit> {
    read(timeline, instant, State::Completed)
}

pub(crate) fn compaction_plan(timeline: &Timeline, compaction: &Instant) -> Result<CompactionPlan> {
    read(timeline, compaction, State::Requested)
}
