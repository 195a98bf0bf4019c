mod config;
mod examples;
mod files;
mod hudi;
mod kafka;
mod support;
