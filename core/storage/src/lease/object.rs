//! A lease with a term: an object that its holder rewrites, each time on the condition that nobody else has.
//!
//! No two machines' clocks are compared. A lease that the store has not seen rewritten for a term is free, and its
//! holder stops writing well before that.

use std::{
    sync::{Arc, LazyLock, Mutex, Weak, mpsc},
    thread,
    time::{Duration, Instant, SystemTime},
};

use anabranch_api::{Error, LeaseTerm, Location, Result, blocking, envelope::Envelope, lock};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{runtime::Handle, task::AbortHandle};
use tokio_util::sync::CancellationToken;

use crate::{Storage, Version};

const ENVELOPE: Envelope = Envelope::new(1).with_repair_hint("stop every job that uses it, and delete it");
/// The parts of a term after which the holder renews, and after which it stops writing if it has not.
const RENEWAL: f64 = 0.25;
const USABLE: f64 = 0.75;
/// How often in a term a contender looks, and a failed renewal is tried again.
const LOOKS: u32 = 30;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Stores give times in whole seconds.
const CLOCK_STEP: Duration = Duration::from_secs(1);
const LONGEST_TERM: Duration = Duration::from_secs(3600);
const RELEASE_LIMIT: Duration = Duration::from_secs(5);

/// The leases of this process, so that no write to their folders can be made without them.
static HELD: Mutex<Vec<Weak<Held>>> = Mutex::new(Vec::new());

/// The upper half of the tokens of this process.
static OUR_TOKENS: LazyLock<u32> = LazyLock::new(|| fastrand::u32(..));

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Record {
    version: u32,
    /// `None` once it is given up.
    holder: Option<String>,
    /// Tells this holding from any other.
    token: u64,
    /// Makes each write differ, since an ETag may be a hash of the content.
    writes: u64,
    term_ms: u64,
    note: Option<String>,
}

#[derive(Debug)]
pub(super) struct ObjectLease {
    held: Arc<Held>,
    renewals: AbortHandle,
    runtime: Handle,
}

#[derive(Debug)]
struct Held {
    storage: Storage,
    path: String,
    what: String,
    /// Locked for the length of a write.
    stored: Mutex<(Record, Version)>,
    /// When the last write that succeeded was sent.
    renewed: Mutex<Moment>,
    token: u64,
    term: Duration,
    passes: bool,
    lost: CancellationToken,
}

/// By two clocks: the steady one stops while a machine is suspended, and the other can be set back.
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

    /// Replaces `expected`. Returns `None` if another holder's record is there.
    fn write(&self, storage: &Storage, path: &str, mut expected: Option<Version>) -> Result<Option<Version>> {
        let bytes = serde_json::to_vec(self).map_err(Error::internal)?;
        for _ in 0..2 {
            if let Some(version) = storage.swap(path, bytes.clone(), expected.as_ref())? {
                return Ok(Some(version));
            }
            // A write of ours whose reply was lost may be what is in the way.
            match Self::read(storage, path)? {
                Some((found, version)) if found.token == self.token => expected = Some(version),
                _ => return Ok(None),
            }
        }
        Err(Error::unavailable(format!("{} keeps changing", storage.full_path(path))))
    }

    /// `None` also if this process has let go of the lease, and could not say so.
    fn live_holder(&self) -> Option<&String> {
        let is_in_use = || held().iter().any(|held| held.token == self.token);
        self.holder.as_ref().filter(|_| self.token >> 32 != u64::from(*OUR_TOKENS) || is_in_use())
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
        LeaseTerm { length: term, passes }: LeaseTerm,
    ) -> Result<Result<Self, String>> {
        let found = match Record::read(storage, path)? {
            Some(found) => match await_end(storage, path, (!passes).then_some(what), found)? {
                Ok(found) => found,
                Err(holder) => return Ok(Err(holder)),
            },
            None => None,
        };
        let token = u64::from(*OUR_TOKENS) << 32 | u64::from(fastrand::u32(..));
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
            passes,
            lost: CancellationToken::new(),
        });
        lock(&HELD).push(Arc::downgrade(&held));
        let runtime = storage.runtime().clone();
        Ok(Ok(Self { renewals: runtime.spawn(renew(held.clone(), term)).abort_handle(), held, runtime }))
    }

    pub(super) fn verify(&self) -> Result<()> {
        self.held.verify()
    }

    pub(super) async fn lost(&self) -> Error {
        self.held.lost.cancelled().await;
        self.held.loss()
    }

    pub(super) fn promise(&self, note: &str) -> Result<()> {
        self.held.rewrite(|record| record.note = Some(note.into()))
    }

    pub(super) fn note(&self) -> Option<String> {
        lock(&self.held.stored).0.note.clone()
    }
}

impl Drop for ObjectLease {
    /// Gives the lease up, so that the next holder need not wait. If that fails, it waits.
    fn drop(&mut self) {
        self.renewals.abort();
        lock(&HELD).retain(|held| held.as_ptr() != Arc::as_ptr(&self.held));
        let (held, (sender, released)) = (self.held.clone(), mpsc::channel());
        self.runtime.spawn_blocking(move || sender.send(held.rewrite(|record| record.holder = None)));
        tokio::task::block_in_place(|| drop(released.recv_timeout(RELEASE_LIMIT)));
    }
}

impl Held {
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

    fn verify(&self) -> Result<()> {
        if self.lost.is_cancelled() || lock(&self.renewed).elapsed() >= self.term.mul_f64(USABLE) {
            return Err(Error::unavailable(format!("the lease on {} has not been renewed in time", self.what)));
        }
        Ok(())
    }

    fn loss(&self) -> Error {
        let message = format!("another process has taken over {}", self.what);
        if self.passes { Error::unavailable(message) } else { Error::failed(message) }
            .with_hint("this one stood still, or could not reach the store, for longer than `lease-term`")
    }
}

async fn renew(held: Arc<Held>, term: Duration) {
    let mut pause = term.mul_f64(RENEWAL);
    while !held.lost.is_cancelled() {
        tokio::time::sleep(pause).await;
        let held = held.clone();
        // The writes that the lease then keeps back report an outage.
        let is_renewed = blocking(move || held.rewrite(|_| {})).await.is_ok();
        pause = if is_renewed { term.mul_f64(RENEWAL) } else { term / LOOKS };
    }
}

/// Waits until the lease is given up or has run out, and returns what is stored then. The inner error is a holder
/// that has shown a sign of life. With `announced`, the wait is logged.
fn await_end(
    storage: &Storage,
    path: &str,
    announced: Option<&str>,
    (record, version): (Record, Version),
) -> Result<Result<Option<(Record, Version)>, String>> {
    let Some(holder) = record.live_holder() else { return Ok(Ok(Some((record, version)))) };
    let age = storage.now(&format!("{path}.clock"))?.duration_since(version.written);
    let left = record.term().saturating_sub(Duration::try_from(age).unwrap_or_default().saturating_sub(CLOCK_STEP));
    if let Some(what) = announced.filter(|_| !left.is_zero()) {
        tracing::info!(
            "{holder} has the lease on {what}; waiting up to {} s to see if it is alive",
            left.as_secs() + 1
        );
    }
    let (began, end) = (Instant::now(), Instant::now() + left);
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        // Often at first, since some leases are held only for a moment.
        thread::sleep(left.min(record.term() / LOOKS).min(FIRST_PAUSE + began.elapsed() / 2));
        match Record::read(storage, path)? {
            Some((_, found)) if found == version => {}
            Some((Record { holder: Some(holder), .. }, _)) => return Ok(Err(holder)),
            free => return Ok(Ok(free)),
        }
    }
    Ok(Ok(Some((record, version))))
}

/// By this machine's clock, so only where a wrong answer does no harm.
pub(super) fn is_held(storage: &Storage, path: &str) -> Result<bool> {
    let is_fresh = |(record, version): (Record, Version)| {
        let age = Duration::try_from(Timestamp::now().duration_since(version.written)).unwrap_or_default();
        record.holder.is_some() && age < record.term() + CLOCK_STEP
    };
    Ok(Record::read(storage, path)?.is_some_and(is_fresh))
}

/// Fails if this process has a lease on a folder above `place` that no longer keeps others out.
pub fn check_fence(place: &Location) -> Result<()> {
    held().iter().filter(|held| place.is_within(held.storage.location())).try_for_each(|held| held.verify())
}

/// Whether this process has such a lease on a folder above `place`.
pub(crate) fn has_fence(place: &Location) -> bool {
    held().iter().any(|held| place.is_within(held.storage.location()))
}

fn held() -> Vec<Arc<Held>> {
    lock(&HELD).iter().filter_map(Weak::upgrade).collect()
}
