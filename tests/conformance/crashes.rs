//! Processes that are killed, stopped and doubled.

use serde_json::json;

use super::{Columns, Replica, Subject};
use crate::support::{json_lines, orders, process::Signal, rows::upsert};

pub(crate) const ORDERS: Columns<'_> = &[
    ("id", "bigint"),
    ("customer_id", "bigint"),
    ("sku", "string"),
    ("quantity", "bigint"),
    ("price", "double"),
    ("status", "string"),
    ("country", "string"),
    ("express", "boolean"),
    ("token", "string"),
    ("note", "string"),
    ("day", "string"),
    ("updated_ms", "bigint"),
];

pub(super) fn kills_leave_the_sources_rows(subject: Box<dyn Subject>) {
    const EVENTS: usize = 6000;
    const KILLS: usize = 4;
    let replica = Replica::from_files(vec![subject], "t: {key: [id], columns: {note: string}}");
    for events in orders::events(EVENTS, 3).chunks(EVENTS / KILLS) {
        let mut job = replica.spawn(&[]);
        let before = replica.count("t");
        // Input keeps coming until the first of it shows, so the kill finds the rest at some stage of its way.
        let mut files = events
            .chunks(100)
            .map(|events| json_lines(&events.iter().map(|(_, it)| format!("{it}\n")).collect::<String>()));
        job.wait_until("new rows", || {
            files.by_ref().take(3).for_each(|file| replica.add("t", &file));
            replica.count("t") > before
        });
        job.stop(Signal::KILL);
        files.for_each(|file| replica.add("t", &file));
    }
    replica.run_once().assert_success();
    replica.assert_rows("t", ORDERS, &orders::table(EVENTS, 3));
}

pub(super) fn a_running_job_can_be_read_refuses_a_second_and_commits_when_stopped(subject: Box<dyn Subject>) {
    let replica = Replica::from_files(vec![subject], "t: {key: [id]}");
    let rows = [1, 2].map(|id| json!({"id": id, "text": "x"}));
    replica.add("t", &[upsert(rows[0].clone())]);
    let mut job = replica.spawn(&[]);
    job.wait_until("the first row", || replica.count("t") == 1);
    replica.run_once().assert_error(&[&job.id().to_string()]);
    replica.add("t", &[upsert(rows[1].clone())]);
    job.wait_until("the second row", || replica.count("t") == 2);
    job.stop(Signal::TERM).assert_success();
    let again = replica.run_once().assert_success();
    assert!(again.stderr.contains("nothing new"), "{}", again.stderr);
    replica.assert_rows("t", &[("id", "bigint"), ("text", "string")], &rows);
}
