//! Finds the columns of messages that carry no schema.

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::{TableSpec, names, types};
use arrow_schema::{DataType, Schema};
use hashbrown::HashMap;

use super::guess::Guess;
use crate::{
    Decoding, Format, KeyFormat, Message,
    columns::{ColumnSpec, Layout, MAX_COLUMNS, Wire, is_wanted},
    decoding::Contents,
    facts,
    fault::{Fault, Kind},
    format::Encoding,
    value::{Record, Value},
};

/// The columns that a sink already has. The types in `columns` take precedence over the sink's.
pub(super) fn known_layout(table: &Arc<TableSpec>, format: Format, known: Option<&Schema>) -> Layout {
    let fields = known.iter().flat_map(|schema| schema.fields());
    let fields = fields.filter(|f| is_wanted(f.name(), table, format) && !table.metadata.contains_key(f.name()));
    let columns = fields.map(|field| {
        // A table that does not record the source's names may have a key column under a name that was adapted for the
        // sink.
        let is_stored = |name: &str| known.is_some_and(|schema| schema.index_of(name).is_ok());
        let key = table.key.iter().find(|key| names::stands_for(key, field.name()) && !is_stored(key));
        column(table, format, key.unwrap_or(field.name()), types::logical(field))
    });
    Layout::new(columns.collect(), table, None)
}

fn column(table: &TableSpec, format: Format, name: &str, otherwise: &DataType) -> ColumnSpec {
    let declared = table.columns.get(name);
    ColumnSpec {
        name: name.to_owned(),
        data_type: declared.unwrap_or(otherwise).clone(),
        wire: if format.encoding == Encoding::Canal { Wire::Latin1 } else { Wire::Unstated },
        parses_text: declared.is_some() || format.has_only_text(),
    }
}

/// Decodes a message with a layout, only to see whether that works.
type Rehearse<'a> = &'a dyn Fn(&Arc<Layout>, &Message<'_>) -> Result<(), Fault>;

/// Widens the columns whose types are too narrow for the first of `messages`. Fails if the message is bad even then.
pub(super) fn widen(
    known: &Arc<Layout>,
    decoding: &Decoding,
    messages: &[Message<'_>],
    rehearse: Rehearse<'_>,
) -> Result<Arc<Layout>, Fault> {
    let wider = match wide_enough(known.clone(), &messages[0], rehearse) {
        Err(fault) if matches!(fault.kind(), Kind::NewColumn) => return extend(known, decoding, messages, rehearse),
        outcome => outcome?,
    };
    for (old, new) in known.columns.iter().zip(&wider.columns).filter(|(old, new)| old.data_type != new.data_type) {
        let table = &known.table.name;
        let from = types::name(&old.data_type);
        let to = types::name(&new.data_type);
        tracing::info!("table {table}: a value has outgrown {} {from}, which is now {to}", old.name.escape_debug());
    }
    Ok(wider)
}

fn wide_enough(mut layout: Arc<Layout>, message: &Message<'_>, rehearse: Rehearse<'_>) -> Result<Arc<Layout>, Fault> {
    while let Err(fault) = rehearse(&layout, message) {
        let Kind::Outgrown { column, wider } = fault.kind() else { return Err(fault) };
        let mut columns = layout.columns.clone();
        columns[*column].data_type = wider.clone();
        layout = Arc::new(Layout::new(columns, &layout.table, None));
    }
    Ok(layout)
}

/// The columns of a message key without a schema.
pub(super) fn key_columns(known: &Layout, decoding: &Decoding, key: &Record<'_>) -> Vec<ColumnSpec> {
    let spec = |(spelling, value): (&str, _)| {
        let name = known.table.key.iter().find(|column| key.spelling_of(column) == spelling);
        let name = name.map_or(spelling, String::as_str);
        let known_type = known.find(name, 0).map(|index| known.columns[index].data_type.clone());
        let data_type = known_type.or_else(|| key_type(value, decoding).map(Guess::data_type))?;
        Some(ColumnSpec { name: spelling.to_owned(), ..column(&known.table, decoding.format, name, &data_type) })
    };
    key.iter().filter_map(spec).collect()
}

/// Whether a tombstone's key may be a number or a string, and no row, sink or entry of `columns` has said which.
///
/// There is then no row to delete, and a guess would fix the type for the rows that follow.
pub(super) fn key_is_unclear(known: &Layout, decoding: &Decoding, key: &Record<'_>) -> bool {
    let unknown = known.missing_key.as_ref().filter(|name| !known.table.columns.contains_key(*name));
    let value = unknown.and_then(|name| key.column(name));
    value.is_some_and(|value| key_type(value, decoding) == Some(Guess::RawDigits))
}

/// Adds the new columns of `messages`. Fails if the first message, which could not be decoded, has none.
///
/// It looks at all the messages at hand. So a column that starts with a null keeps its place, and one that starts with
/// `10` and goes on with `10.5` becomes a double. A message counts only if `rehearse` can then decode it.
pub(super) fn extend(
    known: &Layout,
    decoding: &Decoding,
    messages: &[Message<'_>],
    rehearse: Rehearse<'_>,
) -> Result<Arc<Layout>, Fault> {
    let table = &known.table;
    let mut new = NewColumns::default();
    for (position, message) in messages.iter().enumerate() {
        let changed = fields_of(message, table, decoding).and_then(|fields| {
            let changed = new.after(&fields, known, decoding.format)?;
            if position == 0 && changed.iter().flat_map(|new| &new.found).all(|(_, guess)| guess.is_none()) {
                return Err(Fault::null_key(known.missing_key.as_deref().unwrap_or_default()));
            }
            let Some(changed) = changed else { return Ok(None) };
            // The trial needs only the columns that the message has, which in a sparse table are a tiny part.
            let named = fields.iter().filter_map(|(name, _)| known.find(name, 0));
            let own = BTreeSet::from_iter(named.chain(known.keys.iter().copied()));
            let own = own.into_iter().map(|index| known.columns[index].clone()).collect();
            wide_enough(Arc::new(changed.added_to(own, known, decoding.format)), message, rehearse)?;
            Ok(Some(changed))
        });
        match changed {
            Ok(Some(changed)) => new.absorb(changed),
            Err(fault) if position == 0 || matches!(fault.kind(), Kind::Outside(_)) => return Err(fault),
            _ => {}
        }
    }
    let layout = new.added_to(known.columns.clone(), known, decoding.format);
    let inferred = layout.columns[known.columns.len()..].iter().filter(|new| !table.columns.contains_key(&new.name));
    let inferred: Vec<_> =
        inferred.map(|new| format!("{} {}", new.name.escape_debug(), types::name(&new.data_type))).collect();
    if !inferred.is_empty() {
        tracing::info!("table {}: inferred {}", table.name, inferred.join(", "));
    }
    Ok(Arc::new(layout))
}

type Fields = Vec<(String, Option<Guess>)>;

/// The fields that a layout lacks, in the order in which they were met.
#[derive(Default)]
struct NewColumns {
    found: Fields,
    index_of: HashMap<String, usize>,
    /// The known or declared column that a field is another spelling of, and whose type it takes.
    like: HashMap<String, String>,
}

impl NewColumns {
    /// Those of a message's fields that are new columns, as they are after it. `None` if it changes nothing.
    fn after(&self, fields: &Fields, known: &Layout, format: Format) -> Result<Option<Self>, Fault> {
        let table = &known.table;
        let like = |name: &str| {
            let others = known.columns.iter().map(|column| &column.name).chain(table.columns.keys());
            let mut others = others.filter(|other| names::stands_for(name, other));
            let is_own = table.columns.contains_key(name) || table.shape.sets_apart(name);
            others.find(|&other| !is_own && fields.iter().all(|(field, _)| field != other)).cloned()
        };
        let mut own = Self::default();
        let mut columns = known.columns.len() + self.found.len();
        let mut has_changed = false;
        for (name, guess) in fields.iter().filter(|(name, _)| is_new(name, known, format)) {
            facts::check_name(name, table)?;
            let guess = if format.encoding == Encoding::TextFields { Some(Guess::Text) } else { *guess };
            if let Some(earlier) = own.guess(name).or(self.guess(name)) {
                let yields = Guess::yields(earlier, guess, table.key.contains(name));
                has_changed |= yields;
                own.set(name, if yields { guess } else { earlier }, self.like.get(name).cloned());
            } else if columns < MAX_COLUMNS {
                columns += 1;
                has_changed = true;
                own.set(name, guess, like(name));
            } else {
                return Err(too_many_columns());
            }
        }
        Ok(has_changed.then_some(own))
    }

    /// `None` unless the field has been met.
    fn guess(&self, name: &str) -> Option<Option<Guess>> {
        self.index_of.get(name).map(|&index| self.found[index].1)
    }

    fn set(&mut self, name: &str, guess: Option<Guess>, like: Option<String>) {
        self.like.extend(like.map(|other| (name.to_owned(), other)));
        match self.index_of.get(name) {
            Some(&index) => self.found[index].1 = guess,
            None => {
                self.index_of.insert(name.to_owned(), self.found.len());
                self.found.push((name.to_owned(), guess));
            }
        }
    }

    fn absorb(&mut self, mut changed: Self) {
        for (name, guess) in changed.found {
            self.set(&name, guess, changed.like.remove(&name));
        }
    }

    /// The layout of some `columns` of `known`, then these, and then the declared columns that no message has had.
    fn added_to(&self, mut columns: Vec<ColumnSpec>, known: &Layout, format: Format) -> Layout {
        let table = &known.table;
        let unseen =
            table.columns.keys().filter(|name| is_new(name, known, format) && !self.index_of.contains_key(*name));
        let found = self.found.iter().map(|(name, guess)| (name, *guess));
        for (name, guess) in found.chain(unseen.map(|name| (name, None))) {
            let model = self.like.get(name).filter(|_| guess.is_some()).unwrap_or(name);
            let known_type = known.find(model, 0).map(|index| &known.columns[index].data_type);
            let data_type = table.columns.get(model).or(known_type).cloned().or(guess.map(Guess::data_type));
            let column = data_type.map(|data_type| column(table, format, model, &data_type));
            columns.extend(column.map(|column| ColumnSpec { name: name.clone(), ..column }));
        }
        Layout::new(columns, table, None)
    }
}

fn is_new(name: &str, known: &Layout, format: Format) -> bool {
    known.find(name, 0).is_none() && is_wanted(name, &known.table, format)
}

fn too_many_columns() -> Fault {
    Fault::new(format!("the message would give the table more than {MAX_COLUMNS} columns"))
}

/// The fields that decoding `message` would store, with their types. Fails for a message without the key.
fn fields_of(message: &Message<'_>, table: &TableSpec, decoding: &Decoding) -> Result<Fields, Fault> {
    message.check()?;
    let contents = message.value.map(|value| decoding.codec.contents(value)).transpose()?;
    let Contents { rows, before, has_schema: false } = contents.unwrap_or_default() else { return Ok(Vec::new()) };
    let is_key = |name: &str| table.key.iter().any(|key| key == name);
    let mut found = Vec::new();
    for (row, is_deleted) in rows.iter().map(|row| (row, false)).chain(before.iter().map(|row| (row, true))) {
        for (name, value) in row.iter() {
            let key = table.key.iter().find(|key| table.is_like_key(name, key) && row.spelling_of(key) == name);
            let name = key.map_or(name, String::as_str);
            found.extend((!is_deleted || is_key(name)).then(|| (name.to_owned(), Guess::of(value))));
        }
    }
    let has = |key: &String| found.iter().any(|(name, data_type)| name == key && data_type.is_some());
    let lacking: Vec<_> = table.key.iter().filter(|key| !has(key)).collect();
    if let Some(first) = lacking.first() {
        let key = decoding
            .key_fields(message.key, table)?
            .filter(|key| lacking.iter().all(|column| key.fields.column(column).is_some()));
        let key = key.ok_or_else(|| Fault::null_key(first))?;
        let keys = key.fields.iter().filter_map(|(name, value)| {
            let column = lacking.iter().find(|column| key.fields.spelling_of(column) == name)?;
            Some(((*column).clone(), key_type(value, decoding)))
        });
        found.splice(..0, keys);
    }
    Ok(found)
}

fn key_type(value: &Value<'_>, decoding: &Decoding) -> Option<Guess> {
    match Guess::of(value) {
        Some(Guess::Integer) if decoding.key_format == Some(KeyFormat::Raw) => Some(Guess::RawDigits),
        guess => guess,
    }
}
