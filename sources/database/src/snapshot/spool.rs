//! Keeps the rows of a statement that cannot be divided in a temporary file.
//!
//! A statement keeps DDL waiting, and that in turn keeps the application's own statements waiting. So it must end as
//! soon as the server can send its rows, however slow the sinks or the throttle are.

use std::{
    fs::File,
    io::{BufReader, BufWriter, Seek},
    path::{Path, PathBuf},
    sync::Arc,
};

use anabranch_api::{ChangeBatch, Error, Op, Result, Step};
use arrow_array::RecordBatch;
use arrow_ipc::{reader::StreamReader, writer::StreamWriter};
use arrow_schema::{ArrowError, Field, Schema, SchemaRef};

use super::progress::split;

/// These are kept in memory. A table with more has the wrong type for a column.
const MAX_BAD_RECORDS: usize = 10_000;

pub(super) struct Spool {
    folder: PathBuf,
    /// The file has no name, so the system removes it when the process ends. Its facts follow the table's columns.
    file: Option<(StreamWriter<BufWriter<File>>, SchemaRef)>,
    bad_records: Vec<String>,
}

impl Spool {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), file: None, bad_records: Vec::new() }
    }

    /// It blocks.
    pub(super) fn push(&mut self, steps: Vec<Step>) -> Result<()> {
        for step in steps {
            match step {
                Step::Rows(batch) => self.push_rows(&batch).map_err(|cause| failure(&self.folder, &cause))?,
                Step::Bad { cause, .. } if self.bad_records.len() < MAX_BAD_RECORDS => self.bad_records.push(cause),
                Step::Bad { cause, .. } => return Err(Error::failed(cause)),
                _ => return Err(Error::internal("a snapshot's chunk has more than rows")),
            }
        }
        Ok(())
    }

    fn push_rows(&mut self, batch: &ChangeBatch) -> Result<(), ArrowError> {
        let mut fields = batch.rows.schema_ref().fields().to_vec();
        let mut columns = batch.rows.columns().to_vec();
        for (name, values) in batch.facts.iter() {
            fields.push(Arc::new(Field::new(name, values.data_type().clone(), true)));
            columns.push(values.clone());
        }
        let rows = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
        let (writer, _) = match &mut self.file {
            Some(file) => file,
            none => {
                let writer = StreamWriter::try_new_buffered(tempfile::tempfile_in(&self.folder)?, rows.schema_ref())?;
                none.insert((writer, batch.rows.schema()))
            }
        };
        writer.write(&rows)
    }

    /// Gives the steps back, each with offsets from 0. It blocks, and so does the iterator.
    pub(super) fn into_steps(self) -> Result<impl Iterator<Item = Result<Step>> + Send> {
        let Self { folder, file, bad_records } = self;
        let reopen = |(writer, schema): (StreamWriter<BufWriter<File>>, SchemaRef)| {
            let mut file = writer.into_inner()?.into_inner().map_err(|cause| cause.into_error())?;
            file.rewind()?;
            let batches = StreamReader::try_new(BufReader::new(file), None)?;
            Ok(batches.map(move |rows| as_step(&rows?, &schema)))
        };
        let rows = file.map(reopen).transpose().map_err(|cause: ArrowError| failure(&folder, &cause))?;
        let rows = rows.into_iter().flatten().map(move |step| step.map_err(|cause| failure(&folder, &cause)));
        Ok(rows.chain(bad_records.into_iter().map(|cause| Ok(Step::Bad { offset: 0, cause }))))
    }
}

fn as_step(stored: &RecordBatch, schema: &SchemaRef) -> Result<Step, ArrowError> {
    let width = schema.fields().len();
    let rows = RecordBatch::try_new(schema.clone(), stored.columns()[..width].to_vec())?;
    let len = rows.num_rows();
    let mut batch = ChangeBatch::new(rows, vec![Op::Upsert; len], split(), (0..len as u64).collect());
    for (field, values) in stored.schema_ref().fields().iter().zip(stored.columns()).skip(width) {
        batch.facts.set(field.name(), values.clone());
    }
    Ok(Step::Rows(batch))
}

fn failure(folder: &Path, cause: &ArrowError) -> Error {
    Error::failed(format!("cannot keep the rows in a temporary file in {}: {cause}", folder.display()))
        .with_hint("make room there, or give the table a primary key, by which it is read in chunks")
}
