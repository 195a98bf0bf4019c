//! The structs of `Hbase.thrift` that the calls send and receive.

use std::time::Duration;

use anabranch_client_thrift::{Struct, Value};
use bytes::Bytes;

use crate::{
    Cell, Column, Error, Mutation, MutationKind, Result, Row, Scan, StoredCell, TableName,
    model::{TTL_ATTRIBUTE, ttl_bytes},
};

/// The arguments of most methods start with the table's name.
pub(super) fn naming(table: &TableName) -> Struct {
    Struct::new().with(1, &table.to_string())
}

/// `family:qualifier`, or the family alone without a colon.
pub(super) fn name_of(column: &Column) -> Vec<u8> {
    match &column.qualifier {
        Some(qualifier) => [&column.family[..], b":", qualifier].concat(),
        None => column.family.to_vec(),
    }
}

pub(super) fn names_of(columns: &[Column]) -> Value {
    Value::strings(columns.iter().map(name_of))
}

pub(super) fn attributes(ttl: Option<Duration>) -> Value {
    Value::string_map(ttl.map(|ttl| (TTL_ATTRIBUTE, ttl_bytes(ttl))))
}

/// A `ColumnDescriptor`. The fields that are left out default to no compression.
pub(super) fn column_descriptor(family: &str) -> Struct {
    const MAX_VERSIONS: i16 = 2;
    const BLOOM_FILTER: i16 = 5;
    const USES_BLOCK_CACHE: i16 = 8;
    const TTL_SECONDS: i16 = 9;
    let descriptor = Struct::new().with(1, &format!("{family}:")).with(MAX_VERSIONS, 1i32).with(BLOOM_FILTER, "ROW");
    descriptor.with(USES_BLOCK_CACHE, true).with(TTL_SECONDS, i32::MAX)
}

/// A `BatchMutation`: the row's key and its cells.
pub(super) fn batch_mutation(mutation: &Mutation<'_>) -> Struct {
    const WRITES_TO_WAL: i16 = 4;
    let is_delete = mutation.kind == MutationKind::Delete;
    let encode = |cell: &Cell<'_>| {
        Struct::new()
            .with(1, is_delete)
            .with(2, Value::Bytes(name_of(cell.column)))
            .with(3, cell.value)
            .with(WRITES_TO_WAL, true)
    };
    Struct::new().with(1, mutation.row).with(2, Vec::from_iter(mutation.cells.iter().map(encode)))
}

/// A `TScan` for which the server fetches `count` rows at a time.
pub(super) fn scan_request(scan: &Scan, count: i32) -> Struct {
    const BEFORE: i16 = 3;
    const CACHES_BLOCKS: i16 = 10;
    let request =
        Struct::new().with(1, &scan.start).with(4, names_of(&scan.columns)).with(5, count).with(CACHES_BLOCKS, false);
    match scan.before {
        Some(timestamp) => request.with(BEFORE, timestamp),
        None => request,
    }
}

/// The rows of a reply that is a list of `TRowResult`s.
pub(super) fn rows(reply: &Struct) -> Result<Vec<Row>> {
    let Some(Value::List(_, results)) = reply.get(0) else {
        return Err(Error::refused("the Thrift gateway's reply has no list of rows"));
    };
    let row = |result: &Struct| {
        let key = Bytes::copy_from_slice(result.bytes(1)?);
        Some(Row { key, cells: result.entries(2).iter().filter_map(cell).collect() })
    };
    Ok(results.iter().map(Value::fields).filter_map(row).collect())
}

/// A column's name with its `TCell`.
fn cell((name, cell): &(Value, Value)) -> Option<StoredCell> {
    let name = Bytes::copy_from_slice(name.bytes()?);
    let colon = name.iter().position(|&byte| byte == b':')?;
    Some(StoredCell {
        family: name.slice(..colon),
        qualifier: name.slice(colon + 1..),
        timestamp: cell.fields().integer(2)?,
        value: Bytes::copy_from_slice(cell.fields().bytes(1)?),
    })
}
