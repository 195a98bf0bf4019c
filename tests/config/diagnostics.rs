//! A snapshot of each diagnostic, as a person sees it.

use super::{FILE_JOB, KAFKA_JOB, problems};
use crate::support::{
    job::{Job, anabranch},
    process,
};

/// Each case is a test and a snapshot. Its name starts with the code that it shows.
macro_rules! cases {
    ($($name:ident: $config:expr, $arguments:expr;)*) => {
        $(#[test]
        fn $name() {
            let output = validate(stringify!($name), &$config, &$arguments);
            insta::assert_snapshot!(stringify!($name), output);
        })*

        const NAMES: &[&str] = &[$(stringify!($name)),*];
    };
}

cases! {
    unreadable_file: FILE_JOB, ["missing.yaml"];
    syntax_of_yaml: with_sink("commit-interval: [30s\n    commit-rows: 5"), [];
    syntax_of_a_reference_in_braces: with_sink("tables: {orders: {path: ./${table}}}"), [];
    syntax_of_toml: FILE_JOB, ["broken.toml"];
    syntax_of_json: FILE_JOB, ["broken.json"];
    syntax_of_properties: FILE_JOB, ["broken.properties"];
    syntax_of_set: FILE_JOB, ["--set", "memory-limit"];
    foreign_file: "CREATE TABLE orders (id BIGINT) WITH ('connector' = 'kafka');", [];
    limit_exceeded: format!("name: {}{}", "[".repeat(40), "]".repeat(40)), [];
    duplicate_key: with_sink("table.type: MERGE_ON_READ\n    table: {type: COPY_ON_WRITE}"), [];
    unknown_key: with_sink("comit-interval: 30s"), [];
    unknown_key_within_nesting: with_sink("hoodie:\n      bukcet:\n        index: {num.buckets: 8}"), [];
    unknown_key_of_another_section: with_sink("memory-limit: 1gb"), [];
    unknown_key_that_names_another_file: format!("include: base.yaml\n{FILE_JOB}"), [];
    unknown_key_like_no_other: with_sink("zzz: {a: 1, b: 2}"), [];
    unknown_key_of_the_kafka_client: KAFKA_JOB, ["--set", "source.properties.max.pol.records=5"];
    unknown_key_from_set: FILE_JOB, ["--set", "sinks.lake.comit-rows=5"];
    unknown_key_in_an_idle_profile: format!("{FILE_JOB}profiles:\n  prod: {{memory-limt: 1gb}}"), [];
    missing_key: FILE_JOB.replace("    path: ./lake/${table}\n", ""), [];
    missing_key_of_type: FILE_JOB.replace("  type: file\n", ""), [];
    missing_key_in_an_empty_file: "", [];
    invalid_value_of_a_choice: with_sink("table.type: MERGE_ON_RAED"), [];
    invalid_value_of_a_duration: with_sink("commit-interval: soon"), [];
    invalid_value_of_type: FILE_JOB.replace("hudi", "hoodi"), [];
    invalid_value_of_the_wrong_shape: with_sink("commit-rows: [1]\n    commit-interval: {seconds: 1}\n    tables: all"), [];
    invalid_value_from_a_reference: with_sink("commit-rows: ${env:WORD}"), [];
    invalid_value_of_a_name: FILE_JOB.replace("orders:", "../orders:"), [];
    invalid_value_that_is_absent: with_sink("commit-interval:"), [];
    invalid_value_of_the_jobs_name: FILE_JOB, ["--set", "name=a\u{1b}[2Jb"];
    invalid_value_of_the_time_zone: format!("{FILE_JOB}time-zone: Europe/Berln"), [];
    invalid_expression: FILE_JOB.replace("[id]", "[id]\n    filter: tenant <> 'test' AND"), [];
    out_of_range: format!("{FILE_JOB}memory-limit: 256"), [];
    unknown_profile: format!("{FILE_JOB}profiles: {{prod: , test: }}"), ["--profile", "prd"];
    unknown_table: with_sink("tables:\n      order: {commit-rows: 5}"), [];
    invalid_reference: FILE_JOB.replace("${table}", "${tabel}").replace("./in", "./${table}"), [];
    invalid_reference_to_a_date: FILE_JOB.replace("./in", "./${dateformat(YYYY-MM)}"), [];
    unresolved_reference: KAFKA_JOB.replace("127.0.0.1:9092", "${env:UNSET}\n  properties.client.id: ${file:absent}"), [];
    unresolved_reference_when_connecting: FILE_JOB.replace("./in", "${env:UNSET}"), ["--connect"];
    literal_secret: KAFKA_JOB.replace("tables:", "  properties.ssl.key.password: hunter2\ntables:"), ["--strict"];
    needs_once: FILE_JOB.replace("./in", "./${dateformat(yyyyMMdd, -1, DAY)}"), [];
    needs_once_to_overwrite: with_sink("write-mode: INSERT_OVERWRITE"), [];
    ignored_option: with_sink("hoodie.upsert.shuffle.parallelism: 200"), [];
    ignored_option_when_strict: with_sink("hoodie.metadata.enable: false"), ["--strict"];
    unsupported_option: with_sink("hoodie.metadata.enable: true\n    hoodie.bootstrap.base.path: /old"), [];
    same_target_of_two_sinks: format!("{FILE_JOB}  copy:\n    type: hudi\n    path: lake/../lake/orders/"), [];
    same_target_of_two_tables: FILE_JOB.replace("/${table}", "").replace("sinks:", "  items: {key: id}\nsinks:"), [];
    broken_rule: FILE_JOB.replace("[id]", "[id, id]"), [];
    sizing: with_sink("hoodie.bucket.index.num.buckets: 2"), [];
    connection_check: FILE_JOB, ["--connect"];
}

fn with_sink(lines: &str) -> String {
    format!("{FILE_JOB}    {lines}\n")
}

fn validate(name: &str, config: &str, arguments: &[&str]) -> String {
    let job = Job::new(config);
    job.write("broken.toml", "[sinks.lake]\ncommit-interval = 30s\n");
    job.write("broken.json", "{\n  \"name\": \"a\"\n  \"state\": \"b\"\n}\n");
    job.write("broken.properties", "state=C:\\users\\me\n");
    let finished = process::run(job.command("validate", arguments).env("WORD", "many").env_remove("UNSET"));
    let code = finished.stdout.split(['[', ']']).nth(1).unwrap_or("none");
    assert!(name.starts_with(&code.replace('-', "_")), "{finished:?}");
    let folder = job.path("").canonicalize().expect("the job's folder").display().to_string();
    format!("{}exit code: {:?}", finished.stdout.replace(&folder, "FOLDER"), finished.code.expect("an exit code"))
}

#[test]
fn every_code_has_a_snapshot() {
    let page =
        process::run(anabranch().args(["explain", "diagnostics", "--format", "markdown"])).assert_success().stdout;
    let codes: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    assert!(codes.contains(&"unknown-key"), "{page}");
    for code in codes {
        assert!(NAMES.iter().any(|name| name.starts_with(&code.replace('-', "_"))), "{code}");
    }
}

#[test]
fn a_variable_is_named_as_the_layer() {
    let job = Job::new(FILE_JOB);
    let finished = process::run(job.command("validate", &[]).env("ANABRANCH__SINKS__LAKE__COMMIT_INTERVAL", "often"));
    insta::assert_snapshot!(finished.assert_code(2).stdout);
}

#[test]
fn every_problem_is_reported_in_one_run_and_none_twice() {
    let job = Job::new(
        "\
memory-limit: lots
source:
  type: kafka
  topc: orders
  format: debezium-json
  properties.bootstrap.servers: no-port
tables:
  orders: {key: id, columns: {price: money}}
  items: {key: id}
sinks:
  lake:
    type: hudi
    path: ftp://host/${table}
    commit-rows: -1
    tables: {orderz: {commit-rows: 1}}
",
    );
    let found = problems(&job, &["--set", "nmae=x"]);
    let expected = [
        "invalid-value memory-limit",
        "unknown-key source.topc",
        "broken-rule source.properties.bootstrap.servers",
        "broken-rule tables.orders.columns.price",
        "broken-rule sinks.lake.path",
        "out-of-range sinks.lake.commit-rows",
        "unknown-table sinks.lake.tables.orderz",
        "unknown-key nmae",
    ];
    assert_eq!(found, expected);
}

#[test]
fn an_unset_variable_is_never_more_than_a_notice() {
    let keys = [
        "name",
        "state",
        "memory-limit",
        "time-zone",
        "source.topic",
        "source.format",
        "source.properties.bootstrap.servers",
        "source.properties.security.protocol",
        "tables.orders.key",
        "tables.orders.from",
        "tables.orders.columns.id",
        "sinks.lake.path",
        "sinks.lake.table.type",
        "sinks.lake.hoodie.bucket.index.num.buckets",
    ];
    for tables in ["tables:\n", "tables:\n  items: {key: id}\n"] {
        let job = Job::new(&KAFKA_JOB.replace("tables:\n", tables).replace("debezium-json", "json").replace(
            "topic: shop.public.orders",
            if tables.contains("items") { "topic: [orders, items]" } else { "topic: orders" },
        ));
        for key in keys {
            let suffix = if key == "sinks.lake.path" { "/${table}" } else { "" };
            let found = problems(&job, &["--set", &format!("{key}=${{env:ANABRANCH_UNSET}}{suffix}")]);
            assert_eq!(found, [format!("unresolved-reference {key}")]);
        }
    }
}
