//! Real MySQL servers. The shared ones start at their first use, and end with the test binary.

use std::{env, process::Command, sync::OnceLock};

use serde_json::{Value, json};

use super::{
    databases::{Connectors, connect, instance, port, start, unique_name},
    json_lines,
    servers::{self, Private},
};

/// A database of its own on a MySQL server.
pub(crate) struct MySql {
    script: &'static str,
    address: String,
    database: String,
    connectors: Connectors,
    private: Option<Private>,
}

impl MySql {
    pub(crate) fn create() -> Self {
        static SERVER: OnceLock<String> = OnceLock::new();
        Self::create_in("mysql", SERVER.get_or_init(|| start("mysql", &[])), None)
    }

    /// On a second server, of the version and with the settings that Canal and Maxwell can follow.
    pub(super) fn create_in_8_0() -> Self {
        static SERVER: OnceLock<String> = OnceLock::new();
        let address = SERVER.get_or_init(|| start("mysql-8.0", &["--gtid-mode=OFF", "--binlog-row-metadata=MINIMAL"]));
        Self::create_in("mysql-8.0", address, None)
    }

    /// On a server for one test, which may restart it and change its settings. `options` are those of `mysqld`.
    /// `ANABRANCH_TEST_MYSQL=8.0` chooses that version.
    pub(crate) fn private(options: &[&str]) -> Self {
        let is_old = env::var("ANABRANCH_TEST_MYSQL").is_ok_and(|version| version == "8.0");
        Self::private_in(if is_old { "mysql-8.0" } else { "mysql" }, options)
    }

    pub(crate) fn private_8_0(options: &[&str]) -> Self {
        Self::private_in("mysql-8.0", options)
    }

    fn private_in(script: &'static str, options: &[&str]) -> Self {
        let options: Vec<_> = options.iter().map(ToString::to_string).collect();
        let server = Private::start(script, &[], &options);
        Self::create_in(script, &server.address.clone(), Some(server))
    }

    fn create_in(script: &'static str, address: &str, private: Option<Private>) -> Self {
        let (address, database) = (address.to_owned(), unique_name());
        let mysql = Self { script, address, database, connectors: Connectors::default(), private };
        servers::call(mysql.client_without_database().arg(format!("--execute=CREATE DATABASE {}", mysql.database)));
        mysql
    }

    pub(crate) fn name(&self) -> &str {
        &self.database
    }

    pub(crate) fn port(&self) -> &str {
        port(&self.address)
    }

    /// The settings of a `mysql` source that reads the database as `root`, as entries of a YAML map in flow style.
    pub(crate) fn source(&self) -> String {
        let (port, database) = (self.port(), &self.database);
        format!("type: mysql, hostname: 127.0.0.1, port: {port}, username: root, database-name: {database}")
    }

    /// Kills a [private](Self::private) server, and starts it again at the same address.
    pub(crate) fn restart(&self) {
        self.private.as_ref().expect("a private server").ask("restart");
    }

    fn client_without_database(&self) -> Command {
        let mut command = servers::script(self.script);
        command.args(["sql", &self.private.as_ref().map_or_else(instance, |server| server.name.clone())]);
        command
    }

    /// MySQL's own client in the database. It runs the statements of its input, or those of `--execute`.
    pub(crate) fn client(&self) -> Command {
        let mut command = self.client_without_database();
        command.arg(format!("--database={}", self.database));
        command
    }

    #[track_caller]
    pub(crate) fn execute(&self, sql: &str) -> String {
        servers::call(self.client().arg(format!("--execute={sql}")))
    }

    /// Some columns of a table, as an object for each row.
    #[track_caller]
    pub(crate) fn rows(&self, table: &str, columns: &[&str]) -> Vec<Value> {
        let pairs: Vec<_> = columns.iter().map(|column| format!("'{column}', `{column}`")).collect();
        json_lines(&self.execute(&format!("SELECT JSON_OBJECT({}) FROM `{table}`", pairs.join(", "))))
    }

    /// Starts Debezium on it, and returns the start of the topics' names.
    pub(crate) fn capture(&self, settings: &[Value]) -> String {
        let own = json!({
            "connector.class": "io.debezium.connector.mysql.MySqlConnector", "database.port": self.port(),
            "database.user": "root", "database.server.id": fastrand::u32(2..1 << 30), "database.include.list": self.database,
            "schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
        });
        connect(&self.connectors, &[&[own], settings].concat())
    }
}
