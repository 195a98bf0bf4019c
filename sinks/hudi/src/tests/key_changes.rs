//! Changes of key whose insert comes some flushes or commits after their delete.

use std::collections::BTreeMap;

use anabranch_api::{ChangeBatch, Op};
use anabranch_storage::join;
use arrow_array::cast::AsArray;
use fastrand::Rng;
use serde_json::json;

use super::{Fixture, Row, batch, model::random_config, no_faults, position};

#[test]
fn a_new_key_gets_the_last_values_of_its_deleted_row() {
    let seeds = std::env::var("ANABRANCH_TEST_SEEDS").map_or(10, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let mut config = random_config(&mut random);
        for (key, commits) in [("cleaner.commits.retained", 20), ("keep.min.commits", 30), ("keep.max.commits", 40)] {
            config[format!("hoodie.{key}")] = commits.into();
        }
        let fixture = Fixture::new(config);
        let (mut writer, _) = fixture.open(json!({}), random.usize(0..2) << 20, no_faults()).unwrap();
        let mut live = BTreeMap::<i64, Row>::new();
        let mut deleted = BTreeMap::<i64, Row>::new();
        for step in 1..=120 {
            let id = random.i64(0..6);
            let day = ["a", "b", "c"][random.usize(0..3)].to_owned();
            let row = Row { id, day, rank: step, text: Some(format!("text {step}")) };
            let changes = match (random.u8(0..3), deleted.remove(&id)) {
                (0 | 1, Some(old)) => {
                    let keys = writer.wanted_keys(&batch(&[(Op::FormerKey, row.clone())]), &[0]).unwrap();
                    let found = writer.last_values(keys.unwrap(), &["text".into()]).unwrap();
                    let text = found[0].get("text").map(|text| text.as_string::<i32>().value(0).to_owned());
                    assert_eq!(text, old.text, "seed {seed}, step {step}, {}", fixture.config);
                    let new = Row { id: 100 + step, text, ..row };
                    live.insert(new.id, new.clone());
                    vec![(Op::Upsert, new)]
                }
                (0, None) => {
                    deleted.extend(live.remove_entry(&id));
                    vec![(Op::Delete, row)]
                }
                _ => {
                    live.insert(id, row.clone());
                    vec![(Op::Upsert, row)]
                }
            };
            writer.write(batch(&changes)).unwrap();
            let outcome = match step % 15 {
                0 => writer.commit(&position(step as u64)).and_then(|()| fixture.maintain(no_faults())),
                _ if random.u8(0..6) == 0 => writer.flush(),
                _ => Ok(()),
            };
            outcome.unwrap_or_else(|error| panic!("seed {seed}, step {step}, {}: {error}", fixture.config));
        }
        assert_eq!(fixture.rows(1 << 20), Vec::from_iter(live.into_values()), "seed {seed}, {}", fixture.config);
    }
}

#[test]
fn moved_rows_are_kept_only_until_their_commit_is_cleaned() {
    let fixture = Fixture::new(json!({"table.type": "COPY_ON_WRITE", "hoodie.cleaner.commits.retained": 2}));
    let (mut writer, _) = fixture.open(json!({}), 1 << 20, no_faults()).unwrap();
    let row = |id| Row { id, day: "a".into(), rank: 1, text: Some("text".into()) };
    writer.write(batch(&[(Op::Upsert, row(0)), (Op::Delete, row(0))])).unwrap();
    for (id, kept) in [(1, 1), (2, 1), (3, 0)] {
        writer.write(batch(&[(Op::Upsert, row(id))])).unwrap();
        writer.commit(&position(id as u64)).unwrap();
        let files = std::fs::read_dir(fixture.folder.path().join(".hoodie/.anabranch/deleted")).unwrap();
        assert_eq!(files.count(), kept, "commit {id}");
    }
}

#[test]
fn no_file_gets_the_values_of_a_row_that_is_deleted_for_good_before_its_commit() {
    for (table_type, flushes) in [("MERGE_ON_READ", false), ("COPY_ON_WRITE", false), ("COPY_ON_WRITE", true)] {
        let fixture = Fixture::new(json!({
            "table.type": table_type, "hoodie.parquet.compression.codec": "uncompressed",
            "hoodie.bucket.index.num.buckets": 1,
        }));
        let (mut writer, _) = fixture.open(json!({}), 1 << 20, no_faults()).unwrap();
        let row = |id, text: &str| Row { id, day: "a".into(), rank: 1, text: Some(text.into()) };
        // The first commit makes the file group.
        for offset in 1..=2 {
            let rows = [row(0, "stays"), row(1, "private"), row(2, "goes on")];
            writer.write(batch(&rows.map(|row| (Op::Upsert, row)))).unwrap();
            if flushes {
                writer.flush().unwrap();
            }
            let deletes = batch(&[1, 2, 2].map(|id| (Op::Delete, row(id, ""))));
            writer.write(ChangeBatch { moved: vec![1], ..deletes }).unwrap();
            writer.commit(&position(offset)).unwrap();
        }
        let storage = fixture.storage(no_faults());
        let files_with = |text: &str| {
            let files = ["", ".hoodie/.anabranch/deleted"].into_iter().flat_map(|folder| {
                storage.list(folder).unwrap().files.into_iter().map(move |file| join(folder, &file.name))
            });
            files.filter(|path| String::from_utf8_lossy(&storage.get(path).unwrap()).contains(text)).count()
        };
        assert_eq!([files_with("private"), files_with("goes on")], [0, 2], "{table_type}, {flushes}");
    }
}
