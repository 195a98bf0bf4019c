//! `include`, `exclude`, `rename` and `on-schema-change`.

use serde_json::json;

use crate::{
    conformance::{Replica, all_sinks, stated},
    support::rows::{delete, upsert},
};

#[test]
#[ignore = "needs every sink's server"]
fn columns_are_chosen_and_renamed_the_key_too() {
    let table =
        "t: {key: [k], include: ['a*', 'b'], exclude: [a_secret], rename: {k: id, a: first}, columns: {a: int}}";
    let replica = Replica::from_files(all_sinks(), table);
    let event = |k, a| upsert(json!({"k": k, "a": a, "a2": "x", "a_secret": "s", "b": true, "c": [1, "mixed"]}));
    replica.load(&[event(1, 10), event(2, 20)]);
    // The second run takes its types from the sinks, which know the new names.
    replica.load(&[event(1, 11), delete(json!({"k": 2}))]);
    let columns = [("id", "bigint"), ("first", "int"), ("a2", "string"), ("b", "boolean")];
    replica.assert_rows("t", &columns, &[json!({"id": 1, "first": 11, "a2": "x", "b": true})]);

    replica.add("t", &[upsert(json!({"k": 3, "a": 1, "first": 2}))]);
    let run = replica.run("run", &["--once", "--set=tables.t.include=*"]).assert_code(1);
    assert!(run.stderr.contains("line 1: `rename` gives a column the name `first`"), "{}", run.stderr);
}

#[test]
#[ignore = "needs every sink's server"]
fn a_type_that_cannot_be_held_stops_its_table_alone_and_a_rename_is_a_way_out() {
    let replica = Replica::from_files(all_sinks(), "t: {key: [id]}, u: {key: [id]}");
    let event = |id, kind, n| stated(&[("id", "int64"), ("n", kind)], json!({"id": id, "n": n}));
    replica.add("t", &[event(1, "int32", json!(1)), event(2, "string", json!("two")), event(3, "string", json!("3"))]);
    replica.add("u", &[event(1, "int32", json!(1)), event(2, "int32", json!(2))]);
    // Setting records aside is no way out: all later ones would follow.
    let run = replica.run("run", &["--once", "--set=on-bad-record=dead-letter"]).assert_code(1);
    let errors: Vec<_> = run.stderr.split("error: ").skip(1).collect();
    assert_eq!(errors.len(), all_sinks().len(), "{}", run.stderr);
    for error in errors {
        let parts = ["table t: ", "line 2", "`n` is now string", "table's int", "rename: {n: n_2}"];
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
    replica.assert_read("t", &[json!({"id": 1, "n": 1})]);
    replica.assert_read("u", &[json!({"id": 1, "n": 1}), json!({"id": 2, "n": 2})]);

    replica.run("run", &["--once", "--set=tables.t.rename.n=n_2"]).assert_success();
    replica.assert_read("t", &[json!({"id": 1, "n": 1}), json!({"id": 2, "n_2": "two"}), json!({"id": 3, "n_2": "3"})]);
}

#[test]
#[ignore = "needs every sink's server"]
fn a_frozen_schema_stops_at_the_first_value_that_it_has_no_room_for() {
    let replica = Replica::from_files(all_sinks(), "t: {key: [id]}");
    let frozen = ["--once", "--set=on-schema-change=stop"];
    let id = ("id", "int64");
    let narrow = ("n", "int32");
    let wide = ("n", "int64");
    let new = ("more", "string");
    let rows = [json!({"id": 1, "n": 1}), json!({"id": 2, "n": 2}), json!({"id": 3, "n": 3, "more": "x"})];
    replica.add("t", &[stated(&[id, narrow], rows[0].clone())]);
    replica.run("run", &frozen).assert_success();

    replica.add("t", &[stated(&[id, wide, new], rows[1].clone()), stated(&[id, wide, new], rows[2].clone())]);
    let run = replica.run("run", &frozen).assert_code(1);
    assert_eq!(run.stderr.matches("line 2: column `more` is new, and the schema is frozen").count(), all_sinks().len());
    replica.assert_read("t", &rows[..2]);
    assert!(!replica.run("read", &["--sink=hudi"]).stdout.contains("more"));

    // A sink's own setting beats the job's.
    replica.run("run", &["--once", frozen[1], "--set=sinks.hudi.on-schema-change=apply"]).assert_code(1);
    assert_eq!((replica.read("hudi", "t").len(), replica.count("t")), (3, 2));
}
