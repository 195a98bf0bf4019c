//! What the engine does to a change stream on its way, through every sink at once.

mod columns;
pub(crate) mod composite_keys;
mod dead_letters;
mod drops;
mod early_updates;
mod exclusions;
mod many_tables;
mod names;
mod state;
mod workers;

use serde_json::{Value, json};

use crate::support::{kafka::Message, rows::upsert};

/// An upsert of the row `{id, n}`, with a message key.
pub(crate) fn message(id: i64, n: impl Into<Value>) -> Message {
    Message::new(json!({"id": id}).to_string(), upsert(row(id, n)).to_string())
}

pub(crate) fn row(id: i64, n: impl Into<Value>) -> Value {
    json!({"id": id, "n": n.into()})
}
