//! Finds the changes to other tables that InnoDB's foreign keys pass on to a table, which the binlog does not show.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_api::Result;
use anabranch_client_mysql::quote_literal;
use anabranch_database::TableName;
use serde::{Deserialize, Serialize};

use super::{READ_DENIED, base_tables, is_in, is_table};
use crate::{
    server::{Server, quoted},
    settings::Settings,
};

/// A change to a table that may change rows of another, or other rows of its own. Its names are folded.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Cascade {
    pub(crate) database: String,
    pub(crate) table: String,
    /// An update of this column, in lower case. Without it, a delete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) column: Option<String>,
}

impl Cascade {
    pub(crate) fn starts_at(&self, name: &TableName) -> bool {
        self.database == name.database && self.table == name.table
    }
}

#[derive(Default)]
pub(crate) struct Cascades {
    pub(crate) found: BTreeSet<Cascade>,
    /// A table on the way whose own foreign keys the user may not see.
    pub(crate) hidden: Option<TableName>,
}

#[derive(Clone)]
struct Reference {
    /// The table and the column that refer. The column is in lower case.
    child: TableName,
    column: String,
    parent: TableName,
    parent_column: String,
    on_delete: String,
    on_update: String,
}

/// The foreign keys of the databases that have been needed so far, column by column.
#[derive(Default)]
pub(crate) struct ForeignKeys {
    references: BTreeMap<String, Vec<Reference>>,
    is_hidden: BTreeMap<TableName, bool>,
}

impl ForeignKeys {
    pub(crate) async fn cascades_into(
        &mut self,
        server: &Server,
        settings: &Settings,
        table: &TableName,
    ) -> Result<Cascades> {
        let mut cascades = Cascades::default();
        // The changes whose causes are still to be found. `None` is any change.
        let mut open = vec![(settings.folded(&table.database, &table.table), None)];
        while let Some((child, change)) = open.pop() {
            if change.is_some() && self.is_hidden(server, &child).await? {
                cascades.hidden = Some(child);
                continue;
            }
            let references = self.of_database(server, settings, &child.database).await?;
            for reference in references.iter().filter(|reference| reference.child == child) {
                for cause in reference.causes_of(change.as_ref()) {
                    if cascades.found.insert(cause.clone()) {
                        open.push((reference.parent.clone(), Some(cause)));
                    }
                }
            }
        }
        Ok(cascades)
    }

    /// A parent may also be missing, as it is while a dump is loaded.
    async fn is_hidden(&mut self, server: &Server, table: &TableName) -> Result<bool> {
        if let Some(known) = self.is_hidden.get(table) {
            return Ok(*known);
        }
        let is_hidden = base_tables(server, &is_table(table)).await?.is_empty() && {
            let read = server.try_query(&format!("SELECT 1 FROM {} LIMIT 0", quoted(table))).await?;
            read.is_err_and(|error| error.code().is_some_and(|code| READ_DENIED.contains(&code)))
        };
        self.is_hidden.insert(table.clone(), is_hidden);
        Ok(is_hidden)
    }

    async fn of_database(&mut self, server: &Server, settings: &Settings, database: &str) -> Result<&[Reference]> {
        if !self.references.contains_key(database) {
            self.references.insert(database.to_owned(), references(server, settings, database).await?);
        }
        Ok(&self.references[database])
    }
}

async fn references(server: &Server, settings: &Settings, database: &str) -> Result<Vec<Reference>> {
    let rules = format!(
        "SELECT TABLE_NAME, CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE FROM information_schema.REFERENTIAL_CONSTRAINTS
        WHERE CONSTRAINT_SCHEMA = {}",
        quote_literal(database)
    );
    let rules = server.select(&rules).await?.into_iter();
    let rules: BTreeMap<_, _> = rules.map(|[table, name, delete, update]| ((table, name), (delete, update))).collect();
    if rules.is_empty() {
        return Ok(Vec::new());
    }
    let columns = format!(
        "SELECT TABLE_NAME, CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
        FROM information_schema.KEY_COLUMN_USAGE WHERE {} AND REFERENCED_TABLE_NAME IS NOT NULL",
        is_in(database)
    );
    let reference = |[table, name, column, parent_database, parent, parent_column]: [String; 6]| {
        let child = settings.folded(database, &table);
        let (on_delete, on_update) = rules.get(&(table, name))?.clone();
        let parent = settings.folded(&parent_database, &parent);
        let [column, parent_column] = [column, parent_column].map(|name| name.to_lowercase());
        Some(Reference { child, column, parent, parent_column, on_delete, on_update })
    };
    Ok(server.select(&columns).await?.into_iter().filter_map(reference).collect())
}

impl Reference {
    /// The changes to the parent that lead to this change of the child, or to any.
    fn causes_of(&self, change: Option<&Cascade>) -> impl Iterator<Item = Cascade> {
        let acts = |rule: &str| !matches!(rule, "RESTRICT" | "NO ACTION");
        let wants_delete = change.is_none_or(|change| change.column.is_none());
        let wants_update = change.is_none_or(|change| change.column.as_ref() == Some(&self.column));
        let by_delete = if self.on_delete == "CASCADE" { wants_delete } else { wants_update && acts(&self.on_delete) };
        let by_update = wants_update && acts(&self.on_update);
        let columns = by_delete.then_some(None).into_iter().chain(by_update.then(|| Some(self.parent_column.clone())));
        columns.map(|column| Cascade {
            database: self.parent.database.clone(),
            table: self.parent.table.clone(),
            column,
        })
    }
}
