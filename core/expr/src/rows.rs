//! Steps that work out a column value by value, for what Arrow has no kernel, or none that can fail a single row.

use std::sync::Arc;

use anabranch_api::Result;
use arrow_array::builder::GenericByteBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, PrimitiveArray, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, TimeUnit};

use crate::plan::{Batch, Plan, check_size};
use crate::{Failure, calendar};

/// Why a row has no value. With `?`, a null argument gives a null result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Null,
    /// The cause is static, so that it cannot show a value.
    Fail(&'static str),
}

pub(crate) type Row<T> = Result<T, Stop>;

pub(crate) const OUT_OF_RANGE: Stop = Stop::Fail("the value is out of range");

/// Reads the values of one column, whatever their width.
pub(crate) struct Reader<'a> {
    values: Values<'a>,
    nulls: Option<NullBuffer>,
    is_constant: bool,
    tick: i128,
}

enum Values<'a> {
    Boolean(&'a BooleanBuffer),
    I8(&'a [i8]),
    I16(&'a [i16]),
    I32(&'a [i32]),
    I64(&'a [i64]),
    I128(&'a [i128]),
    F32(&'a [f32]),
    F64(&'a [f64]),
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
    Other,
}

/// Binding has checked the types, so this is never met.
const WRONG_TYPE: Stop = Stop::Fail("internal error: an argument has the wrong type");

impl<'a> Reader<'a> {
    pub(crate) fn new(array: &'a ArrayRef, is_constant: bool) -> Self {
        fn of<T: ArrowPrimitiveType>(array: &ArrayRef) -> &[T::Native] {
            array.as_primitive::<T>().values()
        }
        let values = match array.data_type() {
            DataType::Boolean => Values::Boolean(array.as_boolean().values()),
            DataType::Int8 => Values::I8(of::<Int8Type>(array)),
            DataType::Int16 => Values::I16(of::<Int16Type>(array)),
            DataType::Int32 => Values::I32(of::<Int32Type>(array)),
            DataType::Int64 => Values::I64(of::<Int64Type>(array)),
            DataType::Decimal128(..) => Values::I128(of::<Decimal128Type>(array)),
            DataType::Float32 => Values::F32(of::<Float32Type>(array)),
            DataType::Float64 => Values::F64(of::<Float64Type>(array)),
            DataType::Date32 => Values::I32(of::<Date32Type>(array)),
            DataType::Time32(TimeUnit::Second) => Values::I32(of::<Time32SecondType>(array)),
            DataType::Time32(_) => Values::I32(of::<Time32MillisecondType>(array)),
            DataType::Time64(TimeUnit::Microsecond) => Values::I64(of::<Time64MicrosecondType>(array)),
            DataType::Time64(_) => Values::I64(of::<Time64NanosecondType>(array)),
            DataType::Timestamp(TimeUnit::Second, _) => Values::I64(of::<TimestampSecondType>(array)),
            DataType::Timestamp(TimeUnit::Millisecond, _) => Values::I64(of::<TimestampMillisecondType>(array)),
            DataType::Timestamp(TimeUnit::Microsecond, _) => Values::I64(of::<TimestampMicrosecondType>(array)),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => Values::I64(of::<TimestampNanosecondType>(array)),
            DataType::Utf8 => Values::Text(array.as_string()),
            DataType::Binary => Values::Bytes(array.as_binary()),
            _ => Values::Other,
        };
        Self { values, nulls: array.logical_nulls(), is_constant, tick: calendar::tick(array.data_type()) }
    }

    /// Where a row's value is, unless it is null.
    pub(crate) fn index(&self, row: usize) -> Row<usize> {
        let index = if self.is_constant { 0 } else { row };
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(index)) { Err(Stop::Null) } else { Ok(index) }
    }

    /// The stored integer of a boolean, an integer, a decimal, a date or a time.
    pub(crate) fn exact(&self, row: usize) -> Row<i128> {
        let index = self.index(row)?;
        Ok(match self.values {
            Values::Boolean(values) => values.value(index).into(),
            Values::I8(values) => values[index].into(),
            Values::I16(values) => values[index].into(),
            Values::I32(values) => values[index].into(),
            Values::I64(values) => values[index].into(),
            Values::I128(values) => values[index],
            _ => return Err(WRONG_TYPE),
        })
    }

    pub(crate) fn float(&self, row: usize) -> Row<f64> {
        let index = self.index(row)?;
        match self.values {
            Values::F32(values) => Ok(values[index].into()),
            Values::F64(values) => Ok(values[index]),
            _ => Err(WRONG_TYPE),
        }
    }

    pub(crate) fn text(&self, row: usize) -> Row<&'a str> {
        let index = self.index(row)?;
        if let Values::Text(values) = self.values { Ok(values.value(index)) } else { Err(WRONG_TYPE) }
    }

    /// Bytes, or the UTF-8 of a string.
    pub(crate) fn bytes(&self, row: usize) -> Row<&'a [u8]> {
        match self.values {
            Values::Bytes(values) => Ok(values.value(self.index(row)?)),
            _ => self.text(row).map(str::as_bytes),
        }
    }
}

/// The arguments of a call in one row, by their position.
pub(crate) struct Args<'a> {
    readers: &'a [Reader<'a>],
    row: usize,
}

impl<'a> Args<'a> {
    pub(crate) fn new(readers: &'a [Reader<'a>], row: usize) -> Self {
        Self { readers, row }
    }

    pub(crate) fn count(&self) -> usize {
        self.readers.len()
    }

    pub(crate) fn exact(&self, position: usize) -> Row<i128> {
        self.readers[position].exact(self.row)
    }

    /// An argument that the call may lack.
    pub(crate) fn optional_exact(&self, position: usize) -> Row<Option<i128>> {
        self.readers.get(position).map(|reader| reader.exact(self.row)).transpose()
    }

    /// A date or time, in nanoseconds since 1970 or since midnight.
    pub(crate) fn nanos(&self, position: usize) -> Row<i128> {
        Ok(self.exact(position)? * self.readers[position].tick)
    }

    pub(crate) fn float(&self, position: usize) -> Row<f64> {
        self.readers[position].float(self.row)
    }

    pub(crate) fn text(&self, position: usize) -> Row<&'a str> {
        self.readers[position].text(self.row)
    }

    pub(crate) fn bytes(&self, position: usize) -> Row<&'a [u8]> {
        self.readers[position].bytes(self.row)
    }
}

type Formula<T> = Box<dyn Fn(&Args) -> Row<T> + Send + Sync>;
type Writer<T> = Box<dyn Fn(&Args, &mut T) -> Row<()> + Send + Sync>;

/// How a value comes from the arguments, by the kind of its type.
pub(crate) enum Rule {
    Boolean(Formula<bool>),
    /// The stored integer. One that the type cannot hold fails.
    Exact(Formula<i128>),
    Float(Formula<f64>),
    /// Writes into an empty buffer.
    Text(Writer<String>),
    Bytes(Writer<Vec<u8>>),
}

pub(crate) struct RowStep {
    /// What a failure calls the operation.
    pub name: String,
    pub args: Vec<Plan>,
    pub data_type: DataType,
    pub rule: Rule,
    /// Gives null in place of a failure of its own.
    pub is_lenient: bool,
}

impl RowStep {
    pub(crate) fn run(&self, batch: &mut Batch, active: &BooleanBuffer) -> Result<ArrayRef> {
        let columns = self.args.iter().map(|arg| arg.evaluate(batch, active)).collect::<Result<Vec<_>>>()?;
        let readers: Vec<_> = columns.iter().map(|column| column.reader()).collect();
        let mut walk = Walk { step: self, readers: &readers, active, failures: &mut batch.failures, cause: None };
        walk.column(batch.rows)
    }
}

struct Walk<'a> {
    step: &'a RowStep,
    readers: &'a [Reader<'a>],
    active: &'a BooleanBuffer,
    failures: &'a mut Vec<Failure>,
    /// The last cause and its message, which rows share.
    cause: Option<(&'static str, Arc<str>)>,
}

impl Walk<'_> {
    fn column(&mut self, rows: usize) -> Result<ArrayRef> {
        let data_type = &self.step.data_type;
        Ok(match &self.step.rule {
            Rule::Boolean(rule) => Arc::new((0..rows).map(|row| self.value(row, rule)).collect::<BooleanArray>()),
            Rule::Exact(rule) => {
                let (least, most) = exact_range(data_type);
                let check = |value| if (least..=most).contains(&value) { Ok(value) } else { Err(OUT_OF_RANGE) };
                let values: Vec<_> = (0..rows).map(|row| self.value(row, |args| check(rule(args)?))).collect();
                exact_array(data_type, &values)
            }
            Rule::Float(rule) if *data_type == DataType::Float32 => {
                let narrow = |value: f64| match value as f32 {
                    narrow if narrow.is_infinite() && value.is_finite() => Err(OUT_OF_RANGE),
                    narrow => Ok(narrow),
                };
                let values = (0..rows).map(|row| self.value(row, |args| narrow(rule(args)?)));
                Arc::new(values.collect::<PrimitiveArray<Float32Type>>())
            }
            Rule::Float(rule) => {
                Arc::new((0..rows).map(|row| self.value(row, rule)).collect::<PrimitiveArray<Float64Type>>())
            }
            Rule::Text(rule) => self.written::<Utf8Type, _>(rows, rule, String::clear)?,
            Rule::Bytes(rule) => self.written::<BinaryType, _>(rows, rule, Vec::clear)?,
        })
    }

    /// A column of text or bytes. All rows share one buffer, so that none allocates.
    fn written<T, B>(&mut self, rows: usize, rule: &Writer<B>, clear: impl Fn(&mut B)) -> Result<ArrayRef>
    where
        T: ByteArrayType,
        B: Default + AsRef<T::Native> + AsRef<[u8]>,
    {
        let mut column = GenericByteBuilder::<T>::with_capacity(rows, rows * 16);
        let mut buffer = B::default();
        for row in 0..rows {
            clear(&mut buffer);
            let written = self.value(row, |args| rule(args, &mut buffer));
            check_size(column.values_slice().len() + AsRef::<[u8]>::as_ref(&buffer).len())?;
            column.append_option(written.map(|()| &buffer));
        }
        Ok(Arc::new(column.finish()))
    }

    fn value<T>(&mut self, row: usize, rule: impl FnOnce(&Args) -> Row<T>) -> Option<T> {
        if !self.active.value(row) {
            return None;
        }
        let outcome = rule(&Args::new(self.readers, row));
        if let Err(Stop::Fail(why)) = outcome {
            self.fail(row, why);
        }
        outcome.ok()
    }

    fn fail(&mut self, row: usize, why: &'static str) {
        if self.step.is_lenient {
            return;
        }
        let last = self.cause.take().filter(|(last, _)| *last == why);
        let cause = last.map_or_else(|| format!("{}: {why}", self.step.name).into(), |(_, cause)| cause);
        self.failures.push(Failure { row, cause: Arc::clone(&cause) });
        self.cause = Some((why, cause));
    }
}

/// The least and the greatest stored integer of a type.
fn exact_range(data_type: &DataType) -> (i128, i128) {
    if let DataType::Decimal128(precision, _) = data_type {
        let most = 10_i128.pow(u32::from(*precision)) - 1;
        return (-most, most);
    }
    let bits = 8 * data_type.primitive_width().unwrap_or(8);
    (-(1 << (bits - 1)), (1 << (bits - 1)) - 1)
}

/// The values are within [`exact_range`].
pub(crate) fn exact_array(data_type: &DataType, values: &[Option<i128>]) -> ArrayRef {
    fn of<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(data_type: &DataType, values: &[Option<i128>]) -> ArrayRef {
        let stored = values.iter().map(|value| value.and_then(|value| value.try_into().ok()).unwrap_or_default());
        let nulls = NullBuffer::new(BooleanBuffer::collect_bool(values.len(), |row| values[row].is_some()));
        let nulls = (nulls.null_count() > 0).then_some(nulls);
        Arc::new(PrimitiveArray::<T>::new(stored.collect(), nulls).with_data_type(data_type.clone()))
    }
    let build = match data_type {
        DataType::Int8 => of::<Int8Type>,
        DataType::Int16 => of::<Int16Type>,
        DataType::Int32 => of::<Int32Type>,
        DataType::Decimal128(..) => of::<Decimal128Type>,
        DataType::Date32 => of::<Date32Type>,
        DataType::Time32(TimeUnit::Second) => of::<Time32SecondType>,
        DataType::Time32(_) => of::<Time32MillisecondType>,
        DataType::Time64(TimeUnit::Microsecond) => of::<Time64MicrosecondType>,
        DataType::Time64(_) => of::<Time64NanosecondType>,
        DataType::Timestamp(TimeUnit::Second, _) => of::<TimestampSecondType>,
        DataType::Timestamp(TimeUnit::Millisecond, _) => of::<TimestampMillisecondType>,
        DataType::Timestamp(TimeUnit::Microsecond, _) => of::<TimestampMicrosecondType>,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => of::<TimestampNanosecondType>,
        _ => of::<Int64Type>,
    };
    build(data_type, values)
}
