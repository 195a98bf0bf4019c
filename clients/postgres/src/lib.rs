//! An async client for PostgreSQL's queries and logical replication.
//!
//! It speaks the simple query protocol, and values stay in their text format.

mod connection;
mod cursor;
mod error;
mod feedback;
mod login;
mod lsn;
pub mod pgoutput;
mod replication;
mod rows;
#[cfg(test)]
mod tests;
mod wire;

pub use connection::{Config, Connection};
pub use error::{Error, Result};
pub use feedback::Feedback;
pub use lsn::Lsn;
pub use replication::{Received, Replication};
pub use rows::{Row, Rows};

/// PostgreSQL counts time from the start of 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

pub fn quote_identifier(name: &str) -> String {
    postgres_protocol::escape::escape_identifier(name)
}

/// Quotes text for SQL. With a backslash it becomes an `E'...'` string, which replication commands do not take.
pub fn quote_literal(text: &str) -> String {
    postgres_protocol::escape::escape_literal(text)
}
