//! The length of a lease, which the config gives to the engine and to sinks that take leases of their own.

use std::time::Duration;

pub const DEFAULT_LEASE_TERM: LeaseTerm = LeaseTerm::of(Duration::from_secs(60));

/// How long a lease outlives the last sign of life from its holder.
#[derive(Debug, Clone, Copy)]
pub struct LeaseTerm {
    pub length: Duration,
    /// The lease is meant to pass between the workers of a group. So it runs out on a disk too, and another holder is
    /// an outage.
    pub passes: bool,
}

impl LeaseTerm {
    pub const fn of(length: Duration) -> Self {
        Self { length, passes: false }
    }
}
