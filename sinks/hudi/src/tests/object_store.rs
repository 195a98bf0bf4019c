//! A table in a bucket, where requests cost money and a lease can pass on while its holder lives.

use std::{
    ops::Range,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anabranch_api::{Error, Op, Result};
use anabranch_storage::Observer;
use serde_json::{Value, json};

use super::{Fixture, RUNTIME, Row, batch, no_faults, position, rows};
use crate::lease::lease_path;

/// Each rewrites one row of the one before, and adds two. `author` tells apart two writers' versions of a commit.
fn changes(offset: u64, author: i64) -> Vec<(Op, Row)> {
    rows(2 * offset as i64 - 1..2 * offset as i64 + 2, |_| 0, 10 * offset as i64 + author)
}

/// Writes the commits from the table's position up to `last`. Returns that position.
fn write_until(fixture: &Fixture, last: u64, author: i64, observer: Observer) -> Result<u64> {
    let (mut writer, start) = fixture.open(json!({}), 1 << 20, observer)?;
    for offset in start + 1..=last {
        writer.write(batch(&changes(offset, author)))?;
        writer.commit(&position(offset))?;
    }
    writer.close().map(|()| start)
}

/// As if the holder had stood still for a term.
fn expire_lease(fixture: &Fixture) {
    expire(fixture, "writer");
}

fn expire(fixture: &Fixture, holder: &str) {
    let storage = fixture.storage(no_faults());
    let path = lease_path(holder);
    if let Some(stored) = storage.get_if_present(&path).unwrap() {
        let mut record: Value = serde_json::from_slice(&stored).unwrap();
        record["holder"] = Value::Null;
        storage.put(&path, record.to_string()).unwrap();
    }
}

#[test]
fn a_writer_may_stand_still_before_any_write_and_make_it_after_its_successors_commits() {
    let _runtime = RUNTIME.enter();
    for version in [6, 9] {
        for still_at in 1.. {
            let config = json!({
                "hoodie.write.table.version": version, "hoodie.bucket.index.num.buckets": 1, "compaction.delta_commits": 2,
            });
            let fixture = Arc::new(Fixture::in_bucket(&format!("still-{version}-{still_at}"), config));
            let writes = AtomicUsize::new(0);
            let taken_at = Arc::new(Mutex::new(None));
            let table = fixture.clone();
            let successors_start = taken_at.clone();
            let observer = move |verb: &str, _: &str| {
                if verb == "check" && writes.load(Relaxed) >= still_at {
                    return Err(Error::unavailable("fenced"));
                }
                if matches!(verb, "write" | "delete") {
                    match writes.fetch_add(1, Relaxed) + 1 {
                        count if count < still_at => {}
                        count if count == still_at => {
                            expire_lease(&table);
                            *successors_start.lock().unwrap() = Some(write_until(&table, 5, 2, no_faults()).unwrap());
                        }
                        // The fence of a lease that has run out.
                        _ => return Err(Error::unavailable("fenced")),
                    }
                }
                Ok(())
            };
            let outcome = write_until(&fixture, 3, 1, Arc::new(observer));
            let Some(taken_at) = *taken_at.lock().unwrap() else {
                assert!(outcome.is_ok() && still_at > 20, "{outcome:?} after {still_at} writes");
                break;
            };
            let mut expected = std::collections::BTreeMap::new();
            for offset in 1..=5 {
                let author = if offset <= taken_at { 1 } else { 2 };
                expected.extend(changes(offset, author).into_iter().map(|(_, row)| (row.id, row)));
            }
            let expected = Vec::from_iter(expected.into_values());
            let case = format!("version {version}, write {still_at}");
            assert_eq!(fixture.rows(1 << 20), expected, "{case}");
            expire_lease(&fixture);
            assert_eq!(write_until(&fixture, 5, 3, no_faults()).unwrap(), 5, "{case}");
            fixture.maintain(no_faults()).unwrap();
            assert_eq!(fixture.rows(1 << 20), expected, "{case}, compacted");
        }
    }
}

#[test]
fn a_commit_that_arrives_after_a_successor_has_archived_it_is_taken_back() {
    let _runtime = RUNTIME.enter();
    let config = json!({
        "table.type": "COPY_ON_WRITE", "hoodie.bucket.index.num.buckets": 1,
        "hoodie.keep.min.commits": 2, "hoodie.keep.max.commits": 3, "hoodie.cleaner.commits.retained": 1,
    });
    let first = Fixture {
        lease_term: anabranch_api::LeaseTerm::of(Duration::from_secs(8)),
        ..Fixture::in_bucket("archived", config)
    };
    let late = Arc::new(OnceLock::new());
    let successor = first.seen_as("successor");
    let still_at = late.clone();
    let observer = move |verb: &str, path: &str| {
        if verb == "write" && path.ends_with(".commit") {
            still_at.get_or_init(|| path.to_owned());
            // A renewal that was under way may still land, which looks like life.
            assert_eq!((0..2).find_map(|_| write_until(&successor, 9, 2, no_faults()).ok()), Some(1));
            assert!(successor.storage(no_faults()).head(path)?.is_none(), "it has been archived");
        }
        if still_at.get().is_some() && path == lease_path("writer") { Err(Error::unavailable("still")) } else { Ok(()) }
    };
    assert!(write_until(&first, 1, 1, Arc::new(observer)).unwrap_err().message().contains("not been renewed"));
    assert_eq!(first.storage(no_faults()).head(late.get().unwrap()).unwrap(), None);
    assert_eq!(first.rows(1 << 20).len(), 19);
}

/// Stands still before the first write that `is_it` picks, while `successor` runs, and is fenced from then on. Without
/// `survives` it is killed right after that write.
fn standing_still(
    is_it: impl Fn(&str) -> bool + Send + Sync + 'static,
    successor: impl Fn() + Send + Sync + 'static,
    survives: bool,
) -> Observer {
    let has_woken = AtomicBool::new(false);
    Arc::new(move |verb, path| {
        let changes = matches!(verb, "write" | "delete");
        if has_woken.load(Relaxed) {
            return if changes || verb == "check" || !survives { Err(Error::unavailable("fenced")) } else { Ok(()) };
        }
        if changes && !path.contains(".locks/") && is_it(path) {
            successor();
            has_woken.store(true, Relaxed);
        }
        Ok(())
    })
}

fn with_short_timeline(name: &str, version: u32) -> Arc<Fixture> {
    let config = json!({
        "hoodie.write.table.version": version, "hoodie.bucket.index.num.buckets": 1, "compaction.delta_commits": 2,
        "hoodie.keep.min.commits": 2, "hoodie.keep.max.commits": 3, "hoodie.cleaner.commits.retained": 1,
        "hoodie.datasource.write.partitionpath.field": "day", "key-scope": "partition",
    });
    Arc::new(Fixture::in_bucket(&format!("{name}-{version}"), config))
}

/// Commits one row, in a partition of its own, so that nothing hides it and nothing rewrites it.
fn add_row(fixture: &Fixture, id: i64, observer: Observer) -> Result<()> {
    let (mut writer, offset) = fixture.open(json!({}), 1 << 20, observer)?;
    writer.write(batch(&rows(id..id + 1, |id| id, 1)))?;
    writer.commit(&position(offset + 1))
}

fn add_and_archive(fixture: &Fixture, ids: Range<i64>) {
    ids.for_each(|id| add_row(fixture, id, no_faults()).and_then(|()| fixture.maintain(no_faults())).unwrap());
}

fn ids(fixture: &Fixture) -> Vec<i64> {
    fixture.rows(1 << 20).iter().map(|row| row.id).collect()
}

#[test]
fn a_data_file_that_arrives_after_its_rollback_never_shows_though_its_writer_is_killed() {
    let _runtime = RUNTIME.enter();
    for (version, first) in [(6, 0), (9, 0), (6, 1)] {
        let fixture = with_short_timeline(&format!("late-file-{first}"), version);
        add_and_archive(&fixture, first..1);
        let table = fixture.clone();
        let successor = move || {
            expire_lease(&table);
            add_row(&table, 1, no_faults()).unwrap();
        };
        add_row(&fixture, 99, standing_still(|path| path.ends_with(".parquet"), successor, false)).unwrap_err();
        for last in 2..8 {
            add_and_archive(&fixture, last..last + 1);
            assert_eq!(ids(&fixture), Vec::from_iter(first..=last), "version {version}");
        }
    }
}

#[test]
fn the_start_of_a_commit_that_arrives_after_archiving_is_taken_back() {
    let _runtime = RUNTIME.enter();
    for state in [".requested", ".inflight"] {
        let fixture = with_short_timeline(&format!("late{state}"), 6);
        add_and_archive(&fixture, 0..1);
        let table = fixture.clone();
        let successor = move || {
            expire_lease(&table);
            add_and_archive(&table, 1..7);
        };
        add_row(&fixture, 99, standing_still(move |path| path.ends_with(state), successor, true)).unwrap_err();
        assert_eq!(ids(&fixture), Vec::from_iter(0..7), "{state}");
    }
}

#[test]
fn the_services_may_stand_still_before_any_write_and_make_it_after_their_successors() {
    let _runtime = RUNTIME.enter();
    for (version, later_rows) in [(6, 0), (6, 4), (9, 0), (9, 4)] {
        for still_at in 1.. {
            let fixture = with_short_timeline(&format!("services-{later_rows}-{still_at}"), version);
            [0, 0, 1].into_iter().for_each(|id| add_row(&fixture, id, no_faults()).unwrap());
            // An attempt that leaves its base file.
            let fails = |_: &str, path: &str| if path.ends_with(".commit") { Err(Error::failed("")) } else { Ok(()) };
            fixture.maintain(Arc::new(fails)).unwrap_err();
            let table = fixture.clone();
            let writes = Arc::new(AtomicUsize::new(0));
            let successor = move || {
                expire(&table, "services");
                table.maintain(no_faults()).unwrap();
                add_and_archive(&table, 2..2 + later_rows);
            };
            let counted = writes.clone();
            let is_it = move |_: &str| counted.fetch_add(1, Relaxed) + 1 == still_at;
            let outcome = fixture.maintain(standing_still(is_it, successor, true));
            if writes.load(Relaxed) < still_at {
                assert!(outcome.is_ok() && still_at > 10, "{outcome:?} after {still_at} writes");
                break;
            }
            let case = format!("version {version}, {later_rows} later rows, write {still_at}");
            assert_eq!(ids(&fixture), Vec::from_iter(0..2 + later_rows), "{case}");
            expire(&fixture, "services");
            add_and_archive(&fixture, 2 + later_rows..7);
            assert_eq!(ids(&fixture), Vec::from_iter(0..7), "{case}, later");
        }
    }
}

#[test]
fn the_requests_of_a_commit_grow_neither_with_the_tables_age_nor_with_its_other_partitions() {
    let _runtime = RUNTIME.enter();
    let requests_after = |commits: u64, partitions: i64| {
        let config = json!({
            "hoodie.datasource.write.partitionpath.field": "day", "hoodie.bucket.index.num.buckets": 1,
            "key-scope": "partition", "compaction.delta_commits": 0,
        });
        let fixture = Fixture::in_bucket(&format!("requests-{commits}-{partitions}"), config);
        let (mut writer, _) = fixture.open(json!({}), 1 << 20, no_faults()).unwrap();
        for offset in 1..=commits {
            writer.write(batch(&rows(0..if offset == 1 { partitions } else { 1 }, |id| id, 1))).unwrap();
            writer.commit(&position(offset)).unwrap();
        }
        writer.close().unwrap();

        let requests = Arc::new(AtomicUsize::new(0));
        let counted = requests.clone();
        let observer = move |verb: &str, path: &str| {
            // Renewals go by the clock.
            counted.fetch_add(usize::from(verb != "check" && path != lease_path("writer")), Relaxed);
            Ok(())
        };
        let (mut writer, _) = fixture.open(json!({}), 1 << 20, Arc::new(observer)).unwrap();
        writer.write(batch(&rows(0..1, |_| 0, 2))).unwrap();
        writer.commit(&position(commits + 1)).unwrap();
        requests.store(0, Relaxed);
        writer.write(batch(&rows(0..1, |_| 0, 3))).unwrap();
        writer.commit(&position(commits + 2)).unwrap();
        requests.load(Relaxed)
    };
    assert_eq!([requests_after(1, 1), requests_after(40, 1), requests_after(1, 40)], [17; 3]);
}
