//! What a sink's sizing rules start from, and what they give.

use std::{collections::BTreeMap, time::Duration};

/// What is known of one table's data, stated or measured. Sizes are uncompressed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Volumes {
    pub table_bytes: Option<u64>,
    pub partition_bytes: Option<u64>,
    pub partitions_per_commit: Option<u64>,
    pub records_per_second: Option<u64>,
    pub record_bytes: Option<u64>,
    /// How soon a change should be visible in the sink.
    pub latency: Option<Duration>,
    /// How many of a hundred records change or delete a row that exists.
    pub update_percent: Option<u8>,
    /// The distinct values of each sampled column that has few enough to partition by.
    pub distinct_values: BTreeMap<String, u64>,
}

/// The outcome of one sizing rule.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Advice {
    /// The parameter in its flat form.
    pub key: &'static str,
    /// As a user would write it. Absent if the rule lacks a volume, or leaves the choice to the user.
    pub value: Option<String>,
    /// The rule, with the volumes that it was applied to.
    pub rule: String,
}
