//! Each type arrives exactly, and the same by snapshot and by log.

use serde_json::{Value, json};

use super::{Mirror, has_resynced, hinted_sql};
use crate::support::{mysql::MySql, rows};

/// Settings of the server that would change values, or hide rows, if the job left them alone.
const HOSTILE_OPTIONS: [&str; 3] =
    ["--default-time-zone=+05:45", "--sql-mode=PAD_CHAR_TO_FULL_LENGTH,ANSI", "--autocommit=0"];

/// A column's type, a value in SQL, and what `read` must print.
fn cases() -> Vec<(&'static str, &'static str, Value)> {
    vec![
        // The binlog lists signs and character sets only for some types, so those come early.
        ("year", "0", json!(0)),
        ("year", "2155", json!(2155)),
        ("point", "POINT(1, 2)", json!("AAAAAAEBAAAAAAAAAAAA8D8AAAAAAAAAQA==")),
        (
            "json",
            "'{\"b\": [1, 2.0, null], \"a\": \"\\\\u0001é\"}'",
            json!("{\"a\": \"\\u0001é\", \"b\": [1, 2.0, null]}"),
        ),
        ("bit(1)", "1", json!(true)),
        ("bit(9)", "b'100000001'", json!(257)),
        ("bit(64)", "18446744073709551615", json!("18446744073709551615")),
        ("tinyint(1)", "-128", json!(-128)),
        ("tinyint unsigned", "255", json!(255)),
        ("smallint", "-32768", json!(-32768)),
        ("smallint unsigned", "65535", json!(65535)),
        ("mediumint", "-8388608", json!(-8388608)),
        ("mediumint unsigned", "16777215", json!(16777215)),
        ("int", "-2147483648", json!(i32::MIN)),
        ("int(30) zerofill", "4294967295", json!(u32::MAX)),
        ("bigint", "-9223372036854775808", json!(i64::MIN)),
        ("bigint unsigned", "18446744073709551615", json!("18446744073709551615")),
        ("float", "16777215", json!(16777215.0)),
        ("float", "1.2345678", json!(1.2345678)),
        ("float(7,2)", "1.1", json!(1.1)),
        ("double", "0.30000000000000004e0", json!(0.30000000000000004)),
        ("double", "-1.7976931348623157e308", json!(f64::MIN)),
        ("double", "5e-324", json!(5e-324)),
        (
            "decimal(38,10)",
            "-9999999999999999999999999999.9999999999",
            json!("-9999999999999999999999999999.9999999999"),
        ),
        ("decimal(5,2)", "0.5", json!("0.50")),
        ("decimal(9,9)", "-0.000000001", json!("-0.000000001")),
        (
            "decimal(65,30)",
            "-1000000000000000000000000000000001.05",
            json!("-1000000000000000000000000000000001.050000000000000000000000000000"),
        ),
        ("decimal(50,2) zerofill", "0.5", json!("0.50")),
        ("decimal(40,0)", "0", json!("0")),
        ("date", "'2024-02-29'", json!("2024-02-29")),
        ("date", "'1582-10-10'", json!("1582-10-10")),
        ("date", "'0000-00-00'", Value::Null),
        ("date", "'1984-00-00'", Value::Null),
        ("datetime", "'1984-03-00 10:00:00'", Value::Null),
        ("datetime", "'1000-01-01 00:00:01'", json!("1000-01-01T00:00:01")),
        ("datetime(1)", "'1969-12-31 23:59:59.5'", json!("1969-12-31T23:59:59.500000")),
        ("datetime(6)", "'9999-12-31 23:59:59.999999'", json!("9999-12-31T23:59:59.999999")),
        ("timestamp(3) NULL", "'2038-01-19 08:59:07.999'", json!("2038-01-19T03:14:07.999000Z")),
        ("timestamp NULL", "0", Value::Null),
        ("time(6)", "'23:59:59.999999'", json!("23:59:59.999999")),
        ("time", "'838:59:59'", json!("838:59:59")),
        ("time(2)", "'-00:00:00.01'", json!("-00:00:00.010000")),
        ("time(4)", "'-100:00:01.0001'", json!("-100:00:01.000100")),
        ("time(6)", "'-838:59:58.999999'", json!("-838:59:58.999999")),
        ("char(4)", "'ab  '", json!("ab")),
        ("char(255)", "'🦀'", json!("🦀")),
        ("char(3) CHARACTER SET utf32", "'é'", json!("é")),
        ("varchar(300)", "'tab\\t, nul\\0, ''quote'' '", json!("tab\t, nul\0, 'quote' ")),
        ("tinytext", "''", json!("")),
        ("longtext CHARACTER SET latin1", "_latin1 X'8081e9'", json!("€\u{81}é")),
        ("binary(4)", "X'ff20'", json!("/yAAAA==")),
        ("varbinary(4)", "X'ff00'", json!("/wA=")),
        ("mediumblob", "X'00ff5c'", json!("AP9c")),
        ("enum('a', 'it''s', '3')", "'it''s'", json!("it's")),
        ("enum('a', 'b')", "'neither'", json!("")),
        ("enum('ä', 'ö') CHARACTER SET latin1", "'ö'", json!("ö")),
        ("set('a', 'é', 'c') CHARACTER SET utf16", "'c,é'", json!("é,c")),
        ("set('', 'a')", "3", json!("a")),
        ("set('a')", "''", json!("")),
        ("int INVISIBLE", "7", json!(7)),
        ("int DEFAULT 5", "NULL", Value::Null),
    ]
}

/// Creates the tables `snapshot` and `log` alike, and fills one before the job's first run and the other after it.
fn load_both_ways(mirror: &Mirror, create: &str, fill: &str) -> [Vec<Value>; 2] {
    let run = |sql: &str, table| {
        mirror.write("load.sql", format!("SET sql_mode = '', autocommit = ON; {};", sql.replace("$t", table)));
        let input = std::fs::File::open(mirror.path("load.sql")).unwrap();
        let output = mirror.database.client().stdin(input).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    run(create, "log");
    run(&format!("{create}; {fill}"), "snapshot");
    mirror.sync();
    run(fill, "log");
    let log = mirror.sync();
    assert!(!has_resynced(&log, "log"), "{log}");
    ["snapshot", "log"].map(|table| rows::sorted(mirror.read("lake", table)))
}

#[test]
#[ignore = "needs MySQL"]
fn every_type_is_exact_by_snapshot_and_by_log() {
    let tables = "'*': {columns: {day_text: string, moment_text: string, instant_text: string}}";
    let mirror = Mirror::of(MySql::private(&HOSTILE_OPTIONS), tables, "SET GLOBAL sql_select_limit = 1");
    let cases = cases();
    let columns = String::from_iter(cases.iter().enumerate().map(|(index, (kind, ..))| format!("c{index} {kind}, ")));
    let names = String::from_iter((0..cases.len()).map(|index| format!("c{index}, ")));
    let values = String::from_iter(cases.iter().map(|(_, value, _)| format!("{value}, ")));
    let create = format!(
        "CREATE TABLE $t (id int PRIMARY KEY, /*!90000 embedding vector(1), */ {columns} n int, twice int AS (n * 2) VIRTUAL,
            thrice int AS (n * 3) STORED, day_text date, moment_text datetime(2), instant_text timestamp(1) NULL, INDEX ((n + 1)))"
    );
    let fill = format!(
        "INSERT INTO $t ({names} id, n, day_text, moment_text, instant_text)
            VALUES ({values} 1, 0, '1984-00-00', '0000-00-00', '2024-01-01 05:45:00.5');
         UPDATE $t SET n = 4 /*!90000 , embedding = STRING_TO_VECTOR('[1]') */; INSERT INTO $t (id) VALUES (2)"
    );
    let [by_snapshot, by_log] = load_both_ways(&mirror, &create, &fill);
    let row = by_snapshot.iter().find(|row| row["id"] == 1).unwrap();
    let is_wrong = |(index, (.., expected)): &(usize, &(&str, &str, Value))| row[format!("c{index}")] != *expected;
    let wrong = cases.iter().enumerate().filter(is_wrong).map(|(index, case)| (case, &row[format!("c{index}")]));
    assert_eq!(Vec::from_iter(wrong), []);
    let others = ["twice", "thrice", "day_text", "moment_text", "instant_text"].map(|name| &row[name]);
    assert_eq!(json!(others), json!([8, 12, "1984-00-00", "0000-00-00 00:00:00.00", "2024-01-01 00:00:00.5"]));
    assert_eq!(by_snapshot.len(), 2);
    assert_eq!(by_log, by_snapshot);
}

#[test]
#[ignore = "needs MySQL"]
fn json_and_random_numbers_are_what_the_server_prints() {
    let mut random = fastrand::Rng::with_seed(21);
    let mut documents = Vec::from(
        [
            "CAST('null' AS JSON)",
            "JSON_OBJECT('', JSON_ARRAY(), 'b', JSON_OBJECT(), 'q\"\\\\/', CONVERT(X'08090a0c0d001f7f' USING utf8mb4))",
            "JSON_ARRAY(TRUE, FALSE, -1, 65535, -32769, 4294967295, -9223372036854775808, 18446744073709551615)",
            "JSON_ARRAY(REPEAT('x', 70000), 1, -70000, 4294967295, CAST(5 AS UNSIGNED), JSON_OBJECT('a', TRUE), NULL)",
            "JSON_OBJECT('long', REPEAT('é', 40000), 'n', -5)",
            "JSON_ARRAY(1.50, -0.001, 123456789012345678901234567890.5, CAST(0 AS DECIMAL(5,2)))",
            "JSON_ARRAY(DATE '2024-02-29', TIME '-100:00:01.5', TIMESTAMP '1999-12-31 23:59:59.000001')",
            "JSON_ARRAY(X'00ff', CAST(REPEAT('a', 57) AS BINARY), CAST(REPEAT('b', 200) AS BINARY), b'101', X'')",
            "JSON_ARRAY(0e0, -0e0, 1e14, 1e15, 123456789012345.6e0, 1234567890123456.8e0, 1e-15, 1e-16, 2.98023223876953125e-8)",
        ]
        .map(String::from),
    );
    let double = |random: &mut fastrand::Rng| match random.bool() {
        true => f64::from_bits(random.u64(..0x7ff0 << 48)),
        false => (random.f64() - 0.5) * 10_f64.powi(random.i32(-20..20)),
    };
    documents.extend((0..2000).map(|_| format!("JSON_ARRAY({:e})", double(&mut random))));
    let numbers =
        Vec::from_iter(documents.iter().map(|_| (double(&mut random), f32::from_bits(random.u32(..0x7f80 << 16)))));
    let row = |(id, (document, (double, float))): (usize, (&String, &(f64, f32)))| {
        format!("({id}, {document}, {double:e}, {:e}, RAND({id}) * POW(10, {id} % 30) - 1000)", f64::from(*float))
    };
    let values = Vec::from_iter(documents.iter().zip(&numbers).enumerate().map(row)).join(", ");
    let mirror = Mirror::new("DO 0");
    let create = "CREATE TABLE $t (id int PRIMARY KEY, document json, d double, f float, wide decimal(45,11))";
    let [by_snapshot, by_log] = load_both_ways(&mirror, create, &format!("INSERT INTO $t VALUES {values}"));
    assert_eq!(by_snapshot.len(), documents.len());
    for row in &by_snapshot {
        let found = (row["d"].as_f64().unwrap(), row["f"].to_string().parse().unwrap());
        assert_eq!(found, numbers[row["id"].as_u64().unwrap() as usize]);
    }
    rows::assert_same(by_log, &by_snapshot, "the binlog");
}

#[test]
#[ignore = "needs MySQL"]
fn every_character_set_is_the_same_by_log_as_the_server_converts_it() {
    let mirror = Mirror::new("DO 0");
    let charsets = mirror.sql("SHOW CHARACTER SET WHERE Charset NOT IN ('binary', 'gb18030')");
    let charsets = Vec::from_iter(charsets.lines().flat_map(|line| line.split('\t').next()));
    assert!(charsets.len() > 35, "{charsets:?}");
    let columns =
        String::from_iter(charsets.iter().map(|name| format!(", `in_{name}` mediumtext CHARACTER SET {name}")));
    let values = String::from_iter(charsets.iter().map(|name| format!(", CONVERT(@all USING {name})")));
    let all = String::from_iter((' '..='\u{ffff}').chain(['🦀']).filter(|character| !"'\\".contains(*character)));
    let fill = format!("SET @all = '\\\\{all}'; INSERT INTO $t VALUES (1{values})");
    let [by_snapshot, by_log] =
        load_both_ways(&mirror, &format!("CREATE TABLE $t (id int PRIMARY KEY{columns})"), &fill);
    assert_eq!(by_snapshot[0]["in_utf16"], format!("\\{all}"));
    let differs = |name: &&&str| by_snapshot[0][format!("in_{name}")] != by_log[0][format!("in_{name}")];
    assert_eq!(Vec::from_iter(charsets.iter().filter(differs)), [] as [&&str; 0]);
}

#[test]
#[ignore = "needs MySQL"]
fn what_cannot_be_exact_stops_its_table_and_the_hints_work() {
    let mirror = Mirror::new(
        "CREATE TABLE chinese (id int PRIMARY KEY, name varchar(9) CHARACTER SET gb18030); INSERT INTO chinese VALUES (1, '汉');
         CREATE TABLE by_day (day date PRIMARY KEY); INSERT INTO by_day VALUES ('0000-00-00'), ('1984-00-00');
         CREATE TABLE loose (id int PRIMARY KEY, day date)",
    );
    let log = mirror.run_once().assert_code(1).stderr;
    assert!(log.contains("column `day`: a date in a key has a zero month or day"), "{log}");
    mirror.sql(&hinted_sql(&log, "has the character set gb18030"));
    mirror.sql("SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO loose VALUES (1, '2023-02-30')");
    mirror.set_tables("'*': {except: [by_day]}, days: {from: by_day, columns: {day: string}}");
    let log = mirror.run_once().assert_code(1).stderr;
    assert!(log.contains("column `day`: the calendar has no such day"), "{log}");
    mirror.assert_equal("chinese");
    assert_eq!(rows::sorted(mirror.read("lake", "days")), [json!({"day": "0000-00-00"}), json!({"day": "1984-00-00"})]);
}
