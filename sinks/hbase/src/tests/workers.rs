//! The record that several workers share.

use anabranch_api::Buffered;
use arrow_schema::DataType;
use serde_json::{Value, json};

use super::Rig;
use crate::{
    checkpoint::{Record, SampledWrite},
    format::layout::Slot,
};

async fn new_record() -> Record {
    let rig = Rig::new(0, json!({}));
    rig.open().await.writer.commit(Buffered::new(Default::default())).await.unwrap();
    let stored: Value = std::fs::read_to_string(rig.state.path().join("checkpoint.json")).unwrap().parse().unwrap();
    serde_json::from_value(stored["content"]["sink"].clone()).unwrap()
}

#[tokio::test]
async fn each_partition_keeps_its_ceiling_whatever_the_others_commit() {
    let new = new_record().await;
    let [crashed, busy] = [["t/0".to_owned()], ["t/1".to_owned()]];
    let at = |committed_ms, ceiling_ms| Record { committed_ms, ceiling_ms, ..new.clone() };
    let stored = at(1, 1).merge(&at(10, 5000), &crashed).unwrap().merge(&at(20, 20), &busy).unwrap();
    assert_eq!(stored.timestamps_of(Some(&crashed)), [10, 5000]);
    assert_eq!(stored.timestamps_of(Some(&busy)), [20, 20]);
    assert_eq!(stored.merge(&at(9000, 9000), &busy).unwrap().timestamps_of(None), [10, 9000]);
}

#[tokio::test]
async fn the_type_that_was_stored_first_stands_unless_its_cells_can_widen() {
    let new = new_record().await;
    let with = |data_type| {
        let mut record = new.clone();
        record.layout.slots.push(Slot { column: "n".into(), field: None, family: "d".into(), data_type });
        record
    };
    let merged =
        |stored, ours| with(stored).merge(&with(ours), &[]).map(|record| record.layout.slots[0].data_type.clone());
    let [narrow, wide] = [DataType::Decimal128(5, 2), DataType::Decimal128(9, 2)];
    assert_eq!(merged(narrow.clone(), wide.clone()), Ok(wide.clone()));
    assert_eq!(merged(wide.clone(), narrow), Ok(wide));
    assert!(merged(DataType::Int32, DataType::Int64).is_err());
}

#[tokio::test]
async fn the_newest_sampled_writes_stand_and_so_does_the_latest_delete_of_any_worker() {
    let new = new_record().await;
    let with = |timestamp, workers_deleted_ms| {
        let samples = vec![SampledWrite { key: vec![1], timestamp, is_delete: false, ttl: None }];
        Record { sampled_writes: samples, workers_deleted_ms, ..new.clone() }
    };
    for (stored, ours) in [(with(9, 0), with(5, 7)), (with(5, 7), with(9, 0))] {
        let merged = stored.merge(&ours, &[]).unwrap();
        assert_eq!((merged.sampled_writes[0].timestamp, merged.workers_deleted_ms), (9, 7));
    }
}
