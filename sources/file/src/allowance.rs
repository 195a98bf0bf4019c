//! The memory that the source takes beside the engine's shares: for knowing its files, and for Parquet's pages.
//!
//! A sink that falls behind reads on its own, so each sink has an equal part, and one read must fit that.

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
/// A file that was ever loaded has cursors in the read and in the sink.
const REMEMBERED_BYTES: usize = 500;
/// How often the read and the sink hold a large row.
pub(crate) const ROW_COPIES: usize = 6;

#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub(crate) bytes: usize,
    sinks: usize,
}

impl Allowance {
    pub(crate) fn of(job: &SourceContext<'_>) -> Self {
        let beside_program = job.memory_limit_bytes.saturating_sub(PROGRAM_MB * MB) / 3 * 2;
        let sinks = job.sinks.max(1);
        Self { bytes: beside_program.min(job.memory_limit_bytes / PARTS_OF_LIMIT) / sinks, sinks }
    }

    pub(crate) fn for_listed_file(path: &str) -> usize {
        LISTED_BYTES + LISTED_PATH_COPIES * path.len()
    }

    pub(crate) fn for_remembered_file(path: &str) -> usize {
        REMEMBERED_BYTES + path.len()
    }

    /// Refuses files that take `bytes`. `files` says how many there are, and where.
    pub(crate) fn check_files(self, bytes: usize, files: impl FnOnce() -> String) -> Result<()> {
        if bytes <= self.bytes {
            return Ok(());
        }
        // More files will come, and the pages of one must fit beside them.
        let hint = self.raise_for(bytes + bytes / 8);
        Err(Error::failed(format!("{}, which do not fit `memory-limit`", files())).with_hint(hint))
    }

    /// The refusal of a Parquet file. The files that the source knows take `taken_bytes` beside it.
    pub(crate) fn pages_too_large(self, path: &str, footprint: &Footprint, taken_bytes: usize) -> Error {
        let Footprint { bytes, column, page_bytes } = footprint;
        let cause = format!(
            "{path} takes {} MB to read, which does not fit `memory-limit`: a page of each column is held at once, and \
         column `{column}` has one of {} MB",
            bytes.div_ceil(MB),
            page_bytes.div_ceil(MB),
        );
        let raise = self.raise_for(bytes + taken_bytes);
        Error::failed(cause).with_hint(format!("{raise}, or write the file with smaller pages or row groups"))
    }

    fn raise_for(self, bytes: usize) -> String {
        let mb = (bytes * self.sinks).div_ceil(MB);
        let needed_mb = (PARTS_OF_LIMIT * mb).max(PROGRAM_MB + mb.div_ceil(2) * 3);
        format!("set `memory-limit` to {needed_mb}mb or more")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sinks_divide_the_allowance_and_a_refusal_names_a_limit_for_all_of_them() {
        let at = |limit_mb: usize, sinks| {
            Allowance::of(&SourceContext {
                job_name: "",
                group: None,
                tables: &[],
                memory_limit_bytes: limit_mb * MB,
                sinks,
                state_folder: None,
            })
        };
        assert_eq!([1, 2].map(|sinks| at(256, sinks).bytes / MB), [128, 64]);
        assert_eq!(at(256, 3).raise_for(100 * MB), "set `memory-limit` to 600mb or more");
        assert_eq!(at(600, 3).bytes, 100 * MB);
    }
}
