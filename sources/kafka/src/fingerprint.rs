//! Detects a topic that was recreated and has grown past a stored position.
//!
//! Not every broker gives a topic an id. So a cursor holds the offset and the checksum of a message near it, and a
//! read fetches that message again and compares. This also detects a log that was truncated and written anew.

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::{Error, Result, Split};
use anabranch_formats::Message;

use crate::{cluster::Cluster, topics::place};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint {
    pub(crate) offset: u64,
    pub(crate) checksum: u32,
}

impl Fingerprint {
    /// `None` for a message that was too long to be held.
    pub(crate) fn of(message: &Message<'_>) -> Option<Self> {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&message.timestamp.unwrap_or(-1).to_le_bytes());
        hasher.update(message.key.unwrap_or_default());
        hasher.update(message.value.unwrap_or_default());
        message.oversize.is_none().then(|| Self { offset: message.offset, checksum: hasher.finalize() })
    }
}

/// Decides what it means that a fingerprinted message is gone: compaction removed it, or the topic was recreated.
#[derive(Default)]
pub(crate) struct Compaction {
    /// The topics that are known to be compacted, in which a fingerprinted message may be missing.
    compacted: BTreeSet<Arc<str>>,
}

impl Compaction {
    /// Forgets the fingerprints before `offset`, which a read has reached without finding their messages. That is an
    /// error unless the topic is compacted. May block.
    pub(crate) fn pass(
        &mut self,
        cluster: &Cluster,
        split: &Split,
        expected: &mut BTreeSet<Fingerprint>,
        offset: u64,
    ) -> Result<()> {
        let Some(gone) = expected.first().filter(|first| first.offset < offset) else { return Ok(()) };
        let topic = &split.stream;
        if !self.compacted.contains(topic) {
            let policy = cluster.policies([topic])?[topic];
            let evidence = format!("offset {} holds no message now", gone.offset);
            if policy.is_withheld {
                let evidence = format!("{evidence}, and the job may not see whether the topic is compacted");
                return Err(recreated(split, &evidence).with_hint(
                    "if it is compacted, allow the job `DescribeConfigs` on the topic; else write to a new table, or \
                     move the position with `anabranch seek`",
                ));
            }
            if policy.tombstone_life.is_none() {
                return Err(recreated(split, &evidence));
            }
            self.compacted.insert(topic.clone());
        }
        expected.retain(|fingerprint| fingerprint.offset >= offset);
        Ok(())
    }
}

pub(crate) fn recreated(split: &Split, evidence: &str) -> Error {
    Error::failed(format!("{} was recreated or truncated: {evidence}", place(split)))
        .with_hint("the position means nothing in it; write to a new table, or move the position with `anabranch seek`")
}
