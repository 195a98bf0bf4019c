//! Tables in a real Hive metastore.

use serde_json::{Value, json};

use super::{BY_DAY, EAGER_SERVICES, row};
use crate::support::{
    hadoop::Metastore,
    lake::Lake,
    process::{self, Signal},
    proxy::Proxy,
    rows::{assert_same, upsert},
    spark::{self, Hudi, Step},
};

/// A query by name, with the rows that it must give.
type Expected = (String, Vec<Value>);

#[test]
#[ignore = "needs a Hive metastore and Spark"]
fn spark_finds_by_name_what_is_synced_through_changes_and_outages() {
    let metastore = Metastore::start(&[], &[]);
    let (_first, mut queries) = columns_and_partitions_follow_the_table(&metastore);
    let (_second, query) = hudis_names_register_a_copy_on_write_table(&metastore);
    queries.push(query);
    let (_third, query) = a_time_partition_gets_a_key_beside_its_column(&metastore);
    queries.push(query);
    each_switch_works_under_each_of_its_names(&metastore);
    another_tables_name_is_refused(&metastore);
    an_outage_delays_only_the_sync(&metastore);

    let steps: Vec<_> = queries.iter().map(|(query, _)| Step::sql(query)).collect();
    for (found, (query, rows)) in spark::run_by_name(Hudi::V1_2, &metastore, &[], &steps).into_iter().zip(&queries) {
        assert_same(found.expect(query).rows, rows, query);
    }
}

/// Each as `name type`, without Hudi's own.
fn columns(list: &Value) -> Vec<String> {
    let describe =
        |column: &Value| format!("{} {}", column["name"].as_str().unwrap(), column["type"].as_str().unwrap());
    list.as_array().unwrap().iter().map(describe).filter(|column| !column.starts_with("_hoodie_")).collect()
}

fn drop_partition(lake: &Lake, partition: &str, more: &[&str]) -> process::Finished {
    lake.write("nothing.json", "[]");
    let operation = "--set=sinks.lake.hoodie.datasource.write.operation=delete_partitions";
    let partition = format!("--set=sinks.lake.partition={partition}");
    lake.run("run", &[&["--once", "--set=source.path=./nothing.json", operation, &partition], more].concat())
}

fn columns_and_partitions_follow_the_table(metastore: &Metastore) -> (Lake, Vec<Expected>) {
    let sink = format!(
        "hoodie.datasource.write.partitionpath.field: [day, hour], hoodie.datasource.write.hive_style_partitioning: true, \
         hoodie.bucket.index.num.buckets: 1, compaction.delta_commits: 0, \
         hive_sync.metastore.uris: '{}', hive_sync.db: Shop, hive_sync.table: 'ods_${{table}}'",
        metastore.uri()
    );
    let lake = Lake::from_files("debezium-json", "columns: {hour: int, n: int, extra: 'row<x int>'}", &sink);
    let narrow = |id, day: &str| json!({"id": id, "day": day, "hour": 7, "n": id, "extra": {"x": 1}, "Note": "a"});
    lake.load(&[narrow(1, "mon"), narrow(2, "a/b=c é"), narrow(3, "gone")].map(upsert));
    let entry = metastore.entry("shop.ods_t_rt").unwrap();
    assert_eq!(entry.table["tableType"], "EXTERNAL_TABLE");
    assert_eq!(columns(&entry.table["partitionKeys"]), ["day string", "hour int"]);
    for partition in &entry.partitions {
        let folder = partition["sd"]["location"].as_str().unwrap().strip_prefix("file:").unwrap();
        assert!(std::path::Path::new(folder).join(".hoodie_partition_metadata").exists(), "{folder}");
    }
    metastore.comment_on("shop.ods_t_rt");

    // Enough columns for Spark's schema to take several parameters.
    let padding = |value: Value| (0..70).map(move |index| (format!("padding_{index}"), value.clone()));
    let mut wide = json!({"id": 4, "day": "tue", "hour": 8, "n": 1u64 << 40, "extra": {"x": 2, "y": "z"}, "Note": "b"});
    wide.as_object_mut().unwrap().extend(padding(true.into()));
    lake.add(&[upsert(wide.clone())]);
    let types =
        ["n=bigint", "hour=bigint", "extra=row<x int, y string>"].map(|it| format!("--set=tables.t.columns.{it}"));
    let types = types.each_ref().map(String::as_str);
    lake.run("run", &[&["--once"], &types[..]].concat()).assert_success();
    drop_partition(&lake, "day=gone", &types).assert_success();
    let mut update = narrow(1, "mon");
    update["Note"] = "in a log".into();
    lake.add(&[upsert(update)]);
    lake.run("run", &[&["--once"], &types[..]].concat()).assert_success();

    for (name, format) in [("ods_t_ro", "HoodieParquetInput"), ("ods_t_rt", "Realtime"), ("ods_t", "Realtime")] {
        let name = format!("shop.{name}");
        assert_eq!(metastore.partitions(&name), ["a/b=c é|7", "mon|7", "tue|8"]);
        let entry = metastore.entry(&name).unwrap();
        assert!(entry.table["sd"]["inputFormat"].as_str().unwrap().contains(format));
        assert_eq!(columns(&entry.table["partitionKeys"]), ["day string", "hour bigint"]);
        assert_eq!(entry.table["parameters"]["spark.sql.sources.schema.numParts"], "2");
        for holder in entry.partitions.iter().chain([&entry.table]) {
            let found = columns(&holder["sd"]["cols"]);
            let wanted = ["n bigint", "extra struct<x:int,y:string>", "note string", "padding_69 boolean"];
            assert!(wanted.iter().all(|column| found.contains(&column.to_string())), "{found:?}");
        }
    }
    let commented = metastore.entry("shop.ods_t_rt").unwrap().table;
    assert_eq!(commented["parameters"]["comment"], "by a user");
    assert!(commented["sd"]["cols"].to_string().contains("by a user"));

    let rows = |note: &str| {
        let mut old = [narrow(1, "mon"), narrow(2, "a/b=c é")];
        old[0]["Note"] = note.into();
        for row in &mut old {
            row["extra"]["y"] = Value::Null;
            row.as_object_mut().unwrap().extend(padding(Value::Null));
        }
        old.into_iter().chain([wide.clone()]).collect::<Vec<_>>()
    };
    let queries = [("ods_t", "in a log"), ("ods_t_rt", "in a log"), ("ods_t_ro", "a")];
    let mut queries = queries.map(|(name, note)| (format!("SELECT * FROM shop.{name}"), rows(note))).to_vec();
    queries.push(("SELECT id FROM shop.ods_t WHERE day = 'tue' AND hour = 8".into(), vec![json!({"id": 4})]));
    (lake, queries)
}

fn a_time_partition_gets_a_key_beside_its_column(metastore: &Metastore) -> (Lake, Expected) {
    let sink = format!(
        "hoodie.datasource.write: {{partitionpath.field: at, keygenerator.type: TIMESTAMP}}, \
         hoodie.keygen.timebased: {{timestamp.type: DATE_STRING, input.dateformat: 'yyyyMMdd HH', output.dateformat: yyyy/MM/dd}}, \
         table.type: COPY_ON_WRITE, hive_sync.metastore.uris: '{}', hive_sync.db: times",
        metastore.uri()
    );
    let lake = Lake::from_files("json", "", &sink);
    let rows = [json!({"id": 1, "at": "20240229 23"}), json!({"id": 2, "at": "20240301 00"})];
    lake.load(&rows[..1]);
    lake.load(&rows[1..]);
    let entry = metastore.entry("times.t").unwrap();
    assert_eq!(columns(&entry.table["partitionKeys"]), ["at_partition string"]);
    assert_eq!(columns(&entry.table["sd"]["cols"]), ["id bigint", "at string"]);
    assert_eq!(metastore.partitions("times.t"), ["2024-02-29", "2024-03-01"]);
    (lake, ("SELECT * FROM times.t".into(), rows.to_vec()))
}

fn hudis_names_register_a_copy_on_write_table(metastore: &Metastore) -> (Lake, Expected) {
    let sink = format!(
        "table.type: COPY_ON_WRITE, hoodie.write.table.version: 9, hoodie.datasource.meta.sync.enable: true, \
         hoodie.datasource.hive_sync: {{metastore.uris: '{}', database: spark, table: typed}}",
        metastore.uri()
    );
    let types = "columns: {id: int, a: 'decimal(12,2)', b: date, c: 'timestamp(3)', d: 'array<float>', \
                 e: 'map<string,double>', f: bytes}";
    let lake = Lake::from_files("json", types, &sink);
    lake.run("validate", &["--connect"]).assert_success();
    assert!(metastore.entry("spark.typed").is_none());
    lake.run("create", &[]).assert_success();
    let expected =
        ["id int", "a decimal(12,2)", "b date", "c timestamp", "d array<float>", "e map<string,double>", "f binary"];
    assert_eq!(columns(&metastore.entry("spark.typed").unwrap().table["sd"]["cols"]), expected);
    let row = json!({
        "id": 1, "a": "1.25", "b": "2024-02-29", "c": "2024-02-29T01:02:03.456000Z", "d": [1.5], "e": {"k": 2.5}, "f": null,
    });
    lake.load(std::slice::from_ref(&row));
    assert!(metastore.entry("spark.typed_rt").is_none());
    (lake, ("SELECT * FROM spark.typed".into(), vec![row]))
}

fn each_switch_works_under_each_of_its_names(metastore: &Metastore) {
    let flink = ["hive_sync.enabled", "hive_sync.enable", "hive_sync.auto_create_db", "hive_sync"];
    let [enable, create] = ["enable", "auto_create_database"].map(|key| format!("hoodie.datasource.hive_sync.{key}"));
    let spark = [&*enable, "hoodie.datasource.meta.sync.enable", &create, "hoodie.datasource.hive_sync"];
    for (database, [enabled, also_enabled, creates, group]) in [("first", flink), ("second", spark)] {
        // The address at which nothing answers is passed over.
        let silent = Proxy::start();
        let sink = format!(
            "hoodie.database.name: {database}, hoodie.table.name: my-table, \
             hive_sync.metastore.uris: 'thrift://{},{}'",
            silent.address(),
            metastore.uri()
        );
        let lake = Lake::from_files("json", "columns: {at: timestamp}", &sink);
        let name = format!("{database}.my_table");
        lake.add(&[json!({"id": 1})]);
        for switch in [enabled, also_enabled] {
            lake.run_with(&[&format!("{switch}=false")]).assert_success();
        }
        lake.run_with(&[&format!("{creates}=false")]).assert_error(&[&format!("has no database `{database}`")]);
        assert!(metastore.entry(&name).is_none());
        lake.run_with(&[&format!("{group}.skip_ro_suffix=true"), &format!("{group}.support_timestamp=false")])
            .assert_success();
        // Without the setting the entries keep that form, also for a new column.
        lake.add(&[json!({"id": 2, "later": "2024-02-29T01:02:03Z"})]);
        let skips_suffix = format!("--set=sinks.lake.{group}.skip_ro_suffix=true");
        lake.run("run", &["--once", &skips_suffix, "--set=tables.t.columns.later=timestamp"]).assert_success();
        let storage = metastore.entry(&name).unwrap().table["sd"].take();
        assert_eq!(storage["serdeInfo"]["parameters"]["hoodie.query.as.ro.table"], "true");
        assert_eq!(columns(&storage["cols"])[1..], ["at bigint", "later bigint"]);
        assert!(metastore.entry(&format!("{name}_ro")).is_none() && metastore.entry(&format!("{name}_rt")).is_some());
    }
}

fn another_tables_name_is_refused(metastore: &Metastore) {
    let before = metastore.entry("spark.typed").unwrap().table;
    let sink = format!("hive_sync: {{metastore.uris: '{}', db: spark, table: typed}}", metastore.uri());
    let lake = Lake::from_files("json", "", &sink);
    assert!(lake.run("validate", &["--connect"]).stdout.contains("spark.typed is at"));
    lake.add(&[json!({"id": 1})]);
    lake.run_once().assert_error(&["the data is committed", "spark.typed is at", "hive_sync.table"]);

    let mut running = lake.spawn(&["--set=sinks.lake.commit-interval=50ms"]);
    running.wait_for_log("spark.typed is at");
    lake.add(&[json!({"id": 2})]);
    running.wait_until("the second row", || lake.ids() == [1, 2]);
    assert_eq!(running.stop(Signal::TERM).assert_success().stderr.matches("spark.typed is at").count(), 1);
    assert_eq!(metastore.entry("spark.typed").unwrap().table, before);
    assert!(metastore.entry("spark.typed_ro").is_none());
}

fn an_outage_delays_only_the_sync(metastore: &Metastore) {
    let proxy = Proxy::start();
    let sink = format!(
        "{BY_DAY}, {EAGER_SERVICES}, table.type: COPY_ON_WRITE, commit-interval: 50ms, \
         hive_sync.metastore.uris: 'thrift://{}'",
        proxy.address()
    );
    let lake = Lake::from_files("debezium-json", "", &sink);
    let state = "--set=state=state";
    let mut running = lake.spawn(&[state]);
    let status = || lake.run("status", &[state]).stdout;
    let add = |running: &mut process::Running, id: i64, day: &str| {
        lake.add(&[upsert(row(id, day, 0))]);
        running.wait_until("the commit", || lake.instants(".commit").len() == id as usize);
    };
    add(&mut running, 1, "a");
    running.wait_for_log("retrying until it is back");
    add(&mut running, 2, "b");
    running.wait_until("the state", || status().contains("Tables: 1 degraded."));
    proxy.forward_to(metastore.address());
    running.wait_until("the sync", || metastore.partitions("default.t") == ["a", "b"]);
    running.wait_for_log("synced to the metastore again");
    running.wait_until("the recovery", || status().contains("Tables: 1 running."));
    assert!(status().contains("since recovered: not synced to the metastore"));

    // A metastore that hangs, and then a crash.
    proxy.hold(true);
    add(&mut running, 3, "c");
    add(&mut running, 4, "d");
    running.stop(Signal::KILL);
    drop(proxy);
    let silent = Proxy::start();
    let direct = format!("hive_sync.metastore.uris={}", metastore.uri());
    lake.add(&[upsert(row(5, "e", 0))]);
    lake.run_with(&[&format!("hive_sync.metastore.uris=thrift://{}", silent.address())])
        .assert_error(&["the data is committed", &format!("the metastore at {}", silent.address())]);
    assert_eq!((lake.ids().len(), metastore.partitions("default.t").len()), (5, 2));
    lake.run_with(&[&direct]).assert_success();
    assert_eq!(metastore.partitions("default.t"), ["a", "b", "c", "d", "e"]);

    // So much is missed that the commits which tell of it have been archived.
    drop_partition(&lake, "day=b", &["--set=sinks.lake.hive_sync.enabled=false"]).assert_success();
    for id in 6..16 {
        lake.add(&[upsert(row(id, if id == 6 { "f/g" } else { "a" }, 0))]);
        lake.run_with(&["hive_sync.enabled=false"]).assert_success();
    }
    assert!(lake.instants(".replacecommit").is_empty());
    lake.run_with(&[&direct]).assert_success();
    assert_eq!(metastore.partitions("default.t"), ["a", "c", "d", "e", "f/g"]);
}

#[test]
fn settings_that_cannot_work_are_found_without_a_metastore() {
    let uris = "hive_sync.metastore.uris: 'thrift://localhost'";
    for (sink, expected) in [
        ("hive_sync.enabled: true".to_owned(), "needs `hive_sync.metastore.uris`"),
        ("hive_sync.db: shop".into(), "has no effect without `hive_sync.metastore.uris`"),
        ("hive_sync.metastore.uris: 'jdbc:hive2://localhost'".into(), "expected `thrift://host:port`"),
        (format!("{uris}, hive_sync.table: a.b"), "Hive cannot take the name"),
        (format!("{uris}, hive_sync.db: a, hoodie.datasource.hive_sync.database: b"), "`hive_sync.db`, which differs"),
        (format!("{uris}, hive_sync.mode: jdbc"), "the metastore is called directly"),
        (format!("{uris}, hadoop.rpc.protection: privacy"), "needs Kerberos"),
        ("security.kerberos.login.principal: etl".into(), "unless `path` is on HDFS"),
    ] {
        let report = Lake::from_files("json", "", &sink).run("validate", &["--strict"]).assert_code(2).stdout;
        assert!(report.contains(expected), "{report}");
    }
}
