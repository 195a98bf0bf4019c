//! Protobuf's schemas and its binary encoding.
//!
//! `protox` and `prost-reflect` compile a schema. Messages are read here, so that strings and bytes go from a message
//! into their column without a copy between.

mod column;
mod compile;
mod describe;
mod imports;
mod schema;
mod value;
mod well_known;
mod wire;

#[cfg(test)]
pub(crate) use self::imports::known as known_import;
pub(crate) use self::{
    schema::{Field, Kind, MessageId, Schema},
    value::{Budget, Fields},
    wire::{Raw, split_indexes},
};
