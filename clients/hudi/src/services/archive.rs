//! Moves old instants off the active timeline, so that it stays short.

use anabranch_api::Result;
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{archive_history, clean::Horizon, trigger::Trigger};
use crate::{
    clock,
    format::{
        log, metadata, records,
        timeline::{Instant, State, Timeline},
    },
    options::Retention,
    table::{OLD_ARCHIVE_FOLDER, OUR_ARCHIVE_SUFFIX, Table},
    transaction::rollback,
};

const FILE_PREFIX: &str = ".commits_.archive.";
/// While our last archive file is smaller than this, it is extended, so that the number of files grows slowly.
const EXTENDED_BELOW_BYTES: u64 = 4 << 20;

/// Archives old instants, and returns how many. Call it right after [cleaning](super::clean::Cleaner::run), since it
/// takes the obsolete files of those instants to be gone. `trigger` keeps the commits that count toward a compaction.
pub fn run(table: &Table, timeline: &Timeline, retention: Retention, trigger: &Trigger) -> Result<usize> {
    let first_kept = first_kept(table, timeline, retention, trigger);
    rollback::remove_late_files(table, timeline, first_kept)?;
    let Some(first_kept) = first_kept else { return Ok(0) };
    let old: Vec<_> = timeline.instants.iter().take_while(|instant| *instant.time < *first_kept).collect();
    if old.is_empty() {
        return Ok(0);
    }
    if table.definition.version < 8 {
        append_to_archive(table, timeline, &old)?;
    } else {
        archive_history::append(table, timeline, &old)?;
    }
    // In this order a crash leaves neither a hole nor an instant that looks pending.
    for state in [State::Requested, State::Inflight, State::Completed] {
        old.iter().try_for_each(|instant| timeline.delete(instant, state))?;
    }
    Ok(old.len())
}

fn first_kept<'a>(table: &Table, timeline: &'a Timeline, retention: Retention, trigger: &Trigger) -> Option<&'a str> {
    let commits: Vec<_> = timeline.commits().collect();
    let horizon =
        Horizon::of(timeline, retention.commits_retained).filter(|_| commits.len() > retention.keep_max as usize)?;
    let first_pending = timeline.instants.iter().find(|instant| !instant.is_completed());
    let last = timeline.newest_first().first().copied();
    let limits = [
        commits.iter().nth_back((retention.keep_min as usize).saturating_sub(1)).copied(),
        // Readers take files that are older than the timeline for committed, so the timeline must start before every
        // pending write.
        first_pending
            .map(|pending| commits.iter().rfind(|commit| commit.time < pending.time).map_or(pending, |commit| commit)),
        timeline.savepoints().next(),
        // A commit stays until the files that it made obsolete are cleaned. Otherwise replaced files would come back,
        // and the cleaner would never find the others.
        commits.iter().find(|commit| !horizon.has_passed(&commit.time)).copied(),
        trigger.oldest_needed(table, timeline),
        // The last commit holds the writer's checkpoint.
        last,
        last.and_then(|last| first_written_after(table, &commits, last)),
        first_across_a_plan(timeline, &horizon).filter(|_| table.definition.version >= 8),
    ];
    limits.into_iter().flatten().map(|instant| instant.time.as_str()).min()
}

/// The first commit that another program, whose clock is behind, has written after the `last` one.
///
/// Until the writer commits again, that is the only sign that what it knows of the table is outdated.
fn first_written_after<'a>(table: &Table, commits: &[&'a Instant], last: &Instant) -> Option<&'a Instant> {
    // A file from the far future only shows a wrong clock, and must not hold up archiving until then.
    const MOST_SKEW: SignedDuration = SignedDuration::from_mins(10);
    let now = clock::now_unasked(table.storage.location());
    let is_later = |commit: &Instant| commit.written > last.written && commit.written.duration_since(now) < MOST_SKEW;
    commits.iter().copied().find(|commit| !commit.is_compaction() && is_later(commit))
}

/// The first write that began before a compaction was planned and completed after that.
///
/// Only its completion time puts its logs into the new slice, and hudi-rs does not look for that time in the archive.
/// So the write stays on the timeline until those logs are compacted and cleaned.
fn first_across_a_plan<'a>(timeline: &'a Timeline, horizon: &Horizon<'_>) -> Option<&'a Instant> {
    let plans = || timeline.writes().filter(|write| write.is_compaction());
    let settled = plans().take_while(|plan| horizon.has_passed(&plan.time)).last().map(|plan| &plan.time);
    timeline.commits().filter(|commit| !commit.is_compaction()).find(|commit| {
        let mut crossed =
            plans().filter(|plan| commit.time < plan.time && Some(&plan.time) < commit.completion.as_ref());
        // Later plans leave out the file groups of a pending plan, so only a plan that began after both had completed
        // is sure to have compacted these logs.
        crossed.any(|plan| !plan.is_completed() || settled <= plan.completion.as_ref().max(commit.completion.as_ref()))
    })
}

/// Version 6 keeps its archive in log files, with an entry for each state of an instant.
fn append_to_archive(table: &Table, timeline: &Timeline, instants: &[&Instant]) -> Result<()> {
    let storage = &table.storage;
    let number_of = |name: &str| name.strip_prefix(FILE_PREFIX)?.split('_').next()?.parse::<u32>().ok();
    let last = storage
        .list(OLD_ARCHIVE_FOLDER)?
        .files
        .into_iter()
        .filter_map(|file| Some((number_of(&file.name)?, file)))
        .max_by_key(|last| last.0);
    let name_of = |number| format!("{FILE_PREFIX}{number}{OUR_ARCHIVE_SUFFIX}");
    let extended =
        last.as_ref().filter(|(number, file)| file.name == name_of(*number) && file.size < EXTENDED_BELOW_BYTES);
    let path = format!(
        "{OLD_ARCHIVE_FOLDER}/{}",
        name_of(last.as_ref().map_or(0, |last| last.0) + u32::from(extended.is_none()))
    );
    let mut file = storage.upload(&path);
    if extended.is_some() {
        file.append(&storage.get(&path)?)?;
    }
    for instant in instants {
        let (schema, datums) = entries(timeline, instant)?;
        log::append_block(
            &mut file,
            log::AVRO_BLOCK,
            &[(log::SCHEMA, &schema.to_string())],
            &log::avro_content(&datums),
        )?;
    }
    file.finish().map(drop)
}

/// The archive's entries for one instant, and their schema. The content of each timeline file keeps the schema that it
/// was written with, so that nothing of another writer's is lost.
fn entries(timeline: &Timeline, instant: &Instant) -> Result<(Value, Vec<Vec<u8>>)> {
    let text_fields = ["commitTime", "actionType", "actionState", "stateTransitionTime"];
    // Spark's upgrade of a table casts these to Java strings.
    let text = records::optional(json!({"type": "string", "avro.java.string": "String"}));
    let mut fields: Vec<_> = text_fields.into_iter().map(|name| (name, text.clone())).collect();
    let mut entries = Vec::new();
    for (&state, (action, _)) in &instant.files {
        let completion = instant.completion.as_ref().filter(|_| state == State::Completed);
        let mut entry = json!({
            "commitTime": instant.time,
            "actionType": action,
            "actionState": format!("{state:?}").to_uppercase(),
            "stateTransitionTime": completion.unwrap_or(&instant.time),
        });
        let field = match (state, action.as_str()) {
            (State::Completed, "commit" | "deltacommit") => Some("hoodieCommitMetadata"),
            (State::Completed, "replacecommit") => Some("hoodieReplaceCommitMetadata"),
            (State::Completed, "clean") => Some("hoodieCleanMetadata"),
            (State::Completed, "rollback") => Some("hoodieRollbackMetadata"),
            (State::Requested, "compaction") => Some("hoodieCompactionPlan"),
            (State::Requested, "clean") => Some("hoodieCleanerPlan"),
            (State::Requested, "replacecommit") => Some("hoodieRequestedReplaceMetadata"),
            _ => None,
        };
        if let Some(field) = field {
            let bytes = timeline.read(instant, state)?;
            let payload = match state {
                _ if bytes.starts_with(records::CONTAINER_MAGIC) => Some(records::decode_any(&bytes)?),
                State::Completed if instant.is_write() => Some((
                    records::commit(action == "replacecommit"),
                    metadata::commit(timeline, instant)?.to_record()?,
                )),
                _ => None,
            };
            if let Some((schema, value)) = payload {
                fields.push((field, records::optional(schema)));
                entry[field] = value;
            }
        }
        entries.push(entry);
    }
    let schema = records::record("HoodieArchivedMetaEntry", fields);
    let datums = entries.into_iter().map(|entry| records::encode_datum(&schema, entry)).collect::<Result<_>>()?;
    Ok((schema, datums))
}
