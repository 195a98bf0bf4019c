//! What is copied of deleted rows, and for how long.

use std::fs;

use anabranch_api::Op;
use serde_json::json;

use super::{Change, Rig, batch_of, position};

/// Those of the values that are in a file under `state`.
fn copied<'a>(rig: &Rig, values: &[&'a str]) -> Vec<&'a str> {
    let files = fs::read_dir(rig.state.path().join("deleted")).into_iter().flatten();
    let bytes: Vec<_> = files.flat_map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    values.iter().copied().filter(|value| String::from_utf8_lossy(&bytes).contains(value)).collect()
}

/// Starts a writer and gives it the records from `first` on. It commits at `end`, or else crashes after its flush.
pub(super) async fn live(rig: &Rig, first: usize, records: &[Vec<Change>], end: Option<usize>) {
    let mut writer = rig.open().await.writer;
    writer.write(batch_of(first, records)).await.unwrap();
    match end {
        Some(offset) => drop(writer.commit(position(offset)).await.unwrap()),
        None => writer.spill().await.unwrap(),
    }
}

pub(super) fn stored(rig: &Rig) -> Vec<String> {
    rig.hbase.rows().into_iter().map(|(id, [_, b])| format!("{id} {}", b.unwrap())).collect()
}

pub(super) fn arrival(id: i64, former_id: i64) -> Vec<Change> {
    vec![Change::put(id, "a", None), Change::key_only(Op::FormerKey, former_id)]
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_made_only_for_a_move_or_a_replay_and_goes_at_the_checkpoint_after_its_use() {
    let rig = Rig::new(0, json!({}));
    let values = ["erased", "updated", "moves first", "moves last"];
    let rows = (1..).zip(values).map(|(id, value)| Change::put(id, "a", Some(value))).collect();
    live(&rig, 0, &[rows], Some(1)).await;

    let delete = |id| Change::key_only(Op::Delete, id);
    let changes = [Change::put(2, "a", None), delete(1), delete(2), Change::moved_away(3), Change::moved_away(4)];
    let records = changes.map(|change| vec![change]);
    live(&rig, 1, &records, None).await;
    assert_eq!(copied(&rig, &values), values[1..]);
    live(&rig, 1, &records, Some(6)).await;
    assert_eq!(copied(&rig, &values), values[2..]);
    live(&rig, 6, &[arrival(13, 3)], Some(7)).await;
    assert_eq!(copied(&rig, &values), values[3..]);
    live(&rig, 7, &[arrival(14, 4)], Some(8)).await;
    assert!(copied(&rig, &values).is_empty());
    assert_eq!(stored(&rig), ["13 moves first", "14 moves last"]);
}

#[tokio::test(start_paused = true)]
async fn a_replay_that_commits_and_crashes_again_takes_no_value_from_the_future() {
    let rig = Rig::new(0, json!({}));
    let records = [
        vec![Change::put(9, "a", Some("other"))],
        [arrival(2, 1), vec![Change::key_only(Op::Delete, 1)]].concat(),
        vec![Change::put(1, "a", Some("reused"))],
    ];
    live(&rig, 0, &[vec![Change::put(1, "a", Some("moves"))]], Some(1)).await;
    live(&rig, 1, &records, None).await;
    live(&rig, 1, &records[..1], Some(2)).await;
    live(&rig, 2, &records[1..], Some(4)).await;
    assert_eq!(stored(&rig), ["1 reused", "2 moves", "9 other"]);
}

#[tokio::test(start_paused = true)]
async fn a_position_that_is_set_back_keeps_the_copies_of_the_moves_that_come_again() {
    let rig = Rig::new(0, json!({}));
    let records = [vec![Change::moved_away(1)], arrival(2, 1), vec![Change::put(1, "a", Some("reused"))]];
    live(&rig, 0, &[vec![Change::put(1, "a", Some("moves"))]], Some(1)).await;
    live(&rig, 1, &records, Some(1)).await;
    live(&rig, 1, &records, Some(4)).await;
    assert_eq!(stored(&rig), ["1 reused", "2 moves"]);
    assert!(copied(&rig, &["moves", "reused"]).is_empty());
}
