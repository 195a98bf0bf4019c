//! The source's checked settings.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anabranch_api::{Location, TableSpec};
use anabranch_formats::{DecimalMarks, Decoding};
use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::allowance::Allowance;

pub(crate) struct Settings {
    pub(crate) path: Location,
    pub(crate) format: FileFormat,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) delimiter: Option<u8>,
    pub(crate) null_literal: Option<String>,
    /// By the name of their table.
    pub(crate) dms_columns: BTreeMap<String, Vec<String>>,
    /// If the user has stated them.
    pub(crate) decimal_marks: Option<DecimalMarks>,
    pub(crate) awaits_line_end: bool,
    pub(crate) monitor_interval: Duration,
    pub(crate) allowance: Allowance,
    pub(crate) decoding: Arc<Decoding>,
    pub(crate) tables: Vec<Arc<TableSpec>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum FileFormat {
    /// Debezium change events, one to a line or in one array, with or without embedded schemas.
    DebeziumJson,
    /// Canal's flat messages, one to a line or in one array.
    CanalJson,
    /// Maxwell's messages, one to a line or in one array.
    MaxwellJson,
    /// Rows as JSON objects, one to a line or in one array.
    Json,
    /// Rows under a header. A column that has no type from `columns` or from the sink's table is a string.
    Csv,
    /// Rows with their own types.
    Parquet,
    /// What AWS DMS writes to S3 as CSV: a full load, and then changes.
    DmsCsv,
    /// The same in Parquet.
    DmsParquet,
}

impl FileFormat {
    pub(crate) fn is_csv(self) -> bool {
        matches!(self, Self::Csv | Self::DmsCsv)
    }

    pub(crate) fn is_parquet(self) -> bool {
        matches!(self, Self::Parquet | Self::DmsParquet)
    }

    pub(crate) fn is_dms(self) -> bool {
        matches!(self, Self::DmsCsv | Self::DmsParquet)
    }

    pub(crate) fn is_json(self) -> bool {
        !self.is_csv() && !self.is_parquet()
    }

    /// Whether its files may be logs.
    pub(crate) fn is_rotated(self) -> bool {
        !self.is_parquet() && !self.is_dms()
    }
}
