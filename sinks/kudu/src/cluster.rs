//! One client for all the tables that a process writes to a cluster as one user.

use std::sync::{Arc, Mutex, Weak};

use anabranch_api::{Error, lock};
use anabranch_client_kudu as kudu;
use anabranch_client_kudu::{Client, ErrorKind, Security, Table};

static CLUSTERS: Mutex<Vec<Weak<Cluster>>> = Mutex::new(Vec::new());

pub(crate) struct Cluster {
    pub(crate) client: Client,
    /// The names of the job's tables here, whichever of its processes writes them.
    targets: Mutex<Vec<Weak<str>>>,
}

impl Cluster {
    /// Does no I/O.
    pub(crate) fn shared(masters: &[String], security: Security) -> kudu::Result<Arc<Self>> {
        let client = Client::new(masters, security)?;
        let mut clusters = lock(&CLUSTERS);
        clusters.retain(|cluster| cluster.strong_count() > 0);
        let known = clusters.iter().filter_map(Weak::upgrade).find(|known| known.client.is_like(&client));
        Ok(known.unwrap_or_else(|| {
            let cluster = Arc::new(Self { client, targets: Mutex::default() });
            clusters.push(Arc::downgrade(&cluster));
            cluster
        }))
    }

    /// Registers a table as a target of the job, for as long as the returned name is kept.
    pub(crate) fn add_target(&self, name: &str) -> Arc<str> {
        let name = Arc::from(name);
        lock(&self.targets).push(Arc::downgrade(&name));
        name
    }

    /// Whether `table`, which may have been opened through another client, is one of the job's targets in this cluster.
    pub(crate) async fn is_target(&self, table: &Table) -> kudu::Result<bool> {
        let namesakes: Vec<_> = {
            let targets = lock(&self.targets);
            // A cluster that is tied to a Hive metastore ignores the case of names.
            targets.iter().filter_map(Weak::upgrade).filter(|name| name.eq_ignore_ascii_case(table.name())).collect()
        };
        for name in namesakes {
            match self.client.open_table(&name).await {
                Ok(target) if target.id() == table.id() => return Ok(true),
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                // The target's own writer reports what is wrong with it.
                _ => {}
            }
        }
        Ok(false)
    }
}

/// Converts an error of the client. A table that has changed under a writer counts as an outage, so that the engine
/// opens a new writer, which sees the table as it is.
pub(crate) fn from_kudu(error: kudu::Error) -> Error {
    match error.kind() {
        ErrorKind::Unavailable
        | ErrorKind::Fenced
        | ErrorKind::SchemaChanged
        | ErrorKind::TabletGone
        | ErrorKind::TableNotFound
        | ErrorKind::TableExists => Error::unavailable(error.to_string()),
        _ => Error::failed(error.to_string()),
    }
}
