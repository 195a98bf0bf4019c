//! JSON and Parquet, plain and compressed.

use std::{io::Write, sync::Arc};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, UInt64Array};
use serde_json::json;

use super::{load, rows_of, utf16};

const LINES: &str = "{\"id\": 1, \"text\": \"a],\\\"\"}\n{\"id\": 2, \"text\": \"007\"}\n";

#[test]
fn every_form_of_json_gives_the_same_rows() {
    let expected = [json!({"id": 1, "text": "a],\""}), json!({"id": 2, "text": "007"})];
    let array = serde_json::to_string_pretty(&expected).unwrap();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(LINES.as_bytes()).unwrap();
    for (form, content) in [
        ("lines", LINES.into()),
        ("Windows lines", format!("\u{feff}{}\r\n", LINES.replace('\n', "\r\n\r\n")).into_bytes()),
        ("UTF-16", utf16(LINES.trim_end())),
        ("an array", format!("\n {array}\n").into()),
        ("gzip", gzip.finish().unwrap()),
        ("an array in zstd", zstd::encode_all(array.as_bytes(), 0).unwrap()),
    ] {
        assert_eq!(rows_of("in", content, "format: json", ""), expected, "{form}");
    }
}

#[test]
fn broken_json_is_refused_with_its_place() {
    let deep = format!("{{\"id\":1}}\n{{\"id\":2,\"x\":{}}}\n", "[".repeat(100_000));
    for (content, parts) in [
        ("{\"id\":1}\n\n{\"id\":2", ["in, line 3", "ends within this record"]),
        ("[{\"id\":1}, {\"id\":2}", ["in, array element 2", "ends within this record"]),
        ("[{\"id\":1}] x", ["array element 2", "text follows"]),
        (&deep, ["line 2", "recursion limit"]),
    ] {
        let (lake, finished) = load("in", content, "format: json", "");
        finished.assert_error(&parts);
        assert_eq!(lake.ids(), [1]);
    }
    load("in", [0x1f, 0x8b, 8, 0, 0], "format: json", "").1.assert_error(&["cannot read", "/in"]);
}

#[test]
fn parquet_keeps_its_types_and_names_a_bad_row() {
    let columns: [(&str, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from(vec![Some(1), Some(2), None]))),
        ("big", Arc::new(UInt64Array::from(vec![u64::MAX, 0, 0]))),
        ("text", Arc::new(StringArray::from(vec![Some("007"), None, None]))),
    ];
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    let file = writer.into_inner().unwrap();

    let (lake, finished) = load("in.parquet", &file, "format: parquet", "");
    finished.assert_error(&["in.parquet, row 3", "column `id`", "the key is null"]);
    assert_eq!(
        lake.rows(),
        [json!({"id": 1, "big": "18446744073709551615", "text": "007"}), json!({"id": 2, "big": "0", "text": null})]
    );
    load("in.parquet", &file, "format: parquet", "columns: {big: bigint}").1.assert_error(&["row 1", "column `big`"]);
    load("in.parquet", &file, "format: json", "").1.assert_error(&["set `format: parquet`"]);
    load("in.parquet", LINES, "format: parquet", "").1.assert_error(&["cannot read", "in.parquet"]);
}
