//! A real PostgreSQL server. It starts at its first use, and ends with the test binary.

use std::{process::Command, sync::OnceLock};

use serde_json::{Value, json};

use super::{
    databases::{Connectors, connect, instance, port, start, unique_name},
    json_lines, project_path, servers,
};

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
