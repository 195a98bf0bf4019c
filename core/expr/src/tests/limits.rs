//! Large and odd input. Test threads have a stack of 2 MB.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_schema::DataType;

use super::flink::expressions;
use super::{COLUMNS, ROWS, bind, evaluate, outcomes, parse};
use crate::TimeZone;

fn nested(open: &str, inner: &str, close: &str, depth: usize) -> String {
    format!("{}{inner}{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn long_chains_and_lists_work() {
    let numbers: Vec<_> = (1..=5_000).rev().map(|number| number.to_string()).collect();
    let expected = outcomes(&evaluate("i BETWEEN 1 AND 5000"));
    assert_eq!(outcomes(&evaluate(&format!("i = {}", numbers.join(" OR i = ")))), expected);
    assert_eq!(outcomes(&evaluate(&format!("i IN ({})", numbers.join(", ")))), expected);
    assert_eq!(outcomes(&evaluate(&format!("CAST(i AS STRING) IN ('{}')", numbers.join("', '")))), expected);
}

#[test]
fn the_deepest_expressions_run() {
    assert_eq!(outcomes(&evaluate(&format!("n{}", " + 1".repeat(127))))[1], "129");
    assert_eq!(outcomes(&evaluate(&nested("UPPER(", "u", ")", 120)))[1], "O");
    assert_eq!(outcomes(&evaluate(&nested("IF(b, CAST(", "n", " AS INT), d)", 60)))[1], "2.0");
    assert_eq!(outcomes(&evaluate(&nested("JSON_VALUE(", "num", ", '$' RETURNING VARCHAR(9))", 120)))[1], "42");
}

#[test]
fn a_text_beyond_the_limits_is_refused() {
    for (sql, expected) in [
        (format!("'{}'", "a".repeat(256 << 10)), "at most 256 KiB"),
        (format!("1{}", "+1".repeat((128 << 10) - 1)), "at most 128 levels"),
        (format!("a{}", ".a".repeat(1_000)), "at most 128 levels"),
        (format!("a{}", "[1]".repeat(1_000)), "at most 128 levels"),
        (format!("a{}", " IS NULL".repeat(1_000)), "at most 128 levels"),
        (nested("(", "a", ")", 1_000), "at most 128 levels"),
        (nested("FLOOR(CAST(", "a", " AS INT))", 1_000), "at most 128 levels"),
        (nested("CASE WHEN a THEN ", "a", " END", 1_000), "at most 128 levels"),
        (nested("NOT ", "a", "", 1_000), "at most 128 levels"),
        (nested("NULLIF(", "a", ", 1)", 60), "too many steps"),
    ] {
        let message = parse(&sql).unwrap_err().message;
        assert!(message.contains(expected), "{}: {message}", &sql[..20]);
    }
}

#[test]
fn a_value_that_would_be_too_long_fails_its_row() {
    for sql in ["REPEAT(s, i)", "LPAD(s, i, 'ab')", "RPAD(s, i, 'ab')", "IF(i > 9999, CAST(s AS CHAR(2000000)), s)"] {
        let failures = evaluate(sql).failures;
        assert_eq!(failures.iter().map(|failure| failure.row).collect::<Vec<_>>(), [4], "{sql}");
        assert!(failures[0].cause.ends_with("it would add more than 1 MiB"));
    }
    let text: ArrayRef = Arc::new(StringArray::from(vec!["a".repeat(10_000)]));
    let bound = parse("REPLACE(s, 'a', s)").unwrap().bind(&[DataType::Utf8], &TimeZone::UTC).unwrap();
    assert_eq!(&*bound.evaluate(&[text], 1).unwrap().failures[0].cause, "REPLACE: the result is longer than 64 MiB");
}

#[test]
fn a_column_that_would_be_too_large_is_an_error() {
    let bound = parse(&format!("'{}'", "a".repeat(200_000))).unwrap().bind(&[], &TimeZone::UTC).unwrap();
    assert!(bound.evaluate(&[], 20_000).unwrap_err().message().contains("more than 1 GiB"));
}

/// Swaps words of the vectors for other columns, extreme numbers and words of other vectors.
#[test]
fn mutants_give_values_or_faults() {
    let words = |sql: &'static str| sql.split_inclusive([' ', '(', ')', ',']).collect::<Vec<_>>();
    let vectors: Vec<_> = expressions().map(words).collect();
    let extremes = [
        "NULL",
        "''",
        "0",
        "-1",
        "1e308",
        "9223372036854775807",
        "0.99999999999999999999999999999999999",
        "TO_TIMESTAMP_LTZ(l, 9)",
    ];
    let operands: Vec<_> = COLUMNS.iter().map(|(name, _)| name.as_str()).chain(extremes).collect();
    let factor: usize = std::env::var("FUZZ_FACTOR").map_or(1, |factor| factor.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(7);
    let mut evaluated = 0;
    for _ in 0..3_000 * factor {
        let mut mutant: Vec<_> = random.choice(&vectors).unwrap().iter().map(|word| word.to_string()).collect();
        for word in &mut mutant {
            let stem = word.trim_end_matches([' ', ')', ',']);
            let is_operand = operands.contains(&stem) || stem.parse::<f64>().is_ok();
            match random.u8(..30) {
                0 => *word = random.choice(&vectors).and_then(|other| random.choice(other)).unwrap().to_string(),
                1..15 if is_operand => *word = word.replacen(stem, random.choice(&operands).unwrap(), 1),
                _ => {}
            }
        }
        let sql = mutant.concat();
        match bind(&sql) {
            Ok((bound, inputs)) => {
                let result = bound.evaluate(&inputs, ROWS).unwrap();
                result.values.to_data().validate_full().unwrap();
                assert_eq!((result.values.len(), result.values.data_type()), (ROWS, bound.data_type()), "{sql}");
                assert!(result.failures.iter().all(|failure| !failure.cause.contains("internal")), "{sql}");
                evaluated += 1;
            }
            Err(fault) => assert!(sql.get(fault.span).is_some() && !fault.message.contains("internal"), "{sql}"),
        }
    }
    assert!(evaluated > 1_000);
}
