//! The Kafka source, against a real broker.

mod bad_input;
mod crashes;
mod debezium;
mod fetching;
mod positions;

use serde_json::json;

use crate::support::kafka::Message;

/// A plain row, keyed by its id.
fn row(id: i64) -> Message {
    Message::new(json!({"id": id}).to_string(), json!({"id": id, "text": format!("row {id}")}).to_string())
}
