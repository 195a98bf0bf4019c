//! Creates a table.

use anabranch_client_backoff::Backoff;

use crate::{
    Alteration, Bounds, Client, Definition, Error, Result, Table,
    alter::ALTER_LIMIT,
    partition::{CUSTOM_HASH_FEATURE, encode_hash, named},
    proto,
    rpc::Call,
};

impl Client {
    /// Columns get their [`write_default`](crate::Column::write_default).
    ///
    /// A master limits the tablets of a new table, so all ranges but the first are added afterwards. After a failure,
    /// [`Partitioning::gaps`](crate::Partitioning::gaps) tells which are missing.
    pub async fn create_table(&self, name: &str, definition: &Definition) -> Result<Table> {
        let Definition { columns, partitioning, .. } = definition;
        let mut features: Vec<_> = columns.iter().flat_map(|column| column.features()).collect();
        let mut partition_schema = proto::PartitionSchema {
            hash: encode_hash(&partitioning.hash, columns),
            range: Some(proto::RangeSchema { columns: named(&partitioning.range_columns, columns) }),
            custom_ranges: Vec::new(),
        };
        let mut bounds = None;
        if let Some(first) = partitioning.ranges.first() {
            let encoded = Some(first.bounds.encode(columns, &partitioning.range_columns)?);
            if first.hash != partitioning.hash {
                let hash = encode_hash(&first.hash, columns);
                partition_schema.custom_ranges.push(proto::CustomRange { bounds: encoded, hash });
                features.push(CUSTOM_HASH_FEATURE);
            } else if first.bounds != Bounds::default() {
                bounds = encoded;
            }
        }
        let request = proto::CreateTable {
            name: name.into(),
            schema: proto::Schema { columns: columns.iter().map(|c| c.declared(&c.write_default)).collect() },
            replicas: definition.replicas.map(|count| count as i32),
            bounds,
            partition_schema: Some(partition_schema),
            owner: definition.owner.clone(),
            configs: definition.configs.clone(),
            comment: Some(definition.comment.clone()),
            allows_no_range: partitioning.ranges.is_empty().then_some(true),
        };
        let created =
            self.ask_master::<proto::Empty>(Call::to_master("CreateTable", &request).requiring(features)).await;
        created.map_err(|error| error.context(format_args!("cannot create the Kudu table `{name}`")))?;
        let about = proto::AboutTable { table: proto::TableIdentifier { id: None, name: Some(name.into()) } };
        self.wait_until_done("IsCreateTableDone", &about, name).await?;
        let others: Vec<_> = partitioning.ranges.iter().skip(1).cloned().map(Alteration::AddRange).collect();
        self.open_table(name).await?.alter(&others).await
    }

    pub(crate) async fn wait_until_done(&self, method: &str, about: &proto::AboutTable, name: &str) -> Result<()> {
        let mut backoff = Backoff::for_call(ALTER_LIMIT);
        while !self.ask_master::<proto::Progress>(Call::to_master(method, about)).await?.is_done() {
            if !backoff.pause().await {
                return Err(Error::unavailable(format!("the tablets of the Kudu table `{name}` are not ready")));
            }
        }
        Ok(())
    }
}
