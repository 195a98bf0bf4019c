//! A table that is written.

use std::collections::BTreeMap;

use super::table::{Content, Table, Type};
use crate::import::{
    flow::Connector,
    hudi,
    remark::{Refusal, Remarks},
    settings::{Settings, items},
    sql::Term,
};

/// Our names, each with those in the releases of Flink's Kudu connector.
const KUDU_NAMES: [(&str, &[&str]); 9] = [
    ("masters", &["kudu.masters"]),
    ("table-name", &["kudu.table"]),
    ("hash-columns", &["kudu.hash-columns"]),
    ("hash-buckets", &["kudu.hash-partition-nums", "hash-partition-nums"]),
    ("replicas", &["kudu.replicas"]),
    ("writer.flushMode", &["sink.flush-mode"]),
    ("writer.maxBufferSize", &["kudu.max-buffer-size", "sink.max-buffer-size"]),
    ("writer.flushInterval", &["kudu.flush-interval", "sink.flush-interval"]),
    ("writer.operationTimeout", &["kudu.operation-timeout", "operation-timeout"]),
];

/// A column of the sink, and the value that it gets.
pub(super) struct Output {
    pub(super) name: String,
    pub(super) data_type: Type,
    pub(super) term: Term,
}

pub(super) struct Sink {
    pub(super) connector: Connector,
    pub(super) outputs: Vec<Output>,
    /// By the names of `outputs`.
    pub(super) key: Vec<String>,
}

/// `outputs` are the table's physical columns, and `source` is the table that they come from.
pub(super) fn of(table: &Table, outputs: Vec<Output>, source: &Table, remarks: &mut Remarks) -> Result<Sink, Refusal> {
    match table.connector()? {
        "hudi" => hudi(table, outputs, remarks),
        "kudu" => Ok(kudu(table, outputs, remarks)),
        hbase_version if hbase_version.starts_with("hbase") => hbase(table, outputs, source),
        other => Err(table.place.refusal(format!("`{other}` is no sink here; `hudi`, `hbase-*` and `kudu` are"))),
    }
}

fn hudi(table: &Table, outputs: Vec<Output>, remarks: &mut Remarks) -> Result<Sink, Refusal> {
    let place = &table.place;
    let mut options = table.options.clone();
    options.take("connector");
    hudi::use_our_names(&mut options);
    options.set_default(hudi::TABLE_NAME, &table.name, place);
    let has_column = |name: &str| outputs.iter().any(|output| output.name == name);
    // Hudi's Flink writer takes these two columns by their names, unless it is told of others.
    if has_column("uuid") {
        options.set_default(hudi::RECORD_KEY, "uuid", place);
    }
    if has_column("ts") {
        options.set_default(hudi::ORDERING, "ts", place);
    }
    let key = key_of(table, &mut options, &[hudi::RECORD_KEY]);
    if !table.partitions.is_empty() {
        options.set(hudi::PARTITION, table.partitions.join(","), place);
    }
    if let [partition] = &options.value(hudi::PARTITION).map(items).unwrap_or_default()[..]
        && let Some(output) = outputs.iter().find(|output| output.name == *partition)
    {
        let data_type = output.data_type.name()?;
        if data_type.starts_with("timestamp") {
            let reason =
                "Flink makes folders for the hours of a timestamp; partition by a column that `DATE_FORMAT` fills";
            return Err(place.refusal(reason));
        } else if data_type == "date" {
            remarks.ask(place, "a day's folder is `2025-03-01` here, so write to a new table if Flink's is `20250301`");
        }
    }
    hudi::adapt(&mut options, &hudi::FLINK, place, remarks);
    Ok(Sink { connector: Connector::new("hudi", options), outputs, key })
}

fn kudu(table: &Table, outputs: Vec<Output>, remarks: &mut Remarks) -> Sink {
    let mut options = table.options.clone();
    options.take("connector");
    for (ours, others) in KUDU_NAMES {
        others.iter().for_each(|other| options.rename(other, ours));
    }
    options.set_default("table-name", &table.name, &table.place);
    let key = key_of(table, &mut options, &["kudu.primary-key-columns", "primary-key-columns"]);
    let why = "rows are upserted, and a row to delete need not exist";
    options.drop_all(&["*.ignore-not-found", "*.ignore-duplicate"], why, remarks);
    options.drop_all(&["scan.*", "lookup.*", "kudu.scan.*", "kudu.lookup.*"], "the table is only written", remarks);
    if let Some(hash) = options.get("hash-columns").cloned() {
        options.set("create-table", "true", &hash.place);
    }
    Sink { connector: Connector::new("kudu", options), outputs, key }
}

/// The primary key, or else what one of these options lists.
fn key_of(table: &Table, options: &mut Settings, keys: &[&str]) -> Vec<String> {
    let listed = options.take_all(|setting| keys.contains(&&*setting.key));
    let listed = listed.iter().next().map(|setting| items(&setting.value));
    listed.filter(|_| table.key.is_empty()).unwrap_or_else(|| table.key.clone())
}

/// Each `ROW` is a family, and its fields become columns. The one other column is the row key.
fn hbase(table: &Table, columns: Vec<Output>, source: &Table) -> Result<Sink, Refusal> {
    let mut outputs = Vec::new();
    let mut families = BTreeMap::new();
    let mut row_keys = Vec::new();
    for column in columns {
        let Some(fields) = column.data_type.fields()? else {
            row_keys.push(column);
            continue;
        };
        let values = values_of_row(&column.term, source)?.filter(|values| values.len() == fields.len());
        let mismatch = || column.term.place.refusal(format!("expected a `ROW` with each field of `{}`", column.name));
        families.insert(column.name.clone(), fields.iter().map(|(name, _)| name.clone()).collect());
        let cells = fields.into_iter().zip(values.ok_or_else(mismatch)?);
        outputs.extend(cells.map(|((name, data_type), term)| Output { name, data_type, term }));
    }
    let Ok([mut row_key]) = <[Output; 1]>::try_from(row_keys) else {
        return Err(table.place.refusal("expected one column that is no `ROW`, as the row key"));
    };
    // HBase does not store the row key's name, so it takes the one that needs the fewest settings.
    let is_taken = |name: &str| outputs.iter().any(|output| output.name == name);
    if let Some(column) = row_key.term.column().filter(|column| !is_taken(column)) {
        row_key.name = column.into();
    }
    while is_taken(&row_key.name) {
        row_key.name += "_key";
    }
    let key = vec![row_key.name.clone()];
    outputs.insert(0, row_key);
    Ok(Sink { connector: Connector { kind: "hbase", settings: table.options.clone(), families }, outputs, key })
}

/// The values in `ROW(...)`, or the fields of a source's column that is a row.
fn values_of_row(term: &Term, source: &Table) -> Result<Option<Vec<Term>>, Refusal> {
    match term.column().and_then(|name| source.column(name)).map(|column| &column.content) {
        Some(Content::Physical(data_type)) => {
            Ok(data_type.fields()?.map(|fields| fields.iter().map(|(name, _)| term.field(name)).collect()))
        }
        _ => Ok(term.row().map(<[Term]>::to_vec)),
    }
}
