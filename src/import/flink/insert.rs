//! `INSERT INTO`.

use std::collections::BTreeSet;

use sqlparser::tokenizer::Token;

use super::{
    FullName, ROW_SETTINGS, Script,
    sink::{self, Output},
    source::{self, Changes, Source},
    table::{Content, Table, Type},
};
use crate::import::{
    flow::{FILTER_ON_PLAIN_ROWS, Flow, table_name},
    hudi,
    remark::{Place, Refusal, Remarks},
    settings::Settings,
    shape::Shape,
    sql::{Cursor, Relation, Term, is_word},
};

const NAME: &str = "pipeline.name";
const TIME_ZONE: &str = "table.local-time-zone";
const INTERVAL: &str = "execution.checkpointing.interval";

/// The keys of `SET` that are carried over.
pub(super) const USED_SETTINGS: [&str; 3] = [NAME, TIME_ZONE, INTERVAL];

impl Script {
    /// Reads what follows the table's name.
    pub(super) fn insert(&self, name: &FullName, cursor: &mut Cursor, place: &Place) -> Result<Flow, Refusal> {
        let mut remarks = Remarks::default();
        let target = self.table(name, place)?.with_options(cursor.hinted_options()?);
        if cursor.sees("PARTITION") {
            return Err(place.refusal("a static `PARTITION` is not imported; select its values as columns"));
        }
        let has_names = *cursor.peek(0) == Token::LParen && !is_word(cursor.peek(1), "SELECT");
        let names = has_names.then(|| cursor.list(Cursor::identifier)).transpose()?;
        let view = self.query(cursor)?;
        let mut source = source::of(&view.table, &mut remarks)?;
        let mut sink = sink::of(&target, outputs(&target, names, &view.rows, place)?, &view.table, &mut remarks)?;
        if sink.key.is_empty() {
            if source.changes != Changes::None || sink.connector.kind != "hudi" {
                return Err(target.place.refusal("it has no `PRIMARY KEY`, and a table needs a key here"));
            }
            hudi::keep_every_row(&mut sink.connector.settings, &target.place, &mut remarks)?;
        }

        let terms = sink.outputs.iter().map(|output| &output.term).chain(&view.rows.filters);
        for term in terms.clone().filter(|term| term.column().is_none()) {
            if let Some(unknown) = term.columns()?.iter().find(|column| !term.reads.contains(*column)) {
                return Err(term.place.refusal(format!("there is no column `{unknown}`")));
            }
        }
        let reads: BTreeSet<_> = terms.flat_map(|term| term.reads.iter()).collect();
        reads.iter().try_for_each(|column| source::declare(&view.table, column, &mut source.entry))?;
        let typed = |output: &Output| Ok((output.name.clone(), in_type_of_sink(output, &view.table)?));
        let outputs = sink.outputs.iter().map(typed).collect::<Result<Vec<_>, Refusal>>()?;
        let shape = Shape::of(&outputs, &view.rows.filters, false)?;
        source.entry.key = shape.key(&sink.key, &target.place)?;
        let key_terms = outputs.iter().filter(|(name, _)| sink.key.contains(name)).map(|(_, term)| term);
        let key_reads = key_terms.flat_map(|term| term.reads.iter()).collect();
        check_key(&source, &view.table, &key_reads, &reads).map_err(|reason| place.refusal(reason))?;

        if source.changes != Changes::None {
            hudi::keep_keys_unique(&mut sink.connector.settings);
        }
        if shape.filter.is_some() && source.changes == Changes::None && !sink.key.is_empty() {
            remarks.ask(place, FILTER_ON_PLAIN_ROWS);
        }
        if shape.has_expressions() && self.settings.get(TIME_ZONE).is_none() {
            remarks
                .ask(&place.at_line(1), "expressions take times in UTC; set `time-zone` if Flink ran in another zone");
        }
        if let Some(interval) = self.settings.get(INTERVAL) {
            sink.connector.settings.set_default("commit-interval", &interval.value, &interval.place);
        }
        Ok(Flow {
            target: target.name.clone(),
            place: place.clone(),
            job: self.job_settings(&target)?,
            source: source.connector,
            table: source.entry,
            shape,
            sink: sink.connector,
            remarks,
        })
    }

    fn job_settings(&self, target: &Table) -> Result<Settings, Refusal> {
        for (key, ours) in ROW_SETTINGS {
            if let Some(setting) = self.settings.get(key).filter(|setting| !setting.is(ours)) {
                return Err(setting.place.refusal(format!("`{key}` changes the rows, and can only be `{ours}`")));
            }
        }
        let mut job = Settings::default();
        job.set("name", table_name(self.settings.value(NAME).unwrap_or(&target.name)), &target.place);
        if let Some(zone) = self.settings.get(TIME_ZONE) {
            job.set("time-zone", &zone.value, &zone.place);
        }
        Ok(job)
    }
}

/// Pairs the query's columns with the sink's, by their order or by the listed `names`.
fn outputs(target: &Table, names: Option<Vec<String>>, rows: &Relation, place: &Place) -> Result<Vec<Output>, Refusal> {
    let mut columns = Vec::new();
    for column in &target.columns {
        match &column.content {
            Content::Physical(data_type) => columns.push((&column.name, data_type)),
            Content::Metadata { key, is_virtual: false, .. } => {
                return Err(column.place.refusal(format!("a sink's metadata `{key}` cannot be set for each row")));
            }
            _ => {}
        }
    }
    let names = names.unwrap_or_else(|| columns.iter().map(|&(name, _)| name.clone()).collect());
    if names.len() != rows.columns.len() {
        return Err(place.refusal(format!(
            "it takes {} columns, and the query has {}",
            names.len(),
            rows.columns.len()
        )));
    }
    if let Some(name) = names.iter().find(|name| !columns.iter().any(|(other, _)| other == name)) {
        return Err(place.refusal(format!("it has no column `{name}`")));
    }
    if names.len() < columns.len() && target.connector()? != "hudi" {
        return Err(place.refusal("an `INSERT` into some of the columns is not imported; select a value for each"));
    }
    let output = |(name, data_type): (&String, &Type)| {
        let given = names.iter().position(|other| other == name).map(|index| rows.columns[index].1.clone());
        Output { name: name.clone(), data_type: data_type.clone(), term: given.unwrap_or_else(|| Term::null(place)) }
    };
    Ok(columns.into_iter().map(output).collect())
}

/// Flink casts a value to its column's type unasked, and that type decides how the value is stored.
fn in_type_of_sink(output: &Output, source: &Table) -> Result<Term, Refusal> {
    let Output { term, data_type, .. } = output;
    let wanted = data_type.name()?;
    let has_type = match term.column().and_then(|name| source.column(name)).map(|column| &column.content) {
        Some(Content::Physical(own) | Content::Metadata { data_type: own, .. }) => {
            // Several precisions of a time share one of our types, and a cast to a smaller one cuts digits off.
            let is_same_precision = !wanted.starts_with("time") || own.sql().eq_ignore_ascii_case(&data_type.sql());
            own.name()? == wanted && is_same_precision
        }
        // Flink casts nothing else to these types unasked.
        _ => ["string", "boolean"].contains(&&*wanted) && !term.text.eq_ignore_ascii_case("NULL"),
    };
    Ok(if has_type { term.clone() } else { term.cast(&data_type.sql()) })
}

/// Flink keeps state to follow a change from the source's key to the sink's, and we do not.
fn check_key(
    source: &Source,
    table: &Table,
    key_reads: &BTreeSet<&String>,
    reads: &BTreeSet<&String>,
) -> Result<(), String> {
    if let Some(column) = table.key.iter().find(|column| source.changes != Changes::None && !key_reads.contains(column))
    {
        return Err(format!("its key lacks `{column}` of the source's key, so several rows could share one key"));
    }
    if let Some(column) =
        key_reads.iter().find(|column| source.changes == Changes::Upserts && !table.key.contains(column))
    {
        return Err(format!("its key has `{column}`, whose former value `upsert-kafka` does not give"));
    }
    match source.only_in_key.iter().find(|column| reads.contains(column) && !source.entry.key.contains(column)) {
        Some(column) => {
            Err(format!("`{column}` is only in the message's key, which gives no other columns than the table's key"))
        }
        None => Ok(()),
    }
}
