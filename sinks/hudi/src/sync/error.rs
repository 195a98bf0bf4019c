//! Sorts the errors of the metastore into outages and refusals.

use anabranch_api::Error;

pub(super) fn explain(error: anabranch_client_metastore::Error) -> Error {
    match error.is_outage() {
        true => Error::unavailable(error.to_string()),
        false => Error::failed(error.to_string()),
    }
}
