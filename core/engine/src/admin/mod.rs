//! What an operator does to one lane of a stopped job. The caller holds the job's lease.

mod exclusion_check;
mod replay;
mod scan;
mod seek;

use anabranch_api::{Error, Opened, Result};

pub use self::{
    replay::{Replayed, replay},
    seek::seek,
};
use crate::{Job, LaneId, open_writer::open_writer, ownership::registry::lease_shared_folder};

impl Job {
    pub(super) async fn open_by_hand(&self, lane: LaneId) -> Result<Opened> {
        let target = &self.tables[lane.table].targets[lane.sink];
        if target.sink.commit_policy().all_or_nothing {
            return Err(Error::failed("this sink loads its whole source in one commit").with_hint("run the load again"));
        }
        let lease = lease_shared_folder(self, target).await?;
        open_writer(self, &self.tables[lane.table], lane.sink, &self.open_context_among(1, true), lease).await
    }
}
