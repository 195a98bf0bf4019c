//! What the steps of one flush share. Each step adds its methods in a file of its own.

use anabranch_client_hudi::table::Table;

use super::{group_writer::CommitFiles, key_table::KeyTable};
use crate::settings::Settings;

pub(super) struct Flush<'a> {
    pub(super) settings: &'a Settings,
    pub(super) table: &'a Table,
    pub(super) files: CommitFiles<'a>,
    pub(super) keys: KeyTable<'a>,
    pub(super) is_ordered: bool,
    /// The partition columns are not part of the key, so a key's row may be in any partition.
    pub(super) partition_can_change: bool,
    /// Counts the flushes of this writer.
    pub(super) number: u64,
}
