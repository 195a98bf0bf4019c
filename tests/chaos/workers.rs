//! One config run by several processes, with Kafka's group coordinator dividing the work.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use serde_json::Value;

use super::{
    fan_out::{FanOut, Places, Sink},
    model::PARTITIONS,
};
use crate::support::{
    kafka::unique_id,
    process::{Running, Signal},
    wait,
};

struct Team<'a> {
    fan_out: &'a FanOut,
    sinks: &'static [Sink],
    group: String,
    settings: Vec<String>,
    partitions: usize,
    workers: Vec<Running>,
}

impl<'a> Team<'a> {
    fn new(fan_out: &'a FanOut, more: &[&str]) -> Self {
        let group = unique_id();
        let usual = [
            &*format!("cluster.group={group}"),
            "lease-term=6s",
            "source.properties.session.timeout.ms=6000",
            "source.properties.heartbeat.interval.ms=300",
        ];
        let settings = usual.iter().chain(more).map(|setting| format!("--set={setting}")).collect();
        Self { fan_out, sinks: &Sink::ALL, group, settings, partitions: PARTITIONS, workers: Vec::new() }
    }

    fn with<'s>(&'s self, arguments: &[&'s str]) -> Vec<&'s str> {
        self.settings.iter().map(String::as_str).chain(arguments.iter().copied()).collect()
    }

    fn add(&mut self) {
        self.workers.push(self.fan_out.job.spawn(&self.with(&[])));
    }

    /// Waits until each worker has some of the partitions, and every sink has got what was sent by then.
    #[track_caller]
    fn settle(&mut self) {
        let share = |worker: &Running| {
            worker.stderr().rsplit_once("the group has assigned ")?.1.split(' ').next()?.parse::<usize>().ok()
        };
        let (first, others) = self.workers.split_first_mut().unwrap();
        first.wait_for("the work to be divided", |first| {
            let shares = others.iter().chain([first]).map(|worker| share(worker).filter(|&count| count > 0));
            shares.sum::<Option<usize>>() == Some(self.partitions)
        });
        self.fan_out.catch_up(first, self.sinks);
    }

    /// Adds workers, kills one, and freezes some in turn until the others have taken over.
    fn suffer(&mut self, freezes: usize) {
        self.add();
        self.add();
        self.settle();
        self.add();
        self.settle();
        self.workers.remove(0).stop(Signal::KILL);
        self.add();
        self.settle();
        for _ in 0..freezes {
            let mut frozen = self.workers.remove(0);
            frozen.signal(Signal::STOP);
            self.settle();
            frozen.signal(Signal::CONT);
            self.workers.push(frozen);
            self.settle();
        }
    }

    /// Adds a partition and changes keys, and kills a worker while one of them has each table whole.
    fn cross_keys(&mut self) {
        self.fan_out.load.add_partition(&self.fan_out.places.topic);
        self.partitions += 1;
        self.settle();
        self.fan_out.load.change_keys();
        let (first, others) = self.workers.split_first_mut().unwrap();
        first.wait_for("a worker to take a table whole", |first| {
            others.iter().chain([first]).any(|worker| worker.stderr().contains("this worker writes the whole table"))
        });
        self.settle();
        self.workers.remove(0).stop(Signal::KILL);
        self.add();
        self.settle();
    }

    fn stop(&mut self) {
        self.settle();
        self.workers.iter_mut().for_each(|worker| worker.signal(Signal::TERM));
        // One that has just been cut off may fail to make its last commit.
        self.workers.drain(..).for_each(|worker| drop(worker.wait()));
    }
}

#[test]
#[ignore = "needs Kafka, HBase, Kudu and Spark"]
fn workers_that_come_die_and_freeze_leave_every_sink_equal_to_the_model() {
    let fan_out = FanOut::new(Places::on_shared_servers(), 500_000, 1);
    fan_out.load.send(200);
    fan_out.job.run_once().assert_success();
    let mut team = Team::new(&fan_out, &[]);
    // Each in turn, since only one of them has the Hudi table.
    fan_out.load.during(|| team.suffer(3));

    let status: Value =
        fan_out.job.run("status", &team.with(&["--format=json"])).assert_success().stdout.parse().unwrap();
    assert_eq!(status["processes"], 3);
    fan_out.job.run_once().assert_error(&["as the worker"]);
    let end: BTreeMap<_, _> =
        (0..).zip(fan_out.load.model().end().map(|offset| offset as i64)).take(PARTITIONS).collect();
    fan_out.load.send(40);
    wait::until("the group's offsets", || {
        let offsets = fan_out.places.topic.committed_offsets(&team.group);
        end.iter().all(|(partition, offset)| offsets.get(partition) >= Some(offset))
    });
    fan_out.load.during(|| team.cross_keys());
    team.stop();

    // One process goes on where the group was, and finishes any replay that was asked for last.
    fan_out.load.send(50);
    fan_out.job.run_once().assert_success();
    for sink in Sink::ALL {
        assert_eq!(fan_out.judge(sink).map(drop), Ok(()), "{sink:?}");
    }
}

#[test]
#[ignore = "needs Kafka and Spark"]
fn workers_write_one_hudi_table_at_once_and_spark_reads_the_models_rows() {
    let fan_out = FanOut::new(Places::on_shared_servers(), 500_000, 3);
    fan_out.configure(&[Sink::Hudi]);
    let concurrent = [
        "sinks.hudi.hoodie.write.table.version=9",
        "sinks.hudi.hoodie.write.concurrency.mode=NON_BLOCKING_CONCURRENCY_CONTROL",
        "sinks.hudi.commit-interval=400ms",
    ];
    let mut team = Team { sinks: &[Sink::Hudi], ..Team::new(&fan_out, &concurrent) };
    fan_out.load.during(|| team.suffer(1));
    let timeline = fs::read_dir(fan_out.job.path("lake/.hoodie/timeline")).unwrap().flatten();
    let mut instants = timeline.flat_map(|file| fs::read(file.path()));
    let names_its_splits = |instant: Vec<u8>| String::from_utf8_lossy(&instant).contains("anabranch.splits");
    assert!(instants.any(names_its_splits), "no worker had a part");
    fan_out.load.during(|| team.cross_keys());
    team.stop();
    assert_eq!(fan_out.judge(Sink::Hudi).map(drop), Ok(()));
    fan_out.job.run("verify", &team.with(&[])).assert_success();
}

#[test]
#[ignore = "needs Kafka, HBase and Kudu"]
fn the_work_unit_says_whether_workers_share_a_table() {
    let fan_out = FanOut::new(Places::on_shared_servers(), 10_000, 2);
    let mut team = Team::new(
        &fan_out,
        &["sinks.kudu.work-unit=table", "lease-term=60s", "source.properties.session.timeout.ms=60000"],
    );
    team.add();
    team.add();
    team.settle();
    fan_out.load.send(500);
    team.settle();
    let writers = |sink: Sink| fan_out.claims(sink).values().collect::<BTreeSet<_>>().len();
    assert_eq!([Sink::HBase, Sink::Kudu].map(writers), [2, 1]);
    for sink in [Sink::HBase, Sink::Kudu] {
        assert_eq!(fan_out.judge(sink).map(drop), Ok(()), "{sink:?}");
    }
    team.workers.drain(..).for_each(|worker| drop(worker.stop(Signal::TERM).assert_success()));
}
