//! Decides how many files a flush encodes at once.
//!
//! Encoding is about half of a job's work, so it uses spare cores even if only one file is to be stored at a time.

use super::gather::Gatherer;
use crate::permits;

/// About what the meta columns add to a row.
const META_BYTES: usize = 160;
/// A row is held as it was gathered, in a page, compressed, and in the part that is being stored.
const COPIES: usize = 4;
/// What a file of any size takes, beside its largest row: a batch, its pages and a part.
const STREAMING_BYTES: usize = 8 << 20;
/// Less than this is not worth another thread.
const LEAST_SHARED_BYTES: usize = 1 << 20;
/// However many tables share the memory, each may store small files at once. Only a few tables write at a time.
const LEAST_MEMORY_BYTES: usize = 4 << 20;

/// `file_rows` has the number of rows of each file.
pub(super) fn count(gatherer: &Gatherer<'_>, file_rows: &[usize], flush_tasks: u32, memory_bytes: usize) -> usize {
    let sizes = gatherer.buffer.iter().flat_map(|batch| &batch.row_bytes);
    let largest_row = sizes.max().map_or(0, |&bytes| bytes as usize) + META_BYTES;
    // The values that fill in unchanged ones may have any size.
    let cores = if gatherer.patches.is_empty() { permits::cores() } else { 1 };
    that_fit(file_rows, largest_row, flush_tasks as usize, cores, memory_bytes)
}

fn that_fit(file_rows: &[usize], largest_row: usize, flush_tasks: usize, cores: usize, memory_bytes: usize) -> usize {
    let worthwhile = largest_row * file_rows.iter().sum::<usize>() / LEAST_SHARED_BYTES;
    let wanted = flush_tasks.max(cores.min(worthwhile));
    let largest_file = largest_row * file_rows.iter().max().map_or(1, |&rows| rows.max(1));
    let bytes_per_file = (COPIES * largest_file).min(STREAMING_BYTES + COPIES * largest_row);
    let fitting = memory_bytes.max(LEAST_MEMORY_BYTES) / bytes_per_file;
    wanted.min(fitting).min(file_rows.len()).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_and_tasks_are_used_as_far_as_the_memory_and_the_work_allow() {
        let on_four_cores =
            |rows, row_bytes, tasks, megabytes: usize| that_fit(&[rows; 40], row_bytes, tasks, 4, megabytes << 20);
        assert_eq!([20, 200].map(|megabytes| on_four_cores(50_000, 300, 1, megabytes)), [2, 4]);
        assert_eq!([1, 30].map(|tasks| on_four_cores(10, 300, tasks, 0)), [1, 30]);
        assert_eq!([1, 30].map(|tasks| on_four_cores(1, 20 << 20, tasks, 20)), [1, 1]);
    }
}
