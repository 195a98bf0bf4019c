//! Writes the SQL by which the server compares and sorts keys.
//!
//! A [`Key`] has what the server sent for each column, in hexadecimal. It may have only the first columns.

use anabranch_api::{Error, Result};
use anabranch_client_mysql::{Row, binlog::ColumnType, hex_literal, quote_identifier};
use anabranch_database::{Key, KeyInterval, list};

use super::expression;
use crate::{
    catalog::{Column, Table},
    charset::is_utf8,
};

/// An enum with more labels is compared by number, for which the server reads its index from the start.
const MAX_LISTED_LABELS: usize = 1000;

pub(super) struct Order(Vec<Part>);

struct Part {
    quoted: String,
    /// What gives a value from which the column's own can be told exactly, and its place in a chunk's rows.
    expression: String,
    place: usize,
    literal: Literal,
}

enum Literal {
    Integer,
    Number,
    Float,
    /// The number of an enum's label. It has no more than this many.
    Label {
        count: usize,
    },
    /// Text in this character set, which takes the column's collation.
    Text(String),
}

impl Part {
    fn new(column: &Column, selected: &mut Vec<String>) -> Self {
        use ColumnType::*;
        let quoted = quote_identifier(&column.name);
        let count = column.definition.split(',').count();
        let (literal, expression) = match column.column_type {
            Integer { .. } => (Literal::Integer, expression(column)),
            Decimal { .. } | Bit { .. } | Year => (Literal::Number, expression(column)),
            Float | Double => (Literal::Float, expression(column)),
            Enum { .. } if count <= MAX_LISTED_LABELS => (Literal::Label { count }, format!("{quoted} + 0")),
            Enum { .. } | Set { .. } => (Literal::Number, format!("{quoted} + 0")),
            Date | Time { .. } | DateTime { .. } | Timestamp { .. } => {
                (Literal::Text("utf8mb4".into()), quoted.clone())
            }
            _ if column.charset.is_empty() => (Literal::Text("binary".into()), quoted.clone()),
            _ if is_utf8(&column.charset) => (Literal::Text(column.charset.clone()), quoted.clone()),
            // Two of its codes may become the same character in UTF-8.
            _ => (Literal::Text(column.charset.clone()), format!("CAST({quoted} AS BINARY)")),
        };
        let place = selected.iter().position(|other| *other == expression).unwrap_or_else(|| {
            selected.push(expression.clone());
            selected.len() - 1
        });
        Self { quoted, expression, place, literal }
    }

    /// Returns `None` if the value is none of the column's, as in a damaged position.
    fn comparison(&self, operator: &str, value: &str) -> Option<String> {
        let bytes = hex::decode(value).ok()?;
        let number = || str::from_utf8(&bytes).ok().filter(|text| text.parse::<f64>().is_ok_and(f64::is_finite));
        let literal = match &self.literal {
            Literal::Integer | Literal::Number => number()?.to_owned(),
            Literal::Float => format!("{:e}", number()?.parse::<f64>().ok()?),
            Literal::Text(charset) if charset.chars().all(char::is_alphanumeric) => {
                format!("_{charset} {}", hex_literal(&bytes))
            }
            Literal::Text(_) => return None,
            // The server finds an enum's values in an index only by equality.
            Literal::Label { count } => {
                let bound: usize = number()?.parse().ok()?;
                let holds = |label: &usize| operator.contains(['<', '=', '>'][(label.cmp(&bound) as i8 + 1) as usize]);
                return Some(format!("{} IN ({})", self.quoted, list((0..=*count).filter(holds))));
            }
        };
        Some(format!("{} {operator} {literal}", self.quoted))
    }
}

impl Order {
    /// Adds to `selected` what the keys need.
    pub(super) fn new(table: &Table, selected: &mut Vec<String>) -> Self {
        let names = table.order.iter().flat_map(|index| &index.columns);
        let columns = names.filter_map(|name| table.columns.iter().find(|column| column.name == *name));
        Self(columns.map(|column| Part::new(column, selected)).collect())
    }

    pub(super) fn selected(&self) -> String {
        list(self.0.iter().map(|part| &part.expression))
    }

    pub(super) fn sorting(&self, direction: &str) -> String {
        list(self.0.iter().map(|part| format!("{} {direction}", part.quoted)))
    }

    pub(super) fn key_of(&self, row: Row<'_>) -> Key {
        self.0.iter().map(|part| hex::encode(row.values().nth(part.place).flatten().unwrap_or_default())).collect()
    }

    pub(super) fn condition(&self, interval: &KeyInterval) -> Result<String> {
        let mut conditions = vec!["TRUE".to_owned()];
        for (key, operators) in [(&interval.after, [">", ">"]), (&interval.until, ["<", "<="])] {
            if let Some(key) = key {
                let damaged = || Error::failed("the snapshot's position has a key that the table cannot have");
                conditions.push(self.beyond(key, operators).ok_or_else(damaged)?);
            }
        }
        Ok(conditions.join(" AND "))
    }

    /// It is spelled out column by column, since the server reads no range of an index for `(a, b) > (1, 2)`.
    fn beyond(&self, key: &Key, [operator, last_operator]: [&str; 2]) -> Option<String> {
        let mut parts = self.0.iter().zip(key).rev();
        let (last, value) = parts.next()?;
        parts.try_fold(last.comparison(last_operator, value)?, |rest, (part, value)| {
            Some(format!("({} OR ({} AND {rest}))", part.comparison(operator, value)?, part.comparison("=", value)?))
        })
    }

    /// Divides the values of the first column into `count` parts, if they are integers and enough. It gives the end of
    /// each part but the last.
    pub(super) fn even_steps(&self, first: &Key, last: &Key, count: usize) -> Option<Vec<Key>> {
        self.0.first().filter(|part| matches!(part.literal, Literal::Integer))?;
        let integer = |key: &Key| String::from_utf8(hex::decode(key.first()?).ok()?).ok()?.parse::<i128>().ok();
        let (first, count) = (integer(first)?, count as i128);
        let step = Some((integer(last)? - first) / count).filter(|step| *step > 0)?;
        Some((1..count).map(|index| vec![hex::encode((first + index * step).to_string())]).collect())
    }
}
