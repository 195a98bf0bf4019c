//! The checked settings of one table.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anabranch_api::{
    ByteSize, CheckpointFile, Code, Location, Problem, SinkContext, SourceKind, TableSpec, parse_value, types,
};
use anabranch_client_hbase::{Gateway, TableName, Timeouts};
use arrow_schema::DataType;
use bytes::Bytes;

use crate::{
    HBaseConfig, HBaseWriteOptions,
    access::{Access, QUORUM},
    config::{DEFAULT_NULL_LITERAL, DeleteScope},
    format::{
        Format, cells,
        layout::{Layout, Mapping},
    },
    sizing,
};

const SPLIT_KEYS: &str = "split-keys";
pub(crate) const MAX_CELL_SIZE: &str = "properties.hbase.client.keyvalue.maxsize";

pub(crate) struct Settings {
    pub(crate) name: TableName,
    pub(crate) access: Access,
    pub(crate) timeouts: Timeouts,
    pub(crate) table: Arc<TableSpec>,
    pub(crate) source_kind: SourceKind,
    pub(crate) state: Location,
    pub(crate) checkpoint: CheckpointFile,
    pub(crate) mapping: Mapping,
    /// The format as the config states it. An existing table may escape values although this format does not.
    pub(crate) format: Format,
    pub(crate) lookalikes: Lookalikes,
    pub(crate) options: HBaseWriteOptions,
    pub(crate) commit_interval: Duration,
    pub(crate) ignore_nulls: bool,
    pub(crate) cell_ttl: Option<Duration>,
    pub(crate) delete_scope: Option<DeleteScope>,
    pub(crate) create_table: bool,
    split_keys: Vec<String>,
    pub(crate) max_cell_bytes: usize,
    /// The limit, with the name of the parameter that sets it.
    pub(crate) max_row_bytes: (usize, &'static str),
    pub(crate) deleted_values_bytes: u64,
}

/// What the config says of the values that have the bytes of null.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lookalikes {
    Escape,
    /// They may read as null.
    Accept,
    /// The config has Flink's options. They may read as null, unless the table already escapes them.
    AsFlink,
    /// A new table escapes them. One that does not stops at the first.
    Unstated,
}

impl Settings {
    pub(crate) fn check(config: HBaseConfig, job: &SinkContext<'_>, problems: &mut Vec<Problem>) -> Option<Self> {
        let invalid = |key, message| Problem::error(key, message).with_code(Code::InvalidValue);
        let name = config.table_name.parse().map_err(|message| problems.push(invalid("table-name", message))).ok();
        let access = Access::check(&config, problems);
        let checkpoint = job.checkpoint_file(problems);
        let mapping = check_mapping(&config, job.table, problems);
        if job.table.key.is_empty() && !job.key_is_pending {
            let message = "an HBase table needs a `key`, which becomes the row key; a table without one can be written \
                           with `write-as: changelog`";
            problems.push(Problem::error("key", message).with_code(Code::MissingKey).in_table(&job.table.name));
        }
        check_splitting(&config, problems);
        problems.extend(sizing::contradictions(&config));

        let size = |bytes: u64| usize::try_from(bytes).ok().filter(|&bytes| bytes > 0).unwrap_or(usize::MAX);
        let frame = access.as_ref().and_then(Access::gateway).and_then(Gateway::max_mutation_bytes);
        // Java's client takes any number below 1 for no limit.
        let is_off = config.max_cell_size.parse::<i64>().is_ok_and(|bytes| bytes < 0);
        let max_cell_size = if is_off { Ok(ByteSize(0)) } else { config.max_cell_size.parse() };
        let max_cell_size = max_cell_size.map_err(|message| problems.push(invalid(MAX_CELL_SIZE, message))).ok();
        let by_record = (size(config.max_record_size.0), "sink.max-record-size");
        let lookalikes = match config.escape_lookalikes {
            Some(true) => Lookalikes::Escape,
            Some(false) => Lookalikes::Accept,
            None if config.connector.is_some() || config.null_literal.is_some() => Lookalikes::AsFlink,
            None => Lookalikes::Unstated,
        };
        let settings = Self {
            name: name?,
            access: access?,
            timeouts: Timeouts { call: config.rpc_timeout.0, operation: config.operation_timeout.0 },
            table: job.table.clone(),
            source_kind: job.source_kind,
            state: job.state?.clone(),
            checkpoint: checkpoint?,
            mapping,
            options: config.write_options(),
            format: Format {
                encoding: config.encoding,
                null_literal: config.null_literal.unwrap_or_else(|| DEFAULT_NULL_LITERAL.into()),
                salt_buckets: config.salt_buckets,
                escapes: lookalikes == Lookalikes::Escape,
            },
            lookalikes,
            commit_interval: config.commit_interval.0,
            ignore_nulls: config.ignore_nulls,
            cell_ttl: config.cell_ttl.map(|ttl| ttl.0),
            delete_scope: config.delete_scope,
            create_table: config.create_table,
            split_keys: config.split_keys.0,
            max_cell_bytes: size(max_cell_size?.0),
            max_row_bytes: frame.map_or(by_record, |frame| by_record.min((frame, "thrift.max-frame-size"))),
            deleted_values_bytes: config.deleted_values_size.0,
        };
        if !job.key_is_pending {
            let unmapped = Layout::default().with_declared(&settings.table, &settings.mapping).err();
            problems.extend(unmapped.map(|why| Problem::error("", why)));
            let first_key = job.table.key.first().and_then(|name| job.table.columns.get(name));
            let bad_split = first_key.and_then(|data_type| settings.split_keys(Some(data_type)).err());
            problems.extend(bad_split.map(|message| invalid(SPLIT_KEYS, message)));
        }
        Some(settings)
    }

    /// The row keys at which a new table is split, given the type of the first key column.
    pub(crate) fn split_keys(&self, key_type: Option<&DataType>) -> Result<Vec<Bytes>, String> {
        if let (Some(buckets), None) = (self.format.salt_buckets, self.access.gateway()) {
            return Ok((1..buckets).map(|bucket| Bytes::from(vec![bucket as u8])).collect());
        }
        let encode = |text: &String| {
            let data_type = key_type.ok_or("`split-keys` needs the type of the first key column under `columns`")?;
            let mut key = Vec::new();
            if let Some(value) = parse_value(text, data_type) {
                cells::encoder(&value, self.format.encoding)(0, &mut key);
            }
            let refusal =
                || format!("the split key `{text}` is not a value of the key's type, {}", types::name(data_type));
            Some(Bytes::from(key)).filter(|key| !key.is_empty()).ok_or_else(refusal)
        };
        let mut keys = self.split_keys.iter().map(encode).collect::<Result<Vec<_>, String>>()?;
        keys.sort();
        keys.dedup();
        Ok(keys)
    }
}

fn check_mapping(config: &HBaseConfig, table: &TableSpec, problems: &mut Vec<Problem>) -> Mapping {
    let mut listed = BTreeMap::new();
    let mut report = |key: &str, message: String| problems.push(Problem::error(key, message));
    if let Some(message) = config.family.as_deref().and_then(Mapping::fault_of_family) {
        report("family", message);
    }
    for (family, columns) in &config.families {
        let key = format!("families.{family}");
        Mapping::fault_of_family(family).into_iter().for_each(|message| report(&key, message));
        for column in &columns.0 {
            if table.key.contains(column) {
                report(&key, format!("`{column}` is in the row key, and not also a cell"));
            } else if let Some(other) = listed.insert(column.clone(), family.clone()) {
                report(&key, format!("`{column}` is also listed under `{other}`"));
            }
        }
    }
    Mapping { others: config.family.clone(), listed }
}

fn check_splitting(config: &HBaseConfig, problems: &mut Vec<Problem>) {
    let has_split_keys = !config.split_keys.0.is_empty();
    let is_thrift = config.thrift_address.is_some();
    let no_splitting = "a Thrift gateway cannot create a table with several regions";
    if has_split_keys && is_thrift {
        problems
            .push(Problem::error(SPLIT_KEYS, format!("{no_splitting}; create it in HBase's shell, or use `{QUORUM}`")));
    } else if has_split_keys && config.salt_buckets.is_some() {
        problems.push(Problem::error(SPLIT_KEYS, "a salted table is split at its buckets, so leave this out"));
    }
    if is_thrift && config.create_table && config.salt_buckets.is_some() {
        problems.push(Problem::warning("salt-buckets", format!("{no_splitting}, so all buckets start in one")));
    }
}
