//! The position of a Kudu source, in the checkpoint of a standby: between two windows, within one, and in a resync.
//!
//! A test repeats the writes to a new source table, and gives a new standby the rows that the release had written.

use std::{
    fs,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use serde_json::Value;

use super::{
    changes_written,
    fixture::{Fixture, Ids},
};
use crate::support::{
    job::Job,
    kudu::{Cluster, Table},
    process::Signal,
};

/// The snapshot is finished.
const BETWEEN_WINDOWS: Fixture = Fixture("standby");
/// The job was killed in the middle of a tablet, in a window in which every row has changed.
const WITHIN_A_WINDOW: Fixture = Fixture("standby-killed");
/// The job was killed in a resync.
const IN_A_RESYNC: Fixture = Fixture("standby-resync");

const CONFIG: &str = "\
name: job
state: ./state
source:
  type: kudu
  masters: ${env:KUDU}
  safety-margin: 0
tables:
  t:
    from: ${env:SOURCE}
sinks:
  copy:
    type: kudu
    masters: ${env:KUDU}
    table-name: ${env:STANDBY}
    create-table: true
";
const DEFINITION: &str = "id:int64:key n:int32 hash=2";
const ROWS: usize = 2000;
const INSERT_ALL: &str = "insert id=1..2000 n=1";
const UPDATE_ALL: &str = "update id=1..2000 n=2";
/// The standby's rows that the killed job had updated.
const UPDATED_FILE: &str = "updated-rows.txt";
const AFTER_INSERTS: &str = "a time after the inserts";
const AFTER_UPDATES: &str = "a time after the updates";
const AFTER_STANDBY_WRITES: &str = "a time after the writes to the standby";

/// A source table and its standby, in the shared cluster.
pub(crate) struct Pair {
    pub(crate) source: Table,
    pub(crate) standby: Table,
}

impl Pair {
    /// The source has its first rows, and the standby does not exist.
    pub(crate) fn new() -> Self {
        let cluster = Cluster::shared();
        let source = cluster.new_table();
        source.create(DEFINITION);
        source.write(&[INSERT_ALL]);
        Self { source, standby: cluster.new_table() }
    }

    pub(crate) fn job(&self, program: &Path) -> Job {
        Job::with_program(program.into(), CONFIG).with_variables(self.variables())
    }

    fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("KUDU", self.source.cluster().masters().into()),
            ("SOURCE", self.source.name().into()),
            ("STANDBY", self.standby.name().into()),
        ]
    }

    fn ids(&self) -> Ids {
        let [first_tablet, second_tablet] = self.source.tablet_ids().try_into().unwrap();
        vec![
            ("the cluster", self.source.cluster().id()),
            ("the source's name", self.source.name().into()),
            ("the source", self.source.id()),
            ("the source's first tablet", first_tablet),
            ("the source's second tablet", second_tablet),
            ("the standby", self.standby.id()),
        ]
    }

    fn save(&self, fixture: &Fixture, job: &Job, mut times: Ids) {
        let history = &checkpoint(job)["sink"]["history"];
        let commits = history["starts"].as_array().unwrap().iter().chain([&history["committed_at"]]);
        times.extend(commits.filter(|time| time.is_number()).map(|time| (AFTER_STANDBY_WRITES, time.to_string())));
        let updated = self.standby.dump().into_iter().filter(|row| row.ends_with("n=2"));
        job.write(UPDATED_FILE, updated.map(|row| row + "\n").collect::<String>());
        fixture.save(job, &[self.ids(), times].concat());
    }

    /// Updates every row of the source, brings the standby to where the release left it, and opens the fixture.
    fn open(&self, fixture: &Fixture) -> Job {
        let after_inserts = (AFTER_INSERTS, kudu_now().to_string());
        self.source.write(&[UPDATE_ALL]);
        let after_updates = (AFTER_UPDATES, kudu_now().to_string());
        self.standby.create(DEFINITION);
        let updates: Vec<_> = fixture.read(UPDATED_FILE).lines().map(|row| format!("update {row}")).collect();
        self.standby.write(&Vec::from_iter([INSERT_ALL].into_iter().chain(updates.iter().map(String::as_str))));
        let times = vec![after_inserts, after_updates, (AFTER_STANDBY_WRITES, kudu_now().to_string())];
        fixture.open(&[self.ids(), times].concat()).with_variables(self.variables())
    }

    #[track_caller]
    pub(crate) fn assert_equal(&self) {
        let standby = self.standby.dump();
        let source = self.source.dump();
        assert_eq!(standby.iter().zip(&source).find(|(found, expected)| found != expected), None);
        assert_eq!(standby.len(), source.len());
    }
}

/// The present moment as a Kudu timestamp. The test servers run on this machine's clock.
pub(super) fn kudu_now() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() << 12
}

/// The content of the release's checkpoint, or null if there is none yet.
fn checkpoint(job: &Job) -> Value {
    let text = fs::read(job.path("state/job/sinks/copy/t/checkpoint.json")).unwrap_or_default();
    serde_json::from_slice::<Value>(&text).unwrap_or_default()["content"].take()
}

fn position(job: &Job) -> Value {
    checkpoint(job)["position"].take()
}

fn is_mid_tablet(position: &Value) -> bool {
    position["splits"][0]["resume"].as_str().is_some_and(|resume| resume.contains(r#""after":""#))
}

/// Runs the release so slowly that a kill finds its checkpoint in the middle of a tablet.
pub(crate) fn kill_mid_tablet(job: &Job) {
    kill_when(job, &[], is_mid_tablet);
}

pub(crate) fn kill_in_a_resync(job: &Job) {
    kill_when(job, &["--resync"], |position| position["origin"] == "resync");
}

fn kill_when(job: &Job, arguments: &[&str], condition: fn(&Value) -> bool) {
    let slowly = [
        "--set=sinks.copy.writer.flushMode=AUTO_FLUSH_SYNC",
        "--set=sinks.copy.commit-interval=1ms",
        "--set=source.reader.batchSizeBytes=1",
        "--once",
    ];
    let mut running = job.spawn(&[&slowly, arguments].concat());
    running.wait_until("the moment to kill", || condition(&position(job)));
    running.stop(Signal::KILL);
    assert!(condition(&position(job)), "the kill came too late");
}

pub(crate) fn make(released: &Path) {
    let pair = Pair::new();
    let job = pair.job(released);
    let offset = || position(&job)["splits"][0]["offset"].to_string();
    job.run_once().assert_success();
    let after_inserts = (AFTER_INSERTS, offset());
    pair.save(&BETWEEN_WINDOWS, &job, vec![after_inserts.clone()]);

    pair.source.write(&[UPDATE_ALL]);
    kill_mid_tablet(&job);
    let times = vec![after_inserts, (AFTER_UPDATES, offset())];
    pair.save(&WITHIN_A_WINDOW, &job, times.clone());

    kill_in_a_resync(&job);
    pair.save(&IN_A_RESYNC, &job, times);
}

#[test]
#[ignore = "needs Kudu"]
fn a_standby_goes_on_with_the_changes_since_its_last_window() {
    let pair = Pair::new();
    let job = pair.open(&BETWEEN_WINDOWS);
    // Only a diff scan has the deletes. A snapshot would have fewer changes, and leave these rows in the standby.
    pair.source.write(&["delete id=1..10"]);
    assert_eq!(changes_written(&job.run_once().assert_success(), "copy", "t"), ROWS);
    pair.assert_equal();
}

#[test]
#[ignore = "needs Kudu"]
fn a_standby_finishes_an_open_window_from_the_middle_of_a_tablet() {
    let pair = Pair::new();
    let job = pair.open(&WITHIN_A_WINDOW);
    let written = changes_written(&job.run_once().assert_success(), "copy", "t");
    assert!(written < ROWS, "the window was read again from its start");
    pair.assert_equal();
}

#[test]
#[ignore = "needs Kudu"]
fn a_resync_that_was_killed_is_not_taken_for_a_finished_one() {
    let pair = Pair::new();
    let job = pair.open(&IN_A_RESYNC);
    pair.source.write(&["delete id=1..10"]);
    job.run_once().assert_error(&["--resync"]);
    job.run("run", &["--once", "--resync"]).assert_success();
    pair.assert_equal();
}
