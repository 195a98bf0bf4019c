//! A position in a file under `state`, for sinks whose target cannot hold one.

mod claim;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anabranch_api::{
    Checkpoint, CheckpointFile, CheckpointStore, Claim, Error, Location, Position, Result, cluster::Part,
};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::StateFile;

/// The checkpoint of one sink and table. The job's lease keeps other writers away from it.
#[derive(Debug, Clone)]
struct Files {
    sole: StateFile,
    /// Takes the other's place while the workers of a group write the table.
    shared: StateFile,
    /// As of the last load.
    is_shared: Arc<AtomicBool>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored<T> {
    position: Value,
    sink: T,
    /// The token of the writer that has each split.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    claims: BTreeMap<String, u64>,
}

impl<T> Stored<T> {
    fn new(position: &Position, sink: T) -> Result<Self> {
        let position = serde_json::from_str(&position.encode()?).map_err(Error::internal)?;
        Ok(Self { position, sink, claims: BTreeMap::new() })
    }

    fn position(&self, file: &impl std::fmt::Display) -> Result<Position> {
        Position::decode(&self.position.to_string()).map_err(|error| error.context(file))
    }
}

/// The checkpoint in the folder of one sink and table. Does no I/O.
pub fn checkpoint_file(folder: &Location) -> CheckpointFile {
    let [sole, shared] = ["checkpoint.json", "checkpoint.shared"].map(|name| StateFile::new(folder, name));
    CheckpointFile(Arc::new(Files { sole, shared, is_shared: Arc::default() }))
}

#[async_trait]
impl CheckpointStore for Files {
    async fn load(&self) -> Result<Option<Checkpoint<Value>>> {
        // Either file is written before the other is removed, so this order cannot miss both.
        let (sole, shared) = (self.sole.load::<Stored<Value>>().await, self.shared.load_versioned().await?);
        self.is_shared.store(shared.is_some(), Relaxed);
        let stored = match (shared, sole) {
            (Some((stored, _)), _) => Some(stored),
            (None, Ok(None)) => self.sole.load().await?,
            (None, sole) => sole?,
        };
        stored.map(|stored| Ok(Checkpoint { position: stored.position(self)?, sink: stored.sink })).transpose()
    }

    async fn save(&self, position: &Position, sink: Value) -> Result<()> {
        self.sole.save(&Stored::new(position, sink)?).await?;
        if self.is_shared.load(Relaxed) {
            self.shared.delete_versioned().await?;
            self.is_shared.store(false, Relaxed);
        }
        Ok(())
    }

    async fn claim(&self, part: Option<&Part>) -> Result<Claim> {
        Ok(Claim(Arc::new(self.take_claim(part).await?)))
    }

    async fn check_writable(&self) -> Result<()> {
        self.sole.check_writable().await
    }
}

impl std::fmt::Display for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_shared.load(Relaxed) { &self.shared } else { &self.sole }.fmt(f)
    }
}
