//! The HBase sink, against real HBase, read back by HBase's own client.

mod buffering;
mod cells;
mod config;
mod errors;
mod faults;
mod history;
mod nulls;
mod order;
mod replaced;
mod security;
mod tables;
mod takeover;

use std::{cell::Cell, fs, ops::Deref, sync::Arc};

use serde_json::{Value, json};

use crate::support::{
    hbase::{Cluster, Table, Tables},
    job::{CONFIG, Job},
    process::Finished,
    rows,
};

const COLUMNS: &[(&str, &str)] = &[("id", "bigint"), ("text", "string")];
const TYPED: &str = "key: [id], columns: {id: bigint, text: string}";
const CHECKPOINT: &str = "state/anabranch/sinks/s/t/checkpoint.json";
const CREATING: &str = "family: d, create-table: true";

fn row(id: i64, text: &str) -> Value {
    json!({"id": id, "text": text})
}

fn put(id: i64, text: &str) -> Value {
    rows::upsert(row(id, text))
}

fn gone(id: i64) -> Value {
    rows::delete(json!({"id": id}))
}

/// The row key of a `bigint`, in hex.
fn key(id: i64) -> String {
    format!("{id:016x}")
}

/// Makes a test for each transport from functions that take a [`Way`].
macro_rules! on_both_transports {
    ($($case:ident),* $(,)?) => {
        mod native {$(
            #[test]
            #[ignore = "needs HBase"]
            fn $case() {
                super::$case(&crate::hbase::Way::native());
            }
        )*}
        mod thrift {$(
            #[test]
            #[ignore = "needs HBase"]
            fn $case() {
                super::$case(&crate::hbase::Way::gateway("thrift-framed-compact"));
            }
        )*}
    };
}
use on_both_transports;

/// A cluster, and the settings that reach it.
struct Way {
    cluster: Arc<Cluster>,
    transport: String,
}

impl Way {
    fn native() -> Self {
        Self::to(&Cluster::shared(), None)
    }

    fn gateway(role: &str) -> Self {
        Self::to(&Cluster::shared(), Some(role))
    }

    fn to(cluster: &Arc<Cluster>, gateway: Option<&str>) -> Self {
        Self {
            cluster: cluster.clone(),
            transport: gateway.map_or_else(|| cluster.native(), |role| cluster.gateway(role)),
        }
    }

    fn is_native(&self) -> bool {
        self.transport.contains("quorum")
    }

    /// `table` and `sink` are entries of a YAML map in flow style.
    fn job(&self, table: &str, sink: &str) -> Serving {
        let tables = Tables::on(&self.cluster);
        let job = Serving {
            job: Job::new(""),
            table: tables.get("t"),
            tables,
            transport: self.transport.clone(),
            files: Cell::new(0),
        };
        job.configure(table, sink);
        fs::create_dir(job.path("t")).unwrap();
        job
    }
}

/// A job that writes Debezium events from the folder `t` to one HBase table, through the sink `s`.
struct Serving {
    job: Job,
    table: Table,
    tables: Tables,
    transport: String,
    files: Cell<u32>,
}

impl Deref for Serving {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl Serving {
    fn configure(&self, table: &str, sink: &str) {
        let source = "type: file, path: ./t, format: debezium-json, monitor-interval: 20ms";
        let sink = format!("type: hbase, {}, table-name: '{}', {sink}", self.transport, self.table.name);
        self.write(
            CONFIG,
            format!("state: ./state\nsource: {{{source}}}\ntables: {{t: {{{table}}}}}\nsinks: {{s: {{{sink}}}}}\n"),
        );
    }

    fn add(&self, events: &[Value]) {
        self.files.set(self.files.get() + 1);
        self.write_at_once(&format!("t/{}.jsonl", self.files.get()), rows::lines(events));
    }

    #[track_caller]
    fn load(&self, events: &[Value]) -> Finished {
        self.add(events);
        self.run_once().assert_success()
    }

    /// `run --once` with one other setting for the sink, as `key=value`.
    #[track_caller]
    fn run_with(&self, setting: &str) -> Finished {
        self.run("run", &["--once", &format!("--set=sinks.s.{setting}")])
    }

    fn checkpoint(&self) -> Value {
        let text = fs::read_to_string(self.path(CHECKPOINT)).unwrap_or("null".into());
        text.parse::<Value>().unwrap()["content"].take()
    }

    /// Changes the sink's part of the checkpoint.
    fn edit_record(&self, edit: impl FnOnce(&mut Value)) {
        let mut content = self.checkpoint();
        let mut checksum = flate2::Crc::new();
        edit(&mut content["sink"]);
        checksum.update(content.to_string().as_bytes());
        self.write(CHECKPOINT, json!({"version": 1, "crc32": checksum.sum(), "content": content}).to_string());
    }

    /// Makes the checkpoint one of the record's first version.
    fn downgrade_record(&self) {
        self.edit_record(|record| {
            record["format"].as_object_mut().unwrap().remove("escapes");
            let fields = record.as_object_mut().unwrap();
            fields.retain(|name, _| !["witnesses", "workers_deleted_ms", "is_behind", "crashes_ms"].contains(&&**name));
            let former = json!({"version": 1, "ends_with_put": false, "has_long_values": false});
            fields.extend(former.as_object().unwrap().clone());
        });
    }

    /// Both by `run` and by `validate --connect`.
    #[track_caller]
    fn assert_refused(&self, cause: &str) {
        self.run_once().assert_error(&[cause]);
        let connected = self.run("validate", &["--connect"]);
        assert!(connected.code != Some(0) && connected.stdout.contains(cause), "{connected:?}");
    }

    /// Both by HBase's client and by `read`.
    #[track_caller]
    fn assert_rows(&self, expected: &[Value]) {
        rows::assert_same(self.table.rows(COLUMNS), expected, "HBase's client");
        rows::assert_same(self.read("s", "t"), expected, "read");
    }
}
