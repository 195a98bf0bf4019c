//! How the engine waits out an outage.
//!
//! A client retries a single call by itself, for a limited time. Once it gives up, its connector reports
//! [`ErrorKind::Unavailable`], and the engine pauses here before it opens the connector again.

use anabranch_api::{Error, ErrorKind, Result};
use anabranch_client_backoff::Backoff;

/// Tracks the outages of one connector.
pub(crate) struct Retry {
    /// A bounded run gives up at the backoff's deadline. An unbounded one never does.
    bounded: bool,
    /// `None` while there is no outage.
    backoff: Option<Backoff>,
    reported: Option<String>,
}

impl Retry {
    pub(crate) fn new(bounded: bool) -> Self {
        Self { bounded, backoff: None, reported: None }
    }

    /// Waits before the next attempt, or hands the error back if there is to be none.
    pub(crate) async fn pause(&mut self, what: &str, error: Error) -> Result<()> {
        let backoff = self.backoff.get_or_insert_with(Backoff::for_outage);
        if *error.kind() != ErrorKind::Unavailable || (self.bounded && backoff.has_expired()) {
            return Err(error);
        }
        // An outage is logged once, however long it lasts. A bounded run reports it when it gives up.
        if !self.bounded && self.reported.as_deref() != Some(error.message()) {
            tracing::warn!("{what}: {}; retrying until it is back", error.message());
            self.reported = Some(error.message().to_owned());
        }
        tokio::time::sleep(backoff.next_pause()).await;
        Ok(())
    }

    /// Ends the outage, if there was one.
    pub(crate) fn succeeded(&mut self, what: &str) {
        if self.reported.take().is_some() {
            tracing::info!("{what}: working again");
        }
        self.backoff = None;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_bounded_run_counts_its_time_limit_from_the_first_failure() {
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
