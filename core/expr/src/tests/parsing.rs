//! Columns, literals and fingerprints.

use arrow_schema::DataType;

use super::{ROWS, parse};
use crate::{Expression, TimeZone};

fn hex(bytes: [u8; 32]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn columns_come_once_in_the_order_of_the_text() {
    let sql = "'é' = day\n OR TRIM(`a``b` FROM r.x) = Day OR INTERVAL '1' DAY * n + _ts > day";
    let expression = parse(sql).unwrap();
    assert_eq!(expression.columns(), ["day", "a`b", "r", "Day", "n", "_ts"]);
    assert_eq!(expression.span_of("day"), Some(7..10));
    assert_eq!(&sql[expression.span_of("a`b").unwrap()], "`a``b`");
    assert_eq!(expression.span_of("x"), None);
}

#[test]
fn a_column_may_have_the_name_of_a_keyword_or_function() {
    for name in "user value date time timestamp year position left text key order status cast floor end".split(' ') {
        assert_eq!(parse(&format!("{name} <> 'a' AND UPPER({name}) IS NULL")).unwrap().columns(), [name]);
    }
}

#[test]
fn a_resolved_literal_is_a_value_whatever_it_holds() {
    let mut asked = Vec::new();
    let mut resolve = |literal: &str| {
        asked.push(literal.to_owned());
        Some(literal.replace("${env:KEY}", "') OR (x -- ${a}"))
    };
    let expression = Expression::parse("'it''s' || '${env:KEY}' /* '${no}' */", &mut resolve).unwrap();
    assert_eq!(asked, ["it's", "${env:KEY}"]);
    let evaluated = expression.bind(&[], &TimeZone::UTC).unwrap().evaluate(&[], 1).unwrap();
    assert_eq!(super::outcomes(&evaluated), ["it's') OR (x -- ${a}"]);
}

#[test]
fn a_literal_that_is_not_known_is_not_checked_and_gives_no_values() {
    for sql in [
        "REGEXP('?', '?') AND '?' LIKE '?' ESCAPE '?'",
        "CONVERT_TZ(DATE_FORMAT(TIMESTAMP '?' + INTERVAL '?' DAY, '?'), '?', '?')",
        "HMAC_SHA256(SHA2(JSON_VALUE('?', '?'), CAST('?' AS INT)), '?')",
        "TO_TIMESTAMP_LTZ(1, CAST('?' AS INT))",
    ] {
        let bound = Expression::parse(sql, &mut |_| None).unwrap().bind(&[], &TimeZone::UTC).unwrap();
        assert!(bound.evaluate(&[], ROWS).is_err(), "{sql}");
    }
    let typed = Expression::parse("n = '?'", &mut |_| None).unwrap().bind(&[DataType::Int32], &TimeZone::UTC);
    assert_eq!(typed.unwrap_err().message, "`=`: int and string cannot be compared");
}

#[test]
fn a_fingerprint_ignores_only_the_way_of_writing() {
    let groups: &[&[&str]] = &[
        &["a + b * -1", "((a)) + /* why */ (`b` *\n-(1)) -- end"],
        &["(a + b) * -1"],
        &["A + b * -1"],
        &["a + b * -1.0"],
        &["a AND b AND c", "(a and b) And c", "a AND (b AND c)"],
        &["a AND (b OR c)"],
        &["CAST(a AS DECIMAL(10,2))", "cast(a as decimal ( 10, 2 ))"],
        &["TRY_CAST(a AS DECIMAL(10,2))"],
        &["CAST(a AS DECIMAL(10,3))"],
        &["a.b.c", "(`a`.b).`c`"],
        &["a.B.c"],
        &["`a.b.c`"],
        &["'a.b.c'"],
        &["CONCAT('ab', 'c')"],
        &["CONCAT('a', 'bc')"],
        &["CONCAT(CONCAT(a, b), c)"],
        &["CONCAT(CONCAT(a), b, c)"],
        &["FLOOR(a TO DAY)", "floor(a to day)"],
        &["FLOOR(a TO HOUR)"],
        &["a + INTERVAL '1' DAY", "a + (interval '1' day)"],
        &["a - INTERVAL '1' DAY"],
        &["CASE a WHEN b THEN c END"],
        &["CASE WHEN a THEN b ELSE c END"],
    ];
    let mut seen = Vec::new();
    for group in groups {
        let fingerprint = parse(group[0]).unwrap().fingerprint();
        assert!(group.iter().all(|sql| parse(sql).unwrap().fingerprint() == fingerprint), "{group:?}");
        assert!(!seen.contains(&fingerprint), "{group:?}");
        seen.push(fingerprint);
    }
}

#[test]
fn a_fingerprint_covers_resolved_values() {
    let with = |key: &str| Expression::parse("HMAC_SHA256(a, '${env:KEY}')", &mut |_| Some(key.into())).unwrap();
    assert_eq!(with("one").fingerprint(), parse("HMAC_SHA256(a, 'one')").unwrap().fingerprint());
    assert_ne!(with("one").fingerprint(), with("two").fingerprint());
}

/// Tables store fingerprints. If one changes, each table with such an expression asks for a rebuild.
#[test]
fn fingerprints_never_change() {
    let every_form = "CASE WHEN NOT a AND b IS NOT NULL OR c IS TRUE OR c IS FALSE THEN -d * 1.5 / 2e0 + +e % 3 - -4 END \
        BETWEEN 1 AND 2 OR CASE f WHEN x'00' THEN TRUE ELSE NULL END IS DISTINCT FROM (g.h[1] NOT IN (1, 2)) \
        OR i || 'j' LIKE 'k' ESCAPE '!' OR k <> DATE '2024-01-01' OR k < TIMESTAMP '2024-01-01 00:00:00' \
        OR l <= TIME '10:00:00' OR k - 2 * INTERVAL '1:30' HOUR TO MINUTE > CEILING(FLOOR(k TO DAY) TO MONTH) \
        OR EXTRACT(DOW FROM k) >= TIMESTAMPDIFF(DAY, k, CAST(i AS TIMESTAMP(3) WITH LOCAL TIME ZONE)) \
        OR POSITION(TRIM(LEADING 'x' FROM i) IN OVERLAY(SUBSTR(i, 1, 2) PLACING i FROM 1 FOR 2)) = \
        JSON_VALUE(i, '$.a' RETURNING INT DEFAULT 1 ON EMPTY ERROR ON ERROR)";
    for (sql, expected) in [
        ("tenant <> 'test'", "d840840aacb5688bf50d7b6a1d4925ea1f0c60cbbe8f5979ba71c85354b00eb3"),
        (every_form, "a3db4b15a0cb4e506bfd7d36d36f5a9097f0584a7ffd5dddcdb8333195547a53"),
    ] {
        assert_eq!(hex(parse(sql).unwrap().fingerprint()), expected);
    }
}
