//! The sizing rules: what `advise` recommends, and what `validate` warns of.

use std::time::Duration;

use anabranch_api::{Advice, Code, Problem, TimeSpan, Volumes};

use crate::config::{BUCKETS, HudiConfig, IndexType, PARTITION_FIELDS};

const FLUSH_TASKS: &str = "hoodie.sink.flush.tasks";
const LISTING_TASKS: &str = "hoodie.context.flatmap.parallelism";

const GB: u64 = 1 << 30;
const MIN_BUCKETS_UNPARTITIONED: u64 = 4;
/// Up to here, a table fits the fewest buckets and gains nothing from partitions.
const SMALL_TABLE_BYTES: u64 = MIN_BUCKETS_UNPARTITIONED * GB;

/// Each step is the most that it applies to, and the tasks that it gives.
const FLUSH_STEPS: &[(u64, u32)] = &[(5, 2), (10, 5), (25, 10), (50, 20)];
const LISTING_STEPS: &[(u64, u32)] = &[(10, 5), (25, 10), (50, 20)];
const MOST_TASKS: u32 = 30;

impl HudiConfig {
    fn partition_columns(&self) -> &[String] {
        self.partition_fields.as_ref().map_or(&[], |fields| &fields.0)
    }

    fn has_buckets(&self) -> bool {
        matches!(self.index_type, None | Some(IndexType::Bucket))
    }
}

/// The settings that no volume would make the rules recommend.
pub(crate) fn contradictions(config: &HudiConfig) -> impl Iterator<Item = Problem> + use<> {
    let is_partitioned = !config.partition_columns().is_empty() || config.partition.is_some();
    let buckets = config.buckets.filter(|_| config.has_buckets()).and_then(|count| {
        if !is_partitioned && u64::from(count) < MIN_BUCKETS_UNPARTITIONED {
            let message =
                "a table without partitions should have at least 4 buckets, and their number cannot change later";
            Some(Problem::warning(BUCKETS, message))
        } else {
            (count > 1 && count % 2 == 1).then(|| Problem::notice(BUCKETS, "an even number of buckets is preferred"))
        }
    });
    let tasks = [(FLUSH_TASKS, config.flush_tasks), (LISTING_TASKS, config.listing_tasks)];
    let tasks = tasks.into_iter().filter(|&(_, count)| count > MOST_TASKS);
    let tasks =
        tasks.map(|(key, _)| Problem::warning(key, format!("the sizing rules never recommend more than {MOST_TASKS}")));
    buckets.into_iter().chain(tasks).map(|problem| problem.with_code(Code::Sizing))
}

pub(crate) fn advise(config: &HudiConfig, volumes: &Volumes) -> Vec<Advice> {
    let columns = config.partition_columns();
    let is_partitioned = !columns.is_empty() || volumes.partition_bytes.is_some();
    // Many values of a time share a partition, so their number says nothing.
    let sampled = Some(columns).filter(|_| !config.time.names_generator());
    let size =
        if is_partitioned { partition_size(sampled, volumes) } else { volumes.table_bytes.map(|bytes| (bytes, "")) };
    let (count, buckets) = buckets(size, is_partitioned);
    let count = count.or(config.buckets.map(u64::from)).unwrap_or(MIN_BUCKETS_UNPARTITIONED);

    let mut advice = Vec::from_iter(config.has_buckets().then_some(buckets));
    match volumes.partitions_per_commit.or((!is_partitioned).then_some(1)) {
        Some(partitions) => {
            advice.push(tasks(FLUSH_TASKS, FLUSH_STEPS, count.saturating_mul(partitions), "file groups"));
            advice.push(tasks(LISTING_TASKS, LISTING_STEPS, partitions, "partitions"));
        }
        None => {
            advice.push(tasks(FLUSH_TASKS, FLUSH_STEPS, count, "file groups, taking one partition,"));
            advice.push(Advice {
                key: LISTING_TASKS,
                value: None,
                rule: "give --partitions-per-commit to size it".into(),
            });
        }
    }
    advice.push(partitioning(volumes));
    advice.extend(volumes.latency.map(|latency| Advice {
        key: "commit-interval",
        value: Some(TimeSpan((latency / 2).max(Duration::from_millis(1))).to_string()),
        rule: "half of the latency, which leaves the other half for the commit".into(),
    }));
    advice
}

/// The size, and where it comes from if it was not stated.
fn partition_size(columns: Option<&[String]>, volumes: &Volumes) -> Option<(u64, &'static str)> {
    const SECONDS_PER_DAY: u64 = 86_400;
    let from_sample = || {
        let counts = columns?.iter().map(|column| volumes.distinct_values.get(column).copied());
        let partitions = counts.collect::<Option<Vec<_>>>()?.into_iter().fold(1, u64::saturating_mul);
        Some((volumes.table_bytes?.checked_div(partitions)?, " (the table over its sampled partitions)"))
    };
    let from_rate = || {
        let bytes = volumes.records_per_second?.saturating_mul(volumes.record_bytes?).saturating_mul(SECONDS_PER_DAY);
        Some((bytes, " (a day of records)"))
    };
    volumes.partition_bytes.map(|bytes| (bytes, "")).or_else(from_rate).or_else(from_sample)
}

fn buckets(size: Option<(u64, &str)>, is_partitioned: bool) -> (Option<u64>, Advice) {
    let (what, least) = if is_partitioned { ("partition", 1) } else { ("table", MIN_BUCKETS_UNPARTITIONED) };
    let Some((bytes, basis)) = size else {
        return (None, Advice { key: BUCKETS, value: None, rule: format!("give --{what}-size to size it") });
    };
    // A bucket holds 2 GB, and the count is doubled to leave room for growth.
    let by_rule = bytes.div_ceil(GB).max(least);
    let count = if by_rule == 1 { 1 } else { by_rule.next_multiple_of(2) };
    let evened = if count == by_rule { "" } else { ", rounded up to an even number" };
    let gigabytes = bytes as f64 / GB as f64;
    let rule = format!("max(ceil({what} GB / 2 * 2), {least}) is {by_rule} for {gigabytes:.2} GB{basis}{evened}");
    (Some(count), Advice { key: BUCKETS, value: Some(count.to_string()), rule })
}

fn tasks(key: &'static str, steps: &[(u64, u32)], amount: u64, unit: &str) -> Advice {
    let count = steps.iter().find(|&&(most, _)| amount <= most).map_or(MOST_TASKS, |&(_, count)| count);
    let scale: String = steps.iter().map(|(most, count)| format!("up to {most}: {count}; ")).collect();
    Advice {
        key,
        value: Some(count.to_string()),
        rule: format!("by {unit} per commit, here {amount} ({scale}more: {MOST_TASKS})"),
    }
}

/// Gives no value, since only the user knows which column holds the creation date.
fn partitioning(volumes: &Volumes) -> Advice {
    const BY_DAY: &str = "by creation date, such as the table's `computed: {day: CAST(created_at AS DATE)}`";
    let is_small = volumes.table_bytes.map(|bytes| bytes <= SMALL_TABLE_BYTES);
    let rule = match (is_small, volumes.update_percent.map(|percent| percent >= 50)) {
        (Some(true), _) => "the table is small, as a dimension table is: leave it without partitions".into(),
        (_, Some(true)) => "most records are updates, as in a dimension table: leave it without partitions".into(),
        (Some(false), Some(false)) => format!("large and mostly new rows, as a fact table is: partition it {BY_DAY}"),
        _ => format!("partition a dimension table not at all, and a fact table (large, mostly new rows) {BY_DAY}"),
    };
    Advice { key: PARTITION_FIELDS, value: None, rule }
}
