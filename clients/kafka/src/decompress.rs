//! Gives the records of one batch as a stream of bytes, and holds only those that are being looked at.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use flate2::bufread::MultiGzDecoder;
use lz4_flex::frame::FrameDecoder;
use zstd::stream::raw::{self, Operation};

use crate::{error::Damage, wire::Input};

/// The least that is decompressed at a time.
const STEP_BYTES: usize = 64 << 10;
/// Java's producer cuts Snappy into blocks, after this mark and two version numbers. librdkafka writes one bare block.
const SNAPPY_BLOCKS_MARK: &[u8] = b"\x82SNAPPY\0";
const SNAPPY_BLOCKS_HEADER_BYTES: usize = 16;
/// Snappy cannot shrink anything by more, so a block that claims to is damaged.
const SNAPPY_MOST_GROWTH: usize = 22;

#[derive(Default)]
pub(crate) struct Decompressor {
    /// The records of a batch without compression.
    plain: Bytes,
    stream: Option<Stream>,
    window: Vec<u8>,
    /// How much of `window` has been passed.
    passed: usize,
    /// Kept between batches, since making one costs more than decompressing a small batch.
    spare_zstd: Option<raw::Decoder<'static>>,
}

enum Stream {
    Zstd(ZstdFrames),
    Other(Box<dyn Read + Send>),
}

impl Decompressor {
    pub(crate) fn open(&mut self, codec: i16, stored: Bytes) -> Result<(), Damage> {
        self.close();
        self.stream = Some(match codec {
            0 => {
                self.plain = stored;
                return Ok(());
            }
            1 => Stream::Other(Box::new(MultiGzDecoder::new(stored.reader()))),
            2 => Stream::Other(Box::new(SnappyBlocks::new(stored))),
            3 => Stream::Other(Box::new(FrameDecoder::new(stored.reader()))),
            4 => {
                let mut decoder = self.spare_zstd.take().map_or_else(raw::Decoder::new, Ok)?;
                decoder.reinit()?;
                Stream::Zstd(ZstdFrames { decoder, stored })
            }
            other => return Err(Damage::UnknownCodec(other)),
        });
        Ok(())
    }

    /// Lets go of the response, and of the space that a long record has needed.
    pub(crate) fn close(&mut self) {
        if let Some(Stream::Zstd(frames)) = self.stream.take() {
            self.spare_zstd = Some(frames.decoder);
        }
        self.plain = Bytes::new();
        self.passed = 0;
        self.window.clear();
        self.window.shrink_to(4 * STEP_BYTES);
    }

    /// What comes next. That is at least `length` bytes, unless the batch ends before.
    #[inline]
    pub(crate) fn peek(&mut self, length: usize) -> Result<&[u8], Damage> {
        if self.stream.is_none() {
            return Ok(&self.plain[self.passed..]);
        }
        if self.window.len() - self.passed < length {
            self.refill(length)?;
        }
        Ok(&self.window[self.passed..])
    }

    fn refill(&mut self, length: usize) -> io::Result<()> {
        let stream: &mut dyn Read = match &mut self.stream {
            Some(Stream::Zstd(frames)) => frames,
            Some(Stream::Other(stream)) => stream,
            None => return Ok(()),
        };
        self.window.drain(..self.passed);
        self.passed = 0;
        let wanted = (length - self.window.len()).max(STEP_BYTES);
        self.window.reserve_exact(wanted);
        stream.take(wanted as u64).read_to_end(&mut self.window).map(drop)
    }

    #[inline]
    pub(crate) fn skip(&mut self, mut length: usize) -> Result<(), Damage> {
        while length > 0 {
            let step = self.peek(1)?.len().min(length);
            if step == 0 {
                return Err(Damage::Short);
            }
            self.passed += step;
            length -= step;
        }
        Ok(())
    }
}

struct ZstdFrames {
    decoder: raw::Decoder<'static>,
    stored: Bytes,
}

impl Read for ZstdFrames {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let status = self.decoder.run_on_buffers(&self.stored, out)?;
            self.stored.advance(status.bytes_read);
            if status.bytes_written > 0 || status.bytes_read == 0 {
                return Ok(status.bytes_written);
            }
        }
    }
}

struct SnappyBlocks {
    stored: Bytes,
    has_lengths: bool,
    block: io::Cursor<Vec<u8>>,
}

impl SnappyBlocks {
    fn new(mut stored: Bytes) -> Self {
        let has_lengths = stored.starts_with(SNAPPY_BLOCKS_MARK) && stored.len() >= SNAPPY_BLOCKS_HEADER_BYTES;
        if has_lengths {
            stored.advance(SNAPPY_BLOCKS_HEADER_BYTES);
        }
        Self { stored, has_lengths, block: io::Cursor::default() }
    }

    fn next_block(&mut self) -> Result<(), Damage> {
        let mut input = Input(&self.stored);
        let length = if self.has_lengths { input.i32()? as usize } else { input.0.len() };
        let block = input.take(length)?;
        if snap::raw::decompress_len(block).map_err(io::Error::from)? > block.len() * SNAPPY_MOST_GROWTH {
            return Err(Damage::BadNumber);
        }
        self.block = io::Cursor::new(snap::raw::Decoder::new().decompress_vec(block).map_err(io::Error::from)?);
        self.stored.advance(self.stored.len() - input.0.len());
        Ok(())
    }
}

impl Read for SnappyBlocks {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while !self.block.has_remaining() && !self.stored.is_empty() {
            self.next_block().map_err(io::Error::other)?;
        }
        self.block.read(out)
    }
}
