//! How a source declares its parameters and checks them.

use std::{path::Path, sync::Arc};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::Source;
use crate::{ForeignOption, Problem, TableSpec};

/// The settings of a source. The struct is the one declaration of its parameters.
pub trait SourceConfig: DeserializeOwned + JsonSchema {
    /// The value of `type` that selects this source.
    const TYPE: &'static str;

    /// Real options of other tools, so that they are not taken for typing errors.
    const FOREIGN_OPTIONS: &'static [ForeignOption] = &[];

    /// Checks the rules that span parameters, with no I/O. Returns `None` only after reporting an error.
    fn check(self, job: &SourceContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Source>>;
}

/// What a source may know of its job.
#[derive(Debug, Clone, Copy)]
pub struct SourceContext<'a> {
    pub job_name: &'a str,
    /// The value of `cluster.group`.
    pub group: Option<&'a str>,
    /// The entries of `tables`, patterns included. Unless the source [discovers](super::TableDiscovery) tables, these
    /// are the job's tables, indexed by [`TableId`](crate::TableId).
    pub tables: &'a [Arc<TableSpec>],
    /// The value of `memory-limit`, which a record has to fit on its way to all of the job's `sinks`.
    pub memory_limit_bytes: usize,
    pub sinks: usize,
    /// The job's folder under `state`, if that is on a disk. Large temporary files belong there.
    pub state_folder: Option<&'a Path>,
}
