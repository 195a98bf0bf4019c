mod evaluation;
mod faults;
mod flink;
mod limits;
mod parsing;

use std::sync::{Arc, LazyLock};

use anabranch_api::types;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::DataType;
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use serde_json::Value;

use crate::rows::{Reader, exact_array};
use crate::{Bound, Evaluated, Expression, Fault, TimeZone, calendar};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const ROWS: usize = 10;

/// The columns of edge values that Flink has seen too.
static COLUMNS: LazyLock<Vec<(String, ArrayRef)>> = LazyLock::new(|| {
    let columns: Vec<Value> = serde_json::from_str(include_str!("../../vectors/columns.json")).unwrap();
    let column = |column: &Value| {
        let data_type = types::parse(column["type"].as_str().unwrap()).unwrap();
        (column["name"].as_str().unwrap().to_owned(), array(&data_type, column["values"].as_array().unwrap()))
    };
    columns.iter().map(column).collect()
});

fn parse(sql: &str) -> Result<Expression, Fault> {
    Expression::parse(sql, &mut |literal| Some(literal.to_owned()))
}

/// Binds to [`COLUMNS`] in New York.
fn bind(sql: &str) -> Result<(Bound, Vec<ArrayRef>), Fault> {
    let expression = parse(sql)?;
    let input = |name: &String| {
        let found = COLUMNS.iter().find(|(known, _)| known == name);
        found.map(|(_, array)| array.clone()).ok_or_else(|| Fault::new(&(0..0), "no such column"))
    };
    let inputs = expression.columns().iter().map(input).collect::<Result<Vec<_>, _>>()?;
    let types: Vec<_> = inputs.iter().map(|input| input.data_type().clone()).collect();
    Ok((expression.bind(&types, &TimeZone::get("America/New_York").unwrap())?, inputs))
}

fn evaluate(sql: &str) -> Evaluated {
    let (bound, inputs) = bind(sql).unwrap_or_else(|fault| panic!("{fault:?}"));
    bound.evaluate(&inputs, ROWS).unwrap()
}

/// Each row as its text, as null, or as `false` if it has failed.
fn outcomes(evaluated: &Evaluated) -> Vec<Value> {
    let values = &evaluated.values;
    values.to_data().validate_full().unwrap();
    assert!(evaluated.failures.is_sorted_by(|earlier, later| earlier.row < later.row));
    let nulls = values.logical_nulls();
    let outcome = |row| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { Value::Null } else { text(values, row).into() }
    };
    let mut outcomes: Vec<_> = (0..values.len()).map(outcome).collect();
    for failure in &evaluated.failures {
        assert_eq!(std::mem::replace(&mut outcomes[failure.row], false.into()), Value::Null);
    }
    outcomes
}

/// In the forms of `Vectors.java`, but for floats.
fn text(array: &ArrayRef, row: usize) -> String {
    let reader = Reader::new(array, false);
    let time = || {
        let nanos = reader.exact(row).unwrap() * calendar::tick(array.data_type());
        // jiff has no year 10000, and the calendar repeats every 400 years.
        let cycles = i128::from(nanos > 0);
        let time = EPOCH + SignedDuration::from_nanos_i128(nanos - cycles * 146_097 * calendar::DAY);
        let year = i128::from(time.year()) + cycles * 400;
        format!("{}{year:04}{}", if year > 9999 { "+" } else { "" }, &time.to_string()[4..])
    };
    match array.data_type() {
        DataType::Boolean => array.as_boolean().value(row).to_string(),
        DataType::Utf8 => array.as_string::<i32>().value(row).to_owned(),
        DataType::Binary => array.as_binary::<i32>().value(row).iter().map(|byte| format!("{byte:02x}")).collect(),
        DataType::Float32 => format!("{:?}", array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => format!("{:?}", array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(..) => array.as_primitive::<arrow_array::types::Decimal128Type>().value_as_string(row),
        DataType::Date32 => time().split_once('T').unwrap().0.to_owned(),
        DataType::Time32(_) | DataType::Time64(_) => time().split_once('T').unwrap().1.to_owned(),
        DataType::Timestamp(..) => time(),
        nested if nested.is_nested() => format!("{:?}", array.slice(row, 1)),
        _ => reader.exact(row).unwrap().to_string(),
    }
}

fn array(data_type: &DataType, values: &[Value]) -> ArrayRef {
    let texts = values.iter().map(Value::as_str);
    let nulls = Some(values.iter().map(|value| !value.is_null()).collect::<NullBuffer>());
    match data_type {
        DataType::Boolean => Arc::new(texts.map(|text| text?.parse().ok()).collect::<BooleanArray>()),
        DataType::Float32 => Arc::new(texts.map(|text| text?.parse().ok()).collect::<Float32Array>()),
        DataType::Float64 => Arc::new(texts.map(|text| text?.parse().ok()).collect::<Float64Array>()),
        DataType::Utf8 => Arc::new(texts.collect::<StringArray>()),
        DataType::Binary => {
            let bytes = |text: &str| -> Vec<u8> {
                (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
            };
            Arc::new(texts.map(|text| text.map(bytes)).collect::<BinaryArray>())
        }
        DataType::List(element) => {
            let lists: Vec<_> = values.iter().map(|list| list.as_array().cloned().unwrap_or_default()).collect();
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
            Arc::new(ListArray::new(element.clone(), offsets, array(element.data_type(), &lists.concat()), nulls))
        }
        DataType::Map(entry, _) => {
            let maps: Vec<_> = values.iter().map(|map| map.as_object().cloned().unwrap_or_default()).collect();
            let offsets = OffsetBuffer::from_lengths(maps.iter().map(|map| map.len()));
            let entries: Vec<_> = maps.iter().flatten().map(|(key, value)| serde_json::json!([key, value])).collect();
            let entries = array(entry.data_type(), &entries).as_struct().clone();
            Arc::new(MapArray::new(entry.clone(), offsets, entries, nulls, false))
        }
        DataType::Struct(fields) => {
            let part = |index: usize| values.iter().map(|row| row[index].clone()).collect::<Vec<_>>();
            let parts = fields.iter().enumerate().map(|(index, field)| array(field.data_type(), &part(index)));
            Arc::new(StructArray::new(fields.clone(), parts.collect(), nulls))
        }
        _ => exact_array(data_type, &texts.map(|text| text.map(|text| stored(data_type, text))).collect::<Vec<_>>()),
    }
}

fn stored(data_type: &DataType, text: &str) -> i128 {
    let time = match data_type {
        DataType::Time32(_) => EPOCH.date().to_datetime(text.parse::<Time>().unwrap()),
        DataType::Date32 | DataType::Timestamp(..) => text.trim_end_matches('Z').parse().unwrap(),
        _ => return text.replace('.', "").parse().unwrap(),
    };
    time.duration_since(EPOCH).as_nanos() / calendar::tick(data_type)
}
