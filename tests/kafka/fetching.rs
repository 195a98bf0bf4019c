//! Codecs, and the parameters that size a fetch.

use super::row;
use crate::support::{kafka::Topic, lake::Lake};

#[test]
#[ignore = "needs Kafka"]
fn every_compression_codec_is_read() {
    let topic = Topic::create("rows", 1);
    for (codec, first) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip((0..).step_by(200)) {
        topic.produce_with(&[("compression.codec", codec), ("linger.ms", "50")], (first..first + 200).map(row));
    }
    let lake = Lake::from_topic(&topic, "json", "", "");
    lake.run_once().assert_success();
    assert_eq!(lake.ids(), Vec::from_iter(0..1000));
}

/// The size of the largest fetch response, from the client's own log.
fn largest_response(topic: &Topic, setting: &str) -> usize {
    let lake = Lake::from_topic(topic, "json", "", "");
    let mut command = lake.command("run", &["--once", "--set=source.properties.debug=protocol", "--set", setting]);
    let log = crate::support::process::run(command.env("ANABRANCH_LOG", "debug")).assert_success().stderr;
    assert_eq!(lake.ids().len(), 4000);
    let sizes = log
        .lines()
        .filter_map(|line| line.split("Received FetchResponse (").nth(1)?.split([',', ' ']).nth(2)?.parse().ok());
    sizes.max().expect("a fetch response in the log")
}

#[test]
#[ignore = "needs Kafka"]
fn the_fetch_sizes_cap_a_response_and_its_part_per_partition() {
    let topic = Topic::create("rows", 4);
    topic.produce_with(&[("batch.num.messages", "10")], (0..4000).map(row));
    assert!(largest_response(&topic, "name=defaults") > 40_000);
    assert!(largest_response(&topic, "source.properties.fetch.max.bytes=4000") < 4_500);
    let per_partition = largest_response(&topic, "source.properties.max.partition.fetch.bytes=4000");
    assert!((8_000..16_500).contains(&per_partition), "{per_partition}");
}

#[test]
#[ignore = "needs Kafka"]
fn max_poll_records_caps_what_is_taken_at_once() {
    let topic = Topic::create("rows", 1);
    topic.produce((0..60).map(row));
    let commits = |records: u32| {
        let lake = Lake::from_topic(&topic, "json", "", "commit-rows: 1");
        lake.run("run", &["--once", &format!("--set=source.properties.max.poll.records={records}")]).assert_success();
        lake.instants(".deltacommit").len()
    };
    assert!(commits(500) < 6);
    assert!(commits(5) >= 12);
}
