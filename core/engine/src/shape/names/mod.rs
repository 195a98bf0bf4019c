//! Gives the columns of each batch the names that they have in one sink's table.

mod scope;

use std::{collections::HashMap, sync::Arc};

use anabranch_api::{
    ChangeBatch, Error, Fit, Naming, Result, SINKS_ENTRY, Shape, Step, TableChange, TableDefinition, TableSpec,
    Unchanged, convert, fit,
    names::{SOURCE_NAMES, SourceNames, are_alike, fields_within, in_yaml, is_inferred, map_fields, plain},
};
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow_select::zip::zip;

use self::scope::{Column, Given, Scope};

pub(crate) struct ColumnNames {
    /// `None` for a sink that takes every name as it comes.
    naming: Option<Naming>,
    shape: Shape,
    columns: Scope,
    last: Option<Arc<Plan>>,
}

/// What becomes of the columns of a batch.
struct Plan {
    given: SchemaRef,
    has_values: Vec<bool>,
    schema: SchemaRef,
    /// For each column of `schema`, those of the batch that feed it, with their new types.
    inputs: Vec<Vec<(usize, DataType)>>,
    /// The columns that have no place. They lose nothing until they have a value.
    clashes: Vec<(usize, Clash)>,
}

/// Two columns or nested fields that would become one.
struct Clash {
    /// The path of the column or field, as `rename` would list it.
    path: String,
    name: String,
    rival_path: String,
    rival: String,
}

impl ColumnNames {
    /// `stored` are the columns that the sink's table has.
    pub(crate) fn new(naming: Option<Naming>, table: &TableSpec, stored: Option<&SchemaRef>) -> Self {
        let mut names = Self { naming, shape: table.shape.clone(), columns: Scope::default(), last: None };
        let Some(naming) = naming else { return names };
        if let Some(stored) = stored {
            names.shape = table.shape.with_nested_of(stored);
            let fields: Vec<_> = stored.fields().iter().map(|field| field.as_ref().clone()).collect();
            names.columns = stored_scope(&fields, "", &SourceNames::of(stored), &table.shape);
        }
        let table = table.in_sinks();
        for name in &table.key {
            let index = names.columns.declare(name, &naming);
            names.columns.columns[index].source.get_or_insert_with(|| name.clone());
        }
        for name in table.columns.keys().chain(names.shape.renamed_columns().map(|(_, to)| to)) {
            names.columns.declare(name, &naming);
        }
        names
    }

    /// The table's name for a column, from the one that `rename` leaves it with.
    pub(crate) fn stored<'a>(&'a self, name: &'a str) -> &'a str {
        let index = self.naming.and_then(|naming| self.columns.find(name, &naming));
        index.map_or(name, |index| &self.columns.columns[index].stored)
    }

    /// The reverse of [`Self::stored`].
    pub(crate) fn given<'a>(&'a self, stored: &'a str) -> &'a str {
        let column = self.columns.columns.iter().find(|column| column.stored == stored);
        column.and_then(|column| column.source.as_deref()).unwrap_or(stored)
    }

    /// The steps of an event as the sink gets them: its columns chosen, renamed and made to fit. They end with a stop
    /// before the first value of a column that would become one with another.
    pub(crate) fn apply(&mut self, steps: Vec<Step>) -> Result<Vec<Step>> {
        let mut named = Vec::with_capacity(steps.len());
        for step in steps {
            match (self.shape.apply(step)?, self.naming) {
                (Some(Step::Rows(batch)), Some(naming)) => self.name_rows(batch, &naming, &mut named)?,
                (Some(Step::Table { offset, change }), Some(naming)) => {
                    named.extend(self.name_change(change, &naming).map(|change| Step::Table { offset, change }));
                }
                (step, _) => named.extend(step),
            }
            if matches!(named.last(), Some(Step::Stop { .. })) {
                break;
            }
        }
        Ok(named)
    }

    fn name_change(&mut self, change: TableChange, naming: &Naming) -> Option<TableChange> {
        let stored = |name: &str| match self.columns.find(name, naming) {
            Some(index) => self.columns.columns[index].stored.clone(),
            None => (naming.fit)(name).into_owned(),
        };
        Some(match change {
            TableChange::Defined(TableDefinition { schema, native }) => {
                let has_values = vec![true; schema.fields().len()];
                let plan = self.plan(&schema, has_values, naming, |_, _| true);
                TableChange::Defined(TableDefinition { schema: plan.schema, native })
            }
            TableChange::ColumnRenamed { from, to } if stored(&from) == stored(&to) => return None,
            TableChange::ColumnRenamed { from, to } => {
                TableChange::ColumnRenamed { from: stored(&from), to: stored(&to) }
            }
            TableChange::ColumnDropped { name } => TableChange::ColumnDropped { name: stored(&name) },
            other => other,
        })
    }

    fn name_rows(&mut self, batch: ChangeBatch, naming: &Naming, steps: &mut Vec<Step>) -> Result<()> {
        let plan = self.plan_for(&batch, naming);
        let first_value = |column: usize| rows_with_value(&batch, column).set_indices().next();
        let clashes = plan.clashes.iter().filter_map(|(column, clash)| Some((first_value(*column)?, clash)));
        let Some((row, clash)) = clashes.min_by_key(|(row, _)| *row) else {
            steps.push(plan.carry_out(batch, &self.shape)?);
            return Ok(());
        };
        let offset = batch.offsets[row];
        let before = batch.between(0, offset);
        if !before.is_empty() {
            steps.push(plan.carry_out(before, &self.shape)?);
        }
        steps.push(Step::Stop { offset, error: clash.stop(&batch, row) });
        Ok(())
    }

    fn plan_for(&mut self, batch: &ChangeBatch, naming: &Naming) -> Arc<Plan> {
        let given = batch.rows.schema_ref();
        let mut has_values: Vec<_> =
            batch.rows.columns().iter().map(|column| column.logical_null_count() < column.len()).collect();
        batch.unchanged.iter().for_each(|marks| has_values[marks.column] |= marks.rows.count_set_bits() > 0);
        if let Some(last) = self.last.as_ref().filter(|last| last.given == *given && last.has_values == has_values) {
            return last.clone();
        }
        // An inferred schema gathers the fields of many records, so only a record with both shows two columns.
        let share_a_row = |a, b| (&rows_with_value(batch, a) & &rows_with_value(batch, b)).count_set_bits() > 0;
        let plan = self.plan(given, has_values, naming, |a, b| !is_inferred(given) || share_a_row(a, b));
        let plan = Arc::new(plan);
        let depends_on_rows = !plan.clashes.is_empty() || plan.inputs.iter().any(|inputs| inputs.len() > 1);
        self.last = (!depends_on_rows).then(|| plan.clone());
        plan
    }

    fn plan(
        &mut self,
        given: &SchemaRef,
        has_values: Vec<bool>,
        naming: &Naming,
        are_two: impl Fn(usize, usize) -> bool,
    ) -> Plan {
        let Self { shape, columns, .. } = self;
        for field in given.fields().iter().filter(|field| field.data_type().is_nested()) {
            let path = shape.source_name(field.name()).unwrap_or(field.name()).to_owned();
            shape.note_nested(&path, field.data_type());
        }
        let names = given.fields().iter().zip(&has_values).map(|(field, &has_values)| Given {
            name: field.name(),
            is_in_source: has_values || !is_inferred(given),
            renamed_like: shape.rename.iter().find(|(from, _)| are_alike(from, field.name())).map(|(_, to)| &**to),
        });
        let names: Vec<_> = names.collect();
        let places = columns.place(&names, naming, are_two);
        let mut nested =
            Nested { naming, shape, is_in_source: !is_inferred(given), source_names: SourceNames::default() };
        let mut fields = Vec::<FieldRef>::new();
        let mut inputs = Vec::<Vec<_>>::new();
        let mut clashes = Vec::new();
        let mut output_of = HashMap::new();
        for (index, (field, place)) in given.fields().iter().zip(places).enumerate() {
            let path = shape.source_name(field.name()).unwrap_or(field.name());
            let typed = place.map_err(|rival| Clash::of_columns(field.name(), rival, shape)).and_then(|place| {
                let Column { stored, fields, .. } = &mut columns.columns[place];
                Ok((place, nested.name_type(field.data_type(), fields, stored, path)?))
            });
            let (place, data_type) = match typed {
                Ok(typed) => typed,
                Err(clash) => {
                    clashes.push((index, clash));
                    continue;
                }
            };
            let Column { stored, source, .. } = &columns.columns[place];
            let named = Arc::new(field.as_ref().clone().with_name(stored).with_data_type(data_type.clone()));
            let output = *output_of.entry(place).or_insert(fields.len());
            if output == fields.len() {
                fields.push(named);
                inputs.push(vec![(index, data_type)]);
            } else if !has_values[inputs[output][0].0] {
                fields[output] = named;
                inputs[output] = vec![(index, data_type)];
            } else if has_values[index] {
                inputs[output].push((index, data_type));
            }
            if names[index].is_in_source && source.as_ref().is_some_and(|source| are_alike(source, field.name())) {
                nested.source_names.0.entry(stored.clone()).or_insert_with(|| field.name().clone());
            }
        }
        let mut metadata = given.metadata().clone();
        metadata.insert(SOURCE_NAMES.to_owned(), nested.source_names.encode());
        let schema = Arc::new(Schema::new_with_metadata(fields, metadata));
        Plan { given: given.clone(), has_values, schema, inputs, clashes }
    }
}

fn stored_scope(fields: &[Field], prefix: &str, source_names: &SourceNames, shape: &Shape) -> Scope {
    let mut scope = Scope::default();
    for field in fields {
        let path = format!("{prefix}{}", field.name());
        scope.add(Column {
            stored: field.name().clone(),
            source: source_names.behind(&path, shape).map(str::to_owned),
            may_be_mixed: true,
            fields: stored_scope(&fields_within(field.data_type()), &format!("{path}."), source_names, shape),
        });
    }
    scope
}

/// Names the fields within the columns of one schema.
struct Nested<'a> {
    naming: &'a Naming,
    shape: &'a Shape,
    /// Without a schema, the names of fields come from the config or a sink, and the source may spell them otherwise.
    is_in_source: bool,
    source_names: SourceNames,
}

impl Nested<'_> {
    fn name_type(
        &mut self,
        data_type: &DataType,
        scope: &mut Scope,
        stored_path: &str,
        source_path: &str,
    ) -> Result<DataType, Clash> {
        if !self.naming.names_fields || !data_type.is_nested() {
            return Ok(data_type.clone());
        }
        let fields = fields_within(data_type);
        let shape = self.shape;
        let paths: Vec<_> = fields.iter().map(|field| format!("{source_path}.{}", field.name())).collect();
        let given = fields.iter().zip(&paths).map(|(field, path)| {
            let renamed = shape.rename.get(path);
            let name = renamed.unwrap_or(field.name());
            if renamed.is_some() {
                scope.declare(name, self.naming);
            }
            Given { name, is_in_source: self.is_in_source, renamed_like: None }
        });
        let given: Vec<_> = given.collect();
        let places = scope.place(&given, self.naming, |_, _| true);
        let mut named = Vec::new();
        for (index, (field, place)) in fields.iter().zip(&places).enumerate() {
            let path = &paths[index];
            let name = given[index].name;
            let clash = |rival: &str| Clash {
                path: path.clone(),
                name: name.to_owned(),
                rival_path: format!("{source_path}.{rival}"),
                rival: rival.to_owned(),
            };
            // `rename` may have given it the very name of another.
            if let Some(earlier) = places[..index].iter().position(|other| place.is_ok() && other == place) {
                return Err(clash(fields[earlier].name()));
            }
            let column = &mut scope.columns[*place.as_ref().map_err(|rival| clash(rival))?];
            let stored_path = format!("{stored_path}.{}", column.stored);
            let data_type = self.name_type(field.data_type(), &mut column.fields, &stored_path, path)?;
            named.push(field.clone().with_name(&column.stored).with_data_type(data_type));
            self.source_names.0.extend(self.is_in_source.then(|| (stored_path, name.to_owned())));
        }
        let mut named = named.into_iter();
        Ok(map_fields(data_type, &mut |field| named.next().unwrap_or_else(|| field.clone())))
    }
}

impl Plan {
    /// Gives the rows, or a stop if two spellings of a column have values that no one type holds.
    fn carry_out(&self, batch: ChangeBatch, shape: &Shape) -> Result<Step> {
        let mut schema = self.schema.clone();
        let mut columns = Vec::with_capacity(self.inputs.len());
        for (output, inputs) in self.inputs.iter().enumerate() {
            let (first, data_type) = &inputs[0];
            let mut column = relabel(batch.rows.column(*first), data_type)?;
            for (other, data_type) in &inputs[1..] {
                let Some(both) = either(&column, &relabel(batch.rows.column(*other), data_type)?) else {
                    let [name, rival] = [other, first].map(|&index| self.given.field(index).name());
                    let error = Clash::of_columns(name, rival.clone(), shape).stop(&batch, 0);
                    return Ok(Step::Stop { offset: batch.offsets[0], error });
                };
                column = both;
            }
            if column.data_type() != schema.field(output).data_type() {
                let mut fields = schema.fields().to_vec();
                fields[output] = Arc::new(Field::new(fields[output].name(), column.data_type().clone(), true));
                schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
            }
            columns.push(column);
        }
        let mut unchanged = Vec::<Unchanged>::new();
        for marks in &batch.unchanged {
            let is_fed = |inputs: &Vec<(usize, _)>| inputs.iter().any(|(input, _)| *input == marks.column);
            let Some(column) = self.inputs.iter().position(is_fed) else { continue };
            match unchanged.iter_mut().find(|other| other.column == column) {
                Some(other) => other.rows = &other.rows | &marks.rows,
                None => unchanged.push(Unchanged { column, rows: marks.rows.clone() }),
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.len()));
        let rows = RecordBatch::try_new_with_options(schema, columns, &options)?;
        Ok(Step::Rows(ChangeBatch { rows, unchanged, ..batch }))
    }
}

impl Clash {
    fn of_columns(name: &str, rival: String, shape: &Shape) -> Self {
        let path = |name| shape.source_name(name).unwrap_or(name).to_owned();
        Self { path: path(name), name: name.to_owned(), rival_path: path(&rival), rival }
    }

    fn stop(&self, batch: &ChangeBatch, row: usize) -> Error {
        let Self { path, name, rival_path, rival } = self;
        let is_word = name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let new_name = format!("{}_2", if is_word { name.clone() } else { plain(name) });
        let mut entries = format!("{}: {}", in_yaml(path), in_yaml(&new_name));
        // A name that `rename` does not list would follow the one that it does, as another spelling of it.
        if are_alike(path, rival_path) {
            entries = format!("{}: {}, {entries}", in_yaml(rival_path), in_yaml(rival));
        }
        let [path, rival_path] = [path, rival_path].map(|path| path.escape_debug());
        Error::blocked(batch.record(row), format!("columns `{rival_path}` and `{path}` would become one in this sink"))
            .with_hint(format!(
                "keep them apart with `rename: {{{entries}}}` in {SINKS_ENTRY}; if earlier records \
                 had `{path}` too, then run `anabranch verify --repair`"
            ))
    }
}

/// Finds the rows that have a value in a column. One that the source has left out as unchanged counts too.
fn rows_with_value(batch: &ChangeBatch, column: usize) -> BooleanBuffer {
    let nulls = batch.rows.column(column).logical_nulls();
    let valid = nulls.map_or_else(|| BooleanBuffer::new_set(batch.len()), |nulls| nulls.into_inner());
    batch.unchanged.iter().filter(|marks| marks.column == column).fold(valid, |rows, marks| &rows | &marks.rows)
}

/// The same values, under a type that differs only in the names of fields.
fn relabel(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let parts: Vec<_> = match to {
        _ if array.data_type() == to => return Ok(array.clone()),
        DataType::List(part) | DataType::Map(part, _) => vec![part],
        DataType::Struct(fields) => fields.iter().collect(),
        _ => Vec::new(),
    };
    let data = array.to_data();
    let children = data.child_data().iter().zip(parts);
    let children = children.map(|(child, part)| Ok(relabel(&make_array(child.clone()), part.data_type())?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().data_type(to.clone()).child_data(children).build()?))
}

/// In each row the value of whichever array has one. `None` if no type holds them all.
pub(super) fn either(first: &ArrayRef, second: &ArrayRef) -> Option<ArrayRef> {
    let wider = match fit(first.data_type(), second.data_type()) {
        Fit::Widen(wider) => Some(wider),
        _ => None,
    };
    let mut candidates = wider.iter().chain([first.data_type(), second.data_type()]);
    let (first, second) = candidates.find_map(|to| convert(first, to).ok().zip(convert(second, to).ok()))?;
    let has_first = (0..first.len()).map(|row| first.is_valid(row)).collect::<Vec<_>>();
    zip(&has_first.into(), &first, &second).ok()
}
