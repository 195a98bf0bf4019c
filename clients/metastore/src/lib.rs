//! A blocking client for the Hive metastore's tables and partitions.
//!
//! It has only the few calls that registering a table takes. The field ids are those of `hive_metastore.thrift`.

mod client;
mod connection;
mod error;
mod table;

pub use anabranch_client_common::Address;
pub use client::Client;
pub use connection::{Endpoint, Kerberos};
pub use error::{Error, Result};
pub use table::{Column, Partition, Table};
