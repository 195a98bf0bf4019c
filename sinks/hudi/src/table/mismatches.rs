//! Compares the config with a table that exists.

use std::{convert::identity, fmt::Display};

use anabranch_api::Error;
use anabranch_client_hudi::{
    format::keys::{Buckets, Partitioning},
    options::{BucketHash, TableType},
    table::{definition::Definition, key_generator::KeyGenerator},
};

use crate::{
    config::{BUCKETS, IndexType, KeyScope, ORDERING, PARTITION_FIELDS, URL_ENCODE},
    settings::Settings,
    time_config::GENERATOR_CLASS,
};

const HIVE_STYLE: &str = "hoodie.datasource.write.hive_style_partitioning";

/// An error for each setting that asks for another table than this one.
pub(super) fn mismatches(table: &Definition, settings: &Settings) -> Vec<Error> {
    let config = &settings.config;
    let Partitioning { fields, hive_style, url_encode, .. } = &table.partitioning;
    let mut found = Vec::new();
    let key = Some(&settings.table.key).filter(|key| !key.is_empty());
    found.extend(differs("key", key, &table.key, list));
    found.extend(differs("table.type", config.table_type, table.table_type, TableType::name));
    found.extend(differs("hoodie.write.table.version", config.version, table.version, identity));
    found.extend(differs(PARTITION_FIELDS, settings.partitions.fields.as_ref(), fields, list));
    if !fields.is_empty() {
        let per_partition = config.key_scope.map(|scope| scope == KeyScope::Partition);
        let scope_name = |per_partition| if per_partition { "partition" } else { "table" };
        found.extend(differs("key-scope", per_partition, table.key_per_partition, scope_name));
        found.extend(differs(HIVE_STYLE, config.hive_style, *hive_style, identity));
        found.extend(differs(URL_ENCODE, config.url_encode, *url_encode, identity));
    }
    found.extend(time_mismatches(table, settings));
    let ordering = config.ordering.as_deref().map(Some);
    found.extend(differs(ORDERING, ordering, table.ordering.as_deref(), |name| format!("[{}]", name.unwrap_or(""))));
    let wants_buckets = config.index_type.map(|index| index == IndexType::Bucket);
    let index_name = |has_buckets| if has_buckets { "BUCKET" } else { "SIMPLE" };
    found.extend(differs("index.type", wants_buckets, table.buckets.is_some(), index_name));
    if let Some(Buckets { count, hash_fields, rule }) = &table.buckets {
        found.extend(differs(BUCKETS, config.buckets, *count, identity));
        found.extend(differs("hoodie.bucket.index.hash.field", settings.hash_fields.as_ref(), hash_fields, list));
        found.extend(differs("bucket-hash", config.bucket_hash, *rule, BucketHash::name));
    }
    for (stray, _) in settings.partition_values.iter().filter(|(name, _)| !fields.contains(name)) {
        found.push(Error::failed(format!("`partition` names `{stray}`, which does not partition the table")));
    }
    found
}

fn time_mismatches(table: &Definition, settings: &Settings) -> Vec<Error> {
    let Partitioning { fields, time_fields, time_options, .. } = &table.partitioning;
    let wanted = &settings.partitions;
    let mut found = Vec::from_iter(table.partitioning.time_format().err());
    let refusal = settings.time_in_partition_values(time_fields);
    found.extend(refusal.map(|why| Error::failed(format!("`partition`: {why}"))));
    let wanted_fields = match wanted.generator {
        None => return found,
        Some(_) if fields.is_empty() => {
            return vec![Error::failed(format!("`{GENERATOR_CLASS}` needs `{PARTITION_FIELDS}`"))];
        }
        Some(KeyGenerator::Timestamp) => Some(fields),
        Some(_) => wanted.fields.as_ref().map(|_| &wanted.time_fields),
    };
    found.extend(differs(GENERATOR_CLASS, wanted_fields, time_fields, |names| {
        format!("time partitions by {}", list(names))
    }));
    for (option, value) in wanted.time_options.iter().filter(|_| !time_fields.is_empty()) {
        let stored = time_options.get(option);
        let is_changed = !stored.is_some_and(|stored| option.agrees(stored, value));
        found.extend(differs(option.key(), is_changed.then_some(Some(value)), stored, |value| value.unwrap_or("none")));
    }
    found
}

/// A setting that is left out takes the table's value, so it never differs.
fn differs<T: PartialEq, D: Display>(key: &str, wanted: Option<T>, found: T, show: impl Fn(T) -> D) -> Option<Error> {
    let wanted = wanted.filter(|wanted| *wanted != found)?;
    let message = format!("`{key}` is {} in the config, but the table has {}", show(wanted), show(found));
    let hint = "that cannot change once a table exists; use the table's value, or write to a new path";
    Some(Error::failed(message).with_hint(hint))
}

fn list(names: impl AsRef<[String]>) -> String {
    format!("[{}]", names.as_ref().join(", "))
}
