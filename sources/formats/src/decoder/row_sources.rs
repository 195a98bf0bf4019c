//! Lists the source tables that a chunk's messages name. Only the engine knows what a sink has had before, so it
//! decides whether a truncate concerns all of the rows.

use anabranch_api::{RowSource, RowSources, Step, TableChange};

use super::{
    Decoder,
    found::{Checked, Name},
};
use crate::{Chunk, Message, Route, decoding::OnTruncate, mysql::ddl::EffectKind};

impl Decoder {
    /// The value of [`Event::row_sources`](anabranch_api::Event::row_sources) for `messages`, which gave `steps`.
    pub(crate) fn row_sources(
        &self,
        chunk: &Chunk,
        messages: &[Message<'_>],
        steps: &[Step],
    ) -> Option<Vec<(u64, RowSource)>> {
        if self.decoding.on_truncate != OnTruncate::Apply || !self.decoding.format.has_events() {
            return None;
        }
        let mut found = first_met(self.named_tables(messages));
        if self.decoding.format.is_debezium() {
            found.extend(first_met(self.router_marks(messages)));
        }
        // A table that is bound to one source table is emptied only by a statement on that one.
        if matches!(chunk.route, Route::All(_)) && self.bound_table(chunk).is_none() {
            found.extend(first_met(steps.iter().flat_map(|step| self.dropped_tables(chunk, step))));
        }
        found.sort_by_key(|(offset, _)| *offset);
        Some(found)
    }

    /// Only a message that does not look like the one before it is parsed.
    fn named_tables(&self, messages: &[Message<'_>]) -> impl Iterator<Item = (u64, RowSource)> {
        let decoding = &*self.decoding;
        let mut checked = Checked::default();
        messages.iter().filter_map(move |message| {
            let value = message.value.filter(|value| !checked.has_same_names(decoding, value))?;
            let heading = decoding.heading(message).ok().flatten().filter(|heading| heading.concerns_rows)?;
            checked.note_heading(decoding, &heading, value);
            Some((message.offset, RowSource::Table(heading.table()?)))
        })
    }

    /// The router marks all keys or none, so the search ends at a key without a mark.
    fn router_marks(&self, messages: &[Message<'_>]) -> impl Iterator<Item = (u64, RowSource)> {
        let decoding = &*self.decoding;
        let mut last: Option<Name> = None;
        let keys = messages.iter().filter_map(|message| Some((message.offset, message.key?)));
        let marks = keys.map_while(move |(offset, key)| {
            if last.as_ref().is_some_and(|last| last.is_in(key)) {
                return Some(None);
            }
            let Ok(mark) = decoding.router_mark(key) else { return Some(None) };
            let mark = mark?;
            last = Some(Name::of_mark(decoding, &mark, key));
            Some(Some((offset, RowSource::Mark(mark))))
        });
        marks.flatten()
    }

    /// The tables that a statement empties, if `step` applies one.
    fn dropped_tables(&self, chunk: &Chunk, step: &Step) -> Vec<(u64, RowSource)> {
        let &Step::Table { offset, change: TableChange::Truncated } = step else { return Vec::new() };
        let value = chunk.message_at(offset).and_then(|message| message.value);
        let effects = value.and_then(|value| self.decoding.codec.effects(value).ok()).unwrap_or_default();
        let emptied = effects.into_iter().filter(|effect| matches!(effect.kind, EffectKind::Emptied(_)));
        let names = emptied.filter_map(|effect| match (effect.database, effect.table?) {
            (Some(database), table) => Some(format!("{database}.{table}")),
            (None, table) => Some(table),
        });
        names.map(|name| (offset, RowSource::Table(name))).collect()
    }
}

/// Leaves out the repeats, and all that follow a second source.
fn first_met(all: impl Iterator<Item = (u64, RowSource)>) -> Vec<(u64, RowSource)> {
    let mut sources = RowSources::default();
    let mut found = Vec::new();
    for (offset, source) in all {
        if sources.note(&source) {
            found.push((offset, source));
        }
        if sources.two().is_some() {
            break;
        }
    }
    found
}
