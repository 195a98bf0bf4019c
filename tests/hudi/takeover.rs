//! Tables that Spark made.

use serde_json::{Value, json};

use super::{BY_DAY, row, time_partitions::SharedTables};
use crate::support::{
    kafka::{Message, Topic},
    lake::Lake,
    rows::{assert_same, delete, upsert},
    spark::{self, Hudi, Step},
};

const SCHEMA: &str = "id bigint, day string, kind string, value bigint, price decimal(9,2), tags array<string>, \
                      point struct<x:double,at:timestamp>";
const BUCKETS: [(&str, &str); 2] = [("hoodie.index.type", "BUCKET"), ("hoodie.bucket.index.num.buckets", "3")];

fn full_row(id: i64, value: i64) -> Value {
    let day = ["a", "b"][id as usize % 2];
    let point = json!({"x": 0.5, "at": "2026-01-02T03:04:05.123456Z"});
    json!({"id": id, "day": day, "kind": "k", "value": value, "price": "-1.50", "tags": ["x"], "point": point})
}

fn rows(ids: std::ops::Range<i64>, value: i64) -> Vec<Value> {
    ids.map(|id| full_row(id, value)).collect()
}

/// Three commits that leave rows 0 to 3 with the value 2, and 4 to 10 with 1.
fn spark_writes(lake: &Lake, options: &[(&str, &str)]) -> Vec<Step> {
    let write = |rows: &[Value], operation| {
        Step::write(lake.table(), SCHEMA, rows)
            .options(&[
                ("hoodie.table.name", "made_by_spark"),
                ("hoodie.datasource.write.table.type", "MERGE_ON_READ"),
                ("hoodie.datasource.write.recordkey.field", "id"),
                ("hoodie.datasource.write.partitionpath.field", "day"),
                ("hoodie.datasource.write.precombine.field", "value"),
                ("hoodie.datasource.write.operation", operation),
                ("hoodie.metadata.enable", "false"),
            ])
            .options(options)
    };
    vec![write(&rows(0..12, 1), "upsert"), write(&rows(0..4, 2), "upsert"), write(&rows(11..12, 2), "delete")]
}

#[test]
#[ignore = "needs Kafka and Spark"]
fn we_take_over_sparks_tables_and_resume_from_a_streamer_checkpoint() {
    let topic = Topic::create("rows", 1);
    let mut kept_price = full_row(5, 3);
    kept_price["price"] = "__debezium_unavailable_value".into();
    let events = [
        upsert(full_row(50, 1)),
        upsert(full_row(3, 3)),
        delete(json!({"id": 4})),
        upsert(kept_price),
        upsert(full_row(12, 3)),
    ];
    topic.produce(events.map(|event| Message::without_key(event.to_string())));
    // Streamer's jar is not needed for its checkpoint: Spark's writer copies options with this prefix into the commit.
    let checkpoint = format!("{},0:1", topic.name());
    let streamer = [
        ("hoodie.datasource.write.commitmeta.key.prefix", "deltastreamer"),
        ("deltastreamer.checkpoint.key", &checkpoint),
    ];
    let expected = [rows(0..3, 2), rows(3..4, 3), rows(5..6, 3), rows(6..11, 1), rows(12..13, 3)].concat();

    let three_buckets = "hoodie.bucket.index.num.buckets: 3";
    let plans = [
        ("hoodie.compact.inline", "false"),
        ("hoodie.compact.schedule.inline", "true"),
        ("hoodie.compact.inline.max.delta.commits", "3"),
    ];
    let two_levels = [&BUCKETS[..], &plans, &[("hoodie.datasource.write.partitionpath.field", "kind,day")]].concat();
    let copy_on_write = [("hoodie.datasource.write.table.type", "COPY_ON_WRITE")];
    let version_8 = [("hoodie.write.table.version", "8")];
    for (hudi, other) in [(Hudi::V0_15, &copy_on_write), (Hudi::V1_2, &version_8)] {
        let tables = [(three_buckets, &two_levels[..]), ("index.type: SIMPLE", other)];
        let lakes = tables.map(|(sink, _)| Lake::from_topic(&topic, "debezium-json", "", sink));
        let steps = lakes
            .iter()
            .zip(tables)
            .flat_map(|(lake, (_, options))| spark_writes(lake, &[options, &streamer].concat()));
        let by_time = SharedTables::new(hudi);
        let steps = steps.chain(by_time.writes.clone());
        spark::run(hudi, &steps.collect::<Vec<_>>()).into_iter().for_each(|result| drop(result.unwrap()));

        for (lake, wrong, cause) in [
            (&lakes[0], "hoodie.bucket.index.num.buckets=2", "not written with 2 buckets"),
            (&lakes[0], "hoodie.bucket.index.num.buckets=4", "not written with 4 buckets"),
            (&lakes[0], "index.type=BLOOM", "has a bucket index"),
            (&lakes[1], "index.type=BUCKET", "set `index.type: SIMPLE`"),
        ] {
            let before = lake.files();
            lake.run_with(&[wrong]).assert_error(&[cause]);
            assert!(lake.files() == before, "a refused table was changed");
        }
        for lake in &lakes {
            assert_same(lake.rows(), &[rows(0..4, 2), rows(4..11, 1)].concat(), "read of Spark's table");
            assert!(lake.run_once().assert_success().stderr.contains("resuming from the Hudi Streamer checkpoint"));
            assert_same(lake.rows(), &expected, "read after the takeover");
        }
        // Spark's own compactor might be about to run its plan.
        let compact = |flags| lakes[0].run("compact", flags).assert_success().stdout;
        assert!(compact(&["--planned-only"]).contains("left another program's unfinished compaction"));
        assert!(lakes[0].instants(".compaction.inflight").is_empty());
        assert!(compact(&["--planned-only", "--adopt"]).contains("compacted"));
        // Our compaction, over Spark's Avro logs and ours.
        topic.produce([Message::without_key(upsert(full_row(3, 3)).to_string())]);
        let log =
            lakes[0].run_with(&["compaction.delta_commits=1", "compaction.mode=synchronous"]).assert_success().stderr;
        assert!(log.contains("compacted"), "{log}");
        let reads = lakes.iter().map(|lake| Step::read(lake.table())).chain(by_time.go_on());
        let mut tables = spark::run(hudi, &reads.collect::<Vec<_>>());
        SharedTables::check(tables.split_off(lakes.len()), hudi);
        for table in tables {
            assert_same(table.unwrap().rows, &expected, hudi.version());
        }
    }
}

#[test]
fn a_table_that_cannot_be_written_safely_is_refused_and_left_untouched() {
    let made = Lake::from_files("json", "", "");
    made.load(&[row(1, "a", 1)]);
    for (file, addition, parts) in [
        ("hoodie.properties", "hoodie.table.version=10", ["the table version is 10", "upgrade or downgrade"]),
        (
            "hoodie.properties",
            "hoodie.compaction.payload.class=com.example.Own",
            ["a custom payload class", "a new path"],
        ),
        ("hoodie.properties", "hoodie.table.metadata.partitions=files", ["a metadata table", "drop-metadata-table"]),
        ("hoodie.properties", "anabranch.format.version=2", ["a newer Anabranch", "upgrade"]),
        ("29990101000000000.deltacommit.inflight", "{}", ["another writer has begun", "let it finish"]),
    ] {
        let lake = Lake::from_files("json", "", "");
        let mut files = made.files();
        files.retain(|path, _| !path.contains(".locks"));
        files.entry(format!(".hoodie/{file}")).or_default().extend(addition.bytes());
        files.iter().for_each(|(path, content)| lake.write(&format!("table/{path}"), content));
        lake.add(&[row(2, "a", 1)]);
        lake.run_once().assert_error(&parts);
        assert!(lake.files() == files, "{addition}");
    }
}

#[test]
fn a_running_job_notices_a_metadata_table_before_it_commits() {
    let lake = Lake::from_files("json", "", "commit-rows: 1");
    lake.add(&[row(1, "a", 1)]);
    let mut job = lake.spawn(&[]);
    job.wait_until("a commit", || !lake.instants(".deltacommit").is_empty());
    let properties = lake.files().remove(".hoodie/hoodie.properties").unwrap();
    lake.write(
        "table/.hoodie/hoodie.properties",
        [properties, b"hoodie.table.metadata.partitions=files".to_vec()].concat(),
    );
    lake.add(&[row(2, "a", 1)]);
    job.wait().assert_error(&["has a metadata table"]);
    assert_eq!(lake.ids(), [1]);
}

/// Makes a table of ours look like one that another program made.
fn disown(lake: &Lake, more_properties: &str) {
    let properties = String::from_utf8(lake.files().remove(".hoodie/hoodie.properties").unwrap()).unwrap();
    let is_ours = |line: &&str| line.starts_with("anabranch.") || line.contains(".index.");
    let theirs: String = properties.lines().filter(|line| !is_ours(line)).map(|line| format!("{line}\n")).collect();
    lake.write("table/.hoodie/hoodie.properties", theirs + more_properties);
}

/// Rows 1 to 600, and row 9999 in both partitions, far from the start of their files.
fn table_with_a_key_in_two_partitions() -> Lake {
    let lake = Lake::from_files("debezium-json", "", BY_DAY);
    let rows = (1..=600).map(|id| row(id, ["a", "b"][id as usize % 2], 0));
    lake.add(&Vec::from_iter(rows.chain([row(9999, "a", 0), row(9999, "b", 0)]).map(upsert)));
    lake.run_with(&["key-scope=partition", "hoodie.bucket.index.num.buckets=1"]).assert_success();
    lake
}

#[test]
fn a_key_in_two_partitions_makes_a_takeover_ask_for_the_scope() {
    const ONE_BUCKET: &str = "hoodie.bucket.index.num.buckets=1";
    let answers = [("partition", vec![row(9999, "a", 0), row(9999, "b", 1)]), ("table", vec![row(9999, "b", 1)])];
    for (scope, expected) in answers {
        let lake = table_with_a_key_in_two_partitions();
        disown(&lake, "");
        lake.add(&[upsert(row(9999, "b", 1))]);
        lake.run_with(&[ONE_BUCKET]).assert_error(&["\"9999\" is in several partitions", "key-scope: partition"]);
        lake.run_with(&[ONE_BUCKET, &format!("key-scope={scope}")]).assert_success();
        assert_same(lake.rows().split_off(600), &expected, scope);
    }

    // A row that a log deletes does not count.
    let lake = table_with_a_key_in_two_partitions();
    lake.load(&[delete(row(9999, "a", 0))]);
    disown(&lake, "");
    lake.add(&[upsert(row(9999, "a", 1))]);
    lake.run_with(&[ONE_BUCKET]).assert_success();
    assert_eq!(lake.rows()[600..], [row(9999, "a", 1)]);
}

#[test]
fn a_takeover_names_all_of_its_obstacles_at_once() {
    let lake = table_with_a_key_in_two_partitions();
    disown(&lake, "hoodie.table.metadata.partitions=files\n");
    lake.write("table/.hoodie/29990101000000000.deltacommit.requested", "");
    lake.run_with(&["table.type=COPY_ON_WRITE", "hoodie.write.table.version=9", "index.type=SIMPLE"]).assert_error(&[
        "for 6 reasons",
        "drop-metadata-table: true",
        "`table.type` is COPY_ON_WRITE",
        "`hoodie.write.table.version` is 9",
        "another writer has begun",
        "set `index.type: BUCKET`",
        "key-scope: partition",
    ]);
    disown(&lake, "hoodie.table.version=5\nhoodie.table.cdc.enabled=true\nhoodie.populate.meta.fields=false\n");
    lake.run_once().assert_error(&["for 4 reasons", "version is 5", "change data capture", "no meta columns"]);
}
