//! Columns and their types.

use std::fmt;

use arrow_schema::{DataType, TimeUnit};
use bytes::Bytes;

use crate::{Error, Result, proto};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnType {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// Meant to be UTF-8, which the server does not check.
    String,
    /// A string of at most this many characters, which the server does not check either.
    Varchar(u16),
    Binary,
    Date,
    UnixtimeMicros,
}

const PLAIN_TYPES: [(ColumnType, i32); 11] = [
    (ColumnType::Int8, 1),
    (ColumnType::Int16, 3),
    (ColumnType::Int32, 5),
    (ColumnType::Int64, 7),
    (ColumnType::String, 8),
    (ColumnType::Bool, 9),
    (ColumnType::Float, 10),
    (ColumnType::Double, 11),
    (ColumnType::Binary, 12),
    (ColumnType::UnixtimeMicros, 13),
    (ColumnType::Date, 20),
];
const DECIMAL32: i32 = 15;
const DECIMAL128: i32 = 17;
const VARCHAR: i32 = 19;

impl ColumnType {
    /// The bytes of a cell, unless they vary.
    pub fn width(self) -> Option<usize> {
        Some(match self {
            Self::Bool | Self::Int8 => 1,
            Self::Int16 => 2,
            Self::Int32 | Self::Float | Self::Date | Self::Decimal { precision: ..=9, .. } => 4,
            Self::Int64 | Self::Double | Self::UnixtimeMicros | Self::Decimal { precision: ..=18, .. } => 8,
            Self::Decimal { .. } => 16,
            Self::String | Self::Varchar(_) | Self::Binary => return None,
        })
    }

    /// The type of the arrays that a scan gives. Strings come as `Binary` in a batch where one is not UTF-8.
    pub fn arrow(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int8 => DataType::Int8,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Self::String | Self::Varchar(_) => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::UnixtimeMicros => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }

    fn encode(self) -> (i32, Option<proto::TypeAttributes>) {
        match self {
            Self::Decimal { precision, scale } => {
                let code = DECIMAL32 + i32::from(precision > 9) + i32::from(precision > 18);
                let precision = Some(precision.into());
                let scale = Some(scale.into());
                (code, Some(proto::TypeAttributes { precision, scale, length: None }))
            }
            Self::Varchar(length) => {
                (VARCHAR, Some(proto::TypeAttributes { length: Some(length.into()), ..Default::default() }))
            }
            _ => (PLAIN_TYPES.iter().find(|(plain, _)| *plain == self).map_or(0, |(_, code)| *code), None),
        }
    }

    fn decode(code: i32, attributes: &proto::TypeAttributes) -> Option<Self> {
        let decoded = match code {
            DECIMAL32..=DECIMAL128 => {
                let precision = attributes.precision().try_into().ok().filter(|digits| (1..=38).contains(digits))?;
                Self::Decimal { precision, scale: attributes.scale().try_into().ok()? }
            }
            VARCHAR => Self::Varchar(attributes.length().try_into().ok()?),
            _ => PLAIN_TYPES.iter().find(|(_, plain)| *plain == code)?.0,
        };
        (decoded.encode().0 == code).then_some(decoded)
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            Self::UnixtimeMicros => f.write_str("UNIXTIME_MICROS"),
            other => f.write_str(&format!("{other:?}").to_uppercase()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    /// Given by the server. It survives a rename, and is never used again.
    pub id: u32,
    pub name: String,
    pub column_type: ColumnType,
    pub is_key: bool,
    pub is_nullable: bool,
    /// What rows that are older than the column hold, as the bytes of a cell.
    pub read_default: Option<Bytes>,
    /// What a new row holds if it leaves the column unset.
    pub write_default: Option<Bytes>,
    pub storage: Storage,
    pub comment: String,
    pub is_immutable: bool,
    pub is_auto_incrementing: bool,
}

/// How a column is kept on disk, in the numbers of Kudu's protocol. 0 leaves each to the server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Storage {
    pub encoding: i32,
    pub compression: i32,
    pub block_size: i32,
}

impl Column {
    /// A new column, which is nullable unless it is part of the key.
    pub fn new(name: &str, column_type: ColumnType, is_key: bool) -> Self {
        Self {
            id: 0,
            name: name.into(),
            column_type,
            is_key,
            is_nullable: !is_key,
            read_default: None,
            write_default: None,
            storage: Storage::default(),
            comment: String::new(),
            is_immutable: false,
            is_auto_incrementing: false,
        }
    }

    /// Whether a new row must give it a value.
    pub fn is_required(&self) -> bool {
        !self.is_nullable && self.write_default.is_none()
    }

    pub(crate) fn decode(column: proto::ColumnSchema) -> Result<Self> {
        let attributes = column.attributes.clone().unwrap_or_default();
        let column_type = ColumnType::decode(column.data_type, &attributes).ok_or_else(|| {
            let name = &column.name;
            let code = column.data_type;
            Error::invalid(format!("column `{name}` has a type that this client lacks (number {code})"))
        })?;
        Ok(Self {
            id: column.id(),
            column_type,
            is_key: column.is_key(),
            is_nullable: column.is_nullable(),
            storage: Storage {
                encoding: column.encoding(),
                compression: column.compression(),
                block_size: column.block_size(),
            },
            comment: column.comment().into(),
            is_immutable: column.is_immutable(),
            is_auto_incrementing: column.is_auto_incrementing(),
            name: column.name,
            read_default: column.read_default,
            write_default: column.write_default,
        })
    }

    /// The column as it appears in the projection of a scan.
    pub(crate) fn projected(&self) -> proto::ColumnSchema {
        let (data_type, attributes) = self.column_type.encode();
        let is_nullable = self.is_nullable.then_some(true);
        proto::ColumnSchema { name: self.name.clone(), data_type, attributes, is_nullable, ..Default::default() }
    }

    /// The column as it appears in the schema of a write.
    pub(crate) fn written(&self) -> proto::ColumnSchema {
        proto::ColumnSchema {
            is_key: self.is_key.then_some(true),
            is_auto_incrementing: self.is_auto_incrementing.then_some(true),
            ..self.projected()
        }
    }

    /// The column as it appears in a request to create it. The server uses the one default for reads and writes.
    pub(crate) fn declared(&self, default: &Option<Bytes>) -> proto::ColumnSchema {
        proto::ColumnSchema {
            read_default: default.clone(),
            encoding: Some(self.storage.encoding),
            compression: Some(self.storage.compression),
            block_size: Some(self.storage.block_size),
            comment: Some(self.comment.clone()),
            is_immutable: self.is_immutable.then_some(true),
            ..self.written()
        }
    }

    /// The features that a master needs for it.
    pub(crate) fn features(&self) -> impl Iterator<Item = u32> {
        const IMMUTABLE: u32 = 10;
        const AUTO_INCREMENTING: u32 = 11;
        self.is_immutable.then_some(IMMUTABLE).into_iter().chain(self.is_auto_incrementing.then_some(AUTO_INCREMENTING))
    }
}

pub(crate) fn written_schema(columns: &[Column]) -> proto::Schema {
    proto::Schema { columns: columns.iter().map(Column::written).collect() }
}
