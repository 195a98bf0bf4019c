//! `anabranch dead-letters`.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, BufWriter, Write},
    sync::Arc,
};

use anabranch_api::{
    Error, RecordId, Source,
    dead_letters::{self, DeadLetter, DeadLetterStore},
};
use anabranch_engine::{self as engine, Job};
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::ValueEnum;
use serde_json::json;

use super::selection::{Selection, Target, report};
use crate::{
    console::{self, counted, one_line},
    failure::{Failure, Outcome},
};

/// How many of the dead letters that a replay could not write are named in its output.
const MAX_NAMED: usize = 20;

/// Lists, replays or discards the records that were set aside
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Prints each dead letter with its place and cause. Works while the job runs
    List {
        #[command(flatten)]
        selection: Selection,

        /// How to print the dead letters
        #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Human)]
        format: Format,
    },
    /// Writes the records that are good by now, unless their rows have changed since. The job must be stopped
    Replay(Selection),
    /// Gives the dead letters up, so that they are no longer listed or replayed. The job must be stopped
    Discard(Selection),
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    /// A line for each dead letter
    Human,
    /// JSON lines of {sink, table, stream, partition, offset, time, cause, key, value}, the last two in base64
    Json,
}

/// By sink and table.
type Records = BTreeMap<(String, String), BTreeSet<RecordId>>;

/// The dead letters that the command line has chosen.
struct Pending<'a> {
    selection: &'a Selection,
    job: Job,
    store: Arc<dyn DeadLetterStore>,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let (Action::List { selection, .. } | Action::Replay(selection) | Action::Discard(selection)) = &self.action;
        let job = selection.job()?;
        let no_place = "the job has no place for dead letters: neither `state` nor `dead-letters.topic`";
        let store = job.dead_letter_store.clone().ok_or_else(|| Failure::Usage(no_place.into()))?;
        let pending = Pending { selection, job, store };
        match self.action {
            Action::List { format, .. } => pending.list(format).await,
            Action::Replay(_) => pending.replay().await,
            Action::Discard(_) => pending.discard().await,
        }
    }
}

impl Pending<'_> {
    /// Dead letters outlive their tables. So a sink or table that the config lacks is an error only if no dead letter
    /// has it either.
    async fn visit(&mut self, mut visit: impl FnMut(DeadLetter) -> Result<(), Error> + Send) -> Outcome<u64> {
        let selection = self.selection;
        let mut count = 0;
        let choose = |dead_letter: DeadLetter| {
            let is_chosen = selection.includes(&dead_letter.sink, &dead_letter.table);
            count += u64::from(is_chosen);
            if is_chosen { visit(dead_letter) } else { Ok(()) }
        };
        dead_letters::for_each_pending(&*self.store, choose).await?;
        if count == 0 && (selection.sink.is_some() || selection.table.is_some()) {
            selection.targets(&mut self.job, false).await?;
        }
        Ok(count)
    }

    async fn records(&mut self) -> Outcome<Records> {
        let mut records = Records::new();
        let collect = |DeadLetter { sink, table, record, .. }| {
            records.entry((sink, table)).or_default().insert(record);
            Ok(())
        };
        if self.visit(collect).await? == 0 {
            console::eprint(&format!("No dead letters in {}.\n", self.store.target()));
        }
        Ok(records)
    }

    async fn list(mut self, format: Format) -> Outcome {
        let mut out = BufWriter::new(io::stdout());
        let source = self.job.source.clone();
        let mut written = Ok(());
        let print = |dead_letter: DeadLetter| {
            if written.is_ok() {
                written = writeln!(out, "{}", line(&dead_letter, &*source, format));
            }
            Ok(())
        };
        let count = self.visit(print).await?;
        console::stdout_outcome(written.and_then(|()| out.flush()))?;
        console::eprint(&format!("{} in {}.\n", counted(count, "dead letter"), self.store.target()));
        Ok(())
    }

    async fn replay(mut self) -> Outcome {
        let _lease = engine::take_lease(&self.job).await?;
        let records = self.records().await?;
        if records.is_empty() {
            return Ok(());
        }
        let lane_of = |target: &Target| (target.sink_name.clone(), target.table_name.clone());
        let mut targets = self.selection.targets(&mut self.job, true).await?;
        targets.retain(|target| records.contains_key(&lane_of(target)));
        for (sink, table) in records.keys().filter(|lane| targets.iter().all(|target| lane_of(target) != **lane)) {
            tracing::warn!("sink {sink}, table {table} is not in the job, so its dead letters stay");
        }
        let replay = async |target: &Target| {
            let done = engine::replay(&self.job, target.lane, &*self.store, records[&lane_of(target)].clone()).await?;
            let summary = format!("{} written, {} superseded, {} left", done.written, done.superseded, done.left.len());
            if done.left.is_empty() {
                return Ok(vec![format!("{target}: {summary}")]);
            }
            let named = done.left.iter().take(MAX_NAMED);
            let named: String = named
                .map(|(record, why)| format!("\n  {}: {}", self.job.source.locate(record), one_line(why)))
                .collect();
            Err(Error::failed(summary + &named)
                .with_hint("fix the cause and replay again, or give up with `dead-letters discard`"))
        };
        report(&targets, replay).await
    }

    async fn discard(mut self) -> Outcome {
        let _lease = engine::take_lease(&self.job).await?;
        for ((sink, table), records) in self.records().await? {
            let count = records.len();
            let settle = |record| DeadLetter::settling(&sink, &table, record, "discarded");
            dead_letters::append_all(&*self.store, records.into_iter().map(settle)).await?;
            console::print(format!("sink {sink}, table {table}: {count} discarded\n"))?;
        }
        Ok(())
    }
}

fn line(dead_letter: &DeadLetter, source: &dyn Source, format: Format) -> String {
    let DeadLetter { sink, table, record, cause, time, original, .. } = dead_letter;
    let cause = console::masked(cause);
    match format {
        Format::Human => one_line(&format!("{time:.0} sink {sink}, table {table}: {}: {cause}", source.locate(record))),
        Format::Json => {
            let [key, value] =
                [&original.key, &original.value].map(|part| part.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes)));
            let RecordId { split, offset } = record;
            json!({
                "sink": sink, "table": table, "stream": &*split.stream, "partition": split.partition, "offset": offset,
                "time": time.to_string(), "cause": cause, "key": key, "value": value,
            })
            .to_string()
        }
    }
}
