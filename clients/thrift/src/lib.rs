//! Blocking Thrift calls, for the Hive metastore and for HBase's gateway.
//!
//! The `thrift` crate supplies the protocols and limits their sizes. It has no SASL transport, so that is added here.
//!
//! Arguments and replies are trees of [`Value`]s rather than generated structs. The crate `hive_metastore` has 200,000
//! lines, and drops the fields of a table that it does not know. `hbase-thrift` requires a release of `thrift` that
//! allocates whatever a length in a reply asks for.

mod codec;
mod connection;
mod error;
mod sasl;
mod value;

pub use connection::{Connection, Options, Protocol};
pub use error::{Error, Result};
pub use thrift::ApplicationErrorKind;
pub use value::{Struct, Value};
