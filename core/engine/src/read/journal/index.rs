//! What a journal holds, as found in its files.

use std::collections::VecDeque;

use anabranch_api::{Cursor, Error, Phase, Position, Result};
use anabranch_storage::{Segment, SegmentStore};

use super::{
    frame::{self, Header, Manifest},
    steps::split,
};

/// Empty if there is no journal yet.
#[derive(Debug, Default)]
pub(super) struct Index {
    /// Oldest first.
    pub(super) segments: VecDeque<Segment>,
    /// The offset that the next frame begins at.
    pub(super) end: u64,
    pub(super) manifest: Manifest,
    /// The source's place after the last frame.
    pub(super) resume_token: Option<String>,
    pub(super) is_within_transaction: bool,
}

/// The last segment, as it was read.
#[derive(Default)]
pub(super) struct LastSegment {
    /// Its whole frames.
    pub(super) intact: Vec<u8>,
    /// How much an interrupted write has left after them.
    pub(super) torn_bytes: u64,
}

impl Index {
    /// Reads only the last segment, and writes nothing.
    pub(super) async fn load(store: &dyn SegmentStore) -> Result<(Self, LastSegment)> {
        let mut segments = store.list().await?;
        segments.sort_by_key(|segment| segment.first);
        let Some(last) = segments.last_mut() else { return Ok(Default::default()) };
        let path = store.path(last.first);
        let mut bytes = store.read(last.first, 0..last.bytes).await?;
        let (frames, torn) = frame::decode(&path, &bytes)?;
        // A crash can tear only the last frame, and never the first, with which the segment was created.
        let manifest = frames.first().and_then(|frame| frame.header.manifest.clone());
        let (Some(mut manifest), false) = (manifest, frame::holds_a_frame(torn)) else {
            return Err(damaged(&path, (bytes.len() - torn.len()) as u64));
        };
        for table in manifest.tables.keys() {
            manifest.quiet_from.entry(table.clone()).or_insert(last.first);
        }
        let torn_bytes = torn.len() as u64;
        last.bytes -= torn_bytes;
        let intact_bytes = last.bytes as usize;
        let mut index = Self { segments: segments.into(), manifest, ..Self::default() };
        frames.iter().for_each(|frame| index.pass(&frame.header));
        bytes.truncate(intact_bytes);
        Ok((index, LastSegment { intact: bytes, torn_bytes }))
    }

    /// Moves the end past a frame.
    pub(super) fn pass(&mut self, frame: &Header) {
        let ends = frame.steps.iter().skip(1).map(|next| next.offset).chain([frame.offsets.end]);
        for (step, end) in frame.steps.iter().zip(ends) {
            if let Some(quiet_from) = self.manifest.quiet_from.get_mut(&step.table) {
                *quiet_from = end;
            }
        }
        self.end = frame.offsets.end;
        self.resume_token = Some(frame.resume_token.clone());
        self.is_within_transaction = frame.is_within_transaction;
    }

    /// The offset from which the journal has no step of the table.
    pub(super) fn quiet_from(&self, table: &str) -> u64 {
        self.manifest.quiet_from.get(table).copied().unwrap_or(self.end)
    }

    /// The oldest offset that has not been deleted.
    pub(super) fn first(&self) -> u64 {
        self.segments.front().map_or(self.end, |segment| segment.first)
    }

    /// The offset from which the table's changes have been written. For an unknown table, that is still to come.
    pub(super) fn since(&self, table: &str) -> u64 {
        self.manifest.tables.get(table).copied().unwrap_or(self.end)
    }

    /// The offset from which all of the table's changes can still be read.
    pub(super) fn earliest(&self, table: &str) -> u64 {
        self.first().max(self.since(table))
    }

    /// The segment that holds `offset`, and the offset at which that segment ends.
    pub(super) fn segment_at(&self, offset: u64) -> Option<(Segment, u64)> {
        let next = self.segments.partition_point(|segment| segment.first <= offset);
        let end = self.segments.get(next).map_or(self.end, |segment| segment.first);
        Some((self.segments[next.checked_sub(1)?], end)).filter(|_| offset < end)
    }

    pub(super) fn cursor(&self, offset: u64) -> Cursor {
        Cursor { offset, resume: Some(self.manifest.id.clone()) }
    }

    /// It has no cursor if there is no journal yet.
    pub(super) fn position(&self, offset: u64) -> Position {
        Position::new(None, self.segments.back().map(|_| (split(), self.cursor(offset))))
    }
}

/// Where a sink reads the journal next. One that is taking a snapshot has noted that place beforehand.
pub(super) fn cursor_in(position: &Position) -> Option<&Cursor> {
    match &position.phase {
        Phase::Snapshot { log_start } => log_start.get(&split()),
        _ => position.cursors.get(&split()),
    }
}

pub(super) fn damaged(path: &str, byte: u64) -> Error {
    Error::failed(format!("the journal's file {path} is damaged at byte {byte}, or the file after it is missing"))
        .with_hint(
            "restore it from a backup, or delete it and all older files in its folder; a sink that still needs them \
             then takes a new snapshot if the source has one, and otherwise stops and says how to go on",
        )
}
