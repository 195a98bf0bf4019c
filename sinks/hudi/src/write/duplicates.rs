//! Finds the changes to keys that a base file has more than once.
//!
//! Hudi's readers apply a log record to one copy of its key, while ours apply it to all copies. All readers agree on
//! what a base file holds, so such a change is merged into a new base file.

use anabranch_api::{Error, Result};

use super::{file_groups::FileGroups, flush_context::Flush, group_writer::Changes};
use crate::table::duplicates::{self, Duplicates};

impl Flush<'_> {
    /// Whether `changes` touch a key that the file group's base file has more than once. The keys are read the first
    /// time, and again after each rewrite that this has caused.
    pub(super) fn changes_a_duplicate(
        &self,
        groups: &mut FileGroups,
        index: usize,
        changes: &Changes<'_>,
    ) -> Result<bool> {
        let duplicates = match groups.groups[index].duplicates.take() {
            Some(duplicates) => duplicates,
            None => self.find_duplicates(groups, index)?,
        };
        let upserted =
            changes.upserts.iter().map(|row| self.keys.buffer[row.batch as usize].keys.value(row.row as usize));
        let mut keys = upserted.chain(changes.deletes.iter().map(|(key, _)| *key));
        if !keys.any(|key| duplicates.contains(key)) {
            groups.groups[index].duplicates = Some(duplicates);
            return Ok(false);
        }
        if groups.is_shared {
            return Err(Error::failed(
                "a key that the table has more than once changes, so its file must be written again",
            )
            .with_hint("stop the workers, run the job with `--once`, and start them again"));
        }
        Ok(true)
    }

    fn find_duplicates(&self, groups: &FileGroups, index: usize) -> Result<Duplicates> {
        let group = &groups.groups[index];
        let base = duplicates::base_of(self.table, &self.files.snapshot.timeline, groups.path_of(group), &group.files)?;
        duplicates::find(base.as_ref(), self.files.schema, self.files.memory_bytes, groups.groups.len())
    }
}
