//! A table that is written through the public interface alone, with no sink.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::DEFAULT_LEASE_TERM;
use anabranch_storage::{Lease, Storage};
use arrow_array::{ArrayRef, RecordBatch, StringArray, cast::AsArray};
use arrow_schema::DataType;

use crate::{
    format::{
        metadata::{self, WriteStat},
        names,
        schema::TableSchema,
        timeline::{Author, Timeline},
    },
    options::{Codec, TableOptions},
    services::{
        compaction::{self, CompactionOptions},
        compaction_plan,
    },
    table::{
        Table,
        base_file::BaseFileWriter,
        log_file::{self, LogFileWriter},
        meta_columns::MetaColumns,
        partition, read,
        view::{self, DataFile},
    },
    transaction::{Transaction, WriteOptions},
};

const FILE_ID: &str = "files-0000-0";
const AUTHOR: &str = "author";
const MEMORY_BYTES: usize = 1 << 20;

/// The only writer of a table with one file group, and the columns `key` and `value`.
struct Writer {
    table: Table,
    schema: TableSchema,
    timeline: Timeline,
    lease: Lease,
}

impl Writer {
    fn create(storage: Storage, options: &TableOptions) -> Self {
        let lease = Lease::acquire(&storage, ".hoodie/.locks/test.lock", "the table", DEFAULT_LEASE_TERM).unwrap();
        let table = Table::load_or_define(storage, options).unwrap();
        table.create().unwrap();
        let columns = ["key", "value"].map(|name| (name, &DataType::Utf8));
        let schema = TableSchema::empty(&options.name).unwrap().extended(columns.into_iter()).unwrap();
        Self { timeline: table.timeline().unwrap(), table, schema, lease }
    }

    fn begin(&mut self) -> Transaction {
        let options = WriteOptions { operation_type: "UPSERT", replaces: false, signature: AUTHOR, splits: None };
        let instant = self.timeline.next_instant(Author::Writer).unwrap();
        Transaction::begin(&self.table, &mut self.timeline, instant, options).unwrap()
    }

    fn rows(&self, instant: &str, file_name: &str, keys: &[&str], value: &str) -> RecordBatch {
        let values = Arc::new(StringArray::new_repeated(value, keys.len()));
        let keys: ArrayRef = Arc::new(StringArray::from(keys.to_vec()));
        let mut columns = MetaColumns { instant, task: 0, partition: "", file_name }.for_rows(keys.clone(), 0);
        columns.extend([keys, values]);
        RecordBatch::try_new(self.schema.file.clone(), columns).unwrap()
    }

    fn write_base_file(&mut self, keys: &[&str], value: &str) -> Transaction {
        let mut transaction = self.begin();
        let name = names::base(FILE_ID, 0, transaction.instant());
        transaction.announce(vec![name.clone()]).unwrap();
        partition::create(&self.table, "", transaction.instant(), false).unwrap();
        let mut file = BaseFileWriter::new(&self.table, &self.schema, &name, Codec::Snappy, MEMORY_BYTES);
        file.write(&self.rows(transaction.instant(), &name, keys, value)).unwrap();
        let written = file.finish().unwrap();
        transaction.confirm().unwrap();
        transaction.add(WriteStat::new("", &name, written.size, written.rows));
        transaction
    }

    fn write_log(&mut self, upserted: &str, value: &str, deleted: &str) -> Transaction {
        let files = view::all_groups(&self.table, &self.table.snapshot().unwrap(), 1).unwrap()[0].current();
        let mut transaction = self.begin();
        let instant = transaction.instant().to_owned();
        let name = log_file::next_name(&self.table, FILE_ID, &files, &instant);
        transaction.announce(vec![name.clone()]).unwrap();
        let mut file = LogFileWriter::new(&self.table, &self.schema, &instant, [&*name], Codec::Snappy, MEMORY_BYTES);
        file.write(&self.rows(&instant, FILE_ID, &[upserted], value)).unwrap();
        file.delete("", &[(deleted, None)]).unwrap();
        let log = DataFile { size: file.finish().unwrap(), name };
        transaction.confirm().unwrap();
        transaction.add(log_file::write_stat(&self.table, "", &files, &log, 1, 1));
        transaction
    }

    fn commit(&mut self, transaction: Transaction) {
        let extra_metadata = BTreeMap::from([(AUTHOR.to_owned(), "test".to_owned())]);
        transaction.commit(&self.lease, &mut self.timeline, &self.schema, extra_metadata).unwrap();
    }
}

/// Each row as `key=value`.
fn rows_of(table: &Table) -> Vec<String> {
    let mut found = Vec::new();
    read::all_rows(table, 1, MEMORY_BYTES, |rows| {
        let [keys, values] = [0, 1].map(|column| rows.column(column).as_string::<i32>());
        found.extend((0..rows.num_rows()).map(|row| format!("{}={}", keys.value(row), values.value(row))));
        Ok(())
    })
    .unwrap();
    found.sort();
    found
}

#[test]
fn readers_see_a_transaction_once_it_commits_and_never_if_it_is_aborted() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _entered = runtime.enter();
    for version in [6, 8, 9] {
        let storage = Storage::in_memory(&format!("transactions-{version}"));
        let options = TableOptions {
            name: "metadata".into(),
            version: Some(version),
            key: vec!["key".into()],
            has_buckets: Some(false),
            ..TableOptions::default()
        };
        let mut writer = Writer::create(storage.clone(), &options);
        let table = Table::load(storage.clone(), &TableOptions::default()).unwrap().unwrap();
        assert_eq!(table.definition, writer.table.definition);

        let first = writer.write_base_file(&["a", "b", "c"], "1");
        assert!(rows_of(&table).is_empty());
        writer.commit(first);
        assert_eq!(rows_of(&table), ["a=1", "b=1", "c=1"]);

        let files = storage.list("").unwrap().files;
        writer.timeline = writer.write_log("a", "aborted", "c").abort().unwrap();
        assert_eq!(storage.list("").unwrap().files, files);

        let second = writer.write_log("a", "2", "b");
        assert_eq!(rows_of(&table), ["a=1", "b=1", "c=1"]);
        writer.commit(second);
        assert_eq!(rows_of(&table), ["a=2", "c=1"]);
        let timeline = table.timeline().unwrap();
        assert_eq!(timeline.writes().count(), 2);
        assert_eq!(metadata::commit(&timeline, timeline.newest_first()[0]).unwrap().extra_metadata[AUTHOR], "test");

        let operations = compaction_plan::outstanding(&table, &table.snapshot().unwrap(), 1).unwrap();
        let planned = compaction_plan::schedule(&table, &writer.lease, &mut writer.timeline, operations).unwrap();
        let options = CompactionOptions { codec: Codec::Snappy, memory_bytes: MEMORY_BYTES, max_tasks: 1 };
        compaction::run(&table, writer.timeline.write_at(&planned).unwrap(), options, &|| Ok(())).unwrap();
        assert!(compaction_plan::outstanding(&table, &table.snapshot().unwrap(), 1).unwrap().is_empty());
        assert_eq!(rows_of(&table), ["a=2", "c=1"]);
    }
}
