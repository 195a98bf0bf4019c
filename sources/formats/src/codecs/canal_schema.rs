//! The columns of a Canal message: those in `mysqlType`, and any other that its rows have.

use anabranch_api::TableSpec;
use jiter::Peek;

use crate::{
    Format, Message,
    columns::{Layout, MAX_COLUMNS, Node, is_wanted, respelled_key},
    decoder::Pass,
    fault::Fault,
    json::{self, field},
    mysql,
    value::Record,
};

/// Follows `mysqlType` in the id of a snapshot's schema. It needs its own id, since it has the labels of enums where
/// the binlog has their numbers.
const SNAPSHOT: &[u8] = b"snapshot";

pub(super) struct Schema<'a> {
    /// The JSON of `mysqlType`, such as `{"id": "int(11)"}`.
    pub(super) types: &'a [u8],
    pub(super) is_snapshot: bool,
    /// The whole message.
    pub(super) value: &'a [u8],
}

impl Schema<'_> {
    /// Opens a batch that has a column for each field in `data`, and returns the rows of that array.
    pub(super) fn open<'d>(
        &self,
        pass: &mut Pass<'_>,
        message: &Message<'_>,
        data: &'d [u8],
    ) -> Result<Vec<&'d [u8]>, Fault> {
        let suffix = pass.open_schema().and_then(|open| open.strip_prefix(self.types));
        if suffix.is_none_or(|suffix| suffix.starts_with(SNAPSHOT) != self.is_snapshot) {
            self.open_with(pass, message, &[])?;
        }
        let (rows, has_unlisted) = split_rows(data, &pass.rows().layout)?;
        if has_unlisted {
            self.open_with(pass, message, &self.unlisted(&rows)?)?;
        }
        Ok(rows)
    }

    fn open_with(&self, pass: &mut Pass<'_>, message: &Message<'_>, unlisted: &[String]) -> Result<(), Fault> {
        let mut id = [self.types, if self.is_snapshot { SNAPSHOT } else { b"" }].concat();
        unlisted.iter().for_each(|name| json::write_string(&mut id, name));
        let table = pass.table();
        pass.open(message, Some(&id), |_| self.describe(table, unlisted))
    }

    fn unlisted(&self, rows: &[&[u8]]) -> Result<Vec<String>, Fault> {
        let mut known = hashbrown::HashSet::<String>::from_iter(Record::of_json(self.types)?.names());
        let mut unlisted = Vec::new();
        for row in rows {
            unlisted.extend(Record::of_json(row)?.names().into_iter().filter(|name| known.insert(name.clone())));
        }
        Ok(unlisted)
    }

    fn describe(&self, table: &TableSpec, unlisted: &[String]) -> Result<Node, Fault> {
        let java_types = Record::of_json(field(self.value, "sqlType")?.unwrap_or(b"{}"))?;
        let types = Record::of_json(self.types)?;
        let listed = types.iter().map(|(name, definition)| (name, definition.text().unwrap_or_default()));
        let all = listed.chain(unlisted.iter().map(|name| (name.as_str(), "".into())));
        // One more than is allowed is enough for the message to be refused.
        let fields = all.take(MAX_COLUMNS + 1).map(|(name, definition)| {
            let field = respelled_key(name, &table.key, Format::CANAL_JSON).unwrap_or(name);
            let column = mysql::Column {
                definition: &definition,
                java_type: java_types.integer(name),
                declared: table.columns.get(field),
                is_in_snapshot: self.is_snapshot,
            };
            Node { field: field.to_owned(), kind: "string".into(), resolved: Some(column.resolve()), ..Node::default() }
        });
        Ok(Node { fields: fields.collect(), ..Node::default() })
    }
}

/// The elements of `data`, and whether one has a field that `layout` lacks. One pass finds both.
fn split_rows<'d>(data: &'d [u8], layout: &Layout) -> Result<(Vec<&'d [u8]>, bool), Fault> {
    let mut parser = json::parser(data);
    let mut rows = Vec::new();
    let mut has_unlisted = false;
    let mut next = parser.next_array()?;
    while let Some(peek) = next {
        let start = parser.current_index();
        let mut expected = 0;
        let mut name =
            if peek == Peek::Object { parser.known_object()? } else { parser.known_skip(peek).map(|()| None)? };
        while let Some(found) = name {
            match layout.find_in(found, expected, Format::CANAL_JSON) {
                Some(index) => expected = index + 1,
                None => has_unlisted |= is_wanted(found, &layout.table, Format::CANAL_JSON),
            }
            parser.next_skip()?;
            name = parser.next_key()?;
        }
        rows.push(parser.slice_to_current(start));
        next = parser.array_step()?;
    }
    Ok((rows, has_unlisted))
}
