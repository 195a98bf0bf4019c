//! Whatever happens on the way, the table ends with the source's rows.

use std::{collections::BTreeMap, sync::atomic::Ordering, time::Duration};

use anabranch_api::{Error, ErrorKind, Op, TableSpec};
use arrow_schema::DataType;
use serde_json::json;

use super::{Change, Rig, batch, batch_of, position, seeds, split};

type Table = BTreeMap<i64, [Option<String>; 2]>;

/// Records of one to three changes on a few keys, and the table that they leave.
fn source(random: &mut fastrand::Rng) -> (Vec<Vec<Change>>, Table) {
    let mut records = Vec::new();
    let mut table = Table::new();
    for number in 0..60 {
        let id = random.i64(0..4);
        let other = random.i64(0..4);
        let a = format!("a{number}");
        let put_anew = |table: &mut Table| {
            let change = Change::put(id, &a, Some(&format!("b{number}")));
            table.insert(id, change.values.clone());
            vec![change]
        };
        match (random.u8(..6), table.remove(&id)) {
            (0, _) => records.push(vec![Change::key_only(Op::Delete, id)]),
            (1, Some([_, b])) => {
                records.push(vec![Change::put(id, &a, None)]);
                table.insert(id, [Some(a.clone()), b]);
            }
            (2 | 3, Some([_, b])) if other != id && !table.contains_key(&other) => {
                let insert = vec![Change::put(other, &a, None), Change::key_only(Op::FormerKey, id)];
                match random.u8(..3) {
                    0 => records.push([insert, vec![Change::key_only(Op::Delete, id)]].concat()),
                    1 => records.extend([vec![Change::moved_away(id)], insert]),
                    // The former key's partition is ahead, and has used the key again.
                    _ => records.extend([vec![Change::moved_away(id)], put_anew(&mut table), insert]),
                }
                table.insert(other, [Some(a.clone()), b]);
            }
            _ => records.push(put_anew(&mut table)),
        }
    }
    (records, table)
}

#[tokio::test(start_paused = true)]
async fn crashes_clock_steps_and_late_writes_leave_the_sources_rows() {
    for seed in seeds() {
        let mut random = fastrand::Rng::with_seed(seed);
        let (records, expected) = source(&mut random);
        let settings = json!({"sink.buffer-flush.max-rows": random.u32(1..5), "sink.parallelism": random.u32(1..6)});
        let rig = Rig::new(seed, settings);
        rig.hbase.inner().max_delay_ms = 50;
        rig.hbase.inner().failure_percent = 3;
        rig.hbase.inner().compacts = seed % 2 == 0;
        loop {
            let opened = rig.open().await;
            let mut writer = opened.writer;
            let mut offset = opened.position.position().offset(&split()).unwrap_or(0) as usize;
            if offset == records.len() {
                break;
            }
            let life = async {
                while offset < records.len() && random.u8(..12) > 0 {
                    let end = records.len().min(offset + random.usize(1..6));
                    writer.write(batch_of(offset, &records[offset..end])).await?;
                    offset = end;
                    tokio::time::sleep(Duration::from_millis(random.u64(..30))).await;
                    match random.u8(..8) {
                        0 => [&rig.clock_step_ms, &rig.server_step_ms]
                            .iter()
                            .for_each(|step| step.store(random.i64(-20_000..10_000), Ordering::Relaxed)),
                        1 => rig.hbase.inner().let_stragglers_land(),
                        draw if draw == 2 || offset == records.len() => _ = writer.commit(position(offset)).await?,
                        _ => {}
                    }
                }
                Ok::<_, Error>(())
            };
            if let Err(error) = life.await {
                assert_eq!(*error.kind(), ErrorKind::Unavailable, "seed {seed}: {error}");
            }
        }
        assert_eq!(rig.hbase.rows(), expected, "seed {seed}");
        rig.hbase.inner().let_stragglers_land();
        assert_eq!(rig.hbase.rows(), expected, "seed {seed}, after the late writes");
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_without_a_checkpoint_outwaits_one_that_ran_ahead_of_the_clock() {
    let mut table = TableSpec::new("t", &["id"]);
    table.columns.extend(
        [("id", DataType::Int64), ("a", DataType::Utf8), ("b", DataType::Utf8)].map(|(name, it)| (name.into(), it)),
    );
    let rig = Rig::for_table(table, 0, json!({"sink.buffer-flush.max-rows": 1}));
    let change = |op, id| Change { values: [Some("a".into()), None], ..Change::key_only(op, id) };
    let live = async |changes: &[Change], commits: bool| {
        let mut writer = rig.open().await.writer;
        writer.write(batch(changes)).await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
        if commits {
            writer.commit(position(1)).await.unwrap();
        }
    };
    live(&[change(Op::Upsert, 1), change(Op::Upsert, 2)], false).await;
    // No look at the table shows the timestamp of a delete.
    live(&[change(Op::Delete, 2)], true).await;
    std::fs::remove_file(rig.state.path().join("checkpoint.json")).unwrap();
    live(&[change(Op::Upsert, 2)], true).await;
    assert_eq!(rig.hbase.rows().into_keys().collect::<Vec<_>>(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_writer_notices_within_a_minute_that_its_table_has_lost_rows() {
    let rig = Rig::new(0, json!({}));
    let mut writer = rig.open().await.writer;
    writer.write(batch(&[Change::put(1, "a", Some("b"))])).await.unwrap();
    writer.commit(position(1)).await.unwrap();
    tokio::time::timeout(Duration::from_secs(200), writer.failure()).await.unwrap_err();
    rig.hbase.inner().forget_all();
    let error = tokio::time::timeout(Duration::from_secs(61), writer.failure()).await.unwrap();
    assert!(error.message().contains("may have lost rows"), "{error}");
}
