//! Makes the tablet servers refuse the writes of an earlier writer, such as a process that has stood still.
//!
//! Kudu has no fencing tokens. But for its retries, each write names a client and has a number, and a server refuses a
//! number that is below those which that client has finished with. So writers that succeed one another use one client
//! name, their *seat*, and each starts its numbers at the cluster's time.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use futures::{StreamExt, TryStreamExt, stream};

use super::call::WriteCall;
use crate::{Client, Error, ErrorKind, Result, Table, error::lock, proto, time::Patience};

/// Servers forget a seat after an hour without a write. A tenure must have lapsed well before that.
const LIFE: Duration = Duration::from_secs(1800);
const RENEWAL: Duration = Duration::from_secs(300);
/// Far more than a writer can use, so that it never reaches the numbers of its successor.
const NUMBERS_PER_MICROSECOND: u128 = 1024;
const TABLETS_AT_ONCE: usize = 16;

/// One writer's time in a seat. Clones share it.
#[derive(Clone)]
pub struct Tenure(Arc<Held>);

struct Held {
    seat: String,
    first_number: i64,
    /// The next number, and those whose outcome is open. Servers forget the results before the first of these.
    numbers: Mutex<(i64, BTreeSet<i64>)>,
    /// By two clocks: the steady one stops while a machine is suspended, and the other can be set back.
    renewed: Mutex<(Instant, SystemTime)>,
}

impl Client {
    /// Before it writes, the caller must [prove](Tenure::renew) that it is the rightful writer. Any successor then
    /// begins later, and so has higher numbers.
    pub async fn begin_tenure(&self, seat: &str) -> Result<Tenure> {
        let first_number = self.master_clock().await?.since_epoch().as_micros() * NUMBERS_PER_MICROSECOND;
        Ok(Tenure::new(seat, first_number.try_into().map_err(|_| Error::protocol("a clock that is centuries ahead"))?))
    }
}

impl Tenure {
    fn new(seat: &str, first_number: i64) -> Self {
        Self(Arc::new(Held {
            seat: seat.into(),
            first_number,
            numbers: Mutex::new((first_number, BTreeSet::new())),
            renewed: Mutex::new((Instant::now(), SystemTime::now())),
        }))
    }

    /// The name of a seat that nobody has had.
    pub fn new_seat() -> String {
        uuid::Uuid::new_v4().simple().to_string()
    }

    /// For writes that have no predecessor and no successor.
    pub(crate) fn alone() -> Self {
        Self::new(&Self::new_seat(), 0)
    }

    /// A tenure of another seat that began at the same time.
    pub fn in_seat(&self, seat: &str) -> Self {
        if seat == self.0.seat { self.clone() } else { Self::new(seat, self.0.first_number) }
    }

    pub fn needs_renewal(&self) -> bool {
        self.age() >= RENEWAL
    }

    /// `proof` must fail if another writer has taken over.
    pub async fn renew<E>(&self, proof: impl Future<Output = Result<(), E>>) -> Result<(), E> {
        let began = (Instant::now(), SystemTime::now());
        proof.await?;
        *lock(&self.0.renewed) = began;
        Ok(())
    }

    /// Returns once no write from an earlier tenure of this seat can reach the table any more. Changes no row.
    pub async fn evict_predecessors(&self, table: &Table, limit: Duration) -> Result<()> {
        let mut patience = Patience::new(limit);
        let mut tablets: Vec<_> = (0..table.tablets().len()).collect();
        loop {
            let probes = self.empty_writes(table, &tablets);
            probes.iter().for_each(|probe| self.finish_number(probe.number()));
            // The second write tells each replica that the first is finished, and with it all lower numbers.
            for _ in 0..2 {
                accepted(self.empty_writes(table, &tablets), limit).await?;
            }
            // A server takes a lower number for as long as it is still at work on an earlier write.
            tablets = accepted(probes, limit).await?;
            if tablets.is_empty() {
                return Ok(());
            }
            if !patience.pause().await {
                let name = table.name();
                return Err(Error::unavailable(format!("an earlier write to the Kudu table `{name}` has not ended")));
            }
        }
    }

    fn empty_writes(&self, table: &Table, tablets: &[usize]) -> Vec<WriteCall> {
        tablets.iter().map(|&tablet| WriteCall::new(table, self, tablet, proto::RowOperations::default())).collect()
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

    /// Fails once the servers may have forgotten that a successor has evicted this writer.
    pub(super) fn request_id(&self, number: i64, attempt: i64) -> Result<proto::RequestId> {
        if self.age() >= LIFE {
            return Err(Error::new(ErrorKind::Evicted, "this writer has stood still, and may have a successor"));
        }
        let first_incomplete = lock(&self.0.numbers).1.first().map_or(number, |&first| first.min(number));
        Ok(proto::RequestId { client_id: self.0.seat.clone(), sequence: number, first_incomplete, attempt })
    }

    fn age(&self) -> Duration {
        let (steady, wall) = *lock(&self.0.renewed);
        steady.elapsed().max(wall.elapsed().unwrap_or_default())
    }
}

/// Sends the calls, and returns the tablets that did not refuse theirs for its number.
async fn accepted(calls: Vec<WriteCall>, limit: Duration) -> Result<Vec<usize>> {
    let send = |call: WriteCall| async move {
        let tablet = call.tablet();
        match call.send(limit).await {
            Err(error) if error.kind() == ErrorKind::Evicted => Ok(None),
            sent => sent.map(|_| Some(tablet)),
        }
    };
    let sent: Vec<_> = stream::iter(calls).map(send).buffer_unordered(TABLETS_AT_ONCE).try_collect().await?;
    Ok(sent.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_writer_that_has_stood_still_for_long_sends_nothing_until_it_has_proved_its_right() {
        let tenure = Tenure::alone();
        assert!(!tenure.needs_renewal() && tenure.request_id(0, 1).is_ok());
        lock(&tenure.0.renewed).1 -= LIFE;
        assert_eq!(tenure.renew(async { Err("taken over") }).await, Err("taken over"));
        assert!(tenure.needs_renewal());
        assert_eq!(tenure.request_id(0, 1).unwrap_err().kind(), ErrorKind::Evicted);
        tenure.renew(async { Ok::<_, ()>(()) }).await.unwrap();
        assert!(tenure.request_id(0, 1).is_ok());
    }
}
