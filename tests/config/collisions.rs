//! `validate --each` on jobs that share a state folder or a target.

use std::{fs, os::unix::fs::symlink};

use super::json_list;
use crate::support::{
    hbase,
    job::{CONFIG, Job},
    kudu,
    proxy::Proxy,
};

const FILES: &str = "source: {type: file, path: ./in, format: json}";
const KAFKA: &str =
    "source: {type: kafka, topic-pattern: '.*', format: debezium-json, properties.bootstrap.servers: '127.0.0.1:9092'}";
const ORDERS: &str = "orders: {key: [id]}";

fn config(name: &str, source: &str, tables: &str, sink: &str) -> String {
    format!("name: {name}\nstate: ./state\n{source}\ntables: {{{tables}}}\nsinks:\n  s: {{{sink}}}\n")
}

fn hudi(path: &str) -> String {
    format!("type: hudi, path: '{path}'")
}

fn hbase(access: &str, table: &str) -> String {
    format!("type: hbase, {access}, table-name: '{table}', family: d, create-table: true")
}

fn kudu(masters: &str, table: &str) -> String {
    format!("type: kudu, masters: '{masters}', table-name: '{table}', create-table: true")
}

/// A folder with two configs.
fn pair(first: &str, second: &str) -> Job {
    let job = Job::new(first);
    job.write("other.yaml", second);
    job
}

/// The severity of each collision, joined by spaces.
#[track_caller]
fn collisions(job: &Job, arguments: &[&str]) -> String {
    let finished = job.run("validate", &[&["other.yaml", "--each", "--format=json"], arguments].concat());
    let found = json_list(&finished);
    let (found, others): (Vec<_>, Vec<_>) = found.iter().partition(|problem| problem["code"] == "same-target");
    assert!(others.iter().all(|problem| problem["severity"] != "error"), "{finished:?}");
    let severities: Vec<_> = found.iter().map(|problem| problem["severity"].as_str().unwrap()).collect();
    finished.assert_code(if severities.contains(&"error") { 2 } else { 0 });
    severities.join(" ")
}

#[test]
fn two_jobs_with_one_name_and_state_are_an_error_until_one_has_another_name() {
    let first = config("a", FILES, ORDERS, &hudi("./one"));
    let second = |name, state| config(name, FILES, ORDERS, &hudi("./two")).replace("./state", state);
    for (name, state, expected) in
        [("a", "./state", "error"), ("a", "x/../link/", "error"), ("b", "./state", ""), ("a", "./elsewhere", "")]
    {
        let job = pair(&first, &second(name, state));
        fs::create_dir(job.path("state")).unwrap();
        symlink("state", job.path("link")).unwrap();
        assert_eq!(collisions(&job, &[]), expected, "{name} in {state}");
    }
    Job::new(&first).run("validate", &["--each", &format!("./{CONFIG}")]).assert_success();
}

#[test]
fn two_jobs_with_one_target_are_found_however_it_is_spelled() {
    let quorum = |servers: &str| format!("zookeeper.quorum: '{servers}'");
    let cases = [
        (hudi("./lake/orders"), hudi("lake/x/../${table}/"), "error"),
        (hudi("./lake/orders"), hudi("./link/orders"), "error"),
        (hudi("./lake/orders"), hudi("./lake/orders2"), ""),
        (hudi("${env:ANABRANCH_UNSET}/t"), hudi("${env:ANABRANCH_UNSET}/t"), "error"),
        (hudi("s3://b/t"), hudi("s3a://b//t/"), "error"),
        (hudi("s3://b/t"), hudi("gs://b/t"), ""),
        (hudi("hdfs://NN/t"), hudi("hdfs://nn:8020/t"), "error"),
        (hudi("hdfs://nn/t"), hudi("hdfs://other/t"), ""),
        (hudi("hdfs://nn/t"), hudi("hdfs:///t"), "notice"),
        (hudi("abfss://c@x.dfs.core.windows.net/t"), hudi("abfs://c@x.blob.core.windows.net/t"), "error"),
        (hudi("abfss://c@x.dfs.core.windows.net/t"), hudi("abfss://c@y.dfs.core.windows.net/t"), ""),
        (hbase(&quorum("a,b,c"), "t"), hbase(&quorum("d, B.:2181"), "default:t"), "error"),
        (hbase(&quorum("localhost"), "n:t"), hbase(&quorum("[::1]:2181"), "n:t"), "error"),
        (hbase(&quorum("a"), "t"), hbase(&quorum("a"), "n:t"), ""),
        (hbase(&quorum("a"), "t"), hbase(&quorum("a:2182"), "t"), ""),
        (hbase(&quorum("a"), "t"), hbase("zookeeper.quorum: a, zookeeper.znode.parent: /second", "t"), ""),
        (hbase(&quorum("a"), "t"), hbase("thrift.address: gateway", "t"), "notice"),
        (hbase("hbase-site: lake/site.xml", "t"), hbase("hbase-site: ./link/site.xml", "t"), "error"),
        (kudu("a,b,c", "t"), kudu("C:7051", "t"), "error"),
        (kudu("localhost", "t"), kudu("127.0.0.1", "t"), "error"),
        (kudu("primary", "t"), kudu("standby", "t"), ""),
        (kudu("a:2181", "t"), hbase(&quorum("a"), "t"), ""),
    ];
    for (first, second, expected) in cases {
        let job = pair(&config("a", FILES, ORDERS, &first), &config("b", FILES, ORDERS, &second));
        fs::create_dir(job.path("lake")).unwrap();
        symlink("lake", job.path("link")).unwrap();
        assert_eq!(collisions(&job, &[]), expected, "{first} and {second}");
    }
}

#[test]
fn a_pattern_takes_the_target_of_every_table_that_it_may_match() {
    let lake = hudi("./lake/${table}");
    let by_name = |name| hbase("zookeeper.quorum: a", name);
    let moved = format!("{lake}, tables: {{orders: {{path: ./elsewhere}}}}");
    let cases = [
        (("'*': {}", &lake), ("'*': {}", &lake), "error"),
        (("'*': {}", &lake), (ORDERS, &lake), "error"),
        (("orders: {}", &lake), ("orders: {}", &lake), "error"),
        (("'shop.public.*': {}", &lake), ("t: {key: [id]}", &hudi("./lake/orders")), "error"),
        (("'a*': {}", &lake), ("'*z': {}", &lake), "error"),
        (("'a_*': {}", &lake), ("'b_*': {}", &lake), ""),
        (("'*': {except: [orders]}", &lake), (ORDERS, &lake), ""),
        (("'*': {except: ['archive.*']}", &lake), (ORDERS, &lake), "error"),
        (("'*': {except: ['b_*']}", &lake), ("'b_*': {}", &lake), ""),
        (("'*': {}", &lake), ("'*': {}", &hudi("./lake/b/${table}")), ""),
        (("'*': {}", &lake), ("'*': {}", &hudi("./lake/b_${table}")), "warning"),
        (("'*': {except: ['b_*']}", &lake), ("'*': {}", &hudi("./lake/b_${table}")), ""),
        (("'*': {}", &moved), (ORDERS, &lake), ""),
        (("'*': {}", &moved), (ORDERS, &hudi("./elsewhere")), "error"),
        (("'*': {}", &by_name("n:${table}")), (ORDERS, &by_name("n:orders")), "error"),
        (("'*': {}", &by_name("${table}")), ("'*': {}", &by_name("n:${table}")), ""),
    ];
    for (first, second, expected) in cases {
        for [(tables, sink), (other_tables, other_sink)] in [[first, second], [second, first]] {
            let job = pair(&config("a", KAFKA, tables, sink), &config("b", KAFKA, other_tables, other_sink));
            assert_eq!(collisions(&job, &[]), expected, "{tables} to {sink}, and {other_tables} to {other_sink}");
        }
    }
}

#[test]
fn a_pattern_that_meets_another_job_is_an_error_only_if_both_read_one_source() {
    let kafka = |topics: &str, servers: &str| {
        format!("source: {{type: kafka, {topics}, format: debezium-json, properties.bootstrap.servers: '{servers}'}}")
    };
    let lake = hudi("./lake/${table}");
    let shop = kafka("topic: [shop, stock]", "a:9092,b:9092");
    for (source, tables, expected) in [
        (kafka("topic: billing", "a:9092"), "'*': {}", "warning"),
        (kafka("topic-pattern: 'billing.*'", "a:9092"), "'*': {}", "warning"),
        (kafka("topic: shop", "c:9092"), "'*': {}", "warning"),
        (kafka("topic: billing", "a:9092"), ORDERS, "warning"),
        (FILES.into(), ORDERS, "warning"),
        (kafka("topic: stock", "B:9092"), "'*': {}", "error"),
        (kafka("topic: shop", "a:9092"), ORDERS, "error"),
    ] {
        let job = pair(&config("a", &shop, "'*': {}", &lake), &config("b", &source, tables, &lake));
        assert_eq!(collisions(&job, &[]), expected, "{source} with {tables}");
    }
    let job = pair(&config("a", &shop, ORDERS, &lake), &config("b", FILES, ORDERS, &lake));
    assert_eq!(collisions(&job, &[]), "error");
}

#[test]
#[ignore = "needs Kudu"]
fn connect_makes_it_an_error_if_the_pattern_does_find_the_other_jobs_table() {
    let cluster = kudu::Cluster::shared();
    let table = cluster.new_table();
    table.create("id:int64:key");
    let source = format!("source: {{type: kudu, masters: '{}'}}", cluster.masters());
    let first = config("a", &source, &format!("'{}*': {{}}", table.name()), &hudi("./lake/${table}"));
    let job = pair(&first, &config("b", FILES, ORDERS, &hudi(&format!("./lake/{}", table.name()))));
    job.write("in/orders.jsonl", "{\"id\": 1}\n");
    assert_eq!([collisions(&job, &[]), collisions(&job, &["--connect"])], ["warning", "error"]);
}

#[test]
fn jobs_in_the_form_of_kudus_own_are_compared_too() {
    let flat = |table: &str, sink: &str, folder: &str| {
        format!(
            "job: {{sourceMasterAddresses: primary, sinkMasterAddresses: {sink}, tableName: '{table}', \
             checkpointsDirectory: {folder}}}"
        )
    };
    for (second, expected) in [
        (flat("orders", "standby", "two"), "error"),
        (flat("orders", "third", "one"), "error"),
        (flat("ord*", "standby", "two"), "error"),
        (flat("people", "standby", "one"), ""),
        (config("b", FILES, ORDERS, &kudu("standby", "orders")), "error"),
    ] {
        assert_eq!(collisions(&pair(&flat("orders", "standby", "one"), &second), &[]), expected, "{second}");
    }
}

#[test]
fn a_collision_names_both_files_and_the_way_out_in_every_format_and_shows_no_secret() {
    let first = config("a", KAFKA, "'*': {}", &hudi("./${file:secret}/${table}"));
    let job = pair(&first, &config("b", KAFKA, ORDERS, &hudi("./${file:secret}/orders")));
    job.write("secret", "do-not-show-this");
    for format in ["human", "json", "github", "sarif"] {
        let text = job.run("validate", &["other.yaml", "--each", "--format", format]).assert_code(2).stdout;
        let parts =
            ["same-target", "the jobs in job.yaml and other.yaml", "add `orders` to the `except` of `*` in job.yaml"];
        assert!(parts.iter().all(|part| text.contains(part)) && !text.contains("do-not-show-this"), "{text}");
    }
    let found = json_list(&job.run("validate", &["other.yaml", "--each", "--format=json"]));
    assert_eq!([&found[0]["file"], &found[0]["key"]], ["other.yaml", "sinks.s"]);
    job.write(CONFIG, first.replace("'*': {}", "'*': {except: [orders]}"));
    job.run("validate", &["other.yaml", "--each", "--strict"]).assert_success();
}

#[test]
#[ignore = "needs HBase and Kudu"]
fn connect_knows_one_cluster_under_addresses_that_have_nothing_in_common() {
    let hbase_cluster = hbase::Cluster::shared();
    let kudu_cluster = kudu::Cluster::shared();
    let site = format!("hbase-site: '{}'", hbase_cluster.site().display());
    let proxy = Proxy::start();
    proxy.forward_to(kudu_cluster.masters());
    for (first, second, offline) in [
        (hbase(&hbase_cluster.native(), "twice"), hbase(&site, "twice"), "notice"),
        (kudu(kudu_cluster.masters(), "twice"), kudu(&proxy.address().to_string(), "twice"), ""),
    ] {
        let job = pair(&config("a", FILES, ORDERS, &first), &config("b", FILES, ORDERS, &second));
        job.write("in/orders.jsonl", "{\"id\": 1}\n");
        assert_eq!([collisions(&job, &[]), collisions(&job, &["--connect"])], [offline, "error"], "{second}");
    }
}
