//! Checks a table against its checkpoint and its settings, and finds where a writer can go on. Writes nothing.

use anabranch_api::{Error, Position, Result, cluster::Ownership};
use anabranch_client_hbase::{Row, TableInfo};

use super::{
    HBaseTable, MAX_LEAD_MS, MAX_SKEW_MS, first_rows, own_version, pages::Pages, sampled_writes::Verdict,
    truncation::Integrity,
};
use crate::{
    checkpoint::{Record, State},
    format::{layout::Layout, rows::shown},
};

const PAGE_BYTES: usize = 1 << 20;

pub(crate) struct Inspection {
    pub(crate) state: State,
    /// `None` if the table is yet to be created.
    pub(crate) info: Option<TableInfo>,
    /// Set, with the reason, if the stored position was discarded, so that the table is filled from the start.
    pub(crate) restart: Option<String>,
    /// Set if the table may lack changes that the position covers. Only a command that repairs it may then go on.
    pub(crate) loss: Option<Error>,
    /// The newest timestamp in the table that we know of.
    pub(crate) floor_ms: i64,
    pub(crate) is_empty: bool,
    /// The first rows of a table that is being taken over.
    pub(crate) inherited: Vec<Row>,
}

/// What is still true of a checkpoint. The other two fields are those of an [`Inspection`].
struct Resumed {
    state: State,
    restart: Option<String>,
    loss: Option<Error>,
}

impl Resumed {
    fn whole(state: State) -> Self {
        Self { state, restart: None, loss: None }
    }

    /// The record keeps the loss, in case the command that repairs it is interrupted.
    fn with_loss(mut state: State, loss: Error) -> Self {
        state.record.sampled_writes = Vec::new();
        state.record.is_behind = true;
        Self { state, restart: None, loss: Some(loss) }
    }
}

impl HBaseTable {
    pub(crate) async fn inspect(&self, ownership: &Ownership) -> Result<Inspection> {
        let splits = ownership.split_names();
        let milestones = |state: &State| (state.record.is_own, state.record.changes > 0);
        loop {
            let stored = self.load().await?;
            let before = stored.as_ref().map(milestones);
            let inspection = self.inspect_against(stored, splits.as_deref()).await;
            // If another worker has created the table or written its first row meanwhile, the inspection may have taken
            // that for another program's work, so it is repeated. Each of the two happens only once.
            if splits.is_none() || self.load().await?.as_ref().map(milestones) <= before {
                return inspection
                    .map(|found| Inspection { state: State { ownership: ownership.clone(), ..found.state }, ..found });
            }
        }
    }

    async fn inspect_against(&self, stored: Option<State>, splits: Option<&[String]>) -> Result<Inspection> {
        let info = self.describe().await?;
        let cluster_id = self.cluster_id().await?;
        let own_timestamps =
            stored.as_ref().filter(|_| splits.is_some()).map(|stored| stored.record.timestamps_of(splits));
        let Resumed { mut state, restart, loss } = match stored {
            None => Resumed::whole(State {
                position: Position::default(),
                record: Record::new(&self.settings),
                ownership: Ownership::default(),
            }),
            Some(mut stored) => {
                stored.record.join_splits();
                self.resume(stored, info.as_ref(), cluster_id.as_deref()).await?
            }
        };
        if let Some(cause) = restart.as_ref().filter(|_| splits.is_some()) {
            return Err(
                Error::failed(cause).with_hint("stop the workers, and fill it again with `anabranch run --once`")
            );
        }
        let record = &mut state.record;
        record.format.escapes = self.format(Some(record), info.as_ref()).escapes;
        record.check_settings(&self.settings)?;
        record.layout = self.with_declared(std::mem::take(&mut record.layout))?;
        record.cluster_id = cluster_id.or(record.cluster_id.take());
        let mut rows = Some(Vec::new());
        if let Some(info) = &info {
            self.check_families(&record.layout, info)?;
            record.is_own |= own_version(info).is_some();
            record.note_regions(info.region_ids.clone());
            rows = self.first_rows(&record.layout).await?;
        }
        let is_empty = rows.as_ref().is_some_and(Vec::is_empty);
        let rows = rows.unwrap_or_default();
        let ours = first_rows::ours(&rows, &record.layout);
        let highest_ms = record.ceiling_ms;
        [record.committed_ms, record.ceiling_ms] = own_timestamps.unwrap_or([record.committed_ms, highest_ms]);
        let mut floor_ms = self.check_timestamps(&ours, highest_ms)?.max(record.ceiling_ms);
        if info.is_some() {
            floor_ms = floor_ms.max(self.search_future(&record.layout, highest_ms).await?);
        }
        let mut inherited = Vec::new();
        if record.changes == 0 {
            record.has_inherited_rows = !is_empty;
            inherited = rows;
            first_rows::check_fits(&inherited, &record.layout, &self.settings)?;
        }
        Ok(Inspection { state, info, restart, loss, floor_ms, is_empty, inherited })
    }

    async fn resume(&self, stored: State, info: Option<&TableInfo>, cluster_id: Option<&str>) -> Result<Resumed> {
        let name = &self.settings.name;
        let old = &stored.record;
        old.check_place(&self.settings, cluster_id)?;
        let cause = match info {
            Some(info) if !old.is_elsewhere(&self.settings, cluster_id) => {
                // If no row was committed, any cell of ours is enough to show that the recorded types still apply.
                let proof_ms = if old.has_rows { old.proof_ms() } else { old.ceiling_ms };
                let answers =
                    self.look_up_samples(&old.sampled_writes, old, self.family_ttl(&old.layout, info)).await?;
                let verdict = if old.is_behind { Verdict::Lost } else { Verdict::of(&old.sampled_writes, &answers) };
                match self.check_truncation(old, verdict, &info.region_ids, proof_ms).await? {
                    Integrity::Intact => return Ok(Resumed::whole(stored)),
                    Integrity::Behind => return Ok(Resumed::with_loss(stored, self.behind())),
                    Integrity::Unsure if old.has_rows => return Ok(Resumed::with_loss(stored, self.maybe_replaced())),
                    Integrity::Unsure | Integrity::Replaced => "truncated, or dropped and created again",
                }
            }
            _ => "dropped",
        };
        let mut record = Record::new(&self.settings);
        // What was written since the checkpoint may be in the new table.
        let may_have_cells = info.is_some() && old.has_unconfirmed_writes();
        // The ceiling is kept, since a call of the last writer may still be under way. Only a ceiling from a wrong
        // clock is dropped with its table.
        if may_have_cells || old.ceiling_ms <= (self.now_ms)() + MAX_LEAD_MS {
            record.committed_ms = old.ceiling_ms;
            record.ceiling_ms = old.ceiling_ms;
        }
        if may_have_cells {
            record.format = old.format.clone();
            record.layout = old.layout.clone();
            record.changes = old.changes;
        }
        let restart = old.has_rows.then(|| format!("the table `{name}` has been {cause}"));
        let position = if restart.is_some() { Position::default() } else { stored.position };
        Ok(Resumed { state: State { position, record, ownership: Ownership::default() }, restart, loss: None })
    }

    pub(crate) fn check_families(&self, layout: &Layout, info: &TableInfo) -> Result<()> {
        let name = &self.settings.name;
        let ours = layout.families(&self.settings.mapping);
        if let Some(family) = info.families.iter().find(|it| it.has_new_version_behavior && ours.contains(&it.name)) {
            let family = &family.name;
            return Err(Error::failed(format!(
                "the family `{family}` of the table `{name}` has NEW_VERSION_BEHAVIOR, under which a put that arrives \
                 late brings a deleted row back"
            ))
            .with_hint(format!(
                "turn it off in HBase's shell: alter '{name}', NAME => '{family}', NEW_VERSION_BEHAVIOR => false"
            )));
        }
        let present: Vec<_> = info.families.iter().map(|family| family.name.as_str()).collect();
        match ours.into_iter().find(|family| !present.contains(&family.as_str())) {
            None => Ok(()),
            Some(family) => {
                let present = present.join("`, `");
                Err(Error::failed(format!("the table `{name}` has no column family `{family}`, only `{present}`"))
                    .with_hint(format!("name one that it has, or add it in HBase's shell: alter '{name}', '{family}'")))
            }
        }
    }

    /// Searches the whole table for timestamps above both the clock and the ceiling, and returns the newest. A server
    /// skips the files that have none, so this is quick.
    async fn search_future(&self, layout: &Layout, ceiling_ms: i64) -> Result<i64> {
        let known_ms = ceiling_ms.max((self.now_ms)());
        let mut pages = Pages::new(self, layout.whole_families(&self.settings.mapping), PAGE_BYTES).hiding(known_ms);
        let mut newest_ms = 0;
        let search = async {
            while let Some(rows) = pages.next().await? {
                newest_ms = newest_ms.max(self.check_timestamps(&first_rows::hiding_ours(rows, layout), ceiling_ms)?);
            }
            Ok::<_, Error>(())
        };
        match tokio::time::timeout(self.check_timeout(), search).await {
            Ok(outcome) => outcome?,
            Err(_) => tracing::warn!("a search for future cells in the table `{}` takes too long", self.settings.name),
        }
        Ok(newest_ms)
    }

    /// Refuses a cell from the future, which would silently hide our writes. Returns the newest timestamp.
    fn check_timestamps(&self, rows: &[Row], ceiling_ms: i64) -> Result<i64> {
        let cells = rows.iter().flat_map(|row| row.cells.iter().map(|cell| (cell.timestamp, &row.key)));
        match cells.max() {
            Some((timestamp, key)) if timestamp > ceiling_ms.max((self.now_ms)() + MAX_SKEW_MS) => Err(Error::failed(
                format!(
                    "row `{}` of the table `{}` has a cell or a delete with the timestamp {timestamp}, which is in the \
                 future and would hide what is written now",
                    shown(key),
                    self.settings.name
                ),
            )
            .with_hint(
                "check this machine's clock; if a wrong clock stamped it, truncate the table; if another writer stamps \
                 cells in nanoseconds, write to a new table",
            )),
            newest => Ok(newest.map_or(0, |(timestamp, _)| timestamp)),
        }
    }
}
