//! The key index finds each row's partition at a cost that follows the change, and is never trusted when outdated.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anabranch_api::{ErrorKind, Op, Result};
use anabranch_client_hudi::format::names::PARTITION_MARKER;
use anabranch_storage::{FileInfo, Observer, join};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Fixture, RUNTIME, Row, batch, no_faults, position, rows};
use crate::table::key_index::MANIFEST_KEY;

const FOLDER: &str = ".hoodie/.anabranch/keys";

fn by_day(name: &str, more: Value) -> Fixture {
    let mut config = json!({
        "hoodie.datasource.write.partitionpath.field": "day",
        "hoodie.bucket.index.num.buckets": 1,
        "compaction.delta_commits": 0,
    });
    config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let _runtime = RUNTIME.enter();
    Fixture::in_bucket(name, config)
}

impl Fixture {
    /// One run with one commit. Returns the verb and the path of each request.
    fn run(&self, overrides: Value, changes: &[(Op, Row)]) -> Result<Vec<(String, String)>> {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let observer: Observer = Arc::new(move |verb, path| {
            seen.lock().unwrap().push((verb.to_owned(), path.to_owned()));
            Ok(())
        });
        let (mut writer, offset) = self.open(overrides, 1 << 20, observer)?;
        writer.write(batch(changes))?;
        writer.commit(&position(offset + 1))?;
        writer.close()?;
        Ok(requests.lock().unwrap().clone())
    }

    fn upsert(&self, changes: &[(Op, Row)]) -> Vec<(String, String)> {
        self.run(json!({}), changes).unwrap()
    }

    fn runs(&self) -> Vec<FileInfo> {
        self.storage(no_faults()).list(FOLDER).unwrap().files
    }

    fn days_of(&self, id: i64) -> Vec<String> {
        self.rows(1 << 20).into_iter().filter(|row| row.id == id).map(|row| row.day).collect()
    }

    /// Changes the extra metadata of the last commit, and returns it as it was.
    fn edit_last_commit(&self, edit: impl FnOnce(&mut Value)) -> Value {
        let storage = self.storage(no_faults());
        let names = storage.list(".hoodie").unwrap().files.into_iter().map(|file| file.name);
        let path = join(".hoodie", &names.filter(|name| name.ends_with(".deltacommit")).max().unwrap());
        let mut commit: Value = serde_json::from_slice(&storage.get(&path).unwrap()).unwrap();
        let before = commit["extraMetadata"].clone();
        edit(&mut commit["extraMetadata"]);
        storage.put(&path, commit.to_string()).unwrap();
        before
    }
}

fn data_reads(requests: &[(String, String)]) -> usize {
    let is_data = |path: &str| path.starts_with("day") && !path.ends_with(PARTITION_MARKER);
    requests.iter().filter(|(verb, path)| verb == "read" && is_data(path)).count()
}

#[test]
fn a_run_that_moves_one_row_makes_as_many_requests_at_ten_times_the_partitions() {
    for operation in ["upsert", "bulk_insert"] {
        for index in ["BUCKET", "SIMPLE"] {
            let requests = [5, 50].map(|days| {
                let fixture = by_day("requests", json!({"index.type": index}));
                let load = rows(1000..1000 + 4 * days, |id| id % days, 1);
                fixture.run(json!({"hoodie.datasource.write.operation": operation}), &load).unwrap();
                let requests = fixture.upsert(&rows(1002..1003, |_| 3, 2));
                assert_eq!(fixture.days_of(1002), ["day3"]);
                requests.len()
            });
            assert_eq!(requests[0], requests[1], "{operation}, {index}");
        }
    }
}

#[test]
fn an_object_store_lists_all_partitions_at_once() {
    let requests = [5, 50].map(|days| {
        let fixture = by_day("listing", json!({"compaction.delta_commits": 2}));
        fixture.upsert(&rows(0..days, |id| id, 1));
        let requests = fixture.upsert(&rows(0..1, |id| id, 2));
        assert!(requests.iter().any(|(_, path)| path.ends_with(".compaction.requested")));
        assert_eq!(fixture.rows(1 << 20).len() as i64, days);
        requests.len()
    });
    assert_eq!(requests[0], requests[1]);
}

#[test]
fn rising_keys_get_no_entries_until_their_ranges_meet() {
    let fixture = by_day("rising", json!({}));
    let index_bytes = || fixture.runs().iter().map(|run| run.size).sum::<u64>();
    fixture.upsert(&rows(0..3000, |id| id / 1000, 1));
    let mut changes = rows(500..3500, |id| id / 1000, 2);
    changes[0].0 = Op::Delete;
    assert_eq!(data_reads(&fixture.upsert(&changes)), 0);
    assert!(index_bytes() < 1000);

    // Only the partition that the row leaves is read, and only once.
    let requests = fixture.upsert(&rows(1500..1501, |_| 3, 3));
    assert!(data_reads(&requests) > 0);
    assert!(requests.iter().all(|(_, path)| !path.starts_with("day0") && !path.starts_with("day2")));
    assert!(index_bytes() > 8000);
    assert_eq!(data_reads(&fixture.upsert(&rows(1400..1401, |_| 3, 4))), 0);
    assert_eq!([1400, 1500].map(|id| fixture.days_of(id)), [["day3"], ["day3"]]);
}

#[test]
fn rows_move_rightly_among_more_keys_than_the_memory_holds() {
    const KEYS: i64 = 30_000;
    let fixture = by_day("many", json!({}));
    let mut random = Rng::with_seed(1);
    let mut model = BTreeMap::new();
    // The large steps make several runs. The last ones move so many rows out of one partition that it is hashed again.
    for (step, count) in (1..).zip([KEYS, 10, 5000, 100, 100, 4000, 10, 4000]) {
        let (mut writer, _) = fixture.open(json!({}), 0, no_faults()).unwrap();
        let mut changes = rows(0..count, |_| 0, step);
        for (op, row) in &mut changes {
            if step > 1 {
                row.id = random.i64(0..KEYS / 10) * if step > 5 { 10 } else { random.i64(1..12) };
                *op = if random.u8(0..8) == 0 { Op::Delete } else { Op::Upsert };
            }
            row.day = format!("day{}", if step > 1 { random.i64(1..10) } else { row.id % 10 });
            match op {
                Op::Delete => model.remove(&row.id),
                _ => model.insert(row.id, row.clone()),
            };
        }
        for part in changes.chunks(changes.len() / 2) {
            writer.write(batch(part)).and_then(|()| writer.flush()).unwrap();
        }
        writer.commit(&position(step as u64)).unwrap();
        assert!(fixture.runs().len() <= 3);
    }
    assert!(fixture.rows(1 << 20).iter().eq(model.values()));
}

#[test]
fn a_flush_that_overfills_the_buffer_leaves_evenly_filled_pages() {
    let fixture = by_day("even", json!({}));
    fixture.upsert(&rows(0..20_000, |id| id % 2, 1));
    let bytes: u64 = fixture.runs().iter().map(|run| run.size).sum();
    assert!(bytes < 190_000, "{bytes}");
}

#[test]
fn the_entries_of_keys_that_have_gone_are_dropped() {
    let fixture = by_day("churn", json!({"table.type": "COPY_ON_WRITE"}));
    let mut most_bytes = 0;
    for round in 0..8 {
        // Each round replaces all keys, with others that lie between them.
        let of_round = |round, op| {
            let changes = rows(0..2400, |id| id % 2, 1).into_iter();
            changes.map(move |(_, row)| (op, Row { id: 100_000 + row.id * 10 + round, ..row }))
        };
        fixture.upsert(&Vec::from_iter(of_round(round - 1, Op::Delete).chain(of_round(round, Op::Upsert))));
        most_bytes = most_bytes.max(fixture.runs().iter().map(|run| run.size).sum());
    }
    assert_eq!(fixture.rows(1 << 20).len(), 2400);
    assert!(most_bytes < 3 * 2400 * 8, "{most_bytes}");
}

#[test]
fn a_commit_of_a_program_that_keeps_no_index_ends_it() {
    // That program may leave the entry out, as 0.1.0 does, or repeat the one before.
    for repeats in [false, true] {
        let fixture = by_day("outdated", json!({}));
        let storage = fixture.storage(no_faults());
        fixture.upsert(&rows(10..20, |id| id % 2, 1));
        let manifest = fixture.edit_last_commit(|_| {})[MANIFEST_KEY].clone();
        let path = join(FOLDER, &fixture.runs()[0].name);
        let run = storage.get(&path).unwrap();
        fixture.upsert(&rows(20..21, |_| 0, 1));
        storage.put(&path, run).unwrap();
        fixture.edit_last_commit(|extra| match repeats {
            true => extra[MANIFEST_KEY] = manifest,
            false => drop(extra.as_object_mut().unwrap().remove(MANIFEST_KEY)),
        });

        fixture.upsert(&rows(20..21, |_| 1, 2));
        assert_eq!(fixture.days_of(20), ["day1"]);
        assert_eq!(fixture.runs().len(), 1);
    }
}

#[test]
fn a_later_commit_with_an_earlier_instant_ends_the_index() {
    let fixture = by_day("earlier", json!({}));
    let storage = fixture.storage(no_faults());
    fixture.upsert(&rows(10..20, |id| id % 2, 1));
    assert_eq!(data_reads(&fixture.upsert(&rows(14..15, |_| 1, 2))), 0);
    storage.put(".hoodie/20200101000000000.deltacommit", "{}").unwrap();
    assert!(data_reads(&fixture.upsert(&rows(16..17, |_| 1, 2))) > 0);
    assert_eq!(data_reads(&fixture.upsert(&rows(18..19, |_| 1, 2))), 0);
}

#[test]
fn archiving_keeps_a_later_commit_with_an_earlier_instant_until_the_writer_has_seen_it() {
    const FOREIGN: &str = ".hoodie/20200101000000000.deltacommit";
    let retention =
        json!({"hoodie.cleaner.commits.retained": 1, "hoodie.keep.min.commits": 2, "hoodie.keep.max.commits": 3});
    let fixture = by_day("archived", retention);
    let storage = fixture.storage(no_faults());
    (1..6).for_each(|version| drop(fixture.upsert(&rows(10..20, |id| id % 2, version))));
    storage.put(FOREIGN, "{}").unwrap();
    fixture.maintain(no_faults()).unwrap();
    assert!(data_reads(&fixture.upsert(&rows(16..17, |_| 1, 6))) > 0);
    fixture.maintain(no_faults()).unwrap();
    assert!(storage.get_if_present(FOREIGN).unwrap().is_none());
}

#[test]
fn a_commit_that_another_program_has_archived_at_once_ends_the_index() {
    let fixture = by_day("hidden", json!({}));
    let storage = fixture.storage(no_faults());
    let archive = |name| storage.put(&format!(".hoodie/archived/.commits_.archive.{name}"), "").unwrap();
    fixture.upsert(&rows(10..20, |id| id % 2, 1));
    archive("1_0-0-0");
    assert_eq!(data_reads(&fixture.upsert(&rows(14..15, |_| 1, 2))), 0);

    // The last commit names an index that lacks the key 20, as if that row had come from the other program.
    let run = fixture.runs().remove(0).name;
    let bytes = storage.get(&join(FOLDER, &run)).unwrap();
    let runs = serde_json::from_str::<Value>(fixture.edit_last_commit(|_| {})[MANIFEST_KEY].as_str().unwrap());
    let runs = runs.unwrap()["runs"].take();
    fixture.upsert(&rows(20..21, |_| 0, 1));
    storage.put(&join(FOLDER, &run), bytes).unwrap();
    fixture.edit_last_commit(|extra| {
        let mut manifest: Value = serde_json::from_str(extra[MANIFEST_KEY].as_str().unwrap()).unwrap();
        manifest["runs"] = runs;
        extra[MANIFEST_KEY] = manifest.to_string().into();
    });
    archive("2_1-0-1");

    fixture.upsert(&rows(20..21, |_| 1, 2));
    assert_eq!(fixture.days_of(20), ["day1"]);
    assert_eq!(data_reads(&fixture.upsert(&rows(16..17, |_| 1, 2))), 0);
}

#[test]
fn a_missing_or_damaged_run_is_made_again() {
    let damages: [fn(&mut Vec<u8>); 4] =
        [Vec::clear, |bytes| bytes.truncate(bytes.len() - 1), |bytes| bytes[20] ^= 1, |bytes| bytes[..4096].fill(0)];
    for damage in damages {
        let fixture = by_day("damaged", json!({}));
        let storage = fixture.storage(no_faults());
        fixture.upsert(&rows(10..20, |id| id % 2, 1));
        let path = join(FOLDER, &fixture.runs()[0].name);
        let mut bytes = storage.get(&path).unwrap().to_vec();
        damage(&mut bytes);
        if bytes.is_empty() { storage.delete(&path) } else { storage.put(&path, bytes) }.unwrap();

        let moved = rows(14..15, |_| 1, 2);
        if let Err(error) = fixture.run(json!({}), &moved) {
            assert_eq!(*error.kind(), ErrorKind::Unavailable, "{error}");
            fixture.upsert(&moved);
        }
        assert_eq!(fixture.days_of(14), ["day1"]);
        assert_eq!(data_reads(&fixture.upsert(&rows(16..17, |_| 1, 2))), 0);
    }
}
