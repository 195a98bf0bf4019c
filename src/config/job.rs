//! The parameters of a job as a whole.

use anabranch_core::{ByteSize, FilePath};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A job keeps the tables in its sinks equal to its source.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct JobConfig {
    /// Tells this job from others, under `state` and in the systems that it connects to.
    #[serde(default = "default_name")]
    #[schemars(length(min = 1, max = 200), example = &"shop")]
    pub(super) name: String,

    /// A folder for the job's lease, and for the positions of sinks that cannot hold their own. Jobs with different
    /// names can share one.
    #[schemars(example = &"./state")]
    pub(super) state: Option<FilePath>,

    /// The most that all buffers hold together. The sinks get equal shares.
    #[serde(rename = "memory-limit", default = "default_memory_limit")]
    #[schemars(range(min = 16 << 20))]
    pub(super) memory_limit: ByteSize,

    /// What happens at a record that cannot be decoded or written.
    #[serde(rename = "on-bad-record", default)]
    pub(super) on_bad_record: OnBadRecord,

    /// The zone of date macros: a name from the IANA database, or an offset such as `+08:00`.
    #[serde(rename = "time-zone", default = "default_time_zone")]
    #[schemars(example = &"Europe/Berlin")]
    pub(super) time_zone: String,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum OnBadRecord {
    /// Commit what came before the record, say where it is, and stop.
    #[default]
    Stop,
}

fn default_name() -> String {
    "anabranch".into()
}

fn default_memory_limit() -> ByteSize {
    ByteSize(256 << 20)
}

fn default_time_zone() -> String {
    "UTC".into()
}
