//! Each type arrives exactly, and the same by snapshot and by log.

use serde_json::{Value, json};

use super::Mirror;
use crate::support::rows;

/// Settings of the database that would change the text of values, if the job left them alone.
const HOSTILE_SETTINGS: &str = "
    DO $$ DECLARE setting text; BEGIN
        FOREACH setting IN ARRAY ARRAY[$q$timezone = 'Asia/Kathmandu'$q$, 'datestyle = German', 'bytea_output = escape',
            'intervalstyle = sql_standard', 'extra_float_digits = -5', 'standard_conforming_strings = off'] LOOP
            EXECUTE format('ALTER DATABASE %I SET %s', current_database(), setting);
        END LOOP;
    END $$";

/// A column's type, a value as SQL takes it, and what `read` must print.
fn cases() -> Vec<(&'static str, &'static str, Value)> {
    vec![
        ("bool", "f", json!(false)),
        ("int2", "-32768", json!(-32768)),
        ("int4", "2147483647", json!(2147483647)),
        ("int8", "-9223372036854775808", json!(i64::MIN)),
        ("oid", "4294967295", json!(4294967295_u32)),
        ("float4", "16777216", json!(16777216.0)),
        ("float8", "0.30000000000000004", json!(0.30000000000000004)),
        ("float8", "5e-324", json!(5e-324)),
        ("float8", "NaN", json!("NaN")),
        ("float4", "-Infinity", json!("-Infinity")),
        (
            "numeric(38,10)",
            "-9999999999999999999999999999.9999999999",
            json!("-9999999999999999999999999999.9999999999"),
        ),
        ("numeric(5,2)", "0.5", json!("0.50")),
        (
            "numeric",
            "123456789012345678901234567890123456789012345.678900",
            json!("123456789012345678901234567890123456789012345.678900"),
        ),
        ("numeric", "NaN", json!("NaN")),
        ("numeric(50,2)", "1", json!("1.00")),
        ("money", "12.34", json!("$12.34")),
        ("text", "tab\t, line\n, 'quote', back\\slash, 🦀", json!("tab\t, line\n, 'quote', back\\slash, 🦀")),
        ("text", "", json!("")),
        ("text", "__debezium_unavailable_value", json!("__debezium_unavailable_value")),
        ("char(4)", "ab", json!("ab  ")),
        ("bytea", "\\x00ff5c", json!("AP9c")),
        ("date", "2024-02-29", json!("2024-02-29")),
        ("date", "0001-12-31 BC", json!("0000-12-31")),
        // The infinities are the largest and the smallest value of their column.
        ("date", "infinity", json!("+5881580-07-11")),
        ("time", "23:59:59.999999", json!("23:59:59.999999")),
        ("timetz", "10:00:00+05:45", json!("10:00:00+05:45")),
        ("timestamp", "1582-10-10 01:02:03.000004", json!("1582-10-10T01:02:03.000004")),
        ("timestamp(0)", "-infinity", json!("-290308-12-21T19:59:05.224192")),
        ("timestamptz", "1900-01-01 00:00:00+05:41:16", json!("1899-12-31T18:18:44Z")),
        ("timestamptz", "infinity", json!("+294247-01-10T04:00:54.775807Z")),
        ("interval", "1 year 2 mons -3 days 04:05:06.7", json!("P1Y2M-3DT4H5M6.7S")),
        ("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", json!("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")),
        ("json", "{\"b\":  1e400, \"b\": 2}", json!("{\"b\":  1e400, \"b\": 2}")),
        ("jsonb", "{\"n\": 12345678901234567890.10}", json!("{\"n\": 12345678901234567890.10}")),
        ("jsonb", "null", json!("null")),
        ("mood", "so so", json!("so so")),
        ("price", "7", json!("7.00")),
        ("pair", "(1,\"a b\")", json!("(1,\"a b\")")),
        ("int4range", "[1,5]", json!("[1,6)")),
        ("inet", "::1/64", json!("::1/64")),
        ("varbit", "0101", json!("0101")),
        ("point", "(1.5,0.1)", json!("(1.5,0.1)")),
        ("int4[]", "{1,NULL,-3}", json!([1, null, -3])),
        ("int4[]", "{}", json!([])),
        (
            "text[]",
            "{\"a,b\",\"NULL\",NULL,\"\",\"q\\\"\\\\\",\"{x}\"}",
            json!(["a,b", "NULL", null, "", "q\"\\", "{x}"]),
        ),
        ("bool[]", "{t,f}", json!([true, false])),
        ("bytea[]", "{\"\\\\x00ff5c\"}", json!(["AP9c"])),
        ("numeric(4,1)[]", "{1.5}", json!(["1.5"])),
        ("timestamptz[]", "{\"2024-01-01 01:00+01\"}", json!(["2024-01-01T00:00:00Z"])),
        ("mood[]", "{\"so so\",fine}", json!(["so so", "fine"])),
        ("price[]", "{1}", json!(["1.00"])),
        ("int4[][]", "{{1,2},{3,4}}", json!("{{1,2},{3,4}}")),
        ("box[]", "{(1,1),(0,0);(2,2),(1,1)}", json!("{(1,1),(0,0);(2,2),(1,1)}")),
    ]
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_type_is_exact_and_the_same_by_snapshot_and_by_log() {
    let cases = cases();
    let columns = cases.iter().enumerate().map(|(index, (name, ..))| format!(", c{index} {name}")).collect::<String>();
    let values = cases.iter().map(|(_, value, _)| format!(", $v${value}$v$")).collect::<String>();
    let insert = |first: i32| format!("INSERT INTO t VALUES ({first}{values}); INSERT INTO t VALUES ({})", first + 1);
    let mirror = Mirror::new(&format!(
        "CREATE TYPE mood AS ENUM ('fine', 'so so'); CREATE DOMAIN price AS numeric(9,2); CREATE TYPE pair AS (n int, s text);
         CREATE TABLE t (id int PRIMARY KEY{columns}); {}; {HOSTILE_SETTINGS}",
        insert(1)
    ));
    mirror.sync();
    mirror.sql(&insert(3));
    mirror.sync();

    let found = rows::sorted(mirror.read("lake", "t"));
    assert_eq!(found.len(), 4);
    let mut wrong = Vec::new();
    for (index, (name, _, expected)) in cases.iter().enumerate() {
        let column = Vec::from_iter(found.iter().map(|row| &row[format!("c{index}")]));
        if column != [expected, &Value::Null, expected, &Value::Null] {
            wrong.push(format!("{name}: {} and {}, not {expected}", column[0], column[2]));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(mirror.run("verify", &[]).assert_success().stdout.contains("4 rows equal"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_value_that_its_column_cannot_hold_stops_only_its_table_and_the_hint_works() {
    let mirror = Mirror::new(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric(5,2)); CREATE TABLE grid (id int PRIMARY KEY, cells int[]);
         CREATE TABLE other (id int PRIMARY KEY); INSERT INTO t VALUES (1, 1.5); INSERT INTO grid VALUES (7, '{{1},{2}}')",
    );
    mirror.run_once().assert_error(&["grid", r#"key {"id":7}"#, "`cells`", "an array of several dimensions"]);
    mirror.edit(|config| config["tables"]["grid"] = json!({"columns": {"cells": "string"}}));
    mirror.sql("INSERT INTO t VALUES (2, 'NaN'); INSERT INTO other VALUES (1)");
    mirror.run_once().assert_error(&[r#"key {"id":2}"#, "decimal(5,2) cannot hold NaN", "--resync --table t"]);
    mirror.assert_equal("other");
    assert_eq!(mirror.read("lake", "grid"), [json!({"id": 7, "cells": "{{1},{2}}"})]);

    mirror.edit(|config| config["tables"]["t"] = json!({"columns": {"n": "string"}, "rename": {"n": "n_text"}}));
    mirror.run("run", &["--once", "--resync", "--table", "t"]).assert_success();
    let texts = Vec::from_iter(rows::sorted(mirror.read("lake", "t")).into_iter().map(|row| row["n_text"].clone()));
    assert_eq!(texts, ["1.50", "NaN"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_in_another_encoding_arrives_as_unicode() {
    let mirror = Mirror::new("SELECT");
    let name = format!("{}_latin", mirror.database.name());
    mirror.sql(&format!("CREATE DATABASE {name} ENCODING 'LATIN9' TEMPLATE template0"));
    let in_latin = |sql: &str| mirror.database.run("psql", &["-Xq", "-v", "ON_ERROR_STOP=1", "-d", &name, "-c", sql]);
    in_latin("CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('5 € für')");
    mirror.edit(|config| config["source"]["database-name"] = json!(name));
    mirror.sync();
    in_latin("INSERT INTO t VALUES ('œuvre')");
    mirror.sync();
    assert_eq!(rows::sorted(mirror.read("lake", "t")), [json!({"id": "5 € für"}), json!({"id": "œuvre"})]);
    mirror.run("detach", &[]).assert_success();
}
