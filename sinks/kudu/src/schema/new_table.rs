//! The definition of a new table, from the config and the first rows.

use anabranch_api::{Error, Problem, Result, SinkContext, parse_value, types};
use anabranch_client_kudu::{Bounds, Column, Definition, HashDimension, Partitioning, Range, encode_keys};
use arrow_schema::{DataType, Schema};

use super::{key_blocks::with_small_blocks, mapping, time_ranges};
use crate::settings::is_mirror;
use crate::{LayoutOptions, cluster::from_kudu, settings::Settings};

const HASH_BUCKETS: u32 = 4;

impl LayoutOptions {
    /// The first of the partitioning's parameters that is set.
    pub(crate) fn partitioned_by(&self) -> Option<&'static str> {
        let parameters = [
            ("hash-columns", !self.hash_columns.0.is_empty()),
            ("hash-buckets", self.hash_buckets.is_some()),
            ("range-column", self.range_column.is_some()),
        ];
        parameters.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }

    pub(crate) fn check(&self, creates: bool, job: &SinkContext<'_>, problems: &mut Vec<Problem>) {
        let table = job.table;
        let mirrors = is_mirror(job.source_kind, job.table);
        let appended = self.range_column.as_ref().filter(|name| !mirrors && !table.key.contains(name));
        let guides_writes = |key: &&str| *key == "range-column" && (self.range_unit.is_some() || appended.is_some());
        let for_creation = self.partitioned_by().filter(|key| !guides_writes(key));
        if let Some(key) = for_creation.or(self.replicas.map(|_| "replicas")).filter(|_| !creates) {
            problems.push(Problem::notice(key, "without `create-table`, only `anabranch create` uses this"));
        }
        if self.replicas.is_some_and(|count| count % 2 == 0) {
            problems.push(Problem::error("replicas", "Kudu needs an odd number of replicas"));
        }
        let hashed = self.hash_columns.0.iter().map(|name| ("hash-columns", name));
        for (key, name) in hashed.chain(self.range_column.iter().map(|name| ("range-column", name))) {
            if !table.key.contains(name) && !table.key.is_empty() && Some(name) != appended {
                problems.push(Problem::error(key, not_in_key(name, &table.key.join(", "))));
            }
        }
        for (name, data_type) in table.columns.iter().filter(|(_, data_type)| !data_type.is_null()) {
            let is_key = table.key.contains(name);
            if let Err(error) = mapping::new_column(name, data_type, is_key) {
                let key = if is_key { "key" } else { "columns" };
                problems.push(Problem::error(key, error.message()).in_table(&table.name));
            }
        }
        if let Some(name) = self.range_column.as_ref().filter(|name| table.lacks_in_deletes(name)) {
            let message = format!("a changelog's deletes may have no `{name}`, and so no range; use `_changed_at`");
            problems.push(Problem::error("range-column", message));
        }
        self.check_range_settings(mirrors, problems);
        if let Some((name, data_type)) = self.range_column.as_ref().and_then(|name| table.columns.get_key_value(name)) {
            problems.extend(self.range_type_problem(name, data_type, appended.is_some()));
        }
    }

    fn check_range_settings(&self, mirrors: bool, problems: &mut Vec<Problem>) {
        let has_splits = !self.range_splits.0.is_empty();
        let has_unit = self.range_unit.is_some();
        let rules = [
            (has_splits && self.range_column.is_none(), "range-splits", "needs `range-column`"),
            (has_unit && self.range_column.is_none(), "range-unit", "needs `range-column`"),
            (
                has_unit && has_splits,
                "range-splits",
                "leaves no room for the ranges of `range-unit`; remove one of them",
            ),
            (
                has_unit && mirrors,
                "range-unit",
                "a copy of a Kudu table follows its source's ranges, or `range-splits`",
            ),
            (!has_unit && self.max_ranges.is_some(), "max-ranges", "needs `range-unit`"),
        ];
        let broken = rules.into_iter().filter(|(is_broken, ..)| *is_broken);
        problems.extend(broken.map(|(_, key, message)| Problem::error(key, message)));
    }

    fn range_type_problem(&self, name: &str, data_type: &DataType, is_appended: bool) -> Option<Problem> {
        if data_type.is_null() {
            return None;
        }
        if let Some(message) = self.range_unit.and_then(|_| time_ranges::type_problem(name, data_type)) {
            return Some(Problem::error("range-column", message));
        }
        match mapping::new_column(name, data_type, true) {
            Ok(column) => self.bounds(&column).err().map(|error| Problem::error("range-splits", error.message())),
            Err(error) => is_appended.then(|| Problem::error("range-column", error.message())),
        }
    }

    fn bounds(&self, column: &Column) -> Result<Vec<Bounds>> {
        let logical = mapping::logical(column);
        if self.range_unit.is_some() {
            // The ranges come with their rows.
            return time_ranges::type_problem(&column.name, &logical).map_or(Ok(Vec::new()), |m| Err(Error::failed(m)));
        }
        let mut edges = vec![Vec::new()];
        // Without a zone, a time is read as UTC.
        let parsed_as =
            if let DataType::Timestamp(unit, _) = logical { DataType::Timestamp(unit, None) } else { logical.clone() };
        for text in &self.range_splits.0 {
            let cells =
                parse_value(text, &parsed_as).and_then(|value| mapping::to_cells(&value, &parsed_as, column).ok());
            let name = &column.name;
            let wanted = types::name(&logical);
            let misfit =
                || Error::failed(format!("the range split {text:?} is not a value of `{name}`, which is {wanted}"));
            edges.extend(encode_keys(&[column], &[cells.ok_or_else(misfit)?]).map_err(from_kudu)?);
        }
        edges.sort();
        edges.dedup();
        edges.push(Vec::new());
        Ok(edges.windows(2).map(|pair| Bounds { lower: pair[0].clone(), upper: pair[1].clone() }).collect())
    }
}

fn not_in_key(name: &str, key: &str) -> String {
    format!("Kudu partitions only by key columns, and `{name}` is not in [{key}]")
}

impl Settings {
    pub(crate) fn partitioning(&self, key: &[Column]) -> Result<Partitioning> {
        let layout = &self.config.layout;
        let index = |name: &String| {
            let names = || key.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ");
            key.iter().position(|column| column.name == *name).ok_or_else(|| Error::failed(not_in_key(name, &names())))
        };
        let columns = match &layout.hash_columns.0[..] {
            // Without the appended column, a key has the same bucket in every range.
            [] => (0..key.len()).filter(|&index| Some(&key[index].name) != self.appended_column()).collect(),
            names => names.iter().map(index).collect::<Result<_>>()?,
        };
        let buckets = layout.hash_buckets.unwrap_or(HASH_BUCKETS);
        let hash: Vec<_> = (buckets > 1).then_some(HashDimension { columns, buckets, seed: 0 }).into_iter().collect();
        let range_column = layout.range_column.as_ref().map(index).transpose()?;
        let bounds = range_column.map_or(Ok(vec![Bounds::default()]), |index| layout.bounds(&key[index]))?;
        let ranges = bounds.into_iter().map(|bounds| Range { bounds, hash: hash.clone() }).collect();
        Ok(Partitioning { hash, range_columns: range_column.into_iter().collect(), ranges })
    }

    /// The definition of a new table. It has the key, then the other columns of `schema`, then those that only the
    /// config lists.
    pub(crate) fn definition_for(&self, schema: &Schema) -> Result<Definition> {
        let given = schema.fields().iter().map(|field| (field.name(), types::logical(field)));
        let known: Vec<_> = given.chain(&self.spec.columns).filter(|(_, data_type)| !data_type.is_null()).collect();
        let mut columns: Vec<Column> = Vec::new();
        for name in self.spec.key.iter().chain(self.appended_column()) {
            let Some((_, data_type)) = known.iter().find(|(known, _)| *known == name) else {
                return Err(Error::failed(format!("the type of the key column `{name}` is not known"))
                    .with_hint("list it in the table's `columns`"));
            };
            columns.push(mapping::new_column(name, data_type, true)?);
        }
        let partitioning = self.partitioning(&columns)?;
        for (name, data_type) in known {
            if columns.iter().all(|column| column.name != *name) {
                columns.push(mapping::new_column(name, data_type, false)?);
            }
        }
        let replicas = self.config.layout.replicas;
        Ok(with_small_blocks(Definition { columns, partitioning, replicas, ..Definition::default() }))
    }
}
