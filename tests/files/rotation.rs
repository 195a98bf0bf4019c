//! Logs that are rotated, in each of the ways that logrotate and logging libraries have.

use std::{
    fs::{self, File},
    io::Write,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};

use super::{append, read_again};
use crate::support::{lake::Lake, process::Signal, rows};

/// Gives the key 0 this version, and adds a row that shows it was read.
fn change(version: i64) -> String {
    let event = |id| json!({"op": "u", "after": {"id": id, "v": version}, "source": {"table": "t"}});
    rows::lines(&[event(0), event(version)])
}

fn expected(last: i64) -> Vec<Value> {
    (0..=last).map(|id| json!({"id": id, "v": if id == 0 { last } else { id }})).collect()
}

/// Takes steps such as `mv log log.1` in the folder `t`, and returns the last version that `write` has added.
fn play(lake: &Lake, steps: &str, path: &str) -> i64 {
    let mut version = 0;
    let mut changes = 0;
    let now = SystemTime::now();
    let at = |name: &str| lake.path("t").join(name);
    for step in steps.split("; ") {
        match step.split(' ').collect::<Vec<_>>()[..] {
            ["write", name] => {
                version += 1;
                changes += 2;
                append(lake, &format!("t/{name}"), change(version));
            }
            ["mv", from, to] => fs::rename(at(from), at(to)).unwrap(),
            ["cp", from, to] => drop(fs::copy(at(from), at(to)).unwrap()),
            ["mkdir", name] => fs::create_dir(at(name)).unwrap(),
            ["rm", name] => fs::remove_file(at(name)).unwrap(),
            ["halve", name] => {
                let content = fs::read(at(name)).unwrap();
                fs::write(at(name), &content[..content.len() / 2]).unwrap();
            }
            ["truncate", name] => fs::write(at(name), "").unwrap(),
            ["gzip", from, to] => {
                let mut gzip = flate2::write::GzEncoder::new(File::create(at(to)).unwrap(), Default::default());
                gzip.write_all(&fs::read(at(from)).unwrap()).unwrap();
                gzip.finish().unwrap();
            }
            ["age", name, seconds] => {
                let time = now - Duration::from_secs(seconds.parse().unwrap());
                File::open(at(name)).unwrap().set_modified(time).unwrap();
            }
            ["run"] => {
                let log = lake.run("run", &["--once", &format!("--set=source.path=./{path}")]).assert_success().stderr;
                let count = if changes == 0 { "nothing new".into() } else { format!(" {changes} changes") };
                assert!(log.contains(&count), "{steps}: no change may be read twice, but:\n{log}");
                assert_eq!(lake.rows(), expected(version), "{steps}");
                changes = 0;
            }
            _ => panic!("unknown step {step}"),
        }
    }
    version
}

#[track_caller]
fn assert_verified(lake: &Lake, path: &str, last: i64) {
    let report = lake.run("verify", &[&format!("--set=source.path=./{path}")]).assert_success().stdout;
    assert!(report.contains(&format!("{} ", last + 1)) && !report.contains("not judged"), "{report}");
}

#[test]
fn a_rotated_log_is_applied_oldest_first_and_each_change_once() {
    for steps in [
        // A first load.
        "write a.log.10; write a.log.2; write a.log.1; write a.log; run",
        "write a-2024-03-09.log; write a.2024-03-10.log; write a.log; run",
        // Two files have the same size and time.
        "write a.log.1; write a.log; age a.log.1 3600; age a.log 3600; run; mv a.log.1 a.log.2; write a.log; mv a.log a.log.1; run",
        // Log4j 2 counts up.
        "write a.log.1; age a.log.1 300; write a.log.2; age a.log.2 299; write a.log.3; age a.log.3 100; write a.log; run",
        // Parts, with and without times that tell.
        "write a.log.1; age a.log.1 300; run; write a.log.2; age a.log.2 200; write a.log.3; run; write a.log.4; run",
        "write a.log.1; write a.log.2; age a.log.1 9; age a.log.2 9; run",
        "write a.log.1; write a.log.2; gzip a.log.1 a.log.1.gz; rm a.log.1; run",
        // A log that nothing was written to since its rotation.
        "write a.log.2; age a.log.2 300; write a.log.1; run; write a.log; run",
        "write a.log.2; write a.log.1; gzip a.log.2 a.log.2.gz; rm a.log.2; run",
        // A base and its increments.
        "write a.log; age a.log 9000; write a.2024-03-02.log; run; write a.2024-03-03.log; run",
        "write a.log; age a.log 9000; run; write a.log.1; age a.log.1 300; run; write a.log.2; run",
        // Names that need the times.
        "write a.log.02; age a.log.02 400; write a.log.01; age a.log.01 300; write a.log; run",
        "write a.log.31-01-2024; age a.log.31-01-2024 400; write a.log.01-02-2024; age a.log.01-02-2024 300; write a.log; run",
        "write a_2024-03-01.log; age a_2024-03-01.log 300; write a.log; run; write a.log; run",
        "write a.log.old; write a.log; run",
        "write a.log; run; write a.log; mv a.log a.log.old; write a.log; run",
        "write a.log; age a.log 9; write a.log.more; run",
        // Two rotations while the job is stopped, and a later compression.
        "write a.log; run; write a.log; mv a.log a.log.2; write a.log.1; write a.log; run; \
         gzip a.log.2 a.log.3.gz; rm a.log.2; mv a.log.1 a.log.2; write a.log; mv a.log a.log.1; run; write a.log; run",
        // Into a folder below.
        "write a.log; run; write a.log; mkdir old; mv a.log old/a.log.2; write old/a.log.1; write a.log; run",
        // copytruncate, with a run between its two steps.
        "write a.log; run; write a.log; cp a.log a.log.1; run; truncate a.log; run; write a.log; run",
        "write a.log; age a.log 300; run; cp a.log a.log.1; run; truncate a.log; write a.log; run",
        "write a.log; run; write a.log; cp a.log a.log.1; truncate a.log; write a.log; run",
        // A run while both forms of a file are there.
        "write a.log; run; write a.log; mv a.log a.log.1; gzip a.log.1 a.log.1.gz; halve a.log.1.gz; write a.log; run; \
         gzip a.log.1 a.log.1.gz; run; rm a.log.1; run",
        "write a.log; run; write a.log; mv a.log a.log-20240301; write a.log-20240302; write a.log; run; \
         gzip a.log-20240302 a.log-20240302.gz; rm a.log-20240302; write a.log; run",
    ] {
        let lake = Lake::from_files("debezium-json", "", "");
        let last = play(&lake, steps, "t");
        assert_verified(&lake, "t", last);
    }
}

#[test]
fn the_rest_of_a_log_is_read_from_a_rotated_file_that_the_path_does_not_name() {
    for path in ["t/a.log", "t/*.log"] {
        let lake = Lake::from_files("debezium-json", "", "");
        lake.write("t/a.log.1", change(77));
        let steps = "write a.log; run; mv a.log.1 a.log.3; write a.log; gzip a.log a.log.2.gz; rm a.log; \
                     write a.log.1; write a.log; run; write a.log; mv a.log a.log.old; write a.log; run";
        let last = play(&lake, steps, path);
        assert_verified(&lake, path, last);
    }
}

#[test]
fn a_running_job_follows_a_log_through_its_rotations() {
    let lake = Lake::from_files("debezium-json", "", "commit-rows: 2");
    lake.write("t/a.log", change(1));
    let mut job = lake.spawn(&[]);
    job.wait_until("the first change", || !lake.instants(".deltacommit").is_empty());
    for round in 1..=3 {
        for number in (1..round).rev() {
            fs::rename(lake.path(format!("t/a.log.{number}")), lake.path(format!("t/a.log.{}", number + 1))).unwrap();
        }
        append(&lake, "t/a.log", change(2 * round));
        fs::rename(lake.path("t/a.log"), lake.path("t/a.log.1")).unwrap();
        append(&lake, "t/a.log", change(2 * round + 1));
        job.wait_until("the newest change", || lake.rows() == expected(2 * round + 1));
    }
    job.stop(Signal::TERM).assert_success();
    assert_verified(&lake, "t", 7);
}

#[test]
fn sinks_that_have_seen_different_rotations_each_go_on_at_their_own_place() {
    let lake = Lake::from_files("debezium-json", "", "");
    play(&lake, "write a.log; run; mv a.log a.log.1; write a.log; run; rm a.log.1", "t");
    let late = ["--set=sinks.late.type=hudi", "--set=sinks.late.path=./late"];
    for version in 3..=4 {
        append(&lake, "t/a.log", change(version));
        lake.run("run", &[&late[..], &["--once"]].concat()).assert_success();
        fs::rename(lake.path("t/a.log"), lake.path("t/a.log.1")).unwrap();
    }
    assert_eq!(lake.rows(), expected(4));
    let of_late = lake.run("read", &[&late[..], &["--sink=late"]].concat()).assert_success().stdout;
    assert_eq!(rows::ids(crate::support::json_lines(&of_late)), [0, 2, 3, 4]);
}

#[test]
fn names_and_times_that_disagree_stop_the_table() {
    for (steps, fix) in [
        ("write a.log.1; write a.log; age a.log 20", "age a.log 0; age a.log.1 0"),
        ("write a.log; age a.log 20; write a.log.1", "mv a.log part-1; mv a.log.1 part-2"),
    ] {
        let lake = Lake::from_files("debezium-json", "", "");
        play(&lake, steps, "t");
        lake.run_once().assert_error(&["a.log.1 comes before", "a.log by its name", "`touch`", "`part-1`"]);
        play(&lake, fix, "t");
        lake.run_once().assert_success();
        assert_eq!(lake.rows(), expected(2));
    }
}

#[test]
fn an_export_that_the_path_does_not_name_is_not_taken_for_a_rotated_file() {
    for format in ["csv", "json"] {
        let source = format!("type: file, path: ./t.{format}, format: {format}");
        let lake = Lake::new(&source, "columns: {id: int}", "");
        let row = |id| if format == "csv" { format!("id\n{id}\n") } else { format!("{{\"id\":{id}}}\n") };
        let [named, kept, other] = ["t", "t-2024-03-01", "t-2024-03-02"].map(|stem| format!("{stem}.{format}"));
        lake.write(&named, row(1));
        lake.run_once().assert_success();
        fs::rename(lake.path(&named), lake.path(kept)).unwrap();
        lake.write(&other, row(9));
        lake.write(&named, row(2));
        if format == "json" {
            lake.run_once().assert_error(&["t-2024-03-02.json may have been rotated", "after the extension"]);
            fs::rename(lake.path(other), lake.path("t.json-20240302")).unwrap();
        }
        lake.run_once().assert_success();
        assert_eq!(lake.ids(), if format == "csv" { &[1, 2][..] } else { &[1, 2, 9] });
    }
}

#[test]
fn an_older_file_that_turns_up_late_stops_the_table() {
    let lake = Lake::from_files("debezium-json", "", "");
    lake.write("t/a.log", change(2));
    lake.run_once().assert_success();
    lake.write("t/a.log.1", change(1));
    lake.run_once().assert_error(&["a.log.1 was rotated out of", "newer records have been loaded"]);
    read_again(&lake);
    assert_eq!(lake.rows(), expected(2));
}
