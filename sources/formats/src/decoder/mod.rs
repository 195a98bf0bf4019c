//! Decodes the messages of one table, and decides what becomes of those that it cannot.

mod found;
mod guess;
mod home;
mod infer;
mod metadata;
mod pass;
mod row_sources;
mod statements;

use std::sync::{Arc, Mutex, Once, OnceLock};

use anabranch_api::{
    Error, ErrorKind, Position, ReadRequest, RecordId, Split, Step, TableRead, TableSpec, lock, order::Timing,
};

pub(crate) use self::pass::{NewReader, Pass, Reader};
use self::{found::Found, home::Home, metadata::Metadata};
use crate::{
    Chunk, Decoding, Message, Route,
    columns::Layout,
    entry_of,
    fault::{Fault, Kind},
    routing::merges_by_pattern,
    stamps::ChunkStamps,
};

/// Streams alternate between few schemas, as around a schema change.
const CACHED_SCHEMAS: usize = 8;
/// Stands for the schema of a layout that has only key columns. It is neither JSON nor a schema's id.
const KEY_ALONE: &[u8] = b"\xff";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inference {
    Allowed,
    Forbidden,
}

/// One table's share of a chunk.
pub(crate) struct Routed<'a> {
    pub(crate) from: u64,
    pub(crate) messages: Vec<Message<'a>>,
    /// The offset and the error of each message that routing has refused, in order.
    refusals: Vec<(u64, Error)>,
}

impl<'a> Routed<'a> {
    pub(crate) fn new(from: u64) -> Self {
        Self { from, messages: Vec::new(), refusals: Vec::new() }
    }

    #[inline]
    pub(crate) fn push(&mut self, message: Message<'a>) {
        if message.offset >= self.from {
            self.messages.push(message);
        }
    }

    pub(crate) fn refuse(&mut self, message: Message<'a>, error: Error) {
        self.refusals.push((message.offset, error));
        self.push(Message { refusal: Some(b""), ..message });
    }

    fn refusal(&self, offset: u64) -> Option<Error> {
        let index = self.refusals.binary_search_by_key(&offset, |(offset, _)| *offset).ok()?;
        Some(self.refusals[index].1.clone())
    }
}

/// Decodes the messages of one table. Several threads may use it at once.
pub(crate) struct Decoder {
    decoding: Arc<Decoding>,
    new_reader: NewReader,
    /// The table, whose key is reduced to the columns that the messages themselves must hold.
    table: Arc<TableSpec>,
    metadata: Metadata,
    from: Position,
    furthest: Position,
    sets_aside: bool,
    layouts: Mutex<Layouts>,
    found: Found,
    home: Home,
    /// The single source table that is taken from streams which mix tables, once it is known.
    pub(crate) source_table: Arc<OnceLock<String>>,
    stray_warning: Once,
}

struct Layouts {
    /// The layout for messages without a schema. Its columns are only ever added or widened.
    inferred: Arc<Layout>,
    /// The layouts of the schemas that messages have stated, the newest first.
    stated: Vec<Arc<Layout>>,
}

impl Decoder {
    pub(crate) fn new(
        decoding: &Arc<Decoding>,
        new_reader: NewReader,
        request: &ReadRequest,
        read: &TableRead,
        entries: &[Arc<TableSpec>],
    ) -> Self {
        let mut table = TableSpec::clone(&request.specs[read.id]);
        // By changing `from`, the user has said that the table has another source.
        let source_table = read.from.source_table.clone().filter(|name| table.is_fed_by(name));
        let source_table = Arc::new(source_table.map(OnceLock::from).unwrap_or_default());
        let found = entry_of(entries, &table).map(|entry| Found::new(&table, entry, read, &source_table));
        let metadata = Metadata::new(&table);
        let home = Home::new(&table);
        table.key.retain(|column| read.needs_key && !table.metadata.contains_key(column));
        table.columns.retain(|column, _| !table.metadata.contains_key(column));
        let table = Arc::new(table);
        let inferred = Arc::new(infer::known_layout(&table, decoding.format, read.known_schema.as_deref()));
        Self {
            decoding: decoding.clone(),
            new_reader,
            table,
            metadata,
            home,
            from: read.from.clone(),
            furthest: read.furthest.clone(),
            sets_aside: request.sets_aside,
            layouts: Mutex::new(Layouts { inferred, stated: Vec::new() }),
            found: found.unwrap_or_default(),
            source_table,
            stray_warning: Once::new(),
        }
    }

    /// What the engine needs to put these messages of `chunk` in order with those of other splits.
    pub(crate) fn timing(&self, chunk: &Arc<Chunk>, messages: &[Message<'_>]) -> Option<Timing> {
        let horizon = chunk.horizon?;
        let has_one_shard = self.found.takes_one_shard(chunk);
        let is_displaced = !self.home.has_all(&self.decoding, chunk, messages, self.is_merged(chunk), has_one_shard);
        // A table that has a small share of a chunk must not keep all of it alive.
        let stamps = match is_displaced || messages.len() < chunk.len() / 8 {
            true => ChunkStamps::read(&self.decoding, messages),
            false => ChunkStamps::Unread(self.decoding.clone(), chunk.clone()),
        };
        let times = messages.iter().map(|message| (message.offset, message.time())).collect();
        let key_forms = self.home.key_forms(&self.decoding, chunk, messages);
        Some(Timing { horizon, times, is_displaced, key_forms, stamps: Arc::new(stamps) })
    }

    /// [`Self::source_table`], if streams such as the chunk's are held to it. A position still names one after the user
    /// has stated a key in order to let others in.
    pub(crate) fn bound_table(&self, chunk: &Chunk) -> Option<&String> {
        self.source_table.get().filter(|_| matches!(chunk.route, Route::ByMessage(_)) || self.found.takes_one_table())
    }

    /// The one shard of [`Self::source_table`] that it takes, if the messages mark theirs.
    pub(crate) fn source_shard(&self) -> Option<String> {
        self.found.shard.get().cloned()
    }

    pub(crate) fn merges_by_pattern(&self) -> bool {
        merges_by_pattern(&self.table)
    }

    /// Whether the table takes the rows of several topics or source tables from streams such as the chunk's.
    fn is_merged(&self, chunk: &Chunk) -> bool {
        chunk.is_merged || (matches!(chunk.route, Route::ByMessage(_)) && self.merges_by_pattern())
    }

    pub(crate) fn start(&self, split: &Split) -> u64 {
        self.from.offset(split).unwrap_or(0)
    }

    /// Returns the steps up to an error that ends the read, and that error. `None` if inference is needed but
    /// forbidden.
    pub(crate) fn decode(
        &self,
        chunk: &Chunk,
        routed: &Routed<'_>,
        inference: Inference,
    ) -> Option<(Vec<Step>, Option<Error>)> {
        let mut steps = Vec::new();
        let mut rest = &routed.messages[..];
        let mut inferred = lock(&self.layouts).inferred.clone();
        if inference == Inference::Forbidden
            && (self.awaits_key_types(rest, &inferred) || self.found.awaits_first(chunk, rest))
        {
            return None;
        }
        let rehearse = |layout: &Arc<Layout>, message: &Message<'_>| Pass::rehearse(self, chunk, layout, message);
        // A fault leaves half a row in the columns, so the messages before it are decoded again.
        let mut good = rest.len();
        let mut pending: Option<Fault> = None;
        loop {
            let expected = if steps.is_empty() || pending.is_some() { good } else { 0 };
            match Pass::run(self, chunk, &inferred, &rest[..good], expected) {
                Ok(decoded) => steps.extend(decoded),
                Err((index, fault)) => {
                    if matches!(fault.kind(), Kind::NewColumn | Kind::Outgrown { .. })
                        && inference == Inference::Forbidden
                    {
                        return None;
                    }
                    let extended = match fault.kind() {
                        Kind::NewColumn => infer::extend(&inferred, &self.decoding, &rest[index..], &rehearse),
                        _ => Err(fault),
                    };
                    match extended {
                        Ok(layout) => inferred = self.remember(layout),
                        Err(fault) => (good, pending) = (index, Some(fault)),
                    }
                    continue;
                }
            }
            let Some(fault) = pending.take() else { return Some((steps, None)) };
            rest = &rest[good..];
            let widened = match fault.kind() {
                Kind::Outgrown { .. } => infer::widen(&inferred, &self.decoding, rest, &rehearse),
                _ => Err(fault),
            };
            if let Err(fault) = widened.map(|layout| inferred = self.remember(layout)) {
                let offset = rest[0].offset;
                let record = RecordId { split: chunk.split.clone(), offset };
                let fault = fault.without_hidden_value(&self.table.shape);
                let error = routed.refusal(offset).unwrap_or_else(|| fault.into_error(record));
                match error.kind() {
                    ErrorKind::BadRecord(_) if self.sets_aside => {
                        steps.push(Step::Bad { offset, cause: error.message().to_owned() });
                    }
                    ErrorKind::Blocked(_) => {
                        steps.push(Step::Stop { offset, error });
                        // The later records are needed only by a sink that is already past this one.
                        if self.furthest.offset(&chunk.split).is_none_or(|furthest| furthest <= offset) {
                            return Some((steps, None));
                        }
                    }
                    _ => return Some((steps, Some(error))),
                }
                rest = &rest[1..];
            }
            good = rest.len();
        }
    }

    /// Whether the messages must wait for earlier chunks. Tombstones take the types of their keys from those if the
    /// chunk has no rows, or if no row has supplied the types yet.
    fn awaits_key_types(&self, messages: &[Message<'_>], inferred: &Layout) -> bool {
        let is_tombstone = |message: &Message<'_>| message.value.is_none();
        lock(&self.layouts).stated.is_empty()
            && match inferred.missing_key {
                Some(_) => messages.iter().any(is_tombstone),
                None => !messages.is_empty() && messages.iter().all(is_tombstone),
            }
    }

    fn remember(&self, inferred: Arc<Layout>) -> Arc<Layout> {
        lock(&self.layouts).inferred = inferred.clone();
        inferred
    }

    fn stated_layout(
        &self,
        schema: &[u8],
        build: impl FnOnce() -> Result<Layout, Fault>,
    ) -> Result<Arc<Layout>, Fault> {
        if let Some(layout) = lock(&self.layouts).stated.iter().find(|layout| layout.stated_schema() == Some(schema)) {
            return Ok(layout.clone());
        }
        let layout = Arc::new(build()?);
        // A layout that lacks a key column is not cached, since the key of another message may supply it.
        if layout.missing_key.is_none() {
            let stated = &mut lock(&self.layouts).stated;
            stated.truncate(CACHED_SCHEMAS - 1);
            stated.insert(0, layout.clone());
        }
        Ok(layout)
    }

    /// The key columns of the newest stated schema.
    fn stated_key(&self) -> Option<Arc<Layout>> {
        let newest = lock(&self.layouts).stated.first()?.clone();
        let columns = newest.keys.iter().map(|&key| newest.columns[key].clone());
        Some(Arc::new(Layout::new(columns.collect(), &self.table, Some(KEY_ALONE))))
    }

    pub(crate) fn warn_of_stray(&self, topic: &str) {
        self.stray_warning.call_once(|| {
            let name = &self.table.name;
            tracing::warn!(
                "table {name}: it has a topic of its own, so events with its name in {topic} are passed over"
            );
        });
    }
}
