//! The Kafka source.
//!
//! Partitions are assigned by hand at the offsets that the sinks have stored. Group offsets are only written, for
//! lag dashboards.

mod cluster;
mod config;
mod fetch;
mod foreign_options;
mod properties;
mod property_names;
mod source;

pub use config::KafkaConfig;
