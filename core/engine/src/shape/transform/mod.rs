//! Computes columns, judges rows by a filter, and gives columns a sink's own types.
//!
//! This comes before the values that a source left out are filled in, since those are found under the sink's names and
//! the column that an expression reads may never reach the sink. What cannot be decided yet travels on in the batch's
//! [facts], and the [stages](crate::stages) around the writer finish it.

mod evaluator;
pub(crate) mod facts;
pub(crate) mod precompute;
mod rows;
mod steps;

use std::collections::BTreeMap;

use anabranch_api::{Error, Position, Result};
use anabranch_expr::{Expression, TimeZone};
use arrow_schema::DataType;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::evaluator::type_in_condition;
pub(crate) use self::{evaluator::Evaluator, rows::as_deletes, steps::Transformer};

const FILTER: &str = "filter";
const WRITE_AS: &str = "write-as";
/// Enough to tell settings apart, and little to go on for someone who wants to guess a secret in one.
const DIGEST_BYTES: usize = 6;

/// What one sink does to a table's rows, beyond choosing and renaming columns.
#[derive(Debug, Clone)]
pub struct Transform {
    /// A row must pass all of them.
    pub filters: Vec<Expression>,
    pub computed: BTreeMap<String, Expression>,
    /// The types that `columns` gives the source's columns.
    pub declared: BTreeMap<String, DataType>,
    /// The types that columns are converted to, after they are computed.
    pub casts: BTreeMap<String, DataType>,
    /// The zone in which instants get their dates and clock times.
    pub zone: TimeZone,
    pub write_as: WriteAs,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WriteAs {
    /// The table equals its source.
    #[default]
    Mirror,
    /// A deleted row stays with its last values. The table gets `_deleted` and `_deleted_at`.
    SoftDelete,
    /// Each change is appended as a row, with `_op`, `_changed_at` and `_sequence`. The source needs no key.
    Changelog,
}

impl Default for Transform {
    fn default() -> Self {
        let (filters, computed, declared, casts, write_as) = Default::default();
        Self { filters, computed, declared, casts, zone: TimeZone::UTC, write_as }
    }
}

impl Transform {
    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.filters.iter().chain(self.computed.values())
    }

    /// Whether the sink's rows are other than the source's, apart from their types.
    pub fn changes_rows(&self) -> bool {
        self.expressions().next().is_some() || self.write_as != WriteAs::Mirror
    }

    /// A digest of each setting that decides what the rows are, by the setting's name.
    pub(crate) fn digests(&self) -> BTreeMap<String, String> {
        let computed = self.computed.iter().map(|(name, expression)| (format!("computed.{name}"), digest(expression)));
        let mut digests: BTreeMap<_, _> = computed.collect();
        if !self.filters.is_empty() {
            let mut filters = Vec::from_iter(self.filters.iter().map(digest));
            filters.sort();
            filters.dedup();
            digests.insert(FILTER.into(), filters.join(" "));
        }
        if !digests.is_empty() && self.zone != TimeZone::UTC {
            let offset = || self.zone.to_offset(jiff::Timestamp::UNIX_EPOCH).to_string();
            digests.insert("time-zone".into(), self.zone.iana_name().map_or_else(offset, str::to_owned));
        }
        match self.write_as {
            WriteAs::Mirror => None,
            WriteAs::SoftDelete => digests.insert(WRITE_AS.into(), "soft-delete".into()),
            WriteAs::Changelog => digests.insert(WRITE_AS.into(), "changelog".into()),
        };
        digests
    }

    /// The settings that are not as they were when a sink read up to `position`, if any of its rows depend on them.
    pub fn changes_since(&self, position: &Position, has_table: bool) -> Vec<String> {
        if position.cursors.is_empty() || !(has_table || position.notes.has_filtered) {
            return Vec::new();
        }
        let [then, now] = [&position.notes.shaped_by, &self.digests()];
        let names = then.keys().chain(now.keys().filter(|name| !then.contains_key(*name)));
        names.filter(|name| then.get(*name) != now.get(*name)).cloned().collect()
    }

    /// Whether writing the source's rows again brings all of a table in line with the `changed` settings.
    pub(crate) fn can_rewrite(&self, changed: &[String]) -> bool {
        match self.write_as {
            WriteAs::Mirror => true,
            // The source no longer has the rows that are marked as deleted.
            WriteAs::SoftDelete => changed == [FILTER],
            WriteAs::Changelog => false,
        }
    }

    /// Fails if a table that was written up to `position` is to become a changelog, or to stop being one.
    pub(crate) fn check_kind_of_table(&self, position: &Position) -> Result<()> {
        let is_changelog = self.write_as == WriteAs::Changelog;
        if position.cursors.is_empty() || position.notes.numbering.is_some() == is_changelog {
            return Ok(());
        }
        let was = if is_changelog { "was not" } else { "was" };
        Err(Error::failed(format!("the table {was} written as a changelog, which cannot change"))
            .with_hint("restore `write-as`, or write to a new table with another sink"))
    }
}

fn digest(expression: &Expression) -> String {
    expression.fingerprint()[..DIGEST_BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
}
