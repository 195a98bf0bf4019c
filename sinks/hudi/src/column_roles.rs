//! Which types a column may have as a part of the key, a partition field or the ordering column.

use anabranch_api::types;
use anabranch_client_hudi::{
    format::{
        keys::{
            self,
            time::{TimeFormat, TimeOption},
        },
        rank,
    },
    table::{definition::Definition, key_generator::KeyGenerator},
};
use arrow_schema::DataType;

use crate::{config::PARTITION_FIELDS, time_config::GENERATOR_CLASS};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Key,
    Partition,
    Ordering,
}

/// Why a column cannot have a role.
pub(crate) struct Misfit {
    pub(crate) role: Role,
    pub(crate) cause: String,
    pub(crate) hint: Option<String>,
}

/// Every role of the column that its type does not allow. `stored` is the type as the table's files have it.
pub(crate) fn misfits(name: &String, data_type: &DataType, stored: &DataType, table: &Definition) -> Vec<Misfit> {
    let partitioning = &table.partitioning;
    let type_name = types::name(data_type);
    let mut found = Vec::new();
    let mut add = |role, cause, hint| found.push(Misfit { role, cause, hint });
    if partitioning.time_fields.contains(name) {
        if !TimeFormat::can_read(stored) || matches!(data_type, DataType::Time32(_) | DataType::Time64(_)) {
            let hint = "use a timestamp, a date, a number or a string".to_owned();
            add(Role::Partition, format!("{type_name} cannot partition a table by time"), Some(hint));
        } else if let Ok(Some(format)) = partitioning.time_format()
            && let Err(cause) = format.check_type(stored)
        {
            add(Role::Partition, cause, None);
        }
    } else if partitioning.fields.contains(name) && !keys::can_partition(data_type) {
        add(Role::Partition, format!("{type_name} cannot partition a table"), Some(other_partitions(name, data_type)));
    }
    let logical = TimeOption::LogicalTimestamps;
    if table.key.contains(name) && data_type.is_nested() {
        add(Role::Key, format!("{type_name} cannot be a key"), None);
    } else if table.key.contains(name)
        && matches!(data_type, DataType::Timestamp(..))
        && partitioning.time_options.has_logical_timestamps()
    {
        let cause = format!("with `{}`, Spark would spell a timestamp in the key otherwise", logical.key());
        add(Role::Key, cause, Some(format!("leave that out, and set {}", microseconds())));
    }
    if table.ordering.as_ref() == Some(name) && !rank::can_order(data_type) {
        add(Role::Ordering, format!("{type_name} cannot order changes"), None);
    }
    found
}

/// The ways to partition by a column whose plain values cannot be folders.
fn other_partitions(name: &str, data_type: &DataType) -> String {
    if !matches!(data_type, DataType::Timestamp(..)) {
        return "use a date, a string or an integer, which the table's `computed` can make from it".into();
    }
    format!(
        "to partition by its day, give the table `computed: {{{name}_day: CAST({name} AS DATE)}}` and the sink \
         `{PARTITION_FIELDS}: {name}_day`; or, for the folders of a Spark job, give the sink `{GENERATOR_CLASS}: {}`, \
         `{}: yyyy-MM-dd`, {}",
        KeyGenerator::Timestamp.class(),
        TimeOption::OutputFormat.key(),
        microseconds(),
    )
}

/// Hudi 0.15 lacks the type `EPOCHMICROSECONDS`.
fn microseconds() -> String {
    format!("`{}: SCALAR` and `{}: MICROSECONDS`", TimeOption::Type.key(), TimeOption::Unit.key())
}
