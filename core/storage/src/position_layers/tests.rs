use std::collections::{BTreeSet, VecDeque};

use anabranch_api::{Cursor, Phase, Position, Split, blocking};

use super::{MAX_OWN_SPLITS, PositionLayers, Rereads};
use crate::Storage;

const FOLDER: &str = "positions";

fn split(number: u64) -> Split {
    Split { stream: format!("/in/{number}.jsonl").into(), partition: 0 }
}

fn of_files(count: u64) -> Position {
    Position::new(None, (0..count).map(|number| (split(number), Cursor::at(1))))
}

async fn with_storage(test: impl FnOnce(&Storage) + Send + 'static) {
    let storage = Storage::in_memory("layers");
    let run = move || {
        test(&storage);
        Ok(())
    };
    blocking(run).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn every_recent_position_reads_back_through_changes_seeks_and_restarts() {
    with_storage(|storage| {
        let mut random = fastrand::Rng::with_seed(1);
        let mut layers = PositionLayers::default();
        let mut position = Position::default();
        let mut recent = VecDeque::new();
        for round in 0..150 {
            for _ in 0..random.u64(..40) {
                let split = split(random.u64(..=round * 6));
                position.cursors.insert(split.clone(), Cursor::at(random.u64(..3)));
                let notes = &mut position.notes;
                match random.u8(..6) {
                    0 => drop(notes.file_order.insert(split, [round, round])),
                    1 => drop(notes.columns.insert(split, vec![round.to_string()])),
                    2 => drop(notes.with_defaults.insert(split, ())),
                    3 => drop(notes.columns.pop_first()),
                    4 => drop(notes.with_defaults.remove(&split)),
                    _ => position.source_table = Some(round.to_string()),
                }
            }
            if round % 60 == 59 {
                position = of_files(round);
            }
            let text = layers.encode(storage, FOLDER, &position).unwrap();
            layers.pin(&text).unwrap();
            layers.remove_replaced(storage, FOLDER);
            assert!(text.matches("/in/").count() <= MAX_OWN_SPLITS);
            recent.push_front((text, position.clone()));
            recent.truncate(8);
            layers.remove_unused(storage, FOLDER, || Ok(recent.back().map(|(text, _)| text.clone())));
            for (text, expected) in [&recent[0], &recent[recent.len() / 2], &recent[recent.len() - 1]] {
                assert_eq!(PositionLayers::decode(storage, FOLDER, text).unwrap().0, *expected, "round {round}");
            }
            if random.u8(..10) == 0 {
                layers = PositionLayers::decode(storage, FOLDER, &recent[0].0).unwrap().1;
                layers.pin(&recent[0].0).unwrap();
            }
        }
        assert!(storage.list(FOLDER).unwrap().files.len() < 10);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cursor_is_written_only_a_few_times() {
    with_storage(|storage| {
        let mut layers = PositionLayers::default();
        let mut position = Position::default();
        let mut written = BTreeSet::new();
        for round in 0..64 {
            position.cursors.extend((0..100).map(|number| (split(round * 100 + number), Cursor::at(1))));
            assert!(layers.encode(storage, FOLDER, &position).unwrap().len() < 250);
            written.extend(layers.layers.iter().map(|layer| (layer.name.clone(), layer.splits.len())));
        }
        assert!(written.iter().map(|(_, splits)| splits).sum::<usize>() < 6 * position.cursors.len());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn few_files_and_the_splits_of_a_cluster_need_no_layer() {
    with_storage(|storage| {
        for position in [of_files(64), Position { origin: Some("kafka:c".into()), ..of_files(500) }] {
            let text = PositionLayers::default().encode(storage, FOLDER, &position).unwrap();
            assert_eq!(text, position.encode().unwrap());
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_position_that_names_all_its_files_opens_and_shrinks() {
    with_storage(|storage| {
        let (position, mut layers) = PositionLayers::decode(storage, FOLDER, &of_files(500).encode().unwrap()).unwrap();
        let text = layers.encode(storage, FOLDER, &position).unwrap();
        assert!(!text.contains("/in/"), "{text}");
        assert_eq!(PositionLayers::decode(storage, FOLDER, &text).unwrap().0, of_files(500));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_layer_that_is_changed_or_missing_is_a_loss() {
    with_storage(|storage| {
        let text = PositionLayers::default().encode(storage, FOLDER, &of_files(100)).unwrap();
        let error = || {
            let (position, _) = PositionLayers::decode(storage, FOLDER, &text).unwrap();
            assert!(position.cursors.is_empty() && position.phase == Phase::Resync);
            position.notes.loss.unwrap().message().to_owned()
        };
        let path = format!("{FOLDER}/{}", storage.list(FOLDER).unwrap().files[0].name);
        storage.put(&path, of_files(99).encode().unwrap()).unwrap();
        assert!(error().ends_with(&format!("{path} is damaged: its checksum does not match")), "{}", error());
        storage.delete(&path).unwrap();
        assert!(error().ends_with("it is missing"), "{}", error());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_takes_a_layer_for_lost_only_if_the_next_read_still_names_it() {
    with_storage(|storage| {
        let mut layers = PositionLayers::default();
        let [stale, current] = [100, 200].map(|count| layers.encode(storage, FOLDER, &of_files(count)).unwrap());
        layers.remove_replaced(storage, FOLDER);
        let read = |text| PositionLayers::decode(storage, FOLDER, text).unwrap().0;
        let mut rereads = Rereads::default();
        assert_eq!(rereads.is_whole(&read(&stale)), Ok(false));
        assert_eq!(rereads.is_whole(&read(&current)), Ok(true));
        assert!(rereads.is_whole(&read(&stale)).unwrap_err().message().ends_with("it is missing"));
    })
    .await;
}
