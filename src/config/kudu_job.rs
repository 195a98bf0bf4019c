//! The parameters of Kudu's own replication job, which are a whole config by themselves.

use std::{ffi::OsString, sync::Arc, time::Duration};

use anabranch_api::{
    ByteSize, Error, FilePath, LeaseTerm, Location, OneOrMany, Result, SinkConfig, SinkContext, SourceConfig,
    SourceContext, SourceKind, TableSpec, TimeSpan, defaults,
};
use anabranch_config_schema::{Code, Config, Problem, Section, matches_pattern};
use anabranch_engine::{Job, LaneConfig, Planner, Target, lane_folder};
use anabranch_sink_kudu::{KuduSinkConfig, LoginOptions, SecurityOptions, WriterOptions};
use anabranch_source_kudu::{KuduSourceConfig, ReaderOptions};
use anabranch_storage::{HdfsLogin, checkpoint_file};
use schemars::JsonSchema;
use serde::Deserialize;

use super::job::JobConfig;

/// The parameters of any job that this form takes too.
pub(crate) const SHARED_KEYS: &[&str] = &[
    "memory-limit",
    "on-bad-record",
    "dead-letters.max-percent",
    "on-drop",
    "on-schema-change",
    "http.address",
    "lease-term",
];
const FLAG_GROUPS: &[&str] = &["job.", "reader.", "writer.", "kudu.", "security."];
const SINK_NAME: &str = "kudu";
const CHECKPOINT_INTERVAL: &str = "job.checkpointingIntervalMillis";

/// Replicates a table from one Kudu cluster to another, with the parameters of Kudu's own job. They are a whole
/// config, in a file or as flags such as `--job.tableName orders`, and do not mix with `source`, `tables` or `sinks`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct KuduJobConfig {
    /// The masters of the source cluster, as `host:port`, separated by commas.
    #[serde(rename = "job.sourceMasterAddresses")]
    #[schemars(example = "host1:7051,host2:7051")]
    source_masters: OneOrMany,

    /// The masters of the sink cluster.
    #[serde(rename = "job.sinkMasterAddresses")]
    #[schemars(example = "host3:7051,host4:7051")]
    sink_masters: OneOrMany,

    /// The source table, by its whole name. With `*` in it, every table that matches.
    #[serde(rename = "job.tableName")]
    #[schemars(length(min = 1, max = 256), example = &"orders")]
    table: String,

    /// A folder for checkpoints, local or in a remote store. A restart resumes from them by itself. Jobs for different sink
    /// tables can share one, and a table keeps its checkpoint when a pattern takes the place of its name.
    #[serde(rename = "job.checkpointsDirectory")]
    #[schemars(example = &"./checkpoints")]
    checkpoints: FilePath,

    /// The seconds from one diff scan to the next. Must be strictly more than `job.checkpointingIntervalMillis`.
    #[serde(rename = "job.discoveryIntervalSeconds", default = "defaults::number::<600>")]
    #[schemars(range(min = 1))]
    discovery_seconds: u32,

    /// The most milliseconds between checkpoints during a scan. Must be strictly less than
    /// `job.discoveryIntervalSeconds`. The start and the end of a scan are always checkpoints.
    #[serde(rename = "job.checkpointingIntervalMillis", default = "defaults::number::<60_000>")]
    #[schemars(range(min = 1))]
    checkpoint_millis: u32,

    /// Creates the sink table with the source's whole definition if it is missing, and completes a half-made one.
    #[serde(rename = "job.createTable", default)]
    create_table: bool,

    /// Appended to the sink table's name, as for a copy within one cluster.
    #[serde(rename = "job.tableSuffix", default)]
    table_suffix: String,

    /// With `job.createTable`, gives the new table the source's owner.
    #[serde(rename = "job.restoreOwner", default)]
    restore_owner: bool,

    /// With `job.createTable`, the copies of each tablet. Defaults to the source's number. Not in Kudu's own job.
    #[serde(rename = "job.replicas")]
    #[schemars(range(min = 1, max = 7))]
    replicas: Option<u32>,

    /// As the Kudu source's `parallelism`. Not in Kudu's own job.
    #[serde(rename = "reader.parallelism")]
    #[schemars(range(min = 1, max = 256))]
    parallelism: Option<u32>,

    /// As the Kudu source's `safety-margin`. Not in Kudu's own job.
    #[serde(rename = "reader.safety-margin")]
    #[schemars(range(max = 86_400_000))]
    safety_margin: Option<TimeSpan>,

    /// As the Kudu sink's `max-cell-size`. Not in Kudu's own job.
    #[serde(rename = "writer.max-cell-size")]
    #[schemars(range(min = 1, max = 33_554_432))]
    max_cell_size: Option<ByteSize>,

    #[serde(flatten)]
    reader: ReaderOptions,

    #[serde(flatten)]
    writer: WriterOptions,

    #[serde(flatten)]
    login: LoginOptions,

    #[serde(flatten)]
    security: SecurityOptions,
}

pub(super) fn check(config: &mut Config<'_>, section: &Section<'_>) -> Option<Job> {
    let kudu = config.parse::<KuduJobConfig>(section)?;
    let shared = config.parse::<JobConfig>(section)?;
    let mut problems = kudu.contradictions(section.has_stand_ins());
    // The source reports what is wrong with the login.
    let state = Location::parse(&kudu.checkpoints)
        .map(|state| state.with_login(&shared.login, &mut Vec::new()))
        .map_err(|why| problems.push(Problem::error("job.checkpointsDirectory", why)));
    let name = format!("{}{}", kudu.table, kudu.table_suffix);
    let entry = Arc::new(TableSpec::new(&kudu.table, &[]));

    let mut of_source = Vec::new();
    let mut source =
        KuduSourceConfig::new(kudu.source_masters.clone(), TimeSpan(kudu.discovery_interval()), kudu.reader.clone());
    source.parallelism = kudu.parallelism.unwrap_or(source.parallelism);
    source.safety_margin = kudu.safety_margin.unwrap_or(source.safety_margin);
    source.login = kudu.login.clone();
    source.security = kudu.security.clone();
    let tables = std::slice::from_ref(&entry);
    let memory_limit_bytes = shared.memory_limit_bytes();
    let context =
        SourceContext { job_name: &name, group: None, tables, memory_limit_bytes, sinks: 1, state_folder: None };
    let source = source.check(&context, &mut of_source);
    problems.extend(of_source.into_iter().map(|problem| under_our_key(problem, "job.sourceMasterAddresses")));
    let lease_term = shared.lease_term();
    let planner = state.ok().map(|checkpoints| KuduPlanner { checkpoints, lanes: shared.lanes, lease_term, kudu });
    planner.as_ref().inspect(|planner| drop(planner.target(&entry, &mut problems)));

    let job = source.zip(planner).map(|(source, planner)| Job {
        sinks: vec![SINK_NAME.into()],
        name: name.clone(),
        ..shared.job(source, Some(planner.checkpoints.child(&name)), &mut problems).wanting(vec![entry], planner)
    });
    // The source and the sink find the same faults in the security settings.
    problems.dedup();
    config.report(section, problems);
    job
}

impl KuduJobConfig {
    fn discovery_interval(&self) -> Duration {
        Duration::from_secs(self.discovery_seconds.into())
    }

    /// `None` if it is too long.
    fn checkpoint_interval(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.checkpoint_millis.into()))
            .filter(|&interval| interval < self.discovery_interval())
    }

    fn contradictions(&self, has_stand_ins: bool) -> Vec<Problem> {
        let mut problems = Vec::new();
        if self.checkpoint_interval().is_none() {
            let millis = self.checkpoint_millis;
            let seconds = self.discovery_seconds;
            let message =
                format!("{millis} ms must be strictly less than `job.discoveryIntervalSeconds`, which is {seconds} s");
            problems.push(Problem::error(CHECKPOINT_INTERVAL, message));
        }
        let addresses = |masters: &OneOrMany| -> Vec<String> {
            let listed = masters.0.iter().flat_map(|list| list.split(','));
            listed.map(|address| address.trim().trim_end_matches(":7051").to_lowercase()).collect()
        };
        let shares_a_master =
            addresses(&self.source_masters).iter().any(|master| addresses(&self.sink_masters).contains(master));
        if shares_a_master && !has_stand_ins && (self.table_suffix.is_empty() || self.table.ends_with('*')) {
            let message = match self.table_suffix.is_empty() {
                true => "the sink table would be the source itself; name another cluster, or set `job.tableSuffix`",
                false => "in the source's cluster, the copies would match `job.tableName` and be copied in turn",
            };
            problems.push(Problem::error("job.sinkMasterAddresses", message).with_code(Code::SameTarget));
        }
        problems
    }
}

/// A connector's problem, in this form's words.
fn under_our_key(problem: Problem, masters: &'static str) -> Problem {
    let keys = [
        ("masters", masters),
        ("table-name", "job.tableName"),
        ("replicas", "job.replicas"),
        ("create-table", "job.createTable"),
        ("restore-owner", "job.restoreOwner"),
        ("commit-interval", CHECKPOINT_INTERVAL),
        ("discovery-interval", "job.discoveryIntervalSeconds"),
    ];
    let key =
        keys.iter().find(|(theirs, _)| *theirs == problem.key).map_or(problem.key.clone(), |(_, ours)| (*ours).into());
    let message = keys
        .iter()
        .fold(problem.message, |text, (theirs, ours)| text.replace(&format!("`{theirs}`"), &format!("`{ours}`")));
    Problem { key, message, table: None, ..problem }
}

struct KuduPlanner {
    kudu: KuduJobConfig,
    checkpoints: Location,
    lanes: LaneConfig,
    lease_term: LeaseTerm,
}

impl KuduPlanner {
    fn target(&self, table: &Arc<TableSpec>, problems: &mut Vec<Problem>) -> Option<Target> {
        let kudu = &self.kudu;
        let name = format!("{}{}", table.name, kudu.table_suffix);
        // Where a job for this table alone has it, so that `job.tableName` can change between that and a pattern.
        let state = lane_folder(&self.checkpoints.child(&name), SINK_NAME, &table.name);
        let mut sink = KuduSinkConfig {
            table_name: Some(name),
            create_table: kudu.create_table,
            restore_owner: kudu.restore_owner,
            login: kudu.login.clone(),
            security: kudu.security.clone(),
            commit_interval: kudu.checkpoint_interval().map(TimeSpan),
            ..KuduSinkConfig::new(kudu.sink_masters.clone(), kudu.writer.clone())
        };
        sink.layout.replicas = kudu.replicas;
        sink.max_cell_size = kudu.max_cell_size.unwrap_or(sink.max_cell_size);
        let job = SinkContext {
            table,
            source_kind: SourceKind::Table { interval: kudu.discovery_interval() },
            key_is_pending: table.key.is_empty(),
            state: Some(&state),
            checkpoint: Some(&checkpoint_file(&state)),
            lease_term: self.lease_term,
        };
        let mut of_sink = Vec::new();
        let sink = sink.check(&job, &mut of_sink);
        problems.extend(of_sink.into_iter().map(|problem| under_our_key(problem, "job.sinkMasterAddresses")));
        Some(Target { shared_folder: Some(state), ..Target::new(sink?, self.lanes, table) })
    }
}

impl Planner for KuduPlanner {
    fn plan(&self, entry: &str, table: &Arc<TableSpec>) -> Result<Vec<Target>> {
        // Elsewhere the last dotted parts of a name are enough.
        if !matches_pattern(entry, &table.from) {
            return Ok(Vec::new());
        }
        let mut problems = Vec::new();
        let target = self.target(table, &mut problems);
        let causes = || problems.iter().map(|problem| problem.message.as_str()).collect::<Vec<_>>().join("; ");
        target.map(|target| vec![target]).ok_or_else(|| Error::failed(causes()))
    }
}

/// Turns flags such as `--job.tableName t` into `--set`s. As in Flink, a flag without a value is true.
pub(crate) fn flags_as_sets(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments = arguments.peekable();
    let mut translated = Vec::new();
    while let Some(argument) = arguments.next() {
        let flag = argument.to_str().and_then(|text| text.strip_prefix("--"));
        match flag {
            Some("") => translated.extend([argument].into_iter().chain(arguments.by_ref())),
            Some(flag) if FLAG_GROUPS.iter().any(|group| flag.starts_with(group)) => {
                let mut set = OsString::from(format!("--set={flag}"));
                if !flag.contains('=') {
                    let value = arguments.next_if(|next| !next.as_encoded_bytes().starts_with(b"--"));
                    set.extend(["=".into(), value.unwrap_or(OsString::from("true"))]);
                }
                translated.push(set);
            }
            _ => translated.push(argument),
        }
    }
    translated
}
