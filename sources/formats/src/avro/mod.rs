//! Avro's schemas and its binary encoding.
//!
//! A value goes directly into a column of its own kind. Keys, deleted rows and values of another kind than their
//! column are first read as a [`Value`](crate::value::Value), so that one set of rules converts every format.

mod column;
mod describe;
mod input;
mod schema;
mod value;

pub(crate) use self::{
    input::Input,
    schema::{Fields, NodeId, Schema, Shape},
};
