//! The thread that polls Kafka and fills chunks.

use std::{
    collections::BTreeMap,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_core::{Cursor, Error, ReadRequest, Result, Split};
use anabranch_formats::{Chunk, Feeder, Format, Message, Route};
use rdkafka::{
    Message as _, Offset,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode},
    message::{BorrowedMessage, Headers},
};

use crate::{
    cluster::{self, Client, Cluster, offset_in, partition_list},
    source::Settings,
};

const POLL_WAIT: Duration = Duration::from_millis(100);
/// After this long without a message, a bounded read asks whether the rest of a partition is a gap.
const GAP_SUSPICION: Duration = Duration::from_secs(1);
const STALL_LIMIT: Duration = Duration::from_secs(60);
/// Debezium puts it on the insert that completes a change of primary key.
const FORMER_KEY_HEADER: &str = "__debezium.oldkey";

struct Partition {
    route: Route,
    next: u64,
    /// Where a bounded read stops.
    end: u64,
}

pub(crate) struct Fetcher<'a> {
    settings: &'a Settings,
    cluster: &'a Cluster,
    request: &'a ReadRequest,
    feeder: &'a Feeder,
    client: Arc<Client>,
    routes: BTreeMap<Arc<str>, Route>,
    partitions: BTreeMap<Split, Partition>,
    /// The chunk being filled, and the end of its partition.
    open: Option<(Chunk, u64)>,
    /// The size of the last chunk, as a guess for the next.
    usual_size: (usize, usize),
    read: u64,
    unread: u64,
}

impl<'a> Fetcher<'a> {
    pub(crate) fn new(
        settings: &'a Settings,
        cluster: &'a Cluster,
        request: &'a ReadRequest,
        memory_bytes: usize,
        feeder: &'a Feeder,
    ) -> Result<Self> {
        let is_requested = |id| request.tables.iter().any(|table| table.id == id);
        let routes = settings.routes.iter().map(|(topic, route)| (topic.clone(), route.narrowed(is_requested)));
        Ok(Self {
            client: Arc::new(cluster::connect(&settings.client.for_fetching(memory_bytes))?),
            routes: routes.filter(|(_, route)| !route.tables().is_empty()).collect(),
            partitions: BTreeMap::new(),
            open: None,
            usual_size: (0, 0),
            read: 0,
            unread: 0,
            settings,
            cluster,
            request,
            feeder,
        })
    }

    pub(crate) fn run(mut self) -> Result<()> {
        let result = self.poll_until_done();
        self.send_chunk()?;
        // Closing waits for the brokers, and the end of the read should be reported first.
        let client = self.client;
        let _ = std::thread::Builder::new().spawn(move || drop(client));
        result
    }

    fn poll_until_done(&mut self) -> Result<()> {
        self.assign_new_partitions()?;
        let (client, bounded) = (self.client.clone(), self.request.until.is_some());
        let (mut discovered, mut progressed, mut probed) = (Instant::now(), Instant::now(), Instant::now());
        while !self.feeder.is_closed() && (!bounded || self.unread > 0) {
            let read_before = self.read;
            let mut polled = client.poll(POLL_WAIT);
            let is_idle = polled.is_none();
            for taken in 1.. {
                match polled {
                    Some(Ok(message)) => self.take(&message)?,
                    Some(Err(error)) => self.handle(&error)?,
                    None => break,
                }
                polled = (taken < self.settings.max_poll_records).then(|| client.poll(Duration::ZERO)).flatten();
            }
            self.send_chunk()?;
            if is_idle {
                self.pass_transaction_markers()?;
            }
            if self.read > read_before {
                progressed = Instant::now();
            } else if bounded && progressed.elapsed() > STALL_LIMIT {
                return Err(Error::unavailable(format!("Kafka has sent nothing for {STALL_LIMIT:?}")));
            } else if bounded && progressed.max(probed).elapsed() > GAP_SUSPICION {
                self.pass_compacted_tails()?;
                probed = Instant::now();
            }
            if !bounded && self.settings.discovery_interval.is_some_and(|interval| discovered.elapsed() >= interval) {
                self.assign_new_partitions()?;
                discovered = Instant::now();
            }
        }
        Ok(())
    }

    fn assign_new_partitions(&mut self) -> Result<()> {
        let mut splits = self.cluster.splits(self.routes.keys())?;
        let until = self.request.until.as_ref();
        if let Some((gone, _)) = self.stored_cursors().find(|(split, _)| !splits.contains(split)) {
            return Err(recreated(gone, "it no longer exists"));
        }
        splits.retain(|split| {
            !self.partitions.contains_key(split) && until.is_none_or(|until| until.cursors.contains_key(split))
        });
        let mut assigned = Vec::new();
        for (split, held) in self.cluster.offsets(&splits)? {
            let Some(route) = self.routes.get(&split.stream).cloned() else { continue };
            let start = self.start_of(&split, &route, &held)?;
            let end = until.and_then(|until| until.offset(&split)).unwrap_or(u64::MAX);
            self.unread = self.unread.saturating_add(end.saturating_sub(start));
            // Even an empty partition gets a cursor, so that a later loss to retention is noticed.
            self.feeder.send(Chunk::new(split.clone(), route.clone(), Cursor::at(start)), None);
            if start < end {
                assigned.push((split.clone(), Offset::Offset(start as i64)));
            }
            self.partitions.insert(split, Partition { route, next: start, end });
        }
        let list = partition_list(assigned.iter().map(|(split, offset)| (split, *offset)))?;
        self.client.incremental_assign(&list).map_err(Error::internal)
    }

    /// The requested cursors in the topics that are read.
    fn stored_cursors(&self) -> impl Iterator<Item = (&Split, &Cursor)> {
        let cursors = self.request.tables.iter().flat_map(|table| &table.furthest.cursors);
        cursors.filter(|(split, _)| self.routes.contains_key(&split.stream))
    }

    /// The first offset that any table of the route needs.
    fn start_of(&self, split: &Split, route: &Route, held: &Range<u64>) -> Result<u64> {
        let mut start = u64::MAX;
        for table in self.request.tables.iter().filter(|table| route.tables().contains(&table.id)) {
            // A partition that was added to a topic that the table follows must be read whole.
            let follows_topic = || table.from.cursors.keys().any(|other| other.stream == split.stream);
            let wanted = table.from.offset(split).unwrap_or_else(|| if follows_topic() { 0 } else { held.start });
            table.furthest.offset(split).map_or(Ok(0), |furthest| check_held(split, furthest, held))?;
            start = start.min(check_held(split, wanted, held)?);
        }
        Ok(start)
    }

    #[inline]
    fn take(&mut self, message: &BorrowedMessage<'_>) -> Result<()> {
        let (topic, number, offset) = (message.topic(), message.partition() as u32, message.offset() as u64);
        let continues = self.open.as_ref().is_some_and(|(chunk, _)| {
            chunk.split.partition == number
                && *chunk.split.stream == *topic
                && chunk.size_bytes() < self.feeder.chunk_bytes()
        });
        if !continues {
            self.send_chunk()?;
            let Some((stream, _)) = self.routes.get_key_value(topic) else { return Ok(()) };
            let split = Split { stream: stream.clone(), partition: number };
            let Some(partition) = self.partitions.get(&split) else { return Ok(()) };
            let mut chunk = Chunk::new(split, partition.route.clone(), Cursor::at(partition.next));
            chunk.reserve(self.usual_size.0, self.usual_size.1);
            self.open = Some((chunk, partition.end));
        }
        match &mut self.open {
            Some((chunk, end)) if offset >= *end => chunk.end.offset = chunk.end.offset.max(*end),
            Some((chunk, _)) if offset >= chunk.end.offset => {
                let former_key = (self.settings.decoding.format == Format::DebeziumJson).then(|| former_key(message));
                let former_key = former_key.flatten();
                chunk.push(Message { offset, key: message.key(), value: message.payload(), former_key });
            }
            _ => {}
        }
        Ok(())
    }

    fn send_chunk(&mut self) -> Result<()> {
        let Some((chunk, _)) = self.open.take() else { return Ok(()) };
        self.usual_size = (chunk.len(), (chunk.size_bytes() + chunk.size_bytes() / 8).min(self.feeder.chunk_bytes()));
        self.send(chunk)
    }

    fn send(&mut self, chunk: Chunk) -> Result<()> {
        let Some(partition) = self.partitions.get_mut(&chunk.split) else { return Ok(()) };
        let advance = chunk.end.offset.saturating_sub(partition.next);
        if advance == 0 {
            return Ok(());
        }
        partition.next += advance;
        (self.read, self.unread) = (self.read + advance, self.unread.saturating_sub(advance));
        if partition.next >= partition.end {
            let done = partition_list([(&chunk.split, Offset::Invalid)])?;
            self.client.pause(&done).map_err(Error::internal)?;
        }
        let fraction = self.request.until.as_ref().map(|_| self.read as f64 / (self.read + self.unread) as f64);
        self.feeder.send(chunk, fraction);
        Ok(())
    }

    /// Moves a partition over offsets that hold no message.
    fn skip_to(&mut self, split: &Split, offset: u64) -> Result<()> {
        let Some(partition) = self.partitions.get(split).filter(|p| offset > p.next) else { return Ok(()) };
        self.send(Chunk::new(split.clone(), partition.route.clone(), Cursor::at(offset.min(partition.end))))
    }

    fn pass_transaction_markers(&mut self) -> Result<()> {
        let Ok(positions) = self.client.position() else { return Ok(()) };
        let ahead = self.partitions.iter().filter_map(|(split, partition)| {
            Some((split.clone(), offset_in(&positions, split).filter(|&offset| offset > partition.next)?))
        });
        ahead.collect::<Vec<_>>().into_iter().try_for_each(|(split, offset)| self.skip_to(&split, offset))
    }

    /// Only an end-of-partition event shows a compacted tail, and the client does not say which topic such an event
    /// is for. So each partition is asked through a client of its own.
    fn pass_compacted_tails(&mut self) -> Result<()> {
        let mut config = self.settings.client.for_fetching(0);
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        let unfinished = self.partitions.iter().filter(|(_, partition)| partition.next < partition.end);
        for (split, next, end) in unfinished.map(|(split, p)| (split.clone(), p.next, p.end)).collect::<Vec<_>>() {
            let probe = cluster::connect(&config)?;
            probe.assign(&partition_list([(&split, Offset::Offset(next as i64))])?).map_err(Error::internal)?;
            match probe.poll(2 * GAP_SUSPICION) {
                Some(Err(KafkaError::PartitionEOF(_))) => self.skip_to(&split, end)?,
                Some(Ok(message)) if message.offset() as u64 >= end => self.skip_to(&split, end)?,
                _ => break,
            }
        }
        Ok(())
    }

    /// The client retries most errors by itself.
    fn handle(&mut self, error: &KafkaError) -> Result<()> {
        use RDKafkaErrorCode::*;
        self.send_chunk()?;
        let reason = || self.client.context().explain(error);
        if cluster::is_permanent(error) {
            return Err(Error::failed(format!("cannot read from Kafka: {}", reason())));
        }
        match error.rdkafka_error_code() {
            Some(AutoOffsetReset | OffsetOutOfRange | LogTruncation) => {
                let splits: Vec<_> = self.partitions.keys().cloned().collect();
                for (split, held) in self.cluster.offsets(&splits)? {
                    self.partitions.get(&split).map_or(Ok(0), |partition| check_held(&split, partition.next, &held))?;
                }
                Err(Error::failed(format!("Kafka no longer has a position that was being read: {}", reason())))
            }
            Some(AllBrokersDown | UnknownTopicOrPartition | UnknownTopic | UnknownPartition) => {
                self.cluster.splits(self.routes.keys()).map(drop)
            }
            _ => {
                tracing::debug!("Kafka: {}", reason());
                Ok(())
            }
        }
    }
}

fn former_key<'a>(message: &'a BorrowedMessage<'_>) -> Option<&'a [u8]> {
    let headers = message.headers()?;
    // The client panics at a header name that is not UTF-8, and has no other way to read one.
    let header = |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok().flatten();
    (0..headers.count()).filter_map(header).find(|header| header.key == FORMER_KEY_HEADER)?.value
}

fn check_held(split: &Split, wanted: u64, held: &Range<u64>) -> Result<u64> {
    if wanted < held.start {
        let Split { stream, partition } = split;
        return Err(Error::failed(format!(
            "topic {stream}, partition {partition}: offsets {wanted} to {} were deleted before they were read",
            held.start - 1
        ))
        .with_hint("Kafka's retention has passed the job's position; load a new table from a fresh snapshot"));
    }
    if wanted > held.end {
        return Err(recreated(split, &format!("the stored position is {wanted}, but it ends at {}", held.end)));
    }
    Ok(wanted)
}

fn recreated(Split { stream, partition }: &Split, evidence: &str) -> Error {
    Error::failed(format!("topic {stream}, partition {partition}: {evidence}"))
        .with_hint("the topic was recreated or truncated, so the position means nothing; write to a new table")
}
