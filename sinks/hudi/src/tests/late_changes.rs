//! Changes in any order under an ordering column, with compactions and restarts between them.

use std::collections::BTreeMap;

use anabranch_api::Op;
use fastrand::Rng;
use serde_json::json;

use super::{Fixture, Row, batch, model::random_config, no_faults, position};

const TOMBSTONES: &str = ".hoodie/.anabranch/tombstones";

#[derive(Default)]
struct Key {
    row: Option<Row>,
    /// Of the row, or of its delete. 0 is none.
    rank: i64,
    delete_lost: bool,
}

/// A change, after applying it to the model.
fn change(random: &mut Rng, model: &mut BTreeMap<i64, Key>) -> (Op, Row) {
    let id = random.i64(0..16);
    let day = ["a", "b"][random.usize(0..2)].to_owned();
    let mut row = Row { id, day, rank: random.i64(1..30), text: Some(format!("text {}", random.u32(..))) };
    let key = model.entry(id).or_default();
    let op = if random.bool() { Op::Upsert } else { Op::Delete };
    // Right after a lost delete, one without a rank would pass for Kafka's tombstone.
    if op == Op::Delete && !key.delete_lost && random.bool() {
        row.rank = 0;
        key.rank = if key.row.take().is_some() { 0 } else { key.rank };
    } else if row.rank < key.rank {
        key.delete_lost = op == Op::Delete;
    } else {
        *key = Key { row: (op == Op::Upsert).then(|| row.clone()), rank: row.rank, delete_lost: false };
    }
    (op, row)
}

#[test]
fn a_change_loses_to_a_later_delete_whatever_was_compacted_between() {
    let seeds = std::env::var("ANABRANCH_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let mut config = random_config(&mut random);
        config["hoodie.datasource.write.precombine.field"] = "rank".into();
        let fixture = Fixture::new(config);
        let mut model = BTreeMap::new();
        let open = || fixture.open(json!({}), 1 << 20, no_faults()).unwrap().0;
        let mut writer = open();
        for offset in 1..=24 {
            let mut flush = || batch(&Vec::from_iter((0..5).map(|_| change(&mut random, &mut model))));
            let mut flushes = [flush(), flush()];
            flushes.iter_mut().filter(|_| seed % 2 == 0).for_each(|changes| changes.moved.clear());
            let mut crashes = random.u8(0..6) == 0;
            loop {
                let written =
                    flushes.iter().try_for_each(|changes| writer.write(changes.clone()).and_then(|()| writer.flush()));
                match written {
                    Ok(()) if !std::mem::take(&mut crashes) => break,
                    Err(error) => assert!(error.message().contains("starts again"), "seed {seed}: {error}"),
                    Ok(()) => {}
                }
                drop(writer);
                writer = open();
            }
            writer.commit(&position(offset)).unwrap();
            if random.u8(0..3) == 0 {
                fixture.maintain(no_faults()).unwrap();
            }
            let expected = Vec::from_iter(model.values().filter_map(|key| key.row.clone()));
            assert_eq!(fixture.rows(1 << 20), expected, "seed {seed}, commit {offset}, {}", fixture.config);
        }
        let files = fixture.storage(no_faults()).list(TOMBSTONES).unwrap().files;
        assert!((1..=8).contains(&files.len()), "seed {seed}: {} files", files.len());
    }
}
