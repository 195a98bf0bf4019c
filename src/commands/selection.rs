//! Narrows a command to one sink or one table.

use std::sync::Arc;

use anabranch_core::{Error, Sink, engine::Job};

use crate::{
    console,
    failure::{Failure, Outcome},
};

#[derive(Debug, clap::Args)]
pub(super) struct Selection {
    /// Only this sink
    #[arg(long, value_name = "NAME")]
    pub(super) sink: Option<String>,

    /// Only this table
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
}

/// One table of one sink.
pub(super) struct Target<'a> {
    pub(super) sink_name: &'a str,
    pub(super) table_name: &'a str,
    pub(super) sink: &'a Arc<dyn Sink>,
}

impl Selection {
    pub(super) fn targets<'a>(&self, job: &'a Job) -> Outcome<Vec<Target<'a>>> {
        let sinks = choose("sink", &self.sink, job.sinks.iter().map(|sink| sink.name.as_str()).collect())?;
        let tables = choose("table", &self.table, job.tables.iter().map(|table| table.name.as_str()).collect())?;
        let targets = sinks.iter().flat_map(|&(sink, sink_name)| {
            tables.iter().map(move |&(table, table_name)| Target {
                sink_name,
                table_name,
                sink: &job.sinks[sink].tables[table],
            })
        });
        Ok(targets.collect())
    }

    /// Prints the lines that `work` returns for each target. One that fails does not stop the others.
    pub(super) fn report(&self, job: &Job, work: impl AsyncFn(&Target<'_>) -> Result<Vec<String>, Error>) -> Outcome {
        let targets = self.targets(job)?;
        super::block_on(async {
            let mut errors = Vec::new();
            for target in &targets {
                match work(target).await {
                    Ok(lines) => lines.iter().try_for_each(|line| console::print(console::masked(line) + "\n"))?,
                    Err(error) => {
                        errors.push(error.context(format!("sink {}, table {}", target.sink_name, target.table_name)))
                    }
                }
            }
            if errors.is_empty() { Ok(()) } else { Err(errors.into()) }
        })?
    }
}

fn choose<'a>(what: &str, wanted: &Option<String>, names: Vec<&'a str>) -> Outcome<Vec<(usize, &'a str)>> {
    let all = names.iter().copied().enumerate();
    let chosen: Vec<_> = all.filter(|(_, name)| wanted.as_ref().is_none_or(|wanted| wanted == name)).collect();
    match wanted {
        Some(wanted) if chosen.is_empty() => {
            Err(Failure::Usage(format!("the job has no {what} {wanted:?}; it has {}", names.join(", "))))
        }
        _ => Ok(chosen),
    }
}
