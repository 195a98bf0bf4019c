//! The commands that an operator runs on a table, outside a run. For those that write, the caller holds the job's lease.

mod exclusion_check;
mod replay;
mod sample;
mod scan;
mod seek;
mod writer;

pub(crate) use self::writer::CommandWriter;
pub use self::{
    exclusion_check::check_exclusions,
    replay::{Replayed, replay},
    sample::sample_columns,
    seek::seek,
};
