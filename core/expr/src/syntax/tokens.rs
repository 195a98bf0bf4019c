//! The tokens of a text, and their places in it.
//!
//! The parser gets tokens whose line is their number, so that all it returns leads back to them. It never gets the
//! content of a literal, and so cannot quote it.

use std::ops::Range;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::dialect::Flink;
use crate::Fault;

pub(super) struct Tokens {
    places: Vec<Place>,
    length: usize,
}

struct Place {
    bytes: Range<usize>,
    /// The innermost parenthesis that is open before this token.
    inside: Option<usize>,
    /// The token that closes this parenthesis.
    closed_by: Option<usize>,
    /// A literal's resolved content.
    content: Option<String>,
}

impl Tokens {
    pub(super) fn read(
        text: &str,
        resolve: &mut dyn FnMut(&str) -> Option<String>,
    ) -> Result<(Self, Vec<TokenWithSpan>), Fault> {
        let mut raw = Vec::new();
        let outcome = Tokenizer::new(&Flink, text).tokenize_with_location_into_buf(&mut raw);
        let mut cursor = Cursor { text, offset: 0, at: Location::new(1, 1) };
        let mut places: Vec<Place> = Vec::new();
        let mut stream = Vec::new();
        let mut open = Vec::new();
        for TokenWithSpan { mut token, span } in raw {
            let bytes = cursor.seek(span.start)..cursor.seek(span.end);
            let inside = open.last().copied();
            let mut content = None;
            match &mut token {
                Token::Whitespace(_) => continue,
                Token::SingleQuotedString(literal) => content = resolve(&std::mem::take(literal)),
                Token::HexStringLiteral(digits) => content = Some(std::mem::take(digits)),
                Token::LParen => open.push(places.len()),
                Token::RParen => {
                    if let Some(opening) = open.pop() {
                        places[opening].closed_by = Some(places.len());
                    }
                }
                other => check(other, text, &bytes)?,
            }
            let location = Location::new(places.len() as u64 + 1, 1);
            stream.push(TokenWithSpan::new(token, Span::new(location, location)));
            places.push(Place { bytes, inside, closed_by: None, content });
        }
        if outcome.is_err() {
            return Err(unreadable(text, cursor.offset));
        }
        Ok((Self { places, length: text.len() }, stream))
    }

    pub(super) fn whole(&self) -> Range<usize> {
        0..self.length
    }

    /// The place of a token, or the end of the text.
    pub(super) fn span(&self, index: usize) -> Range<usize> {
        self.places.get(index).map_or(self.length..self.length, |place| place.bytes.clone())
    }

    /// The place of the token from which the parser has made something.
    pub(super) fn of(&self, span: Span) -> Range<usize> {
        self.span(index(span))
    }

    pub(super) fn content(&self, span: Span) -> Option<&str> {
        self.places.get(index(span))?.content.as_deref()
    }

    /// Adds so many tokens on each side.
    pub(super) fn widen(&self, span: &Range<usize>, before: usize, after: usize) -> Range<usize> {
        let first = self.first(span).saturating_sub(before);
        let last = self.places.partition_point(|place| place.bytes.end < span.end) + after;
        self.span(first).start..self.span(last).end
    }

    /// The whole of a call, from the place of one of its arguments.
    pub(super) fn call_around(&self, argument: &Range<usize>) -> Range<usize> {
        let opening = self.places.get(self.first(argument)).and_then(|place| place.inside);
        opening.map_or(argument.clone(), |opening| self.call_at(opening.saturating_sub(1)))
    }

    /// The whole of a call, from its name.
    pub(super) fn call(&self, name: Span) -> Range<usize> {
        self.call_at(index(name))
    }

    fn call_at(&self, name: usize) -> Range<usize> {
        let last = self.places.get(name.saturating_add(1)).and_then(|place| place.closed_by).unwrap_or(name);
        self.span(name).start..self.span(last).end
    }

    fn first(&self, span: &Range<usize>) -> usize {
        self.places.partition_point(|place| place.bytes.start < span.start)
    }
}

fn index(span: Span) -> usize {
    (span.start.line as usize).wrapping_sub(1)
}

/// Refuses a token that no expression has.
fn check(token: &Token, text: &str, bytes: &Range<usize>) -> Result<(), Fault> {
    let rest = &text[bytes.start..];
    if rest.starts_with("${") || text[bytes.clone()].contains("${") && !rest.starts_with('"') {
        return Err(bare_reference(text, bytes.start));
    }
    match token {
        Token::Word(word) if word.quote_style.is_none() && word.keyword == Keyword::SELECT => {
            Err(Fault::new(bytes, "a subquery is not allowed, since an expression sees one row"))
        }
        Token::Word(_) | Token::Number(_, false) => Ok(()),
        Token::DoubleQuotedString(_) => Err(Fault::new(bytes, "double quotes have no meaning here")
            .with_hint("write a string in 'single quotes', and a column's name in `backticks`")),
        Token::DoubleEq => Err(Fault::new(bytes, "`==` is not an operator").with_hint("write `=`")),
        Token::Overlap => Err(Fault::new(bytes, "`&&` is not an operator").with_hint("write AND")),
        Token::ExclamationMark => Err(Fault::new(bytes, "`!` is not an operator").with_hint("write NOT")),
        Token::DoubleColon => Err(Fault::new(bytes, "`::` is not an operator").with_hint("write CAST(x AS type)")),
        Token::Arrow | Token::LongArrow => Err(Fault::new(bytes, "this is not an operator")
            .with_hint("write JSON_VALUE(x, '$.name') for JSON in a string, and x.name for a field of a row")),
        Token::Eq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq => Ok(()),
        Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::Mod | Token::StringConcat => Ok(()),
        Token::Comma | Token::Period | Token::LBracket | Token::RBracket => Ok(()),
        _ => Err(Fault::new(bytes, "this has no meaning in an expression")),
    }
}

fn bare_reference(text: &str, start: usize) -> Fault {
    let end = text[start..].find('}').map_or(text.len(), |length| start + length + 1);
    Fault::new(&(start..end), "a reference is expanded only within a string literal")
        .with_hint("write it within quotes, as '${env:NAME}', and cast it if need be: CAST('${env:NAME}' AS INT)")
}

fn unreadable(text: &str, start: usize) -> Fault {
    let span = start..text.len();
    match &text.as_bytes()[start..] {
        [b'$', b'{', ..] => bare_reference(text, start),
        [b'\'', ..] => Fault::new(&span, "this string is never closed")
            .with_hint("write a quote within a string as two quotes; a backslash does not escape it"),
        [b'`' | b'"', ..] => Fault::new(&span, "this quote is never closed"),
        [b'/', b'*', ..] => Fault::new(&span, "this comment is never closed"),
        _ => Fault::new(&span, "this has no meaning in an expression"),
    }
}

/// Turns rising lines and columns into byte offsets.
struct Cursor<'a> {
    text: &'a str,
    offset: usize,
    at: Location,
}

impl Cursor<'_> {
    fn seek(&mut self, target: Location) -> usize {
        for char in self.text[self.offset..].chars() {
            if self.at >= target {
                break;
            }
            self.offset += char.len_utf8();
            let Location { line, column } = self.at;
            self.at = if char == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
        }
        self.offset
    }
}
