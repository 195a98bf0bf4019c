//! Looks ahead for the columns at which a run would stop because they may be excluded ones. Writes nothing.

use std::{collections::BTreeMap, time::Duration};

use anabranch_api::{Error, Position, ReadRequest, Result, Step, TableChange, TableId, TableRead};
use tokio::time::timeout;

use crate::{Job, read::phases::open_read, shape::ExclusionWatch};

/// A source may hold far more than a check can read.
const READ_TIME: Duration = Duration::from_secs(5);
const POSITION_TIME: Duration = Duration::from_secs(15);

struct Look {
    watch: ExclusionWatch,
    from: Position,
    finding: Option<Error>,
}

impl Job {
    /// Each table that would stop within the next few seconds of reading, with the error.
    ///
    /// Other checks report a source or a sink that cannot be used, so here that only ends the look.
    pub async fn check_exclusions(&self) -> Vec<(TableId, Error)> {
        let excluding = (0..self.tables.len()).filter(|&id| !self.tables[id].spec.shape.exclude.is_empty());
        let mut looks: BTreeMap<_, _> = excluding.map(|id| (id, self.look_from(id, Position::default()))).collect();
        if looks.is_empty() {
            return Vec::new();
        }
        let _ = timeout(POSITION_TIME, self.move_to_sinks(&mut looks)).await;
        if let Ok(Err(error)) = timeout(READ_TIME, self.read_ahead(&mut looks)).await {
            tracing::warn!("`exclude` is not checked against all columns: {}", self.located(error).message());
        }
        let finding = |look: Look| look.finding.or_else(|| look.watch.check_known_columns().err());
        looks.into_iter().filter_map(|(id, look)| Some((id, finding(look)?))).collect()
    }

    fn look_from(&self, id: TableId, from: Position) -> Look {
        let watch =
            ExclusionWatch::new(&self.tables[id].spec, &from, None, self.source.capabilities().keys_cross_splits);
        Look { watch, from, finding: None }
    }

    /// A table whose sinks remember no columns is read from its start, so that there is something to compare with.
    async fn move_to_sinks(&self, looks: &mut BTreeMap<TableId, Look>) {
        for (&id, look) in looks {
            for target in &self.tables[id].targets {
                if let Ok(position) = target.sink.position().await
                    && !position.notes.seen_columns.is_empty()
                {
                    *look = self.look_from(id, position);
                    break;
                }
            }
        }
    }

    async fn read_ahead(&self, looks: &mut BTreeMap<TableId, Look>) -> Result<()> {
        let request = ReadRequest {
            tables: looks.iter().map(|(&id, look)| TableRead::new(id, look.from.clone())).collect(),
            specs: self.specs(),
            until: Some(self.source.end().await?),
            memory_bytes: self.memory_limit_bytes / 4,
            sets_aside: true,
        };
        let mut open: Vec<_> = looks.keys().copied().collect();
        let mut reader = open_read(&self.source, request).await?;
        while !open.is_empty()
            && let Some(event) = reader.next().await?
        {
            let Some(look) = looks.get_mut(&event.table).filter(|_| open.contains(&event.table)) else { continue };
            let from = look.from.offset(&event.split).unwrap_or(0);
            let mut steps: Vec<_> = event.steps.iter().filter_map(|step| step.between(from, u64::MAX)).collect();
            // The source's own stops have other causes.
            steps.retain(|step| !matches!(step, Step::Stop { .. } | Step::StopUnlessNew { .. }));
            for step in look.watch.screen(&event.split, steps)? {
                match step {
                    Step::Stop { error, .. } => look.finding = Some(self.located(error)),
                    // A definition has all that the rows could show.
                    Step::Table { change: TableChange::Defined(_), .. } => {}
                    _ => continue,
                }
                open.retain(|&id| id != event.table);
            }
        }
        Ok(())
    }
}
