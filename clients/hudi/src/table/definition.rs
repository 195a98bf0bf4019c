//! What shapes a table and cannot change, and how `hoodie.properties` records it.

use anabranch_api::{Error, Result, envelope::Envelope};
use arrow_schema::{DataType, TimeUnit};

use super::key_generator::{self, KeyGenerator};
use super::merge_mode::{
    self, COMMIT_TIME_PAYLOAD, COMMIT_TIME_STRATEGY, EVENT_TIME_PAYLOAD, EVENT_TIME_STRATEGY, MERGE_MODE, MergeMode,
    ORDERING_FIELDS, PAYLOAD_CLASS, PRECOMBINE_FIELD,
};
use crate::{
    format::{
        keys::{Buckets, Partitioning},
        properties::Properties,
        schema::TableSchema,
    },
    options::{BucketHash, TableOptions, TableType},
};

pub(crate) const VERSION: &str = "hoodie.table.version";
const KEY_FIELDS: &str = "hoodie.table.recordkey.fields";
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
/// The version of everything that we add to a table. A table that has this property also records its index.
const FORMAT: &str = "anabranch.format.version";
const ENVELOPE: Envelope = Envelope::new(1);

/// Where a key is known to occur only once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UniqueKeys {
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

    /// Sets the property that says so.
    pub fn record(self, properties: &mut Properties) {
        match self {
            Self::InTable => drop(properties.set(UNIQUE_KEYS, true)),
            Self::InEachFile => drop(properties.set(UNIQUE_KEYS, "per-file")),
            Self::Unknown => properties.remove(UNIQUE_KEYS),
        }
    }
}

/// What shapes a table: its type and version, its key, its partitions, its index, and its rule for merging.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Definition {
    pub name: String,
    database: Option<String>,
    pub table_type: TableType,
    pub version: u32,
    pub key: Vec<String>,
    /// Whether record keys read `id:1`. With one key column, Hudi's releases differ.
    pub names_in_key: bool,
    /// Whether one key may have a row in each partition.
    pub key_per_partition: bool,
    pub unique_keys: UniqueKeys,
    pub partitioning: Partitioning,
    /// Whether Hudi's writers use `CustomKeyGenerator`. Any other follows from the key and the partitions.
    pub has_custom_generator: bool,
    /// The column by which a late change loses. Without one, the source's order decides.
    pub ordering: Option<String>,
    pub merge_mode: MergeMode,
    /// Whether files have `_hoodie_operation` as a sixth meta column.
    pub has_operation_column: bool,
    /// `None` if keys are looked up.
    pub buckets: Option<Buckets>,
    /// The Avro schema that the table has until a commit brings one.
    pub create_schema: Option<String>,
    /// Whether the table records its index. If not, that comes from the options alone, and the caller must check it
    /// against the stored rows.
    pub is_recorded: bool,
}

impl Definition {
    /// The definition of a table that does not exist yet.
    pub fn for_new_table(options: &TableOptions) -> Self {
        let version = options.version.unwrap_or(6);
        // Several partition fields need Hudi's complex key generator, which in 1.2 names even a single key field.
        let names_single_key = options.partition_fields.len() > 1
            && options.key_generator.is_none()
            && options.bucket_hash != Some(BucketHash::Hudi0_15);
        Self {
            name: options.name.clone(),
            database: options.database.clone(),
            table_type: options.table_type.unwrap_or(TableType::MergeOnRead),
            version,
            key: options.key.clone(),
            key_per_partition: options.key_per_partition,
            unique_keys: if options.may_repeat_keys { UniqueKeys::Unknown } else { UniqueKeys::InTable },
            names_in_key: options.key.len() > 1 || names_single_key,
            partitioning: Partitioning {
                fields: options.partition_fields.clone(),
                hive_style: options.hive_style.unwrap_or(false),
                // A pattern such as `yyyy/MM/dd` is meant to give folders within folders, as it does in Spark.
                url_encode: options.url_encode.unwrap_or(options.key_generator.is_none()),
                time_fields: options.time_fields.clone(),
                time_options: options.time_options.clone(),
            },
            has_custom_generator: options.key_generator == Some(KeyGenerator::Custom),
            ordering: options.ordering.clone(),
            merge_mode: MergeMode::for_new_table(version, options.ordering.clone()),
            has_operation_column: false,
            buckets: buckets(&Properties::default(), &options.key, options),
            create_schema: None,
            is_recorded: true,
        }
    }

    /// The definition of an existing table. Fails if its version is one that we cannot read.
    pub fn parse(properties: &Properties, options: &TableOptions) -> Result<Self> {
        let version = match properties.get(VERSION).and_then(|text| text.parse().ok()) {
            Some(version @ (6 | 8 | 9)) => version,
            _ => {
                let found = properties.get(VERSION).unwrap_or("missing");
                return Err(Error::failed(format!("the table version is {found}, and only 6, 8 and 9 are supported"))
                    .with_hint("upgrade or downgrade the table with Hudi's own tools"));
            }
        };
        if let Some(format) = properties.get(FORMAT) {
            ENVELOPE.check_version("the table", format)?;
        }
        let key = properties.list(KEY_FIELDS);
        let has_logs = properties.get("hoodie.table.type") == Some("MERGE_ON_READ");
        let merge_mode = MergeMode::parse(properties, version, has_logs);
        // The commit-time payload lets the later write win, but the writer can leave late changes out if the options
        // ask for it.
        let is_asked_for = options.ordering.is_some() && properties.get(MERGE_MODE) != Some("COMMIT_TIME_ORDERING");
        let ordering = merge_mode::ordering_field(properties).filter(|_| merge_mode.is_event_time() || is_asked_for);
        let is_recorded = properties.get(FORMAT).is_some();
        Ok(Self {
            name: properties.get("hoodie.table.name").unwrap_or(&options.name).to_owned(),
            database: properties.get("hoodie.database.name").map(str::to_owned),
            table_type: if has_logs { TableType::MergeOnRead } else { TableType::CopyOnWrite },
            version,
            key_per_partition: properties.flag(KEY_PER_PARTITION) == Some(true)
                // Keys that are unique in the table are so in each partition too.
                || options.key_per_partition,
            unique_keys: UniqueKeys::parse(properties),
            names_in_key: properties.flag(NAMES_IN_KEY).unwrap_or(key.len() > 1),
            partitioning: key_generator::parse_partitioning(properties, (!is_recorded).then_some(options)),
            has_custom_generator: KeyGenerator::parse(properties) == Some(KeyGenerator::Custom),
            merge_mode,
            has_operation_column: properties.flag(OPERATION_COLUMN) == Some(true),
            ordering,
            buckets: buckets(properties, &key, options),
            create_schema: properties.get(CREATE_SCHEMA).map(str::to_owned),
            is_recorded,
            key,
        })
    }

    /// Picks the key generator that a new table records, once its first schema is known. Under the timestamp-based one,
    /// Spark takes the column for a string: Hudi 1.2 cannot read the table at all if it is a timestamp, and misreads a
    /// date. The custom one makes the same folders, and Spark reads both types right.
    pub fn choose_key_generator(&mut self, schema: &TableSchema) {
        let Ok(Some(format)) = self.partitioning.time_format() else { return };
        let times = [DataType::Timestamp(TimeUnit::Microsecond, None), DataType::Date32];
        let may_be_time = |name: &String| match schema.stored.field_with_name(name) {
            Ok(field) => field.data_type().is_temporal(),
            Err(_) => times.iter().any(|time| format.check_type(time).is_ok()),
        };
        self.has_custom_generator |= self.partitioning.time_fields.iter().any(may_be_time);
    }

    /// The column whose values decide between two changes to a key, for the writer or for readers.
    pub fn compared_column(&self) -> Option<&str> {
        self.ordering.as_deref().or(self.merge_mode.column())
    }

    /// Whether a row's partition is part of what identifies it.
    pub fn partition_identifies(&self) -> bool {
        self.key_per_partition || self.partitioning.fields.iter().all(|field| self.key.contains(field))
    }

    pub(crate) fn to_properties(&self) -> Properties {
        let mut properties = Properties::default();
        let is_old = self.version < 8;
        let is_ordered = self.ordering.is_some();
        properties
            .set("hoodie.table.name", &self.name)
            .set("hoodie.table.type", self.table_type.name())
            .set(VERSION, self.version)
            .set("hoodie.timeline.layout.version", if is_old { 1 } else { 2 })
            .set("hoodie.archivelog.folder", if is_old { "archived" } else { "history" })
            .set("hoodie.table.timeline.timezone", "UTC")
            .set("hoodie.table.base.file.format", "PARQUET")
            .set("hoodie.populate.meta.fields", true)
            .set("hoodie.datasource.write.drop.partition.columns", false)
            .set(KEY_FIELDS, self.key.join(","));
        KeyGenerator::of(self).record(&self.partitioning, self.version, &mut properties);
        if is_old {
            properties.set("hoodie.compaction.record.merger.strategy", EVENT_TIME_STRATEGY);
        } else {
            properties
                .set("hoodie.timeline.path", "timeline")
                .set("hoodie.timeline.history.path", "history")
                .set("hoodie.table.initial.version", self.version)
                .set(MERGE_MODE, if is_ordered { "EVENT_TIME_ORDERING" } else { "COMMIT_TIME_ORDERING" });
        }
        let optional = [
            ("hoodie.database.name", self.database.clone()),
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

    /// Sets the properties that Hudi leaves to each writer, so that later writers use the same index, keys and
    /// partitions.
    pub fn record_index(&self, properties: &mut Properties) {
        properties
            .set(FORMAT, ENVELOPE.version)
            .set(NAMES_IN_KEY, self.names_in_key)
            .set(KEY_PER_PARTITION, self.key_per_partition);
        self.unique_keys.record(properties);
        key_generator::record_times(&self.partitioning, properties);
        if self.has_operation_column {
            properties.set(OPERATION_COLUMN, true);
        }
        if self.buckets.is_some() || properties.get(INDEX_TYPE).is_none() {
            properties.set(INDEX_TYPE, if self.buckets.is_some() { "BUCKET" } else { "SIMPLE" });
        }
        if let Some(Buckets { count, hash_fields, rule }) = &self.buckets {
            properties.set(BUCKETS, count).set(HASH_FIELDS, hash_fields.join(",")).set(BUCKET_HASH, rule.name());
        }
    }
}

/// What the table records, else what the options say, else the default.
fn buckets(properties: &Properties, key: &[String], options: &TableOptions) -> Option<Buckets> {
    let is_bucket = match properties.get(INDEX_TYPE) {
        Some(recorded) => recorded.eq_ignore_ascii_case("BUCKET"),
        None => options.has_buckets.unwrap_or(true),
    };
    let recorded_rule = [BucketHash::Hudi0_15, BucketHash::Hudi1_2]
        .into_iter()
        .find(|&rule| properties.get(BUCKET_HASH) == Some(rule.name()));
    let hash_fields = [Some(properties.list(HASH_FIELDS)), options.hash_fields.clone()].into_iter().flatten();
    is_bucket.then(|| Buckets {
        count: properties
            .get(BUCKETS)
            .and_then(|count| count.parse().ok())
            .or(options.bucket_count)
            .unwrap_or(4)
            .max(1),
        hash_fields: hash_fields.into_iter().find(|fields| !fields.is_empty()).unwrap_or_else(|| key.to_vec()),
        rule: recorded_rule.or(options.bucket_hash).unwrap_or(BucketHash::Hudi1_2),
    })
}
