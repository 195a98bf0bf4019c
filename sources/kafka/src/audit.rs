//! Tells offsets that compaction has emptied from those that a transaction has taken.
//!
//! A reader of committed messages sees a gap at both. So the partition is read once more with its aborted messages.
//! The client hands out no transaction marker, but its log counts them with the messages of each response.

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

use crate::{
    cluster::{connect_with, partition_list},
    properties::ClientSettings,
};

const MEMORY_BYTES: usize = 4 << 20;
const POLL_WAIT: Duration = Duration::from_millis(20);
const STALL_LIMIT: Duration = Duration::from_secs(60);
/// One audit goes on for this many offsets, since the next gap is usually near and a new client is slow to start.
const AHEAD: u64 = 100_000;

/// What is known of one partition.
#[derive(Default)]
pub(crate) struct Audit {
    /// Each of these offsets holds a message or a marker.
    whole: Range<u64>,
    /// The offsets right after `whole` do not.
    is_compacted_after: bool,
}

impl Audit {
    /// Whether compaction may have removed a message in `gap`. Gaps must come in order. May block.
    pub(crate) fn finds_removal(&mut self, client: &ClientSettings, split: &Split, gap: &Range<u64>) -> Result<bool> {
        if gap.end > self.whole.end && !self.is_compacted_after {
            *self = read(client, split, gap)?;
        }
        Ok(gap.end > self.whole.end)
    }
}

fn read(client: &ClientSettings, split: &Split, gap: &Range<u64>) -> Result<Audit> {
    let mut config = client.for_fetching(MEMORY_BYTES)?;
    config.set("isolation.level", "read_uncommitted").set("enable.partition.eof", "true");
    config.set("fetch.wait.max.ms", "10").set("debug", "fetch").set_log_level(RDKafkaLogLevel::Debug);
    let auditor = connect_with::<Responses>(client, &config)?;
    auditor.assign(&partition_list([(split, Offset::Offset(gap.start as i64))])?).map_err(Error::internal)?;
    let (mut whole, mut progressed) = (gap.start..gap.start, Instant::now());
    while whole.end < gap.end + AHEAD {
        let polled = auditor.poll(POLL_WAIT);
        for Response { count, last_offset } in std::mem::take(&mut *lock(&auditor.context().0)) {
            if whole.end + count != last_offset + 1 {
                return Ok(Audit { whole, is_compacted_after: true });
            }
            (whole.end, progressed) = (last_offset + 1, Instant::now());
        }
        match polled {
            Some(Err(rdkafka::error::KafkaError::PartitionEOF(_))) => {
                return Ok(Audit { is_compacted_after: whole.end < gap.end, whole });
            }
            _ if progressed.elapsed() > STALL_LIMIT => {
                return Err(Error::unavailable(format!("Kafka has sent nothing of {split} for {STALL_LIMIT:?}")));
            }
            _ => {}
        }
    }
    Ok(Audit { whole, is_compacted_after: false })
}

#[derive(Debug, PartialEq, Eq)]
struct Response {
    /// Of its messages and markers.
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

/// Those that have come since the last poll.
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
