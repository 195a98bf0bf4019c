//! The parameters of partitions by time, under Hudi's present names and its older ones.

use anabranch_api::{Code, Problem};
use anabranch_client_hudi::{
    format::keys::time::{self, OptionError, TimeFormat, TimeOption, TimeOptions},
    table::key_generator::{KeyGenerator, typed_field},
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{aliases::agreed, config::PARTITION_FIELDS, names::fit};

pub(crate) const GENERATOR_CLASS: &str = "hoodie.datasource.write.keygenerator.class";
const GENERATOR_TYPE: &str = "hoodie.datasource.write.keygenerator.type";

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct TimeConfig {
    /// Partitions by a column's time, as Hudi's `TimestampBasedKeyGenerator` does. With `CustomKeyGenerator`, write each
    /// partition column as `name:TIMESTAMP` or `name:SIMPLE`. Their Avro twins mean the same.
    #[serde(rename = "hoodie.datasource.write.keygenerator.class")]
    #[schemars(example = &"org.apache.hudi.keygen.TimestampBasedKeyGenerator")]
    generator_class: Option<String>,

    /// Names the key generator as `TIMESTAMP` or `CUSTOM`, in place of its class.
    #[serde(rename = "hoodie.datasource.write.keygenerator.type")]
    generator_type: Option<String>,

    /// What the time column holds: `UNIX_TIMESTAMP` (seconds), `EPOCHMILLISECONDS`, `EPOCHMICROSECONDS`, `SCALAR` (in any
    /// unit), or text for `DATE_STRING` and `MIXED`.
    #[serde(rename = "hoodie.keygen.timebased.timestamp.type")]
    #[schemars(example = &"SCALAR")]
    kind: Option<String>,

    /// The unit of `SCALAR`, from `NANOSECONDS` to `DAYS`, and `SECONDS` by default. A timestamp column holds
    /// `MICROSECONDS`, and a date `DAYS`.
    #[serde(rename = "hoodie.keygen.timebased.timestamp.scalar.time.unit")]
    unit: Option<String>,

    /// The Joda-Time patterns that text may have. A value that fits none is a bad record.
    #[serde(rename = "hoodie.keygen.timebased.input.dateformat")]
    #[schemars(example = &"yyyy-MM-dd HH:mm:ss,yyyyMMdd")]
    input_formats: Option<String>,

    /// The regular expression that separates the input patterns, `,` by default.
    #[serde(rename = "hoodie.keygen.timebased.input.dateformat.list.delimiter.regex")]
    delimiter: Option<String>,

    /// The time zone of text that has no offset. UTC by default.
    #[serde(rename = "hoodie.keygen.timebased.input.timezone")]
    input_zone: Option<String>,

    /// The Joda-Time pattern of the partition's folder.
    #[serde(rename = "hoodie.keygen.timebased.output.dateformat")]
    #[schemars(example = &"yyyy/MM/dd")]
    output_format: Option<String>,

    /// The time zone of the folder's time. By default text keeps the input zone or its own offset, and all else is in UTC.
    #[serde(rename = "hoodie.keygen.timebased.output.timezone")]
    #[schemars(example = &"Asia/Shanghai")]
    output_zone: Option<String>,

    /// The input and the output time zone at once. It beats both.
    #[serde(rename = "hoodie.keygen.timebased.timezone")]
    #[schemars(example = &"GMT+8:00")]
    zone: Option<String>,

    /// Takes a timestamp column for the time that it is, whatever the timestamp type says. False by default.
    #[serde(rename = "hoodie.datasource.write.keygenerator.consistent.logical.timestamp.enabled")]
    logical_timestamps: Option<bool>,

    /// The same as `hoodie.keygen.timebased.timestamp.type`.
    #[serde(rename = "hoodie.deltastreamer.keygen.timebased.timestamp.type")]
    older_kind: Option<String>,

    /// The same as `hoodie.keygen.timebased.timestamp.scalar.time.unit`.
    #[serde(rename = "hoodie.deltastreamer.keygen.timebased.timestamp.scalar.time.unit")]
    older_unit: Option<String>,

    /// The same as `hoodie.keygen.timebased.input.dateformat`.
    #[serde(rename = "hoodie.deltastreamer.keygen.timebased.input.dateformat")]
    older_input_formats: Option<String>,

    /// The same as `hoodie.keygen.timebased.input.dateformat.list.delimiter.regex`.
    #[serde(rename = "hoodie.deltastreamer.keygen.timebased.input.dateformat.list.delimiter.regex")]
    older_delimiter: Option<String>,

    /// The same as `hoodie.keygen.timebased.input.timezone`.
    #[serde(rename = "hoodie.deltastreamer.keygen.timebased.input.timezone")]
    older_input_zone: Option<String>,

    /// The same as `hoodie.keygen.timebased.output.dateformat`.
    #[serde(rename = "hoodie.deltastreamer.keygen.timebased.output.dateformat")]
    older_output_format: Option<String>,

    /// The same as `hoodie.keygen.timebased.output.timezone`.
    #[serde(rename = "hoodie.deltastreamer.keygen.timebased.output.timezone")]
    older_output_zone: Option<String>,

    /// The same as `hoodie.keygen.timebased.timezone`.
    #[serde(rename = "hoodie.deltastreamer.keygen.timebased.timezone")]
    older_zone: Option<String>,
}

/// The partition columns that the config asks for.
#[derive(Debug, Clone)]
pub(crate) struct PartitionSettings {
    /// `None` leaves them to an existing table.
    pub(crate) fields: Option<Vec<String>>,
    pub(crate) generator: Option<KeyGenerator>,
    pub(crate) time_fields: Vec<String>,
    pub(crate) time_options: TimeOptions,
}

impl TimeConfig {
    /// `listed` has the partition fields as they are written. An option that is missing is no problem yet, since an
    /// existing table may have it.
    pub(crate) fn check(&self, listed: Option<Vec<String>>, problems: &mut Vec<Problem>) -> PartitionSettings {
        let generator = self.generator(problems);
        let mut fields = Vec::new();
        let mut time_fields = Vec::new();
        for text in listed.iter().flatten() {
            let (name, is_time) = match (generator, typed_field(text)) {
                (Some(KeyGenerator::Custom), Some(typed)) => typed,
                (Some(KeyGenerator::Custom), None) => {
                    let message = format!("`CustomKeyGenerator` needs `{text}:SIMPLE` or `{text}:TIMESTAMP`");
                    problems.push(Problem::error(PARTITION_FIELDS, message));
                    (&text[..], false)
                }
                (_, Some(typed)) => {
                    let message = format!("`{text}` needs `{GENERATOR_CLASS}: {}`", KeyGenerator::Custom.class());
                    problems.push(Problem::error(PARTITION_FIELDS, message));
                    typed
                }
                (_, None) => (&text[..], generator.is_some()),
            };
            fields.push(fit(name).into_owned());
            time_fields.extend(is_time.then(|| fit(name).into_owned()));
        }
        if generator == Some(KeyGenerator::Timestamp) && fields.len() > 1 {
            let message = format!(
                "`TimestampBasedKeyGenerator` takes one column; for several, set `{GENERATOR_CLASS}: {}` and write each \
                 as `name:SIMPLE` or `name:TIMESTAMP`",
                KeyGenerator::Custom.class()
            );
            problems.push(Problem::error(PARTITION_FIELDS, message));
        }
        if !time_fields.is_empty() {
            let message = "Spark's filters on a column that partitions by time can miss rows; for a new table, \
                           partition by a `computed` date instead";
            problems.push(Problem::notice(PARTITION_FIELDS, message));
        }
        let time_options = self.options(problems);
        PartitionSettings { fields: listed.map(|_| fields), generator, time_fields, time_options }
    }

    pub(crate) fn names_generator(&self) -> bool {
        self.generator_class.is_some() || self.generator_type.is_some()
    }

    fn generator(&self, problems: &mut Vec<Problem>) -> Option<KeyGenerator> {
        let spellings = [(GENERATOR_CLASS, &self.generator_class), (GENERATOR_TYPE, &self.generator_type)];
        let spellings = spellings.map(|(key, name)| {
            let generator = name.as_deref().and_then(KeyGenerator::named);
            let generator = generator.filter(|it| matches!(it, KeyGenerator::Timestamp | KeyGenerator::Custom));
            if name.is_some() && generator.is_none() {
                let [timestamp, custom] = match key {
                    GENERATOR_CLASS => [KeyGenerator::Timestamp, KeyGenerator::Custom].map(KeyGenerator::class),
                    _ => ["TIMESTAMP", "CUSTOM"],
                };
                let message =
                    format!("expected `{timestamp}` or `{custom}`; leave it out for the plain values of the columns");
                problems.push(Problem::error(key, message));
            }
            (key, generator)
        });
        agreed(spellings, problems).map(|(_, generator)| generator)
    }

    fn options(&self, problems: &mut Vec<Problem>) -> TimeOptions {
        let logical = self.logical_timestamps.map(|flag| flag.to_string());
        let spellings = [
            (TimeOption::Type, &self.kind, &self.older_kind),
            (TimeOption::Unit, &self.unit, &self.older_unit),
            (TimeOption::InputFormats, &self.input_formats, &self.older_input_formats),
            (TimeOption::Delimiter, &self.delimiter, &self.older_delimiter),
            (TimeOption::InputZone, &self.input_zone, &self.older_input_zone),
            (TimeOption::OutputFormat, &self.output_format, &self.older_output_format),
            (TimeOption::OutputZone, &self.output_zone, &self.older_output_zone),
            (TimeOption::Zone, &self.zone, &self.older_zone),
            (TimeOption::LogicalTimestamps, &logical, &None),
        ];
        let mut options = TimeOptions::default();
        let mut keys = Vec::new();
        for (option, value, older) in spellings {
            let Some(given) = value.as_ref().or(older.as_ref()) else { continue };
            let key = if value.is_some() { option.key().to_owned() } else { option.older_key() };
            if older.as_ref().is_some_and(|older| older != given) {
                problems.push(Problem::error(option.older_key(), format!("is the same as `{key}`, which differs")));
            }
            let is_zone = matches!(option, TimeOption::InputZone | TimeOption::OutputZone | TimeOption::Zone);
            if is_zone && time::is_mistaken_for_utc(given) {
                problems.push(Problem::error(&key, "Spark would take this for UTC; write an offset as `GMT+8:00`"));
            }
            // Spark knows the types only in capitals.
            options.set(option, &if option == TimeOption::Type { given.to_ascii_uppercase() } else { given.clone() });
            keys.push((option, key));
        }
        if let Some((_, key)) = keys.first().filter(|_| !self.names_generator()) {
            let message = format!("needs `{GENERATOR_CLASS}: {}`", KeyGenerator::Timestamp.class());
            problems.push(Problem::error(key, message).with_code(Code::MissingKey));
        }
        for error in TimeFormat::new(&options).err().into_iter().flatten() {
            if let OptionError::Invalid(option, why) = error {
                problems
                    .extend(keys.iter().find(|(given, _)| *given == option).map(|(_, key)| Problem::error(key, why)));
            }
        }
        options
    }
}
