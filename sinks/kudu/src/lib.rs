//! The Apache Kudu sink.

mod binding;
mod cluster;
mod column_names;
mod config;
mod direction;
mod history;
mod layout;
mod mapping;
mod read;
mod seats;
mod settings;
mod sink;
mod state;
mod watch;
mod write;

pub use anabranch_client_kudu::{LoginOptions, SecurityOptions};
pub use config::{FlushMode, KuduSinkConfig, LayoutOptions, WriterOptions};
