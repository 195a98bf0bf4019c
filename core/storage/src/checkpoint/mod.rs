//! The checkpoint store: one checkpoint for each sink and table, whatever number of processes write the table.
//!
//! A process that runs alone is covered by the job's lease, so it overwrites `checkpoint.json`, which takes one write.
//! The workers of a group share `checkpoint.shared` instead, and change it by compare-and-swap. Each first *claims* its
//! splits there with a new fencing token, so a worker that was paused can no longer move the splits that it has lost.
//! Either file takes the other's place, and only this module knows that there are two.

#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anabranch_api::{
    Checkpoint, CheckpointChange, CheckpointFile, CheckpointStore, Error, Location, Position, Result,
    cluster::{OwnedSplits, Ownership},
    fence::FencingToken,
};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::{PositionLayers, Rereads, StateFile, Storage};

/// The key of a claim on every split, including those that are yet to appear.
const WHOLE_TABLE: &str = "*";
const SWAP_ATTEMPTS: u64 = 30;
const LAYERS_FOLDER: &str = "positions";
const AFTER_LOSS: &str = "restore it from a backup, or delete the checkpoint to read the source again from its start";

/// The fencing token of the writer that owns each split, by the split's name.
type Claims = BTreeMap<String, FencingToken>;

#[derive(Serialize, Deserialize)]
struct Stored {
    position: Value,
    sink: Value,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    claims: Claims,
}

impl Stored {
    fn new(position: &str, sink: Value, claims: Claims) -> Result<Self> {
        Ok(Self { position: serde_json::from_str(position).map_err(Error::internal)?, sink, claims })
    }
}

/// The position that was last loaded or saved.
#[derive(Debug, Default)]
struct Last {
    text: Option<String>,
    layers: PositionLayers,
}

#[derive(Debug)]
struct Store {
    /// It is locked throughout a load or an overwrite, so that it always describes the file.
    last: Mutex<Last>,
    sole: StateFile,
    shared: StateFile,
    /// Whether the last load found the shared file.
    is_shared: AtomicBool,
}

/// The checkpoint in a lane's folder. Does no I/O.
pub fn checkpoint_file(folder: &Location) -> CheckpointFile {
    CheckpointFile(Arc::new(Store::new(folder)))
}

/// Makes a worker the owner of `splits` in the checkpoint of a lane's folder, or with `None` of the whole table. This
/// fences off every earlier owner of any of them.
pub async fn claim_checkpoint(folder: &Location, splits: Option<OwnedSplits>) -> Result<Ownership> {
    let token = fastrand::u64(..);
    let writer = Ownership { splits, token: Some(token) };
    let claim = |checkpoint: &mut Checkpoint<Value>, claims: &mut Claims| {
        match &writer.splits {
            Some(splits) => {
                splits.add_missing_cursors(&mut checkpoint.position);
                claims.remove(WHOLE_TABLE);
            }
            None => claims.clear(),
        }
        claims.extend(claim_keys(&writer).into_iter().map(|key| (key, token)));
        Ok(())
    };
    let store = Store::new(folder);
    store.swap_shared(claim).await?;
    store.sole.delete().await?;
    Ok(writer)
}

fn claim_keys(writer: &Ownership) -> Vec<String> {
    writer.split_names().unwrap_or_else(|| vec![WHOLE_TABLE.into()])
}

#[async_trait]
impl CheckpointStore for Store {
    async fn load(&self) -> Result<Option<Checkpoint<Value>>> {
        let mut rereads = Rereads::default();
        loop {
            let Some(checkpoint) = self.load_once().await? else { return Ok(None) };
            if rereads.is_whole(&checkpoint.position).map_err(|error| error.context(self))? {
                return Ok(Some(checkpoint));
            }
        }
    }

    async fn update(&self, writer: &Ownership, change: &CheckpointChange<'_>) -> Result<()> {
        let Some(token) = writer.token else { return self.overwrite(change).await };
        let change_if_owner = |checkpoint: &mut Checkpoint<Value>, claims: &mut Claims| {
            if claim_keys(writer).iter().any(|key| claims.get(key) != Some(&token)) {
                return Err(Error::unavailable("another worker has taken over"));
            }
            change(checkpoint)
        };
        self.swap_shared(change_if_owner).await
    }

    async fn check_writable(&self) -> Result<()> {
        self.sole.check_writable().await
    }
}

impl Store {
    fn new(folder: &Location) -> Self {
        Self {
            last: Mutex::default(),
            sole: StateFile::new(folder, "checkpoint.json"),
            shared: StateFile::new(folder, "checkpoint.shared"),
            is_shared: AtomicBool::new(false),
        }
    }

    async fn load_once(&self) -> Result<Option<Checkpoint<Value>>> {
        let mut last = self.last.lock().await;
        // Either file is written before the other is removed, so reading in this order cannot miss both.
        let sole = self.sole.load().await;
        let shared = self.shared.load_versioned().await?;
        self.is_shared.store(shared.is_some(), Relaxed);
        let stored = match (shared, sole) {
            (Some((stored, _)), _) => Some(stored),
            (None, Ok(None)) => self.sole.load().await?,
            (None, sole) => sole?,
        };
        let Some(Stored { position, sink, .. }) = stored else {
            *last = Last::default();
            return Ok(None);
        };
        let text = position.to_string();
        let (position, layers) = self.decode(text.clone()).await?;
        *last = Last { text: Some(text), layers };
        Ok(Some(Checkpoint { position, sink }))
    }

    async fn overwrite(&self, change: &CheckpointChange<'_>) -> Result<()> {
        let mut checkpoint = Checkpoint::default();
        change(&mut checkpoint)?;
        let Checkpoint { position, sink } = checkpoint;
        let mut last = self.last.lock().await;
        let Last { text: former, mut layers } = std::mem::take(&mut *last);
        let encode = move |storage: &Storage, _: &str| {
            let text = layers.encode(storage, LAYERS_FOLDER, &position)?;
            layers.pin(&text)?;
            // The former position's layers stay, for a crash before the save and for a command that is reading it.
            layers.remove_unused(storage, LAYERS_FOLDER, || Ok(former));
            Ok((text, layers))
        };
        let (text, layers) = self.sole.request(encode).await?;
        self.sole.save(&Stored::new(&text, sink, Claims::new())?).await?;
        *last = Last { text: Some(text), layers };
        if self.is_shared.load(Relaxed) {
            self.shared.delete_versioned().await?;
            self.is_shared.store(false, Relaxed);
        }
        Ok(())
    }

    async fn swap_shared(&self, change: impl Fn(&mut Checkpoint<Value>, &mut Claims) -> Result<()>) -> Result<()> {
        for attempt in 0..SWAP_ATTEMPTS {
            let (mut stored, version) = self.shared.load_versioned().await?.unzip();
            if stored.is_none() {
                stored = self.sole.load().await?;
            }
            let (mut checkpoint, mut claims) = match stored {
                Some(Stored { position, sink, claims }) => {
                    (Checkpoint { position: self.decode(position.to_string()).await?.0, sink }, claims)
                }
                None => Default::default(),
            };
            if let Some(loss) = checkpoint.position.notes.loss {
                return Err(loss.context(self));
            }
            change(&mut checkpoint, &mut claims)?;
            let changed = Stored::new(&checkpoint.position.encode()?, checkpoint.sink, claims)?;
            if self.shared.swap(&changed, version).await? {
                return Ok(());
            }
            // A random pause keeps the workers from colliding again.
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..=5 * attempt * attempt).min(500))).await;
        }
        Err(Error::unavailable(format!("{} keeps changing", self.shared)))
    }

    async fn decode(&self, text: String) -> Result<(Position, PositionLayers)> {
        let decoded = self.sole.request(move |storage, _| PositionLayers::decode(storage, LAYERS_FOLDER, &text)).await;
        let (mut position, layers) = decoded.map_err(|error| error.context(self))?;
        position.notes.loss = position.notes.loss.map(|loss| loss.with_hint(AFTER_LOSS).into());
        Ok((position, layers))
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_shared.load(Relaxed) { &self.shared } else { &self.sole }.fmt(f)
    }
}
