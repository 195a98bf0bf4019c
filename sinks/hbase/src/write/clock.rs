//! The timestamps of flushes: near the region servers' clock, and rising whatever any clock does.

use std::time::Duration;

use anabranch_api::{Error, Result};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::table::{HBaseTable, MAX_LEAD_MS, MAX_SKEW_MS, WallClock, engine_error};

/// Each flush uses two milliseconds: one for its deletes, and the next for its puts.
const STEP_MS: i64 = 2;
/// How far timestamps may run ahead of time in a burst of flushes.
const BURST: Duration = Duration::from_millis(200);
/// How far ahead the ceiling is set. It is also how far ahead of the wall clock a writer may start after a crash.
const CEILING_LEAD_MS: i64 = 5000;
/// The room above the last timestamp, when that is ahead of the wall clock.
const CEILING_ROOM_MS: i64 = 500;
/// A wall clock that has moved by this much against the monotonic one was set, or the machine was suspended.
const JUMP_MS: i64 = 1000;

/// After this long, the wall clock has passed the timestamps of a writer that started ahead of it.
pub(super) const LONGEST_LEAD: Duration = Duration::from_millis((CEILING_LEAD_MS + CEILING_ROOM_MS) as u64);

/// One moment by three clocks. Later times are counted from it by the monotonic clock, so that a jump of the wall clock
/// never reaches a timestamp unchecked.
#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    wall_ms: i64,
    server_ms: i64,
}

impl Reading {
    fn elapsed_ms(self) -> i64 {
        self.at.elapsed().as_millis() as i64
    }
}

pub(super) struct Clock {
    wall_ms: WallClock,
    /// `None` until the first flush.
    reading: Option<Reading>,
    last_ms: i64,
    /// When real time will have caught up with the timestamps that were used so far.
    caught_up_at: Instant,
}

impl Clock {
    pub(super) fn starting_above(floor_ms: i64, wall_ms: WallClock) -> Self {
        Self { wall_ms, reading: None, last_ms: floor_ms, caught_up_at: Instant::now() }
    }

    pub(super) fn last_ms(&self) -> i64 {
        self.last_ms
    }

    /// Whether this machine's clock has been compared with the server's, and has not jumped since.
    pub(super) fn is_set(&self) -> bool {
        self.reading.is_some_and(|then| ((self.wall_ms)() - then.wall_ms - then.elapsed_ms()).abs() < JUMP_MS)
    }

    /// Follows the server's clock from now on. If the two are far apart, either may be the wrong one, so it refuses.
    pub(super) async fn set(&mut self, table: &HBaseTable, family: &str) -> Result<()> {
        let asked = Instant::now();
        let stamp_ms = table.client().await?.clock_ms(&table.settings.name, family).await.map_err(engine_error)?;
        let at = Instant::now();
        let wall_ms = (self.wall_ms)();
        // The server read its clock at some moment of the call. Where our own fits that, it is the more precise.
        let server_ms = wall_ms.clamp(stamp_ms, stamp_ms.saturating_add((at - asked).as_millis() as i64 + 1));
        if wall_ms.abs_diff(server_ms) > MAX_SKEW_MS.unsigned_abs() {
            let ours = shown(wall_ms);
            let theirs = shown(server_ms);
            let message = format!(
                "this machine's clock says {ours} and HBase's says {theirs}, and a cell with a wrong timestamp would \
                 hide later writes or be hidden by earlier ones"
            );
            return Err(Error::failed(message).with_hint("set the clock that is wrong, and start the job again"));
        }
        self.reading = Some(Reading { at, wall_ms, server_ms });
        Ok(())
    }

    /// The last timestamp, if a wrong clock must have chosen it.
    pub(super) fn stuck_ahead(&self) -> Option<String> {
        (self.last_ms > self.now_ms() + MAX_LEAD_MS).then(|| shown(self.last_ms))
    }

    /// Returns the timestamp of the next flush. It waits if flushes use up timestamps faster than time passes.
    pub(super) async fn next(&mut self) -> i64 {
        self.caught_up_at = self.caught_up_at.max(Instant::now()) + Duration::from_millis(STEP_MS as u64);
        if self.caught_up_at > Instant::now() + BURST {
            tokio::time::sleep_until(self.caught_up_at - BURST).await;
        }
        self.last_ms = self.now_ms().max(self.last_ms + STEP_MS);
        self.last_ms
    }

    pub(super) fn new_ceiling_ms(&self) -> i64 {
        (self.now_ms() + CEILING_LEAD_MS).max(self.last_ms + CEILING_ROOM_MS)
    }

    /// Returns once another writer's next flush, with its deletes, would be stamped above all of ours.
    pub(super) async fn outwait_lead(&self) {
        let lead_ms = (self.last_ms + STEP_MS - self.now_ms()).clamp(0, MAX_LEAD_MS);
        tokio::time::sleep(Duration::from_millis(lead_ms.unsigned_abs())).await;
    }

    fn now_ms(&self) -> i64 {
        self.reading.map_or_else(|| (self.wall_ms)(), |then| then.server_ms + then.elapsed_ms())
    }
}

fn shown(timestamp_ms: i64) -> String {
    Timestamp::from_second(timestamp_ms / 1000).map_or_else(|_| format!("{timestamp_ms} ms"), |time| time.to_string())
}
