//! Fencing: makes the tablet servers refuse the writes of an earlier writer, such as a process that was paused.
//!
//! Kudu has no fencing tokens. But to detect retries, each write carries a client id and a sequence number, and a
//! server refuses a number below those that the client has finished with. So successive writers share one client id,
//! and each starts its numbers at the cluster's current time.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use anabranch_client_common::lock;

use crate::{Client, Error, ErrorKind, Result, proto};

/// Servers forget a client id after an hour without a write. An epoch that is not renewed must expire well before that.
const LIFE: Duration = Duration::from_secs(1800);
const RENEWAL: Duration = Duration::from_secs(300);
/// The rate at which the first number grows with time. No writer can use numbers this fast, so none reaches the numbers
/// of its successor.
const NUMBERS_PER_MICROSECOND: u128 = 1024;

/// The period in which one writer uses a client id. Clones share their state.
#[derive(Clone)]
pub struct WriterEpoch(Arc<State>);

struct State {
    client_id: String,
    first_number: i64,
    /// The next sequence number, and the numbers of the writes whose outcome is unknown. Servers forget the results
    /// before the first of these.
    numbers: Mutex<(i64, BTreeSet<i64>)>,
    /// When the epoch was last renewed, by two clocks: the monotonic one stops while a machine is suspended, and the
    /// wall clock can be set back.
    renewed: Mutex<(Instant, SystemTime)>,
}

impl Client {
    /// Begins an epoch. Before it writes, the caller must [prove](WriterEpoch::renew) that it is still the rightful
    /// writer. Any successor then begins later, and so has higher numbers.
    pub async fn begin_epoch(&self, client_id: &str) -> Result<WriterEpoch> {
        let first_number = self.master_clock().await?.since_epoch().as_micros() * NUMBERS_PER_MICROSECOND;
        Ok(WriterEpoch::new(
            client_id,
            first_number.try_into().map_err(|_| Error::protocol("a clock that is centuries ahead"))?,
        ))
    }
}

impl WriterEpoch {
    fn new(client_id: &str, first_number: i64) -> Self {
        Self(Arc::new(State {
            client_id: client_id.into(),
            first_number,
            numbers: Mutex::new((first_number, BTreeSet::new())),
            renewed: Mutex::new((Instant::now(), SystemTime::now())),
        }))
    }

    /// A client id that no writer has used.
    pub fn new_client_id() -> String {
        uuid::Uuid::new_v4().simple().to_string()
    }

    /// An epoch for writes that have no predecessor and no successor.
    pub(crate) fn alone() -> Self {
        Self::new(&Self::new_client_id(), 0)
    }

    /// An epoch of another client id that began at the same time.
    pub fn with_client_id(&self, client_id: &str) -> Self {
        if client_id == self.0.client_id { self.clone() } else { Self::new(client_id, self.0.first_number) }
    }

    pub fn needs_renewal(&self) -> bool {
        self.age() >= RENEWAL
    }

    /// Extends the epoch if `proof` succeeds. It must fail if another writer has taken over.
    pub async fn renew<E>(&self, proof: impl Future<Output = Result<(), E>>) -> Result<(), E> {
        let began = (Instant::now(), SystemTime::now());
        proof.await?;
        *lock(&self.0.renewed) = began;
        Ok(())
    }

    pub(super) fn take_number(&self) -> i64 {
        let (next, open) = &mut *lock(&self.0.numbers);
        let number = std::mem::replace(next, *next + 1);
        open.insert(number);
        number
    }

    pub(super) fn finish_number(&self, number: i64) {
        lock(&self.0.numbers).1.remove(&number);
    }

    /// The id of one attempt at a write. Fails once the servers may have forgotten that a successor has fenced this
    /// writer.
    pub(super) fn request_id(&self, number: i64, attempt: i64) -> Result<proto::RequestId> {
        if self.age() >= LIFE {
            return Err(Error::new(ErrorKind::Fenced, "this writer was paused for too long, and may have a successor"));
        }
        let first_incomplete = lock(&self.0.numbers).1.first().map_or(number, |&first| first.min(number));
        Ok(proto::RequestId { client_id: self.0.client_id.clone(), sequence: number, first_incomplete, attempt })
    }

    fn age(&self) -> Duration {
        let (steady, wall) = *lock(&self.0.renewed);
        steady.elapsed().max(wall.elapsed().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_writer_that_has_stood_still_for_long_sends_nothing_until_it_has_proved_its_right() {
        let epoch = WriterEpoch::alone();
        assert!(!epoch.needs_renewal() && epoch.request_id(0, 1).is_ok());
        lock(&epoch.0.renewed).1 -= LIFE;
        assert_eq!(epoch.renew(async { Err("taken over") }).await, Err("taken over"));
        assert!(epoch.needs_renewal());
        assert_eq!(epoch.request_id(0, 1).unwrap_err().kind(), ErrorKind::Fenced);
        epoch.renew(async { Ok::<_, ()>(()) }).await.unwrap();
        assert!(epoch.request_id(0, 1).is_ok());
    }
}
