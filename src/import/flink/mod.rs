//! A Flink SQL script. Its statements are read in order, and each `INSERT` is a flow.

mod insert;
mod sink;
mod source;
mod table;

use std::{collections::BTreeMap, rc::Rc};

use sqlparser::tokenizer::{Token, TokenWithSpan};

use self::table::Table;
use super::{
    flow::Flow,
    input::Input,
    remark::{Place, Refusal, Remarks},
    settings::Settings,
    sql::{self, Cursor, Reader, Relation},
};

const MAX_STATEMENTS: usize = 2000;

/// Statements that write no rows and define nothing that a query reads.
const IDLE_STATEMENTS: [&str; 13] = [
    "ADD JAR",
    "REMOVE JAR",
    "CREATE CATALOG",
    "CREATE DATABASE",
    "SHOW",
    "DESCRIBE",
    "DESC",
    "EXPLAIN",
    "SELECT",
    "END",
    "QUIT",
    "EXIT",
    "DROP DATABASE",
];

/// Settings that change rows, each with the value that is what happens here.
const ROW_SETTINGS: [(&str, &str); 4] = [
    ("table.exec.sink.not-null-enforcer", "error"),
    ("table.exec.sink.type-length-enforcer", "ignore"),
    ("table.exec.legacy-cast-behaviour", "disabled"),
    ("table.sql-dialect", "default"),
];

/// What a query reads: rows of one table.
#[derive(Clone)]
struct View {
    table: Rc<Table>,
    rows: Relation,
}

enum Definition {
    Table(Rc<Table>),
    View(View),
}

/// A name with its catalog and database.
type FullName = Vec<String>;

struct Script {
    /// One that cannot be read matters only to the statements that use it.
    definitions: BTreeMap<FullName, Result<Definition, Refusal>>,
    /// The catalog and the database in use.
    path: [String; 2],
    settings: Settings,
    reader: Reader,
    inserts: Vec<(FullName, Place, Result<Flow, Refusal>)>,
}

pub(super) fn flows(inputs: &[Input], remarks: &mut Remarks) -> Result<Vec<Flow>, Refusal> {
    let mut script = Script {
        definitions: BTreeMap::new(),
        path: ["default_catalog".into(), "default_database".into()],
        settings: Settings::default(),
        reader: Reader::new(|_| None),
        inserts: Vec::new(),
    };
    let mut count = 0;
    for input in inputs {
        let tokens = sql::tokens(&input.text, &input.start())?;
        for statement in tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty()) {
            let mut cursor = Cursor::new(statement.to_vec(), &input.start());
            count += 1;
            if count > MAX_STATEMENTS {
                return Err(cursor
                    .place()
                    .refusal(format!("there are more than the limit of {MAX_STATEMENTS} statements")));
            }
            expect_one_statement(statement, &input.start())?;
            script.statement(&mut cursor, remarks)?;
        }
    }
    if let Some(last) = inputs.last().filter(|_| script.inserts.is_empty()) {
        return Err(last.start().refusal("there is no `INSERT INTO`; give all files of the job, in their order"));
    }
    Ok(script.into_flows(remarks))
}

impl Script {
    /// An error refuses the whole script, since a statement that is not understood may change what all others mean.
    fn statement(&mut self, cursor: &mut Cursor, remarks: &mut Remarks) -> Result<(), Refusal> {
        cursor.eat("EXECUTE");
        cursor.eat("STATEMENT SET BEGIN");
        cursor.eat("BEGIN STATEMENT SET");
        let place = cursor.place();
        if cursor.is_done() || IDLE_STATEMENTS.iter().any(|start| cursor.sees(start)) {
            return Ok(());
        }
        if cursor.eat("INSERT") {
            let is_overwrite = cursor.eat("OVERWRITE");
            cursor.eat("INTO");
            let name = self.full_name(cursor)?;
            let flow = match is_overwrite {
                true => Err(place
                    .refusal("`INSERT OVERWRITE` is not imported; import it as `INSERT INTO`, and set `write-mode`")),
                false => self.insert(&name, cursor, &place),
            };
            self.inserts.push((name, place, flow));
        } else if cursor.eat("SET") {
            self.set(cursor, remarks)?;
        } else if cursor.eat("RESET") {
            let key = setting_text(&cursor.rest());
            self.settings.take_all(|setting| key.is_empty() || setting.key == key);
        } else if cursor.eat("USE CATALOG") {
            self.path = [cursor.identifier()?, "default".into()];
        } else if cursor.eat("USE") {
            self.path.iter_mut().rev().zip(cursor.name()?.into_iter().rev()).for_each(|(old, new)| *old = new);
            cursor.expect_end("the end of the statement")?;
        } else if cursor.eat("CREATE") {
            self.create(cursor, &place)?;
        } else if ["DROP TABLE", "DROP VIEW", "DROP TEMPORARY TABLE", "DROP TEMPORARY VIEW"]
            .iter()
            .any(|it| cursor.eat(it))
        {
            cursor.eat("IF EXISTS");
            let name = self.full_name(cursor)?;
            self.definitions.remove(&name);
        } else if cursor.eat("ALTER TABLE") {
            cursor.eat("IF EXISTS");
            let name = self.full_name(cursor)?;
            self.definitions
                .insert(name, Err(place.refusal("`ALTER TABLE` is not imported; change the `CREATE TABLE`")));
        } else {
            return Err(
                place.refusal("this statement is not known, and may change the rows; take it out if it does not")
            );
        }
        Ok(())
    }

    fn set(&mut self, cursor: &mut Cursor, remarks: &mut Remarks) -> Result<(), Refusal> {
        let place = cursor.place();
        let key = setting_text(&cursor.until_token(&Token::Eq));
        if !cursor.eat_token(&Token::Eq) {
            return cursor.expect_end("`=`");
        }
        let tokens = cursor.rest();
        if tokens.windows(2).any(|pair| pair[0].span.end.line < pair[1].span.start.line) {
            return Err(place.refusal("expected `;` after the value"));
        }
        let value = setting_text(&tokens);
        let is_known = insert::USED_SETTINGS.contains(&&*key) || ROW_SETTINGS.iter().any(|(other, _)| *other == key);
        if !is_known {
            remarks.dropped(&place, &key, "it is a setting of Flink's runtime");
        }
        self.settings.read(&key, &value, &place)
    }

    fn create(&mut self, cursor: &mut Cursor, place: &Place) -> Result<(), Refusal> {
        cursor.eat("TEMPORARY");
        cursor.eat("SYSTEM");
        let Some(kind) = ["TABLE", "VIEW", "FUNCTION"].into_iter().find(|kind| cursor.eat(kind)) else {
            return Err(cursor.expected("`TABLE`, `VIEW` or `FUNCTION`"));
        };
        let keeps_old = cursor.eat("IF NOT EXISTS");
        let name = self.full_name(cursor)?;
        if kind == "FUNCTION" {
            self.reader.own_functions.insert(last_part(&name).to_uppercase());
            return Ok(());
        }
        let tokens = cursor.rest();
        let has_query = kind == "TABLE" && tokens.iter().any(|token| sql::is_word(&token.token, "SELECT"));
        let cursor = &mut Cursor::new(tokens, place);
        let definition = match kind {
            _ if has_query => {
                let refusal = place.refusal("write `CREATE TABLE ... AS` as a `CREATE TABLE` and an `INSERT INTO`");
                self.inserts.push((name.clone(), place.clone(), Err(refusal.clone())));
                Err(refusal)
            }
            "TABLE" => Table::read(last_part(&name), cursor, place, self).map(|table| Definition::Table(table.into())),
            _ => self.view(cursor).map(Definition::View),
        };
        if !(keeps_old && self.definitions.contains_key(&name)) {
            self.definitions.insert(name, definition);
        }
        Ok(())
    }

    fn view(&self, cursor: &mut Cursor) -> Result<View, Refusal> {
        let place = cursor.place();
        let names = (*cursor.peek(0) == Token::LParen).then(|| cursor.list(Cursor::identifier)).transpose()?;
        if cursor.eat("COMMENT") {
            cursor.string()?;
        }
        cursor.expect("AS")?;
        let mut view = self.query(cursor)?;
        if let Some(names) = names {
            if names.len() != view.rows.columns.len() {
                return Err(place.refusal("the view has another number of columns than its query"));
            }
            view.rows.columns.iter_mut().zip(names).for_each(|((old, _), new)| *old = new);
        }
        Ok(view)
    }

    fn query(&self, cursor: &mut Cursor) -> Result<View, Refusal> {
        let place = cursor.place();
        let mut source = None;
        let rows = self.reader.query(cursor, &mut |cursor| {
            let place = cursor.place();
            let name = self.full_name(cursor)?;
            let view = match self.definition(&name, &place)? {
                Definition::View(view) => view.clone(),
                Definition::Table(table) => {
                    let table = table.with_options(cursor.hinted_options()?);
                    View { rows: source::rows(&table, &self.reader)?, table }
                }
            };
            source = Some(view.table);
            Ok((view.rows, last_part(&name).to_owned()))
        })?;
        Ok(View { table: source.ok_or_else(|| place.refusal("the query reads no table"))?, rows })
    }

    fn full_name(&self, cursor: &mut Cursor) -> Result<FullName, Refusal> {
        let parts = cursor.name()?;
        Ok(self.path.iter().take(3_usize.saturating_sub(parts.len())).cloned().chain(parts).collect())
    }

    fn definition(&self, name: &FullName, place: &Place) -> Result<&Definition, Refusal> {
        let unknown = || place.refusal(format!("no `CREATE` before this line defines `{}`", last_part(name)));
        let definition = self.definitions.get(name).ok_or_else(unknown)?.as_ref().map_err(Clone::clone)?;
        let (Definition::Table(table) | Definition::View(View { table, .. })) = definition;
        self.reader.charge(table.options.bytes(), place).map(|()| definition)
    }

    fn table(&self, name: &FullName, place: &Place) -> Result<&Rc<Table>, Refusal> {
        match self.definition(name, place)? {
            Definition::Table(table) => Ok(table),
            Definition::View(_) => Err(place.refusal(format!("`{}` is a view, and not a table", last_part(name)))),
        }
    }

    fn into_flows(self, remarks: &mut Remarks) -> Vec<Flow> {
        let targets: Vec<_> = self.inserts.iter().map(|(name, ..)| name.clone()).collect();
        let mut flows = Vec::new();
        for (name, place, flow) in self.inserts {
            let is_shared = targets.iter().filter(|other| **other == name).count() > 1;
            match flow {
                _ if is_shared => {
                    let reason = "several statements write it, and a table has one query";
                    remarks.leave_out(last_part(&name), place.refusal(reason));
                }
                Ok(flow) => flows.push(flow),
                Err(refusal) => remarks.leave_out(last_part(&name), refusal),
            }
        }
        flows
    }
}

/// Without its `;` a statement would swallow the `INSERT` after it, which nothing would then report.
fn expect_one_statement(tokens: &[TokenWithSpan], start: &Place) -> Result<(), Refusal> {
    let openers = ["EXECUTE", "STATEMENT", "SET", "BEGIN", "EXPLAIN", "PLAN", "FOR"];
    let opens = |token: &Token| openers.iter().any(|word| sql::is_word(token, word));
    let mut later = tokens.windows(2).skip_while(|pair| opens(&pair[0].token)).skip(1);
    let stray = later.find(|pair| sql::is_word(&pair[0].token, "INSERT") && sql::is_word(&pair[1].token, "INTO"));
    let Some(stray) = stray else { return Ok(()) };
    Err(start.at_line(stray[0].span.start.line as usize).refusal("expected `;` before `INSERT`"))
}

fn last_part(name: &FullName) -> &str {
    name.last().map_or("", String::as_str)
}

/// The key or the value of a `SET`, which older clients take without quotes.
fn setting_text(tokens: &[TokenWithSpan]) -> String {
    match tokens.iter().map(|token| &token.token).collect::<Vec<_>>()[..] {
        [Token::SingleQuotedString(text)] => text.clone(),
        _ => sql::text_of(tokens),
    }
}
