//! A client for MySQL 8.0 and later: text queries, and the binlog by GTID.
//!
//! `mysql_common` has the logins and the commands. Its packets and rows allocate for each row, and it holds a compressed
//! transaction whole, so those are read here.

pub mod binlog;
mod connection;
mod error;
mod gtid;
mod input;
mod login;
mod packets;
#[cfg(test)]
mod tests;

pub use self::{
    connection::{Config, Connection, Row, Rows},
    error::{Error, Result},
    gtid::{Gtid, GtidSet},
};

pub fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A literal for these bytes, which no `sql_mode` or character set reads in another way.
pub fn hex_literal(bytes: &[u8]) -> String {
    format!("X'{}'", String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))))
}

pub fn quote_literal(text: &str) -> String {
    format!("_utf8mb4 {}", hex_literal(text.as_bytes()))
}
