//! Chooses when windows end, by the cluster's clock.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use anabranch_api::{Result, TableId, lock};
use anabranch_client_kudu::{Client, Timestamp};
use tokio::time::{Instant, sleep, sleep_until};

use crate::error::from_kudu;

pub(crate) struct Schedule {
    client: Client,
    interval: Duration,
    margin: Duration,
    /// Each table's latest end, and when it was chosen. Readers share it, so that their sinks catch up with each other.
    latest: Mutex<HashMap<TableId, (Timestamp, Instant)>>,
}

impl Schedule {
    pub(crate) fn new(client: Client, interval: Duration, margin: Duration) -> Self {
        Self { client, interval, margin, latest: Mutex::default() }
    }

    /// Waits until the window after `start` is due, and returns its end. The first window of a process is due at once.
    pub(crate) async fn next_end(&self, table: TableId, start: Timestamp) -> Result<Timestamp> {
        loop {
            let latest = lock(&self.latest).get(&table).copied();
            match latest.map(|(end, chosen)| (end, chosen.checked_add(self.interval))) {
                Some((end, due)) if end > start && due.is_none_or(|due| Instant::now() < due) => return Ok(end),
                Some((_, Some(due))) => sleep_until(due).await,
                Some((_, None)) => std::future::pending().await,
                None => {}
            }
            let end = self.client.now().await.map_err(from_kudu)?.saturating_sub(self.margin);
            let mut ends = lock(&self.latest);
            if ends.get(&table).copied() == latest {
                ends.insert(table, (end, Instant::now()));
                if end > start {
                    return Ok(end);
                }
            }
        }
    }

    /// If `end` is still within the safety margin, returns an earlier time that can be read without waiting.
    pub(crate) async fn safe_time_before(&self, end: Timestamp) -> Result<Option<Timestamp>> {
        Ok((!self.time_until_safe(end).await?.is_zero()).then(|| end.saturating_sub(self.margin)))
    }

    pub(crate) async fn wait_until_safe(&self, end: Timestamp) -> Result<()> {
        sleep(self.time_until_safe(end).await?).await;
        Ok(())
    }

    async fn time_until_safe(&self, end: Timestamp) -> Result<Duration> {
        let now = self.client.now().await.map_err(from_kudu)?;
        Ok(self.margin.saturating_sub(now.since_epoch().saturating_sub(end.since_epoch())))
    }
}
