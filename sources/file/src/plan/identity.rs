//! Finds the split under which each file of a log has been read.
//!
//! A rotated file keeps its split, so a sink can go on in it under any name, and `verify` finds it again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anabranch_api::{Cursor, Position, Result, Split};
use jiff::SignedDuration;

use super::content::Checksums;
use crate::{
    bookmark, fingerprint,
    listing::{Age, Generation, Log},
};

/// Compressing a file may round its time down.
const TIME_SLACK: SignedDuration = SignedDuration::from_secs(2);

pub(super) type Known<'a> = (&'a Split, &'a Cursor);

/// The splits of one path that any record has been read from, oldest first.
pub(crate) fn splits_of<'a>(
    read: &'a Position,
    stream: &Arc<str>,
) -> impl DoubleEndedIterator<Item = Known<'a>> + use<'a> {
    let split = |partition| Split { stream: stream.clone(), partition };
    read.cursors.range(split(0)..=split(u32::MAX)).filter(|(_, cursor)| cursor.offset > 0)
}

#[derive(Clone, Copy)]
pub(super) enum Identity<'a> {
    /// It starts with the records before this cursor.
    Read(Known<'a>),
    /// It has grown, and its samples say that it starts with those records.
    Grown(Known<'a>),
    /// It would start with those records, but the last of them was read before it was completely written.
    Cut(Known<'a>),
    /// The next file starts with all of it, as after a copy that no truncation has followed yet.
    Copy,
    /// It has replaced what was read, and is shorter. It may be the same text being written again.
    Shorter,
    New,
}

pub(super) struct Matcher<'a> {
    log: &'a Log,
    read: &'a Position,
    /// The splits that no file has been matched with yet.
    free: Vec<Known<'a>>,
    /// One for each generation.
    pub(super) identities: Vec<Option<Identity<'a>>>,
}

impl<'a> Matcher<'a> {
    /// Matches the files that still have the size and time that they had when they were read to their end,
    /// unless a full check of them is owed.
    pub(super) fn new(log: &'a Log, read: &'a Position) -> Self {
        let free = Vec::from_iter(log.streams().iter().flat_map(|stream| splits_of(read, stream)));
        let versions = Vec::from_iter(log.generations.iter().map(|it| fingerprint::version(&it.file.info)));
        let mut by_version = BTreeMap::<&str, (Vec<Known<'a>>, usize)>::new();
        let checked = free.iter().filter(|(_, cursor)| !bookmark::is_unchecked(cursor));
        checked.for_each(|&known| by_version.entry(fingerprint::version_in(known.1)).or_default().0.push(known));
        versions.iter().for_each(|version| by_version.entry(version).or_default().1 += 1);
        let mut matcher = Self { log, read, free, identities: Vec::new() };
        for (generation, version) in log.generations.iter().zip(&versions) {
            // Small files that were written in the same moment differ only in their records.
            let found = match by_version.get(version.as_str()).map(|(cursors, files)| (&cursors[..], files)) {
                Some((&[known], 1)) if matcher.may_hold(generation, known.0) => Some(known),
                _ => None,
            };
            matcher.identities.push(found.map(Identity::Read));
        }
        let matched = matcher.identities.iter().filter_map(|identity| match identity {
            Some(Identity::Read((split, _))) => Some(*split),
            _ => None,
        });
        let matched = BTreeSet::from_iter(matched);
        matcher.free.retain(|(split, _)| !matched.contains(split));
        matcher
    }

    /// Matches the remaining files by the checksums of their records. Samples will do for the one at the index `grown`.
    pub(super) fn finish(mut self, checksums: &Checksums<'_>, grown: Option<usize>) -> Result<Vec<Identity<'a>>> {
        let mut identities = Vec::new();
        for index in 0..self.identities.len() {
            let identity = match self.identities[index] {
                Some(identity) => identity,
                None => self.by_content(index, checksums, grown == Some(index))?,
            };
            if let Identity::Read((split, _)) | Identity::Grown((split, _)) = identity {
                // Older splits are no longer candidates, since a newer file that repeats an older one's records is
                // still another file. The current file is the exception: it comes before others only by its time, which
                // a copy changes.
                let is_current = self.log.generations[index].age == Age::Current;
                let is_passed = |other: &Split| other == split || (!is_current && other.partition < split.partition);
                self.free.retain(|(other, _)| other.stream != split.stream || !is_passed(other));
            }
            identities.push(identity);
        }
        Ok(identities)
    }

    fn by_content(&self, index: usize, checksums: &Checksums<'_>, has_grown: bool) -> Result<Identity<'a>> {
        let generation @ Generation { file, age, is_named } = &self.log.generations[index];
        let is_possible = |&(split, cursor): &Known<'_>| {
            let is_too_old =
                fingerprint::time_in(cursor).is_some_and(|time| time.duration_since(file.info.modified) > TIME_SLACK);
            // A cursor without a fingerprint would agree with any file.
            let can_tell = cursor.resume.is_some() || split.stream == file.path;
            self.may_hold(generation, split) && can_tell && (*is_named || !is_too_old)
        };
        let candidates = Vec::from_iter(self.free.iter().copied().filter(is_possible));
        let has_own_split = matches!(age, Age::Dated(_)) && splits_of(self.read, &file.path).next().is_some();
        let newer = self.log.generations.get(index + 1);
        // While a file is being compressed both forms are there, and this one cannot be read to its end.
        if let Some(plain) = newer.filter(|newer| *newer.file.path == *generation.plain_path())
            && checksums.is_start_of(file, &plain.file).unwrap_or(true)
        {
            return Ok(Identity::Copy);
        }
        // A copy of a quiet log is much newer than the log, and is sorted after it. So it is compared with the log too.
        let base = self.log.generations[..index].first().filter(|first| first.age == Age::Current);
        if let Some(newer) = base.or(newer)
            && splits_of(self.read, &self.log.path).next().is_some()
            && (*is_named || !candidates.is_empty())
            && !has_own_split
            && checksums.is_start_of(file, &newer.file)?
        {
            return Ok(Identity::Copy);
        }
        let Some(&last) = candidates.last() else { return Ok(Identity::New) };
        for &known in candidates.iter().rev().filter(|_| has_grown) {
            if checksums.seems_to_hold(file, known.1)? {
                return Ok(Identity::Grown(known));
            }
        }
        let held = checksums.held(file.content()?, &Vec::from_iter(candidates.iter().map(|(_, cursor)| *cursor)))?;
        Ok(match held.furthest {
            Some(index) => Identity::Read(candidates[index]),
            None if checksums.was_cut_at(file, last.1)? => Identity::Cut(last),
            None if held.is_shorter && last.0.stream == file.path => Identity::Shorter,
            None => Identity::New,
        })
    }

    fn may_hold(&self, generation: &Generation, split: &Split) -> bool {
        let is_newest = || splits_of(self.read, &split.stream).next_back().is_some_and(|(newest, _)| newest == split);
        let is_own = split.stream == generation.file.path || *split.stream == *generation.plain_path();
        match generation.age {
            Age::Current => is_own && is_newest(),
            Age::Dated(_) => split.stream == self.log.path || (is_own && is_newest()),
            Age::Numbered(_) | Age::Suffixed => true,
        }
    }
}
