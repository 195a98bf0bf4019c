//! The parameters of the MySQL source.

use std::ops::RangeInclusive;

use anabranch_database::DatabaseOptions;
use schemars::JsonSchema;
use serde::Deserialize;
use twox_hash::XxHash64;

/// People give their replicas small ids, and clouds tend to stay below this.
pub(crate) const MADE_UP_SERVER_IDS: RangeInclusive<u32> = 1 << 31..=u32::MAX;

/// Reads MySQL tables: a snapshot first, and then their changes from the binlog.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct MySqlConfig {
    #[serde(flatten)]
    pub database: DatabaseOptions,

    /// The id under which the job reads the binlog. No replica and no other job of the server may have the same.
    /// Defaults to a number made from the names of the job and the database.
    #[serde(rename = "server-id")]
    #[schemars(range(min = 1), example = 5401)]
    pub server_id: Option<u32>,
}

impl MySqlConfig {
    pub(crate) fn server_id(&self, job_name: &str) -> u32 {
        let names = format!("{job_name}/{}", self.database.database_name);
        self.server_id.unwrap_or(XxHash64::oneshot(0, names.as_bytes()) as u32 | MADE_UP_SERVER_IDS.start())
    }
}
