//! Records in a cluster which of its tables are standbys, and which have been promoted.
//!
//! The record is a small table of its own: Kudu refuses settings that it does not know, and comments are the user's.
//! Each fact is a row, so that a job which records its source cannot undo a promotion that it has not seen.

use std::{sync::Arc, time::Duration};

use arrow_array::{ArrayRef, StringArray, cast::AsArray};

use crate::{
    Bounds, Column, ColumnType, Definition, Error, ErrorKind, FlushMode, Input, Operation, Partitioning, Prepared,
    Range, ReplicaSelection, Result, ScanOptions, SessionOptions, Table, WriteFailure, WriterEpoch,
};

const NAME: &str = "anabranch_roles";
const COMMENT: &str = "anabranch.format.version=1";
const COPY_OF: &str = "copy-of";
const PROMOTED: &str = "promoted";
const VALUE_COLUMN: usize = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    Unrecorded,
    /// A standby. The ids are those of the table that it copies, then of the table that that one copies, and so on.
    Standby(Vec<String>),
    Promoted,
}

/// Whether a table of this name holds roles, and so belongs to its own cluster alone.
pub fn holds_roles(table_name: &str) -> bool {
    table_name == roles_name(table_name)
}

/// The name of the table of roles. It is in the same database as the table, since a cluster that is integrated with a
/// Hive metastore allows no names outside a database.
fn roles_name(table_name: &str) -> String {
    table_name.split_once('.').map_or_else(|| NAME.into(), |(database, _)| format!("{database}.{NAME}"))
}

impl Table {
    /// The table that holds this one's role.
    pub fn roles_name(&self) -> String {
        roles_name(self.name())
    }

    /// Reads the table's role. It does not create the table of roles.
    pub async fn role(&self, timeout: Duration) -> Result<Role> {
        let Some(roles) = self.find_roles().await? else { return Ok(Role::Unrecorded) };
        let keys = self.facts(&roles, &[(PROMOTED, Operation::Skip, ""), (COPY_OF, Operation::Skip, "")])?;
        let options =
            ScanOptions { timeout, replica_selection: ReplicaSelection::LeaderOnly, ..ScanOptions::default() };
        let found = roles.find(&keys, &[0, 1], &[VALUE_COLUMN], self.0.client.now().await?, options).await?;
        Ok(match &found[..] {
            [Some(_), _] => Role::Promoted,
            [None, Some(cells)] => {
                let ids = cells[0].as_string_opt::<i32>().map_or("", |text| text.value(0));
                Role::Standby(ids.split(',').map(String::from).collect())
            }
            _ => Role::Unrecorded,
        })
    }

    /// Records that the table is a standby. `of` is as in [`Role::Standby`]. An earlier promotion stays in force unless
    /// `demotes` is set.
    pub async fn record_standby(&self, of: &[String], demotes: bool, timeout: Duration) -> Result<()> {
        let promotion = if demotes { Operation::Delete } else { Operation::Skip };
        self.record(&[(COPY_OF, Operation::Upsert, &of.join(",")), (PROMOTED, promotion, "")], timeout).await
    }

    pub async fn record_promotion(&self, timeout: Duration) -> Result<()> {
        self.record(&[(PROMOTED, Operation::Upsert, self.name())], timeout).await
    }

    async fn record(&self, facts: &[(&str, Operation, &str)], timeout: Duration) -> Result<()> {
        let roles = match self.find_roles().await? {
            Some(roles) => roles,
            None => self.create_roles().await?,
        };
        let options = SessionOptions {
            flush_mode: FlushMode::ManualFlush,
            flush_interval: Duration::ZERO,
            buffer_operations: facts.len(),
            timeout,
            max_cell_bytes: usize::MAX,
            keeps_deleted_rows: false,
        };
        let rows = self.facts(&roles, facts)?;
        let mut session = roles.session(&WriterEpoch::alone(), options);
        let written = async {
            session.apply(&rows, |_| ()).await?;
            session.flush().await
        };
        written.await.map_err(|failure| match failure {
            WriteFailure::Call(error) => error,
            WriteFailure::Row { cause, .. } => Error::invalid(cause).context(roles.name()),
            WriteFailure::Refused(refusal) => Error::invalid(refusal.to_string()).context(roles.name()),
        })
    }

    /// Each fact has a name, what to do with it, and a value.
    fn facts(&self, roles: &Table, facts: &[(&str, Operation, &str)]) -> Result<Prepared> {
        let input =
            |texts: Vec<&str>| Some(Input { values: Arc::new(StringArray::from(texts)) as ArrayRef, unset: None });
        let inputs = [
            input(vec![self.id(); facts.len()]),
            input(facts.iter().map(|(name, ..)| *name).collect()),
            input(facts.iter().map(|(.., value)| *value).collect()),
        ];
        roles.prepare(&inputs, facts.iter().map(|(_, operation, _)| *operation).collect())
    }

    async fn find_roles(&self) -> Result<Option<Table>> {
        match self.0.client.open_table(&self.roles_name()).await {
            Ok(roles) if roles.definition().comment == COMMENT => Ok(Some(roles)),
            Ok(roles) => Err(Error::invalid(format!(
                "the Kudu table `{}` lacks the comment `{COMMENT}`: a newer Anabranch made it, or something else did",
                roles.name()
            ))),
            Err(error) if error.kind() == ErrorKind::TableNotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn create_roles(&self) -> Result<Table> {
        let client = &self.0.client;
        let name = self.roles_name();
        let columns = [("table_id", true), ("fact", true), ("value", false)];
        let whole = Range { bounds: Bounds::default(), hash: Vec::new() };
        let mut definition = Definition {
            columns: columns.map(|(name, is_key)| Column::new(name, ColumnType::String, is_key)).into(),
            partitioning: Partitioning { hash: Vec::new(), range_columns: Vec::new(), ranges: vec![whole] },
            comment: COMMENT.into(),
            ..Definition::default()
        };
        let mut created = client.create_table(&name, &definition).await;
        // A small cluster may have too few servers for its own default.
        if created.as_ref().is_err_and(|error| error.kind() == ErrorKind::Invalid) {
            definition.replicas = self.definition().replicas;
            created = client.create_table(&name, &definition).await;
        }
        match created {
            Err(error) if error.kind() == ErrorKind::TableExists => client.open_table(&name).await,
            created => created,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_are_kept_in_the_database_of_their_tables() {
        assert_eq!(roles_name("orders"), "anabranch_roles");
        assert_eq!(roles_name("impala::shop.orders"), "impala::shop.anabranch_roles");
        assert!(holds_roles("anabranch_roles") && holds_roles("shop.anabranch_roles"));
        assert!(!holds_roles("my_anabranch_roles") && !holds_roles("anabranch_roles.orders"));
    }
}
