//! The presets and the sizing rules: what `advise` recommends, and what `validate` warns of.

use std::time::Duration;

use anabranch_api::{Advice, Code, Preset, Problem, TimeSpan, Volumes};

use crate::HBaseConfig;

const MAX_SIZE: &str = "sink.buffer-flush.max-size";
const MAX_ROWS: &str = "sink.buffer-flush.max-rows";
const INTERVAL: &str = "sink.buffer-flush.interval";
const PARALLELISM: &str = "sink.parallelism";

const LARGEST_ADVISED_BYTES: u64 = 20 << 20;

pub(crate) const PRESETS: &[Preset] = &[
    Preset {
        name: "high-throughput",
        description: "Large flushes, for back-fills and busy tables.",
        settings: &[(MAX_SIZE, "16mb"), (MAX_ROWS, "8000"), (INTERVAL, "10s"), (PARALLELISM, "12")],
    },
    Preset {
        name: "balanced",
        description: "Rows are readable within seconds.",
        settings: &[(MAX_SIZE, "4mb"), (MAX_ROWS, "2000"), (INTERVAL, "2s"), (PARALLELISM, "6")],
    },
    Preset {
        name: "low-latency",
        description: "Rows are readable within a fraction of a second.",
        settings: &[(MAX_SIZE, "256kb"), (MAX_ROWS, "50"), (INTERVAL, "200ms"), (PARALLELISM, "4")],
    },
];

/// The names that are in force for the size, the rows and the interval.
fn trigger_keys(config: &HBaseConfig) -> [&'static str; 3] {
    [
        config.newer_max_size.map_or(MAX_SIZE, |_| "sink.flush-buffer.size"),
        config.newer_max_rows.map_or(MAX_ROWS, |_| "sink.batch.max-size"),
        config.newer_interval.map_or(INTERVAL, |_| "sink.flush-buffer.timeout"),
    ]
}

pub(crate) fn contradictions(config: &HBaseConfig) -> impl Iterator<Item = Problem> + use<> {
    let options = config.write_options();
    let commit_interval = config.commit_interval;
    let [size_key, _, interval_key] = trigger_keys(config);
    let too_large = (options.buffer_flush_max_size() > LARGEST_ADVISED_BYTES)
        .then(|| Problem::warning(size_key, "the sizing rules never recommend more than 20mb"));
    let never_reached =
        (!commit_interval.0.is_zero() && options.buffer_flush_interval() > commit_interval.0).then(|| {
            Problem::notice(
                interval_key,
                format!("a checkpoint flushes sooner, since `commit-interval` is {commit_interval}"),
            )
        });
    too_large.into_iter().chain(never_reached).map(|problem| problem.with_code(Code::Sizing))
}

pub(crate) fn advise(config: &HBaseConfig, volumes: &Volumes) -> Vec<Advice> {
    let by_rate = volumes.records_per_second.map(|rate| match rate {
        ..1000 => (rate, "2mb", "1 to 2 MB under 1,000", "4"),
        1000..=10_000 => (rate, "4mb", "4 to 8 MB up to 10,000", "6"),
        _ => (rate, "16mb", "10 to 20 MB above 10,000", "12"),
    });
    let size = by_rate.map(|(rate, size, rule, _)| {
        (size.into(), format!("{rule} records a second, here {rate}; where memory is tight, 0.5 to 1 MB"))
    });
    let parallelism = by_rate.map(|(rate, _, _, flushes)| {
        let rule = "4 under 1,000 records a second, 6 up to 10,000, and 12 above";
        (flushes.into(), format!("{rule}, here {rate}; if throughput is low, raise it and the buffer"))
    });
    let rows = volumes.record_bytes.map(|bytes| {
        let (rows, rule) = match bytes {
            ..1024 => ("2000", "1,000 to 5,000 rows under 1 KB"),
            1024..=10_240 => ("1000", "500 to 2,000 rows of up to 10 KB"),
            _ => ("200", "100 to 500 rows above 10 KB"),
        };
        (rows.into(), format!("{rule}, here {bytes} bytes"))
    });
    let [size_key, rows_key, interval_key] = trigger_keys(config);
    let mut advice = vec![
        or_ask(size_key, size, "--records-per-second"),
        or_ask(rows_key, rows, "--record-size"),
        or_ask(interval_key, volumes.latency.map(interval), "--latency"),
        or_ask(PARALLELISM, parallelism, "--records-per-second"),
    ];
    // This advice has no value, since salting changes the row keys, and the table's readers must agree to that.
    advice.extend(config.salt_buckets.is_none().then(|| Advice {
        key: "salt-buckets",
        value: None,
        rule: "if one region is hot, as with rising keys, spread the row keys of a new table with it".into(),
    }));
    advice
}

fn interval(latency: Duration) -> (String, String) {
    let (range, rule) = match (latency / 2).as_millis() {
        ..1000 => (100..=500, "100 to 500 ms for real time"),
        1000..10_000 => (1000..=5000, "1 to 5 s for near real time"),
        _ => (10_000..=60_000, "10 to 60 s for a batch"),
    };
    let interval = (latency / 2).clamp(Duration::from_millis(*range.start()), Duration::from_millis(*range.end()));
    let rule = format!("half of the latency, within {rule}; if latency is high, shrink it and the buffer");
    (TimeSpan(interval).to_string(), rule)
}

fn or_ask(key: &'static str, outcome: Option<(String, String)>, flag: &str) -> Advice {
    match outcome {
        Some((value, rule)) => Advice { key, value: Some(value), rule },
        None => Advice { key, value: None, rule: format!("give {flag} to size it") },
    }
}
