//! The server, and the connections to it that are kept for the next query.

use std::{collections::BTreeMap, sync::Mutex};

use anabranch_api::{Error, Result};
use anabranch_client_postgres::{self as postgres, Config, Connection, Lsn};
use anabranch_database::{Pool, RowLimit};
use serde::de::DeserializeOwned;

const OLDEST_VERSION: u32 = 13;

pub(crate) const INSUFFICIENT_PRIVILEGE: &str = "42501";
const LOCK_NOT_AVAILABLE: &str = "55P03";

/// For a statement that holds the stream up. It is longer than the second after which autovacuum gives way.
pub(crate) const WAIT_BRIEFLY: &str = "SET LOCAL lock_timeout = '2s';";

/// What each connection starts with, so that no setting of the database or the user changes a value or a query.
pub(crate) const SETTINGS: &[(&str, &str)] = &[
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "iso_8601"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
    ("search_path", "pg_catalog"),
    // A query then fails where a policy would hide rows.
    ("row_security", "off"),
    ("default_transaction_isolation", "read committed"),
    // A table without a key is read in one statement, which may last long.
    ("statement_timeout", "0"),
    ("lock_timeout", "30s"),
    ("jit", "off"),
];

pub(crate) struct Server {
    pub(crate) config: Config,
    pub(crate) slot: String,
    pub(crate) publication: String,
    /// Why the stream passes over the changes of some of the job's tables, by their names.
    pub(crate) refusals: Mutex<BTreeMap<String, Error>>,
    row_limit: RowLimit,
    idle: Pool<Connection>,
}

impl Server {
    pub(crate) fn new(config: Config, slot: String, publication: String, row_limit: RowLimit) -> Self {
        Self { config, slot, publication, refusals: Mutex::default(), row_limit, idle: Pool::default() }
    }

    pub(crate) async fn connect(&self) -> Result<Connection> {
        if let Some(connection) = self.idle.take() {
            return Ok(connection);
        }
        let connection = Connection::open(&self.config).await.map_err(|error| self.error(error))?;
        match connection.server_version() {
            OLDEST_VERSION.. => Ok(connection),
            old => Err(Error::failed(format!("{} runs PostgreSQL {old}", self.config.address))
                .with_hint(format!("this source needs version {OLDEST_VERSION} or later"))),
        }
    }

    /// Takes back a connection whose last statement has ended.
    pub(crate) fn keep(&self, connection: Connection) {
        self.idle.keep(connection);
    }

    /// Runs statements on a connection of its own choice. The inner error is the server's answer to them, which
    /// may be that a lock was not to be had.
    pub(crate) async fn try_query(&self, sql: &str) -> Result<Result<Vec<Vec<Option<String>>>, postgres::Error>> {
        let mut connection = self.connect().await?;
        match connection.query(sql).await {
            Err(error) if error.is_transient() && error.code() != Some(LOCK_NOT_AVAILABLE) => Err(self.error(error)),
            Err(error) => Ok(Err(error)),
            Ok(rows) => {
                self.keep(connection);
                Ok(Ok(rows))
            }
        }
    }

    pub(crate) async fn query(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        self.try_query(sql).await?.map_err(|error| self.error(error))
    }

    /// Gives each row of a query as a `T`, whose fields have the names of its columns.
    pub(crate) async fn select<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>> {
        let rows = self.query(&format!("SELECT to_json(r) FROM ({query}) r")).await?;
        let decode = |json: String| serde_json::from_str(&json).map_err(|cause| self.unexpected(cause));
        rows.into_iter().flatten().flatten().map(decode).collect()
    }

    pub(crate) async fn select_one<T: DeserializeOwned>(&self, query: &str) -> Result<T> {
        self.select(query).await?.pop().ok_or_else(|| self.unexpected("a row is missing"))
    }

    pub(crate) async fn version(&self) -> Result<u32> {
        let connection = self.connect().await?;
        let version = connection.server_version();
        self.keep(connection);
        Ok(version)
    }

    /// Finds a place in the log that comes after every commit so far, and that a stream will soon reach.
    pub(crate) async fn present_end(&self) -> Result<Lsn> {
        // A stream ends where the log has been flushed. Taking a transaction id makes the server flush the rest.
        let sql = "SELECT inserted, CASE WHEN inserted > pg_current_wal_flush_lsn() THEN txid_current() END
                   FROM pg_current_wal_insert_lsn() inserted";
        self.lsn(self.query(sql).await?.into_iter().flatten().next().flatten().as_deref())
    }

    pub(crate) fn lsn(&self, text: Option<&str>) -> Result<Lsn> {
        text.and_then(|text| text.parse().ok()).ok_or_else(|| self.unexpected("a position in the log is missing"))
    }

    pub(crate) fn unexpected(&self, cause: impl std::fmt::Display) -> Error {
        Error::failed(format!("{} has given an answer that PostgreSQL would not: {cause}", self.config.address))
    }

    pub(crate) fn error(&self, error: postgres::Error) -> Error {
        if let Some(bytes) = error.too_large_bytes() {
            return self.row_limit.refuse(bytes);
        }
        let converted = if error.is_transient() {
            // The other connections have probably ended too.
            self.idle.clear();
            Error::unavailable(error.to_string())
        } else {
            Error::failed(error.to_string())
        };
        error.hint().into_iter().fold(converted, Error::with_hint)
    }
}
