//! Tables that are created, taken over, replaced and shared.

use std::fs;

use serde_json::json;

use super::{COLUMNS, CREATING, TYPED, Way, gone, key, on_both_transports, put, row};
use crate::support::{job::CONFIG, process::Signal, rows::upsert};

on_both_transports!(
    a_table_that_was_replaced_is_filled_again_and_one_that_split_is_not,
    a_table_that_is_truncated_under_a_running_job_is_filled_again,
    schemaless_input_into_anothers_table_needs_columns,
    a_checkpoint_in_the_middle_of_a_split_waits_for_the_new_regions,
);

const STARTS_AGAIN: &str = "so the sink starts again as a new one";

fn a_table_that_was_replaced_is_filled_again_and_one_that_split_is_not(way: &Way) {
    let job = way.job(TYPED, CREATING);
    let rows = [row(1, "a"), row(2, "b")];
    job.load(&rows.clone().map(upsert));
    job.table.run(&format!("split {}", key(2)));
    let log = job.run_once().assert_success().stderr;
    assert!(log.contains("nothing new") && !log.contains(STARTS_AGAIN), "{log}");
    for (command, cause) in [("truncate", "has been truncated"), ("drop", "has been dropped")] {
        job.table.run(command);
        let log = job.run_once().assert_success().stderr;
        assert!(log.contains(cause) && log.contains(STARTS_AGAIN), "{log}");
        job.assert_rows(&rows);
    }
}

fn a_table_that_is_truncated_under_a_running_job_is_filled_again(way: &Way) {
    let job = way.job(TYPED, &format!("{CREATING}, commit-interval: 50ms"));
    job.load(&[put(1, "a")]);
    let mut running = job.spawn(&[]);
    let position = job.checkpoint()["position"].clone();
    job.add(&[put(2, "b")]);
    running.wait_until("a checkpoint", || job.checkpoint()["position"] != position);
    job.table.run("truncate");
    job.add(&[put(3, "c")]);
    running.wait_until("all rows", || job.table.rows(COLUMNS) == [row(1, "a"), row(2, "b"), row(3, "c")]);
    assert!(running.stop(Signal::TERM).assert_success().stderr.contains(STARTS_AGAIN));
}

/// Until then they have no server, and a gateway answers with an internal error.
fn a_checkpoint_in_the_middle_of_a_split_waits_for_the_new_regions(way: &Way) {
    let job = way.job(TYPED, "family: d, commit-interval: 1ms");
    job.table.run(&format!("create d {}", [100, 200, 300].map(key).join(",")));
    // A job that starts on an empty folder warns of it.
    job.add(&[put(0, "a")]);
    let mut running = job.spawn(&[]);
    let mut rows = vec![row(0, "a")];
    let table = &job.table;
    std::thread::scope(|scope| {
        let splitting = scope.spawn(|| [50, 150, 250, 350].map(|id| table.run(&format!("split {}", key(id)))));
        running.wait_until("the splits", || {
            rows.push(row(rows.len() as i64, "a"));
            job.add(&[put(rows.len() as i64 - 1, "a")]);
            splitting.is_finished()
        });
    });
    running.wait_until("all rows", || job.table.rows(COLUMNS).len() == rows.len());
    assert!(!running.stop(Signal::TERM).assert_success().stderr.contains("WARN"));
    job.assert_rows(&rows);
}

fn schemaless_input_into_anothers_table_needs_columns(way: &Way) {
    let job = way.job("key: [id]", "family: d");
    job.table.run("create d");
    job.table.run(&format!("put {} d:text 61", key(1)));
    job.table.run(&format!("put {} d:text 62", key(2)));
    job.run("read", &[]).assert_error(&["HBase records no types", "`columns`"]);
    job.add(&[gone(2), put(3, "c")]);
    job.run_once().assert_error(&["the type of column `id` would be a guess", "`columns`"]);
    // With only the key's type, a delete would not know which cells to remove.
    job.write("t/0.jsonl", format!("{}\n", gone(2)));
    job.run("run", &["--once", "--set=tables.t.columns.id=bigint"]).assert_error(&["HBase records no types"]);
    job.configure(TYPED, "family: d");
    job.assert_rows(&[row(1, "a"), row(2, "b")]);
    job.run_once().assert_success();
    job.assert_rows(&[row(1, "a"), row(3, "c")]);
}

#[test]
#[ignore = "needs HBase"]
fn our_own_table_is_known_without_the_checkpoint_and_by_either_transport() {
    let mut job = Way::native().job("key: [id]", CREATING);
    job.load(&[put(1, "a"), put(2, "b")]);
    fs::remove_dir_all(job.path("state")).unwrap();
    job.configure(TYPED, CREATING);
    job.load(&[gone(1)]);
    assert!(job.table.raw_cells().iter().any(|cell| cell.kind == "DeleteFamily"));
    job.transport = Way::gateway("thrift").transport;
    job.configure("key: [id]", CREATING);
    assert!(job.run_once().assert_success().stderr.contains("nothing new"));
    job.assert_rows(&[row(2, "b")]);
}

#[test]
#[ignore = "needs HBase"]
fn settings_that_would_change_stored_bytes_are_refused() {
    let mut job = Way::native().job(TYPED, "family: d");
    job.table = job.table.clone().in_namespace("shop");
    job.configure(TYPED, "family: d");
    job.table.run("create d,x");
    job.load(&[put(1, "a")]);
    for (setting, cause) in [
        ("encoding=text", "another `encoding`"),
        ("salt-buckets=4", "another `salt-buckets`"),
        ("null-string-literal=nil", "another `null-string-literal`"),
        ("families.x=text", "`text` in the family `d`"),
    ] {
        job.run_with(setting).assert_error(&[cause, "write to a new table"]);
    }
    let connected = job.run("validate", &["--connect", "--set=tables.t.columns.text=int"]);
    assert!(connected.stdout.contains("the table holds it as string"), "{connected:?}");
    job.table.run("drop");
}

#[test]
#[ignore = "needs HBase"]
fn a_new_table_is_split_at_its_split_keys_or_its_salt_buckets() {
    pre_splitting(&Way::native());
}

pub(super) fn pre_splitting(way: &Way) {
    for (setting, starts) in
        [("split-keys: [200, 100]", ["", &key(100), &key(200)]), ("salt-buckets: 3", ["", "01", "02"])]
    {
        let job = way.job("key: [id]", &format!("{CREATING}, {setting}"));
        let rows: Vec<_> = (0..300).map(|id| row(id, "a")).collect();
        job.load(&rows.iter().cloned().map(upsert).collect::<Vec<_>>());
        let regions = job.table.run("regions");
        assert_eq!(regions.iter().map(|region| region.split('\t').next().unwrap()).collect::<Vec<_>>(), starts);
        let cells = job.table.cells();
        for start in &starts[1..] {
            let below = cells.iter().filter(|cell| cell.row.as_str() < *start).count();
            assert!((70..=230).contains(&below), "{below} rows below {start}");
        }
        crate::support::rows::assert_same(job.read("s", "t"), &rows, setting);
    }
}

#[test]
#[ignore = "needs HBase"]
fn many_tables_share_their_connections() {
    const TABLES: usize = 12;
    let way = Way::native();
    let job = way.job("", "");
    let tables: String = (0..TABLES).map(|index| format!("t{index}: {{key: [id]}}, ")).collect();
    let sink = format!("type: hbase, {}, table-name: '{}', {CREATING}", way.transport, job.tables.get("${table}").name);
    let source = "type: file, path: ./t, format: json, monitor-interval: 20ms";
    job.write(
        CONFIG,
        format!("state: ./state\nsource: {{{source}}}\ntables: {{{tables}}}\nsinks: {{s: {{{sink}}}}}\n"),
    );
    (0..TABLES)
        .for_each(|index| job.write(&format!("t/t{index}.jsonl"), format!("{}\n", json!({"id": index, "text": "a"}))));
    let mut running = job.spawn(&[]);
    for index in 0..TABLES {
        running.wait_until("a row", || job.tables.get(&format!("t{index}")).rows(COLUMNS) == [row(index as i64, "a")]);
    }
    let links = |folder: String| fs::read_dir(folder).unwrap().flat_map(|entry| fs::read_link(entry.unwrap().path()));
    let sockets: Vec<_> = links(format!("/proc/{}/fd", running.id())).map(|link| link.display().to_string()).collect();
    let tcp = fs::read_to_string(format!("/proc/{}/net/tcp", running.id())).unwrap();
    let is_the_jobs = |line: &&str| sockets.contains(&format!("socket:[{}]", line.split_whitespace().nth(9).unwrap()));
    assert_eq!(tcp.lines().filter(is_the_jobs).count(), 2, "one to the master, and one to the region server");
}
