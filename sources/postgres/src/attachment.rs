//! What the job needs in the database, what it holds back there, and how that is removed.

use std::sync::Arc;

use anabranch_api::{Attachment, Error, ErrorKind, Result, RetainedLog, TableSpec};
use anabranch_client_postgres::quote_identifier;
use anabranch_database::with_patterns_resolved;
use async_trait::async_trait;
use serde::Deserialize;

use crate::{
    catalog::{self, Catalog, Table},
    publication::{Publication, statement_to_create},
    server::Server,
    slot::{self, Slot},
};

#[derive(Deserialize)]
struct Room {
    slots: u32,
    max_slots: u32,
    may_publish: bool,
    may_replicate: bool,
}

#[async_trait]
impl Attachment for Server {
    async fn check(&self, tables: &[Arc<TableSpec>]) -> Result<Vec<Error>> {
        let room: Room = self
            .select_one(
                "SELECT (SELECT count(*) FROM pg_replication_slots) AS slots,
                    current_setting('max_replication_slots')::int AS max_slots,
                    has_database_privilege(current_database(), 'CREATE') AS may_publish,
                    (SELECT rolreplication OR rolsuper FROM pg_roles WHERE rolname = current_user) AS may_replicate",
            )
            .await?;
        let mut findings = Vec::from_iter(slot::connect(self).await.err());
        // Managed services give the right through a role, so the attribute counts only once the connection has failed.
        if !room.may_replicate && findings.iter().any(|finding| finding.message().contains("wal_level")) {
            findings.push(slot::lack_of_right(self));
        }
        match Slot::find(self).await {
            Err(error) if *error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(error) => findings.push(error),
            Ok(None) if room.slots >= room.max_slots => {
                let statement = format!("ALTER SYSTEM SET max_replication_slots = {};", room.max_slots + 10);
                let finding = Error::failed("the server has no room for another replication slot");
                findings.push(finding.with_hint(format!("restart the server after you run: {statement}")));
            }
            Ok(Some(slot)) if slot.is_lost => {
                let cause = format!("the server has dropped the log that the replication slot `{}` needs", self.slot);
                findings.push(Error::failed(cause).with_hint("`anabranch run CONFIG --resync` makes a new slot"));
            }
            Ok(_) => {}
        }
        findings.extend(self.check_tables(tables, room.may_publish).await?);
        Ok(findings)
    }

    async fn retained_log(&self) -> Result<Option<RetainedLog>> {
        let slot = Slot::find(self).await?.filter(|slot| !slot.is_lost);
        Ok(slot.map(|slot| RetainedLog {
            bytes: slot.retained_bytes.unwrap_or(0),
            headroom_bytes: slot.headroom_bytes.map(|bytes| bytes.try_into().unwrap_or(0)),
        }))
    }

    async fn detach(&self, is_dry_run: bool) -> Result<Vec<String>> {
        let mut removed = Vec::new();
        if Slot::find(self).await?.is_some() {
            if !is_dry_run {
                Slot::remove(self).await?;
            }
            removed.push(format!("replication slot `{}`", self.slot));
        }
        if Publication::find(self).await?.is_some_and(|publication| publication.is_ours) {
            if !is_dry_run {
                self.query(&format!("DROP PUBLICATION {}", quote_identifier(&self.publication))).await?;
            }
            removed.push(format!("publication `{}`", self.publication));
        }
        Ok(removed)
    }
}

impl Server {
    async fn check_tables(&self, entries: &[Arc<TableSpec>], may_publish: bool) -> Result<Vec<Error>> {
        let specs = with_patterns_resolved(entries, catalog::all_tables(self).await?);
        let catalog = Catalog::load(self, &specs).await?;
        let mut findings = Vec::new();
        let mut tables = Vec::new();
        for spec in &specs {
            findings.extend(catalog.layout(spec, &self.config.user).err());
            // SQL that publishes a table which is not fit could make the table's own updates fail.
            let found = catalog.find(spec).ok().filter(|(_, table)| table.is_fit(spec, catalog.version));
            tables.extend(found.filter(|found| !tables.contains(found)));
        }
        let Some(publication) = Publication::find(self).await? else {
            let tables = Vec::from_iter(tables.iter().map(|(_, table)| -> &Table { table }));
            if !may_publish || tables.iter().any(|table| !table.is_owned) {
                let user = &self.config.user;
                let cause =
                    format!("the publication `{}` is missing, and the user `{user}` may not make it", self.publication);
                let statement = statement_to_create(self, catalog.version, &tables);
                findings.push(Error::failed(cause).with_hint(format!("as the tables' owner, run: {statement}")));
            }
            return Ok(findings);
        };
        for (name, table) in
            tables.into_iter().filter(|(_, table)| publication.has(table) || !publication.can_add(table))
        {
            findings.extend(publication.membership(name, table).err());
        }
        Ok(findings)
    }
}
