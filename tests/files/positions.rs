//! Which files are read, and from where.

use std::{fs::OpenOptions, io::Write};

use serde_json::json;

use crate::support::{job::Job, lake::Lake, process::Signal, rows::ids};

#[test]
fn a_folder_or_a_glob_is_read_in_the_order_of_its_names() {
    for (path, expected) in [("in", json!([10, 3, 4])), ("in/*.jsonl", json!([10])), ("in/**/*.jsonl", json!([10, 3]))]
    {
        let lake = Lake::new(
            &format!("type: file, path: './{path}', format: json"),
            "",
            "hoodie.datasource.write.operation: upsert",
        );
        for (name, id, value) in
            [("p9.jsonl", 1, 9), ("p10.jsonl", 1, 10), ("sub/a.jsonl", 2, 3), ("b.txt", 3, 4), ("_tmp/c.jsonl", 4, 5)]
        {
            lake.write(&format!("in/{name}"), json!({"id": id, "value": value}).to_string());
        }
        lake.run_once().assert_success();
        assert_eq!(lake.rows().iter().map(|row| row["value"].clone()).collect::<serde_json::Value>(), expected);
    }
    Lake::new("type: file, path: ./nowhere/*.csv, format: csv", "", "")
        .run_once()
        .assert_error(&["nowhere/*.csv does not exist"]);
}

#[test]
fn a_file_is_loaded_once_unless_it_grows_or_is_replaced() {
    // Without a look-up, a record that was read twice would be in the table twice.
    let lake = Lake::from_files("json", "", "hoodie.insert.dup.policy: NONE");
    for (content, expected) in [
        ("{\"id\":1}", &[1][..]),
        ("{\"id\":1}", &[1]),
        ("{\"id\":1}\n{\"id\":2}\n", &[1, 2]),
        ("{\"id\":3}\n{\"id\":4}\n{\"id\":5}\n", &[1, 2, 3, 4, 5]),
        ("{\"id\":6}\n", &[1, 2, 3, 4, 5, 6]),
    ] {
        lake.write("t/data.jsonl", content);
        lake.run_once().assert_success();
        assert_eq!(lake.ids(), expected);
    }
}

#[test]
fn a_mended_file_goes_on_at_its_bad_record_unless_earlier_ones_changed() {
    for (fixed, expected) in
        [("{\"id\":1}\n{\"id\":2}\n{\"id\":3}\n", &[1, 2, 3][..]), ("{\"id\":2}\n{\"id\":3}\n", &[1, 2, 3])]
    {
        let lake = Lake::from_files("json", "", "hoodie.insert.dup.policy: NONE");
        lake.write("t/data.jsonl", "{\"id\":1}\n{\"id\":\"x\"}\n{\"id\":3}\n");
        lake.run_once().assert_error(&["data.jsonl, line 2", "column `id`"]);
        lake.write("t/data.jsonl", fixed);
        lake.run_once().assert_success();
        assert_eq!(lake.ids(), expected);
    }
}

#[test]
fn a_running_job_waits_for_the_end_of_a_line() {
    let lake = Lake::from_files("json", "", "commit-rows: 1");
    lake.write("t/log.jsonl", "{\"id\":1}\n{\"id\"");
    let mut job = lake.spawn(&[]);
    job.wait_until("the first line", || !lake.instants(".deltacommit").is_empty());
    OpenOptions::new().append(true).open(lake.path("t/log.jsonl")).unwrap().write_all(b":2}\n").unwrap();
    job.wait_until("the second line", || lake.ids() == [1, 2]);
    job.stop(Signal::TERM).assert_success();
}

#[test]
fn files_go_to_the_table_that_they_or_their_folder_are_named_after() {
    let job = Job::new(
        "source: {type: file, path: ./in, format: json}\ntables: {a: {key: id}, b: {key: id}}\n\
         sinks: {lake: {type: hudi, path: './lake/${table}'}}",
    );
    job.write("in/shop.a.jsonl", "{\"id\":1}");
    job.write("in/b/part-0.json", "{\"id\":2}");
    job.run_once().assert_success();
    assert_eq!([ids(job.read("lake", "a")), ids(job.read("lake", "b"))], [[1], [2]]);
    job.write("in/c.jsonl", "{\"id\":3}");
    job.run_once().assert_error(&["c.jsonl feeds no table"]);
    assert!(job.run("read", &[]).assert_code(2).stderr.contains("--table"));
}

#[test]
fn a_rotated_or_moved_file_is_not_loaded_again() {
    let lake = Lake::from_files("json", "", "hoodie.datasource.write.operation: upsert");
    let rename = |from: &str, to: &str| std::fs::rename(lake.path(from), lake.path(to)).unwrap();
    lake.write("t/log.jsonl", "{\"id\":1,\"v\":1}\n");
    lake.run_once().assert_success();
    lake.write("t/log.jsonl", "{\"id\":1,\"v\":1}\n{\"id\":2,\"v\":1}\n");
    rename("t/log.jsonl", "t/log.jsonl.1");
    lake.write("t/log.jsonl", "{\"id\":1,\"v\":2}\n{\"id\":2,\"v\":2}\n");
    assert!(lake.run_once().assert_success().stderr.contains("3 changes"));
    rename("t", "moved");
    assert!(lake.run("run", &["--once", "--set=source.path=./moved"]).assert_success().stderr.contains("nothing new"));
    assert_eq!(lake.rows(), [json!({"id": 1, "v": 2}), json!({"id": 2, "v": 2})]);
}

#[test]
fn no_file_is_taken_for_a_renamed_one_that_stopped_at_its_first_record() {
    let lake = Lake::from_files("json", "", "hoodie.datasource.write.operation: upsert");
    lake.write("t/a.jsonl", "{\"id\":1,\"v\":0}\n");
    lake.write("t/c", "{\"id\":\"x\"}\n");
    lake.run_once().assert_error(&["t/c, line 1"]);
    assert!(lake.run("status", &[]).stdout.contains("t/c, line 1"));
    std::fs::remove_file(lake.path("t/c")).unwrap();
    // As the rest of `c`, the second would be read first.
    lake.write("t/b.jsonl", "{\"id\":1,\"v\":1}\n");
    lake.write("t/c-mended.jsonl", "{\"id\":1,\"v\":2}\n");
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), [json!({"id": 1, "v": 2})]);
}

#[test]
fn a_new_file_waits_for_the_next_look() {
    let lake = Lake::from_files("json", "", "commit-rows: 1");
    lake.add(&[json!({"id": 1})]);
    let mut slow = lake.spawn(&["--set=source.monitor-interval=1h"]);
    slow.wait_until("the first file", || !lake.instants(".deltacommit").is_empty());
    // A second job on the same folder shows that there was time to see the file.
    let mut quick = lake.spawn(&["--set=sinks.lake.path=./quick"]);
    lake.add(&[json!({"id": 2})]);
    quick.wait_until("both files", || lake.run("read", &["--set=sinks.lake.path=./quick"]).stdout.lines().count() == 2);
    slow.stop(Signal::TERM).assert_success();
    assert_eq!(lake.ids(), [1]);
}
