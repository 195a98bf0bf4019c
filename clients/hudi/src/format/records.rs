//! The Avro records of the timeline, with the fields that we write. Readers fill in the rest with defaults.

use anabranch_api::{Error, Result};
use apache_avro::{Reader, Schema, Writer, types::Value as Avro, writer::datum::GenericDatumWriter};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) const CONTAINER_MAGIC: &[u8] = b"Obj\x01";

pub(crate) fn record<'a>(name: &str, fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let fields = fields.into_iter().map(|(name, schema)| match schema.get(0) {
        Some(first) if first == "null" => json!({"name": name, "type": schema, "default": null}),
        _ => json!({"name": name, "type": schema}),
    });
    let fields: Vec<_> = fields.collect();
    json!({"type": "record", "name": name, "namespace": "org.apache.hudi.avro.model", "fields": fields})
}

pub(crate) fn optional(schema: impl Into<Value>) -> Value {
    json!(["null", schema.into()])
}

fn array(items: impl Into<Value>) -> Value {
    json!({"type": "array", "items": items.into()})
}

fn map(values: impl Into<Value>) -> Value {
    json!({"type": "map", "values": values.into()})
}

fn version() -> (&'static str, Value) {
    ("version", json!(["int", "null"]))
}

fn all<'a>(names: &'a [&'a str], schema: impl Into<Value>) -> impl Iterator<Item = (&'a str, Value)> {
    let schema = schema.into();
    names.iter().map(move |name| (*name, schema.clone()))
}

pub(crate) fn commit(is_replace: bool) -> Value {
    const COUNTS: [&str; 8] = [
        "numWrites",
        "numDeletes",
        "numUpdateWrites",
        "numInserts",
        "totalWriteBytes",
        "totalWriteErrors",
        "fileSizeInBytes",
        "logOffset",
    ];
    let stat = all(&["fileId", "path", "prevCommit", "partitionPath", "baseFile"], optional("string"))
        .chain(all(&COUNTS, optional("long")))
        .chain([("logVersion", optional("int")), ("logFiles", optional(array("string")))]);
    let fields = [
        ("partitionToWriteStats", optional(map(array(record("HoodieWriteStat", stat))))),
        ("compacted", optional("boolean")),
        ("extraMetadata", optional(map("string"))),
        version(),
        ("operationType", optional("string")),
    ];
    let replaced = is_replace.then(|| ("partitionToReplaceFileIds", optional(map(array("string")))));
    record(
        if is_replace { "HoodieReplaceCommitMetadata" } else { "HoodieCommitMetadata" },
        fields.into_iter().chain(replaced),
    )
}

pub(crate) fn requested_replace() -> Value {
    let fields = [("operationType", optional("string")), ("extraMetadata", optional(map("string"))), version()];
    record("HoodieRequestedReplaceMetadata", fields)
}

pub(crate) fn compaction_plan() -> Value {
    let operation = all(&["baseInstantTime", "dataFilePath", "fileId", "partitionPath"], optional("string"))
        .chain([("deltaFilePaths", optional(array("string"))), ("metrics", optional(map("double")))]);
    let operations = ("operations", optional(array(record("HoodieCompactionOperation", operation))));
    record("HoodieCompactionPlan", [operations, ("extraMetadata", optional(map("string"))), version()])
}

fn instant_info() -> Value {
    record("HoodieInstantInfo", all(&["commitTime", "action"], "string"))
}

pub(crate) fn rollback_plan() -> Value {
    let request = [
        ("partitionPath", json!("string")),
        ("fileId", optional("string")),
        ("latestBaseInstant", optional("string")),
        ("filesToBeDeleted", array("string")),
        ("logBlocksToBeDeleted", optional(map("long"))),
    ];
    let requests = ("RollbackRequests", optional(array(record("HoodieRollbackRequest", request))));
    record("HoodieRollbackPlan", [("instantToRollback", optional(instant_info())), requests, version()])
}

pub(crate) fn rollback() -> Value {
    let partition = all(&["partitionPath"], "string")
        .chain(all(&["successDeleteFiles", "failedDeleteFiles"], array("string")))
        .chain(all(&["rollbackLogFiles", "logFilesFromFailedCommit"], optional(map("long"))));
    let fields = [
        ("startRollbackTime", json!("string")),
        ("timeTakenInMillis", json!("long")),
        ("totalFilesDeleted", json!("int")),
        ("commitsRollback", array("string")),
        ("partitionMetadata", map(record("HoodieRollbackPartitionMetadata", partition))),
        version(),
        ("instantsRollback", array(instant_info())),
    ];
    record("HoodieRollbackMetadata", fields)
}

pub(crate) fn clean_plan() -> Value {
    let file =
        record("HoodieCleanFileInfo", [("filePath", optional("string")), ("isBootstrapBaseFile", optional("boolean"))]);
    let fields = [
        (
            "earliestInstantToRetain",
            optional(record("HoodieActionInstant", all(&["timestamp", "action", "state"], "string"))),
        ),
        ("lastCompletedCommitTimestamp", json!("string")),
        ("policy", json!("string")),
        ("filesToBeDeletedPerPartition", optional(map(array("string")))),
        version(),
        ("filePathsToBeDeletedPerPartition", optional(map(array(file)))),
        ("partitionsToBeDeleted", optional(array("string"))),
    ];
    record("HoodieCleanerPlan", fields)
}

pub(crate) fn clean() -> Value {
    let partition = all(&["partitionPath", "policy"], "string")
        .chain(all(&["deletePathPatterns", "successDeleteFiles", "failedDeleteFiles"], array("string")))
        .chain([("isPartitionDeleted", optional("boolean"))]);
    let fields = [
        ("startCleanTime", json!("string")),
        ("timeTakenInMillis", json!("long")),
        ("totalFilesDeleted", json!("int")),
        ("earliestCommitToRetain", json!("string")),
        ("lastCompletedCommitTimestamp", json!("string")),
        ("partitionMetadata", map(record("HoodieCleanPartitionMetadata", partition))),
        version(),
    ];
    record("HoodieCleanMetadata", fields)
}

fn resolve(schema: &Value, value: Value) -> Result<(Schema, Avro)> {
    let schema = Schema::parse(schema.clone()).map_err(Error::internal)?;
    let value = Avro::try_from(value).and_then(|value| value.resolve(&schema)).map_err(Error::internal)?;
    Ok((schema, value))
}

/// A container file of one record.
pub(crate) fn encode(schema: &Value, value: Value) -> Result<Vec<u8>> {
    let (schema, value) = resolve(schema, value)?;
    let mut writer = Writer::new(&schema, Vec::new()).map_err(Error::internal)?;
    writer.append_value(value).map_err(Error::internal)?;
    writer.into_inner().map_err(Error::internal)
}

/// A record without a container.
pub(crate) fn encode_datum(schema: &Value, value: Value) -> Result<Vec<u8>> {
    let (schema, value) = resolve(schema, value)?;
    let writer = GenericDatumWriter::builder(&schema).build().map_err(Error::internal)?;
    writer.write_value_to_vec(value).map_err(Error::internal)
}

/// The schema and the record of a container file.
pub(crate) fn decode_any(bytes: &[u8]) -> Result<(Value, Value)> {
    let damaged = |cause: &dyn std::fmt::Display| Error::failed(format!("it is damaged: {cause}"));
    let mut reader = Reader::new(bytes).map_err(|cause| damaged(&cause))?;
    let schema = serde_json::to_value(reader.writer_schema()).map_err(Error::internal)?;
    let value = reader.next().ok_or_else(|| damaged(&"it holds no record"))?.and_then(Value::try_from);
    Ok((schema, value.map_err(|cause| damaged(&cause))?))
}

/// Whether it is a container file that was written with exactly this schema.
pub(crate) fn has_schema(bytes: &[u8], schema: &Value) -> Result<bool> {
    let wanted = Schema::parse(schema.clone()).map_err(Error::internal)?;
    let as_json = |schema: &Schema| serde_json::to_value(schema).map_err(Error::internal);
    match Reader::new(bytes) {
        Ok(reader) => Ok(as_json(reader.writer_schema())? == as_json(&wanted)?),
        Err(_) => Ok(false),
    }
}

/// Reads a container file, or the JSON that version 6 uses for commits. Null fields count as absent.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let damaged = |cause| Error::failed(format!("it is damaged: {cause}"));
    let mut value = match bytes {
        [] => json!({}),
        _ if bytes.starts_with(CONTAINER_MAGIC) => decode_any(bytes)?.1,
        _ => serde_json::from_slice(bytes).map_err(damaged)?,
    };
    drop_nulls(&mut value);
    serde_json::from_value(value).map_err(damaged)
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
