//! The JSON Schema of a config file as people write it, for editors and other validators.
//!
//! A struct's own schema describes typed values under flat keys. This one adds the nested spellings of each key and
//! the textual spellings of each value.

mod keys;
mod values;

use serde_json::{Map, Value, json};

use self::{keys::KeyTree, values::any_case};
use crate::{
    Catalog, Group,
    catalog::{BLOCKS, PROFILES, SINKS, SOURCE, TABLES, TYPE},
};

/// What a file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    WholeJob,
    /// Settings that are laid over others, so that nothing is required.
    Layer,
}

pub fn json_schema(catalog: &Catalog, title: &str, extent: Extent) -> Value {
    let mut definitions = values::shared_definitions();
    for (_, group) in catalog.groups() {
        KeyTree::new(group).define(&mut definitions);
    }
    for group in &catalog.sinks {
        let for_table = json!({
            "allOf": [reference(&definition_name(group))],
            "properties": { TYPE: false, TABLES: false },
        });
        let sink = &mut definitions[&definition_name(group)];
        sink["properties"][TABLES] = by_name(for_table, group.keys());
        sink["properties"][TABLES]["description"] = "Any of the sink's settings, for one table.".into();
        sink["patternProperties"][r"^tables\."] = true.into();
    }
    let layer = layer(catalog, &mut definitions);
    let mut schema = json!({ "$schema": "https://json-schema.org/draft/2020-12/schema", "title": title });
    layer.as_object().into_iter().flatten().for_each(|(keyword, value)| schema[keyword] = value.clone());
    if extent == Extent::WholeJob {
        schema["type"] = "object".into();
        // Where sections are spelled out in top-level keys, a schema cannot tell what is missing.
        schema["if"] = json!({ "propertyNames": { "not": { "anyOf": [{ "pattern": r"\." }, { "enum": catalog.flat_job_prefixes() }] } } });
        schema["then"] = whole_job(catalog);
    }
    schema["$defs"] = definitions.into();
    schema
}

fn definition_name(group: &Group) -> String {
    group.title.to_lowercase().replace(' ', "-")
}

fn reference(definition: &str) -> Value {
    json!({ "$ref": format!("#/$defs/{definition}") })
}

/// The job's own parameters and its blocks, with nothing required.
fn layer(catalog: &Catalog, definitions: &mut Map<String, Value>) -> Value {
    let mut layer = definitions.shift_remove(&definition_name(&catalog.job)).unwrap_or_default();
    if let Some(flat) = catalog.flat_job.as_ref().and_then(|group| definitions.shift_remove(&definition_name(group))) {
        for keyword in ["properties", "patternProperties"] {
            flat[keyword]
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(key, value)| layer[keyword][key] = value.clone());
        }
    }
    let sink_keys = catalog.sinks.iter().flat_map(Group::keys).chain([TABLES]);
    let top_keys = catalog.job.keys().chain(BLOCKS.iter().map(|block| block.key));
    definitions.extend([
        (SOURCE.into(), connector(&catalog.sources)),
        (TABLES.into(), by_name(reference(&definition_name(&catalog.table)), catalog.table.keys())),
        (SINKS.into(), by_name(connector(&catalog.sinks), sink_keys)),
        (PROFILES.into(), by_name(reference("profile"), top_keys)),
    ]);
    for block in &BLOCKS {
        definitions[block.key]["description"] = block.description.into();
        layer["properties"][block.key] = reference(block.key);
    }
    layer["properties"]["$schema"] = json!({ "type": "string" });
    layer["patternProperties"][format!(r"^(x-|({SOURCE}|{TABLES}|{SINKS}|{PROFILES})\.)")] = true.into();
    let mut profile = layer.clone();
    profile["properties"][PROFILES] = false.into();
    definitions.insert("profile".into(), profile);
    layer
}

/// The schema of sections whose names the user chooses. A name that continues with one of `keys` is a flat key, and is
/// accepted unchecked.
fn by_name<'a>(section: Value, keys: impl Iterator<Item = &'a str>) -> Value {
    let mut first_parts: Vec<_> = keys.filter_map(|key| key.split('.').next()).collect();
    first_parts.sort_unstable();
    first_parts.dedup();
    json!({
        "type": ["object", "null"],
        "patternProperties": { format!(r"\.({})(\.|$)", first_parts.join("|")): true },
        "additionalProperties": section,
    })
}

fn is_of_type(group: &Group) -> Value {
    let name = json!({ "type": "string", "pattern": format!("^{}$", any_case(group.name)) });
    json!({ "type": "object", "required": [TYPE], "properties": { TYPE: name } })
}

/// A section whose `type` selects its keys. In a layer that leaves `type` out, they may be those of any connector.
fn connector(groups: &[Group]) -> Value {
    let definition = |group: &Group| reference(&definition_name(group));
    let mut cases: Vec<_> =
        groups.iter().map(|group| json!({ "if": is_of_type(group), "then": definition(group) })).collect();
    cases.push(
        json!({ "if": { "required": [TYPE] }, "else": { "anyOf": groups.iter().map(definition).collect::<Value>() } }),
    );
    let choices = groups.iter().map(|group| (group.name, group.description.as_str()));
    json!({ "type": ["object", "null"], "properties": { TYPE: { "anyOf": values::choices(choices) } }, "allOf": cases })
}

/// What a whole job requires in addition to the schema of a layer.
fn whole_job(catalog: &Catalog) -> Value {
    let complete = |groups: &[Group], excuse: Option<Value>| {
        let case = |group: &Group| {
            let required = group.parameters.iter().filter(|parameter| parameter.required);
            let all = json!({ "allOf": required.map(|parameter| keys::is_present(&parameter.key)).collect::<Value>() });
            json!({ "if": is_of_type(group), "then": excuse.as_ref().map_or(all.clone(), |e| json!({ "anyOf": [all, e] })) })
        };
        json!({ "type": "object", "required": [TYPE], "allOf": groups.iter().map(case).collect::<Value>() })
    };
    json!({
        "required": BLOCKS.iter().filter(|block| block.required).map(|block| block.key).collect::<Value>(),
        "properties": {
            SOURCE: complete(&catalog.sources, None),
            TABLES: { "type": "object", "minProperties": 1 },
            SINKS: {
                "type": "object",
                "minProperties": 1,
                "if": { "propertyNames": { "not": { "pattern": r"\." } } },
                // A sink may leave a required parameter to each of its tables.
                "then": { "additionalProperties": complete(&catalog.sinks, Some(json!({ "required": [TABLES] }))) },
            },
        },
    })
}
