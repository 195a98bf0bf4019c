//! Concurrency, requests and memory stay within their bounds.

use std::{
    collections::HashSet,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::Duration,
};

use anabranch_api::Op;
use anabranch_storage::Observer;
use serde_json::json;

use super::{Fixture, batch, no_faults, position, rows};
use crate::permits;

/// Holds each matching request for a moment, so that others can join it, and records how many were held at once.
fn overlap(is_watched: fn(&str, &str) -> bool, expected: usize) -> (Observer, impl Fn() -> usize) {
    let state = Arc::new((Mutex::new((0, 0)), Condvar::new()));
    let shared = state.clone();
    let observer = move |verb: &str, path: &str| {
        if is_watched(verb, path) {
            let (counts, changed) = &*shared;
            let mut held = counts.lock().unwrap();
            *held = (held.0 + 1, held.1.max(held.0 + 1));
            changed.notify_all();
            held = changed.wait_timeout_while(held, Duration::from_secs(30), |held| held.1 < expected).unwrap().0;
            changed.wait_timeout_while(held, Duration::from_millis(5), |held| held.1 <= expected).unwrap().0.0 -= 1;
        }
        Ok(())
    };
    (Arc::new(observer), move || state.0.lock().unwrap().1)
}

fn partitioned() -> Fixture {
    Fixture::new(json!({"hoodie.datasource.write.partitionpath.field": "day", "hoodie.bucket.index.num.buckets": 1}))
}

#[test]
fn the_task_settings_are_the_number_of_requests_at_once() {
    let writes = |verb: &str, path: &str| verb == "write" && path.contains(".log.");
    let listings = |verb: &str, path: &str| verb == "list" && path.starts_with("day");
    for (setting, is_watched) in [
        ("hoodie.sink.flush.tasks", writes as fn(&str, &str) -> bool),
        ("hoodie.context.flatmap.parallelism", listings),
    ] {
        for tasks in [1, 3] {
            let fixture = partitioned();
            let (observer, most) = overlap(is_watched, tasks);
            for (offset, observer) in [(1, no_faults()), (2, observer)] {
                let (mut writer, _) = fixture.open(json!({setting: tasks}), 1 << 20, observer).unwrap();
                writer.write(batch(&rows(0..8, |id| id, 1))).unwrap();
                writer.commit(&position(offset)).unwrap();
            }
            assert_eq!(most(), tasks, "{setting}");
        }
    }
}

#[test]
fn spare_cores_encode_files_that_are_still_stored_one_at_a_time() {
    let fixture = partitioned();
    let (one_at_a_time, most) = overlap(|verb, path| verb == "write" && path.ends_with(".parquet"), 1);
    let threads = Arc::new(Mutex::new(HashSet::new()));
    let seen = threads.clone();
    let observer = move |verb: &str, path: &str| {
        seen.lock().unwrap().extend(path.ends_with(".parquet").then(|| thread::current().id()));
        one_at_a_time(verb, path)
    };
    let (mut writer, _) = fixture.open(json!({}), 64 << 20, Arc::new(observer)).unwrap();
    writer.write(batch(&rows(0..20_000, |id| id % 40, 1))).unwrap();
    writer.commit(&position(1)).unwrap();
    assert_eq!((most(), threads.lock().unwrap().len() > 1), (1, permits::cores() > 1));
    assert_eq!(fixture.rows(1 << 20).len(), 20_000);
}

#[test]
fn a_compaction_that_writing_waits_for_uses_the_cores_that_it_has_memory_for() {
    let writes = |verb: &str, path: &str| verb == "write" && path.starts_with("day") && path.ends_with(".parquet");
    let [little, much] = [1 << 20, 16 << 20];
    // The share shrinks after the writer has opened if the job finds more tables.
    for (memory_bytes, shrunk_bytes, tasks) in
        [(little, None, 1), (much, None, permits::cores().min(2)), (much, Some(little), 1)]
    {
        let fixture = partitioned();
        let (observer, most) = overlap(writes, tasks);
        let settings = json!({"compaction.mode": "synchronous", "compaction.delta_commits": 2});
        // The first commit writes base files too, and only the second one logs.
        for (offset, observer) in [(1, no_faults()), (2, observer)] {
            let (mut writer, _) = fixture.open(settings.clone(), memory_bytes, observer).unwrap();
            shrunk_bytes.into_iter().for_each(|bytes| writer.limit_memory(bytes));
            writer.write(batch(&rows(0..8, |id| id, 1))).unwrap();
            writer.commit(&position(offset)).unwrap();
        }
        assert_eq!((most(), fixture.rows(1 << 20).len()), (tasks, 8));
    }
}

#[test]
fn with_rising_keys_a_commit_reads_no_data_file() {
    let fixture = partitioned();
    let reads = Arc::new(Mutex::new(Vec::new()));
    let seen = reads.clone();
    let observer = move |verb: &str, path: &str| {
        seen.lock().unwrap().extend((verb != "write" && path.starts_with("day")).then(|| path.to_owned()));
        Ok(())
    };
    let (mut writer, _) = fixture.open(json!({}), 1 << 20, Arc::new(observer)).unwrap();
    writer.write(batch(&rows(0..300, |id| id / 100, 1))).unwrap();
    writer.commit(&position(1)).unwrap();
    reads.lock().unwrap().clear();
    let mut changes = rows(50..250, |id| id / 100, 2);
    changes[0].0 = Op::Delete;
    writer.write(batch(&changes)).unwrap();
    writer.commit(&position(2)).unwrap();
    assert_eq!(*reads.lock().unwrap(), Vec::<String>::new());
    assert_eq!(fixture.rows(1 << 20).len(), 299);
}

#[test]
fn a_merge_whose_keys_outgrow_its_memory_gives_the_same_rows() {
    let fixture =
        Fixture::new(json!({"hoodie.bucket.index.num.buckets": 1, "hoodie.datasource.write.precombine.field": "rank"}));
    let (mut writer, _) = fixture.open(json!({}), 1 << 20, no_faults()).unwrap();
    for (rank, ids) in [(1, 0..3000), (2, 1000..5000), (3, 2500..4000)] {
        let mut changes = rows(ids, |_| 0, rank);
        changes.iter_mut().step_by(7).for_each(|(op, _)| *op = if rank == 3 { Op::Delete } else { *op });
        writer.write(batch(&changes)).unwrap();
        writer.commit(&position(rank as u64)).unwrap();
    }
    let in_one_pass = fixture.rows(1 << 30);
    assert_eq!(in_one_pass.len(), 5000 - 215);
    assert!(fixture.rows(0) == in_one_pass);
}

#[test]
fn duplicates_and_overwritten_keys_are_found_among_more_keys_than_the_memory_holds() {
    const KEYS: i64 = 10_000;
    let fixture = Fixture::new(json!({
        "hoodie.datasource.write.partitionpath.field": "day", "hoodie.bucket.index.num.buckets": 1,
    }));
    let write = |operation: &str, changes: Vec<_>| {
        let (mut writer, offset) =
            fixture.open(json!({"hoodie.datasource.write.operation": operation}), 0, no_faults())?;
        writer.write(batch(&changes)).and_then(|()| writer.commit(&position(offset + 1)))
    };
    let logs = || {
        let files = fixture.storage(no_faults()).list("day0").unwrap().files;
        files.iter().filter(|file| file.name.contains(".log.")).count()
    };
    write("bulk_insert", [rows(0..KEYS, |_| 0, 1), rows(7..8, |_| 0, 1)].concat()).unwrap();
    write("upsert", rows(8..9, |_| 0, 2)).unwrap();
    write("upsert", rows(7..8, |_| 0, 2)).unwrap();
    assert_eq!(logs(), 1, "only the key without duplicates goes to a log");

    let new_keys = || rows(KEYS..2 * KEYS, |_| 1, 1);
    let error = write("insert_overwrite", [rows(9..10, |_| 1, 1), new_keys()].concat()).unwrap_err();
    assert!(error.message().contains("the key \"9\""), "{error}");
    write("insert_overwrite", new_keys()).unwrap();
}
