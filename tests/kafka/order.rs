//! The source's order across partitions: added partitions, changed keys and truncates.

use serde_json::{Value, json};

use crate::{
    conformance::{Columns, Replica, all_sinks, one_sink},
    support::{
        json_lines,
        kafka::{Message, Topic, java_partition, unique_id},
        process::{Running, Signal},
        rows::sorted,
        wait,
    },
};

const COLUMNS: Columns<'_> = &[("id", "bigint"), ("v", "string")];
const APPLY: &str = "--set=source.on-truncate=apply";
const LEFT_OUT: &str = "__debezium_unavailable_value";

fn key(id: i64) -> String {
    json!({"id": id}).to_string()
}

fn row(id: i64, v: &str) -> Value {
    json!({"id": id, "v": v})
}

fn event(op: &str, before: Value, after: Value, lsn: Option<i64>) -> String {
    json!({"before": before, "after": after, "source": {"lsn": lsn}, "op": op}).to_string()
}

fn put(id: i64, v: &str, lsn: Option<i64>) -> Message {
    Message::new(key(id), event("u", Value::Null, row(id, v), lsn))
}

fn delete(id: i64, lsn: Option<i64>) -> Message {
    Message::new(key(id), event("d", json!({"id": id}), Value::Null, lsn))
}

fn truncate(lsn: i64) -> Message {
    Message::without_key(event("t", Value::Null, Value::Null, Some(lsn)))
}

/// A time that is recent enough for Kafka's retention.
fn a_minute_ago() -> i64 {
    jiff::Timestamp::now().as_millisecond() - 60_000
}

/// Gives the messages rising times from `start` on, and sends the last partition's first.
fn send_in_order(topic: &Topic, start: i64, messages: impl IntoIterator<Item = (i32, Message)>) {
    let mut timed: Vec<_> = messages.into_iter().zip(start..).collect();
    timed.sort_by_key(|((partition, _), _)| -partition);
    topic.produce(timed.into_iter().map(|((partition, message), time)| message.partition(partition).timestamp(time)));
}

fn home(id: i64, partitions: usize) -> i32 {
    java_partition(key(id).as_bytes(), partitions) as i32
}

/// The first ids that lie in each of two partitions.
fn ids_in(partition: i32) -> impl Iterator<Item = i64> {
    (1..).filter(move |&id| home(id, 2) == partition)
}

/// It applies truncates, and commits at once.
fn start_job(replica: &Replica, settings: &[&str]) -> Running {
    let quickly: Vec<_> = replica.sinks().map(|sink| format!("--set=sinks.{sink}.commit-interval=50ms")).collect();
    replica.spawn(&Vec::from_iter(quickly.iter().map(String::as_str).chain([APPLY]).chain(settings.iter().copied())))
}

#[track_caller]
fn await_rows(running: &mut Running, replica: &Replica, sink: &str, expected: &[Value]) {
    let expected = sorted(expected.to_vec());
    running.wait_until(&format!("{expected:?} in {sink}"), || {
        let read = replica.run("read", &["--sink", sink]).stdout;
        sorted(json_lines(&read)) == expected
    });
}

#[test]
#[ignore = "needs Kafka"]
fn the_last_change_wins_although_partitions_were_added_while_the_job_was_stopped_or_before_it_began() {
    let topic = Topic::create("t", 2);
    let start = a_minute_ago();
    let ids = || 0..3000;
    let [stopped, new] = [(); 2].map(|()| Replica::from_topic(one_sink(), &topic, "debezium-json", "key: [id]"));
    send_in_order(&topic, start, ids().map(|id| (home(id, 2), put(id, "first", None))));
    stopped.run_once().assert_success();
    send_in_order(&topic, start + 10_000, ids().map(|id| (home(id, 2), put(id, "old", None))));
    topic.add_partitions(1);
    let last = |id| if id % 3 == 0 { delete(id, None) } else { put(id, "new", None) };
    send_in_order(&topic, start + 20_000, ids().map(|id| (home(id, 3), last(id))));
    let expected: Vec<_> = ids().filter(|id| id % 3 != 0).map(|id| row(id, "new")).collect();
    for replica in [stopped, new] {
        let log = replica.run_once().assert_success().stderr;
        assert!(!log.contains("come late"), "{log}");
        replica.assert_read("t", &expected);
        replica.run("verify", &[]).assert_success();
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_partition_that_runs_far_ahead_waits_for_the_others() {
    let topic = Topic::create("t", 2);
    let start = a_minute_ago();
    let filler = "x".repeat(2000);
    // The second partition alone is more than the job may hold, and all of it is later than the first.
    let old = (0..6000).map(|id| (0, put(id, &filler, None)));
    let new = (0..12_000).rev().map(|id| (1, put(id, if id < 6000 { "new" } else { &filler }, None)));
    send_in_order(&topic, start, old.chain(new).chain((6000..12_000).map(|id| (1, delete(id, None)))));
    let replica = Replica::from_topic(one_sink(), &topic, "debezium-json", "key: [id]");
    let log = replica.run("run", &["--once", "--set=memory-limit=64mb"]).assert_success().stderr;
    assert!(!log.contains("come late"), "{log}");
    replica.assert_read("t", &Vec::from_iter((0..6000).map(|id| row(id, "new"))));
}

/// What one format sends for the insert of a key, and for the update that gives a row this key.
type Changes = fn(i64, Option<i64>, i64) -> Value;

fn canal(id: i64, former: Option<i64>, batch: i64) -> Value {
    let kind = if former.is_some() { "UPDATE" } else { "INSERT" };
    json!({"table": "t", "type": kind, "id": batch, "es": 0, "mysqlType": {"id": "bigint"},
        "data": [{"id": id.to_string()}], "old": former.map(|former| json!([{"id": former.to_string()}]))})
}

fn maxwell(id: i64, former: Option<i64>, position: i64) -> Value {
    let kind = if former.is_some() { "update" } else { "insert" };
    json!({"table": "t", "type": kind, "position": format!("bin.000001:{position}"), "data": {"id": id},
        "old": former.map(|former| json!({"id": former}))})
}

fn debezium(id: i64, former: Option<i64>, pos: i64) -> Value {
    json!({"before": former.map(|former| json!({"id": former})), "after": {"id": id},
        "source": {"file": "bin.000001", "pos": pos, "row": 0}, "op": if former.is_some() { "u" } else { "c" }})
}

#[test]
#[ignore = "needs Kafka"]
fn a_changed_key_keeps_its_place_among_the_changes_to_the_former_key_even_within_a_millisecond() {
    for (format, changes) in [("canal-json", canal as Changes), ("maxwell-json", maxwell), ("debezium-json", debezium)]
    {
        let topic = Topic::create("t", 2);
        let time = a_minute_ago();
        let steps = [(10, 0, 1), (20, 1, 0)].into_iter().flat_map(|(base, old, new)| {
            [(old, 1, None), (new, 2, Some(1)), (old, 3, None), (new, 4, Some(3)), (old, 3, None)]
                .map(|(partition, id, former)| (partition, base + id, former.map(|former| base + former)))
        });
        topic.produce(steps.zip(1..).map(|((partition, id, former), place)| {
            Message::without_key(changes(id, former, place).to_string()).partition(partition).timestamp(time)
        }));
        let replica = Replica::from_topic(one_sink(), &topic, format, "key: [id]");
        replica.run_once().assert_success();
        replica.assert_read("t", &[12, 13, 14, 22, 23, 24].map(|id| json!({"id": id})));
        replica.run("verify", &[]).assert_success();
    }
}

#[test]
#[ignore = "needs Kafka"]
fn changes_whose_order_nothing_tells_stop_the_table_and_the_hint_gets_past_them() {
    let topic = Topic::create("t", 2);
    let message =
        |partition, id, former, batch| Message::without_key(canal(id, former, batch).to_string()).partition(partition);
    // The sink has the first row, so its key must change before it can be inserted again.
    topic.produce([message(0, 1, None, 1), message(0, 1, None, 2), message(1, 2, Some(1), 2)]);
    let replica = Replica::from_topic(one_sink(), &topic, "canal-json", "key: [id]");
    replica.run_once().assert_success();
    replica.assert_read("t", &[json!({"id": 1}), json!({"id": 2})]);

    topic.produce([message(0, 5, None, 3), message(1, 6, Some(5), 3)]);
    let stopped = replica.run_once().assert_code(1).stderr;
    assert!(stopped.contains("nothing tells whether it came before or after"), "{stopped}");
    replica.assert_read("t", &[json!({"id": 1}), json!({"id": 2})]);
    let command = stopped.split("`anabranch seek CONFIG ").nth(1).and_then(|rest| rest.split('`').next()).unwrap();
    replica.run("seek", &Vec::from_iter(command.split(' '))).assert_success();
    topic.produce([message(0, 5, None, 4), message(1, 6, None, 5)]);
    replica.run_once().assert_success();
    replica.assert_read("t", &[1, 2, 5, 6].map(|id| json!({"id": id})));
}

#[test]
#[ignore = "needs Kafka, HBase, Kudu and Python"]
fn a_changed_key_takes_the_newest_value_along_from_another_partition() {
    let topic = Topic::create("t", 2);
    let start = a_minute_ago();
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id]");
    let moves = [(0, 1), (1, 0)].map(|(old, new)| (ids_in(old).next().unwrap(), ids_in(new).nth(1).unwrap()));
    send_in_order(&topic, start, moves.map(|(old, _)| (home(old, 2), put(old, "old", Some(1)))));
    replica.run_once().assert_success();
    let halves = moves.into_iter().flat_map(|(old, new)| {
        // The insert is taken first, as brokers that stamp messages themselves may do.
        [
            (home(old, 2), put(old, "new", Some(2))),
            (home(new, 2), put(new, LEFT_OUT, Some(3)).header("__debezium.oldkey", key(old))),
            (home(old, 2), delete(old, Some(3)).header("__debezium.newkey", key(new))),
            (home(old, 2), Message::tombstone(key(old)).header("__debezium.newkey", key(new))),
            (home(old, 2), put(old, "another", Some(4))),
        ]
    });
    send_in_order(&topic, start + 100, halves);
    replica.run_once().assert_success();
    replica.assert_rows(
        "t",
        COLUMNS,
        &Vec::from_iter(moves.iter().flat_map(|&(old, new)| [row(old, "another"), row(new, "new")])),
    );
    replica.run("verify", &[]).assert_success();
}

#[test]
#[ignore = "needs Kafka, HBase, Kudu and Python"]
fn a_truncate_takes_the_rows_before_it_in_the_log_from_every_partition_also_after_it_has_stopped_the_table() {
    let topic = Topic::create("t", 3);
    let start = a_minute_ago();
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id]");
    // The times contradict the log, and the last partition stays empty.
    let first = [put(1, "a", Some(1)), truncate(3), put(4, "a", Some(5))].map(|message| (0, message));
    let second = [put(2, "a", Some(2)), put(3, "a", Some(4))].map(|message| (1, message));
    send_in_order(&topic, start, second.into_iter().chain(first));
    let logged = |lsn| put(lsn, "a", Some(lsn));
    send_in_order(&topic, start + 100, [(1, logged(6))]);
    replica.run("run", &["--once", APPLY]).assert_success();
    replica.assert_rows("t", COLUMNS, &[3, 4, 6].map(|id| row(id, "a")));
    replica.run("verify", &[APPLY, "--repair"]).assert_success();

    send_in_order(&topic, start + 200, [(1, logged(7)), (0, truncate(8)), (1, logged(9)), (2, logged(10))]);
    assert_eq!(replica.run_once().assert_code(1).stderr.matches("was truncated").count(), 3);
    replica.run("run", &["--once", APPLY]).assert_success();
    replica.assert_read("t", &[9, 10].map(|id| row(id, "a")));
    replica.run("verify", &[APPLY]).assert_success();
}

#[test]
#[ignore = "needs Kafka"]
fn records_that_arrive_late_leave_the_right_rows_in_a_running_job_and_across_kills() {
    let topic = Topic::create("t", 3);
    let start = a_minute_ago();
    let replica = Replica::from_topic(one_sink(), &topic, "debezium-json", "key: [id]");
    let send = |partition, message, time: i64| send_in_order(&topic, start + time, [(partition, message)]);
    let mut running = start_job(&replica, &[]);
    let mut expect = |is_killed: bool, rows: &[(i64, &str)]| {
        await_rows(&mut running, &replica, "hudi", &Vec::from_iter(rows.iter().map(|&(id, v)| row(id, v))));
        if is_killed {
            running.signal(Signal::KILL);
            wait::until("the kill", || !running.is_running());
            running = start_job(&replica, &[]);
        }
    };
    send(0, put(1, "a", None), 0);
    send(1, put(2, "a", None), 20);
    expect(false, &[(1, "a"), (2, "a")]);
    // A truncate after a later row, a row after a later truncate, and a change after a later one to its key.
    send(0, truncate(0), 10);
    expect(true, &[(2, "a")]);
    send(2, put(3, "a", None), 5);
    send(2, put(4, "a", None), 30);
    expect(false, &[(2, "a"), (4, "a")]);
    send(1, put(4, "newer", None), 50);
    expect(false, &[(2, "a"), (4, "newer")]);
    send(2, put(4, "older", None), 40);
    send(2, put(5, "a", None), 60);
    expect(true, &[(2, "a"), (4, "newer"), (5, "a")]);
    send(0, delete(5, None), 55);
    send(0, put(6, "a", None), 70);
    expect(false, &[(2, "a"), (4, "newer"), (5, "a"), (6, "a")]);
    running.stop(Signal::TERM).assert_success();
    replica.run("verify", &[APPLY]).assert_success();
}

#[test]
#[ignore = "needs Kafka"]
fn neither_an_idle_partition_nor_one_that_ends_in_a_transactions_marker_holds_up_a_truncate() {
    let topic = Topic::create("t", 3);
    let replica = Replica::from_topic(one_sink(), &topic, "debezium-json", "key: [id]");
    let mut running = start_job(&replica, &[]);
    topic.transaction([put(1, "a", Some(1)).partition(1)]).commit();
    await_rows(&mut running, &replica, "hudi", &[row(1, "a")]);
    topic.produce([truncate(2).partition(0), put(2, "a", Some(3)).partition(0)]);
    await_rows(&mut running, &replica, "hudi", &[row(2, "a")]);
    running.stop(Signal::TERM).assert_success();
}

#[test]
#[ignore = "needs Kafka, HBase, Kudu and Python"]
fn workers_leave_the_right_rows_when_one_is_ahead_of_anothers_truncate_or_changed_key() {
    let topic = Topic::create("t", 2);
    let start = a_minute_ago();
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id]");
    let group = format!("--set=cluster.group={}", unique_id());
    let settings = [&*group, "--set=source.properties.heartbeat.interval.ms=300", "--set=lease-term=6s"];
    let mut workers = [(); 2].map(|()| start_job(&replica, &settings));
    workers.iter_mut().for_each(|worker| worker.wait_for_log("assigned 1 of 2 partitions"));
    let mut expect = |rows: &[Value]| {
        replica.sinks().for_each(|sink| await_rows(&mut workers[0], &replica, sink, rows));
    };
    let [a, b] = std::array::from_fn(|n| ids_in(0).nth(n).unwrap());
    let [c, d, e] = std::array::from_fn(|n| ids_in(1).nth(n).unwrap());
    send_in_order(&topic, start, [(0, put(a, "a", Some(1))), (1, put(c, "a", Some(2)))]);
    send_in_order(&topic, start + 20, [(1, put(d, "long", Some(4)))]);
    expect(&[a, c].map(|id| row(id, "a")).into_iter().chain([row(d, "long")]).collect::<Vec<_>>());
    send_in_order(&topic, start + 10, [(0, truncate(3))]);
    expect(&[row(d, "long")]);
    let moved = [
        (1, put(d, "newest", Some(5))),
        (1, delete(d, Some(6)).header("__debezium.newkey", key(b))),
        (0, put(b, LEFT_OUT, Some(6)).header("__debezium.oldkey", key(d))),
        (1, put(e, "a", Some(7))),
    ];
    send_in_order(&topic, start + 30, moved);
    expect(&[row(b, "newest"), row(e, "a")]);
    workers.into_iter().for_each(|worker| drop(worker.stop(Signal::TERM).assert_success()));
    replica.assert_rows("t", COLUMNS, &[row(b, "newest"), row(e, "a")]);
    replica.run("verify", &[APPLY]).assert_success();
}

#[test]
#[ignore = "needs Kafka"]
fn verify_follows_an_unchanged_value_through_changes_of_key() {
    let topic = Topic::create("t", 1);
    let replica = Replica::from_topic(one_sink(), &topic, "debezium-json", "key: [id]");
    let change_key = |old, new| {
        let gone = delete(old, None).header("__debezium.newkey", key(new));
        [gone, put(new, LEFT_OUT, None).header("__debezium.oldkey", key(old))]
    };
    topic.produce([put(1, "old", None)]);
    replica.run_once().assert_success();
    topic.produce([put(1, "new", None)]);
    replica.run("seek", &["--sink=hudi", "--to=latest"]).assert_success();
    topic.produce([change_key(1, 2), change_key(2, 3)].concat());
    replica.run_once().assert_success();
    let report = replica.run("verify", &[]).assert_code(3).stdout;
    assert!(report.contains(r#"differs {"id":3} in v"#), "{report}");
}

#[test]
#[ignore = "needs Kafka"]
fn a_key_that_is_written_another_way_or_to_another_topic_keeps_its_order() {
    let topic = Topic::create("t", 3);
    let start = a_minute_ago();
    let ids = || 0..30;
    let placed = |key: String, id, v| {
        (java_partition(key.as_bytes(), 3) as i32, Message::new(key, event("u", Value::Null, row(id, v), None)))
    };
    let old = ids().map(|id| placed(format!(r#"{{"id": {id}}}"#), id, "old"));
    send_in_order(&topic, start, old.chain(ids().map(|id| placed(key(id), id, "new"))));
    let replica = Replica::from_topic(one_sink(), &topic, "debezium-json", "key: [id]");
    replica.run_once().assert_success();
    replica.assert_read("t", &Vec::from_iter(ids().map(|id| row(id, "new"))));

    let first = Topic::create("first", 1);
    let second = first.sibling("second", 1);
    let change =
        |id, v| (0, Message::without_key(json!({"table": "t", "type": "update", "data": row(id, v)}).to_string()));
    for (topic, id, v, time) in
        [(&first, 1, "old", 0), (&second, 2, "old", 1), (&second, 1, "new", 2), (&first, 2, "new", 3)]
    {
        send_in_order(topic, start + time, [change(id, v)]);
    }
    let names = [first.name(), second.name()].join(";");
    let address = first.address();
    let source =
        format!("type: kafka, topic: '{names}', format: maxwell-json, properties.bootstrap.servers: '{address}'");
    let replica = Replica::new(one_sink(), &source, "t: {key: [id]}");
    replica.run_once().assert_success();
    replica.assert_read("t", &[row(1, "new"), row(2, "new")]);
}

#[test]
#[ignore = "needs Kafka"]
fn within_one_of_canals_batches_the_operations_tell_the_order() {
    let with = |mut message: Value, field: &str, value: Value| {
        message[field] = value;
        message
    };
    let inserts = || [(0, 1), (1, 2), (0, 3)].map(|(partition, id)| (partition, canal(id, None, id))).to_vec();
    let two_moves = with(canal(4, Some(3), 9), "data", json!([{"id": "4"}, {"id": "2"}]));
    let shift = [(0, with(two_moves, "old", json!([{"id": "3"}, {"id": "1"}]))), (1, canal(3, Some(2), 9))];
    let truncate = json!({"table": "t", "type": "TRUNCATE", "isDdl": true, "id": 8});
    let after_truncate = [(1, truncate), (0, canal(1, None, 9)), (1, canal(2, Some(1), 9))];
    let update = with(with(canal(1, None, 9), "type", json!("UPDATE")), "es", json!(3000));
    let after_a_wait = [(0, update), (1, canal(5, Some(1), 9))];
    for (last, ids) in [(&shift[..], &[2, 3, 4][..]), (&after_truncate, &[2]), (&after_a_wait, &[2, 3, 5])] {
        let topic = Topic::create("t", 2);
        let messages = inserts().into_iter().chain(last.iter().cloned());
        send_in_order(
            &topic,
            a_minute_ago(),
            messages.map(|(at, message)| (at, Message::without_key(message.to_string()))),
        );
        let replica = Replica::from_topic(one_sink(), &topic, "canal-json", "key: [id]");
        replica.run("run", &["--once", APPLY]).assert_success();
        replica.assert_read("t", &Vec::from_iter(ids.iter().map(|id| json!({"id": id}))));
    }
}

#[test]
#[ignore = "needs Kafka, HBase, Kudu and Python"]
fn a_change_of_key_that_is_read_again_leaves_no_outdated_value_in_any_sink() {
    let start = a_minute_ago();
    let topic = Topic::create("t", 3);
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id]");
    let run = |messages: Vec<(i32, i64, Message)>| {
        topic.produce(messages.into_iter().map(|(at, time, message)| message.partition(at).timestamp(start + time)));
        replica.run_once().assert_success().stderr
    };
    let gone = |from, to| delete(from, None).header("__debezium.newkey", key(to));
    let moved = |from, to| put(to, LEFT_OUT, None).header("__debezium.oldkey", key(from));

    // The delete comes late, and so does the value that the insert should have had.
    run(vec![(0, 0, put(1, "old", None)), (1, 101, moved(1, 2))]);
    let log = run(vec![(0, 50, put(1, "a", None)), (0, 100, gone(1, 2)), (0, 110, put(1, "b", None))]);
    assert!(log.contains("has come late"), "{log}");
    replica.assert_read("t", &[row(1, "b"), row(2, "a")]);

    // Both halves are read again for another row's sake, and then the same key changes once more.
    let log = run(vec![(2, 99, put(9, "a", None))]);
    assert!(log.contains("has come late"), "{log}");
    run(vec![(0, 200, put(1, "c", None)), (1, 210, moved(1, 3)), (0, 211, gone(1, 3))]);
    replica.assert_read("t", &[row(2, "a"), row(3, "c"), row(9, "a")]);
}

#[test]
#[ignore = "needs Kafka"]
fn going_back_for_a_late_record_changes_no_other_row() {
    let start = a_minute_ago();
    // Each run reads one list of partitions, times and messages.
    let check = |runs: Vec<Vec<(i32, i64, Message)>>, seeks_first: bool, expected: &[Value]| {
        let topic = Topic::create("t", 3);
        let replica = Replica::from_topic(one_sink(), &topic, "debezium-json", "key: [id]");
        let mut log = String::new();
        for (index, run) in runs.into_iter().enumerate() {
            topic.produce(run.into_iter().map(|(at, time, message)| message.partition(at).timestamp(start + time)));
            if index == 0 && seeks_first {
                replica.run("seek", &["--sink=hudi", "--to=latest"]).assert_success();
            }
            log = replica.run("run", &["--once", APPLY]).assert_success().stderr;
        }
        assert!(log.contains("has come late"), "{log}");
        replica.assert_read("t", expected);
    };
    let keyless = |id, v| Message::without_key(event("u", Value::Null, row(id, v), None));

    let gone = delete(1, None).header("__debezium.newkey", key(2));
    let moved = put(2, LEFT_OUT, None).header("__debezium.oldkey", key(1));
    let key_is_used_again =
        vec![(0, 0, put(1, "a", None)), (0, 100, gone), (1, 101, moved), (0, 110, put(1, "b", None))];
    check(vec![key_is_used_again, vec![(2, 99, put(9, "a", None))]], false, &[row(1, "b"), row(2, "a"), row(9, "a")]);

    let slow_truncate = json!({"source": {"lsn": 20, "ts_ms": start + 80}, "op": "t"}).to_string();
    let first = vec![(0, 100, Message::without_key(slow_truncate)), (1, 90, put(3, "a", Some(30)))];
    check(vec![first, vec![(2, 110, put(1, "a", Some(10)))]], false, &[row(3, "a")]);

    let two_producers = vec![(1, 200, keyless(9, "a")), (1, 50, keyless(1, "old"))];
    check(vec![vec![(0, 100, keyless(1, "new"))], two_producers], false, &[row(1, "new"), row(9, "a")]);

    let runs = [(0, 100, 1), (0, 300, 3), (2, 50, 4)].map(|(at, time, id)| vec![(at, time, keyless(id, "a"))]);
    check(runs.into(), true, &[row(3, "a"), row(4, "a")]);
}
