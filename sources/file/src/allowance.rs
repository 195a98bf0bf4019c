//! The memory that the source takes beside the engine's shares: for knowing its files, and for Parquet's pages.

use anabranch_api::{Error, Result, SourceContext};
use anabranch_storage::Footprint;

const MB: usize = 1 << 20;
/// The source may take this part of `memory-limit`. The engine's shares leave that much of 1.25 times the limit.
const PARTS_OF_LIMIT: usize = 2;
/// A small limit goes mostly to the program, so the source takes at most two thirds of what it has over this.
const PROGRAM_MB: usize = 40;
/// A file that is there is in the listings of the read and of the lag, and in the plan.
const LISTED_BYTES: usize = 600;
const LISTED_PATH_COPIES: usize = 2;
/// A file that was ever loaded has a cursor in the read, and more for each sink.
const REMEMBERED_BYTES: usize = 200;
const REMEMBERED_BYTES_PER_SINK: usize = 300;
/// How often the source, and each sink, holds a large row.
const ROW_COPIES: usize = 3;

#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub(crate) bytes: usize,
    sinks: usize,
}

impl Allowance {
    pub(crate) fn of(job: &SourceContext<'_>) -> Self {
        let beside_program = job.memory_limit_bytes.saturating_sub(PROGRAM_MB * MB) / 3 * 2;
        Self { bytes: beside_program.min(job.memory_limit_bytes / PARTS_OF_LIMIT), sinks: job.sinks }
    }

    pub(crate) fn for_listed_file(path: &str) -> usize {
        LISTED_BYTES + LISTED_PATH_COPIES * path.len()
    }

    pub(crate) fn for_remembered_file(self, path: &str) -> usize {
        REMEMBERED_BYTES + self.sinks * REMEMBERED_BYTES_PER_SINK + path.len()
    }

    pub(crate) fn row_copies(self) -> usize {
        (1 + self.sinks) * ROW_COPIES
    }

    /// Refuses files that take `bytes`. `files` says how many there are, and where.
    pub(crate) fn check_files(self, bytes: usize, files: impl FnOnce() -> String) -> Result<()> {
        if bytes <= self.bytes {
            return Ok(());
        }
        // More files will come, and the pages of one must fit beside them.
        let hint = raise_for(bytes + bytes / 8);
        Err(Error::failed(format!("{}, which do not fit `memory-limit`", files())).with_hint(hint))
    }
}

/// The refusal of a Parquet file. The files that the source knows take `taken_bytes` beside it.
pub(crate) fn pages_too_large(path: &str, footprint: &Footprint, taken_bytes: usize) -> Error {
    let Footprint { bytes, column, page_bytes } = footprint;
    let cause = format!(
        "{path} takes {} MB to read, which does not fit `memory-limit`: a page of each column is held at once, and \
         column `{column}` has one of {} MB",
        bytes.div_ceil(MB),
        page_bytes.div_ceil(MB),
    );
    let raise = raise_for(bytes + taken_bytes);
    Error::failed(cause).with_hint(format!("{raise}, or write the file with smaller pages or row groups"))
}

fn raise_for(bytes: usize) -> String {
    let mb = bytes.div_ceil(MB);
    let needed_mb = (PARTS_OF_LIMIT * mb).max(PROGRAM_MB + mb.div_ceil(2) * 3);
    format!("set `memory-limit` to {needed_mb}mb or more")
}
