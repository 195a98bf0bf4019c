//! What the steps of one flush share. Each step adds its methods in a file of its own. A look-up takes the first steps
//! alone.

use anabranch_client_hudi::table::Table;

use super::{admit::Admitted, group_writer::CommitFiles, key_table::KeyTable};
use crate::settings::{Action, Settings};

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

impl<'a> Flush<'a> {
    pub(super) fn new(settings: &'a Settings, files: CommitFiles<'a>, buffer: &'a [Admitted], number: u64) -> Self {
        let table = files.table;
        let appends = settings.action == Action::Append;
        Self {
            settings,
            table,
            files,
            keys: KeyTable::new(buffer, appends, table.definition.key_per_partition),
            is_ordered: !appends && buffer.iter().any(|batch| !batch.ranks.is_empty()),
            partition_can_change: !table.definition.partition_identifies(),
            number,
        }
    }
}
