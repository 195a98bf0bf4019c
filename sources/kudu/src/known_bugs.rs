//! Refuses a source whose version, flags or restarts can change rows without a trace in a diff scan.

use std::{collections::HashMap, sync::Mutex};

use anabranch_api::{Error, Result, lock};
use anabranch_client_kudu::{Client, ErrorKind, Table, TabletServer, Timestamp, Version};
use futures::future::join_all;

use crate::{
    checkpoint::Layout,
    error::{RESYNC, from_kudu},
};

/// Before 1.15 a diff scan can crash a server (KUDU-3291). Before this, each replica may or may not reset a new column
/// at an upsert that does not know of it (KUDU-3495).
const OLDEST_VERSION: Version = Version(1, 17, 1);
const THREADS: &str = "maintenance_manager_num_threads";
pub(crate) const COLLECTS_DELETED: &str = "enable_deleted_rowset_gc";

/// With several maintenance threads, a server can discard a rowset of deleted rows while it still flushes the deletes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deletes {
    AreKept,
    /// The server does not tell its flags.
    Unknown,
    CanBeLost,
}

#[derive(Default)]
pub(crate) struct KnownBugs {
    /// A cache by server address: when the server started, and a verdict that holds until it restarts.
    settled: Mutex<HashMap<String, (u64, Deletes)>>,
}

impl KnownBugs {
    /// Fails if the window from `start` would be wrong. Otherwise returns whether its rows must be counted, since
    /// the servers do not tell their flags.
    pub(crate) async fn check(
        &self,
        client: &Client,
        table: &Table,
        layout: &mut Layout,
        start: Option<Timestamp>,
    ) -> Result<bool> {
        let servers = table.servers().await.map_err(from_kudu)?;
        servers.iter().try_for_each(check_version)?;
        check_restarts(table, &servers, layout, start)?;
        let deletes = join_all(servers.iter().map(|server| self.deletes_of(client, server))).await;
        let risky = servers.iter().zip(&deletes).filter(|(_, deletes)| **deletes == Deletes::CanBeLost);
        let risky: Vec<_> = risky.map(|(server, _)| server.to_string()).collect();
        if !risky.is_empty() {
            layout.may_lack_deletes = true;
            return Err(Error::failed(format!(
                "with --{THREADS} above 1, diff scans can miss deletes on the tablet servers {}",
                risky.join(", ")
            ))
            .with_hint(format!(
                "give each --{COLLECTS_DELETED}=false, in its flag file and at once with `kudu tserver set_flag \
                 ADDRESS {COLLECTS_DELETED} false`. If the table was copied before, {RESYNC}"
            )));
        }
        if layout.may_lack_deletes {
            let name = table.name();
            let message =
                format!("deletes from the Kudu table `{name}` may have been lost while --{THREADS} allowed it");
            return Err(Error::failed(message).with_hint(RESYNC));
        }
        Ok(deletes.contains(&Deletes::Unknown))
    }

    async fn deletes_of(&self, client: &Client, server: &TabletServer) -> Deletes {
        let settled = lock(&self.settled).get(&server.to_string()).copied();
        if let Some((_, deletes)) = settled.filter(|(started_at, _)| *started_at == server.started_at) {
            return deletes;
        }
        let deletes = match client.flags_of(server, &[THREADS, COLLECTS_DELETED]).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => return Deletes::Unknown,
            Err(_) => Deletes::Unknown,
            Ok(flags) if flags.get(THREADS).is_some_and(|count| count == "1") => Deletes::AreKept,
            // This flag can change while the server runs.
            Ok(flags) if flags.get(COLLECTS_DELETED).is_some_and(|is_on| is_on == "true") => return Deletes::CanBeLost,
            Ok(_) => return Deletes::AreKept,
        };
        lock(&self.settled).insert(server.to_string(), (server.started_at, deletes));
        deletes
    }
}

fn check_version(server: &TabletServer) -> Result<()> {
    let Some(version) = server.version.filter(|&version| version < OLDEST_VERSION) else { return Ok(()) };
    Err(Error::failed(format!("the tablet server {server} runs Kudu {version}, whose diff scans can miss changes"))
        .with_hint(format!("upgrade the source's cluster to {OLDEST_VERSION} or later")))
}

/// A server that replays its log can give a row of a non-unique key another `auto_incrementing_id`.
fn check_restarts(
    table: &Table,
    servers: &[TabletServer],
    layout: &mut Layout,
    start: Option<Timestamp>,
) -> Result<()> {
    let has_counter = table.definition().key().iter().any(|column| column.is_auto_incrementing);
    let Some(latest) = servers.iter().max_by_key(|server| server.started_at).filter(|_| has_counter) else {
        return Ok(());
    };
    let known = layout.servers_started_by.or(start.map(|start| start.since_epoch().as_secs()));
    if known.is_some_and(|known| latest.started_at > known) {
        return Err(Error::failed(format!(
            "the Kudu table `{}` has a non-unique key, and the start of the tablet server {latest} may have \
             renumbered its `auto_incrementing_id`, which no diff scan shows",
            table.name()
        ))
        .with_hint(RESYNC));
    }
    layout.servers_started_by.get_or_insert(latest.started_at);
    Ok(())
}
