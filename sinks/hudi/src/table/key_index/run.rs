//! One file of the index: pages of sorted entries, and then a summary.
//!
//! Hashes are spread evenly, so a hash's page follows from its value. A look-up therefore holds nothing in memory, and
//! reads one page. The pages have spare room, and entries that still do not fit go on to the next.

use std::ops::Range;

use anabranch_api::{Error, Result, envelope::Envelope};
use anabranch_client_hudi::parallel;
use anabranch_storage::{Storage, Upload, join};
use serde::{Deserialize, Serialize};

use super::{
    FOLDER,
    entry::{Entry, Hash},
    page::{self, Page},
    partitions::Partition,
};

const ENVELOPE: Envelope = Envelope::new(1);
const TITLE: &str = "anabranch key index";
/// The average number of entries on a page, at which about one page in a hundred overflows.
const ENTRIES_PER_PAGE: u64 = 460;

/// How a commit names a run.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RunFile {
    pub(super) name: String,
    pages: u64,
}

#[derive(Serialize, Deserialize)]
struct Summary {
    number: u64,
    home_pages: u64,
    entries: u64,
    partitions: Vec<Partition>,
}

pub(super) struct Run {
    pub(super) file: RunFile,
    pub(super) size: u64,
    /// Counts the runs that the index has written.
    pub(super) number: u64,
    pub(super) entries: u64,
    /// The pages over which the hashes are spread. Any further ones hold only what has overflowed.
    home_pages: u64,
}

/// How the pages of a look-up are fetched.
#[derive(Clone, Copy)]
struct Fetching {
    /// Up to this many unwanted pages are read to save a request.
    gap: u64,
    most_pages: u64,
    tasks: u32,
}

impl Fetching {
    fn new(storage: &Storage, memory_bytes: usize) -> Self {
        let is_near = storage.location().on_disk().is_some();
        let (gap, most_pages, tasks) = if is_near { (4, 64, 1) } else { (128, 1024, 4) };
        let fitting = memory_bytes / page::BYTES / tasks as usize;
        Self { gap, most_pages: (fitting as u64).clamp(1, most_pages), tasks }
    }
}

impl Run {
    /// Also returns the partitions whose state it has. Returns `None` if the file is damaged.
    pub(super) fn open(storage: &Storage, file: RunFile, size: u64) -> Result<Option<(Self, Vec<Partition>)>> {
        let start = file.pages.saturating_mul(page::BYTES as u64);
        let bytes = storage.get_range(&join(FOLDER, &file.name), start..size)?;
        let json = ENVELOPE.unseal_bytes(&file.name, TITLE, &bytes).ok();
        let summary = json.and_then(|json| serde_json::from_slice(json).ok());
        let Some(Summary { number, home_pages, entries, partitions }) = summary else { return Ok(None) };
        Ok((home_pages <= file.pages).then_some((Self { file, size, number, entries, home_pages }, partitions)))
    }

    pub(super) fn path(&self) -> String {
        join(FOLDER, &self.file.name)
    }

    /// The entries that have the `wanted` hashes, each with the tag of its hash. `wanted` is sorted.
    pub(super) fn find(
        &self,
        storage: &Storage,
        wanted: &[(Hash, u32)],
        memory_bytes: usize,
    ) -> Result<impl Iterator<Item = (u32, Entry)> + use<>> {
        let Fetching { gap, most_pages, tasks } = Fetching::new(storage, memory_bytes);
        let mut spans: Vec<(Range<u64>, Range<usize>)> = Vec::new();
        for (index, (hash, _)) in wanted.iter().enumerate().filter(|_| self.entries > 0) {
            let home = hash.page(self.home_pages);
            match spans.last_mut() {
                Some((pages, hashes)) if home <= pages.end + gap && home < pages.start + most_pages => {
                    pages.end = home + 1;
                    hashes.end = index + 1;
                }
                _ => spans.push((home..home + 1, index..index + 1)),
            }
        }
        let found = parallel::map(spans, tasks, |(pages, hashes)| self.find_in(storage, pages, &wanted[hashes]))?;
        Ok(found.into_iter().flatten())
    }

    /// `pages` has the home page of each wanted hash.
    fn find_in(&self, storage: &Storage, pages: Range<u64>, wanted: &[(Hash, u32)]) -> Result<Vec<(u32, Entry)>> {
        let bytes = self.fetch(storage, pages.clone())?;
        let fetched = |number: u64| bytes.chunks(page::BYTES).nth((number - pages.start) as usize);
        let mut found = Vec::new();
        for on_one_page in wanted.chunk_by(|a, b| a.0.page(self.home_pages) == b.0.page(self.home_pages)) {
            let mut open = on_one_page;
            let mut number = open[0].0.page(self.home_pages);
            while !open.is_empty() && number < self.file.pages {
                let further;
                let bytes = match fetched(number) {
                    Some(bytes) => bytes,
                    None => {
                        further = self.fetch(storage, number..number + 1)?;
                        &further
                    }
                };
                let page = self.decode(storage, number, bytes)?;
                for &(hash, tag) in open {
                    found.extend(page.with_hash(hash).map(|entry| (tag, entry)));
                }
                open = &open[open.partition_point(|&(hash, _)| !page.overflows(hash))..];
                number += 1;
            }
        }
        Ok(found)
    }

    /// Visits the entries of up to `count` pages from `first` on. Returns false if there are no such pages.
    pub(super) fn scan(&self, storage: &Storage, first: u64, count: u64, mut visit: impl FnMut(Entry)) -> Result<bool> {
        let bytes = self.fetch(storage, first..self.file.pages.min(first + count))?;
        for (number, bytes) in (first..).zip(bytes.chunks(page::BYTES)) {
            self.decode(storage, number, bytes)?.entries().for_each(&mut visit);
        }
        Ok(!bytes.is_empty())
    }

    fn fetch(&self, storage: &Storage, pages: Range<u64>) -> Result<Vec<u8>> {
        let bytes = pages.start * page::BYTES as u64..pages.end * page::BYTES as u64;
        storage.get_range(&self.path(), bytes).map(Vec::from)
    }

    /// A damaged run is deleted. The writer that the engine opens next then misses it, and builds a new index.
    fn decode<'a>(&self, storage: &Storage, number: u64, bytes: &'a [u8]) -> Result<Page<'a>> {
        if let Some(page) = Page::decode(number, bytes) {
            return Ok(page);
        }
        storage.delete(&self.path())?;
        let path = storage.full_path(&self.path());
        Err(Error::unavailable(format!("page {number} of {path} is damaged, so the commit starts again without it")))
    }
}

/// Writes a run from entries in rising order.
pub(super) struct RunWriter {
    upload: Upload,
    run: Run,
    page: Vec<Entry>,
}

impl RunWriter {
    pub(super) fn new(storage: &Storage, instant: &str, number: u64, most_entries: u64) -> Self {
        let file = RunFile { name: format!("{instant}-{number}.keys"), pages: 0 };
        let run = Run { file, size: 0, number, entries: 0, home_pages: most_entries.div_ceil(ENTRIES_PER_PAGE) };
        Self { upload: storage.upload(&run.path()), run, page: Vec::with_capacity(page::CAPACITY) }
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry) -> Result<()> {
        while self.page.len() == page::CAPACITY || self.run.file.pages < entry.hash().page(self.run.home_pages) {
            self.end_page()?;
        }
        self.page.push(entry);
        Ok(())
    }

    fn end_page(&mut self) -> Result<()> {
        self.upload.append(&page::encode(self.run.file.pages, &self.page))?;
        self.run.file.pages += 1;
        self.run.entries += self.page.len() as u64;
        self.page.clear();
        Ok(())
    }

    pub(super) fn finish(mut self, partitions: Vec<Partition>) -> Result<Run> {
        while !self.page.is_empty() || self.run.file.pages < self.run.home_pages {
            self.end_page()?;
        }
        let Run { number, home_pages, entries, .. } = self.run;
        let json = serde_json::to_vec(&Summary { number, home_pages, entries, partitions }).map_err(Error::internal)?;
        self.upload.append(&ENVELOPE.seal_bytes(TITLE, &json))?;
        Ok(Run { size: self.upload.finish()?, ..self.run })
    }
}

#[cfg(test)]
mod tests {
    use anabranch_api::blocking;

    use super::*;

    #[tokio::test]
    async fn entries_that_overflow_their_pages_are_found() {
        let storage = Storage::in_memory("overflow");
        let check = move || {
            let hashes = Vec::from_iter((0..2000).map(|key| Hash::of(&key.to_string())));
            // Two keys that have been in very many partitions, one of them on the last page.
            let crowded = [hashes[0], *hashes.iter().max().unwrap()];
            let slots = |hash: Hash| 0..if crowded.contains(&hash) { 1500 } else { 1 };
            let mut wanted = Vec::from_iter(hashes.iter().copied().zip(0..));
            wanted.sort_unstable();
            let entries_of = |&(hash, tag): &(Hash, u32)| slots(hash).map(move |slot| (tag, Entry::new(hash, slot)));
            let expected = Vec::from_iter(wanted.iter().flat_map(entries_of));
            let mut writer = RunWriter::new(&storage, "1", 0, expected.len() as u64);
            expected.iter().try_for_each(|&(_, entry)| writer.push(entry))?;
            let run = writer.finish(Vec::new())?;
            assert!(run.file.pages > run.home_pages);
            for memory_bytes in [0, 1 << 20] {
                let mut found = Vec::from_iter(run.find(&storage, &wanted, memory_bytes)?);
                found.sort_unstable_by_key(|&(_, entry)| entry);
                assert!(found == expected);
            }
            Ok(())
        };
        blocking(check).await.unwrap();
    }
}
