//! One config means the same in every format, and however an editor saves it.

use serde_json::json;

use super::Case;

const YAML: &str = r#"# Café
name: 007
source: {type: queue, client: {hosts: [a:1, b:2], id: "é # 1"}}
tables:
  t: {key: [id, day]}
sinks:
  s:
    type: store
    flush: {max-size: 1 MiB, max_rows: "10", wait.interval: 30000}
    table.type: very_wide
"#;

const TOML: &str = r#"name = "007"
[source]
type = "queue"
client = { hosts = ["a:1", "b:2"], id = "é # 1" }
[tables.t]
key = ["id", "day"]
[sinks.s]
type = "store"
flush.max-size = 1_048_576
"flush.max_rows" = 0xA
flush.wait.interval = "30s"
table.type = "VERY_WIDE"
"#;

const JSON: &str = r#"{
  // Café
  "$schema": "x.json",
  "name": "007",
  "source": {"type": "QUEUE", "client.hosts": "a:1,b:2", "client.id": "\u00e9 # 1"},
  "tables": {"t.key": ["id", "day"]},
  "sinks.s": {"type": "store", "flush": {"max-size": "1024k", "max_rows": 10, "wait": {"interval": "0.5 min"}}},
  "sinks.s.table.type": "Very_Wide",
}"#;

const PROPERTIES: &str = "# C:\\users
name=007  
source.type queue
source.client.hosts = a:1,\\
    b:2
source.client.id: é \\# 1
! another comment
tables.t.key=id;day
sinks.s.type=store
sinks.s.flush.max-size=1mb
sinks.s.flush.max_rows=10
sinks.s.flush.wait.interval=30000 ms
sinks.s.table.type=VERY_WIDE";

const FILES: [(&str, &str); 4] = [("a.yaml", YAML), ("a.TOML", TOML), ("a.json", JSON), ("a.properties", PROPERTIES)];

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_format_and_encoding_gives_the_same_values() {
    let expected = Case::default().file("a.yaml", YAML).structs();
    assert_eq!(expected["job"], json!({"name": "007"}));
    assert_eq!(
        expected["source"],
        json!({"client.hosts": ["a:1", "b:2"], "client": {"id": "é # 1"}, "job.tableName": null})
    );
    let sink = &expected["sinks"]["s"]["t"];
    let values = ["flush.max-size", "flush.max_rows", "flush.wait.interval", "table.type"].map(|key| sink[key].clone());
    assert_eq!(values, [json!("1mb"), json!(10), json!("30s"), json!("VERY_WIDE")]);
    for (name, text) in FILES {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let savings = [
            text.into(),
            text.replace('\n', "\r").into_bytes(),
            utf16(&windows, u16::to_le_bytes),
            utf16(&windows, u16::to_be_bytes),
            windows.into_bytes(),
        ];
        for bytes in savings {
            assert_eq!(Case::default().file(name, bytes).structs(), expected, "{name}");
        }
    }
}

#[test]
fn lines_and_columns_count_characters_in_every_format() {
    for (name, text, place) in [
        ("a.yaml", "\u{feff}#é\r\nsource: {client.é: é, bad: 1}", (2, 23)),
        ("a.toml", "#é\nsource = {\"client.é\" = \"é\", bad = 1}", (2, 29)),
        ("a.json", "{\n\"source\": {\"client.é\": \"é\", \"bad\": 1}}", (2, 29)),
        ("a.properties", "source.client.é=a\\\n  é\n  source.bad=1", (3, 3)),
    ] {
        let diagnostics = Case::base().file(name, text).load().diagnostics;
        let places: Vec<_> =
            diagnostics.iter().filter_map(|d| d.place()).map(|(_, line, column)| (line, column)).collect();
        assert_eq!(places, [place], "{name}");
    }
}

#[test]
fn a_key_given_twice_is_an_error_in_every_format_and_spelling() {
    for (name, text) in [
        ("a.yaml", "name: a\nname: b"),
        ("a.yaml", "source: {client.a: 1}\nsource: {client.b: 1}"),
        ("a.yaml", "source: {client.a: 1, client: {a: 1}}"),
        ("a.toml", "name = 'a'\nname = 'b'"),
        ("a.toml", "'source.client.a' = 1\nsource.client.a = 1"),
        ("a.json", r#"{"name": "a", "name": "a"}"#),
        ("a.properties", "name=a\nname=b"),
    ] {
        assert_eq!(Case::base().file(name, text).codes(), ["duplicate-key"], "{text}");
    }
}

#[test]
fn yaml_merge_keys_yield_to_a_maps_own() {
    let text = "x-a: &a {type: store, flush.max_rows: 1, flush: yes}\nsinks:\n  s: {<<: *a, flush.max_rows: 2}\n---\n";
    let sink = &Case::base().file("a.yaml", text).structs()["sinks"]["s"]["t"];
    assert_eq!((&sink["flush.max_rows"], &sink["flush"]), (&json!(2), &json!(true)));
}

#[test]
fn only_a_byte_order_mark_makes_a_file_anything_but_utf8() {
    assert_eq!(Case::base().file("a.properties", b"name=caf\xe9").codes(), ["unreadable-file"]);
    assert_eq!(Case::base().file("a.yaml", utf16("name: a", u16::to_le_bytes)).codes(), ["unreadable-file"]);
    assert_eq!(Case::base().file("a.yaml", b"name: caf\xe9").codes(), ["unreadable-file"]);
}

#[test]
fn a_file_that_is_not_text_is_refused_with_the_line() {
    for (bytes, cause) in [(&b"a: 1\nb: \xe9"[..], "line 2 is not UTF-8"), (b"a: 1\n\nb: \0", "line 3 holds a NUL")] {
        let message = Case::base().file("a.yaml", bytes).load().diagnostics.remove(0).message;
        assert!(message.contains("a.yaml") && message.contains(cause), "{message}");
    }
}

#[test]
fn what_would_be_misread_is_refused() {
    for text in ["name: a\n---\nname: b", "name: !secret a", "source: {client.id:a}", "- a", "name=a", "name: &a [*a]"]
    {
        assert_eq!(Case::base().file("a.yaml", text).codes(), ["syntax"], "{text}");
    }
    assert_eq!(Case::base().file("a.properties", "sinks.s.path=\"./lake\"").codes(), ["invalid-value"]);
    assert_eq!(Case::base().file("a.yaml", "name:").codes(), ["invalid-value"]);
    assert_eq!(Case::base().file("a.yaml", "name: a\n\0name: b").codes(), ["unreadable-file"]);
}
