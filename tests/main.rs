#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod config;
mod examples;
mod files;
mod hudi;
mod kafka;
mod support;
