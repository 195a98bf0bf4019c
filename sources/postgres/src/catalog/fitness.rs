//! Whether a table can be replicated exactly, and published without harm to its own users.

use anabranch_api::{Error, Result, TableSpec};
use anabranch_client_postgres::quote_identifier;
use anabranch_database::TableName;

use super::{Part, Table};

/// From this version on, updates of a published table fail if its identity has a column that cannot be published.
const STRICT_GENERATED_COLUMNS: u32 = 18;

impl Table {
    /// The error's hint has the SQL that mends the table, where there is such.
    pub(super) fn check(&self, name: &TableName, spec: &TableSpec, user: &str, version: u32) -> Result<()> {
        match self.flaw(spec, version).or_else(|| self.lack_of_rights(user)) {
            Some((cause, hint)) => Err(Error::failed(format!("`{name}` {cause}")).with_hint(hint)),
            None => Ok(()),
        }
    }

    /// Whether nothing but the user's rights could be missing.
    pub(crate) fn is_fit(&self, spec: &TableSpec, version: u32) -> bool {
        self.flaw(spec, version).is_none()
    }

    fn flaw(&self, spec: &TableSpec, version: u32) -> Option<(String, String)> {
        let table = self.quoted();
        if self.is_partition {
            return Some(("is a partition".into(), "replicate the table that it is part of, with a `filter`".into()));
        }
        if let Some(part) = self.parts.iter().find(|part| !part.is_logged) {
            let cause = format!("keeps rows in `{}`, whose changes are not in the log", part.name);
            return Some((cause, format!("leave the table out, or run: ALTER TABLE {} SET LOGGED;", part.quoted())));
        }
        if self.guards_of(&spec.key).is_empty() && self.unique_indexes_within(&spec.key).next().is_some() {
            let cause = "has a deferrable key, which two rows may share within a transaction";
            return Some((cause.into(), "make that constraint anew without DEFERRABLE, or set another `key`".into()));
        }
        if self.is_partitioned && !self.key.as_ref().is_some_and(|key| key.is_primary && key.is_immediate) {
            let cause =
                "is partitioned and has no primary key, so updates of a new partition would fail once it is published";
            return Some((cause.into(), format!("run: ALTER TABLE {table} ADD PRIMARY KEY (COLUMNS);")));
        }
        let is_strict = version >= STRICT_GENERATED_COLUMNS;
        let mut key = spec.key.iter().filter_map(|name| self.column(name));
        if let Some(column) = key.find(|column| column.generation.is_some() && !is_strict) {
            let cause = format!("has the generated column `{}` in its key, which the log leaves out", column.name);
            return Some((cause, "set `key` to other columns, or upgrade to PostgreSQL 18".into()));
        }
        if self.columns.iter().any(|column| column.is_virtual) && self.parts.iter().any(|part| part.logs_whole_rows) {
            let cause =
                "has a virtual column and REPLICA IDENTITY FULL, so its updates would fail once it is published";
            return Some((cause.into(), format!("run: ALTER TABLE {table} REPLICA IDENTITY DEFAULT;")));
        }
        let lacking = Vec::from_iter(self.parts.iter().filter(|part| !self.logs_key(part, spec)));
        let cause = match lacking.first()?.identity.is_empty() {
            true => "has no replica identity, so its own updates and deletes would fail once it is published",
            false => "has a replica identity without all columns of `key`, so a delete would not name its row",
        };
        if is_strict && self.has_generated_columns() {
            // FULL could make its updates fail in a publication that the job does not control.
            let hint = "give it a primary key of the columns of `key`, or such a unique index as its replica identity";
            return Some((cause.into(), hint.into()));
        }
        let statements = lacking.iter().map(|part| format!("ALTER TABLE {} REPLICA IDENTITY FULL;", part.quoted()));
        Some((cause.into(), format!("run: {}", Vec::from_iter(statements).join(" "))))
    }

    fn logs_key(&self, part: &Part, spec: &TableSpec) -> bool {
        let mut key = spec.key.iter().filter(|name| self.column(name).is_some());
        part.logs_whole_rows || (!part.identity.is_empty() && key.all(|name| part.identity.contains(name)))
    }

    fn lack_of_rights(&self, user: &str) -> Option<(String, String)> {
        let role = quote_identifier(user);
        if !self.is_readable {
            let (schema, table) = (quote_identifier(&self.schema), self.quoted());
            let grants = format!("GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON {table} TO {role};");
            return Some((format!("cannot be read by the user `{user}`"), format!("run: {grants}")));
        }
        let cause = format!("has row-level security, which would hide rows from the user `{user}`");
        self.hides_rows.then(|| (cause, format!("run: ALTER ROLE {role} BYPASSRLS;")))
    }
}
