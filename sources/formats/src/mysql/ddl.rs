//! Finds what a statement in MySQL's binlog does to rows. The binlog has no row events for these changes.

use super::sql::{self, TakeTokens, Token};

/// What `ADD` and `DROP` may name besides a column.
const NO_COLUMNS: [&str; 10] =
    ["index", "key", "unique", "primary", "foreign", "fulltext", "spatial", "constraint", "check", "partition"];

/// What a statement does to one table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Effect {
    /// `None` if the message does not tell.
    pub(crate) database: Option<String>,
    /// `None` for all tables of the database.
    pub(crate) table: Option<String>,
    pub(crate) kind: EffectKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum EffectKind {
    /// All rows are gone. The text completes "the source table ...".
    Emptied(&'static str),
    /// All rows are gone from a table that an online schema change has made for its own use.
    Scrapped,
    /// Rows have come or gone, and nothing tells which. The text completes "the source table ...".
    Diverged(String),
    /// The existing rows get values in this column, and no row event carries them. The text completes "the column ...".
    Filled { column: String, how: &'static str },
}

impl EffectKind {
    pub(crate) fn is_emptying(&self) -> bool {
        matches!(self, Self::Emptied(_) | Self::Scrapped)
    }
}

impl Effect {
    /// For a message that names what was dropped.
    pub(crate) fn of_drop(database: String, table: Option<String>) -> Self {
        let database = Some(database).filter(|name| !name.is_empty());
        match table {
            Some(table) => Name { database, table }.emptied("was dropped"),
            None => Self { database, table, kind: EffectKind::Emptied("was dropped with its database") },
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Name {
    database: Option<String>,
    table: String,
}

impl Name {
    fn with(&self, kind: EffectKind) -> Effect {
        Effect { database: self.database.clone(), table: Some(self.table.clone()), kind }
    }

    /// Whether gh-ost or pt-online-schema-change would name it so after `table`, as `_orders_gho` is after `orders`.
    fn is_helper_of(&self, table: &Self, suffix: &str) -> bool {
        let stem = self.table.strip_suffix(suffix);
        let prefix =
            stem.and_then(|stem| stem.strip_suffix(&table.table).or_else(|| undated(stem)?.strip_suffix(&table.table)));
        let is_beside = self.database.as_ref().zip(table.database.as_ref()).is_none_or(|(own, other)| own == other);
        is_beside && prefix.is_some_and(|it| !it.is_empty() && it.chars().all(|c| c == '_'))
    }

    /// The table that this one is a copy of, if it has the name that those tools give to a copy.
    fn original(&self) -> Option<Self> {
        let name = self.table.strip_prefix('_')?;
        let table = name.strip_suffix("_gho").or_else(|| name.strip_suffix("_new"))?;
        Some(Self { database: self.database.clone(), table: table.to_owned() })
    }

    fn emptied(&self, how: &'static str) -> Effect {
        let is_changelog = self.table.starts_with('_') && self.table.ends_with("_ghc");
        self.with(if is_changelog || self.original().is_some() {
            EffectKind::Scrapped
        } else {
            EffectKind::Emptied(how)
        })
    }
}

/// A name without the time that gh-ost's `--timestamp-old-table` adds, such as `_20240301101500`.
fn undated(name: &str) -> Option<&str> {
    let (rest, time) = name.rsplit_once('_')?;
    (time.len() == 14 && time.bytes().all(|byte| byte.is_ascii_digit())).then_some(rest)
}

/// The effects of a statement. `database` is that of its first table, since a message does not give the session's
/// current database.
pub(crate) fn effects(statement: &str, database: &str) -> Vec<Effect> {
    let tokens = sql::tokens(statement, true);
    let database = Some(database).filter(|name| !name.is_empty());
    Parser { rest: &tokens, database, has_met_name: false }.statement().unwrap_or_default()
}

#[derive(Clone)]
struct Parser<'a> {
    rest: &'a [Token],
    /// The database of a name that is not qualified.
    database: Option<&'a str>,
    has_met_name: bool,
}

impl<'a> TakeTokens<'a> for Parser<'a> {
    fn rest(&mut self) -> &mut &'a [Token] {
        &mut self.rest
    }
}

impl<'a> Parser<'a> {
    fn identifier(&mut self) -> Option<String> {
        self.rest.split_off_first()?.name().map(str::to_owned)
    }

    fn name(&mut self) -> Option<Name> {
        let first = self.identifier()?;
        let is_first_name = !std::mem::replace(&mut self.has_met_name, true);
        if !self.take_sign('.') {
            return Some(Name { database: self.database.map(str::to_owned), table: first });
        }
        if is_first_name {
            self.database = None;
        }
        Some(Name { database: Some(first), table: self.identifier()? })
    }

    /// The parts between the commas, apart from those in brackets.
    fn clauses(&self) -> Vec<Self> {
        let mut depth = 0;
        let clauses = self.rest.split(|token| {
            depth += i64::from(*token == Token::Sign('(')) - i64::from(*token == Token::Sign(')'));
            depth == 0 && *token == Token::Sign(',')
        });
        clauses.map(|rest| Self { rest, ..self.clone() }).collect()
    }

    fn statement(&mut self) -> Option<Vec<Effect>> {
        if self.take_any(&["drop database", "drop schema"]) {
            self.take("if exists");
            return Some(vec![Effect::of_drop(self.identifier()?, None)]);
        }
        if self.take_any(&["drop table", "drop tables", "create or replace table"]) {
            self.take("if exists");
            let mut dropped = vec![self.name()?];
            while self.take_sign(',') {
                dropped.push(self.name()?);
            }
            return Some(dropped.iter().map(|name| name.emptied("was dropped")).collect());
        }
        if self.take_any(&["rename table", "rename tables"]) {
            self.take("if exists");
            let mut pairs = Vec::new();
            while pairs.is_empty() || self.take_sign(',') {
                let from = self.name()?;
                self.take("to");
                pairs.push([from, self.name()?]);
            }
            return Some(renames(&pairs));
        }
        if self.take_any(&["alter table", "alter online table", "alter ignore table"]) {
            self.take("if exists");
            let table = self.name()?;
            let dropped = Vec::from_iter(self.clauses().iter_mut().filter_map(Self::dropped_column));
            let effects = |clause: &mut Self| clause.alteration(&table, &dropped);
            return Some(self.clauses().iter_mut().filter_map(effects).flatten().collect());
        }
        None
    }

    /// The column that this clause drops, in lower case.
    fn dropped_column(&mut self) -> Option<String> {
        if !self.take("drop") || self.take_any(&NO_COLUMNS) {
            return None;
        }
        self.take("column");
        self.take("if exists");
        self.identifier().map(|column| column.to_lowercase())
    }

    /// `dropped` are the columns that the same statement drops.
    fn alteration(&mut self, table: &Name, dropped: &[String]) -> Option<Vec<Effect>> {
        let diverged = |name: &Name, how: &str| name.with(EffectKind::Diverged(how.to_owned()));
        if self.take("truncate partition all") {
            return Some(vec![table.emptied("was truncated")]);
        }
        if self.take_any(&["truncate partition", "drop partition"]) {
            return Some(vec![diverged(table, "has lost the rows of a partition")]);
        }
        if self.take("exchange partition") {
            self.identifier();
            self.take("with table");
            return Some([table, &self.name()?].map(|name| diverged(name, "has exchanged a partition")).into());
        }
        if self.take_any(&["import tablespace", "import partition"]) {
            return Some(vec![diverged(table, "has imported a tablespace")]);
        }
        // An online schema change alters a copy, which then takes the table's place.
        let is_dropped = |column: &str| dropped.contains(&column.to_lowercase());
        let filled = |column: String, how| {
            let kind = match is_dropped(&column) {
                true => EffectKind::Diverged(format!("has a new column in place of `{column}`")),
                false => EffectKind::Filled { column, how },
            };
            Vec::from_iter([table].into_iter().chain(&table.original()).map(|name| name.with(kind.clone())))
        };
        if self.take_any(&["rename column", "change column", "change"]) {
            self.take("if exists");
            let former = self.identifier()?;
            self.take("to");
            let column = self.identifier().filter(|column| column.to_lowercase() != former.to_lowercase())?;
            return Some(filled(column, "has got another column's values by a rename"));
        }
        if self.take("add") {
            let columns = self.added().into_iter().filter(|(column, has_values)| *has_values || is_dropped(column));
            return Some(columns.flat_map(|(column, _)| filled(column, "was added with a default")).collect());
        }
        if self.take_any(&["rename index", "rename key"]) || !self.take_any(&["rename to", "rename as", "rename"]) {
            return None;
        }
        Some(renames(&[[table.clone(), self.name()?]]))
    }

    /// After `ADD`, each column, and whether it has values in the rows that exist.
    fn added(&mut self) -> Vec<(String, bool)> {
        if self.take_any(&NO_COLUMNS) {
            return Vec::new();
        }
        self.take("column");
        self.take("if not exists");
        let columns = if self.take_sign('(') { self.clauses() } else { vec![self.clone()] };
        columns.into_iter().filter_map(|mut column| Some((column.identifier()?, column.gives_values()))).collect()
    }

    /// Whether a new column gets values in the existing rows. Without a default, a column that is not null gets the
    /// zero of its type.
    fn gives_values(&mut self) -> bool {
        let mut depth = 0;
        while let Some(token) = self.rest.first() {
            let is_attribute = depth == 0 && !self.clone().take("default null");
            if is_attribute && self.take_any(&["default", "not null", "as", "auto_increment", "serial"]) {
                return true;
            }
            depth += i64::from(*token == Token::Sign('(')) - i64::from(*token == Token::Sign(')'));
            self.rest = &self.rest[1..];
        }
        false
    }
}

/// The net effects of a series of renames.
fn renames(pairs: &[[Name; 2]]) -> Vec<Effect> {
    // Pairs of a table's name before the statement, and its name so far.
    let mut moves: Vec<[&Name; 2]> = Vec::new();
    for [from, to] in pairs {
        match moves.iter_mut().find(|[_, now]| *now == from) {
            Some([_, now]) => *now = to,
            None => moves.push([from, to]),
        }
    }
    let mut effects = Vec::new();
    for &[before, now] in moves.iter().filter(|[before, now]| before != now) {
        // Only gh-ost may swap the tables in two statements.
        let is_swap = moves.iter().any(|[other, _]| *other == now);
        let is_copy = before.is_helper_of(now, "_gho") || (is_swap && before.is_helper_of(now, "_new"));
        let is_replaced = moves.iter().any(|[_, other]| *other == before);
        let is_retired = now.is_helper_of(before, "_del") || (is_replaced && now.is_helper_of(before, "_old"));
        if !is_copy && !is_retired {
            effects.push(now.with(EffectKind::Diverged(format!("has got the rows of `{}` by a rename", before.table))));
        }
        if !is_replaced && !is_retired {
            effects.push(before.emptied("was renamed"));
        }
    }
    effects
}
