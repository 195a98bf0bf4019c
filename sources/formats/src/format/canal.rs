//! Canal's flat messages. One holds any number of rows, whose values are all strings.

use anabranch_core::{Act, Op, Place, Stamp};

use super::{Codec, Contents, Reader, Spelling, debezium::act_of, mysql_types};
use crate::{
    Decoding, Message,
    decoder::Pass,
    fault::{Fault, quote},
    heading::Heading,
    json::{elements, fields, integer, text},
    value::{Record, Value},
};

#[derive(Debug)]
pub(super) struct Canal;

impl Codec for Canal {
    fn reader(&self) -> Box<dyn Reader> {
        Box::new(decode)
    }

    fn heading(&self, _: &Decoding, value: &[u8]) -> Result<Option<Heading>, Fault> {
        let [kind, is_ddl, database, table, time] = fields(value, ["type", "isDdl", "database", "table", "es"])?;
        // An unknown type is reported by the table that the message names.
        let op = op_letter(kind, is_ddl);
        Ok(Some(Heading {
            names: [database, None, table].map(text),
            time_ms: integer(time),
            concerns_rows: !matches!(op, Ok(None)),
            op: op.ok().flatten(),
        }))
    }

    /// A flat message has no position in the binlog, only the number of the batch that it was sent in.
    fn stamp(&self, _: &Decoding, value: &[u8]) -> Result<(Stamp, Act), Fault> {
        let message = Record::of_json(value)?;
        // Programs that imitate the format, such as TiCDC, put 0 there.
        let place = message.count("id").filter(|batch| *batch > 0).map(Place::Batch);
        let op = op_letter(message.get("type").map(Value::to_json).as_deref(), None).ok().flatten();
        Ok((Stamp { time: 0, sent: message.integer("ts"), made: message.integer("es"), place }, act_of(op)))
    }

    fn contents<'a>(&self, value: &'a [u8]) -> Result<Contents<'a>, Fault> {
        let [types, data] = fields(value, ["mysqlType", "data"])?;
        let rows = elements(data.unwrap_or(b"[]"))?.into_iter().map(Record::of_json).collect::<Result<_, _>>()?;
        Ok(Contents { rows, before: None, has_schema: types.is_some() })
    }

    fn key_columns(&self, _: &Decoding, message: &Message<'_>) -> Result<Vec<String>, Fault> {
        let [names] = fields(message.value.unwrap_or_default(), ["pkNames"])?;
        Ok(elements(names.unwrap_or(b"[]"))?.into_iter().map(|name| text(Some(name))).collect())
    }

    fn key_list(&self) -> Option<&'static [u8]> {
        Some(br#""pkNames""#)
    }

    fn spelling(&self) -> Spelling {
        Spelling::Latin1Text
    }
}

fn decode(pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault> {
    let [kind, is_ddl, types, data, old] = fields(value, ["type", "isDdl", "mysqlType", "data", "old"])?;
    let op = match op_letter(kind, is_ddl)? {
        None => return Ok(()),
        Some(b't') => return pass.truncate(message),
        Some(op) => op,
    };
    let data = elements(data.ok_or_else(|| Fault::new("the message has no rows in `data`"))?)?;
    let old = old.filter(|_| op == b'u').map(elements).transpose()?.unwrap_or_default();
    if !old.is_empty() && old.len() != data.len() {
        return Err(Fault::new(format!("the message has {} rows in `data`, but {} in `old`", data.len(), old.len())));
    }
    pass.open(message, types, mysql_types::row)?;
    let rows = pass.rows();
    for (index, row) in data.into_iter().enumerate() {
        if op == b'd' {
            rows.push_key(Op::Delete, message.offset, &Record::of_json(row)?)?;
            continue;
        }
        rows.upsert_object(message.offset, row)?;
        if let Some(old) = old.get(index).filter(|old| **old != b"null") {
            rows.follow_json_update(message.offset, row, old)?;
        }
    }
    Ok(())
}

/// In Debezium's letters. `None` for a message that changes no row.
fn op_letter(kind: Option<&[u8]>, is_ddl: Option<&[u8]>) -> Result<Option<u8>, Fault> {
    Ok(Some(match kind {
        Some(br#""TRUNCATE""#) => b't',
        _ if is_ddl == Some(b"true") => return Ok(None),
        Some(br#""INSERT""#) => b'c',
        Some(br#""INIT""#) => b'r',
        Some(br#""UPDATE""#) => b'u',
        Some(br#""DELETE""#) => b'd',
        Some(br#""QUERY""# | br#""MHEARTBEAT""# | br#""GTID""# | br#""XACOMMIT""# | br#""TIDB_WATERMARK""#) => {
            return Ok(None);
        }
        Some(other) => return Err(Fault::new(format!("the message has the unknown `type` {}", quote(other)))),
        None => return Err(Fault::new("the message has no `type`, so it is not one of Canal's")),
    }))
}
