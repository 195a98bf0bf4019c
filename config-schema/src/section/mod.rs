//! The typed values of one section, ready for the struct that declares them.

mod literal_secret;
mod value;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub(crate) use self::{literal_secret::is_written_out, value::ValueReader};
use crate::{
    Code, Group, Origin, Parameter,
    catalog::{PRESET, TYPE},
    diagnostic::{Finding, Span},
    layers::{Entry, Owner, Raw, Written},
    values::plain_text,
};

/// One value of the merged config, safe to print.
#[derive(Debug, Clone, PartialEq)]
pub struct Setting {
    /// The flat key from the top of the config.
    pub key: String,
    pub value: Value,
    pub origin: Origin,
}

/// A [`Setting`] together with its unmasked value, which only a connector may see.
pub(crate) struct Field<'c> {
    parameter: &'c Parameter,
    /// The flat key within the section.
    key: String,
    /// Absent if the value is in error or not known yet.
    value: Option<Value>,
    span: Option<Span>,
    value_span: Option<Span>,
    pub(crate) setting: Setting,
}

/// The settings of the job, the source, a table, or a sink for one table.
pub struct Section<'c> {
    owner: Owner,
    span: Span,
    /// What `${table}` stands for.
    pub(crate) table: Option<String>,
    pub(crate) group: &'c Group,
    pub(crate) fields: Vec<Field<'c>>,
    /// The keys whose value is invalid or unknown. The struct gets a default or a stand-in for them, so a connector's
    /// complaints about them are dropped.
    unreliable: Vec<String>,
}

impl<'c> Section<'c> {
    /// `written` holds the section and then, for a sink, its settings for one table. Only the parameters that are
    /// `wanted` are read.
    pub(crate) fn read(
        written: &[(&Owner, &Written<'c>)],
        wanted: fn(&Parameter) -> bool,
        reader: &mut ValueReader<'_, '_>,
    ) -> Option<Self> {
        let &(owner, first) = written.first()?;
        let group = first.group?;
        let unreliable = written.iter().flat_map(|(_, written)| written.unreliable.clone()).collect();
        let table = reader.table.map(str::to_owned);
        let mut section = Self { owner: owner.clone(), span: first.span, table, group, fields: Vec::new(), unreliable };
        let mut strongest = std::collections::BTreeMap::new();
        for (owner, written) in written {
            strongest.extend(written.values.iter().map(|(key, (parameter, entry))| (key, (*owner, *parameter, entry))));
        }
        for (key, (owner, parameter, entry)) in strongest {
            if wanted(parameter) && !matches!(entry.value, Raw::Null) {
                section.add_entry(owner, key, parameter, entry, reader);
            }
        }
        section.add_preset_and_defaults();
        section.fields.sort_by_cached_key(|field| group.keys().position(|key| key == field.parameter.key));
        Some(section)
    }

    fn add_entry(
        &mut self,
        owner: &Owner,
        key: &str,
        parameter: &'c Parameter,
        entry: &Entry,
        reader: &mut ValueReader<'_, '_>,
    ) {
        let reading = match &*parameter.key {
            TYPE => value::Reading::known(self.group.name.into()),
            _ => reader.read(key, parameter, entry),
        };
        if !reading.is_certain {
            self.unreliable.push(key.into());
        }
        let origin = reader.report.origin(entry.key.span(), entry.profile.as_deref());
        let setting = Setting { key: owner.key(key), value: reading.shown, origin };
        let [span, value_span] = [entry.span(), entry.value_span].map(Some);
        self.fields.push(Field { parameter, key: key.into(), value: reading.value, span, value_span, setting });
    }

    fn add_preset_and_defaults(&mut self) {
        let chosen = self.field(PRESET).and_then(|field| Some((field.value.as_ref()?.as_str()?, field.span)));
        let preset = chosen.and_then(|(name, span)| Some((self.group.presets.iter().find(|p| p.name == name)?, span)));
        for parameter in &self.group.parameters {
            let key = &parameter.key;
            let from_preset = preset.and_then(|(preset, span)| {
                let (_, text) = preset.settings.iter().find(|(other, _)| other == key)?;
                let value = parameter.kind.read(text)?;
                Some((parameter.kind.display(&value), Some(value), span, Origin::Preset(preset.name.into())))
            });
            // The struct supplies its own defaults, and may care whether a value was given.
            let from_default = || Some((parameter.default()?, None, None, Origin::Default));
            if let Some((shown, value, span, origin)) =
                from_preset.or_else(from_default).filter(|_| self.field(key).is_none())
            {
                let setting = Setting { key: self.owner.key(key), value: shown, origin };
                self.fields.push(Field { parameter, key: key.clone(), value, span, value_span: None, setting });
            }
        }
    }

    /// The value of `type`, for a source or a sink.
    pub fn connector(&self) -> &'static str {
        self.group.name
    }

    /// The value of a parameter, given or by default, as `show` prints it.
    pub fn setting(&self, key: &str) -> Option<&Setting> {
        self.field(key).map(|field| &field.setting)
    }

    /// Whether the struct gets anything made up, in place of a value that is wrong, missing or not known yet.
    pub fn has_stand_ins(&self) -> bool {
        self.unreliable.iter().any(|key| self.field(key).is_none_or(|field| field.value.is_none()))
    }

    fn field(&self, key: &str) -> Option<&Field<'c>> {
        self.fields.iter().find(|field| field.key == key)
    }

    /// The required parameters that are not set, and that no mistyped key was meant for.
    pub(crate) fn take_missing(&mut self) -> Vec<Finding> {
        let is_unset = |key: &String| key != TYPE && self.field(key).is_none() && !self.unreliable.contains(key);
        let missing: Vec<_> = self.group.parameters.iter().filter(|p| p.required && is_unset(&p.key)).collect();
        self.unreliable.extend(missing.iter().map(|parameter| parameter.key.clone()));
        let finding = |parameter: &Parameter| {
            let key = self.owner.key(&parameter.key);
            let example = parameter.examples().first().map(|example| format!(", such as `{}`", plain_text(example)));
            Finding::error(Code::MissingKey, self.span, &key, format!("`{key}` is required")).help(format!(
                "expected {}{}",
                parameter.kind.expectation(),
                example.unwrap_or_default()
            ))
        };
        missing.into_iter().map(finding).collect()
    }

    /// The flat key from the top and the place of a key in this section, which need not be set.
    pub(crate) fn place(&self, key: &str) -> (String, Span) {
        match self.field(key) {
            Some(field) => (field.setting.key.clone(), field.span.unwrap_or(self.span)),
            None => (self.owner.key(key), self.span),
        }
    }

    /// The text of a key's value, and where that is written.
    pub(crate) fn written(&self, key: &str) -> Option<(&str, Span)> {
        let field = self.field(key)?;
        field.value.as_ref()?.as_str().zip(field.value_span)
    }

    pub(crate) fn is_unreliable(&self, key: &str) -> bool {
        self.unreliable.iter().any(|unreliable| unreliable == key)
    }

    /// What a complaint would quote if a stand-in had caused it: the stand-in's key, or one of its choices.
    pub(crate) fn unreliable_quotes(&self) -> impl Iterator<Item = String> {
        self.unreliable.iter().flat_map(|key| {
            let choices = self.group.parameter(key).map_or(&[][..], |parameter| parameter.kind.choices());
            let names = [key.clone(), self.owner.key(key)].into_iter().chain(choices.iter().map(|c| c.name.clone()));
            names.map(|name| format!("`{name}`"))
        })
    }

    /// The error names the key at fault, if one can be found.
    pub(crate) fn deserialize<T: DeserializeOwned>(&self) -> Result<T, (&str, String)> {
        let attempt = |without| serde_json::from_value::<T>(self.object(without)).map_err(|cause| cause.to_string());
        attempt("").map_err(|message| {
            // Serde names no field in the errors of flattened structs, so find the one that the error goes away with.
            let mut keys = self.group.keys().filter(|key| self.field(key).is_some());
            (keys.find(|key| attempt(key).err().is_none_or(|other| other != message)).unwrap_or_default(), message)
        })
    }

    fn object(&self, without: &str) -> Value {
        let mut object = Map::new();
        for field in self.fields.iter().filter(|field| field.key != without) {
            let Some(value) = field.value.clone() else { continue };
            let key = &field.parameter.key;
            match field.key.get(key.len() + 1..) {
                Some(name) => object.entry(key).or_insert(Value::Null)[name] = value,
                None => drop(object.insert(key.clone(), value)),
            }
        }
        for parameter in self.group.parameters.iter().filter(|parameter| parameter.required) {
            object.entry(&parameter.key).or_insert_with(|| parameter.stand_in());
        }
        object.retain(|key, _| key != TYPE && (key != PRESET || self.group.presets.is_empty()));
        object.into()
    }
}
