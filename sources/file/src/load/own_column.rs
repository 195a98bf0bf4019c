//! Tells a record's own null from a column that it lacks. Once decoded, the two look the same.

use anabranch_formats::Chunk;
use serde_json::Value;

use crate::config::FileFormat;

/// Follows each name and each value in a CSV row's message.
const FIELD_END: u8 = 0xff;

/// Which records of a stretch have a folder's column themselves.
pub(super) enum OwnColumn {
    /// All or none, as a header or a schema says.
    Stated(bool),
    /// The JSON records that may have it, by their rising offsets. Only those with a null there are ever parsed.
    Mentioned(Vec<(u64, String)>),
}

impl OwnColumn {
    pub(super) fn in_chunk(chunk: &Chunk, name: &str, format: FileFormat) -> Self {
        let messages = chunk.messages().filter(|message| message.refusal.is_none());
        let mut records = messages.filter_map(|message| Some((message.offset, message.value?)));
        if format.is_csv() {
            let row = records.next().and_then(|(_, row)| row.get(1..)).unwrap_or_default();
            let mut names = row.split(|&byte| byte == FIELD_END).step_by(2);
            return Self::Stated(names.any(|other| other == name.as_bytes()));
        }
        let quoted = Value::from(name).to_string();
        let texts = records.filter_map(|(offset, json)| Some((offset, str::from_utf8(json).ok()?)));
        // Some writers escape all that is not ASCII.
        let mentions = texts.filter(|(_, json)| json.contains(&quoted) || (!name.is_ascii() && json.contains("\\u")));
        Self::Mentioned(mentions.map(|(offset, json)| (offset, json.to_owned())).collect())
    }

    pub(super) fn is_in(&self, offset: u64, name: &str, format: FileFormat) -> bool {
        match self {
            Self::Stated(is_in_all) => *is_in_all,
            Self::Mentioned(records) => records
                .binary_search_by_key(&offset, |(offset, _)| *offset)
                .is_ok_and(|index| row_has(&records[index].1, name, format)),
        }
    }
}

fn row_has(json: &str, name: &str, format: FileFormat) -> bool {
    // The decoder also takes `NaN`. Then the mention has to do.
    let Ok(record) = serde_json::from_str::<Value>(json) else { return true };
    let record = record.get("payload").filter(|_| record.get("schema").is_some()).unwrap_or(&record);
    let rows: &[&Value] = match format {
        FileFormat::DebeziumJson => &[&record["after"], &record["before"]],
        FileFormat::CanalJson => &[&record["data"][0]],
        FileFormat::MaxwellJson => &[&record["data"]],
        _ => &[record],
    };
    rows.iter().any(|row| row.get(name).is_some())
}
