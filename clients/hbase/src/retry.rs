//! Repeats the calls that fail with a transient error.

use std::time::Duration;

use anabranch_client_backoff::Backoff;

use crate::{Error, ErrorKind, Result};

/// Waits before the next attempt. Returns the error instead if it is not transient, or if the time is up.
pub(crate) async fn pause_after(error: Error, backoff: &mut Backoff) -> Result<()> {
    if error.kind != ErrorKind::Transient || !backoff.pause().await {
        return Err(error);
    }
    tracing::debug!("HBase: {error}; trying again");
    Ok(())
}

/// Repeats an attempt that keeps no state, and starts none later than `limit` after the first.
pub(crate) async fn retry<T, F>(limit: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut backoff = Backoff::for_call(limit);
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => pause_after(error, &mut backoff).await?,
        }
    }
}
