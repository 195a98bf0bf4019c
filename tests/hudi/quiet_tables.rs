//! The base files catch up with the logs though few commits come, or none.

use super::row;
use crate::support::{
    kafka::{Message, Topic},
    lake::Lake,
    process::Signal,
    rows::upsert,
};

/// A base file and one log.
fn table_with_a_log(sink: &str) -> Lake {
    let lake = Lake::from_files("debezium-json", "", &format!("hoodie.bucket.index.num.buckets: 1, {sink}"));
    for value in 0..2 {
        lake.add(&[upsert(row(1, "a", value))]);
        lake.run_with(&["compaction.trigger.strategy=num_commits", "compaction.delta_commits=0"]).assert_success();
    }
    lake
}

/// The rows of the table without its logs.
fn base_rows(lake: &Lake) -> Vec<serde_json::Value> {
    let copy = Lake::from_files("debezium-json", "", "");
    let files = lake.files().into_iter().filter(|(path, _)| !path.contains(".log."));
    files.for_each(|(path, content)| copy.write(&format!("table/{path}"), content));
    copy.rows()
}

#[test]
fn an_idle_job_compacts_what_has_reached_the_age() {
    let lake = table_with_a_log("compaction.delta_seconds: 2, commit-rows: 1");
    let mut job = lake.spawn(&[]);
    job.wait_until("the last run's log to be compacted", || lake.instants(".commit").len() == 1);
    lake.add(&[upsert(row(1, "a", 2))]);
    job.wait_until("its own log to be compacted", || lake.instants(".commit").len() == 2);
    job.stop(Signal::TERM).assert_success();
    assert_eq!(base_rows(&lake), [row(1, "a", 2)]);
}

#[test]
#[ignore = "needs Kafka"]
fn idle_workers_compact_what_has_reached_the_age() {
    let topic = Topic::create("rows", 2);
    let sink = "hoodie.write.table.version: 9, hoodie.write.concurrency.mode: NON_BLOCKING_CONCURRENCY_CONTROL, \
                hoodie.bucket.index.num.buckets: 1, commit-rows: 1, compaction.delta_seconds: 2";
    let lake = Lake::from_topic(&topic, "debezium-json", "", sink);
    let group = format!("--set=cluster.group={}", topic.name());
    let flags = [&*group, "--set=state=state", "--set=source.properties.heartbeat.interval.ms=300"];
    let mut workers = [(); 2].map(|()| lake.spawn(&flags));
    workers.iter_mut().for_each(|worker| worker.wait_for_log("assigned 1 of 2 partitions"));
    let rows = [row(0, "a", 0), row(1, "a", 0)];
    let message =
        |id: i32| Message::new(format!("{{\"id\":{id}}}"), upsert(rows[id as usize].clone()).to_string()).partition(id);
    topic.produce([0, 1].map(message));
    workers[0].wait_until("both commits", || lake.instants(".deltacommit").len() >= 2);
    let outstanding = || lake.run("compact", &["--dry-run"]).assert_success().stdout;
    workers[0].wait_until("a compaction of all logs", || !outstanding().contains("would"));
    workers.into_iter().for_each(|worker| drop(worker.stop(Signal::TERM).assert_success()));
    assert_eq!(base_rows(&lake), rows);
}

#[test]
fn each_strategy_plans_by_its_own_limits() {
    let many = "compaction.delta_commits=3";
    let few = "compaction.delta_commits=2";
    let old = "compaction.delta_seconds=0";
    let strategy = |name| format!("compaction.trigger.strategy={name}");
    let [by_count, by_time, by_both] = ["num_commits", "time_elapsed", "num_and_time"].map(strategy);
    let sparks = ["hoodie.compact.inline.max.delta.seconds=0", "hoodie.compact.inline.trigger.strategy=TIME_ELAPSED"];
    for (settings, is_planned) in [
        (&[many][..], false),
        (&[few], true),
        (&[many, old], true),
        (&["compaction.delta_commits=0", old], true),
        (&[many, old, &by_count], false),
        (&[few, &by_time], false),
        (&[many, old, &by_time], true),
        (&[few, &by_both], false),
        (&[many, old, &by_both], false),
        (&[few, old, &by_both], true),
        (&sparks, true),
        (&[few, sparks[1]], false),
    ] {
        let lake = table_with_a_log("");
        lake.run_with(settings).assert_success();
        assert_eq!(lake.instants(".compaction.requested").len(), usize::from(is_planned), "{settings:?}");
    }
}

#[test]
fn the_default_age_is_an_hour_unless_plans_are_turned_off() {
    for (minutes, commits, plans) in [(55, 5, 0), (65, 0, 0), (65, 5, 1)] {
        let lake = table_with_a_log("");
        let then = std::time::SystemTime::now() - std::time::Duration::from_secs(60 * minutes);
        for path in lake.files().keys().filter(|path| path.contains(".deltacommit") || path.contains(".log.")) {
            std::fs::File::open(lake.table().join(path)).unwrap().set_modified(then).unwrap();
        }
        lake.run_with(&[&format!("compaction.delta_commits={commits}")]).assert_success();
        assert_eq!(lake.instants(".compaction.requested").len(), plans, "{minutes} minutes, {commits} commits");
    }
}

#[test]
fn archiving_keeps_the_commit_from_which_the_age_counts() {
    let lake = table_with_a_log(
        "compaction.mode: synchronous, compaction.trigger.strategy: time_elapsed, hoodie.cleaner.commits.retained: 1, \
         hoodie.keep.min.commits: 2, hoodie.keep.max.commits: 5",
    );
    (2..8).for_each(|value| drop(lake.load(&[upsert(row(1, "a", value))])));
    assert_eq!(lake.instants(".deltacommit").len(), 8);
}

#[test]
fn compact_plans_what_is_outstanding_itself_or_through_the_running_job() {
    let lake = table_with_a_log("commit-rows: 1");
    let compact = |flags| lake.run("compact", flags).assert_success().stdout;
    assert!(compact(&["--planned-only"]).ends_with("nothing to do\n"));
    assert!(compact(&["--dry-run"]).starts_with("would plan and run a compaction of 1 file groups"));
    assert_eq!(base_rows(&lake), [row(1, "a", 0)]);
    compact(&[]);
    assert_eq!(base_rows(&lake), [row(1, "a", 1)]);
    assert!(compact(&[]).ends_with("nothing to do\n"));

    // A plan, a log after it, and the log of a crashed commit.
    lake.add(&[upsert(row(1, "a", 2))]);
    lake.run_with(&["compaction.delta_commits=1"]).assert_success();
    (3..=4).for_each(|value| drop(lake.load(&[upsert(row(1, "a", value))])));
    lake.undo_last_commit();
    compact(&[]);
    assert_eq!(base_rows(&lake), [row(1, "a", 3)]);

    let mut job = lake.spawn(&[]);
    job.wait_until("the commit", || lake.rows() == [row(1, "a", 4)]);
    compact(&[]);
    assert_eq!(base_rows(&lake), [row(1, "a", 4)]);
    lake.add(&[upsert(row(1, "a", 5))]);
    job.wait_until("a commit after the compaction", || lake.rows() == [row(1, "a", 5)]);
    job.stop(Signal::TERM).assert_success();
}
