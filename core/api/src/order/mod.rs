//! What orders the records of splits that run side by side, as Kafka's partitions do.

mod stamp;

pub use self::stamp::{Act, Horizon, Place, Stamp, Stamps, Timing};

/// How many bytes of undecoded records a reader may let its splits run ahead of the slowest, given its own memory.
///
/// Producers write batches of up to a megabyte, so with less than some of those each would be fetched many times.
pub fn lead_bytes(reader_bytes: usize) -> usize {
    (reader_bytes / 4).max(8 << 20)
}

/// Where an event stands among those of the table's other splits.
#[derive(Debug, Clone, Default)]
pub enum Order {
    /// The source's splits do not run side by side.
    #[default]
    Unknown,
    /// The event has records, with their times.
    Timed(Box<Timing>),
    /// The reader has come this far with no new record. Such an event holds nothing else.
    Reached(Horizon),
}
