//! The parameters of the Kafka source.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anabranch_core::{
    ByteSize, ForeignOption, OneOrMany, Problem, Source, SourceConfig, SourceContext, TableId, TimeSpan, nearest,
};
use anabranch_formats::{Decoding, Format, FormatOptions, Route};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    properties::ClientSettings,
    source::{KafkaSource, Settings},
};

/// Reads Kafka topics, from their earliest offsets.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    /// The topic, or a list of them. A topic feeds the table that has its last name part. The Debezium events of
    /// any other topic go to the table that their `source.table` names.
    #[schemars(example = "shop.public.orders")]
    topic: OneOrMany,

    /// What the message values hold.
    format: KafkaFormat,

    #[serde(flatten)]
    format_options: FormatOptions,

    /// The brokers to contact first, as `host:port`, separated by commas.
    #[serde(rename = "properties.bootstrap.servers")]
    #[schemars(example = "localhost:9092")]
    bootstrap_servers: OneOrMany,

    /// The most that one fetch response holds. It is lowered where needed to stay within `memory-limit`. A single
    /// larger batch of messages is still fetched.
    #[serde(rename = "properties.fetch.max.bytes", default = "default_fetch_max_bytes")]
    fetch_max_bytes: ByteSize,

    /// The most that one fetch response holds for one partition. A single larger batch of messages is still fetched.
    #[serde(rename = "properties.max.partition.fetch.bytes", default = "default_partition_fetch_bytes")]
    partition_fetch_bytes: ByteSize,

    /// The most messages that are taken and decoded together. `commit-rows` is checked after each such poll.
    #[serde(rename = "properties.max.poll.records", default = "default_max_poll_records")]
    #[schemars(range(min = 1, max = 1_000_000))]
    max_poll_records: u32,

    /// Any other consumer property, by its Java or librdkafka name. `group.id` defaults to `anabranch-` and the
    /// job's name; the group's offsets follow the sinks, and are never read.
    #[serde(default)]
    properties: BTreeMap<String, String>,

    /// How often a running job looks for new partitions, which it reads from their start. 0 turns that off.
    #[serde(rename = "scan.topic-partition-discovery.interval", default = "default_discovery_interval")]
    discovery_interval: TimeSpan,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum KafkaFormat {
    /// Debezium change events, with or without embedded schemas.
    DebeziumJson,
    /// One row as a JSON object. A tombstone deletes the row that its key object names.
    Json,
}

fn default_fetch_max_bytes() -> ByteSize {
    ByteSize(57_671_680)
}

fn default_partition_fetch_bytes() -> ByteSize {
    ByteSize(1_048_576)
}

fn default_max_poll_records() -> u32 {
    500
}

fn default_discovery_interval() -> TimeSpan {
    TimeSpan(Duration::from_secs(30))
}

impl SourceConfig for KafkaConfig {
    const TYPE: &'static str = "kafka";
    const FOREIGN_OPTIONS: &'static [ForeignOption] = crate::foreign_options::FOREIGN_OPTIONS;

    fn check(self, job: &SourceContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Source>> {
        let format = match self.format {
            KafkaFormat::DebeziumJson => Format::DebeziumJson,
            KafkaFormat::Json => Format::Json,
        };
        let topics = check_topics(self.topic.0, problems);
        let routes = route_topics(&topics, format, job, problems);
        let client = ClientSettings::check(
            job.job_name,
            &self.bootstrap_servers.0.join(","),
            [self.fetch_max_bytes, self.partition_fetch_bytes],
            &self.properties,
            problems,
        );
        Some(Arc::new(KafkaSource::new(Settings {
            client,
            routes,
            decoding: Decoding { format, options: self.format_options, tables: job.tables.to_vec() },
            max_poll_records: self.max_poll_records.max(1) as usize,
            discovery_interval: Some(self.discovery_interval.0).filter(|interval| !interval.is_zero()),
        })))
    }
}

/// Flink separates topics with semicolons. No topic name holds one, or a comma.
fn check_topics(entries: Vec<String>, problems: &mut Vec<Problem>) -> Vec<Arc<str>> {
    let mut topics: Vec<Arc<str>> = Vec::new();
    for topic in entries.iter().flat_map(|entry| entry.split([';', ','])).map(str::trim) {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        if !(1..=249).contains(&topic.len()) || !topic.chars().all(is_legal) {
            let message =
                format!("{topic:?} is not a topic name: those have 1 to 249 letters, digits, `.`, `_` or `-`");
            problems.push(Problem::error("topic", message));
        } else if topics.iter().all(|other| **other != *topic) {
            topics.push(topic.into());
        }
    }
    if entries.is_empty() {
        problems.push(Problem::error("topic", "name at least one topic"));
    }
    topics
}

fn route_topics(
    topics: &[Arc<str>],
    format: Format,
    job: &SourceContext<'_>,
    problems: &mut Vec<Problem>,
) -> BTreeMap<Arc<str>, Route> {
    let mut unfed: Vec<TableId> = Vec::new();
    for (id, table) in job.tables.iter().enumerate() {
        match topics.iter().filter(|topic| table.is_fed_by(topic)).collect::<Vec<_>>()[..] {
            [] => unfed.push(id),
            [first, second, ..] => {
                let message = format!("both `{first}` and `{second}` match this table; say which with `from`");
                problems.push(Problem::error("from", message).in_table(&table.name));
            }
            [_] => {}
        }
    }
    let mut routes = BTreeMap::new();
    let mut unfed_may_be_fed = topics.is_empty();
    for topic in topics {
        let named: Arc<[_]> = (0..job.tables.len()).filter(|&id| job.tables[id].is_fed_by(topic)).collect();
        let route = if !named.is_empty() {
            Route::All(named)
        } else if format == Format::DebeziumJson && !unfed.is_empty() {
            unfed_may_be_fed = true;
            let last_part = topic.rsplit('.').next().unwrap_or(topic);
            if let Some(near) = nearest(last_part, unfed.iter().map(|&id| job.tables[id].name.as_str())) {
                let message = format!(
                    "the topic `{topic}` is not named after this table, so only events whose `source.table` is `{near}` \
                     reach it; did you mean `{last_part}`?"
                );
                problems.push(Problem::warning("", message).in_table(near));
            }
            Route::ByMessage((0..job.tables.len()).collect())
        } else if topics.len() == 1 && job.tables.len() == 1 {
            unfed_may_be_fed = true;
            Route::All([0].into())
        } else {
            let name = topic.rsplit('.').next().unwrap_or(topic);
            let message =
                format!("the topic `{topic}` feeds no table; add `{name}` to `tables`, or name it in a `from`");
            problems.push(Problem::error("topic", message));
            continue;
        };
        routes.insert(topic.clone(), route);
    }
    for table in unfed.iter().filter(|_| !unfed_may_be_fed).map(|&id| &job.tables[id]) {
        let message = format!("no topic in `source.topic` is named `{0}` or ends with `.{0}`", table.from);
        problems.push(Problem::error("", message).in_table(&table.name));
    }
    routes
}
