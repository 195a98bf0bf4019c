//! The parameters of the Kudu sink.

use anabranch_api::{ByteSize, OneOrMany, TimeSpan, defaults};
use anabranch_client_kudu::{FlushMode, LoginOptions, SecurityOptions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Writes Apache Kudu tables. From a Kudu source it also follows the table's definition.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KuduSinkConfig {
    /// All masters of the cluster, as `host:port`, separated by commas. The port defaults to 7051.
    #[schemars(example = "localhost:7051")]
    pub masters: OneOrMany,

    /// The table to write. Defaults to `${table}`.
    #[serde(rename = "table-name")]
    #[schemars(example = "${table}", length(min = 1, max = 256))]
    pub table_name: Option<String>,

    /// Creates the table if it is missing. From a Kudu source it copies the whole definition, and keeps the columns'
    /// defaults, encodings and comments equal.
    #[serde(rename = "create-table", default)]
    pub create_table: bool,

    /// With `create-table` and a Kudu source, gives the new table the source's owner.
    #[serde(rename = "restore-owner", default)]
    pub restore_owner: bool,

    /// The longest that a change waits for its checkpoint. Must be strictly less than a Kudu source's
    /// `discovery-interval`. Defaults to 10s, or to half of that interval if that is less.
    #[serde(rename = "commit-interval")]
    #[schemars(range(min = 1))]
    pub commit_interval: Option<TimeSpan>,

    /// The largest string or binary value that the tablet servers take: their `--max_cell_size_bytes`. A row with a
    /// larger one is a bad record.
    #[serde(rename = "max-cell-size", default = "default_max_cell_size")]
    #[schemars(range(min = 1, max = 33_554_432))]
    pub max_cell_size: ByteSize,

    #[serde(flatten)]
    pub layout: LayoutOptions,

    #[serde(flatten)]
    pub writer: WriterOptions,

    #[serde(flatten)]
    pub login: LoginOptions,

    #[serde(flatten)]
    pub security: SecurityOptions,
}

impl KuduSinkConfig {
    /// With the defaults of all other parameters.
    pub fn new(masters: OneOrMany, writer: WriterOptions) -> Self {
        Self {
            masters,
            table_name: None,
            create_table: false,
            restore_owner: false,
            commit_interval: None,
            max_cell_size: default_max_cell_size(),
            layout: LayoutOptions::default(),
            writer,
            login: LoginOptions::default(),
            security: SecurityOptions::default(),
        }
    }
}

/// How `create-table` lays a table out. Tablets never split, so this is chosen once.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct LayoutOptions {
    /// For `create-table`: the key columns whose hash spreads the rows. Defaults to the table's `key`. Any hash or range
    /// parameter replaces the partitioning of a Kudu source.
    #[serde(rename = "hash-columns", default)]
    #[schemars(example = ["id"])]
    pub hash_columns: OneOrMany,

    /// For `create-table`: the number of hash buckets, 4 by default. 1 turns hashing off. Tablets never split, so
    /// allow for growth.
    #[serde(rename = "hash-buckets")]
    #[schemars(range(min = 1, max = 10_000))]
    pub hash_buckets: Option<u32>,

    /// The column that divides the table into ranges. If the table's `key` lacks it, the sink appends it to Kudu's
    /// primary key, and looks each changed key up in all ranges to keep one row for it.
    #[serde(rename = "range-column")]
    pub range_column: Option<String>,

    /// Adds a range for each day or month of `range-column` when its first row arrives. The column must be a date or a
    /// timestamp, whose days are those of UTC.
    #[serde(rename = "range-unit")]
    pub range_unit: Option<RangeUnit>,

    /// With `range-unit`, the table stops rather than grow past this many ranges, 1000 by default.
    #[serde(rename = "max-ranges")]
    #[schemars(range(min = 1))]
    pub max_ranges: Option<u32>,

    /// For `create-table`: the values of `range-column` at which a new range starts. The first and the last range
    /// are unbounded.
    #[serde(rename = "range-splits", default)]
    #[schemars(example = ["2026-01-01", "2027-01-01"])]
    pub range_splits: OneOrMany,

    /// For `create-table`: the copies of each tablet. Defaults to a Kudu source's number, else to the cluster's.
    #[schemars(range(min = 1, max = 7))]
    pub replicas: Option<u32>,
}

#[derive(Debug, Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RangeUnit {
    /// From midnight to midnight.
    Day,
    /// A calendar month.
    Month,
}

/// The `writer.*` parameters of Kudu's own replication job.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct WriterOptions {
    /// When operations are sent. In every mode a row error is reported, and a full buffer is sent.
    #[serde(rename = "writer.flushMode", default)]
    pub flush_mode: FlushMode,

    /// The longest that one write may take, with its retries. The sink then counts as unreachable.
    #[serde(rename = "writer.operationTimeout", default = "defaults::seconds::<30>")]
    #[schemars(range(min = 1, max = 86_400_000))]
    pub operation_timeout: TimeSpan,

    /// The number of operations that fills a table's buffer. So do 4 MB.
    #[serde(rename = "writer.maxBufferSize", default = "defaults::number::<1000>")]
    #[schemars(range(min = 1))]
    pub max_buffer_size: u32,

    /// With `AUTO_FLUSH_BACKGROUND`, the longest that an operation waits in the buffer.
    #[serde(rename = "writer.flushInterval", default = "defaults::seconds::<1>")]
    #[schemars(range(max = 86_400_000))]
    pub flush_interval: TimeSpan,
}

fn default_max_cell_size() -> ByteSize {
    ByteSize(64 << 10)
}
