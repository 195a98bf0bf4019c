//! Keeps a table's entries in the Hive metastore current, beside the writing and never in its way.
//!
//! Each entry records the last commit that it reflects. So the next sync adds whatever a crash or an outage has left
//! out.

mod background;
mod columns;
mod error;
mod partitions;
mod register;

pub(crate) use self::{
    background::Syncer,
    register::{probe, sync},
};
