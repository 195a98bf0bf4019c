//! How a sink declares its parameters and checks them.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::Sink;
use crate::{
    Advice, CheckpointFile, Code, ForeignOption, LeaseTerm, Location, Preset, Problem, SourceKind, TableSpec, Volumes,
};

/// The settings of a sink for one table. The struct is the one declaration of its parameters.
pub trait SinkConfig: DeserializeOwned + JsonSchema {
    /// The value of `type` that selects this sink.
    const TYPE: &'static str;

    /// What the reference calls it, if that is not `TYPE` with a capital.
    const TITLE: &'static str = Self::TYPE;

    /// The values of `preset`, which is a parameter only if there are any. It is not a field of the struct.
    const PRESETS: &'static [Preset] = &[];

    /// Real options of other tools, so that they are not taken for typing errors.
    const FOREIGN_OPTIONS: &'static [ForeignOption] = &[];

    /// Checks the rules that span parameters, with no I/O. Returns `None` only after reporting an error.
    fn check(self, job: &SinkContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Sink>>;

    /// Applies the sink's sizing rules to one table.
    fn advise(&self, _volumes: &Volumes) -> Vec<Advice> {
        Vec::new()
    }
}

/// What a sink may know of its job.
#[derive(Debug, Clone, Copy)]
pub struct SinkContext<'a> {
    /// The table, with the column names that the sink sees.
    pub table: &'a Arc<TableSpec>,
    pub source_kind: SourceKind,
    /// The source will supply the key, so rules about it must wait. The sink is checked again before it is used.
    pub key_is_pending: bool,
    /// A folder for this sink and table, if the job has `state`.
    pub state: Option<&'a Location>,
    /// The checkpoint in that folder.
    #[doc(hidden)]
    pub checkpoint: Option<&'a CheckpointFile>,
    /// The term to use if the sink takes a lease of its own.
    pub lease_term: LeaseTerm,
}

impl SinkContext<'_> {
    /// The checkpoint of a sink whose target cannot hold a position. Reports a job without `state`.
    pub fn checkpoint_file(&self, problems: &mut Vec<Problem>) -> Option<CheckpointFile> {
        let message = "this sink keeps its position in a file, so the job needs `state`, such as `state: ./state`";
        problems.extend(self.state.is_none().then(|| Problem::error("", message).with_code(Code::MissingKey)));
        self.checkpoint.cloned()
    }
}
