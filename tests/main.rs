#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod chaos;
mod config;
mod conformance;
mod custom_source;
mod databases;
mod examples;
mod files;
mod formats;
mod guarantees;
mod hbase;
mod hudi;
mod import;
mod kafka;
mod kudu;
mod monitor;
mod mysql;
mod operating;
mod postgres;
mod released;
mod shaping;
mod streams;
mod support;
mod upgrade;
