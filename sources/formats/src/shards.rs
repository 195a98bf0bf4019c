//! Several source tables that feed one table, and what keeps their rows apart.

use anabranch_api::Error;

use crate::{Decoding, Format, Message, decoding::Heading, fault::Fault};

/// The field that Debezium's topic router adds to each message key to name the shard, unless it is configured with
/// another name.
pub(crate) const ROUTER_MARK: &str = "__dbz__physicalTableIdentifier";
/// For each of [`Heading::names`]: a column for it, its metadata, and its field in a flattened row.
const NAME_COLUMNS: [[&str; 3]; 3] = [
    ["source_database", "source.database", "__db"],
    ["source_schema", "source.schema", "__schema"],
    ["source_table", "source.table", "__table"],
];

/// The error for a table that merges two topics under the `key` that their messages name. `None` if that key names the
/// shard.
pub fn unkeyed_merge(format: Format, key: &[String], sources: [&str; 2]) -> Option<Error> {
    if key.is_empty() || key.iter().any(|column| column == ROUTER_MARK) {
        return None;
    }
    // Unlike the names in an event, the topic is known for a tombstone too. Canal and Maxwell send none.
    let marks = match format.is_binlog() {
        true => [NAME_COLUMNS[0], NAME_COLUMNS[2]].map(|[column, fact, _]| (column, Some(fact))).to_vec(),
        false => vec![("source_topic", Some("topic"))],
    };
    Some(Error::failed(merge_cause(sources)).with_hint(merge_hint(key, &marks)))
}

/// The error for a message whose source table is not the `first` of its topic.
pub(crate) fn merge_in_topic(format: Format, key: &[String], first: &str, second: &Heading) -> Fault {
    let stated = NAME_COLUMNS.iter().zip(&second.names).filter(|(_, name)| !name.is_empty());
    let marks = stated
        .map(|(&[column, fact, field], _)| if format.has_events() { (column, Some(fact)) } else { (field, None) });
    let cause = merge_cause([first, &second.table().unwrap_or_default()]);
    Fault::blocking(cause, merge_hint(key, &Vec::from_iter(marks)))
}

/// The error for a second value of [`ROUTER_MARK`].
pub(crate) fn merge_of_marks(key: &[String], marks: [&str; 2]) -> Fault {
    Fault::blocking(merge_cause(marks), merge_hint(key, &[(ROUTER_MARK, None)]))
}

fn merge_cause([first, second]: [&str; 2]) -> String {
    format!(
        "the table merges `{first}` and `{second}` and states no `key`, so rows with one key would replace each other"
    )
}

/// Each of `marks` is a column that names the shard, with its metadata unless the rows have it.
fn merge_hint(key: &[String], marks: &[(&str, Option<&str>)]) -> String {
    let key = key.join(", ");
    let columns = Vec::from_iter(marks.iter().map(|(column, _)| *column)).join(", ");
    let metadata = marks.iter().filter_map(|&(column, fact)| Some(format!("{column}: {}", fact?)));
    let metadata = match Vec::from_iter(metadata).join(", ") {
        entries if entries.is_empty() => entries,
        entries => format!(" and `metadata: {{{entries}}}`"),
    };
    format!(
        "if no key is in two of them, state `key: [{key}]` in the table's entry; else keep their rows apart, in a new \
         table, with `key: [{columns}, {key}]`{metadata}"
    )
}

impl Decoding {
    /// The value of [`ROUTER_MARK`] in a message key.
    pub(crate) fn router_mark(&self, key: &[u8]) -> Result<Option<String>, Fault> {
        let Some(key) = self.key(Some(key))? else { return Ok(None) };
        let fields = key.value.record()?.unwrap_or_default();
        Ok(fields.get(ROUTER_MARK).and_then(|mark| mark.text()).map(String::from))
    }

    /// Whether one of these key columns is no field of the message's row, and so marks its shard.
    pub(crate) fn has_shard_mark(&self, message: &Message<'_>, key: &[String]) -> Result<bool, Fault> {
        let Some(value) = message.value.filter(|_| self.format.is_debezium()) else { return Ok(false) };
        let names = self.codec.column_names(self, value)?;
        Ok(!names.is_empty() && key.iter().any(|column| !names.contains(column)))
    }
}
