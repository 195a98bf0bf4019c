//! The excluded columns that a batch's records had. Only their names travel, in the metadata of its schema.

use std::collections::BTreeMap;

use arrow_schema::Schema;
use serde::{Deserialize, Serialize};

const METADATA_KEY: &str = "anabranch.left-out";

/// The columns of some records that are left out and [watched](crate::Shape::watches).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    /// For each column, the first and the last offset of each run of records that had it, in order.
    pub runs: BTreeMap<String, Vec<[u64; 2]>>,
    /// A record may omit a column that is null, so a column counts as there until its last run ends.
    pub omits_nulls: bool,
    /// Those of the columns whose values a journal has not stored. The others may just be null so far.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
}

impl LeftOut {
    /// Gives this to the schema of a batch or of a table's definition.
    pub fn attach(&self, schema: Schema) -> Schema {
        if self.runs.is_empty() && self.withheld.is_empty() {
            return schema;
        }
        let mut metadata = schema.metadata().clone();
        metadata.insert(METADATA_KEY.to_owned(), serde_json::json!(self).to_string());
        schema.with_metadata(metadata)
    }

    /// The schema as a sink gets it.
    pub fn detach(schema: Schema) -> Schema {
        let mut metadata = schema.metadata().clone();
        metadata.remove(METADATA_KEY);
        schema.with_metadata(metadata)
    }

    pub fn is_attached(schema: &Schema) -> bool {
        schema.metadata().contains_key(METADATA_KEY)
    }

    pub fn of(schema: &Schema) -> Self {
        schema.metadata().get(METADATA_KEY).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// Whether the source's table had `column` when the record at `offset` was made.
    pub fn had(&self, column: &str, offset: u64) -> bool {
        let runs = self.runs.get(column).map_or(&[][..], Vec::as_slice);
        let next = runs.get(runs.partition_point(|[_, last]| *last < offset));
        next.is_some_and(|[first, _]| self.omits_nulls || *first <= offset)
    }
}
