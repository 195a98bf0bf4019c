//! Works out how each sink shapes a table, and what the source must read for all of them.

use std::collections::BTreeMap;

use anabranch_api::{ExpressionText, LeftOut, OneOrMany, TableConfig, TableSpec, check_renames, names, nearest, types};
use anabranch_config_schema::{Code, Config, Problem, Section, matches_pattern};
use anabranch_engine::{Transform, WriteAs, type_in_condition};
use anabranch_expr::{Expression, Fault, TimeZone};
use arrow_schema::{DataType, Schema};
use schemars::JsonSchema;
use serde::Deserialize;

const FILTER: &str = "filter";

/// The settings that shape a table for one sink.
#[derive(Debug, Default, Deserialize, JsonSchema)]
pub(crate) struct SinkShapeConfig {
    /// What the sink's table holds. Defaults to `mirror`.
    #[serde(rename = "write-as")]
    write_as: Option<WriteAs>,

    /// A condition that rows must meet for this sink, besides the table's own `filter`.
    #[schemars(example = &"region = 'EU'")]
    filter: Option<ExpressionText>,

    /// Computed columns for this sink, besides the table's own.
    #[serde(default)]
    #[schemars(example = serde_json::json!({"email": "SHA256(email)"}))]
    computed: BTreeMap<String, ExpressionText>,

    /// The only columns for this sink, among those that the table's own settings pass.
    #[serde(default)]
    #[schemars(example = ["status", "price"])]
    include: OneOrMany,

    /// Columns to leave out of this sink, besides those in the table's own `exclude`.
    #[serde(default)]
    #[schemars(example = ["note"])]
    exclude: OneOrMany,

    /// The name that a source column has in this sink.
    #[serde(default)]
    #[schemars(example = serde_json::json!({"count": "count_2"}))]
    rename: BTreeMap<String, String>,

    /// The types that columns are converted to for this sink, by the source's names.
    #[serde(default)]
    #[schemars(example = serde_json::json!({"count": "string"}))]
    columns: BTreeMap<String, String>,
}

/// A table as one sink gets it.
pub(super) struct Shaped {
    pub(super) table: TableSpec,
    pub(super) transform: Transform,
}

/// An expression, and where it is set: by the index of its section, and its key there.
struct Written {
    expression: Expression,
    section: usize,
    key: String,
}

/// Adds up the settings of a table's entry and those of one sink.
struct Shaper<'c, 'a> {
    config: &'c mut Config<'a>,
    /// The entry, and then the sink's sections from the widest to the narrowest.
    sections: Vec<Section<'a>>,
    table: TableSpec,
    filters: Vec<Written>,
    computed: BTreeMap<String, Written>,
    transform: Transform,
}

/// Widens an entry of `tables` to all that its sinks need of the source. `has_expressions` says whether the entry has any.
pub(super) fn for_source(
    config: &mut Config<'_>,
    entry: TableSpec,
    has_expressions: bool,
    zone: &TimeZone,
) -> TableSpec {
    let mut lanes = Vec::new();
    for sink in config.sink_names() {
        let mut tables = if entry.is_pattern() { config.unlisted_tables(&sink) } else { Vec::new() };
        tables.retain(|name| matches_pattern(&entry.name, name));
        lanes.extend(tables.into_iter().chain([entry.name.clone()]).map(|table| (sink.clone(), table)));
    }
    if !has_expressions && lanes.iter().all(|(sink, table)| config.sink_additions(sink, &entry.name, table).is_empty())
    {
        return entry;
    }
    let mut spec = entry.clone();
    if let Some(shaper) = Shaper::of_entry(config, &entry, zone) {
        spec.columns.retain(|column, _| shaper.transform.declared.contains_key(column));
        spec.key = shaper.source_key();
    }
    for (sink, name) in lanes {
        let Some(Shaped { table, transform }) =
            for_sink(config, &sink, &TableSpec { name, ..spec.clone() }, zone, None)
        else {
            continue;
        };
        spec.wants_change_facts |= transform.write_as != WriteAs::Mirror;
        spec.shape.inputs.extend(table.shape.inputs.iter().cloned());
        spec.shape.in_sinks.push(table.shape);
    }
    spec.shape.inputs.sort();
    spec.shape.inputs.dedup();
    spec
}

/// Shapes a table, which is as the source reads it, for one sink. `sampled` are the columns that the source really has.
pub(super) fn for_sink(
    config: &mut Config<'_>,
    sink: &str,
    table: &TableSpec,
    zone: &TimeZone,
    sampled: Option<&Schema>,
) -> Option<Shaped> {
    let additions = config.sink_additions(sink, &table.shape.entry, &table.name);
    let mut shaper = Shaper::of_entry(config, table, zone)?;
    additions.into_iter().for_each(|section| shaper.add_sink_section(section));
    shaper.check_key(&table.key);
    Some(shaper.finish(sampled))
}

/// Adds the columns that the source really has to those that `columns` lists.
pub(super) fn add_sampled(columns: &mut BTreeMap<String, DataType>, sampled: &Schema) {
    for field in sampled.fields().iter().filter(|field| !field.data_type().is_null()) {
        columns.entry(field.name().clone()).or_insert_with(|| types::logical(field).clone());
    }
}

impl<'c, 'a> Shaper<'c, 'a> {
    fn of_entry(config: &'c mut Config<'a>, table: &TableSpec, zone: &TimeZone) -> Option<Self> {
        let section = config.entry_for(&table.shape.entry, &table.name)?;
        let TableConfig { key, columns, computed, filter, .. } = config.parse(&section)?;
        let mut table = table.clone();
        table.shape.inputs.clear();
        table.shape.in_sinks.clear();
        if !key.0.is_empty() {
            table.key = key.0;
        }
        let transform = Transform { zone: zone.clone(), ..Transform::default() };
        let (filters, all_computed) = Default::default();
        let mut shaper = Self { config, sections: vec![section], table, filters, computed: all_computed, transform };
        shaper.add_expressions(filter, computed);
        // The type of a computed column is that of its result, unless an expression reads a source column of that name.
        for (column, data_type) in
            columns.into_iter().filter_map(|(name, text)| Some((name, types::parse(&text).ok()?)))
        {
            let is_read = shaper.written().any(|written| written.expression.columns().contains(&column));
            let Transform { casts, declared, .. } = &mut shaper.transform;
            if shaper.computed.contains_key(&column) && !is_read { casts } else { declared }.insert(column, data_type);
        }
        Some(shaper)
    }

    fn written(&self) -> impl Iterator<Item = &Written> {
        self.filters.iter().chain(self.computed.values())
    }

    /// Reports a problem in the section that was added last.
    fn report(&mut self, problem: Problem) {
        self.report_in(self.sections.len() - 1, problem);
    }

    fn report_in(&mut self, section: usize, problem: Problem) {
        self.config.report(&self.sections[section], [problem]);
    }

    fn add_expressions(&mut self, filter: Option<ExpressionText>, computed: BTreeMap<String, ExpressionText>) {
        let filter = filter.and_then(|text| self.parse(FILTER.into(), &text));
        self.filters.extend(filter);
        for (column, text) in computed {
            let written = self.parse(format!("computed.{column}"), &text);
            self.computed.extend(written.map(|written| (column, written)));
        }
    }

    fn parse(&mut self, key: String, ExpressionText(text): &ExpressionText) -> Option<Written> {
        let section = self.sections.len() - 1;
        let mut resolve = |literal: &str| self.config.expand_literal(&self.sections[section], &key, literal);
        match Expression::parse(text, &mut resolve) {
            Ok(expression) => {
                for literal in expression.key_literals() {
                    self.config.note_secret_literal(&self.sections[section], &key, &literal);
                }
                Some(Written { expression, section, key })
            }
            Err(fault) => {
                self.report(problem(&key, fault));
                None
            }
        }
    }

    fn add_sink_section(&mut self, section: Section<'a>) {
        let settings: SinkShapeConfig = self.config.parse(&section).unwrap_or_default();
        self.sections.push(section);
        self.transform.write_as = settings.write_as.unwrap_or(self.transform.write_as);
        self.exclude(settings.exclude.0);
        self.add_expressions(settings.filter, settings.computed);
        self.table.shape.further_includes.push(settings.include.0);

        self.table.shape.rename.extend(settings.rename.clone());
        let mut problems = Vec::new();
        check_renames(&self.table.shape.rename, &self.table.metadata, |key, message| {
            problems.push(Problem::error(key, message))
        });
        problems.retain(|_| !settings.rename.is_empty());
        for (column, text) in settings.columns {
            match types::parse(&text) {
                Ok(data_type) => drop(self.transform.casts.insert(column, data_type)),
                Err(message) => problems.push(Problem::error(format!("columns.{column}"), message)),
            }
        }
        problems.into_iter().for_each(|problem| self.report(problem));
    }

    /// A sink can also leave out the metadata columns and the computed columns of wider settings.
    fn exclude(&mut self, patterns: Vec<String>) {
        if let Some(column) = self.table.key.iter().find(|column| patterns.contains(column)) {
            self.report(Problem::error("exclude", format!("`{column}` is part of the key, and cannot be left out")));
        }
        let TableSpec { key, shape, .. } = &mut self.table;
        let stays =
            |column: &String| key.contains(column) || !patterns.iter().any(|item| matches_pattern(item, column));
        self.computed.retain(|column, _| stays(column));
        shape.always.retain(stays);
        shape.stated.retain(stays);
        shape.exclude.extend(patterns);
    }

    /// The source's columns that the key is made of. A change of one of them is a change of key.
    fn source_key(&self) -> Vec<String> {
        let mut columns = Vec::new();
        for column in &self.table.key {
            let inputs = self.computed.get(column).map_or(std::slice::from_ref(column), |it| it.expression.columns());
            for input in inputs {
                if !columns.contains(input) {
                    columns.push(input.clone());
                }
            }
        }
        columns
    }

    /// A delete may have only the columns of `source_key`, so a computed key column must do with those.
    fn check_key(&mut self, source_key: &[String]) {
        let key = self.table.key.iter().filter_map(|column| Some((column, self.computed.get(column)?)));
        let faults = key.filter_map(|(column, Written { expression, section, key })| {
            let input = expression.columns().iter().find(|input| !source_key.contains(input));
            let message = match input {
                Some(input) => {
                    format!("`{column}` is part of the key, so it cannot read `{input}`, which a delete may lack")
                }
                None if source_key.is_empty() => "the key must depend on a column of the source".to_owned(),
                None => return None,
            };
            let hint =
                input.map(|_| "compute it in the table's own entry of `tables`, and state `key` there".to_owned());
            let span = input.and_then(|input| expression.span_of(input)).unwrap_or(0..usize::MAX);
            Some((*section, problem(key, Fault { message, hint, span })))
        });
        for (section, problem) in faults.collect::<Vec<_>>() {
            self.report_in(section, problem);
        }
    }

    fn finish(mut self, sampled: Option<&Schema>) -> Shaped {
        let mut known = self.transform.declared.clone();
        sampled.inspect(|sampled| add_sampled(&mut known, sampled));
        let mut columns = known.clone();
        let mut problems = Vec::new();
        let filters = self.filters.iter().map(|written| (None, written));
        for (column, written) in filters.chain(self.computed.iter().map(|(column, written)| (Some(column), written))) {
            let result = self.type_of(written, &known, sampled);
            let result = result.map_err(|fault| problems.push((written.section, problem(&written.key, fault))));
            match (column, result.ok().flatten()) {
                (Some(column), Some(data_type)) => drop(columns.insert(column.clone(), data_type)),
                (Some(column), None) => drop(columns.remove(column)),
                (None, _) => {}
            }
        }
        problems.into_iter().for_each(|(section, problem)| self.report_in(section, problem));

        let Self { mut table, filters, computed, mut transform, .. } = self;
        transform.filters = filters.into_iter().map(|written| written.expression).collect();
        transform.computed = computed.into_iter().map(|(column, written)| (column, written.expression)).collect();
        columns.extend(transform.casts.clone());
        table.columns = columns;
        let shape = &mut table.shape;
        shape.computed = transform.computed.keys().cloned().collect();
        shape.always.extend(shape.computed.clone());
        shape.retyped = transform.casts.keys().cloned().collect();
        shape.inputs = transform.expressions().flat_map(Expression::columns).cloned().collect();
        shape.changes_rows = transform.changes_rows();
        Shaped { table, transform }
    }

    /// The type of an expression's result, if those of all its columns are `known`.
    fn type_of(
        &self,
        Written { expression, key, .. }: &Written,
        known: &BTreeMap<String, DataType>,
        sampled: Option<&Schema>,
    ) -> Result<Option<DataType>, Fault> {
        let mut inputs = Vec::new();
        for name in expression.columns() {
            let spelled_otherwise = || Some(known.iter().find(|(column, _)| names::stands_for(column, name))?.1);
            let data_type = known.get(name).or_else(spelled_otherwise);
            if let Some(sampled) = sampled.filter(|sampled| data_type.is_none() && !has_column(sampled, name)) {
                return Err(self.unknown_column(expression, name, sampled));
            }
            inputs.push(data_type.cloned().unwrap_or(DataType::Null));
        }
        let bound = expression.bind(&inputs, &self.transform.zone)?;
        if key == FILTER {
            type_in_condition(bound.data_type()).map_err(|message| Fault {
                message,
                hint: None,
                span: 0..usize::MAX,
            })?;
        }
        Ok(Some(bound.data_type().clone()).filter(|result| !result.is_null() && !inputs.contains(&DataType::Null)))
    }

    fn unknown_column(&self, expression: &Expression, name: &str, sampled: &Schema) -> Fault {
        let hint = match nearest(name, sampled.fields().iter().map(|field| field.name().as_str())) {
            _ if self.computed.contains_key(name) => {
                "an expression cannot read a computed column; repeat its expression".into()
            }
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "to read it as null where it is missing, give it a type in the table's `columns`".into(),
        };
        let span = expression.span_of(name).unwrap_or(0..usize::MAX);
        Fault { message: format!("the source's rows have no column `{name}`"), hint: Some(hint), span }
    }
}

/// A column that is null so far has no type, and is only named in the schema's metadata.
fn has_column(sampled: &Schema, name: &str) -> bool {
    let undecoded = LeftOut::of(sampled).runs;
    let mut columns = sampled.fields().iter().map(|field| field.name()).chain(undecoded.keys());
    columns.any(|column| names::stands_for(column, name))
}

fn problem(key: &str, Fault { message, hint, span }: Fault) -> Problem {
    Problem {
        within: Some(span),
        help: hint.map(Into::into),
        ..Problem::error(key, message).with_code(Code::InvalidExpression)
    }
}
