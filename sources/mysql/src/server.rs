//! The server, and the connections to it that are kept for the next query.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anabranch_api::{Error, Result, TableSpec};
use anabranch_client_mysql::{self as mysql, Config, Connection, GtidSet, binlog::Binlog, quote_identifier};
use anabranch_database::{Pool, RowLimit, TableName};

use crate::{charset::Charset, hidden::Known};

const COMMITS_REPORTED_AFTER: Duration = Duration::from_secs(1);
const COMMITS_WAIT_LIMIT: Duration = Duration::from_secs(30);
const COMMITS_PAUSE: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];
/// The server joins the rows of a statement into events of about this size.
const USUAL_EVENT_BYTES: usize = 8 << 10;

/// A global right is missing.
pub(crate) const ACCESS_DENIED: u16 = 1227;

/// What each connection starts with, so that no setting of the server changes a value or a query. A table without a key
/// is read in one statement, which may last long.
const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES', autocommit = ON,
    SESSION transaction_isolation = 'READ-COMMITTED', sql_select_limit = 18446744073709551615, sql_big_selects = ON,
    max_execution_time = 0, lock_wait_timeout = 30, net_write_timeout = 86400, wait_timeout = 600,
    information_schema_stats_expiry = 0 /*!80030 , show_gipk_in_create_table_and_information_schema = ON */";

pub(crate) struct Server {
    pub(crate) config: Config,
    pub(crate) database: String,
    /// Those that have been needed, by name.
    pub(crate) charsets: Mutex<BTreeMap<String, Arc<Charset>>>,
    /// The stream leaves it here for the snapshots.
    pub(crate) hidden: Mutex<Known>,
    row_limit: RowLimit,
    idle: Pool<Connection>,
}

/// The transactions that a server has.
pub(crate) struct History {
    pub(crate) server_uuid: String,
    /// Those that queries see. The binlog may have more, which are still being committed.
    pub(crate) executed: GtidSet,
    /// Those among them that are not in the binlog.
    pub(crate) purged: GtidSet,
}

impl Server {
    pub(crate) fn new(config: Config, database: String, row_limit: RowLimit) -> Self {
        Self {
            config,
            database,
            charsets: Mutex::default(),
            hidden: Mutex::default(),
            row_limit,
            idle: Pool::default(),
        }
    }

    /// The table that feeds `spec`, whether or not it exists.
    pub(crate) fn table_of(&self, spec: &TableSpec) -> TableName {
        let table = spec.from.strip_prefix(&self.database).and_then(|rest| rest.strip_prefix('.'));
        table_name(&self.database, table.unwrap_or(&spec.from))
    }

    async fn open(&self, config: &Config) -> mysql::Result<Connection> {
        let mut connection = Connection::open(config).await?;
        connection.query(SETTINGS).await?;
        Ok(connection)
    }

    pub(crate) async fn connect(&self) -> Result<Connection> {
        match self.idle.take() {
            Some(connection) => Ok(connection),
            None => self.open(&self.config).await.map_err(|error| self.error(error)),
        }
    }

    /// Takes back a connection whose last statement has ended.
    pub(crate) fn keep(&self, connection: Connection) {
        self.idle.keep(connection);
    }

    pub(crate) async fn dump(&self, server_id: u32, known: &GtidSet) -> Result<Binlog> {
        // An update has its row twice.
        let config =
            Config { max_packet_bytes: 2 * self.row_limit.max_bytes + USUAL_EVENT_BYTES, ..self.config.clone() };
        let dump = async { self.open(&config).await?.dump(server_id, known).await };
        dump.await.map_err(|error| self.error(error))
    }

    /// Runs a statement on a connection of its own choice. The inner error is the server's answer to it.
    pub(crate) async fn try_query(&self, sql: &str) -> Result<mysql::Result<Vec<Vec<Option<String>>>>> {
        let mut connection = self.connect().await?;
        match connection.query(sql).await {
            Err(error) if error.is_transient() => Err(self.error(error)),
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

    /// Gives the rows of a query with `N` columns. A null is given as the empty string.
    pub(crate) async fn select<const N: usize>(&self, sql: &str) -> Result<Vec<[String; N]>> {
        let rows = self.query(sql).await?.into_iter();
        let texts = rows.map(|row| Vec::from_iter(row.into_iter().map(Option::unwrap_or_default)));
        texts.map(|row| row.try_into().map_err(|_| self.unexpected("a row has other columns"))).collect()
    }

    pub(crate) async fn select_one<const N: usize>(&self, sql: &str) -> Result<[String; N]> {
        self.select(sql).await?.pop().ok_or_else(|| self.unexpected("a row is missing"))
    }

    pub(crate) async fn history(&self) -> Result<History> {
        let sql = "SELECT @@global.server_uuid, @@global.gtid_purged, @@global.gtid_executed";
        let [server_uuid, purged, executed] = self.select_one(sql).await?;
        Ok(History { server_uuid, executed: self.gtids(&executed)?, purged: self.gtids(&purged)? })
    }

    fn gtids(&self, text: &str) -> Result<GtidSet> {
        text.parse().map_err(|_| self.unexpected("a GTID set cannot be read"))
    }

    /// The transactions that have a GTID and have not ended. The server writes a thread after each, as in `uuid:7#12`.
    async fn committing(&self) -> Result<GtidSet> {
        let [owned] = self.select_one("SELECT @@global.gtid_owned").await?;
        let after_threads = owned.split('#').skip(1).map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit()));
        self.gtids(&String::from_iter(owned.split('#').take(1).chain(after_threads)))
    }

    /// Waits until queries see every transaction that is in the binlog now.
    ///
    /// The server sends a transaction to its replicas before it commits it, and with semi-synchronous replication long
    /// before. A snapshot that began in between would miss it, and so would the log from that snapshot's start.
    pub(crate) async fn wait_for_commits(&self) -> Result<()> {
        let began = Instant::now();
        let mut has_reported = false;
        let mut awaited = self.committing().await?;
        while !awaited.is_empty() {
            if began.elapsed() > COMMITS_WAIT_LIMIT {
                let cause = format!("{} has not finished the transactions {awaited}", self.config.address);
                return Err(Error::unavailable(cause).with_hint("it may be waiting for a semi-synchronous replica"));
            }
            if began.elapsed() > COMMITS_REPORTED_AFTER && !std::mem::replace(&mut has_reported, true) {
                tracing::warn!("waiting for the commit of {awaited}, which queries do not see yet");
            }
            tokio::time::sleep(began.elapsed().clamp(COMMITS_PAUSE[0], COMMITS_PAUSE[1])).await;
            let ended = awaited.without(&self.committing().await?);
            awaited = awaited.without(&ended);
        }
        Ok(())
    }

    /// The error for a user who lacks a right. `grant` is what stands between `GRANT` and `TO`.
    pub(crate) async fn lack_of_right(&self, to: impl Display, grant: &str) -> Error {
        let [account] = match self.select_one("SELECT CURRENT_USER()").await {
            Ok(row) => row,
            Err(error) => return error,
        };
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let hint = format!("run: GRANT {grant} TO {}@{};", quote_identifier(user), quote_identifier(host));
        Error::failed(format!("the user `{user}` may not {to}")).with_hint(hint)
    }

    pub(crate) fn unexpected(&self, cause: impl Display) -> Error {
        Error::failed(format!("{} has given an answer that MySQL would not: {cause}", self.config.address))
    }

    pub(crate) fn error(&self, error: mysql::Error) -> Error {
        if let Some(bytes) = error.excessive_bytes() {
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

pub(crate) fn table_name(database: &str, table: &str) -> TableName {
    TableName { database: database.to_owned(), schema: None, table: table.to_owned() }
}

pub(crate) fn quoted(name: &TableName) -> String {
    format!("{}.{}", quote_identifier(&name.database), quote_identifier(&name.table))
}
