//! Random operations, services and crashes, against a plain map.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use anabranch_api::{Error, Op, Result};
use anabranch_storage::Observer;
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Fixture, Row, batch, no_faults, position};
use crate::checkpoint;

const SEEDS: u64 = 16;
const STEPS: usize = 24;
const CRASH: &str = "injected crash";

type Model = BTreeMap<i64, Row>;

/// Fails every request from the given one on, as if the process had died there.
fn crash_after(requests: i64) -> Observer {
    let left = AtomicI64::new(requests);
    Arc::new(move |verb, _| match left.fetch_sub(i64::from(verb == "write" || verb == "delete"), Relaxed) {
        ..=0 => Err(Error::failed(CRASH)),
        _ => Ok(()),
    })
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

pub(super) fn random_config(random: &mut Rng) -> Value {
    let mut config = json!({
        "table.type": pick(random, &["MERGE_ON_READ", "MERGE_ON_READ", "COPY_ON_WRITE"]),
        "hoodie.write.table.version": pick(random, &[6, 9]),
        "index.type": pick(random, &["BUCKET", "BUCKET", "SIMPLE"]),
        "hoodie.bucket.index.num.buckets": random.u32(1..3),
        "hoodie.parquet.small.file.limit": pick(random, &["0", "1mb"]),
        "hoodie.sink.flush.tasks": random.u32(1..3),
        "compaction.mode": pick(random, &["synchronous", "asynchronous"]),
        "compaction.delta_commits": random.u32(1..4),
        "hoodie.cleaner.commits.retained": 1,
        "hoodie.keep.min.commits": 2,
        "hoodie.keep.max.commits": 3,
    });
    if random.bool() {
        config["hoodie.datasource.write.partitionpath.field"] = "day".into();
    }
    if random.bool() {
        config["hoodie.datasource.write.precombine.field"] = "rank".into();
    }
    config
}

struct Run {
    random: Rng,
    fixture: Fixture,
    is_ordered: bool,
    is_partitioned: bool,
    model: Model,
    offset: u64,
}

impl Run {
    /// A change, after applying it to `model`. Deletes carry no rank.
    fn change(&mut self, model: &mut Model, operation: &str) -> (Op, Row) {
        let random = &mut self.random;
        let id = random.i64(0..24);
        let day = pick(random, &["a", "b", "c"]).to_owned();
        let mut row = Row { id, day, rank: random.i64(1..50), text: Some(format!("text {}", random.u32(..))) };
        let stored = model.get(&id).cloned();
        match (operation, random.u8(0..8)) {
            ("insert", _) => drop(model.entry(id).or_insert(row.clone())),
            ("delete", _) | (_, 0 | 1) => {
                model.remove(&id);
                return (if operation == "delete" { Op::Upsert } else { Op::Delete }, Row { rank: 0, ..row });
            }
            _ if self.is_ordered && stored.as_ref().is_some_and(|stored| row.rank < stored.rank) => {}
            (_, 2 | 3) if stored.is_some() => {
                row.text = None;
                model.insert(id, Row { text: stored.and_then(|stored| stored.text), ..row.clone() });
            }
            _ => drop(model.insert(id, row.clone())),
        }
        (Op::Upsert, row)
    }

    /// One writer's life. `states` gets the model for each offset that it tries to commit.
    fn write(&mut self, observer: Observer, states: &mut BTreeMap<u64, Model>) -> Result<()> {
        let mut operations = vec!["upsert", "upsert", "upsert", "upsert", "insert", "insert_overwrite_table"];
        operations.extend((self.offset > 0).then_some("delete"));
        operations.extend((self.offset > 0 && self.is_partitioned).then_some("delete_partitions"));
        let operation = pick(&mut self.random, &operations);
        let is_one_commit = operation.contains('_');
        let overrides = json!({"hoodie.datasource.write.operation": operation, "hoodie.insert.dup.policy": "DROP"});
        // Without memory, no hashes are cached.
        let (mut writer, _) = self.fixture.open(overrides, pick(&mut self.random, &[0, 1 << 20]), observer)?;
        let mut model = if operation == "insert_overwrite_table" { Model::new() } else { self.model.clone() };
        for offset in (self.offset + 1..).take(if is_one_commit { 1 } else { self.random.usize(1..5) }) {
            for _ in 0..self.random.usize(1..4) {
                let changes: Vec<_> = if operation == "delete_partitions" {
                    let day = pick(&mut self.random, &["a", "b"]).to_owned();
                    model.retain(|_, row| row.day != day);
                    vec![(Op::Upsert, Row { id: 0, day, rank: 1, text: Some(String::new()) })]
                } else {
                    (0..self.random.usize(1..12)).map(|_| self.change(&mut model, operation)).collect()
                };
                writer.write(batch(&changes))?;
                if self.random.bool() {
                    writer.flush()?;
                }
            }
            states.insert(offset, model.clone());
            writer.commit(&position(offset))?;
            // As `anabranch compact` does beside a running job.
            if self.random.u8(0..4) == 0 {
                self.fixture.maintain(no_faults())?;
            }
        }
        writer.close()
    }

    fn step(&mut self) -> Result<()> {
        let observer = if self.random.bool() { crash_after(self.random.i64(1..45)) } else { no_faults() };
        let mut states = BTreeMap::from([(self.offset, self.model.clone())]);
        let is_maintenance = self.offset > 0 && self.random.u8(0..4) == 0;
        let outcome = if is_maintenance { self.fixture.maintain(observer) } else { self.write(observer, &mut states) };
        outcome.or_else(|error| {
            if [CRASH, "starts again"].iter().any(|text| error.message().contains(text)) { Ok(()) } else { Err(error) }
        })?;

        // Read first, while what the crash left is still there.
        let rows = self.fixture.rows(1 << 20);
        let storage = self.fixture.storage(no_faults());
        self.offset = checkpoint::stored_position(&storage, &self.fixture.settings(json!({})))?
            .offset(&super::split())
            .unwrap_or(0);
        self.model = states.remove(&self.offset).ok_or_else(|| Error::failed("a position that was never committed"))?;
        if rows.iter().eq(self.model.values()) {
            return Ok(());
        }
        Err(Error::failed(format!("the table has {rows:?}\ninstead of {:?}", self.model.values())))
    }
}

#[test]
fn the_table_always_holds_the_models_rows_as_of_its_position() {
    let seeds = std::env::var("ANABRANCH_TEST_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let config = random_config(&mut random);
        let has = |key| config.get(format!("hoodie.datasource.write.{key}.field")).is_some();
        let is_ordered = has("precombine");
        let is_partitioned = has("partitionpath");
        let mut run =
            Run { random, fixture: Fixture::new(config), is_ordered, is_partitioned, model: Model::new(), offset: 0 };
        for step in 0..STEPS {
            run.step().unwrap_or_else(|error| panic!("seed {seed}, step {step}, {}: {error}", run.fixture.config));
        }
    }
}
