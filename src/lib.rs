//! The `anabranch` command. This is the only crate that knows every connector.

mod commands;
mod config;
mod connectors;
mod console;
mod failure;
mod import;
mod log;
mod log_entry;
mod memory;
mod monitor;
pub mod sink;
pub mod source;

use std::io::Write;

/// ```
/// use std::time::Duration;
///
/// use anabranch::{HBaseConfig, HBaseWriteOptions};
///
/// let defaults = HBaseWriteOptions::builder().build();
/// assert_eq!(defaults.buffer_flush_max_size(), 2 * 1024 * 1024);
/// assert_eq!((defaults.buffer_flush_max_rows(), defaults.buffer_flush_interval()), (0, Duration::ZERO));
///
/// let options = HBaseWriteOptions::builder()
///     .buffer_flush_max_size(4 * 1024 * 1024)
///     .buffer_flush_max_rows(2000)
///     .buffer_flush_interval(Duration::from_secs(2))
///     .parallelism(6)
///     .build();
/// let sink: HBaseConfig = serde_json::from_str(r#"{"table-name": "orders", "zookeeper.quorum": "zk:2181"}"#)?;
/// assert_eq!(sink.write_options().buffer_flush_max_rows(), 1000);
/// assert_eq!(sink.with_write_options(options).write_options(), options);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[doc(inline)]
pub use anabranch_sink_hbase::HBaseWriteOptions;
pub use anabranch_sink_hbase::{HBaseConfig, HBaseWriteOptionsBuilder};
use clap::Parser;

use self::{
    commands::Cli,
    connectors::{Connectors, SinkConnector, SourceConnector},
    sink::SinkConfig,
    source::SourceConfig,
};

/// Runs the command that this process's arguments name, and ends the process.
pub fn main() -> ! {
    Program::new().main()
}

/// The `anabranch` command, with sources and sinks of your own.
#[derive(Default)]
pub struct Program {
    connectors: Connectors,
}

impl Program {
    pub fn new() -> Self {
        Self::default()
    }

    /// Every command then knows the source: `run` and `status` as well as `validate`, `schema` and `explain`.
    #[must_use]
    pub fn with_source<C: SourceConfig>(mut self) -> Self {
        self.connectors.sources.push(SourceConnector::of::<C>());
        self
    }

    /// Every command then knows the sink: `run` and `verify` as well as `validate`, `schema` and `explain`.
    #[must_use]
    pub fn with_sink<C: SinkConfig>(mut self) -> Self {
        self.connectors.sinks.push(SinkConnector::of::<C>());
        self
    }

    /// Runs the command that this process's arguments name, and ends the process.
    pub fn main(self) -> ! {
        let run = || Cli::parse_from(config::kudu_job::flags_as_sets(std::env::args_os())).run();
        let outcome = log::start().and_then(|()| self.connectors.register()).and_then(|()| run());
        let code = outcome.map_or_else(console::report, |()| 0);
        let _ = std::io::stdout().flush();
        // Kafka clients may still be closing. The exit handlers of OpenSSL and Kerberos would crash their threads.
        signal_hook::low_level::exit(code)
    }
}
