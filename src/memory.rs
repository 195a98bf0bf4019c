//! The memory of the process as a whole. The engine bounds only what it holds, not what the allocator keeps.

use std::{convert::Infallible, fs, time::Duration};

use mimalloc::sys::mi_option_purge_delay;
use tokio::time::sleep;

/// The fastest that the process is assumed to grow, which is about as fast as the system hands out new pages.
const GROWTH_PER_MS: usize = 1 << 20;
const LONGEST_PAUSE_MS: u64 = 200;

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
