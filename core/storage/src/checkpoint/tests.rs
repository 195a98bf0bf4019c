use anabranch_api::{CheckpointFile, Claim, Cursor, FilePath, Location, Position, Split, Splits, cluster::Part};
use serde_json::{Value, json};

use super::checkpoint_file;

fn split(partition: u32) -> Split {
    Split { stream: "t".into(), partition }
}

fn at(offsets: &[u64]) -> Position {
    Position::new(Some("kafka:c".into()), (0..).map(split).zip(offsets.iter().copied().map(Cursor::at)))
}

fn file() -> (tempfile::TempDir, CheckpointFile) {
    let folder = tempfile::tempdir().unwrap();
    let file = checkpoint_file(&Location::parse(&FilePath(folder.path().into())).unwrap());
    (folder, file)
}

async fn claim(file: &CheckpointFile, partition: u32) -> Claim {
    file.0.claim(Some(&Part::new(Splits::new([split(partition)].into()), at(&[]), at(&[3, 4])))).await.unwrap()
}

async fn stored(file: &CheckpointFile) -> Position {
    file.load::<Value>().await.unwrap().unwrap().position
}

#[tokio::test(flavor = "multi_thread")]
async fn each_worker_moves_its_own_splits_until_another_claims_them() {
    let (_folder, file) = file();
    let (first, second) = (claim(&file, 0).await, claim(&file, 1).await);
    assert_eq!(stored(&file).await, at(&[3, 4]));
    first.save(&at(&[10, 99]), Ok).await.unwrap();
    second.save(&at(&[99, 20]), Ok).await.unwrap();
    let successor = claim(&file, 0).await;
    assert!(first.save(&at(&[50]), Ok).await.is_err());
    assert_eq!(stored(&file).await, at(&[10, 20]));

    let whole = file.0.claim(None).await.unwrap();
    assert!(second.save(&at(&[10, 21]), Ok).await.is_err() && successor.save(&at(&[11]), Ok).await.is_err());
    whole.save(&at(&[12, 22]), Ok).await.unwrap();
    claim(&file, 1).await;
    assert!(whole.save(&at(&[13, 23]), Ok).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_passes_from_one_process_to_a_group_and_back() {
    let (folder, file) = file();
    let files = || Vec::from_iter(std::fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().file_name()));
    file.save(&at(&[7]), &json!("kept")).await.unwrap();
    let worker = claim(&file, 1).await;
    let found = file.load::<Value>().await.unwrap().unwrap();
    assert_eq!((found.position, found.sink, files()), (at(&[7, 0]), json!("kept"), vec!["checkpoint.shared".into()]));

    file.save(&at(&[8, 1]), &Value::Null).await.unwrap();
    assert_eq!((stored(&file).await, files()), (at(&[8, 1]), vec!["checkpoint.json".into()]));
    assert!(worker.save(&at(&[9, 9]), Ok).await.is_err());
}
