//! Keeps a table's definition equal to that of its Kudu source.
//!
//! Each function compares with the table as it is, so doing it again after a crash is harmless.

use std::borrow::Cow;

use anabranch_api::Result;
use anabranch_client_kudu::{Alteration, Column, ColumnBounds, Definition, Partitioning, Range};
use arrow_schema::Schema;

use super::mapping;
use crate::settings::Settings;

impl Settings {
    /// The source's definition with the sink's names and settings. `schema` has the columns that reach the sink.
    pub(crate) fn mirror_of(&self, source: &Definition, schema: &Schema) -> Result<Definition> {
        let mut columns = Vec::new();
        let mut has_own_key_types = false;
        for column in &source.columns {
            let name = self.spec.shape.sink_name(&column.name).or(column.is_key.then_some(&column.name));
            let Some(name) = name else { continue };
            let stated = schema.field_with_name(name).ok().map(|field| field.data_type());
            columns.push(match stated.filter(|&stated| *stated != column.column_type.arrow()) {
                Some(stated) => {
                    has_own_key_types |= column.is_key;
                    mapping::new_column(name, stated, column.is_key)?
                }
                None => Column { name: name.into(), ..column.clone() },
            });
        }
        let layout = &self.config.layout;
        let mut definition = Definition { columns, ..source.clone() };
        if layout.partitioned_by().is_some() || has_own_key_types {
            definition.partitioning = self.partitioning(definition.key())?;
        }
        definition.replicas = layout.replicas.or(source.replicas);
        definition.owner.take_if(|_| !self.config.restore_owner);
        Ok(definition)
    }

    /// The stored definition without the type comments that a mirror has only copied from its source. That source
    /// delivers plain cells, whatever type such a comment names.
    pub(crate) fn as_typed<'a>(&self, stored: &'a Definition) -> Cow<'a, Definition> {
        let mut typed = Cow::Borrowed(stored);
        for (index, column) in stored.columns.iter().enumerate().filter(|_| self.mirrors()) {
            let plain = column.column_type.arrow();
            let is_retyped = self.spec.columns.get(&column.name).is_some_and(|stated| *stated != plain);
            if !is_retyped && mapping::logical(column) != plain {
                typed.to_mut().columns[index].comment.clear();
            }
        }
        typed
    }

    /// The alterations that drop the columns which the source once fed, and the ranges which it lacks.
    pub(crate) fn leftovers(&self, stored: &Definition, wanted: &Definition, mirrored: &[String]) -> Vec<Alteration> {
        // A column that the config leaves out may still be in the source.
        let is_gone =
            |name: &&String| wanted.column(name).is_none() && self.spec.shape.sink_name(name) == Some(name.as_str());
        let columns = mirrored.iter().filter(is_gone).filter(|name| stored.column(name).is_some());
        let mut drops: Vec<_> = columns.cloned().map(Alteration::DropColumn).collect();
        if self.config.layout.partitioned_by().is_none() && are_same(&stored.range_columns(), &wanted.range_columns()) {
            let is_gone =
                |own: &&Range| !wanted.partitioning.ranges.iter().any(|range| range.bounds.overlaps(&own.bounds));
            let ranges = stored.partitioning.ranges.iter().filter(is_gone);
            drops.extend(ranges.map(|range| Alteration::DropRange(range.bounds.clone())));
        }
        drops
    }
}

/// The columns that `stored` lacks.
pub(crate) fn new_columns(stored: &Definition, wanted: &Definition) -> Vec<Alteration> {
    let add = |column: &Column| {
        // Kudu adds a required column only with a default. The zero is never read, since the source sends all rows
        // again when the sink lacks such a column.
        let read_default = column.read_default.clone().or_else(|| (!column.is_nullable).then(|| zero(column)));
        Alteration::AddColumn(Column { read_default, ..column.clone() })
    };
    wanted.columns.iter().filter(|column| stored.column(&column.name).is_none()).map(add).collect()
}

/// Whether the sink's `own` column already holds, in its old rows, what the source's old rows hold in the column that
/// it has `added`.
pub(crate) fn has_same_old_values(own: &Column, added: &Column) -> bool {
    // Rows that were written meanwhile got null, or the write default where that is not allowed.
    let in_written_rows = own.write_default.as_ref().filter(|_| !own.is_nullable);
    own.read_default == added.read_default && in_written_rows == added.read_default.as_ref()
}

/// The alterations that make defaults, encodings and comments equal to the source's.
pub(crate) fn new_attributes(stored: &Definition, wanted: &Definition) -> Vec<Alteration> {
    let differs = |column: &&Column| {
        let attributes = |c: &Column| (c.write_default.clone(), c.storage, c.comment.clone(), c.is_immutable);
        let same_type = stored.column(&column.name).filter(|own| own.column_type == column.column_type);
        same_type.is_some_and(|own| attributes(own) != attributes(column))
    };
    let mut alterations: Vec<_> =
        wanted.columns.iter().filter(differs).cloned().map(Alteration::SetAttributes).collect();
    alterations.extend((stored.comment != wanted.comment).then(|| Alteration::SetComment(wanted.comment.clone())));
    alterations
}

/// Gives a default to each required column that the source has dropped and the sink keeps. It would refuse every new
/// row otherwise, and Kudu cannot make it nullable.
pub(crate) fn defaults_for_kept(stored: &Definition, wanted: &Definition, mirrored: &[String]) -> Vec<Alteration> {
    let is_kept = |column: &&Column| mirrored.contains(&column.name) && wanted.column(&column.name).is_none();
    let give_default = |column: &Column| {
        tracing::warn!(
            "column `{}` has left the source and cannot be null here, so it now defaults to zero",
            column.name
        );
        Alteration::SetAttributes(Column { write_default: Some(zero(column)), ..column.clone() })
    };
    stored
        .columns
        .iter()
        .filter(is_kept)
        .filter(|column| column.is_required() && !column.is_key)
        .map(give_default)
        .collect()
}

/// The parts of the wanted ranges that no range covers, if both tables have ranges of the same columns.
pub(crate) fn new_ranges(stored: &Definition, wanted: &Definition) -> Vec<Alteration> {
    if !are_same(&stored.range_columns(), &wanted.range_columns()) {
        return Vec::new();
    }
    let own: &Partitioning = &stored.partitioning;
    let theirs = &wanted.partitioning;
    let hashes_alike =
        own.hash == theirs.hash && are_same(&Vec::from_iter(stored.key()), &Vec::from_iter(wanted.key()));
    let add_gaps = |range: &Range| {
        let hash = if hashes_alike { range.hash.clone() } else { own.hash.clone() };
        own.gaps(&range.bounds)
            .into_iter()
            .map(move |bounds| Alteration::AddRange(Range { bounds, hash: hash.clone() }))
    };
    theirs.ranges.iter().flat_map(add_gaps).collect()
}

/// The alterations that drop a range. Returns `None` if the table's own ranges do not begin and end where that one
/// does.
pub(crate) fn dropped_ranges(stored: &Definition, dropped: &ColumnBounds) -> Option<Vec<Alteration>> {
    let touched = || stored.partitioning.ranges.iter().filter(|range| range.bounds.overlaps(&dropped.bounds));
    let is_alike = are_same(&stored.range_columns(), &Vec::from_iter(&dropped.columns)) && !dropped.columns.is_empty();
    (is_alike && touched().all(|range| dropped.bounds.encloses(&range.bounds)))
        .then(|| touched().map(|range| Alteration::DropRange(range.bounds.clone())).collect())
}

fn are_same(first: &[&Column], second: &[&Column]) -> bool {
    first.iter().map(|c| (&c.name, c.column_type)).eq(second.iter().map(|c| (&c.name, c.column_type)))
}

fn zero(column: &Column) -> bytes::Bytes {
    vec![0; column.column_type.width().unwrap_or(0)].into()
}
