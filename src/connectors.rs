//! Every connector there is. Its one line here gives it parsing, validation, the schema and the reference.

use std::sync::{Arc, LazyLock};

use anabranch_config_schema::{Catalog, Config, Group, Problem, Section};
use anabranch_core::{
    Advice, Sink, SinkConfig, SinkContext, Source, SourceConfig, SourceContext, TableConfig, Volumes,
};

use crate::config::JobConfig;

const SOURCES: &[SourceConnector] = &[
    SourceConnector::of::<anabranch_source_kafka::KafkaConfig>(),
    SourceConnector::of::<anabranch_source_file::FileConfig>(),
];

const SINKS: &[SinkConnector] = &[SinkConnector::of::<anabranch_sink_hudi::HudiConfig>()];

pub(crate) static CATALOG: LazyLock<Catalog> = LazyLock::new(|| Catalog {
    job: Group::of::<JobConfig>("job"),
    table: Group::of::<TableConfig>("table"),
    sources: SOURCES.iter().map(|source| (source.group)()).collect(),
    sinks: SINKS.iter().map(|sink| (sink.group)()).collect(),
});

type CheckSource = fn(&mut Config<'_>, &Section<'_>, &SourceContext<'_>, &mut Vec<Problem>) -> Option<Arc<dyn Source>>;
type CheckSink = fn(&mut Config<'_>, &Section<'_>, &SinkContext<'_>, &mut Vec<Problem>) -> Option<Arc<dyn Sink>>;

/// A [`SourceConfig`] with its type erased.
pub(crate) struct SourceConnector {
    name: &'static str,
    group: fn() -> Group,
    pub(crate) check: CheckSource,
}

/// A [`SinkConfig`] with its type erased.
pub(crate) struct SinkConnector {
    name: &'static str,
    group: fn() -> Group,
    pub(crate) check: CheckSink,
    pub(crate) advise: fn(&mut Config<'_>, &Section<'_>, &Volumes) -> Option<Vec<Advice>>,
}

impl SourceConnector {
    const fn of<C: SourceConfig>() -> Self {
        Self {
            name: C::TYPE,
            group: || Group::connector::<C>(C::TYPE, "source").with_foreign_options(C::FOREIGN_OPTIONS),
            check: |config, section, job, problems| config.parse::<C>(section)?.check(job, problems),
        }
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        SOURCES.iter().find(|source| source.name == name)
    }
}

impl SinkConnector {
    const fn of<C: SinkConfig>() -> Self {
        Self {
            name: C::TYPE,
            group: || {
                Group::connector::<C>(C::TYPE, "sink").with_presets(C::PRESETS).with_foreign_options(C::FOREIGN_OPTIONS)
            },
            check: |config, section, job, problems| config.parse::<C>(section)?.check(job, problems),
            advise: |config, section, volumes| Some(config.parse::<C>(section)?.advise(volumes)),
        }
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        SINKS.iter().find(|sink| sink.name == name)
    }
}
