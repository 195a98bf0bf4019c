//! Every parameter that a config may have: those of the job, of a table, and of each connector.

use std::sync::LazyLock;

use anabranch_api::TableConfig;
use anabranch_config_schema::{Catalog, Group};

use super::{
    job::JobConfig,
    kudu_job::{KuduJobConfig, SHARED_KEYS},
};
use crate::connectors;

pub(crate) static CATALOG: LazyLock<Catalog> = LazyLock::new(|| Catalog {
    job: Group::of::<JobConfig>("job"),
    flat_job: Some(Group::of::<KuduJobConfig>("kudu-job").titled("Kudu job").with_some_of::<JobConfig>(SHARED_KEYS)),
    table: Group::of::<TableConfig>("table"),
    sources: connectors::all().sources.iter().map(|source| (source.group)()).collect(),
    sinks: connectors::all().sinks.iter().map(|sink| (sink.group)()).collect(),
});
