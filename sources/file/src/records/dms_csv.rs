//! The CSV of AWS DMS, which has no header unless it is asked to, and may start a row with what happened to it.

use std::sync::Arc;

use anabranch_api::TableSpec;
use anabranch_formats::{DecimalMarks, TextFields};

use super::{
    ColumnNames, Effect, Fault, Record, Records, Text,
    csv_rows::{Row, RowReader},
};
use crate::{
    dms::{self, Kind},
    settings::Settings,
};

/// `Op`, the table and its schema.
const QUALIFIED_PREFIX: usize = 3;

/// The table that a file is read for.
#[derive(Clone)]
pub(crate) struct DmsTable {
    pub(crate) spec: Arc<TableSpec>,
    pub(crate) kind: Kind,
}

/// Every row is a record, also the header and those of other tables, so that a file has one fingerprint for all.
pub(super) struct DmsRecords {
    reader: RowReader<Text>,
    row: Row,
    /// `None` if the file is read only for its checksums.
    table: Option<DmsTable>,
    known_names: ColumnNames,
    /// The columns after `Op`, from the header or else from the config.
    names: Option<Vec<String>>,
    /// Whether the header starts with `Op`, if there is one.
    header_has_op: Option<bool>,
    null_literal: Option<String>,
    is_first: bool,
}

impl DmsRecords {
    pub(super) fn new(text: Text, settings: &Settings, names: &ColumnNames, mode: super::Mode) -> Self {
        let mut reader = RowReader::new(text, settings.delimiter.unwrap_or(b','));
        reader.limit = settings.decoding.record_limit;
        reader.original = mode.keeps_originals.then(Vec::new);
        Self {
            reader,
            row: Row::default(),
            names: mode.dms_table.as_ref().and_then(|table| settings.dms_columns.get(&table.spec.name)).cloned(),
            table: mode.dms_table,
            known_names: names.clone(),
            header_has_op: None,
            null_literal: settings.null_literal.clone(),
            is_first: true,
        }
    }

    /// Whether the first row, whose fields would give the columns `names`, is a header. A value may be spelled as the
    /// key is named, as `ID` for Idaho, so naming the key is not enough.
    fn is_header(&self, names: &[String], kind: Kind) -> bool {
        let first = self.row.fields().next().unwrap_or_default();
        let is_change = kind == Kind::Changes && dms::is_delete(first).is_some();
        if kind == Kind::Mixed || is_change || !self.known_names.key.iter().all(|key| names.contains(key)) {
            return false;
        }
        match &self.names {
            _ if kind == Kind::Changes && first == dms::OP.as_bytes() => true,
            // The table may have lost a column since `dms.columns` listed them.
            Some(listed) => {
                let is_written = |name: &str| self.row.fields().any(|it| it.eq_ignore_ascii_case(name.as_bytes()));
                2 * listed.iter().filter(|&name| names.contains(name) || is_written(name)).count() > listed.len()
            }
            None => !self.row.fields().any(|field| field.iter().all(u8::is_ascii_digit)),
        }
    }

    fn take_header(&mut self, table: &DmsTable) -> bool {
        let mut names = self.known_names.in_row(&self.row);
        if !self.is_header(&names, table.kind) {
            return false;
        }
        let has_op = self.row.fields().next() == Some(dms::OP.as_bytes());
        names.drain(..usize::from(has_op));
        self.names = Some(names);
        self.header_has_op = Some(has_op);
        true
    }

    /// Whether the row names this table after its `Op`.
    fn names_table(&self, table: &DmsTable) -> bool {
        let mut names = self.row.fields().skip(1).map(String::from_utf8_lossy);
        names.next().zip(names.next()).is_some_and(|(name, schema)| table.spec.is_fed_by(&format!("{schema}.{name}")))
    }

    /// How many fields come before the columns, and what the row does.
    fn prefix(&self, table: &DmsTable, columns: usize) -> Result<(usize, Effect), String> {
        let is_delete = self.row.fields().next().and_then(dms::is_delete);
        let effect = || match is_delete {
            Some(true) => Ok(Effect::Delete),
            Some(false) => Ok(Effect::Upsert),
            None => Err(format!("the row has more than its {columns} columns, and does not start with I, U or D")),
        };
        // Without a header, a change that lacks one column must not pass for a row without `Op`.
        let lacks_op = self.header_has_op.map_or(table.kind == Kind::Load || is_delete.is_none(), |has_op| !has_op);
        match (self.row.len().checked_sub(columns), table.kind) {
            (Some(QUALIFIED_PREFIX), _) if self.names_table(table) => Ok((QUALIFIED_PREFIX, effect()?)),
            (Some(0), Kind::Load | Kind::Changes) if lacks_op => Ok((0, Effect::Upsert)),
            (Some(1), Kind::Load | Kind::Changes) => Ok((1, effect()?)),
            _ => {
                let origin = if self.header_has_op.is_some() { "the header" } else { "`dms.columns`" };
                let fields = self.row.len();
                Err(format!("{origin} has {columns} columns, which do not fit the {fields} fields of this row"))
            }
        }
    }

    fn is_null(&self, index: usize, field: &str, effect: Effect) -> bool {
        let is_literal = self.null_literal.as_ref().map_or(matches!(field, "" | "NULL"), |literal| field == literal);
        // A delete leaves empty the columns that the database has not logged.
        (is_literal || (effect == Effect::Delete && field.is_empty())) && !self.row.is_quoted(index)
    }

    fn translate(&mut self, table: &DmsTable, record: &mut Record) -> Result<(), Fault> {
        let offset = record.offset;
        let is_anothers = table.kind == Kind::Mixed && self.row.len() > QUALIFIED_PREFIX && !self.names_table(table);
        if is_anothers || (std::mem::take(&mut self.is_first) && self.take_header(table)) {
            return Ok(());
        }
        let Some(names) = &self.names else {
            let cause = format!("the file has no header that names the key {:?}", self.known_names.key);
            let hint = Some("list the table's columns in their order under `dms.columns`, or set AddColumnName in DMS");
            return Err(Fault::Malformed { offset, cause, hint });
        };
        let mut fields = TextFields::new(&mut record.payload, DecimalMarks::Point);
        let (prefix, effect) = self.prefix(table, names.len()).unwrap_or_else(|cause| {
            record.flaw = Some(Fault::malformed(offset, cause));
            (self.row.len(), Effect::Upsert)
        });
        for (name, (index, field)) in names.iter().zip(self.row.fields().enumerate().skip(prefix)) {
            let text =
                str::from_utf8(field).map_err(|_| record.flaw = Some(Fault::not_utf8(offset))).unwrap_or_default();
            fields.push(name, (!self.is_null(index, text, effect)).then_some(text));
        }
        record.effect = effect;
        Ok(())
    }
}

impl Records for DmsRecords {
    fn read(&mut self, record: &mut Record) -> Result<bool, Fault> {
        record.offset = loop {
            match self.reader.read(&mut self.row)? {
                None => return Ok(false),
                Some(offset) if self.row.len() > 1 || !self.row.is_blank() => break offset,
                Some(_) => {}
            }
        };
        let mut checksum = crc32fast::Hasher::new();
        for field in self.row.fields() {
            checksum.update(field);
            checksum.update(b"\0");
        }
        record.checksum = checksum.finalize();
        record.effect = Effect::Nothing;
        record.flaw = None;
        record.payload.clear();
        self.reader.original.iter_mut().for_each(|original| std::mem::swap(original, &mut record.original));
        if let Some(table) = self.table.clone() {
            self.translate(&table, record)?;
        }
        Ok(true)
    }
}
