//! A table as it was when it was opened.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::{Arc, Mutex},
};

use anabranch_client_backoff::Backoff;
use anabranch_client_common::lock;
use tokio::time::Instant;

use crate::{
    Client, Column, Error, ErrorKind, Partitioning, Result,
    locations::{Location, Replica},
    master::MASTER_LIMIT,
    proto,
    rpc::Call,
};

/// All that is needed to make an equal table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Definition {
    /// The key columns come first.
    pub columns: Vec<Column>,
    pub partitioning: Partitioning,
    /// `None` leaves it to the cluster.
    pub replicas: Option<u32>,
    /// `None` is the user who creates the table.
    pub owner: Option<String>,
    pub comment: String,
    /// Such as `kudu.table.history_max_age_sec`.
    pub configs: BTreeMap<String, String>,
}

impl Definition {
    pub fn key(&self) -> &[Column] {
        &self.columns[..self.columns.partition_point(|column| column.is_key)]
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn range_columns(&self) -> Vec<&Column> {
        self.partitioning.range_columns.iter().map(|&index| &self.columns[index]).collect()
    }

    /// The indexes of the key columns that are not range columns.
    pub(crate) fn short_key_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.key().len()).filter(|index| !self.partitioning.range_columns.contains(index))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tablet {
    pub id: String,
    /// An index into [`Partitioning::ranges`].
    pub range: usize,
}

/// An open table. Its definition and its list of tablets are fixed, so it must be opened again to see a change. The
/// locations of the tablets are kept up to date.
#[derive(Clone)]
pub struct Table(pub(crate) Arc<Opened>);

pub(crate) struct Opened {
    pub(crate) client: Client,
    id: String,
    name: String,
    cluster_id: String,
    definition: Definition,
    tablets: Vec<Tablet>,
    /// By tablet id. One that has been dropped is missing.
    pub(crate) replicas: Mutex<HashMap<String, Vec<Replica>>>,
    /// When the master was last asked for `replicas`.
    located_at: tokio::sync::Mutex<Instant>,
    pub(crate) token: Mutex<Option<proto::SignedToken>>,
}

impl Client {
    /// Asks the master afresh, and waits for an alteration that is under way.
    pub async fn open_table(&self, name: &str) -> Result<Table> {
        let mut backoff = Backoff::for_call(MASTER_LIMIT);
        loop {
            let opened = self.try_open(name).await.map_err(|error| match error.kind() {
                ErrorKind::TableNotFound => {
                    Error::new(error.kind(), format!("Kudu at {} has no table `{name}`", self.masters()))
                }
                ErrorKind::Unavailable => error,
                _ => error.context(format_args!("Kudu table `{name}`")),
            });
            match opened? {
                Some(table) => return Ok(table),
                None if backoff.pause().await => {}
                None => return Err(Error::unavailable(format!("Kudu table `{name}` is still being altered"))),
            }
        }
    }

    /// Returns `None` if the table changed between the calls, so that their answers are inconsistent.
    async fn try_open(&self, name: &str) -> Result<Option<Table>> {
        let about = proto::AboutTable { table: proto::TableIdentifier { id: None, name: Some(name.into()) } };
        // During an alteration the master gives the old columns, while tablets may have the new ones.
        if !self.ask_master::<proto::Progress>(Call::to_master("IsAlterTableDone", &about)).await?.is_done() {
            return Ok(None);
        }
        let schema: proto::TableSchema = self.ask_master(Call::to_master("GetTableSchema", &about)).await?;
        let cluster_id = self.cluster_id().await?;
        let located_at = Instant::now().into();
        let locations = self.locate(schema.id()).await?;
        let by_range: Vec<_> = locations.chunk_by(|a, b| a.bounds == b.bounds).collect();

        let columns = schema.schema.clone().unwrap_or_default().columns.into_iter().map(Column::decode);
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let bounds = by_range.iter().map(|tablets| tablets[0].bounds.clone()).collect();
        let partitioning =
            Partitioning::decode(&schema.partition_schema.clone().unwrap_or_default(), &columns, bounds)?;
        let is_whole =
            partitioning.ranges.iter().zip(&by_range).all(|(range, found)| range.tablet_count() == found.len());
        if !is_whole || partitioning.ranges.windows(2).any(|pair| pair[0].bounds.overlaps(&pair[1].bounds)) {
            return Ok(None);
        }
        let tablets = by_range.iter().enumerate().flat_map(|(range, tablets)| {
            tablets.iter().map(move |location| Tablet { id: location.tablet_id.clone(), range })
        });
        Ok(Some(Table(Arc::new(Opened {
            client: self.clone(),
            id: schema.id().into(),
            name: schema.name.clone().unwrap_or_else(|| name.into()),
            cluster_id,
            tablets: tablets.collect(),
            replicas: Mutex::new(by_tablet(locations)),
            located_at,
            definition: Definition {
                columns,
                partitioning,
                replicas: schema.replicas.map(|count| count as u32),
                comment: schema.comment().into(),
                owner: schema.owner,
                configs: schema.configs,
            },
            token: Mutex::new(schema.token),
        }))))
    }
}

fn by_tablet(locations: Vec<Location>) -> HashMap<String, Vec<Replica>> {
    locations.into_iter().map(|location| (location.tablet_id, location.replicas)).collect()
}

impl Table {
    /// The table's id. A table that is dropped and created again gets a new one.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn cluster_id(&self) -> &str {
        &self.0.cluster_id
    }

    pub fn definition(&self) -> &Definition {
        &self.0.definition
    }

    /// The tablets, sorted by range and then by bucket.
    pub fn tablets(&self) -> &[Tablet] {
        &self.0.tablets
    }

    /// Changes with the table's tablets, and with the ids and names of its columns. It is the same in every run.
    pub fn fingerprint(&self) -> u64 {
        let columns = self.definition().columns.iter().map(|column| format!("{} {}", column.id, column.name));
        let parts: Vec<_> = columns.chain(self.tablets().iter().map(|tablet| tablet.id.clone())).collect();
        murmur2::murmur64a(parts.join("\n").as_bytes(), 0)
    }

    pub(crate) fn about(&self) -> proto::AboutTable {
        proto::AboutTable { table: proto::TableIdentifier { id: Some(self.0.id.clone()), name: None } }
    }

    /// Asks the master where the tablets are. Callers that arrive during one refresh share the next.
    pub(crate) async fn refresh_locations(&self) -> Result<()> {
        let asked = Instant::now();
        let mut located_at = self.0.located_at.lock().await;
        if *located_at < asked {
            let began = Instant::now();
            let locations = self.0.client.locate(self.id()).await?;
            *lock(&self.0.replicas) = by_tablet(locations);
            *located_at = began;
        }
        Ok(())
    }

    pub(crate) async fn refresh_token(&self) -> Result<()> {
        let schema: proto::TableSchema =
            self.0.client.ask_master(Call::to_master("GetTableSchema", &self.about())).await?;
        *lock(&self.0.token) = schema.token;
        Ok(())
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("name", &self.0.name).field("id", &self.0.id).finish_non_exhaustive()
    }
}
