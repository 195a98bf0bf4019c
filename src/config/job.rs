//! The parameters of a job as a whole.

use std::sync::Arc;

use anabranch_api::{
    ByteSize, Code, DEFAULT_LEASE_TERM, FilePath, LeaseTerm, Location, Problem, Source, TimeSpan,
    dead_letters::DeadLetterStore, defaults,
};
use anabranch_client_kerberos::LoginOptions;
use anabranch_engine::{DeadLetterPolicy, Job, LaneConfig, with_journal};
use anabranch_storage::DeadLetterFolder;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{clock::time_zone, cluster::ClusterConfig};

/// A job keeps the tables in its sinks equal to its source.
#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct JobConfig {
    /// Tells this job from others, under `state` and in the systems that it connects to.
    #[serde(default = "default_name")]
    #[schemars(length(min = 1, max = 200), example = &"shop")]
    pub(super) name: String,

    /// A folder for the job's lease, dead letters, the tables that it has found, and the positions of sinks that
    /// cannot hold their own: a local path, or one under `hdfs://`, `s3://`, `gs://` or `abfss://`. Jobs with different names can share one.
    #[schemars(example = &"./state")]
    pub(super) state: Option<FilePath>,

    #[serde(flatten)]
    pub(super) login: LoginOptions,

    #[serde(flatten)]
    pub(super) cluster: ClusterConfig,

    /// How long a lease in a remote store outlives a process that has died, and so how long a restart may wait. A process that
    /// cannot renew it for three quarters of this stops writing. On a disk, a lease ends with its process, unless it
    /// passes between the workers of a `cluster.group`.
    #[serde(rename = "lease-term", default = "default_lease_term")]
    #[schemars(range(min = 1000, max = 3_600_000))]
    lease_term: TimeSpan,

    /// The memory that the process keeps to. What the program and its tables leave goes to the sinks in equal shares.
    #[serde(rename = "memory-limit", default = "defaults::megabytes::<256>")]
    #[schemars(range(min = anabranch_api::memory::LEAST_LIMIT_BYTES))]
    pub(super) memory_limit: ByteSize,

    /// For a source that can be read only once: the most that is kept under `state` for sinks that are behind. A sink
    /// that needs more takes a new snapshot, or stops if the source has none.
    #[serde(rename = "journal.max-size", default = "defaults::megabytes::<10_240>")]
    #[schemars(range(min = 64 << 10))]
    journal_size: ByteSize,

    /// What happens at a record that cannot be decoded or written.
    #[serde(rename = "on-bad-record", default)]
    pub(super) on_bad_record: OnBadRecord,

    /// A topic in the source's Kafka cluster for dead letters. Without it they are files under `state`.
    #[serde(rename = "dead-letters.topic")]
    #[schemars(length(min = 1, max = 249), example = &"shop.dead-letters")]
    pub(super) dead_letter_topic: Option<String>,

    /// The largest share of a table's last 10,000 or so records that may be set aside. Past it, the table stops.
    /// The first 100 dead letters always pass.
    #[serde(rename = "dead-letters.max-percent", default = "default_max_percent")]
    #[schemars(range(max = 100))]
    pub(super) max_dead_letter_percent: u8,

    #[serde(flatten)]
    pub(super) lanes: LaneConfig,

    /// Where `run` serves its page, `/metrics`, `/healthz` and `/readyz`, as `host:port`. They are read-only and
    /// need no password. Without it, nothing listens.
    #[serde(rename = "http.address")]
    #[schemars(example = &"127.0.0.1:9464")]
    pub(super) http_address: Option<String>,

    /// The zone of date macros, and the one in which expressions give an instant its date and time: a name from the IANA database, or an offset such as `+08:00`.
    #[serde(rename = "time-zone", default = "default_time_zone")]
    #[schemars(example = &"Europe/Berlin")]
    pub(super) time_zone: String,
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum OnBadRecord {
    /// Commit what came before the record, say where it is, and stop.
    #[default]
    Stop,
    /// Store the record, its place and the cause as a dead letter, and go on.
    DeadLetter,
}

impl JobConfig {
    pub(super) fn lease_term(&self) -> LeaseTerm {
        LeaseTerm { length: self.lease_term.0, is_transferable: self.cluster.group.is_some() }
    }

    /// An invalid zone is reported when the clock is set.
    pub(super) fn zone(&self) -> TimeZone {
        time_zone(&self.time_zone).unwrap_or(TimeZone::UTC)
    }

    pub(super) fn memory_limit_bytes(&self) -> usize {
        self.memory_limit.0.try_into().unwrap_or(usize::MAX)
    }

    /// A job with no sinks and no tables yet. `state` is its own folder.
    pub(super) fn job(&self, source: Arc<dyn Source>, state: Option<Location>, problems: &mut Vec<Problem>) -> Job {
        let dead_letter_store = self.dead_letter_store(&*source, state.as_ref(), problems);
        let sets_aside = self.on_bad_record == OnBadRecord::DeadLetter;
        let policy = |store| DeadLetterPolicy { store, max_percent: self.max_dead_letter_percent };
        let job = Job {
            name: self.name.clone(),
            lease_term: self.lease_term(),
            group: self.cluster.check(&*source, problems),
            memory_limit_bytes: self.memory_limit_bytes(),
            sinks: Vec::new(),
            tables: Vec::new(),
            journal: None,
            wanted: None,
            dead_letters: dead_letter_store.clone().filter(|_| sets_aside).map(policy),
            dead_letter_store,
            state,
            source,
        };
        if job.source.capabilities().read_once_log.is_none() {
            return job;
        }
        let Some(state) = job.state.clone() else {
            let message = "this source can be read only once, so the job needs `state` for its journal";
            problems.push(Problem::error("state", message).with_code(Code::MissingKey));
            return job;
        };
        with_journal(job, &state, self.journal_size.0)
    }

    fn dead_letter_store(
        &self,
        source: &dyn Source,
        state: Option<&Location>,
        problems: &mut Vec<Problem>,
    ) -> Option<Arc<dyn DeadLetterStore>> {
        if let Some(topic) = &self.dead_letter_topic {
            let topics = source.capabilities().dead_letter_topics.ok_or_else(|| "needs a Kafka source".to_owned());
            let store = topics.and_then(|topics| topics.dead_letter_topic(&self.name, topic));
            return store.map_err(|why| problems.push(Problem::error("dead-letters.topic", why))).ok();
        }
        if state.is_none() && self.on_bad_record == OnBadRecord::DeadLetter {
            let message = "dead letters need a place; set `state` or `dead-letters.topic`";
            problems.push(Problem::error("on-bad-record", message));
        }
        Some(Arc::new(DeadLetterFolder::new(state?.child("dead-letters"))))
    }
}

fn default_max_percent() -> u8 {
    50
}

fn default_lease_term() -> TimeSpan {
    TimeSpan(DEFAULT_LEASE_TERM.length)
}

fn default_name() -> String {
    "anabranch".into()
}

fn default_time_zone() -> String {
    "UTC".into()
}
