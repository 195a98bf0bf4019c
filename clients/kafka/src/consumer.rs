//! Keeps a request going to each broker as far as memory allows, and follows the partitions' leaders.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::{ControlFlow, Range},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use rdkafka::{ClientContext, client::Client, error::RDKafkaErrorCode};

use crate::{
    Cause, Error, FetchSettings, Record,
    assignment::Assignment,
    batch::{BatchReader, Batches, Position},
    fetch::{Answer, Request, Version, Wanted},
    link::{self, Body, Topics},
};

/// How long a broker may hold a request that others wait for: a resumed partition of its own, or brokers that lack the
/// room beside a long response.
const SHORT_WAIT_MS: i32 = 10;
/// The other brokers wait no longer than this for a long response, since its broker may hang.
const LONG_RESPONSE_LIMIT: Duration = Duration::from_secs(5);
/// How often a broker that is being connected to is looked at.
const CONNECTING_PERIOD: Duration = Duration::from_millis(2);
/// A broker that stays out of reach for this long may no longer lead its partitions.
const CONNECTING_LIMIT: Duration = Duration::from_secs(1);
/// The first wait for metadata is short, so that the caller soon sees the client's errors. It doubles up to the second.
const METADATA_WAITS: Range<Duration> = Duration::from_millis(250)..Duration::from_secs(10);
/// For more topics than this, one request for all of the cluster's is cheaper.
const FEW_TOPICS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub number: u32,
}

/// Where a call to [`Consumer::read`] has ended.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// It may lie well past the last record, since markers, aborted records and compaction leave gaps.
    pub next_offset: u64,
    /// Whether the partition had nothing more, or nothing more that was assigned.
    pub is_at_end: bool,
}

struct Fetched {
    partition: TopicPartition,
    batches: Batches,
    /// Where the partition ended, or its assignment if that is earlier.
    end: u64,
}

/// A response, which counts as held until the last of its batches has been read.
struct Held {
    body: Body,
    total_bytes: Arc<AtomicUsize>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        self.body.as_ref()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.body.as_ref().len(), Relaxed);
    }
}

struct InFlight {
    request: Request,
    expected_bytes: usize,
    sent: Instant,
}

impl InFlight {
    /// The room that is kept for the response.
    fn reserved_bytes(&self) -> usize {
        if self.sent.elapsed() < LONG_RESPONSE_LIMIT { self.expected_bytes } else { self.request.max_bytes }
    }

    fn is_long(&self) -> bool {
        self.reserved_bytes() > self.request.max_bytes
    }
}

/// The broker, and its response unless the connection has failed.
type Reply = (i32, Option<Body>);

/// Reads assigned partitions. It must always be given the same client, whose errors the caller has to poll.
pub struct Consumer {
    settings: FetchSettings,
    assignments: BTreeMap<TopicPartition, Assignment>,
    /// In the order of arrival, except that what is being read is first.
    fetched: VecDeque<Fetched>,
    reader: BatchReader,
    held_bytes: Arc<AtomicUsize>,
    /// At most one for each broker, which also bounds the replies.
    in_flight: BTreeMap<i32, InFlight>,
    /// The size of the batches in each broker's last response. It sends at least one, however little it is asked for.
    response_bytes: BTreeMap<i32, usize>,
    replies: (mpsc::Sender<Reply>, mpsc::Receiver<Reply>),
    responses: u64,
    /// The number of responses and the bytes held when requests were last considered.
    last_state: (u64, usize),
    /// The brokers that are needed but not connected, and since when.
    connecting: BTreeMap<i32, Instant>,
    /// When to look for the leaders that are not known.
    search_due: Option<Instant>,
    /// When to look up all leaders, since one that is cut off from its cluster does not know that it was replaced.
    refresh_due: Instant,
    metadata_wait: Duration,
}

impl Consumer {
    pub fn new(settings: FetchSettings) -> Self {
        Self {
            refresh_due: Instant::now() + settings.metadata_age,
            settings,
            assignments: BTreeMap::new(),
            fetched: VecDeque::new(),
            reader: BatchReader::default(),
            held_bytes: Arc::default(),
            in_flight: BTreeMap::new(),
            response_bytes: BTreeMap::new(),
            replies: mpsc::channel(),
            responses: 0,
            last_state: (0, 0),
            connecting: BTreeMap::new(),
            search_due: None,
            metadata_wait: METADATA_WAITS.start,
        }
    }

    /// Records after `offsets` may be delivered too, as far as they were fetched together with those before.
    pub fn assign(&mut self, partition: TopicPartition, offsets: Range<u64>) {
        self.assignments.insert(partition, Assignment::new(offsets));
        self.search_due = Some(Instant::now());
    }

    pub fn unassign(&mut self, partition: &TopicPartition) {
        self.assignments.remove(partition);
        if self.fetched.front().is_some_and(|first| first.partition == *partition) {
            self.reader.close();
        }
        self.fetched.retain(|fetched| fetched.partition != *partition);
    }

    /// What was fetched for a paused partition is kept, unless the others need the room.
    pub fn set_paused(&mut self, partition: &TopicPartition, is_paused: bool) {
        if let Some(assignment) = self.assignments.get_mut(partition) {
            assignment.is_paused = is_paused;
        }
    }

    /// Waits until a partition has something to [read](Self::read), and returns it. A search for leaders can take
    /// longer than `timeout`. After an error the call may be repeated.
    pub fn wait<C: ClientContext>(
        &mut self,
        client: &Client<C>,
        timeout: Duration,
    ) -> Result<Option<TopicPartition>, Error> {
        let deadline = Instant::now() + timeout;
        loop {
            while let Ok(reply) = self.replies.1.try_recv() {
                self.receive(reply)?;
            }
            if self.search_due.unwrap_or(self.refresh_due) <= Instant::now() {
                self.find_leaders(client)?;
            }
            let ready = self.put_ready_first();
            // Looking at every partition for every chunk would cost much, and mostly nothing has changed.
            let state = (self.responses, self.held_bytes.load(Relaxed));
            if std::mem::replace(&mut self.last_state, state) != state || ready.is_none() {
                let is_full = self.send_requests(client)?;
                // Only paused partitions have anything, and they wait for those that lack the room.
                if is_full && ready.is_none() && !self.fetched.is_empty() {
                    self.discard_fetched();
                    continue;
                }
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if ready.is_some() || left.is_zero() {
                return Ok(ready);
            }
            let pause = if self.connecting.is_empty() { left } else { left.min(CONNECTING_PERIOD) };
            if let Ok(reply) = self.replies.1.recv_timeout(pause) {
                self.receive(reply)?;
            }
        }
    }

    /// Visits records of the partition that [`Self::wait`] has returned, until `visit` asks for a stop after one of them
    /// or the response has no more. Adds to `removed` the offsets on the way that hold nothing, not even a marker.
    #[inline]
    pub fn read(
        &mut self,
        removed: &mut Vec<Range<u64>>,
        visit: impl FnMut(Record<'_>) -> ControlFlow<()>,
    ) -> Result<Option<Progress>, Error> {
        let Some(Fetched { partition, batches, end }) = self.fetched.front_mut() else { return Ok(None) };
        let read = self.reader.read(batches, &self.settings, removed, visit);
        read.map_err(|cause| Error { partition: partition.clone(), cause })?;
        let progress = Progress { next_offset: batches.next.offset, is_at_end: batches.next.offset >= *end };
        if batches.is_read() {
            self.fetched.pop_front();
        }
        Ok(Some(progress))
    }

    #[cfg(test)]
    pub(crate) fn held_bytes(&self) -> usize {
        self.held_bytes.load(Relaxed)
    }

    fn put_ready_first(&mut self) -> Option<TopicPartition> {
        let is_ready = |fetched: &Fetched| self.assignments.get(&fetched.partition).is_some_and(|it| !it.is_paused);
        let index = self.fetched.iter().position(is_ready)?;
        if index > 0 {
            self.reader.close();
            let ready = self.fetched.remove(index)?;
            self.fetched.push_front(ready);
        }
        self.fetched.front().map(|first| first.partition.clone())
    }

    fn discard_fetched(&mut self) {
        self.reader.close();
        for Fetched { partition, batches, .. } in self.fetched.drain(..).rev() {
            if let Some(assignment) = self.assignments.get_mut(&partition) {
                assignment.from = batches.next;
            }
        }
    }

    /// Returns whether a broker has to wait for room.
    fn send_requests<C: ClientContext>(&mut self, client: &Client<C>) -> Result<bool, Error> {
        // The brokers that have partitions to fetch, with the turn of the one that has waited longest.
        let mut turns = BTreeMap::new();
        for assignment in self.assignments.values().filter(|assignment| !assignment.is_paused) {
            let Some(broker) = assignment.broker() else { continue };
            let turn = turns.entry(broker).or_insert(assignment.served);
            *turn = assignment.served.min(*turn);
        }
        self.connecting.retain(|broker, _| turns.contains_key(broker));
        // One share more than there are brokers lets a response be read while the next one is fetched.
        let max_bytes = self.settings.max_response_bytes.min(self.settings.memory_bytes / (turns.len() + 1));
        let mut idle = Vec::from_iter(turns.into_iter().filter(|(broker, _)| !self.in_flight.contains_key(broker)));
        idle.sort_by_key(|(_, turn)| *turn);
        for (broker, _) in idle {
            if !self.has_room_for(broker, max_bytes) {
                return Ok(true);
            }
            match link::fetch_version(client, broker) {
                Some(version) => self.send_request(client, broker, version, max_bytes)?,
                None => self.await_connection(broker),
            }
        }
        Ok(false)
    }

    /// Whether the broker's next response fits beside those that are held or on their way.
    fn has_room_for(&self, broker: i32, max_bytes: usize) -> bool {
        let held_bytes = self.held_bytes.load(Relaxed);
        let reserved_bytes: usize = self.in_flight.values().map(InFlight::reserved_bytes).sum();
        let expected_bytes = self.expected_bytes(broker, max_bytes);
        let fits = held_bytes + reserved_bytes + expected_bytes <= self.settings.memory_bytes;
        // One long response may go beyond the memory, and the requests to idle brokers need not end for that.
        let is_only_long = expected_bytes > max_bytes && !self.in_flight.values().any(InFlight::is_long);
        fits || (held_bytes == 0 && is_only_long)
    }

    /// A broker that has not answered yet may have the longest record there can be.
    fn expected_bytes(&self, broker: i32, max_bytes: usize) -> usize {
        self.response_bytes.get(&broker).copied().unwrap_or(self.settings.max_record_bytes).max(max_bytes)
    }

    fn await_connection(&mut self, broker: i32) {
        if self.connecting.entry(broker).or_insert_with(Instant::now).elapsed() > CONNECTING_LIMIT {
            self.forget_broker(broker);
        }
    }

    fn forget_broker(&mut self, broker: i32) {
        let served = self.assignments.values_mut().filter(|assignment| assignment.broker() == Some(broker));
        served.for_each(Assignment::forget_leader);
        self.look_for_leaders_soon();
    }

    fn look_for_leaders_soon(&mut self) {
        self.search_due.get_or_insert(Instant::now() + self.settings.backoff);
    }

    fn send_request<C: ClientContext>(
        &mut self,
        client: &Client<C>,
        broker: i32,
        mut version: Version,
        max_bytes: usize,
    ) -> Result<(), Error> {
        self.connecting.remove(&broker);
        let mut max_wait_ms = self.settings.max_wait_ms;
        let expected_bytes = self.expected_bytes(broker, max_bytes);
        if expected_bytes > max_bytes {
            max_wait_ms = max_wait_ms.min(SHORT_WAIT_MS);
        }
        let mut wanted = Vec::new();
        for (partition, assignment) in self.assignments.iter().filter(|(_, it)| it.broker() == Some(broker)) {
            let fail = |cause| Err(Error { partition: partition.clone(), cause });
            let epoch = assignment.from.epoch.filter(|_| assignment.is_in_doubt);
            if version < Version::OLDEST {
                return fail(Cause::OldBroker);
            }
            if version < Version::WITH_DIVERGENCE && epoch.is_some() {
                return fail(Cause::MayHaveDiverged);
            }
            if assignment.topic_id == 0 {
                version = version.min(Version::WITH_DIVERGENCE);
            }
            if assignment.is_paused {
                max_wait_ms = max_wait_ms.min(SHORT_WAIT_MS);
                continue;
            }
            let leader_epoch = assignment.leader.map_or(-1, |leader| leader.epoch);
            let from = Position { epoch, ..assignment.from };
            let partition = partition.clone();
            wanted.push((assignment.served, Wanted { partition, topic_id: assignment.topic_id, leader_epoch, from }));
        }
        // A full response leaves out the last partitions, so those go first the next time.
        wanted.sort_by_key(|(served, _)| *served);
        let partitions = wanted.into_iter().map(|(_, wanted)| wanted).collect();
        let request = Request { version, max_bytes, max_wait_ms, partitions };
        let replies = self.replies.0.clone();
        let recipient = Box::new(move |body| drop(replies.send((broker, body))));
        link::fetch(client, broker, version, &request.encode(&self.settings), max_wait_ms, recipient);
        self.in_flight.insert(broker, InFlight { request, expected_bytes, sent: Instant::now() });
        Ok(())
    }

    fn receive(&mut self, (broker, body): Reply) -> Result<(), Error> {
        let Some(InFlight { request, .. }) = self.in_flight.remove(&broker) else { return Ok(()) };
        let (Some(body), Some(first)) = (body, request.partitions.first()) else {
            self.forget_broker(broker);
            return Ok(());
        };
        self.held_bytes.fetch_add(body.as_ref().len(), Relaxed);
        let body = Bytes::from_owner(Held { body, total_bytes: self.held_bytes.clone() });
        let damaged = |damage| Error { partition: first.partition.clone(), cause: Cause::DamagedResponse(damage) };
        let answers = request.decode(&body, self.settings.reads_committed).map_err(damaged)?;
        self.responses += 1;
        self.response_bytes.insert(broker, answers.iter().flatten().map(|answer| answer.batches.len()).sum());
        let mut outcome = Ok(());
        for (wanted, answer) in request.partitions.into_iter().zip(answers) {
            if let Some(Err(cause)) = answer.map(|answer| self.accept(&wanted, answer)) {
                outcome = outcome.and(self.fail_once_read(wanted.partition, cause));
            }
        }
        outcome
    }

    /// An error must not overtake the records before it. While any are unread, the partition is only tried again later.
    fn fail_once_read(&mut self, partition: TopicPartition, cause: Cause) -> Result<(), Error> {
        if self.fetched.iter().all(|fetched| fetched.partition != partition) {
            return Err(Error { partition, cause });
        }
        self.assignments.entry(partition).and_modify(|assignment| assignment.leader = None);
        self.look_for_leaders_soon();
        Ok(())
    }

    fn accept(&mut self, wanted: &Wanted, answer: Answer) -> Result<(), Cause> {
        use RDKafkaErrorCode::*;
        // The partition may have been given up, set back or fetched elsewhere since it was asked for.
        let assignment = self.assignments.get_mut(&wanted.partition);
        let Some(assignment) = assignment.filter(|it| it.from.offset == wanted.from.offset) else { return Ok(()) };
        if answer.error != NoError {
            let is_refusal =
                matches!(answer.error, TopicAuthorizationFailed | ClusterAuthorizationFailed | UnsupportedVersion);
            let is_about_log = matches!(answer.error, OffsetOutOfRange | InvalidMessage | MessageSizeTooLarge);
            // A follower may only be behind, so the leader has the last word.
            let is_final = is_refusal || (is_about_log && assignment.follower.is_none());
            tracing::debug!("Kafka: {:?}: {}", wanted.partition, answer.error);
            if !is_final {
                assignment.forget_leader();
                self.look_for_leaders_soon();
            }
            return if is_final { Err(Cause::Broker(answer.error)) } else { Ok(()) };
        }
        if answer.has_diverged {
            return Err(Cause::MayHaveDiverged);
        }
        if let Some(follower) = answer.preferred_broker.filter(|&other| Some(other) != assignment.broker()) {
            assignment.follower = Some((follower, Instant::now()));
            return Ok(());
        }
        // A request from before the doubt arose has compared nothing.
        assignment.is_in_doubt &= wanted.from.epoch != assignment.from.epoch;
        if let Some(batches) = Batches::new(answer.batches, assignment.from, answer.aborted)? {
            assignment.from = batches.end;
            assignment.served = self.responses;
            let end = answer.end.min(assignment.until);
            self.fetched.push_back(Fetched { partition: wanted.partition.clone(), batches, end });
        }
        Ok(())
    }

    fn find_leaders<C: ClientContext>(&mut self, client: &Client<C>) -> Result<(), Error> {
        let refreshes = self.refresh_due <= Instant::now();
        let lacks_leader = |assignment: &Assignment| assignment.leader.is_none() && assignment.is_unfinished();
        let is_due = |assignment: &Assignment| lacks_leader(assignment) || (refreshes && assignment.is_unfinished());
        let due = self.assignments.iter().filter(|(_, assignment)| is_due(assignment));
        let names = BTreeSet::from_iter(due.map(|(partition, _)| &*partition.topic));
        // A broker answers the requests of one connection in order, so this one may have to wait for a fetch.
        let fetch_wait_ms = self.in_flight.values().map(|it| it.request.max_wait_ms).max().unwrap_or(0);
        let wait = self.metadata_wait + Duration::from_millis(fetch_wait_ms as u64);
        let mut topics = Topics::new();
        let mut ask = |name| link::add_leaders(client, name, wait, &mut topics);
        let asked = if names.len() > FEW_TOPICS { ask(None) } else { names.into_iter().map(Some).try_for_each(ask) };
        if let Err(error) = asked {
            tracing::debug!("Kafka: the leaders are unknown: {error}");
            self.metadata_wait = METADATA_WAITS.end.min(2 * self.metadata_wait);
            self.search_due = Some(Instant::now() + self.settings.backoff);
            return Ok(());
        }
        self.metadata_wait = METADATA_WAITS.start;
        let mut outcome = Ok(());
        for (partition, assignment) in self.assignments.iter_mut().filter(|(_, assignment)| is_due(assignment)) {
            let followed = assignment.follow(topics.get(&*partition.topic), partition.number);
            outcome = outcome.and(followed.map_err(|cause| Error { partition: partition.clone(), cause }));
        }
        if refreshes {
            self.refresh_due = Instant::now() + self.settings.metadata_age;
        }
        self.search_due = self.assignments.values().any(lacks_leader).then(|| Instant::now() + self.settings.backoff);
        outcome
    }
}
