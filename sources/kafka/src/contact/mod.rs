//! Notices a client that is left without any broker.
//!
//! A broker that starts or stops may answer that the cluster has none. librdkafka then drops all that it knows, and may
//! neither look for them again nor say so (<https://github.com/confluentinc/librdkafka/issues/5301>). A new client helps.

use std::time::{Duration, Instant};

use rdkafka::{
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
};

const CHECK_PERIOD: Duration = Duration::from_secs(5);
/// Enough to find a broker that is connected. Its answer is not needed.
const CHECK_WAIT: Duration = Duration::from_millis(100);
/// More than the client's longest pause before it connects again, by default.
const MAX_DISCONNECTED_TIME: Duration = Duration::from_secs(12);

/// Whether a request for metadata failed because there was no broker to ask.
pub(crate) fn found_no_broker(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(RDKafkaErrorCode::BrokerTransportFailure)
}

/// Checks the connection of a client that only polls. To such a client, having no broker looks like a quiet topic.
pub(crate) struct Contact {
    checked: Instant,
    missing_since: Option<Instant>,
}

impl Contact {
    pub(crate) fn new() -> Self {
        Self { checked: Instant::now(), missing_since: None }
    }

    /// Cheap enough for every poll that brings nothing. `topic` only keeps the request small.
    pub(crate) fn is_lost<C: ConsumerContext>(&mut self, client: &BaseConsumer<C>, topic: &str) -> bool {
        if self.missing_since.is_none() && self.checked.elapsed() < CHECK_PERIOD {
            return false;
        }
        let is_missing = client.fetch_metadata(Some(topic), CHECK_WAIT).is_err_and(|error| found_no_broker(&error));
        self.checked = Instant::now();
        self.missing_since = is_missing.then(|| self.missing_since.unwrap_or(self.checked));
        self.missing_since.take_if(|since| since.elapsed() >= MAX_DISCONNECTED_TIME).is_some()
    }
}

#[cfg(test)]
mod tests;
