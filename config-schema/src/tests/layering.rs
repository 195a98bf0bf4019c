//! The strongest layer wins, whatever the formats and spellings.

use std::collections::BTreeMap;

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use super::Case;
use crate::generate::{Extent, json_schema};

/// Keys that take any whole number, and where each arrives.
const KEYS: [(&str, &str); 6] = [
    ("name", "/job/name"),
    ("source.job.tableName", "/source/job.tableName"),
    ("source.client.a.b", "/source/client/a.b"),
    ("tables.t.columns.c", "/tables/t/columns/c"),
    ("sinks.s.flush.max_rows", "/sinks/s/t/flush.max_rows"),
    ("sinks.s.tables.t.flush.max_rows", "/sinks/s/t/flush.max_rows"),
];

/// By the index of a key: its value, and a bit for each dot that is written as nesting.
type Layer = BTreeMap<usize, (u16, u8)>;

fn layer() -> impl Strategy<Value = Layer> {
    btree_map(0..KEYS.len(), any::<(u16, u8)>(), 0..=KEYS.len())
}

fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() }
}

fn tree(prefix: &str, layer: &Layer) -> Value {
    let mut root = json!({});
    for (&index, &(value, nesting)) in layer {
        let key = format!("{prefix}{}", KEYS[index].0);
        let mut levels = vec![String::new()];
        for (at, part) in key.split('.').enumerate() {
            match levels.last_mut() {
                Some(level) if at == 0 => level.push_str(part),
                Some(level) if nesting >> at & 1 == 0 => level.extend([".", part]),
                _ => levels.push(part.into()),
            }
        }
        *levels.iter().fold(&mut root, |node, level| &mut node[level]) = value.into();
    }
    root
}

/// Each leaf with the quoted levels above it.
fn leaves(node: &Value, levels: &[String]) -> Vec<(Vec<String>, String)> {
    let Some(map) = node.as_object() else { return vec![(levels.into(), node.to_string())] };
    map.iter().flat_map(|(key, child)| leaves(child, &[levels, &[format!("{key:?}")]].concat())).collect()
}

fn yaml(node: &Value, indent: usize) -> String {
    let Some(map) = node.as_object() else { return format!(" {node}") };
    map.iter().map(|(key, child)| format!("\n{:indent$}{key}:{}", "", yaml(child, indent + 2))).collect()
}

fn written(tree: &Value, extension: &str) -> String {
    let lines = leaves(tree, &[]).into_iter().map(|(levels, value)| format!("{} = {value}\n", levels.join(".")));
    match extension {
        "yaml" => yaml(tree, 0),
        "json" => tree.to_string(),
        "toml" => lines.collect(),
        _ => lines.collect::<String>().replace('"', ""),
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_key_takes_its_value_and_origin_from_the_strongest_layer(
        files in vec((layer(), prop::sample::select(&["yaml", "json", "toml", "properties"][..])), 0..4),
        [chosen, idle, variables, sets] in [layer(), layer(), layer(), layer()],
    ) {
        // The profiles are in the weakest file, and still beat the others.
        let mut case = Case::base()
            .file("chosen.json", tree("profiles.chosen.", &chosen).to_string())
            .file("idle.json", tree("profiles.idle.", &idle).to_string())
            .file("profile.yaml", "profiles.chosen:");
        case.profile = Some("chosen");
        let mut layers = Vec::new();
        for (index, (layer, extension)) in files.iter().enumerate() {
            let name = format!("{index}.{extension}");
            case = case.file(&name, written(&tree("", layer), extension));
            layers.push((layer, name));
        }
        layers.extend([(&chosen, "profile chosen".into()), (&variables, "variable".into()), (&sets, "--set".into())]);
        for (&index, (value, _)) in &variables {
            case = case.variable(&format!("ANABRANCH__{}", KEYS[index].0.to_uppercase().replace('.', "__")), &value.to_string());
        }
        for (&index, (value, _)) in &sets {
            case = case.set(&format!("{}={value}", KEYS[index].0));
        }

        let loaded = case.load();
        prop_assert_eq!(&loaded.diagnostics, &[]);
        let mut expected = BTreeMap::new();
        // The table's own key comes last, and so beats its sink's from any layer.
        for (index, (key, pointer)) in KEYS.into_iter().enumerate() {
            let strongest = layers.iter().rev().find_map(|(layer, origin)| Some((layer.get(&index)?.0, origin)));
            if let Some((value, origin)) = strongest {
                prop_assert!(loaded.setting(key).origin.to_string().contains(origin), "{key} is not from {origin}");
                expected.insert(pointer, value.to_string());
            }
        }
        for (_, pointer) in KEYS {
            let found = loaded.structs.pointer(pointer).filter(|value| !value.is_null()).map(crate::values::plain_text);
            prop_assert_eq!(found.as_ref(), expected.get(pointer), "{}", pointer);
        }
    }

    #[test]
    fn the_published_schema_takes_every_spelling(layer in layer()) {
        static VALIDATOR: std::sync::LazyLock<jsonschema::Validator> = std::sync::LazyLock::new(|| {
            jsonschema::draft202012::new(&json_schema(&super::CATALOG, "test", Extent::Layer)).unwrap()
        });
        let tree = tree("", &layer);
        prop_assert!(VALIDATOR.is_valid(&tree), "{tree}");
    }

    #[test]
    fn no_damage_to_a_file_causes_a_panic_or_a_diagnostic_without_a_line(
        extension in prop::sample::select(&["yaml", "json", "toml", "properties"][..]),
        layer in layer(),
        damage in vec((any::<prop::sample::Index>(), "[-.:=,'\"#&*!|>$\\\\{}\\[\\]\n\t é😀]{1,3}"), 1..4),
    ) {
        let mut text: Vec<char> = written(&tree("", &layer), extension).chars().collect();
        for (at, junk) in damage {
            let at = at.index(text.len() + 1);
            text.splice(at..at, junk.chars());
        }
        let diagnostics = Case::base().file(&format!("a.{extension}"), String::from_iter(text)).load().diagnostics;
        prop_assert!(diagnostics.iter().all(|diagnostic| diagnostic.origin.place().is_some()));
        prop_assert_eq!(crate::render::human(&diagnostics, false).matches("--> /").count(), diagnostics.len());
    }
}

#[test]
fn maps_merge_and_lists_replace() {
    let structs = Case::base()
        .file("1.yaml", "tables.t: {key: [a, b], columns: {a: int, b: int}}\nsinks.s.families: {d: [a, b], x: [c]}")
        .file("2.yaml", "tables.t: {key: [c], columns: {b: date, c: int}}")
        .set("sinks.s.families.d=[e, f]")
        .structs();
    assert_eq!(structs["tables"]["t"], json!({"key": ["c"], "columns": {"a": "int", "b": "date", "c": "int"}}));
    assert_eq!(structs["sinks"]["s"]["t"]["families"], json!({"d": ["e", "f"], "x": ["c"]}));
}

#[test]
fn null_takes_a_value_back() {
    let structs = Case::base()
        .file("1.yaml", "name: a\ntables.u:\nsinks.s.flush.max-size: 9mb")
        .file("2.yaml", "name: null\nsinks.s.tables.u.flush.max-size:")
        .structs();
    assert_eq!(structs["job"]["name"], json!(null));
    assert_eq!(["t", "u"].map(|table| structs["sinks"]["s"][table]["flush.max-size"].clone()), ["9mb", "2mb"]);
}

#[test]
fn a_layer_that_changes_a_type_leaves_the_old_keys_behind() {
    let mut case = Case::base().file("1.yaml", "source.client.id: a\nprofiles.local.source: {type: folder, path: /in}");
    assert_eq!(case.structs()["source"]["client"], json!({"id": "a"}));
    case.profile = Some("local");
    assert_eq!(case.structs()["source"], json!({"path": "/in"}));
}

#[test]
fn a_relative_path_starts_at_the_file_that_holds_it() {
    let case = Case::base().file("conf/a.yaml", "sinks.s.path: ./lake/${table}");
    let path = |case: &Case| {
        let loaded = case.load();
        loaded.structs["sinks"]["s"]["t"]["path"].as_str().unwrap().replace(&loaded.folder, "FOLDER")
    };
    assert_eq!(path(&case), "FOLDER/conf/lake/t");
    assert_eq!(path(&case.set("sinks.s.path=lake")), "lake");
    assert_eq!(path(&Case::base().file("a.yaml", "sinks.s.path: s3://b/k")), "s3://b/k");
    assert_eq!(path(&Case::base().file("a.yaml", "sinks.s.path: ~/lake").variable("HOME", "/home/a")), "/home/a/lake");
}

#[test]
fn what_a_reference_gives_stays_one_value() {
    let case = Case::base().file("a.yaml", "name: ${env:NAME}\nsinks.s.flush.max_rows: ${env:ROWS}");
    let structs = case.variable("NAME", "a\nsource.type: folder").variable("ROWS", "5").structs();
    assert_eq!(structs["job"]["name"], "a\nsource.type: folder");
    assert_eq!(structs["sinks"]["s"]["t"]["flush.max_rows"], 5);
}

#[test]
fn a_base_layer_takes_the_name_that_a_stronger_layer_gives() {
    let case = || Case::base().file("shared.yaml", "name: base\nsinks.s.path: s3://lake/${name}/${table}");
    let path = |case: Case| case.structs()["sinks"]["s"]["t"]["path"].clone();
    assert_eq!(path(case()), "s3://lake/base/t");
    assert_eq!(path(case().set("name=shop")), "s3://lake/shop/t");
    assert_eq!(path(case().set("name=$${name}")), "s3://lake/${name}/t");
}

#[test]
fn a_name_from_a_variable_stays_secret_where_it_is_used() {
    let loaded = Case::base().set("name=${env:JOB}").set("sinks.s.path=/${name}").variable("JOB", "shop").load();
    assert_eq!(loaded.structs["sinks"]["s"]["t"]["path"], "/shop");
    assert_eq!(loaded.setting("sinks.s.path").value, "/${env:JOB}");
}

#[test]
fn a_name_cannot_refer_to_itself() {
    let loaded = Case::base().set("name=a-${name}").load();
    let messages: Vec<_> = loaded.diagnostics.iter().map(|diagnostic| &diagnostic.message).collect();
    assert_eq!(messages, ["`name` cannot refer to itself"]);
}
