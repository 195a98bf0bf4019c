//! Decides what becomes of a table whose rows change without row events: by a truncate, or by other DDL.

use anabranch_api::{RecordId, Step, TableChange};

use super::Pass;
use crate::{
    Message, Route,
    decoding::OnTruncate,
    fault::Fault,
    is_named_after,
    mysql::ddl::{Effect, EffectKind},
    takes_events_of,
};

const APPLY_OR_SKIP: &str =
    "on the source, set `on-truncate: apply` to delete the sinks' rows, or `on-truncate: skip` to keep them";

/// With `lower_case_table_names`, rows have a name in lower case, and statements have it as it was typed.
fn spellings(name: &str) -> [String; 2] {
    [name.to_owned(), name.to_lowercase()]
}

impl Pass<'_> {
    pub(crate) fn truncate(&mut self, message: &Message<'_>) -> Result<(), Fault> {
        // A truncate has no message key, so the batch that it has opened may lack a key column.
        self.finish_batch()?;
        match self.decoding().on_truncate {
            OnTruncate::Apply if self.merges_tables() => {
                return Err(Fault::blocking(
                    "one of the source tables that the table merges was truncated",
                    "write to a new table from a fresh snapshot, or set `on-truncate: skip` and keep the sinks' rows",
                ));
            }
            OnTruncate::Skip => self.skipped.push("a truncate event".into()),
            OnTruncate::Apply => self.delete_all(message),
            OnTruncate::Stop => return Err(Fault::blocking("the source table was truncated", APPLY_OR_SKIP)),
        }
        Ok(())
    }

    /// Applies the effects of a DDL statement. Every table of a stream receives it, since a statement may name several
    /// tables, or only their database.
    pub(crate) fn follow_statement(&mut self, message: &Message<'_>, effects: &[Effect]) -> Result<(), Fault> {
        let effects = Vec::from_iter(effects.iter().filter_map(|effect| Some((effect, self.concern(effect)?))));
        if !effects.is_empty() {
            self.finish_batch()?;
        }
        let mut emptied = None;
        let mut is_scrapped = false;
        let mut filled = Vec::new();
        for (effect, is_certain) in effects {
            match &effect.kind {
                EffectKind::Emptied(how) if is_certain => emptied = Some(how),
                EffectKind::Emptied(how) => {
                    self.diverge(format!("a source table that may have some of this table's rows {how}"))?;
                }
                EffectKind::Scrapped => is_scrapped |= is_certain && self.decoder.bound_table(self.chunk).is_some(),
                EffectKind::Diverged(how) => self.diverge(format!("the source table {how}"))?,
                EffectKind::Filled { column, how } => filled.push((column, how)),
            }
        }
        match emptied {
            Some(how) => self.empty(message, how),
            None if is_scrapped => self.delete_all(message),
            None => {}
        }
        // Listing a column accepts that the older rows lack its values.
        let table = self.table();
        filled.retain(|(column, _)| !table.columns.contains_key(*column) && table.shape.needs(column));
        filled.dedup();
        if !filled.is_empty() {
            let causes = Vec::from_iter(filled.iter().map(|(column, how)| format!("column `{column}` {how}")));
            let cause = format!("{}, and no change brings the values of the older rows", causes.join("; "));
            let hint = "to go on with nulls in those rows, list the column with its type in `columns` of the table's own \
                        entry, and have the rows sent again; or leave it out with `exclude`";
            self.stop_unless_new(message, Fault::blocking(cause, hint));
        }
        Ok(())
    }

    /// Returns `None` if the effect is on another table. Otherwise it returns whether the effect is certain to be on
    /// all rows of this one.
    fn concern(&self, effect: &Effect) -> Option<bool> {
        let own = match (self.decoder.bound_table(self.chunk), &self.chunk.route) {
            (Some(whole), _) => whole,
            (None, Route::ByMessage(_)) if self.decoder.merges_by_pattern() => {
                return self.may_be_on_a_shard(effect).then_some(false);
            }
            (None, Route::ByMessage(_)) => &self.table().from,
            // The user has said that all of this stream is the table's, whatever its messages name.
            (None, Route::All(_)) => {
                return Some(
                    effect.table.as_ref().is_some_and(|table| self.may_be_own(table)) && !self.merges_tables(),
                );
            }
        };
        let (database, table) = own.split_once('.').map_or((None, &**own), |(database, table)| (Some(database), table));
        let is = |own: &str, stated: &str| spellings(stated).iter().any(|name| name == own);
        let is_table = effect.table.as_ref().is_none_or(|stated| is(table, stated));
        match (database, &effect.database) {
            _ if !is_table => None,
            (Some(own), Some(stated)) => is(own, stated).then(|| !self.merges_tables()),
            (Some(_), None) => Some(false),
            // No row has come, so nothing says which database the table is in.
            (None, _) => effect.table.is_some().then_some(true),
        }
    }

    fn may_be_on_a_shard(&self, effect: &Effect) -> bool {
        let Some(database) = &effect.database else { return true };
        let from = &self.table().from;
        // A pattern matches itself, so its last part stands for any of a database's shards.
        let table = effect.table.as_deref().unwrap_or_else(|| from.rsplit('.').next().unwrap_or(from));
        spellings(&format!("{database}.{table}")).iter().any(|name| takes_events_of(self.table(), name))
    }

    /// Whether a source table is the one that this table is named after, or that the rows at hand come from.
    fn may_be_own(&self, source_table: &str) -> bool {
        let names = spellings(source_table);
        let mut headings = self.chunk.messages().filter_map(|message| self.decoding().heading(&message).ok()?);
        names.iter().any(|name| *name == self.table().name || is_named_after(&self.chunk.split.stream, name))
            || headings.any(|heading| {
                matches!(heading.op, Some(b'c' | b'r' | b'u' | b'd')) && names.contains(&heading.names[2])
            })
    }

    /// Handles a statement that removes all rows. A dump drops each table before it creates it, and that must not stop
    /// a sink which is still empty.
    fn empty(&mut self, message: &Message<'_>, how: &str) {
        let cause = format!("the source table {how}");
        match self.decoding().on_truncate {
            OnTruncate::Skip => return self.skipped.push(format!("the statement by which {cause}")),
            OnTruncate::Stop => self.stop_unless_new(message, Fault::blocking(cause, APPLY_OR_SKIP)),
            OnTruncate::Apply => {}
        }
        // For a sink that has nothing yet, this puts the statement in order with the rows of other partitions.
        self.delete_all(message);
    }

    fn diverge(&mut self, cause: String) -> Result<(), Fault> {
        if self.decoding().on_truncate == OnTruncate::Skip {
            self.skipped.push(format!("the statement by which {cause}"));
            return Ok(());
        }
        let hint = "to go on with the rows that the sinks have, set `on-truncate: skip` on the source; else write to a \
                    new table, move it on with `anabranch seek --to latest`, and then have all rows sent again";
        Err(Fault::blocking(format!("{cause}, and no change brings that to the sinks"), hint))
    }

    fn delete_all(&mut self, message: &Message<'_>) {
        self.steps.push(Step::Table { offset: message.offset, change: TableChange::Truncated });
    }

    fn stop_unless_new(&mut self, message: &Message<'_>, fault: Fault) {
        let error = fault.into_error(RecordId { split: self.chunk.split.clone(), offset: message.offset });
        self.steps.push(Step::StopUnlessNew { offset: message.offset, error });
    }

    pub(crate) fn merges_tables(&self) -> bool {
        self.decoder.is_merged(self.chunk) || self.decoder.found.has_shards()
    }
}
