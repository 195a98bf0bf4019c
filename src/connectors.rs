//! Every connector there is. Its one line here gives it parsing, validation, the schema and the reference.

use std::sync::{Arc, OnceLock};

use anabranch_api::{Advice, SinkConfig, SinkContext, Source, SourceConfig, SourceContext, Volumes};
use anabranch_config_schema::{Config, Group, Problem, Section};
use anabranch_engine::{LaneConfig, Target};
use serde::Deserialize;

use crate::{
    config::SinkShapeConfig,
    failure::{Failure, Outcome},
};

/// Set before the command line is read.
static ALL: OnceLock<Connectors> = OnceLock::new();

pub(crate) fn all() -> &'static Connectors {
    ALL.get_or_init(Connectors::default)
}

/// The built-in connectors, and those of a program that uses this crate as a library.
pub(crate) struct Connectors {
    pub(crate) sources: Vec<SourceConnector>,
    pub(crate) sinks: Vec<SinkConnector>,
}

impl Default for Connectors {
    fn default() -> Self {
        Self {
            sources: vec![
                SourceConnector::of::<anabranch_source_kafka::KafkaConfig>(),
                SourceConnector::of::<anabranch_source_file::FileConfig>(),
                SourceConnector::of::<anabranch_source_kudu::KuduSourceConfig>(),
                SourceConnector::of::<anabranch_source_postgres::PostgresConfig>(),
                SourceConnector::of::<anabranch_source_mysql::MySqlConfig>(),
            ],
            sinks: vec![
                SinkConnector::of::<anabranch_sink_hudi::HudiConfig>(),
                SinkConnector::of::<anabranch_sink_hbase::HBaseConfig>(),
                SinkConnector::of::<anabranch_sink_kudu::KuduSinkConfig>(),
            ],
        }
    }
}

impl Connectors {
    pub(crate) fn register(self) -> Outcome {
        let all = ALL.get_or_init(|| self);
        check_distinct("sources", all.sources.iter().map(|source| source.name).collect())?;
        check_distinct("sinks", all.sinks.iter().map(|sink| sink.name).collect())
    }

    pub(crate) fn source(&self, name: &str) -> Option<&SourceConnector> {
        self.sources.iter().find(|source| source.name == name)
    }

    pub(crate) fn sink(&self, name: &str) -> Option<&SinkConnector> {
        self.sinks.iter().find(|sink| sink.name == name)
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
    pub(crate) group: fn() -> Group,
    pub(crate) check: CheckSource,
}

/// A [`SinkConfig`] with its type erased.
pub(crate) struct SinkConnector {
    name: &'static str,
    pub(crate) group: fn() -> Group,
    pub(crate) check: CheckSink,
    pub(crate) advise: fn(&mut Config<'_>, &Section<'_>, &Volumes) -> Option<Vec<Advice>>,
}

impl SourceConnector {
    pub(crate) fn of<C: SourceConfig>() -> Self {
        Self {
            name: C::TYPE,
            group: || Group::connector::<C>(C::TYPE, "source").with_foreign_options(C::FOREIGN_OPTIONS),
            check: |config, section, job, problems| config.parse::<C>(section)?.check(job, problems),
        }
    }
}

impl SinkConnector {
    pub(crate) fn of<C: SinkConfig>() -> Self {
        Self {
            name: C::TYPE,
            group: || {
                Group::connector::<C>(C::TYPE, "sink")
                    .titled(&format!("{} sink", C::TITLE))
                    .with_additions_of::<SinkShapeConfig>()
                    .with_parameters_of::<LaneConfig>()
                    .with_presets(C::PRESETS)
                    .with_foreign_options(C::FOREIGN_OPTIONS)
            },
            check: |config, section, job, problems| {
                let SinkSection::<C> { lanes, sink } = config.parse(section)?;
                Some(Target::new(sink.check(job, problems)?, lanes, job.table))
            },
            advise: |config, section, volumes| Some(config.parse::<SinkSection<C>>(section)?.sink.advise(volumes)),
        }
    }
}
