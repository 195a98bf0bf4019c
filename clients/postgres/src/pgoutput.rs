//! The messages of the `pgoutput` plugin, in version 1 of its protocol.

use crate::{EPOCH_MICROS, Error, Lsn, Result, cursor::Cursor};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message<'a> {
    /// `commit` is where the commit record starts, and the time counts from 1970.
    Begin {
        commit: Lsn,
        time_micros: i64,
        xid: u32,
    },
    /// `end` is just past the commit record.
    Commit {
        end: Lsn,
    },
    Relation(Relation),
    Insert {
        relation: u32,
        new: Tuple<'a>,
    },
    Update {
        relation: u32,
        old: Option<Tuple<'a>>,
        new: Tuple<'a>,
    },
    Delete {
        relation: u32,
        old: Tuple<'a>,
    },
    Truncate {
        relations: Vec<u32>,
    },
    /// An origin, a type or an application's own message.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relation {
    pub id: u32,
    /// Empty for `pg_catalog`.
    pub schema: String,
    pub name: String,
    /// As `relreplident` in `pg_class`.
    pub replica_identity: u8,
    pub columns: Vec<Column>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    /// It is part of the replica identity.
    pub is_identity: bool,
    pub type_id: u32,
    pub type_modifier: i32,
}

/// A row whose lengths have been checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tuple<'a> {
    values: &'a [u8],
    count: u16,
    is_whole: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    /// A TOASTed value that the update did not change, and that the server leaves out.
    Unchanged,
    Text(&'a [u8]),
}

impl<'a> Tuple<'a> {
    pub fn len(&self) -> usize {
        self.count.into()
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// It is false for an old row that has only its replica identity, and nulls in the other columns.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    #[inline]
    pub fn values(&self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let mut cursor = Cursor(self.values);
        std::iter::from_fn(move || value(&mut cursor))
    }
}

/// It allocates nothing for a row.
pub fn parse(data: &[u8]) -> Result<Message<'_>> {
    let mut cursor = Cursor(data);
    message(&mut cursor).filter(|_| cursor.0.is_empty()).ok_or_else(|| {
        let tag = data.get(..1).unwrap_or_default().escape_ascii();
        Error::lasting(format!("PostgreSQL's log has a damaged or unknown pgoutput message of type `{tag}`"))
    })
}

fn message<'a>(cursor: &mut Cursor<'a>) -> Option<Message<'a>> {
    Some(match cursor.u8()? {
        b'B' => Message::Begin {
            commit: Lsn(cursor.u64()?),
            time_micros: cursor.u64()?.cast_signed().checked_add(EPOCH_MICROS)?,
            xid: cursor.u32()?,
        },
        b'C' => {
            let _flags_and_start = cursor.array::<9>()?;
            let end = Lsn(cursor.u64()?);
            let _time = cursor.u64()?;
            Message::Commit { end }
        }
        b'R' => Message::Relation(relation(cursor)?),
        b'I' => Message::Insert { relation: cursor.u32()?, new: tuple(cursor, b"N")? },
        b'U' => {
            let relation = cursor.u32()?;
            let old = if cursor.0.starts_with(b"N") { None } else { Some(tuple(cursor, b"KO")?) };
            Message::Update { relation, old, new: tuple(cursor, b"N")? }
        }
        b'D' => Message::Delete { relation: cursor.u32()?, old: tuple(cursor, b"KO")? },
        b'T' => {
            let count = cursor.u32()?;
            let _options = cursor.u8()?;
            Message::Truncate { relations: (0..count).map(|_| cursor.u32()).collect::<Option<_>>()? }
        }
        b'O' | b'Y' | b'M' => {
            cursor.0 = &[];
            Message::Other
        }
        _ => return None,
    })
}

fn relation(cursor: &mut Cursor<'_>) -> Option<Relation> {
    Some(Relation {
        id: cursor.u32()?,
        schema: cursor.string()?,
        name: cursor.string()?,
        replica_identity: cursor.u8()?,
        columns: (0..cursor.u16()?).map(|_| column(cursor)).collect::<Option<_>>()?,
    })
}

fn column(cursor: &mut Cursor<'_>) -> Option<Column> {
    Some(Column {
        is_identity: cursor.u8()? & 1 != 0,
        name: cursor.string()?,
        type_id: cursor.u32()?,
        type_modifier: cursor.u32()?.cast_signed(),
    })
}

/// Reads a tuple that is marked with one of `kinds`: `N` for a new row, `O` for an old one, and `K` for an old key.
fn tuple<'a>(cursor: &mut Cursor<'a>, kinds: &[u8]) -> Option<Tuple<'a>> {
    let kind = cursor.u8().filter(|kind| kinds.contains(kind))?;
    let count = cursor.u16()?;
    let start = cursor.0;
    for _ in 0..count {
        value(cursor)?;
    }
    Some(Tuple { values: &start[..start.len() - cursor.0.len()], count, is_whole: kind != b'K' })
}

#[inline]
fn value<'a>(cursor: &mut Cursor<'a>) -> Option<Value<'a>> {
    match cursor.u8()? {
        b't' => cursor.u32().and_then(|length| cursor.bytes(length)).map(Value::Text),
        b'n' => Some(Value::Null),
        b'u' => Some(Value::Unchanged),
        _ => None,
    }
}
