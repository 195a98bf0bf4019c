//! The parameters of the Hudi sink.

use std::collections::BTreeMap;

use anabranch_api::{ByteSize, FilePath, OneOrMany, TimeSpan, defaults};
use anabranch_client_hudi::options::{BucketHash, Codec, TableType};
use anabranch_client_kerberos::LoginOptions;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{sync_config::SyncConfig, time_config::TimeConfig};

// The keys that several checks name.
pub(crate) const BUCKETS: &str = "hoodie.bucket.index.num.buckets";
pub(crate) const ORDERING: &str = "hoodie.datasource.write.precombine.field";
pub(crate) const PARTITION_FIELDS: &str = "hoodie.datasource.write.partitionpath.field";
pub(crate) const URL_ENCODE: &str = "hoodie.datasource.write.partitionpath.urlencode";

/// Writes an Apache Hudi table, exactly once. A setting that shapes the table and is left out takes the value that
/// an existing table has; one that differs from it is refused.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HudiConfig {
    /// The table's folder, local or under `hdfs://`, `s3://`, `gs://` or `abfss://`.
    #[schemars(example = &"./lake/${table}")]
    pub(crate) path: FilePath,

    /// The name that a new table records. Defaults to its name under `tables`.
    #[serde(rename = "hoodie.table.name")]
    pub(crate) table_name: Option<String>,

    /// The database that a new table records.
    #[serde(rename = "hoodie.database.name")]
    pub(crate) database: Option<String>,

    /// Whether a run creates the table if it is missing. If not, `anabranch create` does.
    #[serde(rename = "create-table", default = "defaults::yes")]
    pub(crate) create_table: bool,

    /// Another table's folder. While this table has no commit, it is first given that one's rows and position, on a
    /// timeline that starts now.
    #[serde(rename = "copy-from")]
    #[schemars(example = &"./old-lake/${table}")]
    pub(crate) copy_from: Option<FilePath>,

    /// How changes are stored.
    #[serde(rename = "table.type")]
    #[schemars(extend("default" = "MERGE_ON_READ"))]
    pub(crate) table_type: Option<TableType>,

    /// The table version: 6, which every reader opens, or 8 or 9, which need Hudi 1.0 or 1.1.
    #[serde(rename = "hoodie.write.table.version")]
    #[schemars(range(min = 6, max = 9), extend("default" = 6))]
    pub(crate) version: Option<u32>,

    /// Whether several workers of a `cluster.group` write the table at once.
    #[serde(rename = "hoodie.write.concurrency.mode", default)]
    #[schemars(extend("default" = "SINGLE_WRITER"))]
    pub(crate) concurrency: Concurrency,

    /// The columns that partition the table, outermost first. Unpartitioned by default.
    #[serde(rename = "hoodie.datasource.write.partitionpath.field")]
    #[schemars(example = &"day")]
    pub(crate) partition_fields: Option<OneOrMany>,

    /// Names partition folders `column=value`.
    #[serde(rename = "hoodie.datasource.write.hive_style_partitioning")]
    #[schemars(extend("default" = false))]
    pub(crate) hive_style: Option<bool>,

    /// Escapes characters such as `/` in partition folders. Without it, a value that is no safe folder name is a
    /// bad record. True by default, but with a key generator false, as in Spark.
    #[serde(rename = "hoodie.datasource.write.partitionpath.urlencode")]
    pub(crate) url_encode: Option<bool>,

    /// Stores a row whose partition value is the empty string, in the folder of null. Hudi 1.2 then reads the value
    /// as null. If false, such a row is a bad record.
    #[serde(rename = "allow-empty-partition-values", default)]
    pub(crate) allows_empty_partition_values: bool,

    /// Whether a row's partition value may change.
    #[serde(rename = "partition-changes", default)]
    #[schemars(extend("default" = "lookup"))]
    pub(crate) partition_changes: PartitionChanges,

    /// Where a key is unique. An existing table can go from `table` to `partition`, but not back.
    #[serde(rename = "key-scope")]
    #[schemars(extend("default" = "table"))]
    pub(crate) key_scope: Option<KeyScope>,

    /// How a key finds its file.
    #[serde(rename = "index.type")]
    #[schemars(extend("default" = "BUCKET"))]
    pub(crate) index_type: Option<IndexType>,

    /// Buckets per partition. Fixed once the table exists. `anabranch advise` sizes it.
    #[serde(rename = "hoodie.bucket.index.num.buckets")]
    #[schemars(range(min = 1, max = 99_999_999), extend("default" = 4))]
    pub(crate) buckets: Option<u32>,

    /// The key columns that choose the bucket. Defaults to all of them.
    #[serde(rename = "hoodie.bucket.index.hash.field")]
    pub(crate) hash_fields: Option<OneOrMany>,

    /// The Hudi release whose rule chooses the bucket. Releases differ for keys that hold `:` or `,`, so this
    /// matters only if Spark also writes the table.
    #[serde(rename = "bucket-hash")]
    #[schemars(extend("default" = "1.2"))]
    pub(crate) bucket_hash: Option<BucketHash>,

    /// Without buckets, new keys join a file that is smaller than this. 0 always starts a new file.
    #[serde(rename = "hoodie.parquet.small.file.limit", default = "defaults::megabytes::<100>")]
    pub(crate) small_file_limit: ByteSize,

    /// The ordering column. A change with a smaller value than the stored one loses, and a tie goes to the later
    /// change. Without one, the source's order decides.
    #[serde(rename = "hoodie.datasource.write.precombine.field")]
    #[schemars(example = &"updated_at")]
    pub(crate) ordering: Option<String>,

    /// Whether a delete's own ordering value counts. One that is null, zero or empty never does. Turn it off if the
    /// source makes up other values, as PostgreSQL's default replica identity does for a column with a default.
    #[serde(rename = "ordered-deletes", default = "defaults::yes")]
    pub(crate) ordered_deletes: bool,

    /// Among the buffered changes to one key, keeps the one with the largest ordering value. If false, keeps the last.
    #[serde(rename = "hoodie.combine.before.upsert", default = "defaults::yes")]
    pub(crate) combine: bool,

    /// What the rows do. Defaults to `insert` for files of plain rows, and to `upsert` for all else.
    #[serde(rename = "hoodie.datasource.write.operation")]
    pub(crate) operation: Option<Operation>,

    /// What an insert does with a key that exists, in the table or earlier in the input.
    #[serde(rename = "hoodie.insert.dup.policy", default)]
    #[schemars(extend("default" = "FAIL"))]
    pub(crate) duplicates: Duplicates,

    /// What becomes of the rows that the table has. The last two modes need `--once`, read all of the source each
    /// time, and change the table in one commit or not at all.
    #[serde(rename = "write-mode", default)]
    #[schemars(extend("default" = "LOAD"))]
    pub(crate) write_mode: WriteMode,

    /// The partitions that an overwrite or `delete_partitions` applies to. A row that lacks these columns gets these
    /// values, and one with other values is a bad record.
    #[schemars(example = &"year=2020,location=sun")]
    pub(crate) partition: Option<String>,

    /// A timestamp column that is added to the table, and set to the time at which each row is written.
    #[serde(rename = "write-time-field")]
    #[schemars(example = &"written_at")]
    pub(crate) write_time_field: Option<String>,

    /// The longest that a change waits for its commit. 0 turns the trigger off.
    #[serde(rename = "commit-interval", default = "defaults::seconds::<30>")]
    pub(crate) commit_interval: TimeSpan,

    /// Commits once this many changes wait. 0 turns the trigger off. A full buffer never commits: it only writes
    /// files into the open commit.
    #[serde(rename = "commit-rows", default)]
    pub(crate) commit_rows: u64,

    /// File groups written at once during a commit. More tasks need more memory, and are used as far as `memory-limit`
    /// allows. Spare cores encode the next files meanwhile.
    #[serde(rename = "hoodie.sink.flush.tasks", default = "defaults::number::<1>")]
    #[schemars(range(min = 1, max = 256))]
    pub(crate) flush_tasks: u32,

    /// Partitions listed at once during a commit.
    #[serde(rename = "hoodie.context.flatmap.parallelism", default = "defaults::number::<1>")]
    #[schemars(range(min = 1, max = 256))]
    pub(crate) listing_tasks: u32,

    /// The compression of Parquet files. Under `snappy`, a column that it would not shorten, such as one of hashes, is left
    /// as it is.
    #[serde(rename = "hoodie.parquet.compression.codec", default)]
    #[schemars(extend("default" = "snappy"))]
    pub(crate) codec: Codec,

    /// Delta commits between compaction plans. Such a plan takes the file groups whose logs are large or many, and
    /// leaves the others to `compaction.delta_seconds`. With 1, or with the strategy `num_commits`, it takes all that
    /// have logs. 0 turns this trigger off, and the one by age too unless that is set.
    #[serde(rename = "compaction.delta_commits", default = "defaults::number::<5>")]
    pub(crate) delta_commits: u32,

    /// The age, in seconds, of the oldest change not yet compacted at which a compaction is planned, also while no
    /// changes arrive. It bounds how far behind the readers of base files are, such as Trino.
    #[serde(rename = "compaction.delta_seconds")]
    #[schemars(extend("default" = 3600))]
    pub(crate) delta_seconds: Option<u32>,

    /// Which of `compaction.delta_commits` and `compaction.delta_seconds` must be reached for a plan.
    #[serde(rename = "compaction.trigger.strategy")]
    #[schemars(extend("default" = "num_or_time"))]
    pub(crate) trigger_strategy: Option<TriggerStrategy>,

    /// The same as `compaction.delta_seconds`.
    #[serde(rename = "hoodie.compact.inline.max.delta.seconds")]
    pub(crate) spark_delta_seconds: Option<u32>,

    /// The same as `compaction.trigger.strategy`.
    #[serde(rename = "hoodie.compact.inline.trigger.strategy")]
    pub(crate) spark_trigger_strategy: Option<TriggerStrategy>,

    /// When planned compactions, and with them cleaning and archiving, run. Merge-on-read only.
    #[serde(rename = "compaction.mode", default)]
    #[schemars(extend("default" = "asynchronous"))]
    pub(crate) compaction_mode: CompactionMode,

    /// Whether a running job does asynchronous compactions itself. If false it only plans them, for
    /// `anabranch compact` in another process, however long they wait.
    #[serde(rename = "compaction.async.enabled", default = "defaults::yes")]
    pub(crate) compacts_in_background: bool,

    /// Cleaning keeps the files that a read as of any of this many last commits needs.
    #[serde(rename = "hoodie.cleaner.commits.retained", default = "defaults::number::<10>")]
    #[schemars(range(min = 1))]
    pub(crate) commits_retained: u32,

    /// Archiving leaves this many commits on the timeline. Must be above `hoodie.cleaner.commits.retained`.
    #[serde(rename = "hoodie.keep.min.commits", default = "defaults::number::<20>")]
    pub(crate) keep_min: u32,

    /// Archiving starts above this many commits. Must be above `hoodie.keep.min.commits`.
    #[serde(rename = "hoodie.keep.max.commits", default = "defaults::number::<30>")]
    pub(crate) keep_max: u32,

    /// Removes the metadata table that another writer built. While it exists, readers would miss our files, so the
    /// table is refused.
    #[serde(rename = "drop-metadata-table", default)]
    pub(crate) drop_metadata_table: bool,

    /// The queue to which `compact --engine spark` submits.
    #[serde(rename = "spark.queue", default = "default_queue")]
    pub(crate) spark_queue: String,

    /// Options for `spark-submit`, as `--name=value` separated by commas. A pair without `--` is a `--conf`.
    #[serde(rename = "spark.parameters")]
    #[schemars(example = &"--driver-memory=2G,--executor-memory=2G,--num-executors=2")]
    pub(crate) spark_parameters: Option<String>,

    /// Spark settings, each passed as a `--conf`.
    #[serde(rename = "spark.conf", default)]
    pub(crate) spark_conf: BTreeMap<String, String>,

    /// The `spark-submit` program. By default it is looked up in `PATH`.
    #[serde(rename = "spark.submit")]
    pub(crate) spark_submit: Option<FilePath>,

    #[serde(flatten)]
    pub(crate) time: TimeConfig,

    #[serde(flatten)]
    pub(crate) sync: SyncConfig,

    #[serde(flatten)]
    pub(crate) login: LoginOptions,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Concurrency {
    /// One process writes the whole table.
    #[default]
    SingleWriter,
    /// Each worker writes logs from its own Kafka partitions. It needs upserts into a merge-on-read table of version 9,
    /// with buckets and no ordering column. Other programs still cannot write beside the job.
    NonBlockingConcurrencyControl,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum PartitionChanges {
    /// Look for each key in the other partitions, and move its row.
    #[default]
    Lookup,
    /// Only deletes look. A row whose value does change is then in the table twice.
    Never,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum KeyScope {
    /// In the whole table.
    Table,
    /// In each partition, as with Hudi's default indexes. A delete must then carry the true partition value.
    Partition,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum IndexType {
    /// By a hash of the key, with no look-up.
    Bucket,
    /// By looking the key up in the partition's files.
    Simple,
    /// The same as `SIMPLE`. No Bloom filters are read or written.
    Bloom,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Operation {
    /// Update by key, else insert.
    Upsert,
    /// Never update.
    Insert,
    /// Add rows in one commit with no look-up, which may leave duplicates. Needs `--once`.
    BulkInsert,
    /// Delete by key. The input needs only the key.
    Delete,
    /// Drop the partitions that the input names. It needs no key. Needs `--once`.
    DeletePartitions,
    /// Replace the partitions that are written. Needs `--once`.
    InsertOverwrite,
    /// Replace the whole table. Needs `--once`.
    InsertOverwriteTable,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Duplicates {
    /// Stop at the row.
    #[default]
    Fail,
    /// Keep the stored row.
    Drop,
    /// Keep both.
    None,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum WriteMode {
    /// They stay.
    #[default]
    Load,
    /// Those in `partition` go, or all of them if it is not set.
    #[serde(rename = "TRUNCATE+LOAD")]
    TruncateLoad,
    /// Those in `partition` go, or those in the partitions that are written if it is not set.
    InsertOverwrite,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TriggerStrategy {
    /// Either.
    NumOrTime,
    /// Both.
    NumAndTime,
    /// The number of commits.
    NumCommits,
    /// The age.
    TimeElapsed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CompactionMode {
    /// Beside the writing. A run with `--once` only plans, for `anabranch compact`, unless nobody has run the plans
    /// for an hour or for 10 commits.
    #[default]
    Asynchronous,
    /// Right after the commit that plans them, while writing waits.
    Synchronous,
}

fn default_queue() -> String {
    "default".into()
}
