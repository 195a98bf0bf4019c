//! The one retry policy. Connectors classify errors; only the engine waits and tries again.

use std::time::Duration;

use anabranch_api::{Error, ErrorKind, Result};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// How long a bounded run keeps trying. An unbounded one never gives up.
const BOUNDED_PATIENCE: Duration = Duration::from_secs(5);

/// The state of one outage.
pub(crate) struct Retry {
    bounded: bool,
    pauses: ExponentialBackoff,
    /// The first failure.
    since: Option<Instant>,
    reported: Option<String>,
}

impl Retry {
    pub(crate) fn new(bounded: bool) -> Self {
        let pauses =
            ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE).without_max_times();
        Self { bounded, pauses: pauses.build(), since: None, reported: None }
    }

    /// Waits before the next attempt, or hands the error back if there is to be none.
    pub(crate) async fn pause(&mut self, what: &str, error: Error) -> Result<()> {
        let since = *self.since.get_or_insert_with(Instant::now);
        if *error.kind() != ErrorKind::Unavailable || (self.bounded && since.elapsed() >= BOUNDED_PATIENCE) {
            return Err(error);
        }
        // An outage is one message, however long it lasts. A bounded run reports it when it gives up.
        if !self.bounded && self.reported.as_deref() != Some(error.message()) {
            tracing::warn!("{what}: {}; retrying until it is back", error.message());
            self.reported = Some(error.message().to_owned());
        }
        tokio::time::sleep(self.pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        Ok(())
    }

    /// Ends the outage, if there was one.
    pub(crate) fn succeeded(&mut self, what: &str) {
        if self.reported.is_some() {
            tracing::info!("{what}: working again");
        }
        if self.since.is_some() {
            *self = Self::new(self.bounded);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_bounded_run_counts_its_patience_from_the_first_failure() {
        let mut retry = Retry::new(true);
        tokio::time::sleep(Duration::from_secs(600)).await;
        let began = Instant::now();
        while retry.pause("sink", Error::unavailable("down")).await.is_ok() {}
        assert!((5..10).contains(&began.elapsed().as_secs()));
    }

    #[tokio::test(start_paused = true)]
    async fn an_unbounded_run_retries_without_end_at_most_15_seconds_apart() {
        let mut retry = Retry::new(false);
        let mut longest = Duration::ZERO;
        for _ in 0..100 {
            let began = Instant::now();
            retry.pause("sink", Error::unavailable("down")).await.unwrap();
            longest = longest.max(began.elapsed());
        }
        assert_eq!(longest.as_secs(), 15);
        assert!(retry.pause("sink", Error::failed("wrong")).await.is_err());
    }
}
