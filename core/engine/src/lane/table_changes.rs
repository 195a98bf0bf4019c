//! Applies truncates, renames and drops, as far as the sink can and the settings allow.

use anabranch_api::{ChangeBatch, Error, ErrorKind, KeyRange, Op, RecordId, Result, SourceKind, TableChange, types};
use arrow_array::RecordBatch;
use arrow_select::filter::filter_record_batch;

use super::{
    context::Lane,
    output::{Finish, Output},
};
use crate::{
    job::OnDrop,
    keys,
    read::{End, order::Marked},
    shape::{ColumnNames, transform::facts},
};

pub(super) async fn apply(output: &mut Output<'_>, at: &RecordId, change: TableChange) -> Result<()> {
    let lane = output.lane;
    output.note_change();
    match &change {
        TableChange::Truncated => {
            output.position.move_rows_again();
            if !output.writer.alter(&change).await? {
                delete_stored(output, at, None).await?;
            }
            tracing::info!("{}: truncated", lane.name());
        }
        TableChange::Defined(definition) => {
            output.guard.check_has(at, definition.schema.fields().iter().map(|field| field.name()))?;
            if output.writer.alter(&change).await? {
                output.guard.learn(&definition.schema);
            }
        }
        TableChange::ColumnRenamed { from, to } => {
            output.guard.check_has(at, [to].into_iter())?;
            if output.writer.alter(&change).await? {
                output.guard.forget(from);
                lane.key().iter_mut().filter(|name| *name == from).for_each(|name| name.clone_from(to));
            } else {
                // The rows that follow bring the values under the new name.
                drop_column(output, at, from).await?;
            }
        }
        TableChange::ColumnDropped { name } => drop_column(output, at, name).await?,
        TableChange::Rewritten { cause, .. } => {
            tracing::warn!("{}: {cause}; the changelog has no rows for that", lane.name());
        }
        TableChange::LeftoversDropped => drop(output.writer.alter(&change).await?),
        TableChange::RangeDropped(range) => {
            let on_drop = lane.target().on_range_drop();
            output.position.notes.keeps_a_range |= on_drop == OnDrop::Keep;
            if may_drop(lane, at, on_drop, &format!("the range {range}"))? && !output.writer.alter(&change).await? {
                delete_stored(output, at, Some(&**range)).await?;
            }
        }
    }
    Ok(())
}

/// Says why the writer must close at a [`TableChange::Rewritten`]. A changelog that lacks no row goes on.
pub(super) fn finish_at_rewrite(lane: &Lane, at: RecordId, cause: &str, keeps_keys: bool) -> Option<Finish> {
    if !lane.target().is_changelog() {
        let error = Error::failed(cause).context(lane.name()).with_hint("write to a new table");
        return Some(Finish::Source(End::FellBehind(error)));
    }
    let hint = format!(
        "write the changelog to a new table; or go on without those changes, with `anabranch seek CONFIG --sink {} \
         --table {} --to {}`",
        lane.progress.sink,
        lane.progress.table,
        at.offset + 1
    );
    let message = format!("{cause}, and the changelog cannot tell which rows have come or gone");
    (!keeps_keys).then(|| Finish::Blocked(Error::blocked(at, message).with_hint(hint)))
}

/// Notices a dropped column in a change stream, which does not announce one: a message's schema lacks a column that
/// the message before it had.
///
/// Only messages of one split are compared, since another split may still be at an older schema.
pub(super) async fn follow_drops(output: &mut Output<'_>, batch: &ChangeBatch, names: &ColumnNames) -> Result<()> {
    let lane = output.lane;
    let on_drop = lane.target().on_drop();
    let columns = &mut output.position.notes.columns;
    if on_drop == OnDrop::Keep || lane.run.job.source.capabilities().kind != SourceKind::ChangeStream {
        columns.clear();
        return Ok(());
    }
    let schema = batch.rows.schema_ref();
    if !types::is_stated(schema) || !batch.ops.contains(&Op::Upsert) || batch.facts.holds(facts::IS_PRESENT, 0) {
        return Ok(());
    }
    // Splits that follow one another count as one, so the last split's columns pass on to the next.
    if lane.run.job.source.capabilities().keys_cross_splits
        && let Some((_, before)) = columns.pop_first()
    {
        columns.insert(batch.split.clone(), before);
    }
    let now = schema.fields().iter().map(|field| field.name());
    let before = columns.get(&batch.split).map_or(&[][..], Vec::as_slice);
    if !now.clone().eq(before) {
        // Another split may be ahead, and have added the column again.
        let is_in_use = |name| columns.iter().any(|(split, theirs)| *split != batch.split && theirs.contains(name));
        let is_gone = |name: &&String| {
            schema.index_of(name).is_err() && lane.target().table.shape.source_name(names.given(name)).is_some()
        };
        let gone = before.iter().filter(is_gone).filter(|&name| on_drop == OnDrop::Stop || !is_in_use(name));
        for name in gone.cloned().collect::<Vec<_>>() {
            drop_column(output, &batch.record(0), &name).await?;
        }
        output.position.notes.columns.insert(batch.split.clone(), now.cloned().collect());
    }
    Ok(())
}

async fn drop_column(output: &mut Output<'_>, at: &RecordId, name: &str) -> Result<()> {
    let lane = output.lane;
    if output.guard.has_column(name) && may_drop(lane, at, lane.target().on_drop(), &format!("column `{name}`"))? {
        match output.writer.alter(&TableChange::ColumnDropped { name: name.to_owned() }).await? {
            true => output.guard.forget(name),
            false => tracing::warn!("{}: this sink cannot drop columns, so `{name}` stays", lane.name()),
        }
    }
    Ok(())
}

fn may_drop(lane: &Lane, at: &RecordId, on_drop: OnDrop, what: &str) -> Result<bool> {
    if on_drop == OnDrop::Stop {
        return Err(Error::blocked(at.clone(), format!("the source has dropped {what}"))
            .with_hint("run with `on-drop: keep` to leave it in the sink, or `on-drop: apply` to drop it there too"));
    }
    let consequence = if on_drop == OnDrop::Keep { "it stays here" } else { "dropping it here" };
    tracing::info!("{}: the source has dropped {what}; {consequence}", lane.name());
    Ok(on_drop == OnDrop::Apply)
}

/// Deletes the sink's rows in a range, or all of them, key by key.
async fn delete_stored(output: &mut Output<'_>, at: &RecordId, range: Option<&dyn KeyRange>) -> Result<()> {
    if output.commits_only_at_the_end() {
        return Err(Error::blocked(at.clone(), "a load that commits once cannot delete the rows that it has written"));
    }
    // Only committed rows can be read.
    output.advance_to_before(at).await?;
    output.commit_now().await?;
    if output.guard.has_table() {
        let lane = output.lane;
        let mut stored = lane.target().read_rows(lane.run.shares().cache_bytes_per_sink).await?;
        while let Some(rows) = stored.recv().await {
            let mut keys = keys::project(&rows?, &lane.key())?;
            if let Some(range) = range {
                keys = filter_record_batch(&keys, &range.contains(keys.columns())?)?;
            }
            delete_keys(output, at, keys).await?;
        }
    }
    Ok(())
}

pub(super) async fn delete_keys(output: &mut Output<'_>, at: &RecordId, keys: RecordBatch) -> Result<()> {
    if keys.num_rows() > 0 {
        let deletes = ChangeBatch::deleting(keys, at.split.clone(), at.offset);
        output.write(deletes).await.map_err(|error| match error.kind() {
            // Setting the cause aside would leave the rows in place.
            ErrorKind::BadRecord(_) => Error::blocked(at.clone(), error.message()),
            _ => error,
        })?;
    }
    output.spill_if_needed().await
}
