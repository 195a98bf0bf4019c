//! Flink SQL as a dialect of `sqlparser`, with the few forms that it lacks.
//!
//! Those forms become plain calls. Their parts that are not values become identifiers with the quote [`WORD`].

use sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident, Value,
};
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token};

pub(super) const WORD: char = '[';

type Parsed<T> = Result<T, ParserError>;

#[derive(Debug)]
pub(super) struct Flink;

impl Dialect for Flink {
    fn is_identifier_start(&self, char: char) -> bool {
        char.is_alphabetic() || char == '_'
    }

    fn is_identifier_part(&self, char: char) -> bool {
        char.is_alphanumeric() || char == '_'
    }

    fn is_delimited_identifier_start(&self, char: char) -> bool {
        char == '`'
    }

    /// After an error within these, the parser would take the keyword for a column and blame what follows it.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        matches!(keyword, Keyword::CASE | Keyword::NOT | Keyword::INTERVAL | Keyword::TRIM)
    }

    fn allow_extract_custom(&self) -> bool {
        true
    }

    /// This also allows `TRIM(LEADING FROM x)`.
    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed<Expr>> {
        let Token::Word(word) = &parser.peek_token_ref().token else { return None };
        if word.quote_style.is_some() || parser.peek_nth_token_ref(1).token != Token::LParen {
            return None;
        }
        let name = Ident::with_span(parser.peek_token_ref().span, word.value.to_ascii_uppercase());
        Some(match name.value.as_str() {
            "CAST" | "TRY_CAST" => call(parser, name, cast),
            "JSON_VALUE" => call(parser, name, json_value),
            "TIMESTAMPADD" | "TIMESTAMPDIFF" => call(parser, name, unit_and_values),
            "CEILING" => {
                parser.advance_token();
                parser.parse_ceil_floor_expr(true)
            }
            _ => return None,
        })
    }
}

fn call(parser: &mut Parser, name: Ident, arguments: fn(&mut Parser) -> Parsed<Vec<Expr>>) -> Parsed<Expr> {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let args = arguments(parser)?.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect();
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Function(Function {
        name: vec![name].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    }))
}

fn word(text: &str) -> Expr {
    Expr::Identifier(Ident::with_quote(WORD, text.to_ascii_uppercase()))
}

fn cast(parser: &mut Parser) -> Parsed<Vec<Expr>> {
    let value = parser.parse_expr()?;
    parser.expect_keyword_is(Keyword::AS)?;
    Ok(vec![value, data_type(parser)?])
}

/// Only collects the tokens, since types are read as those of `columns` are.
fn data_type(parser: &mut Parser) -> Parsed<Expr> {
    let mut parts = Vec::new();
    let mut depth = 0;
    loop {
        let token = &parser.peek_token_ref().token;
        match token {
            Token::LParen => depth += 1,
            Token::RParen if depth > 0 => depth -= 1,
            Token::Word(word) if matches!(word.keyword, Keyword::DEFAULT | Keyword::NULL | Keyword::ERROR) => break,
            Token::Word(_) | Token::Number(..) | Token::Comma | Token::Lt | Token::Gt => {}
            _ => break,
        }
        parts.push(token.to_string());
        parser.advance_token();
    }
    if parts.is_empty() { parser.expected_ref("a type", parser.peek_token_ref()) } else { Ok(word(&parts.join(" "))) }
}

fn unit_and_values(parser: &mut Parser) -> Parsed<Vec<Expr>> {
    let Token::Word(unit) = &parser.peek_token_ref().token else {
        return parser.expected_ref("a unit without quotes, such as DAY", parser.peek_token_ref());
    };
    let mut arguments = vec![word(&unit.value)];
    parser.advance_token();
    for _ in 0..2 {
        parser.expect_token(&Token::Comma)?;
        arguments.push(parser.parse_expr()?);
    }
    Ok(arguments)
}

/// Gives the text, the path and the type, and then a word and a value each for ON EMPTY and ON ERROR.
fn json_value(parser: &mut Parser) -> Parsed<Vec<Expr>> {
    let json = parser.parse_expr()?;
    parser.expect_token(&Token::Comma)?;
    let path = parser.parse_expr()?;
    let returning = if parser.parse_keyword(Keyword::RETURNING) { data_type(parser)? } else { word("STRING") };
    let null = || Expr::Value(Value::Null.with_span(Span::empty()));
    let mut on_empty = [word("DEFAULT"), null()];
    let mut on_error = on_empty.clone();
    while let Some(keyword) = parser.parse_one_of_keywords(&[Keyword::NULL, Keyword::ERROR, Keyword::DEFAULT]) {
        let behaviour = match keyword {
            Keyword::DEFAULT => [word("DEFAULT"), parser.parse_expr()?],
            Keyword::NULL => [word("DEFAULT"), null()],
            _ => [word("ERROR"), null()],
        };
        parser.expect_keyword_is(Keyword::ON)?;
        match parser.expect_one_of_keywords(&[Keyword::EMPTY, Keyword::ERROR])? {
            Keyword::EMPTY => on_empty = behaviour,
            _ => on_error = behaviour,
        }
    }
    Ok([json, path, returning].into_iter().chain(on_empty).chain(on_error).collect())
}
