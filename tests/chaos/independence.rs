//! One sink is down, slow, new or broken, and the others go on.

use std::time::Instant;

use serde_json::Value;

use super::{
    fan_out::{FanOut, Places, Sink},
    model::PARTITIONS,
};
use crate::support::{
    hbase,
    kafka::PrivateBroker,
    process::{Running, Signal},
    proxy::Proxy,
};

const SMALL_MEMORY: &str = "--set=memory-limit=88mb";
/// More than a sink's queue and buffer hold in that memory, so a sink that takes none of it must be left behind.
const BACKLOG: usize = 25_000;

#[track_caller]
fn assert_all_equal_the_model(fan_out: &FanOut, mut running: Running) {
    fan_out.catch_up(&mut running, &Sink::ALL);
    running.stop(Signal::TERM).assert_success();
    fan_out.audit_hudi().unwrap();
    fan_out.judge(Sink::HBase).unwrap();
    fan_out.judge(Sink::Kudu).unwrap();
}

#[test]
#[ignore = "needs Kafka, HBase and Kudu"]
fn a_sink_that_hangs_stops_no_other_and_then_catches_up_and_shares_their_read_again() {
    let to_broker = Proxy::start();
    let to_hbase = Proxy::start();
    let broker = PrivateBroker::behind(&to_broker);
    to_hbase.forward_to(&hbase::Cluster::shared().start("thrift"));
    let places = Places {
        topic: broker.create_topic("orders", PARTITIONS as i32),
        hbase_transport: format!("thrift.address: '{}', properties.hbase.rpc.timeout: 1h", to_hbase.address()),
        ..Places::on_shared_servers()
    };
    let fan_out = FanOut::new(places, 1_000_000, 1);
    let mut running = fan_out.job.spawn(&[SMALL_MEMORY]);
    // Sinks may part and join while they start, so it takes one round in which the events are fetched once.
    let share_one_read = |running: &mut Running| {
        (0..30).any(|_| {
            let before = to_broker.reply_bytes();
            let sent_bytes = fan_out.load.send(1000);
            fan_out.catch_up(running, &Sink::ALL);
            (sent_bytes..sent_bytes * 12 / 10).contains(&(to_broker.reply_bytes() - before))
        })
    };
    assert!(share_one_read(&mut running), "{}", running.stderr());

    to_hbase.hold(true);
    let stuck_at = fan_out.position(Sink::HBase);
    fan_out.load.send(BACKLOG);
    fan_out.catch_up(&mut running, &[Sink::Hudi, Sink::Kudu]);
    assert_eq!(fan_out.position(Sink::HBase), stuck_at);

    to_hbase.hold(false);
    fan_out.catch_up(&mut running, &[Sink::HBase]);
    assert!(share_one_read(&mut running), "{}", running.stderr());
    assert_all_equal_the_model(&fan_out, running);
}

#[test]
#[ignore = "needs Kafka, HBase and Kudu"]
fn a_sink_that_is_added_later_back_fills_at_its_rate_while_the_others_stay_current() {
    const RATE: u64 = 20;
    let fan_out = FanOut::new(Places::on_shared_servers(), 100_000, 2);
    fan_out.load.send(BACKLOG);
    fan_out.configure(&[Sink::Hudi, Sink::HBase]);
    fan_out.job.run_once().assert_success();

    fan_out.configure(&Sink::ALL);
    let began = Instant::now();
    let limit = format!("--set=sinks.kudu.max-rows-per-second={RATE}");
    let mut running = fan_out.job.spawn(&[SMALL_MEMORY, &limit]);
    let back_filled = || fan_out.position(Sink::Kudu).iter().sum::<u64>();
    running.wait_until("the new sink's first rows", || back_filled() >= RATE);
    fan_out.load.send(500);
    fan_out.catch_up(&mut running, &[Sink::Hudi, Sink::HBase]);
    running.stop(Signal::TERM).assert_success();
    // A slow machine only adds room to this bound.
    assert!(back_filled() <= RATE * (began.elapsed().as_secs() + 2), "{} in {:?}", back_filled(), began.elapsed());
    fan_out.audit(Sink::Kudu).unwrap();

    assert_all_equal_the_model(&fan_out, fan_out.job.spawn(&[]));
}

#[test]
#[ignore = "needs Kafka, HBase and Kudu"]
fn a_sink_that_fails_for_good_is_reported_while_the_others_go_on() {
    let places = Places::on_shared_servers();
    let table = places.hbase.get("orders");
    table.run("create d,other");
    let fan_out = FanOut::new(places, 10_000, 3);
    let mut running = fan_out.job.spawn(&[]);
    fan_out.load.send(100);
    fan_out.catch_up(&mut running, &Sink::ALL);

    table.run("drop-family d");
    fan_out.load.send(100);
    running.wait_for_log("the other sinks and tables go on");
    fan_out.load.send(100);
    fan_out.catch_up(&mut running, &[Sink::Hudi, Sink::Kudu]);
    running.wait_until("the error in the status", || {
        let status: Value = fan_out.job.run("status", &["--sink=hbase", "--format=json"]).stdout.parse().unwrap();
        status["tables"][0]["last_error"]["message"].as_str().is_some_and(|message| message.contains("family"))
    });
    let log = running.stop(Signal::TERM).assert_code(1).stderr;
    assert!(log.contains("sink hbase, table orders: "), "{log}");
    fan_out.audit_hudi().unwrap();
    fan_out.judge(Sink::Kudu).unwrap();
}
