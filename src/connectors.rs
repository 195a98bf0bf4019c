//! Every connector there is. Its one line here gives it parsing, validation, the schema and the reference.

use std::sync::{Arc, OnceLock};

use anabranch_api::{Advice, SinkConfig, SinkContext, Source, SourceConfig, SourceContext, Volumes};
use anabranch_config_schema::{Config, Group, Problem, Section};
use anabranch_engine::{LaneConfig, Target};
use serde::Deserialize;

use crate::failure::{Failure, Outcome};

const SOURCES: &[SourceConnector] = &[
    SourceConnector::of::<anabranch_source_kafka::KafkaConfig>(),
    SourceConnector::of::<anabranch_source_file::FileConfig>(),
    SourceConnector::of::<anabranch_source_kudu::KuduSourceConfig>(),
];

const SINKS: &[SinkConnector] = &[
    SinkConnector::of::<anabranch_sink_hudi::HudiConfig>(),
    SinkConnector::of::<anabranch_sink_hbase::HBaseConfig>(),
    SinkConnector::of::<anabranch_sink_kudu::KuduSinkConfig>(),
];

/// Set before the command line is read.
static ADDED: OnceLock<Added> = OnceLock::new();

pub(crate) fn source_parameters() -> Vec<Group> {
    sources().map(|source| (source.group)()).collect()
}

pub(crate) fn sink_parameters() -> Vec<Group> {
    sinks().map(|sink| (sink.group)()).collect()
}

fn sources() -> impl Iterator<Item = &'static SourceConnector> {
    SOURCES.iter().chain(ADDED.get().into_iter().flat_map(|added| &added.sources))
}

fn sinks() -> impl Iterator<Item = &'static SinkConnector> {
    SINKS.iter().chain(ADDED.get().into_iter().flat_map(|added| &added.sinks))
}

/// The connectors of a program that uses this crate as a library.
#[derive(Default)]
pub(crate) struct Added {
    pub(crate) sources: Vec<SourceConnector>,
    pub(crate) sinks: Vec<SinkConnector>,
}

impl Added {
    pub(crate) fn register(self) -> Outcome {
        ADDED.get_or_init(|| self);
        check_distinct("sources", sources().map(|source| source.name).collect())?;
        check_distinct("sinks", sinks().map(|sink| sink.name).collect())
    }
}

fn check_distinct(connectors: &str, mut types: Vec<&str>) -> Outcome {
    types.sort_unstable();
    match types.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Failure::Usage(format!("this program has two {connectors} of the type `{}`", pair[0]))),
        None => Ok(()),
    }
}

type CheckSource = fn(&mut Config<'_>, &Section<'_>, &SourceContext<'_>, &mut Vec<Problem>) -> Option<Arc<dyn Source>>;
type CheckSink = fn(&mut Config<'_>, &Section<'_>, &SinkContext<'_>, &mut Vec<Problem>) -> Option<Target>;

#[derive(Deserialize)]
struct SinkSection<C> {
    #[serde(flatten)]
    lanes: LaneConfig,
    #[serde(flatten)]
    sink: C,
}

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
    pub(crate) const fn of<C: SourceConfig>() -> Self {
        Self {
            name: C::TYPE,
            group: || Group::connector::<C>(C::TYPE, "source").with_foreign_options(C::FOREIGN_OPTIONS),
            check: |config, section, job, problems| config.parse::<C>(section)?.check(job, problems),
        }
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        sources().find(|source| source.name == name)
    }
}

impl SinkConnector {
    pub(crate) const fn of<C: SinkConfig>() -> Self {
        Self {
            name: C::TYPE,
            group: || {
                Group::connector::<C>(C::TYPE, "sink")
                    .titled(&format!("{} sink", C::TITLE))
                    .with_parameters_of::<LaneConfig>()
                    .with_presets(C::PRESETS)
                    .with_foreign_options(C::FOREIGN_OPTIONS)
            },
            check: |config, section, job, problems| {
                let SinkSection::<C> { lanes, sink } = config.parse(section)?;
                Some(Target { sink: sink.check(job, problems)?, config: lanes, shared_folder: None })
            },
            advise: |config, section, volumes| Some(config.parse::<SinkSection<C>>(section)?.sink.advise(volumes)),
        }
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        sinks().find(|sink| sink.name == name)
    }
}
