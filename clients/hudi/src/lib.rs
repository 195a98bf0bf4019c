//! Apache Hudi tables of the versions 6, 8 and 9, read and written natively.
//!
//! Each of these modules builds on the ones before it:
//!
//! - [`format`] knows Hudi's bytes and names: the timeline, log blocks, schemas and record keys.
//! - [`table`] opens or creates a [`Table`](table::Table), finds its file groups, and reads and writes their files.
//! - [`transaction`] publishes files in one commit, or rolls them back.
//! - [`services`] compacts, cleans and archives.
//!
//! The caller decides which row goes into which file, and holds the leases. All calls block, so async code makes them
//! on a blocking thread.

pub mod clock;
pub mod format;
pub mod options;
pub mod parallel;
pub mod services;
pub mod table;
#[cfg(test)]
mod tests;
pub mod transaction;
