//! Tables that belong to one test.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Cluster;

/// The tables whose names start with one random prefix. Dropping it drops them.
pub(crate) struct Tables {
    cluster: Arc<Cluster>,
    prefix: String,
}

/// It need not exist.
#[derive(Clone)]
pub(crate) struct Table {
    cluster: Arc<Cluster>,
    pub(crate) name: String,
}

/// A version of a cell, or a delete marker.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Cell {
    /// In hex.
    pub(crate) row: String,
    /// As `family:qualifier`.
    pub(crate) column: String,
    /// In hex.
    pub(crate) value: String,
    pub(crate) timestamp: i64,
    /// `Put`, `DeleteColumn` or `DeleteFamily`.
    pub(crate) kind: String,
}

impl Tables {
    pub(crate) fn on(cluster: &Arc<Cluster>) -> Self {
        Self { cluster: cluster.clone(), prefix: format!("t{:016x}_", fastrand::u64(..)) }
    }

    /// `table` may be `${table}`.
    pub(crate) fn get(&self, table: &str) -> Table {
        Table { cluster: self.cluster.clone(), name: format!("{}{table}", self.prefix) }
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        if !self.cluster.is_private() {
            // A table that is left behind harms no other test.
            let _ = self.cluster.ask(&self.prefix, "discard");
        }
    }
}

impl Table {
    pub(crate) fn in_namespace(self, namespace: &str) -> Self {
        Self { name: format!("{namespace}:{}", self.name), ..self }
    }

    /// Any command of `Oracle.java`, such as `create d` or `truncate`.
    #[track_caller]
    pub(crate) fn run(&self, command: &str) -> Vec<String> {
        self.cluster.ask(&self.name, command).unwrap_or_else(|cause| panic!("`{command}` on {}: {cause}", self.name))
    }

    /// The visible cells. A table that does not exist has none.
    #[track_caller]
    pub(crate) fn cells(&self) -> Vec<Cell> {
        match self.cluster.ask(&self.name, "dump") {
            Err(cause) if cause.contains("TableNotFoundException") => Vec::new(),
            lines => lines.expect("a scan").iter().map(|line| Cell::parse(line)).collect(),
        }
    }

    /// All versions, and the delete markers.
    #[track_caller]
    pub(crate) fn raw_cells(&self) -> Vec<Cell> {
        self.run("raw").iter().map(|line| Cell::parse(line)).collect()
    }

    /// Each visible cell as `row family:qualifier value`, with the row and the value in hex.
    #[track_caller]
    pub(crate) fn lines(&self) -> Vec<String> {
        self.cells().iter().map(|cell| format!("{} {} {}", cell.row, cell.column, cell.value)).collect()
    }

    /// The rows as Flink would read them. The first of `columns` is the key, and each has a simple type.
    #[track_caller]
    pub(crate) fn rows(&self, columns: &[(&str, &str)]) -> Vec<Value> {
        let mut rows = BTreeMap::<_, Map<_, _>>::new();
        for Cell { row, column, value, .. } in self.cells() {
            let key = || Map::from_iter([(columns[0].0.to_owned(), decode(&row, columns[0].1))]);
            let cells = rows.entry(row.clone()).or_insert_with(key);
            let (_, name) = column.split_once(':').unwrap();
            if !name.is_empty() {
                let (_, data_type) = columns.iter().find(|(known, _)| *known == name).expect("a known column");
                cells.insert(name.to_owned(), decode(&value, data_type));
            }
        }
        rows.into_values().map(Value::Object).collect()
    }
}

impl Cell {
    fn parse(line: &str) -> Self {
        let [row, column, value, timestamp, kind] =
            line.split('\t').map(str::to_owned).collect::<Vec<_>>().try_into().unwrap();
        Self { row, column, value, timestamp: timestamp.parse().unwrap(), kind }
    }
}

fn decode(hex: &str, data_type: &str) -> Value {
    let bytes = unhex(hex);
    match data_type {
        "string" if bytes == b"null" => Value::Null,
        "string" => String::from_utf8(bytes).unwrap().into(),
        _ if bytes.is_empty() => Value::Null,
        "boolean" => (bytes == [0xff]).into(),
        "int" => i32::from_be_bytes(bytes.try_into().unwrap()).into(),
        "bigint" => i64::from_be_bytes(bytes.try_into().unwrap()).into(),
        "double" => f64::from_be_bytes(bytes.try_into().unwrap()).into(),
        other => panic!("no decoder for {other}"),
    }
}

pub(crate) fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}
