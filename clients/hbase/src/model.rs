//! Tables, rows and cells, as both transports take and give them.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    str::FromStr,
    time::Duration,
};

use bytes::Bytes;

pub const MAX_ROW_KEY_BYTES: usize = i16::MAX as usize;

const DEFAULT_NAMESPACE: &str = "default";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TableName {
    pub(crate) namespace: String,
    pub(crate) qualifier: String,
}

impl TableName {
    pub fn namespace(&self) -> &str {
        &self.namespace
    }
}

impl FromStr for TableName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, qualifier) = text.split_once(':').unwrap_or((DEFAULT_NAMESPACE, text));
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        if namespace.is_empty() || !namespace.chars().all(is_word) {
            return Err("a namespace holds only letters, digits and `_`".into());
        }
        if !qualifier.starts_with(is_word) || !qualifier.chars().all(|c| is_word(c) || c == '-' || c == '.') {
            return Err(
                "a table's name holds only letters, digits and `_`, and after the first also `-` and `.`".into()
            );
        }
        if namespace == "hbase" {
            return Err("the namespace `hbase` holds HBase's own tables".into());
        }
        Ok(Self { namespace: namespace.into(), qualifier: qualifier.into() })
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace != DEFAULT_NAMESPACE {
            write!(f, "{}:", self.namespace)?;
        }
        f.write_str(&self.qualifier)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    /// At most 127 bytes.
    pub family: Bytes,
    /// `None` stands for the whole family, in a read or a delete.
    pub qualifier: Option<Bytes>,
}

impl Column {
    pub fn new(family: &str, qualifier: Option<&str>) -> Self {
        let bytes = |text: &str| Bytes::copy_from_slice(text.as_bytes());
        Self { family: bytes(family), qualifier: qualifier.map(bytes) }
    }

    pub fn qualifier_bytes(&self) -> &[u8] {
        self.qualifier.as_deref().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Cell<'a> {
    pub column: &'a Column,
    /// Empty in a delete.
    pub value: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MutationKind {
    Put,
    /// Hides every version of its columns up to its timestamp.
    Delete,
}

/// The row key is 1 to [`MAX_ROW_KEY_BYTES`] long, and there is at least one cell.
#[derive(Debug, Clone, Copy)]
pub struct Mutation<'a> {
    pub row: &'a [u8],
    pub kind: MutationKind,
    pub timestamp: i64,
    pub cells: &'a [Cell<'a>],
}

/// The attribute that makes the cells of a put expire.
pub(crate) const TTL_ATTRIBUTE: &[u8] = b"_ttl";

pub(crate) fn ttl_bytes(ttl: Duration) -> Vec<u8> {
    i64::try_from(ttl.as_millis()).unwrap_or(i64::MAX).to_be_bytes().into()
}

/// The qualifier of the cell that [`Transport::clock_ms`](crate::Transport::clock_ms) writes to learn the time.
pub const CLOCK_QUALIFIER: &str = "anabranch.clock";

/// A row key for that cell which no other caller uses at the same time.
pub(crate) fn clock_row() -> Vec<u8> {
    format!("{CLOCK_QUALIFIER}.{:016x}", RandomState::new().hash_one(())).into_bytes()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredCell {
    pub family: Bytes,
    pub qualifier: Bytes,
    pub timestamp: i64,
    pub value: Bytes,
}

impl StoredCell {
    pub fn is_of(&self, column: &Column) -> bool {
        self.qualifier == column.qualifier_bytes() && self.family == column.family
    }
}

/// The newest version of each cell that was asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    pub key: Bytes,
    pub cells: Vec<StoredCell>,
}

impl Row {
    pub fn cell(&self, column: &Column) -> Option<&StoredCell> {
        self.cells.iter().find(|cell| cell.is_of(column))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Scan {
    /// The first key. Empty for the start of the table.
    pub start: Bytes,
    /// Empty for all.
    pub columns: Vec<Column>,
    /// Leaves out the cells with this timestamp or a later one.
    pub before: Option<i64>,
    /// Asks for the cells and delete markers that are later than this timestamp, and so would hide a write that has it.
    /// `columns` must be whole families. A gateway has no such scan, and returns nothing.
    pub hiding: Option<i64>,
    pub max_rows: u32,
    /// Native RPC ends a page with the row that passes this size. A gateway does not.
    pub max_bytes: usize,
}

#[derive(Debug)]
pub struct Page {
    /// May be empty before the end.
    pub rows: Vec<Row>,
    /// Where the next page starts. `None` at the end of the table.
    pub next: Option<Bytes>,
}

/// The least key that is greater than `key`.
pub(crate) fn key_after(key: &[u8]) -> Option<Bytes> {
    if key.len() < MAX_ROW_KEY_BYTES {
        return Some([key, &[0]].concat().into());
    }
    let last = key.iter().rposition(|&byte| byte != u8::MAX)?;
    Some([&key[..last], &[key[last] + 1]].concat().into())
}

#[derive(Debug, Clone, Default)]
pub struct TableInfo {
    pub families: Vec<Family>,
    /// Empty through a gateway, which does not report them.
    pub attributes: Vec<(String, String)>,
    /// As [`Transport::region_ids`](crate::Transport::region_ids), but never from a cache.
    pub region_ids: Vec<u64>,
}

#[derive(Debug, Clone)]
pub struct Family {
    pub name: String,
    /// The age at which its cells expire, if they do.
    pub ttl: Option<Duration>,
    /// Whether a delete hides only the puts that arrived before it, whatever their timestamps. A gateway does not
    /// report this.
    pub has_new_version_behavior: bool,
}

impl Family {
    /// HBase spells "for ever" as the largest number of seconds.
    pub(crate) fn new(name: &[u8], ttl_seconds: Option<i32>) -> Self {
        let seconds = ttl_seconds.filter(|&seconds| seconds < i32::MAX).and_then(|seconds| seconds.try_into().ok());
        Self {
            name: String::from_utf8_lossy(name).into_owned(),
            ttl: seconds.map(Duration::from_secs),
            has_new_version_behavior: false,
        }
    }
}

#[derive(Debug, Clone)]
pub struct NewTable {
    pub name: TableName,
    /// Each keeps one version, and has a bloom filter on rows. Over native RPC, compactions also keep its delete markers
    /// for a day, so that a put that arrives late stays hidden.
    pub families: Vec<String>,
    /// The keys must be sorted. A gateway does not accept any.
    pub split_keys: Vec<Bytes>,
    /// These are not set when the table is created through a gateway.
    pub attributes: Vec<(String, String)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_name_follows_hbases_rules() {
        for (text, shown) in [("orders", "orders"), ("default:a.b-c", "a.b-c"), ("shop:größe", "shop:größe")] {
            assert_eq!(text.parse::<TableName>().unwrap().to_string(), shown);
        }
        for text in ["", "a,b", "a b", "-a", ":a", "a:", "a.b:c", "a:b:c", "hbase:meta"] {
            assert!(text.parse::<TableName>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_key_after_the_longest_is_no_longer() {
        assert_eq!(key_after(b"a").unwrap(), &b"a\0"[..]);
        assert_eq!(key_after(&[b"a".as_slice(), &[0xff; MAX_ROW_KEY_BYTES - 1]].concat()).unwrap(), &b"b"[..]);
        assert_eq!(key_after(&[0xff; MAX_ROW_KEY_BYTES]), None);
    }
}
