//! The PostgreSQL source: a snapshot in chunks, and the changes from one replication slot.
//!
//! Both give values in PostgreSQL's text form, and one decoder reads them, so a row is the same either way. The log
//! says nothing of DDL, so the stream also watches the catalog.

mod attachment;
mod catalog;
mod config;
mod publication;
mod server;
mod slot;
mod snapshot;
mod source;
mod stream;
mod token;
mod values;

pub use config::PostgresConfig;
