//! Plain Avro from an independent producer, with its schemas in a real registry.

use std::{net::TcpListener, process::Command};

use serde_json::{Value, json};

use super::{assert_nested, one_sink};
use crate::{
    conformance::{Replica, Subject, all_sinks},
    support::{
        kafka::{Message, Topic},
        process::{self, Signal},
        project_path, python,
        registry::{self, Gate},
    },
};

/// Keys and values: two schemas that share a reference, in turn, and then a tombstone.
fn orders(topic: &Topic) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
    let _permit = registry::Permit::take();
    let mut command = Command::new(python::tool("python"));
    command.arg(project_path("tests/formats/avro_orders.py")).args([&registry::url(), topic.name()]);
    super::keys_and_values(&process::run(&mut command).assert_success().stdout)
}

fn filled_topic() -> Topic {
    let topic = Topic::create("orders", 1);
    topic.produce(orders(&topic).into_iter().map(|(key, value)| match value {
        Some(value) => Message::new(key, value),
        None => Message::tombstone(key),
    }));
    topic
}

fn expected() -> Vec<Value> {
    let order = |id: i64| {
        json!({"id": id, "price": "-9999999999999999999999999999.9999999999", "day": "0001-01-01",
               "at": "1969-12-31T23:59:59.999999Z", "address": {"city": "Zürich"}})
    };
    super::changed(&[1, 3, 4].map(order), [(1, "note", json!("new")), (1, "address", json!(null))])
}

fn replica(sinks: Vec<Box<dyn Subject>>, topic: &Topic, url: &str) -> Replica {
    Replica::from_topic(sinks, topic, &format!("avro-confluent, avro-confluent.url: '{url}'"), "")
}

#[test]
#[ignore = "needs Kafka, the registry and every sink's server"]
fn schemas_with_references_change_within_a_batch_and_the_key_comes_from_the_message_key() {
    let topic = filled_topic();
    let replica = replica(all_sinks(), &topic, &registry::url());
    replica.run_once().assert_success();
    assert_nested(&replica, "t", &expected());
}

#[test]
#[ignore = "needs Kafka and the registry"]
fn a_header_may_name_the_schema_by_its_guid() {
    let topic = Topic::create("orders", 1);
    let gate = Gate::open(&[]);
    let guid = |framed: &[u8]| [&[1][..], &[0; 12], &framed[1..5]].concat();
    topic.produce(orders(&topic).into_iter().map(|(key, value)| {
        let message = match value {
            Some(value) => Message::new(&key[5..], &value[5..]).header("__value_schema_id", guid(&value)),
            None => Message::tombstone(&key[5..]),
        };
        message.header("__key_schema_id", guid(&key))
    }));
    let replica = replica(one_sink(), &topic, &format!("http://{}", gate.address));
    replica.run_once().assert_success();
    replica.assert_read("t", &expected());
}

#[test]
#[ignore = "needs Kafka and the registry"]
fn an_outage_of_the_registry_is_waited_out_and_only_an_unknown_schema_is_a_bad_record() {
    let topic = filled_topic();
    let gate = Gate::open(&[]);
    topic.produce([Message::without_key([0, 0x7f, 0, 0, 0, 2]), Message::without_key("{}")]);
    let replica = replica(one_sink(), &topic, &format!("http://{}", gate.address));
    let settings = ["--set=on-bad-record=dead-letter", "--set=dead-letters.max-percent=100", "--set=tables.t.key=id"];
    gate.set_down(true);
    replica.run("run", &[&settings[..], &["--once"]].concat()).assert_error(&["the schema registry at", "503"]);
    let mut job = replica.spawn(&settings);
    job.wait_for_log("retrying until it is back");
    gate.set_down(false);
    job.wait_until("the rows", || replica.count("t") == 3);
    assert_eq!(job.stop(Signal::TERM).assert_success().stderr.matches("retrying").count(), 1);
    replica.run("run", &[&settings[..], &["--once"]].concat()).assert_success();
    replica.assert_read("t", &expected());
    let letters = super::cases::dead_letters(&replica);
    assert!(
        letters.len() == 2 && letters[0].contains("has no schema 2130706432") && letters[1].contains("does not start"),
        "{letters:?}"
    );
}

#[test]
#[ignore = "needs Kafka and the registry"]
fn credentials_are_sent_and_never_printed_and_a_second_url_stands_in() {
    let topic = filled_topic();
    let gate = Gate::open(&["Basic YXBwOnMzY3IzdC1wdw==", "Bearer s3cr3t-token"]);
    // Bound and closed again, so that the port is ours and nothing listens on it.
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (setting, is_admitted) in [
        ("basic-auth.user-info=app:s3cr3t-pw".to_owned(), true),
        ("bearer-auth.token=s3cr3t-token".to_owned(), true),
        (format!("url=http://app:s3cr3t-pw@{}", gate.address), true),
        ("basic-auth.user-info=app:s3cr3t-wrong".to_owned(), false),
        (format!("url=http://app:s3cr3t-wrong@{}", gate.address), false),
    ] {
        let replica = replica(one_sink(), &topic, &format!("http://{closed},http://{}", gate.address));
        let setting = format!("--set=source.avro-confluent.{setting}");
        let run = replica.run("run", &["--once", &setting]);
        let shown = replica.run("show", &[&setting]).assert_success();
        assert!(!run.stderr.contains("s3cr3t") && !shown.stdout.contains("s3cr3t"), "{}{}", run.stderr, shown.stdout);
        match is_admitted {
            true => assert!(run.assert_success().stderr.contains("5 changes")),
            false => run.assert_error(&["refuses the job: 401"]),
        }
    }
    replica(one_sink(), &topic, &format!("{}/wrong", registry::url()))
        .run_once()
        .assert_error(&["404", "check the format's `url`"]);
}

#[test]
#[ignore = "needs Kafka and the registry"]
fn validate_asks_the_registry_even_if_the_topic_is_empty() {
    let topic = Topic::create("orders", 1);
    let gate = Gate::open(&["Bearer right"]);
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let guarded = format!("http://{}", gate.address);
    let real = registry::url();
    for (url, token, code, said) in [
        (guarded.clone(), "right", 0, "no problems"),
        (guarded, "wrong", 1, "refuses the job: 401"),
        (format!("{real}/wrong"), "right", 1, "check the format's `url`"),
        (format!("{real},http://{closed}"), "right", 1, "cannot reach the schema registry"),
    ] {
        let reference = "--set=source.avro-confluent.bearer-auth.token=${env:REGISTRY_TOKEN}";
        let replica = replica(one_sink(), &topic, &url);
        let mut validate = replica.command("validate", &["--connect", "--set=tables.t.key=id", reference]);
        let checked = crate::support::process::run(validate.env("REGISTRY_TOKEN", token));
        assert!(checked.code == Some(code) && checked.stdout.contains(said), "{url}: {}", checked.stdout);
    }
}

#[test]
#[ignore = "needs Kafka and the registry"]
fn a_registry_behind_tls_is_read_once_its_certificate_is_trusted() {
    let topic = filled_topic();
    let folder = tempfile::tempdir().unwrap();
    let [its_own, another] = ["own.pem", "another.pem"].map(|name| folder.path().join(name));
    let [gate, _] = [&its_own, &another].map(|certificate| Gate::with_tls(certificate));
    let replica = replica(one_sink(), &topic, &format!("https://{}", gate.address));
    let trusting = |certificate, subcommand, argument| {
        process::run(replica.command(subcommand, &[argument]).env("SSL_CERT_FILE", certificate))
    };
    let refused = trusting(&another, "validate", "--connect").assert_code(1).stdout;
    assert!(refused.contains("invalid peer certificate") && refused.contains("SSL_CERT_FILE"), "{refused}");
    trusting(&its_own, "run", "--once").assert_success();
    replica.assert_read("t", &expected());
}
