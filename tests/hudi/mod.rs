//! The Hudi sink, through the real binary.

mod beside_spark;
mod clock;
mod clouds;
mod hdfs;
mod metastore;
mod operations;
mod ordering;
mod other_programs;
mod quiet_tables;
mod readers;
mod remote;
mod s3;
mod services;
mod spark_files;
mod takeover;
mod time_partitions;
mod trino;
mod waiting_logs;
mod widening;
mod writing;

use serde_json::{Value, json};

const BY_DAY: &str = "hoodie.datasource.write.partitionpath.field: day";
/// Small numbers, so that a few commits bring about compaction, cleaning and archiving.
const EAGER_SERVICES: &str = "compaction.delta_commits: 3, hoodie.cleaner.commits.retained: 3, \
                              hoodie.keep.min.commits: 4, hoodie.keep.max.commits: 6";

fn row(id: i64, day: &str, value: i64) -> Value {
    json!({"id": id, "day": day, "value": value})
}
