//! Splits MySQL's SQL into tokens. It accepts any text, so a statement that is truncated or unknown is not an error.

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Token {
    /// A keyword, a number, or a name without quotes.
    Word(String),
    /// In backticks or double quotes. It is never a keyword.
    Quoted(String),
    /// In single quotes.
    Text(String),
    Sign(char),
}

impl Token {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Word(name) | Self::Quoted(name) => Some(name),
            _ => None,
        }
    }
}

/// A parser that consumes tokens from the front.
pub trait TakeTokens<'a> {
    fn rest(&mut self) -> &mut &'a [Token];

    /// Consumes these keywords if they all come next.
    fn take(&mut self, keywords: &str) -> bool {
        let mut rest = self.rest().iter();
        let is_next = keywords.split(' ').all(|keyword| rest.next().is_some_and(|token| token.is(keyword)));
        if is_next {
            *self.rest() = rest.as_slice();
        }
        is_next
    }

    fn take_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|keywords| self.take(keywords))
    }

    fn take_sign(&mut self, sign: char) -> bool {
        self.rest().strip_prefix(&[Token::Sign(sign)]).map(|rest| *self.rest() = rest).is_some()
    }
}

/// Without `has_escapes`, a backslash in a string stands for itself, as in the types that Canal prints.
pub fn tokens(sql: &str, has_escapes: bool) -> Vec<Token> {
    split(sql, if has_escapes { &['\'', '"'] } else { &[] })
}

/// As under `ANSI_QUOTES`, where double quotes hold a name, in which a backslash stands for itself.
pub fn tokens_with_ansi_quotes(sql: &str, has_escapes: bool) -> Vec<Token> {
    split(sql, if has_escapes { &['\''] } else { &[] })
}

fn split(mut rest: &str, quotes_with_escapes: &[char]) -> Vec<Token> {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        if let Some(after) = after_comment(rest) {
            rest = after;
        } else if is_in_word(first) {
            let (word, after) = rest.split_at(rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()));
            tokens.push(Token::Word(word.to_owned()));
            rest = after;
        } else if matches!(first, '\'' | '"' | '`') {
            let (text, after) = unquote(&rest[1..], first, quotes_with_escapes.contains(&first));
            tokens.push(if first == '\'' { Token::Text(text) } else { Token::Quoted(text) });
            rest = after;
        } else {
            tokens.extend((!first.is_whitespace()).then_some(Token::Sign(first)));
            rest = &rest[1..];
        }
    }
    tokens
}

/// MySQL runs the SQL in a comment such as `/*!40000 DROP DATABASE shop */`, so there only the marks are passed over.
fn after_comment(sql: &str) -> Option<&str> {
    let after = |end: &str| sql.split_once(end).map_or("", |(_, rest)| rest);
    match sql.as_bytes() {
        [b'/', b'*', b'!', ..] => Some(sql[3..].trim_start_matches(|c: char| c.is_ascii_digit())),
        [b'*', b'/', ..] => Some(&sql[2..]),
        [b'/', b'*', ..] => Some(after("*/")),
        [b'#', ..] | [b'-', b'-', ..=b' ', ..] => Some(after("\n")),
        _ => None,
    }
}

/// The text up to the closing `quote`, and what follows that.
fn unquote(sql: &str, quote: char, has_escapes: bool) -> (String, &str) {
    let mut text = String::new();
    let mut chars = sql.chars();
    while let Some(next) = chars.next() {
        let is_doubled = next == quote && chars.as_str().starts_with(quote);
        if is_doubled || (next == '\\' && has_escapes) {
            text.extend(chars.next());
        } else if next == quote {
            break;
        } else {
            text.push(next);
        }
    }
    (text, chars.as_str())
}
