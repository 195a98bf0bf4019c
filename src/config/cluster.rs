//! The parameters that spread a job over several processes.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::{Code, Problem, Source, SourceConfig, SourceContext, SourceKind, TableSpec, cluster::Group};
use anabranch_source_kafka::KafkaConfig;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

const GROUP: &str = "cluster.group";
const TOPIC: &str = "cluster.topic";

#[derive(Debug, Deserialize, JsonSchema)]
pub(super) struct ClusterConfig {
    /// A Kafka consumer group. Every `run` with this config joins it as a worker, and Kafka divides the work among them.
    /// They must all reach the same `state` and Hudi paths.
    #[serde(rename = "cluster.group")]
    #[schemars(length(min = 1, max = 249), example = &"shop-workers")]
    pub(super) group: Option<String>,

    /// For a group with a Kudu source: an existing topic, whose partitions stand for the tables. It is neither read nor
    /// written. It needs at least as many partitions as there are workers.
    #[serde(rename = "cluster.topic")]
    #[schemars(length(min = 1, max = 249), example = &"standby-workers")]
    topic: Option<String>,

    /// How to reach the Kafka of `cluster.topic`: the `properties` of a Kafka source, with `bootstrap.servers`. Give
    /// files by their whole paths.
    #[serde(rename = "cluster.properties", default)]
    #[schemars(extend("x-credentials" = true))]
    properties: BTreeMap<String, String>,
}

impl ClusterConfig {
    pub(super) fn check(&self, source: &dyn Source, problems: &mut Vec<Problem>) -> Option<Arc<dyn Group>> {
        let needs_topic = self.group.is_some() && matches!(source.capabilities().kind, SourceKind::Table { .. });
        if !needs_topic && (self.topic.is_some() || !self.properties.is_empty()) {
            let key = if self.topic.is_some() { TOPIC } else { "cluster.properties" };
            problems.push(Problem::error(key, format!("is only for a Kudu source, together with `{GROUP}`")));
        }
        let name = self.group.as_deref()?;
        let lack = match (&self.topic, source.capabilities().group) {
            _ if source.capabilities().read_once_log.is_some() => {
                "this source can be read only once, so a single process must run the whole job"
            }
            (_, Some(group)) => return Some(group),
            (Some(topic), None) if self.properties.contains_key("bootstrap.servers") => {
                return self.on_topic(name, topic, problems);
            }
            _ if needs_topic => {
                "with a Kudu source it needs `cluster.topic` and `cluster.properties.bootstrap.servers`; without Kafka, \
                 use `run --shard`"
            }
            _ => "needs a Kafka or a Kudu source; to divide tables that come from files, use `run --shard`",
        };
        problems.push(Problem::error(GROUP, lack).with_code(Code::MissingKey));
        None
    }

    /// The group of a Kafka source that is never read.
    fn on_topic(&self, name: &str, topic: &str, problems: &mut Vec<Problem>) -> Option<Arc<dyn Group>> {
        let declared = schemars::schema_for!(KafkaConfig);
        let mut config = json!({"topic": topic, "format": "json"});
        for (property, value) in &self.properties {
            let key = format!("properties.{property}");
            match declared.as_value()["properties"].get(&key) {
                Some(_) => config[key] = json!(value),
                None => config["properties"][property] = json!(value),
            }
        }
        let Ok(config) = serde_json::from_value::<KafkaConfig>(config) else {
            // The cause would repeat the value, which may be a secret.
            let message = "a value is not valid here; `security.protocol` and `sasl.mechanism` are in capitals, and a \
                           group fetches nothing";
            problems.push(Problem::error("cluster.properties", message).with_code(Code::InvalidValue));
            return None;
        };
        let tables = [Arc::new(TableSpec::new(topic, &[]))];
        let mut found = Vec::new();
        // A group reads no records.
        let job = SourceContext {
            job_name: name,
            group: Some(name),
            tables: &tables,
            memory_limit_bytes: 0,
            sinks: 0,
            state_folder: None,
        };
        let source = config.check(&job, &mut found);
        problems
            .extend(found.into_iter().map(|problem| Problem { key: format!("cluster.{}", problem.key), ..problem }));
        source?.capabilities().group
    }
}
