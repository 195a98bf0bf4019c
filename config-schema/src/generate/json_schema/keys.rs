//! Accepts a dotted key however it is split into nested maps.

use serde_json::{Map, Value, json};

use super::{definition_name, reference, values};
use crate::{Group, Parameter, catalog::Support};

/// The keys of a parameter group as a tree. Each key and each prefix of a key is a node with a definition of its own.
pub(super) struct KeyTree<'a> {
    group: &'a Group,
    nodes: Vec<&'a str>,
}

/// `a` and `a.b`, for `a.b.c`.
fn starts(key: &str) -> impl Iterator<Item = &str> {
    key.match_indices('.').map(|(at, _)| &key[..at])
}

/// The part of `key` below `node`. The empty node is the section itself.
fn below<'a>(node: &str, key: &'a str) -> Option<&'a str> {
    if node.is_empty() { Some(key) } else { key.strip_prefix(node)?.strip_prefix('.') }
}

fn one_of_keys<'a>(keys: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut keys: Vec<_> = keys.map(|key| key.replace('.', r"\.").replace('*', ".+")).collect();
    keys.sort_unstable();
    keys.dedup();
    (!keys.is_empty()).then(|| format!("^({})$", keys.join("|")))
}

impl<'a> KeyTree<'a> {
    pub(super) fn new(group: &'a Group) -> Self {
        let mut nodes = Vec::new();
        for node in group.keys().flat_map(|key| starts(key).chain([key])) {
            if !nodes.contains(&node) {
                nodes.push(node);
            }
        }
        Self { group, nodes }
    }

    fn name(&self, node: &str) -> String {
        format!("{}.{node}", definition_name(self.group))
    }

    fn maps(&self) -> impl Iterator<Item = &'a Parameter> {
        self.group.parameters.iter().filter(|parameter| parameter.is_map())
    }

    /// The definition of what a map holds: a value, or the next part of a dotted name.
    fn entry_name(&self, map: &Parameter) -> String {
        self.name(&format!("{}.entry", map.key))
    }

    pub(super) fn define(&self, definitions: &mut Map<String, Value>) {
        let mut section = self.object("");
        section["description"] = self.group.description.as_str().into();
        definitions.insert(definition_name(self.group), section);
        for &node in &self.nodes {
            let has_children = self.nodes.iter().any(|key| below(node, key).is_some());
            let schema = match self.group.parameter(node) {
                None => self.object(node),
                Some(map) if map.is_map() => values::documented(map, self.object(node)),
                Some(parameter) if has_children => {
                    values::documented(parameter, json!({ "anyOf": [values::of(parameter), self.object(node)] }))
                }
                Some(parameter) => values::documented(parameter, values::of(parameter)),
            };
            definitions.insert(self.name(node), schema);
        }
        for map in self.maps() {
            // Editors overflow their stack on a definition that refers to itself, so deeper levels are let through.
            let nested = json!({ "type": "object", "additionalProperties": { "anyOf": [values::of(map), { "type": "object" }] } });
            definitions.insert(self.entry_name(map), json!({ "anyOf": [values::of(map), nested] }));
        }
    }

    /// A map that holds any of the keys below `node`.
    fn object(&self, node: &str) -> Value {
        let children =
            self.nodes.iter().filter_map(|key| Some((below(node, key)?.to_owned(), reference(&self.name(key)))));
        let mut schema = json!({ "type": ["object", "null"], "properties": children.collect::<Map<_, _>>() });
        let enclosing = self.maps().find(|map| map.key == node || below(&map.key, node).is_some());
        schema["additionalProperties"] = enclosing.map_or(false.into(), |map| reference(&self.entry_name(map)));
        for map in self.maps() {
            let Some(key) = below(node, &map.key) else { continue };
            // A pattern applies to the declared keys within the map as well, and those may be of any type.
            let has_declared = self.nodes.iter().any(|node| below(&map.key, node).is_some());
            let entry = if has_declared { true.into() } else { reference(&self.entry_name(map)) };
            schema["patternProperties"][format!(r"^{}\.", key.replace('.', r"\."))] = entry;
        }
        for (pattern, value) in self.harmless_foreign_options(node) {
            schema["patternProperties"][pattern] = value;
        }
        schema
    }

    /// The options of other tools that are accepted. They are patterns rather than properties, so that editors do not
    /// suggest them.
    fn harmless_foreign_options(&self, node: &str) -> Vec<(String, Value)> {
        let harmless = self.group.foreign_keys().filter(|(_, option)| option.support != Support::Refused);
        let keys_with = |support| {
            let keys = harmless.clone().filter(move |(_, option)| option.support == support);
            one_of_keys(keys.filter_map(|(key, _)| below(node, key)))
        };
        let mut patterns = Vec::new();
        for option in self.group.foreign_options {
            let value = match option.support {
                Support::Only(allowed) => values::one_of_texts(allowed),
                _ => true.into(),
            };
            patterns.extend(keys_with(option.support).map(|pattern| (pattern, value)));
        }
        let is_free = |start: &&str| !self.nodes.contains(start) && harmless.clone().all(|(key, _)| key != *start);
        let starts = harmless.clone().flat_map(|(key, _)| starts(key)).filter(is_free);
        let nested = one_of_keys(starts.filter_map(|start| below(node, start)));
        patterns.extend(nested.map(|pattern| (pattern, json!({ "type": "object" }))));
        patterns
    }
}

/// Requires `key` in any of its spellings.
pub(super) fn is_present(key: &str) -> Value {
    let nested = starts(key)
        .map(|start| json!({ "required": [start], "properties": { start: is_present(&key[start.len() + 1..]) } }));
    let flat = json!({ "type": "object", "required": [key], "properties": { key: { "not": { "type": "null" } } } });
    let spellings: Vec<_> = [flat].into_iter().chain(nested).collect();
    json!({ "type": "object", "anyOf": spellings })
}
