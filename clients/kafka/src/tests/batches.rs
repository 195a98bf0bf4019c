use std::{
    io::Write,
    ops::{ControlFlow, Range},
};

use bytes::BufMut;

use super::settings;
use crate::{
    Cause, FetchSettings,
    batch::{BatchReader, Batches, Position},
    fetch::Aborted,
    wire::put_unsigned_varint,
};

const TRANSACTIONAL: i16 = 0x10;
const MARKER: i16 = 0x30;

fn put_varint(out: &mut Vec<u8>, value: i64) {
    put_unsigned_varint(out, (value << 1 ^ value >> 63) as u64);
}

fn compress(codec: i16, plain: &[u8]) -> Vec<u8> {
    match codec {
        1 => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        2 => {
            let mut blocks = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
            for block in plain.chunks(32 << 10).map(|block| snap::raw::Encoder::new().compress_vec(block).unwrap()) {
                blocks.put_u32(block.len() as u32);
                blocks.extend(block);
            }
            blocks
        }
        3 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        4 => zstd::encode_all(plain, 1).unwrap(),
        _ => plain.to_vec(),
    }
}

/// A batch that spans `offsets`, with a record for each offset and key that is listed.
fn batch(offsets: Range<u64>, attributes: i16, producer: i64, records: &[(u64, &[u8])]) -> Vec<u8> {
    let mut plain = Vec::new();
    for &(offset, key) in records {
        let mut record = vec![0];
        put_varint(&mut record, 7);
        put_varint(&mut record, (offset - offsets.start) as i64);
        put_varint(&mut record, key.len() as i64);
        record.extend(key);
        put_varint(&mut record, -1);
        put_varint(&mut record, 0);
        put_varint(&mut plain, record.len() as i64);
        plain.extend(record);
    }
    let mut checked = Vec::new();
    checked.put_i16(attributes);
    checked.put_u32((offsets.end - offsets.start - 1) as u32);
    checked.put_i64(1000);
    checked.put_i64(2000);
    checked.put_i64(producer);
    checked.put_bytes(0, 6);
    checked.put_u32(records.len() as u32);
    checked.extend(compress(attributes & 7, &plain));
    let mut out = Vec::new();
    out.put_u64(offsets.start);
    out.put_u32(checked.len() as u32 + 9);
    out.put_i32(5);
    out.put_u8(2);
    out.put_u32(crc_fast::crc32_iscsi(&checked));
    out.extend(checked);
    out
}

#[derive(Debug, Default, PartialEq)]
struct Seen {
    /// Each record's offset, and the length of its key or else its own.
    records: Vec<(u64, Result<usize, usize>)>,
    removed: Vec<Range<u64>>,
    next: u64,
}

/// Closes the reader after every record, as if its partition were paused there.
fn read(bytes: Vec<u8>, from: u64, aborted: &[Aborted], settings: &FetchSettings) -> Result<Seen, Cause> {
    let mut seen = Seen { next: from, ..Seen::default() };
    let from = Position { offset: from, epoch: None };
    let Some(mut batches) = Batches::new(bytes.into(), from, aborted.to_vec())? else { return Ok(seen) };
    let mut reader = BatchReader::default();
    while !batches.is_read() {
        reader.read(&mut batches, settings, &mut seen.removed, |record| {
            seen.records.push((record.offset, record.contents.map(|contents| contents.key.map_or(0, <[u8]>::len))));
            ControlFlow::Break(())
        })?;
        reader.close();
    }
    Ok(Seen { next: batches.next.offset, ..seen })
}

#[test]
fn each_codec_gives_records_of_any_length_and_passes_over_one_that_is_too_long() {
    let [long, too_long] = [200_000, 2 << 20].map(|length| vec![b'x'; length]);
    for codec in 0..=4 {
        let bytes = batch(10..15, codec, 0, &[(10, b"a"), (11, b""), (12, &long), (13, &too_long), (14, b"bc")]);
        let seen = read(bytes, 11, &[], &settings()).unwrap();
        assert_eq!(seen.records, [(11, Ok(0)), (12, Ok(200_000)), (13, Err((2 << 20) + 9)), (14, Ok(2))], "{codec}");
    }
}

#[test]
fn compaction_is_told_from_markers_and_aborted_transactions() {
    let [abort, commit]: [&[u8]; 2] = [&[0, 0, 0, 0], &[0, 0, 0, 1]];
    let log = [
        batch(0..4, 0, -1, &[(1, b"a"), (2, b"a")]),
        batch(6..8, TRANSACTIONAL, 1, &[(6, b"a"), (7, b"a")]),
        batch(8..9, TRANSACTIONAL, 2, &[(8, b"a")]),
        batch(9..10, MARKER, 1, &[(9, abort)]),
        batch(10..11, TRANSACTIONAL, 1, &[(10, b"a")]),
        batch(11..12, MARKER, 2, &[(11, commit)]),
        batch(12..13, MARKER, 1, &[(12, commit)]),
        batch(13..15, 0, -1, &[]),
        batch(15..16, 0, -1, &[(15, b"cut off")])[..40].to_vec(),
    ];
    let seen = read(log.concat(), 0, &[Aborted { producer: 1, first_offset: 6 }], &settings()).unwrap();
    let records = Vec::from([1, 2, 8, 10].map(|offset| (offset, Ok(1))));
    assert_eq!(seen, Seen { records, removed: vec![0..1, 3..4, 4..6, 13..15], next: 15 });
}

#[test]
fn a_record_has_the_brokers_time_if_its_batch_says_so() {
    let time_under = |attributes| {
        let from = Position { offset: 0, epoch: None };
        let mut batches = Batches::new(batch(0..1, attributes, 0, &[(0, b"")]).into(), from, vec![]).unwrap().unwrap();
        let mut time = None;
        let read = BatchReader::default().read(&mut batches, &settings(), &mut Vec::new(), |record| {
            time = record.timestamp;
            ControlFlow::Continue(())
        });
        read.map(|()| time).unwrap()
    };
    assert_eq!([time_under(0), time_under(0x08)], [Some(1007), Some(2000)]);
}

#[test]
fn damage_and_the_old_format_are_named_once_the_batches_before_are_read() {
    let first = batch(0..1, 0, 0, &[(0, b"a")]);
    let mut second = batch(1..2, 0, 0, &[(1, b"a")]);
    second[67] ^= 1;
    let error = read([&first[..], &second].concat(), 0, &[], &settings()).unwrap_err();
    assert_eq!(error.to_string(), "the batch at offset 1 is damaged: its checksum is wrong");
    assert!(read(second.clone(), 1, &[], &FetchSettings { checks_crcs: false, ..settings() }).is_ok());
    second[16] = 1;
    assert_eq!(read([&first[..], &second].concat(), 0, &[], &settings()).unwrap().next, 1);
    assert!(matches!(read(second, 1, &[], &settings()), Err(Cause::OldFormat(1))));
}

#[test]
fn mutants_give_rising_offsets_or_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    let unchecked = FetchSettings { checks_crcs: false, ..settings() };
    let whole = Vec::from_iter((0..=4).map(|codec| batch(0..3, codec, 0, &[(0, b"abc"), (2, &[7; 300])])));
    let mut errors = 0;
    for round in 0..2000 {
        let mut bytes = whole[round % whole.len()].clone();
        for _ in 0..random.usize(1..4) {
            let index = random.usize(..bytes.len());
            bytes[index] = random.u8(..);
        }
        match read(bytes, 0, &[], &unchecked) {
            Ok(seen) => assert!(seen.records.is_sorted_by(|a, b| a.0 < b.0), "round {round}"),
            Err(_) => errors += 1,
        }
    }
    assert!((100..1900).contains(&errors), "{errors}");
}
