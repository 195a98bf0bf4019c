//! Finds out whether compaction or a transaction caused a gap in a partition's offsets.
//!
//! A reader of committed messages sees a gap in both cases. So the partition is read once more, with its aborted
//! messages. The client never hands out transaction markers, but its debug log counts them with the messages of each
//! fetch response. If that count covers every offset, compaction has removed nothing.

use std::{
    ops::Range,
    sync::Mutex,
    time::{Duration, Instant},
};

use anabranch_api::{Error, Result, Split, lock};
use rdkafka::{
    ClientContext, Offset,
    config::RDKafkaLogLevel,
    consumer::{Consumer, ConsumerContext},
};

use crate::{cluster::read_partition, properties::ClientSettings};

const MEMORY_BYTES: usize = 4 << 20;
const POLL_WAIT: Duration = Duration::from_millis(20);
const STALL_LIMIT: Duration = Duration::from_secs(60);
/// A check reads this many offsets past its gap, since the next gap is usually near and a new client is slow to start.
const AHEAD: u64 = 100_000;

/// What is known of one partition.
#[derive(Default)]
pub(crate) struct GapCheck {
    /// Each of these offsets holds a message or a marker.
    whole: Range<u64>,
    /// Compaction has removed something right after `whole`.
    is_compacted_after: bool,
}

impl GapCheck {
    /// Whether compaction may have removed a message in `gap`. Gaps must come in order. May block.
    pub(crate) fn finds_removal(&mut self, client: &ClientSettings, split: &Split, gap: &Range<u64>) -> Result<bool> {
        if gap.end > self.whole.end && !self.is_compacted_after {
            *self = read(client, split, gap)?;
        }
        Ok(gap.end > self.whole.end)
    }
}

fn read(client: &ClientSettings, split: &Split, gap: &Range<u64>) -> Result<GapCheck> {
    let mut config = client.for_fetching(MEMORY_BYTES)?;
    config.set("isolation.level", "read_uncommitted").set("debug", "fetch").set_log_level(RDKafkaLogLevel::Debug);
    let consumer = read_partition::<Responses>(client, config, split, Offset::Offset(gap.start as i64))?;
    let mut whole = gap.start..gap.start;
    let mut progressed = Instant::now();
    while whole.end < gap.end + AHEAD {
        let polled = consumer.poll(POLL_WAIT);
        for Response { count, last_offset } in std::mem::take(&mut *lock(&consumer.context().0)) {
            if whole.end + count != last_offset + 1 {
                return Ok(GapCheck { whole, is_compacted_after: true });
            }
            whole.end = last_offset + 1;
            progressed = Instant::now();
        }
        match polled {
            Some(Err(rdkafka::error::KafkaError::PartitionEOF(_))) => {
                return Ok(GapCheck { is_compacted_after: whole.end < gap.end, whole });
            }
            _ if progressed.elapsed() > STALL_LIMIT => {
                return Err(Error::unavailable(format!("Kafka has sent nothing of {split} for {STALL_LIMIT:?}")));
            }
            _ => {}
        }
    }
    Ok(GapCheck { whole, is_compacted_after: false })
}

#[derive(Debug, PartialEq, Eq)]
struct Response {
    /// The number of messages and transaction markers in the response.
    count: u64,
    last_offset: u64,
}

impl Response {
    /// `None` for any other line, and for a response that holds nothing.
    fn in_log(line: &str) -> Option<Self> {
        let number_after = |label| line.split_once(label)?.1.split([' ', ',']).next()?.parse().ok();
        Some(Self { count: number_after("Enqueue ")?, last_offset: number_after("last_offset ")? })
    }
}

/// The fetch responses that the client has logged since the last poll.
#[derive(Default)]
struct Responses(Mutex<Vec<Response>>);

impl ClientContext for Responses {
    fn log(&self, _level: RDKafkaLogLevel, _facility: &str, line: &str) {
        lock(&self.0).extend(Response::in_log(line));
    }

    fn error(&self, _error: rdkafka::error::KafkaError, reason: &str) {
        tracing::debug!("Kafka: {reason}");
    }
}

impl ConsumerContext for Responses {}
