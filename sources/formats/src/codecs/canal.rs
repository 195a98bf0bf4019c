//! Canal's flat messages. One holds any number of rows, whose values are all strings.

use anabranch_api::order::{Act, Place, Stamp};

use super::{canal_schema::Schema, debezium::act_of};
use crate::{
    Decoding, Message,
    columns::Node,
    decoder::Pass,
    decoding::{Codec, Contents, Heading},
    fault::{Fault, quote},
    json::{elements, field, fields, integer, text},
    mysql::ddl::{self, Effect},
    value::{Record, Value},
};

const XA_ROLLBACK: &[u8] = br#""XAROLLBACK""#;

#[derive(Debug)]
pub(super) struct Canal;

impl Codec for Canal {
    fn heading(&self, _: &Decoding, value: &[u8]) -> Result<Option<Heading>, Fault> {
        let [kind, is_ddl, database, table, time] = fields(value, ["type", "isDdl", "database", "table", "es"])?;
        // An unknown type is reported later, by the decoder of the table that the message names.
        let op = op_letter(kind, is_ddl);
        let is_statement = matches!(op, Ok(None));
        Ok(Some(Heading {
            is_of_mysql: true,
            is_for_all_tables: is_statement && (kind == Some(XA_ROLLBACK) || !effects(value)?.is_empty()),
            names: [database, None, table].map(text),
            time_ms: integer(time),
            concerns_rows: !is_statement,
            op: op.ok().flatten(),
        }))
    }

    fn effects(&self, value: &[u8]) -> Result<Vec<Effect>, Fault> {
        effects(value)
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
}

pub(super) fn decode(pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault> {
    let [kind, is_ddl, types, data, old] = fields(value, ["type", "isDdl", "mysqlType", "data", "old"])?;
    let op = match op_letter(kind, is_ddl)? {
        None if kind == Some(XA_ROLLBACK) => return Err(rolled_back(value)),
        None => return pass.follow_statement(message, &effects(value)?),
        Some(b't') => return pass.truncate(message),
        Some(op) => op,
    };
    let data = data.ok_or_else(|| Fault::new("the message has no rows in `data`"))?;
    let data = match types {
        Some(types) => Schema { types, is_snapshot: op == b'r', value }.open(pass, message, data)?,
        None => pass.open(message, None, Node::parse).and_then(|()| elements(data))?,
    };
    let old = old.filter(|_| op == b'u').map(elements).transpose()?.unwrap_or_default();
    if !old.is_empty() && old.len() != data.len() {
        return Err(Fault::new(format!("the message has {} rows in `data`, but {} in `old`", data.len(), old.len())));
    }
    let rows = pass.rows();
    for (index, row) in data.into_iter().enumerate() {
        if op == b'd' {
            rows.delete_object(message.offset, row)?;
            continue;
        }
        rows.upsert_object(message.offset, row)?;
        if let Some(old) = old.get(index).filter(|old| **old != b"null") {
            rows.follow_json_update(message.offset, row, old)?;
        }
    }
    Ok(())
}

/// The effects of a message without rows. The statement is parsed, since `type` and `table` describe only its first
/// part.
fn effects(value: &[u8]) -> Result<Vec<Effect>, Fault> {
    let [kind, statement, database, table] = fields(value, ["type", "sql", "database", "table"])?.map(text);
    if kind == "ERASE" && statement.is_empty() {
        return Ok(vec![Effect::of_drop(database, Some(table))]);
    }
    Ok(ddl::effects(&statement, &database))
}

/// MySQL logs the rows of an XA transaction when it is prepared, and Canal does not mark them as such.
fn rolled_back(value: &[u8]) -> Fault {
    let statement = text(field(value, "sql").unwrap_or_default());
    let cause = format!(
        "the source has rolled back an XA transaction whose rows were already sent, and nothing tells which they are: {}",
        quote(statement.as_bytes())
    );
    let hint = "find its rows with `mysqlbinlog -v`; in the source, write those that it changed once more, and insert and \
                delete those that it added; then move past this record with `anabranch seek`";
    Fault::blocking(cause, hint)
}

/// The operation as one of Debezium's letters. `None` for a message that holds no row.
fn op_letter(kind: Option<&[u8]>, is_ddl: Option<&[u8]>) -> Result<Option<u8>, Fault> {
    Ok(Some(match kind {
        Some(br#""TRUNCATE""#) => b't',
        _ if is_ddl == Some(b"true") => return Ok(None),
        Some(br#""INSERT""#) => b'c',
        Some(br#""INIT""#) => b'r',
        Some(br#""UPDATE""#) => b'u',
        Some(br#""DELETE""#) => b'd',
        Some(
            XA_ROLLBACK | br#""QUERY""# | br#""MHEARTBEAT""# | br#""GTID""# | br#""XACOMMIT""# | br#""TIDB_WATERMARK""#,
        ) => {
            return Ok(None);
        }
        Some(other) => return Err(Fault::new(format!("the message has the unknown `type` {}", quote(other)))),
        None => return Err(Fault::new("the message has no `type`, so it is not one of Canal's")),
    }))
}
