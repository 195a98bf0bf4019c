use std::sync::Arc;

use anabranch_api::blocking;
use arrow_array::{Array, ArrayRef, Int32Array, ListArray, RecordBatch, StringArray};
use arrow_buffer::{BooleanBuffer, OffsetBuffer};
use arrow_schema::Field;
use arrow_select::{concat::concat_batches, filter::filter_record_batch};
use parquet::{
    arrow::ArrowWriter,
    basic::Encoding,
    file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion},
    schema::types::ColumnPath,
};

use super::Selection;
use crate::Storage;

const BATCH_BYTES: usize = 32 << 10;

fn file_of(rows: &RecordBatch, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

async fn read(file: &[u8], column: Option<&'static str>, selection: Selection, bytes: usize) -> Vec<RecordBatch> {
    let storage = Storage::in_memory("batches");
    let file = file.to_vec();
    let batches = blocking(move || {
        let content = storage.region("file", 0..file.len() as u64);
        storage.put("file", file)?;
        content.open_parquet()?.batches(|name| column.is_none_or(|wanted| name == wanted), selection, bytes)?.collect()
    });
    batches.await.unwrap()
}

fn with_ids(values: ArrayRef) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int32Array::from_iter_values(0..values.len() as i32));
    RecordBatch::try_from_iter([("id", ids), ("value", values)]).unwrap()
}

fn lists(elements: ArrayRef, lengths: impl Iterator<Item = usize>) -> ArrayRef {
    let field = Arc::new(Field::new("element", elements.data_type().clone(), true));
    Arc::new(ListArray::new(field, OffsetBuffer::from_lengths(lengths), elements, None))
}

#[tokio::test]
async fn only_the_wanted_columns_count_for_the_size_of_a_batch() {
    let rows = with_ids(Arc::new(StringArray::new_repeated("x".repeat(10_000), 100)));
    let file = file_of(&rows, WriterProperties::builder());
    assert_eq!(read(&file, Some("id"), Selection::All, 105_000).await.len(), 1);
    assert_eq!(read(&file, Some("value"), Selection::All, 105_000).await.len(), 10);
}

#[tokio::test]
async fn runs_of_large_rows_among_small_ones_come_in_batches_of_bounded_size() {
    const ROWS: usize = 40_000;
    let is_large = |row: usize| (5_000..5_150).contains(&row) || (33_000..33_100).contains(&row);
    let texts = |large: &dyn Fn(usize) -> String| -> ArrayRef {
        let text = |row| (row % 11 > 0).then(|| if is_large(row) { large(row) } else { "x".into() });
        Arc::new((0..ROWS).map(text).collect::<StringArray>())
    };
    let distinct = texts(&|row| format!("{}{row}", "y".repeat(16_000)));
    let alike = texts(&|_| "y".repeat(16_000));
    let lengths = || (0..ROWS).map(|row| if is_large(row) { 4_000 } else { row % 2 });
    let numbers = Arc::new(Int32Array::from_iter_values(0..lengths().sum::<usize>() as i32));

    let usual = || {
        WriterProperties::builder()
            .set_data_page_size_limit(BATCH_BYTES)
            .set_dictionary_page_size_limit(BATCH_BYTES)
            .set_max_row_group_row_count(Some(30_000))
    };
    let plain = || usual().set_dictionary_enabled(false);
    let prefixed = plain()
        .set_writer_version(WriterVersion::PARQUET_2_0)
        .set_column_encoding(ColumnPath::from("value"), Encoding::DELTA_BYTE_ARRAY);
    let one_each = || std::iter::repeat_n(1, ROWS);
    for (case, values, properties) in [
        ("plain", distinct.clone(), plain()),
        ("a dictionary that overflows", distinct.clone(), usual()),
        ("one value of a dictionary", alike.clone(), usual()),
        ("shared prefixes", distinct.clone(), prefixed),
        ("lists of texts", lists(distinct, one_each()), plain()),
        ("lists from a dictionary", lists(alike, one_each()), usual()),
        ("long lists", lists(numbers, lengths()), plain()),
    ] {
        let rows = with_ids(values);
        let file = file_of(&rows, properties);
        let mask = |is_selected: fn(usize) -> bool| BooleanBuffer::collect_bool(ROWS, is_selected);
        let [alternate, around] = [mask(|row| row % 2 == 1), mask(|row| row % 300 < 2 || row == 4_999)];
        for (selection, selected) in [
            (Selection::All, mask(|_| true)),
            (Selection::Range(5_010..33_090), mask(|row| (5_010..33_090).contains(&row))),
            (Selection::Mask(alternate.clone()), alternate),
            (Selection::Mask(around.slice(0, ROWS - 90)), around),
        ] {
            let batches = read(&file, None, selection, BATCH_BYTES).await;
            let largest = batches.iter().map(|batch| batch.column(1).to_data().get_slice_memory_size().unwrap()).max();
            assert!(largest < Some(10 * BATCH_BYTES), "{case}: a batch has {largest:?} bytes");
            assert!(batches.len() < 400, "{case}: {} batches", batches.len());
            let found = concat_batches(batches[0].schema_ref(), &batches).unwrap();
            let expected = filter_record_batch(&rows, &selected.into()).unwrap();
            assert!(found.columns() == expected.columns(), "{case}");
        }
    }
}

#[tokio::test]
async fn a_footprint_counts_one_page_of_each_wanted_column_and_its_dictionary() {
    const PAGE: usize = 100_000;
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values((0..1000).map(|row| format!("{row:996}"))));
    let rows = RecordBatch::try_from_iter(["a", "b", "c"].map(|name| (name, texts.clone()))).unwrap();
    let paged = || WriterProperties::builder().set_write_batch_size(100).set_data_page_row_count_limit(100);
    let plain = || paged().set_dictionary_enabled(false);
    let one_dictionary = plain().set_column_dictionary_enabled("b".into(), true);
    // The second page of a column comes while the first is held.
    for (properties, columns, pages, largest) in [
        (plain(), "abc", 4, None),
        (plain().set_writer_version(WriterVersion::PARQUET_2_0).set_encoding(Encoding::PLAIN), "abc", 4, None),
        (plain(), "a", 2, Some("a")),
        (one_dictionary, "abc", 23, Some("b")),
    ] {
        let file = file_of(&rows, properties);
        let storage = Storage::in_memory("footprint");
        let check = move || {
            let content = storage.region("file", 0..file.len() as u64);
            storage.put("file", file)?;
            let reader = content.open_parquet()?;
            let over = |room, selection| reader.footprint_over(room, |name| columns.contains(name), &selection, 0);
            let found = over(PAGE, Selection::All)?.unwrap();
            assert_eq!(found.bytes / PAGE, pages, "{found:?}");
            assert!(largest.is_none_or(|column| column == found.column), "{found:?}");
            assert!(over(found.bytes - 1, Selection::All)?.is_some());
            assert!(over(found.bytes, Selection::All)?.is_none() && over(0, Selection::Range(0..0))?.is_none());
            Ok(())
        };
        blocking(check).await.unwrap();
    }
}
