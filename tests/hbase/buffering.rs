//! Each trigger, seen in the table. The cells of one flush share a timestamp, and no two flushes do.

use std::collections::BTreeMap;

use super::{CREATING, Serving, TYPED, Way, put};
use crate::support::process::Signal;

const OFF: &str = "sink.buffer-flush: {max-size: 0, max-rows: 0, interval: 0}, commit-interval: 0";

/// The rows of each flush after the time `since`.
fn flushes(job: &Serving, since: i64) -> Vec<usize> {
    let mut rows = BTreeMap::<_, usize>::new();
    job.table
        .cells()
        .iter()
        .filter(|cell| cell.timestamp > since)
        .for_each(|cell| *rows.entry(cell.timestamp).or_default() += 1);
    rows.into_values().collect()
}

#[test]
#[ignore = "needs HBase"]
fn the_first_trigger_flushes_and_the_end_of_a_run_always_does() {
    let job = Way::native().job(TYPED, "");
    // A cell takes 100 bytes: 24 of its own, the key, `d`, `text` and the value.
    let events: Vec<_> = (0..120).map(|id| put(id, &"x".repeat(100 - 24 - 8 - 1 - 4))).collect();
    for (settings, expected) in [
        (OFF, &[120][..]),
        ("sink.buffer-flush: {max-size: 0, max-rows: 70, interval: 0}", &[70, 50]),
        ("sink.buffer-flush: {max-size: 4500, max-rows: 0, interval: 0}", &[45, 45, 30]),
        ("sink.buffer-flush: {max-size: 4500, max-rows: 40, interval: 0}", &[40, 40, 40]),
        ("sink.buffer-flush: {max-size: 5500, max-rows: 100, interval: 0}", &[55, 55, 10]),
        ("preset: low-latency, sink.buffer-flush.interval: 0", &[50, 50, 20]),
        ("sink.batch.max-size: 90, sink.flush-buffer.timeout: 0", &[90, 30]),
        ("sink.flush-buffer.size: 8000, sink.flush-buffer.timeout: 0", &[80, 40]),
    ] {
        job.configure(TYPED, &format!("{CREATING}, {settings}"));
        let since = job.checkpoint()["sink"]["committed_ms"].as_i64().unwrap_or(0);
        job.load(&events);
        assert_eq!(flushes(&job, since), expected, "{settings}");
    }
}

#[test]
#[ignore = "needs HBase"]
fn rows_wait_for_the_interval_a_checkpoint_or_a_signal() {
    let job = Way::native().job(TYPED, &format!("{CREATING}, {OFF}"));
    for (id, setting, is_checkpoint) in
        [(1, "sink.buffer-flush.interval=50ms", false), (2, "commit-interval=50ms", true)]
    {
        let before = job.checkpoint()["position"]["splits"].clone();
        let mut running = job.spawn(&[&format!("--set=sinks.s.{setting}")]);
        job.add(&[put(id, "a")]);
        running.wait_until("the row", || job.table.cells().len() == id as usize);
        if is_checkpoint {
            running.wait_until("the position", || job.checkpoint()["position"]["splits"] != before);
        } else {
            assert_eq!(job.checkpoint()["position"]["splits"], serde_json::json!([]));
        }
        running.stop(Signal::TERM).assert_success();
    }
    job.add(&[put(3, "a")]);
    let mut running = crate::support::process::Running::spawn(job.command("run", &[]).env("ANABRANCH_LOG", "trace"));
    running.wait_for_log("buffered 1 changes");
    assert_eq!(job.table.cells().len(), 2);
    running.stop(Signal::TERM).assert_success();
    assert_eq!(job.table.cells().len(), 3);
}

#[test]
#[ignore = "needs HBase"]
fn the_memory_limit_flushes_when_every_trigger_is_off() {
    let job = Way::native().job(TYPED, &format!("{CREATING}, {OFF}"));
    job.add(&(0..2000).map(|id| put(id, &"x".repeat(5000))).collect::<Vec<_>>());
    job.run("run", &["--once", "--set=memory-limit=64mb"]).assert_success();
    let flushes = flushes(&job, 0);
    assert!(flushes.len() > 1 && flushes.iter().sum::<usize>() == 2000, "{flushes:?}");
}
