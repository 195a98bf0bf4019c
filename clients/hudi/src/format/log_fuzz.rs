//! Seeded fuzzing of log files.

#[path = "../../../../fuzz/src/mutate.rs"]
mod mutate;

use anabranch_storage::Storage;

use super::{
    log::{self, AVRO_BLOCK, DELETE_BLOCK, INSTANT},
    rank::Rank,
};

fn block(kind: u32, instant: &str, content: &[u8]) -> Vec<u8> {
    let [before, after] = log::frame(kind, &[(INSTANT, instant)], content.len());
    [&before, content, &after].concat()
}

fn deletes() -> Vec<u8> {
    let ranks = [Rank::Integer(-300), Rank::Float(1.5), Rank::Text("é".into())];
    let deletes = Vec::from_iter(ranks.iter().map(Some).chain([None]).map(|rank| ("key", rank)));
    log::delete_content(&deletes, "day=1", None)
}

#[test]
fn no_damage_hides_a_whole_block_that_follows_it() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _entered = runtime.enter();
    let storage = Storage::in_memory("fuzz");
    let content = log::avro_content(&[b"a row".to_vec()]);
    let first = block(AVRO_BLOCK, "first", &content);
    let last = block(AVRO_BLOCK, "last", &content);
    let seed = [block(DELETE_BLOCK, "1", &deletes()), block(AVRO_BLOCK, "2", &content)].concat();
    mutate::run(&[seed], 2000, |damaged| {
        let file = [&first, damaged, &last].concat();
        storage.put("log", file.clone()).unwrap();
        let blocks = log::read_headers(&storage, "log", file.len() as u64).unwrap();
        let whole = blocks.iter().filter_map(|block| Some((block.values.get(&INSTANT), block.content.clone()?)));
        let whole = Vec::from_iter(whole.map(|(instant, at)| (instant, &file[at.start as usize..at.end as usize])));
        assert_eq!(whole.first(), Some(&(Some(&"first".to_owned()), &content[..])));
        assert_eq!(whole.last(), Some(&(Some(&"last".to_owned()), &content[..])));
    });
}

#[test]
fn a_damaged_delete_block_gives_no_more_deletes_than_it_has_bytes() {
    mutate::run(&[deletes()], 10_000, |content| {
        let mut count = 0;
        let _ = log::read_deletes(content, |_, _| count += 1);
        assert!(count <= content.len());
    });
}
