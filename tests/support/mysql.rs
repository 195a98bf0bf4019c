//! Real MySQL servers. Each starts at its first use, and ends with the test binary.

use std::sync::OnceLock;

use serde_json::{Value, json};

use super::{
    databases::{Connectors, connect, instance, port, start, unique_name},
    servers,
};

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
