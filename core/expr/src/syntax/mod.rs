//! From text to a tree, by way of `sqlparser`.

mod dialect;
mod lower;
mod tokens;

use std::thread;

use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use self::dialect::Flink;
use self::tokens::Tokens;
use crate::Fault;
use crate::tree::Node;

const MAX_LENGTH: usize = 256 << 10;
const MAX_DEPTH: usize = 128;

/// `sqlparser` has large frames, and drops a chain such as `1+1+1` by recursion. This holds the longest chain in a
/// debug build. Only the pages that are used take memory.
const STACK_BYTES: usize = 64 << 20;

pub(crate) fn parse(text: &str, resolve: &mut dyn FnMut(&str) -> Option<String>) -> Result<Node, Fault> {
    if text.len() > MAX_LENGTH {
        return Err(Fault::new(&(0..0), format!("an expression has at most {} KiB", MAX_LENGTH >> 10)));
    }
    let (tokens, stream) = Tokens::read(text, resolve)?;
    let whole = 0..text.len();
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || build(&tokens, stream));
        let parser = parser.map_err(|cause| Fault::new(&whole, format!("cannot start a thread to parse: {cause}")))?;
        parser.join().unwrap_or_else(|_| Err(Fault::new(&whole, "internal error: the parser has failed")))
    })
}

fn build(tokens: &Tokens, stream: Vec<TokenWithSpan>) -> Result<Node, Fault> {
    let mut parser = Parser::new(&Flink).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(stream);
    let expression = parser.parse_expr().map_err(|error| explain(&error, tokens, parser.index()))?;
    if parser.peek_token_ref().token != Token::EOF {
        return Err(Fault::new(&tokens.span(parser.index()), "expected an operator, or the end of the expression"));
    }
    lower::lower(&expression, tokens)
}

/// The parser's errors are sentences, such as "Expected: ), found: b at Line: 3, Column: 1".
fn explain(error: &ParserError, tokens: &Tokens, reached: usize) -> Fault {
    let ParserError::ParserError(message) = error else { return too_deep(tokens) };
    let line = message.rsplit_once(" at Line: ").and_then(|(_, place)| place.split(',').next()?.parse::<usize>().ok());
    let index = match line {
        Some(line) => line.saturating_sub(1),
        None if message.contains("found: EOF") => usize::MAX,
        None => reached,
    };
    let message = match message.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: ")) {
        Some((_, _)) if message.contains("after IS") => "expected NULL, TRUE, FALSE or DISTINCT FROM after IS".into(),
        Some((expected, _)) if expected.contains(' ') => format!("expected {expected}"),
        Some((expected, _)) => format!("expected `{expected}`"),
        None => "this is not valid here".to_owned(),
    };
    Fault::new(&tokens.span(index), message)
}

fn too_deep(tokens: &Tokens) -> Fault {
    Fault::new(&tokens.whole(), format!("an expression nests at most {MAX_DEPTH} levels deep"))
        .with_hint("each operator in a chain is a level, except AND, OR and ||")
}
