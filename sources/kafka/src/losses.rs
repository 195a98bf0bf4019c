//! What a sink can no longer get when a read begins: offsets that retention has deleted, and deleted topics.

use std::{ops::Range, sync::Arc, time::Duration};

use anabranch_api::{Cursor, Error, Hazard, Position, Result, Split, TableSpec, lock};
use anabranch_formats::{Sighting, is_named_after, takes_events_of};

use crate::{arrivals, discover, policy::Policy, poll, resume::Resume, settings::Settings, topics::place};

const PEEK_WAIT: Duration = Duration::from_secs(5);
const MAX_PEEKED_MESSAGES: usize = 100;

/// The start of a partition is gone.
#[derive(Debug)]
pub(crate) struct DeletedStart {
    pub(crate) split: Split,
    /// The first offset that is left.
    pub(crate) start: u64,
    /// The error for a sink that has not read the topic yet, from [`refusal_of_new_sinks`].
    pub(crate) for_new_sinks: Option<Error>,
}

impl Hazard for DeletedStart {
    fn harm(&self, position: &Position) -> Option<Error> {
        let wanted = match position.offset(&self.split) {
            Some(offset) => offset,
            // A partition that was added to a topic that the table follows must be read whole.
            None if follows(position, &self.split.stream) => 0,
            None => return self.for_new_sinks.clone(),
        };
        let last = self.start.checked_sub(1).filter(|last| wanted <= *last)?;
        let cause = format!("{}: offsets {wanted} to {last} were deleted before they were read", place(&self.split));
        Some(Error::failed(cause).with_hint(
            "Kafka's retention has passed the sink's position; load a new table from a fresh snapshot, or go on without \
             those changes with `anabranch seek --to earliest`",
        ))
    }
}

pub(crate) fn follows(position: &Position, topic: &str) -> bool {
    position.cursors.keys().any(|split| *split.stream == *topic)
}

/// Fails if a sink at `current` may not start at `earliest` on the topics that it has not read yet. May block.
pub(crate) fn check_beginnings(
    settings: &Settings,
    table: &TableSpec,
    current: &Position,
    earliest: &Position,
) -> Result<()> {
    let late = earliest.cursors.iter().filter(|(split, first)| first.offset > 0 && !follows(current, &split.stream));
    let offsets = settings.cluster.offsets(&Vec::from_iter(late.map(|(split, _)| split.clone())))?;
    let policies = settings.cluster.policies(offsets.keys().map(|split| &split.stream))?;
    offsets.iter().try_for_each(|(split, held)| {
        refusal_of_new_sinks(settings, table, split, held, policies[&split.stream])?.map_or(Ok(()), Err)
    })
}

/// Why a sink may not start a table at the oldest message of a partition. May block.
pub(crate) fn refusal_of_new_sinks(
    settings: &Settings,
    table: &TableSpec,
    split: &Split,
    held: &Range<u64>,
    policy: Policy,
) -> Result<Option<Error>> {
    let needs_history = settings.decoding.format.has_events() && !settings.has_stated_startup;
    if !needs_history || policy.keeps_every_key() || held.start == 0 {
        return Ok(None);
    }
    if !settings.router.owns(table, &split.stream) {
        let scanned = lock(&settings.learned.scanned).clone();
        let came_later = held.start <= arrivals::first_offset(&scanned, split, &table.from);
        if came_later || discover::is_own(&scanned, &split.stream) || is_anothers(settings, table, split, held)? {
            return Ok(None);
        }
    }
    let place = place(split);
    let error = Error::failed(format!(
        "{place}: the sink would lack the changes at offsets 0 to {}, which retention deleted before it started",
        held.start - 1
    ));
    let if_compacted = match policy.is_withheld {
        true => "; if the topic is only compacted, allow the job `DescribeConfigs` on it",
        false => "",
    };
    Ok(Some(error.with_hint(format!(
        "have the connector send a new snapshot unless the topic still holds one; then accept this start, for this sink \
         and table with `anabranch seek --to earliest`, or for all with `scan.startup.mode: earliest-offset`{if_compacted}"
    ))))
}

/// Whether the topic belongs to another table or to Debezium itself, so that its deleted start is no loss for `table`.
/// A table without a topic of its own reads such topics too. As in table discovery, the first message decides.
fn is_anothers(settings: &Settings, table: &TableSpec, split: &Split, held: &Range<u64>) -> Result<bool> {
    let decoding = &settings.decoding;
    let topic = &split.stream;
    if !decoding.format.is_debezium() || held.is_empty() || lock(&settings.router.mixed).contains(topic) {
        return Ok(false);
    }
    let mut has_notices = false;
    let mut left = MAX_PEEKED_MESSAGES;
    for chunk in poll::peek(settings, split.clone(), held.clone(), PEEK_WAIT)? {
        for message in chunk.messages().take(left) {
            match decoding.sight(&message)? {
                Ok(Some(Sighting { table: Some((whole, name)) })) => {
                    return Ok(is_named_after(topic, &name) && !takes_events_of(table, &whole));
                }
                Ok(None) => has_notices |= message.value.is_some(),
                _ => return Ok(false),
            }
        }
        left = left.saturating_sub(chunk.len());
        if left == 0 {
            break;
        }
    }
    Ok(has_notices)
}

/// A topic that matched the pattern is gone.
#[derive(Debug)]
pub(crate) struct DeletedTopic(pub(crate) Arc<str>);

impl Hazard for DeletedTopic {
    fn harm(&self, position: &Position) -> Option<Error> {
        let topic = &self.0;
        let cursors = position.cursors.iter().filter(|(split, _)| split.stream == *topic);
        let unread = cursors.filter_map(|(split, cursor)| Some((split.partition, cursor.offset..known_end(cursor)?)));
        let unread = Vec::from_iter(unread.filter(|(_, offsets)| !offsets.is_empty()));
        let (partition, Range { start, end }) = unread.first()?;
        let ends = unread
            .iter()
            .map(|(partition, offsets)| format!("topic:{topic},partition:{partition},offset:{}", offsets.end));
        let error = Error::failed(format!(
            "topic {topic}, partition {partition}: the topic was deleted before offsets {start} to {} were read",
            end - 1
        ));
        Some(error.with_hint(format!(
            "load a new table from a fresh snapshot, or go on without those messages with `anabranch seek --to '{}'`",
            Vec::from_iter(ends).join(";")
        )))
    }
}

/// The least offset at which the partition ended. The cursor of a sink that stopped at a message has that message's
/// fingerprint, which shows that the message existed.
fn known_end(cursor: &Cursor) -> Option<u64> {
    let Resume { fingerprint, end, .. } = Resume::in_cursor(cursor);
    end.or(fingerprint.map(|fingerprint| fingerprint.offset + 1))
}
