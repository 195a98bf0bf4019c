//! Reads from a message when, and where in the database's log, its change was made.

use std::{fmt, sync::Arc};

use anabranch_core::{Act, Place, Stamp, Stamps};
use jiter::Jiter;
use memchr::memmem;

use crate::{
    Chunk, Decoding, Format, Message, avro,
    fault::Fault,
    json::{Document, debezium, fields, integer, text},
};

/// The stamps of a chunk's messages.
pub(crate) enum ChunkStamps {
    /// Read ahead, on a decoding thread, since all will be asked for. By offset.
    Read(Vec<(u64, Stamp, Act)>),
    Unread(Arc<Decoding>, Arc<Chunk>),
}

impl ChunkStamps {
    pub(crate) fn read(decoding: &Decoding, messages: &[Message<'_>]) -> Self {
        let read = |message: &Message<'_>| {
            let (stamp, act) = stamp_of(decoding, message);
            (message.offset, stamp, act)
        };
        Self::Read(messages.iter().map(read).collect())
    }
}

impl fmt::Debug for ChunkStamps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ChunkStamps")
    }
}

impl Stamps for ChunkStamps {
    fn get(&self, offset: u64) -> (Stamp, Act) {
        let found = match self {
            Self::Read(stamps) => {
                let index = stamps.binary_search_by_key(&offset, |(offset, ..)| *offset).ok();
                index.map(|index| (stamps[index].1, stamps[index].2))
            }
            Self::Unread(decoding, chunk) => chunk.message_at(offset).map(|message| stamp_of(decoding, &message)),
        };
        found.unwrap_or_default()
    }

    fn size_bytes(&self) -> usize {
        match self {
            Self::Read(stamps) => size_of_val(&stamps[..]),
            Self::Unread(_, chunk) => chunk.size_bytes(),
        }
    }
}

/// A malformed message has only its time. Its decoder reports it.
fn stamp_of(decoding: &Decoding, message: &Message<'_>) -> (Stamp, Act) {
    let (stamp, act) = stated(decoding, message).unwrap_or_default();
    (Stamp { time: message.time(), ..stamp }, act)
}

fn stated(decoding: &Decoding, message: &Message<'_>) -> Result<(Stamp, Act), Fault> {
    const TOMBSTONE: fn() -> (Stamp, Act) = || (Stamp::default(), Act::Tombstone);
    message.check()?;
    let Some(value) = message.value else { return Ok(TOMBSTONE()) };
    match decoding.format {
        Format::CanalJson => canal(value),
        Format::MaxwellJson => maxwell(value),
        Format::DebeziumAvro => avro::outline(decoding, value)?.map_or(Ok(TOMBSTONE()), |event| debezium_event(&event)),
        Format::AvroVersions => Ok(Default::default()),
        // Most plain rows have none of the fields that Debezium's flattening adds, and are not worth parsing.
        format if !format.has_events() && memmem::find(value, b"\"__").is_none() => Ok(Default::default()),
        format => match Document::unwrap(value, None)? {
            document if document.is_null() => Ok(TOMBSTONE()),
            Document { payload, .. } if debezium::is_event(payload, format) => debezium_event(payload),
            Document { payload, .. } => flattened_row(payload),
        },
    }
}

fn act_of(kind: Option<&[u8]>) -> Act {
    match kind {
        Some(br#""c""# | br#""INSERT""# | br#""insert""#) => Act::Insert,
        Some(br#""u""# | br#""UPDATE""# | br#""update""#) => Act::Update,
        _ => Act::Other,
    }
}

fn debezium_event(event: &[u8]) -> Result<(Stamp, Act), Fault> {
    let [op, sent, source] = fields(event, ["op", "ts_ms", "source"])?;
    let names = ["ts_ms", "name", "lsn", "server_id", "file", "pos", "row", "commit_scn", "scn", "commit_lsn"];
    let [made, name, lsn, server, file, pos, row, commit_scn, scn, commit_lsn] =
        fields(source.unwrap_or(b"{}"), names)?;
    let name = name.unwrap_or_default();
    let place = match (lsn, file, commit_scn, commit_lsn) {
        // A snapshot's rows all have the position at which it began, and may be newer than that.
        _ if op == Some(br#""r""#) => None,
        (Some(_), ..) => number(lsn).map(|lsn| in_log(&[name], [0, lsn])),
        (_, Some(_), ..) => in_binlog(&[name, server.unwrap_or_default()], &text(file), number(pos), number(row)),
        (_, _, Some(_), _) => number(commit_scn).map(|commit| in_log(&[name], [commit, number(scn).unwrap_or(0)])),
        (.., Some(_)) => sql_server_lsn(&text(commit_lsn)).map(|at| in_log(&[name], at)),
        _ => None,
    };
    Ok((Stamp { time: 0, sent: integer(sent), made: integer(made), place }, act_of(op)))
}

/// From the fields that the flattening transform adds on request.
fn flattened_row(row: &[u8]) -> Result<(Stamp, Act), Fault> {
    let [op, sent, made, lsn, source_lsn] =
        fields(row, ["__op", "__ts_ms", "__source_ts_ms", "__lsn", "__source_lsn"])?;
    let is_streamed = op.is_some_and(|op| op != br#""r""#);
    let place = number(lsn.or(source_lsn)).filter(|_| is_streamed).map(|lsn| in_log(&[], [0, lsn]));
    Ok((Stamp { time: 0, sent: integer(sent), made: integer(made), place }, act_of(op)))
}

/// A flat message has no position in the binlog, only the number of the batch that it was sent in.
fn canal(value: &[u8]) -> Result<(Stamp, Act), Fault> {
    let [kind, batch, sent, made] = fields(value, ["type", "id", "ts", "es"])?;
    // Programs that imitate the format, such as TiCDC, put 0 there.
    let place = number(batch).filter(|batch| *batch > 0).map(Place::Batch);
    Ok((Stamp { time: 0, sent: integer(sent), made: integer(made), place }, act_of(kind)))
}

fn maxwell(value: &[u8]) -> Result<(Stamp, Act), Fault> {
    let names = ["type", "ts", "position", "server_id", "xid", "xoffset", "commit"];
    let [kind, seconds, position, server, transaction, index, commit] = fields(value, names)?;
    // A transaction's last row has `commit` in place of its index.
    let index = number(index).or((commit == Some(b"true")).then_some(u64::MAX));
    let by_position = text(position)
        .rsplit_once(':')
        .and_then(|(file, pos)| in_binlog(&[server.unwrap_or_default()], file, pos.parse().ok(), index));
    let within_transaction = transaction.zip(index).map(|(transaction, index)| in_log(&[transaction], [0, index]));
    let made = integer(seconds).and_then(|seconds| seconds.checked_mul(1000));
    let place = by_position.or(within_transaction).filter(|_| kind != Some(br#""bootstrap-insert""#));
    Ok((Stamp { time: 0, sent: None, made, place }, act_of(kind)))
}

/// `file` is a name such as `mysql-bin.000042`, and `row` counts the rows of one event.
fn in_binlog(server: &[&[u8]], file: &str, pos: Option<u64>, row: Option<u64>) -> Option<Place> {
    let (base, sequence) = file.rsplit_once('.')?;
    let sequence: u32 = sequence.parse().ok()?;
    let at = [u64::from(sequence) << 40 | pos.filter(|pos| pos >> 40 == 0)?, row.unwrap_or(0)];
    Some(in_log(&[server, &[base.as_bytes()]].concat(), at))
}

/// Three hexadecimal numbers, such as `00000027:00000758:0005`.
fn sql_server_lsn(lsn: &str) -> Option<[u64; 2]> {
    let number = u128::from_str_radix(&lsn.replace(':', ""), 16).ok()?;
    Some([(number >> 64) as u64, number as u64])
}

/// Positions store the hash, so it cannot change.
fn in_log(name: &[&[u8]], at: [u64; 2]) -> Place {
    let mut hasher = crc32fast::Hasher::new();
    name.iter().for_each(|part| hasher.update(part));
    Place::Log { log: hasher.finalize(), at }
}

/// With or without quotes.
fn number(json: Option<&[u8]>) -> Option<u64> {
    let json = json?;
    let mut parser = Jiter::new(json);
    parser.next_str().ok().or_else(|| str::from_utf8(json).ok())?.parse().ok()
}
