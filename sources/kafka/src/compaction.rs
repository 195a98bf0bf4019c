//! Decides what it means that a fingerprinted message is gone: compaction removed it, or the topic was recreated.

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::{Result, Split};

use crate::{
    cluster::Cluster,
    fingerprint::{Fingerprint, recreated},
    properties::ClientSettings,
};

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
        client: &ClientSettings,
        split: &Split,
        expected: &mut BTreeSet<Fingerprint>,
        offset: u64,
    ) -> Result<()> {
        let Some(gone) = expected.first().filter(|first| first.offset < offset) else { return Ok(()) };
        let topic = &split.stream;
        if !self.compacted.contains(topic) {
            let policy = Cluster::new(client).policies([topic])?[topic];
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
