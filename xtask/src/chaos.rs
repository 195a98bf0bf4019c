//! Runs the tests in `tests/chaos` at any length, on the release binary.

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};

use crate::{bench::Binary, process, servers};

#[derive(Clone, Copy, ValueEnum)]
enum Source {
    Kafka,
    Postgres,
    Mysql,
}

impl Source {
    fn test(self) -> &'static str {
        match self {
            Self::Kafka => "chaos::through_every_kind_of_fault_every_sink_ends_equal_to_the_model",
            Self::Postgres => "chaos::from_database::through_every_kind_of_fault_every_sink_ends_equal_to_postgres",
            Self::Mysql => "chaos::from_database::through_every_kind_of_fault_every_sink_ends_equal_to_mysql",
        }
    }
}

#[derive(Args)]
pub(crate) struct Options {
    /// The sources, each of which has a run of its own.
    #[arg(long, value_delimiter = ',', default_value = "kafka,postgres,mysql")]
    source: Vec<Source>,
    /// The number of faults in a run. Each kind comes at least once, if there is room for all.
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=100_000))]
    faults: u32,
    /// Picks the events, the faults and their order.
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u64,
    /// Leaves out the faults that are left after this long in a run, and goes on to the comparison.
    #[arg(long, value_name = "N")]
    max_minutes: Option<u32>,
    #[command(flatten)]
    binary: Binary,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    servers::install()?;
    let mut test = process::cargo();
    test.args(["test", "--workspace", "--test", "integration", "--", "--ignored", "--nocapture", "--exact"]);
    test.arg("--test-threads=1").args(options.source.iter().map(|source| source.test()));
    test.env("ANABRANCH_CHAOS_FAULTS", options.faults.to_string());
    test.env("ANABRANCH_CHAOS_SEED", options.seed.to_string());
    test.envs(options.max_minutes.map(|minutes| ("ANABRANCH_CHAOS_MINUTES", minutes.to_string())));
    process::run(test.env("ANABRANCH_CHAOS_BINARY", options.binary.path()?))
}
