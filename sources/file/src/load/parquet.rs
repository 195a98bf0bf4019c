//! Sends the rows of a Parquet file on, which need no decoding.

use std::sync::Arc;

use anabranch_api::{Error, Event, OneOrMany, Result, TableConfig, TableSpec};
use anabranch_formats::Chunk;
use arrow_array::{RecordBatch, cast::AsArray};

use super::{Loader, own_column::OwnColumn};
use crate::{
    dms::{self, Kind},
    parquet_rows::{self, ParquetFile, RowOriginals},
    plan::Start,
};

impl Loader<'_> {
    pub(super) fn load_parquet(&mut self, start: &Start<'_>) -> Result<()> {
        let file = start.file;
        self.opened.note(start, "row");
        let dms_kind = self.settings.format.is_dms().then(|| Kind::of(&file.path));
        if dms_kind == Some(Kind::Mixed) {
            return Err(Error::failed(format!("{} mixes tables, which DMS does only in CSV", file.path))
                .with_hint("have DMS write its full load as CSV too, and set `format: dms-csv`"));
        }
        let parquet = ParquetFile::open(file.content()?)?;
        let total = parquet.rows();
        let mut offset = start.offset;
        let (reads, tables): (Vec<_>, Vec<_>) = self.tables(start).unzip();
        let limit = start.limit.min(total);
        let sets_aside = self.request.sets_aside;
        let left_out: Vec<_> = tables.iter().map(|table| parquet.left_out(table)).collect();
        let readers = Vec::from_iter(tables.iter().cloned().chain(dms_kind.map(|_| reader_of_op())));
        parquet.check_fits(&file.path, offset..limit, &readers, self.settings.allowance, self.planner.files_bytes())?;
        let fingerprint = parquet.fingerprint()?;
        for rows in parquet.batches(offset..limit, &readers, self.feeder.chunk_bytes())? {
            let stored = rows?;
            let first = offset;
            for (&read, table) in reads.iter().zip(&tables).filter(|_| first == start.offset) {
                let conflict = self.time_units.conflict(self.settings, (read, table), file, &stored.schema())?;
                if let Some(error) = conflict {
                    self.feeder.send_hazard(read.id, &start.split, error);
                }
            }
            let mut rows = stored.clone();
            let ops =
                dms_kind.map(|kind| take_ops(&mut rows, first, kind, &file.path)).transpose()?.unwrap_or_default();
            let own = |name: &str| OwnColumn::Stated(rows.column_by_name(name).is_some());
            let completer = self.completer(start, ops.deletes, own);
            offset += rows.num_rows() as u64;
            let fraction = self.fraction_done((file.info.size as f64 * offset as f64 / total.max(1) as f64) as u64);
            for ((read, table), left_out) in reads.iter().zip(&tables).zip(&left_out) {
                let from = read.from.offset(&start.split).unwrap_or(0).clamp(first, offset);
                let [stored, rows] =
                    [&stored, &rows].map(|it| it.slice((from - first) as usize, (offset - from) as usize));
                let (steps, error) = parquet_rows::changes(&rows, &start.split, from, table, left_out, sets_aside);
                let end = error.as_ref().and_then(Error::record).map_or(offset, |record| record.offset);
                let mut event = Event::new(read.id, start.split.clone(), steps, fingerprint.cursor(end, None));
                completer.refuse_rows(&mut event, |batch| {
                    let is_in_batch = |offset: &u64| batch.offsets.binary_search(offset).is_ok();
                    let unknown = Vec::from_iter(ops.unknown.iter().copied().filter(is_in_batch));
                    (!unknown.is_empty()).then(|| (unknown, format!("column `{}`: it is not I, U or D", dms::OP)))
                });
                completer.complete(&mut event);
                if sets_aside {
                    event.originals = Some(Arc::new(RowOriginals { rows: stored, offset: from }));
                }
                self.feeder.send_decoded(event, fraction);
                error.map_or(Ok(()), Err)?;
            }
            if self.feeder.is_closed() {
                return Ok(());
            }
        }
        let end = fingerprint.cursor(limit, (limit == total).then_some(&file.info));
        self.planner.note_sent(&start.split, &end);
        self.feeder.send(Chunk::new(start.split.clone(), start.route.clone(), end), self.fraction_done(file.info.size));
        Ok(())
    }
}

/// The offsets of the rows that DMS's `Op` does not make upserts.
#[derive(Default)]
struct Ops {
    deletes: Vec<u64>,
    unknown: Vec<u64>,
}

/// A table that includes only `Op`, so that this column is read whatever the real tables leave out.
fn reader_of_op() -> TableSpec {
    TableConfig { include: OneOrMany(vec![dms::OP.into()]), ..TableConfig::default() }.check(dms::OP, &mut Vec::new())
}

/// Takes `Op` out of the rows that start at offset `first`.
fn take_ops(rows: &mut RecordBatch, first: u64, kind: Kind, path: &str) -> Result<Ops> {
    let mut ops = Ops::default();
    let index = match rows.schema_ref().index_of(dms::OP) {
        Ok(index) => index,
        Err(_) if kind == Kind::Load => return Ok(ops),
        Err(_) => {
            let cause = format!("{path} has no column `{}`, and its name does not start with LOAD", dms::OP);
            return Err(Error::failed(cause).with_hint("for files that DMS has not written, set `format: parquet`"));
        }
    };
    let values = arrow_cast::cast(&rows.remove_column(index), &arrow_schema::DataType::Utf8)?;
    for (offset, value) in (first..).zip(values.as_string::<i32>()) {
        match value.map(str::as_bytes).and_then(dms::is_delete) {
            Some(true) => ops.deletes.push(offset),
            None if kind != Kind::Load || value.is_some() => ops.unknown.push(offset),
            _ => {}
        }
    }
    Ok(ops)
}
