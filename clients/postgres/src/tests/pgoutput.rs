use crate::{
    Lsn,
    pgoutput::{Column, Message, Relation, Value, parse},
};

const BEGIN: &[u8] = b"B\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0\x05\0\0\0\x07";
const COMMIT: &[u8] = b"C\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x01\x30\0\0\0\0\0\0\0\x05";
const RELATION: &[u8] = b"R\0\0\0\x09public\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff";
const INSERT: &[u8] = b"I\0\0\0\x09N\0\x02t\0\0\0\x0242t\0\0\0\0";
const UPDATE: &[u8] = b"U\0\0\0\x09N\0\x02t\0\0\0\x011u";
const KEY_CHANGE: &[u8] = b"U\0\0\0\x09K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";
const DELETE: &[u8] = b"D\0\0\0\x09O\0\x02t\0\0\0\x012n";
const TRUNCATE: &[u8] = b"T\0\0\0\x02\0\0\0\0\x09\0\0\0\x0a";
const ALL: [&[u8]; 8] = [BEGIN, COMMIT, RELATION, INSERT, UPDATE, KEY_CHANGE, DELETE, TRUNCATE];

#[test]
fn messages_without_rows_are_read() {
    let column = Column { name: "id".into(), is_identity: true, type_id: 23, type_modifier: -1 };
    let table =
        Relation { id: 9, schema: "public".into(), name: "t".into(), replica_identity: b'd', columns: vec![column] };
    for (data, expected) in [
        (BEGIN, Message::Begin { commit: Lsn(0x100), time_micros: 946_684_800_000_005, xid: 7 }),
        (COMMIT, Message::Commit { end: Lsn(0x130) }),
        (RELATION, Message::Relation(table)),
        (TRUNCATE, Message::Truncate { relations: vec![9, 10] }),
        (b"Y\0\0\0\x01public\0mood\0", Message::Other),
    ] {
        assert_eq!(parse(data).unwrap(), expected);
    }
}

#[test]
fn rows_tell_null_empty_and_unchanged_values_apart() {
    use Value::{Null, Text, Unchanged};
    let Ok(Message::Insert { relation: 9, new }) = parse(INSERT) else { panic!() };
    assert_eq!(Vec::from_iter(new.values()), [Text(b"42"), Text(b"")]);

    let Ok(Message::Update { old: None, new, .. }) = parse(UPDATE) else { panic!() };
    assert_eq!(Vec::from_iter(new.values()), [Text(b"1"), Unchanged]);

    let Ok(Message::Update { old: Some(old), new, .. }) = parse(KEY_CHANGE) else { panic!() };
    assert_eq!((old.is_whole(), Vec::from_iter(old.values())), (false, vec![Text(b"1"), Null]));
    assert_eq!((new.is_whole(), Vec::from_iter(new.values())), (true, vec![Text(b"2"), Unchanged]));

    let Ok(Message::Delete { old, .. }) = parse(DELETE) else { panic!() };
    assert_eq!((old.is_whole(), old.len()), (true, 2));
}

#[test]
fn a_cut_lengthened_or_unknown_message_is_refused() {
    for data in ALL {
        assert!((0..data.len()).all(|length| parse(&data[..length]).is_err()), "{data:?}");
        assert!(parse(&[data, b"n"].concat()).is_err(), "{data:?}");
    }
    // The start of a streamed transaction, a binary value, and four billion tables.
    for data in [&b"S\0\0\0\x01\x01"[..], b"I\0\0\0\x09N\0\x01b\0\0\0\0", b"T\xff\xff\xff\xff\0"] {
        assert!(!parse(data).unwrap_err().is_transient());
    }
}

#[test]
fn a_damaged_row_that_passes_has_as_many_values_as_it_says() {
    let mut random = fastrand::Rng::with_seed(1);
    for original in ALL.into_iter().cycle().take(20_000) {
        let mut data = original.to_vec();
        data[random.usize(..original.len())] = random.u8(..);
        if let Ok(
            Message::Insert { new: row, .. } | Message::Update { new: row, .. } | Message::Delete { old: row, .. },
        ) = parse(&data)
        {
            assert_eq!(row.values().count(), row.len());
        }
    }
}
