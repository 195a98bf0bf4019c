//! `anabranch seek`.

use std::collections::BTreeSet;

use anabranch_api::{Position, RecordId, Source};
use anabranch_engine as engine;

use super::selection::{Selection, Target, report};
use crate::failure::{Failure, Outcome};

/// Moves one sink's position, to read changes again or to skip them. The job must be stopped
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,

    /// earliest; for Kafka also latest, group-offsets, a time such as 2026-03-01T06:00:00Z, or offsets such as
    /// 'partition:0,offset:42;partition:1,offset:300'; for a database also latest, or an offset of the journal
    #[arg(long, value_name = "PLACE")]
    to: String,

    /// Only prints where the position would move. Works while the job runs
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let mut job = self.selection.job()?;
        self.selection.check_one_sink(&job)?;
        let _lease = if self.dry_run { None } else { engine::take_lease(&job).await? };
        let targets = self.selection.targets(&mut job, true).await?;
        if targets.len() > 1 && self.to.contains("offset:") && !self.to.contains("topic:") {
            return Err(Failure::Usage("offsets belong to one topic; choose a table with --table".into()));
        }
        let seek = async |target: &Target| {
            let [old, new] = engine::seek(&job, target.lane, &self.to, self.dry_run).await?;
            let moves = moves(&*job.source, &old, &new);
            let verb = match self.dry_run {
                _ if moves.is_empty() => "is there already",
                true => "would move",
                false => "moved",
            };
            Ok([format!("{target}: {verb}")].into_iter().chain(moves).collect())
        };
        report(&targets, seek).await
    }
}

fn moves(source: &dyn Source, old: &Position, new: &Position) -> Vec<String> {
    let splits: BTreeSet<_> = old.cursors.keys().chain(new.cursors.keys()).collect();
    let lines = splits.into_iter().filter_map(|split| {
        let [from, to] = [old, new].map(|position| position.offset(split).unwrap_or(0));
        let direction = if to > from { "forward" } else { "back" };
        let place = source.locate(&RecordId { split: split.clone(), offset: to });
        (from != to).then(|| format!("  {direction} by {} to {place}", from.abs_diff(to)))
    });
    lines.collect()
}
