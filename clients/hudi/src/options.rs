//! What a caller chooses for a table. The enums can be read from a config file, under Hudi's own names.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{format::keys::time::TimeOptions, table::key_generator::KeyGenerator};

/// The shape that a new table gets. `None` stands for the default.
///
/// An existing table follows its own properties. The options only fill in what Hudi leaves to each writer, and so
/// need not record: the index, the scope of a key, whether a commit-time table is ordered, and how times become
/// partitions.
#[derive(Debug, Clone, Default)]
pub struct TableOptions {
    pub name: String,
    pub database: Option<String>,
    pub table_type: Option<TableType>,
    pub version: Option<u32>,
    /// The columns of the record key.
    pub key: Vec<String>,
    /// Whether one key may have a row in each partition.
    pub key_per_partition: bool,
    /// Whether the writer adds rows without looking their keys up, so that a key may repeat.
    pub may_repeat_keys: bool,
    pub partition_fields: Vec<String>,
    /// Only a generator that partitions by time needs to be named.
    pub key_generator: Option<KeyGenerator>,
    /// Those of the partition fields whose folders show their time in a pattern.
    pub time_fields: Vec<String>,
    pub time_options: TimeOptions,
    pub hive_style: Option<bool>,
    pub url_encode: Option<bool>,
    /// The column by which a late change loses.
    pub ordering: Option<String>,
    /// Whether the table has a bucket index.
    pub has_buckets: Option<bool>,
    pub bucket_count: Option<u32>,
    /// The key columns that choose the bucket.
    pub hash_fields: Option<Vec<String>>,
    pub bucket_hash: Option<BucketHash>,
}

/// How much of a table's past cleaning and archiving keep, in commits.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// A read as of any of this many last commits finds its files.
    pub commits_retained: u32,
    /// Archiving leaves this many commits on the timeline.
    pub keep_min: u32,
    /// Archiving starts above this many commits.
    pub keep_max: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TableType {
    /// Changes go to log files that compaction merges later. Best for streams.
    MergeOnRead,
    /// Each commit rewrites the files that it touches.
    CopyOnWrite,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum BucketHash {
    /// As Hudi 1.2.
    #[serde(rename = "1.2")]
    Hudi1_2,
    /// As Hudi 0.15.
    #[serde(rename = "0.15")]
    Hudi0_15,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Codec {
    /// Fast.
    #[default]
    Snappy,
    /// Small, at some cost in CPU.
    Zstd,
    /// Hudi's own default, and the slowest.
    Gzip,
    /// No compression.
    Uncompressed,
}

impl TableType {
    /// Its name in `hoodie.properties`.
    pub fn name(self) -> &'static str {
        match self {
            Self::MergeOnRead => "MERGE_ON_READ",
            Self::CopyOnWrite => "COPY_ON_WRITE",
        }
    }
}

impl BucketHash {
    /// Its name in `hoodie.properties`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hudi1_2 => "1.2",
            Self::Hudi0_15 => "0.15",
        }
    }
}
