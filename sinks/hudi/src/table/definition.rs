//! The settings that shape a table and cannot change: as a new table gets them, and as `hoodie.properties` has them.

use anabranch_api::{Error, Result};

use super::merge_mode::{self, MergeMode, ORDERING_FIELDS, PRECOMBINE_FIELD};
use crate::{
    config::{BucketHash, IndexType, KeyScope, TableType},
    format::{
        keys::{Buckets, Partitioning},
        properties::Properties,
    },
    settings::{Action, Settings},
};

pub(crate) const VERSION: &str = "hoodie.table.version";
const KEY_FIELDS: &str = "hoodie.table.recordkey.fields";
const PARTITION_FIELDS: &str = "hoodie.table.partition.fields";
const HIVE_STYLE: &str = "hoodie.datasource.write.hive_style_partitioning";
const URL_ENCODE: &str = "hoodie.datasource.write.partitionpath.urlencode";
pub(super) const PAYLOAD_CLASS: &str = "hoodie.compaction.payload.class";
pub(super) const MERGE_MODE: &str = "hoodie.record.merge.mode";
pub(super) const KEY_GENERATOR_CLASS: &str = "hoodie.table.keygenerator.class";
pub(super) const KEY_GENERATOR_TYPE: &str = "hoodie.table.keygenerator.type";
const CREATE_SCHEMA: &str = "hoodie.table.create.schema";
// Hudi leaves these to each writer. Spark takes a table's properties as its defaults, so it follows them.
pub(super) const INDEX_TYPE: &str = "hoodie.index.type";
const BUCKETS: &str = "hoodie.bucket.index.num.buckets";
const HASH_FIELDS: &str = "hoodie.bucket.index.hash.field";
const BUCKET_HASH: &str = "anabranch.bucket-hash";
const KEY_PER_PARTITION: &str = "anabranch.key-per-partition";
const NAMES_IN_KEY: &str = "anabranch.names-in-key";
const OPERATION_COLUMN: &str = "anabranch.operation-column";
const UNIQUE_KEYS: &str = "anabranch.unique-keys";
/// The version of all that we add to a table. Its presence says that the index settings are recorded.
const FORMAT: &str = "anabranch.format.version";

pub(super) const EVENT_TIME_PAYLOAD: &str = "org.apache.hudi.common.model.DefaultHoodieRecordPayload";
pub(super) const COMMIT_TIME_PAYLOAD: &str = "org.apache.hudi.common.model.OverwriteWithLatestAvroPayload";
pub(super) const EVENT_TIME_STRATEGY: &str = "eeb8d96f-b1e4-49fd-bbf8-28ac514178e5";
pub(super) const COMMIT_TIME_STRATEGY: &str = "ce9acb64-bde0-424c-9b91-f6ebba25356d";

/// Where a key is known to occur only once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum UniqueKeys {
    Unknown,
    /// Every base file has been read for this. Two file groups may still share a key.
    InEachFile,
    /// Only writers that keep keys unique have written the table.
    InTable,
}

impl UniqueKeys {
    fn parse(properties: &Properties) -> Self {
        match properties.get(UNIQUE_KEYS) {
            Some("true") => Self::InTable,
            Some("per-file") => Self::InEachFile,
            _ => Self::Unknown,
        }
    }

    pub(crate) fn record(self, properties: &mut Properties) {
        match self {
            Self::InTable => drop(properties.set(UNIQUE_KEYS, true)),
            Self::InEachFile => drop(properties.set(UNIQUE_KEYS, "per-file")),
            Self::Unknown => properties.remove(UNIQUE_KEYS),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Definition {
    pub(crate) name: String,
    database: Option<String>,
    pub(crate) table_type: TableType,
    pub(crate) version: u32,
    pub(crate) key: Vec<String>,
    /// Whether record keys read `id:1`. With one key column, Hudi's releases differ.
    pub(crate) names_in_key: bool,
    /// Whether one key may have a row in each partition.
    pub(crate) key_per_partition: bool,
    pub(crate) unique_keys: UniqueKeys,
    pub(crate) partitioning: Partitioning,
    /// The column by which a late change loses. Without one, the source's order decides.
    pub(crate) ordering: Option<String>,
    pub(crate) merge_mode: MergeMode,
    /// Whether files have `_hoodie_operation` as a sixth meta column.
    pub(crate) has_operation_column: bool,
    /// `None` if keys are looked up.
    pub(crate) buckets: Option<Buckets>,
    pub(crate) create_schema: Option<String>,
    /// If not, the index settings come from the config alone, and the stored rows must confirm them.
    pub(crate) is_recorded: bool,
}

impl Definition {
    pub(crate) fn for_new_table(settings: &Settings) -> Self {
        let (config, key) = (&settings.config, &settings.table.key);
        let fields = settings.partition_fields.clone().unwrap_or_default();
        // Several partition fields need Hudi's complex key generator, which in 1.2 names even a single key field.
        let names_single_key = fields.len() > 1 && config.bucket_hash != Some(BucketHash::Hudi0_15);
        Self {
            name: config.table_name.clone().unwrap_or_else(|| settings.table.name.clone()),
            database: config.database.clone(),
            table_type: config.table_type.unwrap_or(TableType::MergeOnRead),
            version: config.version.unwrap_or(6),
            key: key.clone(),
            key_per_partition: config.key_scope == Some(KeyScope::Partition),
            unique_keys: if settings.action == Action::Append { UniqueKeys::Unknown } else { UniqueKeys::InTable },
            names_in_key: key.len() > 1 || names_single_key,
            partitioning: Partitioning {
                fields,
                hive_style: config.hive_style.unwrap_or(false),
                url_encode: config.url_encode.unwrap_or(true),
            },
            ordering: config.ordering.clone(),
            merge_mode: MergeMode::for_new_table(config.version.unwrap_or(6), config.ordering.clone()),
            has_operation_column: false,
            buckets: buckets(&Properties::default(), key, settings),
            create_schema: None,
            is_recorded: true,
        }
    }

    pub(crate) fn parse(properties: &Properties, settings: &Settings) -> Result<Self> {
        let version = match properties.get(VERSION).and_then(|text| text.parse().ok()) {
            Some(version @ (6 | 8 | 9)) => version,
            _ => {
                let found = properties.get(VERSION).unwrap_or("missing");
                return Err(Error::failed(format!("the table version is {found}, and only 6, 8 and 9 are supported"))
                    .with_hint("upgrade or downgrade the table with Hudi's own tools"));
            }
        };
        if let Some(format) = properties.get(FORMAT).filter(|&format| format != "1") {
            return Err(
                Error::failed(format!("a newer Anabranch wrote the table, in format {format}")).with_hint("upgrade")
            );
        }
        let key = properties.list(KEY_FIELDS);
        let has_logs = properties.get("hoodie.table.type") == Some("MERGE_ON_READ");
        let merge_mode = MergeMode::parse(properties, version, has_logs);
        // The commit-time payload lets the later write win, but we can leave late changes out if the config asks for it.
        let is_asked_for =
            settings.config.ordering.is_some() && properties.get(MERGE_MODE) != Some("COMMIT_TIME_ORDERING");
        let ordering = merge_mode::ordering_field(properties).filter(|_| merge_mode.is_event_time() || is_asked_for);
        let fields = properties.list(PARTITION_FIELDS);
        Ok(Self {
            name: properties.get("hoodie.table.name").unwrap_or(&settings.table.name).to_owned(),
            database: properties.get("hoodie.database.name").map(str::to_owned),
            table_type: if has_logs { TableType::MergeOnRead } else { TableType::CopyOnWrite },
            version,
            key_per_partition: properties.flag(KEY_PER_PARTITION) == Some(true)
                // Keys that are unique in the table are so in each partition too.
                || settings.config.key_scope == Some(KeyScope::Partition),
            unique_keys: UniqueKeys::parse(properties),
            names_in_key: properties.flag(NAMES_IN_KEY).unwrap_or(key.len() > 1),
            partitioning: Partitioning {
                fields,
                hive_style: properties.flag(HIVE_STYLE).unwrap_or(false),
                url_encode: properties.flag(URL_ENCODE).unwrap_or(false),
            },
            merge_mode,
            has_operation_column: properties.flag(OPERATION_COLUMN) == Some(true),
            ordering,
            buckets: buckets(properties, &key, settings),
            create_schema: properties.get(CREATE_SCHEMA).map(str::to_owned),
            is_recorded: properties.get(FORMAT).is_some(),
            key,
        })
    }

    /// Whether a row's partition is part of what identifies it.
    pub(crate) fn partition_identifies(&self) -> bool {
        self.key_per_partition || self.partitioning.fields.iter().all(|field| self.key.contains(field))
    }

    /// Where the config asks for another table than this one.
    pub(crate) fn mismatches(&self, settings: &Settings) -> Vec<Error> {
        fn same<T: PartialEq>(key: &str, wanted: Option<&T>, found: &T, show: impl Fn(&T) -> String) -> Option<Error> {
            let wanted = wanted.filter(|wanted| *wanted != found)?;
            Some(
                Error::failed(format!("`{key}` is {} in the config, but the table has {}", show(wanted), show(found)))
                    .with_hint("that cannot change once a table exists; use the table's value, or write to a new path"),
            )
        }
        let list = |names: &Vec<String>| format!("[{}]", names.join(", "));
        let (config, mut found) = (&settings.config, Vec::new());
        found.extend(same("key", Some(&settings.table.key).filter(|key| !key.is_empty()), &self.key, list));
        found.extend(same("table.type", config.table_type.as_ref(), &self.table_type, |&kind| type_name(kind).into()));
        found.extend(same("hoodie.write.table.version", config.version.as_ref(), &self.version, u32::to_string));
        let Partitioning { fields, hive_style, url_encode } = &self.partitioning;
        found.extend(same(
            "hoodie.datasource.write.partitionpath.field",
            settings.partition_fields.as_ref(),
            fields,
            list,
        ));
        if !fields.is_empty() {
            let per_partition = config.key_scope.map(|scope| scope == KeyScope::Partition);
            let scope_name = |&per_partition: &bool| if per_partition { "partition" } else { "table" }.into();
            found.extend(same("key-scope", per_partition.as_ref(), &self.key_per_partition, scope_name));
            found.extend(same(HIVE_STYLE, config.hive_style.as_ref(), hive_style, bool::to_string));
            found.extend(same(URL_ENCODE, config.url_encode.as_ref(), url_encode, bool::to_string));
        }
        let ordering = config.ordering.clone().map(|name| vec![name]);
        found.extend(same(
            "hoodie.datasource.write.precombine.field",
            ordering.as_ref(),
            &Vec::from_iter(self.ordering.clone()),
            list,
        ));
        let wants_buckets = config.index_type.map(|index| index == IndexType::Bucket);
        found.extend(same("index.type", wants_buckets.as_ref(), &self.buckets.is_some(), |&is_bucket| {
            index_name(is_bucket).into()
        }));
        if let Some(Buckets { count, hash_fields, rule }) = &self.buckets {
            found.extend(same(BUCKETS, config.buckets.as_ref(), count, u32::to_string));
            found.extend(same(HASH_FIELDS, settings.hash_fields.as_ref(), hash_fields, list));
            found.extend(same("bucket-hash", config.bucket_hash.as_ref(), rule, |&rule| rule_name(rule).into()));
        }
        for (stray, _) in settings.partition_values.iter().filter(|(name, _)| !fields.contains(name)) {
            found.push(Error::failed(format!("`partition` names `{stray}`, which does not partition the table")));
        }
        found
    }

    pub(crate) fn to_properties(&self) -> Properties {
        let (mut properties, is_old, is_ordered) = (Properties::default(), self.version < 8, self.ordering.is_some());
        properties
            .set("hoodie.table.name", &self.name)
            .set("hoodie.table.type", type_name(self.table_type))
            .set(VERSION, self.version)
            .set("hoodie.timeline.layout.version", if is_old { 1 } else { 2 })
            .set("hoodie.archivelog.folder", if is_old { "archived" } else { "history" })
            .set("hoodie.table.timeline.timezone", "UTC")
            .set("hoodie.table.base.file.format", "PARQUET")
            .set("hoodie.populate.meta.fields", true)
            .set("hoodie.datasource.write.drop.partition.columns", false)
            .set(KEY_FIELDS, self.key.join(","))
            .set(HIVE_STYLE, self.partitioning.hive_style)
            .set(URL_ENCODE, self.partitioning.url_encode);
        let (generator_class, generator_type) = match (self.key.len(), self.partitioning.fields.len()) {
            (_, 0) => ("Nonpartitioned", "NON_PARTITION"),
            (1, 1) => ("Simple", "SIMPLE"),
            _ => ("Complex", "COMPLEX"),
        };
        if is_old {
            properties
                .set(KEY_GENERATOR_CLASS, format!("org.apache.hudi.keygen.{generator_class}KeyGenerator"))
                .set("hoodie.compaction.record.merger.strategy", EVENT_TIME_STRATEGY);
        } else {
            properties
                .set(KEY_GENERATOR_TYPE, generator_type)
                .set("hoodie.timeline.path", "timeline")
                .set("hoodie.timeline.history.path", "history")
                .set("hoodie.table.initial.version", self.version)
                .set(MERGE_MODE, if is_ordered { "EVENT_TIME_ORDERING" } else { "COMMIT_TIME_ORDERING" });
        }
        let optional = [
            ("hoodie.database.name", self.database.clone()),
            (PARTITION_FIELDS, Some(self.partitioning.fields.join(",")).filter(|fields| !fields.is_empty())),
            (if self.version < 9 { PRECOMBINE_FIELD } else { ORDERING_FIELDS }, self.ordering.clone()),
            (CREATE_SCHEMA, self.create_schema.clone()),
            (
                PAYLOAD_CLASS,
                (self.version < 9).then(|| if is_ordered { EVENT_TIME_PAYLOAD } else { COMMIT_TIME_PAYLOAD }.into()),
            ),
            (
                "hoodie.record.merge.strategy.id",
                (self.version == 8).then(|| if is_ordered { EVENT_TIME_STRATEGY } else { COMMIT_TIME_STRATEGY }.into()),
            ),
            ("hoodie.table.format", (self.version == 9).then(|| "native".into())),
        ];
        for (key, value) in optional {
            if let Some(value) = value {
                properties.set(key, value);
            }
        }
        self.record_index(&mut properties);
        properties
    }

    pub(crate) fn record_index(&self, properties: &mut Properties) {
        properties.set(FORMAT, 1).set(NAMES_IN_KEY, self.names_in_key).set(KEY_PER_PARTITION, self.key_per_partition);
        self.unique_keys.record(properties);
        if self.has_operation_column {
            properties.set(OPERATION_COLUMN, true);
        }
        if self.buckets.is_some() || properties.get(INDEX_TYPE).is_none() {
            properties.set(INDEX_TYPE, index_name(self.buckets.is_some()));
        }
        if let Some(Buckets { count, hash_fields, rule }) = &self.buckets {
            properties.set(BUCKETS, count).set(HASH_FIELDS, hash_fields.join(",")).set(BUCKET_HASH, rule_name(*rule));
        }
    }
}

/// What the table records, else what the config says, else the default.
fn buckets(properties: &Properties, key: &[String], settings: &Settings) -> Option<Buckets> {
    let config = &settings.config;
    let is_bucket = match properties.get(INDEX_TYPE) {
        Some(recorded) => recorded.eq_ignore_ascii_case("BUCKET"),
        None => config.index_type.is_none_or(|index| index == IndexType::Bucket),
    };
    let recorded_rule = [BucketHash::Hudi0_15, BucketHash::Hudi1_2]
        .into_iter()
        .find(|&rule| properties.get(BUCKET_HASH) == Some(rule_name(rule)));
    let hash_fields = [Some(properties.list(HASH_FIELDS)), settings.hash_fields.clone()].into_iter().flatten();
    is_bucket.then(|| Buckets {
        count: properties.get(BUCKETS).and_then(|count| count.parse().ok()).or(config.buckets).unwrap_or(4).max(1),
        hash_fields: hash_fields.into_iter().find(|fields| !fields.is_empty()).unwrap_or_else(|| key.to_vec()),
        rule: recorded_rule.or(config.bucket_hash).unwrap_or(BucketHash::Hudi1_2),
    })
}

fn type_name(table_type: TableType) -> &'static str {
    match table_type {
        TableType::MergeOnRead => "MERGE_ON_READ",
        TableType::CopyOnWrite => "COPY_ON_WRITE",
    }
}

fn index_name(is_bucket: bool) -> &'static str {
    if is_bucket { "BUCKET" } else { "SIMPLE" }
}

fn rule_name(rule: BucketHash) -> &'static str {
    match rule {
        BucketHash::Hudi1_2 => "1.2",
        BucketHash::Hudi0_15 => "0.15",
    }
}
