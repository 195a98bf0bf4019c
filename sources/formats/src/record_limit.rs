//! How long one record may be.

use anabranch_api::{SourceContext, memory};

use crate::{Message, fault::Fault};

/// A message or a file's record that is longer is a bad record.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

/// The longest record that fits a job's `memory-limit`.
#[derive(Debug, Clone, Copy)]
pub struct RecordLimit {
    pub max_bytes: usize,
    copies: usize,
}

impl Default for RecordLimit {
    fn default() -> Self {
        Self { max_bytes: MAX_RECORD_BYTES, copies: 1 }
    }
}

impl RecordLimit {
    pub fn of(job: &SourceContext<'_>) -> Self {
        let copies = memory::copies_of_record(job.sinks);
        Self { max_bytes: memory::longest_record(job.memory_limit_bytes, copies).min(MAX_RECORD_BYTES), copies }
    }

    /// The message, or what stands for it if it is too long.
    #[inline]
    pub fn admit<'a>(&self, message: Message<'a>) -> Message<'a> {
        let bytes = message.key.unwrap_or_default().len() + message.value.unwrap_or_default().len();
        if bytes <= self.max_bytes { message } else { self.stand_in(message.offset, message.timestamp, bytes) }
    }

    /// Takes the place of a record of `bytes` that is not held, so that its table stops there.
    #[cold]
    pub fn stand_in(&self, offset: u64, timestamp: Option<i64>, bytes: usize) -> Message<'static> {
        Message { offset, timestamp, value: Some(b""), oversize: Some(self.oversize(bytes)), ..Message::default() }
    }

    /// Describes a record of `bytes` that is too long.
    pub fn oversize(&self, bytes: usize) -> Oversize {
        let mb = bytes.div_ceil(1 << 20);
        let needed_mb = memory::limit_for_record((mb * self.copies) << 20).div_ceil(1 << 20);
        Oversize { mb: mb as u16, needed_mb: needed_mb as u32 }
    }
}

/// The size of a record that is too long, and the `memory-limit` that it would fit.
#[derive(Debug, Clone, Copy)]
pub struct Oversize {
    mb: u16,
    needed_mb: u32,
}

impl Oversize {
    pub(crate) fn fault(self) -> Fault {
        if usize::from(self.mb) > MAX_RECORD_BYTES >> 20 {
            return Fault::new(format!("the message is longer than {} MB", MAX_RECORD_BYTES >> 20));
        }
        Fault::blocking(self.cause(), self.hint())
    }

    pub fn cause(self) -> String {
        format!("the record has {} MB, which does not fit `memory-limit`", self.mb)
    }

    /// It works for a record within [`MAX_RECORD_BYTES`].
    pub fn hint(self) -> String {
        format!("set `memory-limit` to {}mb or more", self.needed_mb)
    }
}
