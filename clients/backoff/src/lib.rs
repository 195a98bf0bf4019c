//! Exponential backoff between the attempts at something that has failed.
//!
//! Retries happen at two levels. A client repeats one call for a limited time, to get past routine events such as a
//! region that moves or the election of a leader. If that does not help, it reports an outage, and whoever owns the
//! connection starts again at longer intervals.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep_until};

/// How long a run that is meant to end, as with `--once`, waits for an outage to pass.
pub const BOUNDED_OUTAGE: Duration = Duration::from_secs(5);

/// A series of pauses that double up to a maximum, and a deadline for giving up.
pub struct Backoff {
    pauses: ExponentialBackoff,
    deadline: Instant,
}

impl Backoff {
    /// For the attempts at one call, which may take `limit` in all. The pauses grow from 10 ms to half a second. Jitter
    /// makes each up to twice as long, so that calls which have failed together do not return together.
    pub fn for_call(limit: Duration) -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(10))
            .with_max_delay(Duration::from_millis(500))
            .with_jitter();
        Self { pauses: pauses.without_max_times().build(), deadline: Instant::now() + limit }
    }

    /// For an outage that has just begun. The pauses grow from 250 ms to 15 s. The deadline is [`BOUNDED_OUTAGE`] away,
    /// and a run without an end ignores it.
    pub fn for_outage() -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(Duration::from_secs(15));
        Self { pauses: pauses.without_max_times().build(), deadline: Instant::now() + BOUNDED_OUTAGE }
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn has_expired(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// The length of the next pause, for a caller that does its own waiting.
    pub fn next_pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or_default()
    }

    /// Sleeps for the next pause, but not past the deadline. Returns whether there is time for another attempt.
    pub async fn pause(&mut self) -> bool {
        sleep_until(self.deadline.min(Instant::now() + self.next_pause())).await;
        !self.has_expired()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_is_repeated_at_least_every_second_until_its_deadline() {
        let began = Instant::now();
        let mut backoff = Backoff::for_call(Duration::from_secs(30));
        let mut attempts = 1;
        while backoff.pause().await {
            attempts += 1;
        }
        assert_eq!(began.elapsed(), Duration::from_secs(30));
        assert!((30..70).contains(&attempts), "{attempts}");
    }
}
