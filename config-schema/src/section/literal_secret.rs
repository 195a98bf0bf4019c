//! Finds a secret that is written out in a config, where a reference would do.

use crate::{diagnostic::embedded_secrets, expand::with_references_as};

/// Stands for what a variable or a file gives.
const REFERENCE: &str = "\u{1}";

/// The endings of names that surely hold a secret. Masking matches any part of a name, but a warning needs more
/// certainty: `token.lifetime` holds no secret.
const SECRET_ENDINGS: [&str; 10] =
    ["password", "passwd", "passphrase", "pwd", "secret", "secretkey", "token", "keypem", "keystorekey", "userinfo"];

pub(super) fn holds_a_secret_itself(name: &str) -> bool {
    let letters = name.to_lowercase().replace(['.', '-', '_'], "");
    SECRET_ENDINGS.iter().any(|ending| letters.ends_with(ending))
}

/// Whether `text` holds a literal secret. With `is_secret` the whole value is one. Otherwise one may be embedded in a
/// URL or a JAAS line.
pub(crate) fn is_written_out(text: &str, is_secret: bool) -> bool {
    let text = with_references_as(text, REFERENCE);
    let is_literal = |secret: &str| !secret.trim().is_empty() && !secret.contains(REFERENCE);
    // Of `user:password`, only the second part is secret.
    let whole = text.split_once(':').filter(|(_, rest)| !rest.is_empty()).map_or(&*text, |(_, password)| password);
    let is_password = |start: usize| {
        let assigned_to = text[..start].trim_end_matches(['"', '\'']).trim_end().strip_suffix('=');
        assigned_to.is_none_or(|name| holds_a_secret_itself(name.trim_end()))
    };
    (is_secret && is_literal(whole))
        || embedded_secrets(&text).into_iter().any(|range| is_password(range.start) && is_literal(&text[range]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_secret_that_no_reference_gives_is_written_out() {
        for (text, is_secret, expected) in [
            ("sesame", true, true),
            ("$${env:PW}", true, true),
            ("${env:PW:-sesame}", true, true),
            ("${env:USER}:sesame", true, true),
            ("app:${env:PW}", true, false),
            ("${env:PW:-}", true, false),
            ("${env:PW:-${file:pw}}", true, false),
            ("${file:${table}:pw}", true, false),
            ("", true, false),
            ("https://app:sesame@host/${env:PATH}", false, true),
            ("https://app:${env:PW}@host:8081", false, false),
            (r#"Plain required username="${env:USER}" password = "sesame";"#, false, true),
            (r#"OAuth required clientId="app" clientSecret='sesame';"#, false, true),
            (r#"Scram required password="${file:pw}" tokenauth="true";"#, false, false),
            (r#"Krb5 required useKeyTab=true storeKey=true keyTab="/a.keytab";"#, false, false),
        ] {
            assert_eq!(is_written_out(text, is_secret), expected, "{text}");
        }
    }
}
