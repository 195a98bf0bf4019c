//! Soft deletes and changelogs.

use serde_json::{Value, json};

use super::{LEFT_OUT, edit_config, event, long};
use crate::{
    conformance::{Replica, all_sinks},
    support::{
        kafka::{Message, Topic},
        lake::Lake,
        rows,
    },
};

fn writing_as(mode: &str, replica: Replica) -> Replica {
    edit_config(&replica, "commit-interval:", &format!("write-as: {mode}, commit-interval:"));
    replica
}

fn message(op: &str, second: i64, row: Value) -> Message {
    Message::new(json!({"id": row["id"]}).to_string(), event(op, second, row).to_string())
}

fn tombstone(id: i64) -> Message {
    Message::tombstone(json!({"id": id}).to_string())
}

/// The second of a time that `read` has printed.
fn second_of(time: &Value) -> Option<i64> {
    Some(time.as_str()?.parse::<jiff::Timestamp>().unwrap().as_second() - 1_767_225_600)
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_soft_deleted_row_keeps_its_last_values_and_the_time_of_its_delete() {
    let topic = Topic::create("t", 1);
    let replica = writing_as("soft-delete", Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id]"));
    edit_config(&replica, "type: hudi,", "type: hudi, hoodie.datasource.write.partitionpath.field: day,");
    let row = |id: i64, text: &str| json!({"id": id, "day": "mon", "text": text});
    let delete = |second, id: i64| message("d", second, json!({"id": id}));
    let run = |messages: Vec<Message>| {
        topic.produce(messages);
        replica.run_once().assert_success();
    };
    run(Vec::from_iter((1..=4).map(|id| message("c", 0, row(id, "first")))));
    run(vec![
        delete(1, 1),
        message("u", 2, row(2, "last")),
        message("u", 2, row(2, LEFT_OUT)),
        delete(3, 2),
        delete(3, 3),
    ]);
    run(vec![
        tombstone(1),
        message("c", 4, row(3, "again")),
        delete(5, 9),
        delete(6, 4),
        message("c", 7, row(4, "back")),
    ]);

    let columns = [("id", "bigint"), ("day", "string"), ("text", "string"), ("_deleted", "boolean")];
    let stored = |id, text, deleted| json!({"id": id, "day": "mon", "text": text, "_deleted": deleted});
    let expected =
        [stored(1, "first", true), stored(2, "last", true), stored(3, "again", false), stored(4, "back", false)];
    replica.assert_columns("t", &columns, &expected);
    for sink in replica.sinks() {
        let times = rows::sorted(replica.read(sink, "t")).into_iter().map(|row| second_of(&row["_deleted_at"]));
        assert_eq!(Vec::from_iter(times), [Some(1), Some(3), None, None], "{sink}");
    }
    assert_eq!(replica.run("verify", &[]).assert_success().stdout.matches("2 rows equal\n").count(), 3);

    topic.produce([Message::without_key(json!({"op": "t"}).to_string())]);
    replica.run("run", &["--once", "--set=source.on-truncate=apply"]).assert_success();
    let texts = (1..).zip(["first", "last", "again", "back"]);
    replica.assert_columns("t", &columns, &Vec::from_iter(texts.map(|(id, text)| stored(id, text, true))));
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_changelog_has_each_change_once_with_its_whole_row() {
    let topic = Topic::create("t", 1);
    let replica = writing_as("changelog", Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id]"));
    let body = long("body");
    let row = |id: i64, body: &str| json!({"id": id, "body": body});
    let key = |id: i64| json!({"id": id}).to_string();
    for messages in [
        vec![message("r", 1, row(1, &body)), message("c", 2, row(2, "short")), message("d", 3, json!({"id": 2}))],
        vec![tombstone(2), message("u", 4, row(1, LEFT_OUT))],
        vec![message("d", 5, json!({"id": 1})).header("__debezium.newkey", key(3)), tombstone(1)],
        vec![message("c", 5, row(3, LEFT_OUT)).header("__debezium.oldkey", key(1))],
        vec![Message::without_key(json!({"op": "t"}).to_string())],
    ] {
        topic.produce(messages);
        replica.run("run", &["--once", "--set=source.on-truncate=apply"]).assert_success();
    }
    let expected = [
        json!({"_sequence": 1, "_op": "insert", "id": 1, "body": body}),
        json!({"_sequence": 2, "_op": "insert", "id": 2, "body": "short"}),
        json!({"_sequence": 3, "_op": "delete", "id": 2}),
        json!({"_sequence": 4, "_op": "update", "id": 1, "body": body}),
        json!({"_sequence": 5, "_op": "delete", "id": 1}),
        json!({"_sequence": 6, "_op": "insert", "id": 3, "body": body}),
        json!({"_sequence": 7, "_op": "truncate"}),
    ];
    replica.assert_columns(
        "t",
        &[("_sequence", "bigint"), ("_op", "string"), ("id", "bigint"), ("body", "string")],
        &expected,
    );
    for sink in replica.sinks() {
        let mut changes = replica.read(sink, "t");
        changes.sort_by_key(|change| change["_sequence"].as_i64());
        let times = changes[..6].iter().map(|change| second_of(&change["_changed_at"]).unwrap());
        assert_eq!(Vec::from_iter(times), [1, 2, 3, 4, 5, 5], "{sink}");
    }
}

fn operations(lake: &Lake) -> Vec<String> {
    let mut changes = lake.read("lake", "t");
    changes.sort_by_key(|change| change["_sequence"].as_i64());
    changes.iter().map(|change| format!("{} {}", change["_op"].as_str().unwrap(), change["n"])).collect()
}

#[test]
fn a_changelog_needs_no_key_and_its_filter_then_judges_each_change() {
    let lake = Lake::from_files("debezium-json", "key: [], filter: n < 10", "write-as: changelog");
    let change = |op, n: i64| event(op, 0, json!({"n": n}));
    lake.load(&[change("c", 1), change("c", 1), change("c", 10), change("u", 2)]);
    lake.load(&[change("d", 10), change("d", 1)]);
    assert_eq!(operations(&lake), ["insert 1", "insert 1", "update 2", "delete 1"]);
    lake.run("verify", &[]).assert_error(&["changelog"]);
}

#[test]
fn in_a_changelog_a_row_that_enters_the_filter_is_an_insert_and_one_that_leaves_it_a_delete() {
    let lake = Lake::from_files("debezium-json", "filter: n < 10", "write-as: changelog");
    assert!(lake.run("validate", &[]).assert_code(2).stdout.contains("needs `state`"));
    edit_config(&lake, "source:", "state: ./state\nsource:");
    let change = |op, id: i64, n: i64| event(op, 0, json!({"id": id, "n": n}));
    lake.load(&[change("c", 1, 10), change("u", 1, 11), change("u", 1, 1), change("c", 2, 12)]);
    lake.load(&[change("u", 1, 2), change("u", 1, 13), change("u", 1, 14), change("d", 1, 14), change("d", 2, 12)]);
    assert_eq!(operations(&lake), ["insert 1", "update 2", "delete null"]);

    lake.load(&[change("c", 3, 3)]);
    std::fs::remove_dir_all(lake.path("state")).unwrap();
    lake.add(&[change("d", 3, 3)]);
    lake.run_once().assert_error(&["is gone from `state`"]);
}

#[test]
fn plain_rows_are_inserts_until_their_key_comes_again() {
    let lake = Lake::from_files("json", "", "write-as: changelog");
    edit_config(&lake, "source:", "state: ./state\nsource:");
    lake.load(&[json!({"id": 1, "n": 1}), json!({"id": 1, "n": 2})]);
    lake.load(&[json!({"id": 2, "n": 3}), json!({"id": 1, "n": 4})]);
    assert_eq!(operations(&lake), ["insert 1", "update 2", "insert 3", "update 4"]);
}

#[test]
fn a_source_column_with_the_name_of_an_added_one_stops_the_table_and_the_hint_works() {
    let lake = Lake::from_files("json", "", "write-as: soft-delete");
    lake.add(&[json!({"id": 1, "_deleted": "no"})]);
    lake.run_once().assert_error(&["`rename: {_deleted: source_deleted}` in `sinks.lake.tables.t`"]);
    lake.run_with(&["tables.t.rename._deleted=source_deleted"]).assert_success();
    assert_eq!(lake.rows(), [json!({"id": 1, "source_deleted": "no", "_deleted": false, "_deleted_at": null})]);
}

#[test]
fn a_soft_delete_in_a_later_run_renews_the_write_time() {
    let lake = Lake::from_files("debezium-json", "", "write-as: soft-delete, write-time-field: written_at");
    lake.load(&[event("c", 0, json!({"id": 1, "n": 1}))]);
    let before = lake.rows().remove(0);
    lake.load(&[event("d", 1, json!({"id": 1}))]);
    let after = lake.rows().remove(0);
    assert!(after["_deleted"] == true && after["n"] == 1 && after["written_at"] != before["written_at"], "{after}");
}

#[test]
#[ignore = "needs every sink's server"]
fn a_changelogs_partitions_and_ranges_take_a_delete_that_has_only_its_key() {
    let mut sinks = all_sinks();
    sinks.retain(|sink| sink.name() != "hbase");
    let replica = writing_as("changelog", Replica::from_files(sinks, "t: {key: [id]}"));
    edit_config(&replica, "type: hudi,", "type: hudi, hoodie.datasource.write.partitionpath.field: region,");
    edit_config(&replica, "type: kudu,", "type: kudu, range-column: _changed_at, range-unit: day,");
    for setting in ["sinks.kudu.range-column=created_at", "sinks.hudi.hoodie.datasource.write.precombine.field=n"] {
        let report = replica.run("validate", &["--set", setting]).assert_code(2).stdout;
        assert!(report.contains("a changelog's deletes may have no"), "{report}");
    }
    replica
        .load(&[event("c", 0, json!({"id": 1, "region": "EU"})), event("d", 90_000, json!({"id": 1, "region": ""}))]);
    let expected = [(1, "insert"), (2, "delete")].map(|(number, op)| json!({"_sequence": number, "_op": op}));
    replica.assert_columns("t", &[("_sequence", "bigint"), ("_op", "string")], &expected);
}
