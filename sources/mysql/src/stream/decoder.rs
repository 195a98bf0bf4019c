//! Turns the rows of the binlog into the values that a snapshot gives for them.

use std::{borrow::Cow, fmt::Display, io::Write, sync::Arc};

use anabranch_api::{Error, Result, TableSpec};
use anabranch_client_mysql::{
    self as mysql,
    binlog::{
        self, BINARY_COLLATION, Cell, ColumnType, DateTime, Image, RowsEvent, RowsKind, TableMap, Time, write_json,
    },
};
use anabranch_database::{Column, Layout, RowKind, Rows, Value, text::days_since_1970};
use arrow_schema::DataType;
use jiff::{Timestamp, tz::Offset};

use crate::{
    charset::{Charset, Collations},
    hidden::Hidden,
    server::Server,
    values::{self, Described, NO_DATE, zero_date},
};

const MICROS_PER_DAY: i64 = 86_400_000_000;
const UNREADABLE: &str = "its bytes in the binlog are no value of its type";

pub(super) struct Decoder {
    pub(super) layout: Arc<Layout>,
    /// One for each of the layout's columns.
    forms: Vec<Form>,
}

/// What a column's values need beside their type.
enum Form {
    Plain,
    Text(Arc<Charset>),
    /// Bytes, which are filled up to this length with zeros.
    Padded(usize),
    /// These two have their labels in UTF-8.
    Enum(Vec<Vec<u8>>),
    Set(Vec<Vec<u8>>),
    /// MySQL's text for a date.
    DateText,
    /// The same with a time, which has this many digits after the second.
    DateTimeText(usize),
}

impl Form {
    async fn new(server: &Server, collations: &Collations, logged: &binlog::Column, column: &Column) -> Result<Self> {
        use ColumnType::*;
        let unreadable = || Error::failed(format!("the character set of column `{}` cannot be read", column.name));
        let charset = async || collations.charset(server, logged.collation).await?.ok_or_else(unreadable);
        let labels = |charset: Arc<Charset>| {
            let decode = |label: &Vec<u8>| Some(charset.decode(label, &mut Vec::new())?.to_vec());
            logged.labels.iter().map(decode).collect::<Option<_>>().ok_or_else(unreadable)
        };
        Ok(match (logged.column_type, &column.data_type) {
            (Fixed { .. } | Variable { .. }, DataType::Utf8) => Self::Text(charset().await?),
            (Fixed { max_bytes }, _) => Self::Padded(max_bytes.into()),
            (Enum { .. }, _) => Self::Enum(labels(charset().await?)?),
            (Set { .. }, _) => Self::Set(labels(charset().await?)?),
            (Date, DataType::Utf8) => Self::DateText,
            (DateTime { digits } | Timestamp { digits }, DataType::Utf8) => Self::DateTimeText(digits.into()),
            _ => Self::Plain,
        })
    }
}

impl Decoder {
    pub(super) async fn new(
        server: &Server,
        collations: &Collations,
        spec: &Arc<TableSpec>,
        hidden: &Hidden,
        map: &TableMap,
    ) -> Result<Self> {
        hidden.check(spec, map.columns.iter().map(|column| &column.name))?;
        let described = Vec::from_iter(map.columns.iter().map(|column| Described {
            name: &column.name,
            column_type: column.column_type,
            is_unsigned: column.is_unsigned,
            is_binary: column.collation == BINARY_COLLATION,
        }));
        let layout = Layout::new(spec, &server.table_of(spec), &values::typed(spec, &described), true)?;
        let mut forms = Vec::new();
        for column in &layout.columns {
            forms.push(Form::new(server, collations, &map.columns[column.source_index], column).await?);
        }
        Ok(Self { layout: Arc::new(layout), forms })
    }

    /// `map` is the one that the decoder was made for.
    pub(super) fn decode(
        &self,
        map: &TableMap,
        event: RowsEvent<'_>,
        time_ms: i64,
        rows: &mut Rows,
    ) -> mysql::Result<()> {
        let (mut images, mut first, mut second) = (event.images, Image::default(), Image::default());
        let mut buffer = Vec::new();
        let mut push = |image: &Image<'_>, kind| {
            self.push(map, image, rows, &mut buffer);
            rows.end_row(kind, time_ms);
        };
        while !images.is_empty() {
            first.read(map, &mut images)?;
            match event.kind {
                RowsKind::Insert => push(&first, RowKind::Insert),
                RowsKind::Delete => push(&first, RowKind::Delete),
                RowsKind::Update => {
                    second.read(map, &mut images)?;
                    push(&second, RowKind::Update);
                    let mut key = self.layout.columns.iter().filter(|column| column.is_key);
                    if key.any(|column| first.stored(column.source_index) != second.stored(column.source_index)) {
                        push(&first, RowKind::DeleteOfFormerKey);
                    }
                }
            }
        }
        Ok(())
    }

    fn push(&self, map: &TableMap, image: &Image<'_>, rows: &mut Rows, buffer: &mut Vec<u8>) {
        for (index, (column, form)) in self.layout.columns.iter().zip(&self.forms).enumerate() {
            let cell = image.cell(map, column.source_index).ok_or(UNREADABLE);
            match cell.and_then(|cell| value(cell, column, form, buffer)) {
                Ok(value) => rows.push(index, &value),
                Err(cause) => rows.refuse(index, cause),
            }
        }
    }
}

/// The value may lie in `buffer`.
#[inline]
fn value<'a>(
    cell: Cell<'a>,
    column: &Column,
    form: &'a Form,
    buffer: &'a mut Vec<u8>,
) -> Result<Value<'a>, &'static str> {
    buffer.clear();
    let bytes = |bytes: &'a [u8]| Value::Bytes(Cow::Borrowed(bytes));
    Ok(match (cell, form) {
        (Cell::Null, _) => Value::Null,
        (Cell::Signed(value), _) => Value::Integer(value),
        (Cell::Float(value), _) => Value::Float(value),
        (Cell::Time(time), _) => Value::Integer(time.micros),
        // The number zero stands for a value that was no label.
        (Cell::Unsigned(0), Form::Enum(_)) => bytes(b""),
        (Cell::Unsigned(number), Form::Enum(labels)) => bytes(labels.get(number as usize - 1).ok_or(UNREADABLE)?),
        (Cell::Unsigned(members), Form::Set(labels)) => {
            for (_, label) in (0..u64::BITS).zip(labels).filter(|(bit, _)| members >> bit & 1 == 1) {
                buffer.extend((!buffer.is_empty()).then_some(b','));
                buffer.extend(label);
            }
            bytes(buffer)
        }
        (Cell::Unsigned(value), _) => match column.data_type {
            DataType::Boolean => Value::Boolean(value != 0),
            DataType::Decimal128(..) => Value::Decimal(value.into()),
            _ => Value::Integer(value.cast_signed()),
        },
        (Cell::Decimal(decimal), _) if column.data_type == DataType::Utf8 => bytes(printed(decimal, 0, buffer)?),
        (Cell::Decimal(decimal), _) => Value::Decimal(decimal.unscaled().ok_or(UNREADABLE)?),
        (Cell::DateTime(moment), Form::DateText) => bytes(printed(moment.date(), 10, buffer)?),
        (Cell::DateTime(moment), Form::DateTimeText(digits)) => bytes(printed(moment, *digits, buffer)?),
        (Cell::Timestamp(micros), Form::DateTimeText(digits)) => bytes(printed(in_utc(micros)?, *digits, buffer)?),
        (Cell::DateTime(DateTime { month: 0, .. } | DateTime { day: 0, .. }) | Cell::Timestamp(0), _) => {
            zero_date(column)?
        }
        (Cell::DateTime(DateTime { year, month, day, time }), _) => {
            let days = days_since_1970(year.into(), month.into(), day.into()).ok_or(NO_DATE)?;
            Value::Integer(if column.data_type == DataType::Date32 {
                days
            } else {
                days * MICROS_PER_DAY + time.micros
            })
        }
        (Cell::Timestamp(micros), _) => Value::Integer(micros),
        (Cell::Bytes(text), Form::Text(charset)) => {
            bytes(charset.decode(text, buffer).ok_or("the string has bytes that its character set does not")?)
        }
        (Cell::Bytes(stored), Form::Padded(len)) if stored.len() < *len => {
            buffer.extend(stored);
            buffer.resize(*len, 0);
            bytes(buffer)
        }
        (Cell::Bytes(stored), _) => bytes(stored),
        (Cell::Json(stored), _) => {
            write_json(stored, buffer).ok_or(UNREADABLE)?;
            bytes(buffer)
        }
    })
}

fn printed(value: impl Display, precision: usize, buffer: &mut Vec<u8>) -> Result<&[u8], &'static str> {
    write!(buffer, "{value:.precision$}").map_err(|_| UNREADABLE)?;
    Ok(buffer)
}

fn in_utc(micros: i64) -> Result<DateTime, &'static str> {
    if micros == 0 {
        return Ok(DateTime::default());
    }
    let date = Offset::UTC.to_datetime(Timestamp::from_microsecond(micros).map_err(|_| UNREADABLE)?);
    let time = Time { micros: micros % MICROS_PER_DAY };
    Ok(DateTime { year: date.year() as u16, month: date.month() as u8, day: date.day() as u8, time })
}
