//! Avro's schemas and its binary encoding.
//!
//! A value goes directly into a column of its own kind. Keys, deleted rows and values of another kind than their column
//! are first read as a [`Value`](crate::value::Value), so that one set of rules converts every format.
//!
//! The crate `arrow-avro` does not fit, as a trial of release 60.2 showed. It cannot set one bad record aside: it takes
//! a truncated message for the start of a longer one and reads on into the next, and it notices a string that is not
//! UTF-8 only when the batch is flushed. Either way, the good rows of the batch are lost too. It does not limit the
//! work by the size of the input: a message of ten bytes made it decode 100 million nulls. And it refuses recursive
//! types and decimals of more than 76 digits, which are kept as text here.

mod column;
mod describe;
mod input;
mod schema;
mod value;

pub(crate) use self::{
    input::Input,
    schema::{Fields, NodeId, Schema, Shape},
};
