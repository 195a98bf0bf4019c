//! Merges runs and new entries into one run, in bounded memory.

use anabranch_api::Result;
use anabranch_storage::Storage;

use super::{
    entry::Entry,
    page,
    partitions::Partition,
    run::{Run, RunWriter},
};

const MOST_PAGES_PER_READ: usize = 512;
/// A round takes at most this many entries from each input, so that it stays in the processor's cache.
const ENTRIES_PER_ROUND: usize = 4096;

/// Sorted entries, of which a part is in memory.
struct Input<'a> {
    /// `None` once there is no more to read.
    run: Option<&'a Run>,
    next_page: u64,
    entries: Vec<Entry>,
    taken: usize,
}

impl Input<'_> {
    /// The next entries, which are empty only at the end. Void ones are left out.
    fn peek(&mut self, storage: &Storage, partitions: &[Partition], pages: u64) -> Result<&[Entry]> {
        while let Some(run) = self.run.filter(|_| self.taken == self.entries.len()) {
            self.entries.clear();
            self.taken = 0;
            let has_more = run.scan(storage, self.next_page, pages, |entry| {
                if partitions.get(entry.slot() as usize).is_some_and(|it| it.counts_in(run.number)) {
                    self.entries.push(entry);
                }
            })?;
            self.next_page += pages;
            self.run = has_more.then_some(run);
        }
        Ok(&self.entries[self.taken..self.entries.len().min(self.taken + ENTRIES_PER_ROUND)])
    }
}

/// `new` is sorted, and has no entry twice.
pub(super) fn run(
    storage: &Storage,
    runs: &[Run],
    new: Vec<Entry>,
    partitions: &[Partition],
    memory_bytes: usize,
    writer: &mut RunWriter,
) -> Result<()> {
    let pages = (memory_bytes / page::BYTES / (runs.len() + 1)).clamp(1, MOST_PAGES_PER_READ) as u64;
    let stored = runs.iter().map(|run| (Some(run), Vec::new()));
    let inputs = stored.chain([(None, new)]).map(|(run, entries)| Input { run, next_page: 0, entries, taken: 0 });
    let mut inputs: Vec<_> = inputs.collect();
    let mut round = Vec::new();
    loop {
        // No input has an entry up to this one beyond those that it shows.
        let mut ends = Vec::new();
        for input in &mut inputs {
            ends.extend(input.peek(storage, partitions, pages)?.last().copied());
        }
        let Some(end) = ends.into_iter().min() else { return Ok(()) };
        for input in &mut inputs {
            let entries = input.peek(storage, partitions, pages)?;
            let count = entries.partition_point(|&entry| entry <= end);
            round.extend_from_slice(&entries[..count]);
            input.taken += count;
        }
        // The stable sort makes use of the sorted parts.
        round.sort();
        round.dedup();
        round.drain(..).try_for_each(|entry| writer.push(entry))?;
    }
}
