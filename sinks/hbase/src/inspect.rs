//! Holds a table against its checkpoint and its settings. Writes nothing.

use anabranch_api::{Error, Position, Result, cluster::Ownership};
use anabranch_client_hbase::{Row, TableInfo};

use crate::{
    fate::Fate,
    layout::Layout,
    pages::Pages,
    read::shown,
    sample,
    sink::{HBaseTable, own_version},
    state::{Record, State},
    witness::Verdict,
};

/// Clocks that differ by more are not merely a little off. HBase allows its own servers half of this.
pub(crate) const MAX_SKEW_MS: i64 = 60_000;
/// A timestamp that is further ahead was not chosen by a right clock, even with skew and after a crash.
pub(crate) const MAX_LEAD_MS: i64 = 2 * MAX_SKEW_MS;

const PAGE_BYTES: usize = 1 << 20;

pub(crate) struct Inspection {
    pub(crate) state: State,
    /// `None` if the table is yet to be created.
    pub(crate) info: Option<TableInfo>,
    /// Why the stored position was given up.
    pub(crate) restart: Option<String>,
    /// Set if the table may lack changes that the position covers. Only a command that mends it may go on.
    pub(crate) loss: Option<Error>,
    /// The newest timestamp in the table that we know of.
    pub(crate) floor_ms: i64,
    pub(crate) is_empty: bool,
    /// No worker has written past its position.
    pub(crate) is_settled: bool,
    /// The first rows of a table that is being taken over.
    pub(crate) inherited: Vec<Row>,
}

/// What still holds of a checkpoint. The other two fields are those of an [`Inspection`].
struct Resumed {
    state: State,
    restart: Option<String>,
    loss: Option<Error>,
}

impl Resumed {
    fn whole(state: State) -> Self {
        Self { state, restart: None, loss: None }
    }

    /// The record remembers the loss, in case the command that mends it is interrupted.
    fn with_loss(mut state: State, loss: Error) -> Self {
        (state.record.witnesses, state.record.is_behind) = (Vec::new(), true);
        Self { state, restart: None, loss: Some(loss) }
    }
}

impl HBaseTable {
    pub(crate) async fn inspect(&self, ownership: &Ownership) -> Result<Inspection> {
        let part = ownership.split_names();
        let signs = |state: &State| (state.record.is_own, state.record.changes > 0);
        loop {
            let stored = self.load().await?;
            let before = stored.as_ref().map(signs);
            let inspection = self.inspect_against(stored, part.as_deref()).await;
            // What another worker has done meanwhile must not be taken for a stranger's. Each sign appears only once.
            if part.is_none() || self.load().await?.as_ref().map(signs) <= before {
                return inspection
                    .map(|found| Inspection { state: State { ownership: ownership.clone(), ..found.state }, ..found });
            }
        }
    }

    async fn inspect_against(&self, stored: Option<State>, part: Option<&[String]>) -> Result<Inspection> {
        let (info, cluster_id) = (self.describe().await?, self.cluster_id().await?);
        let own_timestamps = stored.as_ref().filter(|_| part.is_some()).map(|stored| stored.record.timestamps_of(part));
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
        if let Some(cause) = restart.as_ref().filter(|_| part.is_some()) {
            return Err(
                Error::failed(cause).with_hint("stop the workers, and fill it again with `anabranch run --once`")
            );
        }
        let record = &mut state.record;
        record.format.escapes = self.format(Some(record), info.as_ref()).escapes;
        record.check_settings(&self.settings)?;
        record.layout = self.with_declared(std::mem::take(&mut record.layout))?;
        record.cluster_id = cluster_id.or(record.cluster_id.take());
        let mut sample = Some(Vec::new());
        if let Some(info) = &info {
            self.check_families(&record.layout, info)?;
            record.is_own |= own_version(info).is_some();
            record.note_regions(info.region_ids.clone());
            sample = self.sample(&record.layout).await?;
        }
        let (is_empty, sample) = (sample.as_ref().is_some_and(Vec::is_empty), sample.unwrap_or_default());
        let ours = sample::ours(&sample, &record.layout);
        let (highest_ms, is_settled) = (record.ceiling_ms, !record.has_unconfirmed_writes());
        [record.committed_ms, record.ceiling_ms] = own_timestamps.unwrap_or([record.committed_ms, highest_ms]);
        let mut floor_ms = self.check_timestamps(&ours, highest_ms)?.max(record.ceiling_ms);
        if info.is_some() {
            floor_ms = floor_ms.max(self.search_future(&record.layout, highest_ms).await?);
        }
        let mut inherited = Vec::new();
        if record.changes == 0 {
            (record.has_inherited_rows, inherited) = (!is_empty, sample);
            sample::check_fits(&inherited, &record.layout, &self.settings)?;
        }
        Ok(Inspection { state, info, restart, loss, floor_ms, is_empty, is_settled, inherited })
    }

    async fn resume(&self, stored: State, info: Option<&TableInfo>, cluster_id: Option<&str>) -> Result<Resumed> {
        let (name, old) = (&self.settings.name, &stored.record);
        old.check_place(&self.settings, cluster_id)?;
        let cause = match info {
            Some(info) if !old.is_elsewhere(&self.settings, cluster_id) => {
                // With no rows at stake, any cell of ours shows that the recorded types still hold.
                let proof_ms = if old.has_rows { old.proof_ms() } else { old.ceiling_ms };
                let answers = self.ask(&old.witnesses, old, self.family_ttl(&old.layout, info)).await?;
                let verdict = if old.is_behind { Verdict::Lost } else { Verdict::of(&old.witnesses, &answers) };
                match self.fate(old, verdict, &info.region_ids, proof_ms).await? {
                    Fate::Lasted => return Ok(Resumed::whole(stored)),
                    Fate::Behind => return Ok(Resumed::with_loss(stored, self.behind())),
                    Fate::Unsure if old.has_rows => return Ok(Resumed::with_loss(stored, self.maybe_replaced())),
                    Fate::Unsure | Fate::Replaced => "truncated, or dropped and created again",
                }
            }
            _ => "dropped",
        };
        let mut record = Record::new(&self.settings);
        // What was written since the checkpoint may be in the new table.
        let may_have_cells = info.is_some() && old.has_unconfirmed_writes();
        // A call of the last writer may still be under way. But the stamps of a wrong clock end with their table.
        if may_have_cells || old.ceiling_ms <= (self.now_ms)() + MAX_LEAD_MS {
            (record.committed_ms, record.ceiling_ms) = (old.ceiling_ms, old.ceiling_ms);
        }
        if may_have_cells {
            (record.format, record.layout, record.changes) = (old.format.clone(), old.layout.clone(), old.changes);
        }
        let restart = old.has_rows.then(|| format!("the table `{name}` has been {cause}"));
        let position = if restart.is_some() { Position::default() } else { stored.position };
        Ok(Resumed { state: State { position, record, ownership: Ownership::default() }, restart, loss: None })
    }

    pub(crate) fn check_families(&self, layout: &Layout, info: &TableInfo) -> Result<()> {
        let (name, ours) = (&self.settings.name, layout.families(&self.settings.mapping));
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

    /// Holds all of the table against the clock and the ceiling, and returns the newest timestamp above both. A server
    /// passes over the files that have none, so this is quick.
    async fn search_future(&self, layout: &Layout, ceiling_ms: i64) -> Result<i64> {
        let known_ms = ceiling_ms.max((self.now_ms)());
        let mut pages = Pages::new(self, self.whole_families(layout), PAGE_BYTES).hiding(known_ms);
        let mut newest_ms = 0;
        let search = async {
            while let Some(rows) = pages.next().await? {
                newest_ms = newest_ms.max(self.check_timestamps(&sample::hiding_ours(rows, layout), ceiling_ms)?);
            }
            Ok::<_, Error>(())
        };
        match tokio::time::timeout(self.look_timeout(), search).await {
            Ok(outcome) => outcome?,
            Err(_) => tracing::warn!("a search for future cells in the table `{}` takes too long", self.settings.name),
        }
        Ok(newest_ms)
    }

    /// A cell from the future would hide our writes without a sign. Returns the newest timestamp.
    fn check_timestamps(&self, sample: &[Row], ceiling_ms: i64) -> Result<i64> {
        let cells = sample.iter().flat_map(|row| row.cells.iter().map(|cell| (cell.timestamp, &row.key)));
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
