//! The SQL that all three tools have: statements as tokens, expressions, and a `SELECT` from one table.
//!
//! An expression is never parsed here. Its tokens are copied, with each column replaced by what it stands for, and
//! `anabranch_expr` judges the result.

mod cursor;
mod select;
mod term;

use sqlparser::{
    dialect::Dialect,
    tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace},
};

pub(super) use self::{
    cursor::{Cursor, is_word},
    select::{Reader, Relation},
    term::Term,
};
use super::remark::{Place, Refusal};

/// Flink's tokens: names in backticks, and no backslash escapes.
#[derive(Debug)]
struct Flink;

impl Dialect for Flink {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || matches!(character, '_' | '$')
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`'
    }
}

/// The tokens of text that starts at `start`, without blanks and comments. A hint changes what a query does, so it
/// stays, as a placeholder.
pub(super) fn tokens(text: &str, start: &Place) -> Result<Vec<TokenWithSpan>, Refusal> {
    let lines_before = start.line as u64 - 1;
    let mut tokens = Tokenizer::new(&Flink, text).tokenize_with_location().map_err(|error| {
        let line = error.location.line + lines_before;
        start.at_line(line as usize).refusal(format!("invalid SQL: {}", error.message))
    })?;
    for token in &mut tokens {
        token.span.start.line += lines_before;
        token.span.end.line += lines_before;
        if let Token::Whitespace(Whitespace::MultiLineComment(comment)) = &token.token
            && comment.starts_with('+')
        {
            token.token = Token::Placeholder(comment.clone());
        }
    }
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

/// Whether the text starts as a statement does, and defines or fills a table.
pub(super) fn is_script(text: &str) -> bool {
    let mut tokens = Vec::new();
    // The tokens before a fault are enough to tell.
    let _ = Tokenizer::new(&Flink, text).tokenize_with_location_into_buf(&mut tokens);
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let starts = ["CREATE", "SET", "RESET", "INSERT", "USE", "ADD", "LOAD", "DROP", "EXECUTE", "BEGIN"];
    let pairs = [("CREATE", "TABLE"), ("TEMPORARY", "TABLE"), ("INSERT", "INTO")];
    let is_pair = |two: &[TokenWithSpan]| {
        pairs.iter().any(|(first, second)| is_word(&two[0].token, first) && is_word(&two[1].token, second))
    };
    tokens.first().is_some_and(|first| starts.iter().any(|word| is_word(&first.token, word)))
        && tokens.windows(2).any(is_pair)
}

/// The tokens as SQL on one line.
pub(super) fn text_of(tokens: &[TokenWithSpan]) -> String {
    let mut text = String::new();
    for index in 0..tokens.len() {
        text += blank_before(tokens, index);
        text += &spelled(&tokens[index].token);
    }
    text
}

fn blank_before(tokens: &[TokenWithSpan], index: usize) -> &'static str {
    let Some(before) = index.checked_sub(1).map(|before| &tokens[before]) else { return "" };
    let is_tight = before.token == Token::LParen || matches!(tokens[index].token, Token::RParen | Token::Comma);
    if is_tight || before.span.end == tokens[index].span.start { "" } else { " " }
}

fn spelled(token: &Token) -> String {
    match token {
        Token::SingleQuotedString(text) => format!("'{}'", text.replace('\'', "''")),
        Token::Word(word) if word.quote_style.is_some() => format!("`{}`", word.value.replace('`', "``")),
        other => other.to_string(),
    }
}
