//! What happens to a table beside its writer.

use std::sync::{Arc, Mutex};

use anabranch_api::ChangeBatch;
use anabranch_client_hudi::format::metadata;
use serde_json::json;

use super::{COMPACT, Fixture, batch, no_faults, position, rows};
use crate::compact;

#[test]
fn a_compaction_records_a_column_that_was_added_while_it_ran() {
    let fixture = Fixture::new(json!({"hoodie.bucket.index.num.buckets": 1, "compaction.delta_commits": 2}));
    let (mut writer, _) = fixture.open(json!({}), 1 << 20, no_faults()).unwrap();
    let wide = batch(&rows(0..1, |_| 0, 1));
    let narrow = ChangeBatch { rows: wide.rows.project(&[0, 1, 2]).unwrap(), unchanged: Vec::new(), ..wide.clone() };
    for offset in [1, 2] {
        writer.write(narrow.clone()).unwrap();
        writer.commit(&position(offset)).unwrap();
    }
    let writer = Mutex::new(writer);
    let add_column = move |verb: &str, path: &str| {
        if verb != "write" || !path.ends_with(".parquet") {
            return Ok(());
        }
        let mut writer = writer.lock().unwrap();
        writer.write(wide.clone()).and_then(|()| writer.commit(&position(3)))
    };
    let table = fixture.table(Arc::new(add_column)).unwrap();
    compact::run(&table, &fixture.settings(json!({})), COMPACT).unwrap();
    let timeline = table.timeline().unwrap();
    let compaction = timeline.commits().find(|commit| commit.is_compaction()).unwrap();
    assert!(metadata::commit(&timeline, compaction).unwrap().extra_metadata["schema"].contains(r#""name":"text""#));
    assert_eq!(fixture.rows(1 << 20)[0].text.as_deref(), Some("0"));
}

#[test]
fn the_position_outlives_the_archiving_of_its_commit_by_another_writer() {
    let fixture = Fixture::new(json!({}));
    let (mut writer, _) = fixture.open(json!({}), 1 << 20, no_faults()).unwrap();
    writer.write(batch(&rows(0..1, |_| 0, 1))).unwrap();
    writer.commit(&position(7)).unwrap();
    drop(writer);
    let table = fixture.table(no_faults()).unwrap();
    let timeline = table.timeline().unwrap();
    let ours = timeline.commits().next().unwrap();
    let schema = table.schema(&timeline).unwrap().avro_text;
    table
        .storage
        .put(".hoodie/29990101000000000.deltacommit", json!({"extraMetadata": {"schema": schema}}).to_string())
        .unwrap();
    ours.files.keys().for_each(|&state| timeline.delete(ours, state).unwrap());
    assert_eq!(fixture.open(json!({}), 1 << 20, no_faults()).unwrap().1, 7);
    // With an older commit still on the timeline, ours was undone rather than archived.
    table.storage.put(".hoodie/20000101000000000.deltacommit", "{}").unwrap();
    assert_eq!(fixture.open(json!({}), 1 << 20, no_faults()).unwrap().1, 0);
}
