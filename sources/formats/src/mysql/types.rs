//! MySQL's column types, as Canal lists them in each message.
//!
//! Canal repeats a type as the DDL spelled it, until it reads the table's definition from the server again. So every
//! spelling of a type must give the same column.

use anabranch_api::types;
use arrow_schema::{DataType, TimeUnit};

use super::sql::{self, Token};
use crate::columns::{BinlogForm, Labels, Wire, decimal_type};

/// What a message says of one column.
pub(crate) struct Column<'a> {
    /// From `mysqlType`, such as `int(11) unsigned`.
    pub(crate) definition: &'a str,
    /// From `sqlType`: one of the constants of `java.sql.Types`.
    pub(crate) java_type: Option<i64>,
    /// From the table's `columns`.
    pub(crate) declared: Option<&'a DataType>,
    pub(crate) is_in_snapshot: bool,
}

/// `CHAR`, `VARCHAR`, `LONGVARCHAR` and `CLOB`.
const JAVA_TEXT_TYPES: [i64; 4] = [1, 12, -1, 2005];
const MAX_BINARY_LENGTH: i32 = 255;
const MAX_DECIMAL_SCALE: i32 = 30;

impl Column<'_> {
    pub(crate) fn resolve(&self) -> (DataType, Wire) {
        use DataType::*;
        let lower_case = self.definition.trim().to_ascii_lowercase();
        let name = lower_case.split(['(', ' ']).next().unwrap_or_default();
        let has_word = |wanted: &str| lower_case.split([' ', ')']).skip(1).any(|word| word == wanted);
        let arguments = lower_case.split(['(', ')']).nth(1).unwrap_or_default().split(',');
        let arguments: Vec<i32> = arguments.filter_map(|number| number.trim().parse().ok()).collect();
        let is_unsigned = has_word("unsigned") || has_word("zerofill");
        let data_type = match (name, is_unsigned, &arguments[..]) {
            ("enum", ..) => return (Utf8, self.labelled(BinlogForm::Enum)),
            ("set", ..) => return (Utf8, self.labelled(BinlogForm::Set)),
            ("tinyint" | "int1" | "bool" | "boolean", false, _) => Int8,
            ("tinyint" | "int1", ..) | ("smallint" | "int2", false, _) => Int16,
            ("smallint" | "int2" | "mediumint" | "middleint" | "int3" | "year", ..) => Int32,
            ("int" | "integer" | "int4", false, _) => Int32,
            ("int" | "integer" | "int4", ..) | ("bigint" | "int8", false, _) | ("bit", _, [2..=63]) => Int64,
            ("bit", _, [] | [1]) => Boolean,
            ("bigint" | "int8" | "bit", ..) => Decimal128(20, 0),
            ("serial", ..) => return (Decimal128(20, 0), Wire::Binlog(BinlogForm::Signed)),
            ("float" | "float4", _, [25..=53]) | ("double" | "real" | "float8", ..) => Float64,
            ("float" | "float4", ..) => Float32,
            ("decimal" | "dec" | "numeric" | "fixed", ..) => return self.decimal(&arguments),
            ("date", ..) => Date32,
            ("time", ..) => types::time(TimeUnit::Microsecond),
            // Canal writes a `timestamp` in its own time zone, and does not say which that is.
            ("datetime" | "timestamp", ..) => Timestamp(TimeUnit::Microsecond, None),
            ("binary", ..) => return self.bytes(Some(arguments.first().copied().unwrap_or(1))),
            ("char" | "character", ..) if has_word("byte") => {
                return self.bytes(Some(arguments.first().copied().unwrap_or(1)));
            }
            ("long", ..) if has_word("varbinary") => return self.bytes(None),
            ("varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob", ..)
            | ("geometry" | "point" | "linestring" | "polygon" | "geomcollection" | "geometrycollection", ..)
            | ("multipoint" | "multilinestring" | "multipolygon", ..) => return self.bytes(None),
            // Canal decodes a text only if its type is one plain word.
            ("text", _, [_]) | ("long", ..) => return self.undecoded_text(),
            _ if has_word("binary") => return self.undecoded_text(),
            _ => Utf8,
        };
        (data_type, Wire::Plain)
    }

    /// Other programs write Canal's format too, and say in `sqlType` that they send text.
    fn is_sent_as_text(&self) -> bool {
        self.java_type.is_some_and(|java_type| JAVA_TEXT_TYPES.contains(&java_type))
    }

    fn labelled(&self, form: fn(Labels) -> BinlogForm) -> Wire {
        let are_sent = self.is_in_snapshot || self.is_sent_as_text();
        let names = sql::tokens(self.definition, false).into_iter().filter_map(|token| match token {
            // MySQL drops the spaces at the end of a label.
            Token::Text(label) => Some(label.trim_end_matches(' ').to_owned()),
            _ => None,
        });
        let labels = Labels { names: names.collect(), are_sent };
        match self.declared {
            Some(declared) if *declared != DataType::Utf8 || labels.names.is_empty() => Wire::Plain,
            _ if !labels.names.is_empty() => Wire::Binlog(form(labels)),
            _ if are_sent => Wire::Plain,
            _ => Wire::Binlog(BinlogForm::Unlabelled),
        }
    }

    fn decimal(&self, arguments: &[i32]) -> (DataType, Wire) {
        let precision = arguments.first().copied().filter(|&precision| precision != 0).unwrap_or(10);
        let scale = arguments.get(1).copied().unwrap_or(0);
        let data_type = decimal_type(precision, scale);
        let is_text = *self.declared.unwrap_or(&data_type) == DataType::Utf8;
        let form = BinlogForm::Scale(scale.clamp(0, MAX_DECIMAL_SCALE) as usize);
        (data_type, if is_text { Wire::Binlog(form) } else { Wire::Plain })
    }

    fn bytes(&self, length: Option<i32>) -> (DataType, Wire) {
        let form = match self.declared {
            Some(DataType::Utf8) => Some(BinlogForm::Utf8Bytes),
            _ => length.map(|length| BinlogForm::Unpadded(length.clamp(0, MAX_BINARY_LENGTH) as usize)),
        };
        (DataType::Binary, form.map_or(Wire::Latin1, Wire::Binlog))
    }

    fn undecoded_text(&self) -> (DataType, Wire) {
        match self.declared {
            _ if self.is_sent_as_text() => (DataType::Utf8, Wire::Plain),
            Some(DataType::Binary) => (DataType::Binary, Wire::Latin1),
            _ => (DataType::Utf8, Wire::Binlog(BinlogForm::Utf8Bytes)),
        }
    }
}
