//! Fills rows straight from a JSON parser, which is the path that most messages take.

use anabranch_api::Op;

use super::{
    layout::is_wanted,
    rows::{Rows, Stray, marked_op},
    widen::wider_type,
};
use crate::{
    fault::{Fault, Kind},
    scanner::Scanner,
    value::{Record, Value},
};

impl Rows<'_> {
    /// Appends a document that is nothing but the row.
    pub(crate) fn upsert_object(&mut self, offset: u64, object: &[u8]) -> Result<(), Fault> {
        self.fill_json(&mut Scanner::of_object(object)?)?;
        self.end_row(Op::Upsert, offset)
    }

    /// Begins a row with the object at which `scanner` stands. Returns what its `__deleted` says.
    pub(crate) fn fill_json(&mut self, scanner: &mut Scanner<'_>) -> Result<Op, Fault> {
        let row = self.begin_row();
        let layout = &*self.layout;
        let settings = self.settings;
        let document = scanner.document();
        let mut expected = 0;
        let mut op = Op::Upsert;
        let mut like_keys = Vec::new();
        let mut has_field = scanner.first_field()?;
        while has_field {
            let index = if layout.takes_name(scanner, expected) {
                expected
            } else {
                let name = scanner.name()?;
                let Some(index) = layout.find_in(&name, expected, settings.format) else {
                    let stray = Stray::meet(&name, layout, settings, &mut self.left_out)?;
                    let is_null = scanner.peek() == b'n';
                    if stray == Stray::NewColumn && !is_null {
                        return Err(Fault::new_column());
                    }
                    let start = scanner.position();
                    let value = scanner.skip()?;
                    match stray {
                        Stray::DeletedMark => op = marked_op(&Value::of_json(value))?,
                        Stray::LikeKey(key) if !is_null => {
                            let may_be_column = is_wanted(&name, &layout.table, settings.format);
                            like_keys.push((key, start..scanner.position(), may_be_column));
                        }
                        _ => {}
                    }
                    has_field = scanner.next_field()?;
                    continue;
                };
                index
            };
            let column = &mut self.columns[index];
            if column.len() > row {
                return Err(Fault::appears_twice(&layout.columns[index].name));
            }
            scanner.peek();
            let start = scanner.position();
            if settings.placeholder.starts(&document[start..]) {
                scanner.skip()?;
                column.push_null();
                self.unchanged.push((index, row));
            } else if let Err(fault) = column.push_scanned(scanner) {
                return Err(
                    match wider_type(layout, index, document.get(start..scanner.position()).unwrap_or_default()) {
                        Some(wider) => fault.with_kind(Kind::Outgrown { column: index, wider }),
                        None => fault.in_column(&layout.columns[index].name),
                    },
                );
            } else if layout.is_key[index] {
                self.row_key[index] = start..scanner.position();
            }
            expected = index + 1;
            has_field = scanner.next_field()?;
        }
        // Only now is it known whether the row has the key column's own spelling too.
        for (key, span, may_be_column) in like_keys {
            if self.columns[key].len() == row {
                let value = Value::of_json(&document[span.clone()]);
                self.columns[key].push_value(&value).map_err(|fault| fault.in_column(&layout.columns[key].name))?;
                self.row_key[key] = span;
            } else if may_be_column {
                return Err(Fault::new_column());
            }
        }
        Ok(op)
    }

    /// Deletes the row that `object` is.
    pub(crate) fn delete_object(&mut self, offset: u64, object: &[u8]) -> Result<(), Fault> {
        self.push_key(Op::Delete, offset, &Record::of_json(object)?)
    }

    /// Deletes the former key of the row that was just appended, if the object `old` has another. That lists only the
    /// columns that have changed.
    pub(crate) fn follow_json_update(&mut self, offset: u64, new: &[u8], old: &[u8]) -> Result<(), Fault> {
        let mut old = Record::of_json(old)?;
        // Most updates leave the key alone, and then the row is not parsed again.
        if !self.layout.table.key.iter().any(|column| old.column(column).is_some()) {
            return Ok(());
        }
        let new = Record::of_json(new)?;
        let unchanged = Vec::from_iter(new.fields.iter().filter(|(name, _)| old.find(name).is_none()).cloned());
        old.fields.extend(unchanged);
        self.delete_former_key(offset, &new, &old)
    }

    /// Skips the object at which `scanner` stands, and notes where its key columns are. Returns whether it has them all.
    pub(crate) fn scan_key(&mut self, scanner: &mut Scanner<'_>) -> Result<bool, Fault> {
        let layout = &*self.layout;
        layout.keys.iter().for_each(|&key| self.scanned_key[key] = 0..0);
        let mut expected = 0;
        let mut missing = layout.keys.len();
        let mut has_field = scanner.first_field()?;
        while has_field {
            let index = match layout.takes_name(scanner, expected) {
                true => Some(expected),
                false => layout.find(&scanner.name()?, expected),
            };
            let value = scanner.skip()?;
            if let Some(index) = index {
                if layout.is_key[index] && value != b"null" && self.scanned_key[index].is_empty() {
                    self.scanned_key[index] = scanner.position() - value.len()..scanner.position();
                    missing -= 1;
                }
                expected = index + 1;
            }
            has_field = scanner.next_field()?;
        }
        Ok(missing == 0 && layout.missing_key.is_none())
    }

    /// Whether the scanned key is written as that of the last row is. Both lie in `document`.
    pub(crate) fn keeps_scanned_key(&self, document: &[u8]) -> bool {
        let is_kept = |&key: &usize| document[self.row_key[key].clone()] == document[self.scanned_key[key].clone()];
        self.layout.keys.iter().all(is_kept)
    }
}
