//! Every value reads back from its bytes, in both encodings, and a table in an unknown format is refused.

use std::{collections::HashSet, sync::Arc};

use anabranch_api::{OpenContext, Sink, convert, types};
use anabranch_client_hbase::{Row, StoredCell};
use arrow_array::{Array, ArrayRef, BinaryArray, make_array};
use arrow_buffer::Buffer;
use arrow_schema::DataType;
use serde_json::json;

use super::{Change, Rig, batch, position};
use crate::format::{
    Encoding, Format, cells, decode,
    layout::{KeyPart, Layout, Slot},
    row_key::KeyCodec,
    rows::decode_page,
};

const ENCODINGS: [Encoding; 2] = [Encoding::Flink, Encoding::Text];

fn t(name: &str) -> DataType {
    types::parse(name).unwrap()
}

/// The extremes and zero, and values of every magnitude.
fn samples(data_type: &DataType) -> ArrayRef {
    let width = data_type.primitive_width().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let most = match data_type {
        DataType::Decimal128(precision, _) => 10i128.pow((*precision).into()) - 1,
        _ => i128::MAX >> (128 - 8 * width),
    };
    let least = if matches!(data_type, DataType::Decimal128(..)) { -most } else { -most - 1 };
    let drawn = (0..500).map(|_| random.i128(least..=most) >> random.usize(..8 * width));
    let values: Vec<_> = [least, -1, 0, most].into_iter().chain(drawn).collect();
    let bytes: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()[..width].to_vec()).collect();
    let data = arrow_array::new_empty_array(data_type).into_data().into_builder().len(values.len());
    make_array(data.buffers(vec![Buffer::from_slice_ref(bytes)]).build().unwrap())
}

fn encoded(array: &ArrayRef, encoding: Encoding) -> Vec<Vec<u8>> {
    let mut cells = vec![Vec::new(); array.len()];
    let encode = cells::encoder(array, encoding);
    cells.iter_mut().enumerate().for_each(|(row, cell)| encode(row, cell));
    cells
}

fn decoded(cells: &[Vec<u8>], data_type: &DataType, encoding: Encoding) -> Result<ArrayRef, usize> {
    decode::column(&cells.iter().map(|cell| Some(&cell[..])).collect::<Vec<_>>(), data_type, encoding)
}

#[test]
fn every_value_of_every_type_reads_back() {
    let names = "tinyint smallint int bigint decimal(38,0) decimal(38,38) decimal(5,2) date time(3) time(6) time(9) \
                 timestamp(3) timestamp(6) timestamp(9) timestamp_ltz(6) float double";
    for (name, encoding) in names.split_whitespace().flat_map(|name| ENCODINGS.map(|encoding| (name, encoding))) {
        let values = samples(&t(name));
        let cells = encoded(&values, encoding);
        let back = decoded(&cells, &t(name), encoding).unwrap();
        // Text has one spelling for every NaN.
        match t(name).is_floating() && encoding == Encoding::Text {
            true => assert_eq!(encoded(&back, encoding), cells, "{name}"),
            false => assert_eq!(&back, &values, "{name} as {encoding:?}"),
        }
    }
}

#[test]
fn a_column_widens_in_place_exactly_if_its_cells_read_the_same() {
    for (stored, wider) in [
        ("int", "bigint"),
        ("int", "double"),
        ("int", "decimal(12,2)"),
        ("float", "double"),
        ("decimal(5,2)", "decimal(9,4)"),
        ("time(3)", "time(6)"),
    ] {
        for encoding in ENCODINGS {
            let values = samples(&t(stored)).slice(4, 20);
            let reads_the_same =
                decoded(&encoded(&values, encoding), &t(wider), encoding).ok() == convert(&values, &t(wider)).ok();
            assert_eq!(encoding.widens(&t(stored), &t(wider)), reads_the_same, "{stored} to {wider} as {encoding:?}");
        }
    }
}

#[test]
fn a_cell_that_is_not_exactly_a_value_is_refused() {
    let good = |name: &str, encoding| encoded(&samples(&t(name)).slice(2, 1), encoding).remove(0);
    for (name, encoding, cell) in [
        ("int", Encoding::Flink, &[0; 8][..]),
        ("timestamp(3)", Encoding::Flink, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3, 0xe8]),
        ("decimal(5,2)", Encoding::Flink, &[0, 0, 0, 3, 1]),
        ("decimal(5,2)", Encoding::Flink, &[0x80, 0, 0, 0, 1]),
        ("decimal(5,2)", Encoding::Text, b"1000.00"),
        ("date", Encoding::Text, b"2026-02-30"),
        ("time(3)", Encoding::Text, b"00:00:00.0001"),
        ("timestamp(9)", Encoding::Text, b"+99999-01-01T18446744073709551615:00:00"),
    ] {
        assert_eq!(
            decoded(&[good(name, encoding), cell.to_vec()], &t(name), encoding).unwrap_err(),
            1,
            "{name} {cell:?}"
        );
    }
    assert_eq!(decoded(&[b"[1]".to_vec(), b"[2, 3.5]".to_vec()], &t("array<int>"), Encoding::Flink).unwrap_err(), 1);
}

#[test]
fn no_two_composite_keys_share_a_row_key() {
    let mut random = fastrand::Rng::with_seed(1);
    let types = [t("string"), t("bytes"), t("string")];
    let mut part = |()| (0..random.usize(..3)).map(|_| b"\0\x01\xff|\\"[random.usize(..5)]).collect::<Vec<_>>();
    let keys: HashSet<_> = (0..3000).map(|_| [(); 3].map(&mut part)).collect();
    for (encoding, salt_buckets) in [(Encoding::Flink, None), (Encoding::Text, None), (Encoding::Flink, Some(256))] {
        let codec = KeyCodec::new(
            types.iter(),
            &Format { encoding, null_literal: String::new(), salt_buckets, escapes: false },
        );
        for parts in &keys {
            let mut key = Vec::new();
            codec.encode(&mut key, &mut Vec::new(), |index, out| out.extend(&parts[index]));
            assert_eq!(codec.decode(&key).unwrap(), parts);
        }
        assert_eq!(codec.decode(b"foreign"), None);
    }
}

#[test]
fn a_string_that_is_not_utf8_reads_as_raw_text() {
    let format = Format { encoding: Encoding::Flink, null_literal: "null".into(), salt_buckets: None, escapes: false };
    let slot = Slot { column: "s".into(), field: None, family: "d".into(), data_type: DataType::Utf8 };
    let layout = Layout {
        key: vec![KeyPart { column: "k".into(), data_type: DataType::Utf8 }],
        slots: vec![slot],
        placeholder_family: None,
    };
    let cell = StoredCell { family: "d".into(), qualifier: "s".into(), timestamp: 1, value: b"\xff"[..].into() };
    let rows = decode_page(&[Row { key: "null".into(), cells: vec![cell] }], &layout, &format).unwrap();
    assert_eq!(rows.column(0).null_count(), 0);
    assert_eq!(*rows.schema().field(1), types::raw_text("s"));
    assert_eq!(rows.column(1), &(Arc::new(BinaryArray::from_vec(vec![b"\xff"])) as ArrayRef));
}

#[test]
fn with_escapes_every_string_and_bytes_value_reads_back_and_none_as_null() {
    let pieces: [&[u8]; 5] = [b"null", b"\xef\xbf\xbf", b"\xef", b"\xbf", b"x"];
    let mut random = fastrand::Rng::with_seed(1);
    for (literal, name) in [("null", "string"), ("", "string"), ("\u{ffff}", "string"), ("null", "bytes")] {
        let format =
            Format { encoding: Encoding::Flink, null_literal: literal.into(), salt_buckets: None, escapes: true };
        let nulls = format.nulls_of(&t(name));
        assert_eq!(nulls.unescape(nulls.cell), None);
        for _ in 0..2000 {
            let value: Vec<u8> = (0..random.usize(..4)).flat_map(|_| pieces[random.usize(..5)]).copied().collect();
            let mut cell = value.clone();
            assert!(nulls.escape(&mut cell, 0));
            assert_eq!(nulls.unescape(&cell), Some(&value[..]), "{name} under `{literal}`");
            assert!(cell == value || !value.contains(&b'x'));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_a_newer_release_made_is_not_written() {
    let rig = Rig::new(0, json!({}));
    let mut writer = rig.open().await.writer;
    writer.write(batch(&[Change::put(1, "a", Some("b"))])).await.unwrap();
    writer.commit(position(1)).await.unwrap();
    rig.hbase.inner().attributes = vec![("anabranch.format.version".into(), "3".into())];
    let error = rig.sink.open(&OpenContext::new(1 << 20, false)).await.err().unwrap();
    assert!(error.message().contains("has format version 3, which is unknown"), "{error}");
}
