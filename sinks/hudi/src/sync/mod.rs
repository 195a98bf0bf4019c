//! Keeps a table's entries in the Hive metastore current, beside the writing and never in its way.
//!
//! Each entry records the last commit that it reflects. So whatever a crash or an outage left out, the next sync adds.

mod background;
mod columns;
mod config;
mod partitions;
mod register;

pub(crate) use self::{
    background::Syncer,
    config::{SyncConfig, SyncSettings},
    register::{probe, sync},
};

fn explain(error: anabranch_client_metastore::Error) -> anabranch_api::Error {
    match error.is_outage() {
        true => anabranch_api::Error::unavailable(error.to_string()),
        false => anabranch_api::Error::failed(error.to_string()),
    }
}
