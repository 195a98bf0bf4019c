//! What the first messages have told of a table binds the later ones.

use std::sync::Arc;

use anabranch_api::TableSpec;
use serde_json::json;

use super::{
    Setup,
    avro::{avro, encode, record},
    chunk, decode_chunk, decode_messages, keyed, unkeyed,
};
use crate::{Dispatcher, Format, Message, Route};

fn event(db: &str, table: &str) -> String {
    json!({"after": {"id": 1, "table": "s"}, "source": {"db": db, "table": table}, "op": "c"}).to_string()
}

pub(super) fn from_entry(setup: Setup, name: &str, key: &[&str]) -> Dispatcher {
    Dispatcher::new(&Arc::new(setup.decoding), &setup.request, &[Arc::new(TableSpec::new(name, key))])
}

#[test]
fn a_table_stays_with_the_source_table_of_earlier_reads_until_from_says_otherwise() {
    let events = [event("us", "t")];
    let mixed = || chunk(Route::ByMessage([0].into()), events.iter().map(unkeyed));
    for (from, earlier, outline, later) in
        [("t", None, "rows 0", "us.t"), ("t", Some("eu.t"), "stop 0", "eu.t"), ("us.t", Some("eu.t"), "rows 0", "us.t")]
    {
        let mut setup = Setup::new(Format::DEBEZIUM_JSON, json!({"from": from, "columns": {"id": "int"}}), json!({}));
        setup.request.tables[0].from.source_table = earlier.map(Into::into);
        let decoded = decode_chunk(&setup.start(), mixed());
        assert_eq!(decoded.outline(), [outline]);
        assert_eq!(decoded.events[0].source_table.as_deref(), Some(later));
    }
    // With its columns known, only the choice of a source table makes the chunk wait for the earlier ones.
    let dispatcher = Setup::plain(Format::DEBEZIUM_JSON).start();
    decode_messages(&dispatcher, events.iter().map(unkeyed));
    assert!(dispatcher.decode_ahead(&Arc::new(mixed())).is_none());
    decode_chunk(&dispatcher, mixed());
    assert!(dispatcher.decode_ahead(&Arc::new(mixed())).is_some());
}

#[test]
fn a_topic_that_a_pattern_took_for_one_tables_own_takes_no_other_table() {
    let truncate = r#"{"source":{"table":"other"},"op":"t"}"#.to_owned();
    for stranger in [event("d", "other"), event("d", "s2"), truncate] {
        let events = [event("d", "s"), event("d", "s"), stranger];
        let outline = |entry| {
            let setup = Setup::new(Format::DEBEZIUM_JSON, json!({}), json!({"on-truncate": "skip"}));
            decode_messages(&from_entry(setup, entry, &["id"]), events.iter().map(unkeyed)).outline().concat()
        };
        assert_eq!(outline("*"), "rows 0,1; stop 2");
        assert!(!outline("t").contains("stop"));
    }
}

#[test]
fn the_same_holds_in_avro_where_two_tables_share_a_schema() {
    let row = record("Row", &[("id", json!("int"))]);
    let source = record("Source", &[("table", json!("string"))]);
    let schema = record("Envelope", &[("after", row), ("source", source), ("op", json!("string"))]);
    let event = |table| encode(&schema, avro(json!({"after": {"id": 1}, "source": {"table": table}, "op": "c"})));
    let dispatcher = from_entry(Setup::plain(Format::DEBEZIUM_AVRO).with_schema(&schema), "*", &["id"]);
    let decoded = decode_messages(&dispatcher, ["s", "s", "s2"].map(event).iter().map(unkeyed));
    assert_eq!(decoded.outline(), ["rows 0,1; stop 2"]);
}

#[test]
fn a_key_that_was_found_may_not_change_and_a_stated_one_need_not_be_the_messages() {
    let wrapped = |key: &str| format!(r#"{{"schema":{{"type":"struct"}},"payload":{key}}}"#);
    let canal = |names: &str| format!(r#"{{"data":[{{"id":"1"}}],"pkNames":{names},"type":"INSERT"}}"#);
    let row = event("d", "s");
    let maxwell = r#"{"type":"insert","data":{"id":1}}"#;
    let old = r#"{"id":1}"#;
    let new = r#"{"id":1,"r":2}"#;
    for (format, keys, values) in [
        (Format::DEBEZIUM_JSON, [old, new], [Some(&row[..]); 2]),
        (Format::DEBEZIUM_JSON, [&wrapped(old)[..], &wrapped(new)], [Some(&row[..]); 2]),
        (Format::JSON_VERSIONS, [old, new], [Some(old), None]),
        (Format::CANAL_JSON, [""; 2], [Some(&canal(r#"["id"]"#)[..]), Some(&canal(r#"["id","r"]"#))]),
        (Format::MAXWELL_JSON, [r#"{"pk.id":1}"#, r#"{"pk.id":1,"pk.r":2}"#], [Some(maxwell); 2]),
        (Format::MAXWELL_JSON, [r#"["d","t",[{"id":1}]]"#, r#"["d","t",[{"r":1}]]"#], [Some(maxwell); 2]),
    ] {
        let [first, changed] = [0, 1].map(|index| keyed(keys[index], values[index]));
        let messages = [first, first, Message { key: None, ..first }, changed];
        let outline = |entry, key| decode_messages(&from_entry(Setup::plain(format), entry, key), messages).outline();
        assert_eq!([outline("t", &[]), outline("*", &[])], [["rows 0,1,2; stop 3"]; 2], "{keys:?}");
        assert_eq!(outline("*", &["id"]), ["rows 0,1,2,3"], "{keys:?}");
    }
}
