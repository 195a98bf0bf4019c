//! Runs compactions: each planned slice becomes one base file.

use std::collections::BTreeSet;

use anabranch_api::{Error, Result};
use anabranch_storage::join;

use crate::{
    format::{
        metadata::{self, Commit, CompactionOperation, SCHEMA_KEY, WriteStat},
        names::{self, FileName},
        timeline::{Author, Instant, State},
    },
    options::Codec,
    parallel,
    table::{
        Table, base_file, block, delete_data_file,
        view::{DataFile, Slice},
    },
    transaction::markers,
};

/// What a compaction may use.
#[derive(Debug, Clone, Copy)]
pub struct CompactionOptions {
    pub codec: Codec,
    /// For all tasks together.
    pub memory_bytes: usize,
    /// How many file groups may be compacted at once.
    pub max_tasks: usize,
}

fn output_name(operation: &CompactionOperation, plan: &Instant) -> String {
    names::base(&operation.file_id, 0, &plan.time)
}

/// Runs a pending plan, and returns the number of its file groups. `proceed` is asked before each batch of rows, and
/// its error ends the work. The plan then stays for a later run.
pub fn run(
    table: &Table,
    plan: &Instant,
    options: CompactionOptions,
    proceed: &(dyn Fn() -> Result<()> + Sync),
) -> Result<usize> {
    let storage = &table.storage;
    let mut timeline = table.timeline()?;
    let operations = metadata::compaction_plan(&timeline, plan)?.operations;
    let schema = table.schema(&timeline)?;
    if plan.files.contains_key(&State::Inflight) {
        remove_failed_attempt(table, plan, &operations)?;
    }
    timeline.start(plan, Vec::new(), Author::Services)?;
    confirm(table, plan)?;
    let name_of = |operation: &CompactionOperation| output_name(operation, plan);
    let paths: Vec<_> = operations.iter().map(|op| join(&op.partition_path, &name_of(op))).collect();
    markers::write(storage, table.definition.version, &plan.time, 0, &paths)?;

    let tasks = base_file::merges_at_once(options.max_tasks.min(operations.len()), options.memory_bytes);
    let codec = options.codec;
    let memory_bytes = options.memory_bytes / tasks;
    let stats = parallel::map(operations.iter().zip(&paths).collect(), tasks as u32, |(operation, path)| {
        let blocks = block::of_files(table, &timeline, &operation.partition_path, &files_of(table, operation)?, None)?;
        let written = base_file::merge(table, &schema, &blocks, path, codec, memory_bytes, proceed)?;
        let stat = WriteStat::new(&operation.partition_path, &name_of(operation), written.size, written.rows);
        Ok(WriteStat { prev_commit: operation.base_instant_time.clone(), ..stat })
    })?;
    let mut metadata = Commit { compacted: true, operation_type: "COMPACT".into(), ..Commit::default() };
    stats.into_iter().for_each(|stat| metadata.add(stat));

    // Readers take the table's schema from the last commit, and columns may have been added meanwhile.
    let mut timeline = table.timeline()?;
    metadata.extra_metadata.insert(SCHEMA_KEY.to_owned(), table.schema(&timeline)?.avro_text);
    table.check_still_writable()?;
    let content = metadata.encode(table.definition.version)?;
    timeline.record(&plan.time, "commit", State::Completed, content, Author::Services)?;
    confirm(table, plan)?;
    storage.delete_folder(&markers::folder(&plan.time))?;
    Ok(operations.len())
}

/// Fails if the lease has run out. Call it after adding a file to the timeline.
///
/// A successor may have run the plan and archived it before our file arrived. That file is then the timeline's first,
/// and would hide the commits that were archived after it, so it is removed.
fn confirm(table: &Table, plan: &Instant) -> Result<()> {
    let Err(lease_error) = table.storage.check_lease() else { return Ok(()) };
    let timeline = table.timeline()?;
    let is_stray = |first: &Instant| first.time == plan.time && !first.files.contains_key(&State::Requested);
    if timeline.writes().next().is_some_and(is_stray) {
        timeline.take_back(&plan.time)?;
    }
    Err(lease_error)
}

fn files_of(table: &Table, operation: &CompactionOperation) -> Result<Slice> {
    let file = |planned: &String| {
        let name = names::of_path(planned);
        let path = join(&operation.partition_path, name);
        let missing =
            || Error::failed(format!("{} is in a compaction plan, but is missing", table.storage.full_path(&path)));
        Ok(DataFile { name: name.to_owned(), size: table.storage.head(&path)?.ok_or_else(missing)?.size })
    };
    Ok(Slice {
        instant: operation.base_instant_time.clone(),
        base: operation.data_file_path.as_ref().map(file).transpose()?,
        logs: operation.delta_file_paths.iter().map(file).collect::<Result<_>>()?,
        logged_since: None,
    })
}

/// Removes the files of an earlier attempt at a plan. The plan itself stays, since newer logs are named for its
/// instant.
///
/// The files that this attempt will overwrite stay too. A delete of them could be delayed until a successor has written
/// its own under the same names.
fn remove_failed_attempt(table: &Table, plan: &Instant, operations: &[CompactionOperation]) -> Result<()> {
    let storage = &table.storage;
    let is_output =
        |name: &str| FileName::parse(name).is_some_and(|name| name.instant == plan.time && name.log_version.is_none());
    let replaced: BTreeSet<_> = operations.iter().map(|operation| output_name(operation, plan)).collect();
    for partition in operations.iter().map(|operation| &operation.partition_path).collect::<BTreeSet<_>>() {
        storage.delete_unfinished(partition, is_output)?;
        for file in
            storage.list(partition)?.files.iter().filter(|file| is_output(&file.name) && !replaced.contains(&file.name))
        {
            delete_data_file(storage, &join(partition, &file.name))?;
        }
    }
    storage.delete_folder(&markers::folder(&plan.time))
}
