//! Arithmetic, with Flink's result types. A result that its type cannot hold is a failure.

use arrow_buffer::i256;
use arrow_schema::DataType;

use super::cast::{self, Target};
use crate::Fault;
use crate::call::{Call, Planned, Want};
use crate::number::{self, Rounding, power_of_ten};
use crate::plan::Plan;
use crate::rows::{OUT_OF_RANGE, Row, Stop};

const BY_ZERO: Stop = Stop::Fail("division by zero");

#[derive(Clone, Copy)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

pub(super) fn operator(mut call: Call) -> Planned {
    call.expect(&[Want::Number])?;
    let operator = match (call.name.as_str(), &call.args[..]) {
        ("+", [only]) => return Ok(only.clone()),
        ("-", [_]) => return same_type(call, |value| -value, |value| -value),
        (_, args) if args.iter().any(Plan::is_untyped) => return call.untyped(),
        ("+", _) => Operator::Add,
        ("-", _) => Operator::Subtract,
        ("*", _) => Operator::Multiply,
        _ => Operator::Divide,
    };
    let (left, right) = (&call.args[0].data_type, &call.args[1].data_type);
    let common = number::common_type(left, right);
    match (number::digits(left), number::digits(right)) {
        _ if common.is_integer() => integers(call, common, operator),
        (Some(left), Some(right)) => decimals(call, left, right, operator),
        _ => floats(call, common, operator),
    }
}

/// The operands have at most 64 bits, so no result overflows 128.
fn integers(call: Call, data_type: DataType, operator: Operator) -> Planned {
    call.exact(data_type, move |args| {
        let (left, right) = (args.exact(0)?, args.exact(1)?);
        match operator {
            Operator::Add => Ok(left + right),
            Operator::Subtract => Ok(left - right),
            Operator::Multiply => Ok(left * right),
            Operator::Divide => left.checked_div(right).ok_or(BY_ZERO),
        }
    })
}

fn decimals(call: Call, (p1, s1): (i32, i32), (p2, s2): (i32, i32), operator: Operator) -> Planned {
    let (whole, full_scale) = match operator {
        Operator::Add | Operator::Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
        Operator::Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        Operator::Divide => (p1 - s1 + s2, (s1 + p2 + 1).max(6)),
    };
    // Beyond 38 digits, those after the point give way, down to six.
    let scale = full_scale.min((38 - whole).max(6));
    call.exact(number::decimal(whole + scale, scale), move |args| {
        let (left, right) = (i256::from_i128(args.exact(0)?), i256::from_i128(args.exact(1)?));
        let shifted = |value: i256, digits| value.checked_mul(power_of_ten(digits)).ok_or(OUT_OF_RANGE);
        let exact = match operator {
            Operator::Add => shifted(left, full_scale - s1)?.wrapping_add(shifted(right, full_scale - s2)?),
            Operator::Subtract => shifted(left, full_scale - s1)?.wrapping_sub(shifted(right, full_scale - s2)?),
            Operator::Multiply => left.wrapping_mul(right),
            Operator::Divide if right == i256::ZERO => return Err(BY_ZERO),
            Operator::Divide => {
                let quotient = number::divide(shifted(left, scale - s1 + s2)?, right, Rounding::HalfUp);
                return quotient.to_i128().ok_or(OUT_OF_RANGE);
            }
        };
        number::rescale(exact, full_scale, scale, Rounding::HalfUp)
    })
}

fn floats(mut call: Call, data_type: DataType, operator: Operator) -> Planned {
    cast_all(&mut call, &data_type)?;
    call.float(data_type, move |args| {
        let (left, right) = (args.float(0)?, args.float(1)?);
        let result = match operator {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::Divide if right == 0.0 => return Err(BY_ZERO),
            Operator::Divide => left / right,
        };
        keep_finite(result, &[left, right])
    })
}

/// Infinity and NaN pass through, but never come from ordinary numbers.
fn keep_finite(result: f64, operands: &[f64]) -> Row<f64> {
    if result.is_finite() || operands.iter().any(|operand| !operand.is_finite()) {
        Ok(result)
    } else {
        Err(OUT_OF_RANGE)
    }
}

fn cast_all(call: &mut Call, data_type: &DataType) -> Result<(), Fault> {
    let target = Target::new(data_type.clone(), 0);
    call.args = call.args.iter().map(|arg| cast::implicit(call, arg.clone(), &target)).collect::<Result<_, _>>()?;
    Ok(())
}

/// The result has the sign of the dividend.
pub(super) fn modulo(mut call: Call) -> Planned {
    call.expect(&[Want::Number])?;
    if let Some(float) = call.args.iter().position(|arg| number::is_float(&arg.data_type)) {
        let hint = format!("write CAST({} AS DECIMAL(38, 10))", call.args[float].label());
        return Err(call.fault_at(float, "a remainder needs integers or decimals").with_hint(hint));
    }
    let (left, right) = (&call.args[0].data_type, &call.args[1].data_type);
    let (Some((p1, s1)), Some((p2, s2))) = (number::digits(left), number::digits(right)) else { return call.untyped() };
    let scale = s1.max(s2);
    let data_type = if scale == 0 { right.clone() } else { number::decimal((p1 - s1).min(p2 - s2) + scale, scale) };
    call.exact(data_type, move |args| {
        let left = i256::from_i128(args.exact(0)?).wrapping_mul(power_of_ten(scale - s1));
        let right = i256::from_i128(args.exact(1)?).wrapping_mul(power_of_ten(scale - s2));
        left.checked_rem(right).ok_or(BY_ZERO)?.to_i128().ok_or(OUT_OF_RANGE)
    })
}

pub(super) fn abs(call: Call) -> Planned {
    same_type(call, i128::abs, f64::abs)
}

pub(super) fn sign(call: Call) -> Planned {
    let one = 10_i128.pow(number::scale(&call.args[0].data_type) as u32);
    same_type(call, move |value| value.signum() * one, |value| if value == 0.0 { value } else { value.signum() })
}

fn same_type(mut call: Call, exact: impl Fn(i128) -> i128 + Send + Sync + 'static, float: fn(f64) -> f64) -> Planned {
    call.expect(&[Want::Number])?;
    match call.args[0].data_type.clone() {
        DataType::Null => call.untyped(),
        data_type if number::is_float(&data_type) => call.float(data_type, move |args| Ok(float(args.float(0)?))),
        data_type => call.exact(data_type, move |args| Ok(exact(args.exact(0)?))),
    }
}

pub(super) fn floor_or_ceil(call: Call) -> Planned {
    let is_floor = call.name == "FLOOR";
    let DataType::Decimal128(precision, scale @ 0..) = call.args[0].data_type else {
        return same_type(call, |value| value, if is_floor { f64::floor } else { f64::ceil });
    };
    let rounding = if is_floor { Rounding::Floor } else { Rounding::Ceiling };
    call.exact(DataType::Decimal128(precision, 0), move |args| {
        number::rescale(i256::from_i128(args.exact(0)?), scale.into(), 0, rounding)
    })
}

/// ROUND and TRUNCATE.
pub(super) fn round(mut call: Call) -> Planned {
    call.expect(&[Want::Number, Want::Integer])?;
    let rounding = if call.name == "ROUND" { Rounding::HalfUp } else { Rounding::Down };
    // No number has digits beyond these places.
    let places = |places: Option<i128>| places.unwrap_or(0).clamp(-400, 400) as i32;
    let from = call.args[0].data_type.clone();
    if number::is_float(&from) {
        return call.float(from, move |args| round_float(args.float(0)?, places(args.optional_exact(1)?), rounding));
    }
    let Some((precision, scale)) = number::digits(&from) else { return call.untyped() };
    let data_type = match call.args.get(1).map_or(Some(0), Plan::constant_integer).map(|fixed| places(Some(fixed))) {
        Some(fixed) if fixed < scale && !from.is_integer() => {
            number::decimal(1 + precision - scale + fixed.max(0), fixed.max(0))
        }
        _ => from,
    };
    let new_scale = number::scale(&data_type);
    call.exact(data_type, move |args| {
        let places = places(args.optional_exact(1)?).min(scale);
        let rounded = number::rescale(i256::from_i128(args.exact(0)?), scale, places, rounding)?;
        number::rescale(i256::from_i128(rounded), places, new_scale, rounding)
    })
}

fn round_float(value: f64, places: i32, rounding: Rounding) -> Row<f64> {
    match number::from_float(value, places, rounding) {
        Ok(rounded) => keep_finite(number::to_float(rounded, places), &[value]),
        // It has no digits that far to the right.
        Err(_) => Ok(value),
    }
}

pub(super) fn power(mut call: Call) -> Planned {
    call.expect(&[Want::Number])?;
    cast_all(&mut call, &DataType::Float64)?;
    call.float(DataType::Float64, |args| {
        let (base, exponent) = (args.float(0)?, args.float(1)?);
        keep_finite(base.powf(exponent), &[base, exponent])
    })
}

pub(super) fn square_root(mut call: Call) -> Planned {
    call.expect(&[Want::Number])?;
    cast_all(&mut call, &DataType::Float64)?;
    call.float(DataType::Float64, |args| args.float(0).and_then(|value| keep_finite(value.sqrt(), &[value])))
}
