//! The schema decides where a key splits.

use serde_json::json;

use super::Case;

#[test]
fn names_may_hold_dots() {
    let nested = r#"
source: {type: queue}
tables:
  shop.orders: {key: id, columns: {a.b: int, key: int}}
  shop.orders.v2:
sinks:
  eu: {type: store, table.type: tall}
  eu.west: {type: store, tables: {shop.orders.v2: {flush: true}}}
"#;
    let flat = "source.type=queue
tables.shop.orders.key=id
tables.shop.orders.columns.a.b=int
tables.shop.orders.columns.key=int
tables.shop.orders.v2=
sinks.eu.table.type=tall
sinks.eu.type=store
sinks.eu.west.tables.shop.orders.v2.flush=true
sinks.eu.west.type=store";
    let structs = Case::default().file("a.yaml", nested).structs();
    assert_eq!(structs["tables"]["shop.orders"]["columns"], json!({"a.b": "int", "key": "int"}));
    assert_eq!(structs["sinks"]["eu"]["shop.orders"]["table.type"], "TALL");
    assert_eq!(structs["sinks"]["eu.west"]["shop.orders.v2"]["flush"], true);
    assert_eq!(structs["sinks"]["eu.west"]["shop.orders"]["flush"], json!(null));
    assert_eq!(Case::default().file("a.properties", flat).structs(), structs);
}

#[test]
fn one_key_may_be_the_start_of_another() {
    let sink = &Case::base().file("a.yaml", "sinks.s: {flush: off, flush.max_rows: 3}").structs()["sinks"]["s"]["t"];
    assert_eq!((&sink["flush"], &sink["flush.max_rows"]), (&json!(false), &json!(3)));
}

#[test]
fn variables_find_keys_and_names_whatever_their_case_and_dashes() {
    let structs = Case::base()
        .file("a.yaml", "sinks.My-Lake.type: store\ntables.t.columns.unitPrice: int")
        .variable("ANABRANCH__SINKS__MY_LAKE__FLUSH__MAX_SIZE", "3mb")
        .variable("ANABRANCH__SINKS__MY_LAKE__TABLES__T__FLUSH__MAX_ROWS", "7")
        .variable("ANABRANCH__SOURCE__JOB__TABLENAME", "007")
        .variable("ANABRANCH__SOURCE__CLIENT__RACK__ID", "r1")
        .variable("ANABRANCH__TABLES__T__COLUMNS__UNITPRICE", "bigint")
        .variable("ANABRANCH_PORT", "tcp://10.0.0.1:80")
        .structs();
    let sink = &structs["sinks"]["My-Lake"]["t"];
    assert_eq!((&sink["flush.max-size"], &sink["flush.max_rows"]), (&json!("3mb"), &json!(7)));
    assert_eq!(structs["source"], json!({"client.hosts": null, "client": {"rack.id": "r1"}, "job.tableName": "007"}));
    assert_eq!(structs["tables"]["t"]["columns"], json!({"unitPrice": "bigint"}));
}

#[test]
fn a_slip_is_not_taken_for_part_of_a_name() {
    for (assignment, key, help) in [
        ("sinks.s.tabel.type=tall", "sinks.s.tabel.type", "did you mean `table.type`?"),
        ("sinks.s.tables.t.flsh=true", "sinks.s.tables.t.flsh", "did you mean `flush`?"),
        ("tables.t.colums.price=int", "tables.t.colums", "did you mean `columns`?"),
        ("sink.s.flush=true", "sink", "did you mean `sinks`?"),
        (
            "source.table.type=tall",
            "source.table.type",
            "it is a parameter of the store sink, and goes under `sinks.<name>`",
        ),
    ] {
        let diagnostics = Case::base().set(assignment).load().diagnostics;
        let found: Vec<_> = diagnostics.iter().map(|d| (d.code.name(), d.key.as_str(), d.help.as_deref())).collect();
        assert_eq!(found, [("unknown-key", key, Some(help))]);
    }
}

#[test]
fn foreign_options_are_told_from_slips_and_yield_to_parameters() {
    for (assignment, codes) in [
        ("jvm.heap.size=1g", &["ignored-option"][..]),
        ("jvm.agent=x", &["unsupported-option"]),
        ("jvm.agnet=x", &["unknown-key"]),
        ("wal.enabled=TRUE", &["ignored-option"]),
        ("wal.enabled=false", &["unsupported-option"]),
        ("wal.enabeld=true", &["unknown-key"]),
        ("flush.max_rows=1", &[]),
    ] {
        assert_eq!(Case::base().set(&format!("sinks.s.{assignment}")).codes(), codes, "{assignment}");
    }
}

#[test]
fn a_parameter_can_be_declared_a_secret() {
    let loaded =
        Case::base().file("a.yaml", "sinks.s: {pin: 4711, flush: maybe}\ntables.t.columns.password: string").load();
    assert_eq!(loaded.structs["sinks"]["s"]["t"]["pin"], "4711");
    assert_eq!(loaded.setting("sinks.s.pin").value, "***");
    assert_eq!(loaded.setting("tables.t.columns.password").value, "string");
    assert!(crate::render::human(&loaded.diagnostics, false).contains("{pin: ***, flush: maybe}"));
}
