//! The parameters that every database source has.

use anabranch_api::{Code, Error, Problem, SourceContext, TimeSpan, defaults, memory};
use anabranch_client_common::Address;
use anabranch_client_tls::{Tls, TlsOptions};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::metadata;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct DatabaseOptions {
    /// The server's name or IP address.
    #[schemars(length(min = 1), example = &"localhost")]
    pub hostname: String,

    /// The server's port. Defaults to 5432 for PostgreSQL, and to 3306 for MySQL.
    #[schemars(range(min = 1))]
    pub port: Option<u16>,

    /// The user that reads the tables and the log.
    #[schemars(length(min = 1), example = &"replicator")]
    pub username: String,

    /// That user's password.
    #[schemars(example = &"${env:DB_PASSWORD}")]
    pub password: Option<String>,

    /// The database that holds the tables.
    #[serde(rename = "database-name")]
    #[schemars(length(min = 1), example = &"shop")]
    pub database_name: String,

    #[serde(flatten)]
    pub tls: TlsOptions,

    /// How many ranges of keys a snapshot reads at once, each on a connection of its own.
    #[serde(rename = "snapshot.parallelism", default = "default_parallelism")]
    #[schemars(range(min = 1, max = 64))]
    pub parallelism: u32,

    /// The most rows that the job's snapshots read in a second, over all tables. It does not slow the log down.
    #[serde(rename = "snapshot.max-rows-per-second")]
    #[schemars(range(min = 1))]
    pub max_rows_per_second: Option<u32>,

    /// The time between searches for new tables that match a pattern.
    #[serde(rename = "discovery-interval", default = "defaults::seconds::<10>")]
    #[schemars(range(min = 1))]
    pub discovery_interval: TimeSpan,
}

/// Where the database is, and how the connection to it is protected.
pub struct Server {
    pub address: Address,
    pub tls: Tls,
}

impl DatabaseOptions {
    /// Also checks what the job's tables ask of a database. Returns `None` only after reporting an error.
    pub fn check(
        &self,
        job: &SourceContext<'_>,
        default_port: u16,
        has_schemas: bool,
        problems: &mut Vec<Problem>,
    ) -> Option<Server> {
        job.tables.iter().for_each(|table| metadata::check(table, has_schemas, problems));
        let host = self.hostname.trim_start_matches('[').trim_end_matches(']');
        let address = Address { host: host.to_owned(), port: self.port.unwrap_or(default_port) };
        if Address::parse(&address.to_string(), default_port).is_none() {
            let message = "expected only a name or an IP address; the port goes into `port`";
            problems.push(Problem::error("hostname", message).with_code(Code::InvalidValue));
            return None;
        }
        let tls = self.tls.check(host, problems)?;
        Some(Server { address, tls })
    }
}

/// The longest row, as the server sends it, that fits a job's `memory-limit`.
#[derive(Debug, Clone, Copy)]
pub struct RowLimit {
    pub max_bytes: usize,
    copies: usize,
}

impl RowLimit {
    pub fn of(job: &SourceContext<'_>) -> Self {
        let copies = memory::copies_of_record(job.sinks);
        Self { max_bytes: memory::longest_record(job.memory_limit_bytes, copies), copies }
    }

    /// The error for a row of `bytes`, which is more than the limit.
    pub fn refuse(&self, bytes: usize) -> Error {
        let megabytes = bytes.div_ceil(1 << 20);
        let needed = memory::limit_for_record((megabytes * self.copies) << 20).div_ceil(1 << 20);
        Error::failed(format!("a row has {megabytes} MB, which does not fit `memory-limit`"))
            .with_hint(format!("set `memory-limit` to {needed}mb or more"))
    }
}

fn default_parallelism() -> u32 {
    4
}
