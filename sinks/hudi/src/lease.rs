//! A table's two leases: the writer's, and that of the table services.

use std::time::Instant;

use anabranch_api::{ErrorKind, Result};
use anabranch_client_hudi::{table::Table, transaction::publish};
use anabranch_storage::{Lease, Storage};

use crate::{settings::Settings, table::open_table};

pub(crate) fn lease_path(holder: &str) -> String {
    format!(".hoodie/.locks/anabranch-{holder}.lock")
}

pub(crate) fn take_lease(storage: &Storage, settings: &Settings) -> Result<Lease> {
    Lease::acquire(storage, &lease_path("writer"), &format!("the table {}", storage.location()), settings.lease_term)
}

/// Waits until another worker releases the writer's lease, or until the lease of a stalled one runs out.
pub(crate) fn wait_for_lease(storage: &Storage, settings: &Settings) -> Result<Lease> {
    let give_up_at = Instant::now() + 2 * settings.lease_term.length;
    loop {
        match take_lease(storage, settings) {
            Err(error) if *error.kind() == ErrorKind::Unavailable && Instant::now() < give_up_at => {
                std::thread::sleep(settings.lease_term.length / 1000);
            }
            taken => return taken,
        }
    }
}

/// Runs `work` under the writer's lease. Returns `None` if a job holds that.
pub(crate) fn as_writer<T>(settings: &Settings, work: impl FnOnce(&Table, &Lease) -> Result<T>) -> Result<Option<T>> {
    let storage = Storage::new(&settings.location)?;
    let what = format!("the table {}", storage.location());
    let Ok(lease) = Lease::try_acquire(&storage, &lease_path("writer"), &what, settings.lease_term)? else {
        return Ok(None);
    };
    let table = open_table(storage, settings)?;
    publish::keep_promise(&table, &lease)?;
    work(&table, &lease).map(Some)
}
