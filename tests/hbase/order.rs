//! Deletes, versions and timestamps.

use super::{CREATING, TYPED, Way, gone, key, on_both_transports, put, row};
use crate::support::{hbase::hex, process::Signal};

on_both_transports!(
    a_key_ends_at_its_last_change_in_one_flush_and_across_flushes,
    a_delete_leaves_other_writers_cells_unless_told_otherwise,
    a_replay_beats_what_a_killed_writer_with_a_faster_clock_left,
);

pub(super) fn a_key_ends_at_its_last_change_in_one_flush_and_across_flushes(way: &Way) {
    let job = way.job(TYPED, "family: d, sink.parallelism: 16");
    job.table.run("create d:VERSIONS=5");
    let mut expected = Vec::new();
    for (base, max_rows) in [(0, 1000), (10, 1), (20, 2)] {
        let [a, b, c] = [1, 2, 3].map(|id| base + id);
        for version in ["old", "older"] {
            [a, b].iter().for_each(|&id| drop(job.table.run(&format!("put {} d:text {}", key(id), hex(version)))));
        }
        job.add(&[gone(a), put(a, "back"), put(b, "1"), put(b, "2"), gone(b)]);
        job.add(&(0..50).flat_map(|round| [gone(c), put(c, &round.to_string())]).collect::<Vec<_>>());
        job.run_with(&format!("sink.buffer-flush.max-rows={max_rows}")).assert_success();
        expected.extend([row(a, "back"), row(c, "49")]);
        job.assert_rows(&expected);
    }
    job.table.run("flush");
    job.assert_rows(&expected);
}

fn a_delete_leaves_other_writers_cells_unless_told_otherwise(way: &Way) {
    let job = way.job(TYPED, "family: d");
    job.table.run("create d,x");
    job.load(&[put(1, "a"), put(2, "b")]);
    for (id, column) in [(1, "d:theirs"), (2, "d:theirs"), (2, "x:theirs")] {
        job.table.run(&format!("put {} {column} 01 1000", key(id)));
    }
    job.load(&[gone(1)]);
    job.add(&[gone(2)]);
    job.run_with("delete-scope=families").assert_success();
    assert_eq!(job.table.lines(), [format!("{} d:theirs 01", key(1)), format!("{} x:theirs 01", key(2))]);
    assert!(job.read("s", "t").is_empty());
}

/// To the next writer, a clock that was an hour fast is a clock that has stepped back.
fn a_replay_beats_what_a_killed_writer_with_a_faster_clock_left(way: &Way) {
    let job = way.job(TYPED, &format!("{CREATING}, sink.buffer-flush.max-rows: 1, commit-interval: 0"));
    job.load(&[put(1, "a"), put(2, "a")]);
    let content = job.checkpoint();
    let ahead_ms = content["sink"]["ceiling_ms"].as_i64().unwrap() + 3_600_000;
    job.edit_record(|record| record["ceiling_ms"] = ahead_ms.into());

    job.add(&[gone(1), put(2, "b"), put(3, "b")]);
    let mut killed = job.spawn(&[]);
    killed.wait_until("the flushes", || job.table.rows(super::COLUMNS) == [row(2, "b"), row(3, "b")]);
    killed.stop(Signal::KILL);
    assert!(job.table.cells().iter().all(|cell| cell.timestamp > ahead_ms));
    assert_eq!(job.checkpoint()["position"], content["position"]);
    let log = job.load(&[put(1, "c"), put(2, "c"), gone(3)]).stderr;
    job.assert_rows(&[row(1, "c"), row(2, "c")]);

    assert!(log.contains("a run with a wrong clock") && log.contains("truncate the table"), "{log}");
    job.table.run("truncate");
    assert!(!job.run_once().assert_success().stderr.contains("wrong clock"));
    job.assert_rows(&[row(1, "c"), row(2, "c")]);
    let now_ms = jiff::Timestamp::now().as_millisecond();
    assert!(job.table.cells().iter().all(|cell| (now_ms - 60_000..now_ms + 1000).contains(&cell.timestamp)));
}

#[test]
#[ignore = "needs HBase"]
fn cells_from_the_future_are_passed_if_near_and_refused_if_far() {
    let job = Way::native().job(TYPED, "family: d");
    job.table.run("create d");
    let now_ms = jiff::Timestamp::now().as_millisecond();
    job.table.run(&format!("put {} d:text 00 {}", key(1), now_ms + 50_000));
    job.load(&[put(1, "a")]);
    job.assert_rows(&[row(1, "a")]);
    job.table.run(&format!("put {} d:text 00 {}", key(1), now_ms * 1_000_000));
    job.run_once().assert_error(&["is in the future", "nanoseconds"]);
}

#[test]
#[ignore = "needs HBase"]
fn a_delete_from_the_future_is_found_although_no_row_shows_it() {
    let job = Way::native().job(TYPED, "family: d");
    job.table.run("create d");
    job.table.run(&format!("delete {} {}", key(1), jiff::Timestamp::now().as_millisecond() + 3_600_000));
    job.add(&[put(1, "a")]);
    job.run_once().assert_error(&["is in the future", "truncate the table"]);
    job.table.run("truncate");
    job.run_once().assert_success();
    job.assert_rows(&[row(1, "a")]);
}

#[test]
#[ignore = "needs HBase"]
fn a_late_put_stays_hidden_after_a_compaction_and_a_family_that_would_show_it_is_refused() {
    let job = Way::native().job(TYPED, CREATING);
    job.load(&[put(1, "a"), put(2, "a")]);
    let timestamp = job.table.cells()[0].timestamp;
    job.load(&[gone(1)]);
    job.table.run("compact");
    job.table.run(&format!("put {} d:text 61 {timestamp}", key(1)));
    job.assert_rows(&[row(2, "a")]);

    let job = Way::native().job(TYPED, "family: d");
    job.table.run("create d:NEW_VERSION_BEHAVIOR=true");
    job.add(&[put(1, "a")]);
    job.assert_refused("has NEW_VERSION_BEHAVIOR");
    job.table.run("alter d:NEW_VERSION_BEHAVIOR=false");
    job.run_once().assert_success();
    job.assert_rows(&[row(1, "a")]);
}
