//! `anabranch verify`.

use std::time::Duration;

use anabranch_api::{Error, Phase, Result};
use anabranch_engine::{self as engine, Comparison, Job, Kind, LaneError, LaneRecord, LaneState, LastRun};
use clap::ValueEnum;
use indicatif::HumanCount;
use serde_json::{Value, json};

use super::selection::{Chosen, Selection, Target};
use crate::{
    console::{self, counted},
    failure::{Failure, Outcome},
};

/// Compares each sink with the source as of the sink's position, row by row. Works while the job runs
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,

    /// Repairs what differs. The job must be stopped
    #[arg(long)]
    repair: bool,

    /// Only says what --repair would change
    #[arg(long)]
    dry_run: bool,

    /// How to print the outcome
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Human)]
    format: Format,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// Counts and sample keys for each table
    Human,
    /// A list of {sink, table, equal, missing, extra, differing, unjudged, limits, samples, mendable, mended}
    Json,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let mut job = self.selection.job()?;
        let repairs = self.repair && !self.dry_run;
        let _lease = if repairs { engine::take_lease(&job).await? } else { None };
        let Chosen { targets, refused } = self.selection.choose(&mut job, false).await?;
        let mut errors: Vec<_> = refused.into_iter().map(|table| table.cause.context("not replicated")).collect();
        // The last run only adds notes, so a failure to read it is ignored.
        let last_run = LastRun::load(&job).await.ok().flatten();
        let mut entries = Vec::new();
        let mut differences = 0;
        for target in targets {
            let compared = compare(&job, &target, repairs).await;
            let Ok(mut comparison) = compared.map_err(|error| errors.push(error.context(&target))) else {
                continue;
            };
            comparison.limits.extend(last_run.as_ref().and_then(|run| note_of_failure(run, &target)));
            let repaired = if repairs { comparison.repairable } else { 0 };
            differences += comparison.differences() - repaired;
            match self.format {
                Format::Human => console::print(self.describe(&target, &comparison))?,
                Format::Json => entries.push(entry(&target, &comparison, repaired)),
            }
        }
        if self.format == Format::Json {
            console::print(format!("{:#}\n", Value::from(entries)))?;
        }
        match differences {
            _ if !errors.is_empty() => Err(errors.into()),
            0 => Ok(()),
            _ => Err(Failure::Differences),
        }
    }

    fn describe(&self, target: &Target, comparison: &Comparison) -> String {
        let Comparison { equal, missing, extra, differing, unjudged, limits, samples, repairable, .. } = comparison;
        let others = [(missing, "missing"), (extra, "extra"), (differing, "differing"), (unjudged, "not judged")];
        let others = others
            .into_iter()
            .filter(|(count, _)| **count > 0)
            .map(|(count, what)| format!(", {} {what}", HumanCount(*count)));
        let mut text = format!("{target}: {} equal{}\n", counted(*equal, "row"), others.collect::<String>());
        for (kind, name) in [(Kind::Missing, "missing"), (Kind::Extra, "extra"), (Kind::Differing, "differs")] {
            for sample in samples.iter().filter(|sample| sample.kind == kind) {
                let detail = match (kind, &sample.columns[..]) {
                    (Kind::Differing, []) => " is there more than once".into(),
                    (Kind::Differing, columns) => format!(" in {}", columns.join(", ").escape_debug()),
                    _ => String::new(),
                };
                text += &format!("  {name:7} {}{detail}\n", sample.key);
            }
        }
        limits.iter().for_each(|limit| text += &format!("  note: {}\n", console::masked(limit)));
        if comparison.differences() > 0 {
            let verb = if self.repair && !self.dry_run { "repaired" } else { "--repair would fix" };
            let differences = counted(comparison.differences(), "difference");
            text += &format!("  {verb} {} of {differences}\n", HumanCount(*repairable));
        }
        text
    }
}

async fn compare(job: &Job, target: &Target, repairs: bool) -> Result<Comparison> {
    check_has_position(job, target).await?;
    if repairs { engine::repair(job, target.lane).await } else { engine::verify(job, target.lane).await }
}

/// Refuses a sink without a position. Compared as of no position, an empty table would pass, and so would any mix of
/// old row versions.
async fn check_has_position(job: &Job, target: &Target) -> Result<()> {
    let position = target.sink.position().await?;
    // The comparison reports an unfinished resync itself.
    if !position.cursors.is_empty() || position.phase == Phase::Resync {
        return Ok(());
    }
    let lag = job.source.lag(&job.tables[target.lane.table].spec, &position).await?;
    let is_source_empty = lag.records.map_or(lag.time == Some(Duration::ZERO), |records| records == 0);
    if is_source_empty {
        return Ok(());
    }
    Err(Error::failed("the sink has no position, so there is nothing to compare it with").with_hint(
        "run the job, and verify after its first commit; if it has run, check that `name`, `state` and the sink are that job's",
    ))
}

/// A note for a table that has failed. Such a table equals the source as of its position, however far behind that is,
/// so the result alone would mislead.
fn note_of_failure(run: &LastRun, target: &Target) -> Option<String> {
    let LaneRecord { state, last_error, .. } = run.lane(&target.sink_name, &target.table_name);
    let LaneError { time, message, .. } = last_error.filter(|_| state == LaneState::Failed)?;
    Some(console::one_line(&format!("the table failed at {time}, and lacks the changes since: {message}")))
}

fn entry(target: &Target, comparison: &Comparison, repaired: u64) -> Value {
    let mut entry = json!({"sink": target.sink_name, "table": target.table_name});
    json!(comparison).as_object().into_iter().flatten().for_each(|(key, value)| entry[key] = value.clone());
    entry["mended"] = repaired.into();
    entry
}
