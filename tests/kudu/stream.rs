//! A job that writes files of change events, or a topic, into a Kudu table.

use std::{cell::Cell, fs, ops::Deref};

use serde_json::Value;

use crate::support::{
    job::Job,
    kafka::Topic,
    kudu::{Cluster, Table},
    process::Finished,
    rows,
};

pub(super) struct Stream {
    pub(super) sink: Table,
    job: Job,
    input_files: Cell<u32>,
}

impl Deref for Stream {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl Stream {
    /// `table` and `sink` are entries of a YAML map in flow style.
    pub(super) fn new(table: &str, sink: &str) -> Self {
        Self::on(&Cluster::shared(), table, sink)
    }

    pub(super) fn on(cluster: &Cluster, table: &str, sink: &str) -> Self {
        let stream = Self::with_source(cluster, "type: file, path: ./t, monitor-interval: 20ms", table, sink);
        fs::create_dir(stream.path("t")).unwrap();
        stream
    }

    pub(super) fn from_topic(topic: &Topic, sink: &str) -> Self {
        Self::from_topic_with(topic, "", sink)
    }

    pub(super) fn from_topic_with(topic: &Topic, table: &str, sink: &str) -> Self {
        let source =
            format!("type: kafka, topic: {}, properties.bootstrap.servers: '{}'", topic.name(), topic.address());
        Self::with_source(&Cluster::shared(), &source, &format!("from: {}, {table}", topic.name()), sink)
    }

    fn with_source(cluster: &Cluster, source: &str, table: &str, settings: &str) -> Self {
        let sink = cluster.new_table();
        let key = if table.contains("key:") { "" } else { "key: [id], " };
        let job = Job::new(&format!(
            "state: ./state\nsource: {{{source}, format: debezium-json}}\ntables: {{t: {{{key}{table}}}}}\n\
             sinks: {{copy: {{type: kudu, masters: '{}', table-name: {}, create-table: true, {settings}}}}}\n",
            cluster.masters(),
            sink.name()
        ));
        Self { sink, job, input_files: Cell::new(0) }
    }

    pub(super) fn add(&self, events: &[Value]) {
        self.input_files.set(self.input_files.get() + 1);
        self.write_at_once(&format!("t/{}.jsonl", self.input_files.get()), rows::lines(events));
    }

    /// Adds an input file, and runs once.
    #[track_caller]
    pub(super) fn load(&self, events: &[Value]) -> Finished {
        self.add(events);
        self.run_once()
    }

    /// Kills the job before its commit, once the row with the id 99 is written.
    #[track_caller]
    pub(super) fn run_and_lose_the_commit(&self) {
        let mut running =
            self.spawn(&["--set=sinks.copy.commit-interval=1h", "--set=sinks.copy.writer.flushInterval=1ms"]);
        running.wait_until("the last row", || self.sink.dump().iter().any(|row| row.starts_with("id=99 ")));
    }
}
