//! The memory of the process as a whole. The engine bounds only what it holds, not what the allocator keeps.

use std::{convert::Infallible, fs, time::Duration};

use anabranch_api::{Error, Result};
use mimalloc::sys::mi_option_purge_delay;
use tokio::time::sleep;

use crate::console::counted;

/// What the program takes to copy one row, and what each further table of a sink takes with no rows at all.
const LEAST_PROGRAM_BYTES: usize = 30 << 20;
const LEAST_LANE_BYTES: usize = 64 << 10;

/// The fastest that the process is assumed to grow, which is about as fast as the system hands out new pages.
const GROWTH_PER_MS: usize = 1 << 20;
const LONGEST_PAUSE_MS: u64 = 200;

/// Refuses a limit that the process would pass by more than a quarter even without any rows. One table fits the
/// smallest limit that a config can state.
pub(crate) fn check_limit(limit_bytes: usize, lanes: usize) -> Result<()> {
    let least_bytes = LEAST_PROGRAM_BYTES + lanes.saturating_sub(1) * LEAST_LANE_BYTES;
    if least_bytes <= limit_bytes.saturating_add(limit_bytes / 4) {
        return Ok(());
    }
    let enough = anabranch_engine::ample_memory_bytes(lanes).div_ceil(1 << 20);
    let least = (least_bytes / 5 * 4).div_ceil(1 << 20);
    let tables = counted(lanes as u64, "table");
    let message =
        format!("`memory-limit` is too small for {tables}, counting each sink's: it must be at least {least}mb");
    Err(Error::failed(message).with_hint(format!(
        "set `memory-limit: {enough}mb`, which also leaves room for rows, or divide the tables among processes with \
         `--shard`"
    )))
}

/// `None` where there is no `/proc`.
pub(crate) fn resident_bytes() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next())?;
    Some(kilobytes.parse::<usize>().ok()? << 10)
}

/// The allocator keeps freed pages for some seconds. That saves a quarter of the CPU time, but can double the size of
/// the process. So near the limit this makes it return them to the system, and if that leaves little room, it returns
/// them at each free.
pub(crate) async fn give_back_near(limit_bytes: usize) -> Infallible {
    let usual_delay = mimalloc::option_get(mi_option_purge_delay);
    let [roomy, tight, full] = [10, 14, 15].map(|sixteenths| limit_bytes / 16 * sixteenths);
    let resident = || resident_bytes().unwrap_or(0);
    loop {
        while let Some(room) = full.checked_sub(resident()) {
            sleep(Duration::from_millis(((room / GROWTH_PER_MS) as u64).clamp(10, LONGEST_PAUSE_MS))).await;
        }
        mimalloc::collect(true);
        if resident() > tight {
            mimalloc::option_set(mi_option_purge_delay, 0);
            while resident() > roomy {
                sleep(Duration::from_millis(LONGEST_PAUSE_MS)).await;
            }
            mimalloc::option_set(mi_option_purge_delay, usual_delay);
        }
    }
}
