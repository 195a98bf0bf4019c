//! Creating a table, the lease, commits and partitions.

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::json;

use super::{BY_DAY, row};
use crate::support::{
    job::CONFIG,
    lake::Lake,
    orders,
    process::Signal,
    rows::{assert_same, delete, upsert},
};

#[test]
fn a_signal_commits_what_waits_and_exits_0() {
    // Two signals that are sent to a frozen process arrive together, and count as one.
    let together = [Signal::STOP, Signal::TERM, Signal::INT, Signal::CONT];
    for signals in [&[Signal::TERM][..], &[Signal::INT], &together] {
        let lake = Lake::from_files("json", "", "commit-interval: 1h");
        lake.add(&[row(1, "a", 1)]);
        let mut command = lake.command("run", &[]);
        let mut job = crate::support::process::Running::spawn(command.env("ANABRANCH_LOG", "trace"));
        job.wait_for_log("buffered 1 changes");
        assert!(lake.instants(".deltacommit").is_empty());
        signals.iter().for_each(|&signal| job.signal(signal));
        job.wait().assert_success();
        assert_eq!(lake.ids(), [1]);
    }
}

#[test]
fn a_live_writer_refuses_a_second_and_a_dead_one_is_replaced_at_once() {
    let lake = Lake::from_files("json", "", "commit-interval: 10ms");
    lake.add(&[row(1, "a", 1)]);
    let mut job = lake.spawn(&[]);
    job.wait_until("a commit", || !lake.instants(".deltacommit").is_empty());
    lake.run_once().assert_error(&[&format!("is in use by process {}", job.id())]);
    job.stop(Signal::KILL);
    lake.load(&[row(2, "a", 1)]);
    assert_eq!(lake.ids(), [1, 2]);
}

#[test]
fn the_state_folder_holds_a_lease_on_the_whole_job() {
    let lake = Lake::from_files("json", "", "commit-interval: 10ms");
    lake.add(&[row(1, "a", 1)]);
    let mut job = lake.spawn(&["--set=state=./state"]);
    job.wait_until("a commit", || !lake.instants(".deltacommit").is_empty());
    let other_table = ["--once", "--set=sinks.lake.path=./other"];
    lake.run("run", &[other_table[0], other_table[1], "--set=state=./state"])
        .assert_error(&["the state of the job", "in use"]);
    lake.run("run", &other_table).assert_success();
}

#[test]
fn an_unwritable_path_is_named_and_does_not_stop_another_sink() {
    let lake = Lake::from_files("json", "", "");
    lake.write("file", "");
    lake.add(&[row(1, "a", 1)]);
    let finished = lake.run("run", &["--once", "--set=sinks.bad.type=hudi", "--set=sinks.bad.path=./file/table"]);
    finished.assert_error(&["sink bad", "file/table", "Not a directory"]);
    assert_eq!(lake.ids(), [1]);
}

#[test]
fn a_full_buffer_writes_files_into_the_open_commit() {
    let events: Vec<_> =
        orders::events(30_000, 3).iter().map(|(_, value)| serde_json::from_str(value).unwrap()).collect();
    let files_with = |settings: &[&str]| {
        let lake = Lake::from_files("debezium-json", "", "commit-interval: 1h");
        lake.add(&events);
        lake.run("run", &[settings, &["--once"]].concat()).assert_success();
        assert_eq!(lake.instants("commit").len(), 1);
        assert_same(lake.rows(), &orders::table(30_000, 3), "read");
        lake.data_files().len()
    };
    // Each bucket has a base file, and the rows that came and went are in none.
    assert_eq!(files_with(&[]), 4);
    assert!(files_with(&["--set=memory-limit=64mb"]) > 4);
    assert_eq!(files_with(&["--set=memory-limit=64mb", "--set=sinks.lake.table.type=COPY_ON_WRITE"]), 4);
}

#[test]
fn what_shapes_a_table_cannot_change() {
    let lake = Lake::from_files("json", "", &format!("{BY_DAY}, hoodie.bucket.index.num.buckets: 2"));
    lake.load(&(0..20).map(|id| row(id, "a", 1)).collect::<Vec<_>>());
    assert_eq!(lake.data_files().len(), 2);
    let before = lake.files();
    for setting in [
        "hoodie.bucket.index.num.buckets=3",
        "hoodie.datasource.write.partitionpath.field=value",
        "hoodie.datasource.write.hive_style_partitioning=true",
        "hoodie.datasource.write.precombine.field=value",
        "hoodie.write.table.version=9",
        "table.type=COPY_ON_WRITE",
        "bucket-hash=0.15",
    ] {
        lake.run_with(&[setting]).assert_error(&[setting.split('=').next().unwrap(), "but the table has"]);
    }
    lake.run("run", &["--once", "--set=tables.t.key=value"]).assert_error(&["`key` is [value] in the config"]);
    assert!(lake.files().iter().all(|(path, content)| path.contains(".locks") || before[path] == *content));
}

#[test]
fn a_row_follows_its_partition_value_and_a_delete_needs_only_the_key() {
    for (setting, after_move) in [("lookup", 2), ("never", 3)] {
        let lake = Lake::from_files("debezium-json", "", &format!("{BY_DAY}, partition-changes: {setting}"));
        lake.load(&[upsert(row(1, "a", 1)), upsert(row(2, "a", 1))]);
        lake.load(&[upsert(row(1, "b", 2))]);
        assert_eq!(lake.rows().len(), after_move);
        lake.load(&[delete(json!({"id": 1, "day": "1970-01-01"}))]);
        assert_eq!(lake.rows(), [row(2, "a", 1)]);
    }
}

#[test]
fn a_partition_value_stays_one_folder_inside_the_table() {
    let days = ["../../out", "..", ".hoodie", "a/b", "50%", "a#1", "日本 語", "line\nbreak"];
    let rows: Vec<_> =
        (0..).zip(days).map(|(id, day)| row(id, day, 1)).chain([json!({"id": 99, "day": null, "value": 1})]).collect();
    let lake = Lake::from_files("json", "", BY_DAY);
    lake.load(&rows);
    assert_eq!(lake.rows(), rows);
    let files = lake.data_files();
    assert!(files.len() == rows.len() && files.iter().all(|path| path.matches('/').count() == 1), "{files:?}");
    assert!(files.iter().any(|path| path.starts_with("a%2Fb/")), "{files:?}");

    let raw =
        Lake::from_files("json", "", &format!("{BY_DAY}, hoodie.datasource.write.partitionpath.urlencode: false"));
    raw.add(&[row(1, "2026/01", 1), row(2, "../../out", 1)]);
    raw.run_once().assert_error(&["line 2", "column `day`", "no safe folder name"]);
    assert!(raw.data_files()[0].starts_with("2026/01/"));
    for nested in ["2026", "2026/01/02"] {
        raw.write("t/1.jsonl", row(3, nested, 1).to_string());
        raw.run_once().assert_error(&["inside or around another"]);
    }
}

#[test]
fn a_changed_key_gets_the_values_of_the_row_that_has_won_whenever_the_buffer_is_flushed() {
    let row = |id: i64, rank: i64, text: &str| json!({"id": id, "rank": rank, "text": text});
    let left_out = "__debezium_unavailable_value";
    let moved = |from, to| json!({"before": row(from, 9, left_out), "after": row(to, 9, left_out), "op": "u"});
    let changes = [upsert(row(1, 5, "new")), upsert(row(1, 2, "late")), moved(1, 2), moved(2, 3)];
    for cut in 1..=changes.len() {
        let lake = Lake::from_files("debezium-json", "", "hoodie.datasource.write.precombine.field: rank");
        lake.load(&changes[..cut]);
        lake.load(&changes[cut..]);
        assert_eq!(lake.rows(), [row(3, 9, "new")], "cut at {cut}");
    }
}

#[test]
fn a_changed_key_leaves_its_former_partition_if_keys_are_per_partition() {
    let options = format!("{BY_DAY}, key-scope: partition");
    let row = |id: i64, day: &str, text: &str| json!({"id": id, "day": day, "text": text});
    let stored = [row(1, "a", "one"), row(1, "b", "other"), row(2, "a", "two"), row(2, "b", "other")];
    let expected = [row(1, "b", "other"), row(2, "b", "other"), row(3, "a", "one"), row(4, "b", "two")];

    let lake = Lake::from_files("debezium-json", "", &options);
    let left_out = "__debezium_unavailable_value";
    let moved = |from, to, day| json!({"before": row(from, "a", left_out), "after": row(to, day, left_out), "op": "u"});
    lake.load(&stored.clone().map(upsert));
    lake.load(&[moved(1, 3, "a"), moved(2, 4, "b")]);
    assert_eq!(lake.rows(), expected);

    // Maxwell names only the former values that have changed.
    let lake = Lake::from_files("maxwell-json", "", &options);
    lake.load(&stored.map(|row| json!({"type": "insert", "data": row})));
    lake.load(&[
        json!({"type": "update", "data": row(3, "a", "one"), "old": {"id": 1}}),
        json!({"type": "update", "data": row(4, "b", "two"), "old": {"id": 2, "day": "a"}}),
    ]);
    assert_eq!(lake.rows(), expected);
}

#[test]
fn a_row_can_take_the_former_key_of_one_with_a_larger_ordering_value() {
    let row = |id: i64, rank: i64| json!({"id": id, "rank": rank});
    let moved = |from, rank| json!({"before": row(from, rank), "after": row(from - 1, rank), "op": "u"});
    let lake = Lake::from_files("debezium-json", "", "hoodie.datasource.write.precombine.field: rank");
    lake.load(&[upsert(row(1, 100)), upsert(row(2, 50))]);
    lake.load(&[moved(1, 100), moved(2, 50)]);
    lake.load(&[upsert(row(2, 10))]);
    assert_eq!(lake.rows(), [row(0, 100), row(1, 50), row(2, 10)]);
}

#[test]
fn a_change_of_key_that_is_set_aside_leaves_the_former_row_for_its_replay() {
    let row = |id: i64, rank: Option<i64>, text: &str| json!({"id": id, "rank": rank, "text": text});
    let left_out = "__debezium_unavailable_value";
    let lake = Lake::from_files("debezium-json", "", "hoodie.datasource.write.precombine.field: rank");
    lake.load(&[upsert(row(1, Some(1), "long"))]);
    lake.add(&[json!({"before": row(1, Some(1), left_out), "after": row(2, None, left_out), "op": "u"})]);
    lake.run("run", &["--once", "--set=on-bad-record=dead-letter", "--set=state=./state"]).assert_success();
    assert_eq!(lake.rows(), [row(1, Some(1), "long")]);
}

#[test]
fn many_changed_keys_take_their_values_along_and_one_without_a_row_is_set_aside_alone() {
    let row = |id: i64, text: &str| json!({"id": id, "text": text});
    let left_out = "__debezium_unavailable_value";
    let moved = |id| json!({"before": row(id, left_out), "after": row(id + 1000, left_out), "op": "u"});
    let stored = || (0..500).filter(|&id| id != 400);
    let lake = Lake::from_files("debezium-json", "", "");
    lake.load(&Vec::from_iter(stored().map(|id| upsert(row(id, &id.to_string())))));
    lake.add(&Vec::from_iter((0..500).map(moved)));
    lake.run_once().assert_error(&["line 401", "no earlier row has it"]);
    lake.run("run", &["--once", "--set=on-bad-record=dead-letter", "--set=state=./state"]).assert_success();
    assert_eq!(lake.rows(), Vec::from_iter(stored().map(|id| row(id + 1000, &id.to_string()))));
}

#[test]
fn a_value_that_cannot_be_recovered_or_stored_is_refused_after_the_rows_before_it() {
    for (bad, cause) in [
        (json!({"id": 7, "text": "__debezium_unavailable_value"}), "no earlier row has it"),
        (json!({"id": 7, "at": 1_001}), "does not fit timestamp_ltz(6) exactly"),
        (json!({"id": 7, "text": "x", "TEXT": "y"}), "`text` and `TEXT` would become one"),
    ] {
        let lake = Lake::from_files("debezium-json", "columns: {at: timestamp(9)}", "");
        lake.add(&[upsert(json!({"id": 1, "text": "a", "at": 1_000})), upsert(bad), upsert(json!({"id": 9}))]);
        lake.run_once().assert_error(&["1.jsonl, line 2", cause]);
        assert_eq!(lake.ids(), [1]);
    }
}

#[test]
fn create_makes_the_table_that_a_run_may_not() {
    let sink = "create-table: false, hoodie.table.name: named, hoodie.database.name: sales";
    let lake = Lake::from_files("json", "columns: {id: int, value: double}", sink);
    lake.add(&[row(1, "a", 2)]);
    lake.run_once().assert_error(&["there is no Hudi table", "anabranch create"]);
    assert!(!lake.table().exists());
    assert!(lake.run("create", &[]).assert_success().stdout.ends_with("created\n"));
    assert!(lake.run("create", &[]).assert_success().stdout.ends_with("exists\n"));
    assert!(lake.rows().is_empty());
    let properties = String::from_utf8(lake.files()[".hoodie/hoodie.properties"].clone()).unwrap();
    assert!(properties.contains("hoodie.table.name=named\n") && properties.contains("hoodie.database.name=sales\n"));
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), [json!({"id": 1, "value": 2.0, "day": "a"})]);
    let finished = lake.run("validate", &["--connect", "--set=tables.t.columns.day=date"]).assert_code(1);
    assert!(finished.stdout.contains("column `day` is date in `columns`, but string in"), "{}", finished.stdout);
}

#[test]
fn the_write_time_field_is_set_at_each_write() {
    let lake = Lake::from_files("debezium-json", "", "write-time-field: written");
    let times = || {
        lake.rows()
            .iter()
            .map(|row| row["written"].as_str().unwrap().parse().unwrap())
            .collect::<Vec<jiff::Timestamp>>()
    };
    let start = jiff::Timestamp::now() - jiff::SignedDuration::from_millis(1);
    lake.load(&[upsert(row(1, "a", 1)), upsert(row(2, "a", 1))]);
    let first = times();
    lake.load(&[upsert(row(2, "a", 2))]);
    assert!(
        start <= first[0] && times()[0] == first[0] && first[1] < times()[1] && times()[1] <= jiff::Timestamp::now()
    );
}

#[test]
fn date_macros_name_the_table_of_a_past_period() {
    let lake = Lake::from_files("json", "", "");
    lake.add(&[row(1, "a", 1)]);
    let path = "--set=sinks.lake.path=./t_${dateformat(yyyyMMdd, -1, DAY)}";
    lake.run("run", &["--once", "--now=2025-03-01", path]).assert_success();
    assert!(lake.path("t_20250228/.hoodie/hoodie.properties").exists());
}

#[test]
fn each_codec_gives_other_bytes_and_the_same_rows() {
    let rows: Vec<_> = (0..500).map(|id| row(id, "a", id % 7)).collect();
    let sizes = ["uncompressed", "snappy", "gzip", "zstd"].map(|codec| {
        let lake = Lake::from_files("json", "", &format!("hoodie.parquet.compression.codec: {codec}"));
        lake.load(&rows);
        assert_eq!(lake.rows(), rows);
        lake.files().iter().filter(|(path, _)| path.ends_with(".parquet")).map(|(_, bytes)| bytes.len()).sum::<usize>()
    });
    assert!(sizes[0] > sizes[1] && sizes[1] > sizes[2].max(sizes[3]) && sizes[2] != sizes[3], "{sizes:?}");
}

#[test]
fn without_buckets_new_keys_join_a_small_file() {
    for (limit, groups) in [("100mb", 1), ("0", 3)] {
        let lake = Lake::from_files(
            "debezium-json",
            "",
            &format!("index.type: SIMPLE, hoodie.parquet.small.file.limit: {limit}"),
        );
        for id in 1..=3 {
            lake.load(&[upsert(row(id, "a", 1)), upsert(row(1, "a", id))]);
        }
        assert_eq!(lake.rows(), [row(1, "a", 3), row(2, "a", 1), row(3, "a", 1)]);
        let ids = lake.data_files().into_iter().map(|name| name.trim_start_matches('.')[..36].to_owned());
        assert_eq!(ids.collect::<std::collections::BTreeSet<_>>().len(), groups);
    }
}

#[test]
fn with_a_key_per_partition_a_change_touches_only_its_own() {
    let lake = Lake::from_files("debezium-json", "", &format!("{BY_DAY}, key-scope: partition, index.type: SIMPLE"));
    lake.load(&["a", "b", "c"].map(|day| upsert(row(1, day, 1))));
    lake.load(&[upsert(row(1, "a", 2)), delete(row(1, "c", 1))]);
    assert_eq!(lake.rows(), [row(1, "a", 2), row(1, "b", 1)]);
    lake.run_with(&["key-scope=table"]).assert_error(&["`key-scope` is table in the config"]);

    // As if another writer had made it.
    let properties = String::from_utf8(lake.files()[".hoodie/hoodie.properties"].clone()).unwrap();
    let foreign: Vec<_> = properties.lines().filter(|line| !line.starts_with("anabranch.")).collect();
    lake.write("table/.hoodie/hoodie.properties", foreign.join("\n"));
    lake.write(CONFIG, std::fs::read_to_string(lake.path(CONFIG)).unwrap().replace("key-scope: partition,", ""));
    lake.run_once().assert_error(&["is in several partitions", "key-scope: partition"]);
}

#[test]
fn a_partition_value_that_would_read_as_null_is_a_bad_record_unless_it_is_allowed() {
    for value in ["", "__HIVE_DEFAULT_PARTITION__"] {
        let lake = Lake::from_files("debezium-json", "", BY_DAY);
        lake.add(&[upsert(row(1, "a", 1)), upsert(json!({"id": 2, "day": null})), upsert(row(3, value, 1))]);
        lake.run_once().assert_error(&["line 3", "column `day`", "as null", "allow-empty-partition-values: true"]);
        assert_eq!(lake.ids(), [1, 2]);
        lake.run_with(&["allow-empty-partition-values=true"]).assert_success();
        assert_eq!(lake.rows()[2], row(3, value, 1));
        lake.load(&[delete(row(3, value, 1))]);
        assert_eq!(lake.ids(), [1, 2]);
    }
}

#[test]
fn deletes_alone_make_no_table_that_lacks_its_partition_column() {
    let lake = Lake::from_files("debezium-json", "", BY_DAY);
    lake.load(&[delete(json!({"id": 1}))]);
    assert!(lake.instants(".deltacommit").is_empty());
    lake.load(&[upsert(row(1, "a", 1))]);
    assert_eq!(lake.ids(), [1]);
}

#[test]
fn the_hash_fields_and_the_hash_rule_choose_the_bucket() {
    let buckets_used = |table: &str, sink: &str| {
        let lake = Lake::from_files("json", table, sink);
        lake.load(&(0..40).map(|id| json!({"id": id, "link": format!("urn:x:{id}"), "kind": "k"})).collect::<Vec<_>>());
        lake.data_files().len()
    };
    assert_eq!(buckets_used("key: [id, kind]", ""), 4);
    assert_eq!(buckets_used("key: [id, kind]", "hoodie.bucket.index.hash.field: kind"), 1);
    assert_eq!(buckets_used("key: link", ""), 4);
    // That release finds no value to hash in such a key.
    assert_eq!(buckets_used("key: link", "bucket-hash: '0.15'"), 1);
}

#[test]
fn a_damaged_copy_of_the_position_is_an_error_until_it_is_deleted() {
    const COPY: &str = "table/.hoodie/.anabranch/position.json";
    let lake = Lake::from_files("json", "", "");
    lake.load(&[json!({"id": 1})]);
    let text = std::fs::read_to_string(lake.path(COPY)).unwrap();
    for damaged in [&text.replace(r#"offset\":"#, r#"offset\":1"#), &text[..text.len() - 1], ""] {
        lake.write(COPY, damaged);
        lake.run_once().assert_error(&["position.json is damaged", "delete it"]);
    }
    std::fs::remove_file(lake.path(COPY)).unwrap();
    assert!(lake.run_once().assert_success().stderr.contains("nothing new"));
}

#[test]
fn a_column_with_the_name_of_flinks_operation_deletes_nothing() {
    let lake = Lake::from_files("debezium-json", "", "hoodie.bucket.index.num.buckets: 1");
    lake.load(&[1, 2].map(|id| upsert(json!({"id": id, "xhoodie_operation": "I"}))));
    // Only the first release gave a column that name.
    for (path, mut content) in lake.files() {
        let starts = Vec::from_iter((0..content.len()).filter(|&at| content[at..].starts_with(b"xhoodie_operation")));
        starts.into_iter().for_each(|at| content[at] = b'_');
        lake.write(&format!("table/{path}"), content);
    }
    let marked = |id: i64, operation: &str| json!({"id": id, "_hoodie_operation": operation});
    let expected = [marked(1, "D"), marked(2, "-U")];
    lake.load(&expected.clone().map(upsert));
    assert_eq!(lake.rows(), expected);
    assert!(lake.run("compact", &[]).assert_success().stdout.contains("compact"));
    assert_eq!(lake.rows(), expected);
}

#[test]
fn an_empty_log_is_an_error_only_if_its_write_was_committed() {
    for version in [6, 9] {
        let sink = format!("hoodie.bucket.index.num.buckets: 1, hoodie.write.table.version: {version}");
        let lake = Lake::from_files("debezium-json", "", &sink);
        lake.load(&[upsert(row(1, "a", 0))]);
        let earlier = lake.data_files();
        lake.load(&[upsert(row(1, "a", 1))]);
        let log = lake.data_files().into_iter().find(|path| !earlier.contains(path)).unwrap();
        lake.write(&format!("table/{log}"), "");
        lake.run("read", &[]).assert_error(&[&log, "is damaged or cut short"]);
        lake.undo_last_commit();
        assert_eq!(lake.rows(), [row(1, "a", 0)]);
    }
}

#[test]
fn a_wide_table_has_large_row_groups_and_dictionaries_for_its_fullest_columns() {
    let lake = Lake::from_files("json", "", "hoodie.bucket.index.num.buckets: 1");
    let sparse = |id: i64| json!({"id": id, format!("c{}", id % 600): 1, format!("z{}", id / 600): "same"});
    lake.load(&Vec::from_iter((0..1200).map(sparse)));
    let files = lake.data_files();
    let base = files.iter().find(|name| name.ends_with(".parquet")).unwrap();
    let reader = SerializedFileReader::new(std::fs::File::open(lake.table().join(base)).unwrap()).unwrap();
    let [group] = reader.metadata().row_groups() else { panic!("{} row groups", reader.num_row_groups()) };
    let with_dictionary = group.columns().iter().filter(|column| column.dictionary_page_offset().is_some());
    let names = Vec::from_iter(with_dictionary.map(|column| column.column_descr().name()));
    assert!(group.num_rows() == 1200 && names.len() == 128 && names.contains(&"z0"), "{names:?}");
}
