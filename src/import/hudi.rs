//! The options of Hudi's Flink and Spark writers that have another name or default here.

use super::{
    remark::{Place, Refusal, Remarks},
    settings::{Settings, is_among, items, variable},
};

pub(super) const RECORD_KEY: &str = "hoodie.datasource.write.recordkey.field";
pub(super) const PARTITION: &str = "hoodie.datasource.write.partitionpath.field";
pub(super) const ORDERING: &str = "hoodie.datasource.write.precombine.field";
pub(super) const OPERATION: &str = "hoodie.datasource.write.operation";
pub(super) const DUPLICATES: &str = "hoodie.insert.dup.policy";
pub(super) const PAYLOAD: &str = "hoodie.datasource.write.payload.class";
pub(super) const MERGE_MODE: &str = "hoodie.record.merge.mode";
pub(super) const TABLE_NAME: &str = "hoodie.table.name";
const INDEX: &str = "index.type";
const KEY_SCOPE: &str = "key-scope";
const KEY_GENERATOR: &str = "hoodie.datasource.write.keygenerator.class";

/// Our names, each with the other names that take the same values.
const NAMES: &[(&str, &[&str])] = &[
    ("path", &["hoodie.base.path"]),
    (TABLE_NAME, &["hoodie.datasource.write.table.name"]),
    (
        "table.type",
        &["hoodie.datasource.write.table.type", "hoodie.datasource.write.storage.type", "hoodie.table.type"],
    ),
    ("hoodie.write.table.version", &["hoodie.table.version", "write.table.version"]),
    (RECORD_KEY, &["hoodie.table.recordkey.fields"]),
    (PARTITION, &["hoodie.table.partition.fields"]),
    (ORDERING, &["hoodie.payload.ordering.field", "hoodie.table.precombine.field", "hoodie.table.ordering.fields"]),
    (ORDERING, &["write.precombine.field", "precombine.field", "ordering.fields"]),
    (OPERATION, &["write.operation"]),
    (DUPLICATES, &["hoodie.datasource.insert.dup.policy"]),
    (PAYLOAD, &["hoodie.compaction.payload.class", "write.payload.class", "payload.class"]),
    (MERGE_MODE, &["hoodie.write.record.merge.mode"]),
    (INDEX, &["hoodie.index.type"]),
    ("compaction.delta_commits", &["hoodie.compact.inline.max.delta.commits"]),
    ("compaction.async.enabled", &["hoodie.datasource.compaction.async.enable"]),
    ("hoodie.cleaner.commits.retained", &["clean.retain_commits", "hoodie.clean.commits.retained"]),
    ("hoodie.keep.min.commits", &["archive.min_commits"]),
    ("hoodie.keep.max.commits", &["archive.max_commits"]),
    ("max-rows-per-second", &["write.rate.limit"]),
];

/// What a writer does where its options say nothing.
pub(super) struct Defaults {
    index: &'static str,
    buckets: &'static str,
}

pub(super) const FLINK: Defaults = Defaults { index: "FLINK_STATE", buckets: "4" };
pub(super) const SPARK: Defaults = Defaults { index: "SIMPLE", buckets: "256" };

pub(super) fn use_our_names(settings: &mut Settings) {
    for (ours, others) in NAMES {
        others.iter().for_each(|other| settings.rename(other, ours));
    }
    settings.rename_prefix("hoodie.deltastreamer.keygen.", "hoodie.keygen.");
    settings.rename_prefix("hoodie.streamer.keygen.", "hoodie.keygen.");
}

/// States the old writer's defaults, and takes out the options that ask for what happens anyway. Whatever is not
/// understood stays, for the catalog to refuse.
pub(super) fn adapt(settings: &mut Settings, defaults: &Defaults, place: &Place, remarks: &mut Remarks) {
    settings.set_default("table.type", "COPY_ON_WRITE", place);
    settings.set_default(OPERATION, "upsert", place);
    if settings.has(OPERATION, "insert") {
        settings.set_default(DUPLICATES, "NONE", place);
    }
    adapt_key_generator(settings);
    adapt_index(settings, defaults, place);
    adapt_merging(settings, remarks);
    adapt_upkeep(settings, place);
    let take_over = "if the Hudi table exists, `validate --connect` says what taking it over needs, such as \
                     `drop-metadata-table: true`";
    remarks.ask(&place.at_line(1), take_over);
}

/// For a change stream, whose source has each row once even if its partition changes.
pub(super) fn keep_keys_unique(settings: &mut Settings) {
    settings.take_all(|setting| setting.key == KEY_SCOPE && setting.is("partition"));
}

/// For a table without a key. Only a writer that adds every row leaves the same rows as a changelog.
pub(super) fn keep_every_row(settings: &mut Settings, place: &Place, remarks: &mut Remarks) -> Result<(), Refusal> {
    let inserts = settings.has(OPERATION, "insert") && settings.has(DUPLICATES, "NONE");
    let appends = inserts || settings.has(OPERATION, "bulk_insert");
    if !appends || settings.has("write.insert.cluster", "true") {
        return Err(place.refusal("it has no key, and does not only append rows with the operation `insert`"));
    }
    settings.take_all(|setting| [ORDERING, KEY_SCOPE].contains(&&*setting.key));
    settings.set("write-as", "changelog", place);
    let text = "a table without a key is written as a changelog, which adds `_sequence`, `_op` and `_changed_at`; \
                give it a new `path`";
    remarks.ask(place, text);
    Ok(())
}

fn adapt_key_generator(settings: &mut Settings) {
    let generators = settings.take_all(|setting| {
        let name = setting.class().to_lowercase().replace("avro", "").replace("keygenerator", "");
        let is_hudis = setting.key != KEY_GENERATOR || setting.value.trim().starts_with("org.apache.hudi.keygen.");
        setting.key.starts_with("hoodie.datasource.write.keygenerator.")
            && is_hudis
            && ["simple", "complex", "nonpartitioned", "non_partition"].contains(&&*name)
    });
    let is_unpartitioned = generators.iter().any(|setting| setting.class().to_lowercase().starts_with("non"));
    settings.take_all(|setting| setting.key == PARTITION && (is_unpartitioned || items(&setting.value).is_empty()));
}

fn adapt_index(settings: &mut Settings, defaults: &Defaults, place: &Place) {
    settings.set_default(INDEX, defaults.index, place);
    let is_among = |names: &[&str]| names.iter().any(|name| settings.has(INDEX, name));
    let is_in_state = is_among(&["FLINK_STATE"]);
    let is_global = is_among(&["GLOBAL_SIMPLE", "GLOBAL_BLOOM"]);
    let spans_partitions = settings.take("index.global.enabled").is_none_or(|setting| setting.is("true"));
    if is_in_state || is_global {
        settings.set(INDEX, "SIMPLE", place);
    }
    if settings.has(INDEX, "BUCKET") {
        settings.set_default("hoodie.bucket.index.num.buckets", defaults.buckets, place);
    }
    if settings.get(PARTITION).is_some() {
        let is_unique = is_global || (is_in_state && spans_partitions);
        settings.set(KEY_SCOPE, if is_unique { "table" } else { "partition" }, place);
    }
    settings.take_all(|setting| setting.key.ends_with(".index.update.partition.path") && setting.is("true"));
}

fn adapt_merging(settings: &mut Settings, remarks: &mut Remarks) {
    let mut take_rule = |payloads: &[&str], mode: &str| {
        let is_payload =
            |class: &str| payloads.iter().any(|name| class == format!("org.apache.hudi.common.model.{name}"));
        let taken = settings
            .take_all(|it| (it.key == PAYLOAD && is_payload(it.value.trim())) || (it.key == MERGE_MODE && it.is(mode)));
        taken.iter().next().is_some()
    };
    let is_by_event = take_rule(&["DefaultHoodieRecordPayload", "EventTimeAvroPayload"], "EVENT_TIME_ORDERING");
    let is_by_commit = take_rule(&["OverwriteWithLatestAvroPayload"], "COMMIT_TIME_ORDERING");
    settings.take_all(|setting| setting.key == ORDERING && (setting.is("no_precombine") || setting.is("")));
    if is_by_commit
        && !is_by_event
        && let Some(ordering) = settings.take(ORDERING)
    {
        let text = "the old job let a later commit win whatever its ordering value, so the source's order decides here; \
                    check that it has the changes to a key in order";
        remarks.ask(&ordering.place, text);
    }
    settings.drop_all(&["write.precombine"], "the changes to a key are always combined", remarks);
    settings.drop_all(&["hoodie.payload.event.time.field"], "it only feeds Hudi's latency metrics", remarks);
}

fn adapt_upkeep(settings: &mut Settings, place: &Place) {
    let inline = settings.take("hoodie.compact.inline").filter(|setting| setting.is("true"));
    if let Some(inline) = inline.filter(|_| settings.has("table.type", "MERGE_ON_READ")) {
        settings.set("compaction.mode", "synchronous", &inline.place);
    }
    // Hudi raises its archiving limits by itself to stay above what cleaning keeps.
    let retained = settings.value("hoodie.cleaner.commits.retained").and_then(|text| text.trim().parse::<u32>().ok());
    if let Some(retained) = retained.map(u64::from).filter(|&retained| retained >= 20) {
        settings.set_default("hoodie.keep.min.commits", (retained + 1).to_string(), place);
        settings.set_default("hoodie.keep.max.commits", (retained + 11).to_string(), place);
    }
    let is_switch = |key: &str| is_among(key, &["*_sync.enable", "*_sync.enabled", "*.sync.enable", "*.sync.enabled"]);
    let switch = settings.iter().find(|setting| is_switch(&setting.key) && setting.is("true")).cloned();
    let has_metastore = settings.iter().any(|setting| setting.key.ends_with("hive_sync.metastore.uris"));
    match switch {
        Some(switch) if !has_metastore => {
            settings.set("hive_sync.metastore.uris", variable("HIVE_METASTORE_URIS"), &switch.place);
        }
        // Here an address alone turns the sync on.
        None if has_metastore && !settings.iter().any(|setting| is_switch(&setting.key)) => {
            settings.set("hive_sync.enabled", "false", place);
        }
        _ => {}
    }
}
