//! Reduces a `SELECT` from one table to terms over the source's columns.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use sqlparser::{
    parser::Parser,
    tokenizer::{Token, TokenWithSpan},
};

use super::{Cursor, Flink, Term, blank_before, is_word, spelled, term::Form};
use crate::import::remark::{Place, Refusal};

const MAX_NESTING: usize = 16;
const MAX_EXPRESSION_TOKENS: usize = 4096;
/// Each view may repeat the expressions of the one before, so their text can grow without end.
const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// What a term takes besides its text.
const TERM_BYTES: usize = 128;

const AGGREGATES: [&str; 8] = ["COUNT", "SUM", "MIN", "MAX", "AVG", "LISTAGG", "FIRST_VALUE", "LAST_VALUE"];

/// What may follow a table or a condition, and what it would make of the query.
const CLAUSES: [(&str, &[&str]); 7] = [
    ("a join", &["JOIN", "LEFT JOIN", "LEFT OUTER", "RIGHT JOIN", "RIGHT OUTER", "FULL", "INNER", "CROSS", "NATURAL"]),
    ("a table function", &["LATERAL", "MATCH_RECOGNIZE"]),
    ("an aggregate", &["GROUP BY", "HAVING"]),
    ("a window", &["WINDOW", "QUALIFY"]),
    ("a sort", &["ORDER BY"]),
    ("a limit", &["LIMIT", "FETCH", "TABLESAMPLE"]),
    ("a set operation", &["UNION", "INTERSECT", "EXCEPT"]),
];

/// Rows of one source table, with some columns and conditions.
#[derive(Debug, Clone, Default)]
pub(crate) struct Relation {
    pub(crate) columns: Vec<(String, Term)>,
    pub(crate) filters: Vec<Term>,
    /// Whether it also has the source's columns, which are then not known.
    pub(crate) is_open: bool,
}

impl Relation {
    pub(crate) fn open() -> Self {
        Self { is_open: true, ..Self::default() }
    }
}

/// Reads a table's name and hints after `FROM`, and gives its rows and the name that qualifies its columns.
type FindTable<'a> = dyn FnMut(&mut Cursor) -> Result<(Relation, String), Refusal> + 'a;

/// The columns that an expression can name.
struct Scope<'a> {
    columns: BTreeMap<&'a str, &'a Term>,
    is_open: bool,
    qualifier: &'a str,
}

impl<'a> Scope<'a> {
    fn of(relation: &'a Relation, qualifier: &'a str) -> Self {
        let columns = relation.columns.iter().map(|(name, term)| (name.as_str(), term)).collect();
        Self { columns, is_open: relation.is_open, qualifier }
    }
}

pub(crate) struct Reader {
    /// The job's own functions, in capitals. One may hide a function that we have.
    pub(crate) own_functions: BTreeSet<String>,
    /// Says what in an expression means something else to the old tool than to Flink SQL.
    difference: fn(&[TokenWithSpan]) -> Option<String>,
    expanded_bytes: Cell<usize>,
}

impl Reader {
    pub(crate) fn new(difference: fn(&[TokenWithSpan]) -> Option<String>) -> Self {
        Self { own_functions: BTreeSet::new(), difference, expanded_bytes: Cell::new(0) }
    }

    /// Reads the rest of the cursor as a query.
    pub(crate) fn query(&self, cursor: &mut Cursor, find: &mut FindTable<'_>) -> Result<Relation, Refusal> {
        self.nested_query(cursor, find, 0)
    }

    fn nested_query(&self, cursor: &mut Cursor, find: &mut FindTable<'_>, depth: usize) -> Result<Relation, Refusal> {
        let place = cursor.place();
        if depth > MAX_NESTING {
            return Err(place.refusal(format!("queries nest more than the limit of {MAX_NESTING} levels")));
        }
        if *cursor.peek(0) == Token::LParen {
            let relation = self.nested_query(&mut cursor.group()?, find, depth + 1)?;
            return expect_end_of_query(cursor).map(|()| relation);
        }
        if !cursor.eat("SELECT") {
            return Err(place.refusal("only a `SELECT` from one table can be carried over"));
        }
        if cursor.sees("DISTINCT") {
            return Err(cannot_carry("`DISTINCT`", &place));
        }
        cursor.eat("ALL");
        let mut items = Cursor::new(until_from(cursor), &place);
        cursor.expect("FROM")?;
        let (input, mut qualifier) = match cursor.peek(0) {
            Token::LParen => (self.nested_query(&mut cursor.group()?, find, depth + 1)?, String::new()),
            _ if cursor.sees("TABLE") || cursor.sees("UNNEST") => return Err(cannot_carry("a table function", &place)),
            _ => find(cursor)?,
        };
        let is_alias = matches!(cursor.peek(0), Token::Word(_)) && !cursor.sees("WHERE") && clause(cursor).is_none();
        if cursor.eat("AS") || is_alias {
            qualifier = cursor.identifier()?;
        }
        let condition_place = cursor.place();
        let condition = cursor.eat("WHERE").then(|| cursor.until(|cursor| clause(cursor).is_some()));
        expect_end_of_query(cursor)?;
        let mut output = self.projection(&mut items, &input, &qualifier)?;
        if let Some(tokens) = condition {
            output.filters.push(self.term_in(&tokens, &Scope::of(&input, &qualifier), &condition_place, 0)?);
        }
        Ok(output)
    }

    /// Reads the list of a `SELECT`.
    pub(crate) fn projection(
        &self,
        items: &mut Cursor,
        input: &Relation,
        qualifier: &str,
    ) -> Result<Relation, Refusal> {
        let scope = Scope::of(input, qualifier);
        self.charge((input.columns.len() + input.filters.len()) * TERM_BYTES, &items.place())?;
        let mut output = Relation { filters: input.filters.clone(), ..Relation::default() };
        loop {
            let place = items.place();
            let tokens = items.until_token(&Token::Comma);
            if is_wildcard(&tokens) {
                self.charge(input.columns.iter().map(|(name, _)| name.len() + TERM_BYTES).sum(), &place)?;
                output.columns.extend(input.columns.iter().cloned());
                output.is_open |= input.is_open;
            } else {
                let (tokens, name) = without_alias(&tokens);
                let name = name.unwrap_or_else(|| format!("EXPR${}", output.columns.len()));
                output.columns.push((name, self.term_in(tokens, &scope, &place, 0)?));
            }
            if !items.eat_token(&Token::Comma) {
                return Ok(output);
            }
        }
    }

    /// An expression over the columns of `input`.
    pub(crate) fn term(&self, tokens: &[TokenWithSpan], input: &Relation, place: &Place) -> Result<Term, Refusal> {
        self.charge(input.columns.len(), place)?;
        self.term_in(tokens, &Scope::of(input, ""), place, 0)
    }

    fn term_in(
        &self,
        tokens: &[TokenWithSpan],
        scope: &Scope<'_>,
        place: &Place,
        depth: usize,
    ) -> Result<Term, Refusal> {
        self.check(tokens, place)?;
        let mut text = String::new();
        let mut reads = BTreeSet::new();
        let mut index = 0;
        while index < tokens.len() {
            text += blank_before(tokens, index);
            let Some((term, length)) = column_at(tokens, index, scope, place) else {
                text += &spelled(&tokens[index].token);
                index += 1;
                continue;
            };
            if length == tokens.len() {
                return self.charge(TERM_BYTES, place).map(|()| term);
            }
            self.charge(term.text.len() + term.reads.len() * TERM_BYTES, place)?;
            text += &term.as_operand();
            reads.extend(term.reads.iter().cloned());
            index += length;
        }
        self.charge(text.len() + TERM_BYTES, place)?;
        let form = self.form_of(tokens, scope, place, depth)?;
        Ok(Term { text: text.into(), place: place.clone(), reads: Rc::new(reads), form })
    }

    fn form_of(
        &self,
        tokens: &[TokenWithSpan],
        scope: &Scope<'_>,
        place: &Place,
        depth: usize,
    ) -> Result<Form, Refusal> {
        let mut cursor = Cursor::new(tokens.to_vec(), place);
        let is_row = cursor.eat("ROW");
        let is_call = !is_row && !cursor.sees("NOT") && cursor.identifier().is_ok();
        let fields = cursor.list(|item| Ok(item.until_token(&Token::Comma))).ok().filter(|_| cursor.is_done());
        Ok(match fields {
            Some(fields) if (is_row || (!is_call && fields.len() > 1)) && depth == 0 => {
                let fields = fields.iter().map(|field| self.term_in(field, scope, place, depth + 1));
                Form::Row(fields.collect::<Result<_, _>>()?)
            }
            None if tokens.len() > 1 => Form::Open,
            _ => Form::Closed,
        })
    }

    /// Refuses what would matter even in a column that nothing uses, and what our own parser cannot know of.
    fn check(&self, tokens: &[TokenWithSpan], place: &Place) -> Result<(), Refusal> {
        if tokens.is_empty() {
            return Err(place.refusal("expected an expression"));
        }
        if tokens.len() > MAX_EXPRESSION_TOKENS {
            return Err(place.refusal(format!("an expression is past the limit of {MAX_EXPRESSION_TOKENS} tokens")));
        }
        for pair in tokens.windows(2) {
            let Token::Word(word) = &pair[0].token else { continue };
            let name = word.value.to_uppercase();
            let is_call = pair[1].token == Token::LParen;
            if is_word(&pair[0].token, "SELECT") {
                return Err(cannot_carry("a subquery", place));
            } else if is_word(&pair[0].token, "OVER") {
                return Err(cannot_carry("a window", place));
            } else if is_call && AGGREGATES.contains(&&*name) {
                return Err(cannot_carry("an aggregate", place));
            } else if is_call && self.own_functions.contains(&name) {
                return Err(place.refusal(format!("`{}` is the job's own function, and needs a JVM", word.value)));
            }
        }
        (self.difference)(tokens).map_or(Ok(()), |reason| Err(place.refusal(reason)))
    }

    /// Counts a copy against the limit on what the script expands to.
    pub(crate) fn charge(&self, bytes: usize, place: &Place) -> Result<(), Refusal> {
        self.expanded_bytes.set(self.expanded_bytes.get().saturating_add(bytes));
        match self.expanded_bytes.get() > MAX_EXPANDED_BYTES {
            true => {
                Err(place.refusal(format!("the statements expand past the limit of {} MiB", MAX_EXPANDED_BYTES >> 20)))
            }
            false => Ok(()),
        }
    }
}

fn cannot_carry(what: &str, place: &Place) -> Refusal {
    place.refusal(format!("{what} cannot be carried over, since each row is shaped on its own"))
}

fn clause(cursor: &Cursor) -> Option<&'static str> {
    let found = CLAUSES.iter().find(|(_, starts)| starts.iter().any(|start| cursor.sees(start)));
    found.map(|&(what, _)| what).or((*cursor.peek(0) == Token::Comma).then_some("a join"))
}

fn expect_end_of_query(cursor: &Cursor) -> Result<(), Refusal> {
    match clause(cursor) {
        Some(what) => Err(cannot_carry(what, &cursor.place())),
        None => cursor.expect_end("`WHERE` or the end of the query"),
    }
}

/// Takes the list of a `SELECT`. The `FROM` of `IS DISTINCT FROM` does not end it.
fn until_from(cursor: &mut Cursor) -> Vec<TokenWithSpan> {
    let is_after_distinct = Cell::new(false);
    cursor.until(|cursor| !is_after_distinct.replace(cursor.sees("DISTINCT")) && cursor.sees("FROM"))
}

fn is_wildcard(tokens: &[TokenWithSpan]) -> bool {
    match tokens {
        [star] => star.token == Token::Mul,
        [_, dot, star] => dot.token == Token::Period && star.token == Token::Mul,
        _ => false,
    }
}

/// An item's expression, and the name that its alias or its column gives it.
fn without_alias(tokens: &[TokenWithSpan]) -> (&[TokenWithSpan], Option<String>) {
    let Some((TokenWithSpan { token: Token::Word(word), .. }, before)) = tokens.split_last() else {
        return (tokens, None);
    };
    let name = Some(word.value.clone());
    match before.split_last() {
        None => (tokens, name),
        Some((dot, _)) if dot.token == Token::Period => (tokens, name),
        Some((last, expression)) if is_word(&last.token, "AS") => (expression, name),
        Some(_) if tokens.len() <= MAX_EXPRESSION_TOKENS && ends_before_last(tokens) => (before, name),
        Some(_) => (tokens, None),
    }
}

/// Whether the last token is no part of the expression, and so an alias without `AS`.
fn ends_before_last(tokens: &[TokenWithSpan]) -> bool {
    let mut parser = Parser::new(&Flink).with_tokens_with_locations(tokens.to_vec());
    parser.parse_expr().is_ok() && parser.index() == tokens.len() - 1
}

/// What the name at `index` stands for if it is a column, and how many tokens it has with its qualifier.
fn column_at(tokens: &[TokenWithSpan], index: usize, scope: &Scope<'_>, place: &Place) -> Option<(Term, usize)> {
    let at = |offset: isize| {
        index.checked_add_signed(offset).and_then(|at| tokens.get(at)).map_or(&Token::EOF, |it| &it.token)
    };
    let Token::Word(first) = at(0) else { return None };
    if *at(-1) == Token::Period || *at(1) == Token::LParen {
        return None;
    }
    let (word, length) = match (at(1), at(2)) {
        (Token::Period, Token::Word(column)) if first.value == scope.qualifier => (column, 3),
        _ if first.quote_style.is_none() && is_keyword_here([at(-2), at(-1), at(0), at(1)]) => return None,
        _ => (first, 1),
    };
    match scope.columns.get(word.value.as_str()) {
        Some(&term) => Some((term.clone(), length)),
        // Within an expression, a word that is not known may be a keyword, so it stays as it is.
        None if scope.is_open && (length == 3 || tokens.len() == 1) => {
            Some((Term::of_column(&word.value, place), length))
        }
        None => None,
    }
}

/// Whether the third token is a type, a unit of time or a literal, even if a column has that name.
fn is_keyword_here([second_before, before, token, after]: [&Token; 4]) -> bool {
    let is_among = |token: &Token, words: &[&str]| words.iter().any(|word| is_word(token, word));
    let is_text = |token: &Token| matches!(token, Token::SingleQuotedString(_));
    is_among(token, &["NULL", "TRUE", "FALSE", "LOCALTIME", "LOCALTIMESTAMP"])
        || is_among(token, &["CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "CURRENT_USER"])
        || is_among(before, &["AS", "TO", "RETURNING"])
        || is_text(after)
        || (is_text(before) && is_word(second_before, "INTERVAL"))
        || (*before == Token::LParen && is_among(second_before, &["EXTRACT", "TIMESTAMPADD", "TIMESTAMPDIFF"]))
}
