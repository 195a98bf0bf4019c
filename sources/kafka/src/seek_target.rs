//! The positions that a user can name, in `scan.startup.mode` and in `anabranch seek --to`.

use std::{collections::BTreeMap, ops::Range};

use anabranch_api::{Cursor, Error, Position, Result, Split};
use jiff::Timestamp;
use rdkafka::Offset;

use crate::{
    cluster::{Cluster, Partitions},
    resume::Resume,
    topics::place,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SeekTarget {
    Earliest,
    Latest,
    GroupOffsets,
    /// The first message at or after this many milliseconds since 1970.
    Time(i64),
    Offsets(Vec<StatedOffset>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StatedOffset {
    pub(crate) topic: Option<String>,
    partition: u32,
    offset: u64,
}

/// Where a partition starts for which the group has no offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reset {
    Earliest,
    Latest,
    Refuse,
}

impl SeekTarget {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        match text {
            "earliest" | "earliest-offset" => Ok(Self::Earliest),
            "latest" | "latest-offset" => Ok(Self::Latest),
            "group-offsets" => Ok(Self::GroupOffsets),
            _ if text.contains("offset:") || text.contains("partition:") => {
                Self::parse_offsets(text).map(Self::Offsets)
            }
            _ => {
                let in_utc =
                    || text.parse::<jiff::civil::DateTime>().and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time));
                let time = text.parse::<jiff::Timestamp>().or_else(|_| in_utc()).map_err(|_| {
                    format!(
                        "{text:?} is no place in a topic; give `earliest`, `latest`, `group-offsets`, a time such as \
                         2026-01-31T12:00:00Z, or offsets such as `partition:0,offset:42;partition:1,offset:300`"
                    )
                })?;
                Ok(Self::Time(time.as_millisecond().max(0)))
            }
        }
    }

    /// Flink's `partition:0,offset:42;partition:1,offset:300`. An entry may start with `topic:NAME,`.
    pub(crate) fn parse_offsets(text: &str) -> Result<Vec<StatedOffset>, String> {
        let mut offsets: Vec<StatedOffset> = Vec::new();
        for entry in text.trim().trim_end_matches(';').split(';') {
            let pairs: Option<Vec<_>> = entry.split(',').map(|pair| pair.trim().split_once(':')).collect();
            let (topic, numbers) = match pairs.as_deref().unwrap_or_default() {
                [("topic", topic), numbers @ ..] => (Some(topic.trim().to_owned()), numbers),
                numbers => (None, numbers),
            };
            let stated = match numbers {
                [("partition", partition), ("offset", offset)] => {
                    partition.trim().parse().ok().zip(offset.trim().parse().ok())
                }
                _ => None,
            };
            let (partition, offset) =
                stated.ok_or_else(|| format!("{entry:?} is not of the form `partition:0,offset:42`"))?;
            if offsets.iter().any(|other| other.partition == partition && other.topic == topic) {
                return Err(format!("partition {partition} is listed twice"));
            }
            offsets.push(StatedOffset { topic, partition, offset });
        }
        Ok(offsets)
    }

    /// Logs where a sink without a position starts, since it gets nothing from before there.
    pub(crate) fn announce(&self, table: &str, start: &Position) {
        const LISTED: usize = 8;
        let mut places = Vec::from_iter(start.cursors.iter().take(LISTED).map(|(split, cursor)| {
            format!("topic:{},partition:{},offset:{}", split.stream, split.partition, cursor.offset)
        }));
        places.extend((start.cursors.len() > LISTED).then(|| format!(" and {} more", start.cursors.len() - LISTED)));
        let places = places.join(";");
        if *self == Self::GroupOffsets && start.cursors.values().any(|cursor| cursor.offset > 0) {
            tracing::warn!(
                "table {table}: a new sink starts at the group's offsets, {places}; this job moves them too, so give \
                 a sink that was added later its history with `anabranch seek --to earliest`"
            );
        } else if !places.is_empty() {
            tracing::info!("table {table}: a new sink starts at {places}");
        }
    }

    /// The stated offsets in topics that have fed a sink at `current`, and are not among `topics` any more.
    pub(crate) fn in_deleted_topics(&self, topics: &Partitions, current: &Position) -> Result<Vec<(Split, Cursor)>> {
        let Self::Offsets(offsets) = self else { return Ok(Vec::new()) };
        let mut cursors = Vec::new();
        for StatedOffset { topic, partition, offset } in offsets {
            let Some(topic) = topic.as_deref().filter(|topic| !topics.contains_key(*topic)) else { continue };
            let split = Split { stream: topic.into(), partition: *partition };
            if !current.cursors.contains_key(&split) {
                return Err(Error::failed(format!(
                    "the offsets name the topic `{topic}`, which the job does not read"
                )));
            }
            cursors.push((split, Cursor::at(*offset)));
        }
        Ok(cursors)
    }

    /// The [`Position::began`] of a sink that moves here from `current`.
    ///
    /// A seek to `earliest` or `latest` counts as a new start, and so accepts that compaction may have removed deletes.
    /// Any other seek keeps the time at which the sink was last caught up, so that such a loss is still detected.
    pub(crate) fn began(&self, current: &Position) -> Option<Timestamp> {
        let caught_up_at = current.cursors.values().map(|cursor| Resume::in_cursor(cursor).caught_up_at).min();
        match (self, caught_up_at) {
            (Self::Earliest | Self::Latest, _) | (_, None) => Some(Timestamp::now()),
            (_, Some(caught_up_at)) => current.began.max(caught_up_at),
        }
    }

    /// A cursor for each of `splits`. A split that a list of offsets leaves out keeps its cursor from `current`, or
    /// else starts at its first offset.
    pub(crate) fn resolve(
        &self,
        cluster: &Cluster,
        splits: &[Split],
        current: &Position,
        reset: Reset,
    ) -> Result<Position> {
        let held = cluster.offsets(splits)?;
        let found = match self {
            Self::Earliest | Self::Latest => BTreeMap::new(),
            Self::GroupOffsets => cluster.group_offsets(splits)?,
            Self::Time(time) => cluster.list_offsets(splits, Offset::Offset(*time))?,
            Self::Offsets(offsets) => stated_offsets(offsets, splits)?,
        };
        let cursors = held.into_iter().map(|(split, Range { start, end })| {
            let place = place(&split);
            let cursor = match (self, found.get(&split), reset) {
                (Self::Time(_), offset, _) => Cursor::at(offset.map_or(end, |offset| end.min(*offset))),
                (_, Some(offset), _) if (start..=end).contains(offset) => Cursor::at(*offset),
                (_, Some(offset), _) => {
                    return Err(Error::failed(format!(
                        "{place}: offset {offset} is not in the range {start} to {end}"
                    )));
                }
                (Self::GroupOffsets, None, Reset::Refuse) => {
                    return Err(Error::failed(format!("{place}: the consumer group has no offset")).with_hint(
                        "check `properties.group.id`, or set `properties.auto.offset.reset` to earliest or latest",
                    ));
                }
                (Self::Latest, ..) | (Self::GroupOffsets, None, Reset::Latest) => Cursor::at(end),
                (Self::Offsets(_), ..) => current.cursors.get(&split).cloned().unwrap_or(Cursor::at(start)),
                _ => Cursor::at(start),
            };
            Ok((split, cursor))
        });
        Ok(Position::new(None, cursors.collect::<Result<Vec<_>>>()?))
    }
}

fn stated_offsets(offsets: &[StatedOffset], splits: &[Split]) -> Result<BTreeMap<Split, u64>> {
    let mut found = BTreeMap::new();
    for StatedOffset { topic, partition, offset } in offsets {
        let in_topic: Vec<_> =
            splits.iter().filter(|split| topic.as_ref().is_none_or(|topic| *split.stream == **topic)).collect();
        // The topic may be another table's.
        let Some(first) = in_topic.first() else { continue };
        if in_topic.iter().any(|split| split.stream != first.stream) {
            return Err(Error::failed(
                "the table is fed by several topics, so each offset must start with `topic:NAME,`",
            ));
        }
        let split = in_topic.iter().find(|split| split.partition == *partition);
        let split =
            split.ok_or_else(|| Error::failed(format!("the topic {} has no partition {partition}", first.stream)))?;
        found.insert((*split).clone(), *offset);
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_read_in_flinks_forms() {
        let stated =
            |topic: Option<&str>, partition, offset| StatedOffset { topic: topic.map(Into::into), partition, offset };
        assert_eq!(SeekTarget::parse("1970-01-01T01:00:01+01:00"), Ok(SeekTarget::Time(1000)));
        assert_eq!(SeekTarget::parse("1970-01-02"), Ok(SeekTarget::Time(86_400_000)));
        assert_eq!(
            SeekTarget::parse("partition:0,offset:42; topic:t,partition:1,offset:7;"),
            Ok(SeekTarget::Offsets(vec![stated(None, 0, 42), stated(Some("t"), 1, 7)]))
        );
        for bad in
            ["", "yesterday", "partition:0", "partition:0,offset:-1", "partition:0,offset:1;partition:0,offset:2"]
        {
            assert!(SeekTarget::parse(bad).is_err(), "{bad}");
        }
    }
}
