//! Copies the source into the journal: reads, appends, syncs, and only then acknowledges.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anabranch_api::{Entry, EntryStream, Error, ErrorKind, ReadOnceLog, Result, Step, StreamRequest, TableSpec};
use anabranch_storage::Segment;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    Journal, WriterState,
    frame::{FORMAT, Frame, Header, Manifest},
    index::Index,
    steps::Encoder,
};
use crate::{JobTable, retry::Retry, run::Run};

/// How often the writer looks whether the job has found more tables.
const NEW_TABLES_PERIOD: Duration = Duration::from_millis(500);
/// Where each sync creates a file, a trickle of changes is gathered for this long.
const LINGER: Duration = Duration::from_millis(200);
/// What an entry or a step takes in memory apart from its rows.
const OVERHEAD_BYTES: usize = 256;

pub(super) struct Writer {
    pub(super) journal: Arc<Journal>,
    pub(super) run: Arc<Run>,
    /// It ends the read. A write that is under way is finished, so that none outlives the job's lease.
    pub(super) stop: CancellationToken,
}

/// An entry that waits for the next sync, with the token after it and its room in the buffer.
type Waiting = (Entry, String, OwnedSemaphorePermit);

/// Why a stream has ended, when it did not fail.
enum Finish {
    /// The source has reached its end, or the job stops.
    Done,
    NewTables,
}

impl Writer {
    pub(super) async fn run(self) -> Result<()> {
        let log = self.journal.settings.log()?;
        let mut retry = Retry::new(self.run.options.once);
        let mut accepts_gap = !self.run.options.resync.is_empty();
        loop {
            let error = match self.follow(log, &mut retry, &mut accepts_gap).await {
                Ok(Finish::Done) if self.run.options.once && self.is_asked_for_more().await => continue,
                Ok(Finish::Done) => return Ok(()),
                Ok(Finish::NewTables) => continue,
                Err(error) => error,
            };
            if *error.kind() != ErrorKind::Unavailable {
                return Err(error);
            }
            self.journal.state.send_modify(|state| state.writer = WriterState::Retrying(error.clone()));
            let Some(paused) = self.stop.run_until_cancelled(retry.pause("source", error)).await else { return Ok(()) };
            paused?;
        }
    }

    /// Waits after a bounded stream until a lane needs later changes. Returns false if the job stops first.
    async fn is_asked_for_more(&self) -> bool {
        if self.stop.is_cancelled() {
            return false;
        }
        self.journal.state.send_modify(|state| state.writer = WriterState::Idle);
        let mut states = self.journal.state.subscribe();
        let asked = async { states.wait_for(|state| !matches!(state.writer, WriterState::Idle)).await.is_ok() };
        self.stop.run_until_cancelled(asked).await.unwrap_or(false)
    }

    /// The life of one stream. It starts from the files, since a write that failed may have taken effect.
    ///
    /// `accepts_gap` ends once a stream is open, since the user has agreed to no gap that comes later.
    async fn follow(&self, log: &dyn ReadOnceLog, retry: &mut Retry, accepts_gap: &mut bool) -> Result<Finish> {
        let torn_bytes = self.recover().await?;
        let tables = self.run.tables();
        let specs = Vec::from_iter(tables.iter().map(|table| table.spec.clone()));
        let request = StreamRequest {
            is_bounded: self.run.options.once,
            accepts_gap: *accepts_gap,
            ..self.journal.request_for_rest(specs.clone())
        };
        let Some(stream) = self.stop.run_until_cancelled(log.open(request)).await.transpose()? else {
            return Ok(Finish::Done);
        };
        *accepts_gap = false;
        let token = stream.resume_token();
        self.begin(&specs, &token, torn_bytes).await?;
        self.acknowledge(log, &token).await?;
        self.journal.state.send_modify(|state| {
            state.writer = WriterState::Running;
            state.has_had_a_stream = true;
        });

        // The read goes on during a sync. What it has read before a failure is still written.
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let reading = async {
            let outcome = tokio::select! {
                biased;
                () = self.stop.cancelled() => Ok(Finish::Done),
                () = self.more_tables_than(tables.len()) => Ok(Finish::NewTables),
                read = self.read(stream, sender) => read.map(|()| Finish::Done),
            };
            Ok::<_, Error>(outcome)
        };
        let writing = async {
            while let Some(entries) = self.gather(&mut receiver).await {
                let token = self.write_entries(&tables, entries).await?;
                self.acknowledge(log, &token).await?;
                retry.succeeded("source");
            }
            Ok::<_, Error>(())
        };
        tokio::try_join!(biased; reading, writing)?.0
    }

    /// Shows readers what earlier writers left, once that is synced. Returns the length of a torn end.
    async fn recover(&self) -> Result<u64> {
        let store = &*self.journal.settings.store;
        let (index, last_segment) = Index::load(store).await?;
        if let Some(last) = index.segments.back() {
            store.take_over(last.first, last_segment.intact).await?;
            if last_segment.torn_bytes > 0 {
                tracing::info!(
                    "{}: the last write was interrupted, so the source sends it again",
                    store.path(last.first)
                );
            }
        }
        self.journal.state.send_modify(|state| state.index = index);
        Ok(last_segment.torn_bytes)
    }

    /// Starts a segment if the tables have changed or the last one is torn, and stores where the stream began.
    async fn begin(&self, tables: &[Arc<TableSpec>], token: &str, torn_bytes: u64) -> Result<()> {
        let (manifest, end, is_within_transaction) = {
            let index = &self.journal.state.borrow().index;
            let names = || tables.iter().map(|table| &table.name);
            let note = |name: &String| Some((name.clone(), index.manifest.notes.get(name)?.clone()));
            let manifest = Manifest {
                id: match index.segments.is_empty() {
                    true => format!("{:016x}", fastrand::u64(..)),
                    false => index.manifest.id.clone(),
                },
                tables: names().map(|name| (name.clone(), index.since(name))).collect(),
                notes: names().filter_map(note).collect(),
                quiet_from: names().map(|name| (name.clone(), index.quiet_from(name))).collect(),
            };
            if manifest == index.manifest && torn_bytes == 0 && index.resume_token.as_deref() == Some(token) {
                return Ok(());
            }
            (manifest, index.end, index.is_within_transaction)
        };
        // If it was a failing disk that spoiled the last frame, a sink may have read it. Its offsets, which are fewer
        // than its bytes, are not used again, or that sink would pass over other records.
        let header = Header {
            version: FORMAT.version,
            offsets: end..end + 1 + torn_bytes,
            resume_token: token.to_owned(),
            made_at_ms: None,
            transaction_ends: Vec::new(),
            is_within_transaction,
            manifest: Some(manifest),
            steps: Vec::new(),
        };
        self.write(Frame { header, data: &[] }).await
    }

    async fn read(&self, mut stream: Box<dyn EntryStream>, sender: mpsc::UnboundedSender<Waiting>) -> Result<()> {
        let buffer = Arc::new(Semaphore::new(self.journal.settings.segment_bytes));
        while let Some(entry) = stream.next().await? {
            let token = stream.resume_token();
            let bytes = (size_of_entry(&entry) + token.len()).min(self.journal.settings.segment_bytes);
            let room = buffer.clone().acquire_many_owned(bytes as u32).await.map_err(Error::internal)?;
            sender.send((entry, token, room)).map_err(Error::internal)?;
        }
        Ok(())
    }

    async fn more_tables_than(&self, count: usize) {
        while self.run.tables().len() == count {
            sleep(NEW_TABLES_PERIOD).await;
        }
    }

    /// Takes all that waits, so that one sync serves it. Returns `None` once the read has ended.
    async fn gather(&self, receiver: &mut mpsc::UnboundedReceiver<Waiting>) -> Option<Vec<Waiting>> {
        let mut entries = Vec::new();
        receiver.recv_many(&mut entries, usize::MAX).await;
        let bytes: usize = entries.iter().map(|(.., room)| room.num_permits()).sum();
        if !self.journal.settings.store.can_append()
            && bytes < self.journal.settings.segment_bytes / 4
            && !receiver.is_closed()
        {
            sleep(LINGER).await;
            entries.extend(std::iter::from_fn(|| receiver.try_recv().ok()));
        }
        Some(entries).filter(|entries| !entries.is_empty())
    }

    /// Returns the token that may now be acknowledged.
    async fn write_entries(&self, tables: &[Arc<JobTable>], entries: Vec<Waiting>) -> Result<String> {
        let (first, mut is_within_transaction) = {
            let index = &self.journal.state.borrow().index;
            (index.end, index.is_within_transaction)
        };
        let table = |id: usize| tables.get(id).ok_or_else(|| Error::internal("the source sent an unknown table"));
        let made_at = entries.iter().find_map(|(entry, ..)| entry.made_at);
        let mut encoder = Encoder { next_offset: first, ..Encoder::default() };
        let mut transaction_ends = Vec::new();
        let mut notes = BTreeMap::new();
        let mut stopped = Vec::new();
        let mut last_token = String::new();
        for (entry, token, _room) in entries {
            let start = encoder.next_offset;
            for (id, step) in entry.steps {
                if let Step::Stop { .. } = step {
                    stopped.push(table(id)?.spec.name.clone());
                }
                encoder.push(table(id)?, step)?;
            }
            for (id, note) in entry.notes {
                notes.insert(table(id)?.spec.name.clone(), note);
            }
            if !entry.is_within_transaction && (is_within_transaction || encoder.next_offset > start) {
                // An end that comes without steps takes an offset, or no event would bring it to the lanes.
                encoder.next_offset = encoder.next_offset.max(start + 1);
                transaction_ends.push(encoder.next_offset);
            }
            is_within_transaction = entry.is_within_transaction;
            last_token = token;
        }
        transaction_ends.pop_if(|_| !is_within_transaction);
        let header = Header {
            version: FORMAT.version,
            // A frame that only moves the token takes an offset too, since a segment may be named after it.
            offsets: first..encoder.next_offset.max(first + 1),
            resume_token: last_token.clone(),
            made_at_ms: made_at.map(|time| time.as_millisecond()),
            transaction_ends,
            is_within_transaction,
            manifest: self.next_manifest(notes),
            steps: encoder.steps,
        };
        self.write(Frame { header, data: &encoder.data }).await?;
        if !stopped.is_empty() {
            self.journal.state.send_modify(|state| state.stopped.extend(stopped));
        }
        Ok(last_token)
    }

    /// Returns a manifest if the next frame must start a segment: the last one is full, or one of `notes` is new.
    fn next_manifest(&self, notes: BTreeMap<String, String>) -> Option<Manifest> {
        let settings = &self.journal.settings;
        let index = &self.journal.state.borrow().index;
        let has_room = |last: &Segment| settings.store.can_append() && last.bytes < settings.segment_bytes as u64;
        let are_known = notes.iter().all(|(table, note)| index.manifest.notes.get(table) == Some(note));
        if are_known && index.segments.back().is_some_and(has_room) {
            return None;
        }
        let mut manifest = index.manifest.clone();
        manifest.notes.extend(notes);
        Some(manifest)
    }

    /// Makes a frame durable, and then shows it to readers. A frame with a manifest starts a segment.
    async fn write(&self, frame: Frame<'_>) -> Result<()> {
        let bytes = frame.encode()?;
        let length = bytes.len() as u64;
        let mut header = frame.header;
        let manifest = header.manifest.take();
        let last = self.journal.state.borrow().index.segments.back().copied();
        match last.filter(|_| manifest.is_none()) {
            Some(last) => self.journal.settings.store.append(last, bytes).await?,
            None => self.journal.settings.store.create(header.offsets.start, bytes).await?,
        }
        self.journal.state.send_modify(|state| {
            let index = &mut state.index;
            if let Some(manifest) = manifest {
                index.manifest = manifest;
                index.segments.push_back(Segment { first: header.offsets.start, bytes: length });
            } else if let Some(last) = index.segments.back_mut() {
                last.bytes += length;
            }
            index.pass(&header);
        });
        Ok(())
    }

    /// A job that stops need not wait for the source, since the next run acknowledges the token again.
    async fn acknowledge(&self, log: &dyn ReadOnceLog, token: &str) -> Result<()> {
        self.stop.run_until_cancelled(log.acknowledge(token)).await.unwrap_or(Ok(()))
    }
}

fn size_of_entry(entry: &Entry) -> usize {
    let of_step = |(_, step): &(_, Step)| match step {
        Step::Rows(batch) => batch.size_bytes(),
        _ => OVERHEAD_BYTES,
    };
    let note_bytes: usize = entry.notes.iter().map(|(_, note)| note.len()).sum();
    OVERHEAD_BYTES + note_bytes + entry.steps.iter().map(of_step).sum::<usize>()
}
