//! Imported jobs run, and write the rows that the old job's query describes.

use serde_json::{Value, json};

use super::{STREAMER, folder, import};
use crate::support::{
    hbase::{Cluster, Tables},
    job::Job,
    kafka::{Message, Topic},
};

/// A Debezium event whose message key is the row's `id`.
fn event(op: &str, table: &str, row: Value) -> Message {
    let key = json!({"id": row["id"]}).to_string();
    let (before, after) = if op == "d" { (row, Value::Null) } else { (Value::Null, row) };
    let source = json!({"db": "public", "table": table});
    Message::new(key, json!({"op": op, "before": before, "after": after, "source": source}).to_string())
}

#[test]
fn a_streamer_job_gives_the_rows_of_its_query() {
    let job = folder(&STREAMER, |text| text);
    import(&job, &STREAMER).assert_success();
    let trip = |id: i64, version: i64, city: &str, fare: f64| {
        json!({"id": id, "version": version, "city": city, "fare": fare, "card": "4111", "other": 1}).to_string() + "\n"
    };
    job.write("in/trips/1.json", [trip(1, 1, "oslo", 5.5), trip(2, 2, "rome", 7.5), trip(3, 1, "rome", 0.0)].concat());
    job.run_once().assert_success();
    job.write("in/trips/2.json", [trip(1, 2, "bern", 6.5), trip(2, 1, "rome", 1.5)].concat());
    job.run_once().assert_success();
    let expected = [
        json!({"trip_id": 1, "version": 2, "city": "BERN", "fare": 6.5}),
        json!({"trip_id": 2, "version": 2, "city": "ROME", "fare": 7.5}),
    ];
    assert_eq!(job.read("hudi", "trips"), expected);
}

#[test]
fn a_table_without_a_key_keeps_every_row_if_the_old_job_appends() {
    let script = "CREATE TABLE clicks (page STRING, ts INT)
            WITH ('connector' = 'filesystem', 'path' = 'in/clicks', 'format' = 'json');
        CREATE TABLE lake (page STRING, ts INT) PARTITIONED BY (page)
            WITH ('connector' = 'hudi', 'path' = 'lake', 'write.operation' = 'insert');
        INSERT INTO lake SELECT * FROM clicks WHERE ts > 0;";
    let job = Job::new("");
    for (old, new) in [("'insert'", "'upsert'"), ("'json'", "'debezium-json'")] {
        job.write("job.sql", script.replace(old, new));
        let refused = import(&job, &["job.sql"]).assert_code(2);
        assert!(refused.stderr.contains("`lake` is left out: it has no "), "{refused:?}");
    }
    job.write("job.sql", script.replace("'filesystem', 'path' = 'in/clicks'", "'kafka', 'topic' = 'clicks'"));
    let refused = import(&job, &["job.sql"]).assert_code(2);
    assert!(refused.stderr.contains("with a filter and no key"), "{refused:?}");
    job.write("job.sql", script);
    import(&job, &["job.sql"]).assert_success();
    job.write("in/clicks/1.json", [2, 2, 0, 1].map(|ts| json!({"page": "a", "ts": ts}).to_string() + "\n").concat());
    job.run_once().assert_success();
    let mut times: Vec<_> = job.read("hudi", "clicks").iter().map(|row| row["ts"].as_i64().unwrap()).collect();
    times.sort_unstable();
    assert_eq!(times, [1, 2, 2]);
}

#[test]
#[ignore = "needs Kafka and HBase"]
fn a_flink_job_gives_each_sink_the_rows_of_its_query() {
    let topic = Topic::create("orders", 1);
    let order = |id: i64, tenant: &str, quantity: i64| {
        json!({
            "id": id, "tenant": tenant, "email": "ABC", "quantity": quantity, "price": "2.50",
            "created_at": "2025-03-01T20:00:00Z", "undeclared": 1,
        })
    };
    let changes = [("c", 1, "a", 1), ("c", 2, "test", 1), ("c", 3, "b", 1), ("c", 4, "c", 1)];
    let later = [("u", 1, "a", 3), ("u", 3, "b", 0), ("d", 4, "c", 1)];
    topic.produce(
        [&changes[..], &later]
            .concat()
            .into_iter()
            .map(|(op, id, tenant, n)| event(op, "orders", order(id, tenant, n))),
    );
    let cluster = Cluster::shared();
    let tables = Tables::on(&cluster);
    let serving = tables.get("orders");
    let job = folder(&["shop.sql"], |text| {
        let text = text.replace("shop.public.orders", topic.name()).replace("localhost:9092", topic.address());
        text.replace("localhost:2181", cluster.zookeeper()).replace("'serving_orders'", &format!("'{}'", serving.name))
    });
    import(&job, &["shop.sql"]).assert_success();
    job.run("run", &["--once", "--set", "sinks.hbase.create-table=true"]).assert_success();

    // The SHA-256 of `abc`, and the day in Shanghai.
    let email = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let expected = json!({"id": 1, "customer": "a", "email": email, "total": "7.50", "day": "2025-03-02"});
    assert_eq!(job.read("hudi", "orders"), [expected]);
    let row =
        |id: i64, tenant: &str, amount: i64| json!({"id": id, "tenant": tenant, "amount": amount, "email": "ABC"});
    let columns = [("id", "bigint"), ("tenant", "string"), ("amount", "bigint"), ("email", "string")];
    assert_eq!(serving.rows(&columns), [row(1, "a", 3), row(2, "test", 1), row(3, "b", 0)]);
    let cells: Vec<_> = serving.cells().into_iter().take(3).map(|cell| cell.column).collect();
    assert_eq!(cells, ["d:amount", "d:tenant", "x:email"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_pipeline_follows_its_transforms_and_routes() {
    let orders = Topic::create("orders", 1);
    let order = |id: i64, status: &str| event("c", "orders", json!({"id": id, "status": status, "quantity": 1}));
    orders.produce([order(1, "paid"), order(2, "draft")]);
    let _others = ["items_0", "items_1", "users", "tmp_1"].map(|table| {
        let topic = orders.sibling(table, 1);
        topic.produce([event("c", table, json!({"id": 1, "name": "a", "note": "b"}))]);
        topic
    });
    let variables =
        vec![("DEBEZIUM_TOPIC_PREFIX", orders.prefix().into()), ("KAFKA_BOOTSTRAP_SERVERS", orders.address().into())];
    let job = folder(&["pipeline.yaml"], |text| text.replace("shop.", "public.")).with_variables(variables);
    import(&job, &["pipeline.yaml"]).assert_success();
    job.run_once().assert_success();

    assert_eq!(job.read("hudi", "orders"), [json!({"id": 1, "status": "paid", "quantity": 1, "stage": "PAID"})]);
    let item = |shard: &str| json!({"shard": shard, "id": 1, "title": "a"});
    let mut items = job.read("hudi", "items");
    items.sort_by_key(|item| item["shard"].to_string());
    assert_eq!(items, [item("items_0"), item("items_1")]);
    assert_eq!(job.read("hudi", "users"), [json!({"id": 1, "name": "a", "note": "b"})]);
    let exists = |folder: &str| job.path("lake").join(folder).exists();
    assert_eq!(["ods/items", "public/users", "public/items_0", "public/tmp_1"].map(exists), [true, true, false, false]);
}
