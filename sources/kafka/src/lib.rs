//! The Kafka source.
//!
//! A read assigns partitions to itself, at the offsets that the sinks have stored. The consumer group's offsets are
//! written for lag dashboards, and are read only if a job is told to start from them. Membership of a consumer group
//! only decides which process reads which partition.

mod arrivals;
mod cluster;
mod config;
mod contact;
mod dead_letters;
mod discover;
mod fetch;
mod fingerprint;
mod foreign_options;
mod group;
mod headers;
mod lag;
mod loss_detector;
mod losses;
mod offset_commits;
mod policy;
mod poll;
mod properties;
mod property_names;
mod response_limit;
mod resume;
mod security;
mod seek_target;
mod settings;
mod source;
mod tombstones;
mod topics;
mod watermarks;

pub use config::KafkaConfig;
