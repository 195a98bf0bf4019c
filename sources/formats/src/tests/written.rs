//! Dates and numbers as people write them.

use serde_json::{Value, json};

use super::{Setup, decode, values::assert_outcome};
use crate::{DecimalMarks, Format, TextFields};

fn read(data_type: &str, text: &str, marks: DecimalMarks, options: Value) -> Result<Value, String> {
    let mut message = Vec::new();
    let mut fields = TextFields::new(&mut message, marks);
    fields.push("id", Some("1"));
    fields.push("v", Some(text));
    let decoded =
        decode(&Setup::new(Format::TEXT_FIELDS, json!({"columns": {"v": data_type}}), options).start(), &[message]);
    decoded.problem().map_or_else(|| Ok(decoded.rows()[0]["v"].clone()), Err)
}

#[test]
fn a_date_is_read_if_it_can_be_read_only_one_way() {
    let date = |text| read("date", text, DecimalMarks::Either, json!({}));
    for text in [
        "2024/03/15",
        "2024/3/15",
        "2024.03.15",
        "2024-3-15",
        "15.03.2024",
        "15.3.2024",
        "15. 3. 2024",
        "15/03/2024",
        "3/15/2024",
        "15-03-2024",
        "15 Mar 2024",
        "15-MAR-2024",
        "15MAR2024",
        "15 March 2024",
        "Mar 15, 2024",
        "March 15th, 2024",
        "Friday, March 15, 2024",
        "2024-Mar-15",
        "2024年3月15日",
        "3/15/2024 0:00",
        "3/15/2024 12:00:00 AM",
    ] {
        assert_outcome(date(text), Ok(json!("2024-03-15")), text);
    }
    for (text, expected) in [
        ("03.04.2024", Ok(json!("2024-04-03"))),
        ("3/3/2024", Ok(json!("2024-03-03"))),
        ("1 Sept 2024", Ok(json!("2024-09-01"))),
        ("3/4/2024", Err("set `date-order`")),
        ("03-04-2024", Err("set `date-order`")),
        ("03.15.2024", Err("`date-order: month-first`")),
        ("15.03.24", Err("century")),
        ("15-Mar-24", Err("century")),
        ("31.02.2024", Err("not a date")),
        ("15/15/2024", Err("not a date")),
        ("15 Mrz 2024", Err("not a date")),
        ("15 März 2024", Err("not a date")),
        ("-15.03.2024", Err("not a date")),
        ("15.03.2024 10:00", Err("has a time of day")),
    ] {
        assert_outcome(date(text), expected, text);
    }
}

#[test]
fn the_date_order_decides_and_then_holds() {
    for (order, text, expected) in [
        ("day-first", "3/4/2024", Ok(json!("2024-04-03"))),
        ("month-first", "3/4/2024", Ok(json!("2024-03-04"))),
        ("month-first", "03.04.2024", Ok(json!("2024-03-04"))),
        ("month-first", "2024/04/03", Ok(json!("2024-04-03"))),
        ("day-first", "3/15/2024", Err("day does not come first")),
        ("month-first", "15/3/2024", Err("month does not come first")),
    ] {
        assert_outcome(read("date", text, DecimalMarks::Either, json!({"date-order": order})), expected, text);
    }
}

#[test]
fn a_time_of_day_may_have_twelve_hours_and_a_zone() {
    for (data_type, text, expected) in [
        ("timestamp(3)", "15.03.2024 9:05", Ok(json!("2024-03-15T09:05:00"))),
        ("timestamp(3)", "15.03.2024 09:05:01,5", Ok(json!("2024-03-15T09:05:01.500"))),
        ("timestamp(3)", "3/15/2024 1:30:00 PM", Ok(json!("2024-03-15T13:30:00"))),
        ("timestamp(3)", "Mar 15, 2024 at 12:30 p.m.", Ok(json!("2024-03-15T12:30:00"))),
        ("timestamp(3)", "3/15/2024 13:30 PM", Err("not a timestamp")),
        ("timestamp_ltz(3)", "2024-03-15 10:00:00 UTC", Ok(json!("2024-03-15T10:00:00Z"))),
        ("timestamp_ltz(3)", "Fri, 15 Mar 2024 10:00:00 +0130", Ok(json!("2024-03-15T08:30:00Z"))),
        ("timestamp_ltz(3)", "2024/03/15 10:00:00 CST", Err("time zone")),
        ("timestamp_ltz(3)", "Fri Mar 15 10:30:00 UTC 2024", Ok(json!("2024-03-15T10:30:00Z"))),
        ("time(3)", "12:15 AM", Ok(json!("00:15:00"))),
    ] {
        assert_outcome(read(data_type, text, DecimalMarks::Either, json!({})), expected, text);
    }
}

#[test]
fn a_number_is_read_if_its_marks_can_be_read_only_one_way() {
    use DecimalMarks::*;
    const UNCLEAR: Result<&str, &str> = Err("csv.decimal-separator");
    for (marks, text, expected) in [
        (Either, "12,5", Ok("12.500")),
        (Either, "-0,125", Ok("-0.125")),
        (Either, "1234,567", Ok("1234.567")),
        (Either, "1,5E+3", Ok("1500.000")),
        (Either, "1.234,5", Ok("1234.500")),
        (Either, "1.234.567", Ok("1234567.000")),
        (Either, "1\u{202f}234,5", Ok("1234.500")),
        (Either, "1'234.5", Ok("1234.500")),
        (Either, "1.234", Ok("1.234")),
        (Either, "1,234", UNCLEAR),
        (Either, "1,23,4", Err("not a number")),
        (Either, "12 5", Err("not a number")),
        (LikelyComma, "1.200", UNCLEAR),
        (LikelyComma, "1.5", Ok("1.500")),
        (LikelyPoint, "1,234.5", Ok("1234.500")),
        (LikelyPoint, "1,234,567", Ok("1234567.000")),
        (LikelyPoint, "1,234", UNCLEAR),
        (LikelyPoint, "12,5", UNCLEAR),
        (Point, "1,234", Ok("1234.000")),
        (Point, "12,5", UNCLEAR),
        (Comma, "1,234", Ok("1.234")),
        (Comma, "1.234", Ok("1234.000")),
        (Comma, "1.5", UNCLEAR),
    ] {
        let case = format!("{text} with {marks:?}");
        assert_outcome(read("decimal(12,3)", text, marks, json!({})), expected.map(Value::from), &case);
    }
    assert_eq!(read("string", "1,234", Either, json!({})), Ok(json!("1,234")));
    assert_eq!(read("double", "-inf", Either, json!({})), Ok(json!("-Infinity")));
}

#[test]
fn pythons_bare_words_for_numbers_are_read() {
    let rows = [
        r#"{"id": 1, "a": NaN, "b": 1, "c": Infinity, "d": NaN, "e": [NaN]}"#,
        r#"{"id": 2, "a": 1.5, "b": NaN, "c": -Infinity, "d": "x", "e": []}"#,
    ];
    let decoded = decode(&Setup::plain(Format::JSON).start(), &rows);
    let expected = [
        json!({"id": 1, "a": "NaN", "b": 1.0, "c": "Infinity", "d": "NaN", "e": "[NaN]"}),
        json!({"id": 2, "a": 1.5, "b": "NaN", "c": "-Infinity", "d": "x", "e": "[]"}),
    ];
    assert_eq!(decoded.rows(), expected);
    let declared = Setup::new(Format::JSON, json!({"columns": {"v": "int"}}), json!({})).start();
    assert!(decode(&declared, &[r#"{"id": 1, "v": NaN}"#]).problem().unwrap().contains("NaN does not fit int"));
}
