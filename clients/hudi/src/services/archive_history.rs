//! Adds instants to the [archived timeline](crate::format::history) of table versions 8 and 9.
//!
//! Readers need it, since they look up the completion times of old logs there.

use std::sync::Arc;

use anabranch_api::{Error, Result};
use anabranch_storage as storage;
use anabranch_storage::{Storage, join};
use arrow_array::{ArrayRef, BinaryArray, Int32Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::Compression,
    file::{metadata::KeyValue, properties::WriterProperties},
};
use serde_json::json;

use crate::{
    format::{
        history::{Entry, FOLDER, MANIFEST_PREFIX, Manifest, VERSION_FILE},
        parquet_file, records,
        timeline::{Instant, State, Timeline},
    },
    table::{Table, delete_data_file},
};

/// This many files of one level are merged into one of the next.
const FILES_PER_LEVEL: usize = 10;
const TOP_LEVEL: u32 = 3;
/// Older manifests and their files stay for a while, since readers may still be using them.
const MANIFESTS_KEPT: u64 = 3;
const ROW_GROUP_BYTES: usize = 8 << 20;

pub(super) fn append(table: &Table, timeline: &Timeline, instants: &[&Instant]) -> Result<()> {
    let storage = &table.storage;
    let (mut manifest, version) = Manifest::current(storage)?;

    // After a crash the timeline may still have instants that the history has already.
    let newest = manifest.files.iter().filter_map(|file| Some(file.parts()?.1)).max().unwrap_or_default().to_owned();
    let new: Vec<_> = instants.iter().filter(|instant| instant.time > newest).collect();
    let (Some(first), Some(last)) = (new.first(), new.last()) else { return Ok(()) };
    let rows = |write: &mut dyn FnMut(RecordBatch) -> Result<()>| {
        new.iter().try_for_each(|instant| write(row(timeline, instant)?))
    };
    manifest.files.push(write_file(storage, format!("{}_{}_0.parquet", first.time, last.time), rows)?);
    for level in 0..TOP_LEVEL {
        merge_level(storage, &mut manifest, level)?;
    }

    let version = version + 1;
    storage.put(
        &join(FOLDER, &format!("{MANIFEST_PREFIX}{version}")),
        serde_json::to_vec(&manifest).map_err(Error::internal)?,
    )?;
    storage.delete(&join(FOLDER, &format!(".{VERSION_FILE}.crc")))?;
    storage.put(&join(FOLDER, VERSION_FILE), version.to_string())?;
    remove_unlisted(storage, version)
}

fn schema() -> SchemaRef {
    let texts = ["instantTime", "completionTime", "action"].map(|name| Field::new(name, DataType::Utf8, true));
    let contents = ["metadata", "plan"].map(|name| Field::new(name, DataType::Binary, true));
    Arc::new(Schema::new(
        texts.into_iter().chain(contents).chain([Field::new("version", DataType::Int32, false)]).collect::<Vec<_>>(),
    ))
}

fn row(timeline: &Timeline, instant: &Instant) -> Result<RecordBatch> {
    let text = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
    let content = |state| {
        let bytes = timeline.read(instant, state)?;
        let value = Some(&bytes[..]).filter(|bytes| !bytes.is_empty());
        Ok::<_, Error>(Arc::new(BinaryArray::from(vec![value])) as ArrayRef)
    };
    let completion = instant.completion.as_ref().unwrap_or(&instant.time);
    let columns = vec![
        text(&instant.time),
        text(completion),
        text(instant.action()),
        content(State::Completed)?,
        content(State::Requested)?,
        Arc::new(Int32Array::from(vec![1])),
    ];
    Ok(RecordBatch::try_new(schema(), columns)?)
}

fn write_file(
    storage: &Storage,
    file_name: String,
    rows: impl FnOnce(&mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()>,
) -> Result<Entry> {
    let explain = |error| storage::explain("cannot write the archived timeline", &error);
    let fields = schema();
    let fields = fields.fields().iter().map(|field| match field.data_type() {
        DataType::Utf8 => (field.name().as_str(), records::optional("string")),
        DataType::Binary => (field.name().as_str(), records::optional("bytes")),
        _ => (field.name().as_str(), json!("int")),
    });
    let avro = KeyValue::new(
        "parquet.avro.schema".to_owned(),
        records::record("HoodieLSMTimelineInstant", fields).to_string(),
    );
    let properties = WriterProperties::builder()
        .set_compression(Compression::GZIP(Default::default()))
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
        .set_key_value_metadata(Some(vec![avro]));
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(storage.upload(&join(FOLDER, &file_name)), schema(), options)
        .map_err(explain)?;
    rows(&mut |batch| writer.write(&batch).map_err(explain))?;
    Ok(Entry { file_len: writer.into_inner().map_err(explain)?.finish()?, file_name })
}

fn merge_level(storage: &Storage, manifest: &mut Manifest, level: u32) -> Result<()> {
    let is_merged = |file: &Entry| file.parts().is_some_and(|parts| parts.2 == level);
    let mut files: Vec<_> = manifest.files.iter().filter(|file| is_merged(file)).cloned().collect();
    files.sort_by(|a, b| a.file_name.cmp(&b.file_name));
    let parts = || files.iter().filter_map(Entry::parts);
    let (Some(first), Some(last), true) =
        (parts().next(), parts().map(|parts| parts.1).max(), files.len() >= FILES_PER_LEVEL)
    else {
        return Ok(());
    };
    let merged = write_file(storage, format!("{}_{last}_{}.parquet", first.0, level + 1), |write| {
        let content = |file: &Entry| storage.region(&join(FOLDER, &file.file_name), 0..file.file_len);
        files.iter().try_for_each(|file| parquet_file::scan(&content(file), &schema(), None, write))
    })?;
    manifest.files.retain(|file| !is_merged(file));
    manifest.files.push(merged);
    Ok(())
}

fn remove_unlisted(storage: &Storage, version: u64) -> Result<()> {
    let files = storage.list(FOLDER)?.files;
    let mut kept = Vec::new();
    for name in files.iter().map(|file| &file.name) {
        let number = name.strip_prefix(MANIFEST_PREFIX).and_then(|number| number.parse::<u64>().ok());
        if let Some(number) = number.filter(|number| number + MANIFESTS_KEPT > version) {
            kept.extend(
                Manifest::read(storage, number)?.files.into_iter().map(|file| file.file_name).chain([name.clone()]),
            );
        }
    }
    let is_ours = |name: &str| name.starts_with(MANIFEST_PREFIX) || name.ends_with(".parquet");
    let mut unlisted = files.iter().filter(|file| is_ours(&file.name) && !kept.contains(&file.name));
    unlisted.try_for_each(|file| delete_data_file(storage, &join(FOLDER, &file.name)))
}
