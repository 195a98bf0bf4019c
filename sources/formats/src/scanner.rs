//! Walks the JSON objects that every message consists of.
//!
//! Most of a message is short names, numbers and strings without escapes, on which a general parser spends most of the
//! job's time. The scanner takes only such plain tokens itself, eight bytes at a time. It leaves everything else to
//! `jiter`, which so also words every error.

use std::borrow::Cow;

use jiter::{Jiter, Peek};

use crate::{fault::Fault, json};

/// The parser's vector instructions are faster on a longer string.
const MAX_PLAIN_STRING_BYTES: usize = 96;
/// The parser has a limit on digits, which is far above this.
const MAX_PLAIN_NUMBER_BYTES: usize = 64;

/// The number that has this value in each of its eight bytes.
const fn each_byte(value: u8) -> u64 {
    u64::from_le_bytes([value; 8])
}

/// A value that needs no parser.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Plain<'a> {
    Null,
    Boolean(bool),
    Number(&'a [u8]),
    Text(&'a str),
}

/// A field's name with its quotes and colon, prepared so that it can be recognised without being parsed.
#[derive(Debug)]
pub(crate) struct FieldName {
    written: Box<[u8]>,
    /// The first 16 bytes, and a mask of those that a shorter name has.
    start: u128,
    mask: u128,
}

impl FieldName {
    pub(crate) fn new(name: &str) -> Self {
        let mut written = Vec::new();
        json::write_string(&mut written, name);
        written.push(b':');
        let mask = u128::MAX >> (8 * 16usize.saturating_sub(written.len()));
        Self { start: u128::from_le_bytes(padded(&written)), mask, written: written.into() }
    }
}

/// The first `N` bytes, with zeros after the end.
#[inline(always)]
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    match bytes.first_chunk() {
        Some(first) => *first,
        None => std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)),
    }
}

pub(crate) struct Scanner<'a> {
    json: &'a [u8],
    /// The same bytes, checked once for all strings. Empty if they are not UTF-8.
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    /// Fails unless the document starts with an object.
    #[inline]
    pub(crate) fn of_object(json: &'a [u8]) -> Result<Self, Fault> {
        let mut scanner = Self { json, text: simdutf8::basic::from_utf8(json).unwrap_or_default(), at: 0 };
        if scanner.peek() == b'{' { Ok(scanner) } else { Err(json::not_an_object(json)) }
    }

    #[inline]
    pub(crate) fn document(&self) -> &'a [u8] {
        self.json
    }

    #[inline]
    pub(crate) fn position(&self) -> usize {
        self.at
    }

    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.json.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn from(&self, at: usize) -> &'a [u8] {
        self.json.get(at..).unwrap_or_default()
    }

    /// Passes over whitespace, and returns the next byte, or 0 at the end.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> u8 {
        loop {
            let byte = self.byte(self.at);
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return byte;
            }
            self.at += 1;
        }
    }

    #[inline(always)]
    fn takes(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == byte;
        self.at += usize::from(is_next);
        is_next
    }

    /// Enters the object that comes next. Returns whether it has a field.
    #[inline(always)]
    pub(crate) fn first_field(&mut self) -> Result<bool, Fault> {
        if self.takes(b'{') { Ok(!self.takes(b'}')) } else { Err(self.malformed()) }
    }

    /// After a field's value, returns whether another field follows, and otherwise leaves the object.
    #[inline(always)]
    pub(crate) fn next_field(&mut self) -> Result<bool, Fault> {
        let has_more = self.takes(b',');
        if has_more || self.takes(b'}') { Ok(has_more) } else { Err(self.malformed()) }
    }

    /// Passes over the field's name if it is this one, in its usual spelling.
    #[inline(always)]
    pub(crate) fn takes_name(&mut self, name: &FieldName) -> bool {
        self.peek();
        let rest = self.from(self.at);
        let starts_alike = u128::from_le_bytes(padded(rest)) & name.mask == name.start;
        let is_next = starts_alike && (name.written.len() <= 16 || rest.starts_with(&name.written));
        if is_next {
            self.at += name.written.len();
        }
        is_next
    }

    #[inline(always)]
    pub(crate) fn name(&mut self) -> Result<Cow<'a, str>, Fault> {
        if self.peek() != b'"' {
            return Err(self.malformed());
        }
        let name = self.string()?;
        if self.takes(b':') { Ok(name) } else { Err(self.malformed()) }
    }

    /// The string that [`Self::peek`] has found.
    #[inline(always)]
    pub(crate) fn string(&mut self) -> Result<Cow<'a, str>, Fault> {
        match self.plain_string() {
            Some(text) => Ok(text.into()),
            None => self.parse(|parser, _| Ok(parser.known_str()?.to_owned().into())),
        }
    }

    /// Takes the next value if it is plain.
    #[inline(always)]
    pub(crate) fn plain(&mut self) -> Option<Plain<'a>> {
        let (value, length) = match self.peek() {
            b'"' => return self.plain_string().map(Plain::Text),
            b'0'..=b'9' | b'-' => return self.plain_number().map(Plain::Number),
            b'n' if self.from(self.at).starts_with(b"null") => (Plain::Null, 4),
            b't' if self.from(self.at).starts_with(b"true") => (Plain::Boolean(true), 4),
            b'f' if self.from(self.at).starts_with(b"false") => (Plain::Boolean(false), 5),
            _ => return None,
        };
        self.at += length;
        Some(value)
    }

    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a str> {
        let start = self.at + 1;
        let mut end = start;
        while end - start < MAX_PLAIN_STRING_BYTES {
            let word = u64::from_le_bytes(padded(self.from(end)));
            // Subtracting sets a byte's top bit if it was smaller. A borrow can only mislead about later bytes.
            let is_below = |word: u64, limit: u8| word.wrapping_sub(each_byte(limit)) & !word;
            let is_equal = |byte: u8| is_below(word ^ each_byte(byte), 1);
            let stops = (is_equal(b'"') | is_equal(b'\\') | is_below(word, b' ')) & each_byte(0x80);
            if stops == 0 {
                end += 8;
                continue;
            }
            end += stops.trailing_zeros() as usize / 8;
            let text = self.text.get(start..end).filter(|_| self.byte(end) == b'"')?;
            self.at = end + 1;
            return Some(text);
        }
        None
    }

    /// A number without an exponent.
    #[inline(always)]
    fn plain_number(&mut self) -> Option<&'a [u8]> {
        let first_digit = self.at + usize::from(self.byte(self.at) == b'-');
        let mut end = self.end_of_digits(first_digit)?;
        if self.byte(first_digit) == b'0' && end > first_digit + 1 {
            return None;
        }
        if self.byte(end) == b'.' {
            end = self.end_of_digits(end + 1)?;
        }
        if matches!(self.byte(end), b'e' | b'E') || end - self.at > MAX_PLAIN_NUMBER_BYTES {
            return None;
        }
        self.json.get(std::mem::replace(&mut self.at, end)..end)
    }

    /// `None` if there is no digit.
    #[inline(always)]
    fn end_of_digits(&self, start: usize) -> Option<usize> {
        let mut end = start;
        loop {
            // This makes the digits 0 to 9. Any other byte has its top bit set, or gets it from the addition.
            let word = u64::from_le_bytes(padded(self.from(end))) ^ each_byte(b'0');
            let others = (word.wrapping_add(each_byte(0x80 - 10)) | word) & each_byte(0x80);
            if others != 0 {
                return Some(end + others.trailing_zeros() as usize / 8).filter(|end| *end > start);
            }
            end += 8;
        }
    }

    /// Passes over the next value, and returns its JSON text.
    #[inline]
    pub(crate) fn skip(&mut self) -> Result<&'a [u8], Fault> {
        let is_object = self.peek() == b'{';
        let start = self.at;
        if is_object {
            let mut has_field = self.first_field()?;
            while has_field {
                self.skip_name()?;
                self.skip_member()?;
                has_field = self.next_field()?;
            }
        } else {
            self.skip_member()?;
        }
        Ok(&self.json[start..self.at])
    }

    #[inline(always)]
    fn skip_name(&mut self) -> Result<(), Fault> {
        if self.peek() != b'"' {
            return Err(self.malformed());
        }
        if self.plain_string().is_none() {
            self.skip_by_parser()?;
        }
        if self.takes(b':') { Ok(()) } else { Err(self.malformed()) }
    }

    #[inline(always)]
    fn skip_member(&mut self) -> Result<(), Fault> {
        if self.plain().is_some() { Ok(()) } else { self.skip_by_parser() }
    }

    #[inline(never)]
    fn skip_by_parser(&mut self) -> Result<(), Fault> {
        self.parse(|parser, peek| Ok(parser.known_skip(peek)?))
    }

    /// Lets `read` take the next value from a parser. The scanner goes on from wherever that has stopped.
    pub(crate) fn parse<T>(&mut self, read: impl FnOnce(&mut Jiter<'a>, Peek) -> Result<T, Fault>) -> Result<T, Fault> {
        let start = self.at;
        let mut parser = json::parser(self.from(start));
        let outcome = parser.peek().map_err(Fault::from).and_then(|peek| read(&mut parser, peek));
        self.at += parser.current_index();
        outcome.map_err(|fault| fault.after_bytes(start))
    }

    /// Fails unless only whitespace is left.
    #[inline]
    pub(crate) fn finish(&mut self) -> Result<(), Fault> {
        self.peek();
        if self.at == self.json.len() { Ok(()) } else { Err(self.malformed()) }
    }

    #[cold]
    fn malformed(&self) -> Fault {
        let mut parser = json::parser(self.json);
        let error = parser.next_skip().and_then(|()| parser.finish()).err();
        error.map_or_else(|| Fault::new(format!("malformed JSON at byte {}", self.at)), Fault::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A field's name, its text, and its value if that is plain.
    type Field<'a> = (String, &'a [u8], Option<Plain<'a>>);

    fn scan(json: &[u8]) -> Result<Vec<Field<'_>>, Fault> {
        let mut scanner = Scanner::of_object(json)?;
        let mut fields = Vec::new();
        let mut has_field = scanner.first_field()?;
        while has_field {
            let name = scanner.name()?.into_owned();
            let plain = Scanner { ..scanner }.plain();
            fields.push((name, scanner.skip()?, plain));
            has_field = scanner.next_field()?;
        }
        scanner.finish().map(|()| fields)
    }

    fn parse(json: &[u8]) -> Result<Vec<(String, &[u8])>, Fault> {
        let mut parser = json::parser(json);
        let mut fields = Vec::new();
        let mut next = parser.next_object()?.map(str::to_owned);
        while let Some(name) = next {
            let peek = parser.peek()?;
            let start = parser.current_index();
            parser.known_skip(peek)?;
            fields.push((name, parser.slice_to_current(start)));
            next = parser.next_key()?.map(str::to_owned);
        }
        parser.finish()?;
        Ok(fields)
    }

    #[test]
    fn mutants_are_read_and_refused_as_the_parser_does_it() {
        let whole = format!(
            r#"{{"a":null, "b" : true,"c":false,"größe":-0.50,"e":1234567890123456789,"f":1e5,"g":NaN,"h":"","i\n":"x\"y",
            "j":{{"k":0,"l":"谢谢 12345678","m":{{"n":[1,{{}}]}},"o\u0041":-7}},"p":"{}","q":{{}},"r":10}}"#,
            "long ".repeat(20)
        );
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let mut json = whole.clone().into_bytes();
            for _ in 0..random.usize(..3) {
                let at = random.usize(1..json.len());
                match random.u8(..8) {
                    0 => json.truncate(at + 1),
                    1 => json[at] = random.u8(..),
                    2 | 3 if json.len() > 2 => drop(json.remove(at)),
                    _ => json[at] = *random.choice(b"\"{}[],:019-.eE\\ \t\0/!#").unwrap(),
                }
            }
            let shown = String::from_utf8_lossy(&json);
            match (scan(&json), parse(&json)) {
                (Ok(scanned), Ok(parsed)) => {
                    accepted += 1;
                    assert!(scanned.iter().map(|(name, text, _)| (name.clone(), *text)).eq(parsed), "{shown}");
                    for (_, text, plain) in scanned {
                        let written = match plain {
                            None => continue,
                            Some(Plain::Null) => b"null".to_vec(),
                            Some(Plain::Boolean(value)) => value.to_string().into(),
                            Some(Plain::Number(digits)) => digits.to_vec(),
                            Some(Plain::Text(text)) => serde_json::to_vec(text).unwrap(),
                        };
                        assert_eq!(written, text, "{shown}");
                    }
                }
                (Err(ours), Err(theirs)) => assert_eq!(ours.into_cause(), theirs.into_cause(), "{shown}"),
                (ours, theirs) => panic!("{shown}: {ours:?}, but {theirs:?}"),
            }
        }
        assert!((5000..15_000).contains(&accepted), "{accepted}");
    }

    #[test]
    fn a_name_is_taken_only_if_all_of_it_is_there() {
        for name in ["", "a", "thirteen_char", "fourteen_chars", "a name that is well over sixteen bytes", "q\"\0"] {
            let takes = |written: &str| {
                let json = serde_json::json!({written: 1}).to_string();
                let mut scanner = Scanner::of_object(json.as_bytes()).unwrap();
                scanner.first_field().unwrap();
                scanner.takes_name(&FieldName::new(name)) && scanner.plain() == Some(Plain::Number(b"1"))
            };
            assert!(takes(name) && !takes(&format!("{name}x")) && !takes(&format!("x{name}")), "{name}");
        }
    }
}
