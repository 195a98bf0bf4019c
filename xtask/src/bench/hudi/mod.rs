//! Kafka into Hudi: the same topic through Anabranch and through Spark, with both results checked.

mod contenders;
mod report;
mod table;
mod workload;

use std::fs;
use std::path::{self, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use self::contenders::{Run, Task};
use self::report::Report;
use crate::servers;

const COMMITS: u64 = 10;
const COMMITS_PER_COMPACTION: u64 = 5;
/// Seconds that any one program may take.
const TIME_LIMIT: &str = "3600";

#[derive(Args)]
pub(crate) struct Options {
    /// Change events in the topic.
    #[arg(long, value_name = "N", default_value_t = 2_000_000, value_parser = value_parser!(u64).range(1000..))]
    events: u64,
    /// Runs of each side. The figures are medians.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// Both sides compact every 5 commits.
    #[arg(long)]
    compact: bool,
    /// Leaves out the Spark job. Spark still checks the table.
    #[arg(long)]
    no_peer: bool,
    /// Prints the report as JSON.
    #[arg(long)]
    json: bool,
    /// Passed on to `anabranch run`. May be repeated.
    #[arg(long, value_name = "PATH=VALUE")]
    set: Vec<String>,
    /// Measures this binary, and builds none.
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    servers::install()?;
    let binary = match &options.binary {
        Some(binary) => path::absolute(binary)?,
        None => super::release_binary()?,
    };
    let events_file = workload::generate(options.events)?;
    let name = format!("bench-{}", std::process::id());
    let broker = servers::KAFKA.start(&name)?;
    workload::load(&events_file, broker.address())?;

    let task = Task {
        broker: broker.address().to_owned(),
        events: options.events,
        compact_every: if options.compact { COMMITS_PER_COMPACTION } else { 0 },
    };
    let folder = servers::cache()?.join("bench").join(&name);
    let (mut ours, mut peers) = (Vec::new(), Vec::new());
    for number in 1..=options.runs {
        eprintln!("Run {number} of {}: Anabranch", options.runs);
        ours.push(task.run_anabranch(&binary, &options.set, &folder.join(format!("anabranch-{number}")))?);
        if !options.no_peer {
            eprintln!("Run {number} of {}: Spark", options.runs);
            peers.push(task.run_spark(&folder.join(format!("spark-{number}")))?);
        }
    }
    drop(broker);

    eprintln!("Checking the tables with Spark");
    let problems = check(&task, &ours.iter().chain(&peers).collect::<Vec<_>>())?;
    let report = Report::new(&task, &ours, &peers, problems);
    if options.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print!("{report}");
    }
    ensure!(report.is_correct(), "a result is wrong; the tables are kept in {}", folder.display());
    Ok(fs::remove_dir_all(folder)?)
}

/// Every way in which a run did other work than the task asks.
fn check(task: &Task, runs: &[&Run]) -> Result<Vec<String>> {
    let tables: Vec<_> = runs.iter().map(|run| run.table.as_path()).collect();
    let compactions = COMMITS.checked_div(task.compact_every).unwrap_or(0);
    let mut problems = Vec::new();
    for (path, wrong_rows) in tables.iter().zip(table::compare_with_model(task.events, &tables)?) {
        let mut found = Vec::from_iter(wrong_rows);
        for (action, what, expected) in [("deltacommit", "commits", COMMITS), ("commit", "compactions", compactions)] {
            let count = table::completed_instants(path, action)?;
            if count != expected {
                found.push(format!("{count} {what} instead of {expected}"));
            }
        }
        problems.extend(found.iter().map(|problem| format!("{}: {problem}", path.display())));
    }
    Ok(problems)
}

fn script(name: &str) -> PathBuf {
    crate::root().join("xtask/bench").join(name)
}

/// Runs a script in Spark with the newest Hudi, and with the memory and compiler that suit long work.
fn spark(script_name: &str) -> Command {
    let mut command = servers::SPARK.command();
    command.args(["python", "1.2.0"]).arg(script(script_name));
    command.env("SPARK_TIME_LIMIT", TIME_LIMIT).env("SPARK_MEMORY", "4g");
    command.env("SPARK_JAVA_OPTIONS", "-XX:+UseParallelGC -Xms4g");
    // Anabranch uses every core, so Spark gets them too.
    command.env("SPARK_CORES", cores().to_string());
    command
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
