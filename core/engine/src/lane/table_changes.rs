//! Applies truncates, renames and drops, as far as the sink can and the settings allow.

use anabranch_api::{ChangeBatch, Error, KeyRange, Op, RecordId, Result, SourceKind, TableChange, types};
use arrow_array::RecordBatch;
use arrow_select::filter::filter_record_batch;

use super::session::Session;
use crate::{OnDrop, keys};

impl Session<'_> {
    pub(super) async fn alter(&mut self, at: &RecordId, change: TableChange) -> Result<()> {
        self.mark_changed();
        match &change {
            TableChange::Truncated => {
                self.position.move_rows_again();
                if !self.writer.alter(&change).await? {
                    self.delete_stored(at, None).await?;
                }
                tracing::info!("{}: truncated", self.lane.name());
            }
            TableChange::Defined(definition) => {
                self.guard.check_has(at, definition.schema.fields().iter().map(|field| field.name()))?;
                if self.writer.alter(&change).await? {
                    self.guard.learn(&definition.schema);
                }
            }
            TableChange::ColumnRenamed { from, to } => {
                self.guard.check_has(at, [to].into_iter())?;
                match self.writer.alter(&change).await? {
                    true => {
                        self.guard.forget(from);
                        self.lane.key().iter_mut().filter(|name| *name == from).for_each(|name| name.clone_from(to));
                    }
                    // The rows that follow bring the values under the new name.
                    false => self.drop_column(at, from).await?,
                }
            }
            TableChange::ColumnDropped { name } => self.drop_column(at, name).await?,
            TableChange::LeftoversDropped => drop(self.writer.alter(&change).await?),
            TableChange::RangeDropped(range) => {
                self.spare_in_resync(range);
                let on_drop = self.lane.target().on_range_drop();
                self.position.notes.keeps_a_range |= on_drop == OnDrop::Keep;
                if self.may_drop(at, on_drop, &format!("the range {range}"))? && !self.writer.alter(&change).await? {
                    self.delete_stored(at, Some(&**range)).await?;
                }
            }
        }
        Ok(())
    }

    /// A stream does not announce a drop: a message has a schema without a column that the one before it had.
    ///
    /// Only messages of one split are compared, since another split may still be at an older schema.
    pub(super) async fn follow_drops(&mut self, batch: &ChangeBatch) -> Result<()> {
        let (schema, on_drop, source) =
            (batch.rows.schema_ref(), self.lane.target().on_drop(), &self.lane.run.job.source);
        let columns = &mut self.position.notes.columns;
        if on_drop == OnDrop::Keep || source.capabilities().kind != SourceKind::ChangeStream {
            columns.clear();
            return Ok(());
        }
        if !types::is_stated(schema) || !batch.ops.contains(&Op::Upsert) {
            return Ok(());
        }
        if source.capabilities().keys_cross_splits
            && let Some((_, before)) = columns.pop_first()
        {
            columns.insert(batch.split.clone(), before);
        }
        let names = schema.fields().iter().map(|field| field.name());
        let before = columns.get(&batch.split).map_or(&[][..], Vec::as_slice);
        if !names.clone().eq(before) {
            // Another split may be ahead, and have added the column again.
            let is_in_use = |name| columns.iter().any(|(split, names)| *split != batch.split && names.contains(name));
            let is_gone = |name: &&String| {
                schema.index_of(name).is_err()
                    && self.lane.table.spec.shape.source_name(self.names.given(name)).is_some()
            };
            let gone = before.iter().filter(is_gone).filter(|&name| on_drop == OnDrop::Stop || !is_in_use(name));
            for name in gone.cloned().collect::<Vec<_>>() {
                self.drop_column(&batch.record(0), &name).await?;
            }
            self.position.notes.columns.insert(batch.split.clone(), names.cloned().collect());
        }
        Ok(())
    }

    async fn drop_column(&mut self, at: &RecordId, name: &str) -> Result<()> {
        if self.guard.has_column(name)
            && self.may_drop(at, self.lane.target().on_drop(), &format!("column `{name}`"))?
        {
            match self.writer.alter(&TableChange::ColumnDropped { name: name.to_owned() }).await? {
                true => self.guard.forget(name),
                false => tracing::warn!("{}: this sink cannot drop columns, so `{name}` stays", self.lane.name()),
            }
        }
        Ok(())
    }

    fn may_drop(&self, at: &RecordId, on_drop: OnDrop, what: &str) -> Result<bool> {
        if on_drop == OnDrop::Stop {
            return Err(Error::blocked(at.clone(), format!("the source has dropped {what}")).with_hint(
                "run with `on-drop: keep` to leave it in the sink, or `on-drop: apply` to drop it there too",
            ));
        }
        let consequence = if on_drop == OnDrop::Keep { "it stays here" } else { "dropping it here" };
        tracing::info!("{}: the source has dropped {what}; {consequence}", self.lane.name());
        Ok(on_drop == OnDrop::Apply)
    }

    /// Deletes the sink's rows in a range, or all, one by one.
    async fn delete_stored(&mut self, at: &RecordId, range: Option<&dyn KeyRange>) -> Result<()> {
        if self.commits_only_at_the_end() {
            return Err(Error::blocked(
                at.clone(),
                "a load that commits once cannot delete the rows that it has written",
            ));
        }
        // Only committed rows can be read.
        self.advance_to_before(at).await?;
        self.commit_now().await?;
        if self.guard.has_table() {
            let mut stored = self.lane.target().sink.read(self.lane.run.shares.cache_bytes_per_sink).await?;
            while let Some(rows) = stored.recv().await {
                let mut keys = keys::project(&rows?, &self.lane.key())?;
                if let Some(range) = range {
                    keys = filter_record_batch(&keys, &range.contains(keys.columns())?)?;
                }
                self.delete_keys(at, keys).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn delete_keys(&mut self, at: &RecordId, keys: RecordBatch) -> Result<()> {
        if keys.num_rows() > 0 {
            let deletes = ChangeBatch::deleting(keys, at.split.clone(), at.offset);
            self.offer(deletes).await.map_err(|error| match error.kind() {
                // Setting the cause aside would leave the rows in place.
                anabranch_api::ErrorKind::BadRecord(_) => Error::blocked(at.clone(), error.message()),
                _ => error,
            })?;
        }
        self.spill_if_needed().await
    }
}
