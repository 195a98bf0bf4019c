//! Options of Flink's HBase connector, and of HBase's client, that are not parameters here.

use anabranch_api::ForeignOption;

pub(crate) const NO_TLS: &str =
    "TLS is not supported for HBase; Kerberos with `properties.hbase.rpc.protection: privacy` encrypts the traffic";

pub(crate) const FOREIGN_OPTIONS: &[ForeignOption] = &[
    ForeignOption::only(
        &["properties.hadoop.security.authentication"],
        &["simple"],
        "use `properties.hbase.security.authentication`",
    ),
    ForeignOption::only(
        &["properties.hbase.client.netty.tls.enabled", "properties.hbase.zookeeper.property.client.secure"],
        &["false"],
        NO_TLS,
    ),
    ForeignOption::refused(
        &["properties.hbase.client.kerberos.*", "properties.hbase.client.keytab.*", "properties.kerberos.*"],
        "use `security.kerberos.login.keytab` and `security.kerberos.login.principal`",
    ),
    ForeignOption::ignored(&["properties.*"], "it tunes HBase's Java client, which is not used"),
    ForeignOption::ignored(&["lookup.*"], "it concerns Flink's lookup joins, not writing"),
    ForeignOption::ignored(&["sink.request-timeout"], "use `properties.hbase.client.operation.timeout`"),
    ForeignOption::only(&["sink.fail-on-timeout"], &["false"], "a write that times out is retried"),
    ForeignOption::ignored(
        &["sink.requests.max-inflight", "sink.requests.max-buffered"],
        "use `sink.parallelism` and `memory-limit`",
    ),
];
