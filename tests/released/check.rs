//! The release runs into real servers and is killed, and the present binary finishes its work.

use std::{collections::BTreeMap, env, path::PathBuf};

use fastrand::Rng;
use serde_json::{Value, json};

use super::released_binary;
use crate::{
    support::{
        hbase,
        job::{ANABRANCH, Job},
        kafka::{Message, Topic, java_partition},
        kudu,
        process::Signal,
        rows,
        spark::{self, Hudi, Step},
    },
    upgrade::{
        COLUMNS, UNCHANGED, changes_written, committed_records, row,
        standby::{Pair, kill_in_a_resync, kill_mid_tablet},
    },
};

const PARTITIONS: usize = 4;
const FIRST_ROWS: i64 = 2000;
const SINKS: [&str; 4] = ["cow", "mor", "hbase", "kudu"];

fn present_binary() -> PathBuf {
    env::var_os("ANABRANCH_PRESENT_BINARY").map_or(ANABRANCH.into(), PathBuf::from)
}

/// A PostgreSQL table with a long column, and the messages that Debezium sends for its changes.
///
/// A row's long value never changes, and only the first rows get another key, once. Otherwise 0.1.0 itself could carry a
/// stale value to the new key, as the changelog says.
struct Model {
    rows: BTreeMap<i64, Value>,
    last_id: i64,
    /// The number of events so far.
    lsn: i64,
    changed_keys: usize,
    random: Rng,
}

impl Model {
    fn change(&mut self) -> Vec<Message> {
        match self.random.u8(..10) {
            0..3 => vec![self.insert()],
            3..8 => vec![self.update()],
            8 => vec![self.delete()],
            _ => self.change_key().into(),
        }
    }

    fn changes(&mut self, count: usize) -> Vec<Message> {
        (0..count).flat_map(|_| self.change()).collect()
    }

    fn insert(&mut self) -> Message {
        self.last_id += 1;
        let id = self.last_id;
        let new = row(id, 0, &format!("{id:08}").repeat(150));
        self.rows.insert(id, new.clone());
        self.event("c", id, new)
    }

    fn update(&mut self) -> Message {
        let id = self.pick(self.last_id);
        let n = self.lsn;
        self.rows.get_mut(&id).unwrap()["n"] = n.into();
        self.event("u", id, row(id, n, UNCHANGED))
    }

    fn delete(&mut self) -> Message {
        let id = self.pick(self.last_id);
        self.rows.remove(&id);
        self.event("d", id, Value::Null)
    }

    /// The delete and the insert, which mostly lie in two partitions.
    fn change_key(&mut self) -> [Message; 2] {
        let old = self.pick(FIRST_ROWS);
        self.last_id += 1;
        self.changed_keys += 1;
        let new = self.last_id;
        let n = self.lsn;
        let moved = self.rows.remove(&old).unwrap();
        self.rows.insert(new, row(new, n, moved["text"].as_str().unwrap()));
        [
            self.event("d", old, Value::Null).header("__debezium.newkey", key(new)),
            self.event("c", new, row(new, n, UNCHANGED)).header("__debezium.oldkey", key(old)),
        ]
    }

    fn pick(&mut self, highest_id: i64) -> i64 {
        let ids: Vec<_> = self.rows.range(..=highest_id).map(|(id, _)| *id).collect();
        self.random.choice(ids).expect("a row that is left")
    }

    fn event(&mut self, op: &str, id: i64, after: Value) -> Message {
        self.lsn += 1;
        let before = (op == "d").then(|| json!({"id": id}));
        let value = json!({"before": before, "after": after, "source": {"lsn": self.lsn}, "op": op});
        Message::new(key(id), value.to_string()).partition(java_partition(key(id).as_bytes(), PARTITIONS) as i32)
    }
}

fn key(id: i64) -> String {
    json!({"id": id}).to_string()
}

#[test]
#[ignore = "needs the release, Kafka, HBase, Kudu and Spark"]
fn from_kafka_into_hudi_hbase_and_kudu() {
    let topic = Topic::create("t", PARTITIONS as i32);
    let hbase_cluster = hbase::Cluster::shared();
    let hbase = hbase::Tables::on(&hbase_cluster);
    let kudu = kudu::Family::on_shared();
    let config = format!(
        "state: ./state\n\
         source: {{type: kafka, topic: {}, format: debezium-json, properties.bootstrap.servers: '{}'}}\n\
         tables: {{t: {{key: [id], columns: {{n: int}}}}}}\n\
         sinks:\n  \
         cow: {{type: hudi, path: ./cow, table.type: COPY_ON_WRITE, commit-interval: 300ms}}\n  \
         mor: {{type: hudi, path: ./mor, compaction.delta_commits: 3, commit-interval: 300ms}}\n  \
         hbase: {{type: hbase, {}, table-name: {}, family: d, create-table: true, \
         sink.buffer-flush.interval: 20ms, commit-interval: 300ms}}\n  \
         kudu: {{type: kudu, masters: '{}', table-name: {}, create-table: true, \
         writer.flushInterval: 20ms, commit-interval: 300ms}}\n",
        topic.name(),
        topic.address(),
        hbase_cluster.native(),
        hbase.get("t").name,
        kudu.cluster().masters(),
        kudu.name("t"),
    );
    let mut job = Job::with_program(released_binary(), &config);
    let mut model = Model { rows: BTreeMap::new(), last_id: 0, lsn: 0, changed_keys: 0, random: Rng::with_seed(1) };
    let producer = topic.producer();
    producer.send((0..FIRST_ROWS).map(|_| model.insert()));
    job.run_once().assert_success();

    let mut running = job.spawn(&[]);
    running.wait_until("commits in mid-stream", || {
        // The first rows must not run out on a slow machine.
        if model.lsn < 4 * FIRST_ROWS {
            producer.send(model.changes(100));
        }
        let committed = committed_records(&job);
        committed.len() == SINKS.len() && committed.iter().all(|&records| records > 2 * FIRST_ROWS as u64)
    });
    // The kill comes while the release writes these, and between the two halves of a change of key.
    producer.send(model.changes(500));
    let [delete, insert] = model.change_key();
    producer.send([delete]);
    assert_eq!(running.stop(Signal::KILL).code, None, "the release ended by itself");
    let committed = committed_records(&job);
    producer.send([insert]);
    producer.send(model.changes(1000));

    job.set_program(present_binary());
    let run = job.run_once().assert_success();
    for (sink, committed) in SINKS.into_iter().zip(committed) {
        let written = changes_written(&run, sink, "t");
        println!(
            "{sink}: the release committed {committed} of {} events, and {written} were written after.",
            model.lsn
        );
        // The summary also counts the old key that an insert names.
        let unread = model.lsn as usize - committed as usize;
        assert!((unread..=unread + model.changed_keys).contains(&written), "{}", run.stderr);
    }
    let expected: Vec<_> = model.rows.into_values().collect();
    rows::assert_same(hbase.get("t").rows(COLUMNS), &expected, "HBase's client");
    rows::assert_same(kudu.rows("t", COLUMNS), &expected, "Kudu's client");
    for table in spark::run(Hudi::V1_2, &["cow", "mor"].map(|folder| Step::read(job.path(folder)))) {
        rows::assert_same(table.unwrap().rows, &expected, "Spark");
    }
    println!("Every sink has exactly the model's {} rows.", expected.len());
}

#[test]
#[ignore = "needs the release and Kudu"]
fn from_kudu_into_kudu_killed_in_the_snapshot() {
    let pair = Pair::new();
    let job = pair.job(&released_binary());
    kill_mid_tablet(&job);
    finish(&pair, job, &[]);
}

#[test]
#[ignore = "needs the release and Kudu"]
fn from_kudu_into_kudu_killed_in_a_diff_scan() {
    let pair = Pair::new();
    let job = pair.job(&released_binary());
    job.run_once().assert_success();
    pair.source.write(&["delete id=101..200", "upsert id=201..2500 n=2"]);
    kill_mid_tablet(&job);
    finish(&pair, job, &[]);
}

#[test]
#[ignore = "needs the release and Kudu"]
fn from_kudu_into_kudu_killed_in_a_resync() {
    let pair = Pair::new();
    let job = pair.job(&released_binary());
    job.run_once().assert_success();
    kill_in_a_resync(&job);
    finish(&pair, job, &["--resync"]);
}

/// Changes the source once more, and lets the present binary bring the standby up to date.
fn finish(pair: &Pair, mut job: Job, arguments: &[&str]) {
    pair.source.write(&["delete id=1..50", "upsert id=1900..2100 n=3"]);
    job.set_program(present_binary());
    job.run("run", &[&["--once"], arguments].concat()).assert_success();
    pair.assert_equal();
}
