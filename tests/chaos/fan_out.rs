//! A job from one topic into Hudi, HBase and Kudu, with its load, its positions and independent readers.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    load::Load,
    model::{PARTITIONS, Position, Promise},
};
use crate::{
    conformance::ORDERS,
    support::{
        hbase,
        job::{CONFIG, Job},
        json_lines,
        kafka::Topic,
        kudu,
        process::Running,
        spark::{self, Hudi, Step},
        wait,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sink {
    Hudi,
    HBase,
    Kudu,
}

impl Sink {
    pub(super) const ALL: [Self; 3] = [Self::Hudi, Self::HBase, Self::Kudu];

    pub(super) fn name(self) -> &'static str {
        ["hudi", "hbase", "kudu"][self as usize]
    }
}

/// Where the job reads and writes.
pub(super) struct Places {
    /// Of the table `orders`.
    pub(super) topic: Topic,
    pub(super) hbase: hbase::Tables,
    /// As [`hbase::Cluster::native`] gives it.
    pub(super) hbase_transport: String,
    pub(super) kudu: kudu::Family,
}

impl Places {
    pub(super) fn on_shared_servers() -> Self {
        let cluster = hbase::Cluster::shared();
        Self {
            topic: Topic::create("orders", PARTITIONS as i32),
            hbase: hbase::Tables::on(&cluster),
            hbase_transport: cluster.native(),
            kudu: kudu::Family::on_shared(),
        }
    }
}

pub(super) struct FanOut {
    pub(super) job: Job,
    pub(super) load: Load,
    pub(super) places: Places,
}

impl FanOut {
    pub(super) fn new(places: Places, most_events: usize, seed: u64) -> Self {
        let load = Load::new(&places.topic, most_events, seed);
        let fan_out = Self { job: Job::with_program(super::binary(), ""), load, places };
        fan_out.configure(&Sink::ALL);
        fan_out
    }

    /// Commits, flushes and table services come so often that a fault is likely to find one under way.
    pub(super) fn configure(&self, sinks: &[Sink]) {
        let Places { topic, hbase, hbase_transport, kudu } = &self.places;
        // HBase needs them once its checkpoint is gone.
        let columns = ORDERS.iter().map(|(name, data_type)| format!("{name}: {data_type}, ")).collect::<String>();
        let mut config = format!(
            "name: job\nstate: ./state\ntables: {{orders: {{key: [id], columns: {{{columns}}}}}}}\n\
             source: {{type: kafka, topic: {}, format: debezium-json, properties.bootstrap.servers: '{}', \
             scan.topic-partition-discovery.interval: 1s}}\nsinks:\n",
            topic.name(),
            topic.address()
        );
        for sink in sinks {
            let settings = match sink {
                Sink::Hudi => "path: ./lake, hoodie.datasource.write.partitionpath.field: day, \
                               hoodie.bucket.index.num.buckets: 2, compaction.delta_commits: 15"
                    .into(),
                Sink::HBase => format!(
                    "{hbase_transport}, table-name: {}, family: d, create-table: true, sink.buffer-flush.interval: 40ms",
                    hbase.get("orders").name
                ),
                Sink::Kudu => format!(
                    "masters: '{}', table-name: {}, create-table: true, writer.flushInterval: 40ms",
                    kudu.cluster().masters(),
                    kudu.name("orders")
                ),
            };
            config += &format!("  {0}: {{type: {0}, commit-interval: 150ms, {settings}}}\n", sink.name());
        }
        self.job.write(CONFIG, config);
    }

    /// For Hudi, the copy that follows each commit.
    pub(super) fn checkpoint(&self, sink: Sink) -> PathBuf {
        self.job.path(match sink {
            Sink::Hudi => "lake/.hoodie/.anabranch/position.json".into(),
            _ => format!("state/job/sinks/{}/orders/checkpoint.json", sink.name()),
        })
    }

    /// From the checkpoint, which is cheap enough to poll.
    pub(super) fn position(&self, sink: Sink) -> Position {
        let file = self.checkpoint(sink);
        let Some(text) = fs::read_to_string(&file).ok().or_else(|| shared_text(&file.with_extension("shared"))) else {
            return Position::default();
        };
        let stored: Value = text.parse().unwrap();
        match sink {
            Sink::Hudi => offsets(&stored["position"].as_str().unwrap().parse::<Value>().unwrap()["splits"]),
            _ => offsets(&stored["content"]["position"]["splits"]),
        }
    }

    /// The token of the writer that has each split of a shared checkpoint.
    pub(super) fn claims(&self, sink: Sink) -> BTreeMap<String, u64> {
        let text = wait::poll(wait::LIMIT, || shared_text(&self.checkpoint(sink).with_extension("shared"))).unwrap();
        serde_json::from_value(text.parse::<Value>().unwrap()["content"]["claims"].take()).unwrap()
    }

    /// Waits until the sinks have committed all that was sent by now. Only a sink that stands still times out.
    #[track_caller]
    pub(super) fn catch_up(&self, running: &mut Running, sinks: &[Sink]) {
        let goal = self.load.model().end();
        for &sink in sinks {
            let mut position = self.position(sink);
            while position.iter().zip(&goal).any(|(offset, goal)| offset < goal) {
                running.wait_until(&format!("{sink:?} to go from {position:?} towards {goal:?}"), || {
                    self.position(sink) != position
                });
                position = self.position(sink);
            }
        }
    }

    /// The rows by the system's own client, which for Hudi is Spark.
    pub(super) fn rows(&self, sink: Sink) -> Vec<Value> {
        match sink {
            Sink::Hudi => spark::run(Hudi::V1_2, &[Step::read(self.job.path("lake"))]).remove(0).unwrap().rows,
            Sink::HBase => self.places.hbase.get("orders").rows(ORDERS),
            Sink::Kudu => self.places.kudu.rows("orders", ORDERS),
        }
    }

    /// Whether HBase or Kudu holds all that its position has passed. The job may run.
    pub(super) fn audit(&self, sink: Sink) -> Result<(), String> {
        let position = self.position(sink);
        let rows = self.rows(sink);
        self.load.model().check(&rows, position, Promise::AtLeast)
    }

    /// Whether Hudi, as `read` prints it, holds exactly what its position has passed. The job must be stopped.
    pub(super) fn audit_hudi(&self) -> Result<(), String> {
        let status = self.job.run("status", &["--sink=hudi", "--format=json"]).assert_success().stdout;
        let position = offsets(&status.parse::<Value>().unwrap()["tables"][0]["position"]);
        let rows = json_lines(&self.job.run("read", &["--sink=hudi"]).assert_success().stdout);
        self.load.model().check(
            &rows,
            position,
            if self.is_hudi_set_back() { Promise::AtLeast } else { Promise::Exactly },
        )
    }

    /// Whether Hudi's position has gone back for a late record, and has yet to pass the rows that the table holds.
    fn is_hudi_set_back(&self) -> bool {
        let files = fs::read_dir(self.job.path("lake/.hoodie")).unwrap().flatten().map(|file| file.path());
        let last_commit = files.filter(|file| file.extension().is_some_and(|kind| kind == "deltacommit")).max();
        let mut positions = last_commit.into_iter().chain([self.checkpoint(Sink::Hudi)]).flat_map(fs::read_to_string);
        positions.any(|position| position.contains("replayed"))
    }

    /// The number of rows, if the system's own client finds exactly those that all events leave.
    pub(super) fn judge(&self, sink: Sink) -> Result<usize, String> {
        let rows = self.rows(sink);
        let model = self.load.model();
        model.check(&rows, model.end(), Promise::Exactly).map(|()| rows.len())
    }
}

/// The current version of a checkpoint that workers share, unless it is being replaced.
fn shared_text(folder: &Path) -> Option<String> {
    let mut names = fs::read_dir(folder).ok()?.flatten().flat_map(|entry| entry.file_name().into_string());
    fs::read_to_string(folder.join(names.find_map(|name| Some(name.strip_prefix("current-")?.to_owned()))?)).ok()
}

fn offsets(splits: &Value) -> Position {
    let mut position = Position::default();
    for split in splits.as_array().unwrap() {
        position[split["partition"].as_u64().unwrap() as usize] = split["offset"].as_u64().unwrap();
    }
    position
}
