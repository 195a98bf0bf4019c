//! The cost of a new line or a new file, which must not grow with what has been loaded.

use std::{
    fs::{self, OpenOptions},
    os::unix::fs::FileExt,
    path::PathBuf,
    time::Instant,
};

use serde_json::json;

use super::append;
use crate::support::{
    lake::Lake,
    process::{Running, Signal},
};

const MB: u64 = 1 << 20;
const UPSERT: &str = "hoodie.datasource.write.operation: upsert";
const EACH_ROW: &str = "--set=sinks.lake.commit-rows=1";

/// A line of 4 KB.
fn line(id: i64, version: u8) -> String {
    format!("{{\"id\":{id},\"v\":{version},\"pad\":\"{}\"}}\n", "x".repeat(4000))
}

fn lines(ids: std::ops::Range<i64>, version: u8) -> String {
    ids.map(|id| line(id, version)).collect()
}

fn bytes_read(job: &Running) -> u64 {
    let io = fs::read_to_string(format!("/proc/{}/io", job.id())).unwrap();
    io.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

/// Changes the input, and waits for the commit that follows.
#[track_caller]
fn commit_after(lake: &Lake, job: &mut Running, change: impl FnOnce()) {
    let last = || lake.instants(".deltacommit").pop();
    let before = last();
    change();
    job.wait_until("a commit", || last() != before);
}

/// Loads `t/a.log` with this many lines, the last of them in a job that goes on running.
fn followed(count: i64) -> (Lake, Running) {
    let lake = Lake::from_files("json", "exclude: [pad]", UPSERT);
    lake.write("t/a.log", lines(0..count - 1, 1));
    lake.run_once().assert_success();
    let mut job = lake.spawn(&[EACH_ROW]);
    commit_after(&lake, &mut job, || append(&lake, "t/a.log", line(count - 1, 1)));
    (lake, job)
}

/// Gives a row the version 2 and adds a line, in one write. No sample is taken from a tenth into the file.
fn edit_and_append(lake: &Lake, count: i64) {
    let edited = count / 10;
    let rest = line(edited, 2) + &lines(edited + 1..count + 1, 1);
    let file = OpenOptions::new().write(true).open(lake.path("t/a.log")).unwrap();
    file.write_all_at(rest.as_bytes(), lines(0..edited, 1).len() as u64).unwrap();
}

#[test]
fn a_new_line_does_not_have_its_file_read_again() {
    let pad = "x".repeat(4000);
    let json = |id| line(id, 1);
    let unended = |id| format!("\n\n{}", line(id, 1).trim_end());
    let csv = |id| format!("{id},\"{pad}\r\n\"\r\n");
    let cases: [(_, _, &dyn Fn(i64) -> String, _, _); 3] = [
        ("json", "\u{feff}", &json, "{\"id\":\"x\"}\n", 1009),
        ("json", "", &unended, "\n{\"id\":\"x\"}\n", 2018),
        ("csv", "id,pad\r\n", &csv, "x,x\r\n", 2018),
    ];
    for (format, start, record, bad_record, bad_line) in cases {
        // Without a look-up, a record that was read twice would be in the table twice.
        let sink = "hoodie.insert.dup.policy: NONE, compaction.delta_commits: 0";
        let lake = Lake::from_files(format, "columns: {id: int}, exclude: [pad]", sink);
        lake.write("t/a.log", start.to_owned() + &(0..1000).map(record).collect::<String>());
        lake.run_once().assert_success();
        let began = Instant::now();
        let mut job = lake.spawn(&[EACH_ROW]);
        commit_after(&lake, &mut job, || append(&lake, "t/a.log", record(1000)));
        let before = bytes_read(&job);
        (1001..1008).for_each(|id| commit_after(&lake, &mut job, || append(&lake, "t/a.log", record(id))));
        // The file has 4 MB. Its full checks may read 1 MB for each second that the job has run.
        let allowed = 7 * MB + (began.elapsed().as_secs() + 1) * MB;
        let read = bytes_read(&job) - before;
        assert!(read < allowed, "{format}: 7 lines took {read} bytes");
        append(&lake, "t/a.log", bad_record);
        job.wait().assert_error(&[&format!("a.log, line {bad_line}:")]);
        lake.run_once().assert_error(&[&format!("a.log, line {bad_line}:")]);
        assert_eq!(lake.ids(), Vec::from_iter(0..1008), "{format}");
    }
}

#[test]
fn a_running_job_notices_an_edit_that_the_samples_miss() {
    let (lake, mut job) = followed(100);
    edit_and_append(&lake, 100);
    job.wait_until("the edited row", || lake.rows().contains(&json!({"id": 10, "v": 2})));
    job.stop(Signal::TERM).assert_success();
    assert_eq!(lake.ids(), Vec::from_iter(0..=100));
}

#[test]
fn a_check_that_a_job_still_owes_is_made_by_the_next() {
    let (lake, mut job) = followed(1500);
    commit_after(&lake, &mut job, || edit_and_append(&lake, 1500));
    job.stop(Signal::TERM).assert_success();
    lake.run_once().assert_success();
    assert!(lake.rows().contains(&json!({"id": 150, "v": 2})));

    let mut job = lake.spawn(&[EACH_ROW]);
    (1501..1503).for_each(|id| commit_after(&lake, &mut job, || append(&lake, "t/a.log", line(id, 1))));
    job.stop(Signal::TERM).assert_success();
    fs::rename(lake.path("t/a.log"), lake.path("t/moved.log")).unwrap();
    assert!(lake.run_once().assert_success().stderr.contains("nothing new"));
}

#[test]
fn a_large_log_is_followed_through_rotations_and_a_rewrite() {
    let (lake, mut job) = followed(100);
    let path = |name: &str| lake.path("t").join(name);
    let mut wait_for = |id: i64, version: u8| {
        job.wait_until("the last line", || lake.rows().contains(&json!({"id": id, "v": version})));
    };
    append(&lake, "t/a.log", line(100, 1));
    fs::rename(path("a.log"), path("a.log.1")).unwrap();
    lake.write("t/a.log", lines(101..300, 1));
    wait_for(299, 1);
    append(&lake, "t/a.log", line(300, 1));
    wait_for(300, 1);
    // The same file with other records, and longer.
    let file = OpenOptions::new().write(true).open(path("a.log")).unwrap();
    file.set_len(0).unwrap();
    file.write_all_at(lines(101..302, 2).as_bytes(), 0).unwrap();
    wait_for(301, 2);
    job.stop(Signal::TERM).assert_success();
    assert_eq!(lake.rows(), Vec::from_iter((0..302).map(|id| json!({"id": id, "v": if id > 100 { 2 } else { 1 }}))));
}

/// Each of 150 files has a row of its own, and a version of the row 0.
fn many_files() -> Lake {
    let lake = Lake::from_files("json", "", UPSERT);
    for id in 1..=150 {
        lake.write(&format!("t/part-{id}.jsonl"), format!("{{\"id\":0,\"v\":{id}}}\n{{\"id\":{id},\"v\":1}}\n"));
    }
    lake.run_once().assert_success();
    lake
}

#[test]
fn a_commit_does_not_name_the_earlier_files_and_none_of_them_is_loaded_again() {
    let lake = many_files();
    fs::rename(lake.path("t"), lake.path("away")).unwrap();
    lake.run_once().assert_error(&["does not exist"]);
    for name in ["t/y.jsonl", "t/z.jsonl"] {
        lake.write(name, "{\"id\":0,\"v\":999}\n");
        lake.run_once().assert_success();
    }
    let commits = lake.files().into_iter().filter(|(path, _)| path.ends_with(".deltacommit"));
    assert_eq!(
        Vec::from_iter(commits.map(|(_, commit)| String::from_utf8_lossy(&commit).contains("part-"))),
        [false; 3]
    );
    let report = lake.run("verify", &[]);
    assert!(report.stdout.contains("no longer holds all that was read from"), "{}", report.stdout);

    // Some come back as they were, and the others as copies with a new time.
    for id in 1..=150 {
        let from = lake.path(format!("away/part-{id}.jsonl"));
        match id {
            ..100 => fs::rename(from, lake.path(format!("t/part-{id}.jsonl"))).unwrap(),
            _ => drop(fs::copy(from, lake.path(format!("t/part-{id}.jsonl"))).unwrap()),
        }
    }
    assert!(lake.run_once().assert_success().stderr.contains("nothing new"));
    assert_eq!(lake.rows()[0], json!({"id": 0, "v": 999}));
    let report = lake.run("verify", &[]).assert_success().stdout;
    assert!(report.contains("151 ") && !report.contains("not judged"), "{report}");

    lake.undo_last_commit();
    assert!(lake.run_once().assert_success().stderr.contains(" 1 change"));
    lake.run("seek", &["--to=earliest"]).assert_success();
    assert!(lake.run_once().assert_success().stderr.contains(" 302 changes"));
}

#[test]
fn among_many_files_a_new_one_and_a_line_in_an_old_one_are_found() {
    let lake = many_files();
    let mut job = lake.spawn(&[EACH_ROW]);
    for (id, name) in [(151, "t/part-151.jsonl"), (152, "t/part-151.jsonl"), (153, "t/part-1.jsonl")] {
        commit_after(&lake, &mut job, || append(&lake, name, format!("{{\"id\":{id},\"v\":1}}\n")));
    }
    job.stop(Signal::TERM).assert_success();
    assert_eq!(lake.ids(), Vec::from_iter(0..=153));
}

fn layers(lake: &Lake) -> Vec<PathBuf> {
    let folder = fs::read_dir(lake.table().join(".hoodie/.anabranch/positions")).unwrap();
    folder.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_table_that_has_lost_a_layer_of_its_position_stops_until_its_files_are_read_again() {
    let lake = many_files();
    let rows = lake.rows();
    layers(&lake).iter().for_each(|layer| fs::remove_file(layer).unwrap());
    for refused in [lake.run_once(), lake.run("verify", &[]), lake.run_once()] {
        refused.assert_error(&["positions/0", "it is missing", "`anabranch seek --to earliest`"]);
    }
    assert_eq!(lake.rows(), rows);
    lake.run("seek", &["--to=earliest"]).assert_success();
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), rows);
    lake.run("verify", &[]).assert_success();
}

#[test]
fn files_without_rows_leave_no_layers_behind_but_those_of_commits() {
    let lake = many_files();
    let of_commit = layers(&lake);
    for round in 0..8 {
        (0..70).for_each(|number| lake.write(&format!("t/blank-{round}-{number}.jsonl"), "\n"));
        lake.run_once().assert_success();
    }
    let left = layers(&lake);
    assert_eq!(lake.instants(".deltacommit").len(), 1);
    assert!((2..=4).contains(&left.len()) && left.contains(&of_commit[0]), "{left:?}");
    lake.run("verify", &[]).assert_success();
}

#[test]
fn more_files_than_fit_are_refused_with_a_limit_that_works() {
    let lake = Lake::from_files("json", "", "");
    lake.write("t/row.jsonl", "{\"id\":1}\n");
    // Empty files are quick to load, and long names make fewer of them enough.
    (1..10_000).for_each(|number| lake.write(&format!("t/{number:x<250}"), ""));
    let refused = lake.run("run", &["--once", "--set=memory-limit=64mb"]);
    let raised = format!("--set=memory-limit={}mb", refused.needed_megabytes());
    refused.assert_error(&["has 10000 files, which do not fit `memory-limit`"]);
    lake.run("run", &["--once", &raised]).assert_success();
    assert_eq!(lake.ids(), [1]);
}
