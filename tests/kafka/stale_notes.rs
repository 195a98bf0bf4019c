//! What a source has learned of a topic that mixes tables must not outlive what it rests on. These tests call the source
//! themselves, since a job would hardly ever meet the moments in question.

use std::sync::Arc;

use anabranch_api::{Position, ReadRequest, Source, SourceConfig, SourceContext, TableRead, TableSpec};
use anabranch_source_kafka::KafkaConfig;
use serde_json::json;

use super::new_tables::event;
use crate::support::kafka::Topic;

struct Worker {
    source: Arc<dyn Source>,
    wanted: [Arc<TableSpec>; 1],
    runtime: tokio::runtime::Runtime,
}

fn specs(names: &[&str]) -> Vec<Arc<TableSpec>> {
    let spec = |name: &&str| TableSpec { from: format!("shop.{name}"), ..TableSpec::new(name, &["id"]) };
    names.iter().map(spec).map(Arc::new).collect()
}

impl Worker {
    fn new(topic: &Topic) -> Self {
        let config =
            json!({"topic": topic.name(), "format": "debezium-json", "properties.bootstrap.servers": topic.address()});
        let wanted = [Arc::new(TableSpec::new("*", &["id"]))];
        let job = SourceContext {
            job_name: "job",
            group: None,
            tables: &wanted,
            memory_limit_bytes: 1 << 30,
            sinks: 1,
            state_folder: None,
        };
        let source = serde_json::from_value::<KafkaConfig>(config).unwrap().check(&job, &mut Vec::new()).unwrap();
        Self { source, wanted, runtime: tokio::runtime::Runtime::new().unwrap() }
    }

    /// Returns the names of the new tables, and how far the search has come.
    fn search(&self, known: &[&str], scanned: &Position) -> (Vec<String>, Position) {
        let discovery = self.source.capabilities().discovery.unwrap();
        let found = self.runtime.block_on(discovery.discover(&self.wanted, &specs(known), scanned)).unwrap();
        (found.tables.into_iter().map(|table| table.name).collect(), found.scanned)
    }

    /// Reads tables that have no position yet, and returns the offsets of their rows.
    fn read(&self, names: &[&str]) -> Vec<u64> {
        self.runtime.block_on(async {
            let request = ReadRequest {
                tables: (0..names.len()).map(|id| TableRead::new(id, Position::default())).collect(),
                specs: specs(names),
                until: Some(self.source.end().await.unwrap()),
                memory_bytes: 1 << 20,
                sets_aside: false,
            };
            let mut reader = self.source.capabilities().log.unwrap().open(request).await.unwrap();
            let mut offsets = Vec::new();
            while let Some(event) = reader.next().await.unwrap() {
                offsets.extend(event.batches().flat_map(|batch| batch.offsets.iter().copied()));
            }
            offsets
        })
    }
}

#[test]
#[ignore = "needs Kafka"]
fn after_a_rebalance_a_search_finds_again_the_table_that_another_workers_search_lacks() {
    let topic = Topic::create("all", 1);
    topic.produce([event("t_old", 1)]);
    let (_, others_search) = Worker::new(&topic).search(&[], &Position::default());
    topic.produce([event("t_new", 2), event("t_old", 3)]);
    let worker = Worker::new(&topic);
    assert_eq!(worker.search(&["t_old"], &others_search).0, ["t_new"]);
    assert_eq!(worker.read(&["t_old", "t_new"]).len(), 3);

    // The other worker has stored its search last, so the next assignment begins with that.
    assert_eq!(worker.search(&["t_old"], &others_search).0, ["t_new"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_table_does_not_start_late_in_a_topic_that_was_recreated_since_the_search() {
    let topic = Topic::create("all", 1);
    topic.produce([event("t_old", 1), event("t_old", 2)]);
    let worker = Worker::new(&topic);
    let (_, scanned) = worker.search(&[], &Position::default());
    topic.produce([event("t_new", 3)]);
    assert_eq!(worker.search(&["t_old"], &scanned).0, ["t_new"]);

    topic.recreate();
    topic.produce([4, 5, 6, 7].map(|id| event("t_new", id)));
    assert_eq!(worker.read(&["t_new"]), [0, 1, 2, 3]);
}
