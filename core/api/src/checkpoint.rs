//! A position in a file under `state`, for sinks whose target cannot hold one.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Error, Position, Result, cluster::Ownership, envelope::STATE_FILE};

/// The checkpoint of one sink and table. The engine keeps other writers away from it.
#[derive(Debug, Clone)]
pub struct CheckpointFile(pub Arc<dyn CheckpointStore>);

/// What a checkpoint holds.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Checkpoint<T> {
    pub position: Position,
    /// Whatever else the sink must find after a crash. New fields need defaults, so that older files still open.
    pub sink: T,
}

/// A change to a stored checkpoint. It runs again if another worker has changed the checkpoint meanwhile.
pub type CheckpointChange<'a> = dyn Fn(&mut Checkpoint<Value>) -> Result<()> + Sync + 'a;

/// Does the I/O of a [`CheckpointFile`]. It displays as the path of the file.
#[async_trait]
pub trait CheckpointStore: fmt::Debug + fmt::Display + Send + Sync {
    async fn load(&self) -> Result<Option<Checkpoint<Value>>>;

    /// Applies `change` atomically, unless the `writer` has been fenced off.
    ///
    /// The change of a writer that owns the whole table replaces everything, so it may be given an empty checkpoint.
    async fn update(&self, writer: &Ownership, change: &CheckpointChange<'_>) -> Result<()>;

    async fn check_writable(&self) -> Result<()>;
}

impl CheckpointFile {
    /// Returns `None` if there has never been a checkpoint. A damaged one is an error, never a fresh start.
    pub async fn load<T: DeserializeOwned>(&self) -> Result<Option<Checkpoint<T>>> {
        let Some(Checkpoint { position, sink }) = self.0.load().await? else { return Ok(None) };
        let sink = serde_json::from_value(sink).map_err(|cause| STATE_FILE.damaged(self, cause))?;
        Ok(Some(Checkpoint { position, sink }))
    }

    /// Replaces the checkpoint, whole or not at all. Calls must not overlap.
    pub async fn save<T: Serialize + Sync>(&self, position: &Position, sink: &T) -> Result<()> {
        let no_merge = |_, _: &[String]| Err(Error::internal("the only writer of a table has nothing to merge"));
        self.save_as(&Ownership::default(), position, sink, no_merge).await
    }

    /// Saves the checkpoint of a sink that takes concurrent writers, whether this writer is alone or in a group.
    ///
    /// A writer that owns the whole table replaces the checkpoint. One that owns some splits moves only their cursors,
    /// and stores what `merge` returns for the stored record, which is null at first, and the names of those splits.
    /// If another worker has taken over any of them, the call fails with an outage.
    pub async fn save_as<T: Serialize + Sync>(
        &self,
        writer: &Ownership,
        position: &Position,
        sink: &T,
        merge: impl Fn(Value, &[String]) -> Result<T> + Sync,
    ) -> Result<()> {
        let to_json = |record: &T| serde_json::to_value(record).map_err(Error::internal);
        let change = |stored: &mut Checkpoint<Value>| {
            if let Some(splits) = &writer.splits {
                splits.advance(&mut stored.position, position);
                stored.sink = to_json(&merge(stored.sink.take(), &splits.names())?)?;
            } else {
                *stored = Checkpoint { position: position.clone(), sink: to_json(sink)? };
            }
            Ok(())
        };
        self.0.update(writer, &change).await
    }

    /// Checks that a checkpoint could be written, without writing one.
    pub async fn check_writable(&self) -> Result<()> {
        self.0.check_writable().await
    }
}

impl fmt::Display for CheckpointFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}
