//! Canal and Maxwell.

use anabranch_core::Op;
use serde_json::{Value, json};

use super::{Setup, decode, unkeyed};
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
        ("decimal(65,30)", "1.50", "string", json!("1.50")),
        ("double", "1.0E-5", "double", json!(1e-5)),
        ("bit(1)", "1", "boolean", json!(true)),
        ("varchar(9)", "007", "string", json!("007")),
        ("enum('unsigned','b')", "1", "string", json!("1")),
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
