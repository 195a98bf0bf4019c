//! Polls assigned partitions into chunks, and decides what the client's errors mean for a read.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{ControlFlow, Range},
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_api::{Error, Result, Split};
use anabranch_client_kafka::{Cause, Consumer, FetchSettings, TopicPartition, pending_events};
use anabranch_formats::{Chunk, Message, Route};
use rdkafka::{
    consumer::Consumer as _,
    error::{KafkaError, RDKafkaErrorCode},
};

use crate::{
    cluster::{self, Client},
    contact::Contact,
    fingerprint::{Compaction, Fingerprint, recreated},
    headers, response_limit,
    resume::Resume,
    settings::Settings,
    topics::place,
};

const POLL_WAIT: Duration = Duration::from_millis(100);
const STALL_LIMIT: Duration = Duration::from_secs(60);
const PEEK_BYTES: usize = 64 << 10;

pub(crate) struct Partition {
    pub(crate) route: Route,
    pub(crate) next: u64,
    /// Where a bounded read stops.
    pub(crate) end: u64,
    /// The number of partitions in its topic.
    pub(crate) partitions: u32,
    pub(crate) is_merged: bool,
    /// The fingerprint of the last message read, which goes into each cursor.
    pub(crate) fingerprint: Option<Fingerprint>,
    /// The fingerprints from the sinks' positions, which this read has yet to compare with their messages.
    pub(crate) expected: BTreeSet<Fingerprint>,
    /// Spans what compaction has removed between `next` and the next message.
    pub(crate) removed_ahead: Option<Range<u64>>,
}

impl Partition {
    pub(crate) fn new(route: Route, next: u64, end: u64) -> Self {
        Self {
            route,
            next,
            end,
            partitions: 1,
            is_merged: false,
            fingerprint: None,
            expected: BTreeSet::new(),
            removed_ahead: None,
        }
    }

    pub(crate) fn empty_chunk(&self, split: &Split, offset: u64) -> Chunk {
        let mut chunk = Chunk::new(split.clone(), self.route.clone(), Resume::new(self.fingerprint).cursor(offset));
        chunk.partitions = self.partitions;
        chunk.is_merged = self.is_merged;
        chunk
    }

    /// Compares a message with the fingerprints that are due by its offset. May block.
    #[cold]
    fn compare(
        &mut self,
        split: &Split,
        message: &Message<'_>,
        compaction: &mut Compaction,
        settings: &Settings,
    ) -> Result<()> {
        let differs = |found: Fingerprint| self.expected.iter().any(|it| it.offset == found.offset && *it != found);
        if Fingerprint::of(message).is_some_and(differs) {
            return Err(recreated(split, &format!("offset {} holds another message now", message.offset)));
        }
        compaction.pass(&settings.cluster, split, &mut self.expected, message.offset)?;
        self.expected.retain(|fingerprint| fingerprint.offset > message.offset);
        Ok(())
    }
}

pub(crate) enum Polled {
    /// With the offsets before its end that compaction has removed, in order.
    Chunk(Chunk, Vec<Range<u64>>),
    Nothing,
    /// Brokers or topics may be gone.
    Doubt,
}

pub(crate) struct Poller<'a> {
    settings: &'a Settings,
    client: Option<Arc<Client>>,
    consumer: Consumer,
    contact: Contact,
    chunk_bytes: usize,
    pub(crate) chunk_records: usize,
    pub(crate) partitions: BTreeMap<Split, Partition>,
    /// An error that waits until the messages before it have been handled.
    failure: Option<anabranch_client_kafka::Error>,
    framed: [Vec<u8>; 2],
    compaction: Compaction,
    /// The size of the last chunk, as a guess for the next.
    usual_size: (usize, usize),
    pub(crate) read: u64,
    pub(crate) unread: u64,
    /// How long the polls since the last progress have waited. Time that the caller spends does not count.
    waited: Duration,
}

impl Drop for Poller<'_> {
    fn drop(&mut self) {
        // Closing waits for the brokers, and the end of the read should be reported first.
        let client = self.client.take();
        let _ = std::thread::Builder::new().spawn(move || drop(client));
    }
}

impl<'a> Poller<'a> {
    pub(crate) fn new(settings: &'a Settings, fetch_settings: FetchSettings, chunk_bytes: usize) -> Result<Self> {
        // Without a group, the client needs no connection to a coordinator.
        let mut config = settings.client.for_metadata()?;
        config.remove("group.id");
        Ok(Self {
            settings,
            client: Some(settings.client.connect(&config)?),
            consumer: Consumer::new(fetch_settings),
            contact: Contact::new(),
            chunk_bytes,
            chunk_records: settings.max_poll_records,
            partitions: BTreeMap::new(),
            failure: None,
            framed: Default::default(),
            compaction: Compaction::default(),
            usual_size: (0, 0),
            read: 0,
            unread: 0,
            waited: Duration::ZERO,
        })
    }

    pub(crate) fn assign(&mut self, partitions: Vec<(Split, Partition)>) {
        for (split, partition) in partitions {
            self.unread = self.unread.saturating_add(partition.end.saturating_sub(partition.next));
            self.consumer.assign(partition_of(&split), partition.next..partition.end);
            self.partitions.insert(split, partition);
        }
    }

    pub(crate) fn set_paused(&mut self, split: &Split, is_paused: bool) {
        self.consumer.set_paused(&partition_of(split), is_paused);
    }

    /// Reads no more of a topic.
    pub(crate) fn give_up(&mut self, topic: &str) {
        self.partitions.retain(|split, partition| {
            if *split.stream == *topic {
                self.unread = self.unread.saturating_sub(partition.end.saturating_sub(partition.next));
                self.consumer.unassign(&partition_of(split));
            }
            *split.stream != *topic
        });
    }

    /// Waits a moment for messages.
    pub(crate) fn poll(&mut self, is_bounded: bool) -> Result<Polled> {
        let client = self.client.clone().ok_or_else(|| Error::internal("the Kafka client is closed"))?;
        for error in (0..pending_events(client.client())).filter_map(|_| client.poll(Duration::ZERO)?.err()) {
            if may_be_gone(self.settings, &client, &error)? {
                return Ok(Polled::Doubt);
            }
        }
        let began = Instant::now();
        match self.failure.take().map_or_else(|| self.consumer.wait(client.client(), POLL_WAIT), Err) {
            Ok(Some(partition)) => {
                self.waited = Duration::ZERO;
                self.contact = Contact::new();
                return self.take(&split_of(partition));
            }
            Err(error) if self.judge(&client, &error)? => return Ok(Polled::Doubt),
            _ => self.waited += began.elapsed(),
        }
        if self.partitions.keys().next().is_some_and(|split| self.contact.is_lost(&client, &split.stream)) {
            return Err(cluster::unreachable(&self.settings.client, "no broker is connected"));
        }
        if is_bounded && self.waited > STALL_LIMIT {
            return Err(Error::unavailable(format!("Kafka has sent nothing for {STALL_LIMIT:?}")));
        }
        Ok(Polled::Nothing)
    }

    /// Fills a chunk from the partition that the consumer has ready.
    fn take(&mut self, split: &Split) -> Result<Polled> {
        let settings = self.settings;
        let partition = self.partitions.get_mut(split).ok_or_else(|| Error::internal("a partition is not assigned"))?;
        let mut chunk = partition.empty_chunk(split, partition.next);
        chunk.reserve(self.usual_size.0, self.usual_size.1);
        let mut removed = Vec::from_iter(partition.removed_ahead.take());
        let mut compared = Ok(());
        let read = self.consumer.read(&mut removed, |record| {
            let message = headers::message(record, &settings.decoding, &mut self.framed);
            if partition.expected.first().is_some_and(|first| first.offset <= message.offset) {
                compared = partition.compare(split, &message, &mut self.compaction, settings);
            }
            if compared.is_err() || message.offset >= partition.end {
                return ControlFlow::Break(());
            }
            chunk.push(message);
            let is_full = chunk.len() >= self.chunk_records || chunk.size_bytes() >= self.chunk_bytes;
            if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        compared?;
        match read {
            // Elsewhere a gap is passed only with the message after it, which may show what the gap has cost.
            Ok(Some(progress)) if progress.is_at_end => {
                chunk.end.offset = progress.next_offset.min(partition.end);
                self.compaction.pass(&settings.cluster, split, &mut partition.expected, chunk.end.offset)?;
            }
            Ok(_) => {}
            Err(error) => self.failure = Some(error),
        }
        let ahead = removed.split_off(removed.partition_point(|offsets| offsets.start < chunk.end.offset));
        partition.removed_ahead = ahead.into_iter().reduce(|first, last| first.start..last.end);

        let advance = chunk.end.offset.saturating_sub(partition.next);
        if advance == 0 {
            return Ok(Polled::Nothing);
        }
        let last = chunk.messages().rev().find_map(|message| Fingerprint::of(&message));
        partition.fingerprint = last.or(partition.fingerprint);
        chunk.end = Resume::new(partition.fingerprint).cursor(chunk.end.offset);
        partition.next += advance;
        if partition.next >= partition.end {
            self.consumer.unassign(&partition_of(split));
        }
        self.read += advance;
        self.unread = self.unread.saturating_sub(advance);
        self.usual_size = (chunk.len(), (chunk.size_bytes() + chunk.size_bytes() / 8).min(self.chunk_bytes));
        Ok(Polled::Chunk(chunk, removed))
    }

    /// As [`may_be_gone`], for an error of one partition.
    fn judge(&self, client: &Client, error: &anabranch_client_kafka::Error) -> Result<bool> {
        let message = format!("cannot read {}: {}", place(&split_of(error.partition.clone())), error.cause);
        match error.cause {
            // The next read finds out from the sinks' positions whether anything is lost.
            Cause::Broker(RDKafkaErrorCode::OffsetOutOfRange) | Cause::NewTopicId | Cause::MayHaveDiverged => {
                Err(Error::unavailable(message))
            }
            Cause::Broker(code) if cluster::is_permanent(&KafkaError::MessageConsumption(code)) => {
                Err(Error::failed(message))
            }
            Cause::Broker(code) => may_be_gone(self.settings, client, &KafkaError::MessageConsumption(code)),
            Cause::OldFormat(_) => Err(Error::failed(message).with_hint(
                "copy the messages to a new topic with MirrorMaker, or start after them with `anabranch seek`",
            )),
            Cause::DamagedBatch(..) => Err(Error::failed(message)
                .with_hint("if a new run meets the same damage, pass over the batch with `anabranch seek`")),
            Cause::OldBroker | Cause::DamagedResponse(_) => Err(Error::failed(message)),
        }
    }
}

fn partition_of(split: &Split) -> TopicPartition {
    TopicPartition { topic: split.stream.clone(), number: split.partition }
}

fn split_of(partition: TopicPartition) -> Split {
    Split { stream: partition.topic, partition: partition.number }
}

/// Reads some offsets of one partition over a connection of their own. The chunks end at any error, and after `wait`.
pub(crate) fn peek(
    settings: &Settings,
    split: Split,
    offsets: Range<u64>,
    wait: Duration,
) -> Result<impl Iterator<Item = Chunk>> {
    let mut poller = Poller::new(settings, settings.fetch_settings(2 * PEEK_BYTES, PEEK_BYTES)?, PEEK_BYTES)?;
    poller.assign(vec![(split, Partition::new(Route::All([].into()), offsets.start, offsets.end))]);
    let deadline = Instant::now() + wait;
    Ok(std::iter::from_fn(move || {
        while poller.unread > 0 && Instant::now() < deadline {
            match poller.poll(true).ok()? {
                Polled::Chunk(chunk, _) => return Some(chunk),
                Polled::Nothing => {}
                Polled::Doubt => break,
            }
        }
        None
    }))
}

/// The fingerprint of the first message from `offset` on, if that can be had quickly.
pub(crate) fn fingerprint_from(settings: &Settings, split: Split, offset: u64) -> Result<Option<Fingerprint>> {
    const WAIT: Duration = Duration::from_secs(2);
    let first = peek(settings, split, offset..u64::MAX, WAIT)?.next();
    Ok(first.and_then(|chunk| Fingerprint::of(&chunk.messages().next()?)))
}

/// Whether an error says that brokers or topics may be gone. The client retries most errors by itself.
fn may_be_gone(settings: &Settings, client: &Client, error: &KafkaError) -> Result<bool> {
    use RDKafkaErrorCode::*;
    if let Some(refused) = client.context().refusal(&settings.client) {
        return Err(refused);
    }
    let reason = client.context().explain(error);
    if cluster::is_permanent(error) {
        let too_long = response_limit::explain(&reason);
        return Err(too_long.unwrap_or_else(|| Error::failed(format!("cannot read from Kafka: {reason}"))));
    }
    match error.rdkafka_error_code() {
        Some(AllBrokersDown | UnknownTopicOrPartition | UnknownTopic | UnknownPartition) => Ok(true),
        // Connections that are already open would hide this outage from a request for metadata.
        Some(Authentication) => Err(Error::unavailable(format!("cannot log in to Kafka: {reason}"))),
        _ => {
            tracing::debug!("Kafka: {reason}");
            Ok(false)
        }
    }
}
