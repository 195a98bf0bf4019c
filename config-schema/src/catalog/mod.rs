//! Every parameter there is, taken from the schemas of the config structs.

mod foreign;
mod kind;
mod parameter;

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

pub use self::{foreign::ForeignOption, parameter::Parameter};
pub(crate) use self::{foreign::Support, kind::Kind};

pub(crate) const SOURCE: &str = "source";
pub(crate) const TABLES: &str = "tables";
pub(crate) const SINKS: &str = "sinks";
pub(crate) const PROFILES: &str = "profiles";
pub(crate) const NAME: &str = "name";
pub(crate) const TYPE: &str = "type";
pub(crate) const PRESET: &str = "preset";

/// A top-level key that holds sections rather than a value.
pub(crate) struct Block {
    pub(crate) key: &'static str,
    pub(crate) required: bool,
    pub(crate) description: &'static str,
}

pub(crate) const BLOCKS: [Block; 4] = [
    Block { key: SOURCE, required: true, description: "Where changes come from. Its `type` selects the source." },
    Block { key: TABLES, required: true, description: "The tables to replicate, by name." },
    Block {
        key: SINKS,
        required: true,
        description: "Where the tables are written, by a name of your choice. A sink's `type` selects it, and its \
                      `tables.<name>` holds any of its settings for one table.",
    },
    Block {
        key: PROFILES,
        required: false,
        description: "Named sets of any other settings. `--profile NAME` lays one over the files.",
    },
];

/// The parameters of a job and of every connector.
pub struct Catalog {
    pub job: Group,
    /// Another tool's parameters, which make a whole config without a source, tables or sinks.
    pub flat_job: Option<Group>,
    pub table: Group,
    pub sources: Vec<Group>,
    pub sinks: Vec<Group>,
}

impl Catalog {
    /// Each group of parameters, with the flat key of the section that holds them.
    pub fn groups(&self) -> impl Iterator<Item = (&'static str, &Group)> + Clone {
        [("", &self.job), ("tables.<name>.", &self.table)]
            .into_iter()
            .chain(self.sources.iter().map(|group| ("source.", group)))
            .chain(self.sinks.iter().map(|group| ("sinks.<name>.", group)))
            .chain(self.flat_job.iter().map(|group| ("", group)))
    }

    pub(crate) fn is_flat_job(&self, group: &Group) -> bool {
        self.flat_job.as_ref().is_some_and(|flat| std::ptr::eq(flat, group))
    }

    /// The first parts of the keys that only the flat job has at the top.
    pub(crate) fn flat_job_prefixes(&self) -> Vec<&str> {
        let own_keys = self.flat_job.iter().flat_map(Group::keys).filter(|key| self.job.parameter(key).is_none());
        let mut prefixes: Vec<_> = own_keys.filter_map(|key| key.split('.').next()).collect();
        prefixes.sort_unstable();
        prefixes.dedup();
        prefixes
    }
}

/// A named set of values for several parameters. Anything that the user sets takes precedence.
#[derive(Debug, Clone, Copy)]
pub struct Preset {
    pub name: &'static str,
    pub description: &'static str,
    /// Keys and values as a user would write them.
    pub settings: &'static [(&'static str, &'static str)],
}

/// The parameters of one config struct.
pub struct Group {
    /// For a connector, the value of `type` that selects it.
    pub name: &'static str,
    /// Such as "hudi sink".
    pub title: String,
    pub description: String,
    pub parameters: Vec<Parameter>,
    pub presets: &'static [Preset],
    pub foreign_options: &'static [ForeignOption],
}

impl Group {
    pub fn of<T: JsonSchema>(name: &'static str) -> Self {
        let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
        let schema = settings.into_generator().into_root_schema_for::<T>().to_value();
        let is_required = |key: &str| schema["required"].as_array().is_some_and(|keys| keys.iter().any(|k| k == key));
        let properties = schema["properties"].as_object().into_iter().flatten();
        Self {
            name,
            title: name.into(),
            description: description_of(&schema),
            parameters: properties.map(|(key, schema)| Parameter::new(key, schema, is_required(key))).collect(),
            presets: &[],
            foreign_options: &[],
        }
    }

    /// The parameters of a connector, which `type` selects. Its `role` is "source" or "sink".
    pub fn connector<T: JsonSchema>(name: &'static str, role: &str) -> Self {
        let mut group = Self { title: format!("{name} {role}"), ..Self::of::<T>(name) };
        group.parameters.iter_mut().for_each(|parameter| parameter.may_hold_credentials = true);
        let selector = json!({ "enum": [name], "description": format!("Selects this {role}.") });
        group.parameters.insert(0, Parameter::new(TYPE, &selector, true));
        group
    }

    /// Adds the parameters of another struct.
    pub fn with_parameters_of<T: JsonSchema>(mut self) -> Self {
        self.parameters.extend(Self::of::<T>(self.name).parameters);
        self
    }

    /// Adds parameters whose values add up over a sink and its `tables`. One that the group has already is left to it.
    pub fn with_additions_of<T: JsonSchema>(mut self) -> Self {
        let mut added = Self::of::<T>(self.name).parameters;
        added.retain(|parameter| self.parameter(&parameter.key).is_none());
        added.iter_mut().for_each(|parameter| parameter.adds_up = true);
        self.parameters.append(&mut added);
        self
    }

    /// Adds the parameters of another struct that have these keys.
    pub fn with_some_of<T: JsonSchema>(mut self, keys: &[&str]) -> Self {
        self.parameters.extend(Self::of::<T>(self.name).parameters.into_iter().filter(|p| keys.contains(&&*p.key)));
        self
    }

    pub fn titled(self, title: &str) -> Self {
        Self { title: title.into(), ..self }
    }

    /// Adds the parameter `preset`, if there are any.
    pub fn with_presets(mut self, presets: &'static [Preset]) -> Self {
        if !presets.is_empty() {
            let choice = |preset: &Preset| json!({ "const": preset.name, "description": preset.description });
            let schema = json!({
                "oneOf": presets.iter().map(choice).collect::<Value>(),
                "description": "Sets several parameters at once. Any that you set yourself wins.",
            });
            self.parameters.push(Parameter::new(PRESET, &schema, false));
        }
        Self { presets, ..self }
    }

    /// Lists the options of other tools that are not parameters here. An entry whose key is a parameter is ignored.
    pub fn with_foreign_options(self, foreign_options: &'static [ForeignOption]) -> Self {
        Self { foreign_options, ..self }
    }

    pub fn parameter(&self, key: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|parameter| parameter.key == key)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> + Clone {
        self.parameters.iter().map(|parameter| parameter.key.as_str())
    }

    /// The foreign options that no parameter has replaced, one key at a time.
    pub(crate) fn foreign_keys(&self) -> impl Iterator<Item = (&'static str, &'static ForeignOption)> + Clone {
        let keys = self.foreign_options.iter().flat_map(|option| option.keys.iter().map(move |&key| (key, option)));
        keys.filter(|(key, _)| self.parameter(key).is_none())
    }
}

/// A doc comment as one line.
fn description_of(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}
