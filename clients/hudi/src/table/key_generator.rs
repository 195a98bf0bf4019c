//! How `hoodie.properties` records the partition fields, and the key generator with which Hudi's writers read them.

use super::definition::Definition;
use crate::{
    format::{
        keys::{Partitioning, time::TimeOptions},
        properties::{Properties, Supported},
    },
    options::TableOptions,
};

const CLASS: &str = "hoodie.table.keygenerator.class";
const TYPE: &str = "hoodie.table.keygenerator.type";
const PARTITION_FIELDS: &str = "hoodie.table.partition.fields";
const HIVE_STYLE: &str = "hoodie.datasource.write.hive_style_partitioning";
const URL_ENCODE: &str = "hoodie.datasource.write.partitionpath.urlencode";
/// Before version 8, Hudi does not record which fields `CustomKeyGenerator` takes for times.
const TIME_FIELDS: &str = "anabranch.time-partition-fields";

const CLASSES: [&str; 10] = [
    "org.apache.hudi.keygen.SimpleKeyGenerator",
    "org.apache.hudi.keygen.SimpleAvroKeyGenerator",
    "org.apache.hudi.keygen.ComplexKeyGenerator",
    "org.apache.hudi.keygen.ComplexAvroKeyGenerator",
    "org.apache.hudi.keygen.NonpartitionedKeyGenerator",
    "org.apache.hudi.keygen.NonpartitionedAvroKeyGenerator",
    "org.apache.hudi.keygen.TimestampBasedKeyGenerator",
    "org.apache.hudi.keygen.TimestampBasedAvroKeyGenerator",
    "org.apache.hudi.keygen.CustomKeyGenerator",
    "org.apache.hudi.keygen.CustomAvroKeyGenerator",
];
/// In the order of [`CLASSES`].
const TYPES: [&str; 10] = [
    "SIMPLE",
    "SIMPLE_AVRO",
    "COMPLEX",
    "COMPLEX_AVRO",
    "NON_PARTITION",
    "NON_PARTITION_AVRO",
    "TIMESTAMP",
    "TIMESTAMP_AVRO",
    "CUSTOM",
    "CUSTOM_AVRO",
];
pub(super) const SUPPORTED: [Supported; 2] =
    [(CLASS, &CLASSES, "a custom key generator"), (TYPE, &TYPES, "a custom key generator")];

/// Hudi's key generators, each of which also has a twin for Avro records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyGenerator {
    Simple,
    Complex,
    Nonpartitioned,
    /// The one partition field is a time.
    Timestamp,
    /// Each partition field is a time or a plain value.
    Custom,
}

impl KeyGenerator {
    /// Takes the name of a class or of a type.
    pub fn named(name: &str) -> Option<Self> {
        let index = [CLASSES, TYPES].iter().find_map(|all| all.iter().position(|it| it.eq_ignore_ascii_case(name)))?;
        Some([Self::Simple, Self::Complex, Self::Nonpartitioned, Self::Timestamp, Self::Custom][index / 2])
    }

    pub fn class(self) -> &'static str {
        CLASSES[self as usize * 2]
    }

    fn type_name(self) -> &'static str {
        TYPES[self as usize * 2]
    }

    pub(super) fn of(table: &Definition) -> Self {
        let has_times = !table.partitioning.time_fields.is_empty();
        match (table.key.len(), table.partitioning.fields.len()) {
            (_, 0) => Self::Nonpartitioned,
            _ if table.has_custom_generator => Self::Custom,
            (1, 1) if has_times => Self::Timestamp,
            // Spark's timestamp-based generator takes only one key column.
            _ if has_times => Self::Custom,
            (1, 1) => Self::Simple,
            _ => Self::Complex,
        }
    }

    /// `None` if the table names none that we know.
    pub(super) fn parse(properties: &Properties) -> Option<Self> {
        properties.get(CLASS).or(properties.get(TYPE)).and_then(Self::named)
    }

    /// Sets the properties of a new table.
    pub(super) fn record(self, partitioning: &Partitioning, version: u32, properties: &mut Properties) {
        match version < 8 {
            true => properties.set(CLASS, self.class()),
            false => properties.set(TYPE, self.type_name()),
        };
        properties.set(HIVE_STYLE, partitioning.hive_style).set(URL_ENCODE, partitioning.url_encode);
        let spelled = partitioning.fields.iter().map(|field| match self == Self::Custom && version >= 8 {
            true if partitioning.time_fields.contains(field) => format!("{field}:TIMESTAMP"),
            true => format!("{field}:SIMPLE"),
            false => field.clone(),
        });
        if !partitioning.fields.is_empty() {
            properties.set(PARTITION_FIELDS, Vec::from_iter(spelled).join(","));
        }
    }
}

/// Splits `day:SIMPLE` or `at:TIMESTAMP` into the name and whether the field is a time.
pub fn typed_field(text: &str) -> Option<(&str, bool)> {
    let (name, kind) = text.rsplit_once(':')?;
    let is_time = kind.eq_ignore_ascii_case("TIMESTAMP");
    (is_time || kind.eq_ignore_ascii_case("SIMPLE")).then_some((name, is_time))
}

/// What the table records. Until we have recorded the rest, `unrecorded` fills in what Hudi leaves to each writer.
pub(super) fn parse_partitioning(properties: &Properties, unrecorded: Option<&TableOptions>) -> Partitioning {
    let listed = properties.list(PARTITION_FIELDS);
    let typed: Vec<_> = listed.iter().filter_map(|field| typed_field(field)).collect();
    let fields = Vec::from_iter(listed.iter().map(|field| typed_field(field).map_or(&field[..], |it| it.0).to_owned()));
    let time_fields = match (KeyGenerator::parse(properties), unrecorded) {
        (Some(KeyGenerator::Timestamp), _) => fields.clone(),
        (Some(KeyGenerator::Custom), _) if !typed.is_empty() => {
            typed.iter().filter(|(_, is_time)| *is_time).map(|(name, _)| (*name).to_owned()).collect()
        }
        (Some(KeyGenerator::Custom) | None, Some(options)) => options.time_fields.clone(),
        _ => properties.list(TIME_FIELDS),
    };
    let mut time_options = TimeOptions::parse(properties);
    unrecorded.inspect(|options| time_options.fill_in(&options.time_options));
    Partitioning {
        fields,
        hive_style: properties.flag(HIVE_STYLE).unwrap_or(false),
        url_encode: properties.flag(URL_ENCODE).unwrap_or(false),
        time_fields,
        time_options,
    }
}

/// Adds what later writers need to find the same partitions.
pub(super) fn record_times(partitioning: &Partitioning, properties: &mut Properties) {
    if !partitioning.time_fields.is_empty() {
        properties.set(TIME_FIELDS, partitioning.time_fields.join(","));
        partitioning.time_options.record(properties);
    }
}
