//! When flushes happen, and what each leaves in the table.

use std::{collections::BTreeMap, time::Duration};

use anabranch_api::{Op, TableChange};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Change, Rig, batch, position, seeds};

/// The triggers, as plainly as they can be said.
#[derive(Default)]
struct Model {
    max_bytes: usize,
    max_rows: usize,
    interval: Duration,
    ignores_nulls: bool,
    waiting: Vec<Change>,
    since: Option<Instant>,
    flushes: Vec<Instant>,
    table: BTreeMap<i64, [Option<String>; 2]>,
}

impl Model {
    fn write(&mut self, change: &Change) {
        self.waiting.push(change.clone());
        self.since.get_or_insert_with(Instant::now);
        let bytes: usize = self.waiting.iter().map(|change| self.size(change)).sum();
        if (1..=self.waiting.len()).contains(&self.max_rows) || (1..=bytes).contains(&self.max_bytes) {
            self.flush(Instant::now());
        }
    }

    /// A cell has 24 bytes of its own, the key and the family's name. Then come the qualifier and the value.
    fn size(&self, change: &Change) -> usize {
        let stored = change.values.iter().filter(|value| value.is_some() || !self.ignores_nulls);
        let cells = stored.map(|value| 33 + 1 + value.as_ref().map_or("null".len(), String::len));
        if change.op == Op::Delete { 33 } else { cells.sum::<usize>().max(33) }
    }

    fn pass_time(&mut self) {
        let due = self.since.filter(|_| !self.interval.is_zero()).map(|since| since + self.interval);
        due.filter(|due| *due <= Instant::now()).inspect(|&due| self.flush(due));
    }

    fn flush(&mut self, at: Instant) {
        self.flushes.extend(self.since.take().map(|_| at));
        for Change { op, id, values, .. } in self.waiting.drain(..) {
            if op == Op::Delete {
                self.table.remove(&id);
                continue;
            }
            for (stored, value) in self.table.entry(id).or_default().iter_mut().zip(values) {
                *stored = value.or(stored.take().filter(|_| self.ignores_nulls));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn flushes_come_when_the_model_says_and_leave_its_rows() {
    for seed in seeds() {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pick = |choices: [usize; 3]| choices[random.usize(..3)];
        // An odd interval and even pauses, so that the timer never ties with a write.
        let max_bytes = pick([0, 300, 2000]);
        let max_rows = pick([0, 1, 7]);
        let interval_ms = pick([0, 51, 1001]);
        let interval = Duration::from_millis(interval_ms as u64);
        let ignores_nulls = random.bool();
        let mut model = Model { max_bytes, max_rows, interval, ignores_nulls, ..Model::default() };
        let rig = Rig::new(
            seed,
            json!({
                "sink.buffer-flush.max-size": max_bytes, "sink.buffer-flush.max-rows": max_rows,
                "sink.buffer-flush.interval": interval_ms, "sink.parallelism": random.u32(1..5),
                "sink.ignore-null-value": ignores_nulls, "deleted-values.max-size": 0,
            }),
        );
        let mut writer = rig.open().await.writer;
        for step in 0..40 {
            match random.u8(..12) {
                0 => {
                    writer.commit(position(step)).await.unwrap();
                    model.flush(Instant::now());
                }
                1 => {
                    writer.spill().await.unwrap();
                    model.flush(Instant::now());
                    assert_eq!(writer.buffered_bytes(), 0);
                }
                _ => {
                    let mut change = |_| Change {
                        op: if random.u8(..4) == 0 { Op::Delete } else { Op::Upsert },
                        id: random.i64(0..5),
                        values: [(); 2]
                            .map(|()| random.bool().then(|| format!("{step}{}", "x".repeat(random.usize(..40))))),
                        is_unchanged: false,
                        is_moved: false,
                    };
                    let changes: Vec<_> = (0..1 + step % 9).map(&mut change).collect();
                    writer.write(batch(&changes)).await.unwrap();
                    changes.iter().for_each(|change| model.write(change));
                    assert!(model.waiting.is_empty() || writer.buffered_bytes() > 0);
                }
            }
            sleep(Duration::from_millis([20, 20, 40, 600][random.usize(..4)])).await;
            model.pass_time();
            assert_eq!(rig.hbase.rows(), model.table, "seed {seed}, step {step}");
        }
        writer.close().await.unwrap();
        model.flush(Instant::now());
        assert_eq!(rig.hbase.rows(), model.table, "seed {seed}");
        // A flush may take two calls, which share its timestamp.
        let flushes: BTreeMap<_, _> =
            rig.hbase.inner().calls.iter().rev().map(|&(at, timestamp)| (timestamp, at)).collect();
        assert_eq!(flushes.into_values().collect::<Vec<_>>(), model.flushes, "seed {seed}");
    }
}

fn distinct(count: i64) -> Vec<Change> {
    (0..count).map(|id| Change::key_only(Op::Upsert, id)).collect()
}

#[tokio::test(start_paused = true)]
async fn as_many_flushes_overlap_as_parallelism_allows() {
    for parallelism in [1, 3, 12] {
        let rig = Rig::new(1, json!({"sink.buffer-flush.max-rows": 1, "sink.parallelism": parallelism}));
        rig.hbase.inner().max_delay_ms = 1000;
        let mut writer = rig.open().await.writer;
        writer.write(batch(&distinct(50))).await.unwrap();
        writer.commit(position(50)).await.unwrap();
        assert_eq!((rig.hbase.rows().len(), rig.hbase.inner().most_under_way), (50, parallelism));
    }
}

#[tokio::test(start_paused = true)]
async fn timestamps_do_not_run_away_from_the_clock() {
    let rig = Rig::new(1, json!({"sink.buffer-flush.max-rows": 1}));
    let began = Instant::now();
    let mut writer = rig.open().await.writer;
    writer.write(batch(&distinct(2000))).await.unwrap();
    writer.commit(position(2000)).await.unwrap();
    let calls = rig.hbase.inner().calls.clone();
    let ahead_ms = calls[1999].1 - calls[0].1 - began.elapsed().as_millis() as i64;
    assert!((0..=200).contains(&ahead_ms), "{ahead_ms}");
}

#[tokio::test(start_paused = true)]
async fn a_failed_flush_reaches_an_idle_lane_and_no_commit_passes_it() {
    let rig = Rig::new(1, json!({}));
    rig.hbase.inner().failure_percent = 100;
    let mut writer = rig.open().await.writer;
    writer.write(batch(&distinct(1))).await.unwrap();
    assert_eq!(writer.failure().await.message(), "injected");
    rig.hbase.inner().failure_percent = 0;
    assert!(writer.commit(position(1)).await.is_err());
    assert!(rig.open().await.position.position().cursors.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_dropped_column_loses_its_cells_and_no_row_goes_with_them() {
    let rig = Rig::new(1, json!({"sink.ignore-null-value": true}));
    let mut writer = rig.open().await.writer;
    let a = Some("a".to_owned());
    let b = Some("b".to_owned());
    let row = |id, values| Change { values, ..Change::key_only(Op::Upsert, id) };
    writer.write(batch(&[row(1, [a.clone(), b.clone()]), row(2, [None, b])])).await.unwrap();
    assert!(writer.alter(&TableChange::ColumnDropped { name: "b".into() }).await.unwrap());
    assert_eq!(rig.hbase.rows(), BTreeMap::from([(1, [a, None]), (2, [None, None])]));
    drop(writer);
    assert!(rig.open().await.schema.unwrap().index_of("b").is_err());
}
