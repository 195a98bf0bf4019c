//! The parameters of the Kudu source.

use std::time::Duration;

use anabranch_api::{ByteSize, OneOrMany, TimeSpan, defaults};
use anabranch_client_kudu::{LoginOptions, ReplicaSelection, SecurityOptions};
use schemars::JsonSchema;
use serde::Deserialize;

/// Reads Apache Kudu tables: a snapshot first, and then what has changed, by diff scans.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KuduSourceConfig {
    /// All masters of the cluster, as `host:port`, separated by commas. The port defaults to 7051.
    #[schemars(example = "localhost:7051")]
    pub masters: OneOrMany,

    /// The time from one diff scan to the next, and between searches for new tables that match a pattern.
    #[serde(rename = "discovery-interval", default = "defaults::seconds::<600>")]
    #[schemars(range(min = 1))]
    pub discovery_interval: TimeSpan,

    /// How far behind the cluster's clock a scan ends. It allows for clocks that differ between servers: a new
    /// leader whose clock is behind can give a write an earlier time, and no later scan would find it.
    #[serde(rename = "safety-margin", default = "default_safety_margin")]
    #[schemars(range(max = 86_400_000))]
    pub safety_margin: TimeSpan,

    /// How many tablets or splits are scanned at once, over all tables.
    #[serde(default = "default_parallelism")]
    #[schemars(range(min = 1, max = 256))]
    pub parallelism: u32,

    #[serde(flatten)]
    pub reader: ReaderOptions,

    #[serde(flatten)]
    pub login: LoginOptions,

    #[serde(flatten)]
    pub security: SecurityOptions,
}

impl KuduSourceConfig {
    /// With the defaults of all other parameters.
    pub fn new(masters: OneOrMany, discovery_interval: TimeSpan, reader: ReaderOptions) -> Self {
        let safety_margin = default_safety_margin();
        let parallelism = default_parallelism();
        Self {
            masters,
            discovery_interval,
            safety_margin,
            parallelism,
            reader,
            login: LoginOptions::default(),
            security: SecurityOptions::default(),
        }
    }
}

/// The `reader.*` parameters of Kudu's own replication job.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct ReaderOptions {
    /// The most that one scan call returns. It is lowered where needed to stay within `memory-limit`, and a default
    /// server returns at most 8 MB.
    #[serde(rename = "reader.batchSizeBytes", default = "defaults::megabytes::<20>")]
    #[schemars(range(min = 1, max = 2_147_483_647))]
    pub batch_size: ByteSize,

    /// Divides each tablet into splits of about this size on disk, which are scanned in parallel. By default, or with
    /// -1, a tablet is one split.
    #[serde(rename = "reader.splitSizeBytes")]
    #[schemars(range(min = 1), extend("x-unset" = "-1"))]
    pub split_size: Option<ByteSize>,

    /// The longest that one scan call may take, with its retries. The source then counts as unreachable.
    #[serde(rename = "reader.scanRequestTimeout", default = "defaults::seconds::<30>")]
    #[schemars(range(min = 1, max = 86_400_000))]
    pub scan_timeout: TimeSpan,

    /// Fetches a split's next batch while the last one still waits for the sinks.
    #[serde(rename = "reader.prefetching", default)]
    pub prefetching: bool,

    /// How often a scanner that waits for the sinks tells its server to keep it. One that has expired is reopened
    /// after its last key.
    #[serde(rename = "reader.keepAlivePeriodMs", default = "defaults::seconds::<15>")]
    #[schemars(range(min = 1, max = 86_400_000))]
    pub keep_alive_period: TimeSpan,

    /// Which of a tablet's replicas is scanned.
    #[serde(rename = "reader.replicaSelection", default)]
    pub replica_selection: ReplicaSelection,
}

fn default_safety_margin() -> TimeSpan {
    TimeSpan(Duration::from_secs(2))
}

fn default_parallelism() -> u32 {
    4
}
