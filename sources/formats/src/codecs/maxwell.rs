//! Maxwell's messages. Each holds one row, without types.

use anabranch_api::order::{Act, Stamp};

use super::debezium::act_of;
use crate::{
    Decoding, Message,
    columns::Node,
    decoder::Pass,
    decoding::{Codec, Contents, Heading},
    fault::{Fault, quote},
    json::{each_field, elements, field, fields, integer, text},
    mysql::ddl::{self, Effect},
    stamps::{in_binlog, in_log},
    value::{Record, Value},
};

#[derive(Debug)]
pub(super) struct Maxwell;

impl Codec for Maxwell {
    fn heading(&self, _: &Decoding, value: &[u8]) -> Result<Option<Heading>, Fault> {
        let [kind, database, table, seconds] = fields(value, ["type", "database", "table", "ts"])?;
        // An unknown type is reported later, by the decoder of the table that the message names.
        let op = op_letter(kind);
        let is_statement = matches!(op, Ok(None));
        Ok(Some(Heading {
            is_of_mysql: true,
            is_for_all_tables: is_statement && !effects(value)?.is_empty(),
            names: [database, None, table].map(text),
            time_ms: integer(seconds).and_then(|seconds| seconds.checked_mul(1000)),
            concerns_rows: !is_statement,
            op: op.ok().flatten(),
        }))
    }

    fn effects(&self, value: &[u8]) -> Result<Vec<Effect>, Fault> {
        effects(value)
    }

    fn stamp(&self, _: &Decoding, value: &[u8]) -> Result<(Stamp, Act), Fault> {
        let message = Record::of_json(value)?;
        let [kind, server, transaction, commit] =
            ["type", "server_id", "xid", "commit"].map(|name| message.get(name).map(Value::to_json));
        let op = op_letter(kind.as_deref()).ok().flatten();
        // A transaction's last row has `commit` in place of its index.
        let index = message.count("xoffset").or((commit.as_deref() == Some(b"true")).then_some(u64::MAX));
        let by_position = message
            .text("position")
            .rsplit_once(':')
            .and_then(|(file, pos)| in_binlog(&[&server.unwrap_or_default()], file, pos.parse().ok(), index));
        let within_transaction = transaction.zip(index).map(|(transaction, index)| in_log(&[&transaction], [0, index]));
        // DDL has its time in milliseconds.
        let made = message.integer("ts").and_then(|time| time.checked_mul(if message.has("sql") { 1 } else { 1000 }));
        let place = by_position.or(within_transaction).filter(|_| op != Some(b'r'));
        Ok((Stamp { time: 0, sent: None, made, place }, act_of(op)))
    }

    fn contents<'a>(&self, value: &'a [u8]) -> Result<Contents<'a>, Fault> {
        let row = field(value, "data")?.map(Record::of_json).transpose()?;
        Ok(Contents { rows: Vec::from_iter(row), ..Contents::default() })
    }

    fn key_columns(&self, _: &Decoding, message: &Message<'_>) -> Result<Vec<String>, Fault> {
        key_names(message.key, message.value.unwrap_or_default())
    }

    fn key_list(&self) -> Option<&'static [u8]> {
        Some(br#""primary_key_columns""#)
    }
}

pub(super) fn decode(pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault> {
    let [kind, data, old, reason] = fields(value, ["type", "data", "old", "reason"])?;
    let Some(op) = op_letter(kind)? else { return pass.follow_statement(message, &effects(value)?) };
    if reason.is_some() && op != b'd' {
        return Err(skeleton(&text(reason)));
    }
    let row = data.ok_or_else(|| Fault::new("the message has no row in `data`"))?;
    pass.open(message, None, Node::parse)?;
    let rows = pass.rows();
    if op == b'd' {
        return rows.delete_object(message.offset, row);
    }
    rows.upsert_object(message.offset, row)?;
    old.filter(|_| op == b'u').map_or(Ok(()), |old| rows.follow_json_update(message.offset, row, old))
}

/// The error for a row that has only its key. Maxwell writes one to its `dead_letter_topic` in place of a row that
/// Kafka has refused.
fn skeleton(reason: &str) -> Fault {
    let cause =
        format!("Maxwell could not send the row, so the message has only its key: {}", quote(reason.as_bytes()));
    Fault::new(cause).with_hint(
        "remove the cause, as by raising Maxwell's `kafka.max.request.size` and the topic's `max.message.bytes`, write the row \
         once more in the source, and set this record aside with `on-bad-record: dead-letter`",
    )
}

/// What a message without a row does. A statement on several tables gives a message for each.
fn effects(value: &[u8]) -> Result<Vec<Effect>, Fault> {
    let [kind, database, table, statement, altered] = fields(value, ["type", "database", "table", "sql", "def"])?;
    let [kind, database, table, statement] = [kind, database, table, statement].map(text);
    Ok(match kind.as_str() {
        "database-drop" => vec![Effect::of_drop(database, None)],
        "table-drop" => vec![Effect::of_drop(database, Some(table))],
        "table-alter" | "table-create" => {
            let names = [table, text(field(altered.unwrap_or(b"{}"), "table")?)];
            let is_named = |stated: &String| names.iter().any(|name| name.eq_ignore_ascii_case(stated));
            // The other tables have their own messages, and none must be emptied twice.
            let is_own = |effect: &Effect| !effect.kind.is_emptying() || effect.table.as_ref().is_some_and(is_named);
            ddl::effects(&statement, &database).into_iter().filter(is_own).collect()
        }
        _ => Vec::new(),
    })
}

/// The operation as one of Debezium's letters. `None` for a message that holds no row.
fn op_letter(kind: Option<&[u8]>) -> Result<Option<u8>, Fault> {
    Ok(Some(match kind {
        Some(br#""insert""#) => b'c',
        Some(br#""bootstrap-insert""#) => b'r',
        Some(br#""update""#) => b'u',
        Some(br#""delete""#) => b'd',
        Some(br#""bootstrap-start""# | br#""bootstrap-complete""#) => return Ok(None),
        Some(ddl) if ddl.starts_with(b"\"table-") || ddl.starts_with(b"\"database-") => return Ok(None),
        Some(other) => return Err(Fault::new(format!("the message has the unknown `type` {}", quote(other)))),
        None => return Err(Fault::new("the message has no `type`, so it is not one of Maxwell's")),
    }))
}

/// From `primary_key_columns`, or from the message key: `{"pk.id": 1}`, or `["db", "table", [{"id": 1}]]`.
fn key_names(key: Option<&[u8]>, value: &[u8]) -> Result<Vec<String>, Fault> {
    let [listed, row] = fields(value, ["primary_key_columns", "data"])?;
    let mut names = Vec::new();
    match (listed, key) {
        (Some(listed), _) => names.extend(elements(listed)?.into_iter().map(|name| text(Some(name)))),
        (_, Some(key @ [b'[', ..])) => {
            for part in elements(elements(key)?.get(2).copied().unwrap_or(b"[]"))? {
                each_field(part, |name, _| names.push(name.into_owned()))?;
            }
        }
        (_, Some(key)) => each_field(key, |name, _| names.extend(name.strip_prefix("pk.").map(str::to_owned)))?,
        _ => {}
    }
    names.retain(|name| name != "_uuid");
    // The key has the names in lower case.
    each_field(row.unwrap_or(b"{}"), |column, _| {
        names.iter_mut().filter(|name| name.eq_ignore_ascii_case(&column)).for_each(|name| *name = column.to_string());
    })?;
    Ok(names)
}
