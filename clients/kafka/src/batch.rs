//! Reads the record batches that one response holds for one partition.

use std::{
    collections::BTreeSet,
    ops::{ControlFlow, Range},
};

use bytes::{Buf, Bytes};

use crate::{
    Cause, Contents, Record,
    decompress::Decompressor,
    error::Damage,
    fetch::{Aborted, FetchSettings},
    wire::Input,
};

const HEADER_BYTES: usize = 61;
/// A batch's length counts from here.
const LENGTH_END: usize = 12;
/// A batch's checksum covers everything from here on.
const CHECKSUM_END: usize = 21;
const FORMAT_VERSION: u8 = 2;
/// The most that a record has before its key: its length, attributes, and the differences of its time and offset.
const RECORD_START_BYTES: usize = 5 + 1 + 10 + 5;

const CODEC: i16 = 0x07;
const HAS_BROKERS_TIME: i16 = 0x08;
const IS_TRANSACTIONAL: i16 = 0x10;
const IS_MARKER: i16 = 0x20;
/// The key of the marker that aborts a transaction, after its version.
const ABORT: [u8; 2] = [0, 0];

/// An offset, and the leader's epoch under which what precedes it was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) offset: u64,
    pub(crate) epoch: Option<i32>,
}

#[derive(Debug, Clone)]
struct BatchHeader {
    offsets: Range<u64>,
    size_bytes: usize,
    epoch: i32,
    checksum: u32,
    attributes: i16,
    first_time: i64,
    latest_time: i64,
    producer: i64,
    count: u32,
}

impl BatchHeader {
    /// `None` unless a whole batch follows. A broker cuts its response off wherever the size limit is reached.
    fn parse(bytes: &[u8]) -> Result<Option<Self>, Cause> {
        let mut input = Input(bytes);
        let start = (input.i64(), input.i32(), input.i32(), input.array());
        let (Ok(first), Ok(length), Ok(epoch), Ok([format])) = start else { return Ok(None) };
        let first = first.max(0) as u64;
        if format < FORMAT_VERSION {
            return Err(Cause::OldFormat(first));
        }
        let size_bytes = LENGTH_END + length.max(0) as usize;
        if format > FORMAT_VERSION || size_bytes < HEADER_BYTES {
            return Err(Cause::DamagedBatch(first, Damage::BadNumber));
        }
        if size_bytes > bytes.len() {
            return Ok(None);
        }
        let mut rest = || -> Result<Self, Damage> {
            let checksum = input.i32()? as u32;
            let attributes = input.i16()?;
            let last_delta = u64::try_from(input.i32()?).map_err(|_| Damage::BadNumber)?;
            let first_time = input.i64()?;
            let latest_time = input.i64()?;
            let producer = input.i64()?;
            let _producer_epoch_and_sequence = input.take(6)?;
            let count = u32::try_from(input.i32()?).map_err(|_| Damage::BadNumber)?;
            let offsets = first..first + last_delta + 1;
            Ok(Self { offsets, size_bytes, epoch, checksum, attributes, first_time, latest_time, producer, count })
        };
        rest().map(Some).map_err(|damage| Cause::DamagedBatch(first, damage))
    }

    fn has(&self, attribute: i16) -> bool {
        self.attributes & attribute != 0
    }

    fn end(&self) -> Position {
        Position { offset: self.offsets.end, epoch: Some(self.epoch).filter(|epoch| *epoch >= 0) }
    }
}

/// The batches of one partition in one response.
pub(crate) struct Batches {
    /// From the start of the batch that is being read.
    bytes: Bytes,
    /// Everything before it has been read.
    pub(crate) next: Position,
    pub(crate) end: Position,
    /// The aborted transactions that have not begun yet, with the earliest last.
    aborted: Vec<Aborted>,
    /// The producers that are within an aborted transaction.
    aborting: BTreeSet<i64>,
}

impl Batches {
    /// Takes the whole batches at the start of `bytes`, which were fetched from `from`. `None` if they hold nothing new.
    pub(crate) fn new(mut bytes: Bytes, from: Position, mut aborted: Vec<Aborted>) -> Result<Option<Self>, Cause> {
        let mut length = 0;
        let mut end = from;
        loop {
            match BatchHeader::parse(&bytes[length..]) {
                Ok(Some(header)) => {
                    length += header.size_bytes;
                    end = if header.offsets.end > end.offset { header.end() } else { end };
                }
                // What precedes a bad batch is still read. The next fetch then starts with that batch.
                Err(cause) if end == from => return Err(cause),
                _ => break,
            }
        }
        bytes.truncate(length);
        aborted.sort_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        Ok((end != from).then(|| Self { bytes, next: from, end, aborted, aborting: BTreeSet::new() }))
    }

    pub(crate) fn is_read(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Moves on to `offset`. What lies before it and has not been seen was removed by compaction.
    #[inline]
    fn reach(&mut self, offset: u64, removed: &mut Vec<Range<u64>>) {
        if offset > self.next.offset {
            removed.push(self.next.offset..offset);
            self.next.offset = offset;
        }
    }

    fn is_aborted(&mut self, batch: &BatchHeader) -> bool {
        while let Some(begun) = self.aborted.pop_if(|transaction| transaction.first_offset < batch.offsets.end) {
            self.aborting.insert(begun.producer);
        }
        batch.has(IS_TRANSACTIONAL) && self.aborting.contains(&batch.producer)
    }
}

/// Reads one batch at a time, whichever partition it is of, so that only one is ever being decompressed.
#[derive(Default)]
pub(crate) struct BatchReader {
    decompressor: Decompressor,
    /// The open batch. Its `count` is that of the records that are left.
    open: Option<BatchHeader>,
}

impl BatchReader {
    /// Must be called before other batches are read. A batch that is left half read is later opened again.
    pub(crate) fn close(&mut self) {
        self.open = None;
        self.decompressor.close();
    }

    /// Visits the committed records from [`Batches::next`] on, until `visit` asks for a stop after one of them.
    #[inline]
    pub(crate) fn read(
        &mut self,
        batches: &mut Batches,
        settings: &FetchSettings,
        removed: &mut Vec<Range<u64>>,
        mut visit: impl FnMut(Record<'_>) -> ControlFlow<()>,
    ) -> Result<(), Cause> {
        let mut flow = ControlFlow::Continue(());
        while flow.is_continue() {
            let Some(mut batch) = self.take_or_open(batches, settings, removed)? else { break };
            while batch.count > 0 && flow.is_continue() {
                batch.count -= 1;
                let read = self.read_record(&batch, settings.max_record_bytes, |record| {
                    if record.offset < batches.next.offset {
                        return;
                    }
                    batches.reach(record.offset, removed);
                    batches.next = Position { offset: record.offset + 1, ..batch.end() };
                    flow = visit(record);
                });
                read.map_err(|damage| Cause::DamagedBatch(batch.offsets.start, damage))?;
            }
            if batch.count > 0 {
                self.open = Some(batch);
            } else {
                batches.reach(batch.offsets.end, removed);
                batches.bytes.advance(batch.size_bytes);
                self.close();
            }
        }
        Ok(())
    }

    /// The open batch, or else the next one that has records for the reader.
    fn take_or_open(
        &mut self,
        batches: &mut Batches,
        settings: &FetchSettings,
        removed: &mut Vec<Range<u64>>,
    ) -> Result<Option<BatchHeader>, Cause> {
        if self.open.is_some() {
            return Ok(self.open.take());
        }
        while let Some(batch) = BatchHeader::parse(&batches.bytes)? {
            let damaged = |damage| Cause::DamagedBatch(batch.offsets.start, damage);
            let stored = batches.bytes.slice(..batch.size_bytes);
            if settings.checks_crcs && crc_fast::crc32_iscsi(&stored[CHECKSUM_END..]) != batch.checksum {
                return Err(damaged(Damage::Checksum));
            }
            self.decompressor.open(batch.attributes & CODEC, stored.slice(HEADER_BYTES..)).map_err(damaged)?;
            let is_aborted = batches.is_aborted(&batch);
            if !is_aborted && !batch.has(IS_MARKER) {
                return Ok(Some(batch));
            }
            if batch.has(IS_MARKER) && self.is_abort_marker(&batch).map_err(damaged)? {
                batches.aborting.remove(&batch.producer);
            }
            batches.reach(batch.offsets.start, removed);
            if batch.offsets.end > batches.next.offset {
                batches.next = batch.end();
            }
            batches.bytes.advance(batch.size_bytes);
        }
        self.close();
        Ok(None)
    }

    /// Compaction may have left the batch without its marker.
    fn is_abort_marker(&mut self, batch: &BatchHeader) -> Result<bool, Damage> {
        const MAX_MARKER_BYTES: usize = 1 << 10;
        let mut aborts = false;
        if batch.count > 0 {
            self.read_record(batch, MAX_MARKER_BYTES, |marker| {
                let key = marker.contents.ok().and_then(|contents| contents.key).unwrap_or_default();
                aborts = key.get(2..4) == Some(&ABORT);
            })?;
        }
        Ok(aborts)
    }

    #[inline]
    fn read_record(
        &mut self,
        batch: &BatchHeader,
        max_bytes: usize,
        visit: impl FnOnce(Record<'_>),
    ) -> Result<(), Damage> {
        let start = self.decompressor.peek(RECORD_START_BYTES)?;
        let mut input = Input(start);
        let length = u32::try_from(input.varint()?).map_err(|_| Damage::BadNumber)? as usize;
        let end = start.len() - input.0.len() + length;
        let [_attributes] = input.array()?;
        let own_time = batch.first_time.wrapping_add(input.varint()?);
        let offset = batch.offsets.start.wrapping_add_signed(input.varint()?);
        let key_start = start.len() - input.0.len();
        if !batch.offsets.contains(&offset) {
            return Err(Damage::BadNumber);
        }
        let time = if batch.has(HAS_BROKERS_TIME) { batch.latest_time } else { own_time };
        let contents = match length <= max_bytes {
            true => Ok(Contents::parse(Input(self.decompressor.peek(end)?.get(key_start..end).ok_or(Damage::Short)?))?),
            false => Err(length),
        };
        visit(Record { offset, timestamp: Some(time).filter(|time| *time != -1), contents });
        self.decompressor.skip(end)
    }
}
