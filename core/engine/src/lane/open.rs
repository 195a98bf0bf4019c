//! Opens a lane's writer, checks that it may go on from its position, and subscribes to the source there.

use anabranch_api::{Durable, Error, MergeRule, OpenContext, Opened, Phase, Position, Result, SourceKind};
use jiff::Timestamp;

use super::{
    context::Lane,
    output::Output,
    pipeline::Pipeline,
    resync::{self, Resync},
};
use crate::{
    job::LaneId,
    read::{Queue, Subscriber, Subscription, order::Marked},
    run::check_origin,
};

/// It is safe to cancel. The position that it returns has only the lane's own splits.
pub(super) async fn open_writer(lane: &Lane) -> Result<Opened> {
    let mut context = OpenContext::new(lane.resources.memory.cache_bytes_per_lane(), lane.run.options.once);
    context.alarm = lane.progress.alarm.clone();
    context.flushes = lane.progress.flushes.clone();
    stand_by(lane).await?;
    let opened = lane.ownership.open_writer(context).await?;
    Ok(Opened { position: Durable::recovered(opened.position.position().within(lane.splits())), ..opened })
}

/// Returns once the lane may write. It waits while another worker writes the whole table.
async fn stand_by(lane: &Lane) -> Result<()> {
    let mut reported = None;
    while !lane.ownership.try_acquire().await? {
        if reported.is_none() {
            tracing::info!("{}: another worker writes the whole table", lane.name());
            lane.progress.record_opening();
        }
        // The group's offsets of these splits are still committed through this worker.
        let position = lane.target().sink.position().await?.within(lane.splits());
        if reported.as_ref() != Some(&position) {
            lane.report_durable(Durable::recovered(position.clone()));
            reported = Some(position);
        }
        tokio::time::sleep(lane.ownership.standby_period()).await;
    }
    Ok(())
}

/// Builds the pipeline for a new writer.
pub(super) async fn prepare(lane: &Lane, opened: Opened, resyncs: bool) -> Result<Pipeline<'_>> {
    let durable = opened.position.clone();
    let stored = durable.position();
    if stored.cursors.is_empty() || resyncs {
        check_is_not_the_source(lane, opened.table_id.as_deref()).await?;
    }
    let mut pipeline = Pipeline::new(lane, opened, lane.target().merge_rule().await?);
    lane.report_durable(durable.clone());

    let output = &mut pipeline.output;
    if resyncs {
        pipeline.resync = Resync::begin(output).await?;
    } else {
        resync::check_is_not_needed(output).await?;
        check_origin(stored, &lane.run.end)?;
        check_is_shaped_alike(output, &pipeline.rule).await?;
    }
    output.position.origin = output.position.origin.take().or_else(|| lane.run.end.origin.clone());
    if !resyncs {
        start_at(output, lane.ownership.start_position(stored).await?).await?;
    }
    Ok(pipeline)
}

/// Commits the place in the log at which a first snapshot begins, if rows would show before their commit. After a crash
/// the table would otherwise have rows that the source has deleted since, and no place from which to find those deletes.
pub(super) async fn store_log_start(output: &mut Output<'_>) -> Result<()> {
    let is_first = output.position.cursors.is_empty()
        && matches!(&output.position.phase, Phase::Snapshot { log_start } if !log_start.is_empty());
    if is_first && !output.policy.is_atomic && !output.commits_only_at_the_end() {
        output.commit_now().await?;
    }
    Ok(())
}

/// Asks the feeds for what comes after the pipeline's position.
pub(super) async fn subscribe(pipeline: &mut Pipeline<'_>) -> Queue {
    let lane = pipeline.output.lane;
    let subscriber = Subscriber {
        id: LaneId { sink: lane.sink, table: lane.table_id },
        table: lane.table.clone(),
        splits: lane.splits().cloned(),
        rule: pipeline.rule.clone(),
        progress: lane.progress.clone(),
        memory: lane.resources.memory.clone(),
    };
    let schema = pipeline.stored_schema.as_ref().map(|schema| lane.target().table.shape.in_source(schema));
    let (subscription, queue) = Subscription::open(subscriber, pipeline.output.position.clone(), schema);
    lane.progress.record_opening();
    // If the feeds are gone, the subscription is dropped. That closes the queue, which ends the lane.
    let _ = lane.resources.subscriptions.send(subscription).await;
    queue
}

async fn check_is_not_the_source(lane: &Lane, table_id: Option<&str>) -> Result<()> {
    if let Some(source) = lane.run.job.source.capabilities().discovery
        && table_id.is_some()
        && source.table_id(&lane.table.spec).await?.as_deref() == table_id
    {
        return Err(Error::failed("the sink's table is the source itself")
            .with_hint("write to another cluster, or under another name, as `job.tableSuffix` gives"));
    }
    Ok(())
}

/// Stops a lane whose table has rows that were computed or filtered otherwise than the new ones would be.
async fn check_is_shaped_alike(output: &mut Output<'_>, rule: &MergeRule) -> Result<()> {
    let lane = output.lane;
    let target = lane.target();
    let changed = target.transform.changes_since(&output.position, output.guard.has_table());
    if !changed.is_empty() {
        let verb = if changed.len() == 1 { "has" } else { "have" };
        let message = format!("`{}` {verb} changed since the table's rows were written", changed.join("`, `"));
        if !lane.run.options.keeps_old_rows {
            let can_rewrite = target.transform.can_rewrite(&changed) && target.deletes_rows(rule);
            return Err(Error::failed(message).with_hint(ways_to_reshape(lane, can_rewrite)));
        }
        tracing::warn!("{}: {message}; those rows stay as they are", lane.name());
    }
    // The new settings are stored before any row, which would otherwise pass for an old one after a crash.
    let are_new = !output.position.cursors.is_empty() && output.position.notes.shaped_by != target.transform.digests();
    if are_new && !output.commits_only_at_the_end() { output.commit_now().await } else { Ok(()) }
}

fn ways_to_reshape(lane: &Lane, can_rewrite: bool) -> String {
    let chosen = format!("--sink {} --table {}", lane.progress.sink, lane.progress.table);
    let rewrite = match lane.run.job.source.capabilities().snapshot {
        _ if !can_rewrite => "write to a new table".to_owned(),
        Some(_) => format!("write them again with `anabranch run CONFIG --resync {chosen}`"),
        None => format!("write them again with `anabranch verify CONFIG --repair {chosen}`"),
    };
    format!("{rewrite}; or leave them as they are, with `anabranch run CONFIG --keep-old-rows`")
}

/// Commits where a new sink starts, since the source may give another answer next time.
async fn start_at(output: &mut Output<'_>, start: Position) -> Result<()> {
    let has_read_nothing = output.position.cursors.values().all(|cursor| cursor.offset == 0);
    if has_read_nothing && output.lane.run.job.source.capabilities().kind == SourceKind::ChangeStream {
        output.position.began = Some(Timestamp::now());
    }
    if !start.cursors.is_empty() {
        output.position.cursors = start.cursors;
        output.position.mark_choice(&Position::default());
        if !output.commits_only_at_the_end() {
            output.commit_now().await?;
        }
    }
    Ok(())
}
