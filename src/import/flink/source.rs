//! A table that is read.

use super::table::{Content, Table};
use crate::import::{
    database::{self, is_plain_name},
    flow::{self, Connector, name_of_files, table_name},
    remark::{Refusal, Remarks},
    settings::{Settings, items},
    sql::{Reader, Relation, Term},
};

const STARTUP: &str = "scan.startup.mode";

/// Our metadata, each with its type and Flink's keys for it.
const METADATA: [(&str, &str, &[&str]); 8] = [
    ("topic", "string", &["topic"]),
    ("partition", "int", &["partition"]),
    ("offset", "bigint", &["offset"]),
    ("timestamp", "timestamp_ltz(3)", &["timestamp"]),
    ("source.database", "string", &["source.database", "database", "database_name"]),
    ("source.schema", "string", &["source.schema", "schema_name"]),
    ("source.table", "string", &["source.table", "table", "table_name"]),
    ("source.timestamp", "timestamp_ltz(3)", &["source.timestamp", "event-timestamp", "op_ts"]),
];

/// How the rows of a source change one another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Changes {
    None,
    /// A row replaces the one with its key, and does not say what that was.
    Upserts,
    Events,
}

pub(super) struct Source {
    pub(super) connector: Connector,
    pub(super) entry: flow::Table,
    pub(super) changes: Changes,
    /// Columns that only the message's key has.
    pub(super) only_in_key: Vec<String>,
}

/// Our name for a metadata key, and its type.
fn metadata(key: &str) -> Option<(&'static str, &'static str)> {
    let key = key.strip_prefix("value.").unwrap_or(key);
    METADATA.iter().find(|(_, _, keys)| keys.contains(&key)).map(|&(ours, data_type, _)| (ours, data_type))
}

/// The table's columns as terms over those that the source gives.
pub(super) fn rows(table: &Table, reader: &Reader) -> Result<Relation, Refusal> {
    let mut given = Relation::default();
    for column in &table.columns {
        let term = Term::of_column(&column.name, &column.place);
        match &column.content {
            Content::Metadata { data_type, key, .. }
                if metadata(key).is_some_and(|(_, ours)| data_type.name().is_ok_and(|name| name != ours)) =>
            {
                given.columns.push((column.name.clone(), term.cast(&data_type.sql())));
            }
            Content::Computed(_) => {}
            _ => given.columns.push((column.name.clone(), term)),
        }
    }
    let mut rows = given.clone();
    for (index, column) in table.columns.iter().enumerate() {
        if let Content::Computed(tokens) = &column.content {
            rows.columns.insert(index, (column.name.clone(), reader.term(tokens, &given, &column.place)?));
        }
    }
    Ok(rows)
}

/// Adds a column that is read to the entry of `tables`.
pub(super) fn declare(table: &Table, name: &str, entry: &mut flow::Table) -> Result<(), Refusal> {
    let Some(column) = table.column(name) else { return Ok(()) };
    match &column.content {
        Content::Physical(data_type) => drop(entry.columns.insert(name.into(), data_type.name()?)),
        Content::Metadata { key, .. } => {
            let unknown = || column.place.refusal(format!("the metadata `{key}` is not to be had here"));
            entry.metadata.insert(name.into(), metadata(key).ok_or_else(unknown)?.0.into());
        }
        Content::Computed(_) => {}
    }
    Ok(())
}

pub(super) fn of(table: &Table, remarks: &mut Remarks) -> Result<Source, Refusal> {
    let mut options = table.options.clone();
    options.take("connector");
    let entry = flow::Table { name: table_name(&table.name), ..flow::Table::default() };
    match table.connector()? {
        "kafka" => kafka(table, options, entry, false, remarks),
        "upsert-kafka" => kafka(table, options, entry, true, remarks),
        "filesystem" => files(table, options, entry, remarks),
        "mysql-cdc" => cdc(table, options, entry, "mysql", remarks),
        "postgres-cdc" => cdc(table, options, entry, "postgres", remarks),
        other => Err(table.place.refusal(format!(
            "`{other}` is not imported as a source; `kafka`, `upsert-kafka`, `filesystem`, `mysql-cdc` and \
             `postgres-cdc` are"
        ))),
    }
}

fn changes_of(options: &Settings) -> Changes {
    let format = options.value("format").unwrap_or_default();
    let has_events = ["debezium", "canal", "maxwell"].iter().any(|start| format.starts_with(start));
    if has_events { Changes::Events } else { Changes::None }
}

fn kafka(
    table: &Table,
    mut options: Settings,
    mut entry: flow::Table,
    is_upsert: bool,
    remarks: &mut Remarks,
) -> Result<Source, Refusal> {
    let is_key_apart = options.take("value.fields-include").is_some_and(|setting| setting.is("EXCEPT_KEY"));
    let key_fields = options.take("key.fields").map_or(table.key.clone(), |setting| items(&setting.value));
    options.rename_prefix("value.", "");
    let format = options.value("format").unwrap_or_default().to_owned();
    options.rename_prefix(&format!("{format}.schema-registry."), &format!("{format}."));
    options.drop_all(&["key.json.*", "key.avro-confluent.*"], "keys are read with the values' settings", remarks);
    options.drop_all(&["sink.*"], "the table is only read", remarks);
    if !is_upsert && !is_key_apart {
        options.drop_all(&["key.format"], "the values hold every column", remarks);
    }
    if let Some(group) = options.get("properties.group.id").cloned().filter(|_| !is_upsert) {
        options.set_default(STARTUP, "group-offsets", &group.place);
    }
    if !options.has(STARTUP, "group-offsets") {
        let why = "`scan.startup.mode` says where the job starts";
        options.drop_all(&["properties.auto.offset.reset"], why, remarks);
    }
    let topics = options.value("topic").map(items).unwrap_or_default();
    entry.from = Some(if let [topic] = &topics[..] { topic.clone() } else { "*".into() });
    let changes = if is_upsert { Changes::Upserts } else { changes_of(&options) };
    if changes == Changes::None {
        remarks.ask(&table.place, flow::TOMBSTONES);
    }
    let only_in_key = if is_key_apart { key_fields } else { Vec::new() };
    Ok(Source { connector: Connector::new("kafka", options), entry, changes, only_in_key })
}

fn files(
    table: &Table,
    mut options: Settings,
    mut entry: flow::Table,
    remarks: &mut Remarks,
) -> Result<Source, Refusal> {
    if !table.partitions.is_empty() {
        return Err(table.place.refusal("the file source takes no columns from the names of folders"));
    }
    if let Some(format) = options.get("format").filter(|format| format.is("csv")) {
        return Err(format.place.refusal("Flink reads CSV without a header, and the file source needs one"));
    }
    options.rename("source.monitor-interval", "monitor-interval");
    if options.get("monitor-interval").is_none() {
        remarks.ask(&table.place, "run the job with `--once`, since Flink read these files only once");
    }
    entry.from = options.value("path").and_then(name_of_files);
    let changes = changes_of(&options);
    Ok(Source { connector: Connector::new("file", options), entry, changes, only_in_key: Vec::new() })
}

/// `kind` is our source for the connector's database.
fn cdc(
    table: &Table,
    mut options: Settings,
    mut entry: flow::Table,
    kind: &'static str,
    remarks: &mut Remarks,
) -> Result<Source, Refusal> {
    let place = &table.place;
    let database = options.require("database-name", place)?.value;
    let namespace = if kind == "postgres" { options.require("schema-name", place)?.value } else { database.clone() };
    let name = options.require("table-name", place)?.value;
    let connector = if is_plain_name(&namespace) && is_plain_name(&name) {
        entry.from = Some(format!("{namespace}.{name}"));
        database::direct(kind, &database, options, place, remarks)
    } else {
        entry.from = Some("*".into());
        database::through_debezium(&[format!(r"({namespace})\.({name})")], options, place, remarks)
    };
    Ok(Source { connector, entry, changes: Changes::Events, only_in_key: Vec::new() })
}
