//! Records that are set aside, and the change formats that files share with Kafka.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::support::{job::anabranch, json_lines, lake::Lake, process};

const SETTINGS: [&str; 3] =
    ["--set=state=./state", "--set=on-bad-record=dead-letter", "--set=dead-letters.max-percent=100"];

fn letters(lake: &Lake, arguments: &[&str]) -> String {
    let mut command = anabranch();
    command.current_dir(lake.path("")).arg("dead-letters").args(arguments).arg("job.yaml").args(SETTINGS);
    process::run(&mut command).assert_success().stdout
}

fn parquet(ids: &[Option<i64>]) -> Vec<u8> {
    let rows = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef)]).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn a_bad_record_is_set_aside_as_it_was_wherever_the_next_one_can_be_found() {
    for (format, content, originals) in [
        ("csv", b"id,n\r\n1,1\r\n2,2,extra\r\n\"300\",3\r\n4,4\r\n".to_vec(), ["2,2,extra", "\"300\",3"]),
        ("json", b"{\"id\":1}\n{\"id\":\n{\"id\":300}\n{\"id\":4}\n".to_vec(), ["{\"id\":", "{\"id\":300}"]),
        ("json", b"[{\"id\":1},7,{\"id\":300},{\"id\":4}]".to_vec(), ["7", "{\"id\":300}"]),
        ("parquet", parquet(&[Some(1), None, Some(300), Some(4)]), ["{\"id\":null}", "{\"id\":300}"]),
    ] {
        let lake = Lake::from_files(format, "columns: {id: tinyint}", "");
        lake.write("t/in", content);
        for _ in 0..2 {
            lake.run("run", &[&SETTINGS[..], &["--once"]].concat()).assert_success();
        }
        assert_eq!(lake.ids(), [1, 4], "{format}");
        let values = json_lines(&letters(&lake, &["list", "--format=json"])).into_iter().map(|letter| {
            String::from_utf8(BASE64_STANDARD.decode(letter["value"].as_str().unwrap()).unwrap()).unwrap()
        });
        assert_eq!(values.collect::<Value>(), json!(originals), "{format}");
    }
}

#[test]
fn a_replay_reads_a_file_only_as_far_as_the_sink_has_come() {
    let lake = Lake::from_files("json", "columns: {n: tinyint}", "hoodie.datasource.write.operation: upsert");
    let first = "{\"id\":1,\"n\":1}\n{\"id\":2,\"n\":300}\n";
    lake.write("t/in", first);
    lake.run("run", &[&SETTINGS[..], &["--once"]].concat()).assert_success();
    lake.write("t/in", format!("{first}{{\"id\":2,\"n\":3}}\n"));
    letters(&lake, &["replay", "--set=tables.t.columns.n=int"]);
    assert_eq!(lake.rows(), [json!({"id": 1, "n": 1}), json!({"id": 2, "n": 300})]);
}

#[test]
fn canal_and_maxwell_are_read_from_files_with_their_metadata() {
    for (format, data, time) in [
        ("canal-json", json!([{"id": "1"}]), json!({"es": 1000})),
        ("maxwell-json", json!({"id": 1}), json!({"ts": 1})),
    ] {
        let lake = Lake::from_files(format, "columns: {id: int}, metadata: {at: source.timestamp}", "");
        let message = |table: &str| {
            let kind = if format == "canal-json" { "INSERT" } else { "insert" };
            json!({"type": kind, "database": "shop", "table": table, "data": data, "es": time["es"], "ts": time["ts"]})
        };
        assert!(lake.load(&[message("t"), message("other")]).stderr.contains("1 change in"));
        assert_eq!(lake.rows(), [json!({"id": 1, "at": "1970-01-01T00:00:01Z"})]);
        let refused = lake.run("validate", &["--set=tables.t.metadata.o=offset"]).assert_code(2);
        assert!(format!("{refused:?}").contains("only Kafka's messages have `offset`"));
    }
}

#[test]
fn a_record_too_long_for_the_memory_limit_stops_its_table_until_that_is_raised() {
    const SMALL_LIMIT: [&str; 2] = ["--once", "--set=memory-limit=96mb"];
    let text = "x".repeat(12 << 20);
    let rows = [json!({"id": 1}), json!({"id": 2, "text": text}), json!({"id": 3})];
    for (format, file, place) in [
        ("json", rows.iter().map(|row| format!("{row}\n")).collect(), "line 2"),
        ("json", json!(rows).to_string(), "array element 2"),
        ("csv", format!("id,text\n1,a\n2,{text}\n3,c\n"), "line 3"),
    ] {
        let lake = Lake::from_files(format, "columns: {id: bigint}", "");
        lake.write("t/rows", &file);
        for _ in 0..2 {
            lake.run("run", &SMALL_LIMIT).assert_error(&[place, "the record has 13 MB", "set `memory-limit` to 234mb"]);
        }
        assert_eq!(lake.ids(), [1]);
        lake.run("run", &["--once", "--set=memory-limit=234mb"]).assert_success();
        assert_eq!(lake.ids(), [1, 2, 3]);

        // Under a lower limit the file cannot be compared, which must not have it loaded again.
        let commits = lake.instants(".deltacommit");
        lake.write("t/rows", &file);
        lake.run("run", &SMALL_LIMIT).assert_error(&["the record has 13 MB"]);
        assert_eq!(lake.instants(".deltacommit"), commits);
    }
}

#[test]
fn a_record_too_long_for_the_memory_limit_is_not_held() {
    let peak_with = |format: &str, start: &str, megabytes: usize, end: &str| {
        let lake = Lake::from_files(format, "", "");
        lake.write("t/rows", format!("{start}{}{end}", "x".repeat(megabytes << 20)));
        let (refused, peak) = process::run_with_peak(&mut lake.command("run", &["--once", "--set=memory-limit=64mb"]));
        refused.assert_error(&["does not fit `memory-limit`"]);
        peak
    };
    for (format, start, end) in
        [("json", r#"{"id": ""#, "\"}\n"), ("json", r#"[{"id": ""#, "\"}]"), ("csv", "id\n", "\n")]
    {
        let [short, long] = [3, 60].map(|megabytes| peak_with(format, start, megabytes, end));
        assert!(long < short + 40, "{start}: {short} MB, and then {long} MB");
    }
}

#[test]
fn a_replay_leaves_a_position_that_has_lost_a_layer_for_the_backup_to_mend() {
    let lake = Lake::from_files("json", "", "");
    (1..=150).for_each(|id| lake.add(&[json!({"id": id})]));
    lake.add(&[json!({"id": null})]);
    let run = || lake.run("run", &[&["--once"], &SETTINGS[..]].concat());
    run().assert_success();
    let layers = lake.table().join(".hoodie/.anabranch/positions");
    std::fs::rename(&layers, lake.path("backup")).unwrap();
    let mut replay = anabranch();
    replay.current_dir(lake.path("")).args(["dead-letters", "replay", "job.yaml"]).args(SETTINGS);
    process::run(&mut replay).assert_error(&["it is missing"]);
    std::fs::rename(lake.path("backup"), &layers).unwrap();
    run().assert_success();
    assert_eq!(lake.instants(".deltacommit").len(), 1);
}
