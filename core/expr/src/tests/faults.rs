//! What is refused, where the fault points, and what it keeps to itself.

use super::{ROWS, bind, parse};
use crate::{Expression, Fault};

/// Each case is the text, the part that the fault points to, and words of its message or hint.
fn check(cases: &[(&str, &str, &str)], fault: impl Fn(&str) -> Option<Fault>) {
    let differs = |&(sql, place, words): &(&str, &str, &str)| {
        let found = fault(sql)
            .map(|fault| (&sql[fault.span], format!("{}; {}", fault.message, fault.hint.unwrap_or_default())));
        let fits = found.as_ref().is_some_and(|(at, text)| *at == place && text.contains(words));
        (!fits).then(|| format!("{sql}: {found:?}"))
    };
    let wrong: Vec<_> = cases.iter().filter_map(differs).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn what_needs_no_types_is_found_by_parsing() {
    let cases = [
        ("", "", "expected an expression"),
        ("a +", "", "expected an expression"),
        ("'é😀' ||\n (a b)", "b", "expected `)`"),
        ("CASE WHEN a THEN b", "", "expected `END`"),
        ("NOT (a b)", "b", "expected `)`"),
        ("a b", "b", "expected an operator"),
        ("a = 'it\\'s'", "'", "a backslash does not escape"),
        ("a = \"b\"", "\"b\"", "single quotes"),
        ("a == 1", "==", "write `=`"),
        ("a::int", "::", "CAST"),
        ("a; b", ";", "no meaning"),
        ("a IS 1", "1", "after IS"),
        ("a > ${env:LEAST} OR b", "${env:LEAST}", "CAST('${env:NAME}' AS INT)"),
        ("`${env:NAME}`", "`${env:NAME}", "within quotes"),
        ("a IN (SELECT 1)", "SELECT", "subquery"),
        ("1 + COUNT(*)", "COUNT", "many rows"),
        ("SUM(a) OVER (ORDER BY b)", "SUM(a)", "window"),
        ("a < now()", "now", "NOW differs between runs"),
        ("a < CURRENT_TIMESTAMP", "CURRENT_TIMESTAMP", "differs between runs"),
        ("current_date", "current_date", "differs between runs"),
        ("LOCALTIMESTAMP", "LOCALTIMESTAMP", "differs between runs"),
        ("RAND() < 0.1", "RAND", "differs between runs"),
        ("UUID()", "UUID", "differs between runs"),
        ("PROCTIME()", "PROCTIME", "differs between runs"),
        ("UNIX_TIMESTAMP()", "UNIX_TIMESTAMP()", "differs between runs"),
        ("TO_DATE(a, 'yy-MM-dd')", "'yy-MM-dd'", "would depend on today"),
        ("DATE_FROMAT(a, 'yyyy')", "DATE_FROMAT", "did you mean `DATE_FORMAT`?"),
        ("DATE(a)", "DATE", "CAST(x AS DATE)"),
        ("b OR UPPER(a, (b))", "UPPER(a, (b))", "UPPER takes 1 argument, not 2"),
        ("CAST(a AS DATETIME) IS NULL", "CAST(a AS DATETIME)", "is not a type"),
        ("CAST(a)", ")", "expected `AS`"),
        ("a ILIKE 'b'", "a", "LOWER(x)"),
        ("a > INTERVAL '1' DAY", "'1'", "added to or subtracted"),
        ("a + INTERVAL '1 day'", "'1 day'", "INTERVAL '1' DAY"),
        ("a + INTERVAL '1.5' DAY", "'1.5'", "does not fit the units"),
        ("TIMESTAMPADD(FORTNIGHT, 1, a)", "TIMESTAMPADD(FORTNIGHT, 1, a)", "is not a unit"),
        ("a > DATE '2023-02-29'", "DATE '2023-02-29'", "not a date"),
        ("REGEXP(a, 'a(?=b)')", "'a(?=b)'", "lookahead"),
        ("REGEXP(a, '(?<!a)b')", "'(?<!a)b'", "lookbehind"),
        (r"REGEXP(a, '(a)\1')", r"'(a)\1'", "backreferences"),
        ("REGEXP(a, 'a{2}+')", "'a{2}+'", "possessive"),
        ("REGEXP(a, '(?>a)')", "'(?>a)'", "atomic"),
        ("REGEXP_EXTRACT(a, '(a)', 2)", "2", "no group"),
        ("DATE_FORMAT(a, 'YYYY')", "'YYYY'", "yyyy-MM-dd"),
        ("CONVERT_TZ(a, 'UTC', 'Europe/Berln')", "'Europe/Berln'", "no such time zone"),
        ("JSON_VALUE(a, '$.l[*]')", "'$.l[*]'", "wildcards"),
        ("HMAC_SHA256(a, '')", "''", "the key is empty"),
        ("SHA2(a, 224)", "224", "256, 384 or 512"),
        ("a[0]", "0", "number 1"),
        ("1 + 1e999", "1e999", "out of range"),
    ];
    check(&cases, |sql| parse(sql).err());
}

#[test]
fn a_wrong_type_gets_the_right_form() {
    let cases = [
        ("CAST(l AS DATE)", "CAST(l AS DATE)", "TO_TIMESTAMP_LTZ(l, 3)"),
        ("DATE_FORMAT(l, 'yyyy')", "l", "TO_TIMESTAMP_LTZ(l, 3)"),
        ("ts > l", "ts > l", "TO_TIMESTAMP_LTZ(l, 3)"),
        ("CAST(ts AS BIGINT)", "CAST(ts AS BIGINT)", "EXTRACT(EPOCH FROM ts)"),
        ("SHA256(i)", "i", "SHA256 needs a string or bytes, not int; write CAST(i AS STRING)"),
        ("s || `Odd Name`", "`Odd Name`", "CAST(`Odd Name` AS STRING)"),
        ("b AND s = 1", "s = 1", "put the number in quotes, or write CAST(s AS BIGINT)"),
        ("i NOT IN (1, '2') OR b", "i NOT IN (1, '2')", "without quotes"),
        ("s = i", "s = i", "CAST(s AS INT)"),
        ("b = 1", "b = 1", "TRUE or FALSE"),
        ("b AND t", "t", "t <> 0"),
        ("YEAR(iso)", "iso", "CAST(iso AS TIMESTAMP)"),
        ("dt + 1", "dt", "dt + INTERVAL '1' DAY"),
        ("s + 1", "s", "joined with ||"),
        ("COALESCE(dt, '2000-01-01')", "'2000-01-01'", "CAST(x AS DATE)"),
        ("IF(b, s, i)", "i", "CAST(i AS STRING)"),
        ("ts > '01/02/2024'", "'01/02/2024'", "not a date"),
        ("js.a", "js.a", "JSON_VALUE(js, '$.name')"),
        ("mp.k", "mp.k", "mp['key']"),
        ("r.q.y", "r.q.y", "no field `y`"),
        ("UPPER(i IS NOT NULL)", "i IS NOT NULL", "not boolean"),
        ("UPPER((FLOOR((ts) TO DAY)))", "(FLOOR((ts) TO DAY))", "not timestamp(3)"),
        ("UPPER(ts + INTERVAL '1' DAY)", "ts + INTERVAL '1' DAY", "not timestamp(3)"),
        ("UPPER(-arr[1])", "-arr[1]", "not int"),
    ];
    check(&cases, |sql| bind(sql).err());
}

#[test]
fn nothing_shows_a_literal_or_a_value() {
    let mut shown = String::new();
    for template in [
        "@ @",
        "(s @",
        "s.@",
        "s = @ AND 'QQQ",
        "CAST(s AS @)",
        "INT @",
        "x'QQQ'",
        "\"QQQ\"",
        "E'QQQ'",
        "$$QQQ$$",
        "DATE @",
        "i = @",
        "ts > @",
        "ts + INTERVAL @ DAY",
        "CAST(@ AS INT)",
        "EXTRACT(@ FROM ts)",
        "TIMESTAMPADD(@, 1, ts)",
        "SHA256(CHAR_LENGTH(@))",
        "REGEXP(s, @)",
        "s LIKE @ ESCAPE 'Q'",
        "DATE_FORMAT(ts, @)",
        "CONVERT_TZ(txt, @, @)",
        "JSON_VALUE(js, @)",
        "HMAC_SHA256(s, @)",
        "CAST(s || @ AS INT)",
        "REGEXP(s, s || @)",
    ] {
        let sql = template.replace('@', "'QQQ(*'");
        shown += &format!("{:?}", Expression::parse(&sql, &mut |_| Some("QQQ(*".into())));
        shown += &match bind(&sql) {
            Ok((bound, inputs)) => format!("{bound:?} {:?}", bound.evaluate(&inputs, ROWS)),
            Err(fault) => format!("{fault:?}"),
        };
    }
    assert!(shown.contains("CAST to int: the text is not a number"));
    assert!(!shown.contains("QQ") && !shown.contains("hello"), "{shown}");
}
