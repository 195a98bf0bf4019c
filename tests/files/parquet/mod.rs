//! Parquet files, made by pyarrow, by Spark and, where neither can write them, value by value.

mod damage;
mod pages;
mod times;
mod types;

use std::{fs, process::Command, sync::Arc};

use parquet::{
    data_type::DataType,
    file::{
        metadata::KeyValue,
        properties::WriterProperties,
        writer::{SerializedFileWriter, SerializedRowGroupWriter},
    },
    schema::parser::parse_message_type,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    lake::Lake,
    process::{self, Finished},
    python,
};

type RowGroup<'a> = SerializedRowGroupWriter<'a, Vec<u8>>;

/// `columns` is a Python dict for `pa.table`, and `options` are more arguments of `pq.write_table`.
#[track_caller]
fn by_pyarrow(columns: &str, options: &str) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    let script = format!(
        "import pyarrow as pa, pyarrow.parquet as pq\nfrom datetime import date, datetime\nfrom decimal import Decimal\n\
         pq.write_table(pa.table({columns}), 'out', {options})"
    );
    process::run(Command::new(python::tool("python")).args(["-c", &script]).current_dir(&folder)).assert_success();
    fs::read(folder.path().join("out")).unwrap()
}

/// A file of one row group, whose leaves `write` fills in order with [`leaf`].
fn by_value(fields: &str, notes: &[(&str, &str)], write: impl FnOnce(&mut RowGroup<'_>)) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message m {{ {fields} }}")).unwrap());
    let notes = notes.iter().map(|&(key, value)| KeyValue::new(key.to_owned(), value.to_owned())).collect();
    let properties = WriterProperties::builder().set_key_value_metadata(Some(notes)).build();
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties)).unwrap();
    let mut group = file.next_row_group().unwrap();
    write(&mut group);
    group.close().unwrap();
    file.into_inner().unwrap()
}

/// `levels` are those of definition and of repetition, which a required leaf at the top lacks.
fn leaf<T: DataType>(group: &mut RowGroup<'_>, values: &[T::T], levels: Option<(&[i16], &[i16])>) {
    let mut column = group.next_column().unwrap().unwrap();
    let (definition, repetition) = levels.unzip();
    column.typed::<T>().write_batch(values, definition, repetition).unwrap();
    column.close().unwrap();
}

fn load(file: &[u8], table: &str) -> (Lake, Finished) {
    super::load("in.parquet", file, "format: parquet", table)
}

/// The rows that Hudi has after a load, which `verify` also finds equal to the file.
#[track_caller]
fn rows_of(file: &[u8], table: &str) -> Vec<Value> {
    let (lake, finished) = load(file, table);
    finished.assert_success();
    lake.run("verify", &[]).assert_success();
    lake.rows()
}
