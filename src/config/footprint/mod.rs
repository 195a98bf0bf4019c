//! What a job takes for itself: its state folder and its targets. No two jobs may share either.

mod collisions;
mod names;
mod place;
mod upstream;

use std::sync::Arc;

use anabranch_api::{Location, Sink, TableSpec};
use anabranch_engine::Job;

pub(crate) use self::collisions::Taken;
use self::place::{Cluster, Place};
pub(super) use self::{names::Names, upstream::Upstream};

/// Stands for `${table}` in the target of a pattern. Every sink accepts it as a name.
pub(super) const ANY_TABLE: &str = "anytable5f3c9e";

#[derive(Default)]
pub(crate) struct Footprint {
    pub(super) state: Option<Location>,
    pub(super) upstream: Arc<Upstream>,
    pub(super) writers: Vec<Writer>,
}

/// A table or a pattern in one sink.
#[derive(Clone)]
pub(super) struct Writer {
    pub(super) sink_name: String,
    /// The name of the table, or of the pattern's entry.
    pub(super) table: String,
    /// Only for a pattern, whose target has [`ANY_TABLE`] for each of these.
    pub(super) names: Option<Names>,
    pub(super) sink: Arc<dyn Sink>,
}

/// What is kept of a [`Writer`], to compare it with those of other jobs.
struct Claim {
    sink_name: String,
    table: String,
    names: Option<Names>,
    /// As the config spells it.
    target: String,
    place: Place,
    upstream: Arc<Upstream>,
    /// Whether a pattern found this table. Against other jobs' patterns it is not compared, since its own pattern's
    /// claim covers it.
    is_of_pattern: bool,
}

/// A footprint that is ready to be compared.
pub(crate) struct Claims {
    state: Option<Location>,
    targets: Vec<Claim>,
}

impl Footprint {
    /// The footprint of a job in the form of Kudu's own replication job, which has one entry and one sink.
    pub(super) fn of_flat_job(job: &Job, upstream: Upstream) -> Self {
        let writers = job.wanted.iter().flat_map(|wanted| {
            wanted.entries.iter().filter_map(|entry| {
                let name = if entry.is_pattern() { ANY_TABLE } else { &entry.name };
                let table = Arc::new(TableSpec { name: name.to_owned(), ..(**entry).clone() });
                let sink = wanted.planner.plan(&entry.name, &table).ok()?.pop()?.sink;
                let names =
                    entry.is_pattern().then(|| Names::of(entry, &[], Vec::new(), Some(job.source.capabilities().kind)));
                Some(Writer { sink_name: job.sinks.first()?.clone(), table: entry.name.clone(), names, sink })
            })
        });
        Self { state: job.state.clone(), upstream: Arc::new(upstream), writers: writers.collect() }
    }

    /// The claims as far as the config and the symbolic links on this machine show them.
    pub(crate) fn claims(self) -> Claims {
        let targets = self.writers.iter().map(|writer| Claim::new(writer, &self.upstream)).collect();
        Claims { state: self.state, targets }
    }

    /// As [`Self::claims`], but also with the tables that `job` has discovered, and with the id of each cluster.
    pub(crate) async fn claims_as_connected(
        mut self,
        job: &Job,
        ask: impl AsyncFn(&dyn Sink) -> Option<String>,
    ) -> Claims {
        let mut targets: Vec<_> = self.writers.iter().map(|writer| Claim::new(writer, &self.upstream)).collect();
        for table in &job.tables {
            for (sink_name, target) in job.sinks.iter().zip(&table.targets) {
                let sink_name = sink_name.clone();
                let sink = target.sink.clone();
                let writer = Writer { sink_name, table: table.spec.name.clone(), names: None, sink };
                let mut claim = Claim::new(&writer, &self.upstream);
                if targets.iter().all(|known| known.place != claim.place) {
                    claim.is_of_pattern = targets.iter().any(|known| known.matches(&claim.place));
                    targets.push(claim);
                    self.writers.push(writer);
                }
            }
        }
        let mut answers: Vec<(Cluster, Option<String>)> = Vec::new();
        for (claim, writer) in targets.iter_mut().zip(&self.writers) {
            let cluster = &mut claim.place.cluster;
            let id = match answers.iter().find(|(asked, _)| asked == cluster) {
                Some((_, id)) => id.clone(),
                None => {
                    let id = ask(&*writer.sink).await;
                    answers.push((cluster.clone(), id.clone()));
                    id
                }
            };
            cluster.id = id;
        }
        Claims { state: self.state, targets }
    }
}

impl Claim {
    fn new(Writer { sink_name, table, names, sink }: &Writer, upstream: &Arc<Upstream>) -> Self {
        let target = sink.target();
        let place = Place::parse(&target);
        Self {
            sink_name: sink_name.clone(),
            table: table.clone(),
            names: names.clone(),
            target,
            place,
            upstream: upstream.clone(),
            is_of_pattern: false,
        }
    }

    fn matches(&self, place: &Place) -> bool {
        self.place.cluster == place.cluster && self.name_at(&place.path).is_some()
    }

    fn path_of(&self, name: &str) -> String {
        self.place.path.replace(ANY_TABLE, name)
    }

    /// The name of the pattern's table that would be written to `path`.
    fn name_at<'a>(&self, path: &'a str) -> Option<&'a str> {
        let names = self.names.as_ref()?;
        let template = &self.place.path;
        let start = template.find(ANY_TABLE)?;
        let count = template.matches(ANY_TABLE).count();
        let fixed_length = template.len() - count * ANY_TABLE.len();
        let length = path.len().checked_sub(fixed_length)? / count;
        let name = path.strip_prefix(&template[..start])?.get(..length)?;
        (self.path_of(name) == path && names.contains(name)).then_some(name)
    }

    /// What all of its paths begin with.
    fn fixed_start(&self) -> &str {
        self.place.path.split(ANY_TABLE).next().unwrap_or_default()
    }
}
