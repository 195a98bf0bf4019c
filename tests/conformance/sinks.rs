//! The sinks of this repository as subjects.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Columns, Subject, conformance};
use crate::support::{
    hbase::{Cluster, Tables},
    hudi_rs,
    job::Job,
    kudu,
    spark::{self, Step},
    wait,
};

conformance!(hudi, Hudi, "needs Kafka and Python");
conformance!(hbase_native, HBase::native(), "needs Kafka and HBase");
conformance!(hbase_thrift, HBase::thrift(), "needs Kafka and HBase");
conformance!(kudu_sink, Kudu::new(), "needs Kafka and Kudu");

/// One sink of each type, for a [`Replica`](super::Replica) that feeds them all at once.
pub(crate) fn all_sinks() -> Vec<Box<dyn Subject>> {
    all_sinks_on(&Cluster::shared(), &kudu::Cluster::shared())
}

/// As [`all_sinks`], on these clusters.
pub(crate) fn all_sinks_on(hbase: &Arc<Cluster>, kudu: &kudu::Cluster) -> Vec<Box<dyn Subject>> {
    vec![Box::new(Hudi), Box::new(HBase::native_on(hbase)), Box::new(Kudu(kudu::Family::on(kudu)))]
}

/// Only Hudi, where more sinks would test nothing more.
pub(crate) fn one_sink() -> Vec<Box<dyn Subject>> {
    vec![Box::new(Hudi)]
}

struct Hudi;

impl Subject for Hudi {
    fn name(&self) -> &'static str {
        "hudi"
    }

    fn settings(&self) -> String {
        "type: hudi, path: './lake/${table}', commit-interval: 100ms".into()
    }

    fn own_rows(&self, job: &Job, table: &str, _columns: Columns<'_>) -> Option<Vec<Value>> {
        // In table version 6, hudi-rs omits the logs that follow a pending compaction. Spark reads those, as
        // `every_reader_gives_the_models_rows` shows. A running job may be at the same work, and refuses us meanwhile.
        wait::until("the compactions", || {
            job.run("compact", &["--sink", self.name(), "--table", table]).code == Some(0)
        });
        Some(hudi_rs::read(&[job.path("lake").join(table)]).remove(0).unwrap())
    }

    fn change_from_outside(&self, job: &Job, table: &str, upserts: &[(i64, i32)], deleted: i64) {
        let step = |operation, rows: &[(i64, i32)]| {
            let rows: Vec<_> = rows.iter().map(|(id, n)| json!({"id": id, "n": n})).collect();
            Step::write(job.path("lake").join(table), "id bigint, n int", &rows).options(&[
                ("hoodie.datasource.write.operation", operation),
                ("hoodie.metadata.enable", "false"),
                ("hoodie.write.auto.upgrade", "false"),
                ("hoodie.index.type", "BUCKET"),
                ("hoodie.bucket.index.num.buckets", "4"),
            ])
        };
        let outcomes = spark::run(spark::Hudi::V1_2, &[step("upsert", upserts), step("delete", &[(deleted, 0)])]);
        outcomes.into_iter().for_each(|outcome| drop(outcome.unwrap()));
    }
}

struct HBase {
    tables: Tables,
    transport: String,
}

impl HBase {
    fn native() -> Self {
        Self::native_on(&Cluster::shared())
    }

    fn native_on(cluster: &Arc<Cluster>) -> Self {
        Self { tables: Tables::on(cluster), transport: cluster.native() }
    }

    fn thrift() -> Self {
        let cluster = Cluster::shared();
        Self { tables: Tables::on(&cluster), transport: cluster.gateway("thrift") }
    }
}

impl Subject for HBase {
    fn name(&self) -> &'static str {
        "hbase"
    }

    fn settings(&self) -> String {
        let transport = &self.transport;
        let name = self.tables.get("${table}").name;
        let buffer = "sink.buffer-flush.max-rows: 100, sink.buffer-flush.interval: 50ms, commit-interval: 100ms";
        format!("type: hbase, {transport}, table-name: '{name}', family: d, create-table: true, {buffer}")
    }

    fn own_rows(&self, _job: &Job, table: &str, columns: Columns<'_>) -> Option<Vec<Value>> {
        Some(self.tables.get(table).rows(columns))
    }

    fn change_from_outside(&self, _job: &Job, table: &str, upserts: &[(i64, i32)], deleted: i64) {
        let table = self.tables.get(table);
        upserts.iter().for_each(|(id, n)| drop(table.run(&format!("put {id:016x} d:n {n:08x}"))));
        table.run(&format!("delete {deleted:016x}"));
    }
}

struct Kudu(kudu::Family);

impl Kudu {
    fn new() -> Self {
        Self(kudu::Family::on_shared())
    }
}

impl Subject for Kudu {
    fn name(&self) -> &'static str {
        "kudu"
    }

    fn settings(&self) -> String {
        let masters = self.0.cluster().masters();
        let name = self.0.name("${table}");
        let buffer = "writer.maxBufferSize: 100, writer.flushInterval: 50ms, commit-interval: 100ms";
        format!("type: kudu, masters: '{masters}', table-name: '{name}', create-table: true, {buffer}")
    }

    fn own_rows(&self, _job: &Job, table: &str, columns: Columns<'_>) -> Option<Vec<Value>> {
        Some(self.0.rows(table, columns))
    }

    fn change_from_outside(&self, _job: &Job, table: &str, upserts: &[(i64, i32)], deleted: i64) {
        let upserts = upserts.iter().map(|(id, n)| format!("upsert id={id} n={n}"));
        let writes: Vec<_> = upserts.chain([format!("delete id={deleted}")]).collect();
        self.0.write(table, &writes.iter().map(String::as_str).collect::<Vec<_>>());
    }

    fn holds(&self, data_type: &str) -> bool {
        !data_type.contains('<')
    }
}
