//! `anabranch verify`, with and without `--repair`.

use std::{
    sync::mpsc::{self, TryRecvError},
    thread,
};

use serde_json::{Value, json};

use crate::{
    conformance::{Replica, all_sinks},
    streams::{message, row},
    support::{
        job::Job,
        kafka::{self, Message, Topic},
        kudu,
        lake::Lake,
        process::Signal,
        rows::{delete, upsert},
    },
};

/// For each sink: equal, missing, extra, differing and unjudged rows.
#[track_caller]
pub(super) fn counts(job: &Job, arguments: &[&str], code: i32) -> Vec<[u64; 5]> {
    let finished = job.run("verify", &[arguments, &["--format=json"]].concat());
    assert_eq!(finished.code, Some(code), "{}{}", finished.stdout, finished.stderr);
    let report: Value = finished.stdout.parse().unwrap();
    let of_table = |table: &Value| {
        ["equal", "missing", "extra", "differing", "unjudged"].map(|count| table[count].as_u64().unwrap())
    };
    report.as_array().unwrap().iter().map(of_table).collect()
}

const TABLE: &str = "key: [id], columns: {n: int}";

/// A table of `id` and `n`, and a job that copies it to every sink.
fn from_kudu() -> (kudu::Table, Replica) {
    let table = kudu::Cluster::shared().new_table();
    table.create("id:int64:key n:int32 hash=2");
    let masters = table.cluster().masters();
    let source = format!("type: kudu, masters: '{masters}', safety-margin: 0, discovery-interval: 500ms");
    let replica = Replica::new(all_sinks(), &source, &format!("t: {{from: {}}}", table.name()));
    (table, replica)
}

/// The source has the ids 0 to 49, with `n` at 7. `change` sets 3 to -3 and adds 60.
fn damage_is_found_and_mended(replica: &Replica, change: impl FnOnce()) {
    replica.run_once().assert_success();
    let sinks = all_sinks().len();
    assert_eq!(counts(replica, &[], 0), vec![[50, 0, 0, 0, 0]; sinks]);

    replica.change_from_outside("t", &[(1, -1), (77, 77)], 2);
    assert_eq!(counts(replica, &["--repair", "--dry-run"], 3), vec![[48, 1, 1, 1, 0]; sinks]);
    let text = replica.run("verify", &[]).assert_code(3).stdout;
    let lines = ["missing {\"id\":2}", "extra   {\"id\":77}", "differs {\"id\":1} in n", "would fix 3 of 3"];
    assert!(lines.iter().all(|line| text.matches(line).count() == sinks), "{text}");

    // These are after the position, so they are no differences, and a repair does not write them.
    change();
    assert_eq!(counts(replica, &["--repair"], 0), vec![[48, 1, 1, 1, 0]; sinks]);
    replica.assert_rows("t", &[("id", "bigint"), ("n", "int")], &(0..50).map(|id| row(id, 7)).collect::<Vec<_>>());
    assert_eq!(counts(replica, &[], 0), vec![[50, 0, 0, 0, 0]; sinks]);
    replica.run_once().assert_success();
    assert_eq!(counts(replica, &[], 0), vec![[51, 0, 0, 0, 0]; sinks]);
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_changed_cell_a_deleted_row_and_an_extra_row_are_mended_in_every_sink_of_a_topic() {
    let topic = Topic::create("t", 2);
    topic.produce((0..100).map(|n| message(n % 50, 6 + n / 50)));
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", TABLE);
    damage_is_found_and_mended(&replica, || topic.produce([message(3, -3), message(60, 60)]));
}

#[test]
#[ignore = "needs every sink's server"]
fn a_changed_cell_a_deleted_row_and_an_extra_row_are_mended_in_every_sink_of_files() {
    let replica = Replica::from_files(all_sinks(), &format!("t: {{{TABLE}}}"));
    for n in [6, 7] {
        replica.add("t", &(0..50).map(|id| upsert(row(id, n))).collect::<Vec<_>>());
    }
    damage_is_found_and_mended(&replica, || replica.add("t", &[row(3, -3), row(60, 60)].map(upsert)));
}

#[test]
#[ignore = "needs every sink's server"]
fn a_changed_cell_a_deleted_row_and_an_extra_row_are_mended_in_every_sink_of_a_kudu_table() {
    let (table, replica) = from_kudu();
    table.write(&["insert id=0..49 n=7"]);
    damage_is_found_and_mended(&replica, || table.write(&["update id=3 n=-3", "insert id=60 n=60"]));
}

fn a_running_job_raises_no_alarm(replica: &Replica, settings: &[&str]) {
    // At ten commits a second, the cleaner would remove files from under a slow read.
    let mut running = replica.spawn(&[settings, &["--set=sinks.hudi.compaction.delta_commits=0"]].concat());
    running.wait_until("the first rows", || replica.count("t") > 0);
    running.wait_until("the first positions", || !replica.run("status", &[]).stdout.contains("at the start"));
    for _ in 0..3 {
        assert!(counts(replica, &[], 0).iter().all(|[equal, ..]| *equal > 0));
    }
    replica.run("verify", &["--repair"]).assert_error(&["in use"]);
    running.stop(Signal::TERM).assert_success();
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn rows_in_flight_from_a_topic_or_from_files_raise_no_alarm() {
    let mut random = fastrand::Rng::with_seed(5);
    let changes = Vec::from_iter((0..20_000).map(|n| (random.i64(0..40), (random.u8(0..4) > 0).then_some(n))));
    // Rows show long before their checkpoint, and the sinks take minutes to catch up.
    let slowly = [
        "--set=max-rows-per-second=200",
        "--set=sinks.hbase.commit-interval=3s",
        "--set=sinks.kudu.commit-interval=3s",
    ];
    let topic = Topic::create("t", 2);
    let tombstone = |id| Message::tombstone(json!({"id": id}).to_string());
    topic.produce(changes.iter().map(|&(id, n)| n.map_or_else(|| tombstone(id), |n| message(id, n))));
    a_running_job_raises_no_alarm(&Replica::from_topic(all_sinks(), &topic, "debezium-json", TABLE), &slowly);

    let replica = Replica::from_files(all_sinks(), &format!("t: {{{TABLE}}}"));
    let event = |&(id, n): &(i64, Option<i32>)| n.map_or_else(|| delete(json!({"id": id})), |n| upsert(row(id, n)));
    changes.chunks(2500).for_each(|file| replica.add("t", &file.iter().map(event).collect::<Vec<_>>()));
    a_running_job_raises_no_alarm(&replica, &slowly);
}

#[test]
#[ignore = "needs every sink's server"]
fn rows_in_flight_from_a_kudu_table_raise_no_alarm() {
    let (table, replica) = from_kudu();
    table.write(&["insert id=0..199 n=0"]);
    replica.run_once().assert_success();
    thread::scope(|scope| {
        let (_while_verifying, ended) = mpsc::channel::<()>();
        let table = &table;
        // Rows change, go and come back, and others live for only a moment.
        scope.spawn(move || {
            for n in (1..).take_while(|_| ended.try_recv() == Err(TryRecvError::Empty)) {
                let update = format!("update id=0..49 n={n}");
                let passing = format!("id={}", 1000 + n);
                table.write(&[&update, "delete id=50..99", &format!("insert {passing}")]);
                table.write(&[&format!("insert id=50..99 n={n}"), &format!("delete {passing}")]);
            }
        });
        a_running_job_raises_no_alarm(&replica, &[]);
    });
}

#[test]
#[ignore = "needs Kafka"]
fn each_table_of_a_topic_that_mixes_them_is_compared_with_its_own_events() {
    // Only a search of the topic shows that it is not the table `orders` alone.
    let topic = Topic::create("orders", 1);
    let db = topic.name().split('.').next().unwrap();
    let event = |(table, id): (&str, i64)| {
        let event = json!({"after": {"id": id}, "source": {"db": db, "schema": "public", "table": table}, "op": "c"});
        Message::new(json!({"id": id}).to_string(), event.to_string())
    };
    let name = topic.name();
    let address = kafka::address();
    let job = Job::new(&format!(
        "state: ./state\n\
         source: {{type: kafka, topic: {name}, format: debezium-json, properties.bootstrap.servers: '{address}'}}\n\
         tables: {{'*': {{}}}}\nsinks: {{lake: {{type: hudi, path: './lake/${{table}}'}}}}"
    ));
    topic.produce([("people", 1), ("orders", 2), ("orders", 3)].map(event));
    job.run_once().assert_success();
    topic.produce([("people", 4), ("later", 5)].map(event));
    assert_eq!(counts(&job, &["--repair"], 0), [[1, 0, 0, 0, 0], [2, 0, 0, 0, 0]]);
    assert_eq!(counts(&job, &["--table=orders"], 0), [[2, 0, 0, 0, 0]]);
}

#[test]
#[ignore = "needs Kafka"]
fn without_the_whole_history_older_rows_are_not_judged_and_none_is_deleted() {
    let topic = Topic::create("t", 1);
    let lake = Lake::from_topic(&topic, "debezium-json", "", "");
    topic.produce((0..10).map(|id| message(id, id)));
    lake.run_once().assert_success();
    topic.delete_records_before(0, 4);
    assert_eq!(counts(&lake, &["--repair"], 0), [[6, 0, 0, 0, 4]]);
    assert!(lake.run("verify", &[]).stdout.contains("note: the source holds nothing before topic"));
    assert_eq!(lake.rows().len(), 10);
}

#[test]
fn the_sinks_own_rules_are_followed() {
    let ordered = Lake::from_files("debezium-json", "", "hoodie.datasource.write.precombine.field: n");
    let noted = |id, n, note| json!({"id": id, "n": n, "note": note});
    ordered.load(&[upsert(noted(1, 5, "a")), upsert(noted(2, 5, "b")), upsert(noted(3, 5, "c"))]);
    let later = [noted(1, 4, "late"), noted(2, 6, "__debezium_unavailable_value")];
    ordered.load(&[&later.map(upsert)[..], &[delete(json!({"id": 3}))]].concat());
    assert_eq!(counts(&ordered, &[], 0), [[2, 0, 0, 0, 0]]);

    let first_wins = Lake::from_files("json", "", "hoodie.insert.dup.policy: DROP");
    first_wins.load(&[row(1, 1), row(1, 2)]);
    assert_eq!(counts(&first_wins, &[], 0), [[1, 0, 0, 0, 0]]);
}

#[test]
fn a_config_that_no_longer_reads_the_source_mends_nothing() {
    let lake = Lake::from_files("debezium-json", "columns: {n: bigint}", "");
    lake.load(&[upsert(row(1, 1)), upsert(row(2, 1i64 << 40))]);
    assert_eq!(counts(&lake, &["--repair", "--set=tables.t.columns.n=int"], 0), [[1, 0, 0, 0, 1]]);
    lake.run("seek", &["--to=earliest"]).assert_success();
    lake.run("verify", &["--repair"]).assert_error(&["has no position"]);
    assert_eq!(lake.ids(), [1, 2]);
}
