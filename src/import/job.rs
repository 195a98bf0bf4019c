//! Joins flows into one job, which has one source and writes every table to every sink.

use std::collections::BTreeSet;

use super::{
    flow::{Connector, Flow, Table},
    remark::{Refusal, Remarks},
    settings::Settings,
    shape::Shape,
};

const GROUP: &str = "properties.group.id";
/// The keys that say which topics are read, each with the sign that joins two of its values.
const TOPICS: [(&str, char); 2] = [("topic", ','), ("topic-pattern", '|')];
const APART: &str = "import it from a file of its own, as a second job";

pub(super) struct Job {
    pub(super) settings: Settings,
    pub(super) source: Connector,
    pub(super) tables: Vec<(Table, Shape)>,
    pub(super) sinks: Vec<Sink>,
}

pub(super) struct Sink {
    pub(super) name: String,
    pub(super) shared: Connector,
    /// What is each table's own, in the order of [`Job::tables`].
    pub(super) tables: Vec<(Connector, Shape)>,
}

/// The flows of one source table, each with the name of its sink.
type Group = Vec<(String, Flow)>;

impl Job {
    pub(super) fn of_one(flow: &Flow) -> Self {
        let mut own = [flow.shape.beside_metadata(&flow.table.metadata)];
        let common = Shape::take_common(&mut own);
        let own = own.map(|shape| (Connector::new(flow.sink.kind, Settings::default()), shape));
        Self {
            settings: flow.job.clone(),
            source: flow.source.clone(),
            tables: vec![(flow.table.clone(), common)],
            sinks: vec![Sink { name: flow.sink.kind.into(), shared: flow.sink.clone(), tables: own.into() }],
        }
    }

    /// Leaves out the flows that do not go with the others.
    pub(super) fn of(flows: Vec<Flow>, remarks: &mut Remarks) -> Option<Self> {
        let mut groups: Vec<Group> = Vec::new();
        for flow in flows {
            add(flow, &mut groups, remarks);
        }
        let sink_names = keep_common_sinks(&mut groups, remarks);
        let first = &groups.first()?.first()?.1;
        let mut job = Self { tables: Vec::new(), sinks: Vec::new(), ..Self::of_one(first) };
        let mut sink_tables = vec![Vec::new(); sink_names.len()];
        for mut group in groups {
            group.sort_by_key(|(sink, _)| sink_names.iter().position(|name| name == sink));
            let mut table = group.first()?.1.table.clone();
            table.metadata.extend(group.iter().flat_map(|(_, flow)| flow.table.metadata.clone()));
            let mut shapes: Vec<_> =
                group.iter().map(|(_, flow)| flow.shape.beside_metadata(&table.metadata)).collect();
            let common = Shape::take_common(&mut shapes);
            while job.tables.iter().any(|(other, _)| other.name == table.name) {
                table.name.push('_');
            }
            for (((_, flow), shape), tables) in group.into_iter().zip(shapes).zip(&mut sink_tables) {
                job.add_source(&flow, remarks);
                table.columns.extend(flow.table.columns);
                remarks.extend(flow.remarks);
                tables.push((flow.sink, shape));
            }
            job.tables.push((table, common));
        }
        job.sinks =
            sink_names.into_iter().zip(sink_tables).filter_map(|(name, tables)| Sink::of(name, tables)).collect();
        Some(job)
    }

    fn add_source(&mut self, flow: &Flow, remarks: &mut Remarks) {
        let settings = &mut self.source.settings;
        for (key, sign) in TOPICS {
            if let (Some(topics), Some(own)) = (settings.value(key), flow.source.settings.get(key))
                && topics != own.value
                && !topics.split(sign).any(|topic| topic == own.value)
            {
                settings.set(key, format!("{topics}{sign}{}", own.value), &own.place);
            }
        }
        if let Some(group) = flow.source.settings.get(GROUP).filter(|it| settings.value(GROUP) != Some(&it.value)) {
            remarks.dropped(&group.place, GROUP, "a job has one consumer group");
        }
    }
}

impl Sink {
    /// Moves up what all tables agree on.
    fn of(name: String, mut tables: Vec<(Connector, Shape)>) -> Option<Self> {
        let mut shared = tables.first()?.0.clone();
        for (own, _) in &tables {
            shared.settings.take_all(|setting| own.settings.value(&setting.key) != Some(&setting.value));
            shared.families.retain(|family, columns| own.families.get(family) == Some(columns));
        }
        for (own, _) in &mut tables {
            own.settings.take_all(|setting| shared.settings.get(&setting.key).is_some());
            own.families.retain(|family, _| !shared.families.contains_key(family));
        }
        Some(Self { name, shared, tables })
    }
}

/// Puts a flow with the others of its source table.
fn add(flow: Flow, groups: &mut Vec<Group>, remarks: &mut Remarks) {
    let reads_same = |other: &Flow| match &flow.table.from {
        Some(_) => other.table.from == flow.table.from,
        None => other.table.name == flow.table.name,
    };
    let index = groups.iter().position(|group| group.iter().any(|(_, other)| reads_same(other)));
    let siblings = index.map_or(&[][..], |index| &groups[index]);
    let first = groups.iter().flatten().next();
    let fits = first.map_or(Ok(()), |(_, first)| check_source(&flow, first));
    if let Err(refusal) = fits.and_then(|()| siblings.iter().try_for_each(|(_, other)| check_table(&flow, other))) {
        return remarks.leave_out(&flow.target, refusal);
    }
    let sink = match siblings.iter().filter(|(_, other)| other.sink.kind == flow.sink.kind).count() {
        0 => flow.sink.kind.to_owned(),
        earlier => format!("{}-{}", flow.sink.kind, earlier + 1),
    };
    match index {
        Some(index) => groups[index].push((sink, flow)),
        None => groups.push(vec![(sink, flow)]),
    }
}

fn check_source(flow: &Flow, first: &Flow) -> Result<(), Refusal> {
    let mut may_differ = Vec::new();
    // A table that merges topics takes all that the source reads.
    if [flow, first].iter().all(|flow| flow.table.from.as_deref() != Some("*")) {
        let both_have = |key: &&str| [flow, first].iter().all(|flow| flow.source.settings.get(key).is_some());
        may_differ.extend(TOPICS.iter().map(|&(key, _)| key).filter(both_have));
    }
    if !first.source.settings.has("scan.startup.mode", "group-offsets") {
        may_differ.push(GROUP);
    }
    let difference = (flow.source.kind != first.source.kind)
        .then_some("type")
        .or_else(|| flow.source.settings.difference(&first.source.settings, &may_differ))
        .or_else(|| flow.job.difference(&first.job, &["name"]));
    let Some(key) = difference else { return Ok(()) };
    Err(flow.place.refusal(format!("a job has one `{key}`, and `{}` needs another; {APART}", first.target)))
}

fn check_table(flow: &Flow, other: &Flow) -> Result<(), Refusal> {
    let (table, theirs) = (&flow.table, &other.table);
    let is_same_column = |name: &String| flow.shape.computed.get(name) == other.shape.computed.get(name);
    let difference = if table.key != theirs.key || !table.key.iter().all(is_same_column) {
        "another key"
    } else if !agrees_on_metadata(table, theirs) || !agrees_on_metadata(theirs, table) {
        "other metadata columns"
    } else if table.columns.iter().any(|(name, own)| theirs.columns.get(name).is_some_and(|other| other != own)) {
        "other column types"
    } else {
        return Ok(());
    };
    Err(flow.place.refusal(format!("`{}` has the same source table with {difference}; {APART}", other.target)))
}

/// Whether `other` has no other use for the names of the table's metadata columns.
fn agrees_on_metadata(table: &Table, other: &Table) -> bool {
    table.metadata.iter().all(|(name, content)| {
        !other.columns.contains_key(name) && other.metadata.get(name).is_none_or(|theirs| theirs == content)
    })
}

/// Chooses the sinks with which the most flows remain, and returns their names.
fn keep_common_sinks(groups: &mut Vec<Group>, remarks: &mut Remarks) -> Vec<String> {
    let sinks_of = |group: &Group| group.iter().map(|(sink, _)| sink.clone()).collect::<BTreeSet<_>>();
    let candidates: Vec<_> = groups.iter().map(sinks_of).collect();
    let flows_with = |sinks: &BTreeSet<_>| sinks.len() * candidates.iter().filter(|own| own.is_superset(sinks)).count();
    // Of equal ones, `max_by_key` takes the last.
    let chosen = candidates.iter().rev().max_by_key(|sinks| flows_with(sinks)).cloned().unwrap_or_default();
    for (group, own) in groups.iter_mut().zip(&candidates) {
        for (_, flow) in group.extract_if(.., |(sink, _)| !own.is_superset(&chosen) || !chosen.contains(sink)) {
            let reason = format!("a job writes every table to every sink, and this one's sinks differ; {APART}");
            remarks.leave_out(&flow.target, flow.place.refusal(reason));
        }
    }
    groups.retain(|group| !group.is_empty());
    chosen.into_iter().collect()
}
