//! Dates and times of any unit and year, as the common ground between their types.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, Int64Array,
    cast::AsArray,
    types::{Date32Type, Int64Type, IntervalMonthDayNanoType},
};
use arrow_schema::{DataType, TimeUnit};

use super::{Misfit, cast_exactly, changed, integer_of, relabel};
use crate::{json_rows, types};

const DAY_NANOS: i64 = 86_400_000_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Moment {
    /// Since 1970.
    days: i64,
    /// Since midnight.
    nanos: i64,
}

impl Moment {
    /// `nanos` may reach into other days.
    pub(crate) fn new(days: i64, nanos: i64) -> Self {
        Self { days: days + nanos.div_euclid(DAY_NANOS), nanos: nanos.rem_euclid(DAY_NANOS) }
    }

    /// Prints six digits of a second, or nine if six do not suffice.
    pub(crate) fn text(self) -> String {
        let time = match self.nanos % 1000 {
            0 => json_rows::time_text(self.nanos / 1000, TimeUnit::Microsecond),
            _ => json_rows::time_text(self.nanos, TimeUnit::Nanosecond),
        };
        format!("{}T{time}", json_rows::date_text(self.days))
    }

    /// Counts the ticks of `tick_nanos` since 1970, if that is a whole number.
    pub(crate) fn ticks(self, tick_nanos: i64) -> Option<i64> {
        let ticks = i128::from(self.days) * i128::from(DAY_NANOS / tick_nanos) + i128::from(self.nanos / tick_nanos);
        ticks.try_into().ok().filter(|_| self.nanos % tick_nanos == 0)
    }
}

/// The unit of a date, a time or a timestamp.
pub(super) fn tick_nanos(data_type: &DataType) -> i64 {
    match data_type {
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            10_i64.pow(9 - types::precision(*unit))
        }
        _ => DAY_NANOS,
    }
}

/// The values of an array of dates, timestamps or [`types::INT96`].
pub(crate) fn of(array: &ArrayRef) -> Result<Vec<Option<Moment>>, Misfit> {
    if let Some(dates) = array.as_primitive_opt::<Date32Type>() {
        return Ok(dates.iter().map(|days| Some(Moment::new(days?.into(), 0))).collect());
    }
    let Some(int96) = array.as_primitive_opt::<IntervalMonthDayNanoType>() else {
        let tick_nanos = tick_nanos(array.data_type());
        let per_day = DAY_NANOS / tick_nanos;
        let moment = |ticks: i64| Moment::new(ticks / per_day, ticks % per_day * tick_nanos);
        let ticks = relabel(array, &DataType::Int64)?;
        return Ok(ticks.as_primitive::<Int64Type>().iter().map(|ticks| ticks.map(moment)).collect());
    };
    // Spark overflows in the years after 287564. It writes a day further back than microseconds reach.
    const FIRST_DAY: i64 = i64::MIN / (DAY_NANOS / 1000);
    if let Some(row) = int96.iter().position(|value| value.is_some_and(|value| i64::from(value.days) < FIRST_DAY)) {
        return Err(Misfit { row, cause: "this INT96 timestamp is malformed: its writer's count overflowed".into() });
    }
    Ok(int96.iter().map(|value| value.map(|value| Moment::new(value.days.into(), value.nanoseconds))).collect())
}

/// Converts dates, timestamps or [`types::INT96`] to dates or timestamps.
pub(crate) fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, Misfit> {
    let tick_nanos = tick_nanos(to);
    let ticks = of(array)?.into_iter().enumerate().map(|(row, moment)| {
        moment.map(|moment| moment.ticks(tick_nanos).ok_or_else(|| changed(row, array.data_type(), to))).transpose()
    });
    from_ticks(ticks.collect::<Result<_, _>>()?, to).map_err(|misfit| changed(misfit.row, array.data_type(), to))
}

pub(super) fn from_ticks(ticks: Int64Array, to: &DataType) -> Result<ArrayRef, Misfit> {
    let mut ticks: ArrayRef = Arc::new(ticks);
    if integer_of(to) == DataType::Int32 {
        ticks = cast_exactly(&ticks, &DataType::Int32)?;
    }
    Ok(relabel(&ticks, to)?)
}
