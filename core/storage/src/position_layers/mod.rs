//! Keeps a stored position small, however many files a table has loaded.
//!
//! A position has a cursor for every file, even one that is gone, since it may come back. Those cursors hardly ever
//! change. So they go into *layers*, which are files that are written once, and a commit holds only the names of the
//! layers and the splits that have changed since the last of them.
//!
//! A new layer takes in the earlier ones that are not much larger. So their number, and how often a cursor is written
//! again, both grow with the logarithm of the number of splits.

mod rereads;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anabranch_api::{
    Error, Phase, Position, Result, Split,
    envelope::{self, Envelope},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::rereads::Rereads;
use crate::{Storage, join};

/// Version 1 is a position without layers.
const ENVELOPE: Envelope = Envelope::new(2).with_repair_hint("restore it from a backup");
const NAME: &str = "the stored position";
/// A commit holds at most this many splits itself.
const MAX_OWN_SPLITS: usize = 64;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// The oldest first.
    #[serde(default)]
    layers: Vec<String>,
    /// What it says of a split replaces what any layer says.
    #[serde(default)]
    position: Value,
}

#[derive(Debug)]
struct Layer {
    /// `<number>-<checksum>.json`. The checksum also keeps a former owner's late write from replacing the file.
    name: String,
    splits: Vec<Split>,
    /// A position that stays readable after later ones, as a commit's does, names it.
    is_pinned: bool,
}

/// The layers of the position that was last decoded or encoded. In each method, `folder` is where they are stored.
#[derive(Debug, Default)]
pub struct PositionLayers {
    /// The oldest first.
    layers: Vec<Layer>,
    /// What they hold together.
    covered: Position,
    has_new_layer: bool,
    /// The layers that later ones have replaced before they were pinned.
    replaced: Vec<String>,
}

impl PositionLayers {
    /// Reads what [`Self::encode`] or [`Position::encode`] gave. If a layer is missing or damaged, the position has no
    /// cursors and states that [loss](anabranch_api::Notes::loss), so that a command can still replace it.
    pub fn decode(storage: &Storage, folder: &str, text: &str) -> Result<(Position, Self)> {
        let stored: Stored = ENVELOPE.decode(NAME, text.as_bytes())?;
        let mut this = Self::default();
        if stored.version == 1 {
            return Ok((Position::decode(text)?, this));
        }
        let mut position = Position::decode(&stored.position.to_string())?;
        for name in stored.layers {
            let mut part = match read_layer(storage, folder, &name)? {
                Ok(part) => part,
                Err(loss) => return Ok((after_loss(position, loss), Self::default())),
            };
            this.layers.push(Layer { name, splits: part.cursors.keys().cloned().collect(), is_pinned: false });
            part.fill_from(this.covered);
            this.covered = part;
        }
        position.fill_from(this.covered.clone());
        Ok((position, this))
    }

    /// Keeps the layers that this `text` of a position names from [`Self::remove_replaced`].
    pub fn pin(&mut self, text: &str) -> Result<()> {
        if !self.layers.is_empty() {
            let Stored { layers: names, .. } = ENVELOPE.decode(NAME, text.as_bytes())?;
            self.layers.iter_mut().for_each(|layer| layer.is_pinned |= names.contains(&layer.name));
        }
        Ok(())
    }

    /// Returns the text for a commit. If too many splits have changed, it stores a new layer first.
    pub fn encode(&mut self, storage: &Storage, folder: &str, position: &Position) -> Result<String> {
        // The splits of a cluster are few and keep moving, so a layer would be outdated at once.
        if position.origin.is_some() {
            self.start_again();
            return position.encode();
        }
        let mut changed = position.changed_splits(&self.covered);
        // A layer cannot take a split back, as after a seek.
        if changed.iter().any(|split| self.covered.cursors.contains_key(split) && position.offset(split).is_none()) {
            self.start_again();
            changed = position.cursors.keys().cloned().collect();
        }
        if changed.len() > MAX_OWN_SPLITS {
            self.add_layer(storage, folder, position, std::mem::take(&mut changed))?;
        }
        let own = position.encode_part(&Vec::from_iter(changed))?;
        if self.layers.is_empty() {
            return Ok(own);
        }
        let stored = Stored {
            version: ENVELOPE.version,
            layers: self.layers.iter().map(|layer| layer.name.clone()).collect(),
            position: serde_json::from_str(&own).map_err(Error::internal)?,
        };
        serde_json::to_string(&stored).map_err(Error::internal)
    }

    fn add_layer(
        &mut self,
        storage: &Storage,
        folder: &str,
        position: &Position,
        mut splits: BTreeSet<Split>,
    ) -> Result<()> {
        let mut kept = &self.layers[..];
        while let [earlier @ .., last] = kept
            && last.splits.len() <= 2 * splits.len()
        {
            splits.extend(last.splits.iter().cloned());
            kept = earlier;
        }
        let kept = kept.len();
        let splits = Vec::from_iter(splits);
        let text = position.encode_part(&splits)?;
        let highest = storage.list(folder)?.files.iter().filter_map(|file| parse_name(&file.name)).max();
        let number = highest.map_or(0, |(number, _)| number + 1);
        let name = format!("{number:08}-{:08x}.json", envelope::checksum(text.as_bytes()));
        storage.put(&join(folder, &name), text)?;
        self.keep_first(kept);
        self.layers.push(Layer { name, splits, is_pinned: false });
        self.covered.clone_from(position);
        self.has_new_layer = true;
        Ok(())
    }

    fn start_again(&mut self) {
        self.keep_first(0);
        self.covered = Position::default();
    }

    fn keep_first(&mut self, count: usize) {
        self.replaced.extend(self.layers.drain(count..).filter(|layer| !layer.is_pinned).map(|layer| layer.name));
    }

    /// Deletes the layers that were replaced without ever being pinned. Call it once the position that was last encoded
    /// has been stored over the former one.
    ///
    /// A failure is only logged, since [`Self::remove_unused`] finds them too.
    pub fn remove_replaced(&mut self, storage: &Storage, folder: &str) {
        let removed = self.replaced.drain(..).try_for_each(|name| storage.delete(&join(folder, &name)));
        warn_of(removed, storage, folder);
    }

    /// Deletes the layers that no position needs any more, if one was added since the last call. `oldest` gives the
    /// text of the oldest position that may still be read, if there is any.
    ///
    /// A failure is only logged, since it loses nothing and the next layer brings another attempt.
    pub fn remove_unused(&mut self, storage: &Storage, folder: &str, oldest: impl FnOnce() -> Result<Option<String>>) {
        if !std::mem::take(&mut self.has_new_layer) {
            return;
        }
        let remove = |text: String| self.remove_before(storage, folder, &text);
        warn_of(oldest().and_then(|text| text.map_or(Ok(()), remove)), storage, folder);
    }

    /// A position that is later than `oldest` has only layers of that one, and layers with higher numbers. Only after a
    /// loss can the present one have lower numbers.
    fn remove_before(&self, storage: &Storage, folder: &str, oldest: &str) -> Result<()> {
        let Stored { layers: mut kept, .. } = ENVELOPE.decode(NAME, oldest.as_bytes())?;
        let highest = kept.iter().filter_map(|name| parse_name(name)).max();
        kept.extend(self.layers.iter().map(|layer| layer.name.clone()));
        for file in storage.list(folder)?.files {
            let is_earlier = parse_name(&file.name).zip(highest).is_some_and(|((own, _), (highest, _))| own < highest);
            if is_earlier && !kept.contains(&file.name) {
                storage.delete(&join(folder, &file.name))?;
            }
        }
        storage.delete_unfinished(folder, |_| true)
    }
}

fn warn_of(removed: Result<()>, storage: &Storage, folder: &str) {
    if let Err(error) = removed {
        tracing::warn!("cannot clean up {}: {error}", storage.full_path(folder));
    }
}

/// The inner error says that the layer is missing or damaged.
fn read_layer(storage: &Storage, folder: &str, name: &str) -> Result<Result<Position>> {
    let (_, checksum) = parse_name(name).ok_or_else(|| ENVELOPE.damaged(NAME, format!("{name:?} names no layer")))?;
    let path = join(folder, name);
    let full_path = storage.full_path(&path);
    let Some(bytes) = storage.get_if_present(&path)? else {
        return Ok(Err(ENVELOPE.damaged(&full_path, "it is missing")));
    };
    if let Err(damage) = ENVELOPE.check_checksum(&full_path, checksum, &bytes) {
        return Ok(Err(damage));
    }
    Position::decode(&String::from_utf8_lossy(&bytes)).map(Ok).map_err(|error| error.context(full_path))
}

/// Keeps only what `own` says of the table as a whole. Its phase keeps a run from going on, even if it is stored again.
fn after_loss(mut own: Position, loss: Error) -> Position {
    own.cursors.clear();
    own.phase = Phase::Resync;
    own.notes.loss = Some(loss.into());
    own
}

/// The number and the checksum in a layer's name.
fn parse_name(name: &str) -> Option<(u64, u32)> {
    let (number, checksum) = name.strip_suffix(".json")?.split_once('-')?;
    Some((number.parse().ok().filter(|&number| number < u64::MAX)?, u32::from_str_radix(checksum, 16).ok()?))
}
