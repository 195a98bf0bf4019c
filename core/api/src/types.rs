//! Column types by their Flink SQL names, as Arrow types.

use std::sync::Arc;

use anabranch_config_schema::nearest;
use arrow_schema::{DataType, Field, Fields, IntervalUnit, Schema, TimeUnit};

/// How deep types may nest.
pub const MAX_DEPTH: usize = 32;

/// Parquet's old timestamp, as days since 1970 and nanoseconds since midnight. It has the nanoseconds of
/// `timestamp(9)` and the years of `timestamp(6)`, so no column has this type, and it is converted value by value.
pub const INT96: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

const STATED: &str = "anabranch.stated";
const DEFAULTS: &str = "anabranch.defaults";
const RAW_TEXT: &str = "anabranch.raw-text";

const NAMES: &str = "boolean, tinyint, smallint, int, bigint, float, double, decimal(p,s), string, bytes, date, \
                     time(p), timestamp(p), timestamp_ltz(p), array<t>, map<string,t> and row<name t, ...>";

/// An instant, as opposed to a wall-clock time.
pub fn instant(unit: TimeUnit) -> DataType {
    DataType::Timestamp(unit, Some("UTC".into()))
}

pub fn time(unit: TimeUnit) -> DataType {
    if precision(unit) <= 3 { DataType::Time32(unit) } else { DataType::Time64(unit) }
}

/// Inner names follow the Parquet specification, so that arrays are written as they are.
pub fn list(element: DataType) -> DataType {
    DataType::List(Arc::new(Field::new("element", element, true)))
}

/// A map with string keys, the only kind that JSON and Avro have. Other keys become their text.
pub fn map(value: DataType) -> DataType {
    let entry = DataType::Struct(map_entry(DataType::Utf8, value));
    DataType::Map(Arc::new(Field::new("key_value", entry, false)), false)
}

pub fn map_entry(key: DataType, value: DataType) -> Fields {
    Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)])
}

/// The value type of a [`map`]'s entries.
pub fn map_value(entries: &Field) -> &DataType {
    match entries.data_type() {
        DataType::Struct(fields) if fields.len() == 2 => fields[1].data_type(),
        other => other,
    }
}

pub fn row(fields: impl IntoIterator<Item = (String, DataType)>) -> DataType {
    DataType::Struct(fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect())
}

/// A string column as `Binary`, for a batch in which not every value is UTF-8.
pub fn raw_text(name: &str) -> Field {
    Field::new(name, DataType::Binary, true).with_metadata([(RAW_TEXT.to_owned(), String::new())])
}

/// The type of a field as users know it, which is `string` for [`raw_text`].
pub fn logical(field: &Field) -> &DataType {
    if field.metadata().contains_key(RAW_TEXT) { &DataType::Utf8 } else { field.data_type() }
}

/// Marks a schema as one that the source states, so that a column that it lacks has been dropped.
pub fn stated(schema: Schema) -> Schema {
    schema.with_metadata([(STATED.to_owned(), String::new())])
}

/// Notes the columns of a stated schema that have a default other than null in the source.
pub fn with_defaults(schema: &Schema, columns: &[&str]) -> Schema {
    let mut schema = schema.clone();
    schema.metadata.insert(DEFAULTS.to_owned(), columns.join("\0"));
    schema
}

/// What [`with_defaults`] has noted, under the source's names.
pub fn columns_with_defaults(schema: &Schema) -> impl Iterator<Item = &str> {
    schema.metadata().get(DEFAULTS).into_iter().flat_map(|columns| columns.split('\0'))
}

/// Whether the source has [`stated`] the schema. Otherwise its types may be guesses from the first values.
pub fn is_stated(schema: &Schema) -> bool {
    schema.metadata().contains_key(STATED)
}

/// The digits after the decimal point of a second.
pub fn precision(unit: TimeUnit) -> u32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// The name that [`parse`] reads back.
pub fn name(data_type: &DataType) -> String {
    match data_type {
        DataType::Boolean => "boolean".into(),
        DataType::Int8 => "tinyint".into(),
        DataType::Int16 => "smallint".into(),
        DataType::Int32 => "int".into(),
        DataType::Int64 => "bigint".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::Utf8 => "string".into(),
        DataType::Binary => "bytes".into(),
        DataType::Date32 => "date".into(),
        DataType::Time32(unit) | DataType::Time64(unit) => format!("time({})", precision(*unit)),
        DataType::Timestamp(unit, None) => format!("timestamp({})", precision(*unit)),
        DataType::Timestamp(unit, Some(_)) => format!("timestamp_ltz({})", precision(*unit)),
        DataType::List(element) => format!("array<{}>", name(element.data_type())),
        DataType::Map(entries, _) => format!("map<string,{}>", name(map_value(entries))),
        DataType::Struct(fields) => {
            let fields =
                fields.iter().map(|field| format!("`{}` {}", field.name().replace('`', "``"), name(field.data_type())));
            format!("row<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        // These are met only in a Parquet file.
        DataType::Decimal256(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::FixedSizeBinary(16) => "UUID".into(),
        other if *other == INT96 => "INT96 timestamp".into(),
        other => other.to_string(),
    }
}

/// Reads a Flink SQL type, in any letter case. The error is a sentence for a config diagnostic.
pub fn parse(text: &str) -> Result<DataType, String> {
    let mut parser = Parser { rest: text };
    let data_type = parser.data_type(0)?;
    match parser.rest.trim() {
        "" => Ok(data_type),
        rest => Err(format!("unexpected `{rest}` after the type")),
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn data_type(&mut self, depth: usize) -> Result<DataType, String> {
        if depth > MAX_DEPTH {
            return Err(format!("types nest at most {MAX_DEPTH} levels deep"));
        }
        let word = self.word();
        Ok(match word.to_ascii_lowercase().as_str() {
            "boolean" => DataType::Boolean,
            "tinyint" => DataType::Int8,
            "smallint" => DataType::Int16,
            "int" | "integer" => DataType::Int32,
            "bigint" => DataType::Int64,
            "float" => DataType::Float32,
            "double" => {
                self.words(&["precision"]);
                DataType::Float64
            }
            "string" | "varchar" | "char" => self.arguments().map(|_| DataType::Utf8)?,
            "bytes" | "varbinary" | "binary" => self.arguments().map(|_| DataType::Binary)?,
            "decimal" | "numeric" | "dec" => self.decimal()?,
            "date" => DataType::Date32,
            "time" => time(self.unit()?),
            "timestamp_ltz" => instant(self.unit()?),
            "timestamp" => {
                let unit = self.unit()?;
                if self.words(&["with", "local", "time", "zone"]) {
                    instant(unit)
                } else {
                    self.words(&["without", "time", "zone"]);
                    DataType::Timestamp(unit, None)
                }
            }
            "array" => {
                self.expect('<')?;
                let element = self.data_type(depth + 1)?;
                self.expect('>').map(|()| list(element))?
            }
            "map" => {
                self.expect('<')?;
                // Keys of any type are stored as their text.
                self.data_type(depth + 1)?;
                self.expect(',')?;
                let value = self.data_type(depth + 1)?;
                self.expect('>').map(|()| map(value))?
            }
            "row" => self.row(depth)?,
            _ => {
                let names = NAMES.split([' ', ',']).filter_map(|name| name.split(['(', '<']).next());
                let meant = nearest(word, names.chain(["integer", "varchar"]).filter(|name| name.len() > 2));
                let help = meant.map_or("the".into(), |meant| format!("did you mean `{meant}`? The"));
                return Err(format!("`{word}` is not a type; {help} types are {NAMES}"));
            }
        })
    }

    fn decimal(&mut self) -> Result<DataType, String> {
        let (precision, scale) = match self.arguments()?[..] {
            [] => (10, 0),
            [precision] => (precision, 0),
            [precision, scale] => (precision, scale),
            _ => return Err("a decimal takes a precision and a scale".into()),
        };
        if !(1..=38).contains(&precision) || scale > precision {
            return Err("a decimal's precision is 1 to 38, and its scale at most its precision".into());
        }
        Ok(DataType::Decimal128(precision as u8, scale as i8))
    }

    fn unit(&mut self) -> Result<TimeUnit, String> {
        match self.arguments()?[..] {
            [0..=3] => Ok(TimeUnit::Millisecond),
            [] | [4..=6] => Ok(TimeUnit::Microsecond),
            [7..=9] => Ok(TimeUnit::Nanosecond),
            _ => Err("the precision of a time is 0 to 9".into()),
        }
    }

    /// Reads the name that follows an opening backtick. Two backticks stand for one.
    fn quoted_name(&mut self) -> Result<String, String> {
        let mut name = String::new();
        loop {
            let (part, rest) = self.rest.split_once('`').ok_or("a field name lacks its closing `")?;
            name.push_str(part);
            self.rest = rest;
            let Some(rest) = rest.strip_prefix('`') else { return Ok(name) };
            name.push('`');
            self.rest = rest;
        }
    }

    fn row(&mut self, depth: usize) -> Result<DataType, String> {
        self.expect('<')?;
        let mut fields: Vec<(String, DataType)> = Vec::new();
        loop {
            let name = if self.eat('`') { self.quoted_name()? } else { self.word().to_owned() };
            if name.is_empty() || fields.iter().any(|(other, _)| *other == name) {
                return Err("each field of a row needs a name of its own, as in row<a int, b string>".into());
            }
            self.eat(':');
            fields.push((name, self.data_type(depth + 1)?));
            if !self.eat(',') {
                return self.expect('>').map(|()| row(fields));
            }
        }
    }

    fn arguments(&mut self) -> Result<Vec<u32>, String> {
        let mut numbers = Vec::new();
        if self.eat('(') {
            while numbers.is_empty() || self.eat(',') {
                let word = self.word();
                numbers.push(word.parse().map_err(|_| format!("expected a number, found `{word}`"))?);
            }
            self.expect(')')?;
        }
        Ok(numbers)
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let (word, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
        self.rest = rest;
        word
    }

    /// Consumes all of `words` or none.
    fn words(&mut self, words: &[&str]) -> bool {
        let before = self.rest;
        let found = words.iter().all(|word| self.word().eq_ignore_ascii_case(word));
        if !found {
            self.rest = before;
        }
        found
    }

    fn eat(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<(), String> {
        if self.eat(symbol) { Ok(()) } else { Err(format!("the type lacks a `{symbol}`")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flink_spellings_have_one_name_that_reads_back() {
        for (text, expected) in [
            ("DECIMAL( 12 , 2 )", "decimal(12,2)"),
            ("varchar(20)", "string"),
            ("double precision", "double"),
            ("timestamp", "timestamp(6)"),
            ("row<`a``b` int>", "row<`a``b` int>"),
            ("map<int, double>", "map<string,double>"),
            ("TIMESTAMP(3) WITH LOCAL TIME ZONE", "timestamp_ltz(3)"),
            ("row<a int, `b c` map<string, array<bytes>>>", "row<`a` int, `b c` map<string,array<bytes>>>"),
        ] {
            let parsed = parse(text).unwrap();
            assert_eq!(name(&parsed), expected);
            assert_eq!(parse(expected).unwrap(), parsed);
        }
    }

    #[test]
    fn bad_types_are_explained() {
        for (text, expected) in [
            ("long", "`long` is not a type"),
            ("decimel(9,2)", "did you mean `decimal`?"),
            ("decimal(39,2)", "1 to 38"),
            ("array<int", "lacks a `>`"),
            ("int x", "unexpected `x`"),
            ("row<a int, a int>", "a name of its own"),
            (&"array<".repeat(10_000), "at most 32 levels"),
        ] {
            assert!(parse(text).unwrap_err().contains(expected), "{text}");
        }
    }
}
