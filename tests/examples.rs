//! The examples do what the README says.

use std::fs;

use serde_json::Value;

use crate::support::{
    job::Job,
    kafka::{Message, Topic},
    orders, project_path,
    rows::assert_same,
};

fn example(name: &str) -> String {
    fs::read_to_string(project_path("examples").join(name)).unwrap()
}

fn expected() -> Vec<Value> {
    let mut rows = orders::table(500, 1);
    for row in &mut rows {
        row["price"] = format!("{:.2}", row["price"].as_f64().unwrap()).into();
        let id = row["id"].as_i64().unwrap();
        row["created_at"] = format!("{}T00:{:02}:{:02}Z", row["day"].as_str().unwrap(), id / 60, id % 60).into();
    }
    rows
}

#[test]
fn the_quick_start_ends_with_a_read_command_that_gives_the_rows() {
    let job = Job::new(&example("quickstart.yaml"));
    job.write("orders.changes.jsonl", example("orders.changes.jsonl"));
    let log = job.run_once().assert_success().stderr;
    assert!(log.contains("inferred id bigint, customer_id bigint, sku string"), "{log}");
    assert!(
        log.contains("500 changes in 1 commit") && log.ends_with("read job.yaml --sink lake --table orders\n"),
        "{log}"
    );
    assert_same(job.read("lake", "orders"), &expected(), "read");
}

#[test]
#[ignore = "needs Kafka"]
fn the_kafka_example_gives_the_same_rows() {
    let topic = Topic::create("orders", 1);
    topic.produce(example("orders.changes.jsonl").lines().map(Message::without_key));
    let job = Job::new(
        &example("kafka.yaml").replace("localhost:9092", topic.address()).replace("shop.public.orders", topic.name()),
    );
    job.run_once().assert_success();
    assert_same(job.read("lake", "orders"), &expected(), "read");
}
