//! Parses `sasl.jaas.config`: `Module flag name=value ... ;`. An error never quotes the text, which holds passwords.

use std::{collections::BTreeMap, iter::Peekable, str::Chars};

pub(crate) struct Entry {
    /// Without its package, which Flink and others rename.
    pub(super) module: String,
    options: BTreeMap<String, String>,
}

enum Token {
    Text(String),
    Equals,
    End,
}

impl Entry {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let tokens = tokens(text)?;
        let is_flag =
            |flag: &str| ["required", "requisite", "sufficient", "optional"].contains(&flag.to_lowercase().as_str());
        let (class, mut rest) = match &tokens[..] {
            [Token::Text(class), Token::Text(flag), rest @ ..] if is_flag(flag) => (class, rest),
            _ => return Err("must start with a login module and `required`, without `KafkaClient {`"),
        };
        let module = class.rsplit('.').next().unwrap_or(class).to_owned();
        let mut options = BTreeMap::new();
        loop {
            match rest {
                [Token::Text(name), Token::Equals, Token::Text(value), more @ ..] => {
                    options.insert(name.clone(), value.clone());
                    rest = more;
                }
                [Token::End] => return Ok(Self { module, options }),
                [] => return Err("must end with `;`"),
                [Token::End, ..] => return Err("must hold only one login module"),
                _ => return Err("its options must be written as `name=\"value\"`"),
            }
        }
    }

    pub(super) fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub(super) fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub(super) fn is_on(&self, name: &str) -> bool {
        self.option(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

fn tokens(text: &str) -> Result<Vec<Token>, &'static str> {
    let mut tokens = Vec::new();
    let mut chars = text.chars().peekable();
    while let Some(first) = chars.next() {
        match first {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::End),
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut chars, first).ok_or("has a quote that is not closed")?)),
            '/' if chars.next_if_eq(&'/').is_some() => while chars.next_if(|&c| c != '\n').is_some() {},
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.next().is_some_and(|c| c != '*' || chars.next_if_eq(&'/').is_none()) {}
            }
            _ if first.is_whitespace() => {}
            _ => {
                let rest = std::iter::from_fn(|| chars.next_if(|&c| !c.is_whitespace() && !"=;\"'".contains(c)));
                tokens.push(Token::Text([first].into_iter().chain(rest).collect()));
            }
        }
    }
    Ok(tokens)
}

/// With the escapes of Java's `StreamTokenizer`.
fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            end if end == quote => return Some(text),
            '\\' => match chars.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let more = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(8)));
                    let digits = [first].into_iter().chain(more.take(if first <= '3' { 2 } else { 1 }));
                    char::from(digits.fold(0, |code, digit| code * 8 + (digit as u8 - b'0')))
                }
                other => other,
            },
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_read_as_java_reads_them() {
        let text = r#"shaded.org.apache.kafka.common.security.scram.ScramLoginModule REQUIRED // password="old"
            /* two * users */ username = 'a password="b";' password="p\"w\\\t\101//" debug=TRUE ;"#;
        let entry = Entry::parse(text).unwrap();
        assert_eq!(entry.module, "ScramLoginModule");
        assert_eq!(entry.option("username"), Some(r#"a password="b";"#));
        assert_eq!(entry.option("password"), Some("p\"w\\\tA//"));
        assert!(entry.is_on("debug") && !entry.is_on("tokenauth"));
    }

    #[test]
    fn each_slip_has_its_message() {
        for (text, expected) in [
            ("", "must start"),
            (r#"KafkaClient { M required a="b"; };"#, "must start"),
            (r#"M required a="b""#, "must end"),
            (r#"M required a="b;"#, "not closed"),
            ("M required a;", "options"),
            ("M required; N required;", "only one"),
        ] {
            assert!(Entry::parse(text).err().unwrap().contains(expected), "{text}");
        }
    }
}
