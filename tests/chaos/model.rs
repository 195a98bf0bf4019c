//! Every version of every row that the source has had, and what a sink may hold at a position.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::kafka::java_partition;

/// At the start, and after the most that a run adds.
pub(super) const PARTITIONS: usize = 4;
const MOST_PARTITIONS: usize = 12;

/// The next offset of each partition.
pub(super) type Position = [u64; MOST_PARTITIONS];

/// How a sink's rows relate to its position.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Promise {
    /// Each row is as the changes before the position leave it.
    Exactly,
    /// A row may also be in a later version.
    AtLeast,
}

#[derive(Default)]
pub(super) struct Model {
    end: Position,
    added_partitions: usize,
    /// By id: each change's partition and offset, and the row that it leaves.
    versions: BTreeMap<i64, Vec<(usize, u64, Option<String>)>>,
}

impl Model {
    /// Takes a Debezium event, and returns the partition that it must go to.
    pub(super) fn record(&mut self, event: &Value) -> usize {
        let row = &event["after"];
        let former = event["before"]["id"].as_i64();
        let id = row["id"].as_i64().or(former).expect("an id");
        let partition = java_partition(key_of(id).as_bytes(), PARTITIONS + self.added_partitions);
        let offset = self.end[partition];
        self.versions.entry(id).or_default().push((partition, offset, row.is_object().then(|| text_of(row))));
        if let Some(former) = former.filter(|former| *former != id) {
            self.versions.entry(former).or_default().push((partition, offset, None));
        }
        self.end[partition] += 1;
        partition
    }

    /// Returns false if there is no room for another.
    pub(super) fn add_partition(&mut self) -> bool {
        let has_room = PARTITIONS + self.added_partitions < MOST_PARTITIONS;
        self.added_partitions += usize::from(has_room);
        has_room
    }

    /// Those whose changes lie in several partitions.
    pub(super) fn keys_that_cross(&self) -> usize {
        self.versions
            .values()
            .filter(|versions| versions.iter().any(|(partition, ..)| *partition != versions[0].0))
            .count()
    }

    pub(super) fn end(&self) -> Position {
        self.end
    }

    /// No later change can make up for the loss of one of these.
    pub(super) fn keys_written_once(&self) -> usize {
        self.versions.values().filter(|versions| versions.len() == 1).count()
    }

    pub(super) fn check(&self, rows: &[Value], position: Position, promise: Promise) -> Result<(), String> {
        let mut found = BTreeMap::new();
        let mut wrong = Vec::new();
        for row in rows {
            let id = row["id"].as_i64().filter(|id| self.versions.contains_key(id));
            if id.is_none_or(|id| found.insert(id, text_of(row)).is_some()) {
                wrong.push(format!("extra: {row}"));
            }
        }
        for (id, versions) in &self.versions {
            let last_passed = versions.iter().rposition(|(partition, offset, _)| *offset < position[*partition]);
            let (passed, later) = versions.split_at(last_passed.map_or(0, |last| last + 1));
            let found = found.get(id);
            let due = passed.last().and_then(|(.., row)| row.as_ref());
            let is_ahead = promise == Promise::AtLeast && later.iter().any(|(.., row)| row.as_ref() == found);
            wrong.extend(match (found, due) {
                _ if found == due || is_ahead => None,
                (Some(found), Some(due)) => Some(format!("differs: {found} instead of {due}")),
                (Some(found), None) => Some(format!("extra: {found}")),
                (None, due) => due.map(|due| format!("missing: {due}")),
            });
        }
        match wrong.len() {
            0 => Ok(()),
            count => Err(format!("{count} wrong rows at {position:?}:\n  {}", wrong[..count.min(5)].join("\n  "))),
        }
    }
}

pub(super) fn key_of(id: i64) -> String {
    format!(r#"{{"id":{id}}}"#)
}

/// The same whatever the order of the columns, and whether or not a reader leaves out nulls.
fn text_of(row: &Value) -> String {
    let cells = row.as_object().expect("a row").iter().filter(|(_, value)| !value.is_null());
    serde_json::to_string(&cells.collect::<BTreeMap<_, _>>()).unwrap()
}

#[test]
fn the_model_takes_a_later_version_only_where_that_is_promised_and_never_an_earlier_one() {
    use serde_json::json;

    use crate::support::rows::{delete, upsert};

    let row = |n: i32| json!({"id": 4, "n": n});
    let mut model = Model::default();
    for event in [upsert(row(0)), upsert(row(1)), delete(row(1))] {
        model.record(&event);
    }
    let passes = |rows: &[Value], offset| {
        [Promise::Exactly, Promise::AtLeast]
            .map(|promise| model.check(rows, [offset; MOST_PARTITIONS], promise).is_ok())
    };
    assert_eq!(passes(&[row(0)], 1), [true, true]);
    assert_eq!(passes(&[row(1)], 1), [false, true]);
    assert_eq!(passes(&[], 3), [true, true]);
    for (rows, offset) in [(&[row(0)][..], 2), (&[row(1)], 3), (&[row(0), row(0)], 1), (&[json!({"id": 5})], 0)] {
        assert_eq!(passes(rows, offset), [false, false], "{rows:?} at {offset}");
    }
}
