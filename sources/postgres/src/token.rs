//! A place in the log, as the journal stores it.

use anabranch_api::{Error, Result, envelope::Envelope};
use anabranch_client_postgres::Lsn;
use serde::{Deserialize, Serialize};

const FORMAT: Envelope = Envelope::new(1);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Token {
    version: u32,
    /// The server's identifier, which its standbys share.
    pub(crate) system: String,
    /// It changes when a standby is promoted.
    pub(crate) timeline: u32,
    /// The id of the publication. One that is made anew cannot decode the log from before.
    pub(crate) publication: u32,
    /// Every transaction whose commit begins before this has been read.
    pub(crate) lsn: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) partial: Option<Partial>,
}

/// A transaction of which only a part has been read. The server sends it again from its start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Partial {
    /// Where its commit begins.
    pub(crate) commit: u64,
    /// How many of its changes have been read. They have no places of their own, as the rows of a `COPY` share one.
    pub(crate) changes: u64,
}

impl Token {
    pub(crate) fn new(system: String, timeline: u32, publication: u32, lsn: Lsn) -> Self {
        Self { version: FORMAT.version, system, timeline, publication, lsn: lsn.0, partial: None }
    }

    pub(crate) fn decode(text: &str) -> Result<Self> {
        let hint = "if the job had another kind of source, give it a new `name`";
        FORMAT.decode("the journal's place in the log", text.as_bytes()).map_err(|error: Error| error.with_hint(hint))
    }

    pub(crate) fn encode(&self) -> String {
        serde_json::json!(self).to_string()
    }
}
