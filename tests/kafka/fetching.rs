//! Codecs, the parameters that size a fetch, and what messages may cost in memory.

use super::row;
use crate::support::{
    kafka::{Message, Topic},
    lake::Lake,
    process::peak_megabytes,
};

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

/// A broker compresses with Java's libraries, whose frames differ from librdkafka's.
#[test]
#[ignore = "needs Kafka"]
fn every_codec_is_read_as_java_writes_it() {
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let topic = Topic::create_with("rows", 1, &[("compression.type", codec)]);
        topic.produce_with(&[("linger.ms", "50")], (0..3000).map(row));
        let lake = Lake::from_topic(&topic, "json", "", "");
        lake.run_once().assert_success();
        assert_eq!(lake.ids(), Vec::from_iter(0..3000), "{codec}");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_response_that_grows_a_thousandfold_is_not_held_decompressed() {
    let topic = Topic::create("rows", 1);
    // Padding in a header has to be decompressed like any other, but costs a debug build no time to decode.
    let padding = vec![b' '; 400_000];
    let padded = (0..1000).map(|id| row(id).header("padding", padding.clone()));
    topic.produce_with(&[("compression.codec", "zstd")], padded);
    let lake = Lake::from_topic(&topic, "json", "", "");
    let peak = peak_megabytes(&mut lake.command("run", &["--once"]));
    assert!(peak < 200, "{peak} MB");
    assert_eq!(lake.ids(), Vec::from_iter(0..1000));
}

#[test]
#[ignore = "needs Kafka"]
fn a_message_too_long_for_the_memory_limit_stops_its_table_with_a_limit_that_works() {
    const SMALL_LIMIT: &str = "--set=memory-limit=96mb";
    for codec in ["none", "zstd"] {
        let topic = Topic::create_with("rows", 1, &[("max.message.bytes", "20000000")]);
        let long = Message::new(r#"{"id": 2}"#, format!(r#"{{"id": 2, "text": "{}"}}"#, "x".repeat(12 << 20)));
        let settings = [("message.max.bytes", "20000000"), ("compression.codec", codec)];
        topic.produce_with(&settings, [row(1), long, row(3)]);
        let lake = Lake::from_topic(&topic, "json", "", "");
        let stopped =
            lake.run("run", &["--once", SMALL_LIMIT, "--set=on-bad-record=dead-letter", "--set=state=./state"]);
        let raised = format!("--set=memory-limit={}mb", stopped.needed_megabytes());
        stopped.assert_error(&["offset 1", "the record has 13 MB"]);
        assert_eq!(lake.ids(), [1]);
        lake.run("run", &["--once", &raised]).assert_success();
        assert_eq!(lake.ids(), [1, 2, 3]);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_batch_too_long_for_the_memory_limit_stops_the_job_with_a_limit_that_works() {
    let topic = Topic::create_with("rows", 1, &[("max.message.bytes", "30000000")]);
    let padding = vec![b' '; 1 << 20];
    let one_batch = [("message.max.bytes", "30000000"), ("batch.size", "30000000"), ("linger.ms", "60000")];
    topic.produce_with(&one_batch, (0..20).map(|id| row(id).header("padding", padding.clone())));
    let lake = Lake::from_topic(&topic, "json", "", "");
    let stopped = lake.run("run", &["--once", "--set=memory-limit=64mb"]);
    stopped.assert_error(&["a batch of 21 MB", "set `memory-limit` to 84mb"]);
    lake.run("run", &["--once", "--set=memory-limit=84mb"]).assert_success();
    assert_eq!(lake.ids(), Vec::from_iter(0..20));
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
