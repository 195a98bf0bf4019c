//! Keeps a tablet without a live replica from ending the read of other tables.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use anabranch_api::{Error, Result};

use crate::shared_read::SharedRead;

/// Whether one table's scans are failing.
pub(crate) struct Outage {
    shared: Arc<SharedRead>,
    has_begun: bool,
}

impl Outage {
    pub(crate) fn new(shared: &Arc<SharedRead>) -> Self {
        Self { shared: shared.clone(), has_begun: false }
    }

    /// Records a failed scan, and fails unless the table is to try again. A bounded read tries again only once. If no
    /// table works, the error goes to the engine, which retries the whole read.
    pub(crate) fn note(&mut self, table: &str, error: &Error) -> Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            if self.shared.working_tables.fetch_sub(1, Relaxed) == 1 {
                return Err(error.clone());
            }
            tracing::warn!("Kudu table {table}: {}; retrying, while the other tables go on", error.message());
        } else if self.shared.until.is_some() {
            return Err(Error::failed(error.message()));
        }
        Ok(())
    }

    pub(crate) fn end(&mut self, table: &str) {
        if std::mem::take(&mut self.has_begun) {
            self.shared.working_tables.fetch_add(1, Relaxed);
            tracing::info!("Kudu table {table}: working again");
        }
    }
}
