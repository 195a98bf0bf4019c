//! What the tasks of one read have in common.

use std::sync::{Arc, atomic::AtomicUsize};

use anabranch_api::{Event, Position};
use anabranch_client_kudu::ScanOptions;
use tokio::sync::{Semaphore, mpsc};

use crate::cluster::Cluster;

pub(crate) struct SharedRead {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) until: Option<Position>,
    pub(crate) options: ScanOptions,
    /// A scan keeps its permit until its last batch is handed on, which bounds the memory.
    pub(crate) scans: Arc<Semaphore>,
    /// Limits the tables that are opened at once. It is separate from `scans`, so that a table need not wait for
    /// another's scans to learn its definition.
    pub(crate) opening: Semaphore,
    /// The number of tables whose scans are not failing.
    pub(crate) working_tables: AtomicUsize,
    /// Each event goes with the share of its window that is done.
    pub(crate) events: mpsc::Sender<(Event, f64)>,
}
