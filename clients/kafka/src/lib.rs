//! Fetches and reads Kafka's record batches.
//!
//! librdkafka's own consumer decompresses a whole response at once, so a megabyte can become a gigabyte. It also
//! allocates for each message, and hides the offsets that hold none. This consumer keeps responses as they came, and
//! decompresses one record at a time. Its requests still go over librdkafka's connections, which handle TLS and SASL.

mod assignment;
mod batch;
mod consumer;
mod decompress;
mod error;
mod fetch;
mod link;
mod record;
#[cfg(test)]
mod tests;
mod wire;

pub use consumer::{Consumer, Progress, TopicPartition};
pub use error::{Cause, Error};
pub use fetch::FetchSettings;
pub use link::pending_events;
pub use record::{Contents, Header, Record};
