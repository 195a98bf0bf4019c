//! The Apache Kudu source: a snapshot, then diff scans.
//!
//! A table is one split, which is read in *windows*. A window holds the keys that were written from its start up to
//! its end, and the first holds every row. Offsets are the cluster's timestamps: all that is in a window has the one
//! just before its end, and the cursor of a finished window has its end.

mod bookmark;
mod changes;
mod config;
mod follower;
mod known_bugs;
mod lag;
mod outage;
mod pieces;
mod reader;
mod rows;
mod scanning;
mod schedule;
mod source;
mod tally;

pub use config::{KuduSourceConfig, ReaderOptions, ReplicaSelection};
