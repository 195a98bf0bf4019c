//! Column names that a sink cannot store as they are, and names that change their letter case.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use serde_json::{Value, json};

use crate::{
    conformance::{Replica, all_sinks, stated},
    support::{
        job::Job,
        kafka::{Message, Topic},
        lake::Lake,
        rows::upsert,
    },
};

const UNCHANGED: &str = "__debezium_unavailable_value";

#[track_caller]
fn assert_verified(job: &Job) {
    job.run("verify", &[]).assert_success();
}

#[test]
fn any_name_is_made_to_fit_hudi_and_settings_take_the_sources_names() {
    let table = "key: [Order ID], exclude: [card no], rename: {zip-code: Post Code}, \
                 columns: {placed at: 'timestamp(3)', ship.to: 'row<`Street Name` string, `2nd` array<row<`a-b` int>>>'}";
    let sink =
        "hoodie.datasource.write.partitionpath.field: Sales Region, hoodie.datasource.write.precombine.field: rev_no";
    let lake = Lake::from_files("debezium-json", table, sink);
    let event = |id: i64, revision: i64, note: &str| {
        upsert(json!({
            "Order ID": id, "Sales Region": "north", "rev-no": revision, "card no": "4111", "zip-code": "007",
            "placed at": "2026-01-02 03:04:05.678", "ship.to": {"Street Name": "High", "2nd": [{"a-b": 1}]},
            "long note": note, "30_days": 1, "": 2, "价格": 3, "m²": 4, "_hoodie_record_key": "theirs",
        }))
    };
    let row = |id: i64, revision: i64, note: &str| {
        json!({
            "order_id": id, "sales_region": "north", "rev_no": revision, "post_code": "007",
            "placed_at": "2026-01-02T03:04:05.678", "ship_to": {"street_name": "High", "_2nd": [{"a_b": 1}]},
            "long_note": note, "_30_days": 1, "_": 2, "价格": 3, "m_xb2": 4, "source_hoodie_record_key": "theirs",
        })
    };
    lake.load(&[event(1, 5, "kept"), event(2, 5, "newer")]);
    lake.load(&[event(1, 6, UNCHANGED), event(2, 4, "late")]);
    let mut rows = lake.read("lake", "t");
    rows.sort_by_key(|row| row["order_id"].as_i64());
    assert_eq!(rows, [row(1, 6, "kept"), row(2, 5, "newer")]);
    assert!(lake.data_files().iter().all(|file| file.starts_with("north/")));
    assert_verified(&lake);
}

#[test]
fn a_restart_reads_a_fitted_column_in_the_tables_type_and_a_repair_and_a_replay_find_it() {
    let lake = Lake::from_files("debezium-json", "key: [the id]", "");
    let run = |command: &str, more: &[&str]| {
        lake.run(command, &[&["--set=state=./state", "--set=on-bad-record=dead-letter"], more].concat())
    };
    lake.add(&[stated(&[("the id", "int64"), ("unit price", "double")], json!({"the id": 1, "unit price": 0.5}))]);
    run("run", &["--once"]).assert_success();
    // The table says that this is a double, and so that the text is a bad record.
    lake.add(&[upsert(json!({"the id": 2, "unit price": 2})), upsert(json!({"the id": 3, "unit price": "3.5"}))]);
    run("run", &["--once"]).assert_success();
    assert_eq!(lake.read("lake", "t").len(), 2);
    let declared = "--set=tables.t.columns.unit price=double";
    run("dead-letters replay", &[declared]).assert_success();

    // A run that leaves the column out gives the row a null there.
    lake.add(&[upsert(json!({"the id": 1, "unit price": 0.5}))]);
    run("run", &["--once", "--set=tables.t.include=the id"]).assert_success();
    run("verify", &[declared]).assert_code(3);
    run("verify", &[declared, "--repair"]);
    run("verify", &[declared]).assert_success();
    let mut rows = lake.read("lake", "t");
    rows.sort_by_key(|row| row["the_id"].as_i64());
    assert_eq!(rows, [(1, 0.5), (2, 2.0), (3, 3.5)].map(|(id, price)| json!({"the_id": id, "unit_price": price})));
}

#[test]
#[ignore = "needs every sink's server"]
fn a_change_of_letter_case_continues_in_the_same_column() {
    let table = "t: {key: [id], rename: {zip: post}, columns: {n: int, home: 'row<street string>'}}";
    let replica = Replica::from_files(all_sinks(), table);
    let delete = json!({"op": "d", "before": {"ID": 4}, "after": null});
    replica.load(&[
        upsert(json!({"id": 1, "city": "a", "zip": "1", "n": 1})),
        upsert(json!({"ID": 2, "CITY": "b", "ZIP": "2", "N": "2"})),
        upsert(json!({"id": 4, "city": "gone", "home": {"STREET": "x"}})),
        upsert(json!({"Id": 1, "City": UNCHANGED, "zip": "1", "n": 10})),
    ]);
    replica.load(&[
        stated(&[("ID", "int64"), ("CITY", "string"), ("Zip", "string")], json!({"ID": 3, "CITY": "c", "Zip": "3"})),
        upsert(json!({"ID": 5, "cITY": 5})),
        delete,
    ]);
    let expected = [
        json!({"id": 1, "city": "a", "post": "1", "n": 10}),
        json!({"id": 2, "city": "b", "post": "2", "n": 2}),
        json!({"id": 3, "city": "c", "post": "3"}),
        json!({"id": 5, "city": "5"}),
    ];
    replica.assert_read("t", &expected);
    assert_verified(&replica);
}

#[test]
fn a_parquet_file_may_spell_the_key_and_a_declared_column_in_another_case() {
    let lake = Lake::from_files("parquet", "columns: {30 days: 'decimal(4,1)'}", "");
    for (id, names) in [(1, ["id", "30 days"]), (2, ["ID", "30 DAYS"])] {
        let columns = names.map(|name| (name, Arc::new(Int64Array::from(vec![id])) as ArrayRef));
        let rows = RecordBatch::try_from_iter(columns).unwrap();
        let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
        writer.write(&rows).unwrap();
        lake.write(&format!("t/{id}.parquet"), writer.into_inner().unwrap());
    }
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), [json!({"id": 1, "_30_days": "1.0"}), json!({"id": 2, "_30_days": "2.0"})]);
}

/// A Debezium event whose column `home` is a row of these strings.
fn with_home(id: i64, home: Value) -> Value {
    let names = home.as_object().expect("an object").keys();
    let fields = Value::from_iter(names.map(|name| json!({"field": name, "type": "string", "optional": true})));
    let mut event = stated(&[("id", "int64"), ("home", "struct")], json!({"id": id, "home": home}));
    (0..2).for_each(|side| event["schema"]["fields"][side]["fields"][1]["fields"] = fields.clone());
    event
}

#[test]
fn a_nested_field_continues_in_another_case_and_is_renamed_by_its_path() {
    let lake = Lake::from_files("debezium-json", "", "");
    lake.load(&[with_home(1, json!({"zip code": "1"})), with_home(2, json!({"ZIP CODE": "2"}))]);
    lake.load(&[upsert(json!({"id": 3, "home": {"Zip Code": "3"}}))]);
    lake.add(&[with_home(4, json!({"zip code": "4", "zip-code": "other"}))]);
    let hint = r#"rename: {"home.zip-code": zip_code_2}"#;
    lake.run_once().assert_error(&["`home.zip code` and `home.zip-code` would become one", hint]);
    follow(&lake, hint);
    lake.run_once().assert_success();
    lake.load(&[upsert(json!({"id": 5, "home": {"zip-code": "again"}}))]);
    let homes = Vec::from_iter(lake.rows().into_iter().map(|row| row["home"].clone()));
    let expected = [("1", ""), ("2", ""), ("3", ""), ("4", "other"), ("", "again")];
    let or_null = |text: &'static str| Some(text).filter(|text| !text.is_empty());
    assert_eq!(homes, expected.map(|(zip, other)| json!({"zip_code": or_null(zip), "zip_code_2": or_null(other)})));
    assert_verified(&lake);
}

#[test]
fn a_renamed_field_may_share_its_name_with_a_column_and_with_a_field_of_another_row() {
    let table = "columns: {home: 'row<`zip-code` string>', work: 'row<`zip-code` string>'}, \
                 rename: {home.zip-code: zip, work.zip-code: zip}";
    let lake = Lake::from_files("json", table, "");
    for id in [1, 2] {
        lake.load(&[json!({"id": id, "zip": "a", "home": {"zip-code": "b"}, "work": {"zip-code": "c"}})]);
    }
    assert_eq!(lake.rows(), [1, 2].map(|id| json!({"id": id, "zip": "a", "home": {"zip": "b"}, "work": {"zip": "c"}})));
    assert_verified(&lake);

    // Here only a message's schema, and then the table, shows that `home` is a row.
    let lake = Lake::from_files("debezium-json", "rename: {home.zip-code: zip}", "");
    lake.load(&[with_home(1, json!({"zip-code": "b"}))]);
    for id in [2, 3] {
        lake.load(&[upsert(json!({"id": id, "zip": "a", "home": {"zip-code": "b"}}))]);
    }
    assert_eq!(lake.rows()[2], json!({"id": 3, "zip": "a", "home": {"zip": "b"}}));
}

#[test]
fn a_field_with_other_signs_is_not_taken_for_the_key_or_for_a_nested_field() {
    let first = json!({"id": 1, "a": {"price": 1}});
    for (second, cause) in [
        (json!({"@id": 1, "a": {"price": 7}}), "null or missing"),
        (json!({"id": 1, "a": {"price %": 7}}), "no such field"),
    ] {
        let lake = Lake::from_files("debezium-json", "columns: {a: 'row<price int>'}", "");
        lake.add(&[upsert(first.clone()), upsert(second)]);
        lake.run_once().assert_error(&[cause]);
        assert_eq!(lake.rows(), std::slice::from_ref(&first));
    }
}

#[test]
fn two_declared_fields_that_would_become_one_are_refused_until_one_is_renamed() {
    let lake = Lake::from_files("json", "columns: {a: 'row<type string, `@type` string>'}", "");
    lake.add(&[json!({"id": 1, "a": {"type": "x", "@type": "y"}})]);
    let refused = lake.run_once();
    assert!(refused.stderr.contains("`rename`, which lists it as `column.field`"), "{}", refused.stderr);
    follow(&lake, r#"rename: {"a.@type": kind}"#);
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), [json!({"id": 1, "a": {"type": "x", "kind": "y"}})]);
}

#[test]
fn an_included_column_in_another_case_stops_the_table_until_the_config_decides() {
    let row = json!({"id": 1, "CITY": "b"});
    for second in [upsert(row.clone()), stated(&[("id", "int64"), ("CITY", "string")], row)] {
        for (answer, city) in [("include=[id, city, CITY]", json!("b")), ("exclude=[CITY]", Value::Null)] {
            let lake = Lake::from_files("debezium-json", "include: [id, city]", "");
            lake.add(&[upsert(json!({"id": 1, "city": "a"})), second.clone()]);
            lake.run_once().assert_error(&["`include` has `city`, but this record has `CITY`", "to `exclude`"]);
            assert_eq!(lake.rows(), [json!({"id": 1, "city": "a"})]);
            lake.run("run", &["--once", &format!("--set=tables.t.{answer}")]).assert_success();
            assert_eq!(lake.rows(), [json!({"id": 1, "city": city})]);
        }
    }
    let lake = Lake::from_files("debezium-json", "include: [id, city]", "");
    lake.load(&[upsert(json!({"id": 1, "city": "a", "CITY": "x"})), upsert(json!({"id": 2, "CITY": "y"}))]);
    assert_eq!(lake.rows(), [json!({"id": 1, "city": "a"}), json!({"id": 2, "city": null})]);
}

/// Adds the entry of a hint to the table `t`.
fn follow(job: &Job, entry: &str) {
    let config = std::fs::read_to_string(job.path("job.yaml")).unwrap();
    job.write("job.yaml", config.replace("key: [id]", &format!("key: [id], {entry}")));
}

#[test]
fn two_columns_that_would_become_one_stop_the_table_until_one_is_renamed() {
    let first = json!({"id": 1, "a b": 1});
    let last = json!({"id": 3, "a b": 4});
    for (second, hint, expected) in [
        (json!({"id": 2, "a b": 2, "a-b": 3}), r#"rename: {"a-b": a_b_2}"#, json!({"id": 2, "a_b": 2, "a_b_2": 3})),
        (json!({"id": 2, "a_b": 3}), "rename: {a_b: a_b_2}", json!({"id": 2, "a_b": null, "a_b_2": 3})),
        (
            json!({"id": 2, "a b": 2, "A B": 3}),
            r#"rename: {"a b": "a b", "A B": a_b_2}"#,
            json!({"id": 2, "a_b": 2, "a_b_2": 3}),
        ),
    ] {
        for restarts in [false, true] {
            let lake = Lake::from_files("json", "", "");
            if restarts {
                lake.load(std::slice::from_ref(&first));
            }
            lake.add(&[first.clone(), second.clone(), last.clone()][usize::from(restarts)..]);
            lake.run_once().assert_error(&["columns `a b` and", "would become one", hint]);
            assert_eq!(lake.rows(), [json!({"id": 1, "a_b": 1})]);
            follow(&lake, hint);
            lake.run_once().assert_success();
            let plain = |id, value| json!({"id": id, "a_b": value, "a_b_2": null});
            assert_eq!(lake.rows(), [plain(1, 1), expected.clone(), plain(3, 4)]);
            assert_verified(&lake);
        }
    }
}

#[test]
#[ignore = "needs HBase and Kudu"]
fn hbase_and_kudu_keep_the_names_that_they_can_store() {
    let sinks = || all_sinks().into_iter().filter(|sink| ["hbase", "kudu"].contains(&sink.name())).collect();
    let replica = Replica::from_files(sinks(), "t: {key: [id]}");
    let row = |empty: &str| json!({"id": 1, "ID": "own", "unit price": 1, "e": 2, "E": 3, "city": "a", empty: 4});
    replica.load(&[upsert(row(""))]);
    // The column may hold values that came as `CITY`, which a new one would lack.
    replica.load(&[upsert(json!({"id": 2, "CITY": "b"}))]);
    replica.add("t", &[upsert(json!({"id": 3, "city": "c", "CITY": "d"}))]);
    let hint = "rename: {city: city, CITY: CITY_2}";
    assert_eq!(replica.run_once().assert_code(1).stderr.matches(hint).count(), 2);
    follow(&replica, hint);
    replica.run_once().assert_success();
    replica.run("verify", &["--repair"]);
    let expected = [row("_"), json!({"id": 2, "CITY_2": "b"}), json!({"id": 3, "city": "c", "CITY_2": "d"})];
    let columns = [("id", "bigint"), ("ID", "string"), ("city", "string"), ("CITY_2", "string")];
    let numbers = ["unit price", "e", "E", "_"].map(|name| (name, "bigint"));
    replica.assert_rows("t", &[columns, numbers].concat(), &expected);
    assert_verified(&replica);

    let replica = Replica::from_files(sinks(), "t: {key: [id]}");
    let long = |end: &str| "é".repeat(200) + end;
    replica.load(&[upsert(json!({"id": 1, long("a"): 1, long("b"): 2, "a\0b": 3, "auto_incrementing_id": 4}))]);
    let kudu = replica.read("kudu", "t").remove(0);
    assert_eq!(kudu.as_object().unwrap().len(), 5);
    assert_eq!([&kudu["a_b"], &kudu["source_auto_incrementing_id"]], [3, 4]);
    assert_verified(&replica);
}

#[test]
#[ignore = "needs Kafka"]
fn a_key_that_was_found_in_the_messages_may_change_its_case_and_is_no_dropped_column() {
    let topic = Topic::create("names", 1);
    let lake = Lake::from_topic(&topic, "debezium-json", "key: []", "on-drop: stop");
    let message = |[key, name]: [&str; 2], id: i64| {
        let event = stated(&[(key, "int64"), (name, "string")], json!({key: id, name: "x"}));
        Message::new(json!({key: id}).to_string(), event.to_string())
    };
    topic.produce([message(["id", "full name"], 1), message(["id", "full name"], 2), message(["ID", "FULL NAME"], 3)]);
    topic.produce([Message::tombstone(r#"{"ID": 2}"#)]);
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), [1, 3].map(|id| json!({"id": id, "full_name": "x"})));
}
