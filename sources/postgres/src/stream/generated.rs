//! Has the server compute the generated columns that the log leaves out.
//!
//! Their expressions are immutable, so a change's own values give exactly what the table stored.

use std::collections::VecDeque;

use anabranch_api::{Error, Result};
use anabranch_client_postgres::{
    pgoutput::{Relation, Value},
    quote_identifier, quote_literal,
};
use anabranch_database::list;
use serde::Deserialize;

use crate::{
    catalog::Table,
    server::Server,
    snapshot::{NamedKey, has_key, search_path},
};

/// The values of a change's generated columns as text, or why they are not known.
pub(super) type Computed = Result<Vec<Option<String>>, String>;

pub(super) struct Generator {
    /// The generated columns, in the order of their values.
    pub(super) columns: Vec<String>,
    expressions: Vec<String>,
    inputs: Vec<Input>,
    /// The places of the key's columns in a change, with their names.
    key: Vec<(usize, String)>,
    table: String,
    setting: String,
    /// Why the expressions must not be run.
    refusal: Option<String>,
    /// The values for the next changes of the table.
    pub(super) ready: VecDeque<Computed>,
}

struct Input {
    /// Its place in a change.
    place: usize,
    name: String,
    cast: String,
}

#[derive(Deserialize)]
struct Definition {
    name: String,
    /// What follows `::` to give a value the column's type and collation.
    cast: String,
    expression: Option<String>,
    inputs: Vec<String>,
    calls_others_code: bool,
    /// A function may call others of its schema without naming that.
    function_schemas: Vec<String>,
}

impl Generator {
    /// `wanted` are generated columns that `relation` lacks. One is left out if the relation lacks its inputs too, since
    /// it is then newer than the changes.
    pub(super) async fn new(server: &Server, table: &Table, relation: &Relation, wanted: &[&str]) -> Result<Self> {
        // Before version 15 the column depends on its inputs, and from then on its expression does.
        let query = format!(
            "SELECT a.attname AS name,
                format_type(a.atttypid, a.atttypmod) || coalesce(' COLLATE ' || nullif(a.attcollation, 0)::regcollation::text, '') AS cast,
                pg_get_expr(d.adbin, d.adrelid) AS expression,
                ARRAY(SELECT DISTINCT i.attname FROM pg_depend u JOIN pg_attribute i ON (i.attrelid, i.attnum) = (u.refobjid, u.refobjsubid)
                    WHERE u.refclassid = 'pg_class'::regclass AND u.refobjid = a.attrelid AND i.attnum <> a.attnum
                        AND (u.classid, u.objid, u.objsubid) IN (('pg_attrdef'::regclass, d.oid, 0), ('pg_class'::regclass, a.attrelid, a.attnum))
                ) AS inputs,
                EXISTS (SELECT FROM regexp_matches(d.adbin::text, ':(?:op)?funcid ([0-9]+)', 'g') called
                    JOIN pg_proc f ON f.oid = called[1]::oid JOIN pg_roles o ON o.oid = f.proowner
                    WHERE NOT o.rolsuper AND o.rolname <> current_user
                ) AS calls_others_code,
                ARRAY(SELECT DISTINCT s.nspname FROM regexp_matches(d.adbin::text, ':funcid ([0-9]+)', 'g') called
                    JOIN pg_proc f ON f.oid = called[1]::oid JOIN pg_namespace s ON s.oid = f.pronamespace
                ) AS function_schemas
            FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum) AND a.attgenerated <> ''
            WHERE a.attrelid = {} AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum",
            table.id
        );
        let definitions: Vec<Definition> = server.select(&query).await?;
        let place = |name: &String| relation.columns.iter().position(|column| column.name == *name);
        let is_computed = |it: &&Definition| {
            wanted.contains(&&*it.name) && it.expression.is_some() && it.inputs.iter().all(|name| place(name).is_some())
        };
        let computed = Vec::from_iter(definitions.iter().filter(is_computed));
        let inputs = definitions.iter().filter(|column| computed.iter().any(|it| it.inputs.contains(&column.name)));
        let input =
            |it: &Definition| Some(Input { place: place(&it.name)?, name: it.name.clone(), cast: it.cast.clone() });
        // A row that is gone has no long values to compute from. Its delete follows in the log.
        let expression = |it: &&Definition| {
            format!(
                "CASE WHEN NOT inputs.xmax THEN ({})::{} END",
                it.expression.as_deref().unwrap_or_default(),
                it.cast
            )
        };
        let key = table.key.iter().flat_map(|key| &key.columns);
        // Such a function would run with the job's rights.
        let refusal = computed.iter().find(|it| it.calls_others_code).map(|it| {
            format!("the log lacks the generated column `{}`, whose function is another user's; leave it out with `exclude`", it.name)
        });
        Ok(Self {
            columns: computed.iter().map(|it| it.name.clone()).collect(),
            expressions: computed.iter().map(expression).collect(),
            inputs: inputs.filter_map(input).collect(),
            key: key.filter_map(|name| Some((place(name)?, name.clone()))).collect(),
            table: table.in_query(),
            setting: search_path(table, computed.iter().flat_map(|it| &it.function_schemas)),
            refusal,
            ready: VecDeque::new(),
        })
    }

    /// Computes the values for these rows, and adds them to [`Self::ready`].
    pub(super) async fn compute(&mut self, server: &Server, rows: &[Vec<Value<'_>>]) -> Result<()> {
        let outcome = match &self.refusal {
            Some(refusal) => Err(refusal.clone()),
            None => match server.try_query(&self.query(rows)).await? {
                Ok(computed) => Ok(computed),
                Err(error) if error.is_transient() => return Err(server.error(error)),
                // The server's message may quote a value.
                Err(error) => {
                    let code = error.code().unwrap_or_default();
                    Err(format!(
                        "the server cannot compute this generated column (SQLSTATE {code}), which `exclude` would leave out"
                    ))
                }
            },
        };
        match outcome {
            Ok(computed) if computed.len() == rows.len() => self.ready.extend(computed.into_iter().map(Ok)),
            Ok(_) => return Err(Error::internal("the generated values do not match their rows")),
            Err(cause) => self.ready.extend(rows.iter().map(|_| Err(cause.clone()))),
        }
        Ok(())
    }

    fn query(&self, rows: &[Vec<Value<'_>>]) -> String {
        let numbered = rows.iter().enumerate().map(|(number, row)| {
            let texts = Vec::from_iter(self.inputs.iter().map(|input| self.text_of(input, row)));
            let mut left_out =
                self.inputs.iter().zip(&texts).filter(|(input, _)| row.get(input.place) == Some(&Value::Unchanged));
            let is_gone = left_out.next().map_or("false".into(), |(_, text)| format!("{text} IS NULL"));
            format!("({})", list([number.to_string(), is_gone].into_iter().chain(texts)))
        });
        // No column of a table can be called `ctid` or `xmax`. `VALUES` names its own `column1`, `column2` and so on.
        let typed =
            self.inputs.iter().enumerate().map(|(index, input)| {
                format!("column{}::{} AS {}", index + 3, input.cast, quote_identifier(&input.name))
            });
        format!(
            "{} SELECT {} FROM (SELECT {} FROM (VALUES {}) texts) inputs ORDER BY inputs.ctid",
            self.setting,
            list(&self.expressions),
            list(["column1 AS ctid, column2 AS xmax".to_owned()].into_iter().chain(typed)),
            list(numbered),
        )
    }

    /// A long value that the update has left out is taken from the table. If it has changed since, or if the row is
    /// gone, a later change follows in the log.
    fn text_of(&self, input: &Input, row: &[Value<'_>]) -> String {
        let text = |place: usize| match row.get(place) {
            Some(Value::Text(text)) => Some(String::from_utf8_lossy(text).into_owned()),
            _ => None,
        };
        if row.get(input.place) != Some(&Value::Unchanged) {
            return text(input.place).map_or("NULL".into(), |text| quote_literal(&text));
        }
        let key: NamedKey = self.key.iter().filter_map(|(place, name)| Some((name.clone(), text(*place)?))).collect();
        format!("(SELECT {}::text FROM {} WHERE {})", quote_identifier(&input.name), self.table, has_key(&key))
    }
}
