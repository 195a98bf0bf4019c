//! Finds what a job shares with the jobs before it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use anabranch_api::Location;
use anabranch_config_schema::{Code, Config, Problem, Severity};

use super::{
    ANY_TABLE, Claim, Claims,
    names::common_example,
    place::{Cluster, Place, Sameness},
};
use crate::console;

/// The claims of the jobs so far, each with the file of its job.
#[derive(Default)]
pub(crate) struct Taken {
    files: Vec<PathBuf>,
    /// This map and the next are indexed by the path of the state folder or target.
    states: HashMap<String, Vec<(Rc<str>, Cluster)>>,
    tables: HashMap<String, Vec<(Rc<str>, Claim)>>,
    patterns: Vec<(Rc<str>, Claim)>,
}

/// How the paths of two claims meet.
enum Overlap {
    Tables,
    /// One is a pattern, and its table of this name has the other's path.
    Name(String),
    /// Two patterns give a table of one name the same path.
    Patterns,
    /// Two patterns give the same path only to tables of different names. It holds one such name from each job.
    OtherNames(String, String),
}

impl Taken {
    /// Reports to `config` what its job shares with an earlier one, and adds the job.
    pub(crate) fn add(&mut self, file: &Path, Claims { state, targets }: Claims, config: &mut Config<'_>) {
        // A file that is named twice is still one job.
        let real_file = file.canonicalize().unwrap_or_else(|_| file.into());
        if self.files.contains(&real_file) {
            return;
        }
        self.files.push(real_file);
        let file: Rc<str> = file.display().to_string().into();
        if let Some(state) = state {
            self.add_state(&file, &state, config);
        }
        for claim in &targets {
            let problems = self.problems_of(&file, claim);
            if !problems.is_empty()
                && let Some(section) = config.sink(&claim.sink_name, &claim.table).or_else(|| config.job())
            {
                config.report(&section, problems);
            }
        }
        for claim in targets {
            let list = match claim.names {
                Some(_) => &mut self.patterns,
                None => self.tables.entry(claim.place.path.clone()).or_default(),
            };
            list.push((file.clone(), claim));
        }
    }

    fn add_state(&mut self, file: &Rc<str>, state: &Location, config: &mut Config<'_>) {
        let Place { path, cluster } = Place::parse(&state.to_string());
        let earlier = self.states.entry(path).or_default();
        let rival = earlier.iter().find(|(_, other)| cluster.compare(other) == Sameness::Same);
        if let Some(((other_file, _), section)) = rival.zip(config.job()) {
            let key = if config.is_flat_job() { "job.checkpointsDirectory" } else { "name" };
            let message = format!(
                "the jobs in {other_file} and {file} would both keep their state in {state}; give one another `{key}`"
            );
            config.report(&section, [Problem::error(key, message).with_code(Code::SameTarget)]);
        }
        earlier.push((file.clone(), cluster));
    }

    fn problems_of(&self, file: &str, ours: &Claim) -> Vec<Problem> {
        let problem = |(other_file, theirs): &(Rc<str>, Claim)| {
            let overlap = overlap(ours, theirs)?;
            describe(&overlap, (file, ours), (other_file, theirs))
        };
        let mut problems: Vec<_> = self.patterns.iter().filter_map(problem).collect();
        if ours.names.is_some() {
            problems.extend(self.tables.values().flatten().filter_map(problem));
            problems.sort_by(|a, b| a.message.cmp(&b.message));
            return problems;
        }
        problems.extend(self.tables.get(&ours.place.path).into_iter().flatten().filter_map(problem));
        // Only the first of the most severe problems is reported for a table.
        Vec::from_iter(problems.into_iter().rev().max_by_key(|problem| problem.severity))
    }
}

fn overlap(ours: &Claim, theirs: &Claim) -> Option<Overlap> {
    let our_start = ours.fixed_start();
    let their_start = theirs.fixed_start();
    if !our_start.starts_with(their_start) && !their_start.starts_with(our_start) {
        return None;
    }
    match (&ours.names, &theirs.names) {
        (None, None) => (ours.place.path == theirs.place.path).then_some(Overlap::Tables),
        _ if ours.is_of_pattern || theirs.is_of_pattern => None,
        (Some(_), None) => Some(Overlap::Name(ours.name_at(&theirs.place.path)?.into())),
        (None, Some(_)) => Some(Overlap::Name(theirs.name_at(&ours.place.path)?.into())),
        (Some(our_names), Some(their_names)) => {
            let name = common_example(our_names.pattern(), their_names.pattern());
            if our_names.contains(&name) && theirs.name_at(&ours.path_of(&name)) == Some(&name) {
                return Some(Overlap::Patterns);
            }
            let path = common_example(&ours.path_of(our_names.pattern()), &theirs.path_of(their_names.pattern()));
            Some(Overlap::OtherNames(ours.name_at(&path)?.into(), theirs.name_at(&path)?.into()))
        }
    }
}

/// `None` if the two are in different clusters.
fn describe(overlap: &Overlap, (file, ours): (&str, &Claim), (other_file, theirs): (&str, &Claim)) -> Option<Problem> {
    let jobs = format!("the jobs in {other_file} and {file}");
    let name = match overlap {
        Overlap::Name(name) | Overlap::OtherNames(name, _) => name,
        Overlap::Tables | Overlap::Patterns => "${table}",
    };
    let target = ours.target.replace(ANY_TABLE, name);
    let way_out = match overlap {
        Overlap::Tables => "give each a target of its own".into(),
        Overlap::Name(name) => {
            let (file, entry) = if ours.names.is_some() { (file, &ours.table) } else { (other_file, &theirs.table) };
            format!("give each a target of its own, or add `{name}` to the `except` of `{entry}` in {file}")
        }
        Overlap::Patterns | Overlap::OtherNames(..) => {
            "give each targets of its own, or keep their patterns apart with `except`".into()
        }
    };
    let (severity, message) = match (ours.place.cluster.compare(&theirs.place.cluster), overlap) {
        (Sameness::Different, _) | (Sameness::Unknown, Overlap::OtherNames(..)) => return None,
        (Sameness::Unknown, _) => {
            (Severity::Notice, format!("{jobs} would both write to {target} if they reach one cluster in two ways"))
        }
        (Sameness::Same, Overlap::OtherNames(ours, theirs)) => (
            Severity::Warning,
            format!("{jobs} would both write to {target} if they had the tables `{theirs}` and `{ours}`; {way_out}"),
        ),
        (Sameness::Same, Overlap::Name(_) | Overlap::Patterns) if !ours.upstream.meets(&theirs.upstream) => (
            Severity::Warning,
            format!("{jobs} would both write to {target} if both of their sources had such a table; {way_out}"),
        ),
        (Sameness::Same, _) => (Severity::Error, format!("{jobs} would both write to {target}; {way_out}")),
    };
    // The message may quote the other job, whose secrets this config does not know.
    Some(Problem { severity, ..Problem::error("", console::masked(&message)).with_code(Code::SameTarget) })
}
