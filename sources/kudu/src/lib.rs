//! The Apache Kudu source. It has no log: a full snapshot is followed by incremental ones, which are diff scans.
//!
//! A table is one split, which is read in *windows*. A window holds the keys that were written from its start up to
//! its end, and the first holds every row. Offsets are the cluster's timestamps: all that is in a window has the one
//! just before its end, and the cursor of a finished window has its end.

mod changes;
mod checkpoint;
mod cluster;
mod config;
mod error;
mod follower;
mod known_bugs;
mod lag;
mod reader;
mod rows;
mod schedule;
mod shared_read;
mod source;

pub use config::{KuduSourceConfig, ReaderOptions};
