//! Recognises what Debezium sends in place of a large (TOAST) value that an update did not change.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE},
};
use md5::{Digest, Md5};

use super::decode_hex;
use crate::value::{Record, Value};

/// The placeholder in every form that Debezium may give it. The default value matches nothing.
#[derive(Default)]
pub(crate) struct Placeholder {
    /// The placeholder as bytes, as each string encoding of those bytes, and as the JSON text of an hstore.
    raw: Vec<Vec<u8>>,
    /// The placeholder inside each kind of array and map.
    nested: Vec<Value<'static>>,
    /// The strings, and in the next field the arrays and maps, as JSON text.
    json_strings: Vec<Vec<u8>>,
    json_nested: Vec<Vec<u8>>,
    /// For each byte, whether a string form starts with it. That rules out most values with one look-up.
    initials: Vec<bool>,
}

impl Placeholder {
    pub(crate) fn parse(setting: &str) -> Result<Self, &'static str> {
        let mut bytes = Vec::new();
        match setting.strip_prefix("hex:") {
            Some(hex) => decode_hex(hex, &mut bytes).ok_or("after `hex:` come pairs of hexadecimal digits")?,
            None => bytes.extend(setting.as_bytes()),
        }
        if bytes.is_empty() {
            return Err("cannot be empty");
        }
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let uuid = uuid::Builder::from_md5_bytes(Md5::digest(&bytes).into()).into_uuid().to_string();
        let as_text = Value::Text(text.clone().into());
        let as_bytes = Value::Bytes(bytes.clone().into());
        let map = Value::Record(Record::from_iter([(text.clone(), as_text.clone())]));
        let hstore = String::from_utf8_lossy(&map.to_json()).into_owned();
        // A `binary.handling.mode` turns the bytes into a string. All such strings are recognised, so that the setting
        // is not needed for this.
        let hex = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
        let mut strings = vec![text, BASE64_STANDARD.encode(&bytes), BASE64_URL_SAFE.encode(&bytes), hex];
        strings.dedup();
        let elements = strings.iter().cloned().chain([uuid]).map(|text| Value::Text(text.into()));
        let mut nested = Vec::from_iter(elements.chain([as_bytes]).map(|element| Value::List(vec![element])));
        nested.extend([Value::List(bytes.iter().map(|&byte| Value::Integer((byte as i8).into())).collect()), map]);
        strings.push(hstore);
        let json_strings = Vec::from_iter(strings.iter().map(|text| Value::Text(text.into()).to_json().into_owned()));
        let json_nested = nested.iter().map(|value| value.to_json().into_owned()).collect();
        let mut initials = vec![false; 256];
        json_strings.iter().for_each(|spelling| initials[usize::from(spelling[1])] = true);
        let raw = [bytes].into_iter().chain(strings.into_iter().map(String::into_bytes)).collect();
        Ok(Self { raw, nested, json_strings, json_nested, initials })
    }

    #[inline]
    pub(crate) fn is_value(&self, value: &Value<'_>) -> bool {
        match value {
            Value::Json(json) => self.starts(json),
            Value::Text(text) => self.is(text.as_bytes()),
            Value::Bytes(bytes) => self.is(bytes),
            Value::List(_) | Value::Record(_) => self.nested.iter().any(|nested| nested == value),
            _ => false,
        }
    }

    /// Whether `json` starts with a placeholder.
    #[inline]
    pub(crate) fn starts(&self, json: &[u8]) -> bool {
        match json {
            [b'"', initial, ..] => {
                self.initials.get(usize::from(*initial)) == Some(&true)
                    && self.json_strings.iter().any(|string| json.starts_with(string))
            }
            [b'[' | b'{', ..] => self.json_nested.iter().any(|spelling| starts_despite_spacing(json, spelling)),
            _ => false,
        }
    }

    #[inline]
    pub(crate) fn is(&self, string_or_bytes: &[u8]) -> bool {
        self.raw.iter().any(|raw| raw == string_or_bytes)
    }

    /// Whether an array or a map with this many entries could be one.
    pub(crate) fn may_have(&self, entries: usize) -> bool {
        self.raw.first().is_some_and(|bytes| entries == 1 || entries == bytes.len())
    }
}

fn starts_despite_spacing(json: &[u8], spelling: &[u8]) -> bool {
    let mut json = json.iter();
    let mut in_string = false;
    spelling.iter().all(|expected| {
        let found = json.find(|byte| in_string || !byte.is_ascii_whitespace());
        in_string ^= *expected == b'"';
        found == Some(expected)
    })
}
