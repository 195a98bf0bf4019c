//! CAST, and the casts that bring arguments to one type.

use anabranch_api::types;
use arrow_buffer::i256;
use arrow_schema::DataType;
use jiff::tz::TimeZone;

use super::text::{prefix, push_repeated};
use crate::Fault;
use crate::calendar::{self, DAY, Overlap, Written};
use crate::call::{Call, Planned, epoch_hint, typed_null};
use crate::number::{self, NOT_A_NUMBER, Rounding};
use crate::plan::Plan;
use crate::rows::{Args, OUT_OF_RANGE, Row, Stop};

/// A type with what Arrow's types do not say.
#[derive(Clone)]
pub(super) struct Target {
    pub data_type: DataType,
    /// Digits after the second.
    pub digits: u32,
    /// Of `VARCHAR(n)` and its kin.
    length: Option<usize>,
    /// `CHAR(n)` and `BINARY(n)` are padded.
    is_padded: bool,
}

impl Target {
    pub(super) fn new(data_type: DataType, digits: u32) -> Self {
        Self { data_type, digits, length: None, is_padded: false }
    }

    pub(super) fn of(plan: &Plan) -> Self {
        Self::new(plan.data_type.clone(), plan.digits)
    }

    /// A time with at least so many digits after the second. Other types stay as they are.
    pub(super) fn with_digits(self, digits: u32) -> Self {
        let unit = calendar::unit(digits);
        match self.data_type {
            _ if digits <= self.digits => self,
            DataType::Timestamp(_, zone) => Self::new(DataType::Timestamp(unit, zone), digits),
            DataType::Time32(_) | DataType::Time64(_) => Self::new(types::time(unit), digits),
            _ => self,
        }
    }

    /// `words` are the type's tokens in upper case, with a space between them.
    pub(super) fn parse(call: &Call, words: &str) -> Result<Self, Fault> {
        let data_type = types::parse(words).map_err(|why| call.fault(&why))?;
        let mut words = words.split(' ');
        let name = words.next().unwrap_or_default();
        let number = words.find_map(|word| word.parse::<u32>().ok());
        let is_padded = matches!(name, "CHAR" | "BINARY");
        Ok(match data_type {
            // Flink's times of day have milliseconds.
            DataType::Time64(_) if number.is_none() => Self::new(types::time(calendar::unit(3)), 3),
            DataType::Utf8 | DataType::Binary => {
                let length = number.or(is_padded.then_some(1)).map(|length| length as usize);
                Self { data_type, digits: 0, length, is_padded }
            }
            _ if calendar::tick(&data_type) == DAY || !calendar::is_time(&data_type) => Self::new(data_type, 0),
            _ => Self::new(data_type, number.unwrap_or(6)),
        })
    }

    /// The type that holds the values of both.
    pub(super) fn common(&self, other: &Self) -> Option<Self> {
        let (left, right) = (&self.data_type, &other.data_type);
        let both = |test: fn(&DataType) -> bool| test(left) && test(right);
        let digits = self.digits.max(other.digits);
        let unit = calendar::unit(digits);
        let data_type = match (left, right) {
            _ if left == right => left.clone(),
            (DataType::Null, typed) | (typed, DataType::Null) => typed.clone(),
            _ if both(number::is_number) => number::common_type(left, right),
            _ if both(calendar::is_time_of_day) => types::time(unit),
            _ if !both(|side| matches!(side, DataType::Date32 | DataType::Timestamp(..))) => return None,
            _ if calendar::is_instant(left) || calendar::is_instant(right) => types::instant(unit),
            _ => DataType::Timestamp(unit, None),
        };
        Some(Self::new(data_type, digits))
    }
}

pub(super) fn cast(mut call: Call) -> Planned {
    let target = Target::parse(&call, call.word(0))?;
    call.is_lenient = call.name == "TRY_CAST";
    call.name = format!("{} to {}", call.name, types::name(&target.data_type));
    convert(call, &target)
}

/// `DATE '…'` and its kin, which have as many digits after the second as they are written with.
pub(super) fn literal(call: Call) -> Planned {
    let fraction = call.args[0].constant_text().and_then(|text| text.split_once('.')).map_or("", |(_, rest)| rest);
    let digits = fraction.bytes().take(9).take_while(u8::is_ascii_digit).count() as u32;
    let target = match call.name.as_str() {
        "DATE" => Target::new(DataType::Date32, 0),
        "TIME" => Target::new(types::time(calendar::unit(digits)), digits),
        _ => Target::new(DataType::Timestamp(calendar::unit(digits), None), digits),
    };
    convert(call, &target)
}

/// Casts an argument of `call`.
pub(super) fn implicit(call: &Call, arg: Plan, target: &Target) -> Planned {
    let span = arg.span.clone();
    let mut inner = call.inner(vec![arg]);
    inner.name = format!("cast to {} for {}", types::name(&target.data_type), call.title());
    inner.span = span;
    convert(inner, target)
}

/// Casts the results of a call to their common type.
pub(super) fn unify(call: &Call, results: Vec<Plan>) -> Result<Vec<Plan>, Fault> {
    let mut common = Target::of(&results[0]);
    for result in &results {
        common = common.common(&Target::of(result)).ok_or_else(|| {
            let (before, this) = (types::name(&common.data_type), types::name(&result.data_type));
            let is_text = result.data_type == DataType::Utf8;
            let wanted = if is_text || common.data_type == DataType::Utf8 { &before } else { "string" };
            Fault { span: result.span.clone(), ..call.fault(&format!("{before} and {this} have no common type")) }
                .with_hint(format!("give them one type, as in CAST({} AS {})", result.label(), wanted.to_uppercase()))
        })?;
    }
    results.into_iter().map(|result| implicit(call, result, &common)).collect()
}

fn convert(call: Call, target: &Target) -> Planned {
    let arg = &call.args[0];
    let (from, to) = (arg.data_type.clone(), target.data_type.clone());
    if from == to && target.length.is_none() && target.digits >= arg.digits {
        return Ok(Plan { digits: target.digits, ..arg.clone() });
    }
    if arg.is_untyped() {
        return Ok(Plan { digits: target.digits, ..typed_null(arg, &to) });
    }
    let is_text = from == DataType::Utf8;
    let is_numeric = number::is_number(&from) || from == DataType::Boolean;
    match to {
        DataType::Utf8 if is_text || is_numeric || from == DataType::Binary || calendar::is_time(&from) => {
            to_text(call, target)
        }
        DataType::Binary if is_text || from == DataType::Binary => to_bytes(call, target),
        DataType::Boolean if is_text => call.boolean(|args| parse_boolean(args.text(0)?)),
        DataType::Boolean if number::is_float(&from) => call.boolean(|args| Ok(args.float(0)? != 0.0)),
        DataType::Boolean if is_numeric => call.boolean(|args| Ok(args.exact(0)? != 0)),
        _ if number::is_float(&to) && (is_text || is_numeric) => to_float(call, to),
        _ if number::is_number(&to) && (is_text || is_numeric) => to_exact(call, to),
        _ if calendar::is_time(&to) && is_text => text_to_time(call, target),
        DataType::Date32 if calendar::is_time_of_day(&from) => Err(impossible(&call, &to)),
        _ if calendar::is_time(&to) && calendar::is_time(&from) => time_to_time(call, target),
        _ => Err(impossible(&call, &to)),
    }
}

fn impossible(call: &Call, to: &DataType) -> Fault {
    let arg = &call.args[0];
    let (from, label) = (&arg.data_type, arg.label());
    let hint = match (calendar::is_time(from), calendar::is_time(to)) {
        (false, true) if number::is_number(from) => Some(epoch_hint(arg) + "; then cast that"),
        (true, false) if number::is_number(to) => {
            Some(format!("write EXTRACT(EPOCH FROM {label}) for seconds since 1970"))
        }
        _ if from.is_nested() => Some(format!("cast a part of it, such as {label}.name, {label}[1] or {label}['key']")),
        _ => None,
    };
    Fault { hint, ..Fault::new(&call.span, format!("{} cannot be cast to {}", types::name(from), types::name(to))) }
}

fn to_text(call: Call, target: &Target) -> Planned {
    let (from, digits) = (call.args[0].data_type.clone(), call.args[0].digits);
    let zone = calendar::is_instant(&from).then(|| call.zone());
    let Target { length, is_padded, .. } = *target;
    call.text(move |args, out| {
        push_value(args, &from, digits, zone.as_ref(), out)?;
        let Some(length) = length else { return Ok(()) };
        out.truncate(prefix(out, length).len());
        if is_padded { push_repeated(out, " ", length - out.chars().count()) } else { Ok(()) }
    })
}

fn push_value(args: &Args, from: &DataType, digits: u32, zone: Option<&TimeZone>, out: &mut String) -> Row<()> {
    match from {
        DataType::Utf8 => out.push_str(args.text(0)?),
        DataType::Binary => {
            out.push_str(str::from_utf8(args.bytes(0)?).map_err(|_| Stop::Fail("the bytes are not UTF-8"))?);
        }
        DataType::Boolean => out.push_str(if args.exact(0)? == 0 { "FALSE" } else { "TRUE" }),
        DataType::Float32 => number::push_float(out, args.float(0)? as f32),
        DataType::Float64 => number::push_float(out, args.float(0)?),
        DataType::Date32 => calendar::push_date(out, calendar::to_civil(args.nanos(0)?)?),
        DataType::Time32(_) | DataType::Time64(_) => {
            let time = calendar::to_civil(args.nanos(0)?)?;
            calendar::push_time(out, time, if time.subsec_nanosecond() == 0 { 0 } else { digits });
        }
        DataType::Timestamp(..) => {
            let nanos = args.nanos(0)?;
            let local = zone.map_or(nanos, |zone| calendar::to_local(zone, nanos));
            calendar::push_timestamp(out, calendar::to_civil(local)?, digits);
        }
        _ => number::push_exact(out, args.exact(0)?, number::scale(from)),
    }
    Ok(())
}

fn to_bytes(call: Call, target: &Target) -> Planned {
    let Target { length, is_padded, .. } = *target;
    if is_padded && length > Some(super::text::MAX_FILLER_BYTES) {
        return Err(call.fault("the length is more than 1 MiB"));
    }
    call.bytes(move |args, out| {
        out.extend_from_slice(args.bytes(0)?);
        if let Some(length) = length.filter(|length| is_padded || *length < out.len()) {
            out.resize(length, 0);
        }
        Ok(())
    })
}

fn parse_boolean(text: &str) -> Row<bool> {
    let is_any = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    match (is_any(["true", "t", "yes", "y", "1"]), is_any(["false", "f", "no", "n", "0"])) {
        (false, false) => Err(Stop::Fail("the text is not a boolean")),
        (value, _) => Ok(value),
    }
}

fn to_float(call: Call, to: DataType) -> Planned {
    let is_narrow = to == DataType::Float32;
    match call.args[0].data_type.clone() {
        DataType::Utf8 => call.float(to, move |args| parse_float(args.text(0)?.trim_ascii(), is_narrow)),
        DataType::Float32 | DataType::Float64 => call.float(to, |args| args.float(0)),
        // By way of a double it would be rounded twice.
        DataType::Int64 if is_narrow => call.float(to, |args| Ok((args.exact(0)? as f32).into())),
        from => call.float(to, move |args| Ok(number::to_float(args.exact(0)?, number::scale(&from)))),
    }
}

fn parse_float(text: &str, is_narrow: bool) -> Row<f64> {
    let value = if is_narrow { text.parse::<f32>().map(f64::from) } else { text.parse() }.map_err(|_| NOT_A_NUMBER)?;
    match text.trim_start_matches(['+', '-']) {
        _ if value.is_finite() => Ok(value),
        "NaN" | "Infinity" => Ok(value),
        word if word.starts_with(char::is_alphabetic) => Err(NOT_A_NUMBER),
        _ => Err(OUT_OF_RANGE),
    }
}

/// A decimal is rounded, and an integer is cut off.
fn to_exact(call: Call, to: DataType) -> Planned {
    let (is_integer, scale) = (to.is_integer(), number::scale(&to));
    let rounding = if is_integer { Rounding::Down } else { Rounding::HalfUp };
    match call.args[0].data_type.clone() {
        DataType::Utf8 => call.exact(to, move |args| match args.text(0)?.trim_ascii() {
            text if is_integer && text.contains(['e', 'E']) => Err(NOT_A_NUMBER),
            text => number::parse(text, scale, rounding),
        }),
        DataType::Float32 | DataType::Float64 => call.exact(to, move |args| match args.float(0)? {
            value if is_integer && !value.is_nan() => Ok(value as i128),
            value => number::from_float(value, scale, rounding),
        }),
        from => call.exact(to, move |args| {
            number::rescale(i256::from_i128(args.exact(0)?), number::scale(&from), scale, rounding)
        }),
    }
}

/// The zone in which a string's offset is read. A constant without an offset needs none.
pub(super) fn zone_for_offsets(call: &Call) -> TimeZone {
    if constant_has_offset(call) == Some(false) { TimeZone::UTC } else { call.zone() }
}

fn constant_has_offset(call: &Call) -> Option<bool> {
    Some(Written::parse(call.args[0].constant_text()?).ok()?.offset.is_some())
}

fn text_to_time(call: Call, target: &Target) -> Planned {
    let (to, digits) = (target.data_type.clone(), target.digits);
    if calendar::is_time_of_day(&to) {
        return call.time(to, digits, |args| calendar::parse_time_of_day(args.text(0)?));
    }
    if calendar::is_instant(&to) {
        let zone = if constant_has_offset(&call) == Some(true) { TimeZone::UTC } else { call.zone() };
        return call.time(to, digits, move |args| Written::parse(args.text(0)?)?.instant(&zone, Overlap::Earlier));
    }
    let zone = zone_for_offsets(&call);
    call.time(to, digits, move |args| Ok(Written::parse(args.text(0)?)?.local_in(&zone)))
}

fn time_to_time(call: Call, target: &Target) -> Planned {
    let (to, digits) = (target.data_type.clone(), target.digits);
    let from_instant = calendar::is_instant(&call.args[0].data_type);
    if calendar::is_instant(&to) && !from_instant {
        let zone = call.zone();
        return call.time(to, digits, move |args| calendar::to_instant(&zone, args.nanos(0)?, Overlap::Earlier));
    }
    let zone = (from_instant && !calendar::is_instant(&to)).then(|| call.zone());
    let drops_date = calendar::is_time_of_day(&to);
    call.time(to, digits, move |args| {
        let nanos = args.nanos(0)?;
        let local = zone.as_ref().map_or(nanos, |zone| calendar::to_local(zone, nanos));
        Ok(if drops_date { local.rem_euclid(DAY) } else { local })
    })
}
