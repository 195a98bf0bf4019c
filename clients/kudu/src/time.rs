//! Timestamps of a cluster's clock.

use std::time::Duration;

const LOGICAL_BITS: u32 = 12;

/// A hybrid time: microseconds since 1970, and then 12 bits of a counter. It has meaning only in its own cluster.
///
/// A snapshot at a timestamp holds the writes that are strictly before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub fn since_epoch(self) -> Duration {
        Duration::from_micros(self.0 >> LOGICAL_BITS)
    }

    pub fn saturating_sub(self, span: Duration) -> Self {
        Self(u64::try_from(span.as_micros() << LOGICAL_BITS).map_or(0, |ticks| self.0.saturating_sub(ticks)))
    }
}
