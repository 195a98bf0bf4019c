//! A job that feeds any number of subjects.

use std::{cell::Cell, fs, ops::Deref, path::PathBuf};

use serde_json::Value;

use super::{Columns, Subject};
use crate::support::{job::Job, json_lines, kafka::Topic, process::Finished, rows};

/// Its commands run the first subject's program.
pub(crate) struct Replica {
    job: Job,
    subjects: Vec<Box<dyn Subject>>,
    input_files: Cell<u32>,
}

impl Deref for Replica {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl Replica {
    /// `source` and `tables` are entries of a YAML map in flow style.
    pub(crate) fn new(subjects: Vec<Box<dyn Subject>>, source: &str, tables: &str) -> Self {
        let sinks: String =
            subjects.iter().map(|sink| format!("  {}: {{{}}}\n", sink.name(), sink.settings())).collect();
        let config = format!("state: ./state\nsource: {{{source}}}\ntables: {{{tables}}}\nsinks:\n{sinks}");
        let job = Job::with_program(subjects[0].program(), &config);
        Self { job, subjects, input_files: Cell::new(0) }
    }

    /// Reads Debezium events from files, which [`Self::add`] writes.
    pub(crate) fn from_files(subjects: Vec<Box<dyn Subject>>, tables: &str) -> Self {
        let source = "type: file, path: './input/*/*.jsonl', format: debezium-json, monitor-interval: 20ms";
        let replica = Self::new(subjects, source, tables);
        fs::create_dir(replica.path("input")).expect("the input folder");
        replica
    }

    /// Reads one topic into the table `t`, which has the settings `table`.
    pub(crate) fn from_topic(subjects: Vec<Box<dyn Subject>>, topic: &Topic, format: &str, table: &str) -> Self {
        let name = topic.name();
        let address = topic.address();
        let source = format!("type: kafka, topic: {name}, format: {format}, properties.bootstrap.servers: '{address}'");
        Self::new(subjects, &source, &format!("t: {{from: {name}, {table}}}"))
    }

    /// Its later commands run `program`.
    pub(crate) fn set_program(&mut self, program: PathBuf) {
        self.job.set_program(program);
    }

    pub(crate) fn sinks(&self) -> impl Iterator<Item = &'static str> {
        self.subjects.iter().map(|subject| subject.name())
    }

    /// Adds an input file for a table.
    pub(crate) fn add(&self, table: &str, events: &[Value]) {
        self.input_files.set(self.input_files.get() + 1);
        self.write_at_once(&format!("input/{table}/{}.jsonl", self.input_files.get()), rows::lines(events));
    }

    /// Adds an input file for the table `t`, and commits it.
    #[track_caller]
    pub(crate) fn load(&self, events: &[Value]) -> Finished {
        self.add("t", events);
        self.run_once().assert_success()
    }

    /// How many rows `read` gives, in the sink that has fewest. A table that does not exist yet has none.
    pub(crate) fn count(&self, table: &str) -> usize {
        let count = |sink: &str| self.run("read", &["--sink", sink, "--table", table]).stdout.lines().count();
        self.subjects.iter().map(|subject| count(subject.name())).min().unwrap_or(0)
    }

    /// Asserts that `read` gives these rows from every sink. A null and an absent column count as the same.
    #[track_caller]
    pub(crate) fn assert_read(&self, table: &str, expected: &[Value]) {
        for subject in &self.subjects {
            let read = self.run("read", &["--sink", subject.name(), "--table", table]).assert_success();
            assert_same(json_lines(&read.stdout), expected, &format!("`read` of {}", subject.name()));
        }
    }

    /// As [`Self::assert_read`], and each system's own client must agree.
    #[track_caller]
    pub(crate) fn assert_rows(&self, table: &str, columns: Columns<'_>, expected: &[Value]) {
        self.assert_read(table, expected);
        for subject in &self.subjects {
            if let Some(found) = subject.own_rows(&self.job, table, columns) {
                assert_same(found, expected, &format!("the own client of {}", subject.name()));
            }
        }
    }

    /// As [`Self::assert_rows`], without the times that `write-as` adds.
    #[track_caller]
    pub(crate) fn assert_columns(&self, table: &str, columns: Columns<'_>, expected: &[Value]) {
        for subject in &self.subjects {
            assert_same(self.columns_in(subject.name(), table, columns), expected, subject.name());
        }
    }

    /// Some columns of one sink's table, by the system's own client.
    #[track_caller]
    pub(crate) fn columns_in(&self, sink: &str, table: &str, columns: Columns<'_>) -> Vec<Value> {
        let subject = self.subjects.iter().find(|subject| subject.name() == sink).expect("one of the sinks");
        // HBase's client gives every cell, and needs a type for each.
        let times: Columns<'_> =
            if sink == "hbase" { &[("_deleted_at", "bigint"), ("_changed_at", "bigint")] } else { &[] };
        let mut found = subject.own_rows(&self.job, table, &[columns, times].concat()).expect("a client of its own");
        let is_wanted = |name: &String, value: &mut Value| !value.is_null() && columns.iter().any(|it| it.0 == name);
        found.iter_mut().for_each(|row| row.as_object_mut().expect("a row").retain(is_wanted));
        rows::sorted(found)
    }

    /// In every sink. See [`Subject::change_from_outside`].
    pub(crate) fn change_from_outside(&self, table: &str, upserts: &[(i64, i32)], deleted: i64) {
        self.subjects.iter().for_each(|subject| subject.change_from_outside(&self.job, table, upserts, deleted));
    }
}

#[track_caller]
fn assert_same(found: Vec<Value>, expected: &[Value], reader: &str) {
    let normalized = |mut row: Value| {
        row.as_object_mut().expect("a row").retain(|_, value| !value.is_null());
        row.sort_all_objects();
        row
    };
    let expected: Vec<_> = expected.iter().cloned().map(normalized).collect();
    rows::assert_same(found.into_iter().map(normalized).collect(), &expected, reader);
}
