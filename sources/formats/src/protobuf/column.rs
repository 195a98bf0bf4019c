//! Appends the value of a Protobuf field to one Arrow column.

use arrow_schema::DataType;

use super::{
    schema::{Count, Field, Kind, Schema, WellKnown},
    wire::Raw,
};
use crate::{
    columns::{Column, Decimal, Values, from_nanoseconds},
    fault::Fault,
};

impl Column {
    /// The fast path for the usual times and decimals, which would otherwise be converted by way of text. Returns
    /// false, with the column unchanged, for any other field and for a value that does not fit.
    #[inline]
    pub(crate) fn push_well_known(&mut self, schema: &Schema, field: &Field, raws: &[Raw<'_>]) -> Result<bool, Fault> {
        let (Kind::Message(message), Count::Single, [_]) = (field.kind, field.count, raws) else { return Ok(false) };
        match (&mut self.values, schema.messages[message].well_known) {
            (Values::Integer(values), Some(time @ (WellKnown::Timestamp | WellKnown::Date)))
                if matches!(self.data_type, DataType::Timestamp(..) | DataType::Date32) =>
            {
                let nanoseconds = time.nanoseconds(&schema.scan(message, raws)?)?;
                let ticks = nanoseconds.and_then(|nanoseconds| from_nanoseconds(nanoseconds, &self.data_type).ok());
                let Some(ticks) = ticks else { return Ok(false) };
                values.push(ticks);
            }
            // Hudi has no time type for nanoseconds.
            (Values::Integer(values), Some(time @ WellKnown::Timestamp)) if self.data_type == DataType::Int64 => {
                let nanoseconds = time.nanoseconds(&schema.scan(message, raws)?)?;
                let Some(Ok(nanoseconds)) = nanoseconds.map(i64::try_from) else { return Ok(false) };
                values.push(nanoseconds);
            }
            (Values::Decimal { unscaled, precision, scale }, Some(decimal @ WellKnown::Decimal { .. })) => {
                let stated = decimal.decimal(&schema.scan(message, raws)?)?;
                let stated = stated.and_then(|(bytes, scale)| Decimal::from_bytes(bytes, scale));
                let Some(Ok(value)) = stated.map(|stated| stated.rescale(*precision, *scale)) else { return Ok(false) };
                unscaled.push(value);
            }
            _ => return Ok(false),
        }
        self.nulls.append_non_null();
        Ok(true)
    }
}
