//! Polls assigned partitions into chunks, and finds the end of each although offsets have gaps.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_api::{Error, Result, Split};
use anabranch_formats::{Chunk, Route};
use rdkafka::{
    ClientConfig, Message as _, Offset,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode},
    message::BorrowedMessage,
};

use crate::{
    cluster::{self, Client, offsets_in, partition_list},
    contact::Contact,
    fingerprint::{Compaction, Fingerprint, recreated},
    headers,
    resume::Resume,
    settings::Settings,
};

const POLL_WAIT: Duration = Duration::from_millis(100);
/// After this long without a message, a bounded read asks whether the rest of a partition is a gap.
const GAP_SUSPICION: Duration = Duration::from_secs(1);
const STALL_LIMIT: Duration = Duration::from_secs(60);

pub(crate) struct Partition {
    pub(crate) route: Route,
    pub(crate) next: u64,
    /// Where a bounded read stops.
    pub(crate) end: u64,
    /// The number of partitions in its topic.
    pub(crate) partitions: u32,
    pub(crate) is_merged: bool,
    /// Paused for being too far ahead of the other partitions.
    pub(crate) is_paused: bool,
    /// The fingerprint of the last message read, which goes into each cursor.
    pub(crate) fingerprint: Option<Fingerprint>,
    /// The fingerprints from the sinks' positions, which this read has yet to compare with their messages.
    pub(crate) expected: BTreeSet<Fingerprint>,
}

impl Partition {
    pub(crate) fn new(route: Route, next: u64, end: u64) -> Self {
        Self {
            route,
            next,
            end,
            partitions: 1,
            is_merged: false,
            is_paused: false,
            fingerprint: None,
            expected: BTreeSet::new(),
        }
    }

    pub(crate) fn empty_chunk(&self, split: &Split, offset: u64) -> Chunk {
        let mut chunk = Chunk::new(split.clone(), self.route.clone(), Resume::new(self.fingerprint).cursor(offset));
        chunk.partitions = self.partitions;
        chunk.is_merged = self.is_merged;
        chunk
    }
}

pub(crate) struct Poller<'a> {
    settings: &'a Settings,
    client: Option<Arc<Client>>,
    contact: Contact,
    chunk_bytes: usize,
    pub(crate) partitions: BTreeMap<Split, Partition>,
    /// The chunk being filled, the end of its partition, and the offset of the next fingerprint to compare.
    open: Option<(Chunk, u64, u64)>,
    filled: Vec<Chunk>,
    framed: [Vec<u8>; 2],
    compaction: Compaction,
    /// The size of the last chunk, as a guess for the next.
    usual_size: (usize, usize),
    pub(crate) read: u64,
    pub(crate) unread: u64,
    progressed: Instant,
    probed: Instant,
}

impl Drop for Poller<'_> {
    fn drop(&mut self) {
        // Closing waits for the brokers, and the end of the read should be reported first.
        let client = self.client.take();
        let _ = std::thread::Builder::new().spawn(move || drop(client));
    }
}

impl<'a> Poller<'a> {
    pub(crate) fn new(settings: &'a Settings, config: &ClientConfig, chunk_bytes: usize) -> Result<Self> {
        Ok(Self {
            settings,
            client: Some(settings.client.connect(config)?),
            contact: Contact::new(),
            chunk_bytes,
            partitions: BTreeMap::new(),
            open: None,
            filled: Vec::new(),
            framed: Default::default(),
            compaction: Compaction::default(),
            usual_size: (0, 0),
            read: 0,
            unread: 0,
            progressed: Instant::now(),
            probed: Instant::now(),
        })
    }

    fn client(&self) -> Result<Arc<Client>> {
        self.client.clone().ok_or_else(|| Error::internal("the Kafka client is closed"))
    }

    pub(crate) fn assign(&mut self, partitions: Vec<(Split, Partition)>) -> Result<()> {
        let unfinished = partitions.iter().filter(|(_, partition)| partition.next < partition.end);
        let list = partition_list(unfinished.map(|(split, partition)| (split, Offset::Offset(partition.next as i64))))?;
        for (split, partition) in partitions {
            self.unread = self.unread.saturating_add(partition.end.saturating_sub(partition.next));
            self.partitions.insert(split, partition);
        }
        self.client()?.incremental_assign(&list).map_err(Error::internal)
    }

    pub(crate) fn set_paused(&mut self, split: &Split, is_paused: bool) -> Result<()> {
        let Some(partition) = self.partitions.get_mut(split).filter(|it| it.next < it.end) else { return Ok(()) };
        partition.is_paused = is_paused;
        let client = self.client()?;
        let list = partition_list([(split, Offset::Invalid)])?;
        if is_paused { client.pause(&list) } else { client.resume(&list) }.map_err(Error::internal)
    }

    /// Reads no more of a topic.
    pub(crate) fn give_up(&mut self, topic: &str) -> Result<()> {
        let splits: Vec<_> = self.partitions.keys().filter(|split| *split.stream == *topic).cloned().collect();
        for partition in splits.iter().filter_map(|split| self.partitions.remove(split)) {
            self.unread = self.unread.saturating_sub(partition.end.saturating_sub(partition.next));
        }
        let list = partition_list(splits.iter().map(|split| (split, Offset::Invalid)))?;
        self.client()?.pause(&list).map_err(Error::internal)
    }

    /// Waits a moment for messages. The caller must handle the chunks first, and only then the outcome, which is
    /// true if brokers or topics may be gone.
    pub(crate) fn poll(&mut self, is_bounded: bool) -> (Vec<Chunk>, Result<bool>) {
        let outcome = self.fill(is_bounded);
        let closed = self.close_chunk();
        (self.take_chunks(), closed.and(outcome))
    }

    pub(crate) fn take_chunks(&mut self) -> Vec<Chunk> {
        std::mem::take(&mut self.filled)
    }

    fn fill(&mut self, is_bounded: bool) -> Result<bool> {
        let client = self.client()?;
        let began = Instant::now();
        let mut bytes = 0;
        for taken in 0..self.settings.max_poll_records {
            let polled = client.poll(if taken == 0 { POLL_WAIT } else { Duration::ZERO });
            if client.context().has_seen_new_topic_id() {
                return Err(Error::unavailable("a topic that is being read has a new id"));
            }
            match polled {
                Some(Ok(record)) => {
                    self.take(&record)?;
                    bytes += record.key_len() + record.payload_len();
                }
                Some(Err(error)) => return may_be_gone(self.settings, &client, &error),
                None if taken == 0 => return self.idle(&client, is_bounded).map(|()| false),
                None => break,
            }
            if bytes >= self.chunk_bytes {
                break;
            }
        }
        self.progressed = began;
        self.contact = Contact::new();
        Ok(false)
    }

    fn idle(&mut self, client: &Client, is_bounded: bool) -> Result<()> {
        if self.partitions.keys().next().is_some_and(|split| self.contact.is_lost(client, &split.stream)) {
            return Err(cluster::unreachable(&self.settings.client, "no broker is connected"));
        }
        self.pass_markers()?;
        if !self.filled.is_empty() {
            self.progressed = Instant::now();
        } else if is_bounded && self.progressed.max(self.probed).elapsed() > GAP_SUSPICION {
            if self.probed > self.progressed + STALL_LIMIT {
                return Err(Error::unavailable(format!("Kafka has sent nothing for {STALL_LIMIT:?}")));
            }
            let unfinished = self.partitions.iter().filter(|(_, it)| it.next < it.end && !it.is_paused);
            self.pass_compacted_tails(unfinished.map(|(split, it)| (split.clone(), it.end)).collect())?;
            self.probed = Instant::now();
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, record: &BorrowedMessage<'_>) -> Result<()> {
        let topic = record.topic();
        let number = record.partition() as u32;
        if self.open.as_ref().is_none_or(|(chunk, ..)| chunk.split.partition != number || *chunk.split.stream != *topic)
        {
            self.close_chunk()?;
            let split = Split { stream: topic.into(), partition: number };
            let Some((split, partition)) = self.partitions.get_key_value(&split) else { return Ok(()) };
            let mut chunk = partition.empty_chunk(split, partition.next);
            chunk.reserve(self.usual_size.0, self.usual_size.1);
            self.open = Some((chunk, partition.end, partition.expected.first().map_or(u64::MAX, |first| first.offset)));
        }
        let Some((chunk, end, fingerprint_offset)) = &mut self.open else { return Ok(()) };
        let message = headers::message(record, self.settings.decoding.format, &mut self.framed);
        if message.offset >= *fingerprint_offset
            && let Some(Partition { expected, .. }) = self.partitions.get_mut(&chunk.split)
        {
            let found = Fingerprint::of(&message);
            if expected.iter().any(|fingerprint| fingerprint.offset == found.offset && *fingerprint != found) {
                return Err(recreated(&chunk.split, &format!("offset {} holds another message now", found.offset)));
            }
            self.compaction.pass(&self.settings.cluster, &chunk.split, expected, found.offset)?;
            expected.retain(|fingerprint| fingerprint.offset > found.offset);
            *fingerprint_offset = expected.first().map_or(u64::MAX, |first| first.offset);
        }
        if message.offset >= *end {
            chunk.end.offset = chunk.end.offset.max(*end);
        } else if message.offset >= chunk.end.offset {
            chunk.push(message);
        }
        Ok(())
    }

    fn close_chunk(&mut self) -> Result<()> {
        let Some((chunk, ..)) = self.open.take() else { return Ok(()) };
        self.usual_size = (chunk.len(), (chunk.size_bytes() + chunk.size_bytes() / 8).min(self.chunk_bytes));
        self.deliver(chunk)
    }

    fn deliver(&mut self, mut chunk: Chunk) -> Result<()> {
        let Some(partition) = self.partitions.get_mut(&chunk.split) else { return Ok(()) };
        let advance = chunk.end.offset.saturating_sub(partition.next);
        if advance == 0 {
            return Ok(());
        }
        partition.fingerprint =
            chunk.messages().next_back().map(|last| Fingerprint::of(&last)).or(partition.fingerprint);
        chunk.end = Resume::new(partition.fingerprint).cursor(chunk.end.offset);
        partition.next += advance;
        self.read += advance;
        self.unread = self.unread.saturating_sub(advance);
        if partition.next >= partition.end {
            self.client()?.pause(&partition_list([(&chunk.split, Offset::Invalid)])?).map_err(Error::internal)?;
        }
        self.filled.push(chunk);
        Ok(())
    }

    /// Moves a partition over offsets that hold no message.
    fn skip_to(&mut self, split: &Split, offset: u64) -> Result<()> {
        let Some(partition) = self.partitions.get_mut(split).filter(|p| offset.min(p.end) > p.next) else {
            return Ok(());
        };
        let chunk = partition.empty_chunk(split, offset.min(partition.end));
        self.compaction.pass(&self.settings.cluster, split, &mut partition.expected, chunk.end.offset)?;
        self.deliver(chunk)
    }

    /// Moves each partition past trailing transaction markers, which only the client's own position shows.
    pub(crate) fn pass_markers(&mut self) -> Result<()> {
        let positions = self.client()?.position();
        positions.iter().flat_map(offsets_in).try_for_each(|(split, offset)| self.skip_to(&split, offset))
    }

    /// Only an end-of-partition event shows a compacted tail, and the client does not say which topic such an event
    /// is for. So each partition is asked through a client of its own.
    pub(crate) fn pass_compacted_tails(&mut self, ends: Vec<(Split, u64)>) -> Result<()> {
        for (split, end) in ends {
            let Some(next) = self.partitions.get(&split).map(|partition| partition.next) else { continue };
            match probe(self.settings, &split, next)?.poll(2 * GAP_SUSPICION) {
                Some(Err(KafkaError::PartitionEOF(_))) => self.skip_to(&split, end)?,
                Some(Ok(record)) if record.offset() as u64 >= end => self.skip_to(&split, end)?,
                _ => break,
            }
        }
        Ok(())
    }
}

/// A separate client that reads one partition from `offset`.
pub(crate) fn probe(settings: &Settings, split: &Split, offset: u64) -> Result<Arc<Client>> {
    cluster::read_partition(&settings.client, settings.client.for_metadata()?, split, Offset::Offset(offset as i64))
}

/// Whether an error says that brokers or topics may be gone. The client retries most errors by itself.
fn may_be_gone(settings: &Settings, client: &Client, error: &KafkaError) -> Result<bool> {
    use RDKafkaErrorCode::*;
    if let Some(refused) = client.context().refusal(&settings.client) {
        return Err(refused);
    }
    let reason = client.context().explain(error);
    if cluster::is_permanent(error) {
        return Err(Error::failed(format!("cannot read from Kafka: {reason}")));
    }
    match error.rdkafka_error_code() {
        // The next read finds out from the sinks' positions whether anything is lost.
        Some(AutoOffsetReset | OffsetOutOfRange | LogTruncation) => {
            Err(Error::unavailable(format!("Kafka no longer has an offset that was being read: {reason}")))
        }
        Some(AllBrokersDown | UnknownTopicOrPartition | UnknownTopic | UnknownPartition) => Ok(true),
        // Connections that are already open would hide this outage from a request for metadata.
        Some(Authentication) => Err(Error::unavailable(format!("cannot log in to Kafka: {reason}"))),
        _ => {
            tracing::debug!("Kafka: {reason}");
            Ok(false)
        }
    }
}
