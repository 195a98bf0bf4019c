//! The messages that stand for one value, such as a timestamp or a decimal.

use jiff::{SignedDuration, civil};

use super::{
    schema::{Field, Kind, Schema, WellKnown},
    value::{Budget, Fields},
    wire::{self, Raw, Scalar, malformed},
};
use crate::{columns::bytes_to_text, fault::Fault, value::Value};

const SECOND: i128 = 1_000_000_000;
const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

impl WellKnown {
    /// Times are ISO 8601 text, which a column of any fitting type takes.
    pub(super) fn value<'v>(
        self,
        schema: &'v Schema,
        fields: &Fields<'v>,
        budget: &mut Budget,
    ) -> Result<Value<'v>, Fault> {
        let text = match self {
            Self::Wrapper => return schema.value(&schema.messages[fields.message].fields[0], fields.at(0), budget),
            Self::Object | Self::Array => return json(schema, fields, budget),
            // As its text, so that the string "1" differs from the number.
            Self::Json => String::from_utf8_lossy(&json(schema, fields, budget)?.to_json()).into_owned(),
            Self::Decimal { .. } => {
                let (bytes, scale) = self.decimal(fields)?.unwrap_or_default();
                budget.spend(scale.unsigned_abs() as usize)?;
                return bytes_to_text(bytes, scale).map(Value::Digits).map_err(Fault::new);
            }
            Self::Duration => {
                let nanoseconds = self.nanoseconds(fields)?.unwrap_or_default();
                return bytes_to_text(&nanoseconds.to_be_bytes(), 9).map(Value::Digits).map_err(Fault::new);
            }
            Self::Timestamp => {
                let nanoseconds = self.nanoseconds(fields)?.unwrap_or_default();
                let time =
                    SignedDuration::try_from_nanos_i128(nanoseconds).and_then(|since| EPOCH.checked_add(since).ok());
                format!("{}Z", time.ok_or_else(|| malformed("a timestamp is out of range"))?)
            }
            Self::Date => {
                // A 0 says that the date lacks that part. ISO 8601 has forms for these, which no date column takes.
                match small_numbers(fields)? {
                    [0, month @ (1..), day] => format!("--{month:02}-{day:02}"),
                    [year @ (1..), 0, 0] => format!("{year:04}"),
                    [year @ (1..), month @ (1..), 0] => format!("{year:04}-{month:02}"),
                    [_, 0, (1..)] => return Err(malformed("a date has a day and no month")),
                    [year, month, day] => format!("{year:04}-{month:02}-{day:02}"),
                }
            }
            Self::TimeOfDay => {
                let [hours, minutes, seconds, nanos] = small_numbers(fields)?;
                format!("{hours:02}:{minutes:02}:{seconds:02}.{nanos:09}")
            }
        };
        Ok(Value::Text(text.into()))
    }

    /// Of a duration, or from 1970 to a timestamp or a whole date. `None` for anything else.
    #[inline]
    pub(super) fn nanoseconds(self, fields: &Fields<'_>) -> Result<Option<i128>, Fault> {
        match self {
            Self::Timestamp | Self::Duration => {
                let nanos = i128::from(number(fields, 1, Scalar::Int32)?);
                if nanos.abs() >= SECOND {
                    return Err(malformed("the `nanos` of a time are a second or more"));
                }
                Ok(Some(i128::from(number(fields, 0, Scalar::Int64)?) * SECOND + nanos))
            }
            Self::Date => {
                let [year, month, day] = small_numbers(fields)?;
                let is_whole = (1..=9999).contains(&year) && (1..=12).contains(&month) && (1..=31).contains(&day);
                let date = is_whole.then(|| civil::Date::new(year as i16, month as i8, day as i8).ok()).flatten();
                Ok(date.map(|date| date.duration_since(EPOCH.date()).as_nanos()))
            }
            _ => Ok(None),
        }
    }

    /// The unscaled value in two's complement, and the scale. `None` if this is no decimal.
    #[inline]
    pub(super) fn decimal<'a>(self, fields: &Fields<'a>) -> Result<Option<(&'a [u8], i32)>, Fault> {
        let Self::Decimal { unscaled, scale } = self else { return Ok(None) };
        let bytes = match fields.at(unscaled).last() {
            None | Some(Raw::Bytes([])) => &[0],
            Some(&Raw::Bytes(bytes)) => bytes,
            Some(_) => return Err(wire::of_another_type()),
        };
        Ok(Some((bytes, number(fields, scale, Scalar::Int32)? as i32)))
    }
}

#[inline]
fn number(fields: &Fields<'_>, position: usize, scalar: Scalar) -> Result<i64, Fault> {
    fields.at(position).last().map_or(Ok(0), |&raw| Ok(wire::read(scalar, raw)?.integer().unwrap_or_default()))
}

fn small_numbers<const N: usize>(fields: &Fields<'_>) -> Result<[i64; N], Fault> {
    let mut numbers = [0; N];
    for (position, slot) in numbers.iter_mut().enumerate() {
        *slot = number(fields, position, Scalar::Int32)?;
    }
    Ok(numbers)
}

/// What a `Struct`, a `ListValue` or a `Value` holds.
fn json<'v>(schema: &'v Schema, fields: &Fields<'v>, budget: &mut Budget) -> Result<Value<'v>, Fault> {
    let inner = |field: &'v Field, raws: &[Raw<'v>], budget: &mut Budget| match field.kind {
        Kind::Message(message) => schema.within(message, raws, budget, |fields, budget| json(schema, fields, budget)),
        // Its only symbol is `NULL_VALUE`.
        Kind::Enum(_) => Ok(Value::Null),
        Kind::Scalar(_) => schema.value(field, raws, budget),
    };
    let message = &schema.messages[fields.message];
    match (message.well_known, &message.fields[..]) {
        (Some(WellKnown::Object), [entries]) => schema.entries(entries.kind, fields.at(0), budget, inner),
        (Some(WellKnown::Array), [items]) => {
            fields.at(0).iter().map(|&raw| inner(items, &[raw], budget)).collect::<Result<_, _>>().map(Value::List)
        }
        (_, choices) => match choices.iter().enumerate().find(|(position, _)| !fields.at(*position).is_empty()) {
            Some((position, chosen)) => inner(chosen, fields.at(position), budget),
            None => Ok(Value::Null),
        },
    }
}
