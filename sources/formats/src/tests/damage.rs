//! Seeded property tests: valid messages of every format, damaged at random.

use std::{fs, path::Path};

use anabranch_api::Step;
use serde_json::json;

use super::{Setup, avro, decode, fuzz_targets, mutate};
use crate::Format;

fn values_of(sample: &str) -> Vec<Vec<u8>> {
    sample.lines().map(|line| line.split_once('\t').unwrap().1).filter(|v| !v.is_empty()).map(Vec::from).collect()
}

fn damage(message: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut damaged = message.to_vec();
    // The payload is the last part of a message with a schema. Avro's first bytes name the schema.
    let first = if random.bool() { damaged.len().saturating_sub(900) } else { 0 };
    let at = random.usize(first.max(5)..damaged.len());
    match random.u8(0..4) {
        0 => damaged.truncate(at),
        1 => damaged[at] = *random.choice(b"\"{}[],:0-\\n\xff").unwrap(),
        2 => damaged[at] = random.u8(..),
        _ => drop(damaged.drain(at..damaged.len().min(at + random.usize(1..20)))),
    }
    damaged
}

#[test]
fn a_damaged_message_never_panics_and_never_harms_the_rows_around_it() {
    let with_schema = values_of(include_str!("../../../../tests/fixtures/debezium-postgres/customers.with-schema.tsv"));
    let no_schema = values_of(include_str!("../../../../tests/fixtures/debezium-postgres/customers.no-schema.tsv"));
    let canal = json!({"data": [{"id": "1", "at": "2020-01-01 10:00:00"}, {"id": "2", "price": "1.50"}], "old": [{"id": "3"}, {}],
        "mysqlType": {"id": "int", "at": "datetime", "price": "decimal(5,2)"}, "type": "UPDATE"});
    let maxwell = json!({"type": "update", "data": {"id": 1, "price": 1.5, "set": ["a"]}, "old": {"id": 2}});
    let (schema, events) = avro::events();
    let mut random = fastrand::Rng::with_seed(1);
    for (format, values) in [
        (Format::DEBEZIUM_JSON, with_schema),
        (Format::DEBEZIUM_JSON, no_schema),
        (Format::CANAL_JSON, vec![canal.to_string().into()]),
        (Format::MAXWELL_JSON, vec![maxwell.to_string().into()]),
        (Format::DEBEZIUM_AVRO, events),
    ] {
        let table = json!({"metadata": {"offset": "offset"}});
        let dispatcher = || Setup::new(format, table.clone(), json!({})).with_schema(&schema).setting_aside().start();
        let whole = decode(&dispatcher(), &values[..1]).rows();
        let mut refused = 0;
        for _ in 0..500 {
            let damaged = damage(&values[random.usize(..values.len())], &mut random);
            let dispatcher = dispatcher();
            decode(&dispatcher, &values[..1]);
            let decoded = decode(&dispatcher, &[&values[0], &damaged, &values[0]]);
            let rows_at =
                |offset: u64| Vec::from_iter(decoded.rows().into_iter().filter(|row| row["offset"] == offset));
            assert_eq!(decoded.error, None);
            if decoded.events[0].steps.iter().any(|step| matches!(step, Step::Bad { offset: 1, .. })) {
                assert!(rows_at(1).is_empty());
                refused += 1;
            }
            for rows in [rows_at(0), rows_at(2)] {
                assert_eq!(rows.len(), whole.len());
                for (found, expected) in rows.iter().zip(&whole) {
                    assert!(
                        ["id", "name", "text", "price", "at"].iter().all(|name| found[name] == expected[name]),
                        "{found}"
                    );
                }
            }
        }
        assert!(refused > 100, "{format:?}: {refused}");
    }
}

/// Each of the target's seeds must give rows, or its mutants would test little.
fn fuzz(name: &str, target: fn(&[u8]) -> usize, rounds: u64) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/seeds").join(name);
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    let seeds = Vec::from_iter(paths.iter().map(|path| fs::read(path).unwrap()));
    paths.iter().zip(&seeds).for_each(|(path, seed)| assert!(target(seed) > 0, "{}", path.display()));
    mutate::run(&seeds, rounds, |input| _ = target(input));
}

#[test]
fn the_json_target_survives_mutants_of_its_seeds() {
    fuzz("json", fuzz_targets::json, 3000);
}

#[test]
fn the_avro_target_survives_mutants_of_its_seeds() {
    fuzz("avro", fuzz_targets::avro, 2000);
}

#[test]
fn the_protobuf_target_survives_mutants_of_its_seeds() {
    fuzz("protobuf", fuzz_targets::protobuf, 1000);
}
