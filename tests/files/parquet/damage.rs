//! Footers that known writers get wrong, and files that are damaged.

use parquet::{
    data_type::{ByteArrayType, Int32Type},
    file::metadata::{
        ColumnChunkMetaData, ColumnChunkMetaDataBuilder, FileMetaData, ParquetMetaData, ParquetMetaDataReader,
        ParquetMetaDataWriter,
    },
};
use serde_json::json;

use super::{RowGroup, by_pyarrow, by_value, leaf, load, rows_of};

fn two_rows() -> Vec<u8> {
    by_value("required int32 id; required binary v (UTF8);", &[], |group| {
        leaf::<Int32Type>(group, &[1, 2], None);
        leaf::<ByteArrayType>(group, &["a".into(), "b".into()], None);
    })
}

fn split(file: &[u8]) -> (&[u8], &[u8]) {
    let end = file.len() - 8;
    file[..end].split_at(end - u32::from_le_bytes(file[end..][..4].try_into().unwrap()) as usize)
}

fn join(pages: &[u8], footer: &[u8]) -> Vec<u8> {
    [pages, footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()
}

#[track_caller]
fn replace(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let start = bytes.windows(old.len()).position(|window| window == old).expect("the bytes to replace");
    [&bytes[..start], new, &bytes[start + old.len()..]].concat()
}

/// The file with another writer's name, another number of rows in its row group, and changed chunks.
fn with_footer(
    file: &[u8],
    writer: &str,
    rows: i64,
    change: impl Fn(ColumnChunkMetaData) -> ColumnChunkMetaDataBuilder,
) -> Vec<u8> {
    let (pages, footer) = split(file);
    let old = ParquetMetaDataReader::decode_metadata(footer).unwrap();
    let chunks: Vec<_> =
        old.row_group(0).columns().iter().map(|chunk| change(chunk.clone()).build().unwrap()).collect();
    let last = old.row_group(0).columns().last().unwrap().byte_range();
    let group = old.row_group(0).clone().into_builder().set_num_rows(rows).set_column_metadata(chunks);
    let about = FileMetaData::new(1, rows, Some(writer.into()), None, old.file_metadata().schema_descr_ptr(), None);
    let mut file = pages[..(last.0 + last.1) as usize].to_vec();
    ParquetMetaDataWriter::new(&mut file, &ParquetMetaData::new(about, vec![group.build().unwrap()])).finish().unwrap();
    file
}

#[test]
#[ignore = "needs Python"]
fn the_mistakes_of_known_writers_lose_no_row() {
    let file = two_rows();
    // In Thrift, the total is followed by a list of one row group.
    let (pages, footer) = split(&file);
    let no_total = join(pages, &replace(footer, &[0x16, 4, 0x19, 0x1c], &[0x16, 0, 0x19, 0x1c]));
    let short_chunks = with_footer(&file, "parquet-mr", 2, |chunk| {
        let size = chunk.compressed_size() - 13;
        chunk.into_builder().set_total_compressed_size(size)
    });
    // Dremio has a list in place of a Bloom filter's length, and puts a dictionary that it lacks at offset 0.
    let plain = by_pyarrow("{'id': [1, 2], 'v': ['a', 'b']}", "use_dictionary=False");
    let dremio = with_footer(&plain, "Dremio", 2, |chunk| {
        let chunk = chunk.into_builder().set_dictionary_page_offset(Some(0));
        chunk.set_bloom_filter_offset(Some(0)).set_bloom_filter_length(Some(0x0fff_ffff))
    });
    let (pages, footer) = split(&dremio);
    let dremio = join(pages, &replace(footer, &[0x15, 0xfe, 0xff, 0xff, 0xff, 1], &[0x19, 0x1c, 0x16, 4, 0]));
    for file in [no_total, short_chunks, dremio] {
        assert_eq!(rows_of(&file, ""), [json!({"id": 1, "v": "a"}), json!({"id": 2, "v": "b"})]);
    }
}

#[test]
#[ignore = "needs Python"]
fn a_page_that_fails_its_checksum_is_not_loaded() {
    let file = by_pyarrow("{'id': [1], 'v': ['right']}", "compression='none', write_page_checksum=True");
    assert_eq!(rows_of(&file, ""), [json!({"id": 1, "v": "right"})]);
    let (lake, finished) = load(&replace(&file, b"right", b"night"), "");
    finished.assert_error(&["in.parquet", "checksum mismatch"]);
    assert!(lake.data_files().is_empty());
}

#[test]
fn a_damaged_file_is_refused_with_the_cause() {
    let file = two_rows();
    let with_rows = |rows| with_footer(&file, "", rows, ColumnChunkMetaData::into_builder);
    let one_row = |field: &str, write: &dyn Fn(&mut RowGroup<'_>)| {
        by_value(&format!("required int32 id; {field}"), &[], |group| {
            leaf::<Int32Type>(group, &[1], None);
            write(group);
        })
    };
    let number = |group: &mut RowGroup<'_>| leaf::<Int32Type>(group, &[100_000], None);
    let long_bytes = |group: &mut RowGroup<'_>| leaf::<ByteArrayType>(group, &[vec![1; 17].into()], None);
    let deep = format!("{}required int32 n;{}", "required group g { ".repeat(70), "}".repeat(70));
    // In Thrift, the header of the first dictionary starts with its two values.
    let many_values = replace(&file, &[0x4c, 0x15, 4], &[0x4c, 0x15, 0xfe, 0xff, 0xff, 0xff, 0x0f]);
    for (file, cause) in [
        (file[..file.len() - 1].to_vec(), "cut short"),
        (with_rows(1), "differ in their number of rows"),
        (with_rows(3), "differ in their number of rows"),
        (with_rows(-1), "impossible number of rows"),
        (many_values, "a page claims an impossible size"),
        (one_row(&deep, &number), "nest more than 32 levels"),
        (one_row("required int32 id;", &number), "two columns have the name `id`"),
        (one_row("required int32 n (DECIMAL(4,2));", &number), "more digits than decimal(4,2)"),
        (one_row("required binary n (DECIMAL(4,2));", &long_bytes), "the file is damaged"),
    ] {
        let finished = load(&file, "").1;
        assert!(!finished.stderr.contains("panicked"), "{}", finished.stderr);
        finished.assert_error(&["in.parquet", cause]);
    }
}
