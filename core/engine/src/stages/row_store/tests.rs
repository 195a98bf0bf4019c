use std::collections::BTreeMap;

use anabranch_api::{Cursor, FilePath, Split};
use arrow_array::{ArrayRef, StringArray, cast::AsArray};
use async_trait::async_trait;

use super::*;

struct Committer;

#[async_trait]
impl Writer for Committer {
    async fn write(&mut self, _batch: ChangeBatch) -> Result<()> {
        Ok(())
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        Ok(position.confirm())
    }
}

fn values(text: &str) -> RowValues {
    [("body".to_owned(), Arc::new(StringArray::from(vec![text])) as ArrayRef)].into()
}

fn at(offset: u64) -> Position {
    Position::new(None, [(Split { stream: "t".into(), partition: 0 }, Cursor::at(offset))])
}

async fn open(folder: &tempfile::TempDir, position: &Position) -> RowStore {
    let folder = Location::parse(&FilePath(folder.path().into())).unwrap();
    let stored = Position::decode(&position.encode().unwrap()).unwrap();
    RowStore::open("rows", Some(&folder), &stored, 1 << 20).await.unwrap()
}

async fn commit(store: &mut RowStore, offset: u64) -> Position {
    store.commit_with(&mut Committer, at(offset)).await.unwrap().position().clone()
}

async fn contents(store: &RowStore, keys: &[String]) -> BTreeMap<String, String> {
    let text = |row: KeptRow| row.values["body"].as_string::<i32>().value(0).to_owned();
    let found = keys.iter().cloned().zip(store.get(keys).await.unwrap());
    found.filter_map(|(key, row)| Some((key, text(row?)))).collect()
}

fn files(folder: &tempfile::TempDir) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(folder.path().join("rows")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_crash_it_is_as_it_was_at_the_last_commit() {
    let folder = tempfile::tempdir().unwrap();
    let keys = Vec::from_iter((0..300).map(|key| format!("k{key}")));
    let mut random = fastrand::Rng::with_seed(20);
    let mut position = Position::default();
    let mut store = open(&folder, &position).await;
    let (mut model, mut committed) = (BTreeMap::new(), BTreeMap::new());
    for step in 0..6000 {
        let key = random.choice(&keys).unwrap();
        match random.u32(..300) {
            0..3 => store.spill().await.unwrap(),
            3..6 => {
                position = commit(&mut store, step).await;
                committed = model.clone();
                assert_eq!(files(&folder).len(), store.files.len());
                assert!(store.files.len() < 10);
            }
            6 => {
                store = open(&folder, &position).await;
                model = committed.clone();
                assert_eq!(contents(&store, &keys).await, model);
            }
            7..100 => {
                store.remove(key);
                model.remove(key);
            }
            _ => {
                let text = format!("{step} {}", "x".repeat(random.usize(..400)));
                store.put(key, KeptRow { is_live: true, values: values(&text) }).unwrap();
                model.insert(key.clone(), text);
            }
        }
    }
    assert!(model.len() > 100 && !store.is_incomplete());
    assert_eq!(contents(&store, &keys).await, model);
}

#[tokio::test(flavor = "multi_thread")]
async fn values_that_were_saved_ahead_outlive_any_number_of_crashes_until_a_commit() {
    let folder = tempfile::tempdir().unwrap();
    let keys = ["a".to_owned()];
    let mut store = open(&folder, &at(0)).await;
    store.save_ahead(&[("a", values("kept"))]).await.unwrap();
    for _ in 0..2 {
        store = open(&folder, &at(0)).await;
        assert_eq!(contents(&store, &keys).await["a"], "kept");
        store.remove("a");
        store.spill().await.unwrap();
    }
    let position = commit(&mut store, 1).await;
    assert!(contents(&open(&folder, &position).await, &keys).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_file_is_named_and_a_lost_one_leaves_no_outdated_value() {
    let folder = tempfile::tempdir().unwrap();
    let keys = ["a".to_owned()];
    let mut store = open(&folder, &at(0)).await;
    store.put("a", KeptRow { is_live: true, values: values(&"old".repeat(1000)) }).unwrap();
    commit(&mut store, 1).await;
    store.put("a", KeptRow { is_live: true, values: values("new") }).unwrap();
    let position = commit(&mut store, 2).await;
    let newer = files(&folder).into_iter().max().unwrap();
    let mut bytes = std::fs::read(&newer).unwrap();
    bytes[20] ^= 1;
    std::fs::write(&newer, bytes).unwrap();
    let error = open(&folder, &position).await.get(&keys).await.err().unwrap();
    assert!(error.message().contains(newer.to_str().unwrap()), "{error}");

    std::fs::remove_file(newer).unwrap();
    let mut store = open(&folder, &position).await;
    assert!(store.is_incomplete() && contents(&store, &keys).await.is_empty());
    let position = commit(&mut store, 3).await;
    let mut store = open(&folder, &position).await;
    assert!(store.is_incomplete());
    commit(&mut store, 0).await;
    assert!(!store.is_incomplete());
}
