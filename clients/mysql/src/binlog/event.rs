//! The kinds of events, and those that are small enough to need no file of their own.

use std::fmt;

use mysql_common::{io::ParseBuf, misc::read_varlen_uint, packets::Tag};
use uuid::Uuid;

use super::RowsEvent;
use crate::{
    Error, Gtid, Result,
    gtid::{MAX_NUMBER, Origin},
    hex_literal,
    input::Input,
};

pub(super) const HEADER_BYTES: usize = 19;
const USES_TEMPORARY_TABLE: u64 = 0x04;
const MAY_BE_IGNORED: u64 = 0x80;

pub(super) mod kind {
    pub(crate) const QUERY: u8 = 2;
    pub(crate) const ROTATE: u8 = 4;
    pub(crate) const FORMAT_DESCRIPTION: u8 = 15;
    pub(crate) const XID: u8 = 16;
    pub(crate) const EXECUTE_LOAD_QUERY: u8 = 18;
    pub(crate) const TABLE_MAP: u8 = 19;
    pub(crate) const INCIDENT: u8 = 26;
    pub(crate) const HEARTBEAT: u8 = 27;
    pub(crate) const WRITE_ROWS: u8 = 30;
    pub(crate) const UPDATE_ROWS: u8 = 31;
    pub(crate) const DELETE_ROWS: u8 = 32;
    pub(crate) const GTID: u8 = 33;
    pub(crate) const XA_PREPARE: u8 = 38;
    pub(crate) const PARTIAL_UPDATE_ROWS: u8 = 39;
    pub(crate) const TRANSACTION_PAYLOAD: u8 = 40;
    pub(crate) const HEARTBEAT_V2: u8 = 41;
    pub(crate) const TAGGED_GTID: u8 = 42;

    pub(crate) const ROWS: [u8; 4] = [WRITE_ROWS, UPDATE_ROWS, DELETE_ROWS, PARTIAL_UPDATE_ROWS];
    /// The rows events of MySQL 5.5, which a deprecated setting brings back.
    pub(crate) const OLD_ROWS: [u8; 3] = [23, 24, 25];
    /// A shutdown, what a logged statement needs beside its text, comments, the GTIDs of earlier files, and the
    /// bookkeeping of group replication.
    pub(crate) const WITHOUT_EFFECT: [u8; 12] = [3, 5, 9, 11, 13, 14, 17, 28, 29, 35, 36, 37];
}

#[derive(Debug)]
pub enum Event<'a> {
    /// A transaction begins. The time is in microseconds since 1970, on the server that first committed it.
    Gtid {
        gtid: Gtid,
        committed_at: u64,
    },
    Statement(Statement<'a>),
    /// The rows that follow know the table by `id`. [`TableMap::parse`](super::TableMap::parse) reads the rest.
    TableMap {
        id: u64,
        definition: &'a [u8],
    },
    Rows(RowsEvent<'a>),
    Commit,
    /// An XA transaction ends. Unless it is committed in this one phase, a later statement gives its outcome.
    XaPrepare {
        xid: Xid,
        is_committed: bool,
    },
    /// The server could not log some changes.
    Incident,
    /// Rows of this table, or else a statement, were too long and have been left out.
    TooLong {
        table_id: Option<u64>,
        bytes: usize,
    },
    /// The server has had nothing to send for a second.
    Heartbeat,
    /// Anything that changes nothing.
    Other,
}

#[derive(Debug)]
pub struct Statement<'a> {
    /// In the client's character set. It may hold secrets.
    pub text: &'a [u8],
    /// The session's current database, or nothing.
    pub database: &'a [u8],
    pub client_collation: Option<u16>,
    pub has_backslash_escapes: bool,
    pub uses_temporary_table: bool,
    /// The databases that it has changed, also through triggers and functions, if the server says.
    pub changed_databases: Option<Vec<&'a [u8]>>,
}

/// The name of an XA transaction, as the server writes it in `XA COMMIT`.
#[derive(Debug)]
pub struct Xid(String);

impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) fn kind_and_len(event: &[u8]) -> Option<(u8, usize)> {
    let header = event.first_chunk::<HEADER_BYTES>()?;
    Some((header[4], Input(&header[9..]).little_endian(4)? as usize))
}

impl<'a> Event<'a> {
    /// `event` has its header, and no checksum.
    pub(super) fn parse(event: &'a [u8]) -> Result<Self> {
        let (header, body) = event.split_first_chunk::<HEADER_BYTES>().ok_or_else(|| Error::malformed("an event"))?;
        let flags = u64::from(header[17]);
        let mut body = Input(body);
        let parsed = match header[4] {
            kind::GTID => gtid(body),
            kind::TAGGED_GTID => tagged_gtid(ParseBuf(body.0)),
            kind::QUERY => statement(body, 0, flags),
            kind::EXECUTE_LOAD_QUERY => statement(body, 13, flags),
            kind::TABLE_MAP => {
                let id = body.little_endian(6);
                id.zip(body.0.get(2..)).map(|(id, definition)| Self::TableMap { id, definition })
            }
            rows if kind::ROWS.contains(&rows) => RowsEvent::parse(rows, body).map(Self::Rows),
            kind::XID => Some(Self::Commit),
            kind::XA_PREPARE => xa_prepare(body),
            kind::INCIDENT => Some(Self::Incident),
            kind::HEARTBEAT | kind::HEARTBEAT_V2 => Some(Self::Heartbeat),
            kind::FORMAT_DESCRIPTION | kind::ROTATE => Some(Self::Other),
            other if kind::WITHOUT_EFFECT.contains(&other) || flags & MAY_BE_IGNORED != 0 => Some(Self::Other),
            other => return Err(unknown(other)),
        };
        parsed.ok_or_else(|| Error::malformed("an event"))
    }

    /// What stands for an event that starts with `head`, and is too long to be kept.
    pub(super) fn too_long(head: &[u8]) -> Result<Event<'static>> {
        let (kind, bytes) = kind_and_len(head).ok_or_else(|| Error::malformed("an event"))?;
        if kind::ROWS.contains(&kind) {
            Ok(Event::TooLong { table_id: Input(&head[HEADER_BYTES..]).little_endian(6), bytes })
        } else if [kind::QUERY, kind::EXECUTE_LOAD_QUERY].contains(&kind) {
            Ok(Event::TooLong { table_id: None, bytes })
        } else if kind::WITHOUT_EFFECT.contains(&kind) {
            Ok(Event::Other)
        } else {
            Err(Error::too_large(bytes))
        }
    }
}

fn unknown(kind: u8) -> Error {
    if kind::OLD_ROWS.contains(&kind) {
        Error::unsuitable("logs rows in the format of MySQL 5.5", "turn `log_bin_use_v1_row_events` off")
    } else {
        let message = format!("has sent an event of the unknown type {kind}, which may change rows");
        Error::unsuitable(message, "check that `gtid_mode` is ON; a newer server may need a newer Anabranch")
    }
}

fn new_gtid(origin: Origin, number: u64, committed_at: u64) -> Option<Event<'static>> {
    (1..=MAX_NUMBER).contains(&number).then_some(Event::Gtid { gtid: Gtid { origin, number }, committed_at })
}

fn gtid(mut body: Input<'_>) -> Option<Event<'static>> {
    const ORIGINAL_FOLLOWS: u64 = 1 << 55;
    let _flags = body.byte()?;
    let server = Uuid::from_slice(body.take(16)?).ok()?;
    let number = body.little_endian(8)?;
    let _logical_clock = body.take(17)?;
    let time = body.little_endian(7)?;
    let original = if time & ORIGINAL_FOLLOWS == 0 { time } else { body.little_endian(7)? };
    // It is zero if the first server was too old to note it.
    new_gtid(Origin { server, tag: None }, number, if original == 0 { time & !ORIGINAL_FOLLOWS } else { original })
}

/// Its fields are numbered and in order, and every integer has a variable length. A signed one is doubled.
fn tagged_gtid(mut body: ParseBuf<'_>) -> Option<Event<'static>> {
    let integer = |body: &mut ParseBuf<'_>| read_varlen_uint(body).ok();
    for _version_size_and_last_needed_field in 0..3 {
        integer(&mut body)?;
    }
    let (mut server, mut tag, mut number, mut committed_at) = ([0; 16], None, 0, 0);
    loop {
        match integer(&mut body)? {
            1 => server.iter_mut().try_for_each(|byte| integer(&mut body).map(|value| *byte = value as u8))?,
            2 => number = integer(&mut body)? >> 1,
            3 => {
                let len = integer(&mut body)?.try_into().ok()?;
                tag = Some(Tag::new(str::from_utf8(body.checked_eat(len)?).ok()?.to_owned()).ok()?);
            }
            6 | 7 => committed_at = integer(&mut body)?,
            0 | 4 | 5 => _ = integer(&mut body)?,
            _ => return new_gtid(Origin { server: Uuid::from_bytes(server), tag }, number, committed_at),
        }
    }
}

fn statement(mut body: Input<'_>, more_header_bytes: usize, flags: u64) -> Option<Event<'_>> {
    let _thread_and_duration = body.take(8)?;
    let database_len = body.byte()?;
    let _error_code = body.take(2)?;
    let variables_len = body.little_endian(2)?;
    body.take(more_header_bytes)?;
    let variables = Input(body.take(variables_len as usize)?);
    let database = body.take(database_len.into())?;
    body.byte()?;
    let mut statement = Statement {
        text: body.0,
        database,
        client_collation: None,
        has_backslash_escapes: true,
        uses_temporary_table: flags & USES_TEMPORARY_TABLE != 0,
        changed_databases: None,
    };
    read_variables(variables, &mut statement);
    Some(Event::Statement(statement))
}

/// A variable's length follows from its code, so this stops at the first that it does not know.
fn read_variables<'a>(mut variables: Input<'a>, statement: &mut Statement<'a>) -> Option<()> {
    const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
    const MAX_LISTED_DATABASES: u8 = 16;
    loop {
        match variables.byte()? {
            0 | 3 | 10 => _ = variables.take(4)?,
            1 => statement.has_backslash_escapes = variables.little_endian(8)? & NO_BACKSLASH_ESCAPES == 0,
            4 => statement.client_collation = Some(variables.little_endian(6)? as u16),
            5 | 6 => _ = variables.counted_bytes(1)?,
            7 | 8 => _ = variables.take(2)?,
            9 => _ = variables.take(8)?,
            11 => _ = [variables.counted_bytes(1)?, variables.counted_bytes(1)?],
            12 => {
                let count = variables.byte().filter(|count| *count <= MAX_LISTED_DATABASES)?;
                statement.changed_databases = (0..count).map(|_| variables.until_zero()).collect();
            }
            _ => return None,
        }
    }
}

fn xa_prepare(mut body: Input<'_>) -> Option<Event<'static>> {
    let is_committed = body.byte()? != 0;
    let format = body.little_endian(4)?;
    let lengths = [body.little_endian(4)?, body.little_endian(4)?];
    let [transaction, branch] = lengths.map(|len| body.take(len as usize).map(hex_literal));
    Some(Event::XaPrepare { xid: Xid(format!("{},{},{format}", transaction?, branch?)), is_committed })
}
