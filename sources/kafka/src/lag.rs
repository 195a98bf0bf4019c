//! How far a sink is behind its topics, and how long retention will still keep what it lacks.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use anabranch_api::{Lag, Position, Result, Split};
use rdkafka::Offset;

use crate::cluster::Cluster;

pub(crate) fn behind(cluster: &Cluster, position: &Position, splits: &[Split]) -> Result<Lag> {
    let held = cluster.offsets(splits)?;
    let mut records = 0;
    let mut is_passed = false;
    let mut unread = BTreeMap::new();
    for (split, held) in held {
        let next = position.offset(&split).unwrap_or(held.start);
        is_passed |= next < held.start;
        if next < held.end {
            records += held.end - next;
            unread.insert(split, next.max(held.start));
        }
    }
    let time = age(cluster, &unread)?;
    // If the topics' settings cannot be read, the lag is still reported, without the headroom.
    let policies = cluster.policies(unread.keys().map(|split| &split.stream)).unwrap_or_default();
    let retention = policies.values().filter_map(|policy| policy.retention).min();
    let headroom = if is_passed { Some(Duration::ZERO) } else { retention.map(|limit| limit.saturating_sub(time)) };
    Ok(Lag { records: Some(records), time: Some(time), headroom })
}

/// The age of the oldest of these records, to a second. It bisects the brokers' time index, and so fetches no message.
fn age(cluster: &Cluster, next: &BTreeMap<Split, u64>) -> Result<Duration> {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let splits: Vec<_> = next.keys().cloned().collect();
    let is_any_older = |seconds: u64| -> Result<bool> {
        let since = now.saturating_sub(Duration::from_secs(seconds));
        let first = cluster.list_offsets(&splits, Offset::Offset(since.as_millis() as i64))?;
        Ok(next.iter().any(|(split, next)| first.get(split).is_none_or(|first| first > next)))
    };
    let mut younger = 0;
    let mut older = 1;
    while older < now.as_secs() && is_any_older(older)? {
        younger = older;
        older *= 4;
    }
    while older - younger > 1 {
        let middle = younger.midpoint(older);
        if is_any_older(middle)? { younger = middle } else { older = middle }
    }
    Ok(Duration::from_secs(younger))
}
