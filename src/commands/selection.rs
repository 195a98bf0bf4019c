//! The job that a command works on, narrowed to one sink or one table.

use std::{fmt, sync::Arc};

use anabranch_api::{Error, Sink};
use anabranch_engine::{Job, LaneId, RefusedTable};

use crate::{
    config::{ConfigArgs, Purpose},
    console,
    failure::{Failure, Outcome},
};

#[derive(Debug, clap::Args)]
pub(super) struct Selection {
    #[command(flatten)]
    pub(super) config: ConfigArgs,

    /// Only this sink
    #[arg(long, value_name = "NAME")]
    pub(super) sink: Option<String>,

    /// Only this table
    #[arg(long, value_name = "NAME")]
    pub(super) table: Option<String>,
}

/// One table of one sink.
pub(super) struct Target {
    pub(super) lane: LaneId,
    pub(super) sink_name: String,
    pub(super) table_name: String,
    pub(super) sink: Arc<dyn Sink>,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sink {}, table {}", self.sink_name, self.table_name)
    }
}

pub(super) struct Chosen {
    pub(super) targets: Vec<Target>,
    /// The tables that the job refuses to replicate. They have no targets.
    pub(super) refused: Vec<RefusedTable>,
}

impl Chosen {
    /// Warns of the refused tables, or fails with them if there are no others.
    pub(super) fn into_targets(self) -> Outcome<Vec<Target>> {
        if self.targets.is_empty() {
            return Err(Failure::Work(self.refused.into_iter().map(|table| table.cause).collect()));
        }
        self.refused.iter().for_each(|table| tracing::warn!("{table}"));
        Ok(self.targets)
    }
}

impl Selection {
    pub(super) fn job(&self) -> Outcome<Job> {
        self.config.checked(Purpose::BoundedRun).job.ok_or(Failure::BadConfig)
    }

    /// For a command that must not act on several sinks at once.
    pub(super) fn check_one_sink(&self, job: &Job) -> Outcome {
        if self.sink.is_none() && job.sinks.len() > 1 {
            return Err(Failure::Usage("the job has several sinks; choose one with --sink".into()));
        }
        Ok(())
    }

    /// For a command that can do without the tables that the job refuses, as long as there are others.
    pub(super) async fn targets(&self, job: &mut Job, afresh: bool) -> Outcome<Vec<Target>> {
        self.choose(job, afresh).await?.into_targets()
    }

    pub(super) fn includes(&self, sink: &str, table: &str) -> bool {
        self.sink.as_ref().is_none_or(|name| name == sink) && self.table.as_ref().is_none_or(|name| name == table)
    }

    /// Adds the tables that the config leaves to the source, unless the chosen one is known already.
    pub(super) async fn choose(&self, job: &mut Job, afresh: bool) -> Outcome<Chosen> {
        let mut refused = Vec::new();
        if afresh || job.tables.iter().all(|table| Some(&table.spec.name) != self.table.as_ref()) {
            refused = anabranch_engine::find_tables(job, afresh).await?;
        }
        let sinks = choose("sink", &self.sink, job.sinks.iter().map(String::as_str).collect())?;
        let names = job.tables.iter().map(|table| &*table.spec.name).chain(refused.iter().map(|table| &*table.name));
        let chosen = match (choose("table", &self.table, names.collect()), refused.iter().find(|it| it.is_unanswered()))
        {
            // The source has not answered for this entry, so the named table may exist. That failure is the error to
            // show.
            (Err(_), Some(entry)) => return Err(entry.cause.clone().into()),
            (chosen, _) => chosen?,
        };
        let tables: Vec<_> = chosen.into_iter().filter(|&index| index < job.tables.len()).collect();
        refused.retain(|table| self.table.as_ref().is_none_or(|name| *name == table.name));
        let target = |(sink, table): (usize, usize)| Target {
            lane: LaneId { sink, table },
            sink_name: job.sinks[sink].clone(),
            table_name: job.tables[table].spec.name.clone(),
            sink: job.tables[table].targets[sink].sink.clone(),
        };
        let lanes = sinks.iter().flat_map(|&sink| tables.iter().map(move |&table| (sink, table)));
        Ok(Chosen { targets: lanes.map(target).collect(), refused })
    }
}

/// Prints the lines that `work` returns for each target. One that fails does not stop the others.
pub(super) async fn report(targets: &[Target], work: impl AsyncFn(&Target) -> Result<Vec<String>, Error>) -> Outcome {
    let mut errors = Vec::new();
    for target in targets {
        match work(target).await {
            Ok(lines) => lines.iter().try_for_each(|line| console::print(console::masked(line) + "\n"))?,
            Err(error) => errors.push(error.context(target)),
        }
    }
    if errors.is_empty() { Ok(()) } else { Err(errors.into()) }
}

fn choose(what: &str, wanted: &Option<String>, names: Vec<&str>) -> Outcome<Vec<usize>> {
    let chosen: Vec<_> =
        (0..names.len()).filter(|&index| wanted.as_ref().is_none_or(|name| name == names[index])).collect();
    match wanted {
        _ if names.is_empty() => Err(Error::failed("the source has none of the job's tables yet").into()),
        Some(wanted) if chosen.is_empty() => {
            Err(Failure::Usage(format!("the job has no {what} {wanted:?}; it has {}", names.join(", "))))
        }
        _ => Ok(chosen),
    }
}
