//! A preset is stronger than a default, and weaker than all else.

use serde_json::json;

use super::{CATALOG, Case};
use crate::{Origin, generate::reference};

#[test]
fn a_preset_fills_in_what_no_layer_sets() {
    let loaded = Case::base().file("a.yaml", "sinks.s.flush.max_rows: 5").set("sinks.s.preset=BULK").load();
    let sink = &loaded.structs["sinks"]["s"]["t"];
    assert_eq!((&sink["flush.max-size"], &sink["flush.max_rows"]), (&json!("16mb"), &json!(5)));
    assert_eq!(loaded.setting("sinks.s.flush.max-size").origin, Origin::Preset("bulk".into()));
}

#[test]
fn a_table_can_have_its_own_preset() {
    let loaded = Case::base().file("a.yaml", "tables.u:\nsinks.s: {preset: bulk, tables.u.preset: quick}").load();
    let of =
        |table: &str| ["flush.max-size", "flush.max_rows"].map(|key| loaded.structs["sinks"]["s"][table][key].clone());
    assert_eq!([of("t"), of("u")], [[json!("16mb"), json!(8000)], [json!("2mb"), json!(50)]]);
    assert_eq!(loaded.setting("sinks.s.tables.u.flush.max_rows").origin, Origin::Preset("quick".into()));
    assert_eq!(loaded.setting("sinks.s.tables.u.flush.max-size").origin, Origin::Default);
}

#[test]
fn a_mistyped_preset_gets_the_nearest() {
    let diagnostics = Case::base().set("sinks.s.preset=blk").load().diagnostics;
    assert_eq!(diagnostics[0].help.as_deref(), Some("did you mean `bulk`? Expected `bulk` or `quick`"));
}

#[test]
fn the_reference_of_a_sink_comes_from_its_declaration() {
    insta::assert_snapshot!(reference::explain(&CATALOG, "store", reference::Style::Markdown).unwrap());
}
