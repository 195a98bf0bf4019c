//! The entry by which a commit names the runs of the index.
//!
//! The index holds only as of that commit. A program that does not keep it writes no such entry, and so ends it.

use anabranch_api::{Error, Result};
use anabranch_client_hudi::format::timeline::Timeline;
use serde::{Deserialize, Serialize};

use super::run::RunFile;

pub(crate) const MANIFEST_KEY: &str = "anabranch.key-index";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// The commit, in case another program carries the entry into its own.
    instant: String,
    /// Oldest first.
    runs: Vec<RunFile>,
}

pub(super) fn encode(runs: Vec<RunFile>, instant: &str) -> Result<String> {
    serde_json::to_string(&Manifest { version: VERSION, instant: instant.to_owned(), runs }).map_err(Error::internal)
}

/// The runs, unless the table has changed since in a way that they do not show.
pub(super) fn decode(text: &str, timeline: &Timeline) -> Option<Vec<RunFile>> {
    let Manifest { version, instant, runs } = serde_json::from_str(text).ok()?;
    (version == VERSION && timeline.is_last_commit(&instant)).then_some(runs)
}
