//! Gives the values at the leaves of a column the meaning that the file's schema and footer state.

use std::{collections::HashSet, sync::Arc};

use anabranch_api::{relabel, types};
use arrow_array::{
    Array, ArrayRef, Int64Array, IntervalMonthDayNanoArray, ListArray, MapArray, RecordBatch, RecordBatchOptions,
    StringArray, StructArray,
    cast::AsArray,
    types::{Date32Type, Int64Type},
};
use arrow_buffer::IntervalMonthDayNano;
use arrow_cast::cast;
use arrow_schema::{DataType, Field, Fields, Schema, TimeUnit};
use parquet::{
    basic::{ConvertedType, LogicalType, Type as Physical},
    schema::types::{ColumnDescriptor, SchemaDescPtr},
};

use super::{
    Cause,
    calendar::{self, Calendars},
};

const SECOND_NANOS: i64 = 1_000_000_000;
const DAY_SECONDS: i64 = 86_400;
const DAY_NANOS: i64 = DAY_SECONDS * SECOND_NANOS;
/// 1970-01-01 in the days that INT96 counts.
const JULIAN_DAY_OF_1970: i64 = 2_440_588;

pub(super) struct Leaves {
    pub(super) schema: SchemaDescPtr,
    pub(super) calendars: Calendars,
}

/// The indexes of the leaf columns that are still to come.
type Indexes<'a> = std::slice::Iter<'a, usize>;

impl Leaves {
    /// `rows` has the leaf columns with these indexes.
    pub(super) fn decode(&self, rows: &RecordBatch, leaves: &[usize]) -> Result<RecordBatch, Cause> {
        let (fields, columns) = self.fields(rows.schema_ref().fields(), rows.columns(), &mut leaves.iter())?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
    }

    fn fields(
        &self,
        fields: &Fields,
        columns: &[ArrayRef],
        leaves: &mut Indexes<'_>,
    ) -> Result<(Fields, Vec<ArrayRef>), Cause> {
        let mut names = HashSet::with_capacity(fields.len());
        let decode = |(field, column): (&Arc<Field>, &ArrayRef)| {
            if !names.insert(field.name().clone()) {
                return Err(format!("two columns have the name `{}`", field.name()).into());
            }
            let column = self.column(column, leaves)?;
            Ok((Field::new(field.name(), column.data_type().clone(), true), column))
        };
        let (fields, columns): (Vec<_>, _) = fields.iter().zip(columns).map(decode).collect::<Result<_, Cause>>()?;
        Ok((fields.into(), columns))
    }

    fn column(&self, array: &ArrayRef, leaves: &mut Indexes<'_>) -> Result<ArrayRef, Cause> {
        let nulls = array.nulls().cloned();
        Ok(match array.data_type() {
            DataType::Struct(fields) => {
                let (fields, columns) = self.fields(fields, array.as_struct().columns(), leaves)?;
                Arc::new(StructArray::try_new(fields, columns, nulls)?)
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let elements = self.column(list.values(), leaves)?;
                let field = Field::new("element", elements.data_type().clone(), true);
                Arc::new(ListArray::try_new(Arc::new(field), list.offsets().clone(), elements, nulls)?)
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let keys = self.column(map.keys(), leaves)?;
                let values = self.column(map.values(), leaves)?;
                let entry = types::map_entry(keys.data_type().clone(), values.data_type().clone());
                let entries = StructArray::try_new(entry, vec![keys, values], None)
                    .map_err(|_| "the file is damaged: a key of a map is null")?;
                let field = Field::new("key_value", entries.data_type().clone(), false);
                Arc::new(MapArray::try_new(Arc::new(field), map.offsets().clone(), entries, nulls, false)?)
            }
            _ => {
                let leaf = self.schema.column(*leaves.next().ok_or("its schema is damaged")?);
                self.leaf(array, &leaf).map_err(|cause| format!("column `{}`: {cause}", leaf.path().string()))?
            }
        })
    }

    fn leaf(&self, array: &ArrayRef, leaf: &ColumnDescriptor) -> Result<ArrayRef, Cause> {
        use DataType::*;
        let wider = match array.data_type() {
            FixedSizeBinary(_) if leaf.physical_type() == Physical::INT96 => return self.int96(array),
            FixedSizeBinary(_) if leaf.converted_type() == ConvertedType::INTERVAL => return Ok(intervals(array)),
            FixedSizeBinary(_) if leaf.logical_type_ref() == Some(&LogicalType::Uuid) => return Ok(array.clone()),
            Date32 if self.calendars.has_old_dates => {
                let rebase = |day: i32| calendar::rebase_day(day.into()).max(i32::MIN.into()) as i32;
                return Ok(Arc::new(array.as_primitive::<Date32Type>().unary::<_, Date32Type>(rebase)));
            }
            // Timestamps without a zone came to Spark after the old calendar.
            Timestamp(unit, Some(_)) if self.calendars.has_old_timestamps => return self.rebase(array, *unit),
            FixedSizeBinary(_) => Binary,
            UInt8 => Int16,
            UInt16 => Int32,
            UInt32 => Int64,
            UInt64 => Decimal128(20, 0),
            Float16 => Float32,
            _ => return Ok(array.clone()),
        };
        Ok(cast(array, &wider)?)
    }

    /// Decodes the twelve bytes of each value into a [`types::INT96`].
    fn int96(&self, array: &ArrayRef) -> Result<ArrayRef, Cause> {
        let array = array.as_fixed_size_binary();
        let mut values = Vec::with_capacity(array.len());
        for (row, &[nanos @ .., a, b, c, d]) in array.value_data().as_chunks::<12>().0.iter().enumerate() {
            let mut day = i64::from(i32::from_le_bytes([a, b, c, d])) - JULIAN_DAY_OF_1970;
            let mut nanos = i64::from_le_bytes(nanos);
            if self.calendars.has_old_int96 && array.is_valid(row) {
                let shift = self.calendars.shift(day * DAY_SECONDS + nanos.div_euclid(SECOND_NANOS))?;
                day += shift / DAY_SECONDS;
                nanos = nanos.saturating_add(shift % DAY_SECONDS * SECOND_NANOS);
            }
            // Some writers count back from the next midnight in a time before 1970.
            let day = (day + nanos.div_euclid(DAY_NANOS)).clamp(i32::MIN.into(), i32::MAX.into());
            values.push(IntervalMonthDayNano::new(0, day as i32, nanos.rem_euclid(DAY_NANOS)));
        }
        Ok(Arc::new(IntervalMonthDayNanoArray::try_new(values.into(), array.nulls().cloned())?))
    }

    fn rebase(&self, array: &ArrayRef, unit: TimeUnit) -> Result<ArrayRef, Cause> {
        let per_second = 10_i64.pow(types::precision(unit));
        let rebase = |ticks: i64| -> Result<i64, String> {
            Ok(ticks.saturating_add(self.calendars.shift(ticks.div_euclid(per_second))? * per_second))
        };
        let ticks: Int64Array = relabel(array, &DataType::Int64)?.as_primitive::<Int64Type>().try_unary(rebase)?;
        Ok(relabel(&ticks, array.data_type())?)
    }
}

/// Prints intervals in ISO 8601, since no sink has a type for months, days and milliseconds.
fn intervals(array: &ArrayRef) -> ArrayRef {
    let text = |bytes: &[u8]| {
        let [months, days, millis] = [0, 1, 2].map(|part| u32::from_le_bytes(bytes.as_chunks().0[part]));
        format!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000)
    };
    Arc::new(array.as_fixed_size_binary().iter().map(|bytes| bytes.map(text)).collect::<StringArray>())
}
