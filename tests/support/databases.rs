//! What the real databases share, and the real Debezium connectors in a Kafka Connect worker.
//!
//! Each server starts at its first use, and ends with the test binary.

use std::{
    sync::{Mutex, OnceLock},
    thread,
};

use serde_json::{Value, json};

use super::{http, kafka, registry, servers};
pub(crate) use super::{mysql::MySql, postgres::Postgres};

pub(super) fn instance() -> String {
    format!("tests-{}", std::process::id())
}

pub(super) fn start(server: &str, arguments: &[&str]) -> String {
    let owner = std::process::id().to_string();
    servers::call(servers::script(server).args(["up", &instance()]).args(arguments).env("SERVER_OWNER", owner))
}

pub(super) fn unique_name() -> String {
    format!("d{:012x}", fastrand::u64(..1 << 48))
}

pub(super) fn port(address: &str) -> &str {
    address.rsplit(':').next().expect("a port")
}

fn worker() -> &'static str {
    static WORKER: OnceLock<String> = OnceLock::new();
    WORKER.get_or_init(|| start("debezium", &[kafka::address()]))
}

/// The connectors of one database. They end with it, since even idle ones would take CPU time from later tests.
#[derive(Default)]
pub(super) struct Connectors(Mutex<Vec<String>>);

impl Drop for Connectors {
    fn drop(&mut self) {
        for name in self.0.get_mut().into_iter().flatten().filter(|_| !thread::panicking()) {
            http::request(worker(), "DELETE", &format!("/connectors/{name}"), "");
        }
    }
}

/// Starts a connector that writes nulls as nulls, and returns the start of its topics' names.
pub(super) fn connect(connectors: &Connectors, settings: &[Value]) -> String {
    let name = unique_name();
    let mut config = json!({
        "topic.prefix": name, "slot.name": name, "publication.name": name, "database.hostname": "127.0.0.1",
        "topic.creation.default.partitions": 1, "topic.creation.default.replication.factor": 1, "poll.interval.ms": 50,
        "value.converter": "org.apache.kafka.connect.json.JsonConverter", "value.converter.replace.null.with.default": false,
    });
    settings
        .iter()
        .flat_map(|more| more.as_object().expect("settings"))
        .for_each(|(key, value)| config[key] = value.clone());
    let answer = http::request(worker(), "POST", "/connectors", &json!({"name": name, "config": config}).to_string());
    assert!(answer.contains(" 201 "), "{answer}");
    connectors.0.lock().expect("no panic").push(name.clone());
    name
}

/// Connector settings for Avro in Confluent's framing, by Apicurio's converter. It registers schemas as it meets tables.
pub(crate) fn as_avro(_: &registry::Permit) -> Value {
    let settings = [
        ("", "io.apicurio.registry.utils.converter.AvroConverter".to_owned()),
        (".apicurio.registry.url", format!("http://{}/apis/registry/v2", registry::address())),
        (".apicurio.registry.auto-register", "true".into()),
        (".apicurio.registry.as-confluent", "true".into()),
        (".apicurio.registry.use-id", "contentId".into()),
        (".apicurio.registry.headers.enabled", "false".into()),
    ];
    let of = |part| settings.iter().map(move |(key, value)| (format!("{part}.converter{key}"), value.as_str()));
    of("key").chain(of("value")).collect()
}

pub(crate) fn without_schemas() -> Value {
    json!({"key.converter": "org.apache.kafka.connect.json.JsonConverter",
           "key.converter.schemas.enable": false, "value.converter.schemas.enable": false})
}

/// Whether a job's log says that it has taken a new snapshot of the table.
pub(crate) fn has_resynced(log: &str, table: &str) -> bool {
    log.lines().any(|line| line.contains(&format!("table {table}: equal to the source")))
}

/// The SQL at the end of the hint that follows `cause` in a job's log.
#[track_caller]
pub(crate) fn hinted_sql(log: &str, cause: &str) -> String {
    let after = log.split_once(cause).unwrap_or_else(|| panic!("no {cause:?} in:\n{log}")).1;
    after.split_once("run: ").and_then(|(_, sql)| sql.lines().next()).expect(log).to_owned()
}
