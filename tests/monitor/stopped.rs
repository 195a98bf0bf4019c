//! A table that is not kept equal to its source shows wherever someone may look.

use std::fs;

use serde_json::{Value, json};

use super::{Served, get, in_state, of_sink};
use crate::{
    streams::message,
    support::{
        job::Job,
        kafka::{self, Message, Topic},
        lake::Lake,
        process::Signal,
        prometheus::Prometheus,
        proxy::Proxy,
        rows::upsert,
        wait,
    },
};

const NO_KEY: &str = "the source names no key";

/// Takes every sibling of `topic`, with the key of its messages.
fn job_of_pattern(topic: &Topic) -> Job {
    Job::new(&format!(
        "state: ./state\nsource: {{type: kafka, topic-pattern: '{}\\..*', properties.bootstrap.servers: '{}', \
         scan.topic-partition-discovery.interval: 100ms, properties.heartbeat.interval.ms: 300, format: debezium-json}}\n\
         tables: {{'*': {{}}}}\nsinks: {{lake: {{type: hudi, path: './lake/${{table}}', commit-interval: 20ms}}}}",
        topic.prefix(),
        kafka::address()
    ))
}

fn add_keyless_topic(sibling: &Topic) -> Topic {
    let topic = sibling.sibling("keyless", 1);
    topic.produce([Message::without_key(upsert(json!({"v": 1})).to_string())]);
    topic
}

fn status(job: &Job, arguments: &[&str]) -> Value {
    let finished = job.run("status", &[arguments, &["--format=json"]].concat());
    finished.stdout.parse().unwrap_or_default()
}

#[track_caller]
fn assert_serves_the_refusal(served: &mut Served) {
    let is_named = |(code, text): (u16, String)| {
        code == 503 && text.contains("sink lake, table keyless: failed: ") && text.contains(NO_KEY)
    };
    served.job.wait_until("the refusal in /readyz", || is_named(get(&served.address, "/readyz")));
    served.await_metric(r#"anabranch_table_state{sink="lake",table="keyless",state="failed"}"#, |value| value == 1.0);
}

#[test]
#[ignore = "needs Kafka and Prometheus"]
fn a_table_that_a_pattern_matches_and_the_job_refuses_is_seen_until_the_hint_is_followed() {
    let good = Topic::create("t", 1);
    good.produce([message(1, 1)]);
    let job = job_of_pattern(&good);
    let mut served = Served::start(&job, &[]);
    served.await_metric(&of_sink("changes_committed_total", "lake"), |changes| changes == 1.0);
    assert_eq!(served.get("/readyz").0, 200);

    let keyless = add_keyless_topic(&good);
    assert_serves_the_refusal(&mut served);
    let page: Value = served.get("/page/data.json").1.parse().unwrap();
    assert_eq!([&page["tables"][1]["table"], &page["tables"][1]["state"]], ["keyless", "failed"]);
    assert!(page["tables"][1]["last_error"]["hint"].as_str().unwrap().contains(NO_KEY));
    let prometheus = Prometheus::scraping(&served.address);
    served.job.wait_until("the alert", || prometheus.alerts() == ["AnabranchTableFailed"]);

    served.job.wait_until("both states", || status(&job, &[])["summary"] == json!({"failed": 1, "running": 1}));
    let text = job.run("status", &["--check"]).assert_code(1).stdout;
    let start =
        "Job anabranch is running. Tables: 1 failed, 1 running.\n\nsink lake, table keyless\n  state      failed\n";
    assert!(text.starts_with(start) && text.contains(&format!("  hint       {NO_KEY}")), "{text}");
    job.run("status", &["--check", "--table=t"]).assert_success();
    assert_eq!(job.run("validate", &["--connect"]).assert_code(1).stdout.matches(NO_KEY).count(), 1);
    let verified = job.run("verify", &[]);
    assert!(verified.stdout.contains("table t: 1 row equal"), "{verified:?}");
    verified.assert_error(&["not replicated", keyless.name(), NO_KEY]);
    job.run("read", &["--table=keyless"]).assert_error(&[NO_KEY]);
    served.job.stop(Signal::TERM).assert_code(1);

    let only_the_good = format!("--set=source.topic-pattern={}", good.name());
    for way_out in ["--set=tables.*.except=keyless", &only_the_good, "--set=tables.keyless.key=v"] {
        job.run("run", &["--once", way_out]).assert_success();
        for command in [&["status", "--check"][..], &["verify"], &["validate", "--connect", "--strict"]] {
            let finished = job.run(command[0], &[&command[1..], &[way_out]].concat());
            assert_eq!(finished.code, Some(0), "{command:?} {way_out}: {finished:?}");
        }
    }
    assert_eq!(status(&job, &["--set=tables.keyless.key=v"])["summary"], json!({"ended": 2}));
}

#[test]
#[ignore = "needs Kafka"]
fn every_shard_and_every_worker_shows_a_refused_table() {
    let good = Topic::create("t", 2);
    good.produce([message(1, 1)]);
    let _keyless = add_keyless_topic(&good);
    let group = format!("--set=cluster.group={}", good.prefix());
    for (processes, of_status) in [(["--shard=0/2", "--shard=1/2"], &[][..]), ([&*group, &*group], &[&*group][..])] {
        let job = job_of_pattern(&good);
        let mut processes = processes.map(|argument| Served::start(&job, &[argument]));
        processes.iter_mut().for_each(assert_serves_the_refusal);
        wait::until("the whole job's status", || {
            let status = status(&job, of_status);
            status["processes"] == 2 && status["summary"] == json!({"failed": 1, "running": 1})
        });
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_table_whose_name_another_has_is_shown_apart_from_that_one() {
    let first = Topic::create("t", 1);
    first.produce([message(1, 1)]);
    let job = job_of_pattern(&first);
    job.run_once().assert_success();
    let second = first.sibling("archive.t", 1);
    second.produce([message(2, 2)]);
    job.run_once().assert_error(&["its name `t` is that of"]);
    let tables = status(&job, &[])["tables"].take();
    assert_eq!([&tables[0]["table"], &tables[0]["state"]], ["t", "ended"]);
    assert_eq!([&tables[1]["table"], &tables[1]["state"]], [&format!("t from {}", second.name()), "failed"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_with_only_bad_records_is_a_failed_table_until_one_can_be_decoded() {
    let good = Topic::create("t", 1);
    good.produce([message(1, 1)]);
    let other = good.sibling("other", 1);
    other.produce([Message::new("{\"id\": 2}", "not JSON")]);
    let job = job_of_pattern(&good);
    let cause = format!("has only bad records: topic {}, partition 0, offset 0: ", other.name());
    for _ in 0..2 {
        job.run_once().assert_error(&[&cause, "`format`", "`except`"]);
    }
    assert_eq!(status(&job, &[])["summary"], json!({"failed": 1, "ended": 1}));
    job.run("verify", &[]).assert_error(&[&cause]);
    job.run("run", &["--once", "--set=tables.other.from=other"]).assert_error(&[&cause, "`from`"]);
    job.run("run", &["--once", "--set=tables.*.except=other"]).assert_success();

    let mut served = Served::start(&job, &["--set=on-bad-record=dead-letter"]);
    served.job.wait_until("the cause", || get(&served.address, "/readyz").1.contains(&cause));
    other.produce([message(3, 3)]);
    served.await_metric(r#"anabranch_changes_committed_total{sink="lake",table="other"}"#, |changes| changes == 1.0);
    assert_eq!(served.get("/readyz").0, 200);
    assert_eq!(served.job.stop(Signal::TERM).assert_success().stderr.matches(&cause).count(), 1);
}

#[test]
#[ignore = "needs Kafka"]
fn a_search_for_new_tables_that_fails_shows_under_its_pattern_until_it_works() {
    let first = Topic::create("t", 1);
    first.produce([message(1, 1)]);
    let job = job_of_pattern(&first);
    let mut served = Served::start(&job, &[]);
    served.job.wait_until("readiness", || get(&served.address, "/readyz").0 == 200);
    // The job cannot record the next table.
    let register = job.path("state/anabranch/tables.json");
    fs::remove_file(&register).unwrap();
    fs::create_dir(&register).unwrap();
    let second = first.sibling("second", 1);
    second.produce([message(2, 2)]);
    let line = "sink lake, table *: retrying: looking for new tables: ";
    served.job.wait_until(line, || get(&served.address, "/readyz").1.contains(line));

    fs::remove_dir(&register).unwrap();
    served.await_metric(r#"anabranch_changes_committed_total{sink="lake",table="second"}"#, |changes| changes == 1.0);
    assert_eq!(served.get("/readyz").0, 200);
}

#[test]
#[ignore = "needs Prometheus"]
fn a_job_that_cannot_reach_its_source_shows_its_pattern_and_meets_an_alert() {
    let silent = Proxy::start();
    let job = Job::new(&format!(
        "source: {{type: kudu, masters: '{}'}}\ntables: {{'*': {{}}}}\nsinks: {{lake: {{type: hudi, path: './${{table}}'}}}}",
        silent.address()
    ));
    let mut served = Served::start(&job, &[]);
    served.job.wait_until("the pattern", || get(&served.address, "/readyz").1.contains("sink lake, table *: "));
    let prometheus = Prometheus::scraping(&served.address);
    let expected = ["AnabranchJobNotStarted", "AnabranchSinkUnavailable"];
    served.job.wait_until("the alerts", || prometheus.alerts() == expected);
}

#[test]
#[ignore = "needs Prometheus"]
fn a_table_whose_sync_to_the_metastore_fails_is_degraded_and_still_written() {
    let silent = Proxy::start();
    let sink = format!("commit-interval: 10ms, hive_sync.metastore.uris: 'thrift://{}'", silent.address());
    let lake = Lake::from_files("json", "", &sink);
    let state = "--set=state=state";
    lake.add(&[json!({"id": 1})]);
    let mut served = Served::start(&lake, &[state]);
    served.await_metric(&in_state("lake", "degraded"), |value| value == 1.0);
    lake.add(&[json!({"id": 2})]);
    served.await_metric(&of_sink("changes_committed_total", "lake"), |changes| changes == 2.0);

    let cause = "not synced to the metastore: ";
    let (code, text) = served.get("/readyz");
    assert!(code == 503 && text.starts_with(&format!("sink lake, table t: degraded: {cause}")), "{text}");
    assert!(served.metric(&of_sink("errors_total", "lake")) >= Some(1.0));
    let page: Value = served.get("/page/data.json").1.parse().unwrap();
    assert_eq!([&page["sinks"][0]["state"], &page["tables"][0]["state"]], ["degraded"; 2]);
    served.job.wait_until("the state", || status(&lake, &[state])["tables"][0]["state"] == "degraded");
    assert!(lake.run("status", &[state, "--check"]).assert_code(1).stdout.contains(cause));
    let prometheus = Prometheus::scraping(&served.address);
    served.job.wait_until("the alert", || prometheus.alerts() == ["AnabranchTableDegraded"]);
}
