//! Checks a batch against the layout: adds the new columns, and converts each value to its recorded type.

use std::{borrow::Cow, collections::HashMap};

use anabranch_api::{ChangeBatch, Error, Fit, Op, Result, SourceKind, convert, fit, types};
use arrow_array::{Array, ArrayRef, BooleanArray, cast::AsArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field};

use crate::{
    format::layout::{KeyPart, Layout, Slot, storable},
    settings::Settings,
};

/// A batch's values by the layout that will hold once the batch is accepted.
pub(super) struct Admitted<'a> {
    /// Borrowed if the batch changes nothing in it.
    pub(super) layout: Cow<'a, Layout>,
    pub(super) key: Vec<ArrayRef>,
    /// The values of each slot, or `None` if the batch lacks its column.
    pub(super) slots: Vec<Option<Values<'a>>>,
}

/// For a string slot, `array` may be `Binary`.
#[derive(Clone)]
pub(super) struct Values<'a> {
    pub(super) array: ArrayRef,
    pub(super) unchanged: Option<&'a BooleanBuffer>,
}

pub(super) struct Admission<'a> {
    pub(super) batch: &'a ChangeBatch,
    pub(super) settings: &'a Settings,
    /// Whether a type that was only guessed from a value may be recorded.
    pub(super) takes_guesses: bool,
}

impl<'a> Admission<'a> {
    pub(super) fn admit(&self, layout: &'a Layout) -> Result<Admitted<'a>> {
        let mut admitted =
            Admitted { layout: Cow::Borrowed(layout), key: Vec::new(), slots: vec![None; layout.slots.len()] };
        self.admit_key(&mut admitted)?;
        let rows = &self.batch.rows;
        let settings = self.settings;
        let known: HashMap<_, _> =
            layout.slots.iter().enumerate().map(|(at, slot)| ((&*slot.column, slot.field.as_deref()), at)).collect();
        for (index, (column, array)) in rows.schema_ref().fields().iter().zip(rows.columns()).enumerate() {
            if settings.table.key.contains(column.name()) {
                continue;
            }
            let unchanged = self.batch.unchanged.iter().find(|marks| marks.column == index).map(|marks| &marks.rows);
            let leaves = match array.as_struct_opt().filter(|_| settings.mapping.is_by_rows()) {
                Some(family) => {
                    let (fields, arrays) = family.flatten();
                    fields.iter().cloned().map(Some).zip(arrays).collect()
                }
                None => vec![(None, array.clone())],
            };
            for (field, array) in leaves {
                let name = field.as_ref().map(|field| field.name().as_str());
                let leaf = field.as_ref().unwrap_or(column);
                let slot = match known.get(&(column.name().as_str(), name)) {
                    Some(&slot) => slot,
                    None if *leaf.data_type() == DataType::Null => continue,
                    None => {
                        self.check_is_not_guessed(column.name())?;
                        let slot = Slot::new(&settings.mapping, column.name(), name, types::logical(leaf));
                        admitted.layout.to_mut().slots.push(slot.map_err(|why| self.unmapped(why))?);
                        admitted.slots.push(None);
                        admitted.slots.len() - 1
                    }
                };
                let array = self.admit_values(&mut admitted.layout, slot, leaf, array)?;
                admitted.slots[slot] = Some(Values { array, unchanged });
            }
        }
        Ok(admitted)
    }

    fn admit_key(&self, admitted: &mut Admitted<'a>) -> Result<()> {
        let rows = &self.batch.rows;
        for (index, column) in self.settings.table.key.iter().enumerate() {
            let null_key = |row| self.batch.refuse(row, format!("column `{column}`: the key is null"));
            let (at, field) = rows.schema_ref().column_with_name(column).ok_or_else(|| null_key(0))?;
            let array = rows.column(at);
            let incoming = types::logical(field);
            if let Some(row) = array.logical_nulls().and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
                return Err(null_key(row));
            }
            if admitted.layout.key.len() == index {
                self.check_is_not_guessed(column)?;
                if incoming.is_nested() {
                    return Err(
                        self.unmapped(format!("column `{column}` is {}, which cannot be a key", types::name(incoming)))
                    );
                }
                let data_type = storable(column, incoming).map_err(|why| self.unmapped(why))?;
                admitted.layout.to_mut().key.push(KeyPart { column: column.clone(), data_type });
            }
            // Only a decimal's precision may grow. Any other wider type would give the same key other bytes.
            let stored = &admitted.layout.key[index].data_type;
            if let (DataType::Decimal128(_, scale), Fit::Widen(wider @ DataType::Decimal128(_, same))) =
                (stored, fit(stored, incoming))
                && *scale == same
            {
                admitted.layout.to_mut().key[index].data_type = wider;
            }
            admitted.key.push(self.converted(column, field, array.clone(), &admitted.layout.key[index].data_type)?);
        }
        Ok(())
    }

    fn admit_values(
        &self,
        layout: &mut Cow<'a, Layout>,
        slot: usize,
        field: &Field,
        array: ArrayRef,
    ) -> Result<ArrayRef> {
        let stored = &layout.slots[slot].data_type;
        let incoming = types::logical(field);
        if stored == incoming {
            return Ok(array);
        }
        if let Fit::Widen(wider) = fit(stored, incoming)
            && self.settings.format.encoding.widens(stored, &wider)
        {
            layout.to_mut().slots[slot].data_type = storable(field.name(), &wider).map_err(|why| self.unmapped(why))?;
        }
        // What a delete says of other columns is not stored, so it need not fit.
        let is_not_stored = BooleanArray::from_iter(self.batch.ops.iter().map(|&op| Some(op != Op::Upsert)));
        let array = arrow_select::nullif::nullif(&array, &is_not_stored)?;
        self.converted(&layout.slots[slot].name(), field, array, &layout.slots[slot].data_type)
    }

    fn converted(&self, name: &str, field: &Field, array: ArrayRef, stored: &DataType) -> Result<ArrayRef> {
        let incoming = types::logical(field);
        if stored == incoming {
            return Ok(array);
        }
        convert(&array, stored).map_err(|misfit| self.batch.refuse_type(misfit.row, name, stored, incoming))
    }

    /// Refuses a column whose type was only inferred from its values. The table's readers decode cells by types of
    /// their own, and an `int` and a `bigint` differ in their bytes.
    fn check_is_not_guessed(&self, column: &str) -> Result<()> {
        let Settings { table, source_kind, name, .. } = self.settings;
        let is_stated =
            types::is_stated(self.batch.rows.schema_ref()) || matches!(source_kind, SourceKind::Table { .. });
        if self.takes_guesses || is_stated || table.columns.contains_key(column) || table.metadata.contains_key(column)
        {
            return Ok(());
        }
        let message = format!(
            "the type of column `{column}` would be a guess: the input has no schema, HBase records no types, and the \
             table `{name}` was created or filled by another job"
        );
        Err(Error::blocked(self.batch.record(0), message).with_hint(
            "list the key and every column under the table's `columns`, with the types that its readers expect",
        ))
    }

    fn unmapped(&self, why: String) -> Error {
        Error::blocked(self.batch.record(0), why)
    }
}

impl Admitted<'_> {
    /// Gives the layout a cell for rows that have no other.
    pub(super) fn add_placeholder(&mut self, settings: &Settings) -> Result<(), String> {
        match self.layout.placeholder_family {
            Some(_) => Ok(()),
            None => self.layout.to_mut().add_placeholder(&settings.mapping),
        }
    }
}
