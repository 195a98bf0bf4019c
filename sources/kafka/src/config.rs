//! The parameters of the Kafka source.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::{
    ByteSize, Code, ForeignOption, OneOrMany, Problem, Source, SourceConfig, SourceContext, TimeSpan, defaults,
};
use anabranch_client_kerberos::LoginOptions;
use anabranch_formats::{
    AvroOptions, DebeziumAvroOptions, DebeziumProtobufOptions, Decoding, Format, FormatOptions, KeyFormat,
    ProtobufOptions, RecordLimit, check_metadata,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    cluster::Cluster,
    properties::ClientSettings,
    resume::Resume,
    security::{BrokerNames, KerberosOptions, OAuthOptions, Protocol, SaslOptions, Security, TlsOptions},
    seek_target::{Reset, SeekTarget},
    settings::{Learned, Settings},
    source::KafkaSource,
    topics::{Router, Topics},
};

/// Reads Kafka topics.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    /// The topic, or a list of them. A topic feeds the table that has its last name part. The change events of any
    /// other topic go to the table that they name.
    #[serde(default)]
    #[schemars(example = "shop.public.orders")]
    topic: OneOrMany,

    /// In place of `topic`: a regular expression that the whole names of the topics match. A running job picks up
    /// new ones.
    #[serde(rename = "topic-pattern")]
    #[schemars(example = r"shop\.public\..*")]
    topic_pattern: Option<String>,

    /// What the message values hold.
    format: KafkaFormat,

    /// What the message keys hold. By default they are JSON, or Avro or Protobuf where the values are. Once this is set, a key
    /// that is a single value counts as the table's one key column.
    #[serde(rename = "key.format")]
    key_format: Option<KeyFormat>,

    #[serde(flatten)]
    format_options: FormatOptions,

    #[serde(flatten)]
    avro: AvroOptions,

    #[serde(flatten)]
    debezium_avro: DebeziumAvroOptions,

    #[serde(flatten)]
    protobuf: ProtobufOptions,

    #[serde(flatten)]
    debezium_protobuf: DebeziumProtobufOptions,

    /// Whether a column that an event leaves out is 0, false or empty, although the connector's converter also leaves
    /// out nulls. Otherwise such an event stops its table. Set it only if the source has no nulls.
    #[serde(rename = "debezium-protobuf-confluent.read-default-values", default)]
    reads_default_values: bool,

    /// Where a sink starts that has no position yet. Tables and partitions that appear later start at their beginning.
    /// If it is not set, a sink starts at the oldest message, and stops if retention has deleted change events before
    /// that. Any mode accepts that loss.
    #[serde(rename = "scan.startup.mode")]
    startup_mode: Option<StartupMode>,

    /// For the mode `timestamp`: milliseconds since 1970.
    #[serde(rename = "scan.startup.timestamp-millis")]
    #[schemars(example = 1_767_225_600_000_u64)]
    startup_millis: Option<u64>,

    /// For the mode `specific-offsets`. With several topics, each entry starts with `topic:NAME,`.
    #[serde(rename = "scan.startup.specific-offsets")]
    #[schemars(example = "partition:0,offset:42;partition:1,offset:300")]
    startup_offsets: Option<String>,

    /// The brokers to contact first, as `host:port`, separated by commas.
    #[serde(rename = "properties.bootstrap.servers")]
    #[schemars(example = "localhost:9092")]
    bootstrap_servers: OneOrMany,

    /// The most that one fetch response holds. It is lowered where needed to stay within `memory-limit`. A single
    /// larger batch of messages is still fetched, up to a quarter of that limit.
    #[serde(rename = "properties.fetch.max.bytes", default = "defaults::megabytes::<55>")]
    fetch_max_bytes: ByteSize,

    /// The most that one fetch response holds for one partition. A single larger batch of messages is still fetched.
    #[serde(rename = "properties.max.partition.fetch.bytes", default = "defaults::megabytes::<1>")]
    partition_fetch_bytes: ByteSize,

    /// The most messages that are taken and decoded together. `commit-rows` is checked after each such poll.
    #[serde(rename = "properties.max.poll.records", default = "defaults::number::<500>")]
    #[schemars(range(min = 1, max = 1_000_000))]
    max_poll_records: u32,

    /// Whether connections are encrypted, and whether the job logs in.
    #[serde(rename = "properties.security.protocol", default)]
    #[schemars(extend("default" = "PLAINTEXT"))]
    protocol: Protocol,

    #[serde(flatten)]
    tls: TlsOptions,

    #[serde(flatten)]
    sasl: SaslOptions,

    #[serde(flatten)]
    oauth: OAuthOptions,

    #[serde(flatten)]
    kerberos_login: LoginOptions,

    #[serde(flatten)]
    broker_names: BrokerNames,

    /// Any other consumer property, by its Java or librdkafka name. `group.id` defaults to `cluster.group`, or else
    /// to `anabranch-` and the job's name; the group's offsets follow the sinks.
    #[serde(default)]
    properties: BTreeMap<String, String>,

    /// How often a running job looks for new topics, partitions and tables, which it reads from their start. 0 turns that off.
    #[serde(rename = "scan.topic-partition-discovery.interval", default = "defaults::seconds::<30>")]
    discovery_interval: TimeSpan,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum KafkaFormat {
    /// Debezium change events, with or without embedded schemas.
    DebeziumJson,
    /// Debezium change events in Avro, with their schemas in a registry.
    DebeziumAvroConfluent,
    /// Debezium change events in Protobuf, with their schemas in a registry.
    DebeziumProtobufConfluent,
    /// Canal's flat messages.
    CanalJson,
    /// Maxwell's messages.
    MaxwellJson,
    /// One row as a JSON object, which may be a flattened Debezium event. A tombstone deletes the row that its key names.
    Json,
    /// The same in Avro, with its schema in a registry.
    AvroConfluent,
    /// The same in Protobuf, with its schema in a registry.
    ProtobufConfluent,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum StartupMode {
    /// At the oldest message.
    #[default]
    EarliestOffset,
    /// After the newest message.
    LatestOffset,
    /// At the offsets of `properties.group.id`. Where it has none, `properties.auto.offset.reset` decides: `earliest`
    /// by default, `latest`, or `none` for an error.
    GroupOffsets,
    /// At the first message from `scan.startup.timestamp-millis` on.
    Timestamp,
    /// At `scan.startup.specific-offsets`. Other partitions start at their oldest message.
    SpecificOffsets,
}

impl SourceConfig for KafkaConfig {
    const TYPE: &'static str = "kafka";
    const FOREIGN_OPTIONS: &'static [ForeignOption] = crate::foreign_options::FOREIGN_OPTIONS;

    fn check(mut self, job: &SourceContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Source>> {
        let format = match self.format {
            KafkaFormat::DebeziumJson => Format::DEBEZIUM_JSON,
            KafkaFormat::DebeziumAvroConfluent => Format::DEBEZIUM_AVRO,
            KafkaFormat::DebeziumProtobufConfluent => Format::DEBEZIUM_PROTOBUF,
            KafkaFormat::CanalJson => Format::CANAL_JSON,
            KafkaFormat::MaxwellJson => Format::MAXWELL_JSON,
            KafkaFormat::Json => Format::JSON_VERSIONS,
            KafkaFormat::AvroConfluent => Format::AVRO_VERSIONS,
            KafkaFormat::ProtobufConfluent => Format::PROTOBUF_VERSIONS,
        };
        let topics = Topics::check(&self.topic.0, self.topic_pattern.as_deref(), problems);
        let startup = self.check_startup(&topics, problems);
        let reset = self.take_reset(problems);
        let router = Router { topics, format, entries: job.tables.to_vec(), mixed: Default::default() };
        router.check(problems);
        check_metadata(job.tables, format, true, problems);

        let mut decoding = Decoding::check(format, &self.format_options, problems);
        self.check_encoding(problems);
        let registries = [
            self.avro.check(self.format == KafkaFormat::AvroConfluent, problems),
            self.debezium_avro.check(self.format == KafkaFormat::DebeziumAvroConfluent, problems),
            self.protobuf.check(self.format == KafkaFormat::ProtobufConfluent, problems),
            self.debezium_protobuf.check(self.format == KafkaFormat::DebeziumProtobufConfluent, problems),
        ];
        decoding.registry = registries.into_iter().flatten().next();
        decoding.reads_default_values = self.reads_default_values;
        decoding.key_format = self.key_format;
        decoding.cursor_at = Resume::cursor_at;
        decoding.record_limit = RecordLimit::of(job);
        let kerberos = KerberosOptions { login: self.kerberos_login, brokers: self.broker_names };
        let security =
            Security::check(self.protocol, self.tls, self.sasl, self.oauth, kerberos, &mut self.properties, problems);
        let client = ClientSettings::check(
            &job.group.map_or_else(|| format!("anabranch-{}", job.job_name), Into::into),
            &self.bootstrap_servers.0.join(","),
            [self.fetch_max_bytes, self.partition_fetch_bytes],
            job.memory_limit_bytes,
            &self.properties,
            security,
            problems,
        );
        let settings = Settings {
            cluster: Arc::new(Cluster::new(&client)),
            client,
            router,
            decoding: Arc::new(decoding),
            max_poll_records: self.max_poll_records.max(1) as usize,
            discovery_interval: Some(self.discovery_interval.0).filter(|interval| !interval.is_zero()),
            startup,
            has_stated_startup: self.startup_mode.is_some(),
            reset,
            learned: Learned::default(),
        };
        Some(Arc::new(KafkaSource::new(settings, job.group)))
    }
}

impl KafkaConfig {
    /// Reports the settings that are for another `format`.
    fn check_encoding(&self, problems: &mut Vec<Problem>) {
        use KafkaFormat::*;
        let misplaced = match (self.key_format, self.format) {
            (Some(KeyFormat::AvroConfluent), AvroConfluent | DebeziumAvroConfluent) => None,
            (Some(KeyFormat::AvroConfluent), _) => Some("Avro"),
            (Some(KeyFormat::ProtobufConfluent), ProtobufConfluent | DebeziumProtobufConfluent) => None,
            (Some(KeyFormat::ProtobufConfluent), _) => Some("Protobuf"),
            _ => None,
        };
        if let Some(encoding) = misplaced {
            problems.push(Problem::error("key.format", format!("keys can be {encoding} only where the values are")));
        }
        if self.reads_default_values && self.format != DebeziumProtobufConfluent {
            let message = "has no effect unless `format` is `debezium-protobuf-confluent`";
            problems.push(Problem::warning("debezium-protobuf-confluent.read-default-values", message));
        }
    }

    fn check_startup(&self, topics: &Topics, problems: &mut Vec<Problem>) -> SeekTarget {
        const OFFSETS: &str = "scan.startup.specific-offsets";
        for (key, is_set, mode, name) in [
            ("scan.startup.timestamp-millis", self.startup_millis.is_some(), StartupMode::Timestamp, "timestamp"),
            (OFFSETS, self.startup_offsets.is_some(), StartupMode::SpecificOffsets, "specific-offsets"),
        ] {
            if is_set && self.startup_mode != Some(mode) {
                problems.push(Problem::error(key, format!("needs `scan.startup.mode: {name}`")));
            } else if !is_set && self.startup_mode == Some(mode) {
                let message = format!("the mode `{name}` needs `{key}`");
                problems.push(Problem::error("scan.startup.mode", message).with_code(Code::MissingKey));
            }
        }
        match (self.startup_mode.unwrap_or_default(), &self.startup_offsets) {
            (StartupMode::LatestOffset, _) => SeekTarget::Latest,
            (StartupMode::GroupOffsets, _) => SeekTarget::GroupOffsets,
            (StartupMode::Timestamp, _) => {
                SeekTarget::Time(self.startup_millis.unwrap_or(0).try_into().unwrap_or(i64::MAX))
            }
            (StartupMode::SpecificOffsets, Some(text)) => {
                let has_one_topic = matches!(topics, Topics::Listed(names) if names.len() <= 1);
                let mut offsets = SeekTarget::parse_offsets(text);
                if !has_one_topic && offsets.iter().flatten().any(|stated| stated.topic.is_none()) {
                    offsets = Err("with several topics, each entry must start with `topic:NAME,`".to_owned());
                }
                let offsets = offsets.map_err(|cause| problems.push(Problem::error(OFFSETS, cause)));
                offsets.map_or(SeekTarget::Earliest, SeekTarget::Offsets)
            }
            _ => SeekTarget::Earliest,
        }
    }

    /// The client itself must never reset an offset, so the property is ours where it has a meaning.
    fn take_reset(&mut self, problems: &mut Vec<Problem>) -> Reset {
        const NAME: &str = "auto.offset.reset";
        let stated = match (self.startup_mode.unwrap_or_default(), self.properties.get(NAME).map(String::as_str)) {
            (StartupMode::GroupOffsets, _) | (StartupMode::LatestOffset, Some("latest")) => {
                self.properties.remove(NAME)
            }
            _ => None,
        };
        match stated.as_deref() {
            None | Some("earliest") => Reset::Earliest,
            Some("latest") => Reset::Latest,
            Some("none") => Reset::Refuse,
            Some(_) => {
                problems.push(Problem::error(format!("properties.{NAME}"), "must be `earliest`, `latest` or `none`"));
                Reset::Earliest
            }
        }
    }
}
