//! The truncation check: whether a table still holds what its checkpoint covers.
//!
//! HBase gives a table no identity, and splits and merges replace its regions just as a truncate does. So the check
//! combines the region ids, the sampled writes, and a search for any cell from before the checkpoint.

use anabranch_api::{Error, Result, SourceKind};

use super::{HBaseTable, pages::Pages, sampled_writes::Verdict};
use crate::checkpoint::Record;

/// The search needs only one row.
const PAGE_BYTES: usize = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Integrity {
    Intact,
    /// Truncated, or dropped and created again. Nothing from before the checkpoint is left.
    Replaced,
    /// It lacks the last writes but was not emptied, as after a restore from a snapshot.
    Behind,
    /// It has other regions and no old cell, but every sampled write may be missing for a harmless reason.
    Unsure,
}

impl HBaseTable {
    /// `verdict` is what the record's sampled writes show. A cell with a timestamp up to `proof_ms` proves that the
    /// table was not emptied.
    pub(crate) async fn check_truncation(
        &self,
        record: &Record,
        verdict: Verdict,
        region_ids: &[u64],
        proof_ms: i64,
    ) -> Result<Integrity> {
        let is_lost = verdict == Verdict::Lost;
        let if_not_emptied = if is_lost { Integrity::Behind } else { Integrity::Intact };
        let has_old_region = record.region_ids.is_empty() || record.region_ids.iter().any(|id| region_ids.contains(id));
        if verdict == Verdict::Kept || has_old_region {
            return Ok(if_not_emptied);
        }
        let mut older_cells = Pages::new(self, Vec::new(), PAGE_BYTES).before(proof_ms + 1);
        let Ok(page) = tokio::time::timeout(self.check_timeout(), older_cells.next()).await else {
            return Ok(if is_lost { Integrity::Behind } else { Integrity::Unsure });
        };
        Ok(match page? {
            Some(_) => if_not_emptied,
            // New regions in the same number mean a truncate, since splits would raise that number and merges lower it.
            None if is_lost || region_ids.len() == record.region_count => Integrity::Replaced,
            None => Integrity::Unsure,
        })
    }

    pub(crate) fn behind(&self) -> Error {
        let name = &self.settings.name;
        let message = format!(
            "the table `{name}` lacks the last changes that were written to it: it was restored from an older \
             snapshot, or another program has deleted those rows"
        );
        self.with_way_to_refill(message, "`--to` also takes a time before the snapshot, if the source is Kafka")
    }

    pub(crate) fn maybe_replaced(&self) -> Error {
        let name = &self.settings.name;
        let message = format!(
            "the table `{name}` has other regions and shows no cell from before the last checkpoint, so it may have \
             been truncated, or dropped and created again"
        );
        let shortcut =
            "if its regions were only split or merged, `--to` can be the offsets that `anabranch status` shows";
        self.with_way_to_refill(message, shortcut)
    }

    fn with_way_to_refill(&self, message: String, shortcut: &str) -> Error {
        Error::failed(message).with_hint(match self.settings.source_kind {
            SourceKind::Table { .. } => "`anabranch run --resync` makes it equal to the source".into(),
            _ => format!("write it again with `anabranch seek --to earliest` for this sink and table; {shortcut}"),
        })
    }
}
