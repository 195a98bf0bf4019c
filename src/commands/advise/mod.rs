//! `anabranch advise`.

mod sample;

use anabranch_api::{Advice, ByteSize, TimeSpan, Volumes};
use anabranch_config_schema::{Setting, generate::yaml_value};
use clap::{ValueEnum, value_parser};
use serde_json::{Value, json};

use crate::{
    config::{ConfigArgs, Purpose},
    connectors, console,
    failure::{Failure, Outcome},
};

/// Prints the settings that the sizing rules recommend, for volumes that are stated or sampled from the source
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    config: ConfigArgs,

    /// Advises on this table only [default: all, with the same stated volumes]
    #[arg(long, value_name = "NAME")]
    table: Option<String>,

    /// Samples the source for the volumes that are not stated. This is the default when none is
    #[arg(long)]
    sample: bool,

    /// How to print the advice
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Human)]
    format: Format,

    #[command(flatten)]
    stated: Stated,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Volumes, uncompressed")]
struct Stated {
    /// The size that the table will reach, such as 40gb
    #[arg(long, value_name = "SIZE")]
    table_size: Option<ByteSize>,

    /// The size that one partition will reach
    #[arg(long, value_name = "SIZE")]
    partition_size: Option<ByteSize>,

    /// The partitions that one commit writes to
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    partitions_per_commit: Option<u64>,

    /// The rate of changes
    #[arg(long, value_name = "N")]
    records_per_second: Option<u64>,

    /// The mean size of a record, such as 500 or 2kb
    #[arg(long, value_name = "SIZE")]
    record_size: Option<ByteSize>,

    /// How soon a change should be visible in the sink, such as 1min
    #[arg(long, value_name = "DURATION")]
    latency: Option<TimeSpan>,

    /// How many of a hundred records change a row that exists
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(0..=100))]
    update_percent: Option<u8>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    /// A config layer to paste, with each rule as a comment
    Human,
    /// A list of {sink, table, key, value, current, rule}
    Json,
}

/// The advice for one table of one sink, each after the value that is set now.
struct Sheet<'a> {
    sink: String,
    table: &'a str,
    advice: Vec<(Option<Setting>, Advice)>,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let samples = self.sample || self.stated.over(Volumes::default()) == Volumes::default();
        let mut checked = self.config.checked(if samples { Purpose::BoundedRun } else { Purpose::Check });
        if checked.config.has_errors() {
            return Err(Failure::BadConfig);
        }
        let mut tables = checked.config.table_names();
        if let Some(job) = checked.job.as_mut().filter(|job| samples && job.wanted.is_some()) {
            anabranch_engine::find_tables(job, true).await?.iter().for_each(|error| tracing::warn!("{error}"));
            tables = job.tables.iter().map(|table| table.spec.name.clone()).collect();
        }
        if let Some(name) = &self.table {
            if !tables.contains(name) {
                return Err(Failure::Usage(format!("the job has no table {name:?}; it has {}", tables.join(", "))));
            }
            tables = vec![name.clone()];
        }
        let mut sampled = match checked.job.as_ref().filter(|_| samples) {
            Some(job) => sample::measure(job, &tables).await?,
            None => Default::default(),
        };
        let volumes =
            tables.iter().map(|table| (table.as_str(), self.stated.over(sampled.remove(table).unwrap_or_default())));
        let volumes: Vec<_> = volumes.collect();
        let mut sheets = Vec::new();
        for sink in checked.config.sink_names() {
            for (table, volumes) in &volumes {
                let Some(section) = checked.config.sink(&sink, table) else { continue };
                let Some(connector) = connectors::all().sink(section.connector()) else { continue };
                let advice = (connector.advise)(&mut checked.config, &section, volumes).into_iter().flatten();
                let advice = advice.map(|advice| (section.setting(advice.key).cloned(), advice)).collect();
                sheets.push(Sheet { sink: sink.clone(), table, advice });
            }
        }
        console::print(match self.format {
            Format::Human => {
                volumes.iter().map(|(table, volumes)| describe(table, volumes)).collect::<String>() + &layer(&sheets)
            }
            Format::Json => format!("{:#}\n", sheets.iter().flat_map(Sheet::entries).collect::<Value>()),
        })
    }
}

impl Stated {
    fn over(&self, sampled: Volumes) -> Volumes {
        Volumes {
            table_bytes: self.table_size.map(|size| size.0).or(sampled.table_bytes),
            partition_bytes: self.partition_size.map(|size| size.0),
            partitions_per_commit: self.partitions_per_commit,
            records_per_second: self.records_per_second.or(sampled.records_per_second),
            record_bytes: self.record_size.map(|size| size.0).or(sampled.record_bytes),
            latency: self.latency.map(|latency| latency.0),
            update_percent: self.update_percent.or(sampled.update_percent),
            distinct_values: sampled.distinct_values,
        }
    }
}

impl Sheet<'_> {
    fn entries(&self) -> impl Iterator<Item = Value> {
        self.advice.iter().map(|(now, Advice { key, value, rule })| {
            let value = value.as_deref().map(|text| text.parse::<u64>().map_or(text.into(), Value::from));
            let current = now.as_ref().map(|setting| &setting.value);
            json!({ "sink": self.sink, "table": self.table, "key": key, "value": value, "current": current, "rule": rule })
        })
    }
}

fn describe(table: &str, volumes: &Volumes) -> String {
    let size = indicatif::BinaryBytes;
    let facts = [
        volumes.table_bytes.map(|bytes| format!("{} in all", size(bytes))),
        volumes.partition_bytes.map(|bytes| format!("{} a partition", size(bytes))),
        volumes.partitions_per_commit.map(|count| format!("{count} partitions a commit")),
        volumes.record_bytes.map(|bytes| format!("{} a record", size(bytes))),
        volumes.records_per_second.map(|rate| format!("{rate} records a second")),
        volumes.update_percent.map(|percent| format!("{percent}% updates")),
        volumes.latency.map(|latency| format!("visible within {}", TimeSpan(latency))),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    format!("# {table}: {}\n", if facts.is_empty() { "no records were found".into() } else { facts.join(", ") })
}

/// Valid YAML, so that it can also be saved and given as one more CONFIG.
fn layer(sheets: &[Sheet<'_>]) -> String {
    let mut text = String::from("sinks:\n");
    for sheets in sheets.chunk_by(|a, b| a.sink == b.sink) {
        text += &format!("  {}:\n    tables:\n", yaml_value(&sheets[0].sink.as_str().into()));
        for sheet in sheets {
            text += &format!("      {}:\n", yaml_value(&sheet.table.into()));
            for (now, Advice { key, value, rule }) in &sheet.advice {
                let rule = console::one_line(rule);
                let now =
                    now.as_ref().map(|setting| format!("  # now {}", yaml_value(&setting.value))).unwrap_or_default();
                text += &match value {
                    Some(value) => {
                        format!("        # {rule}\n        {key}: {}{now}\n", yaml_value(&value.as_str().into()))
                    }
                    None => format!("        # {key}: {rule}\n"),
                };
            }
        }
    }
    text
}
