//! Recognises secrets and keeps them out of whatever is printed.

use std::{cmp::Reverse, collections::BTreeSet, fmt, ops::Range};

pub(crate) const MASK: &str = "***";

/// The limit on the lines or items of a secret that are masked separately, since every message is searched for each. A
/// value with more is masked only as a whole.
pub(crate) const MAX_PARTS: usize = 256;

const SECRET_WORDS: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "jaas",
    "token",
    "key.pem",
    "keystore.key",
    "user.info",
    "user-info",
];

/// Whether a key, or any text, names a secret. Misspelled names count too, so that a typo does not reveal the value.
pub(crate) fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase().replace("__", ".");
    // The URL of a token endpoint is not a secret, and errors must be able to name it.
    let name = name.replace("token.endpoint.url", "url");
    let is_typo = |word: &str| {
        let is_near = |secret: &str, most| {
            word.len().abs_diff(secret.len()) <= most && strsim::osa_distance(word, secret) <= most
        };
        is_near("password", 2) || is_near("secret", 1) || word == "pwd"
    };
    SECRET_WORDS.iter().any(|word| name.contains(word)) || name.split(|c: char| !c.is_alphabetic()).any(is_typo)
}

/// Whether a setting's key or its value suggests that the value holds a secret.
pub fn may_be_secret(key: &str, value: &str) -> bool {
    is_secret_name(key) || !embedded_secrets(value).is_empty()
}

/// The passwords that text holds whatever its key: `scheme://user:password@host` and `password=value`.
pub(crate) fn embedded_secrets(text: &str) -> Vec<Range<usize>> {
    let in_urls = text.match_indices("://").filter_map(|(at, _)| {
        let start = at + "://".len();
        let authority = text[start..].split(['/', ' ', '\n']).next()?;
        let user_info = &authority[..authority.rfind('@')?];
        Some(start + user_info.find(':')? + 1..start + user_info.len())
    });
    let mut scanned = 0;
    let assigned = text.match_indices('=').filter_map(|(at, _)| {
        let name =
            text.get(scanned..at)?.trim_end().rsplit(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).next();
        scanned = at + 1;
        name.filter(|name| is_secret_name(name))?;
        let rest = text[scanned..].trim_start();
        let (value, ends): (_, &[char]) = match rest.chars().next()? {
            '"' => (&rest[1..], &['"']),
            '\'' => (&rest[1..], &['\'']),
            _ => (rest, &[' ', ',', ';', '&', '\n']),
        };
        let start = text.len() - value.len();
        scanned = start + value.find(ends).unwrap_or(value.len());
        Some(start..scanned)
    });
    let mut found: Vec<_> = in_urls.chain(assigned).filter(|range| !range.is_empty()).take(MAX_PARTS + 1).collect();
    if found.len() > MAX_PARTS {
        found.clear();
        found.push(0..text.len());
    }
    found
}

/// The secret values of one config.
#[derive(Clone, Default)]
pub struct Secrets {
    /// Longest first, since one may hold another.
    values: BTreeSet<(Reverse<usize>, String)>,
}

impl Secrets {
    pub const fn new() -> Self {
        Self { values: BTreeSet::new() }
    }

    pub(crate) fn add(&mut self, value: &str) {
        // A message may quote one line of a secret, tidied as a path or escaped as a string, or the password in it.
        for line in value.lines().take(MAX_PARTS).chain([value]).map(str::trim) {
            let quoted = format!("{line:?}");
            let forms = [line, line.trim_start_matches(['.', '~']).trim_matches('/'), &quoted[1..quoted.len() - 1]];
            let forms = forms.into_iter().filter(|form| form.contains(|c: char| !"./".contains(c)));
            self.values.extend(forms.map(|form| (Reverse(form.len()), form.to_owned())));
        }
        self.add_embedded(value);
    }

    /// Adds the passwords in URLs and assignments within `text`.
    pub fn add_embedded(&mut self, text: &str) {
        self.values
            .extend(embedded_secrets(text).into_iter().map(|range| (Reverse(range.len()), text[range].to_owned())));
    }

    pub fn extend(&mut self, other: Self) {
        self.values.extend(other.values);
    }

    /// Masks every secret. A short one is masked only as a whole word, or no message would stay readable.
    pub fn redact(&self, text: &str) -> String {
        const SHORT_BYTES: usize = 6;
        let mut text = text.to_owned();
        for (_, secret) in &self.values {
            let is_within_word = |at: usize| {
                text[..at].ends_with(char::is_alphanumeric)
                    || text[at + secret.len()..].starts_with(char::is_alphanumeric)
            };
            let found = text.match_indices(secret).map(|(at, _)| at);
            let found: Vec<_> = found.filter(|&at| secret.len() >= SHORT_BYTES || !is_within_word(at)).collect();
            found.into_iter().rev().for_each(|at| text.replace_range(at..at + secret.len(), MASK));
        }
        text
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} secrets", self.values.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_secrets_are_known_even_when_mistyped() {
        for name in ["sasl.jaas.config", "ssl.key.pem", "SSL__KEY__PEM", "sasl.pasword", "clientSecret", "secert"] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in ["key", "bootstrap.servers", "path", "security.protocol", "sasl.oauthbearer.token.endpoint.url"] {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn the_parts_of_a_secret_are_masked_too() {
        let mut secrets = Secrets::new();
        secrets.add(r#"PlainLoginModule required username="app" password="open sesame";"#);
        secrets.add_embedded("https://app:p@ss-word@registry/x?token=t0k3n&a=b");
        secrets.add("in");
        assert_eq!(secrets.redact("login app: open sesame, p@ss-word, t0k3n in"), "login app: ***, ***, *** ***");
    }
}
