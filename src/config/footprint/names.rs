//! The names that a pattern's tables may have, as far as the config tells.

use std::sync::Arc;

use anabranch_api::{SourceKind, TableSpec};
use anabranch_config_schema::is_valid_name;

/// What a `*` stands for in an example.
const FILLER: &str = "x";

/// A table entry whose `from` and `except` match the value of `${table}`, not the source's full names.
#[derive(Debug, Clone)]
pub(in crate::config) struct Names(TableSpec);

impl Names {
    /// The names of an entry's tables, without those that other `entries` match, and without those in `apart`, which
    /// have settings of their own.
    pub(in crate::config) fn of(
        entry: &TableSpec,
        entries: &[Arc<TableSpec>],
        apart: Vec<String>,
        source: Option<SourceKind>,
    ) -> Self {
        let has_whole_names = matches!(source, Some(SourceKind::Table { .. }));
        let short = |name: &'_ str| match name.rsplit_once('.') {
            Some((_, last)) if !has_whole_names => last.to_owned(),
            _ => name.to_owned(),
        };
        let takes_over = |other: &&Arc<TableSpec>| {
            !other.is_pattern() || (other.from.len() > entry.from.len() && other.except.is_empty())
        };
        let left_out = entry.except.iter().chain(entries.iter().filter(takes_over).map(|other| &other.from));
        // `archive.*` rules out no name, since other topics may end in the same way.
        let left_out = left_out.filter(|name| short(name) == **name || !short(name).contains('*'));
        let listed = entries.iter().filter(|other| !other.is_pattern()).map(|other| other.name.clone());
        let except = left_out.map(|name| short(name)).chain(listed).chain(apart).collect();
        Self(TableSpec { from: short(&entry.from), except, ..TableSpec::new(&entry.name, &[]) })
    }

    pub(super) fn pattern(&self) -> &str {
        &self.0.from
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        is_valid_name(name) && self.0.is_fed_by(name)
    }
}

/// A text that both patterns match if any does. The caller checks that.
pub(super) fn common_example(first: &str, second: &str) -> String {
    let (Some((first_start, first_rest)), Some((second_start, second_rest))) =
        (first.split_once('*'), second.split_once('*'))
    else {
        return if first.contains('*') { second } else { first }.to_owned();
    };
    let (first_middle, first_end) = first_rest.rsplit_once('*').unwrap_or(("", first_rest));
    let (second_middle, second_end) = second_rest.rsplit_once('*').unwrap_or(("", second_rest));
    let start = std::cmp::max_by_key(first_start, second_start, |text| text.len());
    let end = std::cmp::max_by_key(first_end, second_end, |text| text.len());
    [start, first_middle, FILLER, second_middle, end].concat().replace('*', FILLER)
}
