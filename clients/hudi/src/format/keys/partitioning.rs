//! Partition paths.

use std::fmt::Write;

use anabranch_api::{Error, Result};
use arrow_array::Array;
use arrow_schema::DataType;

use super::{
    push_text,
    time::{OptionError, TimeFormat, TimeOption, TimeOptions},
};

const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const MAX_FOLDER_NAME_BYTES: usize = 255;

/// Whether a value that is not null would get the folder of null.
#[inline]
pub fn passes_for_null(partition_value: &str) -> bool {
    matches!(partition_value, "" | DEFAULT_PARTITION)
}

/// Whether the plain values of a column can partition a table. Spark parses partition folders back into values, which
/// works only for a few types.
pub fn can_partition(data_type: &DataType) -> bool {
    data_type.is_integer()
        || matches!(data_type, DataType::Utf8 | DataType::Boolean | DataType::Date32 | DataType::Decimal128(..))
}

/// The columns that partition a table, and how their values are spelled as folders.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partitioning {
    pub fields: Vec<String>,
    pub hive_style: bool,
    pub url_encode: bool,
    /// Those of `fields` whose folders show their time in a pattern, and not their plain value.
    pub time_fields: Vec<String>,
    pub time_options: TimeOptions,
}

impl Partitioning {
    /// `None` if no field is a time.
    pub fn time_format(&self) -> Result<Option<TimeFormat>> {
        let format = (!self.time_fields.is_empty()).then(|| TimeFormat::new(&self.time_options));
        format.transpose().map_err(|errors| {
            let causes = errors.iter().map(|error| match error {
                OptionError::Missing(option) => format!("`{}` is not set", option.key()),
                OptionError::Invalid(option, why) => format!("`{}`: {why}", option.key()),
            });
            Error::failed(format!("the table is partitioned by time, but {}", Vec::from_iter(causes).join(", and ")))
                .with_hint("give the sink the options that the table does not record, as its other writers have them")
        })
    }

    /// The partition value of one field in one row. `time` is from [`Self::time_format`].
    pub fn value(
        &self,
        time: Option<&TimeFormat>,
        field: &String,
        column: &dyn Array,
        row: usize,
    ) -> Result<String, &'static str> {
        let mut value = String::new();
        match time.filter(|_| self.time_fields.contains(field)) {
            Some(time) => time.push_text(&mut value, time.period(column, row)?)?,
            None => push_text(&mut value, column, row),
        }
        Ok(value)
    }

    /// The folder of each field in a partition's path. A pattern such as `yyyy/MM/dd` takes several levels, and the last
    /// field takes all that are left.
    pub fn folders_of<'a>(&self, path: &'a str) -> Vec<&'a str> {
        let pattern = self.time_options.get(TimeOption::OutputFormat).filter(|_| !self.url_encode);
        let time_slashes = pattern.map_or(0, |pattern| pattern.matches('/').count());
        let mut folders = Vec::new();
        let mut rest = path;
        for field in &self.fields[..self.fields.len().saturating_sub(1)] {
            let slashes = if self.time_fields.contains(field) { time_slashes } else { 0 };
            let Some((end, _)) = rest.match_indices('/').nth(slashes) else { break };
            folders.push(&rest[..end]);
            rest = &rest[end + 1..];
        }
        folders.push(rest);
        folders
    }

    /// The folder for one value of one field. The error says why the value cannot be a folder.
    pub fn folder(&self, field: &str, value: &str) -> Result<String, &'static str> {
        let mut folder = if self.hive_style { format!("{field}=") } else { String::new() };
        let is_reserved = |name: &str| matches!(name, "" | "." | "..") || name.starts_with(".hoodie");
        if value.is_empty() {
            folder.push_str(DEFAULT_PARTITION);
        } else if self.url_encode {
            let escape_dots = !self.hive_style && is_reserved(value);
            for c in value.chars() {
                match c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) || (escape_dots && c == '.') {
                    true => drop(write!(folder, "%{:02X}", u32::from(c))),
                    false => folder.push(c),
                }
            }
        } else {
            folder.push_str(value);
        }
        if folder.split('/').any(|name| is_reserved(name) || name.contains(|c: char| c.is_ascii_control())) {
            return Err("the value is no safe folder name, and this table does not escape partition values");
        }
        if folder.split('/').any(|name| name.len() > MAX_FOLDER_NAME_BYTES) {
            return Err("the value is too long for a folder name");
        }
        Ok(folder)
    }
}
