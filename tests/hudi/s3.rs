//! Tables and `state` on a real S3 server.

use serde_json::json;

use super::remote::{self, add, count, job_at, row};
use crate::support::{
    hbase::{Cluster, Tables},
    hudi_rs,
    job::Job,
    json_lines,
    process::{Running, Signal},
    rows::{assert_same, lines, upsert},
    s3::Bucket,
    s3_faults::FaultyS3,
    spark::{self, Step},
};

fn job_in(bucket: &Bucket, sink: &str) -> Job {
    job_at(&format!("s3://{}", bucket.name), sink).with_variables(bucket.variables())
}

#[test]
#[ignore = "needs an S3 server and Spark"]
fn through_kills_and_compactions_spark_reads_the_models_rows() {
    let copies = [6, 9].map(|version| {
        let bucket = Bucket::new();
        let job = job_in(&bucket, &format!("hoodie.write.table.version: {version}, {}", remote::ORDERS));
        let expected = remote::load_orders_through_kills(&job);
        bucket.download("lake/t", &job.path("copy"));
        (job, expected)
    });
    let reads = copies.each_ref().map(|(job, _)| Step::read(job.path("copy")));
    for (table, (_, expected)) in spark::run(spark::Hudi::V1_2, &reads).into_iter().zip(&copies) {
        assert_same(table.unwrap().rows, expected, "Spark");
    }
}

#[test]
#[ignore = "needs an S3 server"]
fn a_live_holder_refuses_a_second_and_one_that_stood_still_past_its_term_stops() {
    remote::a_second_writer_is_refused_or_takes_over(&job_in(&Bucket::new(), ""));
}

#[test]
#[ignore = "needs an S3 server"]
fn a_file_of_many_parts_reads_back_and_a_missing_bucket_is_named() {
    let job = job_in(&Bucket::new(), "hoodie.bucket.index.num.buckets: 1");
    remote::a_file_of_many_parts_reads_back(&job);
    for setting in ["state", "sinks.lake.path"] {
        job.run("run", &["--once", &format!("--set={setting}=s3://no-such-bucket/x")])
            .assert_error(&["no-such-bucket", "bucket"]);
    }
}

#[test]
#[ignore = "needs an S3 server and hudi-rs"]
fn throttling_and_lost_replies_leave_each_row_once() {
    let bucket = Bucket::new();
    // With no look-up of keys, a commit that was repeated would show as duplicates.
    let sink = "table.type: COPY_ON_WRITE, hoodie.bucket.index.num.buckets: 1, commit-rows: 100, \
                hoodie.datasource.write.operation: insert, hoodie.insert.dup.policy: NONE";
    let job = job_in(&bucket, sink);
    let faults = FaultyS3::before(&bucket.endpoint);
    let mut command = job.command("run", &["--set=sinks.lake.commit-interval=1h"]);
    let mut running = Running::spawn(command.env("AWS_ENDPOINT", faults.endpoint()));
    let mut rows: Vec<_> = (100..300).map(|id| json!({"id": id, "note": "x"})).collect();
    rows.extend(remote::large_rows());
    for (number, hundred) in rows.chunks(100).enumerate() {
        add(&job, number, &lines(&hundred.iter().cloned().map(upsert).collect::<Vec<_>>()));
        running.wait_until("the commit", || count(&job) >= 100 * (number + 1));
    }
    running.stop(Signal::TERM);
    let kinds =
        ["commit", "create", "delete", "list", "put", "read", "swap", "upload end", "upload part", "upload start"];
    assert_eq!(faults.struck(), kinds);
    job.run("run", &["--once"]).assert_success();
    bucket.download("lake/t", &job.path("copy"));
    assert_same(hudi_rs::read(&[job.path("copy")]).remove(0).unwrap(), &rows, "hudi-rs");
}

#[test]
#[ignore = "needs an S3 server and HBase"]
fn checkpoints_and_dead_letters_are_found_again_in_the_bucket() {
    let bucket = Bucket::new();
    let cluster = Cluster::shared();
    let job = job_in(&bucket, "");
    let tables = Tables::on(&cluster);
    let table = tables.get("t");
    let serving =
        format!("type: hbase, {}, table-name: '{}', family: d, create-table: true", cluster.native(), table.name);
    job.write("more.yaml", format!("on-bad-record: dead-letter\nsinks: {{serving: {{{serving}}}}}\n"));
    add(&job, 1, &(row(1) + "not JSON\n"));
    job.run("run", &["more.yaml", "--once"]).assert_success();
    add(&job, 2, &row(2));
    let log = job.run("run", &["more.yaml", "--once"]).assert_success().stderr;
    assert!(log.contains("sink serving, table t: 1 change in 1 commit"), "{log}");
    assert_eq!(table.rows(&[("id", "bigint"), ("note", "string")]).len(), 2);
    let letters = job.run("dead-letters list", &["more.yaml", "--format=json"]).assert_success().stdout;
    assert_eq!(json_lines(&letters).len(), 2);
    assert!(!job.path("state").exists());
}

#[test]
#[ignore = "needs an S3 server"]
fn the_objects_that_mark_folders_are_taken_for_neither_input_nor_features() {
    let bucket = Bucket::new();
    let job = job_in(&bucket, "");
    let source = format!("--set=source.path=s3://{}/in", bucket.name);
    bucket.create_folder("in");
    bucket.create_folder("in/empty");
    bucket.put("in/1.jsonl", &row(1));
    job.run("run", &["--once", &source]).assert_success();
    for folder in [".schema", ".temp/20200101000000000", ".bucket_index/consistent_hashing_metadata"] {
        bucket.create_folder(&format!("lake/t/.hoodie/{folder}"));
    }
    // A table's folders are examined only after another program's commit.
    let foreign_commit = || {
        let now = jiff::Timestamp::now().strftime("%Y%m%d%H%M%S%3f");
        bucket.put(&format!("lake/t/.hoodie/{now}.deltacommit"), "{}");
    };
    foreign_commit();
    bucket.put("in/2.jsonl", &row(2));
    job.run("run", &["--once", &source]).assert_success();
    assert_eq!(count(&job), 2);
    bucket.put("lake/t/.hoodie/.schema/20200101000000000.schemacommit", "{}");
    foreign_commit();
    job.run("run", &["--once", &source]).assert_error(&["schema-on-read history"]);
}
