//! Recognises what Debezium sends in place of a large (TOAST) value that an update did not change.

use md5::{Digest, Md5};

use crate::value::{Record, Value};

/// The default recognises nothing.
pub(crate) struct Placeholder {
    /// As a string or bytes, and as the JSON text of an hstore.
    raw: Vec<Vec<u8>>,
    /// Inside each kind of array and map.
    nested: Vec<Value<'static>>,
    /// All of those in JSON.
    spellings: Vec<Vec<u8>>,
    /// Which bytes follow the quote of a spelling that is a string.
    initials: [bool; 256],
}

impl Default for Placeholder {
    fn default() -> Self {
        Self { raw: Vec::new(), nested: Vec::new(), spellings: Vec::new(), initials: [false; 256] }
    }
}

impl Placeholder {
    pub(crate) fn parse(setting: &str) -> Result<Self, &'static str> {
        let bytes = match setting.strip_prefix("hex:") {
            Some(hex) => {
                let pairs = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
                pairs.collect::<Option<_>>().ok_or("after `hex:` come pairs of hexadecimal digits")?
            }
            None => setting.as_bytes().to_vec(),
        };
        if bytes.is_empty() {
            return Err("cannot be empty");
        }
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let uuid = uuid::Builder::from_md5_bytes(Md5::digest(&bytes).into()).into_uuid().to_string();
        let (as_text, as_bytes) = (Value::Text(text.clone().into()), Value::Bytes(bytes.clone().into()));
        let map = Value::Record(Record::from_iter([(text.clone(), as_text.clone())]));
        let hstore = String::from_utf8_lossy(&map.to_json()).into_owned();
        let nested = vec![
            Value::List(vec![as_text.clone()]),
            Value::List(vec![as_bytes.clone()]),
            Value::List(vec![Value::Text(uuid.into())]),
            Value::List(bytes.iter().map(|&byte| Value::Integer((byte as i8).into())).collect()),
            map,
        ];
        let strings = [as_text, as_bytes, Value::Text(hstore.clone().into())];
        let spellings = Vec::from_iter(strings.iter().chain(&nested).map(|value| value.to_json().into_owned()));
        let mut initials = [false; 256];
        spellings[..strings.len()].iter().for_each(|spelling| initials[usize::from(spelling[1])] = true);
        Ok(Self { raw: vec![bytes, text.into_bytes(), hstore.into_bytes()], nested, spellings, initials })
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
        let mut spellings = self.spellings.iter();
        match json {
            [b'"', initial, ..] => self.initials[usize::from(*initial)] && spellings.any(|s| json.starts_with(s)),
            [b'[' | b'{', ..] => spellings.any(|spelling| starts_despite_spacing(json, spelling)),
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
    let (mut json, mut in_string) = (json.iter(), false);
    spelling.iter().all(|expected| {
        let found = json.find(|byte| in_string || !byte.is_ascii_whitespace());
        in_string ^= *expected == b'"';
        found == Some(expected)
    })
}
