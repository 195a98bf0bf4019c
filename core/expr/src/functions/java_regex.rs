//! Rewrites a Java regular expression for the `regex` crate, wherever the two would read it differently.

use std::iter::Peekable;
use std::str::Chars;

use regex::Regex;

use crate::number::push;

type Outcome<T = ()> = Result<T, &'static str>;

const INVALID: &str = "the pattern is not a valid regular expression";

/// Java's `\p{…}` classes that hold only ASCII.
const POSIX: &str = "Lower Upper ASCII Alpha Digit Alnum Punct Graph Print Blank Cntrl XDigit Space";

pub(super) fn compile(pattern: &str) -> Outcome<Regex> {
    let mut rewriter = Rewriter { rest: pattern.chars().peekable(), out: String::new(), dot_is_all: vec![false] };
    rewriter.rewrite()?;
    // The crate's errors quote the pattern.
    Regex::new(&rewriter.out).map_err(|error| match error {
        regex::Error::CompiledTooBig(_) => "the pattern is too large",
        _ => INVALID,
    })
}

pub(super) fn push_literal(out: &mut String, char: char) {
    if char.is_alphanumeric() { out.push(char) } else { push(out, format_args!(r"\x{{{:x}}}", u32::from(char))) }
}

struct Rewriter<'a> {
    rest: Peekable<Chars<'a>>,
    out: String,
    /// The flag `s` in each open group.
    dot_is_all: Vec<bool>,
}

impl Rewriter<'_> {
    fn rewrite(&mut self) -> Outcome {
        while let Some(char) = self.rest.next() {
            match char {
                '\\' => self.escape()?,
                '[' => self.class()?,
                '(' => self.group()?,
                ')' => {
                    self.dot_is_all.pop();
                    self.out.push(char);
                }
                '.' if self.dot_is_all.last() == Some(&false) => self.out.push_str(r"[^\n\r\x85\u2028\u2029]"),
                '*' | '+' | '?' => self.quantifier_end(char)?,
                '{' => {
                    self.out.push(char);
                    let bounds = self.until('}')?;
                    self.out.push_str(&bounds);
                    self.quantifier_end('}')?;
                }
                _ => self.out.push(char),
            }
        }
        Ok(())
    }

    fn quantifier_end(&mut self, char: char) -> Outcome {
        self.out.push(char);
        if self.eat('+') { Err("possessive quantifiers such as `*+` are not supported") } else { Ok(()) }
    }

    fn group(&mut self) -> Outcome {
        let mut dot_is_all = self.dot_is_all.last() == Some(&true);
        self.out.push('(');
        if self.eat('?') {
            self.out.push('?');
            let is_named = self.eat('<');
            match (is_named, self.rest.peek()) {
                (false, Some('=' | '!')) => return Err("lookahead is not supported"),
                (true, Some('=' | '!')) => return Err("lookbehind is not supported"),
                (false, Some('>')) => return Err("atomic groups are not supported"),
                (true, _) => self.out.push('<'),
                (false, _) => dot_is_all = self.flags(dot_is_all)?,
            }
            // Flags without a pattern hold for the rest of the group around them.
            if self.rest.peek() == Some(&')') {
                self.dot_is_all.pop();
                self.dot_is_all.push(dot_is_all);
            }
        }
        self.dot_is_all.push(dot_is_all);
        Ok(())
    }

    /// Gives the new state of the flag `s`.
    fn flags(&mut self, mut dot_is_all: bool) -> Outcome<bool> {
        let mut turns_on = true;
        while let Some(flag) = self.rest.next_if(|char| char.is_ascii_alphabetic() || *char == '-') {
            match flag {
                '-' => turns_on = false,
                's' => dot_is_all = turns_on,
                'i' | 'm' => {}
                'u' if turns_on => {}
                _ => return Err("only the flags `i`, `m`, `s` and `u` are supported"),
            }
            self.out.push(flag);
        }
        Ok(dot_is_all)
    }

    /// Java has no `[:alpha:]`, `--` or `~~` within a class, so their characters are written as codes.
    fn class(&mut self) -> Outcome {
        let mut depth = 1;
        let mut can_start_range = self.open_class();
        while depth > 0 {
            let char = self.rest.next().ok_or(INVALID)?;
            let is_range = char == '-' && can_start_range && !matches!(self.rest.peek(), Some('[' | ']'));
            let follows_range = self.out.ends_with('-');
            can_start_range = !follows_range;
            match char {
                '[' => {
                    depth += 1;
                    can_start_range = self.open_class();
                }
                ']' => {
                    depth -= 1;
                    self.out.push(char);
                }
                '&' if self.eat('&') => self.out.push_str("&&"),
                '-' if is_range => self.out.push(char),
                '\\' => self.escape()?,
                _ => push_literal(&mut self.out, char),
            }
            can_start_range &= !self.out.ends_with([']', '&', '-']);
        }
        Ok(())
    }

    /// Tells whether the class starts with a plain `]`.
    fn open_class(&mut self) -> bool {
        self.out.push('[');
        if self.eat('^') {
            self.out.push('^');
        }
        let has_bracket = self.eat(']');
        if has_bracket {
            push_literal(&mut self.out, ']');
        }
        has_bracket
    }

    fn escape(&mut self) -> Outcome {
        let char = self.rest.next().ok_or(INVALID)?;
        let not = if char.is_ascii_uppercase() { "^" } else { "" };
        let mut class = |members: &str| push(&mut self.out, format_args!("[{not}{members}]"));
        match char {
            'd' | 'D' => class("0-9"),
            'w' | 'W' => class("0-9A-Za-z_"),
            's' | 'S' => class(r" \t-\r"),
            'h' | 'H' => class(r" \t\xa0\u1680\u180e\u2000-\u200a\u202f\u205f\u3000"),
            'v' | 'V' => class(r"\n-\r\x85\u2028\u2029"),
            'p' | 'P' => self.property(not)?,
            'R' => self.out.push_str(r"(?:\r\n|[\n-\r\x85\u2028\u2029])"),
            'Q' => self.quoted(),
            'e' => push_literal(&mut self.out, '\x1b'),
            'x' if self.eat('{') => {
                let code = self.until('}')?;
                push(&mut self.out, format_args!(r"\x{{{code}}}"));
            }
            'a' | 'f' | 'n' | 'r' | 't' | 'x' | 'u' | 'A' | 'z' | 'b' | 'B' => self.out.extend(['\\', char]),
            '1'..='9' | 'k' => return Err("backreferences are not supported"),
            '0' | 'c' | 'G' | 'N' | 'X' | 'Z' => {
                return Err(r"`\0`, `\c`, `\G`, `\N`, `\X` and `\Z` are not supported");
            }
            _ if char.is_ascii_alphabetic() => return Err(INVALID),
            _ => push_literal(&mut self.out, char),
        }
        Ok(())
    }

    fn property(&mut self, not: &str) -> Outcome {
        let name = if self.eat('{') { self.until('}')? } else { self.rest.next().ok_or(INVALID)?.into() };
        if POSIX.split(' ').any(|posix| posix == name) {
            push(&mut self.out, format_args!("[{not}[:{}:]]", name.to_ascii_lowercase()));
        } else if name.starts_with("In") || name.starts_with("java") {
            return Err("Unicode blocks and `java` classes are not supported");
        } else {
            push(&mut self.out, format_args!(r"[{not}\p{{{name}}}]"));
        }
        Ok(())
    }

    /// Copies the text up to `\E`.
    fn quoted(&mut self) {
        while let Some(char) = self.rest.next() {
            if char == '\\' && self.eat('E') {
                return;
            }
            push_literal(&mut self.out, char);
        }
    }

    fn eat(&mut self, char: char) -> bool {
        self.rest.next_if_eq(&char).is_some()
    }

    fn until(&mut self, end: char) -> Outcome<String> {
        let text = std::iter::from_fn(|| self.rest.next_if(|char| *char != end)).collect();
        if self.eat(end) { Ok(text) } else { Err(INVALID) }
    }
}
