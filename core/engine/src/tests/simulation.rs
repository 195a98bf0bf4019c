//! Runs the engine through faults and crashes that a seed picks, and holds it against a plain model.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use anabranch_api::*;
use fastrand::Rng;
use futures::FutureExt;
use tokio::time::{sleep, timeout};

use super::{harness::*, world::*};
use crate::*;

/// Whether each sink is atomic.
const SINKS: [bool; 3] = [false, true, false];
const RECORDS: Range<i64> = 4..40;
const KEYS: i64 = 8;

/// A fault that the checks must catch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Planted {
    None,
    PositionMovesFirst,
    PartitionsHaveNoOrder,
}

/// The last partition is added at some point, which moves keys. In a third of the worlds, records also arrive late.
fn world(seed: u64, planted: Planted) -> World {
    let mut random = Rng::with_seed(seed);
    let length = random.i64(RECORDS);
    let has_late_records = random.u8(..3) == 0;
    let added_at = random.i64(-length..length);
    let truncated_at = [(); TABLES].map(|()| random.i64(0..3 * length));
    let mut log = vec![Vec::new(); PARTITIONS as usize];
    for time in 0..length {
        let table = random.usize(..TABLES);
        let key = random.i64(0..KEYS);
        let change = match random.u8(..12) {
            _ if time == truncated_at[table] => Change::Truncate,
            0..3 => Change::Delete,
            3 => Change::MoveFrom((key + random.i64(1..KEYS)) % KEYS),
            _ => Change::Upsert,
        };
        let flaw = [Flaw::Undecodable, Flaw::RefusedAtOnce, Flaw::RefusedLater].get(random.usize(..30));
        let flaw = *flaw
            .filter(|_| !has_late_records && matches!(change, Change::Upsert | Change::Delete))
            .unwrap_or(&Flaw::None);
        let partition = key % (i64::from(PARTITIONS) - i64::from(time < added_at));
        let is_displaced = partition != key % i64::from(PARTITIONS);
        log[partition as usize].push(Record { table, key, change, flaw, time, is_displaced });
    }
    let arrived = log.iter().map(|log| if has_late_records { random.usize(..=log.len()) } else { log.len() }).collect();
    let state = State {
        faults: Faults::new(random),
        log,
        arrived,
        has_late_records,
        hides_times: planted == Planted::PartitionsHaveNoOrder,
        moves_position_first: planted == Planted::PositionMovesFirst,
        stored: Default::default(),
        letters: Default::default(),
    };
    World(Arc::new(Mutex::new(state)))
}

fn job(world: &World) -> Job {
    let table = |table: TableId| {
        let spec = Arc::new(TableSpec::new(&table.to_string(), &["id"]));
        let targets = SINKS.iter().enumerate().map(|(sink, &is_atomic)| {
            let flaky = FlakySink { world: world.clone(), lane: (sink, table), is_atomic, buffer: Vec::new() };
            let config = LaneConfig { max_rows_per_second: (sink == 2).then_some(20), ..LaneConfig::default() };
            Target::new(Arc::new(flaky), config, &spec)
        });
        Arc::new(JobTable { targets: targets.collect(), spec, appeared_later: false })
    };
    Job {
        dead_letters: Some(DeadLetterPolicy { store: Arc::new(world.clone()), max_percent: 100 }),
        ..scripted_job(Arc::new(world.clone()), SINKS.len(), (0..TABLES).map(table).collect())
    }
}

/// Every record before a position has taken effect or is a dead letter.
/// An atomic sink has each of those once, and no other.
///
/// A late record may be left out or applied again, so then only the rows in the end can tell.
fn check_safety(state: &State) -> Result<(), String> {
    if state.has_late_records {
        return Ok(());
    }
    for (&(sink, table), stored) in &state.stored {
        for (partition, log) in state.log.iter().enumerate() {
            for (offset, record) in log.iter().enumerate().filter(|(_, record)| record.table == table) {
                let id = RecordId { split: split(partition as u32), offset: offset as u64 };
                let is_passed = stored.position.offset(&id.split) > Some(id.offset);
                let times = stored.applied.get(&id).copied().unwrap_or(0);
                let is_right = match is_good_for(record, sink) {
                    false => {
                        times == 0
                            && (!is_passed
                                || state.letters.contains(&(sink.to_string(), table.to_string(), id.clone())))
                    }
                    true if SINKS[sink] => times == u32::from(is_passed),
                    true => times > 0 || !is_passed,
                };
                if !is_right {
                    return Err(format!(
                        "sink {sink} has applied {id:?} {times} times, at {:?}",
                        stored.position.cursors
                    ));
                }
            }
        }
    }
    Ok(())
}

fn is_good_for(record: &Record, sink: usize) -> bool {
    record.flaw == Flaw::None || (record.flaw != Flaw::Undecodable && sink != 0)
}

fn is_at_end(state: &State) -> bool {
    let is_done = |stored: &Stored| {
        (0..PARTITIONS).all(|p| stored.position.offset(&split(p)) == Some(state.log[p as usize].len() as u64))
    };
    state.stored.values().filter(|stored| is_done(stored)).count() == SINKS.len() * TABLES
}

fn model(state: &State, sink: usize, table: TableId) -> Rows {
    let mut rows = Rows::new();
    let mut records: Vec<_> =
        state.log.iter().flatten().filter(|it| it.table == table && is_good_for(it, sink)).collect();
    records.sort_by_key(|record| record.time);
    for record in records {
        match record.change {
            Change::Truncate => rows.clear(),
            Change::Delete => drop(rows.remove(&record.key)),
            Change::Upsert => drop(rows.insert(record.key, record.time)),
            Change::MoveFrom(former) => {
                rows.remove(&former);
                rows.insert(record.key, record.time);
            }
        }
    }
    rows
}

/// Returns the number of steps.
fn simulate(seed: u64, planted: Planted) -> Result<u64, String> {
    let world = world(seed, planted);
    let mut random = Rng::with_seed(!seed);
    for _ in 0..random.u8(0..4) {
        let life = Duration::from_millis(random.u64(0..3000));
        live(job(&world), random.u8(..3) > 0, async { sleep(life).await })?;
        check_safety(&world.state())?;
    }
    recover(&world, Duration::from_millis(random.u64(0..4000)))?;
    Ok(world.state().faults.steps)
}

async fn reach_the_end(world: &World) {
    let poll = async {
        while !is_at_end(&world.state()) {
            sleep(Duration::from_millis(500)).await;
        }
    };
    let _ = timeout(Duration::from_secs(60), poll).await;
}

/// Kills the first process at one step, with no other fault. Returns false if it ends in fewer steps.
fn crash_at(step: u64, seed: u64, planted: Planted) -> Result<bool, String> {
    let world = world(seed, planted);
    let reached = CancellationToken::new();
    world.state().faults.percent = 0;
    world.state().faults.crash = Some((step, reached.clone()));
    live(job(&world), true, reached.run_until_cancelled(reach_the_end(&world)).map(drop))?;
    world.state().faults.crash = None;
    check_safety(&world.state())?;
    recover(&world, Duration::ZERO).map(|()| reached.is_cancelled())
}

/// Returns the number of crashes.
fn crash_at_every_step(seed: u64, planted: Planted) -> Result<u64, String> {
    let mut step = 1;
    while crash_at(step, seed, planted).map_err(|failure| format!("step {step}: {failure}"))? {
        step += 1;
    }
    Ok(step - 1)
}

/// The last process outlives the faults, and must then catch up without help.
fn recover(world: &World, faults_last: Duration) -> Result<(), String> {
    live(job(world), true, async {
        sleep(faults_last).await;
        world.state().faults.percent = 0;
        reach_the_end(world).await;
    })?;
    let state = world.state();
    check_safety(&state)?;
    if !is_at_end(&state) {
        return Err("a sink has not caught up a minute after the last fault".into());
    }
    match state.stored.iter().find(|((sink, table), stored)| stored.rows != model(&state, *sink, *table)) {
        Some((lane, stored)) => Err(format!("{lane:?} holds {:?}, which is not the model's", stored.rows)),
        None => Ok(()),
    }
}

#[test]
fn through_faults_and_crashes_no_position_passes_its_data_and_every_sink_catches_up() {
    for_one_seed_in(1, |seed| simulate(seed, Planted::None));
}

#[test]
fn a_crash_at_any_one_step_loses_nothing() {
    for_one_seed_in(500, |seed| crash_at_every_step(seed, Planted::None));
}

#[test]
fn the_simulation_catches_a_position_that_moves_before_its_data_and_a_seed_replays_that() {
    let outcomes = || (0..150).map(|seed| simulate(seed, Planted::PositionMovesFirst)).collect::<Vec<_>>();
    let first = outcomes();
    let failures = first.iter().filter(|outcome| outcome.as_ref().is_err_and(|failure| failure.contains("0 times")));
    assert!(failures.count() > 30, "{first:?}");
    assert_eq!(outcomes(), first);
    let seed = (0..).find(|&seed| !world(seed, Planted::None).state().has_late_records).unwrap();
    assert!(crash_at_every_step(seed, Planted::PositionMovesFirst).unwrap_err().contains("0 times"));
}

#[test]
fn the_simulation_catches_partitions_that_are_applied_in_any_order() {
    let failures = (0..100).filter_map(|seed| simulate(seed, Planted::PartitionsHaveNoOrder).err());
    assert!(failures.filter(|failure| failure.contains("not the model's")).count() > 20);
}

#[test]
fn a_seed_takes_the_same_steps_every_time() {
    (0..50).for_each(|seed| assert_eq!(simulate(seed, Planted::None), simulate(seed, Planted::None), "seed {seed}"));
}
