//! Reads from a message when, and where in the database's log, its change was made.

use std::{fmt, sync::Arc};

use anabranch_api::order::{Act, Place, Stamp, Stamps};

use crate::{Chunk, Decoding, Message};

/// The stamps of a chunk's messages.
pub(crate) enum ChunkStamps {
    /// The stamps by offset. They were read in advance on a decoding thread, since all will be needed.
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

/// A malformed message gets a stamp with only its time. Its decoder reports the error.
fn stamp_of(decoding: &Decoding, message: &Message<'_>) -> (Stamp, Act) {
    let read = |value| decoding.codec.stamp(decoding, value);
    let (stamp, act) =
        message.check().and_then(|()| message.value.map_or(Ok(of_tombstone()), read)).unwrap_or_default();
    (Stamp { time: message.time(), ..stamp }, act)
}

pub(crate) fn of_tombstone() -> (Stamp, Act) {
    (Stamp::default(), Act::Tombstone)
}

/// `file` is a name such as `mysql-bin.000042`, and `row` counts the rows of one event.
pub(crate) fn in_binlog(server: &[&[u8]], file: &str, pos: Option<u64>, row: Option<u64>) -> Option<Place> {
    let (base, sequence) = file.rsplit_once('.')?;
    let sequence: u32 = sequence.parse().ok()?;
    let at = [u64::from(sequence) << 40 | pos.filter(|pos| pos >> 40 == 0)?, row.unwrap_or(0)];
    Some(in_log(&[server, &[base.as_bytes()]].concat(), at))
}

/// A place in the log that has this name. Positions store the hash of the name, so the way to compute it must not
/// change.
pub(crate) fn in_log(name: &[&[u8]], at: [u64; 2]) -> Place {
    let mut hasher = crc32fast::Hasher::new();
    name.iter().for_each(|part| hasher.update(part));
    Place::Log { log: hasher.finalize(), at }
}
