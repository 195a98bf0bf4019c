use anabranch_api::{
    CheckpointFile, Cursor, FilePath, Location, Position, Result, Split, Splits,
    cluster::{OwnedSplits, Ownership},
};
use serde_json::{Value, json};

use super::{checkpoint_file, claim_checkpoint};

fn split(partition: u32) -> Split {
    Split { stream: "t".into(), partition }
}

fn at(offsets: &[u64]) -> Position {
    Position::new(Some("kafka:c".into()), (0..).map(split).zip(offsets.iter().copied().map(Cursor::at)))
}

fn file() -> (tempfile::TempDir, Location, CheckpointFile) {
    let folder = tempfile::tempdir().unwrap();
    let location = Location::parse(&FilePath(folder.path().into())).unwrap();
    let file = checkpoint_file(&location);
    (folder, location, file)
}

async fn claim(location: &Location, partition: u32) -> Ownership {
    let splits = OwnedSplits::new(Splits::new([split(partition)].into()), at(&[]), at(&[3, 4]));
    claim_checkpoint(location, Some(splits)).await.unwrap()
}

async fn save(file: &CheckpointFile, writer: &Ownership, offsets: &[u64]) -> Result<()> {
    file.save_as(writer, &at(offsets), &Value::Null, |stored, _| Ok(stored)).await
}

async fn stored(file: &CheckpointFile) -> Position {
    file.load::<Value>().await.unwrap().unwrap().position
}

#[tokio::test(flavor = "multi_thread")]
async fn each_worker_moves_its_own_splits_until_another_claims_them() {
    let (_folder, location, file) = file();
    let first = claim(&location, 0).await;
    let second = claim(&location, 1).await;
    assert_eq!(stored(&file).await, at(&[3, 4]));
    save(&file, &first, &[10, 99]).await.unwrap();
    save(&file, &second, &[99, 20]).await.unwrap();
    let successor = claim(&location, 0).await;
    assert!(save(&file, &first, &[50]).await.is_err());
    assert_eq!(stored(&file).await, at(&[10, 20]));

    let whole = claim_checkpoint(&location, None).await.unwrap();
    assert!(save(&file, &second, &[10, 21]).await.is_err() && save(&file, &successor, &[11]).await.is_err());
    save(&file, &whole, &[12, 22]).await.unwrap();
    claim(&location, 1).await;
    assert!(save(&file, &whole, &[13, 23]).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_passes_from_one_process_to_a_group_and_back() {
    let (folder, location, file) = file();
    let files = || Vec::from_iter(std::fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().file_name()));
    file.save(&at(&[7]), &json!("kept")).await.unwrap();
    let worker = claim(&location, 1).await;
    let found = file.load::<Value>().await.unwrap().unwrap();
    assert_eq!((found.position, found.sink, files()), (at(&[7, 0]), json!("kept"), vec!["checkpoint.shared".into()]));

    file.save(&at(&[8, 1]), &Value::Null).await.unwrap();
    assert_eq!((stored(&file).await, files()), (at(&[8, 1]), vec!["checkpoint.json".into()]));
    assert!(save(&file, &worker, &[9, 9]).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checkpoint_of_many_files_stays_small_and_so_does_its_folder() {
    let (folder, location, file) = file();
    let mut position = Position::default();
    for round in 0..30 {
        position.cursors.extend((round * 100..(round + 1) * 100).map(|number| (split(number), Cursor::at(1))));
        file.save(&position, &Value::Null).await.unwrap();
    }
    assert_eq!(stored(&checkpoint_file(&location)).await, position);
    assert!(std::fs::metadata(folder.path().join("checkpoint.json")).unwrap().len() < 1000);
    assert!(std::fs::read_dir(folder.path().join("positions")).unwrap().count() < 10);
}
