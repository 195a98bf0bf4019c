//! The time for new instants.
//!
//! Each instant must be later than the last. So one instant from a clock that is ahead would push all later ones into
//! the future, while one that is too early does no such harm. The machine's clock is therefore used only while it is
//! not ahead of the store's.

use std::{
    collections::BTreeMap,
    sync::{LazyLock, Mutex, Once},
};

use anabranch_api::{Error, Location, Result, lock};
use anabranch_storage::Storage;
use jiff::{SignedDuration, Timestamp};
use rustix::time::{ClockId, clock_gettime};

/// A store tells its time only as the time of a file, so this file is written and looked at.
const PATH: &str = ".hoodie/.locks/anabranch.clock";
/// Stores give times in whole seconds, and a request takes a while.
const TOLERANCE: SignedDuration = SignedDuration::from_mins(1);
/// How often a remote store is asked while the clocks disagree.
const RECHECK: SignedDuration = SignedDuration::from_mins(1);

/// The machine's clock when the first table was opened.
static START: LazyLock<Reading> = LazyLock::new(|| Reading { time: Timestamp::now(), uptime: uptime() });
/// The last reading of each table's store.
static STORES: Mutex<BTreeMap<String, Reading>> = Mutex::new(BTreeMap::new());

/// What a clock showed at one moment.
#[derive(Clone, Copy)]
struct Reading {
    time: Timestamp,
    uptime: SignedDuration,
}

impl Reading {
    fn age(self) -> SignedDuration {
        uptime() - self.uptime
    }

    /// What that clock shows now, if nobody has set it since.
    fn now(self) -> Timestamp {
        self.time.checked_add(self.age()).unwrap_or(self.time)
    }

    /// By how much `time` is ahead of that, if it is more than the tolerance.
    fn lead_of(self, time: Timestamp) -> Option<SignedDuration> {
        Some(time.duration_since(self.now())).filter(|&lead| lead > TOLERANCE)
    }
}

/// Nobody can set this clock, and it goes on while the machine is suspended.
fn uptime() -> SignedDuration {
    let time = clock_gettime(ClockId::Boottime);
    SignedDuration::new(time.tv_sec, time.tv_nsec as i32)
}

/// Records the machine's clock, so that a later jump of it is noticed. Also removes the unfinished clock file of a
/// process that was killed.
pub fn start(storage: &Storage) -> Result<()> {
    LazyLock::force(&START);
    let (folder, file) = PATH.rsplit_once('/').unwrap_or_default();
    storage.delete_unfinished(folder, |name| name == file)
}

/// The time for a new instant. It asks the store at the first call, and again for as long as the clocks disagree.
pub fn now(storage: &Storage) -> Result<Timestamp> {
    let location = storage.location();
    // A disk stamps its files by the machine's clock, so it would confirm any jump of that.
    let is_disk = location.on_disk().is_some();
    let is_due = |last: Reading| !is_disk && last.lead_of(Timestamp::now()).is_some() && last.age() > RECHECK;
    if last_reading(location).is_none_or(is_due) {
        storage.put(PATH, "")?;
        let gone = || Error::unavailable(format!("{} is missing", storage.full_path(PATH)));
        let stamped = storage.head(PATH)?.ok_or_else(gone)?.modified;
        let time = if is_disk { stamped.min(START.now()) } else { stamped };
        lock(&STORES).insert(location.to_string(), Reading { time, uptime: uptime() });
    }
    Ok(now_unasked(location))
}

/// The same as [`now`], but by the store's last answer, so that it makes no request.
pub fn now_unasked(location: &Location) -> Timestamp {
    static WARNING: Once = Once::new();
    let ours = Timestamp::now();
    let store = last_reading(location).unwrap_or(*START);
    let Some(lead) = store.lead_of(ours) else { return ours };
    WARNING.call_once(|| {
        tracing::warn!(
            "this machine's clock is {} s ahead of the time at {location}, so Hudi's commits get the earlier time; \
             if the machine's is right, correct the store's clock and restart the job",
            lead.as_secs()
        );
    });
    store.now()
}

fn last_reading(location: &Location) -> Option<Reading> {
    lock(&STORES).get(&location.to_string()).copied()
}
