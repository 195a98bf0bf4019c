//! Codecs, types, and their conversion by `columns`.

use parquet::data_type::{ByteArrayType, FixedLenByteArrayType, Int32Type};
use serde_json::json;

use super::{by_pyarrow, by_value, leaf, load, rows_of};
use crate::support::{
    hbase::{Cluster, Tables},
    job::Job,
    kudu,
    lake::Lake,
};

const MAPS: &str = "{'id': [1], 'by_int': pa.array([[(7, 1.5), (-9, None)]], pa.map_(pa.int32(), pa.float64())), \
    'by_day': pa.array([[(date(2024, 3, 15), [(True, 1)])]], pa.map_(pa.date32(), pa.map_(pa.bool_(), pa.int8()))), \
    'by_row': pa.array([[([1, 2], 'a'), ([12], 'b')]], pa.map_(pa.list_(pa.int32()), pa.string()))}";

#[test]
#[ignore = "needs Python"]
fn every_codec_is_read() {
    for codec in ["none", "snappy", "gzip", "brotli", "lz4", "zstd"] {
        let file = by_pyarrow("{'id': [1], 'v': ['ab' * 99]}", &format!("compression='{codec}'"));
        assert_eq!(rows_of(&file, ""), [json!({"id": 1, "v": "ab".repeat(99)})], "{codec}");
    }
}

#[test]
#[ignore = "needs Python, HBase and Kudu"]
fn the_keys_of_a_map_reach_every_sink_as_text() {
    let tables = Tables::on(&Cluster::shared());
    let kudu = kudu::Cluster::shared().new_table();
    let hbase = tables.get("t");
    let job = Job::new(&format!(
        "state: ./state\nsource: {{type: file, path: ./in, format: parquet}}\ntables: {{t: {{key: [id]}}}}\nsinks:\n\
         \x20 lake: {{type: hudi, path: ./lake}}\n\
         \x20 hbase: {{type: hbase, {}, table-name: {}, create-table: true, family: d, encoding: text}}\n\
         \x20 kudu: {{type: kudu, masters: '{}', table-name: {}, create-table: true}}\n",
        Cluster::shared().native(),
        hbase.name,
        kudu.cluster().masters(),
        kudu.name()
    ));
    job.write("in", by_pyarrow(MAPS, ""));
    job.run_once().assert_success();
    job.run("verify", &[]).assert_success();
    let expected = json!({
        "id": 1, "by_int": {"7": 1.5, "-9": null}, "by_day": {"2024-03-15": {"true": 1}},
        "by_row": {"[1,2]": "a", "[12]": "b"},
    });
    for sink in ["lake", "hbase"] {
        assert_eq!(job.read(sink, "t"), std::slice::from_ref(&expected), "{sink}");
    }
    assert_eq!(job.read("kudu", "t")[0]["by_int"], r#"{"7":1.5,"-9":null}"#);
}

#[test]
#[ignore = "needs Python"]
fn a_map_can_be_declared_as_a_map_as_text_or_as_its_entries() {
    let file = by_pyarrow(MAPS, "");
    for (declared, expected) in [
        ("map<int,decimal(3,2)>", json!({"7": "1.50", "-9": null})),
        ("string", json!(r#"{"7":1.5,"-9":null}"#)),
        ("array<row<key int, value double>>", json!([{"key": 7, "value": 1.5}, {"key": -9, "value": null}])),
    ] {
        assert_eq!(rows_of(&file, &format!("columns: {{by_int: '{declared}'}}"))[0]["by_int"], expected);
    }

    let file = by_pyarrow(r"{'id': [1, 2], 'm': pa.array([[], [(b'\xff', 1)]], pa.map_(pa.binary(), pa.int32()))}", "");
    load(&file, "").1.assert_error(&["row 2", "column `m`", "declare the map as array<row<key k, value v>>"]);
    let rows = rows_of(&file, "columns: {m: 'array<row<key bytes, value int>>'}");
    assert_eq!(rows[1]["m"], json!([{"key": "/w==", "value": 1}]));
}

#[test]
#[ignore = "needs Python"]
fn types_that_no_sink_has_keep_their_values() {
    let file = by_pyarrow(
        "{'id': [1], 'half': pa.array([[1.5, float('nan')]]).cast(pa.list_(pa.float16())), \
          'long': pa.array([Decimal('-' + '9' * 40 + '.5')]), 'short': pa.array([Decimal('1.5')], pa.decimal256(50, 10)), \
          'uuid': pa.array([bytes(range(16))], pa.uuid()), 'fixed': pa.array([b'sixteen letters.'], pa.binary(16)), \
          'json': pa.array(['[1]'], pa.json_()), 'nano': pa.array([1700000000123456700], pa.timestamp('ns')), \
          'unmarked': [{'names': ['é'.encode()]}]}",
        "",
    );
    let long = format!("-{}.5", "9".repeat(40));
    assert_eq!(
        rows_of(&file, "exclude: [nano]"),
        [json!({
            "id": 1, "half": [1.5, "NaN"], "long": long, "short": "1.5000000000", "uuid": "AAECAwQFBgcICQoLDA0ODw==",
            "fixed": "c2l4dGVlbiBsZXR0ZXJzLg==", "json": "[1]", "unmarked": {"names": ["w6k="]},
        })]
    );
    let declared = "columns: {short: 'decimal(2,1)', uuid: string, fixed: string, nano: bigint, \
                    unmarked: 'row<names array<string>>'}";
    assert_eq!(
        rows_of(&file, declared),
        [json!({
            "id": 1, "half": [1.5, "NaN"], "long": long, "short": "1.5", "uuid": "00010203-0405-0607-0809-0a0b0c0d0e0f",
            "fixed": "sixteen letters.", "json": "[1]", "nano": 1_700_000_000_123_456_700_i64,
            "unmarked": {"names": ["é"]},
        })]
    );
    let finished = load(&file, "columns: {long: 'decimal(38,1)'}").1;
    finished.assert_error(&["row 1", "column `long`", "decimal(41,1) value does not fit decimal(38,1)"]);
}

#[test]
#[ignore = "needs Python"]
fn a_column_of_only_nulls_takes_its_type_from_another_file() {
    let lake = Lake::from_files("parquet", "", "");
    let untyped = |id| format!("{{'id': [{id}], 'n': [None], 'r': [{{'a': 1, 'b': None}}], 'none': [[None]]}}");
    lake.write("t/1", by_pyarrow(&untyped(1), ""));
    lake.write("t/2", by_pyarrow("{'id': [2], 'n': [5], 'r': [{'a': 1, 'b': 6}], 'none': [[]]}", ""));
    lake.write("t/3", by_pyarrow(&untyped(3), ""));
    lake.run_once().assert_success();
    let empty = |id| json!({"id": id, "n": null, "r": {"a": 1, "b": null}, "none": [null]});
    assert_eq!(lake.rows(), [empty(1), json!({"id": 2, "n": 5, "r": {"a": 1, "b": 6}, "none": []}), empty(3)]);
}

#[test]
#[ignore = "needs Python"]
fn an_array_whose_first_elements_have_no_type_gets_its_numbers_as_numbers() {
    let lake = Lake::from_files("parquet", "", "");
    lake.write("t/1", by_pyarrow("{'id': [1], 'null': pa.array([None], pa.list_(pa.null())), 'l': [[]]}", ""));
    lake.write("t/2", by_pyarrow("{'id': [2], 'null': [[1]], 'l': [[2]]}", ""));
    lake.run_once().assert_error(&["column `l`", r#"`rename: {l: l_2}` and `columns: {l: "array<bigint>"}`"#]);
    let hint = ["--once", "--set=tables.t.rename.l=l_2", "--set=tables.t.columns.l=array<bigint>"];
    lake.run("run", &hint).assert_success();
    assert_eq!(
        lake.rows(),
        [json!({"id": 1, "null": null, "l": [], "l_2": null}), json!({"id": 2, "null": [1], "l": null, "l_2": [2]})]
    );
}

#[test]
fn old_lists_enums_and_intervals_are_read() {
    let fields = "required int32 id; repeated int32 bare; optional group two (LIST) { repeated int32 array; } \
                  required binary state (ENUM); required fixed_len_byte_array(12) wait (INTERVAL); \
                  optional group maybe { required binary number (UTF8); }";
    let file = by_value(fields, &[], |group| {
        leaf::<Int32Type>(group, &[1, 2], None);
        leaf::<Int32Type>(group, &[1, 2], Some((&[1, 1, 0], &[0, 1, 0])));
        leaf::<Int32Type>(group, &[3, 4], Some((&[0, 2, 2], &[0, 0, 1])));
        leaf::<ByteArrayType>(group, &["NEW".into(), "PAID".into()], None);
        let waits = [[14_u32, 2, 3004], [0, 0, 0]].map(|parts| parts.map(u32::to_le_bytes).concat().into());
        leaf::<FixedLenByteArrayType>(group, &waits, None);
        leaf::<ByteArrayType>(group, &["7".into()], Some((&[1, 0], &[0, 0])));
    });
    assert_eq!(
        rows_of(&file, "columns: {maybe: 'row<number int>'}"),
        [
            json!({"id": 1, "bare": [1, 2], "two": null, "state": "NEW", "wait": "P14M2DT3.004S", "maybe": {"number": 7}}),
            json!({"id": 2, "bare": [], "two": [3, 4], "state": "PAID", "wait": "P0M0DT0.000S", "maybe": null}),
        ]
    );
}

#[test]
#[ignore = "needs Kudu"]
fn a_kudu_source_is_converted_in_the_same_way() {
    let table = kudu::Cluster::shared().new_table();
    table.create("id:int32:key n:int64 day:string");
    table.write(&["upsert id=1 n=7 day=2024-03-15"]);
    let source = format!("type: kudu, masters: '{}'", table.cluster().masters());
    let lake = Lake::new(&source, &format!("from: {}, columns: {{n: string, day: timestamp(3)}}", table.name()), "");
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), [json!({"id": 1, "n": "7", "day": "2024-03-15T00:00:00"})]);
}
