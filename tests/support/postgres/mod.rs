//! Real PostgreSQL servers. The shared one starts at its first use, and ends with the test binary.

mod server;
mod session;

use std::{
    process::Command,
    sync::{Arc, OnceLock},
};

use serde_json::{Value, json};

pub(crate) use self::{server::Server, session::Session};
use super::{
    databases::{Connectors, connect, unique_name},
    json_lines,
    process::Running,
    project_path, servers, wait,
};

const PSQL_OPTIONS: [&str; 3] = ["-XqAt", "-v", "ON_ERROR_STOP=1"];

/// A slot that is in use cannot be dropped, so its reader is ended first.
const DROP_SLOTS: &str = "\
    SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots WHERE database = current_database();
    SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()";

/// A database of its own on a PostgreSQL server.
pub(crate) struct Postgres {
    server: Arc<Server>,
    database: String,
    connectors: Connectors,
}

impl Postgres {
    /// On the shared server.
    pub(crate) fn create() -> Self {
        static SERVER: OnceLock<Arc<Server>> = OnceLock::new();
        Self::create_in(SERVER.get_or_init(|| Arc::new(Server::shared())).clone())
    }

    /// On a server of its own, which the test may configure and stop. The settings are lines of `postgresql.conf`.
    pub(crate) fn private(settings: &[&str]) -> Self {
        Self::create_in(Arc::new(Server::private(server::chosen_script(), settings)))
    }

    /// As [`Self::private`], but always of version 18.
    pub(crate) fn private_18(settings: &[&str]) -> Self {
        Self::create_in(Arc::new(Server::private(server::SCRIPT_OF_18, settings)))
    }

    /// Another database on the same server.
    pub(crate) fn neighbour(&self) -> Self {
        Self::create_in(self.server.clone())
    }

    fn create_in(server: Arc<Server>) -> Self {
        let postgres = Self { server, database: unique_name(), connectors: Connectors::default() };
        postgres.run("createdb", &[]);
        postgres
    }

    /// This database on a new server that follows this private one.
    pub(crate) fn standby(&self) -> Self {
        let server = Arc::new(self.server.standby());
        Self { server, database: self.database.clone(), connectors: Connectors::default() }
    }

    /// Waits until this standby has replayed what the primary has written so far.
    pub(crate) fn catch_up_with(&self, primary: &Self) {
        let end = primary.execute("SELECT pg_current_wal_lsn()");
        let has_replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{end}'");
        wait::until("the standby to catch up", || self.execute(&has_replayed) == "t");
    }

    /// Makes this standby a primary.
    pub(crate) fn promote(&self) {
        assert_eq!(self.execute("SELECT pg_promote()"), "t");
    }

    pub(crate) fn server(&self) -> &Server {
        &self.server
    }

    /// The database's name, which [`Self::source`] also gives to the slot and the publication.
    pub(crate) fn name(&self) -> &str {
        &self.database
    }

    /// A job's `source`. The names of slots are common to all databases of a server, so it sets its own.
    pub(crate) fn source(&self) -> Value {
        json!({
            "type": "postgres", "hostname": "127.0.0.1", "port": self.server.port(), "username": "postgres",
            "database-name": self.database, "slot.name": self.database, "publication.name": self.database,
        })
    }

    /// One of PostgreSQL's programs, set to use the database.
    pub(crate) fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = self.server.script("tool");
        command.current_dir(project_path("tests/fixtures/databases")).env("PGDATABASE", &self.database);
        command.arg(program).args(arguments);
        command
    }

    /// Runs [`Self::command`] to its end.
    #[track_caller]
    pub(crate) fn run(&self, program: &str, arguments: &[&str]) -> String {
        servers::call(&mut self.command(program, arguments))
    }

    #[track_caller]
    pub(crate) fn execute(&self, sql: &str) -> String {
        self.run("psql", &[&PSQL_OPTIONS[..], &["-c", sql]].concat())
    }

    #[track_caller]
    pub(crate) fn rows(&self, query: &str) -> Vec<Value> {
        json_lines(&self.execute(&format!("SELECT row_to_json(r) FROM ({query}) r")))
    }

    /// A connection that stays open. No slot can be made on the whole server while a transaction that has written is
    /// open, so a test that keeps one open for long takes a private server.
    pub(crate) fn session(&self) -> Session {
        Session::open(self.command("psql", &PSQL_OPTIONS))
    }

    /// Starts Debezium on it, and returns the start of the topics' names.
    pub(crate) fn capture(&self, settings: &[Value]) -> String {
        let own = json!({
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput",
            "database.port": self.server.port(), "database.user": "postgres", "database.dbname": self.database,
        });
        connect(&self.connectors, &[&[own], settings].concat())
    }
}

impl Drop for Postgres {
    /// A slot that stayed would keep the log of all later tests.
    fn drop(&mut self) {
        self.connectors = Connectors::default();
        if self.server.is_shared() {
            Running::spawn(self.command("psql", &PSQL_OPTIONS).args(["-c", DROP_SLOTS])).wait();
        }
    }
}
