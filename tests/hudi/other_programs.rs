//! Unfinished instants: ours are rolled back, and those of other programs are left as they are.

use std::collections::BTreeMap;

use super::{EAGER_SERVICES, row};
use crate::support::{lake::Lake, rows::upsert};

fn table(sink: &str) -> Lake {
    let lake = Lake::from_files("debezium-json", "", &format!("hoodie.bucket.index.num.buckets: 1, {sink}"));
    lake.load(&[upsert(row(1, "a", 0))]);
    lake
}

/// Adds empty files for an instant right after the last commit, and returns its time. We take only even times.
fn begin(lake: &Lake, suffixes: &[&str]) -> String {
    let time = (lake.instants(".deltacommit").pop().unwrap().parse::<u64>().unwrap() + 1).to_string();
    let folder = if lake.table().join(".hoodie/timeline").exists() { ".hoodie/timeline" } else { ".hoodie" };
    suffixes.iter().for_each(|suffix| lake.write(&format!("table/{folder}/{time}.{suffix}"), ""));
    time
}

fn files_of(lake: &Lake, time: &str) -> BTreeMap<String, Vec<u8>> {
    lake.files().into_iter().filter(|(path, _)| path.starts_with(".hoodie") && path.contains(time)).collect()
}

#[test]
fn a_commit_that_another_writer_begins_beside_the_job_stops_the_job_and_stays() {
    let cases = [&["deltacommit.requested"][..], &["deltacommit.requested", "deltacommit.inflight"]];
    for suffixes in cases {
        let lake = table("commit-rows: 1");
        let mut job = lake.spawn(&[]);
        lake.add(&[upsert(row(2, "a", 0))]);
        job.wait_until("a commit", || lake.ids() == [1, 2]);
        let time = begin(&lake, suffixes);
        lake.add(&[upsert(row(3, "a", 0))]);
        job.wait().assert_error(&["another writer has begun", &time, "compact --adopt"]);
        assert_eq!(files_of(&lake, &time).len(), suffixes.len());

        assert!(lake.run("compact", &["--adopt"]).assert_success().stdout.contains("removed the deltacommit"));
        lake.run_once().assert_success();
        assert_eq!(lake.ids(), [1, 2, 3]);
    }
}

#[test]
fn neither_a_run_nor_compact_touches_an_instant_of_any_action_that_is_not_ours() {
    for (suffixes, stops) in [
        (&["deltacommit.requested"][..], true),
        (&["commit.requested"], true),
        (&["replacecommit.requested", "replacecommit.inflight"], true),
        (&["logcompaction.requested"], true),
        (&["rollback.requested"], true),
        (&["rollback.requested", "rollback.inflight"], true),
        (&["restore.requested"], true),
        (&["clean.requested"], false),
        (&["clean.requested", "clean.inflight"], false),
        (&["compaction.requested"], false),
        (&["compaction.requested", "compaction.inflight"], false),
    ] {
        let lake = table("compaction.mode: synchronous");
        let time = begin(&lake, suffixes);
        lake.write(&format!("table/.hoodie/.temp/{time}/MARKERS.type"), "TIMELINE_SERVER_BASED");
        let before = files_of(&lake, &time);
        lake.add(&[upsert(row(1, "a", 1))]);
        match stops {
            true => lake.run_once().assert_error(&["another writer has begun"]),
            false => assert!(lake.run_once().assert_success().stderr.contains("compact --adopt")),
        }
        let compact = lake.run("compact", &[]);
        match suffixes {
            ["restore.requested"] => compact.assert_error(&["the restore", "finish it with the program"]),
            _ => assert!(compact.assert_success().stdout.contains("left another program's unfinished")),
        }
        assert_eq!(files_of(&lake, &time), before, "{suffixes:?}");
        assert_eq!(lake.rows(), [row(1, "a", i64::from(!stops))], "{suffixes:?}");
    }
}

#[test]
fn the_empty_commit_of_a_stopped_flink_job_is_written_past_until_it_gets_files() {
    for version in [6, 9] {
        let sink = format!("{EAGER_SERVICES}, compaction.mode: synchronous, commit-rows: 1");
        let lake = table(&format!("{sink}, hoodie.write.table.version: {version}"));
        let time = begin(&lake, &["deltacommit.requested", "deltacommit.inflight"]);
        for value in 1..=8 {
            assert!(lake.load(&[upsert(row(1, "a", value))]).stderr.contains("compact --adopt"));
        }
        assert_eq!((lake.rows(), files_of(&lake, &time).len()), (vec![row(1, "a", 8)], 2));

        let mut job = lake.spawn(&[]);
        job.wait_for_log("compact --adopt");
        lake.write(&format!("table/.hoodie/.temp/{time}/a.parquet.marker.CREATE"), "");
        lake.add(&[upsert(row(1, "a", 9))]);
        job.wait().assert_error(&["another writer has begun", "run it once more"]);
        lake.run("compact", &["--adopt", "--planned-only"]).assert_success();
        assert_eq!(files_of(&lake, &time).len(), 3);

        std::fs::remove_dir_all(lake.table().join(".hoodie/.temp").join(&time)).unwrap();
        assert!(lake.run("compact", &["--adopt"]).assert_success().stdout.contains("archived"));
        assert!(!lake.run_once().assert_success().stderr.contains("WARN"));
        assert_eq!(lake.rows(), [row(1, "a", 9)]);
    }
}

#[test]
fn a_commit_whose_markers_are_lost_is_not_removed_while_it_has_files() {
    for (version, hint) in [(6, "once more"), (9, "delete the data files")] {
        let lake = table(&format!("hoodie.write.table.version: {version}"));
        let committed = lake.data_files();
        lake.load(&[upsert(row(1, "a", 1))]);
        let time = lake.undo_last_commit();
        std::fs::remove_dir_all(lake.table().join(".hoodie/.temp").join(&time)).unwrap();
        files_of(&lake, &time).keys().for_each(|path| lake.write(&format!("table/{path}"), ""));
        lake.run("compact", &["--adopt"]).assert_error(&["cannot remove", &time, hint]);
        assert_eq!(files_of(&lake, &time).len(), 2);

        for path in lake.data_files().iter().filter(|path| !committed.contains(path)) {
            std::fs::remove_file(lake.table().join(path)).unwrap();
        }
        assert!(lake.run("compact", &["--adopt"]).assert_success().stdout.contains("removed the deltacommit"));
        assert_eq!(lake.rows(), [row(1, "a", 0)]);
    }
}

#[test]
fn our_crashed_commit_is_rolled_back_whichever_of_its_files_has_the_mark() {
    // A crash may come before the inflight file. The first releases left the request empty.
    for is_only_requested in [true, false] {
        let lake = table("");
        lake.load(&[upsert(row(1, "a", 1))]);
        let time = lake.undo_last_commit();
        match is_only_requested {
            true => std::fs::remove_file(lake.table().join(format!(".hoodie/{time}.deltacommit.inflight"))).unwrap(),
            false => lake.write(&format!("table/.hoodie/{time}.deltacommit.requested"), ""),
        }
        assert!(lake.run_once().assert_success().stderr.contains(&format!("rolled back the unfinished write {time}")));
        assert_eq!(lake.rows(), [row(1, "a", 1)]);
    }
}
