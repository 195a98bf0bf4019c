//! Each table gets its own source table's rows, and no other's.

use serde_json::json;

use super::{await_group_offsets, row};
use crate::{
    conformance::{Replica, all_sinks},
    support::{
        job::Job,
        json_lines,
        kafka::{self, Message, Topic},
        lake::Lake,
        rows::ids,
    },
};

fn job(topics: &[&Topic], source: &str, tables: &str) -> Job {
    Job::new(&format!(
        "state: ./state\nsource: {{type: kafka, topic: {:?}, properties.bootstrap.servers: '{}', format: {source}}}\n\
         tables: {{{tables}}}\nsinks: {{lake: {{type: hudi, path: './lake/${{table}}'}}}}",
        Vec::from_iter(topics.iter().map(|topic| topic.name())),
        kafka::address()
    ))
}

fn ids_in(job: &Job, table: &str) -> Vec<i64> {
    ids(json_lines(&job.run("read", &["--table", table]).assert_success().stdout))
}

fn event(table: &str, id: i64) -> Message {
    event_in("shop", table, id)
}

fn event_in(db: &str, table: &str, id: i64) -> Message {
    let event = json!({"after": {"id": id}, "source": {"db": db, "schema": "public", "table": table}, "op": "c"});
    Message::new(json!({"id": id}).to_string(), event.to_string())
}

#[test]
#[ignore = "needs Kafka"]
fn a_second_source_table_stops_the_table_in_every_run() {
    let topic = Topic::create("all", 1);
    let job = job(&[&topic], "debezium-json", "orders: {key: id}");
    topic.produce([event_in("eu", "orders", 1), event_in("us", "orders", 2)]);
    for _ in 0..2 {
        job.run_once().assert_error(&["both `eu.public.orders` and `us.public.orders`"]);
    }
    job.run("run", &["--once", "--set=tables.orders.from=eu.public.orders"]).assert_success();
    assert_eq!(ids_in(&job, "orders"), [1]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_mixed_topic_with_the_name_of_one_of_its_tables_is_still_sorted() {
    let canal = |db: &str, table: &str, id: i64| {
        let row = json!({"database": format!("{db}.public"), "table": table, "pkNames": ["id"], "type": "INSERT",
            "mysqlType": {"id": "int"}, "data": [{"id": id.to_string()}]});
        Message::without_key(row.to_string())
    };
    for (format, message) in [("debezium-json", event_in as fn(&str, &str, i64) -> Message), ("canal-json", canal)] {
        let topic = Topic::create("orders", 1);
        let job = job(&[&topic], format, "'*': {}");
        let db = topic.name().split('.').next().unwrap();
        for ids in [[1, 2], [3, 4]] {
            topic.produce([message(db, "people", ids[0]), message(db, "orders", ids[1])]);
            job.run_once().assert_success();
        }
        assert_eq!([ids_in(&job, "people"), ids_in(&job, "orders")], [[1, 3], [2, 4]], "{format}");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn what_the_first_rows_told_of_a_topic_holds_for_the_rest() {
    let shared = Topic::create("shared", 1);
    let rekeyed = Topic::create("rekeyed", 1);
    shared.produce([event("shared", 1), event("stranger", 2)]);
    rekeyed.produce([
        Message::without_key(r#"{"after":{"id":1},"op":"c"}"#),
        event("rekeyed", 2),
        Message::new(r#"{"id":3,"r":1}"#, r#"{"after":{"id":3,"r":1},"op":"c"}"#),
    ]);
    let job = job(&[&shared, &rekeyed], "debezium-json", "'*': {}");
    let log = job.run_once().assert_code(1).stderr;
    assert!(log.contains("is of `shop.public.stranger`") && log.contains(r#"has the key ["id", "r"]"#), "{log}");
    assert_eq!([ids_in(&job, "shared"), ids_in(&job, "rekeyed")], [vec![1], vec![1, 2]]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_without_keys_is_looked_at_again() {
    let topic = Topic::create("rows", 1);
    let job = job(&[&topic], "json", "rows: {}");
    topic.produce([Message::without_key(r#"{"id":1}"#)]);
    job.run_once().assert_error(&["key"]);
    topic.produce([row(2)]);
    job.run_once().assert_success();
    assert_eq!(ids_in(&job, "rows"), [1, 2]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_truncate_of_one_shard_deletes_no_other_shards_rows() {
    let first = Topic::create("part-1", 1);
    let second = Topic::create("part-2", 1);
    first.produce([event("part", 1)]);
    second.produce([event("part", 2)]);
    let job = job(&[&first, &second], "debezium-json, on-truncate: apply", "parts: {key: id, from: 'part-*'}");
    job.run_once().assert_success();
    first.produce([Message::without_key(r#"{"op":"t"}"#)]);
    job.run_once().assert_error(&["one of the source tables that the table merges"]);
    assert_eq!(ids_in(&job, "parts"), [1, 2]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_sink_says_that_it_starts_at_the_groups_offsets() {
    let topic = Topic::create("rows", 1);
    let source = format!("json, scan.startup.mode: group-offsets, properties.group.id: {}", topic.name());
    topic.produce([row(1)]);
    let [first, later] = [(); 2].map(|()| {
        let lake = Lake::from_topic(&topic, &source, "", "");
        let log = lake.run_once().assert_success().stderr;
        await_group_offsets(&lake, &topic, topic.name(), &[(0, 1)]);
        log
    });
    assert!(first.contains("a new sink starts at topic:") && first.contains("partition:0,offset:0"), "{first}");
    assert!(later.contains("starts at the group's offsets") && later.contains("partition:0,offset:1"), "{later}");
}

#[test]
#[ignore = "needs Kafka"]
fn a_recreated_topic_is_noticed_where_a_commit_marker_has_taken_the_last_messages_offset() {
    let topic = Topic::create("rows", 1);
    let lake = Lake::from_topic(&topic, "json", "", "");
    topic.produce([1, 2].map(row));
    lake.run_once().assert_success();
    topic.recreate();
    for id in [10, 11] {
        topic.transaction([row(id)]).commit();
        lake.run_once().assert_error(&["was recreated", "offset 1 holds no message"]);
    }
    assert_eq!(lake.ids(), [1, 2]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_merge_needs_a_stated_key_and_both_ways_to_state_one_work() {
    let [first, second, both] = ["orders_0", "orders_1", "orders"].map(|name| Topic::create(name, 1));
    first.produce([event("orders_0", 1), event("orders_0", 2)]);
    second.produce([event("orders_1", 1), event("orders_1", 2), Message::tombstone(r#"{"id":2}"#)]);
    both.produce([event_in("eu", "orders", 1), event_in("eu", "orders", 2), event_in("us", "orders", 1)]);
    let by_names = [
        "key: [source_database, source_schema, source_table, id]",
        "metadata: {source_database: source.database, source_schema: source.schema, source_table: source.table}",
    ];
    for (topics, from, apart) in [
        (&[&first, &second][..], "orders_*", ["key: [source_topic, id]", "metadata: {source_topic: topic}"]),
        (&[&both], "orders", by_names),
    ] {
        let job = |entry: &str| job(topics, "debezium-json", &format!("orders: {{from: '{from}', {entry}}}"));
        let unkeyed = job("");
        for _ in 0..2 {
            unkeyed.run_once().assert_error(&["the table merges", "`key: [id]`", apart[0], apart[1]]);
        }
        unkeyed.run("run", &["--once", "--set=tables.orders.key=id"]).assert_success();
        let apart = job(&apart.join(", "));
        apart.run_once().assert_success();
        assert_eq!(ids_in(&apart, "orders"), [1, 1, 2]);
    }
}

const MARK: &str = "__dbz__physicalTableIdentifier";

fn routed_key(db: &str, id: i64) -> String {
    json!({"id": id, MARK: db}).to_string()
}

fn routed(db: &str, op: &str, id: i64) -> Message {
    let side = if op == "d" { "before" } else { "after" };
    let event = json!({side: {"id": id, "db": db}, "source": {"db": db, "table": "t"}, "op": op});
    Message::new(routed_key(db, id), event.to_string())
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn the_routers_mark_keeps_shards_apart_in_every_sink() {
    let topic = Topic::create("t", 1);
    let source = format!("type: kafka, topic: {}, properties.bootstrap.servers: '{}'", topic.name(), topic.address());
    let replica = Replica::new(all_sinks(), &(source + ", format: debezium-json"), "t: {}");
    topic.produce([1, 2, 3].into_iter().flat_map(|id| [routed("east", "c", id), routed("west", "c", id)]));
    replica.run_once().assert_success();
    topic.produce([routed("east", "d", 1), routed("west", "d", 2), Message::tombstone(routed_key("east", 3))]);
    replica.run_once().assert_success();
    replica.assert_read(
        "t",
        &[(1, "west"), (2, "east"), (3, "west")].map(|(id, db)| json!({MARK: db, "id": id, "db": db})),
    );
    replica.run("verify", &[]).assert_success();
}

#[test]
#[ignore = "needs Kafka"]
fn a_table_that_was_written_without_the_routers_mark_stops_until_its_key_is_stated() {
    let topic = Topic::create("t", 1);
    let job = job(&[&topic], "debezium-json", "t: {}");
    topic.produce([Message::new(r#"{"id":1}"#, r#"{"after":{"id":1},"source":{"db":"east","table":"t"},"op":"c"}"#)]);
    job.run_once().assert_success();
    topic.produce([routed("east", "c", 2)]);
    job.run_once().assert_error(&["written without that mark", "`key: [id]`", &format!("`key: [id, {MARK}]`")]);
    job.run("run", &["--once", "--set=tables.t.key=id"]).assert_success();
    assert_eq!(ids_in(&job, "t"), [1, 2]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_router_that_gathers_tables_adds_no_key_column_and_a_second_mark_stops_the_table_in_every_run() {
    let topic = Topic::create("all", 1);
    let gathered = |server: &str, table: &str, id: i64| {
        let event = json!({"after": {"id": id}, "source": {"db": "shop", "table": table}, "op": "c"});
        Message::new(routed_key(&format!("{server}.shop.{table}"), id), event.to_string())
    };
    let found = job(&[&topic], "debezium-json", "'*': {}");
    // This table is stored without the mark before any message has one.
    let unmarked = json!({"after": {"id": 1}, "source": {"db": "shop", "table": "people"}, "op": "c"});
    topic.produce([Message::new(r#"{"id":1}"#, unmarked.to_string()), gathered("east", "orders", 1)]);
    found.run_once().assert_success();
    topic.produce([gathered("east", "people", 2)]);
    found.run_once().assert_success();
    assert_eq!(ids_in(&found, "people"), [1, 2]);
    assert_eq!(json_lines(&found.run("read", &["--table", "orders"]).assert_success().stdout), [json!({"id": 1})]);

    topic.produce([gathered("west", "orders", 2)]);
    let ways = ["merges `east.shop.orders` and `west.shop.orders`", "`key: [id]`", &format!("`key: [{MARK}, id]`")];
    for _ in 0..2 {
        found.run_once().assert_error(&ways);
    }
    found.run("run", &["--once", "--set=tables.orders.key=id"]).assert_success();
    assert_eq!(ids_in(&found, "orders"), [1, 2]);
    topic.produce([gathered("west", "orders", 1)]);
    let apart = job(&[&topic], "debezium-json", &format!("orders: {{key: [{MARK}, id]}}"));
    apart.run_once().assert_success();
    assert_eq!(ids_in(&apart, "orders"), [1, 1, 2]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_table_follows_its_from_to_another_topic_and_is_then_bound_to_that_source_table() {
    let [old, new] = ["orders", "orders_v2"].map(|name| Topic::create(name, 1));
    let job = job(&[&old], "debezium-json", &format!("orders: {{from: {}}}", old.name()));
    old.produce([event("orders", 1)]);
    job.run_once().assert_success();
    let [topic, from] = ["source.topic", "tables.orders.from"].map(|key| format!("--set={key}={}", new.name()));
    new.produce([event("orders_v2", 2)]);
    job.run("run", &["--once", &topic, &from]).assert_success();
    assert_eq!(ids_in(&job, "orders"), [1, 2]);
    new.produce([event("orders_v3", 2)]);
    job.run("run", &["--once", &topic, &from]).assert_error(&["`shop.public.orders_v2` and `shop.public.orders_v3`"]);
}
