//! Kudu's errors as the engine takes them.

use anabranch_api::Error;
use anabranch_client_kudu::{self as kudu, ErrorKind};

pub(crate) const RESYNC: &str =
    "`anabranch run --resync` copies the table again, and deletes the rows that it no longer has from the sinks";

pub(crate) fn from_kudu(error: kudu::Error) -> Error {
    match error.kind() {
        ErrorKind::Unavailable | ErrorKind::SchemaChanged | ErrorKind::TabletGone => {
            Error::unavailable(error.to_string())
        }
        _ => Error::failed(error.to_string()),
    }
}
