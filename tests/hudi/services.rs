//! Compaction, cleaning and archiving.

use super::{EAGER_SERVICES, row};
use crate::support::{
    lake::Lake,
    process::{Signal, peak_megabytes},
    rows::upsert,
};

/// A commit that updates one row and adds another.
fn change(number: i64) -> [serde_json::Value; 2] {
    [upsert(row(0, "a", number)), upsert(row(number, "a", 0))]
}

#[track_caller]
fn assert_rows_after(lake: &Lake, commits: i64) {
    let expected: Vec<_> = [row(0, "a", commits)].into_iter().chain((1..=commits).map(|id| row(id, "a", 0))).collect();
    assert_eq!(lake.rows(), expected);
}

fn one_bucket(sink: &str) -> Lake {
    Lake::from_files("debezium-json", "", &format!("hoodie.bucket.index.num.buckets: 1, {sink}"))
}

#[test]
fn the_defaults_compact_every_5_commits_keep_the_files_of_10_and_archive_from_30_to_20() {
    let lake = one_bucket("compaction.mode: synchronous");
    let mut commits_on_timeline = Vec::new();
    for number in 1..=27 {
        lake.load(&change(number));
        commits_on_timeline.push(lake.instants("commit").len());
    }
    assert_eq!(commits_on_timeline[3..6], [4, 6, 7]);
    assert_eq!(commits_on_timeline[23..], [28, 30, 20, 21]);
    // The last 10 commits reach back into the third slice from the end.
    assert_eq!(lake.data_files().iter().filter(|name| name.ends_with(".parquet")).count(), 3);
    assert_rows_after(&lake, 27);
}

#[test]
fn a_bounded_run_only_plans_and_compact_does_the_rest() {
    let lake = one_bucket(EAGER_SERVICES);
    (1..=10).for_each(|number| drop(lake.load(&change(number))));
    assert_eq!(lake.instants(".compaction.requested").len(), 1);
    assert_eq!((lake.instants(".commit").len(), lake.instants(".deltacommit").len()), (0, 10));
    assert_rows_after(&lake, 10);

    let before = lake.files();
    assert!(lake.run("compact", &["--dry-run"]).assert_success().stdout.starts_with("would run the compaction"));
    assert_eq!(lake.files(), before);
    assert_eq!(lake.run("compact", &["--planned-only"]).assert_success().stdout.matches("compacted 1 file").count(), 1);
    (11..=14).for_each(|number| drop(lake.load(&change(number))));
    let done = lake.run("compact", &[]).assert_success().stdout;
    assert!(done.contains("cleaned") && done.contains("archived"), "{done}");
    assert!(lake.run("compact", &[]).assert_success().stdout.ends_with("nothing to do\n"));
    assert_rows_after(&lake, 14);
}

#[test]
fn bounded_runs_do_the_services_that_nobody_has_done_for_ten_commits_unless_they_may_not() {
    // Without plans, only the length of the timeline shows that the services are overdue.
    for (settings, last_without) in [(&[][..], 13), (&["compaction.delta_commits=0"], 16)] {
        let lake = one_bucket(EAGER_SERVICES);
        let is_archived = || lake.files().keys().any(|path| path.contains(".commits_.archive"));
        let run = |number, more: &[&str]| {
            lake.add(&change(number));
            lake.run_with(&[settings, more].concat()).assert_success()
        };
        (1..=last_without).for_each(|number| drop(run(number, &[])));
        run(last_without + 1, &["compaction.async.enabled=false"]);
        if settings.is_empty() {
            lake.run("verify", &["--repair"]).assert_success();
        }
        assert!(lake.instants(".commit").is_empty() && !is_archived());
        let log = run(last_without + 2, &[]).stderr;
        assert!(log.contains("compacted") == settings.is_empty() && is_archived(), "{log}");
        assert_rows_after(&lake, last_without + 2);
    }
}

#[test]
fn a_bounded_run_compacts_a_plan_that_has_waited_for_an_hour() {
    let lake = one_bucket("compaction.delta_commits: 2");
    (1..=2).for_each(|number| drop(lake.load(&change(number))));
    let plan = format!("table/.hoodie/{}.compaction.requested", lake.instants(".compaction.requested")[0]);
    for (minutes, compactions) in [(55, 0), (65, 1)] {
        let then = std::time::SystemTime::now() - std::time::Duration::from_secs(60 * minutes);
        std::fs::File::open(lake.path(&plan)).unwrap().set_modified(then).unwrap();
        lake.run_once().assert_success();
        assert_eq!(lake.instants(".commit").len(), compactions);
    }
    assert_rows_after(&lake, 2);
}

#[test]
fn a_running_job_compacts_in_the_background_or_leaves_it_to_another_process() {
    for in_background in [true, false] {
        let lake = one_bucket(&format!("{EAGER_SERVICES}, commit-rows: 1, compaction.async.enabled: {in_background}"));
        let mut job = lake.spawn(&[]);
        for number in 1..=15 {
            let last = lake.instants(".deltacommit").pop();
            lake.add(&change(number));
            job.wait_until("a commit", || lake.instants(".deltacommit").pop() > last);
            if !in_background && number % 4 == 0 {
                assert!(lake.run("compact", &[]).assert_success().stdout.contains("compacted"));
            }
        }
        job.wait_until("archiving", || lake.table().join(".hoodie/archived/.commits_.archive.1_0-0-0").exists());
        let log = job.stop(Signal::TERM).assert_success().stderr;
        assert_eq!(log.contains("compacted 1 file groups"), in_background, "{log}");
        assert!(!log.contains("WARN"), "{log}");
        assert_rows_after(&lake, 15);
    }
}

#[test]
fn replaced_files_are_cleaned_before_their_commit_is_archived() {
    let lake = one_bucket(&format!("{EAGER_SERVICES}, table.type: COPY_ON_WRITE"));
    lake.load(&[upsert(row(99, "a", 0))]);
    std::fs::remove_file(lake.path("t/1.jsonl")).unwrap();
    lake.add(&change(1));
    lake.run_with(&["write-mode=TRUNCATE+LOAD"]).assert_success();
    (2..=9).for_each(|number| drop(lake.load(&change(number))));
    assert!(lake.instants(".replacecommit").is_empty());
    assert_rows_after(&lake, 9);
}

#[test]
fn a_savepoint_keeps_its_files_and_stops_archiving() {
    let lake = one_bucket(&format!("{EAGER_SERVICES}, table.type: COPY_ON_WRITE"));
    lake.load(&change(1));
    let saved = lake.instants(".commit").remove(0);
    let files = lake.data_files();
    lake.write(&format!("table/.hoodie/{saved}.savepoint"), "");
    (2..=9).for_each(|number| drop(lake.load(&change(number))));
    assert_eq!(lake.instants(".commit").len(), 9);
    assert!(lake.data_files().contains(&files[0]) && lake.data_files().len() == 5);
}

#[test]
fn replaced_rows_do_not_return_when_a_savepoint_is_removed_under_a_running_job() {
    let lake = one_bucket(&format!("{EAGER_SERVICES}, table.type: COPY_ON_WRITE, commit-rows: 1"));
    lake.load(&[upsert(row(99, "a", 0))]);
    let savepoint = format!("table/.hoodie/{}.savepoint", lake.instants(".commit")[0]);
    lake.write(&savepoint, "");
    std::fs::remove_file(lake.path("t/1.jsonl")).unwrap();
    lake.add(&change(1));
    lake.run_with(&["write-mode=TRUNCATE+LOAD"]).assert_success();
    let mut job = lake.spawn(&[]);
    for number in 2..=9 {
        if number == 8 {
            std::fs::remove_file(lake.path(&savepoint)).unwrap();
        }
        let last = lake.instants(".commit").pop();
        lake.add(&change(number));
        job.wait_until("a commit", || lake.instants(".commit").pop() > last);
    }
    job.stop(Signal::TERM).assert_success();
    assert!(lake.instants(".replacecommit").is_empty());
    assert_rows_after(&lake, 9);
}

#[test]
fn instants_follow_a_timeline_that_is_ahead_of_the_clock() {
    let lake = one_bucket("");
    lake.load(&change(1));
    lake.write("table/.hoodie/29990101235959999.deltacommit", "{}");
    lake.load(&change(2));
    assert_eq!(lake.instants(".deltacommit")[2], "29990102000000000");
    assert_rows_after(&lake, 2);
}

#[test]
fn spark_gets_the_queue_and_the_parameters_as_arguments() {
    let spark = "spark.queue: etl, spark.parameters: '--driver-memory=2G,--jars=a.jar,b.jar,spark.x=$(y) z', \
                 spark.conf: {spark.a.b: c}, spark.submit: ./submit, compaction.delta_commits: 2";
    let lake = one_bucket(spark);
    (1..=2).for_each(|number| drop(lake.load(&change(number))));
    let printed = lake.run("compact", &["--engine=spark", "--dry-run"]).assert_success().stdout;
    let options =
        "submit --queue etl --driver-memory 2G --jars a.jar,b.jar --conf 'spark.x=$(y) z' --conf spark.a.b=c /";
    assert!(printed.contains(options), "{printed}");
    lake.run("compact", &["--engine=spark"]).assert_error(&["cannot run", "spark.submit"]);
    lake.run("compact", &["--engine=spark", "--set=sinks.lake.spark.submit=/bin/true"])
        .assert_error(&["Spark did not complete"]);
}

#[test]
fn a_file_group_larger_than_the_memory_limit_is_merged_without_being_held() {
    const LIMIT: &str = "--set=memory-limit=64mb";
    let rows =
        |ids: std::ops::Range<i64>| ids.map(|id| format!("{{\"id\":{id},\"text\":\"{id}{}\"}}\n", "x".repeat(16_000)));
    for table_type in ["MERGE_ON_READ", "COPY_ON_WRITE"] {
        let sink = format!(
            "hoodie.bucket.index.num.buckets: 1, hoodie.parquet.compression.codec: uncompressed, commit-interval: 1h, \
             hoodie.datasource.write.operation: upsert, compaction.delta_commits: 1, table.type: {table_type}"
        );
        let lake = Lake::from_files("json", "", &sink);
        lake.write("t/1.jsonl", rows(0..11_000).chain(rows(0..500)).collect::<String>());
        let peaks = [lake.command("run", &["--once", LIMIT]), lake.command("compact", &[LIMIT])]
            .map(|mut c| peak_megabytes(&mut c));
        let sizes = lake.data_files().into_iter().map(|file| lake.table().join(file).metadata().unwrap().len() >> 20);
        assert!(sizes.max() > Some(160) && peaks.iter().all(|&peak| peak < 130), "{table_type}: {peaks:?} MB");
        assert_eq!(lake.run("read", &[LIMIT]).assert_success().stdout.lines().count(), 11_000);
    }
}

#[test]
fn a_run_of_large_rows_among_small_ones_is_loaded_updated_compacted_and_read_without_being_held() {
    const LIMIT: &str = "--set=memory-limit=64mb";
    const ROWS: usize = 20_000;
    let large = "x".repeat(100_000);
    let text = |id| if (15_000..16_000).contains(&id) { format!("{id}{large}") } else { "x".into() };
    let changes = |text: &dyn Fn(usize) -> String| {
        String::from_iter(
            (0..ROWS).map(|id| format!(r#"{{"op":"u","after":{{"id":{id},"text":"{}"}}}}"#, text(id)) + "\n"),
        )
    };
    let lake = one_bucket("commit-interval: 1h");
    let peak = |command, flags: &[&str]| peak_megabytes(&mut lake.command(command, &[flags, &[LIMIT]].concat()));
    lake.write("t/1.jsonl", changes(&text));
    let load = peak("run", &["--once"]);
    let compact = peak("compact", &[]);
    // These updates are small, but each takes its text from the table.
    lake.write("t/2.jsonl", changes(&|_| "__debezium_unavailable_value".into()));
    let peaks = [load, compact, peak("run", &["--once"]), peak("compact", &[]), peak("read", &[])];
    assert!(peaks.iter().all(|&peak| peak < 130), "{peaks:?} MB");
    let read = lake.run("read", &[]).assert_success().stdout;
    assert!(read.lines().count() == ROWS && read.len() > 1_000 * large.len());
}

#[test]
fn files_that_a_kill_left_half_written_are_removed() {
    let lake = one_bucket("compaction.delta_commits: 2, compaction.mode: synchronous");
    (1..=2).for_each(|number| drop(lake.load(&change(number))));
    let compaction = lake.instants(".commit").remove(0);
    let of_compaction = [format!("{compaction}.commit"), format!("{compaction}.compaction.requested")];
    let others = ["1.clean.requested", "2.deltacommit.requested", "archived/.commits_", ".anabranch/position.json"];
    for name in of_compaction.iter().map(String::as_str).chain(others) {
        lake.write(&format!("table/.hoodie/{name}#1"), "half");
    }
    lake.load(&change(3));
    assert_eq!(lake.files().keys().find(|path| path.contains('#')), None);
    assert_rows_after(&lake, 3);
}
