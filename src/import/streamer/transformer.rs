//! The query of `SqlQueryBasedTransformer`, which is Spark SQL.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::import::{
    remark::Refusal,
    settings::{REFERENCE, Setting},
    sql::{self, Cursor, Reader, Relation},
};

const SOURCE: &str = "SRC";

/// What may stand before `(`, and means the same in Spark and in Flink.
const ALIKE: [&str; 26] = [
    "AND",
    "OR",
    "NOT",
    "IN",
    "WHEN",
    "THEN",
    "ELSE",
    "BETWEEN",
    "CAST",
    "DECIMAL",
    "COALESCE",
    "NULLIF",
    "IFNULL",
    "IF",
    "UPPER",
    "LOWER",
    "TRIM",
    "CONCAT",
    "SUBSTRING",
    "SUBSTR",
    "REPLACE",
    "ABS",
    "MD5",
    "YEAR",
    "MONTH",
    "DATE_FORMAT",
];

pub(super) fn rows(query: &Setting, source: &Relation) -> Result<Relation, Refusal> {
    if query.value.contains(REFERENCE) {
        return Err(query.place.refusal("the query holds a variable of the shell; write its value out"));
    }
    let mut tokens = sql::tokens(&query.value.replace("<SRC>", &format!(" {SOURCE}")), &query.place)?;
    tokens.pop_if(|token| token.token == Token::SemiColon);
    Reader::new(difference).query(&mut Cursor::new(tokens, &query.place), &mut |cursor| match cursor.eat(SOURCE) {
        true => Ok((source.clone(), SOURCE.into())),
        false => Err(cursor.expected("`<SRC>`")),
    })
}

fn difference(tokens: &[TokenWithSpan]) -> Option<String> {
    let what = tokens.iter().enumerate().find_map(|(index, token)| {
        let next = tokens.get(index + 1).map_or(&Token::EOF, |next| &next.token);
        match &token.token {
            Token::Word(_) if has_negative_start(&tokens[index..]) => Some("a substring from the end".into()),
            Token::Div => Some("`/`".into()),
            Token::SingleQuotedString(text) if text.contains(['\\', '\'']) => Some("an escape in a string".into()),
            Token::Word(word) if *next == Token::LParen && !ALIKE.contains(&&*word.value.to_uppercase()) => {
                Some(format!("`{}`", word.value))
            }
            Token::Word(_) if sql::is_word(&token.token, "AS") => {
                let types = ["STRING", "TIMESTAMP", "BOOLEAN"];
                types.iter().find(|name| sql::is_word(next, name)).map(|name| format!("a cast to `{name}`"))
            }
            _ => None,
        }
    });
    what.map(|what| {
        format!("{what} is not known to mean the same in Spark as in the Flink SQL of `computed` and `filter`")
    })
}

/// Of a text that is shorter than such a start asks for, Spark gives the rest, and Flink nothing.
fn has_negative_start(call: &[TokenWithSpan]) -> bool {
    if !["SUBSTR", "SUBSTRING"].iter().any(|name| sql::is_word(&call[0].token, name)) {
        return false;
    }
    let mut depth = 0;
    for pair in call[1..].windows(2) {
        match &pair[0].token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            token if depth == 1 && (*token == Token::Comma || sql::is_word(token, "FROM")) => {
                return pair[1].token == Token::Minus;
            }
            _ => {}
        }
        if depth <= 0 {
            break;
        }
    }
    false
}
