//! The Kafka source.
//!
//! Partitions are assigned by hand at the offsets that the sinks have stored. Group offsets are written for lag
//! dashboards, and read only to start from them. A consumer group only says which process reads what.

mod arrivals;
mod audit;
mod bookmark;
mod cluster;
mod compaction;
mod config;
mod contact;
mod discover;
mod fetch;
mod foreign_options;
mod group;
mod headers;
mod lag;
mod letters;
mod lookout;
mod losses;
mod offset_commits;
mod pace;
mod place;
mod policy;
mod poll;
mod properties;
mod property_names;
mod security;
mod source;
mod tombstones;
mod topics;
mod witness;

pub use config::KafkaConfig;
