//! `CREATE TABLE`.

use std::rc::Rc;

use anabranch_api::types;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Script;
use crate::import::{
    remark::{Place, Refusal},
    settings::Settings,
    sql::{self, Cursor},
};

const MAX_COLUMNS: usize = 4096;
const AFTER_TYPE: [&str; 4] = ["METADATA", "PRIMARY KEY", "CONSTRAINT", "COMMENT"];

#[derive(Clone)]
pub(super) struct Table {
    pub(super) name: String,
    pub(super) place: Place,
    pub(super) columns: Vec<Rc<Column>>,
    pub(super) key: Vec<String>,
    pub(super) partitions: Vec<String>,
    pub(super) options: Settings,
}

pub(super) struct Column {
    pub(super) name: String,
    pub(super) place: Place,
    pub(super) content: Content,
}

pub(super) enum Content {
    Physical(Type),
    Metadata { data_type: Type, key: String, is_virtual: bool },
    Computed(Vec<TokenWithSpan>),
}

/// A type without its constraints and comments.
#[derive(Clone)]
pub(super) struct Type {
    tokens: Vec<TokenWithSpan>,
    place: Place,
}

impl Type {
    fn new(mut tokens: Vec<TokenWithSpan>, place: Place) -> Self {
        let is_comment = |token: &TokenWithSpan| matches!(token.token, Token::SingleQuotedString(_));
        tokens.retain(|token| {
            !sql::is_word(&token.token, "NOT") && !sql::is_word(&token.token, "NULL") && !is_comment(token)
        });
        Self { tokens, place }
    }

    pub(super) fn sql(&self) -> String {
        sql::text_of(&self.tokens)
    }

    /// As `columns` spells it.
    pub(super) fn name(&self) -> Result<String, Refusal> {
        types::parse(&self.sql()).map(|data_type| types::name(&data_type)).map_err(|why| self.place.refusal(why))
    }

    /// The fields, if this is a `ROW`.
    pub(super) fn fields(&self) -> Result<Option<Vec<(String, Self)>>, Refusal> {
        let [row, _, inner @ .., last] = &self.tokens[..] else { return Ok(None) };
        if !sql::is_word(&row.token, "ROW") {
            return Ok(None);
        }
        let mut inner = inner.to_vec();
        // The first half of `>>` closes the last field's type.
        if last.token == Token::ShiftRight {
            inner.push(TokenWithSpan::new(Token::Gt, last.span));
        }
        let mut cursor = Cursor::new(inner, &self.place);
        let mut fields = Vec::new();
        while fields.is_empty() || cursor.eat_token(&Token::Comma) {
            fields.push((cursor.identifier()?, Self::new(cursor.data_type(&[]), self.place.clone())));
        }
        Ok(Some(fields))
    }
}

impl Table {
    /// Reads what follows the table's name.
    pub(super) fn read(name: &str, cursor: &mut Cursor, place: &Place, script: &Script) -> Result<Self, Refusal> {
        let mut table = Self {
            name: name.into(),
            place: place.clone(),
            columns: Vec::new(),
            key: Vec::new(),
            partitions: Vec::new(),
            options: Settings::default(),
        };
        if *cursor.peek(0) == Token::LParen {
            cursor.list(|item| table.read_element(item))?;
        }
        if cursor.eat("COMMENT") {
            cursor.string()?;
        }
        if cursor.eat("PARTITIONED BY") {
            table.partitions = cursor.list(Cursor::identifier)?;
        }
        if cursor.eat("WITH") {
            table.options = cursor.options()?;
        }
        if cursor.eat("LIKE") {
            let base = script.table(&script.full_name(cursor)?, place)?;
            table.inherit(base, cursor)?;
        }
        cursor.expect_end("`PARTITIONED BY`, `WITH`, `LIKE` or `;`")?;
        if table.columns.len() > MAX_COLUMNS {
            return Err(place.refusal(format!("the table has more than the limit of {MAX_COLUMNS} columns")));
        }
        Ok(table)
    }

    fn read_element(&mut self, cursor: &mut Cursor) -> Result<(), Refusal> {
        if cursor.eat("WATERMARK FOR") {
            // Only windows and joins heed a watermark.
            cursor.until_token(&Token::Comma);
        } else if eat_primary_key(cursor)? {
            self.key = cursor.list(Cursor::identifier)?;
            cursor.eat("NOT ENFORCED");
        } else {
            let place = cursor.place();
            let name = cursor.identifier()?;
            let content = read_content(cursor, &name)?;
            if eat_primary_key(cursor)? {
                self.key = vec![name.clone()];
                cursor.eat("NOT ENFORCED");
            }
            if cursor.eat("COMMENT") {
                cursor.string()?;
            }
            self.columns.push(Rc::new(Column { name, place, content }));
        }
        Ok(())
    }

    fn inherit(&mut self, base: &Self, cursor: &mut Cursor) -> Result<(), Refusal> {
        let mut choices = Vec::new();
        if *cursor.peek(0) == Token::LParen {
            let mut list = cursor.group()?;
            while !list.is_done() {
                let Some(verb) = ["INCLUDING", "OVERWRITING", "EXCLUDING"].into_iter().find(|verb| list.eat(verb))
                else {
                    return Err(list.expected("`INCLUDING`, `EXCLUDING` or `OVERWRITING`"));
                };
                choices.push((list.identifier()?.to_uppercase(), verb != "EXCLUDING"));
                list.eat_token(&Token::Comma);
            }
        }
        let choice = |feature: &str| choices.iter().rfind(|(other, _)| other == feature).map(|&(_, takes)| takes);
        let takes = |feature: &str| choice(feature).or(choice("ALL")).unwrap_or(true);
        let mut columns = base.columns.clone();
        columns.retain(|column| match column.content {
            Content::Physical(_) => true,
            Content::Metadata { .. } => takes("METADATA"),
            Content::Computed(_) => takes("GENERATED"),
        });
        for own in self.columns.drain(..) {
            match columns.iter_mut().take(MAX_COLUMNS).find(|column| column.name == own.name) {
                Some(column) => *column = own,
                None => columns.push(own),
            }
        }
        self.columns = columns;
        if takes("CONSTRAINTS") && self.key.is_empty() {
            self.key = base.key.clone();
        }
        if takes("PARTITIONS") && self.partitions.is_empty() {
            self.partitions = base.partitions.clone();
        }
        if takes("OPTIONS") {
            let own = std::mem::replace(&mut self.options, base.options.clone());
            self.options.extend(own);
        }
        Ok(())
    }

    /// The table under the options of a hint.
    pub(super) fn with_options(self: &Rc<Self>, options: Settings) -> Rc<Self> {
        if options.iter().next().is_none() {
            return self.clone();
        }
        let mut table = Self::clone(self);
        table.options.extend(options);
        Rc::new(table)
    }

    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name).map(|column| &**column)
    }

    pub(super) fn connector(&self) -> Result<&str, Refusal> {
        let unknown = || self.place.refusal(format!("`{}` has no `connector`", self.name));
        self.options.value("connector").ok_or_else(unknown)
    }
}

fn eat_primary_key(cursor: &mut Cursor) -> Result<bool, Refusal> {
    if cursor.eat("CONSTRAINT") {
        cursor.identifier()?;
    }
    Ok(cursor.eat("PRIMARY KEY"))
}

fn read_content(cursor: &mut Cursor, name: &str) -> Result<Content, Refusal> {
    if cursor.eat("AS") {
        let is_comment = |it: &Cursor| it.sees("COMMENT") && matches!(it.peek(1), Token::SingleQuotedString(_));
        return Ok(Content::Computed(cursor.until(|it| *it.peek(0) == Token::Comma || is_comment(it))));
    }
    let place = cursor.place();
    let data_type = Type::new(cursor.data_type(&AFTER_TYPE), place);
    if !cursor.eat("METADATA") {
        return Ok(Content::Physical(data_type));
    }
    let key = if cursor.eat("FROM") { cursor.string()? } else { name.into() };
    Ok(Content::Metadata { data_type, key, is_virtual: cursor.eat("VIRTUAL") })
}
