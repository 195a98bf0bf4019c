//! Steps through tokens. Its errors say what was expected and never what was found, which may be a password.

use sqlparser::{
    parser::Parser,
    tokenizer::{Token, TokenWithSpan},
};

use super::Flink;
use crate::import::{
    remark::{Place, Refusal},
    settings::Settings,
};

/// Whether the token is this keyword.
pub(crate) fn is_word(token: &Token, keyword: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
}

pub(crate) struct Cursor {
    parser: Parser<'static>,
    /// The place of the last token, or of what comes before if there is none.
    end: Place,
}

impl Cursor {
    pub(crate) fn new(tokens: Vec<TokenWithSpan>, before: &Place) -> Self {
        let end = tokens.last().map_or(before.clone(), |last| before.at_line(last.span.start.line as usize));
        Self { parser: Parser::new(&Flink).with_tokens_with_locations(tokens), end }
    }

    pub(crate) fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    pub(crate) fn is_done(&self) -> bool {
        *self.peek(0) == Token::EOF
    }

    pub(crate) fn place(&self) -> Place {
        match self.is_done() {
            true => self.end.clone(),
            false => self.end.at_line(self.parser.peek_token_ref().span.start.line as usize),
        }
    }

    pub(crate) fn expected(&self, what: &str) -> Refusal {
        self.place().refusal(format!("expected {what}"))
    }

    /// Whether these keywords come next.
    pub(crate) fn sees(&self, keywords: &str) -> bool {
        keywords.split(' ').enumerate().all(|(ahead, keyword)| is_word(self.peek(ahead), keyword))
    }

    /// Takes all of the keywords, or none.
    pub(crate) fn eat(&mut self, keywords: &str) -> bool {
        let is_next = self.sees(keywords);
        if is_next {
            keywords.split(' ').for_each(|_| self.parser.advance_token());
        }
        is_next
    }

    pub(crate) fn eat_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub(crate) fn expect(&mut self, keywords: &str) -> Result<(), Refusal> {
        if self.eat(keywords) { Ok(()) } else { Err(self.expected(&format!("`{keywords}`"))) }
    }

    pub(crate) fn expect_end(&self, what: &str) -> Result<(), Refusal> {
        if self.is_done() { Ok(()) } else { Err(self.expected(what)) }
    }

    pub(crate) fn identifier(&mut self) -> Result<String, Refusal> {
        let Token::Word(word) = self.peek(0).clone() else { return Err(self.expected("a name")) };
        self.parser.advance_token();
        Ok(word.value)
    }

    /// A name with its catalog and database, as far as they are given.
    pub(crate) fn name(&mut self) -> Result<Vec<String>, Refusal> {
        let mut parts = vec![self.identifier()?];
        while self.eat_token(&Token::Period) {
            parts.push(self.identifier()?);
        }
        Ok(parts)
    }

    pub(crate) fn string(&mut self) -> Result<String, Refusal> {
        let Token::SingleQuotedString(text) = self.peek(0).clone() else {
            return Err(self.expected("text in single quotes"));
        };
        self.parser.advance_token();
        Ok(text)
    }

    /// Takes the tokens up to the first one outside brackets at which `is_end` holds.
    pub(crate) fn until(&mut self, is_end: impl Fn(&Self) -> bool) -> Vec<TokenWithSpan> {
        let mut tokens = Vec::new();
        let mut depth = 0_usize;
        while !self.is_done() && (depth > 0 || !is_end(self)) {
            match self.peek(0) {
                Token::LParen | Token::LBracket => depth += 1,
                Token::RParen | Token::RBracket => depth = depth.saturating_sub(1),
                _ => {}
            }
            tokens.push(self.parser.next_token());
        }
        tokens
    }

    pub(crate) fn until_token(&mut self, end: &Token) -> Vec<TokenWithSpan> {
        self.until(|cursor| cursor.peek(0) == end)
    }

    pub(crate) fn rest(&mut self) -> Vec<TokenWithSpan> {
        self.until(|_| false)
    }

    /// Takes a type, in which `<` and `>` are brackets too. It ends at a comma or at one of the keywords.
    pub(crate) fn data_type(&mut self, keywords: &[&str]) -> Vec<TokenWithSpan> {
        let mut tokens = Vec::new();
        let mut depth = 0;
        let is_end = |cursor: &Self| *cursor.peek(0) == Token::Comma || keywords.iter().any(|it| cursor.sees(it));
        while !self.is_done() && (depth > 0 || !is_end(self)) {
            depth += match self.peek(0) {
                Token::LParen | Token::Lt => 1,
                Token::RParen | Token::Gt => -1,
                Token::ShiftRight => -2,
                _ => 0,
            };
            tokens.push(self.parser.next_token());
        }
        tokens
    }

    /// Takes parentheses, and returns a cursor within them.
    pub(crate) fn group(&mut self) -> Result<Self, Refusal> {
        let place = self.place();
        if !self.eat_token(&Token::LParen) {
            return Err(self.expected("`(`"));
        }
        let inner = self.until_token(&Token::RParen);
        match self.eat_token(&Token::RParen) {
            true => Ok(Self::new(inner, &place)),
            false => Err(place.refusal("this `(` is never closed")),
        }
    }

    /// Reads parentheses with items between commas.
    pub(crate) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T, Refusal>) -> Result<Vec<T>, Refusal> {
        let mut inner = self.group()?;
        let mut items = Vec::new();
        while !inner.is_done() {
            items.push(item(&mut inner)?);
            if !inner.eat_token(&Token::Comma) {
                inner.expect_end("`,` or `)`")?;
            }
        }
        Ok(items)
    }

    /// Reads `('key' = 'value', ...)`.
    pub(crate) fn options(&mut self) -> Result<Settings, Refusal> {
        let mut options = Settings::default();
        self.list(|item| {
            let place = item.place();
            let key = item.string()?;
            if !item.eat_token(&Token::Eq) {
                return Err(item.expected("`=`"));
            }
            options.read(&key, &item.string()?, &place)
        })?;
        Ok(options)
    }

    /// Reads the options of a hint, if one comes next.
    pub(crate) fn hinted_options(&mut self) -> Result<Settings, Refusal> {
        let place = self.place();
        let Token::Placeholder(text) = self.peek(0).clone() else { return Ok(Settings::default()) };
        let Some(text) = text.strip_prefix('+') else { return Ok(Settings::default()) };
        self.parser.advance_token();
        let mut hint = Self::new(super::tokens(text, &place)?, &place);
        hint.expect("OPTIONS")?;
        let options = hint.options()?;
        hint.expect_end("no other hint than `OPTIONS`")?;
        Ok(options)
    }
}
