//! The ranges of a day or a month that rows need.

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::{Error, Result, relabel, types};
use anabranch_client_kudu::{Bounds, Column, ColumnType, Definition, encode_keys};
use arrow_array::{
    ArrayRef, Date32Array, Int64Array,
    cast::AsArray,
    types::{Date32Type, Int64Type},
};
use arrow_schema::DataType;
use jiff::{Span, civil::Date};

use super::mapping;
use crate::{RangeUnit, cluster::from_kudu};

const EPOCH: Date = Date::constant(1970, 1, 1);
/// 10000-01-01, which no `DATE` can hold.
const END_OF_DATES: i64 = 2_932_897;
const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;

/// The reason, if there is one, why a column's values have no days.
pub(crate) fn type_problem(name: &str, data_type: &DataType) -> Option<String> {
    (!matches!(data_type, DataType::Date32 | DataType::Timestamp(..))).then(|| {
        format!(
            "`range-unit` needs a date or a timestamp, but `{name}` is {}; give it such a type in the table's \
             `columns`, or make a column of that type in `computed`",
            types::name(data_type)
        )
    })
}

impl RangeUnit {
    /// The first day of the range that holds `day`, and the first day after it. All count from 1970. Returns `None`
    /// outside the years 1 to 9999.
    fn days_around(self, day: i64) -> Option<(i64, i64)> {
        let date = EPOCH.checked_add(Span::new().try_days(day).ok()?).ok().filter(|date| date.year() >= 1)?;
        Some(match self {
            Self::Day => (day, day + 1),
            Self::Month => {
                let first = day - i64::from(date.day() - 1);
                (first, first + i64::from(date.days_in_month()))
            }
        })
    }
}

/// The ranges to add for these `rows` of `cells`, which are values of the table's range column. Each is a day or a
/// month, or the part of it that the table's other ranges leave free.
pub(crate) fn missing(
    table: &Definition,
    unit: RangeUnit,
    cells: &ArrayRef,
    rows: impl Iterator<Item = usize>,
) -> Result<BTreeSet<Bounds>> {
    let [column] = table.range_columns()[..] else { return Err(Error::internal("not one range column")) };
    let values: BTreeSet<i64> = match cells.as_primitive_opt::<Date32Type>() {
        Some(days) => rows.map(|row| days.value(row).into()).collect(),
        None => {
            let ticks = relabel(cells, &DataType::Int64)?;
            rows.map(|row| ticks.as_primitive::<Int64Type>().value(row)).collect()
        }
    };
    let ticks_per_day = match column.column_type {
        ColumnType::Date => 1,
        ColumnType::UnixtimeMicros => MICROSECONDS_PER_DAY,
        _ => MICROSECONDS_PER_DAY * 1000,
    };
    // Where the column cannot hold a bound, the range has none.
    let bound = |day: i64| match day.checked_mul(ticks_per_day) {
        Some(END_OF_DATES) if column.column_type == ColumnType::Date => Ok(Vec::new()),
        Some(ticks) => encode(column, ticks),
        None => Ok(Vec::new()),
    };
    let mut missing = BTreeSet::<Bounds>::new();
    for value in values {
        let key = encode(column, value)?;
        if missing.last().is_some_and(|bounds| bounds.contains(&key)) {
            continue;
        }
        let Some((first, end)) = unit.days_around(value.div_euclid(ticks_per_day)) else { continue };
        let whole = Bounds { lower: bound(first)?, upper: bound(end)? };
        missing.extend(table.partitioning.gaps(&whole).into_iter().find(|gap| gap.contains(&key)));
    }
    Ok(missing)
}

fn encode(column: &Column, value: i64) -> Result<Vec<u8>> {
    let cell: ArrayRef = match column.column_type {
        ColumnType::Date => Arc::new(Date32Array::from(vec![i32::try_from(value).map_err(Error::internal)?])),
        _ => {
            let ticks: ArrayRef = Arc::new(Int64Array::from(vec![value]));
            relabel(&ticks, &mapping::physical(column, &mapping::logical(column)))?
        }
    };
    Ok(encode_keys(&[column], &[cell]).map_err(from_kudu)?.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_has_its_own_length_and_only_the_years_1_to_9999_have_ranges() {
        for (day, month) in [
            (-1, Some((-31, 0))),
            (19_782, Some((19_754, 19_783))),
            (-719_162, Some((-719_162, -719_131))),
            (-719_163, None),
            (END_OF_DATES - 1, Some((END_OF_DATES - 31, END_OF_DATES))),
            (END_OF_DATES, None),
            (i64::MAX, None),
        ] {
            assert_eq!(RangeUnit::Month.days_around(day), month);
            assert_eq!(RangeUnit::Day.days_around(day), month.map(|_| (day, day + 1)));
        }
    }
}
