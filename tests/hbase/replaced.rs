//! Tables that have lost what their checkpoint covers, and ones that only look so.

use serde_json::json;

use super::{COLUMNS, CREATING, Serving, TYPED, Way, gone, key, on_both_transports, put, row};
use crate::support::process::Signal;

on_both_transports!(a_table_that_was_restored_from_a_snapshot_stops_until_a_seek, a_split_is_not_taken_for_a_truncate,);

const BEHIND: &str = "restored from an older snapshot";

#[track_caller]
fn seek_and_run(job: &Serving) {
    job.run("seek", &["--sink=s", "--to=earliest"]).assert_success();
    job.run_once().assert_success();
}

#[test]
#[ignore = "needs HBase"]
fn a_table_that_was_emptied_is_filled_again_whatever_its_regions() {
    let job = Way::native().job(TYPED, &format!("{CREATING}, split-keys: [5]"));
    job.load(&[put(1, "a"), put(2, "b")]);
    // The last flush holds only a delete.
    job.load(&[gone(2)]);
    for commands in [&["drop", "create d 40,80,c0"][..], &["truncate keep-splits"], &["truncate"]] {
        commands.iter().for_each(|command| drop(job.table.run(command)));
        let log = job.run_once().assert_success().stderr;
        assert!(log.contains("starts again as a new one"), "{commands:?}: {log}");
        job.assert_rows(&[row(1, "a")]);
    }
}

fn a_table_that_was_restored_from_a_snapshot_stops_until_a_seek(way: &Way) {
    let job = way.job(TYPED, CREATING);
    job.load(&[put(1, "a"), put(2, "a")]);
    // Each kind of change shows in another way: by an older cell, a missing row, or a row that is back.
    let changes = [
        (put(1, "b"), vec![row(1, "b"), row(2, "a")]),
        (put(3, "b"), vec![row(1, "b"), row(2, "a"), row(3, "b")]),
        (gone(2), vec![row(1, "b"), row(3, "b")]),
    ];
    for (change, expected) in changes.into_iter().take(if way.is_native() { 3 } else { 1 }) {
        job.table.run("snapshot");
        job.load(&[change]);
        job.table.run("restore");
        job.run_once().assert_error(&[BEHIND, "anabranch seek --to earliest"]);
        job.assert_refused(BEHIND);
        seek_and_run(&job);
        job.assert_rows(&expected);
    }
}

#[test]
#[ignore = "needs HBase"]
fn a_restore_under_an_idle_job_is_noticed_before_a_write_hides_it_and_a_repair_mends_it() {
    let job = Way::native().job(TYPED, &format!("{CREATING}, commit-interval: 50ms"));
    job.load(&[put(1, "a")]);
    job.table.run("snapshot");
    let mut running = job.spawn(&[]);
    let position = job.checkpoint()["position"].clone();
    // The last three are the sampled writes, and are written again.
    job.add(&[2, 3, 4, 5].map(|id| put(id, "a")));
    running.wait_until("a checkpoint", || job.checkpoint()["position"] != position);
    job.table.run("restore");
    job.add(&[3, 4, 5].map(|id| put(id, "b")));
    running.wait().assert_error(&[BEHIND]);
    // It leaves the rows that the job has yet to change.
    assert!(job.run("verify", &["--repair"]).assert_code(3).stdout.contains("repaired 1 of"));
    job.run_once().assert_success();
    job.assert_rows(&[row(1, "a"), row(2, "a"), row(3, "b"), row(4, "b"), row(5, "b")]);
}

#[test]
#[ignore = "needs HBase"]
fn rows_that_a_killed_job_or_another_program_deleted_are_not_taken_for_a_restore() {
    let job = Way::native().job(TYPED, &format!("{CREATING}, sink.buffer-flush.interval: 10ms, commit-interval: 0"));
    job.load(&[put(1, "a"), put(2, "a")]);
    job.load(&[put(3, "a")]);
    job.add(&[gone(3)]);
    let mut killed = job.spawn(&[]);
    killed.wait_until("the delete", || job.table.rows(COLUMNS).len() == 2);
    killed.stop(Signal::KILL);
    job.table.run(&format!("delete {}", key(2)));
    job.run_once().assert_success();
    job.assert_rows(&[row(1, "a")]);
}

fn a_split_is_not_taken_for_a_truncate(way: &Way) {
    let job = way.job(TYPED, &format!("{CREATING}, sink.buffer-flush.max-rows: 1, commit-interval: 0"));
    job.add(&[put(1, "a")]);
    let mut running = job.spawn(&[]);
    running.wait_until("a flush", || job.table.rows(COLUMNS) == [row(1, "a")]);
    job.table.run(&format!("split {}", key(5)));
    job.add(&[put(1, "b")]);
    running.wait_until("a flush to a new region", || job.table.rows(COLUMNS) == [row(1, "b")]);
    let log = running.stop(Signal::TERM).assert_success().stderr;
    assert!(!log.contains("may have lost rows"), "{log}");
}

#[test]
#[ignore = "needs HBase"]
fn a_checkpoint_without_sampled_writes_opens_and_stops_where_only_a_guess_could_go_on() {
    let job = Way::native().job(TYPED, "family: d");
    job.table.run("create d");
    job.load(&[put(1, "a")]);
    job.downgrade_record();
    job.table.run(&format!("split {}", key(5)));
    assert!(job.run_once().assert_success().stderr.contains("nothing new"));
    job.table.run("drop");
    job.table.run("create d 40,80");
    job.assert_refused("may have been truncated, or dropped and created again");
    seek_and_run(&job);
    job.assert_rows(&[row(1, "a")]);
    assert_eq!(job.checkpoint()["sink"]["version"], json!(2));
}
