//! Tells whether a table still holds what its checkpoint covers. HBase gives a table no identity, and splits and merges
//! replace its regions just as a truncate does.

use anabranch_api::{Error, Result, SourceKind};

use crate::{pages::Pages, sink::HBaseTable, state::Record, witness::Verdict};

/// Any one row will do.
const PAGE_BYTES: usize = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Lasted,
    /// Truncated, or dropped and created again. Nothing from before the checkpoint is left.
    Replaced,
    /// It lacks the last writes but was not emptied, as after a restore from a snapshot.
    Behind,
    /// It has other regions and shows no old cell, but no witness had to be there either.
    Unsure,
}

impl HBaseTable {
    /// `verdict` is that of the record's witnesses. A cell of `proof_ms` or earlier shows that the table was not emptied.
    pub(crate) async fn fate(
        &self,
        record: &Record,
        verdict: Verdict,
        region_ids: &[u64],
        proof_ms: i64,
    ) -> Result<Fate> {
        let is_lost = verdict == Verdict::Lost;
        let if_not_emptied = if is_lost { Fate::Behind } else { Fate::Lasted };
        let has_old_region = record.region_ids.is_empty() || record.region_ids.iter().any(|id| region_ids.contains(id));
        if verdict == Verdict::Kept || has_old_region {
            return Ok(if_not_emptied);
        }
        let mut older_cells = Pages::new(self, Vec::new(), PAGE_BYTES).before(proof_ms + 1);
        let Ok(page) = tokio::time::timeout(self.look_timeout(), older_cells.next()).await else {
            return Ok(if is_lost { Fate::Behind } else { Fate::Unsure });
        };
        Ok(match page? {
            Some(_) => if_not_emptied,
            // Splits raise the number of regions, and merges lower it.
            None if is_lost || region_ids.len() == record.region_count => Fate::Replaced,
            None => Fate::Unsure,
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
        Error::failed(message).with_hint(match !matches!(self.settings.source_kind, SourceKind::Table { .. }) {
            true => format!("write it again with `anabranch seek --to earliest` for this sink and table; {shortcut}"),
            false => "`anabranch run --resync` makes it equal to the source".into(),
        })
    }
}
