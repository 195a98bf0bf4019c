//! Clusters of their own: one that is shaken under load, and an old one.

use std::{collections::BTreeSet, fs};

use serde_json::Value;

use super::{CHECKPOINT, TYPED, Way, cells, errors, key, order, tables};
use crate::{
    conformance::ORDERS,
    support::{
        hbase::{Cluster, Table},
        orders,
        process::Signal,
        rows::assert_same,
    },
};

const ORDERS_TABLE: &str = "key: [id], columns: {note: string}";
const SMALL_FLUSHES: &str = "family: d, create-table: true, sink.buffer-flush.max-rows: 20, sink.buffer-flush.interval: \
                             10ms, commit-interval: 200ms, properties.hbase.client.operation.timeout: 10min";

type Fault<'a> = &'a (dyn Fn(&[Table]) + Sync);

/// Feeds one job for each way without a pause while each fault strikes. The tables must then hold the source's rows.
fn shake(ways: &[Way], faults: &[Fault<'_>]) {
    const EVENTS: usize = 12_000;
    const FILE_EVENTS: usize = 30;
    let events: Vec<Value> = orders::events(EVENTS, 5).iter().map(|(_, event)| event.parse().unwrap()).collect();
    let jobs: Vec<_> = ways.iter().map(|way| way.job(ORDERS_TABLE, SMALL_FLUSHES)).collect();
    let tables: Vec<_> = jobs.iter().map(|job| job.table.clone()).collect();
    let add = |events: &[Value]| jobs.iter().for_each(|job| job.add(events));
    let mut shares = events.chunks(EVENTS / (faults.len() + 1));
    add(shares.next().unwrap());
    jobs.iter().for_each(|job| drop(job.run_once().assert_success()));
    let mut running: Vec<_> = jobs.iter().map(|job| job.spawn(&[])).collect();
    for (fault, share) in faults.iter().zip(shares) {
        // However long the fault takes, the last file has events: an empty one leaves no mark in the position.
        let (during, after) = share.split_at(share.len() - FILE_EVENTS);
        let mut files = during.chunks(FILE_EVENTS);
        std::thread::scope(|scope| {
            let striking = scope.spawn(|| fault(&tables));
            running[0].wait_until("the fault", || {
                files.next().inspect(|file| add(file));
                striking.is_finished()
            });
        });
        add(&files.flatten().chain(after).cloned().collect::<Vec<_>>());
    }
    let expected = orders::table(EVENTS, 5);
    for (job, mut running) in jobs.iter().zip(running) {
        let last = job.files.get().to_string() + ".jsonl";
        let has_last = || {
            let layers = fs::read_dir(job.path(CHECKPOINT).with_file_name("positions")).into_iter().flatten().flatten();
            let mut layers = layers.filter_map(|layer| fs::read_to_string(layer.path()).ok());
            job.checkpoint()["position"].to_string().contains(&last) || layers.any(|layer| layer.contains(&last))
        };
        running.wait_until("the last file", has_last);
        let log = running.stop(Signal::TERM).assert_success().stderr;
        assert!(!log.contains("starts again"), "{log}");
        job.run_once().assert_success();
        assert_same(job.table.rows(ORDERS), &expected, "HBase's client");
        assert_same(job.read("s", "t"), &expected, "read");
    }
}

#[test]
#[ignore = "needs HBase"]
fn nothing_is_lost_when_regions_split_and_move_and_their_server_is_killed() {
    let cluster = Cluster::private("2.6", &["zookeeper.session.timeout=15000"]);
    let second = cluster.start("rs2").replace("127.0.0.1", "localhost");
    let on = |tables: &[Table]| {
        let regions = tables.iter().flat_map(|table| table.run("regions"));
        regions.map(|region| region.split_once('\t').unwrap().1.to_owned()).collect::<BTreeSet<_>>()
    };
    shake(
        &[Way::to(&cluster, None), Way::to(&cluster, Some("thrift-framed"))],
        &[
            &|tables| tables.iter().for_each(|table| drop(table.run(&format!("split {}", key(1000))))),
            &|tables| tables.iter().for_each(|table| drop(table.run("move"))),
            &|tables| {
                // The first server has `hbase:meta`, and is to have regions of ours too.
                if on(tables) == BTreeSet::from([second.clone()]) {
                    tables.iter().for_each(|table| drop(table.run("move")));
                }
                cluster.kill("rs1");
            },
        ],
    );

    let job = Way::to(&cluster, None).job(TYPED, "family: d");
    job.write(
        super::CONFIG,
        std::fs::read_to_string(job.path(super::CONFIG))
            .unwrap()
            .replace(&cluster.native(), &format!("thrift.address: '{}'", cluster.start("thrift2"))),
    );
    job.run_once().assert_error(&["is a Thrift2 gateway"]);
}

#[test]
#[ignore = "needs HBase"]
fn hbase_1_4_takes_the_same_writes() {
    let cluster = Cluster::private("1.4", &[]);
    let ways = [Way::to(&cluster, None), Way::to(&cluster, Some("thrift-compact"))];
    for way in &ways {
        cells::every_cell_is_flinks_byte_for_byte(way);
        order::a_key_ends_at_its_last_change_in_one_flush_and_across_flushes(way);
        errors::a_missing_table_or_family_is_named(way);
    }
    tables::pre_splitting(&ways[0]);
    shake(&ways, &[&|tables| tables.iter().for_each(|table| drop(table.run(&format!("split {}", key(1000)))))]);
}
