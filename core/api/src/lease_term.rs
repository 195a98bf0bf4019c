//! The length of a lease, which the config gives to the engine and to sinks that take leases of their own.

use std::time::Duration;

pub const DEFAULT_LEASE_TERM: LeaseTerm = LeaseTerm::of(Duration::from_secs(60));

/// How long a lease outlives the last sign of life from its holder.
#[derive(Debug, Clone, Copy)]
pub struct LeaseTerm {
    pub length: Duration,
    /// Whether the lease is meant to pass between the workers of a group. It then expires on a disk too, and finding it
    /// held is an outage rather than a failure.
    pub is_transferable: bool,
}

impl LeaseTerm {
    pub const fn of(length: Duration) -> Self {
        Self { length, is_transferable: false }
    }
}
