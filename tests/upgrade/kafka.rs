//! A job from Kafka into Hudi, HBase and Kudu that ended between the delete and the insert of two changed keys. The
//! inserts leave a long value out, so each sink has to find it in what the release kept of the deleted rows.
//!
//! A test sends the same messages to a new topic, and fills new tables with the cells and rows that the release left.
//! The HBase table has other regions than the checkpoint, as after a split.

use std::{fs, path::Path};

use rdkafka::{Message as _, message::Headers};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    COLUMNS, TOO_BIG, UNCHANGED, assert_hudi_rows, changes_written, committed_records,
    fixture::{Fixture, Ids, files_in},
    row, sinks_with_dead_letters,
    standby::kudu_now,
};
use crate::support::{
    hbase,
    job::Job,
    kafka::{Message, Topic, java_partition},
    kudu,
    process::{Finished, Running, Signal},
    rows,
};

/// One process has made two runs.
const SINGLE: Fixture = Fixture("kafka");
/// Two workers shared the tables by partition and were killed, so they still have their leases and claims.
const GROUP: Fixture = Fixture("kafka-group");

const CONFIG: &str = r#"name: job
state: ./state
lease-term: 4s
on-bad-record: dead-letter
dead-letters.topic: ${env:PREFIX}.public.dead
source:
  type: kafka
  topic-pattern: ${env:PREFIX}\.public\.t
  format: debezium-json
  properties.bootstrap.servers: ${env:KAFKA}
  properties.heartbeat.interval.ms: 300
tables:
  "*": {key: [id], columns: {id: bigint, n: int, text: string}}
sinks:
  cow:
    type: hudi
    path: ./cow/${table}
    table.type: COPY_ON_WRITE
    index.type: SIMPLE
    commit-interval: 500ms
  mor:
    type: hudi
    path: ./mor/${table}
    commit-interval: 500ms
  mor9:
    type: hudi
    path: ./mor9/${table}
    hoodie.write.table.version: 9
    hoodie.write.concurrency.mode: NON_BLOCKING_CONCURRENCY_CONTROL
    commit-interval: 500ms
  hbase:
    type: hbase
    zookeeper.quorum: ${env:ZOOKEEPER}
    table-name: ${env:HBASE_PREFIX}${table}
    family: d
    commit-interval: 500ms
  kudu:
    type: kudu
    masters: ${env:KUDU}
    table-name: ${env:KUDU_PREFIX}${table}
    commit-interval: 500ms
"#;
const SINKS: [&str; 5] = ["cow", "hbase", "kudu", "mor", "mor9"];
const HUDI_SINKS: [&str; 3] = ["cow", "mor", "mor9"];
const PARTITIONS: usize = 2;

/// What the release left in the servers.
const SERVERS_FILE: &str = "servers.json";
const BEFORE_DELETES: &str = "a Kudu time before the deletes";
const AFTER_DELETES: &str = "a Kudu time after the deletes";

/// Long enough for PostgreSQL to store it apart, and so for the HBase sink to keep it.
fn long(word: &str) -> String {
    word.repeat(400)
}

/// The messages in three rounds. The release reads the first two.
fn rounds() -> [Vec<Message>; 3] {
    let key = |id: i64| json!({"id": id}).to_string();
    // A position has a checksum of the last message's time, so that is the same on every run.
    let mut lsn = 0;
    let mut event = |op: &str, id: i64, after: Value| {
        lsn += 1;
        let before = (op == "d").then(|| json!({"id": id}));
        let value = json!({"before": before, "after": after, "source": {"lsn": lsn}, "op": op});
        let partition = java_partition(key(id).as_bytes(), PARTITIONS) as i32;
        Message::new(key(id), value.to_string()).partition(partition).timestamp(1_700_000_000_000 + lsn)
    };
    let first = vec![
        event("c", 1, row(1, 0, &long("one"))),
        event("c", 2, row(2, 0, "two")),
        event("c", 3, row(3, 0, "three")),
        event("c", 6, row(6, 0, "six")),
        event("c", 9, row(9, TOO_BIG, "nine")),
    ];
    let second = vec![
        event("u", 2, row(2, 1, UNCHANGED)),
        event("d", 3, Value::Null),
        // This row comes and goes within one commit.
        event("c", 4, row(4, 0, &long("four"))),
        event("d", 4, Value::Null).header("__debezium.newkey", key(14)),
        event("d", 1, Value::Null).header("__debezium.newkey", key(11)),
    ];
    let third = vec![
        event("c", 14, row(14, 0, UNCHANGED)).header("__debezium.oldkey", key(4)),
        event("c", 11, row(11, 0, UNCHANGED)).header("__debezium.oldkey", key(1)),
        event("u", 2, row(2, 2, UNCHANGED)),
        event("c", 5, row(5, 0, "five")),
    ];
    [first, second, third]
}

fn final_rows() -> Vec<Value> {
    vec![row(2, 2, "two"), row(5, 0, "five"), row(6, 0, "six"), row(11, 0, &long("one")), row(14, 0, &long("four"))]
}

#[derive(Serialize, Deserialize)]
struct ServerContents {
    /// As the arguments of the oracle's `put`.
    hbase_cells: Vec<String>,
    kudu_rows: Vec<Value>,
    dead_letters: Vec<StoredMessage>,
}

#[derive(Serialize, Deserialize)]
struct StoredMessage {
    key: String,
    value: String,
    headers: Vec<(String, String)>,
}

/// The topics and the empty tables of one job.
struct Servers {
    topic: Topic,
    dead_letters: Topic,
    hbase: hbase::Tables,
    kudu: kudu::Family,
    kudu_table: kudu::Table,
}

impl Servers {
    fn new() -> Self {
        let topic = Topic::create_with("t", PARTITIONS as i32, &[("retention.ms", "-1")]);
        let dead_letters = topic.sibling("dead", 1);
        let hbase = hbase::Tables::on(&hbase::Cluster::shared());
        hbase.get("t").run("create d");
        let kudu = kudu::Family::on_shared();
        let kudu_table = kudu.cluster().table(&kudu.name("t"));
        kudu_table.create("id:int64:key n:int32 text:string hash=2");
        Self { topic, dead_letters, hbase, kudu, kudu_table }
    }

    fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("KAFKA", self.topic.address().into()),
            ("PREFIX", self.topic.prefix().into()),
            ("ZOOKEEPER", hbase::Cluster::shared().zookeeper().into()),
            ("HBASE_PREFIX", self.hbase.get("").name),
            ("KUDU", self.kudu.cluster().masters().into()),
            ("KUDU_PREFIX", self.kudu.name("")),
        ]
    }

    fn ids(&self) -> Ids {
        vec![
            ("the Kafka cluster", self.topic.cluster_id()),
            ("the topic", self.topic.name().into()),
            ("the HBase cluster", hbase::Cluster::shared().id()),
            ("the HBase table", self.hbase.get("t").name),
            ("the Kudu cluster", self.kudu.cluster().id()),
            ("the Kudu table", self.kudu_table.id()),
        ]
    }

    fn spawn_worker(&self, job: &Job) -> Running {
        job.spawn(&[&format!("--set=cluster.group={}", self.topic.prefix())])
    }

    fn save(&self, fixture: &Fixture, job: &Job) {
        let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap().into()).unwrap();
        let dead_letters = self.dead_letters.messages(0).into_iter().map(|message| StoredMessage {
            key: text(message.key()),
            value: text(message.payload()),
            headers: message.headers().unwrap().iter().map(|header| (header.key.into(), text(header.value))).collect(),
        });
        let cells = self.hbase.get("t").cells().into_iter();
        let contents = ServerContents {
            hbase_cells: cells.map(|it| format!("{} {} {} {}", it.row, it.column, it.value, it.timestamp)).collect(),
            kudu_rows: self.kudu.rows("t", COLUMNS),
            dead_letters: dead_letters.collect(),
        };
        job.write(SERVERS_FILE, serde_json::to_string_pretty(&contents).unwrap());
        fixture.save(job, &[self.ids(), kudu_times(job)].concat());
    }

    /// Brings the servers to where the release left them, sends the last round, and opens the fixture.
    fn open(&self, fixture: &Fixture) -> Job {
        let upsert =
            |row: &Value| format!("upsert id={} n={} text={}", row["id"], row["n"], row["text"].as_str().unwrap());
        // Kudu's own history is where that sink finds the values of deleted rows.
        self.kudu_table.write(&[&upsert(&row(1, 0, &long("one"))), &upsert(&row(4, 0, &long("four")))]);
        let before_deletes = kudu_now();
        self.kudu_table.write(&["delete id=1", "delete id=4"]);
        let stored: ServerContents = serde_json::from_str(&fixture.read(SERVERS_FILE)).unwrap();
        stored.kudu_rows.iter().for_each(|row| self.kudu_table.write(&[&upsert(row)]));
        let times = vec![(BEFORE_DELETES, before_deletes.to_string()), (AFTER_DELETES, kudu_now().to_string())];
        let job = fixture.open(&[self.ids(), times].concat()).with_variables(self.variables());

        // The dead letters of the copy name this test's topic.
        let copied: ServerContents = serde_json::from_slice(&fs::read(job.path(SERVERS_FILE)).unwrap()).unwrap();
        self.dead_letters.produce(copied.dead_letters.into_iter().map(|StoredMessage { key, value, headers }| {
            headers.into_iter().fold(Message::new(key, value), |message, (name, value)| message.header(&name, value))
        }));
        for cell in &copied.hbase_cells {
            self.hbase.get("t").run(&format!("put {cell}"));
        }
        self.topic.produce(rounds().concat());
        job
    }

    /// Asserts that the run has written just the last round, and that every sink has the source's rows.
    #[track_caller]
    fn assert_finished(&self, job: &Job, run: &Finished) {
        let written = SINKS.map(|sink| changes_written(run, sink, "t"));
        // The summary also counts the old key that each of the two inserts names.
        assert_eq!(written, [rounds()[2].len() + 2; SINKS.len()], "{}", run.stderr);
        assert_eq!(self.dead_letters.offsets(0).len(), SINKS.len(), "{}", run.stderr);
        rows::assert_same(self.hbase.get("t").rows(COLUMNS), &final_rows(), "HBase's client");
        rows::assert_same(self.kudu.rows("t", COLUMNS), &final_rows(), "Kudu's client");
        assert_hudi_rows(job, &HUDI_SINKS, &final_rows());
    }
}

/// The timestamps in the `history` of the Kudu sink's checkpoint.
fn kudu_times(job: &Job) -> Ids {
    let folder = job.path("state/job/sinks/kudu/t");
    let mut before = Vec::new();
    let mut after = Vec::new();
    for file in files_in(&folder) {
        let checkpoint: Value = serde_json::from_slice(&fs::read(folder.join(file)).unwrap()).unwrap_or_default();
        let history = &checkpoint["content"]["sink"]["history"];
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        before.extend(items(&history["deletions"]).iter().map(|deletion| deletion[1].clone()));
        after.extend(items(&history["starts"]));
        after.extend(history["splits"].as_object().into_iter().flat_map(|splits| splits.values().flat_map(items)));
        after.push(history["committed_at"].clone());
    }
    assert!(!before.is_empty(), "the checkpoint has no deletions");
    after.retain(|time| time.is_number() && !before.contains(time));
    let before = before.iter().map(|time| (BEFORE_DELETES, time.to_string()));
    before.chain(after.iter().map(|time| (AFTER_DELETES, time.to_string()))).collect()
}

#[track_caller]
fn await_commits(job: &Job, worker: &mut Running, rounds_sent: usize) {
    let records = rounds()[..rounds_sent].concat().len() as u64;
    worker.wait_until("every sink's commit", || committed_records(job) == [records; SINKS.len()]);
}

pub(crate) fn make(released: &Path) {
    let servers = Servers::new();
    let job = Job::with_program(released.into(), CONFIG).with_variables(servers.variables());
    for round in rounds().into_iter().take(2) {
        servers.topic.produce(round);
        job.run_once().assert_success();
    }
    servers.save(&SINGLE, &job);

    let servers = Servers::new();
    let job = Job::with_program(released.into(), CONFIG).with_variables(servers.variables());
    let mut workers = [(); PARTITIONS].map(|()| servers.spawn_worker(&job));
    workers.iter_mut().for_each(|worker| worker.wait_for_log("assigned 1 of 2 partitions"));
    for (round, rounds_sent) in rounds().into_iter().zip(1..=2) {
        servers.topic.produce(round);
        await_commits(&job, &mut workers[0], rounds_sent);
    }
    workers.into_iter().for_each(|worker| drop(worker.stop(Signal::KILL)));
    servers.save(&GROUP, &job);
}

#[test]
#[ignore = "needs Kafka, HBase, Kudu and Python"]
fn every_sink_finishes_a_change_of_key_and_a_dead_letter_in_a_topic_is_replayed() {
    let servers = Servers::new();
    let job = servers.open(&SINGLE);
    // Only the stored list of tables tells a stopped job's `status` what the pattern has matched.
    assert_eq!(committed_records(&job), [rounds()[..2].concat().len() as u64; SINKS.len()]);
    servers.assert_finished(&job, &job.run_once().assert_success());

    assert_eq!(sinks_with_dead_letters(&job), SINKS);
    job.run("dead-letters replay", &["--sink=mor", "--set=tables.*.columns.n=bigint"]).assert_success();
    assert_eq!(sinks_with_dead_letters(&job), ["cow", "hbase", "kudu", "mor9"]);
    rows::assert_same(job.read("mor", "t"), &[final_rows(), vec![row(9, TOO_BIG, "nine")]].concat(), "`read`");
}

#[test]
#[ignore = "needs Kafka, HBase, Kudu and Python"]
fn one_process_goes_on_where_a_group_was_killed() {
    let servers = Servers::new();
    let job = servers.open(&GROUP);
    servers.assert_finished(&job, &job.run_once().assert_success());
}

#[test]
#[ignore = "needs Kafka, HBase, Kudu and Python"]
fn a_worker_goes_on_where_its_group_was_killed() {
    let servers = Servers::new();
    let job = servers.open(&GROUP);
    let mut worker = servers.spawn_worker(&job);
    await_commits(&job, &mut worker, 3);
    servers.assert_finished(&job, &worker.stop(Signal::TERM).assert_success());
}
