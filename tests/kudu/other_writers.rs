//! Rows that someone else writes to a standby stop its job, and the job's own never do.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use serde_json::Value;

use super::mirror::{Mirror, SLOWLY, assert_fails};
use crate::support::{process::Signal, wait};

const CHECKPOINT: &str = "state/anabranch/sinks/copy/t/checkpoint.json";
const SOMEONE_ELSE: &str = "someone else has written";

/// Leaves rows in the sink that no checkpoint accounts for: the deletes of 1 to 10, and updates from 11 on.
fn kill_within_a_window(mirror: &Mirror, value: &str, settings: &[&str]) {
    mirror.source.write(&["delete id=1..10", &format!("upsert id=11..10000 v={value}")]);
    let hourly = [SLOWLY[0], "source.discovery-interval=2h", "sinks.copy.commit-interval=1h"];
    let mut running = mirror.start(&[&hourly, settings].concat());
    running.wait_until("an update", || mirror.sink.dump().iter().any(|row| row.contains(value)));
    running.stop(Signal::KILL);
    assert!(mirror.checkpoint().1.is_object(), "the window has ended");
}

/// Makes the checkpoint one of the first release, which kept no watch.
fn forget_the_watch(mirror: &Mirror) {
    let mut stored: Value = fs::read_to_string(mirror.path(CHECKPOINT)).unwrap().parse().unwrap();
    let sink = stored["content"]["sink"].as_object_mut().unwrap();
    sink.retain(|field, _| ["table", "mirrored_columns", "history"].contains(&field.as_str()));
    let mut crc = flate2::Crc::new();
    crc.update(stored["content"].to_string().as_bytes());
    stored["crc32"] = crc.sum().into();
    mirror.write(CHECKPOINT, stored.to_string());
}

fn filled() -> Mirror {
    let mirror = Mirror::of("id:int64:key v:string n:double");
    mirror.source.write(&["insert id=1..20 v=first"]);
    mirror.once(&[]).assert_success();
    mirror
}

#[test]
#[ignore = "needs Kudu"]
fn any_write_to_the_standby_stops_the_job_before_it_overwrites_that() {
    let mirror = filled();
    // The last write leaves the row equal to its source.
    let writes = ["update id=1 v=standby", "delete id=1", "insert id=99", "update id=3 v=first"];
    for (round, write) in writes.into_iter().enumerate() {
        mirror.source.write(&[&format!("upsert id=1..2 v={round}")]);
        mirror.sink.write(&[write]);
        let rows = mirror.sink.dump();
        for _ in 0..2 {
            assert_fails(mirror.once(&[]), &[SOMEONE_ELSE, "anabranch promote", "--resync"]);
        }
        assert_eq!(mirror.sink.dump(), rows);
        mirror.sync(&["--resync"]);
    }
    mirror.sink.write(&["delete id=20"]);
    mirror.run("verify", &["--repair"]);
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_running_job_notices_another_writer_at_its_next_window() {
    let mirror = filled();
    let running = mirror.start(&[]);
    mirror.sink.write(&["update id=1 v=standby"]);
    assert_fails(running.wait(), &[SOMEONE_ELSE]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_dropped_range_is_not_applied_over_the_rows_of_another_writer() {
    let mirror = Mirror::of("id:int64:key range=0..10 range=10..20");
    mirror.sync(&[]);
    mirror.source.alter("drop_range_partition [0] [10]");
    mirror.sink.write(&["insert id=1"]);
    assert_fails(mirror.once(&[]), &[SOMEONE_ELSE]);
    assert_eq!(mirror.sink.dump(), ["id=1"]);
}

#[test]
#[ignore = "needs Kudu"]
fn after_a_kill_within_a_window_the_jobs_own_rows_are_told_from_those_of_others() {
    let mirror = Mirror::of("id:int64:key v:string hidden:int32");
    let shape = ["tables.t.rename.v=w", "tables.t.exclude=[hidden]"];
    mirror.source.write(&["insert id=1..20 v=first hidden=1"]);
    mirror.once(&shape).assert_success();
    kill_within_a_window(&mirror, "second", &shape);
    mirror.source.write(&["update id=11 v=later"]);
    for (write, undo) in [
        ("update id=11 w=standby", "update id=11 w=second"),
        ("update id=11 w=NULL", "update id=11 w=second"),
        ("delete id=11", "insert id=11 w=second"),
        ("insert id=1", "delete id=1"),
    ] {
        mirror.sink.write(&[write]);
        assert_fails(mirror.once(&shape), &[SOMEONE_ELSE]);
        mirror.sink.write(&[undo]);
    }
    mirror.once(&shape).assert_success();
    let rows = mirror.sink.dump();
    assert!(rows.len() == 9990 && rows.contains(&r#"id=11 w="later""#.into()));
}

#[test]
#[ignore = "needs Kudu"]
fn a_checkpoint_of_the_first_release_goes_on_unless_someone_else_has_written() {
    let mirror = filled();
    forget_the_watch(&mirror);
    mirror.sync(&[]);
    kill_within_a_window(&mirror, "second", &[]);
    forget_the_watch(&mirror);
    mirror.sync(&[]);
    forget_the_watch(&mirror);
    mirror.sink.write(&["update id=11 v=standby"]);
    assert_fails(mirror.once(&[]), &[SOMEONE_ELSE]);
}

#[test]
#[ignore = "needs Kudu"]
fn an_older_checkpoint_does_not_leave_a_row_that_has_come_and_gone_since() {
    let mirror = filled();
    let older = fs::read(mirror.path(CHECKPOINT)).unwrap();
    mirror.source.write(&["insert id=99"]);
    mirror.sync(&[]);
    mirror.source.write(&["delete id=99"]);
    mirror.write(CHECKPOINT, older);
    assert_fails(mirror.once(&[]), &[SOMEONE_ELSE]);
    mirror.sync(&["--resync"]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_standby_whose_history_is_too_short_to_tell_stops_the_job() {
    let mirror = filled();
    let synced = SystemTime::now();
    mirror.sink.alter("set_extra_config kudu.table.history_max_age_sec 1");
    wait::until("the window to pass out of the history", || synced.elapsed().unwrap() > Duration::from_secs(2));
    assert_fails(mirror.once(&[]), &["the rows of other writers cannot be found", "--resync"]);
    mirror.sink.alter("set_extra_config kudu.table.history_max_age_sec 3600");
    mirror.sync(&[]);
}
