//! Runs a source that can be read only once through faults, crashes and stalled sinks, and holds it against a model.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anabranch_api::*;
use fastrand::Rng;
use futures::FutureExt;
use tokio::time::{sleep, timeout};

use super::{harness::*, slot::*};
use crate::{read::journal::with_journal_in, *};

const SINKS: usize = 2;
const TABLES: usize = 2;
const KEYS: i64 = 12;
/// A few frames.
const SEGMENT_BYTES: usize = 4 << 10;
const SMALL_LIMIT: u64 = 16 << 10;
const NO_LIMIT: u64 = u64::MAX;
const STALLS: [Stall; 3] = [Stall::IsDown, Stall::NeverCommits, Stall::Fails];

pub(super) fn slot(seed: u64, length: i64) -> Slot {
    let mut random = Rng::with_seed(seed);
    let change = |value| {
        let op = if random.u8(..3) == 0 { Op::Delete } else { Op::Upsert };
        Change { table: random.usize(..TABLES), key: random.i64(0..KEYS), value, op }
    };
    Slot(Arc::new(Mutex::new(State {
        changes: (0..length).map(change).collect(),
        made: 0,
        acknowledged: 0,
        has_snapshot: false,
        files: Default::default(),
        can_append: !seed.is_multiple_of(3),
        skips_syncs: false,
        committed: Default::default(),
        stall: None,
        faults: Faults::new(random),
    })))
}

fn slot_without_faults(seed: u64, length: i64) -> Slot {
    let slot = slot(seed, length);
    slot.state().faults.percent = 0;
    slot
}

fn job(slot: &Slot, limit_bytes: u64) -> Job {
    let table = |table: TableId| {
        let spec = Arc::new(TableSpec::new(&table.to_string(), &["id"]));
        let ledger = |sink| Arc::new(Ledger { slot: slot.clone(), lane: (sink, table), buffer: Vec::new() });
        let targets = (0..SINKS).map(|sink| Target::new(ledger(sink), LaneConfig::default(), &spec)).collect();
        Arc::new(JobTable { spec, targets, appeared_later: false })
    };
    let job = scripted_job(Arc::new(slot.clone()), SINKS, (0..TABLES).map(table).collect());
    with_journal_in(job, Arc::new(slot.clone()), limit_bytes, SEGMENT_BYTES)
}

/// The database makes its changes, up to the given number.
async fn make_changes(slot: &Slot, count: usize) {
    while slot.state().made < count {
        slot.state().made += 1;
        sleep(Duration::from_millis(40)).await;
    }
}

/// The database makes all its changes. Then it waits until the given sinks have them, for a minute at most.
async fn finish(slot: &Slot, sinks: &[usize]) {
    let count = slot.state().changes.len();
    make_changes(slot, count).await;
    let poll = async {
        while sinks.iter().any(|&sink| check_is_equal(&slot.state(), sink).is_err()) {
            sleep(Duration::from_millis(500)).await;
        }
    };
    let _ = timeout(Duration::from_secs(60), poll).await;
    // For the last commits, and for old segments to be deleted.
    sleep(Duration::from_secs(14)).await;
}

fn changes_of(state: &State, table: TableId) -> Vec<Change> {
    state.changes.iter().filter(|change| change.table == table).copied().collect()
}

/// Each sink has its table's first changes, each once and in order.
fn check_safety(state: &State) -> Result<(), String> {
    let mut lanes = state.committed.iter();
    match lanes.find(|((_, table), committed)| !changes_of(state, *table).starts_with(&committed.changes)) {
        Some((lane, committed)) => Err(format!("{lane:?} has lost or repeated a change: {:?}", committed.changes)),
        None => Ok(()),
    }
}

/// After a snapshot only the rows can be compared. Without one, the sink must have had the very changes.
fn check_is_equal(state: &State, sink: usize) -> Result<(), String> {
    if state.acknowledged < state.changes.len() {
        return Err(format!("the slot still holds the changes from {}", state.acknowledged));
    }
    for table in 0..TABLES {
        let committed = state.committed.get(&(sink, table)).map_or(&[][..], |committed| &committed.changes);
        let is_equal = match state.has_snapshot {
            true => rows_after(committed, table) == rows_after(&state.changes, table),
            false => committed == changes_of(state, table),
        };
        if !is_equal {
            return Err(format!("sink {sink}, table {table} is not equal to the source: {committed:?}"));
        }
    }
    Ok(())
}

fn journal_bytes(slot: &Slot) -> u64 {
    slot.state().files.values().map(|file| file.bytes.len() as u64).sum()
}

/// The last process has no faults, and must catch up without help.
fn recover(slot: &Slot, limit_bytes: u64) -> Result<u64, String> {
    slot.state().faults.percent = 0;
    slot.state().stall = None;
    live(job(slot, limit_bytes), true, finish(slot, &[0, 1]))?;
    let state = slot.state();
    (0..SINKS).try_for_each(|sink| check_is_equal(&state, sink))?;
    match state.files.len() {
        1 => Ok(state.faults.steps),
        count => Err(format!("{count} segments are kept although every sink has passed them")),
    }
}

/// Processes that are stopped, killed or lose power at random times, while the database makes its changes.
fn crash_at_random(slot: &Slot, seed: u64, limit_bytes: u64) -> Result<(), String> {
    let mut random = Rng::with_seed(!seed);
    let count = slot.state().changes.len();
    for _ in 0..random.u8(1..6) {
        let life = Duration::from_millis(random.u64(0..4000));
        let end = async { drop(timeout(life, make_changes(slot, count).then(|()| sleep(life))).await) };
        live(job(slot, limit_bytes), random.u8(..4) > 0, end)?;
        if random.bool() {
            slot.cut_power();
        }
        let state = slot.state();
        if !state.has_snapshot {
            check_safety(&state)?;
        }
    }
    Ok(())
}

fn simulate(seed: u64, skips_syncs: bool) -> Result<u64, String> {
    let slot = slot(seed, 60);
    slot.state().skips_syncs = skips_syncs;
    crash_at_random(&slot, seed, NO_LIMIT)?;
    recover(&slot, NO_LIMIT)
}

/// Kills the first process at one step, and the power fails then or a little later. Returns false if there is no such
/// step.
fn crash_at(step: u64, seed: u64) -> Result<bool, String> {
    let slot = slot_without_faults(seed, 16);
    let reached = CancellationToken::new();
    slot.state().faults.crash = Some((step, reached.clone()));
    live(job(&slot, NO_LIMIT), true, reached.run_until_cancelled(finish(&slot, &[0, 1])).map(drop))?;
    slot.state().faults.crash = None;
    if seed.is_multiple_of(2) {
        // This process finds what the first has written and not synced.
        live(job(&slot, NO_LIMIT), true, async { sleep(Duration::from_millis(60)).await })?;
    }
    slot.cut_power();
    check_safety(&slot.state())?;
    recover(&slot, NO_LIMIT).map(|_| reached.is_cancelled())
}

/// The failures of `run --once`, as text.
fn run_once(job: Job) -> String {
    let failures = block_on(run(job, RunOptions { once: true, ..run_options() })).err().unwrap_or_default();
    failures.iter().map(Error::to_string).collect()
}

#[test]
fn through_faults_crashes_and_torn_writes_each_sink_gets_every_change_once() {
    for_one_seed_in(13, |seed| simulate(seed, false));
}

#[test]
fn a_crash_at_any_one_step_loses_no_change() {
    for_one_seed_in(667, |seed| {
        let mut step = 1;
        while crash_at(step, seed).map_err(|failure| format!("step {step}: {failure}"))? {
            step += 1;
        }
        Ok(step)
    });
}

#[test]
fn the_simulation_catches_an_acknowledgement_that_comes_before_the_sync() {
    let failures = (0..40).filter_map(|seed| simulate(seed, true).err());
    assert!(failures.count() >= 5);
}

#[test]
fn a_stalled_sink_holds_up_neither_the_source_nor_the_other_sink_and_loses_nothing() {
    for (seed, stall) in (0..6).zip(STALLS.iter().cycle()) {
        let slot = slot_without_faults(seed / 3, 200);
        slot.state().stall = Some(*stall);
        live(job(&slot, NO_LIMIT), true, finish(&slot, &[1])).unwrap();
        assert_eq!(check_is_equal(&slot.state(), 1), Ok(()), "{stall:?}");
        assert!(check_is_equal(&slot.state(), 0).is_err() && journal_bytes(&slot) > SMALL_LIMIT, "{stall:?}");
        recover(&slot, NO_LIMIT).unwrap();
    }
}

#[test]
fn a_sink_that_falls_behind_the_limit_stops_with_the_cause_if_there_is_no_snapshot() {
    for stall in STALLS {
        let slot = slot_without_faults(1, 200);
        slot.state().stall = Some(stall);
        // The other sink commits too often to fall behind this limit.
        live(job(&slot, 4 * SMALL_LIMIT), true, finish(&slot, &[1])).unwrap();
        assert_eq!(check_is_equal(&slot.state(), 1), Ok(()), "{stall:?}");
        assert!(journal_bytes(&slot) <= 4 * SMALL_LIMIT, "{stall:?}");
        slot.state().stall = None;
        let failures = run_once(job(&slot, 4 * SMALL_LIMIT));
        assert!(failures.contains("sink 0, table 1: the sink needs the journal from offset 0"), "{failures}");
        assert!(!failures.contains("sink 1"), "{failures}");
        check_safety(&slot.state()).unwrap();
    }
}

#[test]
fn a_sink_that_falls_behind_the_limit_takes_a_new_snapshot_by_itself() {
    for stall in STALLS {
        let slot = slot_without_faults(1, 300);
        slot.state().has_snapshot = true;
        let outage = async {
            make_changes(&slot, 40).await;
            slot.state().stall = Some(stall);
            finish(&slot, &[1]).await;
            assert!(check_is_equal(&slot.state(), 0).is_err() && journal_bytes(&slot) <= SMALL_LIMIT, "{stall:?}");
            slot.state().stall = None;
            finish(&slot, &[0, 1]).await;
        };
        live(job(&slot, SMALL_LIMIT), true, outage).unwrap();
        // A lane that has failed is tried again only by the next process.
        assert_eq!(check_is_equal(&slot.state(), 0).is_ok(), stall != Stall::Fails, "{stall:?}");
        recover(&slot, SMALL_LIMIT).unwrap();
    }
}

#[test]
fn through_faults_and_crashes_a_small_journal_and_snapshots_make_each_sink_equal() {
    for_one_seed_in(37, |seed| {
        let slot = slot(seed, 200);
        slot.state().has_snapshot = true;
        crash_at_random(&slot, seed, SMALL_LIMIT / 2)?;
        recover(&slot, SMALL_LIMIT / 2)
    });
}

#[test]
fn verify_compares_with_the_snapshot_and_a_repair_writes_its_rows() {
    let slot = slot_without_faults(1, 80);
    slot.state().has_snapshot = true;
    for made in [40, 80] {
        slot.state().made = made;
        assert_eq!(run_once(job(&slot, NO_LIMIT)), "");
    }
    let lane = LaneId { sink: 0, table: 0 };
    let rows = rows_after(&slot.state().changes, lane.table);
    let intact = block_on(verify(&job(&slot, NO_LIMIT), lane)).unwrap();
    assert_eq!((intact.equal, intact.differences()), (rows.len() as u64, 0));

    let keys = Vec::from_iter(rows.into_keys());
    let damage = [(keys[0], Op::Delete), (keys[1], Op::Upsert), (KEYS, Op::Upsert)];
    let damage = damage.map(|(key, op)| Change { table: lane.table, key, value: -1, op });
    slot.state().committed.get_mut(&(lane.sink, lane.table)).unwrap().changes.extend(damage);
    let found = block_on(repair(&job(&slot, NO_LIMIT), lane)).unwrap();
    assert_eq!([found.missing, found.differing, found.extra, found.repairable], [1, 1, 1, 3]);
    assert_eq!(check_is_equal(&slot.state(), lane.sink), Ok(()));
}

#[test]
fn a_bounded_run_ends_where_the_source_was_at_its_start() {
    let slot = slot_without_faults(1, 60);
    slot.state().made = 40;
    assert_eq!(run_once(job(&slot, NO_LIMIT)), "");
    let state = slot.state();
    check_safety(&state).unwrap();
    assert_eq!(state.acknowledged, 40);
    assert_eq!(state.committed.values().map(|committed| committed.changes.len()).sum::<usize>(), SINKS * 40);
    assert_eq!(state.files.len(), 1);
}

#[test]
fn a_table_that_the_job_has_run_without_does_not_go_on_over_the_gap() {
    let slot = slot_without_faults(1, 60);
    for (made, tables) in [(20, TABLES), (40, 1)] {
        slot.state().made = made;
        let mut job = job(&slot, NO_LIMIT);
        job.tables.truncate(tables);
        assert_eq!(run_once(job), "");
    }
    slot.state().made = 60;
    let failures = run_once(job(&slot, NO_LIMIT));
    assert!(failures.contains("table 1: the job has run without this table"), "{failures}");
    assert!(!failures.contains("table 0"), "{failures}");
    check_safety(&slot.state()).unwrap();
}

#[test]
fn damage_to_any_part_of_the_journal_is_an_error_and_never_a_gap() {
    let filled = || {
        let slot = slot_without_faults(1, 30);
        slot.state().stall = Some(Stall::IsDown);
        live(job(&slot, NO_LIMIT), true, finish(&slot, &[1])).unwrap();
        slot.state().stall = None;
        slot
    };
    let sizes: Vec<_> = filled().state().files.iter().map(|(&first, file)| (first, file.bytes.len())).collect();
    assert!(sizes.len() > 2, "{sizes:?}");
    for &(first, size) in &sizes {
        for byte in [0, 5, 9, 40].into_iter().chain((100..size).step_by(700)) {
            let slot = filled();
            slot.state().files.get_mut(&first).unwrap().bytes[byte] ^= 1;
            let failures = run_once(job(&slot, NO_LIMIT));
            // The very last frame cannot be told from a torn one, but the source knows that it has forgotten it.
            let is_last = first == sizes[sizes.len() - 1].0 && failures.contains("the slot has forgotten");
            assert!(is_last || failures.contains(&format!("<{first}> is damaged")), "<{first}>, {byte}: {failures}");
            check_safety(&slot.state()).unwrap();
        }
    }
    let slot = filled();
    slot.state().files.remove(&sizes[1].0);
    assert!(run_once(job(&slot, NO_LIMIT)).contains("the file after it is missing"));

    // The hint, which leaves the sink that had passed the damage alone.
    slot.state().files.remove(&sizes[0].0);
    let failures = run_once(job(&slot, NO_LIMIT));
    assert!(failures.contains("sink 0, table 0: the sink needs") && !failures.contains("sink 1"), "{failures}");
}
