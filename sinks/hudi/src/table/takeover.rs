//! Checks that the index, keys and partitions of a table that another program has written are those that we would use.

use anabranch_api::{Error, Result};
use anabranch_client_hudi::{
    format::{
        column_names::RECORD_KEY,
        keys::{self, time::TimeFormat},
        names,
        schema::TableSchema,
    },
    table::{
        Snapshot, Table,
        block::{self, Content},
        compatibility::unsupported,
        definition::Definition,
        view::FileGroup,
    },
};
use arrow_array::{Array, RecordBatch, cast::AsArray};

use crate::column_roles::{self, Misfit, Role};

const SAMPLED_GROUPS: usize = 64;
const SAMPLED_ROWS: usize = 256;

/// Compares the ids of the live file groups with the index.
pub(crate) fn check_index(definition: &Definition, groups: &[FileGroup]) -> Result<()> {
    if let Some(buckets) = &definition.buckets {
        let mut seen = hashbrown::HashSet::new();
        for group in groups {
            match names::bucket_of(&group.id) {
                Some(bucket) if bucket < buckets.count && seen.insert((&group.partition, bucket)) => {}
                // A large number is no sign of more buckets, since a random id starts with eight digits now and then.
                Some(bucket) if bucket >= buckets.count && bucket < 100_000 => {
                    return Err(wrong_buckets(buckets.count, group));
                }
                _ => {
                    return Err(Error::failed(format!("the file group {} belongs to no bucket", group.id))
                        .with_hint("if the table was made without a bucket index, set `index.type: SIMPLE`"));
                }
            }
        }
    } else if !groups.is_empty() && groups.iter().all(|group| names::bucket_of(&group.id).is_some_and(|b| b < 100_000))
    {
        return Err(
            Error::failed("the table has a bucket index").with_hint("set `index.type: BUCKET` and its bucket count")
        );
    }
    Ok(())
}

/// Compares stored rows with the keys, folders and buckets that we would give them, and learns how keys are spelled.
pub(crate) fn check_rows(
    table: &mut Table,
    snapshot: &Snapshot,
    schema: &TableSchema,
    groups: &[FileGroup],
    checks_buckets: bool,
) -> Result<()> {
    // Options that are incomplete have been reported, and leave nothing to compare the folders with.
    let Ok(time) = table.definition.partitioning.time_format() else { return Ok(()) };
    for group in groups.iter().step_by(groups.len().div_ceil(SAMPLED_GROUPS).max(1)) {
        let blocks = block::of_files(table, &snapshot.timeline, &group.partition, &group.current(), None)?;
        let data = || blocks.iter().filter(|block| !matches!(block.content, Content::Deletes));
        // The newest block is sampled as well as the oldest, in case a writer with other settings came later.
        for block in data().take(1).chain(data().skip(1).last()) {
            let selection = arrow_buffer::BooleanBuffer::new_set(SAMPLED_ROWS);
            block.scan(&schema.file, Some(&selection), &mut |rows| {
                check_sample(&mut table.definition, time.as_ref(), group, &rows, checks_buckets)
            })?;
        }
    }
    Ok(())
}

fn wrong_buckets(count: u32, group: &FileGroup) -> Error {
    let message = format!("the table was not written with {count} buckets, as its file group {} shows", group.id);
    Error::failed(message).with_hint(
        "give `hoodie.bucket.index.num.buckets`, `hoodie.bucket.index.hash.field` and `bucket-hash` the values of its \
         writer",
    )
}

fn check_sample(
    definition: &mut Definition,
    time: Option<&TimeFormat>,
    group: &FileGroup,
    rows: &RecordBatch,
    checks_buckets: bool,
) -> Result<()> {
    let column = |name: &str| {
        let found = rows.column_by_name(name).map(|column| column.as_ref() as &dyn Array);
        found.ok_or_else(|| unsupported(format!("a key or partition field, `{name}`, that is no top-level column")))
    };
    let key = definition.key.clone();
    let parts = key.iter().map(|name| Ok((name.as_str(), column(name)?))).collect::<Result<Vec<_>>>()?;
    let mut ours = String::new();
    for (row, stored) in column(RECORD_KEY)?.as_string::<i32>().iter().enumerate() {
        let stored = stored.unwrap_or_default();
        let stored = keys::ambiguous::without_lengths(stored).filter(|_| key.len() > 1).unwrap_or(stored);
        let mut spells = |with_names| keys::record_key(&mut ours, &parts, with_names, row) && ours == stored;
        if !spells(definition.names_in_key) {
            if definition.is_recorded || definition.names_in_key || !spells(true) {
                return Err(unsupported(format!("the record key {stored:?}, which we would spell {ours:?}")));
            }
            definition.names_in_key = true;
        }
        if let Some(buckets) = definition.buckets.as_ref().filter(|_| checks_buckets)
            && Some(buckets.of(stored)) != names::bucket_of(&group.id)
        {
            return Err(wrong_buckets(buckets.count, group));
        }
        let partitioning = &definition.partitioning;
        let folders = partitioning.fields.iter().map(|field| {
            let value = partitioning.value(time, field, column(field)?, row);
            Ok(value.and_then(|value| partitioning.folder(field, &value)).unwrap_or_default())
        });
        let path = folders.collect::<Result<Vec<_>>>()?.join("/");
        if path != group.partition {
            let error = unsupported(format!("the partition {:?}, which we would spell {path:?}", group.partition));
            return Err(match time.is_some() || definition.has_custom_generator {
                true => error.with_hint(
                    "give the sink the key generator, the partition fields and the `hoodie.keygen.timebased.*` options \
                     of the table's writer, and its JVM's time zone as the output zone if it had none",
                ),
                false => error,
            });
        }
    }
    Ok(())
}

/// An error for each column that partitions by time, and whose type the options do not fit.
pub(crate) fn check_time_columns(definition: &Definition, schema: &TableSchema) -> Vec<Error> {
    let mut found = Vec::new();
    for field in schema.stored.fields().iter().filter(|_| !definition.partitioning.time_fields.is_empty()) {
        let misfits = column_roles::misfits(field.name(), field.data_type(), field.data_type(), definition);
        for Misfit { cause, hint, .. } in misfits.into_iter().filter(|misfit| misfit.role != Role::Ordering) {
            let error = Error::failed(format!("column `{}`: {cause}", field.name()));
            found.push(hint.into_iter().fold(error, |error, hint| error.with_hint(hint)));
        }
    }
    found
}
