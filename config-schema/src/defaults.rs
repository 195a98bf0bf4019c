//! Functions for `#[serde(default = "...")]` that take their value in the attribute, as in `defaults::seconds::<30>`.

use std::time::Duration;

use crate::{ByteSize, TimeSpan};

pub fn yes() -> bool {
    true
}

pub fn number<const N: u32>() -> u32 {
    N
}

pub fn megabytes<const N: u64>() -> ByteSize {
    ByteSize(N << 20)
}

pub fn seconds<const N: u64>() -> TimeSpan {
    TimeSpan(Duration::from_secs(N))
}
