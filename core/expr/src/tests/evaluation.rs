//! What the comparison with Flink does not show.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, StructArray, TimestampMillisecondArray};
use arrow_schema::{DataType, Field};
use serde_json::{Value, json};

use super::{bind, evaluate, outcomes, parse};
use crate::{TimeZone, time_zone};

fn failures(sql: &str) -> Vec<(usize, String)> {
    evaluate(sql).failures.iter().map(|failure| (failure.row, failure.cause.to_string())).collect()
}

fn run(sql: &str, input: ArrayRef, zone: &str) -> Vec<Value> {
    let bound = parse(sql).unwrap().bind(&[input.data_type().clone()], &time_zone(zone).unwrap()).unwrap();
    outcomes(&bound.evaluate(std::slice::from_ref(&input), input.len()).unwrap())
}

#[test]
fn a_row_fails_once_with_its_first_cause() {
    let expected = [
        (3, "`/`: division by zero"),
        (4, "CAST to tinyint: the value is out of range"),
        (5, "`/`: the value is out of range"),
        (7, "CAST to tinyint: the value is out of range"),
    ];
    assert_eq!(failures("i / n + CAST(i AS TINYINT) + 1 / n"), expected.map(|(row, cause)| (row, cause.to_owned())));
}

#[test]
fn a_failure_is_not_taken_for_a_null() {
    for sql in
        ["COALESCE(1 / n, 0)", "1 / n IS NULL", "TRY_CAST(1 / n AS INT)", "1 / n = 1 OR TRUE", "IF(1 / n = 1, 1, 2)"]
    {
        assert_eq!(outcomes(&evaluate(sql))[3], false, "{sql}");
    }
}

#[test]
fn a_branch_that_a_row_does_not_take_cannot_fail_it() {
    for sql in [
        "CASE WHEN n = 0 THEN 0 WHEN 1 / n > 0 THEN 1 ELSE 1 / n END",
        "CASE n WHEN 0 THEN 0 WHEN 1 / n THEN 1 END",
        "IF(n <> 0, IF(b, 1 / n, 2 / n), 0)",
        "IF(n = 99, 1 / 0, 0)",
        "COALESCE(i, 1 / n)",
        "b IS NOT NULL AND n <> 0 AND (b OR 1 / n > 0)",
        "n = 0 OR NOT (1 / n > 0 AND b)",
        "IF(CHAR_LENGTH(num) < 3 AND REGEXP(num, '^[0-9]+$'), CAST(num AS INT), -1)",
    ] {
        assert_eq!(failures(sql), [], "{sql}");
    }
    assert_eq!(failures("IF(n = 5, 1 / 0, 0)"), [(6, "`/`: division by zero".to_owned())]);
}

/// The second test case of RFC 4231.
#[test]
fn hmac_is_the_standards() {
    let expected = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    assert_eq!(outcomes(&evaluate("HMAC_SHA256('what do ya want for nothing?', 'Jefe')"))[0], expected);
    let by_row = outcomes(&evaluate("HMAC_SHA256(IF(b, 'what do ya want for nothing?', s), IF(c, 'Jefe', u))"));
    assert_eq!((&by_row[0], &by_row[1]), (&Value::Null, &expected.into()));
    assert_eq!(by_row[3], outcomes(&evaluate("HMAC_SHA256('what do ya want for nothing?', 'd')"))[0]);
}

#[test]
fn an_iso_string_gives_what_its_instant_gives() {
    for form in ["CAST(@ AS DATE)", "CAST(@ AS TIMESTAMP(3))", "DATE_FORMAT(@, 'yyyy-MM-dd HH')"] {
        let from_text = form.replace('@', "DATE_FORMAT(z, 'yyyy-MM-dd''T''HH:mm:ss.SSSXXX')");
        assert_eq!(outcomes(&evaluate(&from_text)), outcomes(&evaluate(&form.replace('@', "z"))), "{form}");
    }
    assert_eq!(outcomes(&evaluate("txt > TIMESTAMP '1969-12-31 23:59:59'"))[2], "true");
}

#[test]
fn a_day_may_start_in_a_gap() {
    // São Paulo's clocks went from 00:00 to 01:00 on 2018-11-04. The instant is noon in UTC.
    let noon = Arc::new(TimestampMillisecondArray::from(vec![1_541_332_800_000]).with_timezone("UTC"));
    assert_eq!(run("FLOOR(z TO DAY)", noon.clone(), "America/Sao_Paulo"), ["2018-11-04T03:00:00"]);
    assert_eq!(run("CAST(z AS STRING)", noon, "GMT+8"), ["2018-11-04 20:00:00.000"]);
}

#[test]
fn the_zone_counts_only_where_it_can_change_a_value() {
    let uses_zone = |sql: &str| bind(sql).unwrap().0.uses_zone();
    for sql in ["CAST(z AS DATE)", "CAST(iso AS DATE)", "HOUR(z)", "FROM_UNIXTIME(e)", "z > '2024-01-01'", "z > ts"] {
        assert!(uses_zone(sql), "{sql}");
    }
    for sql in
        ["CAST(ts AS DATE)", "HOUR(ts)", "ts > '2024-01-01'", "z > '2024-01-01T00:00Z'", "TO_TIMESTAMP_LTZ(l, 3)"]
    {
        assert!(!uses_zone(sql), "{sql}");
    }
}

#[test]
fn an_untyped_column_leaves_a_type_open_only_where_it_decides_it() {
    for (sql, expected) in [
        ("a + 1", DataType::Null),
        ("a.b[1]", DataType::Null),
        ("FLOOR(a TO DAY)", DataType::Null),
        ("CAST(a AS DATE)", DataType::Date32),
        ("SHA256(a)", DataType::Utf8),
        ("a <> 'b'", DataType::Boolean),
        ("CAST(COALESCE(a, 'none') AS INT)", DataType::Int32),
    ] {
        assert_eq!(
            parse(sql).unwrap().bind(&[DataType::Null], &TimeZone::UTC).unwrap().data_type(),
            &expected,
            "{sql}"
        );
    }
}

#[test]
fn the_field_of_a_null_row_is_null() {
    let fields = vec![Field::new("a", DataType::Int32, true)].into();
    let rows = StructArray::new(fields, vec![Arc::new(Int32Array::from(vec![1, 2]))], Some(vec![false, true].into()));
    assert_eq!(run("r.a", Arc::new(rows), "UTC"), [json!(null), json!("2")]);
    assert_eq!(outcomes(&evaluate("IF(b, r, NULL).q.x"))[..3], [json!(null), json!("10"), json!(null)]);
}

#[test]
fn other_columns_than_the_bound_ones_are_an_error() {
    let (bound, inputs) = bind("i + l").unwrap();
    assert!(bound.evaluate(&inputs[..1], super::ROWS).is_err());
    assert!(bound.evaluate(&inputs, 3).is_err());
    assert!(bound.evaluate(&[inputs[1].clone(), inputs[0].clone()], super::ROWS).is_err());
}
