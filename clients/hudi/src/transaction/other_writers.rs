//! Tells our unfinished instants from those of other programs, which may still be running and are never touched.

use anabranch_api::{Error, Result, location::Service};
use anabranch_storage::join;

use super::markers;
use crate::{
    format::{
        log,
        metadata::{self, Commit},
        names::FileName,
        records,
        timeline::{Instant, State, Timeline},
    },
    table::{OLD_ARCHIVE_FOLDER, OUR_ARCHIVE_SUFFIX, Table, view},
};

/// A key in the `extraMetadata` of the writes that we begin.
pub(crate) const OUR_MARK: &str = "anabranch.writer";

/// Whether no program can have written rows since the commit at this time.
///
/// In table version 6, a commit from a clock that is behind counts as the oldest, so its program may archive it at once.
/// Only the time of the archive's file then shows it.
pub fn none_since(table: &Table, timeline: &Timeline, time: &str) -> Result<bool> {
    let Some(last) = timeline.write_at(time).filter(|_| timeline.is_last_commit(time)) else { return Ok(false) };
    if table.definition.version >= 8 {
        return Ok(true);
    }
    // On HDFS, Hudi may append to a file of ours.
    let has_appends = table.storage.location().remote().is_some_and(|remote| remote.service == Service::Hdfs);
    let files = table.storage.list(OLD_ARCHIVE_FOLDER)?.files;
    let mut foreign = files.iter().filter(|file| has_appends || !file.name.ends_with(OUR_ARCHIVE_SUFFIX));
    Ok(foreign.all(|file| file.modified < last.written))
}

/// Whether a pending instant was provably begun by this program, in any process.
pub fn is_ours(timeline: &Timeline, instant: &Instant) -> Result<bool> {
    let plan_schema = match instant.action() {
        "compaction" => records::compaction_plan(),
        "clean" => records::clean_plan(),
        "rollback" => records::rollback_plan(),
        "commit" | "deltacommit" | "replacecommit" => {
            return Ok(
                is_marked(timeline, instant, State::Requested)? || is_marked(timeline, instant, State::Inflight)?
            );
        }
        _ => return Ok(false),
    };
    // An instant without a request is ours if it is older than the timeline: a stalled process of ours may add a file
    // to an instant that has been archived meanwhile.
    if !instant.files.contains_key(&State::Requested) {
        return Ok(timeline.commits().next().is_some_and(|first| instant.time < first.time));
    }
    // Not every kind of plan has room for a mark. But each file holds its Avro schema, and Hudi's schemas have fields
    // and defaults that ours lack.
    records::has_schema(&timeline.read(instant, State::Requested)?, &plan_schema)
}

fn is_marked(timeline: &Timeline, write: &Instant, state: State) -> Result<bool> {
    let content = records::decode::<Commit>(&timeline.read(write, state)?);
    Ok(content.is_ok_and(|commit| commit.extra_metadata.contains_key(OUR_MARK)))
}

/// The pending instants of one action that are ours. With `adopts`, those of other programs count as ours too.
pub fn our_pending(timeline: &Timeline, action: &str, adopts: bool) -> Result<Vec<Instant>> {
    let mut found = Vec::new();
    for instant in timeline.pending(action) {
        if adopts || is_ours(timeline, instant)? {
            found.push(instant.clone());
        }
    }
    Ok(found)
}

/// The pending instants that are not provably ours.
pub fn foreign(timeline: &Timeline) -> Result<Vec<&Instant>> {
    let mut found = Vec::new();
    for instant in timeline.instants.iter().filter(|instant| !instant.is_completed()) {
        if !is_ours(timeline, instant)? {
            found.push(instant);
        }
    }
    Ok(found)
}

/// Whether a pending write has written nothing. Flink opens its next commit right after each one, so a job that is
/// stopped cleanly leaves such a write.
fn is_empty_write(table: &Table, timeline: &Timeline, instant: &Instant) -> Result<bool> {
    Ok(matches!(instant.action(), "commit" | "deltacommit")
        && instant.files.contains_key(&State::Inflight)
        && timeline.read(instant, State::Inflight)?.is_empty()
        && !markers::exist(&table.storage, &instant.time)?)
}

/// Why we cannot write, for each foreign instant that may be changing the table's rows.
pub fn obstacles(table: &Table, timeline: &Timeline) -> Result<Vec<Error>> {
    let mut found = Vec::new();
    for instant in foreign(timeline)? {
        let can_write_beside = matches!(instant.action(), "compaction" | "clean" | "savepoint");
        if !can_write_beside && !is_empty_write(table, timeline, instant)? {
            found.push(refusal(table, timeline, instant)?);
        }
    }
    Ok(found)
}

/// Fails while a restore or an indexing is pending, since the table can then be neither compacted nor copied.
pub fn check_no_restore_or_indexing(table: &Table) -> Result<()> {
    let timeline = table.timeline()?;
    match ["restore", "indexing"].iter().find_map(|action| timeline.pending(action).next()) {
        Some(instant) => Err(refusal(table, &timeline, instant)?),
        None => Ok(()),
    }
}

/// Fails if another program has begun a write since the timeline was `known`, or has gone on with an empty one. Our own
/// commits have `signature` as a key in their extra metadata.
pub fn check_none_is_running(table: &Table, known: &Timeline, timeline: &Timeline, signature: &str) -> Result<()> {
    for write in timeline.writes().filter(|write| !write.is_compaction()) {
        let before = known.write_at(&write.time);
        let is_settled = before.map_or(write.is_completed(), |before| before.is_completed() || before.is_begun_here);
        if is_settled {
            continue;
        }
        if !write.is_completed() {
            let is_still_empty = || Ok::<_, Error>(before.is_some() && is_empty_write(table, timeline, write)?);
            if !is_ours(timeline, write)? && !is_still_empty()? {
                return Err(refusal(table, timeline, write)?);
            }
        } else if !metadata::commit(timeline, write)?.extra_metadata.contains_key(signature) {
            let message = format!("another writer has completed {} beside the job", timeline.describe(write));
            return Err(Error::failed(message).with_hint("stop that writer, start the job, and run `anabranch verify`"));
        }
    }
    Ok(())
}

/// Reads the timeline again. Fails if anyone but the table services has changed it since it was `known`.
pub fn reload_timeline(table: &Table, known: &Timeline, signature: &str) -> Result<Timeline> {
    let timeline = table.timeline()?;
    check_none_is_running(table, known, &timeline, signature)?;
    let added = timeline.writes().find(|instant| known.write_at(&instant.time).is_none());
    let undone = known.writes().next_back().filter(|last| timeline.write_at(&last.time).is_none());
    match added.or(undone) {
        Some(instant) => {
            Err(Error::unavailable(format!("another writer has added or removed {}", timeline.describe(instant)))
                .with_hint("other programs may write to the table only while the job is stopped"))
        }
        None => Ok(timeline),
    }
}

fn refusal(table: &Table, timeline: &Timeline, instant: &Instant) -> Result<Error> {
    let hint = if is_removable(table, instant)? {
        "let it finish, or if no other program writes the table, run `anabranch compact --adopt`"
    } else if instant.is_write() {
        "let it finish, or if it has crashed, run it once more so that it rolls that back"
    } else {
        "finish it with the program that began it"
    };
    let what = timeline.describe(instant);
    Ok(Error::failed(format!("another writer has begun {what} and not finished it")).with_hint(hint))
}

/// Other programs' pending writes that have no files, so that they can be taken off the timeline.
pub fn removable_writes<'a>(table: &Table, timeline: &'a Timeline, listing_tasks: u32) -> Result<Vec<&'a Instant>> {
    let mut found = Vec::new();
    for instant in foreign(timeline)? {
        if is_removable(table, instant)? {
            check_has_no_files(table, timeline, instant, listing_tasks)?;
            found.push(instant);
        }
    }
    Ok(found)
}

/// Whether it is a write that has announced no files. One that has may have appended to committed logs, which only the
/// program that began it can undo.
fn is_removable(table: &Table, instant: &Instant) -> Result<bool> {
    Ok(instant.is_write() && !instant.is_compaction() && !markers::exist(&table.storage, &instant.time)?)
}

/// Searches the table for files of a write, since markers can be lost, as when a table is copied. Such files would
/// count as committed once their instant is gone.
fn check_has_no_files(table: &Table, timeline: &Timeline, write: &Instant, listing_tasks: u32) -> Result<()> {
    let refuse = |path: &str, other_way: &str| {
        let what = timeline.describe(write);
        let path = table.storage.full_path(path);
        Error::failed(format!("cannot remove {what}, which has written to {path}"))
            .with_hint(format!("run the program that began it once more, so that it rolls that back{other_way}"))
    };
    for (partition, files) in view::list_partitions(table, listing_tasks)? {
        for file in files {
            let Some(name) = FileName::parse(&file.name) else { continue };
            let path = join(&partition, &file.name);
            if name.instant == write.time {
                return Err(refuse(&path, &format!(", or delete the data files with {} in their names", write.time)));
            }
            // In version 6 a log is named for its slice, and only its blocks tell which write added them.
            if name.log_version.is_some() && table.definition.version < 8 {
                let blocks = log::read_headers(&table.storage, &path, file.size)?;
                if blocks.iter().any(|block| block.values.get(&log::INSTANT) == Some(&write.time)) {
                    return Err(refuse(&path, ""));
                }
            }
        }
    }
    Ok(())
}

/// Logs a warning for each pending instant of another program.
pub fn warn_of_foreign(timeline: &Timeline) -> Result<()> {
    for instant in foreign(timeline)?.into_iter().filter(|instant| instant.action() != "savepoint") {
        tracing::warn!(
            "another program has left {} unfinished, which holds up the table's upkeep; if that program has stopped \
             for good, run `anabranch compact --adopt`",
            timeline.describe(instant)
        );
    }
    Ok(())
}
