//! Inflates a compressed transaction as it arrives, so that neither form of it is ever held whole.

use std::ops::Range;

use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::{
    CHECKSUM_RESIDUE, Event, HEAD_BYTES, Place,
    event::{HEADER_BYTES, kind_and_len},
    wrong_checksum,
};
use crate::{
    Error, Result,
    input::Input,
    packets::{Packets, Parts},
};

const INFLATE_BYTES: usize = 64 << 10;

pub(super) struct Compressed {
    parts: Parts,
    /// How much of the packet has arrived, and where in it the payload lies.
    received: usize,
    payload: Range<usize>,
    checksum: Option<crc32fast::Hasher>,
    /// The whole packet has arrived, and its checksum is right.
    is_checked: bool,
    /// The server stores a transaction as it is if compressing fails.
    decoder: Option<Decoder<'static>>,
    /// What the decoder has not taken of the current part.
    input: Range<usize>,
    /// The decoder may hold more output.
    is_draining: bool,
    output: Vec<u8>,
    /// The event that was read last. What follows it in `output` has not been read.
    current: Range<usize>,
    /// How much is left of an event that is too long.
    to_discard: usize,
    /// How much the payload has yet to give, by its header.
    missing: usize,
}

fn malformed() -> Error {
    Error::malformed("a compressed transaction")
}

impl Compressed {
    /// `head` is the start of the event, whose packet is still unread.
    pub(super) fn start(head: &[u8], has_checksum: bool) -> Result<Self> {
        let mut rest = Input(head.get(HEADER_BYTES..).ok_or_else(malformed)?);
        let [len, algorithm, inflated_len] = fields(&mut rest).ok_or_else(malformed)?;
        let decoder = match algorithm {
            0 => Some(Decoder::new()?),
            255 => None,
            _ => return Err(malformed()),
        };
        let start = 1 + head.len() - rest.0.len();
        Ok(Self {
            parts: Parts::default(),
            received: 0,
            payload: start..start.saturating_add(len),
            checksum: has_checksum.then(crc32fast::Hasher::new),
            is_checked: false,
            missing: if decoder.is_some() { inflated_len } else { len },
            decoder,
            input: 0..0,
            is_draining: false,
            output: Vec::new(),
            current: 0..0,
            to_discard: 0,
        })
    }

    pub(super) fn current(&self) -> &[u8] {
        &self.output[self.current.clone()]
    }

    /// Finds the next event. Returns `None` after the last.
    pub(super) async fn advance(&mut self, packets: &mut Packets, max_bytes: usize) -> Result<Option<Place>> {
        loop {
            if let Some(place) = self.take_event(max_bytes)? {
                return Ok(Some(place));
            }
            if !self.input.is_empty() || self.is_draining {
                self.inflate(packets.current())?;
            } else if self.is_checked {
                let is_whole = self.current.end == self.output.len() && self.to_discard == 0;
                return if is_whole { Ok(None) } else { Err(malformed()) };
            } else if packets.advance_part(&mut self.parts).await? {
                self.receive(packets.current());
            } else if self.checksum.take().is_some_and(|checksum| checksum.finalize() != CHECKSUM_RESIDUE) {
                return Err(wrong_checksum());
            } else if self.missing > 0 {
                return Err(malformed());
            } else {
                self.is_checked = true;
            }
        }
    }

    fn take_event(&mut self, max_bytes: usize) -> Result<Option<Place>> {
        let discarded = self.to_discard.min(self.output.len() - self.current.end);
        self.to_discard -= discarded;
        self.current.end += discarded;
        let unread = &self.output[self.current.end..];
        let Some((_, len)) = kind_and_len(unread) else { return Ok(None) };
        if len < HEADER_BYTES {
            return Err(malformed());
        }
        if len >= max_bytes && unread.len() >= HEAD_BYTES {
            self.to_discard = len;
            return Ok(Some(Place::Discarded(Event::too_long(unread)?)));
        }
        // The last event commits the transaction, so it waits for the checksum.
        if unread.len() < len + usize::from(!self.is_checked) {
            return Ok(None);
        }
        self.current = self.current.end..self.current.end + len;
        Ok(Some(Place::Compressed))
    }

    fn receive(&mut self, part: &[u8]) {
        if let Some(checksum) = &mut self.checksum {
            // The packet's first byte is not the event's.
            checksum.update(&part[usize::from(self.received == 0)..]);
        }
        let within_part = |offset: usize| offset.saturating_sub(self.received).min(part.len());
        self.input = within_part(self.payload.start)..within_part(self.payload.end);
        self.received += part.len();
    }

    fn inflate(&mut self, part: &[u8]) -> Result<()> {
        self.output.drain(..self.current.end);
        self.current = 0..0;
        let input = &part[self.input.clone()];
        let before = self.output.len();
        if let Some(decoder) = &mut self.decoder {
            self.output.resize(before + INFLATE_BYTES, 0);
            let mut input = InBuffer::around(input);
            let mut output = OutBuffer::around(&mut self.output[before..]);
            decoder.run(&mut input, &mut output).map_err(|_| malformed())?;
            let written = output.pos();
            self.output.truncate(before + written);
            self.input.start += input.pos();
            self.is_draining = written == INFLATE_BYTES;
        } else {
            self.output.extend(input);
            self.input.start = self.input.end;
        }
        self.missing = self.missing.checked_sub(self.output.len() - before).ok_or_else(malformed)?;
        Ok(())
    }
}

/// The payload's length, its algorithm, and its length once it is inflated.
fn fields(header: &mut Input<'_>) -> Option<[usize; 3]> {
    let mut fields = [0; 3];
    loop {
        let Some(index) = header.packed()?.checked_sub(1) else { return Some(fields) };
        let value = header.packed_bytes()?;
        if let Some(field) = fields.get_mut(index) {
            *field = Input(value).packed()?;
        }
    }
}
