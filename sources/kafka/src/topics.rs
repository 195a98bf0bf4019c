//! Which topics are read, and which tables each feeds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use anabranch_api::{Code, Problem, Split, TableId, TableSpec, lock, nearest};
use anabranch_formats::{Format, Route, entry_of};
use regex::Regex;

pub(crate) enum Topics {
    Listed(Vec<Arc<str>>),
    Matching(Regex),
}

impl Topics {
    pub(crate) fn check(entries: &[String], pattern: Option<&str>, problems: &mut Vec<Problem>) -> Self {
        match (entries, pattern) {
            ([], None) => {
                let message = "name at least one topic in `topic`, or give a `topic-pattern`";
                problems.push(Problem::error("topic", message).with_code(Code::MissingKey));
            }
            // As in Kafka and Flink, it must match the whole name.
            ([], Some(pattern)) => match Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))) {
                Ok(regex) => return Self::Matching(regex),
                Err(cause) => {
                    let cause = cause.to_string();
                    let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    problems.push(Problem::error("topic-pattern", format!("is not a regular expression: {cause}")));
                }
            },
            (_, Some(_)) => problems.push(Problem::error("topic-pattern", "give either this or `topic`")),
            (_, None) => {}
        }
        let mut topics: Vec<Arc<str>> = Vec::new();
        // Flink separates topics with semicolons. No topic name holds one, or a comma.
        for topic in entries.iter().flat_map(|entry| entry.split([';', ','])).map(str::trim) {
            let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
            if !(1..=249).contains(&topic.len()) || !topic.chars().all(is_legal) {
                let message =
                    format!("{topic:?} is not a topic name: those have 1 to 249 letters, digits, `.`, `_` or `-`");
                problems.push(Problem::error("topic", message));
            } else if topics.iter().all(|other| **other != *topic) {
                topics.push(topic.into());
            }
        }
        Self::Listed(topics)
    }

    pub(crate) fn contains(&self, topic: &str) -> bool {
        match self {
            Self::Listed(topics) => topics.iter().any(|listed| **listed == *topic),
            // Kafka's and Debezium's own topics start like this.
            Self::Matching(pattern) => !topic.starts_with("__") && pattern.is_match(topic),
        }
    }
}

/// A partition, as messages name it.
pub(crate) fn place(Split { stream, partition }: &Split) -> String {
    format!("topic {stream}, partition {partition}")
}

pub(crate) fn last_part(topic: &str) -> &str {
    topic.rsplit('.').next().unwrap_or(topic)
}

/// Routes topics to tables by their names alone, with no I/O.
pub(crate) struct Router {
    pub(crate) topics: Topics,
    pub(crate) format: Format,
    /// The entries of `tables`, patterns included.
    pub(crate) entries: Vec<Arc<TableSpec>>,
    /// The topics in which discovery has met a table that they are not named after.
    pub(crate) mixed: Mutex<BTreeSet<Arc<str>>>,
}

#[derive(Default)]
pub(crate) struct Routes {
    pub(crate) by_topic: BTreeMap<Arc<str>, Route>,
    /// The tables that two topics are named after, which neither feeds.
    pub(crate) contested: Vec<(TableId, [Arc<str>; 2])>,
    /// The tables that no topic is named after.
    pub(crate) unnamed: Vec<TableId>,
}

impl Router {
    /// Whether every message of the topic is the table's, whatever the message says.
    pub(crate) fn owns(&self, table: &TableSpec, topic: &str) -> bool {
        if table.is_pattern() {
            return false;
        }
        let is_only_pair =
            matches!((&self.topics, &self.entries[..]), (Topics::Listed(t), [e]) if t.len() == 1 && !e.is_pattern());
        if is_only_pair && !self.format.has_events() {
            return true;
        }
        if table.from.contains('*') {
            return TableSpec::new(&table.from, &[]).is_fed_by(topic);
        }
        // Discovery fills in `from` too. But only a `from` that the user wrote overrides the table that a message
        // names.
        table.is_fed_by(topic)
            && match entry_of(&self.entries, table).filter(|entry| !entry.is_pattern()) {
                // Canal's and Maxwell's topics often mix tables, even under the name of one.
                Some(entry) => !(self.format.is_binlog() && entry.from == entry.name),
                None => !self.format.is_binlog() && !lock(&self.mixed).contains(topic),
            }
    }

    pub(crate) fn routes<'t>(
        &self,
        topics: impl Iterator<Item = &'t Arc<str>> + Clone,
        tables: &[Arc<TableSpec>],
    ) -> Routes {
        let mut routes = Routes::default();
        let mut owners = BTreeMap::<_, Vec<_>>::new();
        for (id, table) in tables.iter().enumerate().filter(|(_, table)| !table.is_pattern()) {
            let mut owned: Vec<_> = topics.clone().filter(|topic| self.owns(table, topic)).collect();
            if let Some(&exact) = owned.iter().find(|topic| table.from.contains('.') && ****topic == *table.from) {
                owned = vec![exact];
            }
            match owned[..] {
                [] => routes.unnamed.push(id),
                [first, second, ..] if !table.from.contains('*') => {
                    routes.contested.push((id, [first.clone(), second.clone()]));
                    owners.entry(first).or_default();
                    owners.entry(second).or_default();
                }
                _ => owned.into_iter().for_each(|topic| owners.entry(topic).or_default().push(id)),
            }
        }
        let unnamed: Arc<[_]> = routes.unnamed[..].into();
        let may_mix = self.format.has_events() && !unnamed.is_empty();
        for topic in topics {
            let route = match owners.remove(topic) {
                Some(owners) => Route::All(owners.into()),
                None if may_mix => Route::ByMessage(unnamed.clone()),
                None => continue,
            };
            routes.by_topic.insert(topic.clone(), route);
        }
        routes
    }

    /// Reports the listed topics and the tables that cannot find each other.
    pub(crate) fn check(&self, problems: &mut Vec<Problem>) {
        let (Topics::Listed(topics), tables) = (&self.topics, &self.entries) else { return };
        let routes = self.routes(topics.iter(), tables);
        for (id, [first, second]) in &routes.contested {
            let message = format!("both `{first}` and `{second}` match this table; say which with `from`");
            problems.push(Problem::error("from", message).in_table(&tables[*id].name));
        }
        let unnamed = || routes.unnamed.iter().map(|&id| &tables[id]);
        for table in
            unnamed().filter(|table| self.format.has_events() && table.from.contains('*') && table.key.is_empty())
        {
            let message = "a table that merges the source tables of a topic must state its key; if a key may be in two of \
                           them, add a column of `metadata` to it, such as `shard: source.table`";
            problems.push(Problem::error("key", message).with_code(Code::MissingKey).in_table(&table.name));
        }
        for topic in topics {
            let name = last_part(topic);
            let may_be_found =
                |entry: &Arc<TableSpec>| entry.is_pattern() && (self.format.has_events() || entry.is_fed_by(topic));
            match routes.by_topic.get(topic) {
                Some(Route::ByMessage(_)) if self.format.is_debezium() => {
                    if let Some(near) = nearest(name, unnamed().map(|table| table.name.as_str())) {
                        let message = format!(
                            "the topic `{topic}` is not named after this table, so only events whose `source.table` is \
                             `{near}` reach it; did you mean `{name}`?"
                        );
                        problems.push(Problem::warning("", message).in_table(near));
                    }
                }
                None if !tables.iter().any(may_be_found) => {
                    let message =
                        format!("the topic `{topic}` feeds no table; add `{name}` to `tables`, or name it in a `from`");
                    problems.push(Problem::error("topic", message));
                }
                _ => {}
            }
        }
        if !topics.is_empty() && !routes.by_topic.values().any(|route| matches!(route, Route::ByMessage(_))) {
            for table in unnamed() {
                let message = format!("no topic in `source.topic` is named `{0}` or ends with `.{0}`", table.from);
                problems.push(Problem::error("", message).in_table(&table.name));
            }
        }
    }
}
