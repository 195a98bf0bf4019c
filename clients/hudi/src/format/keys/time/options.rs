//! The options of Hudi's timestamp-based key generator, as text, and their place in `hoodie.properties`.

use std::collections::BTreeMap;

use crate::format::properties::Properties;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeOption {
    Type,
    Unit,
    InputFormats,
    Delimiter,
    InputZone,
    OutputFormat,
    OutputZone,
    /// Stands for both of the other zones, and beats them.
    Zone,
    /// Whether a timestamp column counts as a time, and not as a number in the unit of [`Self::Type`].
    LogicalTimestamps,
}

impl TimeOption {
    pub const ALL: [Self; 9] = [
        Self::Type,
        Self::Unit,
        Self::InputFormats,
        Self::Delimiter,
        Self::InputZone,
        Self::OutputFormat,
        Self::OutputZone,
        Self::Zone,
        Self::LogicalTimestamps,
    ];

    pub fn key(self) -> &'static str {
        match self {
            Self::Type => "hoodie.keygen.timebased.timestamp.type",
            Self::Unit => "hoodie.keygen.timebased.timestamp.scalar.time.unit",
            Self::InputFormats => "hoodie.keygen.timebased.input.dateformat",
            Self::Delimiter => "hoodie.keygen.timebased.input.dateformat.list.delimiter.regex",
            Self::InputZone => "hoodie.keygen.timebased.input.timezone",
            Self::OutputFormat => "hoodie.keygen.timebased.output.dateformat",
            Self::OutputZone => "hoodie.keygen.timebased.output.timezone",
            Self::Zone => "hoodie.keygen.timebased.timezone",
            Self::LogicalTimestamps => "hoodie.datasource.write.keygenerator.consistent.logical.timestamp.enabled",
        }
    }

    /// Its name before Hudi 0.14.
    pub fn older_key(self) -> String {
        self.key().replace("hoodie.keygen.", "hoodie.deltastreamer.keygen.")
    }

    /// Whether two of its values mean the same.
    pub fn agrees(self, one: &str, other: &str) -> bool {
        one == other || (matches!(self, Self::Unit | Self::LogicalTimestamps) && one.eq_ignore_ascii_case(other))
    }

    fn default(self) -> Option<&'static str> {
        match self {
            Self::Unit => Some("SECONDS"),
            Self::Delimiter => Some(","),
            Self::LogicalTimestamps => Some("false"),
            _ => None,
        }
    }
}

/// The options that are set. They may be incomplete, since a table and a config can each have a part.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TimeOptions(BTreeMap<TimeOption, String>);

impl TimeOptions {
    /// A blank value counts as none, as in Hudi's own examples.
    pub fn set(&mut self, option: TimeOption, value: &str) {
        if !value.trim().is_empty() {
            self.0.insert(option, value.to_owned());
        }
    }

    /// The option that gives `option` its value, and that value.
    pub fn given(&self, option: TimeOption) -> Option<(TimeOption, &str)> {
        let is_zone = matches!(option, TimeOption::InputZone | TimeOption::OutputZone);
        let option = if is_zone && self.0.contains_key(&TimeOption::Zone) { TimeOption::Zone } else { option };
        Some((option, self.0.get(&option)?))
    }

    /// The value in effect, which may be the default.
    pub fn get(&self, option: TimeOption) -> Option<&str> {
        self.given(option).map(|(_, value)| value).or(option.default())
    }

    pub fn has_logical_timestamps(&self) -> bool {
        self.get(TimeOption::LogicalTimestamps).is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
    }

    /// Each option that has been given a value, with [`TimeOption::Zone`] as the two that it stands for.
    pub fn iter(&self) -> impl Iterator<Item = (TimeOption, &str)> {
        let options = TimeOption::ALL.into_iter().filter(|&option| option != TimeOption::Zone);
        options.filter_map(|option| Some((option, self.given(option)?.1)))
    }

    pub(crate) fn fill_in(&mut self, other: &Self) {
        for (option, value) in other.iter() {
            if self.given(option).is_none() {
                self.set(option, value);
            }
        }
    }

    pub(crate) fn parse(properties: &Properties) -> Self {
        let mut options = Self::default();
        for option in TimeOption::ALL {
            let value = properties.get(option.key()).or_else(|| properties.get(&option.older_key()));
            options.set(option, value.unwrap_or_default());
        }
        options
    }

    /// Adds those that the properties lack, as they were spelled. Spark compares them with its own as text.
    pub(crate) fn record(&self, properties: &mut Properties) {
        let stored = Self::parse(properties);
        for (&option, value) in self.0.iter().filter(|(option, _)| !stored.0.contains_key(option)) {
            properties.set(option.key(), value);
        }
    }
}
