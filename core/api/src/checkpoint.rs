//! A position in a file under `state`, for sinks whose target cannot hold one.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Error, Position, Result, cluster::Part, envelope::STATE_FILE};

/// The checkpoint of one sink and table. The job's lease keeps other writers away from it.
#[derive(Debug, Clone)]
pub struct CheckpointFile(pub Arc<dyn CheckpointStore>);

/// What a checkpoint holds.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Checkpoint<T> {
    pub position: Position,
    /// Whatever else the sink must find after a crash. New fields need defaults, so that older files still open.
    pub sink: T,
}

/// Does the I/O of a [`CheckpointFile`]. Its text names the file.
#[async_trait]
pub trait CheckpointStore: fmt::Debug + fmt::Display + Send + Sync {
    async fn load(&self) -> Result<Option<Checkpoint<Value>>>;

    async fn save(&self, position: &Position, sink: Value) -> Result<()>;

    async fn check_writable(&self) -> Result<()>;

    /// With `None`, every split.
    async fn claim(&self, part: Option<&Part>) -> Result<Claim>;
}

impl CheckpointFile {
    /// `None` if there has never been one. A damaged one is an error, never a fresh start.
    pub async fn load<T: DeserializeOwned>(&self) -> Result<Option<Checkpoint<T>>> {
        let Some(Checkpoint { position, sink }) = self.0.load().await? else { return Ok(None) };
        let sink = serde_json::from_value(sink).map_err(|cause| STATE_FILE.damaged(self, cause))?;
        Ok(Some(Checkpoint { position, sink }))
    }

    /// Replaces the checkpoint, whole or not at all. Calls must not overlap.
    pub async fn save<T: Serialize + Sync>(&self, position: &Position, sink: &T) -> Result<()> {
        self.0.save(position, serde_json::to_value(sink).map_err(Error::internal)?).await
    }

    /// Whether a checkpoint could be written, judged without writing one.
    pub async fn check_writable(&self) -> Result<()> {
        self.0.check_writable().await
    }
}

impl fmt::Display for CheckpointFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// One writer's right to a table, or to some of its splits.
#[derive(Debug, Clone)]
pub struct Claim(pub Arc<dyn ClaimedCheckpoint>);

/// Does the I/O of a [`Claim`].
#[async_trait]
pub trait ClaimedCheckpoint: fmt::Debug + Send + Sync {
    fn part(&self) -> Option<Vec<String>>;

    async fn save(&self, position: &Position, merge: &(dyn Fn(Value) -> Result<Value> + Sync)) -> Result<()>;
}

impl Claim {
    /// The names of the splits, for a sink that stores something for each. `None` if no other worker has any.
    pub fn part(&self) -> Option<Vec<String>> {
        self.0.part()
    }

    /// Stores the cursors of this claim's splits, and what `merge` makes of the sink's stored record, which is null at
    /// first. Fails with an outage if another writer has any of the splits by now.
    pub async fn save(&self, position: &Position, merge: impl Fn(Value) -> Result<Value> + Sync) -> Result<()> {
        self.0.save(position, &merge).await
    }
}
