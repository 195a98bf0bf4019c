//! Exactly once, whatever happens to the process or the broker.

use super::{await_rows, row};
use crate::support::{
    kafka::{PrivateBroker, Topic},
    lake::Lake,
    orders,
    process::Signal,
    rows::assert_same,
    spark::{self, Hudi, Step},
};

#[test]
#[ignore = "needs Kafka and Spark"]
fn killing_the_job_at_random_moments_leaves_exactly_the_models_rows() {
    const EVENTS: usize = 40_000;
    const KILLS: usize = 16;
    let topic = Topic::create("orders", 4);
    let sink = "hoodie.datasource.write.partitionpath.field: day, commit-rows: 700, commit-interval: 50ms, \
                compaction.delta_commits: 3, hoodie.cleaner.commits.retained: 2, hoodie.keep.min.commits: 3, \
                hoodie.keep.max.commits: 5";
    let lake = Lake::from_topic(&topic, "debezium-json", "", sink);
    let mut random = fastrand::Rng::with_seed(7);
    let mut interrupted = 0;
    let is_writing = || lake.instants(".deltacommit.requested").pop() > lake.instants(".deltacommit").pop();
    for events in orders::events(EVENTS, 7).chunks(EVENTS / KILLS) {
        topic.produce(events.to_vec());
        // A moment is a number of changes to the table's files, so that it does not depend on the machine's speed.
        let mut job = lake.spawn(&[]);
        let mut moments = random.i32(1..8);
        let look = || (lake.instants(".requested").pop(), lake.instants("commit").pop(), lake.data_file_count());
        let mut seen = look();
        let mut quiet = std::time::Instant::now();
        job.wait_until("the moment to kill", || {
            let now = look();
            if now != seen {
                seen = now;
                quiet = std::time::Instant::now();
                moments -= 1;
            }
            // Until one kill has hit an open commit, chance is not left to decide.
            let is_due = if interrupted == 0 { is_writing() } else { moments <= 0 };
            is_due || quiet.elapsed().as_secs() >= 3
        });
        job.stop(Signal::KILL);
        interrupted += usize::from(is_writing());
    }
    lake.run_with(&["compaction.mode=synchronous"]).assert_success();
    lake.run("compact", &[]).assert_success();
    eprintln!("{interrupted} of {KILLS} kills interrupted a write");
    assert!(interrupted > 0, "no kill interrupted a write");
    let expected = orders::table(EVENTS, 7);
    assert_same(lake.rows(), &expected, "read");
    assert!(!lake.files().keys().any(|path| path.contains('#')), "{:?}", lake.files().keys());
    for hudi in Hudi::ALL {
        assert_same(spark::run(hudi, &[Step::read(lake.table())]).remove(0).unwrap().rows, &expected, hudi.version());
    }

    let before = (lake.data_files(), lake.instants("commit"));
    assert!(lake.run_once().assert_success().stderr.contains("nothing new"));
    assert_eq!((lake.data_files(), lake.instants("commit")), before);
}

#[test]
#[ignore = "needs Kafka"]
fn a_broker_outage_is_one_message_and_loses_nothing() {
    let broker = PrivateBroker::start();
    let topic = broker.create_topic("rows", 2);
    let lake = Lake::from_topic(&topic, "json", "", "commit-interval: 50ms");
    topic.produce((0..10).map(row));
    let mut job = lake.spawn(&[]);
    await_rows(&mut job, &lake, 10);
    broker.stop();
    job.wait_for_log("cannot reach Kafka");
    broker.start_again();
    topic.produce((10..20).map(row));
    job.wait_until("the later rows", || lake.ids().len() == 20);
    let log = job.stop(Signal::TERM).assert_success().stderr;
    // The longer an outage lasts, the more of the client's connections give a cause. No retry may repeat one.
    let told: Vec<_> = log.lines().filter_map(|line| Some(line.split_once(" source: ")?.1)).collect();
    assert!(told.windows(2).all(|pair| pair[0] != pair[1]) && !log.contains(" (after "), "{log}");
    assert!(told.contains(&"working again"), "{log}");
}

#[test]
#[ignore = "needs Kafka"]
fn a_job_and_a_worker_go_on_after_kafka_has_listed_no_broker() {
    let broker = PrivateBroker::start();
    let topic = broker.create_topic("rows", 2);
    let lake = |log: &str| {
        let lake = Lake::from_topic(&topic, "json", "", "commit-interval: 50ms");
        lake.with_variables(vec![("ANABRANCH_LOG", log.into())])
    };
    let job_lake = lake("info");
    let worker_lake = lake("debug");
    topic.produce((0..10).map(row));
    // Without this, librdkafka finds the brokers again more often than not.
    let forgetful = "--set=source.properties.metadata.recovery.strategy=none";
    // The worker keeps its work through the outage, and can then take its own place in the group at once.
    let in_group = [
        forgetful,
        "--set=state=./state",
        "--set=cluster.group=workers",
        "--set=source.scan.topic-partition-discovery.interval=1s",
        "--set=source.properties.session.timeout.ms=600000",
        "--set=source.properties.group.instance.id=first",
    ];
    let mut job = job_lake.spawn(&[forgetful]);
    let mut worker = worker_lake.spawn(&in_group);
    await_rows(&mut job, &job_lake, 10);
    await_rows(&mut worker, &worker_lake, 10);

    broker.unregister();
    job.wait_for_log("it lists no broker; retrying until it is back");
    worker.wait_for_log("group workers: cannot reach Kafka");
    broker.kill();
    broker.start_again();
    topic.produce((10..20).map(row));
    worker.wait_for("a new assignment", |worker| worker.stderr().matches("the group has assigned").count() > 1);
    await_rows(&mut job, &job_lake, 20);
    await_rows(&mut worker, &worker_lake, 20);
    job.stop(Signal::TERM).assert_success();
    worker.stop(Signal::TERM).assert_success();
}
