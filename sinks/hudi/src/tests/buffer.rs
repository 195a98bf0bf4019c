//! What rows cost while they wait for a flush.

use anabranch_api::{ChangeBatch, Op};
use serde_json::json;

use super::{Fixture, batch, no_faults, position, rows};

#[test]
fn rows_that_come_one_at_a_time_take_little_more_of_the_buffer_and_keep_their_order() {
    let mut changes = [rows(0..200, |id| id % 3, 1), rows(50..150, |id| id % 5, 2)].concat();
    changes.iter_mut().step_by(7).for_each(|(op, _)| *op = Op::Delete);
    let [(whole_bytes, whole_rows), (single_bytes, single_rows)] = [changes.len(), 1].map(|length| {
        let fixture = Fixture::new(json!({"hoodie.datasource.write.partitionpath.field": "day"}));
        let (mut writer, _) = fixture.open(json!({}), 1 << 20, no_faults()).unwrap();
        for part in changes.chunks(length) {
            writer.write(ChangeBatch { unchanged: Vec::new(), moved: Vec::new(), ..batch(part) }).unwrap();
        }
        let bytes = writer.buffered_bytes();
        writer.commit(&position(1)).unwrap();
        (bytes, fixture.rows(1 << 20))
    });
    assert!(single_bytes < 3 * whole_bytes, "{single_bytes} and {whole_bytes} bytes");
    assert!(single_rows.len() > 150 && single_rows == whole_rows);
}
