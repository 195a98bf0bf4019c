//! A table's columns, the invisible ones among them.

use anabranch_api::{Error, Result};
use anabranch_client_mysql::binlog::ColumnType;
use anabranch_database::TableName;

use crate::{server::Server, values::Described};

#[derive(PartialEq)]
pub(crate) struct Column {
    pub(crate) name: String,
    /// The lengths in it that only the binlog needs are made up.
    pub(crate) column_type: ColumnType,
    /// As in `CREATE TABLE`, such as `int(5) unsigned zerofill`.
    pub(crate) definition: String,
    /// These two are empty unless it is text.
    pub(crate) charset: String,
    pub(crate) collation: String,
}

impl Column {
    pub(super) async fn load(server: &Server, table: &TableName, condition: &str) -> Result<Vec<Self>> {
        let sql = format!(
            "SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, NUMERIC_PRECISION, NUMERIC_SCALE, CHARACTER_SET_NAME, COLLATION_NAME
            FROM information_schema.COLUMNS WHERE {condition} ORDER BY ORDINAL_POSITION"
        );
        let column = |[name, kind, definition, precision, scale, charset, collation]: [String; 7]| {
            let [precision, scale] = [precision, scale].map(|number| number.parse().unwrap_or(0));
            let unknown = || Error::failed(format!("column `{name}` of `{table}` has the unknown type {kind}"));
            let column_type = column_type(&kind, precision, scale).ok_or_else(unknown)?;
            Ok(Self { name, column_type, definition, charset, collation })
        };
        server.select(&sql).await?.into_iter().map(column).collect()
    }

    pub(crate) fn described(&self) -> Described<'_> {
        let is_unsigned = self.definition.contains(" unsigned");
        Described { name: &self.name, column_type: self.column_type, is_unsigned, is_binary: self.charset.is_empty() }
    }
}

fn column_type(name: &str, precision: u8, scale: u8) -> Option<ColumnType> {
    use ColumnType::*;
    Some(match name {
        "tinyint" => Integer { bytes: 1 },
        "smallint" => Integer { bytes: 2 },
        "mediumint" => Integer { bytes: 3 },
        "int" => Integer { bytes: 4 },
        "bigint" => Integer { bytes: 8 },
        "year" => Year,
        "float" => Float,
        "double" => Double,
        "decimal" => Decimal { precision, scale },
        "bit" => Bit { bits: precision },
        "date" => Date,
        "time" => Time { digits: 6 },
        "datetime" => DateTime { digits: 6 },
        "timestamp" => Timestamp { digits: 6 },
        "enum" => Enum { bytes: 2 },
        "set" => Set { bytes: 8 },
        "json" => Json { length_bytes: 4 },
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => Variable { length_bytes: 4 },
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Variable { length_bytes: 4 },
        "geometry" | "point" | "linestring" | "polygon" | "geomcollection" | "vector" => Opaque { length_bytes: 4 },
        "multipoint" | "multilinestring" | "multipolygon" => Opaque { length_bytes: 4 },
        _ => return None,
    })
}
