//! A session, and its queries.

use anabranch_client_common::Address;
use anabranch_client_tls::Tls;
use postgres_protocol::message::frontend;

use crate::{
    Error, Replication, Result, Rows, login,
    wire::{Message, Reader, Writer},
};

#[derive(Clone)]
pub struct Config {
    pub address: Address,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub application_name: String,
    pub tls: Tls,
    /// The session's settings, which are sent at start-up. Text is always in UTF-8.
    pub settings: Vec<(&'static str, &'static str)>,
    /// The limit on one row or one message of the log.
    pub max_message_bytes: usize,
}

/// A query has no timeout, since it may rightly wait for other transactions. TCP keepalives notice a dead server.
pub struct Connection {
    pub(crate) reader: Reader,
    writer: Writer,
    server_version: u32,
    /// The answer to the last query has not been read to its end.
    pub(crate) is_busy: bool,
}

impl Connection {
    pub async fn open(config: &Config) -> Result<Self> {
        Self::log_in(config, false).await
    }

    /// Opens a session that takes replication commands as well as SQL.
    pub async fn open_for_replication(config: &Config) -> Result<Self> {
        Self::log_in(config, true).await
    }

    async fn log_in(config: &Config, is_for_replication: bool) -> Result<Self> {
        let (reader, writer, server_version) = login::log_in(config, is_for_replication).await?;
        Ok(Self { reader, writer, server_version, is_busy: false })
    }

    /// Returns the major version.
    pub fn server_version(&self) -> u32 {
        self.server_version
    }

    /// Runs one or more statements, and returns the rows of all of them.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        let server = self.reader.server.clone();
        let text =
            |value: &[u8]| str::from_utf8(value).map(str::to_owned).map_err(|_| Error::unexpected(&server, b'D'));
        let mut rows = self.stream(sql).await?;
        let mut all = Vec::new();
        while let Some(row) = rows.next().await? {
            all.push(row.values().map(|value| value.map(text).transpose()).collect::<Result<_>>()?);
        }
        Ok(all)
    }

    /// Does the same row by row, in bounded memory. If rows are left unread, every later query fails.
    pub async fn stream(&mut self, sql: &str) -> Result<Rows<'_>> {
        self.send(sql).await?;
        Ok(Rows::new(self))
    }

    /// Runs a `START_REPLICATION` command.
    pub async fn start_replication(mut self, command: &str) -> Result<Replication> {
        self.send(command).await?;
        loop {
            let message = self.reader.next().await?;
            match message.tag {
                b'W' => return Ok(Replication::start(self.reader, self.writer)),
                _ if message.is_aside() => {}
                _ => return Err(self.failure(message).await),
            }
        }
    }

    async fn send(&mut self, sql: &str) -> Result<()> {
        if self.is_busy {
            let server = &self.reader.server;
            return Err(Error::transient(format!("an earlier query to PostgreSQL at {server} was broken off")));
        }
        self.is_busy = true;
        self.writer.send(|out| frontend::query(sql, out)).await
    }

    /// Turns a message that was not hoped for into an error. After one of the server's own, the session goes on.
    pub(crate) async fn failure(&mut self, message: Message) -> Error {
        if message.tag != b'E' {
            return Error::unexpected(&self.reader.server, message.tag);
        }
        while let Ok(next) = self.reader.next().await {
            if next.tag == b'Z' {
                self.is_busy = false;
                break;
            }
        }
        Error::from_server(&self.reader.server, &message.body)
    }
}
