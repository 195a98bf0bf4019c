//! The definition of a new table, from the config and the first rows.

use anabranch_api::{Error, Problem, Result, SinkContext, parse_value, types};
use anabranch_client_kudu::{Bounds, Column, Definition, HashDimension, Partitioning, Range, encode_keys};
use arrow_schema::{DataType, Schema};

use super::{key_blocks::with_small_blocks, mapping};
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
        let splits = &self.range_splits.0;
        if let Some(key) = self.partitioned_by().or(self.replicas.map(|_| "replicas")).filter(|_| !creates) {
            problems.push(Problem::notice(key, "without `create-table`, only `anabranch create` uses this"));
        }
        if self.replicas.is_some_and(|count| count % 2 == 0) {
            problems.push(Problem::error("replicas", "Kudu needs an odd number of replicas"));
        }
        let hashed = self.hash_columns.0.iter().map(|name| ("hash-columns", name));
        for (key, name) in hashed.chain(self.range_column.iter().map(|name| ("range-column", name))) {
            if !table.key.contains(name) && !table.key.is_empty() {
                problems.push(Problem::error(key, not_in_key(name, &table.key.join(", "))));
            }
        }
        for name in &table.key {
            let problem = table.columns.get(name).and_then(|data_type| mapping::key_problem(name, data_type));
            problems.extend(problem.map(|message| Problem::error("key", message).in_table(&table.name)));
        }
        match &self.range_column {
            None if !splits.is_empty() => problems.push(Problem::error("range-splits", "needs `range-column`")),
            Some(name) => {
                let column =
                    table.columns.get(name).and_then(|data_type| mapping::new_column(name, data_type, true).ok());
                let error = column.and_then(|column| self.bounds(&column).err());
                problems.extend(error.map(|error| Problem::error("range-splits", error.message())));
            }
            None => {}
        }
    }

    pub(crate) fn partitioning(&self, key: &[Column]) -> Result<Partitioning> {
        let index = |name: &String| {
            let names = || key.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ");
            key.iter().position(|column| column.name == *name).ok_or_else(|| Error::failed(not_in_key(name, &names())))
        };
        let columns = match &self.hash_columns.0[..] {
            [] => (0..key.len()).collect(),
            names => names.iter().map(index).collect::<Result<_>>()?,
        };
        let buckets = self.hash_buckets.unwrap_or(HASH_BUCKETS);
        let hash: Vec<_> = (buckets > 1).then_some(HashDimension { columns, buckets, seed: 0 }).into_iter().collect();
        let range_column = self.range_column.as_ref().map(index).transpose()?;
        let bounds = range_column.map_or(Ok(vec![Bounds::default()]), |index| self.bounds(&key[index]))?;
        let ranges = bounds.into_iter().map(|bounds| Range { bounds, hash: hash.clone() }).collect();
        Ok(Partitioning { hash, range_columns: range_column.into_iter().collect(), ranges })
    }

    fn bounds(&self, column: &Column) -> Result<Vec<Bounds>> {
        let logical = mapping::logical(column);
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
    /// The definition of a new table. It has the key, then the other columns of `schema`, then those that only the
    /// config lists.
    pub(crate) fn definition_for(&self, schema: &Schema) -> Result<Definition> {
        let given = schema.fields().iter().map(|field| (field.name(), types::logical(field)));
        let known: Vec<_> = given.chain(&self.spec.columns).filter(|(_, data_type)| !data_type.is_null()).collect();
        let mut columns: Vec<Column> = Vec::new();
        for name in &self.spec.key {
            let Some((_, data_type)) = known.iter().find(|(known, _)| *known == name) else {
                return Err(Error::failed(format!("the type of the key column `{name}` is not known"))
                    .with_hint("list it in the table's `columns`"));
            };
            columns.push(mapping::new_column(name, data_type, true)?);
        }
        let partitioning = self.config.layout.partitioning(&columns)?;
        for (name, data_type) in known {
            if columns.iter().all(|column| column.name != *name) {
                columns.push(mapping::new_column(name, data_type, false)?);
            }
        }
        let replicas = self.config.layout.replicas;
        Ok(with_small_blocks(Definition { columns, partitioning, replicas, ..Definition::default() }))
    }
}
