//! `/metrics`, and the dashboard and alerts that are made from it.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};

use super::{Served, get, in_state, of_sink};
use crate::{
    conformance::{Replica, all_sinks},
    streams::message,
    support::{
        hbase::{Cluster, Tables},
        job::Job,
        kafka::{Message, Topic},
        lake::Lake,
        process::Signal,
        project_path,
        prometheus::Prometheus,
        rows::upsert,
        wait,
    },
};

fn shipped(name: &str) -> String {
    fs::read_to_string(project_path("monitoring").join(name)).unwrap()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    words.filter(|word| word.starts_with("anabranch_") || word.starts_with("process_")).collect()
}

/// The dashboard's queries, and each metric that it or an alert names. Only a database has the figures of a backlog.
pub(crate) fn shipped_queries(are_of_backlog: bool) -> Vec<String> {
    let dashboard = shipped("grafana-dashboard.json");
    let alerts = shipped("alerts.yml");
    let panels = dashboard.parse::<Value>().unwrap()["panels"].take();
    let queries = panels.as_array().unwrap().iter().map(|panel| panel["targets"][0]["expr"].as_str().unwrap());
    let filled = queries.chain(metric_names(&dashboard)).chain(metric_names(&alerts)).map(|query| {
        let query =
            ["$instance", "$sink", "$table"].iter().fold(query.to_owned(), |text, name| text.replace(name, ".*"));
        query.replace("$__rate_interval", "1m")
    });
    let is_of_backlog = |query: &str| query.contains("_retained_log_") || query.contains("_journal_");
    filled.filter(|query| is_of_backlog(query) == are_of_backlog).collect()
}

#[track_caller]
pub(crate) fn assert_metrics_are_documented(served: &Served) {
    let exported = served.get("/metrics").1;
    let manual = fs::read_to_string(project_path("docs/operations/monitoring.md")).unwrap();
    for family in exported.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{family}")), "docs/operations/monitoring.md lacks {family}");
    }
}

#[test]
#[ignore = "needs Kafka, Prometheus and every sink's server"]
fn every_sink_has_its_figures_and_prometheus_answers_every_panel_and_alert() {
    let topic = Topic::create_with("t", 1, &[("retention.ms", "36000000")]);
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id]");
    topic.produce((0..250).map(|id| message(id, "twelve bytes")).chain([Message::without_key("not JSON")]));
    // Hudi stays behind, so that there is a lag to show.
    let settings = ["--set=on-bad-record=dead-letter", "--set=sinks.hudi.commit-interval=1h"];
    let mut served = Served::start(&replica, &settings);
    let prometheus = Prometheus::scraping(&served.address);
    for sink in ["hbase", "kudu"] {
        served.await_metric(&of_sink("dead_letters_total", sink), |letters| letters == 1.0);
        served.await_metric(&of_sink("lag_records", sink), |records| records == 0.0);
        let value = |name| served.metric(&of_sink(name, sink)).unwrap();
        assert_eq!(
            ["changes_committed_total", "changes_waiting", "changes_failed_total"].map(value),
            [250.0, 0.0, 0.0]
        );
        assert!((250.0 * 20.0..250.0 * 30.0).contains(&value("written_bytes_total")));
        assert!(value("flushes_total") >= 3.0, "100 rows fill a buffer of {sink}");
        assert_eq!(value("latency_seconds_count"), value("commits_total"));
    }
    served.await_metric(&of_sink("lag_seconds", "hudi"), |seconds| seconds >= 1.0);
    served.await_metric(&of_sink("changes_waiting", "hudi"), |changes| changes == 250.0);
    let value = |name| served.metric(&of_sink(name, "hudi")).unwrap();
    assert_eq!(["changes_written_total", "changes_committed_total", "lag_records"].map(value), [250.0, 0.0, 251.0]);
    assert!((35_000.0..36_000.0).contains(&value("headroom_seconds")) && value("buffer_bytes") > 0.0);
    served.await_metric("anabranch_readers", |readers| readers == 1.0);

    for query in shipped_queries(false) {
        served.job.wait_until(&query, || !prometheus.query(&query).is_empty());
    }
    assert_metrics_are_documented(&served);
}

#[test]
#[ignore = "needs Kafka and Prometheus"]
fn a_healthy_job_meets_no_alert_and_a_refusal_and_an_end_meet_theirs() {
    let topic = Topic::create("t", 1);
    let lake = Lake::from_topic(&topic, "debezium-json", "columns: {n: int}", "commit-interval: 10ms");
    let mut served = Served::start(&lake, &["--set=state=state", "--set=on-bad-record=dead-letter"]);
    let prometheus = Prometheus::scraping(&served.address);
    topic.produce([message(1, 1)]);
    served.job.wait_until("a scrape", || !prometheus.query("anabranch_changes_committed_total == 1").is_empty());
    served.job.wait_until("no alert", || prometheus.alerts().is_empty());

    // The sink cannot know a value that a new row leaves out.
    let left_out = json!({"id": 2, "text": "__debezium_unavailable_value"});
    topic.produce([Message::without_key(upsert(left_out).to_string())]);
    let refused = ["AnabranchDeadLetters", "AnabranchWritesFailing"];
    served.job.wait_until("alerts of a refusal", || prometheus.alerts() == refused);

    served.job.stop(Signal::TERM).assert_success();
    wait::until("an alert of the end", || prometheus.alerts().contains(&"AnabranchJobDown".into()));
}

#[test]
#[ignore = "needs Kafka and Prometheus"]
fn a_sink_that_has_failed_meets_the_alerts_of_that_and_of_its_lag() {
    let topic = Topic::create_with("t", 1, &[("retention.ms", "18000000")]);
    let lake = Lake::from_topic(&topic, "debezium-json", "", "commit-interval: 10ms");
    topic.produce([message(1, 1).timestamp(jiff::Timestamp::now().as_millisecond() - 10_000_000)]);
    let broken = ["type=hudi", "path=copy", "hoodie.datasource.write.partitionpath.field=absent"];
    let broken = broken.map(|setting| format!("--set=sinks.copy.{setting}"));
    let mut served = Served::start(&lake, &broken.each_ref().map(String::as_str));
    let prometheus = Prometheus::scraping(&served.address);
    let expected = ["AnabranchHeadroomLow", "AnabranchSinkBehind", "AnabranchTableFailed"];
    // The sound sink is as far behind until its first commit has been measured.
    served.job.wait_until("the alerts of one sink alone", || {
        prometheus.alerts() == expected && prometheus.query(r#"ALERTS{sink="lake"}"#).is_empty()
    });
}

#[test]
#[ignore = "needs Prometheus"]
fn a_name_reaches_prometheus_as_it_is() {
    let name = "a \"quoted\\\", {name}";
    let lake = Lake::from_files("json", "", "");
    let mut served = Served::start(&lake, &[&format!("--set=name={name}")]);
    let prometheus = Prometheus::scraping(&served.address);
    let query = "anabranch_job_info";
    served.job.wait_until("a scrape", || !prometheus.query(query).is_empty());
    assert_eq!(prometheus.query(query)[0]["metric"]["name"], name);
}

#[test]
#[ignore = "needs Kafka"]
fn latency_counts_from_the_messages_time() {
    let topic = Topic::create("t", 1);
    let lake = Lake::from_topic(&topic, "debezium-json", "", "commit-interval: 10ms");
    topic.produce([message(1, 1).timestamp(jiff::Timestamp::now().as_millisecond() - 400_000)]);
    let mut served = Served::start(&lake, &[]);
    served.await_metric(&of_sink("latency_seconds_count", "lake"), |commits| commits == 1.0);
    assert!((400.0..1800.0).contains(&served.metric(&of_sink("latency_seconds_sum", "lake")).unwrap()));
    let up_to =
        |bound| served.metric(&format!(r#"anabranch_latency_seconds_bucket{{le="{bound}",sink="lake",table="t"}}"#));
    assert_eq!(["300.0", "1800.0", "+Inf"].map(up_to), [0.0, 1.0, 1.0].map(Some));
    assert_eq!(served.metric(&of_sink("flushes_total", "lake")), Some(1.0));
}

#[test]
fn the_lag_of_files_is_the_age_of_the_oldest_that_is_not_committed() {
    let lake = Lake::from_files("json", "", "");
    lake.add(&[json!({"id": 1})]);
    File::open(lake.path("t/1.jsonl")).unwrap().set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    let lag = || {
        let status: Value = lake.run("status", &["--format=json"]).assert_success().stdout.parse().unwrap();
        status["tables"][0]["lag_seconds"].as_f64().unwrap()
    };
    assert!((7200.0..8000.0).contains(&lag()));
    lake.run_once().assert_success();
    assert_eq!(lag(), 0.0);
}

#[test]
#[ignore = "needs HBase and Prometheus"]
fn an_outage_of_a_sink_shows_as_its_state_and_as_failed_writes() {
    let cluster = Cluster::shared();
    let tables = Tables::on(&cluster);
    let table = tables.get("t");
    let sink =
        format!("type: hbase, {}, table-name: '{}', family: d, commit-interval: 10ms", cluster.native(), table.name);
    let job = Job::new(&format!(
        "state: ./state\nsource: {{type: file, path: ./t, format: json, monitor-interval: 20ms}}\n\
         tables: {{t: {{key: [id], columns: {{id: bigint, n: int}}}}}}\nsinks: {{s: {{{sink}}}}}\n"
    ));
    table.run("create d");
    job.write("t/1.jsonl", "{\"id\": 1, \"n\": 1}\n");
    let mut served = Served::start(&job, &[]);
    served.await_metric(&of_sink("changes_committed_total", "s"), |changes| changes == 1.0);
    table.run("disable");
    job.write("t/2.jsonl", "{\"id\": 2, \"n\": 2}\n");
    served.await_metric(&in_state("s", "retrying"), |value| value == 1.0);
    assert_eq!(served.metric(&of_sink("changes_failed_total", "s")), Some(1.0));
    assert!(served.get("/readyz").1.contains("is disabled"));
    let prometheus = Prometheus::scraping(&served.address);
    served.job.wait_until("the alert", || prometheus.alerts() == ["AnabranchSinkUnavailable"]);
    table.run("enable");
    served.job.wait_until("readiness", || get(&served.address, "/readyz").0 == 200);
    assert_eq!(served.metric(&of_sink("changes_committed_total", "s")), Some(2.0));
}
