//! Real databases, and the real Debezium connectors in a Kafka Connect worker.
//!
//! Each server starts at its first use, and ends with the test binary.

use std::{
    process::Command,
    sync::{Mutex, OnceLock},
    thread,
};

use serde_json::{Value, json};

use super::{http, json_lines, kafka, project_path, registry, servers};

pub(super) fn instance() -> String {
    format!("tests-{}", std::process::id())
}

pub(super) fn start(server: &str, arguments: &[&str]) -> String {
    let owner = std::process::id().to_string();
    servers::call(servers::script(server).args(["up", &instance()]).args(arguments).env("SERVER_OWNER", owner))
}

fn unique_name() -> String {
    format!("d{:012x}", fastrand::u64(..1 << 48))
}

fn port(address: &str) -> &str {
    address.rsplit(':').next().expect("a port")
}

fn worker() -> &'static str {
    static WORKER: OnceLock<String> = OnceLock::new();
    WORKER.get_or_init(|| start("debezium", &[kafka::address()]))
}

/// The connectors of one database. They end with it, since even idle ones would take CPU time from later tests.
#[derive(Default)]
struct Connectors(Mutex<Vec<String>>);

impl Drop for Connectors {
    fn drop(&mut self) {
        for name in self.0.get_mut().into_iter().flatten().filter(|_| !thread::panicking()) {
            http::request(worker(), "DELETE", &format!("/connectors/{name}"), "");
        }
    }
}

/// Starts a connector that writes nulls as nulls, and returns the start of its topics' names.
fn connect(connectors: &Connectors, settings: &[Value]) -> String {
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

/// A database of its own on the PostgreSQL server.
pub(crate) struct Postgres {
    address: &'static str,
    database: String,
    connectors: Connectors,
}

impl Postgres {
    pub(crate) fn create() -> Self {
        static SERVER: OnceLock<String> = OnceLock::new();
        let postgres = Self {
            address: SERVER.get_or_init(|| start("postgres", &[])),
            database: unique_name(),
            connectors: Connectors::default(),
        };
        postgres.run("createdb", &[]);
        postgres
    }

    /// Runs one of PostgreSQL's programs on the database.
    pub(crate) fn run(&self, program: &str, arguments: &[&str]) -> String {
        let mut command: Command = servers::script("postgres");
        command.current_dir(project_path("tests/fixtures/databases")).env("PGDATABASE", &self.database);
        servers::call(command.args(["tool", &instance(), program]).args(arguments))
    }

    pub(crate) fn execute(&self, sql: &str) -> String {
        self.run("psql", &["-XqAt", "-v", "ON_ERROR_STOP=1", "-c", sql])
    }

    pub(crate) fn rows(&self, query: &str) -> Vec<Value> {
        json_lines(&self.execute(&format!("SELECT row_to_json(r) FROM ({query}) r")))
    }

    /// Starts Debezium on it, and returns the start of the topics' names.
    pub(crate) fn capture(&self, settings: &[Value]) -> String {
        let own = json!({
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput",
            "database.port": port(self.address), "database.user": "postgres", "database.dbname": self.database,
        });
        connect(&self.connectors, &[&[own], settings].concat())
    }
}

/// A database of its own on the MySQL server.
pub(crate) struct MySql {
    script: &'static str,
    address: &'static str,
    database: String,
    connectors: Connectors,
}

impl MySql {
    pub(crate) fn create() -> Self {
        static SERVER: OnceLock<String> = OnceLock::new();
        Self::create_in("mysql", &SERVER)
    }

    /// On a second server, of the version that Canal and Maxwell can follow.
    pub(super) fn create_in_8_0() -> Self {
        static SERVER: OnceLock<String> = OnceLock::new();
        Self::create_in("mysql-8.0", &SERVER)
    }

    fn create_in(script: &'static str, server: &'static OnceLock<String>) -> Self {
        let address = server.get_or_init(|| start(script, &[]));
        let mysql = Self { script, address, database: unique_name(), connectors: Connectors::default() };
        mysql.call(&["-e", &format!("CREATE DATABASE {}", mysql.database)]);
        mysql
    }

    pub(crate) fn name(&self) -> &str {
        &self.database
    }

    pub(super) fn port(&self) -> &str {
        port(self.address)
    }

    fn call(&self, arguments: &[&str]) -> String {
        servers::call(servers::script(self.script).args(["sql", &instance()]).args(arguments))
    }

    pub(crate) fn execute(&self, sql: &str) -> String {
        self.call(&[&format!("--execute={sql}"), &self.database])
    }

    /// Starts Debezium on it, and returns the start of the topics' names.
    pub(crate) fn capture(&self, settings: &[Value]) -> String {
        let own = json!({
            "connector.class": "io.debezium.connector.mysql.MySqlConnector", "database.port": port(self.address),
            "database.user": "root", "database.server.id": fastrand::u32(2..1 << 30), "database.include.list": self.database,
            "schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
        });
        connect(&self.connectors, &[&[own], settings].concat())
    }
}
