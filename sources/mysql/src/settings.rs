//! The server's settings and the user's global rights, without which the binlog cannot be followed.

use std::collections::BTreeMap;

use anabranch_api::{Error, Result};
use anabranch_client_mysql::{self as mysql, quote_literal};
use anabranch_database::{TableName, list};

use crate::{
    config::MADE_UP_SERVER_IDS,
    server::{ACCESS_DENIED, Server, table_name},
};

/// Each with the value that it needs, and why.
const REQUIRED: [(&str, &str, &str); 4] = [
    ("binlog_format", "ROW", "the binlog would have statements in place of rows"),
    ("binlog_row_image", "FULL", "the binlog would leave columns out"),
    ("binlog_row_metadata", "FULL", "the binlog would not name the columns"),
    ("binlog_row_value_options", "", "the binlog would have only the changed parts of JSON values"),
];
const OTHERS: [&str; 4] = ["log_bin", "gtid_mode", "lower_case_table_names", "innodb_native_foreign_keys"];
/// The mode can only go up one step at a time.
const GTID_MODES: [&str; 4] = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"];
const RIGHTS: &str = "REPLICATION SLAVE, REPLICATION CLIENT ON *.*";

pub(crate) struct Settings(BTreeMap<String, String>);

impl Settings {
    pub(crate) async fn load(server: &Server) -> Result<Self> {
        let names = list(REQUIRED.iter().map(|(name, ..)| *name).chain(OTHERS).map(quote_literal));
        let rows = server.select(&format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})")).await?;
        Ok(Self(rows.into_iter().map(|[name, value]| (name, value)).collect()))
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// From version 9.6 on, the server logs the rows that a cascade changes, unless it is told not to.
    pub(crate) fn logs_cascades(&self) -> bool {
        self.get("innodb_native_foreign_keys") == "OFF"
    }

    /// The form in which the server compares the name of a database or a table.
    pub(crate) fn fold(&self, name: &str) -> String {
        if self.get("lower_case_table_names") == "0" { name.to_owned() } else { name.to_lowercase() }
    }

    pub(crate) fn folded(&self, database: &str, table: &str) -> TableName {
        table_name(&self.fold(database), &self.fold(table))
    }

    /// What keeps the job from following the binlog, each with the SQL that mends it.
    pub(crate) async fn findings(&self, server: &Server) -> Result<Vec<Error>> {
        if self.get("log_bin") != "ON" {
            let hint = "take `skip-log-bin` or `disable-log-bin` out of its configuration, and restart it";
            return Ok(vec![Error::failed("the server writes no binlog").with_hint(hint)]);
        }
        let mut findings = Vec::from_iter(self.lack_of_gtids());
        for (name, needed, reason) in REQUIRED.into_iter().filter(|(name, needed, _)| self.get(name) != *needed) {
            let finding = Error::failed(format!("the server's `{name}` is {}, so {reason}", self.get(name)));
            findings.push(finding.with_hint(format!("run: SET PERSIST {name} = '{needed}';")));
        }
        findings.extend(self.filter(server).await?);
        Ok(findings)
    }

    fn lack_of_gtids(&self) -> Option<Error> {
        let mode = Some(self.get("gtid_mode")).filter(|mode| *mode != "ON")?;
        let steps = GTID_MODES.iter().skip_while(|step| **step != mode).skip(1);
        let statements = String::from_iter(steps.map(|step| format!(" SET PERSIST gtid_mode = {step};")));
        let finding = Error::failed(format!("the server's `gtid_mode` is {mode}, so transactions have no GTIDs"));
        Some(finding.with_hint(format!(
            "take each step on all servers of a cluster before the next; run: SET PERSIST enforce_gtid_consistency = ON;{statements}"
        )))
    }

    /// Finds whether the server keeps the database out of its binlog.
    async fn filter(&self, server: &Server) -> Result<Option<Error>> {
        let connection = server.connect().await?;
        let sql = if connection.server_version() < (8, 2, 0) { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" };
        server.keep(connection);
        let status = match server.try_query(sql).await? {
            Ok(rows) => rows.into_iter().next().unwrap_or_default(),
            Err(error) if error.code() == Some(ACCESS_DENIED) => return Ok(Some(dump_error(server, error).await)),
            Err(error) => return Err(server.error(error)),
        };
        let [only, except] = [2, 3].map(|index| self.fold(status.get(index).and_then(Option::as_deref).unwrap_or("")));
        let is_in = |names: &str| names.split(',').any(|name| name == self.fold(&server.database));
        let is_logged = if only.is_empty() { !is_in(&except) } else { is_in(&only) };
        Ok((!is_logged).then(|| {
            Error::failed(format!("the server keeps the database `{}` out of its binlog", server.database))
                .with_hint("take `binlog-do-db` and `binlog-ignore-db` out of its configuration, and restart it")
        }))
    }
}

/// Asks for the binlog as no other reader does, and returns the refusal if there is one.
pub(crate) async fn try_dump(server: &Server) -> Result<Option<Error>> {
    let mut binlog = server.dump(fastrand::u32(MADE_UP_SERVER_IDS), &server.history().await?.executed).await?;
    match binlog.next().await {
        Ok(_) => Ok(None),
        Err(error) => Ok(Some(dump_error(server, error).await)),
    }
}

/// Explains an error that came in place of the binlog.
pub(crate) async fn dump_error(server: &Server, error: mysql::Error) -> Error {
    const CANNOT_SEND_BINLOG: u16 = 1236;
    match error.code() {
        Some(ACCESS_DENIED) => server.lack_of_right("read the binlog", RIGHTS).await,
        Some(CANNOT_SEND_BINLOG) if error.to_string().contains("same server_uuid/server_id") => {
            Error::failed("another reader of the binlog has connected with this job's server id")
                .with_hint("give each job and each replica of the server a `server-id` of its own")
        }
        Some(CANNOT_SEND_BINLOG) => server.error(error).with_hint(RESYNC_HINT),
        _ => server.error(error),
    }
}

pub(crate) const RESYNC_HINT: &str = "`anabranch run CONFIG --resync` takes a new snapshot, and goes on from there";
