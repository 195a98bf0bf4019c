//! The settings that spread a job over several processes.

use super::{FILE_JOB, KAFKA_JOB, problems};
use crate::support::job::Job;

const KUDU_JOB: &str = "\
state: ./state
source: {type: kudu, masters: '127.0.0.1:1'}
tables: {orders: {}}
sinks: {lake: {type: hudi, path: ./lake}}
cluster.group: g
";

#[test]
fn a_group_is_checked_against_its_source_and_sinks() {
    let topic = "cluster.topic: t";
    let servers = "cluster.properties.bootstrap.servers: '127.0.0.1:1'";
    let concurrent = "sinks.lake.hoodie.write.concurrency.mode: NON_BLOCKING_CONCURRENCY_CONTROL";
    for (base, more, expected) in [
        (KAFKA_JOB, vec!["cluster.group: g"], None),
        (KAFKA_JOB, vec!["cluster.group: g", topic], Some("cluster.topic")),
        (KAFKA_JOB, vec![concurrent], Some("sinks.lake.hoodie.write.concurrency.mode")),
        (KAFKA_JOB, vec![concurrent, "sinks.lake.hoodie.write.table.version: 9"], None),
        (FILE_JOB, vec!["cluster.group: g"], Some("cluster.group")),
        (KUDU_JOB, vec![topic], Some("cluster.group")),
        (KUDU_JOB, vec![topic, servers], None),
        (KUDU_JOB, vec![topic, servers, "cluster.properties.no.such: 1"], Some("cluster.properties.no.such")),
    ] {
        let found = problems(&Job::new(&format!("{base}{}", more.join("\n"))), &[]);
        let keys: Vec<_> = found.iter().filter_map(|problem| problem.split(' ').nth(1)).collect();
        assert_eq!(keys, Vec::from_iter(expected), "{more:?}");
    }
    Job::new(&format!("{KAFKA_JOB}cluster.group: g")).run("run", &["--shard=0/2"]).assert_code(2);
}
