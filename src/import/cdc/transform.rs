//! One rule of a pipeline's `transform`.

use std::collections::BTreeMap;

use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::import::{
    remark::{Place, Refusal, Remarks},
    settings::{Settings, items},
    shape::Shape,
    sql::{self, Cursor, Reader, Relation, Term},
};

const METADATA: [&str; 4] = ["__table_name__", "__schema_name__", "__namespace_name__", "__data_event_type__"];

#[derive(Default)]
pub(super) struct Transform {
    pub(super) shape: Shape,
    pub(super) metadata: BTreeMap<String, String>,
    pub(super) key: Vec<String>,
    pub(super) partitions: Vec<String>,
    pub(super) sink_options: Settings,
}

pub(super) fn difference(tokens: &[TokenWithSpan]) -> Option<String> {
    let has_like = tokens.iter().any(|token| sql::is_word(&token.token, "LIKE"));
    has_like.then(|| "Flink CDC takes the pattern of `LIKE` for a regular expression; write it with `REGEXP`".into())
}

/// Flink CDC's releases differ on whether a negated comparison with a null is true, so only the user can tell.
pub(super) fn ask_about_nulls(rule: &Settings, remarks: &mut Remarks) {
    let negates = |tokens: &[TokenWithSpan]| {
        let is_not =
            |pair: &[TokenWithSpan]| sql::is_word(&pair[0].token, "NOT") && !sql::is_word(&pair[1].token, "NULL");
        tokens.iter().any(|token| token.token == Token::Neq) || tokens.windows(2).any(is_not)
    };
    for setting in ["projection", "filter"].into_iter().filter_map(|key| rule.get(key)) {
        if sql::tokens(&setting.value, &setting.place).is_ok_and(|tokens| negates(&tokens)) {
            let text = "`<>` and `NOT` are not true for a null here, while Flink CDC may take them as true; to keep \
                        such rows, add `OR column IS NULL`";
            remarks.ask(&setting.place, text);
        }
    }
}

impl Transform {
    /// `namespace` is the metadata that holds the first part of a table's name.
    pub(super) fn of(mut rule: Settings, namespace: &str, reader: &Reader, place: &Place) -> Result<Self, Refusal> {
        let mut transform = Self::default();
        let mut rows = Relation::open();
        if let Some(projection) = rule.take("projection") {
            // YAML cannot start a value with `*`, so people escape it.
            let text = projection.value.trim_start();
            let tokens = sql::tokens(text.strip_prefix('\\').unwrap_or(text), &projection.place)?;
            rows = reader.projection(&mut Cursor::new(tokens, &projection.place), &rows, "")?;
        }
        if let Some(filter) = rule.take("filter") {
            // A filter may name what the projection computes.
            let computed = rows.columns.iter().filter(|(name, term)| term.column() != Some(name)).cloned().collect();
            let scope = Relation { columns: computed, ..Relation::open() };
            let term = reader.term(&sql::tokens(&filter.value, &filter.place)?, &scope, &filter.place)?;
            let unchanged =
                reader.term(&sql::tokens(&filter.value, &filter.place)?, &Relation::open(), &filter.place)?;
            let is_replaced = |name: &String| {
                scope
                    .columns
                    .iter()
                    .any(|(other, it)| other == name && it.columns().is_ok_and(|read| read.contains(name)))
            };
            if let Some(name) = unchanged.columns()?.iter().find(|name| is_replaced(name)) {
                let reason =
                    format!("Flink CDC's releases differ on whether the filter sees the old or the new `{name}`");
                return Err(filter.place.refusal(reason));
            }
            rows.filters.push(term);
        }
        for (name, term) in &mut rows.columns {
            let content = match term.column() {
                Some("__table_name__") => "source.table",
                Some("__schema_name__") => namespace,
                _ => continue,
            };
            transform.metadata.insert(name.clone(), content.into());
            *term = Term::of_column(name, &term.place);
        }
        for term in rows.columns.iter().map(|(_, term)| term).chain(&rows.filters) {
            if let Some(name) = term.columns()?.iter().find(|name| METADATA.contains(&name.as_str())) {
                return Err(term.place.refusal(format!("`{name}` cannot be carried over here")));
            }
        }
        transform.shape = Shape::of(&rows.columns, &rows.filters, rows.is_open)?;
        if let Some(key) = rule.take("primary-keys") {
            transform.key = transform.shape.key(&items(&key.value), &key.place)?;
        }
        transform.partitions = rule.take("partition-keys").map(|setting| items(&setting.value)).unwrap_or_default();
        if let Some(options) = rule.take("table-options") {
            for option in options.value.split(',') {
                let pair = option.split_once('=');
                let (key, value) =
                    pair.ok_or_else(|| options.place.refusal("expected `key=value` in `table-options`"))?;
                transform.sink_options.read(key.trim(), value.trim(), &options.place)?;
            }
        }
        super::expect_no_more(rule, place).map(|()| transform)
    }
}
