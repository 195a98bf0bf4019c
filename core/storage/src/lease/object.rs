//! A lease with a term: an object that its holder keeps rewriting by compare-and-swap.
//!
//! The clocks of two machines are never compared. A lease is free once the store has not seen it rewritten for a term,
//! and its holder stops writing well before that.

use std::{
    path::Path,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant, SystemTime},
};

use anabranch_api::{
    Error, LeaseTerm, Result,
    envelope::Envelope,
    fence::{Fence, FencingToken},
    lock,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;

use crate::{Storage, ThreadLimit, Version};

const ENVELOPE: Envelope = Envelope::new(1).with_repair_hint("stop every job that uses it, and delete it");
/// The fractions of a term after which the holder renews the lease, and after which it stops writing if that has
/// failed.
const RENEWAL: f64 = 0.25;
const USABLE: f64 = 0.75;
/// How often a waiting process reads the lease, and how often the holder retries a failed renewal.
const POLLS_PER_TERM: u32 = 30;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Stores give times in whole seconds.
const CLOCK_STEP: Duration = Duration::from_secs(1);
const LONGEST_TERM: Duration = Duration::from_secs(3600);
const RELEASE_LIMIT: Duration = Duration::from_secs(5);

/// Renewals have threads of their own, so that they never wait for other work.
static RENEWALS: ThreadLimit = ThreadLimit::new(32);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Record {
    version: u32,
    /// It is `None` once the lease is released.
    holder: Option<String>,
    /// It is new each time that the lease is acquired.
    token: FencingToken,
    /// Makes each write differ, since an ETag may be a hash of the content.
    writes: u64,
    term_ms: u64,
    note: Option<String>,
}

#[derive(Debug)]
pub(super) struct ObjectLease {
    pub(super) held: Arc<Held>,
    renewals: AbortHandle,
}

#[derive(Debug)]
pub(super) struct Held {
    storage: Storage,
    path: String,
    what: String,
    /// Locked for the length of a write.
    stored: Mutex<(Record, Version)>,
    /// When the last write that succeeded was sent.
    renewed: Mutex<Moment>,
    token: FencingToken,
    term: Duration,
    is_transferable: bool,
    lost: CancellationToken,
}

/// A moment by two clocks, since the monotonic one stops while a machine is suspended, and the wall clock can be set
/// back.
#[derive(Debug, Clone, Copy)]
struct Moment(Instant, SystemTime);

impl Moment {
    fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

impl Record {
    fn read(storage: &Storage, path: &str) -> Result<Option<(Self, Version)>> {
        let Some((bytes, version)) = storage.get_versioned(path)? else { return Ok(None) };
        Ok(Some((ENVELOPE.decode(storage.full_path(path), &bytes)?, version)))
    }

    /// Replaces the version `expected`. Returns `None` if another holder's record is there.
    fn write(&self, storage: &Storage, path: &str, mut expected: Option<Version>) -> Result<Option<Version>> {
        let bytes = serde_json::to_vec(self).map_err(Error::internal)?;
        for _ in 0..2 {
            if let Some(version) = storage.swap(path, bytes.clone(), expected.as_ref())? {
                return Ok(Some(version));
            }
            // The conflict may be with an earlier write of ours, whose reply was lost.
            match Self::read(storage, path)? {
                Some((found, version)) if found.token == self.token => expected = Some(version),
                _ => return Ok(None),
            }
        }
        Err(Error::unavailable(format!("{} keeps changing", storage.full_path(path))))
    }

    /// Returns `None` also if this process has released the lease, but could not tell the store.
    fn live_holder(&self, storage: &Storage) -> Option<&String> {
        self.holder.as_ref().filter(|_| !storage.location().fences().is_abandoned(self.token))
    }

    fn term(&self) -> Duration {
        Duration::from_millis(self.term_ms).min(LONGEST_TERM)
    }
}

impl ObjectLease {
    pub(super) fn try_acquire(
        storage: &Storage,
        path: &str,
        what: &str,
        LeaseTerm { length: term, is_transferable }: LeaseTerm,
    ) -> Result<Result<Self, String>> {
        let found = match Record::read(storage, path)? {
            Some(found) => match await_end(storage, path, (!is_transferable).then_some(what), found)? {
                Ok(found) => found,
                Err(holder) => return Ok(Err(holder)),
            },
            None => None,
        };
        let token = storage.location().fences().new_token();
        let (note, expected) = found.map(|(record, version)| (record.note, version)).unzip();
        let record = Record {
            version: ENVELOPE.version,
            holder: Some(super::holder()),
            token,
            writes: 0,
            term_ms: term.as_millis() as u64,
            note: note.flatten(),
        };
        let began = Moment::now();
        let Some(version) = record.write(storage, path, expected)? else {
            return Err(Error::unavailable(format!("the lease on {what} changed while it was being taken")));
        };
        let held = Arc::new(Held {
            storage: storage.clone(),
            path: path.into(),
            what: what.into(),
            stored: Mutex::new((record, version)),
            renewed: Mutex::new(began),
            token,
            term,
            is_transferable,
            lost: CancellationToken::new(),
        });
        storage.location().fences().add(held.clone());
        Ok(Ok(Self { renewals: storage.runtime.spawn(renew(held.clone())).abort_handle(), held }))
    }
}

impl Drop for ObjectLease {
    /// Releases the lease, so that the next holder need not wait for it to expire. If this fails, it does wait.
    fn drop(&mut self) {
        self.renewals.abort();
        self.held.storage.location().fences().remove(self.held.token);
        let held = self.held.clone();
        let (sender, released) = mpsc::channel();
        self.held.storage.runtime.spawn_blocking(move || sender.send(held.rewrite(|record| record.holder = None)));
        tokio::task::block_in_place(|| drop(released.recv_timeout(RELEASE_LIMIT)));
    }
}

impl Held {
    pub(super) async fn lost(&self) -> Error {
        self.lost.cancelled().await;
        self.loss()
    }

    pub(super) fn promise(&self, note: &str) -> Result<()> {
        self.rewrite(|record| record.note = Some(note.into()))
    }

    pub(super) fn note(&self) -> Option<String> {
        lock(&self.stored).0.note.clone()
    }

    fn rewrite(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let (record, version) = &mut *lock(&self.stored);
        if self.lost.is_cancelled() {
            return Err(self.loss());
        }
        change(record);
        record.writes += 1;
        let began = Moment::now();
        let Some(written) = record.write(&self.storage, &self.path, Some(version.clone()))? else {
            self.lost.cancel();
            return Err(self.loss());
        };
        *version = written;
        *lock(&self.renewed) = began;
        Ok(())
    }

    fn loss(&self) -> Error {
        let message = format!("another process has taken over {}", self.what);
        if self.is_transferable { Error::unavailable(message) } else { Error::failed(message) }
            .with_hint("this one stood still, or could not reach the store, for longer than `lease-term`")
    }
}

impl Fence for Held {
    fn token(&self) -> FencingToken {
        self.token
    }

    fn folder(&self) -> &Path {
        self.storage.location().path()
    }

    fn check(&self) -> Result<()> {
        if self.lost.is_cancelled() || lock(&self.renewed).elapsed() >= self.term.mul_f64(USABLE) {
            return Err(Error::unavailable(format!("the lease on {} has not been renewed in time", self.what)));
        }
        Ok(())
    }
}

async fn renew(held: Arc<Held>) {
    let term = held.term;
    let mut pause = term.mul_f64(RENEWAL);
    while !held.lost.is_cancelled() {
        tokio::time::sleep(pause).await;
        let renewed = held.clone();
        // A failure need not be reported here: the writes that the lease then fences off report an outage.
        let is_renewed = RENEWALS.run(held.storage.location(), move || renewed.rewrite(|_| {})).await.is_ok();
        pause = if is_renewed { term.mul_f64(RENEWAL) } else { term / POLLS_PER_TERM };
    }
}

/// Waits until the lease is released or has expired, and returns what is stored then. The inner error names a holder
/// that has renewed it meanwhile. With `announced`, the wait is logged under that name.
fn await_end(
    storage: &Storage,
    path: &str,
    announced: Option<&str>,
    (record, version): (Record, Version),
) -> Result<Result<Option<(Record, Version)>, String>> {
    let Some(holder) = record.live_holder(storage) else { return Ok(Ok(Some((record, version)))) };
    let age = storage.now(&format!("{path}.clock"))?.duration_since(version.written);
    let left = record.term().saturating_sub(Duration::try_from(age).unwrap_or_default().saturating_sub(CLOCK_STEP));
    if let Some(what) = announced.filter(|_| !left.is_zero()) {
        tracing::info!(
            "{holder} has the lease on {what}; waiting up to {} s to see if it is alive",
            left.as_secs() + 1
        );
    }
    let began = Instant::now();
    let end = Instant::now() + left;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        // The first pauses are short, since some leases are held only for a moment.
        thread::sleep(left.min(record.term() / POLLS_PER_TERM).min(FIRST_PAUSE + began.elapsed() / 2));
        match Record::read(storage, path)? {
            Some((_, found)) if found == version => {}
            Some((Record { holder: Some(holder), .. }, _)) => return Ok(Err(holder)),
            free => return Ok(Ok(free)),
        }
    }
    Ok(Ok(Some((record, version))))
}

/// It judges by this machine's clock, so use it only where a wrong answer does no harm.
pub(super) fn is_held(storage: &Storage, path: &str) -> Result<bool> {
    let is_fresh = |(record, version): (Record, Version)| {
        let age = Duration::try_from(Timestamp::now().duration_since(version.written)).unwrap_or_default();
        record.holder.is_some() && age < record.term() + CLOCK_STEP
    };
    Ok(Record::read(storage, path)?.is_some_and(is_fresh))
}
