//! Fences the earlier epochs of a client id, with writes that hold no rows.

use std::time::Duration;

use anabranch_client_backoff::Backoff;
use futures::{StreamExt, TryStreamExt, stream};

use super::{WriterEpoch, call::WriteCall};
use crate::{Error, ErrorKind, Result, Table, proto};

const TABLETS_AT_ONCE: usize = 16;

impl WriterEpoch {
    /// Returns once no write from an earlier epoch of this client id can reach the table. It changes no row.
    pub async fn fence_predecessors(&self, table: &Table, limit: Duration) -> Result<()> {
        let mut backoff = Backoff::for_call(limit);
        let mut tablets: Vec<_> = (0..table.tablets().len()).collect();
        loop {
            let probes = self.empty_writes(table, &tablets);
            probes.iter().for_each(|probe| self.finish_number(probe.number()));
            // The second write tells each replica that the first is finished, and with it all lower numbers.
            for _ in 0..2 {
                accepted(self.empty_writes(table, &tablets), limit).await?;
            }
            // A server takes a lower number for as long as it is still at work on an earlier write.
            tablets = accepted(probes, limit).await?;
            if tablets.is_empty() {
                return Ok(());
            }
            if !backoff.pause().await {
                let name = table.name();
                return Err(Error::unavailable(format!("an earlier write to the Kudu table `{name}` has not ended")));
            }
        }
    }

    fn empty_writes(&self, table: &Table, tablets: &[usize]) -> Vec<WriteCall> {
        tablets.iter().map(|&tablet| WriteCall::new(table, self, tablet, proto::RowOperations::default())).collect()
    }
}

/// Sends the calls, and returns the tablets that did not refuse theirs for its number.
async fn accepted(calls: Vec<WriteCall>, limit: Duration) -> Result<Vec<usize>> {
    let send = |call: WriteCall| async move {
        let tablet = call.tablet();
        match call.send(limit).await {
            Err(error) if error.kind() == ErrorKind::Fenced => Ok(None),
            sent => sent.map(|_| Some(tablet)),
        }
    };
    let sent: Vec<_> = stream::iter(calls).map(send).buffer_unordered(TABLETS_AT_ONCE).try_collect().await?;
    Ok(sent.into_iter().flatten().collect())
}
