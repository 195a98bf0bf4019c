//! What a table and `state` must stand in any remote store.

use serde_json::{Value, json};

use crate::support::{
    job::Job,
    orders,
    process::Signal,
    rows::{assert_same, lines, upsert},
};

/// The sink's settings for [`load_orders_through_kills`].
pub(super) const ORDERS: &str = "hoodie.datasource.write.partitionpath.field: country, \
                                 hoodie.bucket.index.num.buckets: 1, compaction.delta_commits: 2";

/// Reads the folder `t` into the table `ROOT/lake/t`, and keeps its state under `root` too.
pub(super) fn job_at(root: &str, sink: &str) -> Job {
    let job = Job::new(&format!(
        "state: {root}/state\n\
         source: {{type: file, path: ./t, format: debezium-json, monitor-interval: 20ms}}\n\
         tables: {{t: {{key: [id], columns: {{note: string}}}}}}\n\
         sinks: {{lake: {{type: hudi, path: '{root}/lake/${{table}}', commit-interval: 50ms, {sink}}}}}\n",
    ));
    std::fs::create_dir(job.path("t")).unwrap();
    job
}

pub(super) fn add(job: &Job, number: usize, text: &str) {
    job.write_at_once(&format!("t/{number}.jsonl"), text);
}

pub(super) fn count(job: &Job) -> usize {
    job.run("read", &["--sink=lake"]).stdout.lines().count()
}

pub(super) fn row(id: i64) -> String {
    lines(&[upsert(json!({"id": id, "note": "x"}))])
}

/// Returns the rows that the table must have.
pub(super) fn load_orders_through_kills(job: &Job) -> Vec<Value> {
    const EVENTS: usize = 1200;
    let events = orders::events(EVENTS, 7);
    let expected = orders::table(EVENTS, 7);
    let mut files = events.chunks(50).enumerate();
    let mut add_next = || {
        let text = |events: &[(String, String)]| events.iter().map(|(_, it)| format!("{it}\n")).collect::<String>();
        files.next().map(|(number, events)| add(job, number, &text(events)))
    };
    for _ in 0..2 {
        // Its successor waits this out. A bounded run needs a longer term, since it gives up if a renewal is late.
        let mut running = job.spawn(&["--set=lease-term=4s"]);
        let before = count(job);
        for least in [before, before + 50] {
            std::iter::from_fn(&mut add_next).take(4).count();
            running.wait_until("new rows", || count(job) > least);
        }
        add_next();
        running.stop(Signal::KILL);
    }
    while add_next().is_some() {}
    // So that there is a plan, however many commits the kills have left.
    let only_plan = ["--set=sinks.lake.compaction.delta_commits=1", "--set=sinks.lake.compaction.async.enabled=false"];
    job.run("run", &["--once", only_plan[0], only_plan[1]]).assert_success();
    assert!(job.run("compact", &[]).assert_success().stdout.contains("compacted"));
    assert_same(job.read("lake", "t"), &expected, "read");
    job.run("verify", &[]).assert_success();
    expected
}

/// A live holder refuses a second, and one that stood still past its term stops.
pub(super) fn a_second_writer_is_refused_or_takes_over(job: &Job) {
    let is_running = || job.run("status", &["--format=json"]).stdout.contains("\"running\": true");
    add(job, 1, &row(1));
    // Long enough for a renewal to be seen on a busy machine.
    let mut first = job.spawn(&["--set=lease-term=20s"]);
    first.wait_until("the first row", || count(job) == 1 && is_running());
    job.run_once().assert_error(&["the state of the job", &format!("in use by process {} ", first.id())]);
    job.run("run", &["--once", "--set=state=./other"]).assert_error(&["the table ", "://", &first.id().to_string()]);

    first.signal(Signal::STOP);
    add(job, 2, &row(2));
    assert!(job.run_once().assert_success().stderr.contains("1 change in 1 commit"));
    add(job, 3, &row(3));
    first.signal(Signal::CONT);
    first.wait().assert_code(1);
    assert_eq!((count(job), is_running()), (2, false));
    // The second gave its leases up.
    assert!(!job.run_once().assert_success().stderr.contains("waiting up to"));
    assert_eq!(count(job), 3);
}

/// Rows that make a file of 10 MB.
pub(super) fn large_rows() -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = || std::iter::repeat_with(|| random.alphanumeric()).take(100_000).collect::<String>();
    (0..100).map(|id| json!({"id": id, "note": noise()})).collect()
}

/// For a table with one bucket. Returns its rows.
pub(super) fn a_file_of_many_parts_reads_back(job: &Job) -> Vec<Value> {
    let rows = large_rows();
    add(job, 1, &lines(&rows.iter().cloned().map(upsert).collect::<Vec<_>>()));
    job.run("validate", &["--connect"]).assert_success();
    job.run("run", &["--once", "--set=sinks.lake.commit-interval=1h"]).assert_success();
    assert_same(job.read("lake", "t"), &rows, "read");
    rows
}
