//! What is remembered of a table, in order to notice DDL that changes its rows without logging them.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_api::{Error, Result, TableChange, TableSpec};
use anabranch_client_postgres::{quote_identifier, quote_literal};
use anabranch_database::list;
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::watch::rewrite;
use crate::{
    catalog::{Catalog, Column, Part, Table},
    publication::Membership,
    server::{Server, WAIT_BRIEFLY},
};

/// Rows that were loaded into a new table come first in it.
const FIRST_ROWS: usize = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    id: u32,
    membership: Membership,
    /// The file and the attachment of each part, by its id.
    parts: BTreeMap<u32, (u32, String)>,
    columns: BTreeMap<i16, ColumnPrint>,
    /// The names that columns have had. A sink may still hold values under them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    former_names: BTreeSet<String>,
    /// The numbers of the columns that the config left out.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    left_out: BTreeSet<i16>,
    key: Vec<String>,
    /// The indexes that kept the key unique.
    guards: Vec<u32>,
}

/// It is stored as a list, since every file of the journal repeats it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredColumn", into = "StoredColumn")]
struct ColumnPrint {
    name: String,
    version: u32,
    newest_label: u32,
    /// A digest of what turns the stored bytes into our value.
    meaning: u64,
}

type StoredColumn = (String, u32, u32, u64);

impl From<StoredColumn> for ColumnPrint {
    fn from((name, version, newest_label, meaning): StoredColumn) -> Self {
        Self { name, version, newest_label, meaning }
    }
}

impl From<ColumnPrint> for StoredColumn {
    fn from(column: ColumnPrint) -> Self {
        (column.name, column.version, column.newest_label, column.meaning)
    }
}

fn meaning(catalog: &Catalog, column: &Column, newest_label: u32) -> u64 {
    // A `numeric` that loses its limits keeps its bytes, but becomes a string.
    let is_text = catalog.types.data_type(column.type_id, column.type_modifier, column.dimensions) == DataType::Utf8;
    let generation = column.generation.as_deref().and_then(|digest| u64::from_str_radix(digest.get(..16)?, 16).ok());
    catalog.types.digest(column.type_id, newest_label) ^ generation.unwrap_or(0) ^ u64::from(is_text)
}

fn is_needed(spec: &TableSpec, column: &Column) -> bool {
    spec.key.contains(&column.name) || spec.shape.needs(&column.name)
}

impl Fingerprint {
    pub(super) fn new(
        catalog: &Catalog,
        spec: &TableSpec,
        table: &Table,
        membership: Membership,
        earlier: Option<&Self>,
    ) -> Self {
        let print = |column: &Column| {
            let newest_label = catalog.types.newest_label(column.type_id);
            let meaning = meaning(catalog, column, newest_label);
            (column.number, ColumnPrint { name: column.name.clone(), version: column.version, newest_label, meaning })
        };
        let mut former_names = BTreeSet::new();
        if let Some(earlier) = earlier {
            former_names.extend(earlier.names().filter(|name| table.column(name).is_none()).cloned());
        }
        Self {
            id: table.id,
            membership,
            parts: table.parts.iter().map(|part| (part.id, (part.file, part.attachment.clone()))).collect(),
            columns: table.columns.iter().map(print).collect(),
            former_names,
            left_out: table
                .columns
                .iter()
                .filter(|column| !is_needed(spec, column))
                .map(|column| column.number)
                .collect(),
            key: spec.key.clone(),
            guards: table.guards_of(&spec.key),
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.columns.values().map(|column| &column.name).chain(&self.former_names)
    }

    /// Refuses a table whose key was unique and may no longer be, since rows with one key would become one.
    pub(super) fn check_key(&self, spec: &TableSpec, table: &Table) -> Result<()> {
        let has_columns = spec.key.iter().all(|name| table.column(name).is_some());
        if self.key != spec.key || self.guards.is_empty() || !has_columns || !table.guards_of(&spec.key).is_empty() {
            return Ok(());
        }
        let columns = list(spec.key.iter().map(|name| quote_identifier(name)));
        let constraint = if table.key.is_some() { "UNIQUE" } else { "PRIMARY KEY" };
        Err(Error::failed(format!("no index keeps the key `{}` unique any more", spec.key.join(", "))).with_hint(
            format!(
                "write to a new table with another `key`, or run: ALTER TABLE {} ADD {constraint} ({columns});",
                table.quoted()
            ),
        ))
    }

    /// Refuses a table in which a column that the config hides has been renamed, so that it would pass now.
    pub(super) fn check_hidden_columns(&self, spec: &TableSpec, table: &Table) -> Result<()> {
        for column in table.columns.iter().filter(|_| table.id == self.id) {
            let Some(ColumnPrint { name: before, .. }) = self.columns.get(&column.number) else { continue };
            let now = &column.name;
            let is_ruled_out = spec
                .shape
                .in_sinks
                .iter()
                .chain([&spec.shape])
                .any(|shape| shape.hides(before) && !shape.hides(now) && !shape.is_named_to_pass(now));
            if is_ruled_out {
                return Err(Error::failed(format!(
                    "column `{before}`, which is kept from a sink, was renamed to `{now}`"
                ))
                .with_hint(format!("put `{now}` in its place in `exclude` or `computed`, and run again")));
            }
        }
        Ok(())
    }

    /// Says how the rows have changed outside the log since this was taken, if they may have.
    pub(super) async fn rewrite(
        &self,
        server: &Server,
        catalog: &Catalog,
        spec: &TableSpec,
        table: &Table,
        membership: &Membership,
    ) -> Result<Option<TableChange>> {
        if let Some(cause) = self.change_of_rows(server, table, membership).await? {
            return Ok(Some(rewrite(&cause)));
        }
        let guards = table.guards_of(&spec.key);
        if !self.guards.is_empty() && !self.guards.iter().any(|id| guards.contains(id)) {
            return Ok(Some(rewrite("the index of the key was made anew")));
        }
        // The key comes first, since a change there is the graver one.
        let (key, others): (Vec<_>, Vec<_>) = table.columns.iter().partition(|column| spec.key.contains(&column.name));
        let needed = key.into_iter().chain(others.into_iter().filter(|column| spec.shape.needs(&column.name)));
        Ok(needed.into_iter().find_map(|column| {
            let cause = format!("column `{}` {}", column.name, self.change_of_column(catalog, table, column)?);
            Some(TableChange::Rewritten { cause, keeps_keys: !spec.key.contains(&column.name) })
        }))
    }

    fn has_new_file(&self, part: &Part) -> bool {
        self.parts.get(&part.id).is_some_and(|(file, _)| *file != part.file)
    }

    async fn change_of_rows(&self, server: &Server, table: &Table, membership: &Membership) -> Result<Option<String>> {
        if self.id != table.id {
            return Ok(Some("the table was replaced by another of its name".into()));
        }
        if self.membership != *membership {
            return Ok(Some("the table's publication was changed".into()));
        }
        if !table.is_partitioned {
            // Only a publication that lists a table keeps it from being set UNLOGGED for a while.
            let may_have_been_unlogged =
                membership.listing.is_none() && table.parts.iter().any(|part| self.has_new_file(part));
            return Ok(may_have_been_unlogged.then(|| "the table was rewritten".into()));
        }
        let is_attached = |id: &u32, attachment: &String| {
            table.parts.iter().any(|part| part.id == *id && part.attachment == *attachment)
        };
        if self.parts.iter().any(|(id, (_, attachment))| !is_attached(id, attachment)) {
            return Ok(Some("a partition was dropped or detached".into()));
        }
        for part in &table.parts {
            let is_new = !self.parts.contains_key(&part.id);
            if self.has_new_file(part) || (is_new && part.file != part.id) {
                return Ok(Some(format!("the partition `{}` was truncated or rewritten", part.name)));
            }
            if is_new && may_have_come_with_rows(server, part).await? {
                return Ok(Some(format!("the partition `{}` was attached with its rows", part.name)));
            }
        }
        Ok(None)
    }

    fn change_of_column(&self, catalog: &Catalog, table: &Table, column: &Column) -> Option<String> {
        // VACUUM FULL and TRUNCATE also give a new file, but they alter no column.
        let has_new_file = table.parts.iter().any(|part| self.has_new_file(part));
        let Some(before) = self.columns.get(&column.number) else {
            let has_default = table.parts.iter().any(|part| part.columns_with_old_default.contains(&column.name));
            if has_default || has_new_file || column.is_virtual {
                return Some("was added with a value for the older rows".into());
            }
            return self
                .names()
                .any(|name| *name == column.name)
                .then(|| "was added under a name that another had".into());
        };
        if self.left_out.contains(&column.number) {
            return Some("is no longer left out".into());
        }
        if before.name != column.name {
            return Some(format!("was renamed from `{}`", before.name));
        }
        let has_new_meaning = before.meaning != meaning(catalog, column, before.newest_label);
        (has_new_meaning || (has_new_file && before.version != column.version))
            .then(|| "or its type was altered".into())
    }
}

/// The log has only the rows that a partition has got since it was attached.
async fn may_have_come_with_rows(server: &Server, part: &Part) -> Result<bool> {
    let is_older = match &part.made_attached_by {
        Some(transaction) => format!("xmin::text = {}", quote_literal(transaction)),
        None => "true".into(),
    };
    let first_rows = format!("SELECT xmin FROM ONLY {} LIMIT {FIRST_ROWS}", part.quoted());
    let older_rows = server
        .try_query(&format!("{WAIT_BRIEFLY} SELECT 1 FROM ({first_rows}) first WHERE {is_older} LIMIT 1"))
        .await?;
    // A user who may read the whole table need not be allowed to read its partitions.
    Ok(older_rows.map_or(true, |rows| !rows.is_empty()))
}
