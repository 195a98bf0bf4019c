//! Judges a column whose type in the source is not its type in a table.

use std::sync::Arc;

use arrow_schema::{DataType, Field};

use crate::{can_convert, types};

/// What a writer does with a column. Where it cannot widen, it may [`convert`](crate::convert) the values that fit,
/// and [stops](crate::ChangeBatch::refuse_type) at the first that does not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fit {
    /// The table's type holds every value.
    Holds,
    /// This type holds every value of both.
    Widen(DataType),
    /// No type holds both, but single values may fit the table's.
    ByValue,
    Never,
}

pub fn fit(stored: &DataType, incoming: &DataType) -> Fit {
    match common_type(stored, incoming) {
        Some(common) if common == *stored => Fit::Holds,
        Some(common) => Fit::Widen(common),
        None if can_convert(incoming, stored) => Fit::ByValue,
        None => Fit::Never,
    }
}

fn common_type(stored: &DataType, incoming: &DataType) -> Option<DataType> {
    use DataType::*;
    let wider = || if incoming.primitive_width() > stored.primitive_width() { incoming } else { stored };
    let with_type = |field: &Field, other: &DataType| {
        Some(Arc::new(field.clone().with_data_type(common_type(field.data_type(), other)?)))
    };
    let finer = |a, b| if types::precision(b) > types::precision(a) { b } else { a };
    Some(match (stored, incoming) {
        _ if stored == incoming || *incoming == Null => stored.clone(),
        _ if stored.is_signed_integer() && incoming.is_signed_integer() => wider().clone(),
        _ if stored.is_floating() && incoming.is_floating() => wider().clone(),
        (Float64, Int8 | Int16 | Int32) | (Int8 | Int16 | Int32, Float64) => Float64,
        (Decimal128(..), _) | (_, Decimal128(..)) => {
            let (a_whole, a_scale) = digits(stored)?;
            let (b_whole, b_scale) = digits(incoming)?;
            let whole = a_whole.max(b_whole);
            let scale = a_scale.max(b_scale);
            (whole + scale <= 38).then_some(Decimal128((whole + scale) as u8, scale as i8))?
        }
        // Nanoseconds span only 584 years, so they are not wider than the others.
        (Timestamp(a, zone), Timestamp(b, other)) if zone.is_some() == other.is_some() => {
            let unit = finer(*a, *b);
            (types::precision(unit) < 9).then(|| Timestamp(unit, zone.clone()))?
        }
        (Time32(a) | Time64(a), Time32(b) | Time64(b)) => types::time(finer(*a, *b)),
        (Binary, Utf8) => Binary,
        (List(a), List(b)) => List(with_type(a, b.data_type())?),
        (Map(a, _), Map(b, _)) => types::map(common_type(types::map_value(a), types::map_value(b))?),
        (Struct(a), Struct(b)) => {
            let kept = a.iter().map(|field| match b.find(field.name()) {
                Some((_, other)) => with_type(field, other.data_type()),
                None => Some(field.clone()),
            });
            let added = b.iter().filter(|field| a.find(field.name()).is_none());
            let added = added.map(|field| Some(Arc::new(Field::new(field.name(), field.data_type().clone(), true))));
            Struct(kept.chain(added).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// Returns how many digits a type holds before and after the decimal point.
fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    Some(match data_type {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::Decimal128(precision, scale) => (i16::from(*precision) - i16::from(*scale), i16::from(*scale)),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_widened_only_to_one_that_holds_both() {
        let t = |text| types::parse(text).unwrap();
        for (stored, incoming, expected) in [
            ("bigint", "int", Fit::Holds),
            ("int", "bigint", Fit::Widen(t("bigint"))),
            ("float", "double", Fit::Widen(t("double"))),
            ("bigint", "double", Fit::ByValue),
            ("decimal(10,2)", "decimal(9,4)", Fit::Widen(t("decimal(12,4)"))),
            ("decimal(38,0)", "decimal(38,2)", Fit::ByValue),
            ("timestamp(3)", "timestamp(6)", Fit::Widen(t("timestamp(6)"))),
            ("timestamp(6)", "timestamp(9)", Fit::ByValue),
            ("row<a int>", "row<b string, a bigint>", Fit::Widen(t("row<a bigint, b string>"))),
            ("array<bigint>", "array<int>", Fit::Holds),
            ("int", "string", Fit::Never),
            ("date", "timestamp(6)", Fit::Never),
        ] {
            assert_eq!(fit(&t(stored), &t(incoming)), expected, "{stored} and {incoming}");
        }
    }
}
