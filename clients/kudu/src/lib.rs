//! An async client for Apache Kudu 1.14 and later, in pure Rust. Rows are Arrow arrays.
//!
//! ```no_run
//! use anabranch_client_kudu::{Client, Scan, ScanOptions, Security};
//!
//! # async fn count() -> anabranch_client_kudu::Result<()> {
//! let client = Client::new(&["localhost:7051"], Security::default())?;
//! let table = client.open_table("orders").await?;
//! let now = client.now().await?;
//! for tablet in 0..table.tablets().len() {
//!     let mut scanner = table.scan(Scan::new(tablet, vec![0], now), ScanOptions::default());
//!     while let Some(batch) = scanner.next().await? {
//!         println!("{} rows", batch.len);
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Calls follow leaders, and are retried until their time is up. Connections use TLS and Kerberos where the server
//! offers them. The crate named `kudu` is unrelated.

mod alter;
mod attempts;
mod cells;
mod client;
mod create;
mod error;
mod key;
mod locations;
mod master;
mod partition;
mod proto;
mod roles;
mod row_buffer;
mod rpc;
mod scan;
mod schema;
mod security;
mod servers;
mod table;
mod time;
mod write;

pub use alter::Alteration;
pub use anabranch_client_kerberos::LoginOptions;
pub use attempts::ReplicaSelection;
pub use client::Client;
pub use error::{Error, ErrorKind, Result};
pub use key::{encode_keys, hash_of_key};
pub use locations::TabletRemoval;
pub use partition::{Bounds, ColumnBounds, HashDimension, Partitioning, Range};
pub use roles::{Role, holds_roles};
pub use scan::{Batch, Matches, Original, Scan, ScanOptions, Scanner};
pub use schema::{Column, ColumnType, Storage};
pub use security::{Security, SecurityOptions};
pub use servers::{TabletServer, Version};
pub use table::{Definition, Table, Tablet};
pub use time::Timestamp;
pub use write::{
    Deletion, FlushMode, Input, Operation, Prepared, Refusal, RefusalKind, Session, SessionOptions, WriteFailure,
    WriterEpoch,
};
