//! Keeps back a last line that has no line end, since its writer may only have paused.

use std::io::{self, Read};

use super::BUFFER_BYTES;

/// Fails with [`io::ErrorKind::WouldBlock`] in place of such a line.
pub(super) struct WholeLines<R> {
    text: R,
    max_line_bytes: usize,
    buffer: Vec<u8>,
    /// How much of the buffer has been handed out, and how much may be.
    used: usize,
    whole: usize,
}

impl<R> WholeLines<R> {
    pub(super) fn new(text: R, max_line_bytes: usize) -> Self {
        Self { text, max_line_bytes, buffer: Vec::new(), used: 0, whole: 0 }
    }
}

impl<R: Read> Read for WholeLines<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.used == self.whole {
            self.buffer.drain(..self.used);
            self.used = 0;
            self.whole = 0;
            let held = self.buffer.len();
            if self.text.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut self.buffer)? == 0 {
                return if self.buffer.is_empty() { Ok(0) } else { Err(io::ErrorKind::WouldBlock.into()) };
            }
            match self.buffer[held..].iter().rposition(|byte| matches!(byte, b'\r' | b'\n')) {
                Some(last) => self.whole = held + last + 1,
                // A line that is too long is passed on, so that the reader reports it.
                None if self.buffer.len() > self.max_line_bytes => self.whole = self.buffer.len(),
                None => {}
            }
        }
        let length = (&self.buffer[self.used..self.whole]).read(out)?;
        self.used += length;
        Ok(length)
    }
}
