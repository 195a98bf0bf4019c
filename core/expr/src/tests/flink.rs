//! Compares with what Flink gave for `vectors/expressions.sql`.

use std::collections::BTreeMap;

use anabranch_api::types;
use arrow_schema::DataType;
use serde_json::{Map, Value};

use super::{ROWS, bind, outcomes, parse};
use crate::TimeZone;

pub(super) fn expressions() -> impl Iterator<Item = &'static str> {
    include_str!("../../vectors/expressions.sql").lines().filter(|line| !line.is_empty() && !line.starts_with("--"))
}

/// Our type and our rows, where they are not Flink's.
fn difference(sql: &str, flink: &Value) -> Map<String, Value> {
    let their_type = types::parse(flink["type"].as_str().unwrap()).ok();
    let ours = bind(sql).ok();
    let our_type = ours.as_ref().map(|(bound, _)| bound.data_type().clone());
    let mut difference = Map::new();
    if our_type != their_type {
        difference.insert("type".into(), our_type.as_ref().map_or("refused".into(), types::name).into());
    }
    let Some((bound, inputs)) = ours else { return difference };
    let evaluated = bound.evaluate(&inputs, ROWS).unwrap();
    assert_eq!(evaluated.values.data_type(), bound.data_type(), "{sql}");
    for (row, ours) in outcomes(&evaluated).into_iter().enumerate() {
        let theirs = match (&their_type, &flink["values"][row]) {
            (Some(DataType::Float32), Value::String(text)) => format!("{:?}", text.parse::<f32>().unwrap()).into(),
            (Some(DataType::Float64), Value::String(text)) => format!("{:?}", text.parse::<f64>().unwrap()).into(),
            (_, other) => other.clone(),
        };
        if ours != theirs {
            difference.insert(row.to_string(), ours);
        }
    }
    difference
}

#[test]
fn results_are_flinks_but_for_the_listed_differences() {
    let results: Vec<Value> =
        include_str!("../../vectors/results.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(expressions().eq(results.iter().map(|result| result["sql"].as_str().unwrap())), "run Vectors.java again");

    let lines = include_str!("../../vectors/differences.txt").lines().filter(|line| !line.starts_with('#'));
    let mut listed: BTreeMap<&str, Map<String, Value>> = BTreeMap::new();
    for (sql, difference) in lines.filter_map(|line| line.split_once('\t')) {
        listed.entry(sql).or_default().append(&mut serde_json::from_str(difference).unwrap());
    }
    let mut unexpected = Vec::new();
    for (sql, flink) in expressions().zip(&results) {
        let found = difference(sql, flink);
        if found != listed.remove(sql).unwrap_or_default() {
            unexpected.push(format!("{sql}\t{}", Value::Object(found)));
        }
    }
    assert!(unexpected.is_empty(), "these differ from Flink otherwise than listed:\n{}\n", unexpected.join("\n"));
    assert!(listed.is_empty(), "these are listed, and are no cases: {:?}", listed.keys());
}

#[test]
fn a_slice_gives_the_rows_of_the_whole() {
    for sql in expressions() {
        let Ok((bound, inputs)) = bind(sql) else { continue };
        let whole = outcomes(&bound.evaluate(&inputs, ROWS).unwrap());
        for (start, rows) in [(3, 6), (4, 1), (2, 0)] {
            let inputs: Vec<_> = inputs.iter().map(|input| input.slice(start, rows)).collect();
            assert_eq!(outcomes(&bound.evaluate(&inputs, rows).unwrap()), whole[start..start + rows], "{sql}");
        }
    }
}

#[test]
fn an_untyped_column_fits_wherever_a_typed_one_does() {
    for sql in expressions() {
        let Ok((_, inputs)) = bind(sql) else { continue };
        let expression = parse(sql).unwrap();
        for untyped in 0..inputs.len() {
            let mut inputs = inputs.clone();
            inputs[untyped] = arrow_array::new_null_array(&DataType::Null, ROWS);
            let types: Vec<_> = inputs.iter().map(|input| input.data_type().clone()).collect();
            let bound = expression.bind(&types, &TimeZone::UTC).unwrap_or_else(|fault| panic!("{sql}: {fault:?}"));
            let evaluated = bound.evaluate(&inputs, ROWS).unwrap();
            assert_eq!((evaluated.values.len(), evaluated.values.data_type()), (ROWS, bound.data_type()), "{sql}");
            assert!(evaluated.failures.iter().all(|failure| !failure.cause.contains("internal")), "{sql}");
        }
    }
}
