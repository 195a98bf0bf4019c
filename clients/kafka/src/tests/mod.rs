//! What a real broker cannot be made to send. The integration tests read every codec and transactions from a real one.

mod batches;
mod brokers;

use std::time::Duration;

use crate::FetchSettings;

fn settings() -> FetchSettings {
    FetchSettings {
        memory_bytes: 1 << 20,
        max_response_bytes: 1 << 20,
        max_partition_bytes: 1 << 20,
        max_record_bytes: 1 << 20,
        min_bytes: 1,
        max_wait_ms: 10,
        backoff: Duration::from_millis(1),
        metadata_age: Duration::from_secs(300),
        reads_committed: true,
        checks_crcs: true,
        rack: String::new(),
    }
}
