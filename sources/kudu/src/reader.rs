//! One read of some tables: a task for each, and a bound on the scans of all.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::{Error, Event, ReadRequest, Reader, Result, TableId};
use anabranch_client_kudu::ScanOptions;
use async_trait::async_trait;
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
};

use crate::{
    cluster::{Cluster, TABLES_OPENED_AT_ONCE},
    follower::Follower,
    shared_read::SharedRead,
};

/// A scan holds its reply, the arrays made of it, and with prefetching the batch before. One more is on its way out.
const BATCHES_PER_SCAN: usize = 4;
const MIN_BATCH_BYTES: usize = 64 << 10;

pub(crate) struct KuduReader {
    events: mpsc::Receiver<(Event, f64)>,
    followers: JoinSet<Result<()>>,
    /// How much of each table has been read. Only a bounded read has this.
    fractions: Option<BTreeMap<TableId, f64>>,
}

impl KuduReader {
    pub(crate) fn start(cluster: &Arc<Cluster>, request: ReadRequest) -> Self {
        let reader = &cluster.config.reader;
        let parallelism = cluster.config.parallelism.max(1) as usize;
        let affordable = (request.memory_bytes / parallelism / BATCHES_PER_SCAN).max(MIN_BATCH_BYTES);
        let options = ScanOptions {
            batch_bytes: reader.batch_size.0.min(affordable as u64).try_into().unwrap_or(u32::MAX),
            timeout: reader.scan_timeout.0,
            keep_alive_period: reader.keep_alive_period.0,
            replica_selection: reader.replica_selection,
            // No later window would bring a write that a scan has missed.
            needs_quorum: true,
        };
        let fractions = request.until.as_ref().map(|_| request.tables.iter().map(|table| (table.id, 0.0)).collect());
        let (sender, events) = mpsc::channel(1);
        let shared = Arc::new(SharedRead {
            cluster: cluster.clone(),
            until: request.until,
            options,
            scans: Arc::new(Semaphore::new(parallelism)),
            opening: Semaphore::new(TABLES_OPENED_AT_ONCE),
            working_tables: request.tables.len().into(),
            events: sender,
        });
        let follow =
            |read: anabranch_api::TableRead| Follower::new(&shared, request.specs[read.id].clone(), read).run();
        Self { events, followers: request.tables.into_iter().map(follow).collect(), fractions }
    }
}

#[async_trait]
impl Reader for KuduReader {
    async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.followers.join_next() => ended.map_err(Error::internal)??,
                next = self.events.recv() => {
                    let Some((event, fraction)) = next else { break };
                    let fraction_done = self.fractions.as_mut().map(|fractions| {
                        fractions.entry(event.table).and_modify(|known| *known = known.max(fraction));
                        fractions.values().sum::<f64>() / fractions.len().max(1) as f64
                    });
                    return Ok(Some(Event { fraction_done, ..event }));
                }
            }
        }
        // A task gives up its sender a moment before its outcome can be had.
        while let Some(ended) = self.followers.join_next().await {
            ended.map_err(Error::internal)??;
        }
        if self.fractions.is_some() { Ok(None) } else { std::future::pending().await }
    }
}
