//! The source position inside a commit, in our form and in Hudi Streamer's.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_api::{
    Cursor, Error, Position, Result, Split,
    envelope::{self, Envelope},
};
use anabranch_client_hudi::{
    format::{metadata, timeline::Timeline},
    table::Table,
    transaction::other_writers,
};
use anabranch_storage::{PositionLayers, Rereads, Storage};
use serde::{Deserialize, Serialize};

use crate::{settings::Settings, table::key_index::MANIFEST_KEY};

pub(crate) const POSITION_KEY: &str = "anabranch.position";
/// A copy of the last position, in case another writer archives the commit that holds it. A position that moves without
/// a change to the table is stored only here, so that an idle table gets no commits.
const COPY_PATH: &str = ".hoodie/.anabranch/position.json";
const LAYERS_FOLDER: &str = ".hoodie/.anabranch/positions";
/// The copy has no version of its own, since the position in it has one.
const COPY_ENVELOPE: Envelope =
    Envelope::new(1).with_repair_hint("delete it to go on from the position in the table's last commit");
const AFTER_LOSS: &str = "restore it from a backup; or, to load the source's files again, run `anabranch seek --to \
                          earliest` for the table, and give the sink `hoodie.datasource.write.operation: upsert`";
const STREAMER_KEY: &str = "deltastreamer.checkpoint.key";
/// Hudi 1.x prefers it to the other.
const STREAMER_KEY_V2: &str = "streamer.checkpoint.key.v2";
/// If they were dropped, a Streamer that is restarted with the same `--checkpoint` would rewind.
const STREAMER_RESET_KEYS: [&str; 2] = ["deltastreamer.checkpoint.reset_key", "streamer.checkpoint.reset.key.v2"];

#[derive(Serialize, Deserialize)]
struct PositionCopy {
    /// The commit that the position goes with. Empty before the first.
    instant: String,
    position: String,
    /// Of the two above. A changed digit would otherwise skip records in silence.
    crc32: u32,
}

impl PositionCopy {
    fn new(instant: String, position: String) -> Self {
        Self { crc32: envelope::checksum(format!("{instant} {position}").as_bytes()), instant, position }
    }

    fn load(storage: &Storage) -> Result<Option<Self>> {
        let Some(bytes) = storage.get_if_present(COPY_PATH)? else { return Ok(None) };
        let name = storage.full_path(COPY_PATH);
        let copy: Self = serde_json::from_slice(&bytes).map_err(|cause| COPY_ENVELOPE.damaged(&name, cause))?;
        COPY_ENVELOPE.check_checksum(&name, copy.crc32, format!("{} {}", copy.instant, copy.position).as_bytes())?;
        Ok(Some(copy))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Checkpoint {
    pub(crate) position: Position,
    layers: PositionLayers,
    /// The last commit with a position, if any.
    instant: String,
    pub(crate) has_later_foreign_write: bool,
    /// What that commit says of the key index.
    pub(crate) key_index: Option<String>,
    uses_streamer_v2: bool,
    carried: BTreeMap<String, String>,
}

impl Checkpoint {
    /// False also if another program has committed since, under an earlier time.
    pub(crate) fn is_of_last_commit(&self, table: &Table, timeline: &Timeline) -> Result<bool> {
        other_writers::none_since(table, timeline, &self.instant)
    }

    pub(crate) fn recover(storage: &Storage, timeline: &Timeline) -> Result<Self> {
        let copy = PositionCopy::load(storage)?;
        let mut has_later_foreign_write = false;
        for instant in timeline.newest_first() {
            let mut extra = metadata::commit(timeline, instant)?.extra_metadata;
            has_later_foreign_write |= !extra.contains_key(POSITION_KEY);
            let streamer =
                [STREAMER_KEY_V2, STREAMER_KEY].iter().find_map(|key| extra.get(*key).filter(|text| !text.is_empty()));
            let moved_on = copy.as_ref().filter(|copy| copy.instant == instant.time).map(|copy| &copy.position);
            let decoded = match (moved_on.or(extra.get(POSITION_KEY)), streamer) {
                (Some(ours), _) => decode(storage, ours),
                (None, Some(theirs)) => from_streamer(theirs).map(|position| (position, PositionLayers::default())),
                (None, None) => continue,
            };
            let (position, mut layers) = decoded.map_err(|error| error.context(timeline.describe(instant)))?;
            extra.get(POSITION_KEY).map_or(Ok(()), |text| layers.pin(text))?;
            let uses_streamer_v2 = extra.contains_key(STREAMER_KEY_V2);
            let key_index = extra.remove(MANIFEST_KEY);
            extra.retain(|key, _| STREAMER_RESET_KEYS.contains(&key.as_str()));
            return Ok(Self {
                position,
                layers,
                instant: instant.time.clone(),
                has_later_foreign_write,
                key_index,
                uses_streamer_v2,
                carried: extra,
            });
        }
        // A commit that is gone and was not archived has been undone, and its position with it.
        let ((position, layers), instant) =
            match copy.filter(|copy| copy.instant.is_empty() || timeline.is_committed(&copy.instant)) {
                Some(copy) => (decode(storage, &copy.position)?, copy.instant),
                None => Default::default(),
            };
        Ok(Self { position, layers, instant, has_later_foreign_write, ..Self::default() })
    }

    /// The position to store after an overwrite has read up to `new`. The cursors of other streams are kept, so that
    /// the table's usual job does not start again from the beginning.
    pub(crate) fn after_overwrite(&self, new: &Position) -> Position {
        let stored = &self.position;
        if new.origin.is_some() && stored.origin.is_some() && new.origin != stored.origin {
            return new.clone();
        }
        if let Some(loss) = &stored.notes.loss {
            tracing::warn!("{}, so any other job of this table will read its files again", loss.message());
        }
        let read_again = BTreeSet::from_iter(new.cursors.keys().map(|split| &split.stream));
        let others = stored.cursors.iter().filter(|(split, _)| !read_again.contains(&split.stream));
        let cursors = others.chain(&new.cursors).map(|(split, cursor)| (split.clone(), cursor.clone()));
        Position::new(new.origin.clone().or(stored.origin.clone()), cursors)
    }

    /// The entries of a commit's `extraMetadata`.
    pub(crate) fn entries(&mut self, storage: &Storage, position: &Position) -> Result<BTreeMap<String, String>> {
        let mut entries = self.carried.clone();
        let encoded = self.layers.encode(storage, LAYERS_FOLDER, position)?;
        self.layers.pin(&encoded)?;
        entries.insert(POSITION_KEY.to_owned(), encoded);
        if let Some(text) = to_streamer(position) {
            entries.extend(self.uses_streamer_v2.then(|| (STREAMER_KEY_V2.to_owned(), text.clone())));
            entries.insert(STREAMER_KEY.to_owned(), text);
        }
        Ok(entries)
    }

    /// Each commit on the timeline keeps the layers of its position, since the table may be restored to it.
    pub(crate) fn remove_unused_layers(&mut self, storage: &Storage, timeline: &Timeline) {
        let position_in = |instant| Ok(metadata::commit(timeline, instant)?.extra_metadata.remove(POSITION_KEY));
        let oldest = || timeline.newest_first().into_iter().rev().map(position_in).find_map(Result::transpose);
        self.layers.remove_unused(storage, LAYERS_FOLDER, || oldest().transpose());
        self.remove_replaced_layers(storage);
    }

    /// Deletes the layers that only earlier copies have named. The lease must have outlasted the storing of the last
    /// copy, or a successor may have read an earlier one.
    pub(crate) fn remove_replaced_layers(&mut self, storage: &Storage) {
        self.layers.remove_replaced(storage, LAYERS_FOLDER);
    }

    pub(crate) fn remove_unfinished_copy(storage: &Storage) -> Result<()> {
        let (folder, copy) = COPY_PATH.rsplit_once('/').unwrap_or_default();
        storage.delete_unfinished(folder, |name| name == copy)
    }

    /// Stores the copy of the position. It goes with the commit `instant`, or with `None` with the last commit.
    pub(crate) fn keep_copy(&mut self, storage: &Storage, instant: Option<&str>, position: &Position) -> Result<()> {
        instant.inspect(|instant| self.instant = (*instant).to_owned());
        let copy = PositionCopy::new(self.instant.clone(), self.layers.encode(storage, LAYERS_FOLDER, position)?);
        storage.put(COPY_PATH, serde_json::to_vec(&copy).map_err(Error::internal)?)
    }
}

/// The position from which a writer would go on. It is empty if there is no table.
pub(crate) fn stored_position(storage: &Storage, settings: &Settings) -> Result<Position> {
    let table = Table::load_or_define(storage.clone(), &settings.table_options())?;
    let mut rereads = Rereads::default();
    loop {
        let position = Checkpoint::recover(storage, &table.timeline()?)?.position;
        if rereads.is_whole(&position)? {
            return Ok(position);
        }
    }
}

fn decode(storage: &Storage, text: &str) -> Result<(Position, PositionLayers)> {
    let (mut position, layers) = PositionLayers::decode(storage, LAYERS_FOLDER, text)?;
    position.notes.loss = position.notes.loss.map(|loss| loss.with_hint(AFTER_LOSS).into());
    Ok((position, layers))
}

/// Streamer's form holds one Kafka topic.
fn to_streamer(position: &Position) -> Option<String> {
    let topic = &position.cursors.keys().next()?.stream;
    let is_kafka = position.origin.as_ref().is_some_and(|origin| origin.starts_with("kafka:"));
    let offsets = position.cursors.iter().map(|(split, cursor)| format!(",{}:{}", split.partition, cursor.offset));
    (is_kafka && position.cursors.keys().all(|split| split.stream == *topic))
        .then(|| format!("{topic}{}", offsets.collect::<String>()))
}

/// Streamer's other sources keep checkpoints of other shapes, which say nothing about ours.
fn from_streamer(text: &str) -> Result<Position> {
    let Some((topic, offsets)) = text.split_once(',') else {
        tracing::warn!(
            "the table's Hudi Streamer checkpoint, {text:?}, is not Kafka's, so the source is read from its start"
        );
        return Ok(Position::default());
    };
    let cursors = offsets.split(',').map(|pair| {
        let (partition, offset) = pair.split_once(':')?;
        Some((Split { stream: topic.into(), partition: partition.parse().ok()? }, Cursor::at(offset.parse().ok()?)))
    });
    let cursors = cursors.collect::<Option<Vec<_>>>();
    let cursors =
        cursors.ok_or_else(|| Error::failed(format!("the Hudi Streamer checkpoint {text:?} is malformed")))?;
    tracing::info!("resuming from the Hudi Streamer checkpoint {text}");
    Ok(Position::new(None, cursors))
}
