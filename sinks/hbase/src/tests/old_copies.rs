//! What the sink's own copies of deleted rows, from version 0.1.0, still serve.

use std::fs;

use anabranch_api::{Op, OpenContext, Sink};
use anabranch_client_hbase::{Row, StoredCell, encode_row};
use serde_json::json;

use super::{
    Change, Rig, START_MS, batch_of,
    deleted_values::{arrival, live, stored},
    position,
};

/// Stores the value `moves` of the row 1. The later files also name the offset of the delete.
fn store_old_copy(rig: &Rig, delete: Option<i64>) {
    let cell = |family: &'static str, qualifier: &'static str, timestamp, value: &'static [u8]| StoredCell {
        family: family.into(),
        qualifier: qualifier.into(),
        timestamp,
        value: value.into(),
    };
    let mut cells = vec![cell("d", "b", START_MS - 1, b"moves")];
    cells.extend(delete.map(|offset| cell("", "", offset, b"\x01\0\0\0\0s")));
    let mut block = Vec::new();
    encode_row(&mut block, &Row { key: 1_i64.to_be_bytes().to_vec().into(), cells });
    let content = [&b"anabranch deleted values 1\n"[..], &crc32fast::hash(&block).to_be_bytes(), &block].concat();
    fs::create_dir_all(rig.state.path().join("deleted")).unwrap();
    fs::write(rig.state.path().join("deleted/00000000000000000000"), content).unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_serves_a_change_of_key_that_the_upgrade_has_cut_in_two() {
    for delete in [None, Some(1)] {
        let rig = Rig::new(0, json!({}));
        let records = [vec![Change::put(1, "a", Some("moves"))], vec![Change::key_only(Op::Delete, 1)]];
        live(&rig, 0, &records, Some(2)).await;
        store_old_copy(&rig, delete);
        live(&rig, 2, &[vec![Change::put(9, "a", Some("other"))]], Some(3)).await;
        live(&rig, 3, &[arrival(2, 1)], Some(4)).await;
        assert_eq!(stored(&rig), ["2 moves", "9 other"], "{delete:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_serves_the_replay_after_a_kill_although_its_key_is_in_use_again() {
    for delete in [None, Some(2)] {
        let rig = Rig::new(0, json!({}));
        live(&rig, 0, &[vec![Change::put(1, "a", Some("moves"))]], Some(1)).await;
        let reuse = vec![Change::put(1, "a", Some("reused"))];
        // The old program got past the new key's insert, but that write was lost with it.
        let mut old = rig.sink.open(&OpenContext::new(1 << 20, false)).await.unwrap().writer;
        old.write(batch_of(1, &[vec![Change::key_only(Op::Delete, 1)], reuse.clone()])).await.unwrap();
        old.spill().await.unwrap();
        drop(old);
        store_old_copy(&rig, delete);

        let mut writer = rig.open().await.writer;
        let records = [vec![Change::put(1, "a", None)], vec![Change::moved_away(1)], arrival(2, 1), reuse];
        for (offset, record) in (1..).zip(records) {
            writer.write(batch_of(offset, &[record])).await.unwrap();
        }
        writer.commit(position(5)).await.unwrap();
        assert_eq!(stored(&rig), ["1 reused", "2 moves"], "{delete:?}");
    }
}
