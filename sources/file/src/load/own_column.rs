//! Tells a record's own null from a column that it lacks. Once decoded, the two look the same.

use anabranch_formats::Chunk;
use serde_json::Value;

use crate::settings::Settings;

/// Which records of a chunk have a column of their own with the name of a folder's column.
pub(super) enum OwnColumn {
    /// All or none, as a header or a schema says.
    Stated(bool),
    /// The JSON records that may have it, by their rising offsets. Only those with a null there are ever parsed.
    Mentioned(Vec<(u64, String)>),
}

impl OwnColumn {
    pub(super) fn in_chunk(chunk: &Chunk, name: &str, settings: &Settings) -> Self {
        let messages = chunk.messages().filter(|message| message.refusal.is_none());
        let mut records = messages.filter_map(|message| Some((message.offset, message.value?)));
        if settings.format.is_csv() {
            return Self::Stated(records.next().is_some_and(|(_, row)| settings.decoding.has_field(row, name)));
        }
        let quoted = Value::from(name).to_string();
        let texts = records.filter_map(|(offset, json)| Some((offset, str::from_utf8(json).ok()?)));
        // Some writers escape all that is not ASCII.
        let mentions = texts.filter(|(_, json)| json.contains(&quoted) || (!name.is_ascii() && json.contains("\\u")));
        Self::Mentioned(mentions.map(|(offset, json)| (offset, json.to_owned())).collect())
    }

    pub(super) fn is_in(&self, offset: u64, name: &str, settings: &Settings) -> bool {
        match self {
            Self::Stated(is_in_all) => *is_in_all,
            Self::Mentioned(records) => records
                .binary_search_by_key(&offset, |(offset, _)| *offset)
                .is_ok_and(|index| settings.decoding.has_field(records[index].1.as_bytes(), name)),
        }
    }
}
