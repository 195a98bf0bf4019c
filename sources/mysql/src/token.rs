//! A place in the binlog, as the journal stores it.

use std::{collections::BTreeMap, fmt::Display, str::FromStr, sync::Arc};

use anabranch_api::{Error, Result, envelope::Envelope};
use anabranch_client_mysql::{Gtid, GtidSet};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const FORMAT: Envelope = Envelope::new(1);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Token {
    version: u32,
    /// The transactions that have been read to their end.
    #[serde(serialize_with = "write_text", deserialize_with = "read_text")]
    pub(crate) gtids: GtidSet,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last: Option<Last>,
    /// The XA transactions that await their outcome, each with the databases and tables that it has changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) prepared: BTreeMap<String, Vec<(String, String)>>,
}

/// The transaction that was read last. A server that was reset or restored gives its GTID to another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Last {
    #[serde(serialize_with = "write_text", deserialize_with = "read_text")]
    pub(crate) gtid: Gtid,
    pub(crate) committed_at: u64,
    /// The server that it was read from. Another may divide its rows into other events.
    #[serde(serialize_with = "write_text", deserialize_with = "read_shared")]
    pub(crate) server_uuid: Arc<str>,
    /// How many of its events with rows have been read, if not all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) events: Option<u64>,
}

impl Token {
    pub(crate) fn new(gtids: GtidSet) -> Self {
        Self { version: FORMAT.version, gtids, last: None, prepared: BTreeMap::new() }
    }

    pub(crate) fn decode(text: &str) -> Result<Self> {
        let hint = "if the job had another kind of source, give it a new `name`";
        FORMAT
            .decode("the journal's place in the binlog", text.as_bytes())
            .map_err(|error: Error| error.with_hint(hint))
    }

    pub(crate) fn encode(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub(crate) fn is_within_transaction(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.events.is_some())
    }
}

fn write_text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn read_text<'de, D: Deserializer<'de>, T: FromStr>(deserializer: D) -> Result<T, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(|_| serde::de::Error::custom("a GTID cannot be read"))
}

fn read_shared<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
    String::deserialize(deserializer).map(Arc::from)
}
