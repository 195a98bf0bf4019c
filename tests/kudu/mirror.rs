//! A job that replicates one Kudu table into another.

use std::{fs, ops::Deref};

use serde_json::Value;

use crate::support::{
    job::Job,
    kudu::{Cluster, Table},
    process::{Finished, Running},
};

/// Writes a row a call, and commits after every batch of the source, so that a kill finds a window open.
pub(super) const SLOWLY: [&str; 3] =
    ["sinks.copy.writer.flushMode=AUTO_FLUSH_SYNC", "sinks.copy.commit-interval=1ms", "source.reader.batchSizeBytes=1"];

pub(super) struct Mirror {
    pub(super) source: Table,
    pub(super) sink: Table,
    job: Job,
}

impl Deref for Mirror {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl Mirror {
    /// Within the shared cluster. Creates the source table.
    pub(super) fn of(definition: &str) -> Self {
        let mirror = Self::between(&Cluster::shared(), &Cluster::shared());
        mirror.source.create(definition);
        mirror
    }

    /// Neither table exists yet.
    pub(super) fn between(from: &Cluster, to: &Cluster) -> Self {
        let source = from.new_table();
        let sink = to.new_table();
        let job = Job::new(&format!(
            "state: ./state\n\
             source: {{type: kudu, masters: '{}', discovery-interval: 200ms, safety-margin: 0}}\n\
             tables: {{t: {{from: {}}}}}\n\
             sinks: {{copy: {{type: kudu, masters: '{}', table-name: {}, create-table: true}}}}\n",
            from.masters(),
            source.name(),
            to.masters(),
            sink.name()
        ));
        Self { source, sink, job }
    }

    /// `run`, with each setting as `PATH=VALUE` or as a flag.
    pub(super) fn start(&self, settings: &[&str]) -> Running {
        start(&self.job, settings)
    }

    #[track_caller]
    pub(super) fn once(&self, settings: &[&str]) -> Finished {
        self.start(&[settings, &["--once"]].concat()).wait()
    }

    /// Runs once, and compares the rows.
    #[track_caller]
    pub(super) fn sync(&self, settings: &[&str]) -> Finished {
        let finished = self.once(settings).assert_success();
        self.assert_same_rows();
        finished
    }

    #[track_caller]
    pub(super) fn assert_same_rows(&self) {
        let source = self.source.dump();
        let sink = self.sink.dump();
        if let Some((expected, found)) = source.iter().zip(&sink).find(|(expected, found)| expected != found) {
            panic!("the sink has\n  {found}\ninstead of\n  {expected}");
        }
        assert_eq!(sink.len(), source.len(), "the number of rows in the sink");
    }

    /// Apart from the owner, and the block size that a sink gives its key.
    #[track_caller]
    pub(super) fn assert_same_definition(&self) {
        let [source, sink] = [&self.source, &self.sink].map(|table| table.describe().split_last().unwrap().1.to_vec());
        assert_eq!(without_small_key_blocks(sink), without_small_key_blocks(source));
    }

    #[track_caller]
    pub(super) fn wait_until_level(&self, running: &mut Running) {
        running.wait_until("equal rows", || self.sink.exists() && self.sink.dump() == self.source.dump());
    }

    /// The checkpoint's offset and its open window, which is null between windows.
    pub(super) fn checkpoint(&self) -> (u64, Value) {
        let text = fs::read(self.path("state/anabranch/sinks/copy/t/checkpoint.json")).unwrap_or_default();
        let stored: Value = serde_json::from_slice(&text).unwrap_or_default();
        let split = &stored["content"]["position"]["splits"][0];
        let resume: Value = serde_json::from_str(split["resume"].as_str().unwrap_or("null")).unwrap();
        (split["offset"].as_u64().unwrap_or(0), resume["window"].clone())
    }

    /// Whether the checkpoint is in the middle of a tablet.
    pub(super) fn is_mid_tablet(&self) -> bool {
        self.checkpoint().1["pieces"]
            .as_array()
            .is_some_and(|pieces| pieces.iter().any(|piece| piece["after"].is_string()))
    }
}

/// A table's description as it would be if its key had the default block size in place of a sink's.
pub(super) fn without_small_key_blocks(mut description: Vec<String>) -> Vec<String> {
    if let Some(start) = description[0].strip_suffix(" 4096") {
        description[0] = format!("{start} 0");
    }
    description
}

pub(super) fn start(job: &Job, settings: &[&str]) -> Running {
    let as_flag =
        |setting: &&str| if setting.starts_with("--") { (*setting).to_owned() } else { format!("--set={setting}") };
    let flags: Vec<_> = settings.iter().map(as_flag).collect();
    job.spawn(&flags.iter().map(String::as_str).collect::<Vec<_>>())
}

#[track_caller]
pub(super) fn assert_fails(finished: Finished, texts: &[&str]) {
    let stderr = finished.assert_code(1).stderr;
    texts.iter().for_each(|text| assert!(stderr.contains(text), "{text:?} is not in:\n{stderr}"));
}
