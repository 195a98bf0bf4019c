//! The binlog, as the server sends it to a replica.
//!
//! A transaction is a [`Event::Gtid`] and then either one statement, or `BEGIN`, other events and an end. Each
//! statement's rows follow a [`TableMap`] for each table that it changes.

mod compressed;
mod decimal;
mod event;
mod json;
mod rows;
mod table_map;
mod temporal;

use std::time::Duration;

use mysql_common::packets::ComBinlogDumpGtid;

use self::{
    compressed::Compressed,
    event::{HEADER_BYTES, kind},
};
pub use self::{
    decimal::Decimal,
    event::{Event, Statement, Xid},
    json::write_json,
    rows::{Cell, Image, RowsEvent, RowsKind},
    table_map::{BINARY_COLLATION, Column, ColumnType, TableMap},
    temporal::{DateTime, Time},
};
use crate::{
    Connection, Error, GtidSet, Result,
    login::serialized,
    packets::{Packets, Parts},
};

/// The server sends a heartbeat in each second without events.
const PATIENCE: Duration = Duration::from_secs(60);
/// A checksum that is named here says that the client can read any. The event before the first format has none then.
const SETTINGS: &str = "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', \
                        @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000";
const CHECKSUM_BYTES: usize = 4;
/// What CRC-32 gives for any bytes that are followed by their own checksum.
const CHECKSUM_RESIDUE: u32 = 0x2144_df1c;
/// Enough of a packet to tell what a long event is, and to read the header of a compressed transaction.
const HEAD_BYTES: usize = 128;

pub struct Binlog {
    connection: Connection,
    has_checksums: bool,
    state: State,
}

enum State {
    BetweenPackets,
    /// It has an event that is too long to keep. `head` is its start.
    Discarding {
        head: Vec<u8>,
        parts: Parts,
    },
    Inflating(Box<Compressed>),
}

/// Where the event that was read last is.
enum Place {
    Packet,
    Compressed,
    Discarded(Event<'static>),
}

impl Connection {
    /// Asks for every transaction that is not in `known`, and then for new ones.
    ///
    /// The server ends any other connection that reads with the same `server_id`.
    pub async fn dump(mut self, server_id: u32, known: &GtidSet) -> Result<Binlog> {
        self.query(SETTINGS).await?;
        let command = ComBinlogDumpGtid::new(server_id).with_pos(4).with_sids(known.to_sids());
        self.packets.send_command(&serialized(&command)).await.map_err(|error| error.at(&self.address))?;
        self.packets.patience = PATIENCE;
        Ok(Binlog { connection: self, has_checksums: false, state: State::BetweenPackets })
    }
}

impl Binlog {
    /// Whether more has arrived, so that [`Self::next`] will hardly wait.
    pub fn has_more(&self) -> bool {
        self.connection.packets.has_whole_packet()
    }

    /// Waits for the next event. Those of a compressed transaction come one by one. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Event<'_>> {
        let place = self.advance().await.map_err(|error| error.at(&self.connection.address))?;
        let event = match (place, &self.state) {
            (Place::Discarded(event), _) => Ok(event),
            (Place::Compressed, State::Inflating(compressed)) => Event::parse(compressed.current()),
            _ => checked(self.connection.packets.current(), &mut self.has_checksums).and_then(Event::parse),
        };
        event.map_err(|error| error.at(&self.connection.address))
    }

    async fn advance(&mut self) -> Result<Place> {
        let max_bytes = self.connection.max_packet_bytes;
        let packets = &mut self.connection.packets;
        loop {
            match &mut self.state {
                State::BetweenPackets => match start_packet(packets, max_bytes, self.has_checksums).await? {
                    State::BetweenPackets => return Ok(Place::Packet),
                    other => self.state = other,
                },
                State::Discarding { head, parts } => {
                    while packets.advance_part(parts).await? {}
                    let event = Event::too_long(head)?;
                    self.state = State::BetweenPackets;
                    return Ok(Place::Discarded(event));
                }
                State::Inflating(compressed) => match compressed.advance(packets, max_bytes).await? {
                    Some(place) => return Ok(place),
                    None => self.state = State::BetweenPackets,
                },
            }
        }
    }
}

/// Reads the next packet whole, or else returns the state in which it is read in parts.
async fn start_packet(packets: &mut Packets, max_bytes: usize, has_checksums: bool) -> Result<State> {
    if let [0, head @ ..] = packets.peek(HEAD_BYTES).await? {
        let (kind, len) = event::kind_and_len(head).ok_or_else(|| Error::malformed("an event"))?;
        if kind == kind::TRANSACTION_PAYLOAD {
            return Ok(State::Inflating(Box::new(Compressed::start(head, has_checksums)?)));
        }
        if len >= max_bytes {
            return Ok(State::Discarding { head: head.to_vec(), parts: Parts::default() });
        }
    }
    if !packets.try_advance(max_bytes) {
        packets.advance(max_bytes).await?;
    }
    Ok(State::BetweenPackets)
}

/// Returns the event in a packet, without its checksum. Each file of the binlog starts by saying whether it has those.
fn checked<'a>(packet: &'a [u8], has_checksums: &mut bool) -> Result<&'a [u8]> {
    let event = match packet {
        [0, event @ ..] if event.len() >= HEADER_BYTES => event,
        [0xff, ..] => return Err(Error::of_packet(packet)),
        [0xfe, ..] => return Err(std::io::Error::other("the server has ended the binlog").into()),
        _ => return Err(Error::malformed("an event")),
    };
    match event[4] {
        kind::FORMAT_DESCRIPTION => *has_checksums = event[event.len() - CHECKSUM_BYTES - 1] == 1,
        // The server makes these up as it sends, and nothing in them is read.
        kind::ROTATE | kind::HEARTBEAT | kind::HEARTBEAT_V2 => {}
        _ if !*has_checksums => {}
        _ if crc32fast::hash(event) == CHECKSUM_RESIDUE => return Ok(&event[..event.len() - CHECKSUM_BYTES]),
        _ => return Err(wrong_checksum()),
    }
    Ok(event)
}

fn wrong_checksum() -> Error {
    Error::malformed("an event with a wrong checksum")
}
