//! Canal and Maxwell.

use anabranch_api::Op;
use serde_json::{Value, json};

use super::{Setup, decode, unkeyed, values::assert_outcome};
use crate::{Format, Message};

fn canal(kind: &str, data: Value, old: Value) -> String {
    let types = json!({"id": "int(11)", "part": "varchar(9)", "v": "tinyint"});
    json!({"data": data, "isDdl": false, "mysqlType": types, "old": old, "pkNames": ["id"], "type": kind}).to_string()
}

#[test]
fn canals_values_get_mysqls_types() {
    for (definition, value, data_type, expected) in [
        ("tinyint(3) unsigned", "255", "smallint", json!(255)),
        ("INT(10) UNSIGNED ZEROFILL", "4294967295", "bigint", json!(4_294_967_295_u32)),
        ("bigint(20) unsigned", "18446744073709551615", "decimal(20,0)", json!("18446744073709551615")),
        ("decimal(38,10)", "-0.0000000001", "decimal(38,10)", json!("-0.0000000001")),
        ("decimal(65,30)", "1.50", "string", json!(format!("1.5{}", "0".repeat(29)))),
        ("double", "1.0E-5", "double", json!(1e-5)),
        ("bit(1)", "1", "boolean", json!(true)),
        ("varchar(9)", "007", "string", json!("007")),
        ("enum('unsigned','b')", "1", "string", json!("unsigned")),
        ("ENUM('a','it''s ')", "2", "string", json!("it's")),
        ("enum('a','b')", "b", "string", json!("b")),
        ("set('a','b','c')", "5", "string", json!("a,c")),
        ("LONG VARCHAR", "Ã©", "string", json!("é")),
        ("long varbinary", "ÿ", "bytes", json!("/w==")),
        ("smallint(2) zerofill", "65535", "int", json!(65_535)),
        ("datetime", "1984-05-00 10:00:00", "timestamp(6)", json!(null)),
        ("varbinary(9)", "\0\u{ff}\u{10}", "bytes", json!("AP8Q")),
        ("date", "1000-01-01", "date", json!("1000-01-01")),
        ("time(3)", "-838:59:59", "time(6)", json!("-838:59:59")),
        ("datetime(6)", "9999-12-31 23:59:59.999999", "timestamp(6)", json!("9999-12-31T23:59:59.999999")),
        ("timestamp", "0000-00-00 00:00:00", "timestamp(6)", json!(null)),
    ] {
        let message =
            json!({"type": "INSERT", "mysqlType": {"id": "int", "v": definition}, "data": [{"id": "1", "v": value}]});
        let decoded = decode(&Setup::plain(Format::CANAL_JSON).start(), &[message.to_string()]);
        assert_eq!(decoded.problem(), None, "{definition}");
        assert_eq!((&decoded.columns()[1][2..], &decoded.rows()[0]["v"]), (data_type, &expected), "{definition}");
    }
}

#[test]
fn digits_are_a_label_only_where_the_message_says_so_and_never_a_guess() {
    let digits = "enum('2','1')";
    for (kind, definition, java_type, declared, value, expected) in [
        ("INSERT", digits, 4, None, "1", Ok(json!("2"))),
        ("INIT", digits, 4, None, "1", Ok(json!("1"))),
        ("INSERT", digits, 12, None, "1", Ok(json!("1"))),
        ("INSERT", digits, 4, Some("int"), "1", Ok(json!(1))),
        ("INSERT", digits, 4, None, "3", Err("has no label for it")),
        ("INSERT", "set('a')", -7, None, "2", Err("has no label for it")),
        ("INSERT", "enum", 4, None, "1", Err("lacks its labels")),
        ("INSERT", "enum", 4, Some("string"), "1", Ok(json!("1"))),
        ("INSERT", "text(9)", 2005, None, "é", Ok(json!("é"))),
        ("INSERT", "text(9)", 2004, None, "é", Err("list it as `bytes`")),
        ("INSERT", "text(9)", 2004, Some("bytes"), "é", Ok(json!("6Q=="))),
        ("INSERT", "blob", 2004, Some("string"), "Ã©", Ok(json!("é"))),
        ("INSERT", "date", 91, Some("string"), "1984-00-00", Ok(json!("1984-00-00"))),
    ] {
        let message = json!({"type": kind, "mysqlType": {"id": "int", "v": definition}, "sqlType": {"v": java_type},
                             "data": [{"id": "1", "v": value}]});
        let table = declared.map_or(json!({}), |declared| json!({"columns": {"v": declared}}));
        let decoded = decode(&Setup::new(Format::CANAL_JSON, table, json!({})).start(), &[message.to_string()]);
        let found = decoded.problem().map_or_else(|| Ok(decoded.rows()[0]["v"].clone()), Err);
        assert_outcome(found, expected, &format!("{kind} {definition} {java_type} {declared:?}"));
    }
}

#[test]
fn a_snapshot_and_the_binlog_each_keep_their_meaning_and_unlisted_fields_are_text() {
    let message = |kind: &str, row: Value| {
        json!({"type": kind, "mysqlType": {"id": "int", "v": "enum('2','1')"}, "data": [{"id": "9"}, row]}).to_string()
    };
    let messages = [
        message("INIT", json!({"id": "1", "v": "1"})),
        message("INSERT", json!({"id": "2", "v": "1", "a": "007"})),
        message("INSERT", json!({"id": "3", "b": "x"})),
        message("INIT", json!({"id": "4", "v": "1"})),
    ];
    let mut rows = decode(&Setup::plain(Format::CANAL_JSON).start(), &messages).rows();
    rows.retain(|row| row["id"] != 9);
    rows.iter_mut().for_each(|row| row.as_object_mut().unwrap().retain(|_, value| !value.is_null()));
    let binlog = [json!({"id": 2, "v": "2", "a": "007"}), json!({"id": 3, "b": "x"})];
    assert_eq!(rows, [&[json!({"id": 1, "v": "1"})], &binlog[..], &[json!({"id": 4, "v": "1"})]].concat());
}

#[test]
fn a_canal_message_is_applied_whole_or_not_at_all() {
    let messages = [
        canal("INSERT", json!([{"id": "1"}, {"id": "2"}]), json!(null)),
        canal("INSERT", json!([{"id": "3"}, {"id": "4", "v": "300"}]), json!(null)),
        json!({"isDdl": true, "type": "ALTER", "data": null}).to_string(),
        canal("DELETE", json!([{"id": "1"}, {"id": "2"}]), json!(null)),
        json!({"isDdl": true, "type": "TRUNCATE"}).to_string(),
    ];
    let decoded = decode(&Setup::plain(Format::CANAL_JSON).setting_aside().start(), &messages);
    assert_eq!(decoded.outline(), ["rows 0,0; bad 1; rows 3,3; stop 4"]);
}

#[test]
fn old_values_delete_the_former_key_and_absent_differs_from_null() {
    let data = Value::from_iter((1..=4).map(|id| json!({"id": id.to_string(), "part": "b"})));
    let old = json!([{"v": "1"}, {"part": "a"}, {"id": "3", "part": "b"}, {"id": "9", "part": null}]);
    let setup = Setup::new(Format::CANAL_JSON, json!({"key": ["id", "part"]}), json!({}));
    let decoded = decode(&setup.start(), &[canal("UPDATE", data, old)]);
    assert_eq!(
        decoded.changes(),
        [(Op::Upsert, 1), (Op::Upsert, 2), (Op::Delete, 2), (Op::Upsert, 3), (Op::Upsert, 4)]
    );
    assert_eq!(decoded.rows()[2]["part"], "a");
}

#[test]
fn maxwells_long_decimals_never_pass_through_a_float() {
    let insert = |row: &str| format!(r#"{{"type":"insert","data":{{"id":1,{row}}}}}"#);
    let dispatcher = Setup::plain(Format::MAXWELL_JSON).start();
    let decoded = decode(&dispatcher, &[insert(r#""short":0.30000000000000004,"long":1234567890123456.7891"#)]);
    assert_eq!(decoded.rows(), [json!({"id": 1, "short": 0.300_000_000_000_000_04, "long": "1234567890123456.7891"})]);
    assert!(decode(&dispatcher, &[insert(r#""short":1234567890123456.7891"#)]).error.unwrap().contains("lose digits"));
}

#[test]
fn maxwell_names_the_key_in_three_ways() {
    let decoding = Setup::plain(Format::MAXWELL_JSON).decoding;
    let row = r#"{"type":"insert","data":{"orderId":1}}"#;
    for (key, value, expected) in [
        (r#"{"database":"d","table":"t","pk.orderid":1}"#, row, &["orderId"][..]),
        (r#"["d","t",[{"orderid":1}]]"#, row, &["orderId"]),
        ("{}", r#"{"primary_key_columns":["a","b"]}"#, &["a", "b"]),
        (r#"{"database":"d","table":"t","_uuid":"x"}"#, row, &[]),
    ] {
        let message = Message { key: Some(key.as_bytes()), ..unkeyed(&value) };
        assert_eq!(decoding.key_columns(&message).unwrap().unwrap(), expected);
    }
}
