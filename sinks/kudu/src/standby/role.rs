//! Records which table is the primary and which the standby, so that a mirror never writes to a primary.

use anabranch_api::{Error, Result};
use anabranch_client_kudu as kudu;
use anabranch_client_kudu::{ErrorKind, Role, Table, Version};

use crate::{cluster::from_kudu, settings::Settings};

/// A standby may have standbys of its own. This bounds the list of upstream tables that each records.
const LONGEST_CHAIN: usize = 16;
/// A standby is checked for other writers with diff scans, which can crash older servers.
const OLDEST_VERSION: Version = Version(1, 15, 0);

/// All mirrors of a table write under one client id, so that a promotion can fence them off without reading their
/// checkpoints.
pub(crate) fn mirror_client_id(table: &Table) -> String {
    format!("anabranch-{}", table.id())
}

impl Settings {
    async fn role(&self, table: &Table) -> Result<Role> {
        table.role(self.timeout()).await.map_err(|error| about_roles(table, error))
    }

    /// Returns an error to report if the table has been promoted, so that no mirror may write to it.
    pub(crate) async fn promotion(&self, table: &Table) -> Result<Option<Error>> {
        if self.role(table).await? != Role::Promoted {
            return Ok(None);
        }
        let error = Error::failed(format!("the Kudu table `{}` has been promoted to the primary", table.name()));
        Ok(Some(error.with_hint(
            "leave this job stopped. To make the table a standby again, overwrite it with `anabranch run --resync`",
        )))
    }

    pub(crate) async fn check_not_promoted(&self, table: &Table) -> Result<()> {
        self.promotion(table).await?.map_or(Ok(()), Err)
    }

    /// Makes the table a primary, and returns whether it was a standby until now. No write of a mirror reaches it
    /// afterwards.
    pub(crate) async fn promote(&self, table: &Table) -> Result<bool> {
        let was_standby = self.role(table).await? != Role::Promoted;
        table.record_promotion(self.timeout()).await.map_err(|error| about_roles(table, error))?;
        // A mirror reads the role after its epoch has begun. So a mirror that has missed the promotion has an earlier
        // epoch than this one, and is fenced off.
        let epoch = self.cluster.client.begin_epoch(&mirror_client_id(table)).await.map_err(from_kudu)?;
        epoch.fence_predecessors(table, self.timeout()).await.map_err(from_kudu)?;
        Ok(was_standby)
    }

    /// Records the table as a standby of `source`, and fails if `source` is a standby of it. A promoted table stays
    /// promoted, unless this call `demotes` it.
    pub(crate) async fn record_direction(&self, table: &Table, source: &Table, demotes: bool) -> Result<()> {
        check_version(table).await?;
        let mut chain = self.originals_of(source, table).await?;
        chain.insert(0, source.id().into());
        chain.truncate(LONGEST_CHAIN);
        match self.role(table).await? {
            Role::Standby(recorded) if recorded == chain => return Ok(()),
            Role::Promoted if !demotes => return Ok(()),
            _ => {}
        }
        table.record_standby(&chain, demotes, self.timeout()).await.map_err(|error| about_roles(table, error))?;
        // Of two jobs that start in opposite directions at once, at least one sees the other's record now.
        self.originals_of(source, table).await.map(drop)
    }

    /// The ids of the tables that the source is a standby of. Fails if the sink is among them.
    async fn originals_of(&self, source: &Table, sink: &Table) -> Result<Vec<String>> {
        match self.role(source).await? {
            Role::Standby(chain) if chain.iter().any(|id| id == sink.id()) => Err(Error::failed(format!(
                "the source `{}` is a standby of the sink `{}`, so this job would overwrite the primary",
                source.name(),
                sink.name()
            ))
            .with_hint(
                "to change the direction, run `anabranch promote` with the config that fills the standby, and then \
                 this job with --resync",
            )),
            Role::Standby(chain) => Ok(chain),
            Role::Promoted | Role::Unrecorded => Ok(Vec::new()),
        }
    }
}

async fn check_version(table: &Table) -> Result<()> {
    for server in table.servers().await.map_err(from_kudu)? {
        if let Some(version) = server.version.filter(|&version| version < OLDEST_VERSION) {
            return Err(Error::failed(format!(
                "the tablet server {server} runs Kudu {version}, which a search for other writers' rows could crash"
            ))
            .with_hint(format!("upgrade the sink's cluster to {OLDEST_VERSION} or later")));
        }
    }
    Ok(())
}

fn about_roles(table: &Table, error: kudu::Error) -> Error {
    let is_denied = error.kind() == ErrorKind::Denied;
    let name = table.roles_name();
    let error = from_kudu(error).context("the record of which table is the standby");
    match is_denied {
        true => {
            error.with_hint(format!("let the job's user read `{name}`, and create and write it in the sink's cluster"))
        }
        false => error,
    }
}
