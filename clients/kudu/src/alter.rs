//! Changes a table's columns, ranges and comment.

use std::time::Duration;

use crate::{
    Bounds, Column, Definition, Error, ErrorKind, Range, Result, Table,
    partition::{CUSTOM_HASH_FEATURE, encode_hash},
    proto::{self, AlterStep},
    rpc::Call,
    schema::written_schema,
};

/// How long the tablets may take to apply a change that the master has accepted.
pub(crate) const ALTER_LIMIT: Duration = Duration::from_secs(120);
/// Limits how many tablets the tablet servers have to create at once.
const RANGES_PER_CALL: usize = 16;

const ADD_COLUMN: i32 = 1;
const DROP_COLUMN: i32 = 2;
const ALTER_COLUMN: i32 = 4;
const ADD_RANGE: i32 = 5;
const DROP_RANGE: i32 = 6;

#[derive(Debug, Clone)]
pub enum Alteration {
    /// Adds a column, with its read default and its write default.
    AddColumn(Column),
    DropColumn(String),
    RenameColumn {
        from: String,
        to: String,
    },
    /// Gives the column of this name the write default, storage, comment and immutability of this one.
    SetAttributes(Column),
    AddRange(Range),
    /// Drops a range, and with it all of its rows.
    DropRange(Bounds),
    SetComment(String),
}

impl Table {
    /// Applies the alterations in order, and returns the table as it is afterwards. A failure may leave some applied.
    pub async fn alter(&self, alterations: &[Alteration]) -> Result<Self> {
        let is_range = |alteration: &_| matches!(alteration, Alteration::AddRange(_) | Alteration::DropRange(_));
        let mut table = self.clone();
        // Bounds are encoded as rows of the table's columns, so the columns must not change in the same call.
        for run in alterations.chunk_by(|a, b| is_range(a) == is_range(b)) {
            for call in run.chunks(if is_range(&run[0]) { RANGES_PER_CALL } else { run.len() }) {
                table = table.alter_at_once(call).await?;
            }
        }
        Ok(table)
    }

    async fn alter_at_once(&self, alterations: &[Alteration]) -> Result<Self> {
        let client = &self.0.client;
        let about = self.about();
        let mut request = proto::AlterTable { table: about.table.clone(), ..Default::default() };
        let mut features = Vec::new();
        for alteration in alterations {
            add(&mut request, &mut features, alteration, self.definition())?;
        }
        let outcome =
            client.ask_master::<proto::Empty>(Call::to_master("AlterTable", &request).requiring(features)).await;
        client.wait_until_done("IsAlterTableDone", &about, self.name()).await?;
        let altered = client.open_table(self.name()).await?;
        let kind = match &outcome {
            _ if altered.id() != self.id() => ErrorKind::TableNotFound,
            Ok(_) => return Ok(altered),
            // If the reply to an attempt was lost, the retry fails because the change has already been made.
            Err(_) if altered.definition() != self.definition() => ErrorKind::SchemaChanged,
            Err(error) => error.kind(),
        };
        let cause = outcome.map_or_else(|error| error.to_string(), |_| "it was replaced meanwhile".into());
        Err(Error::new(kind, format!("cannot alter the Kudu table `{}`: {cause}", self.name())))
    }
}

fn add(
    request: &mut proto::AlterTable,
    features: &mut Vec<u32>,
    change: &Alteration,
    table: &Definition,
) -> Result<()> {
    let step = |kind| AlterStep { kind: Some(kind), ..Default::default() };
    let alter =
        |delta| AlterStep { alter_column: Some(proto::AlterColumn { delta: Some(delta) }), ..step(ALTER_COLUMN) };
    let mut range_step = |bounds: &Bounds, custom_hash| -> Result<_> {
        request.schema = Some(written_schema(&table.columns));
        let bounds = Some(bounds.encode(&table.columns, &table.partitioning.range_columns)?);
        Ok(Some(proto::RangeStep { bounds, custom_hash }))
    };
    let steps = match change {
        Alteration::AddColumn(column) => {
            features.extend(column.features());
            let add_column = Some(proto::AddColumn { column: column.declared(&column.read_default) });
            let new_default = (column.write_default != column.read_default).then(|| alter(attributes(column)));
            [AlterStep { add_column, ..step(ADD_COLUMN) }].into_iter().chain(new_default).collect()
        }
        Alteration::DropColumn(name) => {
            vec![AlterStep { drop_column: Some(proto::DropColumn { name: name.clone() }), ..step(DROP_COLUMN) }]
        }
        Alteration::RenameColumn { from, to } => {
            vec![alter(proto::ColumnDelta {
                name: Some(from.clone()),
                new_name: Some(to.clone()),
                ..Default::default()
            })]
        }
        Alteration::SetAttributes(column) => {
            features.extend(column.features());
            vec![alter(attributes(column))]
        }
        Alteration::AddRange(Range { bounds, hash }) => {
            let is_custom = *hash != table.partitioning.hash;
            features.extend(is_custom.then_some(CUSTOM_HASH_FEATURE));
            let custom_hash = is_custom.then(|| proto::CustomHash { hash: encode_hash(hash, &table.columns) });
            vec![AlterStep { add_range: range_step(bounds, custom_hash)?, ..step(ADD_RANGE) }]
        }
        Alteration::DropRange(bounds) => vec![AlterStep { drop_range: range_step(bounds, None)?, ..step(DROP_RANGE) }],
        Alteration::SetComment(comment) => {
            request.comment = Some(comment.clone());
            Vec::new()
        }
    };
    request.steps.extend(steps);
    Ok(())
}

fn attributes(column: &Column) -> proto::ColumnDelta {
    proto::ColumnDelta {
        name: Some(column.name.clone()),
        new_name: None,
        write_default: column.write_default.clone(),
        removes_default: column.write_default.is_none().then_some(true),
        encoding: Some(column.storage.encoding),
        compression: Some(column.storage.compression),
        block_size: Some(column.storage.block_size),
        comment: Some(column.comment.clone()),
        is_immutable: Some(column.is_immutable),
    }
}
