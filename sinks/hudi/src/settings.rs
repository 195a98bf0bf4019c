//! The config of one table, checked.

use std::{sync::Arc, time::Duration};

use anabranch_api::{CommitPolicy, Location, MergeRule, Problem, SinkContext, SourceKind, TableSpec, types};
use anabranch_client_hudi::{
    format::{column_names, schema},
    options::{Retention, TableOptions, TableType},
    services::trigger::Trigger,
    table::definition::Definition,
};
use anabranch_storage::HdfsLogin;

use crate::{
    aliases::{agreed, split_names},
    column_roles::{self, Misfit, Role},
    config::{
        BUCKETS, CompactionMode, Concurrency, Duplicates, HudiConfig, IndexType, KeyScope, ORDERING, Operation,
        PARTITION_FIELDS, TriggerStrategy, WriteMode,
    },
    names::{NAMING, fit},
    sync_config::SyncSettings,
    time_config::PartitionSettings,
};

const DEFAULT_DELTA_SECONDS: u32 = 3600;

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) config: HudiConfig,
    pub(crate) location: Location,
    pub(crate) copy_from: Option<Location>,
    pub(crate) table: Arc<TableSpec>,
    pub(crate) partitions: PartitionSettings,
    pub(crate) hash_fields: Option<Vec<String>>,
    pub(crate) lease_term: anabranch_api::LeaseTerm,
    pub(crate) action: Action,
    pub(crate) replaces: Option<Replaces>,
    /// The `partition` setting, as pairs of column and value.
    pub(crate) partition_values: Vec<(String, String)>,
    pub(crate) trigger: Trigger,
    pub(crate) spark_arguments: Vec<String>,
    pub(crate) sync: Option<SyncSettings>,
}

/// What the writer does with each row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Upsert,
    /// A row whose key exists is refused or dropped, as `hoodie.insert.dup.policy` says.
    InsertIfAbsent,
    /// Rows are added without a look-up, so keys may repeat.
    Append,
    Delete,
    /// A row only names a partition that is to be deleted.
    NamePartition,
}

/// The partitions whose stored rows a load replaces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Replaces {
    PartitionsInInput,
    /// Those that match `partition_values`, which is all of them if there are none.
    MatchingPartitions,
}

impl Settings {
    pub(crate) fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            interval: Some(self.config.commit_interval.0).filter(|interval| !interval.is_zero()),
            rows: Some(self.config.commit_rows).filter(|&rows| rows > 0),
            all_or_nothing: self.replaces.is_some() || self.config.operation == Some(Operation::BulkInsert),
            is_atomic: true,
        }
    }

    pub(crate) fn retention(&self) -> Retention {
        let HudiConfig { commits_retained, keep_min, keep_max, .. } = self.config;
        Retention { commits_retained, keep_min, keep_max }
    }

    pub(crate) fn table_options(&self) -> TableOptions {
        let config = &self.config;
        TableOptions {
            name: config.table_name.as_ref().unwrap_or(&self.table.name).clone(),
            database: config.database.clone(),
            table_type: config.table_type,
            version: config.version,
            key: self.table.key.clone(),
            key_per_partition: config.key_scope == Some(KeyScope::Partition),
            may_repeat_keys: self.action == Action::Append,
            partition_fields: self.partitions.fields.clone().unwrap_or_default(),
            key_generator: self.partitions.generator,
            time_fields: self.partitions.time_fields.clone(),
            time_options: self.partitions.time_options.clone(),
            hive_style: config.hive_style,
            url_encode: config.url_encode,
            ordering: config.ordering.clone(),
            has_buckets: config.index_type.map(|index| index == IndexType::Bucket),
            bucket_count: config.buckets,
            hash_fields: self.hash_fields.clone(),
            bucket_hash: config.bucket_hash,
        }
    }

    pub(crate) fn is_concurrent(&self) -> bool {
        self.config.concurrency == Concurrency::NonBlockingConcurrencyControl
    }

    /// What this table lacks for concurrent writers, if the config asks for them. In any other kind of table a writer
    /// may need a new base file, which would hide the logs of the others.
    pub(crate) fn lack_for_concurrency(&self, table: &Definition) -> Option<&'static str> {
        let needs = [
            (table.version == 9, "`hoodie.write.table.version: 9`"),
            (table.table_type == TableType::MergeOnRead, "`table.type: MERGE_ON_READ`"),
            (table.buckets.is_some(), "`index.type: BUCKET`"),
            (table.ordering.is_none(), "a table without an ordering column"),
            (self.action == Action::Upsert && self.replaces.is_none(), "plain upserts"),
        ];
        needs.into_iter().find_map(|(is_met, need)| (self.is_concurrent() && !is_met).then_some(need))
    }

    pub(crate) fn replaces_whole_table(&self) -> bool {
        self.replaces == Some(Replaces::MatchingPartitions) && self.partition_values.is_empty()
    }

    pub(crate) fn merge_rule(&self, table: &Definition) -> MergeRule {
        let replaces_some_partitions = self.replaces.is_some() && !self.replaces_whole_table();
        match self.action {
            Action::Upsert if table.key_per_partition => MergeRule::LastInPartition,
            _ if table.key_per_partition || replaces_some_partitions => MergeRule::Other,
            Action::Upsert => table.ordering.clone().map_or(MergeRule::Last, MergeRule::HighestOf),
            Action::InsertIfAbsent | Action::Append => MergeRule::First,
            Action::Delete | Action::NamePartition => MergeRule::Other,
        }
    }

    /// Hudi's name for what a commit does.
    pub(crate) fn operation_type(&self) -> &'static str {
        match (self.action, self.replaces) {
            (Action::NamePartition, _) => "DELETE_PARTITION",
            _ if self.replaces_whole_table() => "INSERT_OVERWRITE_TABLE",
            (_, Some(_)) => "INSERT_OVERWRITE",
            _ if self.config.operation == Some(Operation::BulkInsert) => "BULK_INSERT",
            (Action::InsertIfAbsent | Action::Append, _) => "INSERT",
            (Action::Delete, _) => "DELETE",
            (Action::Upsert, _) => "UPSERT",
        }
    }

    pub(crate) fn check(mut config: HudiConfig, job: &SinkContext<'_>, problems: &mut Vec<Problem>) -> Option<Self> {
        config.ordering = config.ordering.as_deref().map(fitted);
        let fitted_names = |list| split_names(list).iter().map(|name| fitted(name)).collect();
        let location = Location::parse(&config.path).map_err(|why| problems.push(Problem::error("path", why))).ok();
        let (action, replaces) = check_operation(&config, job.source_kind, problems);
        let partition_values = config.partition.as_deref().map(|text| check_partition(text, problems));
        let spark_arguments =
            spark_arguments(&config).map_err(|why| problems.push(Problem::error("spark.parameters", why)));
        let location = location?.with_login(&config.login, problems);
        let table_name = config.table_name.as_ref().unwrap_or(&job.table.name);
        let sync = config.sync.check(config.database.as_deref(), table_name, location.credentials().as_ref(), problems);
        problems.extend(location.unused_login("path").filter(|_| sync.is_none()));
        let copy_from = config.copy_from.as_ref().and_then(|path| match Location::parse(path) {
            // The login's problems have been reported for `path`.
            Ok(original) => Some(original.with_login(&config.login, &mut Vec::new())),
            Err(why) => {
                problems.push(Problem::error("copy-from", why));
                None
            }
        });
        let settings = Self {
            location,
            copy_from,
            sync,
            table: Arc::new(NAMING.fit_table(job.table)),
            lease_term: job.lease_term,
            partitions: config.time.check(config.partition_fields.as_ref().map(split_names), problems),
            hash_fields: config.hash_fields.as_ref().map(fitted_names),
            partition_values: partition_values.unwrap_or_default(),
            trigger: check_trigger(&config, problems),
            spark_arguments: spark_arguments.unwrap_or_default(),
            action,
            replaces,
            config,
        };
        settings.check_columns(job.key_is_pending, problems);
        settings.check_types(problems);
        settings.check_table(problems);
        Some(settings)
    }

    fn check_columns(&self, key_is_pending: bool, problems: &mut Vec<Problem>) {
        let Self { config, table, .. } = self;
        let partition_fields = self.partitions.fields.as_deref().unwrap_or_default();
        if table.key.is_empty() && !key_is_pending && self.action != Action::NamePartition {
            problems.push(
                Problem::error(
                    "key",
                    "a Hudi table needs a key; a table without one can be written with `write-as: changelog`",
                )
                .in_table(&table.name),
            );
        }
        if let Some(name) = config.ordering.as_ref().filter(|name| table.lacks_in_deletes(name)) {
            let message =
                format!("a changelog's deletes may have no `{name}`, and its rows never compete; leave it unset");
            problems.push(Problem::error("hoodie.datasource.write.precombine.field", message));
        }
        if let Some(Err(why)) = config.write_time_field.as_deref().map(column_names::check) {
            problems.push(Problem::error("write-time-field", why));
        }

        for (index, name) in partition_fields.iter().enumerate() {
            if partition_fields[..index].contains(name) {
                problems.push(Problem::error(PARTITION_FIELDS, format!("lists `{name}` twice")));
            }
        }
        if let Some(name) = &config.write_time_field
            && table.key.iter().chain(partition_fields).chain(table.columns.keys()).any(|other| other == name)
        {
            problems.push(Problem::error("write-time-field", format!("`{name}` is a column of the source")));
        }
        if let Some(stray) = self.hash_fields.iter().flatten().find(|name| !key_is_pending && !table.key.contains(name))
        {
            problems.push(Problem::error("hoodie.bucket.index.hash.field", format!("`{stray}` is not in the key")));
        }
        if let Some(fields) = &self.partitions.fields
            && let Some((stray, _)) = self.partition_values.iter().find(|(name, _)| !fields.contains(name))
        {
            problems.push(Problem::error("partition", format!("`{stray}` is not a partition column")));
        }
        let refusal = self.time_in_partition_values(&self.partitions.time_fields);
        problems.extend(refusal.map(|why| Problem::error("partition", why)));
    }

    /// Why `partition` does not go with these time fields. It gives a column one value, and such a partition has many.
    pub(crate) fn time_in_partition_values(&self, time_fields: &[String]) -> Option<String> {
        let (name, _) = self.partition_values.iter().find(|(name, _)| time_fields.contains(name))?;
        Some(format!(
            "`{name}` partitions by time, so it has no one value; leave it out, and the input's times choose the partitions"
        ))
    }

    /// Reports all that the known types of the columns rule out.
    fn check_types(&self, problems: &mut Vec<Problem>) {
        let table = &self.table;
        let definition = Definition::for_new_table(&self.table_options());
        for (name, data_type) in &table.columns {
            let refusal = schema::check_column(name, data_type).err();
            problems.extend(refusal.map(|why| Problem::error(format!("columns.{name}"), why).in_table(&table.name)));
            let stored = schema::stored_type(data_type);
            for Misfit { role, cause, hint } in column_roles::misfits(name, data_type, &stored, &definition) {
                let message =
                    format!("column `{name}`: {cause}{}", hint.map_or(String::new(), |hint| format!("; {hint}")));
                problems.push(match role {
                    // In the words of the table's own check, so that a declared type is reported once.
                    Role::Key if data_type.is_nested() => {
                        let message = format!("`{name}` is {}, which cannot be a key", types::name(data_type));
                        Problem::error("key", message).in_table(&table.name)
                    }
                    Role::Key => Problem::error("key", message).in_table(&table.name),
                    Role::Partition => Problem::error(PARTITION_FIELDS, message),
                    Role::Ordering => Problem::error(ORDERING, message),
                });
            }
        }
    }

    fn check_table(&self, problems: &mut Vec<Problem>) {
        let config = &self.config;
        let lack = self.lack_for_concurrency(&Definition::for_new_table(&self.table_options()));
        problems.extend(lack.map(|lack| Problem::error("hoodie.write.concurrency.mode", format!("needs {lack}"))));
        if config.version == Some(7) {
            problems.push(Problem::error("hoodie.write.table.version", "the versions are 6, 8 and 9"));
        }
        for (key, name) in [("hoodie.table.name", &config.table_name), ("hoodie.database.name", &config.database)] {
            if name.as_ref().is_some_and(|name| name.trim().is_empty()) {
                problems.push(Problem::error(key, "cannot be empty"));
            }
        }
        if config.index_type.is_some_and(|index| index != IndexType::Bucket) && config.buckets.is_some() {
            let message = "has no effect unless `index.type` is `BUCKET`";
            problems.push(Problem::warning(BUCKETS, message));
        }
        if config.keep_min <= config.commits_retained {
            let message = format!("must be above `hoodie.cleaner.commits.retained`, {}", config.commits_retained);
            problems.push(Problem::error("hoodie.keep.min.commits", message));
        }
        if config.keep_max <= config.keep_min {
            let message = format!("must be above `hoodie.keep.min.commits`, {}", config.keep_min);
            problems.push(Problem::error("hoodie.keep.max.commits", message));
        }
        if config.table_type == Some(TableType::CopyOnWrite) && config.compaction_mode == CompactionMode::Synchronous {
            problems.push(Problem::warning("compaction.mode", "has no effect: copy-on-write needs no compaction"));
        }
        if config.commit_interval.0.is_zero() && config.commit_rows == 0 {
            let message = "with `commit-rows` off too, nothing is committed until the run ends";
            problems.push(Problem::warning("commit-interval", message));
        }
    }
}

/// A setting may give a column's name as the source has it.
fn fitted(name: &str) -> String {
    fit(name).into_owned()
}

fn check_operation(config: &HudiConfig, source: SourceKind, problems: &mut Vec<Problem>) -> (Action, Option<Replaces>) {
    let insert = if config.duplicates == Duplicates::None { Action::Append } else { Action::InsertIfAbsent };
    let usual = if source == SourceKind::BatchLoad { insert } else { Action::Upsert };
    let partitions =
        if config.partition.is_some() { Replaces::MatchingPartitions } else { Replaces::PartitionsInInput };
    let (action, by_operation) = match config.operation {
        None => (usual, None),
        Some(Operation::Upsert) => (Action::Upsert, None),
        Some(Operation::Insert) => (insert, None),
        Some(Operation::BulkInsert) => (Action::Append, None),
        Some(Operation::Delete) => (Action::Delete, None),
        Some(Operation::DeletePartitions) => (Action::NamePartition, Some(partitions)),
        Some(Operation::InsertOverwrite) => (usual, Some(partitions)),
        Some(Operation::InsertOverwriteTable) => (usual, Some(Replaces::MatchingPartitions)),
    };
    let by_mode = match config.write_mode {
        WriteMode::Load => None,
        WriteMode::TruncateLoad => Some(Replaces::MatchingPartitions),
        WriteMode::InsertOverwrite => Some(partitions),
    };
    if by_mode.is_some() && matches!(action, Action::Delete | Action::NamePartition) {
        problems.push(Problem::error("write-mode", "an operation that deletes goes only with `LOAD`"));
    }
    let replaces = [by_operation, by_mode].into_iter().flatten().max_by_key(|&r| r == Replaces::MatchingPartitions);
    if config.partition.is_some() && (replaces.is_none() || config.operation == Some(Operation::InsertOverwriteTable)) {
        let message = "applies only to `TRUNCATE+LOAD`, `INSERT_OVERWRITE`, `insert_overwrite` and `delete_partitions`";
        problems.push(Problem::error("partition", message));
    }
    (action, replaces)
}

fn check_partition(text: &str, problems: &mut Vec<Problem>) -> Vec<(String, String)> {
    let mut values: Vec<(String, String)> = Vec::new();
    for pair in text.split(',') {
        match pair.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
            Some((name, value)) if !name.is_empty() && !value.is_empty() && values.iter().all(|(n, _)| n != name) => {
                values.push((fitted(name), value.to_owned()));
            }
            _ => {
                problems.push(Problem::error("partition", "write each column once, as in `year=2020,location=sun`"));
                break;
            }
        }
    }
    values
}

fn check_trigger(config: &HudiConfig, problems: &mut Vec<Problem>) -> Trigger {
    let seconds = [
        ("compaction.delta_seconds", config.delta_seconds),
        ("hoodie.compact.inline.max.delta.seconds", config.spark_delta_seconds),
    ];
    let strategy = [
        ("compaction.trigger.strategy", config.trigger_strategy),
        ("hoodie.compact.inline.trigger.strategy", config.spark_trigger_strategy),
    ];
    let seconds = agreed(seconds, problems);
    let strategy = agreed(strategy, problems);
    let strategy = match strategy {
        Some((_, strategy)) => strategy,
        None if config.delta_commits == 0 && seconds.is_none() => TriggerStrategy::NumCommits,
        None => TriggerStrategy::NumOrTime,
    };
    if let Some((key, _)) = seconds.filter(|_| strategy == TriggerStrategy::NumCommits) {
        problems.push(Problem::warning(key, "has no effect with the trigger strategy `num_commits`"));
    }
    let age = Duration::from_secs(seconds.map_or(DEFAULT_DELTA_SECONDS, |(_, seconds)| seconds).into());
    let counts = config.delta_commits > 0 && strategy != TriggerStrategy::TimeElapsed;
    Trigger {
        commits: counts.then_some(config.delta_commits as usize),
        age: (strategy != TriggerStrategy::NumCommits).then_some(age),
        needs_both: strategy == TriggerStrategy::NumAndTime,
    }
}

/// The options of `spark-submit`. The error is a sentence about `spark.parameters`.
fn spark_arguments(config: &HudiConfig) -> Result<Vec<String>, String> {
    // A comma also separates the items of a value, as in `--jars=a.jar,b.jar`.
    let mut entries: Vec<String> = Vec::new();
    for piece in
        config.spark_parameters.iter().flat_map(|text| text.split(',')).map(str::trim).filter(|p| !p.is_empty())
    {
        match entries.last_mut() {
            Some(last) if !piece.contains('=') && !piece.starts_with("--") => *last = format!("{last},{piece}"),
            _ => entries.push(piece.to_owned()),
        }
    }
    let mut arguments = vec!["--queue".to_owned(), config.spark_queue.clone()];
    for entry in &entries {
        let entry = entry
            .strip_prefix("--conf")
            .filter(|rest| rest.starts_with([' ', '=']))
            .map_or(&entry[..], |rest| rest[1..].trim());
        match entry.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
            Some((name, value)) if name.len() > 2 && name.starts_with("--") => {
                arguments.extend([name, value].map(str::to_owned))
            }
            Some((name, value)) if name.contains('.') => {
                arguments.extend(["--conf".to_owned(), format!("{name}={value}")])
            }
            _ => return Err("write each as `--name=value` or `spark.name=value`, separated by commas".into()),
        }
    }
    arguments
        .extend(config.spark_conf.iter().flat_map(|(name, value)| ["--conf".to_owned(), format!("{name}={value}")]));
    Ok(arguments)
}
