//! The bytes of cells and row keys.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::{CREATING, TYPED, Way, gone, key, on_both_transports, put};
use crate::support::{
    fixture,
    hbase::{hex, unhex},
    rows::{self, delete, upsert},
    wait,
};

on_both_transports!(
    every_cell_is_flinks_byte_for_byte,
    nested_rows_are_families_as_in_flink,
    ignored_nulls_keep_what_is_stored_also_within_one_flush,
    cells_expire_after_their_ttl,
);

/// A SQL literal of the vectors as JSON input.
fn input(data_type: &str, literal: &str) -> Value {
    let quoted = literal.split('\'').nth(1);
    match (data_type, quoted) {
        _ if literal == "NULL" => Value::Null,
        // Flink's CAST pads it, not its connector.
        ("CHAR(3)", Some(text)) => format!("{text:3}").into(),
        (_, Some(bytes)) if literal.starts_with("x'") => BASE64_STANDARD.encode(unhex(bytes)).into(),
        ("TIMESTAMP_LTZ(3)", Some(time)) => format!("{}Z", time.replace(' ', "T")).into(),
        (_, Some(time)) if literal.starts_with("TIMESTAMP") => time.replace(' ', "T").into(),
        (_, Some(text)) => text.into(),
        (_, None) if data_type.starts_with("DECIMAL") => literal.into(),
        (_, None) => literal.to_lowercase().parse().unwrap(),
    }
}

pub(super) fn every_cell_is_flinks_byte_for_byte(way: &Way) {
    let vectors = fixture("flink-hbase-cells.tsv");
    let vectors =
        vectors.lines().filter(|line| !line.starts_with('#')).map(|line| line.split('\t').collect::<Vec<_>>());
    // No table can declare an interval, in Flink or here.
    let vectors: Vec<_> = vectors.filter(|vector| !vector[0].starts_with("INTERVAL")).enumerate().collect();
    assert!(vectors.len() > 70);
    let columns: String = vectors.iter().map(|(index, vector)| format!(", c{index:02}: '{}'", vector[0])).collect();
    let job = way.job(&format!("key: [id], columns: {{id: string{columns}}}"), "family: cf, connector: hbase-2.2");
    job.table.run("create cf");
    let values = vectors.iter().map(|(index, vector)| (format!("c{index:02}"), input(vector[0], vector[1])));
    let log = job.load(&[upsert(values.chain([("id".into(), "k".into())]).collect::<Map<_, _>>().into())]).stderr;
    let expected: Vec<_> = vectors.iter().map(|(index, vector)| format!("6b cf:c{index:02} {}", vector[2])).collect();
    assert_eq!(job.table.lines(), expected);
    assert_eq!(log.matches("so readers take it for null").count(), 1, "{log}");
}

fn nested_rows_are_families_as_in_flink(way: &Way) {
    let job = way.job(
        "key: [id], columns: {id: int, a: 'row<n int, s string>', b: 'row<f boolean>'}",
        "null-string-literal: NIL",
    );
    job.table.run("create a,b");
    job.load(&[
        upsert(json!({"id": 1, "a": {"n": 2, "s": null}, "b": {"f": true}})),
        upsert(json!({"id": 2, "a": null})),
    ]);
    let nil = hex("NIL");
    let expected = ["1 a:n 00000002", &format!("1 a:s {nil}"), "1 b:f ff", "2 a:n ", &format!("2 a:s {nil}"), "2 b:f "];
    assert_eq!(job.table.lines(), expected.map(|line| format!("0000000{line}")));
    assert_eq!(job.read("s", "t")[0], json!({"id": 1, "a": {"n": 2, "s": null}, "b": {"f": true}}));
    job.add(&[crate::conformance::stated(&[("id", "int32"), ("loose", "int32")], json!({"id": 3, "loose": 1}))]);
    job.configure("key: [id], columns: {id: int, loose: int}", "null-string-literal: NIL");
    let refused = job.run_once().assert_code(2);
    assert!(refused.stderr.contains("column `loose` has no family"), "{}", refused.stderr);
}

fn ignored_nulls_keep_what_is_stored_also_within_one_flush(way: &Way) {
    let job =
        way.job("key: [id], columns: {id: tinyint, a: string, b: string}", "family: d, sink.ignore-null-value: true");
    job.table.run("create d");
    let set = |id: i64, a: Option<&str>, b: Option<&str>| upsert(json!({"id": id, "a": a, "b": b}));
    job.load(&[
        set(1, Some("a"), None),
        set(1, None, Some("b")),
        set(2, Some("a"), Some("b")),
        set(3, Some("a"), Some("b")),
    ]);
    job.load(&[set(2, None, Some("c")), gone(3), set(3, None, Some("d")), set(4, None, None), set(5, None, None)]);
    job.load(&[gone(5)]);
    assert_eq!(job.table.lines(), ["01 d:a 61", "01 d:b 62", "02 d:a 61", "02 d:b 63", "03 d:b 64", "04 d: "]);
    assert_eq!(job.read("s", "t")[3], json!({"id": 4, "a": null, "b": null}));
}

fn cells_expire_after_their_ttl(way: &Way) {
    let job = way.job(TYPED, CREATING);
    job.add(&[put(1, "lasts")]);
    job.run_with("cell-ttl=1d").assert_success();
    job.add(&[put(2, "expires")]);
    job.run_with("cell-ttl=1ms").assert_success();
    wait::until("the cell to expire", || job.table.lines() == [format!("{} d:text {}", key(1), hex("lasts"))]);
}

#[test]
#[ignore = "needs HBase"]
fn columns_go_to_their_families() {
    let job = Way::native().job("key: [id]", "families: {x: [note], y: [a, b]}, create-table: true");
    job.load(&[upsert(json!({"id": "k", "a": "1", "note": "2"}))]);
    job.add(&[upsert(json!({"id": "k", "a": "1", "note": "2", "other": "3"}))]);
    job.run_once().assert_error(&["column `other` has no family", "line 1"]);
    job.run_with("family=y").assert_success();
    assert_eq!(job.table.lines(), ["6b x:note 32", "6b y:a 31", "6b y:other 33"]);
}

/// The examples of `docs/reference/stored-formats.md`, which are frozen.
#[test]
#[ignore = "needs HBase"]
fn keys_and_values_that_flink_lacks_have_their_documented_bytes() {
    let table = "key: [id, tenant], columns: {id: int, tenant: string, at: timestamp(6), d: 'decimal(5,2)', \
                 t: time(6), tags: array<string>}";
    let row = json!({"id": 7, "tenant": "a|\u{0}", "at": "2026-01-01T12:34:56.789012", "d": "1.50", "t": "00:00:01.000002", "tags": ["x", null]});
    let tags = hex(r#"["x",null]"#);
    let binary = ["0000019b798dd49500002ee0", "000000020096", "000003e8000007d0", &tags].map(str::to_owned);
    let text = [hex("2026-01-01T12:34:56.789012"), hex("1.50"), hex("00:00:01.000002"), tags];
    // The salt is zlib's crc32 of the rest, modulo 16.
    for (settings, key, values) in [
        ("encoding: flink", "00000007617c00ff0001".to_owned(), &binary),
        ("salt-buckets: 16", "0200000007617c00ff0001".to_owned(), &binary),
        ("encoding: text", hex("7|a\\|\u{0}"), &text),
    ] {
        let job = Way::native().job(table, &format!("{CREATING}, {settings}"));
        let other = json!({"id": 7, "tenant": ""});
        job.load(&[upsert(row.clone()), upsert(other.clone()), delete(other)]);
        let expected =
            ["at", "d", "t", "tags"].iter().zip(values).map(|(name, value)| format!("{key} d:{name} {value}"));
        assert_eq!(job.table.lines(), expected.collect::<Vec<_>>(), "{settings}");
        rows::assert_same(job.read("s", "t"), std::slice::from_ref(&row), settings);
    }
}
