//! The config commands that reach a cluster.

use super::{KAFKA_JOB, json_list};
use crate::support::{
    job::Job,
    kafka::{Message, Topic},
};

#[test]
#[ignore = "needs Kafka"]
fn connect_and_advise_ask_the_broker_and_leave_no_trace() {
    let topic = Topic::create("orders", 2);
    topic.produce(
        (0..400).map(|index| Message::new((index % 100).to_string(), format!(r#"{{"id": {}}}"#, index % 100))),
    );
    let config = KAFKA_JOB.replace("127.0.0.1:9092", topic.address()).replace("debezium-json", "json");
    let job = Job::new(&format!("{}name: {}", config.replace("shop.public.orders", topic.name()), topic.name()));

    job.run("validate", &["--connect", "--strict"]).assert_success();
    let missing = job.run("validate", &["--connect", "--format=json", "--set=source.topic=absent.orders"]);
    let found = json_list(&missing.assert_code(1));
    assert_eq!([&found[0]["code"], &found[0]["key"]], ["connection-check", "source"]);
    assert!(found[0]["message"].as_str().unwrap().contains("absent.orders"), "{found:?}");

    let advice = job.run("advise", &[]).assert_success().stdout;
    assert!(advice.starts_with("# orders: 800 B in all, 8 B a record, 75% updates\n"), "{advice}");
    assert!(topic.committed_offsets(&format!("anabranch-{}", topic.name())).is_empty() && !job.path("lake").exists());
}
