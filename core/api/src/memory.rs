//! What `memory-limit` leaves for rows once the program and its lanes have had their part. The engine divides that.
//!
//! A *lane* is one table of one sink. The process may pass the limit by a quarter, which the figures here count on.

use crate::{Error, Result};

/// The smallest `memory-limit`.
pub const LEAST_LIMIT_BYTES: usize = 64 << 20;

/// What the process holds beside its rows.
struct Overhead {
    /// Its code, threads and connections, and the working space of a read and a write.
    program_bytes: usize,
    /// The working space of each sink after the first, and the read of its own that it may need.
    sink_bytes: usize,
    /// Each lane's schemas, writer and position.
    lane_bytes: usize,
}

/// With room for the allocator to keep freed pages, which saves CPU time.
const AMPLE: Overhead = Overhead { program_bytes: 96 << 20, sink_bytes: 12 << 20, lane_bytes: 192 << 10 };
/// What cannot be done without.
const LEAST: Overhead = Overhead { program_bytes: 52 << 20, sink_bytes: 12 << 20, lane_bytes: 112 << 10 };
/// With less, a job would crawl.
const LEAST_ROW_BYTES: usize = 8 << 20;

impl Overhead {
    fn bytes(&self, sinks: usize, lanes: usize) -> usize {
        self.program_bytes + sinks.saturating_sub(1) * self.sink_bytes + lanes * self.lane_bytes
    }
}

/// What readers, queues, buffers and caches may hold together.
pub fn bytes_for_rows(limit_bytes: usize, sinks: usize, lanes: usize) -> usize {
    let with_ample = limit_bytes.saturating_sub(AMPLE.bytes(sinks, lanes));
    let with_least = limit_bytes.saturating_sub(LEAST.bytes(sinks, lanes)).max(LEAST_ROW_BYTES);
    // Rows get three eighths of the limit before the allocator gets any room.
    with_ample.max(with_least.min(limit_bytes / 8 * 3))
}

/// What all copies of the longest record may take together. Most of them are held beside full queues and buffers.
pub fn bytes_for_record(limit_bytes: usize) -> usize {
    limit_bytes.saturating_sub(LEAST.program_bytes).min(limit_bytes / 3 * 2)
}

/// The smallest limit for which [`bytes_for_record`] is `bytes`.
pub fn limit_for_record(bytes: usize) -> usize {
    (LEAST.program_bytes + bytes).max(bytes.div_ceil(2) * 3)
}

/// How many copies of a record a job with this many sinks holds at once.
pub fn copies_of_record(sinks: usize) -> usize {
    /// In a run of long records, each stage holds one: fetching, decoding and the queue.
    const IN_SOURCE: usize = 6;
    /// A writer buffers a record, gathers it, encodes it, compresses it and sends it.
    const IN_SINK: usize = 6;
    IN_SOURCE + sinks * IN_SINK
}

/// The longest record of which so many copies fit a limit.
pub fn longest_record(limit_bytes: usize, copies: usize) -> usize {
    /// Above Kafka's default limit, and small beside the program itself.
    const ALWAYS_ALLOWED_BYTES: usize = 2 << 20;
    (bytes_for_record(limit_bytes) / copies).max(ALWAYS_ALLOWED_BYTES)
}

/// Refuses a limit that leaves no room for rows beside this many sinks and lanes. One below [`LEAST_LIMIT_BYTES`] is for
/// the config's check to refuse, so that simulations can use tiny ones.
pub fn check_limit(limit_bytes: usize, sinks: usize, lanes: usize) -> Result<()> {
    let least_bytes = LEAST.bytes(sinks, lanes) + LEAST_ROW_BYTES;
    if least_bytes <= limit_bytes || limit_bytes < LEAST_LIMIT_BYTES {
        return Ok(());
    }
    let least = least_bytes.div_ceil(1 << 20);
    let ample = (AMPLE.bytes(sinks, lanes) / 5 * 8).div_ceil(1 << 20);
    let work = match sinks {
        1 => format!("{lanes} tables"),
        _ => format!("{sinks} sinks with {lanes} tables among them"),
    };
    let message = format!("`memory-limit` is too small for {work}: it must be at least {least}mb");
    Err(Error::failed(message).with_hint(format!(
        "set `memory-limit: {ample}mb`, which also leaves room for rows, or divide the tables among processes with \
         `--shard`"
    )))
}

/// How many bytes of undecoded records a reader may let its splits run ahead of the slowest, given its own memory.
///
/// Producers write batches of up to a megabyte, so with less than some of those each would be fetched many times. A
/// small reader therefore gets more than its quarter.
pub fn lead_bytes(reader_bytes: usize) -> usize {
    (reader_bytes / 4).max(reader_bytes.saturating_mul(2).clamp(2 << 20, 8 << 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_and_each_table_take_their_part_before_the_rows() {
        let megabytes = |limit: usize, lanes| bytes_for_rows(limit << 20, 1, lanes) >> 20;
        assert_eq!([megabytes(256, 1), megabytes(1024, 1), megabytes(1024, 600)], [159, 927, 815]);
        assert_eq!([megabytes(64, 1), megabytes(96, 1), megabytes(256, 600)], [11, 36, 96]);
    }

    #[test]
    fn the_limit_for_a_record_is_the_smallest_that_fits_it() {
        for bytes in [36 << 20, 104 << 20, 768 << 20] {
            let limit_bytes = limit_for_record(bytes);
            assert!(bytes_for_record(limit_bytes) >= bytes && bytes_for_record(limit_bytes - 1) < bytes);
        }
    }

    #[test]
    fn a_refusal_names_the_smallest_limit_that_holds_the_lanes_and_their_rows() {
        for (sinks, lanes) in [(3, 3), (1, 100), (2, 1000), (1, 30_000)] {
            let refusal = check_limit(LEAST_LIMIT_BYTES, sinks, lanes).unwrap_err();
            let named = refusal.message().rsplit(' ').next().and_then(|size| size.strip_suffix("mb"));
            let limit_bytes = named.unwrap().parse::<usize>().unwrap() << 20;
            assert!(check_limit(limit_bytes, sinks, lanes).is_ok());
            assert!(check_limit(limit_bytes - (1 << 20), sinks, lanes).is_err());
            assert!(LEAST.bytes(sinks, lanes) + bytes_for_rows(limit_bytes, sinks, lanes) <= limit_bytes);
        }
    }
}
