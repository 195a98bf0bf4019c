//! Tells a witness that compaction has removed from one that a new topic never had.

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::{Result, Split};

use crate::{
    cluster::Cluster,
    properties::ClientSettings,
    witness::{Witness, recreated},
};

#[derive(Default)]
pub(crate) struct Compaction {
    /// The topics that may lack a witness.
    excused: BTreeSet<Arc<str>>,
}

impl Compaction {
    /// Forgets the witnesses before `offset`, which a read has reached without meeting them. May block.
    pub(crate) fn pass(
        &mut self,
        client: &ClientSettings,
        split: &Split,
        expected: &mut BTreeSet<Witness>,
        offset: u64,
    ) -> Result<()> {
        let Some(gone) = expected.first().filter(|first| first.offset < offset) else { return Ok(()) };
        let topic = &split.stream;
        if !self.excused.contains(topic) {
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
            self.excused.insert(topic.clone());
        }
        expected.retain(|witness| witness.offset >= offset);
        Ok(())
    }
}
