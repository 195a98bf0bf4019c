//! The bytes of cells and row keys. They are frozen: `docs/reference/stored-formats.md` states them for readers.

pub(crate) mod cells;
pub(crate) mod decode;
pub(crate) mod layout;
pub(crate) mod nulls;
pub(crate) mod row_key;
pub(crate) mod rows;
mod text;

use arrow_schema::DataType;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Encoding {
    /// The bytes of Flink's connector, which are those of HBase's `Bytes` class.
    #[default]
    Flink,
    /// UTF-8 text, spelled as `anabranch read` prints it.
    Text,
}

/// The settings that decide a table's bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Format {
    pub(crate) encoding: Encoding,
    pub(crate) null_literal: String,
    pub(crate) salt_buckets: Option<u32>,
    /// Whether a value with the bytes of null gets a mark, as [`nulls`] describes.
    #[serde(default)]
    pub(crate) escapes: bool,
}

impl Format {
    /// The parameter in which two formats differ.
    pub(crate) fn difference(&self, other: &Self) -> Option<&'static str> {
        let differences = [
            ("encoding", self.encoding != other.encoding),
            ("null-string-literal", self.null_literal != other.null_literal),
            ("salt-buckets", self.salt_buckets != other.salt_buckets),
        ];
        differences.into_iter().find_map(|(key, differs)| differs.then_some(key))
    }
}

impl Encoding {
    /// Whether the cells of a type read as the same values under a wider one, so that a column can widen in place.
    pub(crate) fn widens(self, stored: &DataType, wider: &DataType) -> bool {
        use DataType::*;
        let inside = |stored: &DataType, wider: &DataType| Self::Text.widens(stored, wider);
        match (stored, wider) {
            _ if stored == wider => true,
            (Decimal128(..), Decimal128(..)) | (Timestamp(..), Timestamp(..)) | (Time32(_) | Time64(_), Time64(_)) => {
                true
            }
            (List(a), List(b)) | (Map(a, _), Map(b, _)) => inside(a.data_type(), b.data_type()),
            (Struct(a), Struct(b)) => {
                a.iter().all(|a| b.find(a.name()).is_some_and(|(_, b)| inside(a.data_type(), b.data_type())))
            }
            _ => self == Self::Text && stored.is_signed_integer() && wider.is_numeric(),
        }
    }
}
