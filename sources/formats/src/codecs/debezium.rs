//! What Debezium's events and flattened rows say about themselves, in whichever encoding.

use anabranch_api::order::{Act, Stamp};

use crate::{
    decoding::Heading,
    fault::{Fault, quote},
    stamps::{in_binlog, in_log},
    value::{Record, Value},
};

#[inline]
pub(crate) fn op_letter(op: &[u8]) -> Result<u8, Fault> {
    match op {
        &[letter @ (b'c' | b'r' | b'u' | b'd' | b't' | b'm')] => Ok(letter),
        other => Err(Fault::new(format!("the event has the unknown `op` \"{}\"", quote(other)))),
    }
}

fn letter_in(record: &Record<'_>, field: &str) -> Option<u8> {
    record.text(field).bytes().next()
}

pub(crate) fn heading(fields: &Record<'_>, is_event: bool) -> Result<Heading, Fault> {
    if is_event { event_heading(fields) } else { Ok(row_heading(fields)) }
}

pub(crate) fn stamp(fields: &Record<'_>, is_event: bool) -> Result<(Stamp, Act), Fault> {
    if is_event { event_stamp(fields) } else { Ok(row_stamp(fields)) }
}

fn event_heading(event: &Record<'_>) -> Result<Heading, Fault> {
    let op = letter_in(event, "op");
    let source = event.record("source")?;
    // Debezium's own topics, which a pattern easily matches: schema changes, transactions, notifications and heartbeats.
    let is_heartbeat = event.has("ts_ms") && source.is_none() && !event.has("after");
    let is_notice =
        ["ddl", "tableChanges", "status", "aggregate_type"].iter().any(|name| event.has(name)) || is_heartbeat;
    let source = source.unwrap_or_default();
    Ok(Heading {
        names: ["db", "schema", "table"].map(|name| source.text(name)),
        time_ms: source.integer("ts_ms"),
        concerns_rows: op.map_or(!is_notice, |op| op != b'm'),
        op,
        is_for_all_tables: false,
        is_of_mysql: matches!(&*source.text("connector"), "mysql" | "mariadb"),
    })
}

/// The heading of a flattened row, from the fields that Debezium's transform adds on request.
fn row_heading(row: &Record<'_>) -> Heading {
    Heading {
        names: ["__db", "__schema", "__table"].map(|name| row.text(name)),
        time_ms: row.integer("__source_ts_ms"),
        op: letter_in(row, "__op"),
        concerns_rows: !is_notice(row),
        ..Heading::default()
    }
}

/// Whether what looks like a plain row is a message of Debezium's own topics, which the flattening transform leaves as
/// they are. A table may have such columns too, so it must have all of a notice's fields, and no others.
pub(crate) fn is_notice(row: &Record<'_>) -> bool {
    let has_only = |required: &[&str], optional: &[&str]| {
        let is_known = |(name, _): (&str, _)| required.contains(&name) || optional.contains(&name);
        row.iter().all(is_known) && required.iter().all(|name| row.find(name).is_some())
    };
    has_only(&["status", "id", "event_count", "data_collections"], &["ts_ms"])
        || has_only(&["source", "databaseName", "ddl"], &["ts_ms", "schemaName", "tableChanges"])
        || has_only(&["id", "type", "aggregate_type", "additional_data"], &["timestamp"])
        || has_only(&["ts_ms"], &[])
}

/// What an operation does, given by its letter.
pub(crate) fn act_of(op: Option<u8>) -> Act {
    match op {
        Some(b'c') => Act::Insert,
        Some(b'u') => Act::Update,
        _ => Act::Other,
    }
}

fn event_stamp(event: &Record<'_>) -> Result<(Stamp, Act), Fault> {
    let op = letter_in(event, "op");
    let source = event.record("source")?.unwrap_or_default();
    let [name, server] = ["name", "server_id"].map(|field| source.get(field).map(Value::to_json).unwrap_or_default());
    let number = |field| source.count(field);
    let place = match ["lsn", "file", "commit_scn", "commit_lsn"].map(|field| source.has(field)) {
        // A snapshot's rows all have the position at which it began, and may be newer than that.
        _ if op == Some(b'r') => None,
        [true, ..] => number("lsn").map(|lsn| in_log(&[&name], [0, lsn])),
        [_, true, ..] => in_binlog(&[&name, &server], &source.text("file"), number("pos"), number("row")),
        [_, _, true, _] => number("commit_scn").map(|commit| in_log(&[&name], [commit, number("scn").unwrap_or(0)])),
        [.., true] => sql_server_lsn(&source.text("commit_lsn")).map(|at| in_log(&[&name], at)),
        _ => None,
    };
    Ok((Stamp { time: 0, sent: event.integer("ts_ms"), made: source.integer("ts_ms"), place }, act_of(op)))
}

/// The stamp of a flattened row, from the fields that Debezium's transform adds on request.
fn row_stamp(row: &Record<'_>) -> (Stamp, Act) {
    let op = letter_in(row, "__op");
    let is_streamed = op.is_some_and(|op| op != b'r');
    let lsn = row.count("__lsn").or(row.count("__source_lsn"));
    let place = lsn.filter(|_| is_streamed).map(|lsn| in_log(&[], [0, lsn]));
    (Stamp { time: 0, sent: row.integer("__ts_ms"), made: row.integer("__source_ts_ms"), place }, act_of(op))
}

/// Three hexadecimal numbers, such as `00000027:00000758:0005`.
fn sql_server_lsn(lsn: &str) -> Option<[u64; 2]> {
    let number = u128::from_str_radix(&lsn.replace(':', ""), 16).ok()?;
    Some([(number >> 64) as u64, number as u64])
}
