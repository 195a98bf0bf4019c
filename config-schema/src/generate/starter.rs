//! A short config to start from, made of the required parameters and their examples.

use super::{
    reference::{first_sentence, wrap},
    yaml_value,
};
use crate::{
    Catalog, Group, Parameter,
    catalog::{SINKS, SOURCE, TABLES, TYPE},
};

/// The table that the connectors' examples are about.
const EXAMPLE_TABLE: &str = "orders";

const ALL_TABLES: &str = "  # Every table, with its key and its types from the source.\n  \"*\": {}\n";

/// Each sink is named after its type. `extra_keys` are the optional parameters that a first job should have.
pub fn starter_config(
    catalog: &Catalog,
    source: &Group,
    sinks: &[&Group],
    extra_keys: &[&str],
    takes_all_tables: bool,
) -> String {
    let section = |group: &Group, indent: &str| -> String {
        let is_wanted = |parameter: &&Parameter| parameter.required || extra_keys.contains(&parameter.key.as_str());
        group.parameters.iter().filter(is_wanted).map(|parameter| entry(group, parameter, indent)).collect()
    };
    let sinks: String = sinks.iter().map(|sink| format!("  {}:\n{}", sink.name, section(sink, "    "))).collect();
    let job = section(&catalog.job, "");
    let source = section(source, "  ");
    let tables = match takes_all_tables {
        true => ALL_TABLES.to_owned(),
        false => format!("  {EXAMPLE_TABLE}:\n{}", section(&catalog.table, "    ")),
    };
    format!("{job}\n{SOURCE}:\n{source}\n{TABLES}:\n{tables}\n{SINKS}:\n{sinks}")
}

fn entry(group: &Group, parameter: &Parameter, indent: &str) -> String {
    let description = if parameter.key == TYPE { &group.description } else { &parameter.description };
    let mut comment = first_sentence(description).0.to_owned();
    if parameter.kind.choices().len() > 1 {
        comment = format!("{}: {}.", comment.trim_end_matches('.'), parameter.kind.expectation());
    }
    let value = yaml_value(&parameter.kind.display(&parameter.stand_in()));
    format!("{}{indent}{}: {value}\n", wrap(&comment, &format!("{indent}# ")), parameter.key)
}
