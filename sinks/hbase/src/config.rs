//! The parameters of the HBase sink.

use std::collections::BTreeMap;

use anabranch_api::{ByteSize, FilePath, OneOrMany, TimeSpan, defaults};
use anabranch_client_kerberos::LoginOptions;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    format::Encoding,
    write_options::{DEFAULT_MAX_MEGABYTES, DEFAULT_PARALLELISM, HBaseWriteOptions},
};

pub(crate) const DEFAULT_NULL_LITERAL: &str = "null";

/// Writes an Apache HBase table, with the options and the bytes of Flink's connector. Writes are idempotent and
/// ordered per row key. The job needs `state`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HBaseConfig {
    /// The table, as `name` or `namespace:name`.
    #[serde(rename = "table-name")]
    #[schemars(example = &"${table}")]
    pub(crate) table_name: String,

    /// The cluster's ZooKeeper servers, as `host:port`, separated by commas. Required, unless `hbase-site` or
    /// `thrift.address` is set.
    #[serde(rename = "zookeeper.quorum")]
    #[schemars(example = &"localhost:2181")]
    pub(crate) quorum: Option<OneOrMany>,

    /// The cluster's znode. Defaults to `/hbase`.
    #[serde(rename = "zookeeper.znode.parent")]
    pub(crate) znode_parent: Option<String>,

    /// The cluster's `hbase-site.xml`, which gives the ZooKeeper and Kerberos settings that the sink leaves out. It is
    /// read when the job first connects.
    #[serde(rename = "hbase-site")]
    #[schemars(example = &"/etc/hbase/conf/hbase-site.xml")]
    pub(crate) site: Option<FilePath>,

    /// A Thrift gateway, as `host:port`, for networks in which the region servers are out of reach. It takes the place
    /// of `zookeeper.quorum`.
    #[serde(rename = "thrift.address")]
    #[schemars(example = &"localhost:9090")]
    pub(crate) thrift_address: Option<String>,

    /// Whether the gateway uses the framed transport, as its `-hsha`, `-nonblocking` and `-threadedselector` servers do.
    #[serde(rename = "thrift.framed", default)]
    pub(crate) thrift_framed: bool,

    /// The gateway's protocol.
    #[serde(rename = "thrift.protocol", default)]
    #[schemars(extend("default" = "binary"))]
    pub(crate) thrift_protocol: Protocol,

    /// The largest frame that a framed gateway takes. Calls are cut to fit, and a larger row is a bad record.
    #[serde(rename = "thrift.max-frame-size", default = "defaults::megabytes::<2>")]
    #[schemars(range(min = 1_048_576, max = 1_073_741_824))]
    pub(crate) thrift_frame_size: ByteSize,

    /// The column family of every column that `families` does not list. With neither, each column must be a `row<...>`:
    /// as in Flink, it is a family, and its fields are the qualifiers.
    #[schemars(example = &"d")]
    pub(crate) family: Option<String>,

    /// The columns of each family.
    #[serde(default)]
    #[schemars(example = serde_json::json!({"d": ["status", "price"], "x": ["note"]}))]
    pub(crate) families: BTreeMap<String, OneOrMany>,

    /// How values become cells and row keys. Cannot change once the table has rows.
    #[serde(default)]
    #[schemars(extend("default" = "flink"))]
    pub(crate) encoding: Encoding,

    /// The cell that stands for a null string. Other nulls are empty cells. Cannot change once the table has rows.
    #[serde(rename = "null-string-literal")]
    #[schemars(extend("default" = DEFAULT_NULL_LITERAL))]
    pub(crate) null_literal: Option<String>,

    /// What becomes of a string that equals `null-string-literal`, and of empty bytes. `true` appends a mark that tells
    /// them from null, and cannot be taken back. With `false` they read as null, as from Flink. Defaults to `false` with
    /// `connector` or `null-string-literal`, and else to `true` for a table that the job creates. In any other table,
    /// such a value stops the table until this is set.
    #[serde(rename = "escape-null-lookalikes")]
    pub(crate) escape_lookalikes: Option<bool>,

    /// Writes no cell for a null, so the stored value stays.
    #[serde(rename = "sink.ignore-null-value", default)]
    pub(crate) ignore_nulls: bool,

    /// Spreads rising keys over regions: each row key starts with a byte that is the CRC-32 of the rest, modulo this
    /// number. A new table gets a region for each. Cannot change once the table has rows.
    #[serde(rename = "salt-buckets")]
    #[schemars(range(min = 2, max = 256), example = 16)]
    pub(crate) salt_buckets: Option<u32>,

    /// How long after it is written a cell expires. It cannot outlast the TTL of its family.
    #[serde(rename = "cell-ttl")]
    #[schemars(range(min = 1), example = &"30d")]
    pub(crate) cell_ttl: Option<TimeSpan>,

    /// What a delete removes. Defaults to `families` in a table that Anabranch created, and else to `columns`.
    #[serde(rename = "delete-scope")]
    pub(crate) delete_scope: Option<DeleteScope>,

    /// Whether a run creates the table if it is missing. If not, `anabranch create` does.
    #[serde(rename = "create-table", default)]
    pub(crate) create_table: bool,

    /// Values of the first key column at which a new table is split into regions. Not with `salt-buckets`, and not
    /// through a Thrift gateway.
    #[serde(rename = "split-keys", default)]
    #[schemars(example = ["1000000", "2000000"])]
    pub(crate) split_keys: OneOrMany,

    /// Flushes once the buffered changes have cells of this size. 0 turns the trigger off.
    #[serde(rename = "sink.buffer-flush.max-size", default = "defaults::megabytes::<DEFAULT_MAX_MEGABYTES>")]
    pub(crate) max_size: ByteSize,

    /// Flushes once this many changes are buffered, however many keys they have. 0 turns the trigger off.
    #[serde(rename = "sink.buffer-flush.max-rows", default = "defaults::number::<1000>")]
    pub(crate) max_rows: u32,

    /// Flushes once a change has been buffered this long. 0 turns the trigger off.
    #[serde(rename = "sink.buffer-flush.interval", default = "defaults::seconds::<1>")]
    pub(crate) interval: TimeSpan,

    /// The flushes of one table that may be under way at once. Each row key keeps its order at any value.
    #[serde(rename = "sink.parallelism", default = "defaults::number::<DEFAULT_PARALLELISM>")]
    #[schemars(range(min = 1, max = 256))]
    pub(crate) parallelism: u32,

    /// The longest that a change waits for a checkpoint, which flushes and then stores the position. 0 leaves only the
    /// one at the end of a run.
    #[serde(rename = "commit-interval", default = "defaults::seconds::<30>")]
    pub(crate) commit_interval: TimeSpan,

    /// The most that the cells of one row may hold. A larger row is a bad record.
    #[serde(rename = "sink.max-record-size", default = "defaults::megabytes::<128>")]
    #[schemars(range(min = 1, max = 134_217_728))]
    pub(crate) max_record_size: ByteSize,

    /// The room under `state` for unencrypted copies of a deleted row's strings, bytes and nested values. A row is
    /// copied only if it goes on under another key, or if a replay would need a value that an update left out.
    /// 0 keeps none.
    #[serde(rename = "deleted-values.max-size", default = "defaults::megabytes::<64>")]
    pub(crate) deleted_values_size: ByteSize,

    /// A newer Flink's name for `sink.buffer-flush.max-size`, which it overrides.
    #[serde(rename = "sink.flush-buffer.size")]
    pub(crate) newer_max_size: Option<ByteSize>,

    /// A newer Flink's name for `sink.buffer-flush.max-rows`, which it overrides.
    #[serde(rename = "sink.batch.max-size")]
    pub(crate) newer_max_rows: Option<u32>,

    /// A newer Flink's name for `sink.buffer-flush.interval`, which it overrides.
    #[serde(rename = "sink.flush-buffer.timeout")]
    pub(crate) newer_interval: Option<TimeSpan>,

    /// The line of a pasted Flink table. One client serves every version, so any of these does the same: it keeps
    /// to Flink's bytes, as `escape-null-lookalikes: false` does.
    pub(crate) connector: Option<FlinkConnector>,

    /// Overrides `zookeeper.quorum`, as in Flink.
    #[serde(rename = "properties.hbase.zookeeper.quorum")]
    pub(crate) quorum_property: Option<OneOrMany>,

    /// Overrides `zookeeper.znode.parent`, as in Flink.
    #[serde(rename = "properties.zookeeper.znode.parent")]
    pub(crate) znode_parent_property: Option<String>,

    /// The port of a ZooKeeper server that is listed without one. Defaults to 2181.
    #[serde(rename = "properties.hbase.zookeeper.property.clientPort")]
    #[schemars(range(min = 1, max = 65_535))]
    pub(crate) client_port: Option<u16>,

    /// The longest wait for one reply.
    #[serde(rename = "properties.hbase.rpc.timeout", default = "defaults::seconds::<60>")]
    #[schemars(range(min = 1))]
    pub(crate) rpc_timeout: TimeSpan,

    /// How long a call is retried, as while a region moves. After that the sink counts as unreachable.
    #[serde(rename = "properties.hbase.client.operation.timeout", default = "defaults::seconds::<60>")]
    pub(crate) operation_timeout: TimeSpan,

    /// The largest cell, with its row key and names. A row with a larger one is a bad record. Keep it at or below the
    /// servers' `hbase.server.keyvalue.maxsize`. A size such as `10mb`; 0 or -1 turns the check off.
    #[serde(rename = "properties.hbase.client.keyvalue.maxsize", default = "default_max_cell_size")]
    pub(crate) max_cell_size: String,

    #[serde(flatten)]
    pub(crate) login: LoginOptions,

    #[serde(flatten)]
    pub(crate) security: SecurityOptions,
}

impl HBaseConfig {
    pub fn write_options(&self) -> HBaseWriteOptions {
        HBaseWriteOptions::builder()
            .buffer_flush_max_size(self.newer_max_size.unwrap_or(self.max_size).0)
            .buffer_flush_max_rows(self.newer_max_rows.unwrap_or(self.max_rows))
            .buffer_flush_interval(self.newer_interval.unwrap_or(self.interval).0)
            .parallelism(self.parallelism)
            .build()
    }

    /// Replaces all four settings.
    pub fn with_write_options(self, options: HBaseWriteOptions) -> Self {
        Self {
            max_size: ByteSize(options.buffer_flush_max_size()),
            max_rows: options.buffer_flush_max_rows(),
            interval: TimeSpan(options.buffer_flush_interval()),
            parallelism: options.parallelism(),
            newer_max_size: None,
            newer_max_rows: None,
            newer_interval: None,
            ..self
        }
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct SecurityOptions {
    #[serde(skip)]
    pub(crate) login: LoginOptions,

    /// How the job logs in to HBase. Defaults to `kerberos` if a keytab or a principal is set, else to `simple`.
    #[serde(rename = "properties.hbase.security.authentication")]
    pub(crate) authentication: Option<Authentication>,

    /// With Kerberos: `authentication`, `integrity` to sign every message, or `privacy` to encrypt it too. Of several,
    /// separated by commas, the first that the server offers is used. Defaults to the strongest that it offers.
    #[serde(rename = "properties.hbase.rpc.protection")]
    #[schemars(example = &"privacy")]
    pub(crate) protection: Option<String>,

    /// The Kerberos principal of the region servers. `_HOST` stands for the name that each advertises. Defaults to
    /// `hbase/_HOST`.
    #[serde(rename = "properties.hbase.regionserver.kerberos.principal")]
    #[schemars(example = &"hbase/_HOST@EXAMPLE.COM", length(min = 1))]
    pub(crate) region_server: Option<String>,

    /// The Kerberos principal of the master. Defaults to that of the region servers.
    #[serde(rename = "properties.hbase.master.kerberos.principal")]
    #[schemars(length(min = 1))]
    pub(crate) master: Option<String>,

    /// Whether the job logs in to ZooKeeper with Kerberos. By default, a job that uses Kerberos for HBase does so when
    /// ZooKeeper demands it.
    #[serde(rename = "properties.zookeeper.sasl.client")]
    pub(crate) zookeeper_sasl: Option<bool>,

    /// The Kerberos principal of the ZooKeeper servers. Defaults to `zookeeper` at each server's host.
    #[serde(rename = "properties.zookeeper.server.principal")]
    #[schemars(example = &"zookeeper/hadoop.example.com", length(min = 1))]
    pub(crate) zookeeper: Option<String>,

    /// As `properties.hbase.rpc.protection`, for a Thrift gateway. Setting it asks for Kerberos.
    #[serde(rename = "properties.hbase.thrift.security.qop")]
    #[schemars(example = &"privacy")]
    pub(crate) gateway_protection: Option<String>,

    /// The Kerberos principal of the Thrift gateway. Defaults to `hbase/_HOST`.
    #[serde(rename = "properties.hbase.thrift.kerberos.principal")]
    #[schemars(length(min = 1))]
    pub(crate) gateway: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Authentication {
    /// The job names its user by `HADOOP_USER_NAME`, or else `USER`.
    Simple,
    /// A server without Kerberos is refused.
    Kerberos,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Protocol {
    /// A gateway's default.
    #[default]
    Binary,
    /// For a gateway that was started with `--compact`.
    Compact,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum DeleteScope {
    /// Every version of the job's columns. What other writers keep in the row stays, as in Flink.
    Columns,
    /// Everything that the row has in the job's families, which costs HBase less.
    Families,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
pub(crate) enum FlinkConnector {
    #[serde(rename = "hbase-1.4")]
    V1_4,
    #[serde(rename = "hbase-2.2")]
    V2_2,
    #[serde(rename = "hbase-2.6")]
    V2_6,
}

fn default_max_cell_size() -> String {
    "10mb".into()
}
