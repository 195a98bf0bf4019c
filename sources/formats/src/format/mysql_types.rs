//! MySQL's column types, as Canal lists them in each message.

use anabranch_core::types;
use arrow_schema::{DataType, TimeUnit};

use crate::{
    columns::{Node, Wire, decimal_type},
    fault::Fault,
    json::{each_field, text},
};

/// The row that an object such as `{"id": "int(11)"}` describes.
pub(super) fn row(object: &[u8]) -> Result<Node, Fault> {
    let mut fields = Vec::new();
    each_field(object, |name, definition| {
        let resolved = Some(column_type(&text(Some(definition)).to_ascii_lowercase()));
        fields.push(Node { field: name.into_owned(), resolved, ..Node::default() });
    })?;
    Ok(Node { fields, ..Node::default() })
}

fn column_type(definition: &str) -> (DataType, Wire) {
    use DataType::*;
    let name = definition.split(['(', ' ']).next().unwrap_or_default();
    let arguments = definition.split(['(', ')']).nth(1).unwrap_or_default().split(',');
    let arguments: Vec<i32> = arguments.filter_map(|number| number.trim().parse().ok()).collect();
    let is_unsigned = definition.contains("unsigned");
    let data_type = match (name, is_unsigned, &arguments[..]) {
        ("tinyint", false, _) => Int8,
        ("tinyint", ..) | ("smallint", false, _) => Int16,
        ("smallint" | "mediumint" | "year", ..) | ("int" | "integer", false, _) => Int32,
        ("int" | "integer", ..) | ("bigint", false, _) | ("bit", _, [2..=63]) => Int64,
        ("bit", _, [1]) => Boolean,
        ("bigint" | "bit", ..) => Decimal128(20, 0),
        ("float", ..) => Float32,
        ("double" | "real", ..) => Float64,
        ("decimal" | "numeric", _, &[precision]) => decimal_type(precision, 0),
        ("decimal" | "numeric", _, &[precision, scale]) => decimal_type(precision, scale),
        ("date", ..) => Date32,
        ("time", ..) => types::time(TimeUnit::Microsecond),
        // Canal writes a `timestamp` in its own time zone, and does not say which that is.
        ("datetime" | "timestamp", ..) => Timestamp(TimeUnit::Microsecond, None),
        ("binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob", ..)
        | ("geometry" | "point" | "linestring" | "polygon" | "geomcollection" | "geometrycollection", ..)
        | ("multipoint" | "multilinestring" | "multipolygon", ..) => return (Binary, Wire::Latin1),
        _ => Utf8,
    };
    (data_type, Wire::Plain)
}
