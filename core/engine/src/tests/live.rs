//! Mirrors a database that is being written, through snapshots, rewrites and crashes, and verifies against it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anabranch_api::*;
use anabranch_expr::Expression;
use fastrand::Rng;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::{
    database::{Act, Database, Rows, TABLES, batch},
    harness::*,
    journal::slot,
    mirror::Mirror,
};
use crate::{read::journal::with_journal_in, *};

const KEYS: i64 = 24;
const SEGMENT_BYTES: usize = 32 << 10;
const FIRST: LaneId = LaneId { sink: 0, table: 0 };

#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    Atomic,
    /// Rows show before their commit.
    Direct,
    /// It has only the rows with an even value.
    Filtered,
    SoftDelete,
    Changelog,
}

struct Setup {
    database: Database,
    /// For each sink, its tables.
    sinks: Vec<(Way, [Mirror; TABLES])>,
    limit_bytes: u64,
    memory_limit_bytes: usize,
    sets_aside: bool,
    state: TempDir,
}

impl Setup {
    /// Each table has the even keys, and nothing fails.
    fn new(seed: u64, ways: &[Way]) -> Self {
        let slot = slot(seed, 0);
        slot.state().faults.percent = 0;
        let mirror = |way| Mirror {
            slot: slot.clone(),
            key: if way == Way::Changelog { "_sequence" } else { "id" },
            is_atomic: way != Way::Direct,
            stored: Arc::default(),
            table: Default::default(),
        };
        let sinks = ways.iter().map(|&way| (way, [(); TABLES].map(|()| mirror(way)))).collect();
        let database = Database { slot, state: Arc::default() };
        database
            .state()
            .commit((0..TABLES).flat_map(|table| (0..KEYS).step_by(2).map(move |key| (table, Act::Put(key)))));
        database.state().chunk_time = Duration::from_millis(200);
        database.state().most_acts_per_entry = 5;
        Self {
            database,
            sinks,
            limit_bytes: u64::MAX,
            memory_limit_bytes: 40_000,
            sets_aside: false,
            state: tempfile::tempdir().unwrap(),
        }
    }

    fn loaded(ways: &[Way]) -> Self {
        let setup = Self::new(1, ways);
        assert_eq!(setup.run_once(), "");
        setup
    }

    fn job(&self) -> Job {
        let table = |table: TableId| {
            let spec = TableSpec::new(&table.to_string(), &["id"]);
            let target = |(way, mirrors): &(Way, [Mirror; TABLES])| {
                let mut transform = Transform::default();
                match way {
                    Way::Filtered => transform.filters.push(Expression::parse("value % 2 = 0", &mut |_| None).unwrap()),
                    Way::SoftDelete => transform.write_as = WriteAs::SoftDelete,
                    Way::Changelog => transform.write_as = WriteAs::Changelog,
                    Way::Atomic | Way::Direct => {}
                }
                let mut spec = spec.clone();
                spec.shape.changes_rows = transform.changes_rows();
                let target = Target::new(Arc::new(mirrors[table].clone()), LaneConfig::default(), &Arc::new(spec));
                Target { transform: Arc::new(transform), ..target }
            };
            let targets = self.sinks.iter().map(target).collect();
            Arc::new(JobTable { spec: Arc::new(spec), targets, appeared_later: false })
        };
        let database = Arc::new(self.database.clone());
        let job = Job {
            state: Some(Location::parse(&FilePath(self.state.path().join("job"))).unwrap()),
            memory_limit_bytes: self.memory_limit_bytes,
            dead_letters: self.sets_aside.then(|| DeadLetterPolicy { store: database.clone(), max_percent: 100 }),
            ..scripted_job(database, self.sinks.len(), (0..TABLES).map(table).collect())
        };
        with_journal_in(job, Arc::new(self.database.slot.clone()), self.limit_bytes, SEGMENT_BYTES)
    }

    fn mirror(&self, lane: LaneId) -> &Mirror {
        &self.sinks[lane.sink].1[lane.table]
    }

    fn completeness(&self, lane: LaneId) -> Completeness {
        self.mirror(lane).stored().position.completeness()
    }

    fn commit(&self, acts: impl IntoIterator<Item = Act>) {
        self.database.state().commit(acts.into_iter().map(|act| (0, act)));
    }

    /// Commits random transactions for ever.
    async fn write(&self, seed: u64) {
        let mut random = Rng::with_seed(seed);
        loop {
            let length = if random.u8(..6) == 0 { 12 } else { random.usize(1..4) };
            self.database.state().commit_at_random(&mut random, KEYS, length);
            sleep(Duration::from_millis(70)).await;
        }
    }

    async fn while_writing<T>(&self, seed: u64, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = self.write(seed) => unreachable!(),
        }
    }

    /// The failures of `run --once`, as text.
    async fn once(&self) -> String {
        let running = tokio::spawn(run(self.job(), RunOptions { once: true, ..run_options() }));
        let failures = running.await.unwrap().err();
        failures.unwrap_or_default().iter().map(Error::to_string).collect()
    }

    fn run_once(&self) -> String {
        block_on(self.once())
    }

    fn all_lanes(&self) -> Vec<(String, String)> {
        let tables_of = |sink: usize| (0..TABLES).map(move |table| (sink.to_string(), table.to_string()));
        (0..self.sinks.len()).flat_map(tables_of).collect()
    }

    /// Every table is whole and equal to its source. An atomic one has never shown anything but a transaction's end.
    fn check(&self) -> Result<(), String> {
        let state = self.database.state();
        for (way, mirrors) in self.sinks.iter().filter(|(way, _)| *way != Way::Changelog) {
            let view = |rows: &Rows| {
                let passing =
                    rows.clone().into_iter().filter(|(_, (value, _))| *way != Way::Filtered || value % 2 == 0);
                Rows::from_iter(passing)
            };
            for (table, mirror) in mirrors.iter().enumerate() {
                let stored = mirror.stored();
                let expected = view(&state.tables[table]);
                if stored.rows() != expected || stored.position.completeness() != Completeness::Whole {
                    return Err(format!(
                        "{way:?} {table} has {:?} at {:?}, not {expected:?}",
                        stored.rows(),
                        stored.position
                    ));
                }
                let history = BTreeSet::from_iter(state.history[table].iter().map(view));
                if let Some(rows) = stored.shown.iter().find(|rows| mirror.is_atomic && !history.contains(rows)) {
                    return Err(format!("{way:?} {table} has shown {rows:?}, which the source never had"));
                }
            }
        }
        state.letters.first().map_or(Ok(()), |letter| Err(format!("a healthy record was set aside: {letter:?}")))
    }
}

async fn until(is_done: impl Fn() -> bool) {
    let poll = async {
        while !is_done() {
            sleep(Duration::from_millis(200)).await;
        }
    };
    timeout(Duration::from_secs(100), poll).await.unwrap();
}

async fn pause(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// Short processes load the tables while they are written, and sometimes rewritten. A last one must make them equal.
fn simulate(seed: u64, hides_lookup: bool) -> Result<u64, String> {
    let mut random = Rng::with_seed(!seed);
    let other = [Way::Filtered, Way::SoftDelete, Way::Changelog][random.usize(..3)];
    let mut setup = Setup::new(seed, &[Way::Atomic, Way::Direct, other]);
    setup.sets_aside = random.bool();
    setup.database.state().hides_lookup = hides_lookup;
    setup.database.slot.state().faults.percent = random.u8(..4);
    for _ in 0..random.u8(1..6) {
        let life = Duration::from_millis(random.u64(..4000));
        live(setup.job(), random.u8(..4) > 0, setup.while_writing(random.u64(..), async { sleep(life).await }))?;
        if random.bool() {
            setup.database.slot.cut_power();
        }
        if random.u8(..5) == 0 && other != Way::Changelog {
            setup.commit([Act::Rewrite { keeps_keys: false }]);
        }
    }
    setup.database.slot.state().faults.percent = 0;
    match setup.run_once() {
        failures if failures.is_empty() => setup.check().map(|()| setup.database.slot.state().faults.steps),
        failures => Err(failures),
    }
}

#[test]
fn changes_of_every_kind_during_a_snapshot_end_equal_through_crashes() {
    for_one_seed_in(83, |seed| simulate(seed, false));
}

#[test]
fn the_simulation_catches_a_changed_key_that_takes_its_values_from_the_sink() {
    assert!((0..20).any(|seed| simulate(seed, true).is_err()));
}

#[test]
fn a_bounded_run_of_a_busy_database_leaves_whole_tables_from_one_snapshot() {
    let mut lookups = 0;
    for seed in 0..4 {
        let setup = Setup::new(seed, &[Way::Atomic, Way::Direct]);
        assert_eq!(block_on(setup.while_writing(seed, setup.once())), "");
        let state = setup.database.state();
        for (table, mirror) in setup.sinks.iter().flat_map(|(_, mirrors)| mirrors.iter().enumerate()) {
            assert_eq!(mirror.stored().position.completeness(), Completeness::Whole);
            assert!(state.history[table][1..].contains(&mirror.stored().rows()), "seed {seed}");
        }
        assert_eq!(state.snapshots, [1; TABLES]);
        lookups += state.lookups;
    }
    assert!(lookups > 0);
}

#[test]
fn many_changes_of_key_during_a_snapshot_share_their_look_ups_and_their_batches() {
    let mut setup = Setup::new(1, &[Way::Atomic]);
    setup.memory_limit_bytes = 256 << 20;
    setup.commit((100..400).map(Act::Put));
    setup.database.state().chunk_time = Duration::from_millis(10);
    setup.database.state().most_acts_per_entry = 1000;
    let steps = async {
        until(|| setup.database.state().snapshots[0] == 1).await;
        setup.commit((100..400).map(|key| Act::Move { from: key, to: key + 1000 }));
        until(|| setup.completeness(FIRST) != Completeness::Loading).await;
        until(|| setup.check().is_ok()).await;
    };
    live(setup.job(), true, steps).unwrap();
    let counts = [setup.database.state().lookups, setup.mirror(FIRST).stored().batches_of_the_log];
    assert!(counts[0] > 0 && counts.iter().all(|&count| count < 10), "{counts:?}");
}

#[test]
fn a_snapshot_waits_until_the_journal_has_the_changes_before_it() {
    let setup = Setup::loaded(&[Way::Atomic]);
    let end = setup.database.state().end();
    setup.commit([Act::Rewrite { keeps_keys: false }]);
    setup.database.state().withheld_from = Some(end);
    let options = RunOptions { resync: setup.all_lanes(), ..run_options() };
    let outage = async {
        pause(200).await;
        assert_eq!(setup.database.state().snapshots, [1; TABLES]);
        setup.database.state().withheld_from = None;
        until(|| setup.check().is_ok()).await;
    };
    live_with(setup.job(), options, true, outage).unwrap();
    assert_eq!(setup.database.state().snapshots, [2; TABLES]);
}

#[test]
fn a_loaded_table_follows_the_log_while_another_still_loads() {
    let setup = Setup::new(1, &[Way::Atomic]);
    setup.database.state().commit((100..200).map(|key| (1, Act::Put(key))));
    let steps = async {
        until(|| setup.completeness(FIRST) == Completeness::Whole).await;
        setup.commit([Act::Put(99)]);
        until(|| setup.mirror(FIRST).stored().rows().contains_key(&99)).await;
        assert_eq!(setup.completeness(LaneId { sink: 0, table: 1 }), Completeness::Loading);
        until(|| setup.completeness(LaneId { sink: 0, table: 1 }) == Completeness::Whole).await;
        until(|| setup.check().is_ok()).await;
    };
    live(setup.job(), true, steps).unwrap();
}

#[test]
fn only_the_first_stream_of_a_resync_accepts_a_gap_and_each_table_is_loaded_once() {
    let setup = Setup::loaded(&[Way::Atomic]);
    let lose_a_change = |key| {
        setup.commit([Act::Delete(key)]);
        let mut state = setup.database.state();
        state.acknowledged = state.end();
    };
    lose_a_change(0);
    assert!(setup.run_once().contains("the slot has forgotten"));
    let later_gap = async {
        until(|| setup.check().is_ok()).await;
        pause(10).await;
        assert_eq!(setup.database.state().snapshots, [2; TABLES]);
        lose_a_change(2);
        setup.database.state().drops_stream = true;
        pause(10).await;
    };
    // The other table hears of the gap from the journal.
    let options = RunOptions { resync: vec![("0".into(), "0".into())], ..run_options() };
    let failure = live_with(setup.job(), options, true, later_gap).unwrap_err();
    assert!(failure.contains("the slot has forgotten"), "{failure}");
}

#[test]
fn a_changelog_passes_a_rewrite_of_columns_and_stops_at_one_of_rows_with_a_way_out() {
    let setup = Setup::loaded(&[Way::Changelog]);
    let count = || setup.mirror(FIRST).stored().table.len();
    let before = count();
    setup.commit([Act::Rewrite { keeps_keys: true }, Act::Put(1)]);
    assert_eq!((setup.run_once(), count()), (String::new(), before + 1));

    setup.commit([Act::Rewrite { keeps_keys: false }, Act::Put(3)]);
    let failure = block_on(run(setup.job(), RunOptions { once: true, ..run_options() })).unwrap_err().remove(0);
    assert!(failure.message().contains("it was rewritten"), "{failure}");
    let place = failure.hint().unwrap().rsplit("--to ").next().unwrap().trim_end_matches('`');
    block_on(seek(&setup.job(), FIRST, place, false)).unwrap();
    assert_eq!((setup.run_once(), count()), (String::new(), before + 2));
    assert_eq!(setup.database.state().snapshots, [1; TABLES]);
}

#[test]
fn a_stop_within_a_transaction_commits_none_of_it_and_holds_up_no_other_table() {
    let setup = Setup::loaded(&[Way::Atomic, Way::Direct]);
    let before = setup.mirror(FIRST).stored().rows();
    setup.database.state().commit([(1, Act::Put(1))]);
    let middle = setup.database.state().end() + 10;
    setup.commit((100..120).map(Act::Put));
    setup.database.state().withheld_from = Some(middle);
    live(setup.job(), false, pause(5)).unwrap();
    assert_eq!(setup.mirror(FIRST).stored().rows(), before);
    assert!(setup.mirror(LaneId { sink: 0, table: 1 }).stored().rows().contains_key(&1));
    assert_eq!(setup.mirror(LaneId { sink: 1, table: 0 }).stored().rows().len(), before.len() + 10);
    setup.database.state().withheld_from = None;
    assert_eq!((setup.run_once(), setup.check()), (String::new(), Ok(())));
}

#[test]
fn a_bad_record_stops_an_atomic_sink_before_its_transaction() {
    let setup = Setup::loaded(&[Way::Atomic]);
    setup.commit([Act::Put(1)]);
    let expected = setup.database.state().tables[0].clone();
    setup.mirror(FIRST).stored().refused_value = Some(setup.database.state().end() as i64 + 15);
    setup.commit((100..120).map(Act::Put));
    assert!(setup.run_once().contains("the value is refused"));
    assert_eq!(setup.mirror(FIRST).stored().rows(), expected);
}

#[test]
fn a_truncate_within_a_transaction_shows_nothing_of_that_transaction_early() {
    let setup = Setup::loaded(&[Way::Atomic, Way::Filtered]);
    let puts = |keys: std::ops::Range<i64>| keys.map(Act::Put);
    setup.commit(puts(1..2));
    setup.commit(puts(100..120).chain([Act::Truncate]).chain(puts(0..9)).chain([Act::Truncate]).chain(puts(5..8)));
    assert_eq!((setup.run_once(), setup.check()), (String::new(), Ok(())));
}

#[test]
fn a_backlog_of_large_transactions_does_not_starve_commits() {
    let setup = Setup::loaded(&[Way::Atomic]);
    (0..30).for_each(|_| setup.commit((100..140).map(Act::Put)));
    live(setup.job(), true, until(|| setup.check().is_ok())).unwrap();
    assert!(setup.mirror(FIRST).stored().shown.len() > 4);
}

#[test]
fn a_transaction_that_is_larger_than_the_journal_passes_also_across_a_kill() {
    let mut setup = Setup::loaded(&[Way::Atomic]);
    setup.limit_bytes = 4 * SEGMENT_BYTES as u64;
    let middle = setup.database.state().end() + 200;
    setup.commit((0..400).map(|number| Act::Put(number % 50)));
    setup.database.state().withheld_from = Some(middle);
    live(setup.job(), true, pause(10)).unwrap();
    assert!(setup.database.slot.state().files.len() <= 5);
    setup.database.state().withheld_from = None;
    assert_eq!((setup.run_once(), setup.check()), (String::new(), Ok(())));
    assert_eq!(setup.database.state().snapshots[0], 2);
}

#[test]
fn verify_finds_only_real_differences_in_a_busy_database_whether_or_not_the_job_runs() {
    for is_running in [false, true] {
        let setup = Setup::new(1, &[Way::Atomic, Way::Direct]);
        setup.commit([Act::Put(100), Act::Put(101)]);
        assert_eq!(setup.run_once(), "");
        setup.mirror(FIRST).stored().table.remove(&100);
        // The comparison outlasts the time for which the journal keeps what the sinks have passed.
        setup.database.state().chunk_time = Duration::from_secs(3);
        let compare = async {
            pause(1).await;
            for (sink, missing) in [(0, 1), (1, 0)] {
                let found = verify(&setup.job(), LaneId { sink, table: 0 }).await.unwrap();
                assert_eq!([found.missing, found.differences()], [missing; 2], "{found:?}");
                assert!(found.equal > 0 && found.unjudged > 0, "{found:?}");
            }
        };
        let acknowledged = setup.database.state().acknowledged;
        match is_running {
            true => live(setup.job(), true, setup.while_writing(1, compare)).unwrap(),
            false => block_on(setup.while_writing(1, compare)),
        }
        let state = setup.database.state();
        assert_eq!((state.previews == 0, state.acknowledged > acknowledged), (is_running, is_running));
    }
}

#[test]
fn a_repair_of_a_busy_database_ends_equal_once_the_job_has_caught_up() {
    for (seed, way) in (0..6).zip([Way::Atomic, Way::Direct].into_iter().cycle()) {
        let setup = Setup::new(seed, &[way]);
        setup.commit([Act::Put(100)]);
        assert_eq!(setup.run_once(), "");
        setup.mirror(FIRST).stored().table = [(200, batch([(200, Some(0), Some(0))]))].into();
        let found = block_on(setup.while_writing(seed, repair(&setup.job(), FIRST))).unwrap();
        assert!(found.missing > 0 && found.extra == 1 && found.repairable == found.differences(), "{found:?}");
        let after = block_on(verify(&setup.job(), FIRST)).unwrap();
        assert!(after.differences() == 0 && after.limits[0].contains("not whole yet"), "{after:?}");
        assert_eq!((setup.run_once(), setup.check()), (String::new(), Ok(())), "seed {seed}");
    }
}

#[test]
fn commands_refuse_a_table_that_is_loading_or_has_a_rewrite_in_flight() {
    let setup = Setup::new(1, &[Way::Direct]);
    live(setup.job(), true, async { sleep(Duration::from_millis(700)).await }).unwrap();
    let job = setup.job();
    let refusals = [
        block_on(verify(&job, FIRST)).unwrap_err(),
        block_on(seek(&job, FIRST, "latest", false)).unwrap_err(),
        block_on(replay(&job, FIRST, &setup.database, BTreeSet::new())).unwrap_err(),
    ];
    let is_clear = |error: &Error| ["has not finished", "not whole yet"].iter().any(|it| error.message().contains(it));
    assert!(refusals.iter().all(is_clear), "{refusals:?}");

    assert_eq!(setup.run_once(), "");
    setup.commit([Act::Rewrite { keeps_keys: true }]);
    assert!(block_on(repair(&job, FIRST)).unwrap_err().message().contains("it was rewritten"));
    assert_eq!(setup.run_once(), "");
    assert_eq!(block_on(verify(&job, FIRST)).unwrap().equal, KEYS as u64 / 2);
}

#[test]
fn a_dead_letter_of_a_snapshot_is_left_to_a_repair() {
    let mut setup = Setup::new(1, &[Way::Atomic]);
    setup.sets_aside = true;
    setup.mirror(FIRST).stored().refused_value = Some(3);
    assert_eq!(setup.run_once(), "");
    setup.mirror(FIRST).stored().refused_value = None;
    let record = setup.database.state().letters.remove(0).record;
    let left = block_on(replay(&setup.job(), FIRST, &setup.database, [record.clone()].into())).unwrap().left;
    assert!(left[&record].contains("a row of a snapshot; `verify --repair`"), "{left:?}");
    assert_eq!(block_on(repair(&setup.job(), FIRST)).unwrap().repairable, 1);
    assert_eq!(setup.mirror(FIRST).stored().rows(), setup.database.state().tables[0]);
}

#[test]
fn the_lag_has_a_time_and_is_zero_for_a_table_without_new_changes() {
    let setup = Setup::loaded(&[Way::Atomic]);
    let positions = setup.sinks[0].1.each_ref().map(|mirror| mirror.stored().position.clone());
    setup.commit([Act::Put(1), Act::Put(3)]);
    setup.mirror(FIRST).stored().refused_value = Some(setup.database.state().end() as i64 - 2);
    assert!(setup.run_once().contains("the value is refused"));
    let job = setup.job();
    let [behind, idle] =
        [0, 1].map(|table| block_on(job.source.lag(&job.tables[table].spec, &positions[table])).unwrap());
    assert!(behind.records == Some(2) && behind.time >= Some(Duration::from_secs(3600)), "{behind:?}");
    assert_eq!((idle.records, idle.time), (Some(0), Some(Duration::ZERO)));
}
