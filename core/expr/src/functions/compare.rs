//! Comparisons. Numbers and times of different types compare exactly, without a cast that could overflow.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use anabranch_api::types;
use arrow_array::{BooleanArray, Datum};
use arrow_buffer::i256;
use arrow_ord::cmp;
use arrow_schema::{ArrowError, DataType};

use super::cast::{self, Target, unify};
use super::logic;
use crate::call::{Call, Planned, epoch_hint};
use crate::plan::{Plan, gather};
use crate::rows::{Args, Reader, Row, Stop};
use crate::{Fault, calendar, number};

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

pub(super) fn operator(call: Call) -> Planned {
    match call.name.as_str() {
        "=" => equal(call),
        "<>" => compare(call, cmp::neq, |order| order != Some(Ordering::Equal)),
        "<" => compare(call, cmp::lt, |order| order.is_some_and(Ordering::is_lt)),
        "<=" => at_most(call),
        ">" => compare(call, cmp::gt, |order| order.is_some_and(Ordering::is_gt)),
        _ => compare(call, cmp::gt_eq, |order| order.is_some_and(Ordering::is_ge)),
    }
}

pub(super) fn equal(call: Call) -> Planned {
    compare(call, cmp::eq, |order| order == Some(Ordering::Equal))
}

fn at_most(call: Call) -> Planned {
    compare(call, cmp::lt_eq, |order| order.is_some_and(Ordering::is_le))
}

fn compare(mut call: Call, kernel: Kernel, holds: fn(Option<Ordering>) -> bool) -> Planned {
    let keys = Keys::of(&mut call)?;
    let (left, right) = (&call.args[0], &call.args[1]);
    // Arrow's order of floats is not SQL's: it tells 0 from -0.
    let suits_kernel = left.data_type == right.data_type && !left.is_untyped() && !number::is_float(&left.data_type);
    if suits_kernel && call.args.iter().any(|arg| arg.as_constant().is_none()) {
        return call.by_column(DataType::Boolean, move |args, batch, active| {
            Ok(Arc::new(kernel(&args[0].evaluate(batch, active)?, &args[1].evaluate(batch, active)?)?))
        });
    }
    call.boolean(move |args| Ok(holds(keys[0].read(args, 0)?.partial_cmp(&keys[1].read(args, 1)?))))
}

pub(super) fn is_distinct(mut call: Call) -> Planned {
    let keys = Keys::of(&mut call)?;
    call.boolean(move |args| Ok(keys[0].read(args, 0) != keys[1].read(args, 1)))
}

pub(super) fn between(call: Call) -> Planned {
    let [value, low, high] = [0, 1, 2].map(|position| call.args[position].clone());
    let bounds = vec![at_most(call.inner(vec![low, value.clone()]))?, at_most(call.inner(vec![value, high]))?];
    logic::and_or(call.inner(bounds))
}

/// Constants are sorted once, and searched.
pub(super) fn is_in(mut call: Call) -> Planned {
    let all_keys = Keys::of(&mut call)?;
    let (mut constants, mut lists_null) = (Vec::new(), false);
    let (mut args, mut keys) = (Vec::new(), Vec::new());
    for (position, (arg, key)) in call.args.iter().zip(all_keys).enumerate() {
        let Some(value) = arg.as_constant().filter(|_| position > 0) else {
            args.push(arg.clone());
            keys.push(key);
            continue;
        };
        match key.read(&Args::new(&[Reader::new(value, true)], 0), 0) {
            Ok(Key::Float(value)) if value.is_nan() => {}
            Ok(value) => constants.push(value.into_owned()),
            Err(_) => lists_null = true,
        }
    }
    constants.sort_by(|left, right| left.partial_cmp(right).unwrap_or(Ordering::Equal));
    call.inner(args).boolean(move |args| {
        let value = keys[0].read(args, 0)?;
        if constants.binary_search_by(|constant| constant.partial_cmp(&value).unwrap_or(Ordering::Less)).is_ok() {
            return Ok(true);
        }
        let mut has_null = lists_null;
        for (position, key) in keys.iter().enumerate().skip(1) {
            match key.read(args, position) {
                Ok(item) if item == value => return Ok(true),
                item => has_null |= item.is_err(),
            }
        }
        if has_null { Err(Stop::Null) } else { Ok(false) }
    })
}

/// GREATEST and LEAST, which are null if any argument is.
pub(super) fn extreme(mut call: Call) -> Planned {
    call.args = unify(&call, call.args.clone())?;
    let key = Keys::of(&mut call)?[0];
    let better = if call.name == "GREATEST" { Ordering::Greater } else { Ordering::Less };
    let (data_type, digits) = (call.args[0].data_type.clone(), call.args[0].digits);
    let plan = call.by_column(data_type.clone(), move |args, batch, active| {
        let columns = args.iter().map(|arg| arg.evaluate(batch, active)).collect::<Result<Vec<_>, _>>()?;
        let readers: Vec<_> = columns.iter().map(|column| column.reader()).collect();
        let pick = |row| -> Row<_> {
            let args = Args::new(&readers, row);
            let mut best = 0;
            for position in 0..readers.len() {
                if key.read(&args, position)?.total_order(&key.read(&args, best)?) == better {
                    best = position;
                }
            }
            Ok((best, columns[best].index(row)))
        };
        let picks: Vec<_> = (0..batch.rows).map(|row| pick(row).ok()).collect();
        gather(&data_type, &columns.iter().map(|column| column.array.clone()).collect::<Vec<_>>(), &picks)
    })?;
    Ok(Plan { digits, ..plan })
}

#[derive(PartialEq, PartialOrd)]
enum Key<'a> {
    Exact(i256),
    Float(f64),
    Bytes(Cow<'a, [u8]>),
}

impl Key<'_> {
    fn into_owned(self) -> Key<'static> {
        match self {
            Self::Exact(value) => Key::Exact(value),
            Self::Float(value) => Key::Float(value),
            Self::Bytes(value) => Key::Bytes(Cow::Owned(value.into_owned())),
        }
    }

    /// NaN is the greatest, whatever its sign.
    fn total_order(&self, other: &Self) -> Ordering {
        let is_nan = |key: &Self| matches!(key, Self::Float(value) if value.is_nan());
        self.partial_cmp(other).unwrap_or_else(|| is_nan(self).cmp(&is_nan(other)))
    }
}

/// How an argument's values become keys.
#[derive(Clone, Copy)]
enum Keys {
    /// With the factor that brings them to the common unit.
    Exact(i256),
    Float,
    Bytes,
}

impl Keys {
    /// Casts the arguments so that all can be compared.
    fn of(call: &mut Call) -> Result<Vec<Self>, Fault> {
        // A string keeps its part of a second, even beside a timestamp that has none.
        let common = common_target(call)?.with_digits(6);
        let scale = call.args.iter().map(|arg| number::scale(&arg.data_type)).max().unwrap_or(0);
        let mut keys = Vec::new();
        for position in 0..call.args.len() {
            let arg = &call.args[position];
            let needs_cast = !arg.is_untyped()
                && (arg.data_type == DataType::Utf8
                    || number::is_float(&common.data_type)
                    || calendar::is_instant(&common.data_type) != calendar::is_instant(&arg.data_type));
            if needs_cast {
                call.args[position] = cast::implicit(call, arg.clone(), &common)?;
            }
            keys.push(match &call.args[position].data_type {
                DataType::Utf8 | DataType::Binary => Self::Bytes,
                float if number::is_float(float) => Self::Float,
                time if calendar::is_time(time) => Self::Exact(i256::from_i128(calendar::tick(time))),
                exact => Self::Exact(number::power_of_ten(scale - number::scale(exact))),
            });
        }
        Ok(keys)
    }

    fn read<'a>(self, args: &Args<'a>, position: usize) -> Row<Key<'a>> {
        Ok(match self {
            Self::Exact(factor) => Key::Exact(i256::from_i128(args.exact(position)?).wrapping_mul(factor)),
            Self::Float => Key::Float(args.float(position)?),
            Self::Bytes => Key::Bytes(args.bytes(position)?.into()),
        })
    }
}

/// A string that is compared with a date or time is read as one.
fn common_target(call: &Call) -> Result<Target, Fault> {
    let has_time = call.args.iter().any(|arg| calendar::is_time(&arg.data_type));
    let mut typed = call.args.iter().filter(|arg| !(arg.is_untyped() || has_time && arg.data_type == DataType::Utf8));
    let Some(first) = typed.next() else { return Ok(Target::of(&call.args[0])) };
    if first.data_type.is_nested() {
        return Err(call.fault(&format!("values of {} cannot be compared", types::name(&first.data_type))));
    }
    typed.try_fold(Target::of(first), |common, arg| {
        common.common(&Target::of(arg)).ok_or_else(|| incomparable(call, first, arg))
    })
}

fn incomparable(call: &Call, left: &Plan, right: &Plan) -> Fault {
    let names = [left, right].map(|side| types::name(&side.data_type));
    let hint = hint_to_compare(left, right).or_else(|| hint_to_compare(right, left));
    Fault { hint, ..call.fault(&format!("{} and {} cannot be compared", names[0], names[1])) }
}

fn hint_to_compare(one: &Plan, other: &Plan) -> Option<String> {
    let label = one.label();
    let (is_number, other_is_number) = (number::is_number(&one.data_type), number::is_number(&other.data_type));
    Some(match (&one.data_type, &other.data_type) {
        (DataType::Utf8, _) if other_is_number && one.as_constant().is_some() => {
            "write the number without quotes, or as CAST('${env:NAME}' AS BIGINT)".into()
        }
        (DataType::Utf8, _) if other_is_number && other.as_constant().is_some() => {
            format!("put the number in quotes, or write CAST({label} AS BIGINT)")
        }
        (DataType::Utf8, other) if !other.is_nested() => {
            format!("write CAST({label} AS {})", types::name(other).to_uppercase())
        }
        (DataType::Boolean, _) if other_is_number => {
            "compare a boolean with TRUE or FALSE, and a number with 1 or 0".into()
        }
        (_, time) if is_number && calendar::is_time(time) => epoch_hint(one),
        _ => return None,
    })
}
