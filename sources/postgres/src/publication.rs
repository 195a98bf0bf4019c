//! The publication, which says whose changes the slot sends.

use std::collections::BTreeMap;

use anabranch_api::{Error, Result};
use anabranch_client_postgres::{quote_identifier, quote_literal};
use anabranch_database::{TableName, list};
use serde::Deserialize;

use crate::{
    catalog::Table,
    server::{INSUFFICIENT_PRIVILEGE, Server, WAIT_BRIEFLY},
};

const HAS_SCHEMAS: u32 = 15;
const HAS_GENERATED_COLUMNS: u32 = 18;

#[derive(Deserialize)]
pub(crate) struct Publication {
    pub(crate) id: u32,
    name: String,
    /// The transaction that last changed its settings.
    version: u32,
    pub(crate) is_ours: bool,
    sends_all_changes: bool,
    merges_partitions: bool,
    has_all_tables: bool,
    /// The tables that it lists by name.
    listed: Option<BTreeMap<u32, Listing>>,
    /// For each table of a schema that it lists, the id of that listing.
    in_schemas: Option<BTreeMap<u32, u32>>,
    /// It could send stored generated columns, as from version 18, but does not.
    omits_generated_columns: bool,
}

#[derive(Deserialize)]
struct Listing {
    id: u32,
    quoted: String,
    is_filtered: bool,
}

impl Publication {
    pub(crate) async fn find(server: &Server) -> Result<Option<Self>> {
        let in_schemas = match server.version().await? {
            HAS_SCHEMAS.. => {
                "SELECT json_object_agg(c.oid::int8, s.oid::int8)
                 FROM pg_publication_namespace s JOIN pg_class c ON c.relnamespace = s.pnnspid
                 WHERE s.pnpubid = p.oid AND c.relkind IN ('r', 'p')"
            }
            _ => "SELECT NULL",
        };
        // Older versions have no `prqual` and `prattrs`, so these are looked up in JSON.
        let query = format!(
            "SELECT p.oid::int8 AS id, p.pubname AS name, p.xmin::text::int8 AS version,
                pg_has_role(p.pubowner, 'USAGE') AND obj_description(p.oid, 'pg_publication') IS NOT DISTINCT FROM {}
                    AS is_ours,
                p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate AS sends_all_changes,
                p.pubviaroot AS merges_partitions, p.puballtables AS has_all_tables,
                (SELECT json_object_agg(r.prrelid::int8, json_build_object('id', r.oid::int8, 'quoted', r.prrelid::regclass::text,
                    'is_filtered', coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL))
                    FROM pg_publication_rel r WHERE r.prpubid = p.oid) AS listed,
                ({in_schemas}) AS in_schemas, to_jsonb(p) ->> 'pubgencols' IS NOT DISTINCT FROM 'n' AS omits_generated_columns
            FROM pg_publication p WHERE p.pubname = {}",
            our_comment(server),
            quote_literal(&server.publication),
        );
        Ok(server.select(&query).await?.pop())
    }

    /// Makes it without tables. It must be older than the slot, which cannot decode the log from before it.
    pub(crate) async fn create(server: &Server) -> Result<Self> {
        let name = quote_identifier(&server.publication);
        let create = statement_to_create(server, server.version().await?, &[]);
        let comment = format!("COMMENT ON PUBLICATION {name} IS {}", our_comment(server));
        match server.try_query(&format!("{create} {comment}")).await? {
            Ok(_) => tracing::info!("made the publication `{}`", server.publication),
            Err(error) if error.code() == Some(INSUFFICIENT_PRIVILEGE) => {
                let cause =
                    format!("the user `{}` may not make the publication `{}`", server.config.user, server.publication);
                return Err(Error::failed(cause)
                    .with_hint("`anabranch validate --connect CONFIG` prints the SQL that makes it"));
            }
            Err(error) => return Err(server.error(error)),
        }
        Self::find(server).await?.ok_or_else(|| Error::unavailable("the new publication has been dropped"))
    }

    fn listing(&self, table: &Table) -> Option<&Listing> {
        self.listed.as_ref()?.get(&table.id)
    }

    fn listing_of_schema(&self, table: &Table) -> Option<u32> {
        self.in_schemas.as_ref()?.get(&table.id).copied()
    }

    pub(crate) fn has(&self, table: &Table) -> bool {
        self.has_all_tables || self.listing_of_schema(table).is_some() || self.listing(table).is_some()
    }

    pub(crate) fn can_add(&self, table: &Table) -> bool {
        self.is_ours && table.is_owned
    }

    /// Checks that all changes of a table are sent. The result changes if that may not have been so all the time.
    pub(crate) fn membership(&self, name: &TableName, table: &Table) -> Result<Membership> {
        let refuse = |cause: &str, change: String| {
            let statement = format!("ALTER PUBLICATION {} {change};", quote_identifier(&self.name));
            Err(Error::failed(format!("the publication `{}` {cause} `{name}`", self.name))
                .with_hint(format!("run: {statement}")))
        };
        // This comes first, since the updates of such a table fail once it is published, if its identity has the column.
        if self.omits_generated_columns && table.has_generated_columns() {
            return refuse("leaves out the generated columns of", "SET (publish_generated_columns = stored)".into());
        }
        if !self.has(table) && self.can_add(table) {
            return Err(Error::unavailable(format!(
                "`{name}` could not be added to the publication `{}` yet",
                self.name
            )));
        }
        if !self.has(table) {
            return refuse("lacks the table", format!("ADD TABLE ONLY {}", table.quoted()));
        }
        if !self.sends_all_changes {
            return refuse(
                "leaves out some kinds of changes to",
                "SET (publish = 'insert, update, delete, truncate')".into(),
            );
        }
        if table.is_partitioned && !self.merges_partitions {
            return refuse("does not merge the partitions of", "SET (publish_via_partition_root = true)".into());
        }
        let listing = self.listing(table);
        if listing.is_some_and(|listing| listing.is_filtered) {
            let publication = quote_identifier(&self.name);
            let change =
                format!("DROP TABLE ONLY {0}; ALTER PUBLICATION {publication} ADD TABLE ONLY {0}", table.quoted());
            return refuse("leaves out rows or columns of", change);
        }
        Ok(Membership {
            publication: (self.id, self.version),
            listing: listing.map(|listing| listing.id),
            listing_of_schema: self.listing_of_schema(table),
        })
    }

    /// Makes the job's own publication list these tables and no others, as far as the user owns them. Returns whether
    /// it had to change.
    pub(crate) async fn follow(&self, server: &Server, tables: &[&Table]) -> Result<bool> {
        if !self.is_ours {
            return Ok(false);
        }
        let missing = BTreeMap::from_iter(
            tables
                .iter()
                .filter(|table| !self.has(table) && self.can_add(table))
                .map(|table| (table.id, table.quoted())),
        );
        // A table that has lost its key must go at once, since its updates fail while it is published.
        let unwanted = self.listed.iter().flatten().filter(|(id, _)| tables.iter().all(|table| table.id != **id));
        let changes = Vec::from_iter(
            (unwanted.map(|(_, listing)| ("DROP", &listing.quoted)))
                .chain(missing.values().map(|table| ("ADD", table))),
        );
        // One statement for each, so that no lock is held while another is waited for.
        for (verb, table) in &changes {
            let statement =
                format!("{WAIT_BRIEFLY} ALTER PUBLICATION {} {verb} TABLE ONLY {table}", quote_identifier(&self.name));
            // The table may be locked, or have been dropped just now. That must not hold up the other tables.
            if let Err(error) = server.try_query(&statement).await? {
                tracing::warn!("cannot change the publication `{}`: {error}", self.name);
            }
        }
        Ok(!changes.is_empty())
    }
}

/// The comment by which a job knows the publication that it has made, as an SQL string.
fn our_comment(server: &Server) -> String {
    quote_literal(&format!("Anabranch keeps this for the replication slot {}.", server.slot))
}

/// How a table is published.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, Deserialize)]
pub(crate) struct Membership {
    publication: (u32, u32),
    /// `None` if it is published with its schema or the whole database.
    pub(crate) listing: Option<u32>,
    listing_of_schema: Option<u32>,
}

pub(crate) fn statement_to_create(server: &Server, version: u32, tables: &[&Table]) -> String {
    let listed = match tables {
        [] => String::new(),
        _ => format!(" FOR TABLE {}", list(tables.iter().map(|table| format!("ONLY {}", table.quoted())))),
    };
    let generated = if version >= HAS_GENERATED_COLUMNS { ", publish_generated_columns = stored" } else { "" };
    let name = quote_identifier(&server.publication);
    format!("CREATE PUBLICATION {name}{listed} WITH (publish_via_partition_root = true{generated});")
}
