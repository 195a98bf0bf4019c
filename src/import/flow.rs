//! One table's way from the old job's source to one of its sinks, in our own terms.

use std::collections::BTreeMap;

use super::{
    remark::{Place, Remarks},
    settings::Settings,
    shape::Shape,
};

pub(super) struct Flow {
    /// What the old job calls the table that it writes.
    pub(super) target: String,
    pub(super) place: Place,
    /// The settings at the top of the config.
    pub(super) job: Settings,
    pub(super) source: Connector,
    pub(super) table: Table,
    pub(super) shape: Shape,
    pub(super) sink: Connector,
    /// What the user is told if the flow is carried over.
    pub(super) remarks: Remarks,
}

#[derive(Debug, Clone)]
pub(super) struct Connector {
    /// The value of `type`.
    pub(super) kind: &'static str,
    pub(super) settings: Settings,
    /// For HBase, the columns of each family.
    pub(super) families: BTreeMap<String, Vec<String>>,
}

impl Connector {
    pub(super) fn new(kind: &'static str, settings: Settings) -> Self {
        Self { kind, settings, families: BTreeMap::new() }
    }
}

/// The part of an entry of `tables` that all sinks share.
#[derive(Debug, Clone, Default)]
pub(super) struct Table {
    pub(super) name: String,
    pub(super) from: Option<String>,
    pub(super) except: Vec<String>,
    pub(super) key: Vec<String>,
    pub(super) columns: BTreeMap<String, String>,
    pub(super) metadata: BTreeMap<String, String>,
}

/// A name that our config takes for one table.
pub(super) fn table_name(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric() && !"_-".contains(c), "_")
}

/// The name by which `from` knows the files at `path`.
pub(super) fn name_of_files(path: &str) -> Option<String> {
    let last = path.trim_end_matches('/').rsplit('/').next()?;
    let name = last.split('.').next()?;
    (!name.is_empty() && !name.contains('*')).then(|| name.to_owned())
}

/// Asked of the user where a filter meets rows that are no change events.
pub(super) const FILTER_ON_PLAIN_ROWS: &str = "the old job skipped a row that fails the filter, while here it also \
    deletes an earlier row with its key; check that no key passes the filter first and fails it later";

/// Asked of the user where a topic's rows are no change events.
pub(super) const TOMBSTONES: &str = "check that the topic has no tombstones: the old job skipped a message without a \
    value, while here it deletes the row that its key names";
